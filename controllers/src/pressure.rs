//! Taints a node while it reports pressure or cannot enforce limits, so that every scheduler keeps away. An agent may
//! not change its own node's taints.

use omega_api::model::{CommonStatus, Condition, Conditions};
use omega_core::{CellState, Controller, Delta, Draft, Object, Pass, UNENFORCED_LIMITS_TAINT, Uid, kind};
use serde_json::{Value, json};

use crate::workload::entry;

const MEMORY_PRESSURE: &str = "MemoryPressure";
/// Says whether a node's condition calls for a taint.
type Test = fn(&Condition) -> bool;
/// Each row has a condition's type, its test, and the key of its taint.
const TAINTS: [(&str, Test, &str); 3] = [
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
            let Some(condition) = status.conditions.of_type(kind) else { continue };
            // Overcommit pods give memory back at once, and no other pod may wait because of them.
            let is_lent = || kind == MEMORY_PRESSURE && pass.cell().pods_on(node.uid()).any(is_borrowing);
            let is_it = |taint: &Value| taint["key"] == key && taint["effect"] == "NoSchedule";
            if !calls_for_taint(condition) || is_lent() {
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
