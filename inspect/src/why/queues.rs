//! What a pod's quota or queue has to do with its waiting.

use omega_cell::{CellState, Misfit, Pod, QueueFault, QueueView, format_quantity};
use omega_core::policy::Shares;
use omega_core::{Ahead, ahead_of};

use super::{Reason, reason, some_of};

/// Explains a misfit of the rule `queue`. For a shortage, it names the queues that borrow what is short.
pub(super) fn of_misfit(cell: &CellState, pod: &Pod, misfit: Misfit) -> Reason {
    let code = match misfit {
        Misfit::Queue(QueueFault::NoLocalQueue(_) | QueueFault::NoClusterQueue(_)) => "NoQueue",
        Misfit::Queue(QueueFault::Uncovered { .. } | QueueFault::NamespaceNotSelected(_)) => "QueueNeverFits",
        Misfit::Queue(_) => "QueueInactive",
        _ if misfit.is_past_queue() => "QueueNeverFits",
        _ => "QueueFull",
    };
    let mut message = misfit.to_string();
    if let (Misfit::QueueQuota { flavor, resource, .. }, Some(queue), "QueueFull") = (misfit, cell.queue_of(pod), code)
    {
        let borrowers = borrowers(queue, flavor, resource);
        message.extend((!borrowers.is_empty()).then(|| format!("; borrowing: {}", some_of(borrowers.iter()))));
    }
    reason(code, message)
}

/// Returns the queues of the same tree that borrow a resource in a flavor, with their amounts, the largest first.
fn borrowers(queue: QueueView, flavor: &str, resource: &str) -> Vec<String> {
    let mut borrowers = Vec::from_iter(queue.cohort_queues().filter_map(|other| {
        let usage = other.usage().find(|it| it.flavor == flavor && it.resource == resource && it.borrowed > 0)?;
        Some((usage.borrowed, other.name()))
    }));
    borrowers.sort_by_key(|(borrowed, _)| std::cmp::Reverse(*borrowed));
    borrowers.iter().map(|(borrowed, name)| format!("{name} ({})", format_quantity(resource, *borrowed))).collect()
}

/// Says why no eviction gives the pod the quota that it lacks, or that one could.
pub(super) fn of_preemption(cell: &CellState, pod: &Pod) -> Reason {
    let is_guaranteed = cell.fit(pod.class()).is_guaranteed();
    if !pod.priority().may_preempt {
        return reason("PreemptionNever", "its preemptionPolicy is Never");
    } else if !cell.outranks_any(pod) || !cell.quota_scopes(pod.class()).all(|it| it.could_make_room(pod, pod.class()))
    {
        return match (cell.queue_of(pod), is_guaranteed) {
            (None, _) => reason("NobodyLower", "the pods of a lower priority use too little of that quota"),
            (_, true) => reason("NoReclaim", "it is within its nominal quota, and reclaimWithinCohort is Never"),
            (_, false) => reason(
                "WouldBorrow",
                "it would be borrowing, so it reclaims nothing, and withinClusterQueue frees too little",
            ),
        };
    }
    let words = match (is_guaranteed, cell.next_min_run_time_end(cell.counters().time)) {
        (true, Some(_)) => "it may reclaim from borrowers that have had their queue's least run time",
        (true, None) => "it may reclaim from borrowers, if that opens a node to it and its scheduler preempts",
        (false, _) => "evicting lower pods could free the quota, if its scheduler preempts",
    };
    reason(super::preemption::POSSIBLE, words)
}

/// Names the job that the pod must let go first, if there is one.
pub(super) fn of_order(cell: &CellState, pod: &Pod) -> Option<Reason> {
    let Ahead { pod: first, scope, is_strict, .. } = ahead_of(cell, &Shares::default(), pod, cell.counters().time)?;
    Some(match is_strict {
        true => reason("NotItsTurn", format!("{scope} is StrictFIFO, and {} goes first", first.key())),
        false => {
            reason("NotItsTurn", format!("{scope} is kept for {}, which smaller pods have overtaken", first.key()))
        }
    })
}
