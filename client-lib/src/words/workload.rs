//! What a workload's pods come to.

use std::collections::HashMap;

use serde_json::Value;

use super::counted;
use super::status::{self, because, items};
use crate::workload::{count_at, pods_at};
use crate::{CellState, Object, Stage, Uid};

/// A workload's pods are mostly alike, and one of each sort is explained.
pub const MAX_SORTS_SHOWN: usize = 5;

/// The oldest waiting pod of each class, and how many that class has.
pub fn sorts_of_waiting_pods(cell: &CellState, owner: Uid) -> Vec<(Object, usize)> {
    let (mut sorts, mut index_of) = (Vec::<(Object, usize)>::new(), HashMap::new());
    for pod in pods_at(cell, owner, Stage::Waiting).filter_map(|pod| cell.pod(pod.uid())) {
        let index = *index_of.entry(pod.class().id()).or_insert(sorts.len());
        if index == sorts.len() {
            sorts.push((Object::clone(&pod), 0));
        }
        sorts[index].1 += 1;
    }
    sorts
}

/// Words that follow a workload's name.
pub fn summary(cell: &CellState, owner: &Object) -> String {
    let (count, status) = (|stage| count_at(cell, owner.uid(), stage), owner.status().to_value());
    let placed = count(Stage::Starting) + count(Stage::Ready);
    let mut words = format!("has {} waiting and {placed} placed", counted(count(Stage::Waiting), "pod"));
    if owner.status().is_empty() {
        words += "; no controller has seen it yet, so check that the controllers run";
    }
    words.extend(remarks(&status).map(|remark| format!("; {remark}")));
    if status::job_ending(&status).is_none() && status["backoff"].is_object() {
        words += "; after a failure, its next pod comes with a delay";
    }
    words
}

/// The conditions that say more than that all goes its way.
pub fn remarks(status: &Value) -> impl Iterator<Item = String> {
    items(&status["conditions"]).filter_map(|condition| {
        let word = match (condition["type"].as_str()?, condition["status"] == "True") {
            ("Progressing", false) => "not progressing",
            ("Available" | "Progressing", _) | (_, false) => return None,
            // The condition that ended the Job says the same.
            ("SuccessCriteriaMet" | "FailureTarget", _) if status::job_ending(status).is_some() => return None,
            (word, true) => word,
        };
        Some(format!("{word}{}", because(condition)))
    })
}

/// The counts of a workload that keeps pods running, whatever its kind calls them.
pub struct Replicas {
    pub desired: u64,
    pub current: u64,
    pub updated: u64,
    pub ready: u64,
    pub available: u64,
}

impl Replicas {
    pub fn of(workload: &Object) -> Option<Replicas> {
        let (body, status) = (workload.body().to_value(), workload.status().to_value());
        let (desired, fields) = match workload.key().kind.as_str() {
            "DaemonSet" => (
                status["desiredNumberScheduled"].as_u64().unwrap_or(0),
                ["currentNumberScheduled", "updatedNumberScheduled", "numberReady", "numberAvailable"],
            ),
            kind @ ("Deployment" | "StatefulSet" | "ReplicaSet" | "ReplicationController") => {
                let updated = if kind.starts_with("Replica") { "replicas" } else { "updatedReplicas" };
                (
                    body["spec"]["replicas"].as_u64().unwrap_or(1),
                    ["replicas", updated, "readyReplicas", "availableReplicas"],
                )
            }
            _ => return None,
        };
        let [current, updated, ready, available] = fields.map(|field| status[field].as_u64().unwrap_or(0));
        Some(Replicas { desired, current, updated, ready, available })
    }
}
