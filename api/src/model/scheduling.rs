//! The fields of a pod's spec that say where it should go, as far as controllers and commands need them.
//!
//! They are apart from [`PodSpec`](super::PodSpec) so that they have no bearing on whether an agent can run the pod.
//! The rules read them through the cell's own `Template`.

use omega_cell::Object;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::read::{read_leniently, spec_json};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodScheduling {
    pub priority_class_name: Option<String>,
    pub scheduling_gates: Vec<SchedulingGate>,
    pub topology_spread_constraints: Vec<SpreadConstraint>,
    pub affinity: Affinity,
}

impl PodScheduling {
    pub fn of(pod: &Object) -> PodScheduling {
        read_leniently(&spec_json(pod))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchedulingGate {
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SpreadConstraint {
    pub max_skew: Option<i64>,
    pub topology_key: Option<String>,
    pub when_unsatisfiable: WhenUnsatisfiable,
    /// The JSON that `Selector::from_value` reads.
    pub label_selector: Option<Value>,
    pub match_label_keys: Vec<String>,
    pub node_affinity_policy: NodeAffinityPolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum WhenUnsatisfiable {
    #[default]
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeAffinityPolicy {
    #[default]
    Honor,
    Ignore,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    pub pod_affinity: PodAffinity,
    pub pod_anti_affinity: PodAffinity,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodAffinity {
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Vec<WeightedPodAffinityTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WeightedPodAffinityTerm {
    pub weight: i64,
    pub pod_affinity_term: PodAffinityTerm,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodAffinityTerm {
    pub topology_key: Option<String>,
    /// The JSON that `Selector::from_value` reads.
    pub label_selector: Option<Value>,
    pub namespaces: Vec<String>,
    pub mismatch_label_keys: Vec<String>,
}
