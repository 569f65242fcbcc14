//! What a transaction did. Mirrors follow these changes, plans undo them, and the journal keeps them.

use crate::{
    Committed, Created, Key, Labels, Marks, Name, Object, Operation, Placed, Placement, Refusal, ResourceVersion,
    Revision, Role, Round, Spec, Stamp, Status, Uid, Verdict, kind,
};

/// One write to one object. The rules have already been applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Create(Object),
    Remove(Uid),
    Spec(Uid, Spec),
    Status(Uid, Status),
    Placement(Uid, Option<Placement>),
    Marks(Uid, Marks),
}

impl Change {
    /// Sets the change's `resourceVersion`, unless the change leaves nothing that could carry one.
    pub(crate) fn set_number(&mut self, number: ResourceVersion) {
        match self {
            Change::Create(object) => object.parts_mut().spec.modified = number,
            Change::Spec(_, spec) => spec.modified = number,
            Change::Status(_, status) => status.modified = number,
            Change::Placement(_, Some(placement)) => placement.modified = number,
            Change::Marks(_, marks) => marks.modified = number,
            Change::Remove(_) | Change::Placement(_, None) => {}
        }
    }

    pub fn uid(&self) -> Uid {
        match self {
            Change::Create(object) => object.uid(),
            Change::Remove(uid)
            | Change::Spec(uid, _)
            | Change::Status(uid, _)
            | Change::Placement(uid, _)
            | Change::Marks(uid, _) => *uid,
        }
    }
}

/// A change, together with the change that undoes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Effect {
    pub key: Key,
    pub change: Change,
    pub undo: Change,
    /// What the scheduler attached to a placement. Only the journal keeps it.
    pub scores: Option<Labels>,
    /// The node that the pod was on or held room on, if neither change names it.
    pub whereabouts: Option<Name>,
}

impl Effect {
    /// Returns the node that its pod went to, was on or held room on.
    pub fn node(&self) -> Option<&Name> {
        let placement = match (&self.change, &self.undo) {
            (Change::Placement(_, placement), _) => placement.as_ref(),
            (_, Change::Create(removed)) => removed.placement(),
            _ => None,
        };
        placement.map(|placement| &placement.node_name).or(self.whereabouts.as_ref())
    }
}

/// An operation of a refused group, with the name that its subject had.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub key: Option<Key>,
    pub operation: Operation,
}

/// The result of one group, as the journal keeps it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Committed(Vec<Effect>),
    Refused(Vec<Attempt>, Refusal),
}

impl Outcome {
    pub fn effects(&self) -> &[Effect] {
        match self {
            Outcome::Committed(effects) => effects,
            Outcome::Refused(..) => &[],
        }
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Outcome::Committed(_) => None,
            Outcome::Refused(_, refusal) => Some(refusal),
        }
    }

    /// Returns the objects that the group wrote, or would have.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        let attempts = if let Outcome::Refused(attempts, _) = self { &attempts[..] } else { &[] };
        let attempted = attempts.iter().filter_map(|attempt| attempt.key.as_ref());
        self.effects().iter().map(|effect| &effect.key).chain(attempted)
    }

    pub fn verdict(&self) -> Verdict {
        if let Some(refusal) = self.refusal() {
            return Err(refusal.clone());
        }
        let mut committed = Committed::default();
        for effect in self.effects() {
            match &effect.change {
                Change::Create(object) => committed.created.push(Created::new(object.uid(), object.name().clone())),
                Change::Placement(pod, Some(placement)) => {
                    committed.placed.push(Placed::new(*pod, placement.node, placement.devices.clone()))
                }
                _ => {}
            }
        }
        Ok(committed)
    }
}

/// A judged transaction: one entry of the journal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub stamp: Stamp,
    pub planned_on: Revision,
    pub round: Option<Round>,
    /// The outcome of each group.
    pub outcomes: Vec<Outcome>,
}

impl Record {
    pub fn effects(&self) -> impl Iterator<Item = &Effect> {
        self.outcomes.iter().flat_map(Outcome::effects)
    }

    /// Returns the groups in which a scheduler did more than keep its lease. There are none for other authors.
    pub fn decisions(&self) -> impl Iterator<Item = &Outcome> {
        let groups = if self.stamp.author().role == Role::Scheduler { &self.outcomes[..] } else { &[] };
        groups.iter().filter(|outcome| outcome.keys().next().is_some_and(|key| key.kind != kind::LEASE))
    }
}
