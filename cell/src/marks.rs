//! What the cell notes on a pod besides its placement: an order to stop, and room that it holds.

use std::sync::Arc;
use std::time::Duration;

use crate::{Key, ResourceVersion, Revision, Stamp, Timestamp, Uid};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub stop: Option<Arc<Stop>>,
    /// Whether the pod's owner has yet to count it.
    pub uncounted: bool,
    /// The pod's latest hold. It stays after it has ended, so that renewals can be counted.
    pub hold: Option<Arc<Hold>>,
    pub modified: ResourceVersion,
}

words! {
    /// Why a pod was told to stop.
    ///
    /// ```
    /// use omega_client::StopReason;
    ///
    /// assert_eq!(StopReason::named("preempted"), StopReason::Preempted);
    /// assert_eq!(StopReason::Drained.as_str(), "drained");
    /// ```
    StopReason {
        /// Somebody deleted it.
        Deleted = "deleted",
        /// A pod of a higher priority needed its place.
        Preempted = "preempted",
        /// It was borrowing, and a queue needed its nominal quota back.
        Reclaimed = "reclaimed",
        /// A scheduler took its room back, moved it, or replaced it with another of its pods.
        Rebalanced = "rebalanced",
        /// Its node is being emptied.
        Drained = "drained",
        /// It does not tolerate a `NoExecute` taint.
        Tainted = "tainted",
        /// Its node ran short.
        Pressure = "pressure",
        /// Its node has been silent for too long.
        Lost = "lost",
        /// A reason from a later release.
        Unknown = "unknown",
    }
}

/// The order to stop a pod. Its room is free from then on; its name is held until its node confirms.
///
/// ```
/// use omega_client::testing::TestCell;
/// use omega_client::{Key, StopReason};
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1 cpu=1").add_pod("low cpu=1 node=n1").add_pod("high cpu=1 priority=9");
/// cell.round("mine", |plan| plan.preempt(&plan.ready()[0]));
/// let stop = cell.pod("low").stop().unwrap().clone();
/// assert_eq!((stop.reason, stop.beneficiary), (StopReason::Preempted, Some(Key::pod("default", "high"))));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stop {
    /// Why the pod is stopped.
    pub reason: StopReason,
    /// The pod that it was preempted for.
    pub beneficiary: Option<Key>,
    /// How long its processes get between the request to end and the kill.
    pub grace: Duration,
    /// Whether the pod goes without waiting for its node to confirm.
    pub forced: bool,
    /// The transaction that gave the order.
    pub stamp: Stamp,
}

impl Stop {
    #[doc(hidden)]
    pub fn new(reason: StopReason, beneficiary: Option<Key>, grace: Duration, forced: bool, stamp: Stamp) -> Stop {
        Stop { reason, beneficiary, grace, forced, stamp }
    }
}

/// A waiting pod's claim on room that is yet to come free.
///
/// ```
/// use std::time::Duration;
///
/// use omega_client::Group;
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1 cpu=4").add_pod("small cpu=1 node=n1").add_pod("large cpu=4");
/// let (n1, minute) = (cell.object("Node", "n1").uid(), Duration::from_secs(60));
/// cell.commit(Group::new().hold(cell.pod("large").uid(), n1, minute)).unwrap();
/// let hold = cell.pod("large").hold().unwrap().clone();
/// assert_eq!((hold.node, hold.until, hold.count), (Some(n1), cell.now() + minute, 1));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hold {
    /// The node's uid, or `None` once the hold has ended.
    pub node: Option<Uid>,
    /// When it ends, or ended.
    pub until: Timestamp,
    /// The revision of the first of the pod's consecutive holds. Between equal priorities, the older one wins.
    pub since: Revision,
    /// How many consecutive holds the pod has had, this one included.
    pub count: u32,
    /// The transaction that made it.
    pub stamp: Stamp,
    /// When the room is needed. Until then, other schedulers' pods may use it if they are sure to be gone in time.
    pub start: Option<Timestamp>,
    /// When the pod's scheduler expects to place it. The rules do not read this.
    pub expected: Option<Timestamp>,
}

/// The times of a hold that has a start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub start: Timestamp,
    pub expected: Timestamp,
}

impl Hold {
    #[doc(hidden)]
    pub fn new(node: Option<Uid>, until: Timestamp, since: Revision, count: u32, stamp: Stamp) -> Hold {
        Hold { node, until, since, count, stamp, start: None, expected: None }
    }

    #[doc(hidden)]
    pub fn timed(self, timing: Option<Timing>) -> Hold {
        Hold { start: timing.map(|it| it.start), expected: timing.map(|it| it.expected), ..self }
    }

    #[doc(hidden)]
    pub fn timing(&self) -> Option<Timing> {
        Some(Timing { start: self.start?, expected: self.expected? })
    }

    pub(crate) fn ended(&self, now: Timestamp) -> Hold {
        Hold { node: None, until: self.until.min(now), ..self.clone() }
    }
}
