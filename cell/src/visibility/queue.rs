//! Summarises the hidden pods that wait for a node, so that a user's pod can be given its true place in a queue.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{CellState, Name, Object, Uid};

pub(super) const KIND: &str = "HiddenQueue";

/// Hidden pods that follow each other in one scheduler's queue, with no pod of the user's between them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HiddenQueue {
    pub scheduler: Name,
    /// The priority and the uid of the first of them, which give their place.
    pub priority: i32,
    pub first: Uid,
    pub pods: usize,
}

/// Returns the hidden queues that a user's copy of the cell has been given.
pub fn hidden_queues(cell: &CellState) -> impl Iterator<Item = HiddenQueue> {
    cell.unordered(KIND).filter(|object| object.key().is_hidden()).filter_map(|object| object.body().parse().ok())
}

/// Sums up the hidden pods in the queues in which the user has a pod. Both lists hold only waiting pods.
pub(super) fn summarise(own: &[&Object], hidden: &[&Object]) -> Vec<HiddenQueue> {
    let rank = |pod: &Object| (Reverse(pod.priority().value), pod.uid());
    let mut own_ranks: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for pod in own {
        own_ranks.entry(pod.template().scheduler()).or_default().push(rank(pod));
    }
    own_ranks.values_mut().for_each(|ranks| ranks.sort_unstable());

    // The key is the scheduler, and how many of the user's pods come first.
    let mut runs: BTreeMap<(&str, usize), (_, usize)> = BTreeMap::new();
    for pod in hidden {
        let scheduler = pod.template().scheduler();
        let Some(ranks) = own_ranks.get(scheduler) else { continue };
        let own_ahead = ranks.partition_point(|own| *own < rank(pod));
        let (first, pods) = runs.entry((scheduler, own_ahead)).or_insert((rank(pod), 0));
        *first = rank(pod).min(*first);
        *pods += 1;
    }
    runs.into_iter()
        .map(|((scheduler, _), ((Reverse(priority), first), pods))| HiddenQueue {
            scheduler: scheduler.into(),
            priority,
            first,
            pods,
        })
        .collect()
}
