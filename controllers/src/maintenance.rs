//! Drains a node when its maintenance window begins, and removes the window when it ends.

use omega_api::workload::{EvictionAllowance, is_daemon};
use omega_core::{
    Controller, Draft, MAINTENANCE_ANNOTATION, Object, Pass, StopReason, Taint, TaintEffect, Timestamp, kind,
};

use crate::workload::{BUDGET_RETRY, has_come};

pub struct Maintenance;

impl Controller for Maintenance {
    fn name(&self) -> &str {
        "maintenance-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        object.key().kind == kind::NODE && object.annotations().get(MAINTENANCE_ANNOTATION).is_some()
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let node = pass.object();
        let Some(window) = pass.cell().node(node.uid()).and_then(|node| node.maintenance()) else { return };
        if window.until.is_some_and(|until| has_come(pass, until)) {
            let mut draft = Draft::from(node);
            draft.annotations = draft.annotations.without(MAINTENANCE_ANNOTATION);
            pass.update(node, draft);
        } else if has_come(pass, window.at) {
            drain(pass, window.at);
        }
    }
}

fn drain(pass: &mut Pass, at: Timestamp) {
    let (cell, node) = (pass.cell(), pass.object().uid());
    // A pod that came during the window tolerates a cordon. If it were evicted, its replacement would come here again.
    let has_come_since =
        |pod: &Object| pod.placement().is_some_and(|placement| placement.stamp.time() >= at) && tolerates_cordon(pod);
    let mut allowance = EvictionAllowance::new(cell);
    for pod in cell.pods_on(node).filter(|pod| pod.is_active() && !is_daemon(pod) && !has_come_since(pod)) {
        if allowance.take(pod) {
            pass.evict(pod.uid(), StopReason::Drained);
        } else {
            pass.wake_at(pass.now() + BUDGET_RETRY);
        }
    }
}

fn tolerates_cordon(pod: &Object) -> bool {
    pod.template().tolerates(&Taint::new("node.kubernetes.io/unschedulable", TaintEffect::NoSchedule))
}
