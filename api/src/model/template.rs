//! The templates from which workloads make pods, Jobs and claims.

use omega_cell::{Labels, Object};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::read::read_leniently;
use super::{PodSpec, RestartPolicy};
use crate::kinds;
use crate::manifest::labels;

/// The `metadata` and `spec` of an object that a controller makes.
///
/// It stays JSON, because it is copied into that object and hashed with all its fields, known or not. Each method reads
/// only what it returns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ObjectTemplate {
    pub json: Value,
}

impl ObjectTemplate {
    /// Returns the template of the pods that a workload makes, or `None` for any other object.
    pub fn of_pods(workload: &Object) -> Option<ObjectTemplate> {
        ObjectTemplate::of_pods_in(&workload.key().kind, workload.body().to_value())
    }

    /// Returns the pod template in a body of this kind, or `None` if the kind is not a workload.
    pub fn of_pods_in(kind: &str, mut body: Value) -> Option<ObjectTemplate> {
        let pointer = kinds::find(kind)?.pod_template?;
        Some(ObjectTemplate { json: body.pointer_mut(pointer).map(Value::take).unwrap_or_default() })
    }

    pub fn name(&self) -> &str {
        self.json["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn labels(&self) -> Labels {
        labels(&self.json["metadata"]["labels"])
    }

    pub fn annotations(&self) -> Labels {
        labels(&self.json["metadata"]["annotations"])
    }

    /// Returns the spec as it is to be copied.
    pub fn spec_json(&self) -> &Value {
        &self.json["spec"]
    }

    /// Reads the spec of a pod template.
    pub fn pod_spec(&self) -> PodSpec {
        PodSpec::from_json(self.spec_json())
    }

    /// Returns the `restartPolicy` of a pod template.
    pub fn restart_policy(&self) -> RestartPolicy {
        read_leniently(&self.spec_json()["restartPolicy"])
    }

    /// Returns the node that a pod template names in `nodeName`.
    pub fn node_name(&self) -> Option<&str> {
        self.spec_json()["nodeName"].as_str().filter(|name| !name.is_empty())
    }
}
