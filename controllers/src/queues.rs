//! Writes the status of each ClusterQueue and LocalQueue, and empties those that are told to drain.
//!
//! No placement depends on this controller, since the rules count the quotas themselves.

use std::collections::HashSet;
use std::time::Duration;

use omega_api::kinds::JOB;
use omega_api::model::{CommonStatus, Condition};
use omega_api::workload::EvictionAllowance;
use omega_core::{
    CellState, Controller, DEFAULT_QUEUE, Delta, Key, LocalQueueView, Object, Pass, QUEUE_LABEL, QueueFault, QueueView,
    StopReason, Uid, format_quantity, kind,
};
use serde_json::{Value, json};

use crate::workload::{BUDGET_RETRY, has_passed};

/// The counts of a busy queue are written at most this often.
const STATUS_INTERVAL: Duration = Duration::from_secs(2);

pub struct Queues;

impl Controller for Queues {
    fn name(&self) -> &str {
        "queue-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        matches!(object.key().kind.as_str(), kind::CLUSTER_QUEUE | kind::LOCAL_QUEUE)
    }

    fn affected_by(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        let (object, sides) = (delta.object(), [&delta.before, &delta.after].map(Option::as_ref));
        let state = |pod: Option<&Object>| {
            pod.filter(|it| it.is_active()).map(|it| (it.is_waiting(), it.spec_stamp().revision()))
        };
        let is_edited = || sides[0].map(Object::spec_stamp) != sides[1].map(Object::spec_stamp);
        match object.key().kind.as_str() {
            kind::POD if cell.has_queues() && state(sides[0]) != state(sides[1]) => {
                sides.into_iter().flatten().flat_map(|pod| queues_of(cell, pod)).collect()
            }
            kind::COHORT | kind::RESOURCE_FLAVOR => [kind::CLUSTER_QUEUE, kind::LOCAL_QUEUE]
                .iter()
                .flat_map(|kind| cell.list(kind))
                .map(Object::uid)
                .collect(),
            kind::CLUSTER_QUEUE if is_edited() => {
                let locals = cell.local_queues_of(object.name());
                locals
                    .filter_map(|it| cell.get(&Key::new(kind::LOCAL_QUEUE, it.namespace, it.name())))
                    .map(Object::uid)
                    .collect()
            }
            _ => Vec::new(),
        }
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let (cell, object) = (pass.cell(), pass.object());
        let local = cell.local_queue(&object.key().namespace, object.name());
        let queue = cell.cluster_queue(local.map_or(object.name(), |local| local.cluster_queue()));
        let fault = match (local, queue) {
            (Some(local), None) => Some(QueueFault::NoClusterQueue(local.cluster_queue())),
            (Some(local), _) if local.is_stopped() => Some(QueueFault::Stopped("LocalQueue", local.name())),
            _ => queue.and_then(|queue| queue.fault()),
        };
        let is_draining = local.map_or(queue.is_some_and(|it| it.is_draining()), |local| local.is_draining());
        let conditions = vec![active_condition(fault)];
        let is_news = is_draining || conditions != CommonStatus::of(object).conditions;
        if !is_news && !has_passed(pass, object.status_stamp().time(), STATUS_INTERVAL) {
            return;
        }
        let is_own = |pod: &&Object| local.is_none_or(|local| is_in(local, pod));
        let admitted = Vec::from_iter(queue.iter().flat_map(QueueView::admitted).filter(is_own));
        let locals = local.map_or_else(|| Vec::from_iter(cell.local_queues_of(object.name())), |local| vec![local]);
        let waiting = locals.iter().flat_map(LocalQueueView::waiting).filter_map(|pod| cell.object(pod));
        let mut status = json!({
            "conditions": conditions,
            "pendingWorkloads": workloads(cell, waiting),
            "admittedWorkloads": workloads(cell, admitted.iter().copied()),
        });
        if let Some(queue) = queue.filter(|_| local.is_none()) {
            status["flavorsUsage"] = flavors_usage(queue);
            let share = queue.weighted_shares().pop().unwrap_or_default();
            status["fairSharing"] = json!({"weightedShare": (share * 1000.0).ceil() as i64});
        }
        if is_draining {
            drain(pass, &admitted);
        }
        pass.set_status(status);
    }
}

fn local_name(pod: &Object) -> &str {
    pod.labels().get(QUEUE_LABEL).filter(|name| !name.is_empty()).unwrap_or(DEFAULT_QUEUE)
}

fn is_in(local: LocalQueueView, pod: &Object) -> bool {
    pod.key().namespace == *local.namespace && *local.name() == local_name(pod)
}

/// Returns the uids of the pod's LocalQueue and ClusterQueue.
fn queues_of(cell: &CellState, pod: &Object) -> impl Iterator<Item = Uid> {
    let (namespace, name) = (&pod.key().namespace, local_name(pod));
    let admitted_to = pod.placement().and_then(|placement| Some(&placement.admission.as_ref()?.cluster_queue));
    let queue = admitted_to.or_else(|| Some(cell.local_queue(namespace, name)?.cluster_queue()));
    let keys =
        queue.map(|queue| [Key::new(kind::LOCAL_QUEUE, namespace, name), Key::new(kind::CLUSTER_QUEUE, "", queue)]);
    keys.into_iter().flatten().filter_map(|key| cell.get(&key)).map(Object::uid)
}

fn active_condition(fault: Option<QueueFault>) -> Condition {
    let reason = match fault {
        None => return Condition::new("Active", true, "Ready", "it can admit new workloads"),
        Some(QueueFault::NoClusterQueue(_)) => "ClusterQueueDoesNotExist",
        Some(QueueFault::NoFlavor { .. }) => "FlavorNotFound",
        Some(QueueFault::Cycle { .. }) => "CohortCycle",
        Some(_) => "Stopped",
    };
    Condition::new("Active", false, reason, &fault.map(|fault| fault.to_string()).unwrap_or_default())
}

/// Counts as Kueue does: a Job or a gang is one workload, and so is any other pod.
fn workloads<'a>(cell: &'a CellState, pods: impl Iterator<Item = &'a Object>) -> usize {
    let workload = |pod: &'a Object| {
        let job = pod.owner().and_then(|owner| cell.object(owner.uid)).filter(|owner| owner.key().kind == JOB);
        job.map(Object::key).or_else(|| cell.pod_parts(pod.uid())?.1.gang()).unwrap_or(pod.key())
    };
    HashSet::<&Key>::from_iter(pods.map(workload)).len()
}

fn flavors_usage(queue: QueueView) -> Value {
    let usage = Vec::from_iter(queue.usage());
    let flavors = usage.chunk_by(|a, b| a.flavor == b.flavor).map(|flavor| {
        let resources = Vec::from_iter(flavor.iter().map(|it| {
            let [total, borrowed] = [it.used, it.borrowed].map(|amount| format_quantity(it.resource, amount));
            json!({"name": it.resource, "total": total, "borrowed": borrowed})
        }));
        json!({"name": flavor[0].flavor, "resources": resources})
    });
    flavors.collect()
}

fn drain(pass: &mut Pass, admitted: &[&Object]) {
    let mut allowance = EvictionAllowance::new(pass.cell());
    for pod in admitted {
        if !allowance.take(pod) {
            pass.wake_at(pass.now() + BUDGET_RETRY);
        } else if !pass.evict(pod.uid(), StopReason::Drained) {
            return;
        }
    }
}
