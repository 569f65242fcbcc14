//! The kinds of change that can let a pod onto a node that it did not fit.

/// A kind of change to the cell. Each [`Misfit`](crate::Misfit) says which of them can clear it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    /// The node itself or its lease has changed.
    NodeChanged,
    /// A pod has left the node, or a hold on it has ended.
    RoomFreed,
    /// A pod that a term selects, or that has a term, has come to any node or left it.
    PodMoved,
    /// A node has joined or left a topology domain, or the labels of a namespace have changed.
    DomainsChanged,
    /// A quota of the pod's namespace has changed, or less of it is in use, or the use of its tree of queues has changed.
    QuotaChanged,
    /// One of the pod's claims has changed, or another pod has stopped using it.
    ClaimChanged,
    /// A PersistentVolume or a StorageClass has changed.
    VolumesChanged,
    /// The pod's PodGroup or its members have changed.
    GangChanged,
}

/// A set of events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Events(u32);

impl Events {
    pub const NONE: Events = Events(0);
    pub const ALL: Events = Events(u32::MAX);

    pub fn of<const N: usize>(events: [Event; N]) -> Events {
        Events(events.into_iter().fold(0, |bits, event| bits | (1 << event as u32)))
    }

    pub fn contains(self, event: Event) -> bool {
        self.0 & Events::of([event]).0 != 0
    }

    pub fn union(self, other: Events) -> Events {
        Events(self.0 | other.0)
    }
}
