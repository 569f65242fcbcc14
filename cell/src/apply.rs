//! Judges transactions.
//!
//! Invariant: the result depends only on the state, the transaction, its author and its time, so replaying a log gives
//! the same cell. A refused group leaves no trace in it.

use std::sync::Arc;
use std::time::Duration;

use crate::draft::check_size;
use crate::node::NodeFields;
use crate::rules::winner;
use crate::{
    Attempt, Author, Body, CellState, Change, Draft, Effect, Expectation, Group, Invalid, Key, Marks, Object,
    ObjectParts, Operation, Outcome, Phase, Placement, Record, Refusal, Rule, Spec, Stamp, Status, Stop, StopReason,
    Timestamp, Transaction, Uid, kind,
};

#[doc(hidden)]
impl CellState {
    /// Gives the transaction the next revision, and commits each of its groups that is legal.
    pub fn apply(&mut self, transaction: &Transaction, author: &Author, time: Timestamp) -> Record {
        self.counters.revision = self.counters.revision.next();
        self.counters.time = self.counters.time.max(time);
        let stamp = Stamp::new(self.counters.revision, self.counters.time, author.clone());
        let outcomes = transaction.groups.iter().map(|group| self.apply_group(group, &stamp)).collect();
        let record = Record { stamp, planned_on: transaction.planned_on, round: transaction.round, outcomes };
        if record.effects().next().is_some() {
            self.counters.last_change = self.counters.revision;
        }
        record
    }

    fn apply_group(&mut self, group: &Group, stamp: &Stamp) -> Outcome {
        let mut effects = Vec::with_capacity(group.operations.len());
        let Err(refusal) = self.try_group(group, stamp, &mut effects) else { return Outcome::Committed(effects) };
        let attempt = |operation: &Operation| {
            let key = match operation {
                Operation::Create(draft) => Some(draft.key.clone()),
                other => other.subject().and_then(|uid| self.object(uid)).map(|object| object.key().clone()),
            };
            Attempt { key, operation: operation.clone() }
        };
        Outcome::Refused(group.operations.iter().map(attempt).collect(), refusal)
    }

    /// Performs the whole group and appends what it did to `effects`, or does nothing.
    pub fn try_group(&mut self, group: &Group, stamp: &Stamp, effects: &mut Vec<Effect>) -> Result<(), Refusal> {
        group.expectations.iter().try_for_each(|expectation| self.check_expectation(expectation))?;
        self.try_operations(&group.operations, stamp, effects)
    }

    /// The same, for a group without expectations.
    pub fn try_operations(
        &mut self,
        operations: &[Operation],
        stamp: &Stamp,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Refusal> {
        let (start, last_uid) = (effects.len(), self.counters.last_uid);
        let mut writer = Writer { cell: self, stamp, effects };
        let result = operations.iter().try_for_each(|operation| writer.perform(operation));
        if result.is_err() {
            self.undo(effects, start);
            self.counters.last_uid = last_uid;
        }
        result
    }

    /// Takes back all but the first `keep` effects. Nothing else may have changed the cell since them.
    pub fn undo(&mut self, effects: &mut Vec<Effect>, keep: usize) {
        for effect in effects.drain(keep..).rev() {
            self.change(effect.undo).expect("effects are undone in reverse order");
        }
    }

    fn existing(&self, uid: Uid) -> Result<&Object, Refusal> {
        self.object(uid).ok_or_else(|| Refusal::new(Rule::Missing, format!("there is no object with the uid {uid}")))
    }

    fn check_expectation(&self, expectation: &Expectation) -> Result<(), Refusal> {
        let object = self.existing(expectation.uid)?;
        let parts =
            [("spec", expectation.spec, object.spec_stamp()), ("status", expectation.status, object.status_stamp())];
        for (part, expected, stamp) in parts {
            if let Some(expected) = expected.filter(|expected| *expected != stamp.revision()) {
                let words = format!("has had its {part} written since revision {expected}");
                return Err(refuse(Rule::Version, object.key(), &words).lost_to(winner(stamp, object)));
            }
        }
        Ok(())
    }
}

fn refuse(rule: Rule, key: &Key, words: &str) -> Refusal {
    Refusal::new(rule, format!("{key} {words}")).about(key.clone())
}

fn invalid(key: &Key, invalid: &Invalid) -> Refusal {
    Refusal::new(Rule::Invalid, format!("{key}: {invalid}")).about(key.clone())
}

/// Performs one group's operations.
struct Writer<'a> {
    cell: &'a mut CellState,
    stamp: &'a Stamp,
    effects: &'a mut Vec<Effect>,
}

impl Writer<'_> {
    fn perform(&mut self, operation: &Operation) -> Result<(), Refusal> {
        match operation {
            Operation::Create(draft) => self.create(draft),
            Operation::Update { uid, draft } => self.update(*uid, draft),
            Operation::Delete { uid, grace, force } => self.delete(*uid, *grace, *force),
            Operation::SetStatus { uid, status } => self.set_status(*uid, status),
            Operation::Place { pod, node } => self.place(*pod, *node),
            Operation::Count { pod } => self.count(*pod),
        }
    }

    fn write(&mut self, mut change: Change) {
        let key = match &change {
            Change::Create(object) => object.key().clone(),
            other => self.cell.object(other.uid()).expect("the operation found its object").key().clone(),
        };
        let undo = self.cell.change(change.clone()).expect("the operation checked its change");
        if let Change::Create(object) = &mut change {
            // The cell's copy shares its template with its class. Keeping ours would keep a second one alive.
            *object = self.cell.object(object.uid()).expect("just created").clone();
        }
        self.effects.push(Effect { key, change, undo });
    }

    fn spec_of(&self, draft: &Draft) -> Spec {
        Spec {
            labels: draft.labels.clone(),
            annotations: draft.annotations.clone(),
            owner: draft.owner.clone().map(Arc::new),
            body: draft.body.clone(),
            stamp: self.stamp.clone(),
        }
    }

    fn create(&mut self, draft: &Draft) -> Result<(), Refusal> {
        draft.check().map_err(|error| invalid(&draft.key, &error))?;
        let uid = Uid(self.cell.counters.last_uid.0 + 1);
        let mut key = draft.key.clone();
        if draft.generate_name {
            key = self.unused_key(draft, uid)?;
        } else if let Some(holder) = self.cell.get(&key) {
            let words = if holder.stop().is_some() { "exists and is still stopping" } else { "already exists" };
            return Err(refuse(Rule::Exists, &key, words).lost_to(winner(holder.created(), holder)));
        }
        let node = draft.node.as_ref().map(|name| {
            let missing = || refuse(Rule::Node, &key, &format!("names the node {name}, which does not exist"));
            self.cell.node_named(name).map(|node| node.id()).ok_or_else(|| missing().on(name.clone()))
        });
        let node = node.transpose()?;
        self.cell.counters.last_uid = uid;
        self.write(Change::Create(Object::from_parts(ObjectParts {
            key,
            uid,
            created: self.stamp.clone(),
            target: draft.target.clone(),
            spec: self.spec_of(draft),
            status: Status { body: draft.status.clone(), stamp: self.stamp.clone() },
            placement: None,
            marks: Marks { stop: None, uncounted: draft.must_be_counted },
        })));
        node.map_or(Ok(()), |node| self.place(uid, node))
    }

    fn unused_key(&self, draft: &Draft, uid: Uid) -> Result<Key, Refusal> {
        // With a million of the 14 million names taken, this many misses in a row do not happen.
        const MAX_NAME_ATTEMPTS: u64 = 64;
        (0..MAX_NAME_ATTEMPTS)
            .map(|attempt| Key { name: draft.generated_name(uid, attempt), ..draft.key.clone() })
            .find(|key| self.cell.get(key).is_none())
            .ok_or_else(|| refuse(Rule::Exists, &draft.key, "is a prefix whose names are used up"))
    }

    fn update(&mut self, uid: Uid, draft: &Draft) -> Result<(), Refusal> {
        let object = self.cell.existing(uid)?;
        let key = object.key();
        if draft.key != *key || draft.generate_name {
            return Err(refuse(Rule::Immutable, key, "cannot be renamed"));
        }
        (draft.check().and_then(|()| check_size(&draft.labels, &draft.annotations, &draft.body, object.status())))
            .map_err(|error| invalid(key, &error))?;
        let node = object.placement().map(|placement| &placement.node_name);
        if node.is_some() && draft.body != *object.body() {
            return Err(refuse(Rule::Immutable, key, "is placed, so its spec is fixed; delete it and create it again"));
        }
        let differs = |wanted: Option<_>, actual| wanted.is_some() && wanted != actual;
        if differs(draft.node.as_ref(), node) || differs(draft.target.as_ref(), object.target()) {
            return Err(refuse(Rule::Immutable, key, "cannot be given another node; delete it and create it again"));
        }
        self.write(Change::Spec(uid, self.spec_of(draft)));
        Ok(())
    }

    fn delete(&mut self, uid: Uid, grace: Option<Duration>, force: bool) -> Result<(), Refusal> {
        let object = self.cell.existing(uid)?;
        if !(self.awaits_count(object) || (object.may_be_running() && !force)) {
            self.write(Change::Remove(uid));
            return Ok(());
        }
        let grace = grace.unwrap_or(object.template().grace());
        let stop = match object.stop() {
            None => Stop::new(StopReason::Deleted, grace, force, self.stamp.clone()),
            // A second delete can only hurry the first.
            Some(first) => Stop { grace: grace.min(first.grace), forced: force || first.forced, ..first.clone() },
        };
        if object.stop() != Some(&stop) {
            self.write(Change::Marks(uid, Marks { stop: Some(Arc::new(stop)), uncounted: object.is_uncounted() }));
        }
        Ok(())
    }

    fn awaits_count(&self, pod: &Object) -> bool {
        pod.is_uncounted() && pod.owner().is_some_and(|owner| self.cell.object(owner.uid).is_some())
    }

    /// Removes a deleted pod once nothing holds it any more.
    fn settle(&mut self, uid: Uid) {
        let is_released = |pod: &Object| pod.stop().is_some() && !pod.may_be_running() && !self.awaits_count(pod);
        if self.cell.object(uid).is_some_and(is_released) {
            self.write(Change::Remove(uid));
        }
    }

    fn set_status(&mut self, uid: Uid, status: &Body) -> Result<(), Refusal> {
        let object = self.cell.existing(uid)?;
        let key = object.key();
        check_size(object.labels(), object.annotations(), object.body(), status).map_err(|e| invalid(key, &e))?;
        if key.kind == kind::NODE {
            NodeFields::read(object.body(), status).map_err(|error| invalid(key, &error))?;
        }
        if object.is_pod() {
            let phase = status.as_pod_status().map_err(|error| invalid(key, &error.clone().under("status")))?.phase;
            if object.phase().is_finished() && phase != object.phase() {
                let words = format!("has ended as {}, and cannot become {phase}", object.phase());
                return Err(refuse(Rule::Immutable, key, &words).lost_to(winner(object.status_stamp(), object)));
            }
            if object.placement().is_none() && matches!(phase, Phase::Running | Phase::Succeeded) {
                return Err(refuse(Rule::Invalid, key, &format!("has no node, so it cannot be {phase}")));
            }
        }
        self.write(Change::Status(uid, Status { body: status.clone(), stamp: self.stamp.clone() }));
        self.settle(uid);
        Ok(())
    }

    fn place(&mut self, pod: Uid, node: Uid) -> Result<(), Refusal> {
        let name = self.cell.check_placement(self.stamp.author(), pod, node)?.name().clone();
        self.write(Change::Placement(pod, Some(Placement::new(node, name, self.stamp.clone()))));
        Ok(())
    }

    fn count(&mut self, uid: Uid) -> Result<(), Refusal> {
        let pod = self.cell.existing(uid)?;
        if !pod.is_uncounted() {
            return Err(refuse(Rule::Version, pod.key(), "has been counted already"));
        }
        self.write(Change::Marks(uid, Marks { stop: pod.parts().marks.stop.clone(), uncounted: false }));
        self.settle(uid);
        Ok(())
    }
}
