//! Taints a node while it reports pressure, cannot enforce limits or has a pod that cannot be killed, so that every
//! scheduler keeps away. An agent may not change its own node's taints.

use omega_api::model::{CommonStatus, Condition, Conditions};
use omega_core::{CellState, Controller, Delta, Draft, Object, Pass, UNENFORCED_LIMITS_TAINT, Uid, kind};
use serde_json::{Value, json};

use crate::workload::entry;

const MEMORY_PRESSURE: &str = "MemoryPressure";
/// An agent removes this condition when it no longer holds, where it sets the others to false.
const UNKILLABLE_PODS: &str = "UnkillablePods";
/// Says whether a node's condition calls for a taint.
type Test = fn(&Condition) -> bool;
/// Each row has a condition's type, its test, and the key of its taint.
const TAINTS: [(&str, Test, &str); 4] = [
    (UNKILLABLE_PODS, Condition::is_true, "omega/unkillable-pods"),
    (MEMORY_PRESSURE, Condition::is_true, "node.kubernetes.io/memory-pressure"),
    ("DiskPressure", Condition::is_true, "node.kubernetes.io/disk-pressure"),
    ("LimitsEnforced", |condition| condition.reason == "PodsWithLimitsRefused", UNENFORCED_LIMITS_TAINT),
];

pub struct Pressure;

impl Controller for Pressure {
    fn name(&self) -> &str {
        "pressure-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        object.key().kind == kind::NODE
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let node = pass.object();
        let (status, mut body) = (CommonStatus::of(node), node.body().to_value());
        let before = body["spec"]["taints"].as_array().cloned().unwrap_or_default();
        let mut taints = before.clone();
        for (kind, calls_for_taint, key) in TAINTS {
            let condition = status.conditions.of_type(kind);
            if condition.is_none() && kind != UNKILLABLE_PODS {
                continue;
            }
            // Overcommit pods give memory back at once, and no other pod may wait because of them.
            let is_lent = || kind == MEMORY_PRESSURE && pass.cell().pods_on(node.uid()).any(is_borrowing);
            let is_it = |taint: &Value| taint["key"] == key && taint["effect"] == "NoSchedule";
            if !condition.is_some_and(calls_for_taint) || is_lent() {
                taints.retain(|taint| !is_it(taint));
            } else if !taints.iter().any(is_it) {
                taints.push(json!({"key": key, "effect": "NoSchedule"}));
            }
        }
        if taints != before {
            *entry(&mut body, &["spec", "taints"]) = taints.into();
            let mut draft = Draft::from(node);
            draft.body = body.into();
            pass.update(node, draft);
        }
    }

    fn affected_by(&mut self, delta: &Delta, _: &CellState) -> Vec<Uid> {
        let pod = delta.object();
        Vec::from_iter(pod.placement().filter(|_| pod.borrows()).map(|placement| placement.node))
    }
}

fn is_borrowing(pod: &Object) -> bool {
    pod.borrows() && !pod.phase().is_finished()
}
