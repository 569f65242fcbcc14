//! Conditions, and the part of a status that all kinds have in common.

use omega_cell::Object;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::read::{read_leniently, read_status};
use crate::text::{because, plain};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    /// `True`, `False` or `Unknown` in a built-in kind. A custom kind may have any value, which is read as its text.
    #[serde(deserialize_with = "as_text")]
    pub status: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_update_time: Option<String>,
    /// The fields that other writers have added, which are kept when the status is written again.
    #[serde(flatten)]
    pub other_fields: Map<String, Value>,
}

fn as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Value::deserialize(deserializer).map(|value| plain(&value))
}

impl Condition {
    /// Makes a condition without times. An empty reason or message is left out.
    pub fn new(kind: &str, is_true: bool, reason: &str, message: &str) -> Condition {
        Condition {
            kind: kind.into(),
            status: if is_true { "True" } else { "False" }.into(),
            reason: reason.into(),
            message: message.into(),
            ..Condition::default()
        }
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    pub fn is_false(&self) -> bool {
        self.status == "False"
    }

    /// Returns ` (reason: message)`, or as much of that as it has.
    pub fn because(&self) -> String {
        because(&self.reason, &self.message)
    }
}

/// The lookups in a list of conditions.
pub trait Conditions {
    /// Returns the condition of this type, whose case does not matter.
    fn of_type(&self, kind: &str) -> Option<&Condition>;

    /// Whether the condition of this type is true.
    fn holds(&self, kind: &str) -> bool {
        self.of_type(kind).is_some_and(Condition::is_true)
    }

    /// Returns the condition that ended a Job, if it has ended.
    fn job_ending(&self) -> Option<&Condition> {
        ["Failed", "Complete"].into_iter().filter_map(|kind| self.of_type(kind)).find(|ending| ending.is_true())
    }
}

impl Conditions for [Condition] {
    fn of_type(&self, kind: &str) -> Option<&Condition> {
        self.iter().find(|condition| condition.kind.eq_ignore_ascii_case(kind))
    }
}

/// The fields that mean the same in the status of any kind.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CommonStatus {
    /// The version of the spec that the status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<u64>,
    pub conditions: Vec<Condition>,
}

impl CommonStatus {
    pub fn of(object: &Object) -> CommonStatus {
        read_status(object)
    }

    pub fn from_json(status: &Value) -> CommonStatus {
        read_leniently(status)
    }

    /// Whether this status of `object` describes an earlier spec.
    pub fn is_stale(&self, object: &Object) -> bool {
        self.observed_generation.is_some_and(|observed| observed < object.generation())
    }
}

#[test]
fn a_condition_keeps_the_fields_of_other_writers() {
    let stored = serde_json::json!({"conditions": [{"type": "Ready", "status": "True", "lastProbeTime": "then"}]});
    let status = CommonStatus::from_json(&stored);
    assert!(status.conditions.holds("ready"));
    assert_eq!(serde_json::json!(status), stored);
}
