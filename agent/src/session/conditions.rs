//! The conditions that a node has only while there is something to report.
//!
//! Every user can read a node, so they name no pod and no claim.

use omega_api::json::items;
use omega_core::{Group, Object};
use serde_json::{Value, json};

use crate::machine::Survey;

/// A condition's type, and its message while it holds.
pub type Condition = (&'static str, Option<String>);

fn list(uids: &[u64]) -> String {
    Vec::from_iter(uids.iter().map(u64::to_string)).join(", ")
}

pub fn unkillable(pods: &[u64]) -> Condition {
    let remedy = "free what they wait for in the kernel, such as a hung mount, or restart the machine";
    let message =
        || format!("the pods with these uids outlive their kill and keep their room: {}; {remedy}", list(pods));
    ("UnkillablePods", (!pods.is_empty()).then(message))
}

pub fn kept_folders(Survey { kept, list, .. }: &Survey) -> Condition {
    let message = || format!("folders that have outlasted their claims: {kept}; {} lists them", list.display());
    ("KeptClaimFolders", (*kept > 0).then(message))
}

/// Returns the condition `CellRestored`. `restore` has the epoch that the restore began, and the pods that were stopped
/// for it.
pub fn restored(restore: Option<&(u64, Vec<u64>)>) -> Condition {
    let message = |(epoch, pods): &(u64, Vec<u64>)| {
        let stopped = match pods.is_empty() {
            true => "no pod was stopped for it".into(),
            false => format!("it lacks the pods with these uids, which were stopped: {}", list(pods)),
        };
        format!("the cell was restored from a backup into the epoch {epoch}; {stopped}")
    };
    ("CellRestored", restore.map(message))
}

/// Returns the group that gives `node` the `wanted` conditions that hold, and removes the others. It is empty if
/// nothing has to change.
pub fn update(node: &Object, wanted: &[Condition]) -> Group {
    let mut status = node.status().to_value();
    let is_ours = |condition: &Value| wanted.iter().any(|(kind, _)| condition["type"] == *kind);
    let (stored, mut conditions): (Vec<Value>, Vec<Value>) = items(&status["conditions"]).cloned().partition(is_ours);
    let holding = Vec::from_iter(wanted.iter().filter_map(|(kind, message)| {
        message.as_ref().map(|message| json!({"type": kind, "status": "True", "reason": kind, "message": message}))
    }));
    if stored == holding {
        return Group::new();
    }
    conditions.extend(holding);
    status["conditions"] = conditions.into();
    Group::new().if_status_unchanged(node).set_status(node.uid(), status)
}

#[test]
fn a_condition_comes_and_goes_beside_those_of_others() {
    let (mut cell, key) = (crate::tests::cell::TestCell::default(), omega_core::Key::node("n"));
    let mut node = omega_core::Draft::new(key.clone(), json!({}));
    node.status = json!({"conditions": [{"type": "Other"}]}).into();
    cell.commit(Group::new().create(node));
    for (pods, expected) in [(&[7][..], &["Other", "UnkillablePods"][..]), (&[], &["Other"])] {
        cell.commit(update(&cell.get(&key), &[unkillable(pods)]));
        let status = cell.get(&key).status().to_value();
        assert_eq!(Vec::from_iter(items(&status["conditions"]).filter_map(|it| it["type"].as_str())), expected);
        assert!(update(&cell.get(&key), &[unkillable(pods)]).is_empty());
    }
}
