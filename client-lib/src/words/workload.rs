//! What a workload's pods come to.

use std::collections::HashMap;

use super::status::{self, because, items};
use super::{counted, plain};
use crate::{CellState, Object, Stage, Uid};

/// A workload's pods are mostly alike, and one of each sort is explained.
pub const MAX_SORTS_SHOWN: usize = 5;

/// The oldest waiting pod of each class, and how many that class has.
pub fn sorts_of_waiting_pods(cell: &CellState, owner: Uid) -> Vec<(Object, usize)> {
    let (mut sorts, mut index_of) = (Vec::<(Object, usize)>::new(), HashMap::new());
    for pod in cell.children(owner).at(Stage::Waiting).filter_map(|pod| cell.pod(pod)) {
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
    let (children, status) = (cell.children(owner.uid()), owner.status().to_value());
    let placed = children.count(Stage::Starting) + children.count(Stage::Ready);
    let mut words = format!("has {} waiting and {placed} placed", counted(children.count(Stage::Waiting), "pod"));
    if owner.status().is_empty() {
        words += "; no controller has seen it yet, so check that the controllers run";
    }
    let notable = items(&status["conditions"]).filter(|it| it["status"] == "True" && it["type"] != "Available");
    words.extend(notable.map(|condition| format!("; {}{}", plain(&condition["type"]), because(condition))));
    if status::job_ending(&status).is_none() && status["backoff"].is_object() {
        words += "; after a failure, its next pod comes with a delay";
    }
    words
}
