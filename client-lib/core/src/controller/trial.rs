//! Tries a group on the mirror that it was planned on.
//!
//! A group that the rules refuse there has lost no race, so sending it would only add a refusal to the journal.

use omega_cell::{CellState, Counters, Gangs, Group, Operation, RULES_VERSION, Refusal, Rule, Stamp, Uid};

use super::conditions::Condition;

const BEYOND_ALL_UIDS: Uid = Uid(u64::MAX - u32::MAX as u64);

pub(super) struct Refused {
    pub(super) refusal: Refusal,
    /// If a quota or a limit refused a creation: how many of the group's creations came before it.
    pub(super) allowed_creations: Option<usize>,
}

impl Refused {
    pub(super) fn condition(&self) -> Condition {
        match self.allowed_creations {
            Some(_) => Condition::cannot_create(&self.refusal),
            None => Condition::refused(&self.refusal),
        }
    }
}

/// Checks `group` against the rules, and leaves the cell unchanged. If the cell's rules are newer than this release,
/// only the store can judge, so every group passes.
pub(super) fn try_on(cell: &mut CellState, group: &Group, stamp: &Stamp) -> Result<(), Refused> {
    if cell.rules_version() > RULES_VERSION {
        return Ok(());
    }
    let (counters, mut effects) = (cell.counters(), Vec::new());
    // Generated names follow from uids. With the same uids in each trial, a refusal that names one keeps the same
    // message.
    cell.set_counters(Counters { last_uid: BEYOND_ALL_UIDS, ..counters });
    let mut creations = 0;
    let performed = group.operations.iter().try_for_each(|operation| {
        let is_creation = matches!(operation, Operation::Create(_));
        cell.perform(operation, stamp, &mut effects).map_err(|refusal| {
            let is_limited = is_creation && matches!(refusal.rule(), Rule::Quota | Rule::Invalid);
            Refused { refusal, allowed_creations: is_limited.then_some(creations) }
        })?;
        creations += usize::from(is_creation);
        Ok(())
    });
    let verdict = performed.and_then(|()| {
        let concluded = cell.conclude(&group.operations, &mut effects, Gangs::MustBeWhole);
        concluded.map_err(|refusal| Refused { refusal, allowed_creations: None })
    });
    cell.undo(&mut effects, 0);
    cell.set_counters(counters);
    verdict
}
