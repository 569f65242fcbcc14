//! Judges transactions.
//!
//! Invariant: the result depends only on the state, the transaction, its author and its time, so replaying a log gives
//! the same cell. A refused group leaves no trace in it.

use crate::effort::Effort;
use crate::limits::MAX_EFFORT;
use crate::rules::{refuse, winner};
use crate::writer::Writer;
use crate::{
    Attempt, Author, CellState, Effect, Expectation, Gangs, Group, Object, Operation, Outcome, Record, Refusal,
    Revision, Rule, Space, Stamp, Timestamp, Transaction, Uid,
};

#[doc(hidden)]
impl CellState {
    /// Gives the transaction the next revision, and commits each of its groups that is legal.
    pub fn apply(&mut self, transaction: &Transaction, author: &Author, time: Timestamp) -> Record {
        self.apply_within(MAX_EFFORT, Space::UNLIMITED, transaction, author, time)
    }

    /// The same, with this limit on its work.
    pub fn apply_within(
        &mut self,
        effort: usize,
        space: Space,
        transaction: &Transaction,
        author: &Author,
        time: Timestamp,
    ) -> Record {
        self.ledger.effort = Effort::up_to(effort);
        self.counters.revision = self.counters.revision.next();
        self.counters.time = self.counters.time.max(time);
        let stamp = Stamp::new(self.counters.revision, self.counters.time, author.clone());
        let outcomes = transaction
            .groups
            .iter()
            .map(|group| self.apply_group(group, &stamp, transaction.planned_on, space))
            .collect();
        self.ledger.effort = Effort::default();
        let record = Record { stamp, planned_on: transaction.planned_on, round: transaction.round, outcomes };
        if record.effects().next().is_some() {
            self.counters.last_change = self.counters.revision;
        }
        record
    }

    fn apply_group(&mut self, group: &Group, stamp: &Stamp, planned_on: Revision, space: Space) -> Outcome {
        let mut effects = Vec::with_capacity(group.operations.len());
        let (size, last_uid) = (self.size, self.counters.last_uid);
        let tried = self.try_group(group, stamp, &mut effects);
        let Err(refusal) = tried.and_then(|()| space.check(&group.operations, size, self.size)) else {
            return Outcome::Committed(effects);
        };
        self.undo(&mut effects, 0);
        self.counters.last_uid = last_uid;
        let refusal = self.blame_rival(refusal, stamp.author(), planned_on);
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

    /// The same, for a group without expectations.
    pub fn try_operations(
        &mut self,
        operations: &[Operation],
        stamp: &Stamp,
        effects: &mut Vec<Effect>,
        gangs: Gangs,
    ) -> Result<(), Refusal> {
        let (start, last_uid) = (effects.len(), self.counters.last_uid);
        let result = (operations.iter().try_for_each(|operation| self.perform(operation, stamp, effects)))
            .and_then(|()| self.conclude(operations, &mut effects[start..], gangs));
        if result.is_err() {
            self.undo(effects, start);
            self.counters.last_uid = last_uid;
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

    /// Takes back all but the first `keep` effects. Nothing else may have changed the cell since them.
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
