//! A scenario as it is written. `docs/simulator.md` describes each field.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::values::{Draw, Seconds, StatedTime};
use crate::engine::{Architecture, Commits, Conflicts, Queueing, Usage};

/// The fields that say which cases there are. No case can change them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map")]
pub struct Experiment {
    pub name: Option<String>,
    pub seeds: Option<u64>,
    #[serde(default)]
    pub variants: Vec<Variant>,
    pub sweep: Option<Sweep>,
}

pub const EXPERIMENT_FIELDS: [&str; 4] = ["name", "seeds", "variants", "sweep"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with a name")]
pub struct Variant {
    pub name: String,
    #[serde(default)]
    pub set: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with a field and values")]
pub struct Sweep {
    pub field: String,
    pub values: Vec<Value>,
    pub label: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a map with nodes, schedulers and workloads")]
pub struct Spec {
    #[serde(default)]
    pub architecture: Architecture,
    #[serde(default)]
    pub conflicts: Conflicts,
    #[serde(default)]
    pub commits: Commits,
    pub commit_latency: Option<Seconds>,
    pub queues: Option<PathBuf>,
    pub until: Option<Seconds>,
    pub nodes: Vec<Nodes>,
    pub schedulers: Vec<Scheduler>,
    pub workloads: Vec<Workload>,
    #[serde(default)]
    pub failures: Vec<Failure>,
    #[serde(default)]
    pub retry: Retry,
    #[serde(default)]
    pub offers: Offers,
    pub reclamation: Option<Reclamation>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map")]
pub struct Reclamation {
    pub after: Option<Seconds>,
    pub interval: Option<Seconds>,
}

impl Spec {
    pub fn plans_in_rounds(&self, scheduler: &Scheduler) -> bool {
        scheduler.queue.map_or(self.architecture.is_parallel(), |queue| queue == Queueing::Rounds)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with count and resources, or with openb")]
pub struct Nodes {
    pub count: Option<usize>,
    pub resources: Option<Map<String, Value>>,
    pub openb: Option<PathBuf>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a map with a name")]
pub struct Scheduler {
    pub name: String,
    pub policy: Option<String>,
    #[serde(default)]
    pub settings: Map<String, Value>,
    pub queue: Option<Queueing>,
    pub instances: Option<usize>,
    pub per_job: Option<Seconds>,
    pub per_pod: Option<Seconds>,
    pub share: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a map")]
pub struct Workload {
    pub synthetic: Option<Synthetic>,
    pub background: Option<Background>,
    pub csv: Option<PathBuf>,
    pub swf: Option<PathBuf>,
    pub openb: Option<PathBuf>,
    pub alibaba: Option<PathBuf>,
    pub manifests: Option<PathBuf>,
    pub scheduler: Option<String>,
    pub namespace: Option<String>,
    pub priority: Option<i32>,
    pub node_selector: Option<BTreeMap<String, String>>,
    pub gang: Option<bool>,
    pub borrows: Option<bool>,
    pub usage: Option<Usage>,
    pub resume_cost: Option<Seconds>,
    pub slowdown_across: Option<BTreeMap<String, f64>>,
    pub time_scale: Option<f64>,
    pub jitter: Option<Seconds>,
    #[serde(default)]
    pub at: Seconds,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with gap and requests")]
pub struct Synthetic {
    pub gap: Draw,
    pub jobs: Option<usize>,
    pub pods: Option<Draw>,
    pub duration: Option<Draw>,
    pub limit: Option<StatedTime>,
    pub estimate: Option<StatedTime>,
    pub requests: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with pods and requests")]
pub struct Background {
    pub pods: usize,
    pub requests: Map<String, Value>,
    pub policy: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with at or gap")]
pub struct Failure {
    pub at: Option<Seconds>,
    pub gap: Option<Draw>,
    pub nodes: Option<usize>,
    #[serde(rename = "for")]
    pub outage: Option<Draw>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a map")]
pub struct Retry {
    pub after: Option<Seconds>,
    pub attempts: Option<u64>,
    pub attempts_without_a_pod: Option<u64>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a map")]
pub struct Offers {
    pub interval: Option<Seconds>,
    pub latency: Option<Seconds>,
    pub min_cpus: Option<u32>,
}
