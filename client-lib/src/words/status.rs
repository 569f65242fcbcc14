//! What the statuses of pods, nodes and workloads come to, in a word or a line.

use serde_json::Value;

use super::plain;
use crate::why::Explainer;
use crate::{CellState, Node, Object, Phase};

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The condition of this type, in any case.
pub fn condition<'a>(status: &'a Value, kind: &str) -> Option<&'a Value> {
    items(&status["conditions"]).find(|it| it["type"].as_str().is_some_and(|own| own.eq_ignore_ascii_case(kind)))
}

fn holds(status: &Value, kind: &str) -> bool {
    condition(status, kind).is_some_and(|condition| condition["status"] == "True")
}

/// ` (reason: message)`, or as much of that as there is.
pub fn because(details: &Value) -> String {
    let parts: Vec<&str> = ["reason", "message"].iter().filter_map(|field| details[field].as_str()).collect();
    if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(": ")) }
}

/// `Ready`, `NotReady`, with `Fake`, `SchedulingDisabled` and `NoLimits` where they hold.
pub fn node_word(node: &Node, status: &Value) -> String {
    let words = [
        (true, if node.is_ready() { "Ready" } else { "NotReady" }),
        (node.is_fake(), "Fake"),
        (node.is_cordoned(), "SchedulingDisabled"),
        (condition(status, "LimitsEnforced").is_some_and(|it| it["status"] == "False"), "NoLimits"),
    ];
    words.into_iter().filter_map(|(holds, word)| holds.then_some(word)).collect::<Vec<_>>().join(",")
}

/// The most telling word for a pod: `OOMKilled` says more than `Failed`.
pub fn pod_word(pod: &Object, status: &Value) -> String {
    let states = || items(&status["containerStatuses"]).map(|container| &container["state"]);
    let waiting = states().find_map(|state| state["waiting"]["reason"].as_str());
    let failure = states().find_map(|state| state["terminated"]["reason"].as_str().filter(|it| *it != "Completed"));
    match pod.phase() {
        _ if pod.stop().is_some() => "Terminating".into(),
        Phase::Succeeded => "Completed".into(),
        phase => status["reason"].as_str().or(waiting).or(failure).map_or_else(|| phase.to_string(), String::from),
    }
}

pub fn restarts(status: &Value) -> u64 {
    items(&status["containerStatuses"]).filter_map(|it| it["restartCount"].as_u64()).fold(0, u64::saturating_add)
}

/// The condition that ended a Job, if it has ended.
pub fn job_ending(status: &Value) -> Option<&Value> {
    ["Failed", "Complete"].into_iter().find(|kind| holds(status, kind)).and_then(|kind| condition(status, kind))
}

pub fn job_word(status: &Value) -> String {
    match job_ending(status) {
        Some(ending) => plain(&ending["type"]),
        None => {
            ["Suspended", "Blocked", "Waiting"].into_iter().find(|it| holds(status, it)).unwrap_or("Running").into()
        }
    }
}

/// Where a pod stands and why: `is Pending: the cell has no nodes`.
pub fn pod_standing(pod: &Object, cell: &CellState) -> String {
    let status = pod.status().to_value();
    let node = pod.placement().map(|placement| format!(" on {}", placement.node_name)).unwrap_or_default();
    let waiting = Explainer::new(cell).waiting(pod.uid()).map(|waiting| waiting.to_string());
    let why = waiting.or_else(|| status["message"].as_str().map(String::from));
    format!("is {}{node}{}", pod_word(pod, &status), why.map(|why| format!(": {why}")).unwrap_or_default())
}
