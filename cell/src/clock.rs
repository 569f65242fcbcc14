//! Clock steps: the jumps by which the store corrects the cell's time.
//!
//! The cell's time advances with the leader's monotonic clock, so it can part from the real time, for example while the
//! store is down. When a majority of the members' wall clocks steadily disagree with it, the leader steps it to them.
//!
//! Invariant: the times of transactions never go back, except at a step. A step is a transaction of the store's that
//! writes the one `CellClock` object, so the log, the journal, backups and mirrors all show it.

use std::time::Duration;

use serde_json::json;

use crate::{
    Author, CellState, Change, Draft, Group, Key, Operation, Record, Revision, Role, Spec, Timestamp, Transaction, kind,
};

/// How far a client's reading of the cell's time can be behind.
const MAX_SKEW: Duration = Duration::from_secs(2);

fn key() -> Key {
    Key::new(kind::CELL_CLOCK, "", "default")
}

/// A jump of the cell's time, forwards or back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// The transaction that made the step. It is the first with the new time.
    pub revision: Revision,
    pub from: Timestamp,
    pub to: Timestamp,
}

impl Step {
    fn of_spec(spec: &Spec) -> Option<Step> {
        // A `CellClock` that anybody else wrote did not move the time.
        if spec.stamp.author().role != Role::Store {
            return None;
        }
        let from = spec.body.to_value()["spec"]["fromMillis"].as_u64()?;
        Some(Step { revision: spec.stamp.revision(), from: Timestamp(from), to: spec.stamp.time() })
    }

    /// Returns the step that this change writes, if it writes one.
    pub fn of_change(change: &Change) -> Option<Step> {
        match change {
            Change::Create(object) => Step::of_spec(&object.parts().spec),
            Change::Spec(_, spec) => Step::of_spec(spec),
            _ => None,
        }
    }

    /// Returns the step before the one that this journal entry made, or `None` if it made none or the first.
    pub fn before(record: &Record) -> Option<Step> {
        // The undo of a step writes the previous `CellClock` back, and that object describes the previous step.
        record.effects().find_map(|effect| Step::of_change(&effect.undo))
    }
}

#[doc(hidden)]
impl CellState {
    pub fn last_clock_step(&self) -> Option<Step> {
        Step::of_spec(&self.get(&key())?.parts().spec)
    }

    /// Returns a stored time, corrected so that a duration can be measured from it.
    ///
    /// A time that lies in the future was stored before the clock stepped back, and counts as the moment of that step.
    /// If it counted as `now` at every call, no time would ever pass after it.
    pub fn not_in_future(&self, stored: Timestamp, now: Timestamp) -> Timestamp {
        if stored <= now {
            return stored;
        }
        // Only a time that is far ahead is blamed on a step. One within `MAX_SKEW` comes from another machine's clock,
        // and counts as `now`.
        let step = (stored > now + MAX_SKEW).then(|| self.last_clock_step()).flatten();
        step.map_or(now, |step| step.to.min(now))
    }

    /// Returns the revision of the last step, or zero. This parses nothing, so it can be asked after every log entry.
    pub fn last_clock_step_revision(&self) -> Revision {
        self.get(&key()).map_or(Revision(0), |clock| clock.spec_stamp().revision())
    }

    /// Returns what the store commits, with the time `to`, to step the cell's time. Version 1 of the rules has no
    /// steps.
    pub fn step_clock(&self, from: Timestamp, to: Timestamp) -> Option<Group> {
        let draft =
            Draft::new(key(), json!({"apiVersion": "omega/v1", "spec": {"fromMillis": from.0, "toMillis": to.0}}));
        (self.rules_version() > 1).then(|| match self.get(&key()) {
            Some(clock) => Group::new().update(clock.uid(), draft),
            None => Group::new().create(draft),
        })
    }

    /// Returns the time that a transaction gets when the leader has proposed it at the time `proposed`.
    pub(crate) fn time_of(&self, transaction: &Transaction, author: &Author, proposed: Timestamp) -> Timestamp {
        let writes_clock = |operation: &Operation| match operation {
            Operation::Create(draft) | Operation::Update { draft, .. } => draft.key.kind == kind::CELL_CLOCK,
            _ => false,
        };
        let is_step = author.role == Role::Store
            && !self.has_first_rules()
            && transaction.groups.iter().flat_map(|group| &group.operations).any(writes_clock);
        if is_step { proposed } else { self.counters.time.max(proposed) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_step_by_the_store_takes_the_time_back() {
        let (store, admin) = (Author::new(Role::Store, "store"), Author::new(Role::Admin, "ann"));
        let mut cell = CellState::default();
        cell.judge_as_member();
        assert!(cell.step_clock(Timestamp(0), Timestamp(1)).is_none(), "members of the first rules would refuse it");
        cell.apply(&cell.raise_rules(2).unwrap().into(), &store, Timestamp(900));
        let step = |cell: &mut CellState, author: &Author, from: u64, to: u64| {
            let group = cell.step_clock(Timestamp(from), Timestamp(to)).unwrap();
            cell.apply(&group.into(), author, Timestamp(to))
        };

        let forged = step(&mut cell, &admin, 950, 100);
        assert_eq!((forged.stamp.time(), cell.last_clock_step()), (Timestamp(900), None));

        let back = step(&mut cell, &store, 950, 100);
        let first = Step { revision: Revision(3), from: Timestamp(950), to: Timestamp(100) };
        assert_eq!((cell.counters().time, cell.last_clock_step()), (Timestamp(100), Some(first)));
        assert_eq!(Step::before(&back), None);
        assert_eq!(cell.apply(&Group::new().into(), &store, Timestamp(50)).stamp.time(), Timestamp(100));
        for (stored, expected) in [(70, 70), (1500, 400), (9000, 100)] {
            assert_eq!(cell.not_in_future(Timestamp(stored), Timestamp(400)), Timestamp(expected));
        }

        let forwards = step(&mut cell, &store, 120, 5000);
        assert_eq!((Step::before(&forwards), cell.last_clock_step_revision()), (Some(first), Revision(5)));
    }
}
