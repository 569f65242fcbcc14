//! What a client asks of the cell.

use std::time::Duration;

use crate::limits::{MAX_EXPANDED_BYTES, MAX_OPERATIONS};
use crate::{
    Body, Choice, Draft, Invalid, Object, ResourceVersion, Revision, StopReason, Timestamp, Timing, Uid, kind,
};

/// Groups that are judged in order, each by itself, at one revision.
///
/// ```
/// use omega_client::testing::{TestCell, pod};
/// use omega_client::{Author, Group, Role, Transaction};
///
/// let mut cell = TestCell::new();
/// let twice = vec![Group::new().create(pod("a")), Group::new().create(pod("a"))];
/// let transaction = Transaction::new(cell.state().revision(), twice);
/// assert!(transaction.check().is_ok());
/// let verdicts = cell.commit_as(&Author::new(Role::Admin, "me"), &transaction);
/// assert!(verdicts[0].is_ok() && verdicts[1].is_err());
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transaction {
    /// The revision that the author was looking at; zero if it looked at none.
    pub planned_on: Revision,
    /// The scheduling round that decided it.
    pub round: Option<Round>,
    /// The groups, each of which commits whole or not at all.
    pub groups: Vec<Group>,
}

impl Transaction {
    /// Returns a transaction of these groups.
    pub fn new(planned_on: Revision, groups: Vec<Group>) -> Transaction {
        Transaction { planned_on, round: None, groups }
    }

    /// Checks the limits that do not depend on how it is encoded.
    pub fn check(&self) -> Result<(), Invalid> {
        let size: usize = self.groups.iter().map(Group::size).sum();
        if size > MAX_OPERATIONS {
            let problem = format!("the transaction has {size} operations, and the limit is {MAX_OPERATIONS}");
            return Err(Invalid::new(problem, "send it in parts"));
        }
        let bytes: usize = self.groups.iter().flat_map(|group| &group.operations).map(Operation::unshared_bytes).sum();
        if bytes > MAX_EXPANDED_BYTES {
            let problem = format!("the transaction writes {bytes} bytes, and the limit is {MAX_EXPANDED_BYTES}");
            return Err(Invalid::new(problem, "send it in parts"));
        }
        Ok(())
    }
}

impl From<Group> for Transaction {
    fn from(group: Group) -> Transaction {
        Transaction::new(Revision::default(), vec![group])
    }
}

/// What a scheduler's decision rested on, besides the cell.
///
/// ```
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1").add_pod("a");
/// cell.round("mine", |plan| plan.place(&plan.ready()[0], plan.cell().nodes()[0].id())).unwrap();
/// assert_eq!(cell.journal().last().unwrap().round().unwrap().time, cell.now());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Round {
    /// The seed of the plan's random source.
    pub seed: u64,
    /// The plan's time.
    pub time: Timestamp,
    /// How long the scheduler took.
    pub duration: Duration,
    #[doc(hidden)]
    pub waits: Waits,
}

/// How long the pods that a round tried to place for the first time had been waiting when the round began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Waits {
    pub pods: u64,
    pub total_millis: u64,
    pub longest_millis: u64,
}

impl Round {
    #[doc(hidden)]
    pub fn new(seed: u64, time: Timestamp, duration: Duration) -> Round {
        Round { seed, time, duration, waits: Waits::default() }
    }
}

/// An object must still exist, at these versions where they are given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expectation {
    pub uid: Uid,
    pub spec: Option<Revision>,
    pub status: Option<Revision>,
    pub modified: Option<ResourceVersion>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation {
    Create(Box<Draft>),
    Update { uid: Uid, draft: Box<Draft> },
    Delete { uid: Uid, grace: Option<Duration>, force: bool },
    SetStatus { uid: Uid, status: Body },
    Place { pod: Uid, choice: Choice },
    Count { pod: Uid },
    Evict { pod: Uid, reason: StopReason, beneficiary: Option<Uid> },
    Hold { pod: Uid, node: Uid, term: Duration, timing: Option<Box<Timing>> },
    HoldForSuccessor { pod: Uid, node: Uid },
    Release { pod: Uid },
}

impl Operation {
    /// Returns an upper bound on what it adds to a message, but for a few fixed fields.
    pub fn bytes(&self) -> usize {
        match self {
            Operation::Create(draft) | Operation::Update { draft, .. } if draft.key.kind == kind::POD => {
                self.unshared_bytes() + draft.body.json().len()
            }
            _ => self.unshared_bytes(),
        }
    }

    /// Returns the bytes that it stores for its object alone, which leaves out a pod's shared template.
    fn unshared_bytes(&self) -> usize {
        match self {
            Operation::Create(draft) | Operation::Update { draft, .. } => {
                let body = if draft.key.kind == kind::POD { 0 } else { draft.body.json().len() };
                body + draft.status.json().len()
                    + draft.labels.bytes()
                    + draft.annotations.bytes()
                    + draft.cleanup_bytes()
            }
            Operation::SetStatus { status, .. } => status.json().len(),
            Operation::Place { choice, .. } => {
                choice.options().map_or(0, |it| it.scores.bytes() + 2 * it.devices.len())
            }
            _ => 0,
        }
    }

    /// Returns the object that it is about, unless it creates one.
    pub fn subject(&self) -> Option<Uid> {
        match self {
            Operation::Create(_) => None,
            Operation::Update { uid, .. } | Operation::Delete { uid, .. } | Operation::SetStatus { uid, .. } => {
                Some(*uid)
            }
            Operation::Place { pod, .. }
            | Operation::Count { pod }
            | Operation::Evict { pod, .. }
            | Operation::Hold { pod, .. }
            | Operation::HoldForSuccessor { pod, .. }
            | Operation::Release { pod } => Some(*pod),
        }
    }
}

/// Operations that apply in order, each seeing those before it, and commit together or not at all.
///
/// ```
/// use omega_client::testing::{TestCell, node};
/// use omega_client::{Draft, Group, Rule};
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1 cpu=4").add_pod("low cpu=4 node=n1").add_pod("high cpu=4 priority=9");
/// let (n1, low, high) = (cell.object("Node", "n1").uid(), cell.pod("low"), cell.pod("high"));
/// let preemption = Group::new().preempt(low.uid(), high.uid()).place(high.uid(), n1);
/// assert!(preemption.size() == 2 && !preemption.is_empty());
/// cell.commit(preemption).unwrap();
///
/// // An edit that cannot undo another unseen.
/// let mut draft = Draft::from(&*high);
/// draft.labels = draft.labels.with("seen", "yes");
/// let edit = Group::new().if_spec_unchanged(&high).update(high.uid(), draft);
/// cell.commit(edit.clone()).unwrap();
/// assert_eq!(cell.commit(edit).unwrap_err().rule(), Rule::Version);
///
/// // All or nothing.
/// assert!(cell.commit(Group::new().delete(high.uid()).create(node("n1"))).is_err());
/// assert!(cell.pod("high").is_active());
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    #[doc(hidden)]
    pub expectations: Vec<Expectation>,
    #[doc(hidden)]
    pub operations: Vec<Operation>,
}

impl Group {
    /// Returns an empty group.
    pub fn new() -> Group {
        Group::default()
    }

    /// Whether it has no operation.
    pub fn is_empty(&self) -> bool {
        self.operations.is_empty()
    }

    /// Returns what it counts for against the limit on a transaction's operations.
    pub fn size(&self) -> usize {
        (self.expectations.len() + self.operations.len()).max(1)
    }

    fn expect(mut self, uid: Uid, spec: Option<Revision>, status: Option<Revision>) -> Group {
        self.expectations.push(Expectation { uid, spec, status, modified: None });
        self
    }

    /// Commits only if the object still exists.
    pub fn if_exists(self, uid: Uid) -> Group {
        self.expect(uid, None, None)
    }

    /// Commits only if the object has not changed in any way since it was read.
    ///
    /// ```
    /// use omega_client::Group;
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// let (n1, a) = (cell.add_node("n1").object("Node", "n1").uid(), cell.add_pod("a").pod("a"));
    /// cell.commit(Group::new().if_unchanged(&a).place(a.uid(), n1)).unwrap();
    /// assert!(cell.commit(Group::new().if_unchanged(&a).delete(a.uid())).is_err());
    /// ```
    pub fn if_unchanged(self, object: &Object) -> Group {
        self.if_modified_at(object.uid(), object.modified())
    }

    /// Commits only if the object's last change is the one with this number.
    pub fn if_modified_at(mut self, uid: Uid, version: ResourceVersion) -> Group {
        self.expectations.push(Expectation { uid, spec: None, status: None, modified: Some(version) });
        self
    }

    /// Commits only if nobody has written the object's body, labels, annotations or owner since it was read.
    pub fn if_spec_unchanged(self, object: &Object) -> Group {
        self.if_spec_at(object.uid(), object.spec_stamp().revision())
    }

    #[doc(hidden)]
    pub fn if_spec_at(self, uid: Uid, revision: Revision) -> Group {
        self.expect(uid, Some(revision), None)
    }

    /// Commits only if nobody has written the object's status since it was read.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    /// use omega_client::{Body, Group};
    ///
    /// let mut cell = TestCell::new();
    /// let a = cell.add_node("n1").add_pod("a node=n1").pod("a");
    /// let running = Body::from_json(r#"{"phase": "Running"}"#).unwrap();
    /// cell.commit(Group::new().if_exists(a.uid()).set_status(a.uid(), running)).unwrap();
    /// assert!(cell.commit(Group::new().if_status_unchanged(&a).delete(a.uid())).is_err());
    /// ```
    pub fn if_status_unchanged(self, object: &Object) -> Group {
        self.expect(object.uid(), None, Some(object.status_stamp().revision()))
    }

    #[doc(hidden)]
    pub fn then(mut self, operation: Operation) -> Group {
        // Most groups are one placement, and a vector's first growth would make room for four.
        if self.operations.capacity() == 0 {
            self.operations.reserve_exact(1);
        }
        self.operations.push(operation);
        self
    }

    /// Creates an object. It is refused if the name is taken.
    pub fn create(self, draft: Draft) -> Group {
        self.then(Operation::Create(Box::new(draft)))
    }

    /// Replaces an object's body, labels, annotations and owner with the draft's. It replaces the finalizers and the
    /// other owners only if the draft has such a list.
    pub fn update(self, uid: Uid, draft: Draft) -> Group {
        self.then(Operation::Update { uid, draft: Box::new(draft) })
    }

    /// Deletes an object. A pod that may be running is told to stop, and goes when its node confirms. A Namespace
    /// other than `default` goes when the controllers have deleted all that is in it, and a PersistentVolumeClaim when
    /// no placed pod uses it. An object with finalizers stays until an update has removed them all.
    pub fn delete(self, uid: Uid) -> Group {
        self.then(Operation::Delete { uid, grace: None, force: false })
    }

    /// Deletes a pod with this grace period instead of its own.
    pub fn delete_within(self, uid: Uid, grace: Duration) -> Group {
        self.then(Operation::Delete { uid, grace: Some(grace), force: false })
    }

    /// Deletes a pod without waiting for its node to confirm. Its processes may outlive it.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use omega_client::Group;
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// let a = cell.add_node("n1").add_pod("a node=n1").pod("a").uid();
    /// cell.commit(Group::new().delete_within(a, Duration::from_secs(5))).unwrap();
    /// assert_eq!(cell.pod("a").stop().unwrap().grace.as_secs(), 5);
    /// cell.commit(Group::new().force_delete(a)).unwrap();
    /// assert!(cell.state().object(a).is_none());
    /// ```
    pub fn force_delete(self, uid: Uid) -> Group {
        self.then(Operation::Delete { uid, grace: Some(Duration::ZERO), force: true })
    }

    /// Replaces an object's status.
    pub fn set_status(self, uid: Uid, status: impl Into<Body>) -> Group {
        self.then(Operation::SetStatus { uid, status: status.into() })
    }

    /// Places a pod on a node, if the rules allow it.
    pub fn place(self, pod: Uid, node: impl Into<Choice>) -> Group {
        self.then(Operation::Place { pod, choice: node.into() })
    }

    /// Evicts `victim` to make room for `beneficiary`, which a later operation of this group must place.
    pub fn preempt(self, victim: Uid, beneficiary: Uid) -> Group {
        self.then(Operation::Evict { pod: victim, reason: StopReason::Preempted, beneficiary: Some(beneficiary) })
    }

    /// Evicts a placed pod for any other reason, which the author's role must allow.
    ///
    /// ```
    /// use omega_client::testing::{TestCell, pod};
    /// use omega_client::{Group, StopReason};
    ///
    /// let mut cell = TestCell::new();
    /// let mut counted = pod("a node=n1");
    /// counted.must_be_counted = true;
    /// let a = cell.add_node("n1").commit(Group::new().create(counted)).unwrap().created[0].uid;
    /// cell.commit(Group::new().evict(a, StopReason::Drained).count(a)).unwrap();
    /// assert!(cell.pod("a").stop().is_some() && !cell.pod("a").is_uncounted());
    /// ```
    pub fn evict(self, pod: Uid, reason: StopReason) -> Group {
        self.then(Operation::Evict { pod, reason, beneficiary: None })
    }

    /// Keeps room that comes free on `node` for a waiting pod, for `term`. It replaces the pod's earlier hold.
    pub fn hold(self, pod: Uid, node: Uid, term: Duration) -> Group {
        self.then(Operation::Hold { pod, node, term, timing: None })
    }

    /// Like [`Group::hold`], for room that is needed only from `start` on. `expected` is published as the time at
    /// which the pod will probably be placed.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use omega_client::Group;
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1 cpu=4").add_pod("running cpu=2 limit=1h grace=0 node=n1").add_pod("large cpu=4 scheduler=mine");
    /// let (n1, hour) = (cell.object("Node", "n1").uid(), Duration::from_secs(3600));
    /// let start = cell.now() + hour;
    /// cell.commit(Group::new().hold_from(cell.pod("large").uid(), n1, hour, start, start)).unwrap();
    /// cell.add_pod("short cpu=2 limit=10m").add_pod("long cpu=2 limit=2h");
    /// assert!(cell.commit(Group::new().place(cell.pod("long").uid(), n1)).is_err());
    /// assert!(cell.commit(Group::new().place(cell.pod("short").uid(), n1)).is_ok());
    /// ```
    pub fn hold_from(self, pod: Uid, node: Uid, term: Duration, start: Timestamp, expected: Timestamp) -> Group {
        self.then(Operation::Hold { pod, node, term, timing: Some(Box::new(Timing { start, expected })) })
    }

    /// Keeps room on `node` for the pod that will replace `pod`, which this group has just evicted or deleted. See
    /// [`SuccessorHold`](crate::SuccessorHold).
    pub fn hold_for_successor(self, pod: Uid, node: Uid) -> Group {
        self.then(Operation::HoldForSuccessor { pod, node })
    }

    /// Ends a pod's hold, if it has one.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use omega_client::Group;
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// let (n1, a) = (cell.add_node("n1").object("Node", "n1").uid(), cell.add_pod("a").pod("a").uid());
    /// cell.commit(Group::new().hold(a, n1, Duration::from_secs(60))).unwrap();
    /// cell.commit(Group::new().release(a)).unwrap();
    /// assert_eq!(cell.pod("a").held_node(), None);
    /// ```
    pub fn release(self, pod: Uid) -> Group {
        self.then(Operation::Release { pod })
    }

    /// Records that the pod's owner has counted it. It is refused if that has been done.
    pub fn count(self, pod: Uid) -> Group {
        self.then(Operation::Count { pod })
    }
}
