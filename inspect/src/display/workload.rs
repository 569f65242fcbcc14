//! What a workload's pods come to.

use std::collections::HashMap;

use omega_api::status::job_ending;
use omega_api::status::{because, items};
use omega_api::text::counted;
use omega_api::workload::{count_at, pods_at};
use omega_core::{CellState, Object, Stage, Uid};
use serde_json::Value;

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
    if job_ending(&status).is_none() && status["backoff"].is_object() {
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
            ("SuccessCriteriaMet" | "FailureTarget", _) if job_ending(status).is_some() => return None,
            (word, true) => word,
        };
        Some(format!("{word}{}", because(condition)))
    })
}
