//! Pods that neither the rules nor a policy can tell apart form one class, which a scheduler judges once.
//!
//! Within a class, the pods that also have the same body and labels form a *variant*, and share one copy of those. A
//! [`Class`] value belongs to a variant, and carries the id of the whole class.
//!
//! Invariant: no verdict and no count of steps depends on which variants share a class.

mod shape;
mod table;

use std::ops::Deref;
use std::sync::Arc;

pub use self::shape::GangShape;
pub(crate) use self::table::Classes;
use crate::affinity::Demand;
use crate::gang::Membership;
use crate::index::TermId;
use crate::{
    Body, Hold, Key, Labels, Name, Object, Priority, QUEUE_LABEL, Revision, Template, Timestamp, TopologyRequest,
};

/// Names a class inside one copy of the cell, for as long as it has pods. A pod's class gets a new id when a pod with
/// a new affinity term arrives whose selector matches it.
///
/// ```
/// use omega_client::ClassId;
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_pod("a cpu=1").add_pod("b cpu=1").add_pod("c cpu=2");
/// let [a, b, c]: [ClassId; 3] = ["a", "b", "c"].map(|name| cell.pod(name).class().id());
/// assert!(a == b && a != c);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClassId(u64);

/// Names a variant inside one copy of the cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct VariantId(u64);

/// The pod or gang that a hold is for, and since when. An older claim sorts first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct HoldClaim {
    since: Revision,
    /// A gang's key, or else the pod's.
    pub(crate) claimant: Key,
    /// When the room is needed, if the hold has a start.
    pub(crate) start: Option<Timestamp>,
}

impl HoldClaim {
    pub(crate) fn of(pod: &Object, gang: Option<&Key>) -> Option<HoldClaim> {
        pod.hold().filter(|_| pod.held_node().is_some()).map(|hold| HoldClaim::new(hold, pod, gang))
    }

    pub(crate) fn new(hold: &Hold, pod: &Object, gang: Option<&Key>) -> HoldClaim {
        HoldClaim { since: hold.since, claimant: gang.unwrap_or(pod.key()).clone(), start: hold.start }
    }
}

/// What the pods of one variant have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Identity {
    body: Body,
    namespace: Name,
    target: Option<Name>,
    labels: Labels,
    priority: Priority,
    gang: Option<Box<Membership>>,
    topology: Option<Box<TopologyRequest>>,
    /// The pod's hold. A pod may use the room that it holds, which sets it apart from otherwise equal pods.
    claim: Option<Box<HoldClaim>>,
}

impl Identity {
    fn of(pod: &Object) -> Identity {
        let gang = Membership::of(&pod.key().namespace, pod.labels(), pod.annotations()).map(Box::new);
        Identity {
            body: pod.body().clone(),
            namespace: pod.key().namespace.clone(),
            target: pod.target().cloned(),
            labels: pod.labels().clone(),
            priority: pod.priority(),
            topology: TopologyRequest::of(pod.annotations()).map(Box::new),
            claim: HoldClaim::of(pod, gang.as_ref().map(|gang| &gang.group)).map(Box::new),
            gang,
        }
    }
}

/// Pods that the rules cannot tell apart. Where one fits, any of them would.
///
/// They have the same namespace, scheduling fields, claims, target, priority, queue, gang and topology, and the same
/// affinity terms select them. Their names, images, commands and other labels may differ.
///
/// ```
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_pod("a cpu=2 gang=train").add_pod("b cpu=2 gang=train @index=1");
/// let (a, b) = (cell.pod("a"), cell.pod("b"));
/// assert_eq!(a.class().id(), b.class().id());
/// assert_eq!(a.class().template().requests().cpu, 2000);
/// assert_eq!(a.class().gang().unwrap().name, "train");
/// assert!(!a.class().borrows() && !a.borrows());
/// ```
#[derive(Clone, Debug)]
pub struct Class {
    id: ClassId,
    variant: VariantId,
    identity: Identity,
    template: Arc<Template>,
    terms: Vec<(Demand, TermId)>,
    borrows: bool,
}

/// Ids are left out, since they differ between copies of a cell.
impl PartialEq for Class {
    fn eq(&self, other: &Class) -> bool {
        self.identity == other.identity
    }
}

impl Eq for Class {}

impl Class {
    /// Returns a key for what a scheduler remembers about the class.
    pub fn id(&self) -> ClassId {
        self.id
    }

    pub(crate) fn variant(&self) -> VariantId {
        self.variant
    }

    /// Returns the pods' parsed spec.
    pub fn template(&self) -> &Template {
        &self.template
    }

    /// Returns the key of the pods' `PodGroup`, if they are members of a gang.
    pub fn gang(&self) -> Option<&Key> {
        self.membership().map(|membership| &membership.group)
    }

    /// Returns the level at which the pods must, or should, share a domain with their gang.
    pub fn topology(&self) -> Option<&TopologyRequest> {
        self.identity.topology.as_deref()
    }

    /// Returns the `LocalQueue` that the pods name, if they name one.
    pub fn queue_name(&self) -> Option<&Name> {
        self.identity.labels.name(QUEUE_LABEL).filter(|name| !name.is_empty())
    }

    pub(crate) fn required_level(&self) -> Option<&Name> {
        self.topology().filter(|request| request.is_required).map(|request| &request.level)
    }

    /// Whether the pods may be placed in reclaimed room, as for [`Object::borrows`].
    pub fn borrows(&self) -> bool {
        self.borrows
    }

    pub(crate) fn membership(&self) -> Option<&Membership> {
        self.identity.gang.as_deref()
    }

    pub(crate) fn target(&self) -> Option<&Name> {
        self.identity.target.as_ref()
    }

    pub(crate) fn namespace(&self) -> &Name {
        &self.identity.namespace
    }

    pub(crate) fn labels(&self) -> &Labels {
        &self.identity.labels
    }

    pub(crate) fn priority(&self) -> Priority {
        self.identity.priority
    }

    pub(crate) fn claim(&self) -> Option<&HoldClaim> {
        self.identity.claim.as_deref()
    }

    /// Returns the start of the pods' hold, if they have one with a start.
    pub(crate) fn hold_start(&self) -> Option<Timestamp> {
        self.claim()?.start
    }

    pub(crate) fn terms(&self) -> &[(Demand, TermId)] {
        &self.terms
    }
}

/// A pod as it was when it was read, with its class. It has all the methods of an [`Object`].
///
/// ```
/// use omega_client::Pod;
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// let web: Pod = cell.add_node("n1 cpu=4").add_pod("web cpu=500m").pod("web");
/// assert_eq!((web.name().as_str(), web.requests().cpu), ("web", 500));
/// assert!(cell.state().fits(web.class(), &cell.state().nodes()[0]));
/// ```
#[derive(Clone, Debug)]
pub struct Pod {
    pub(crate) object: Object,
    pub(crate) class: Arc<Class>,
}

impl Pod {
    /// Returns the pods that the rules cannot tell from this one.
    pub fn class(&self) -> &Class {
        &self.class
    }
}

impl Deref for Pod {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.object
    }
}
