//! The cell's answer to one group.

use std::fmt;

use crate::{Key, Name, Stamp, Uid};

/// What a group did, or why it did nothing. Losing a race is routine, so a refusal is a value.
///
/// ```
/// use omega_client::testing::TestCell;
/// use omega_client::{Group, Rule, Uid, Verdict};
///
/// let verdict: Verdict = TestCell::new().commit(Group::new().delete(Uid(7)));
/// assert_eq!(verdict.unwrap_err().rule(), Rule::Missing);
/// ```
pub type Verdict = Result<Committed, Refusal>;

/// What the cell chose for a group that it committed.
///
/// ```
/// use omega_client::Group;
/// use omega_client::testing::{TestCell, node, pod};
///
/// let committed = TestCell::new().commit(Group::new().create(node("n1")).create(pod("a node=n1"))).unwrap();
/// assert_eq!(committed.created.len(), 2);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Committed {
    /// The objects that it created, in order.
    pub created: Vec<Created>,
    /// The pods that it placed, in order.
    pub placed: Vec<Placed>,
}

/// A new object.
///
/// ```
/// use omega_client::Group;
/// use omega_client::testing::{TestCell, pod};
///
/// let mut draft = pod("web-");
/// draft.generate_name = true;
/// let created = TestCell::new().commit(Group::new().create(draft)).unwrap().created.remove(0);
/// assert!(created.name.starts_with("web-") && created.name.len() == 9);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Created {
    /// Its uid.
    pub uid: Uid,
    /// Its name, which the cell may have generated.
    pub name: Name,
}

impl Created {
    #[doc(hidden)]
    pub fn new(uid: Uid, name: Name) -> Created {
        Created { uid, name }
    }
}

/// A pod and the node that it got.
///
/// ```
/// use omega_client::Group;
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// let (n1, a) = (cell.add_node("n1").object("Node", "n1").uid(), cell.add_pod("a").pod("a").uid());
/// let placed = cell.commit(Group::new().place(a, n1)).unwrap().placed.remove(0);
/// assert_eq!((placed.pod, placed.node), (a, n1));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placed {
    /// The pod's uid.
    pub pod: Uid,
    /// The node's uid.
    pub node: Uid,
    /// The node's GPUs that it got, counted from zero.
    pub devices: Box<[u16]>,
}

impl Placed {
    #[doc(hidden)]
    pub fn new(pod: Uid, node: Uid, devices: Box<[u16]>) -> Placed {
        Placed { pod, node, devices }
    }
}

words! {
    /// The rule that a refused group would have broken.
    ///
    /// ```
    /// use omega_client::testing::{TestCell, node};
    /// use omega_client::{Group, Rule};
    ///
    /// let refusal = TestCell::new().add_node("n1").commit(Group::new().create(node("n1"))).unwrap_err();
    /// assert_eq!((refusal.rule(), refusal.rule().as_str()), (Rule::named("exists"), "exists"));
    /// ```
    Rule {
        /// The pod must exist, be unfinished and have no placement.
        Bound = "bound",
        /// Only the pod's own scheduler, or an admin, may place it.
        Ownership = "ownership",
        /// The node must exist, be ready and not be cordoned, and its taints must be tolerated.
        Node = "node",
        /// The node must match the pod's node selector and required node affinity.
        Selector = "selector",
        /// The pod's requests must fit what is free.
        Capacity = "capacity",
        /// The pod's host ports must be free.
        Port = "port",
        /// The pod's PersistentVolumeClaims must exist, and be unbound or bound to the node.
        Volume = "volume",
        /// Required pod affinity, anti-affinity in both directions, and `DoNotSchedule` spread must hold.
        Affinity = "affinity",
        /// A gang starts with at least its minimum, and eviction leaves it that or takes it whole.
        Gang = "gang",
        /// The members of a gang that require a level of the topology share one domain of it.
        Topology = "topology",
        /// A namespace must stay inside its quotas and LimitRanges.
        Quota = "quota",
        /// A pod stays inside the limits of its queue, and takes nothing that another queue is guaranteed.
        Queue = "queue",
        /// A preemption must be needed, and its victims must rank lower and be in the way.
        Priority = "priority",
        /// An eviction must stay inside the pod's disruption budgets.
        Budget = "budget",
        /// A hold is past a bound, or is for what could never fit.
        Hold = "hold",
        /// The object has changed since the author read it.
        Version = "version",
        /// The name is taken.
        Exists = "exists",
        /// The object is not there.
        Missing = "missing",
        /// A field is malformed or past a limit.
        Invalid = "invalid",
        /// What was to change never can: a name, a placed pod's spec, the end of a pod, data marked `immutable`.
        Immutable = "immutable",
        /// The store is at its size limit or short of disk. It passes once there is room.
        Full = "full",
        /// The pod must have no `schedulingGates`.
        Gate = "gate",
        /// A rule from a later release.
        Unknown = "unknown",
    }
}

/// How much of a resource was needed and how much was free, in the resource's unit.
///
/// ```
/// use omega_client::Group;
/// use omega_client::testing::{TestCell, pod};
///
/// let refusal = TestCell::new().add_node("n1 cpu=1").commit(Group::new().create(pod("a cpu=2 node=n1"))).unwrap_err();
/// let short = refusal.shortfall().unwrap();
/// assert_eq!((short.resource.as_str(), short.needed, short.free), ("cpu", 2000, 1000));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shortfall {
    /// What is short.
    pub resource: Name,
    /// How much the pod asks for.
    pub needed: u64,
    /// How much there is.
    pub free: u64,
}

impl Shortfall {
    #[doc(hidden)]
    pub fn new(resource: Name, needed: u64, free: u64) -> Shortfall {
        Shortfall { resource, needed, free }
    }
}

/// The transaction that won a race.
///
/// ```
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1 cpu=1").add_pod("a cpu=1").force_conflict();
/// cell.round("mine", |plan| plan.place(&plan.ready()[0], plan.cell().nodes()[0].id())).unwrap();
/// assert_eq!(cell.refusals()[0].winner().unwrap().stamp.author().name, "rival");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Winner {
    /// The transaction that last took or changed what was contended.
    pub stamp: Stamp,
    /// The pod that it placed, or the object that it wrote.
    pub object: Key,
}

impl Winner {
    #[doc(hidden)]
    pub fn new(stamp: Stamp, object: Key) -> Winner {
        Winner { stamp, object }
    }
}

/// Why a group did nothing, in fields for a program and in words for a person.
///
/// ```
/// use omega_client::testing::TestCell;
/// use omega_client::{Group, Rule};
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1 cpu=4").add_pod("a cpu=3 node=n1").add_pod("b cpu=3");
/// let refusal = cell.commit(Group::new().place(cell.pod("b").uid(), cell.state().nodes()[0].id())).unwrap_err();
/// assert_eq!((refusal.rule(), refusal.shortfall().unwrap().free), (Rule::Capacity, 1000));
/// assert_eq!((refusal.object().unwrap().name.as_str(), refusal.node().unwrap().as_str()), ("b", "n1"));
/// assert_eq!(refusal.winner().unwrap().object.name, "a");
/// assert_eq!(refusal.message(), "pod/b cannot go on n1, which has 1 cpu free of the 3 needed");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Refusal(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    rule: Rule,
    message: String,
    object: Option<Key>,
    node: Option<Name>,
    shortfall: Option<Shortfall>,
    winner: Option<Winner>,
}

impl Refusal {
    /// Returns the rule that would have been broken.
    pub fn rule(&self) -> Rule {
        self.0.rule
    }

    /// Returns what was in the way, in words, without the rule and the winner. The wording may change between releases.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Returns the object of the refused operation.
    pub fn object(&self) -> Option<&Key> {
        self.0.object.as_ref()
    }

    /// Returns the node of a refused placement.
    pub fn node(&self) -> Option<&Name> {
        self.0.node.as_ref()
    }

    /// Returns what was short.
    pub fn shortfall(&self) -> Option<&Shortfall> {
        self.0.shortfall.as_ref()
    }

    /// Returns the transaction that won the race, if the refusal is a lost race.
    pub fn winner(&self) -> Option<&Winner> {
        self.0.winner.as_ref()
    }
}

#[doc(hidden)]
impl Refusal {
    pub fn new(rule: Rule, message: impl Into<String>) -> Refusal {
        let message = message.into();
        Refusal(Box::new(Details { rule, message, object: None, node: None, shortfall: None, winner: None }))
    }

    pub fn about(mut self, object: impl Into<Option<Key>>) -> Refusal {
        self.0.object = object.into();
        self
    }

    pub fn on(mut self, node: impl Into<Option<Name>>) -> Refusal {
        self.0.node = node.into();
        self
    }

    pub fn short_of(mut self, shortfall: impl Into<Option<Shortfall>>) -> Refusal {
        self.0.shortfall = shortfall.into();
        self
    }

    pub fn lost_to(mut self, winner: impl Into<Option<Winner>>) -> Refusal {
        self.0.winner = winner.into();
        self
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.rule(), self.message())?;
        match self.winner() {
            None => Ok(()),
            Some(Winner { stamp, object }) => {
                write!(f, "; lost to {} at revision {} ({object})", stamp.author(), stamp.revision())
            }
        }
    }
}
