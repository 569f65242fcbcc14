//! Summarises a workload's pods.

use std::collections::HashMap;

use omega_api::model::{Condition, Conditions, JobStatus};
use omega_api::text::counted;
use omega_api::workload::{count_at, pods_at};
use omega_core::{CellState, Object, Stage, Uid};

/// A workload's pods are mostly alike, so one pod of each class is explained, for up to this many classes.
pub const MAX_SORTS_SHOWN: usize = 5;

/// Returns the oldest waiting pod of each class, and how many that class has.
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

/// Summarises a workload in words that follow its name.
pub fn summary(cell: &CellState, owner: &Object) -> String {
    let count = |stage| count_at(cell, owner.uid(), stage);
    // A Job's status has the conditions that every kind has, and the backoff that only it can have.
    let JobStatus { conditions, backoff, .. } = JobStatus::of(owner);
    let placed = count(Stage::Starting) + count(Stage::Ready);
    let mut words = format!("has {} waiting and {placed} placed", counted(count(Stage::Waiting), "pod"));
    if owner.status().is_empty() {
        words += "; no controller has seen it yet, so check that the controllers run";
    }
    words.extend(remarks(&conditions).map(|remark| format!("; {remark}")));
    if conditions.job_ending().is_none() && backoff.is_some() {
        words += "; after a failure, its next pod comes with a delay";
    }
    words
}

/// Returns a remark for each condition that says more than that all is well.
pub fn remarks(conditions: &[Condition]) -> impl Iterator<Item = String> {
    conditions.iter().filter_map(|condition| {
        let word = match (condition.kind.as_str(), condition.is_true()) {
            ("Progressing", false) => "not progressing",
            ("" | "Available" | "Progressing", _) | (_, false) => return None,
            // The condition that ended the Job says the same.
            ("SuccessCriteriaMet" | "FailureTarget", _) if conditions.job_ending().is_some() => return None,
            (word, true) => word,
        };
        Some(format!("{word}{}", condition.because()))
    })
}
