//! Judges transactions.
//!
//! Invariant: the result depends only on the state, the transaction, its author and its time, so replaying a log gives
//! the same cell. A refused group leaves no trace in it.

use crate::effort::Effort;
use crate::limits::MAX_EFFORT;
use crate::rules::{refuse, winner};
use crate::writer::Writer;
use crate::{
    Attempt, Author, CellState, Effect, Expectation, Gangs, Group, Object, Operation, Outcome, Record, Refusal, Rule,
    Space, Stamp, Timestamp, Transaction, Uid,
};

#[doc(hidden)]
impl CellState {
    /// Gives the transaction the next revision, and commits each of its groups that is legal.
    pub fn apply(&mut self, transaction: &Transaction, author: &Author, time: Timestamp) -> Record {
        self.apply_within(MAX_EFFORT, Space::UNLIMITED, transaction, author, time)
    }

    /// Like [`CellState::apply`], with limits on the transaction's work and on the cell's growth.
    pub fn apply_within(
        &mut self,
        effort: usize,
        space: Space,
        transaction: &Transaction,
        author: &Author,
        time: Timestamp,
    ) -> Record {
        self.ledger.effort = Effort::up_to(effort);
        self.planned_on = Some(transaction.planned_on);
        self.counters.revision = self.counters.revision.next();
        self.counters.time = self.time_of(transaction, author, time);
        let stamp = Stamp::new(self.counters.revision, self.counters.time, author.clone());
        let outcomes = transaction.groups.iter().map(|group| self.apply_group(group, &stamp, space)).collect();
        self.ledger.effort = Effort::default();
        self.planned_on = None;
        let record = Record { stamp, planned_on: transaction.planned_on, round: transaction.round, outcomes };
        if record.effects().next().is_some() {
            self.counters.last_change = self.counters.revision;
        }
        record
    }

    fn apply_group(&mut self, group: &Group, stamp: &Stamp, space: Space) -> Outcome {
        let (mut effects, size) = (Vec::with_capacity(group.operations.len()), self.size);
        let tried = self.all_or_nothing(&mut effects, |cell, effects| {
            cell.try_group(group, stamp, effects)?;
            space.check(&group.operations, size, cell.size)
        });
        let Err(refusal) = tried else { return Outcome::Committed(effects) };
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
        self.try_operations(&group.operations, stamp, effects, Gangs::MustBeWhole)
    }

    /// Like [`CellState::try_group`], for a group without expectations.
    pub fn try_operations(
        &mut self,
        operations: &[Operation],
        stamp: &Stamp,
        effects: &mut Vec<Effect>,
        gangs: Gangs,
    ) -> Result<(), Refusal> {
        self.all_or_nothing(effects, |cell, effects| {
            let start = effects.len();
            operations.iter().try_for_each(|operation| cell.perform(operation, stamp, effects))?;
            cell.conclude(operations, &mut effects[start..], gangs)
        })
    }

    fn all_or_nothing(
        &mut self,
        effects: &mut Vec<Effect>,
        attempt: impl FnOnce(&mut CellState, &mut Vec<Effect>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let (start, counters) = (effects.len(), self.counters);
        let result = attempt(self, effects);
        if result.is_err() {
            self.undo(effects, start);
            self.counters = counters;
        }
        result
    }

    /// Performs one operation of a group that [`CellState::conclude`] must still judge as a whole. A refused
    /// placement, eviction or hold has done nothing.
    pub fn perform(&mut self, operation: &Operation, stamp: &Stamp, effects: &mut Vec<Effect>) -> Result<(), Refusal> {
        self.ledger.effort.begin_operation()?;
        let result = Writer { cell: self, stamp, effects }.perform(operation);
        self.charge(operation, result.as_ref().err());
        result
    }

    /// Undoes all but the first `keep` effects. Nothing else may have changed the cell since those effects.
    pub fn undo(&mut self, effects: &mut Vec<Effect>, keep: usize) {
        for effect in effects.drain(keep..).rev() {
            self.change(effect.undo).expect("effects are undone in reverse order");
        }
    }

    pub(crate) fn existing(&self, uid: Uid) -> Result<&Object, Refusal> {
        self.object(uid).ok_or_else(|| Refusal::new(Rule::Missing, format!("there is no object with the uid {uid}")))
    }

    fn check_expectation(&self, expectation: &Expectation) -> Result<(), Refusal> {
        let object = self.existing(expectation.uid)?;
        if let Some(expected) = expectation.modified.filter(|expected| *expected != object.modified()) {
            let words = format!("has changed since its resourceVersion was {expected}");
            return Err(refuse(Rule::Version, object.key(), &words).lost_to(winner(last_writer(object), object)));
        }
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

/// Returns the newest of the transactions that the object has a record of.
fn last_writer(object: &Object) -> &Stamp {
    let others =
        [object.placement().map(|it| &it.stamp), object.stop().map(|it| &it.stamp), object.hold().map(|it| &it.stamp)];
    let stamps = others.into_iter().flatten().chain([object.status_stamp()]);
    stamps.fold(object.spec_stamp(), |newest, stamp| if stamp.revision() > newest.revision() { stamp } else { newest })
}
