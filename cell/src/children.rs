//! An owner's children by stage, so that a controller counts them without walking them.

use std::collections::BTreeSet;

use crate::{CellState, Object, Uid};

/// How far a child has come.
///
/// ```
/// use omega_client::testing::{TestCell, pod};
/// use omega_client::{Group, Owner, Stage};
///
/// let mut cell = TestCell::new();
/// let owner = cell.add_pod("owner").pod("owner").uid();
/// let mut child = pod("child");
/// child.owner = Some(Owner::new(owner, "Pod", "owner"));
/// cell.commit(Group::new().create(child)).unwrap();
/// assert_eq!(cell.state().children(owner).count(Stage::Waiting), 1);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// It needs a node.
    Waiting,
    /// It has a node, and is not ready.
    Starting,
    /// It runs and is ready.
    Ready,
    /// It has been told to stop, and its node has not confirmed that it has stopped.
    Stopping,
    /// It has ended, and its owner has yet to count it.
    Uncounted,
    /// It has ended.
    Done,
    /// It is not a pod.
    Other,
}

impl Stage {
    fn of(child: &Object) -> Stage {
        match child {
            _ if !child.is_pod() => Stage::Other,
            _ if child.is_waiting() => Stage::Waiting,
            _ if child.is_active() && child.is_ready() => Stage::Ready,
            _ if child.is_active() => Stage::Starting,
            _ if child.may_be_running() => Stage::Stopping,
            _ if child.is_uncounted() => Stage::Uncounted,
            _ => Stage::Done,
        }
    }
}

/// The objects that name one owner.
///
/// ```
/// use omega_client::testing::{TestCell, pod};
/// use omega_client::{Group, Owner, Stage};
///
/// let mut cell = TestCell::new();
/// let owner = cell.add_node("n1").add_pod("owner").pod("owner").uid();
/// assert!(cell.state().children(owner).is_empty());
///
/// let mut child = pod("child node=n1");
/// child.owner = Some(Owner::new(owner, "Pod", "owner"));
/// cell.commit(Group::new().create(child)).unwrap();
/// let children = cell.state().children(owner);
/// assert_eq!(children.at(Stage::Starting).next(), Some(cell.pod("child").uid()));
/// assert_eq!((children.count(Stage::Ready), children.all().count()), (0, 1));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Children([BTreeSet<Uid>; Stage::Other as usize + 1]);

pub(crate) static NO_CHILDREN: Children = Children([const { BTreeSet::new() }; Stage::Other as usize + 1]);

impl Children {
    /// Returns the children at one stage, oldest first.
    pub fn at(&self, stage: Stage) -> impl DoubleEndedIterator<Item = Uid> + ExactSizeIterator {
        self.0[stage as usize].iter().copied()
    }

    /// Returns how many children are at one stage.
    pub fn count(&self, stage: Stage) -> usize {
        self.0[stage as usize].len()
    }

    /// Returns all the children, stage by stage.
    pub fn all(&self) -> impl Iterator<Item = Uid> {
        self.0.iter().flatten().copied()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(BTreeSet::is_empty)
    }

    pub(crate) fn insert(&mut self, child: &Object) {
        self.0[Stage::of(child) as usize].insert(child.uid());
    }

    pub(crate) fn remove(&mut self, child: &Object) {
        self.0[Stage::of(child) as usize].remove(&child.uid());
    }
}

impl CellState {
    /// Returns the objects that name `owner` among [their other owners](Object::other_owners), oldest first.
    pub fn dependents(&self, owner: Uid) -> impl Iterator<Item = Uid> {
        self.ledger.dependents.get(&owner).into_iter().flatten().copied()
    }
}
