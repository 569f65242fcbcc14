//! The version of the rules. It is an object, so the log, snapshots, backups and mirrors all carry it.
//!
//! Invariant: a release that judges any transaction differently raises [`RULES_VERSION`], and keeps the old judgement
//! for as long as [`CellState::rules_version`] is lower. Otherwise members of two releases would drift apart.

use serde_json::json;

use crate::rules::refuse;
use crate::{Author, CellState, Draft, Group, Key, Object, Operation, Refusal, Role, Rule, kind};

/// The newest version that this release can judge by.
pub const RULES_VERSION: u32 = 2;

/// The version of a cell that has no `RulesVersion` object.
const FIRST_VERSION: u32 = 1;

fn key() -> Key {
    Key::new(kind::RULES_VERSION, "", "default")
}

/// Returns the version that the `RulesVersion` object states. One that cannot be read counts as newer than any.
pub(crate) fn read_version(object: &Object) -> Option<u32> {
    let stated = || object.body().to_value()["spec"]["version"].as_u64()?.try_into().ok();
    (*object.key() == key()).then(|| stated().unwrap_or(u32::MAX))
}

#[doc(hidden)]
impl CellState {
    /// Returns the version that is in force among the store's members.
    pub fn rules_version(&self) -> u32 {
        self.settings.rules_version.unwrap_or(FIRST_VERSION)
    }

    /// Makes this copy judge by [`CellState::rules_version`], as a member of the store must. Mirrors, tests and the
    /// simulator have no other copy to agree with, and judge by the newest rules.
    pub fn judge_as_member(&mut self) {
        self.is_member = true;
        self.classes.keeps_variants_apart = true;
    }

    /// Whether this copy judges by version 1 of the rules.
    #[inline]
    pub fn has_first_rules(&self) -> bool {
        self.is_member && self.rules_version() == FIRST_VERSION
    }

    /// Returns what the store commits to put `version` in force, unless it or a later one is. It is refused if the
    /// version has changed meanwhile, so it never lowers one.
    pub fn raise_rules(&self, version: u32) -> Option<Group> {
        let draft = Draft::new(key(), json!({"apiVersion": "omega/v1", "spec": {"version": version}}));
        (version > self.rules_version()).then(|| match self.get(&key()) {
            Some(object) => Group::new().if_spec_unchanged(object).update(object.uid(), draft),
            None => Group::new().create(draft),
        })
    }

    /// Lets only the store write the rules' version and the clock. Whoever could write the version could stop every
    /// member, and whoever could write the clock could set the time. A hold for a successor can be deleted, but not
    /// forged.
    pub(crate) fn guard_store_objects(&self, author: &Author, operation: &Operation) -> Result<(), Refusal> {
        let written = match operation {
            Operation::Create(draft) => Some(&draft.key),
            Operation::Update { uid, .. } | Operation::Delete { uid, .. } => self.object(*uid).map(|it| it.key()),
            _ => None,
        };
        match written.filter(|_| author.role != Role::Store) {
            Some(key) if key.kind == kind::RULES_VERSION => {
                Err(refuse(Rule::Ownership, key, "is written only by the store, when all members are upgraded"))
            }
            Some(key) if key.kind == kind::CELL_CLOCK && !self.has_first_rules() => {
                Err(refuse(Rule::Ownership, key, "is written only by the store, when it steps the cell's time"))
            }
            Some(key)
                if key.kind == kind::SUCCESSOR_HOLD
                    && !matches!(operation, Operation::Delete { .. })
                    && !self.has_first_rules() =>
            {
                Err(refuse(Rule::Ownership, key, "is written only by the store, for a group that stops a pod"))
            }
            _ => Ok(()),
        }
    }
}

impl Group {
    /// Whether it uses finalizers, other owners, a guard by `resourceVersion`, or a hold with a start or for a
    /// successor. A member that knows only version 1 of the rules could not read these from the log.
    #[doc(hidden)]
    pub fn needs_second_rules(&self) -> bool {
        let is_new = |operation: &Operation| match operation {
            Operation::Create(draft) | Operation::Update { draft, .. } => {
                draft.finalizers.is_some() || draft.other_owners.is_some()
            }
            Operation::Hold { timing, .. } => timing.is_some(),
            Operation::HoldForSuccessor { .. } => true,
            _ => false,
        };
        self.expectations.iter().any(|it| it.modified.is_some()) || self.operations.iter().any(is_new)
    }
}
