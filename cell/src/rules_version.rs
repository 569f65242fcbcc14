//! The version of the rules. It is an object, so the log, snapshots, backups and mirrors all carry it.
//!
//! Invariant: a release that judges any transaction differently raises [`RULES_VERSION`], and keeps the old judgement
//! for as long as [`CellState::rules_version`] is lower. Otherwise members of two releases would drift apart.

use serde_json::json;

use crate::rules::refuse;
use crate::{Author, CellState, Draft, Group, Key, Operation, Refusal, Role, Rule, kind};

/// The newest version that this release can judge by.
pub const RULES_VERSION: u32 = 1;

/// That of a cell without the object.
const FIRST_VERSION: u32 = 1;

fn key() -> Key {
    Key::new(kind::RULES_VERSION, "", "default")
}

#[doc(hidden)]
impl CellState {
    /// The version in force. One that cannot be read is newer than any.
    pub fn rules_version(&self) -> u32 {
        let Some(object) = self.get(&key()) else { return FIRST_VERSION };
        let version = object.body().to_value()["spec"]["version"].as_u64();
        version.and_then(|version| version.try_into().ok()).unwrap_or(u32::MAX)
    }

    /// What the store commits to put `version` in force, unless it or a later one is. It is refused if the version
    /// has changed meanwhile, so it never lowers one.
    pub fn raise_rules(&self, version: u32) -> Option<Group> {
        let draft = Draft::new(key(), json!({"apiVersion": "omega/v1", "spec": {"version": version}}));
        (version > self.rules_version()).then(|| match self.get(&key()) {
            Some(object) => Group::new().if_spec_unchanged(object).update(object.uid(), draft),
            None => Group::new().create(draft),
        })
    }

    /// Whoever could write it could stop every member.
    pub(crate) fn guard_rules_version(&self, author: &Author, operation: &Operation) -> Result<(), Refusal> {
        let written = match operation {
            Operation::Create(draft) => Some(&draft.key),
            Operation::Update { uid, .. } | Operation::Delete { uid, .. } => self.object(*uid).map(|it| it.key()),
            _ => None,
        };
        match written.filter(|key| key.kind == kind::RULES_VERSION && author.role != Role::Store) {
            Some(key) => {
                Err(refuse(Rule::Ownership, key, "is written only by the store, when all members are upgraded"))
            }
            None => Ok(()),
        }
    }
}
