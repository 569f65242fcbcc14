//! Finds the job that a pod must let go first inside its quota or its queue.
//!
//! This follows from the cell alone, so all schedulers agree on it, and `omega why` can say it.

use std::cmp::Reverse;

use omega_cell::{CellState, LocalQueueView, Object, Pod, QuotaScope, Timestamp};

use super::starvation::{WAIT_BEFORE_HOLD, waited};
use crate::policy::{Shares, is_endless};

/// How many pods at the front of a quota's line are checked for starvation.
const STARVING_CHECKED: usize = 32;
/// How many pods that can never start are passed over to find the head of a strict queue.
const MAX_PASSED_OVER: usize = 4096;

/// A waiting job that goes before a pod.
pub struct Ahead {
    /// A pod of that job.
    pub pod: Pod,
    /// The kind and the name of the quota or queue that both wait for.
    pub scope: String,
    /// Whether the queue is `StrictFIFO`. Otherwise the job has been overtaken for too long.
    pub is_strict: bool,
    /// Whether the job has its quota already, and waits for something else.
    pub has_quota: bool,
}

/// Returns the job that `pod` must not overtake now, if there is one.
pub fn ahead_of(cell: &CellState, shares: &Shares, pod: &Pod, now: Timestamp) -> Option<Ahead> {
    if !cell.has_queues() && !cell.has_quota(&pod.key().namespace) {
        return None;
    }
    if let Some(queue) = cell.queue_for(pod.class()).filter(|queue| queue.is_strict()) {
        let usage = |local| if queue.orders_by_usage() { shares.of_local_queue(cell, local) } else { 0.0 };
        let place = |local, pod: &Pod| (usage(local), rank(pod));
        let heads = queue.local_queues().filter_map(|local| head_of(cell, local).map(|it| (place(local, &it), it)));
        let (first, head) = heads.min_by(|(a, _), (b, _)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)))?;
        let is_ahead = first < place(cell.local_queue_of(pod.class())?, pod) && !are_one_job(&head, pod);
        let scope = format!("ClusterQueue {}", queue.name());
        return is_ahead.then_some(Ahead { pod: head, scope, is_strict: true, has_quota: false });
    }
    cell.quota_scopes(pod.class()).find_map(|scope| starving_in(cell, scope, pod, now))
}

fn rank(pod: &Object) -> (Reverse<i32>, omega_cell::Uid) {
    (Reverse(pod.priority().value), pod.uid())
}

fn are_one_job(one: &Pod, other: &Pod) -> bool {
    one.class().gang().is_some() && one.class().gang() == other.class().gang()
}

/// Whether nothing but other pods keeps the pod's job from starting.
fn could_start(cell: &CellState, pod: &Pod) -> bool {
    let fit = cell.fit(pod.class());
    [fit.barrier(), fit.quota_shortage()].iter().flatten().all(|misfit| misfit.is_quota_shortage())
        && cell.gang(pod.class()).is_none_or(|gang| gang.lacking() <= gang.waiting().len())
        && !cell.is_paused(pod.template().scheduler())
        && cell.nodes().iter().any(|node| fit.could_ever(node))
}

fn head_of(cell: &CellState, queue: LocalQueueView) -> Option<Pod> {
    let mut last_class = None;
    let waiting = queue.waiting().take(MAX_PASSED_OVER).filter_map(|pod| cell.pod(pod));
    waiting
        .filter(|pod| last_class.replace(pod.class().id()) != Some(pod.class().id()))
        .find(|it| could_start(cell, it))
}

/// Returns an earlier, larger job that `pod` would leave without its quota, and that now waits only for pods which have
/// overtaken it. Until then small pods may pass it, since the quota would otherwise stand idle.
fn starving_in(cell: &CellState, scope: QuotaScope, pod: &Pod, now: Timestamp) -> Option<Ahead> {
    let earlier = scope.first_waiting(STARVING_CHECKED, rank(pod)).into_iter().filter_map(|it| cell.pod(it.uid()));
    let mut last_class = None;
    let mut overdue = earlier.filter(|other| {
        waited(cell, other, now) >= WAIT_BEFORE_HOLD
            && other.class().id() != pod.class().id()
            && last_class.replace(other.class().id()) != Some(other.class().id())
            && !are_one_job(other, pod)
    });
    let head = overdue.find(|head| {
        let has_overtaken = |other: &&Object| rank(other) > rank(head) && !is_endless(other);
        let overtakers = || Vec::from_iter(scope.users().into_iter().filter(has_overtaken));
        !cell.job_requests(head.class(), false).fits_in(&cell.job_requests(pod.class(), false))
            && !scope.has_room(head.class(), Some(pod.class()), &[])
            && scope.has_room(pod.class(), None, &[])
            && scope.has_room(head.class(), None, &overtakers())
            && could_start(cell, head)
    })?;
    let has_quota = scope.has_room(head.class(), None, &[]);
    Some(Ahead { pod: head, scope: scope.title(), is_strict: false, has_quota })
}
