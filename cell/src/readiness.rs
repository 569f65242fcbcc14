//! Readiness gates: conditions that others write into a pod's status, and that must be true for it to be ready.

use serde_json::{Value, json};

use crate::Object;
use crate::lists::items;

impl Object {
    /// Completes a status that the pod's node is about to report. The condition of each readiness gate is copied
    /// from the stored status if the new one lacks it. `Ready` becomes false if one of them is missing or not true.
    #[doc(hidden)]
    pub fn with_readiness_gates(&self, mut status: Value) -> Value {
        let gates = self.template().readiness_gates();
        let Some(conditions) = status.get_mut("conditions").and_then(Value::as_array_mut).filter(|_| !gates.is_empty())
        else {
            return status;
        };
        let stored = self.status().to_value();
        let mut closed = Vec::new();
        for gate in gates {
            let is_gate = |condition: &&Value| condition["type"] == gate.as_str();
            if conditions.iter().find(is_gate).is_none() {
                conditions.extend(items(&stored["conditions"]).find(is_gate).cloned());
            }
            if conditions.iter().find(is_gate).is_none_or(|condition| condition["status"] != "True") {
                closed.push(gate.as_str());
            }
        }
        let ready = conditions.iter_mut().find(|it| it["type"] == "Ready" && it["status"] == "True");
        if let Some(ready) = ready.filter(|_| !closed.is_empty()) {
            ready["status"] = json!("False");
            ready["reason"] = json!("ReadinessGatesNotReady");
            ready["message"] =
                json!(format!("these conditions of its readinessGates are not True: {}", closed.join(", ")));
        }
        status
    }
}
