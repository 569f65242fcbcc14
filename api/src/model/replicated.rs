//! The spec of the workloads that keep pods running: Deployments, ReplicaSets, ReplicationControllers, StatefulSets and
//! DaemonSets.

use std::time::Duration;

use omega_cell::{Invalid, Labels, Object, Portion, Selector};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::read::{read_leniently, spec_json, take_field};
use super::{ObjectTemplate, defaults};
use crate::kinds::REPLICATION_CONTROLLER;
use crate::manifest::labels;

/// The spec of any of these kinds. They share one struct because scaling, rollouts and ownership treat them alike.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicatedSpec {
    pub replicas: Option<u64>,
    /// A plain map in a ReplicationController, and a label selector in the other kinds.
    pub selector: Value,
    pub template: ObjectTemplate,
    pub min_ready_seconds: u64,
    pub revision_history_limit: Option<u64>,

    // The next fields belong to a Deployment.
    pub strategy: Strategy,
    pub paused: bool,
    pub progress_deadline_seconds: Option<u64>,

    // The next field belongs to a StatefulSet or a DaemonSet.
    pub update_strategy: Strategy,

    // The next fields belong to a StatefulSet.
    pub service_name: Option<String>,
    pub ordinals: Ordinals,
    pub pod_management_policy: PodManagementPolicy,
    pub volume_claim_templates: Vec<ObjectTemplate>,
    pub persistent_volume_claim_retention_policy: ClaimRetentionPolicy,
}

impl ReplicatedSpec {
    pub fn of(workload: &Object) -> ReplicatedSpec {
        ReplicatedSpec::from_json(spec_json(workload))
    }

    pub fn from_json(mut spec: Value) -> ReplicatedSpec {
        let template = ObjectTemplate { json: take_field(&mut spec, "template") };
        ReplicatedSpec { template, ..read_leniently(&spec) }
    }

    pub fn replicas(&self) -> u64 {
        self.replicas.unwrap_or(defaults::REPLICAS)
    }

    /// Reads the selector in the form that this kind writes it in.
    pub fn selector(&self, kind: &str) -> Result<Selector, Invalid> {
        if kind == REPLICATION_CONTROLLER {
            Selector::from_map(&self.selector)
        } else {
            Selector::from_value(&self.selector)
        }
    }

    /// Returns the `matchLabels` of its selector.
    pub fn match_labels(&self) -> Labels {
        labels(&self.selector["matchLabels"])
    }

    /// Returns how long a pod must have been ready to count as available.
    pub fn min_ready(&self) -> Duration {
        Duration::from_secs(self.min_ready_seconds)
    }

    pub fn revision_history_limit(&self) -> u64 {
        self.revision_history_limit.unwrap_or(defaults::REVISION_HISTORY_LIMIT)
    }

    /// Returns how long a Deployment's rollout may make no progress.
    pub fn progress_deadline(&self) -> Duration {
        self.progress_deadline_seconds.map_or(defaults::PROGRESS_DEADLINE, Duration::from_secs)
    }
}

/// How a workload replaces its pods when its template changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Strategy {
    #[serde(rename = "type")]
    pub kind: Option<StrategyType>,
    pub rolling_update: Option<RollingUpdate>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StrategyType {
    #[default]
    RollingUpdate,
    Recreate,
    OnDelete,
}

/// The bounds of a rolling update. The first two are a number of pods or a percentage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollingUpdate {
    pub max_surge: Value,
    pub max_unavailable: Value,
    pub partition: Option<u64>,
}

impl Strategy {
    pub fn kind(&self) -> StrategyType {
        self.kind.unwrap_or_default()
    }

    /// Returns the stated `maxSurge`. Its default depends on the workload's kind.
    pub fn max_surge(&self) -> Option<Portion> {
        Portion::read(&self.rolling_update.as_ref()?.max_surge).ok()?
    }

    /// Returns the stated `maxUnavailable`. Its default depends on the workload's kind.
    pub fn max_unavailable(&self) -> Option<Portion> {
        Portion::read(&self.rolling_update.as_ref()?.max_unavailable).ok()?
    }

    /// Returns how many of a StatefulSet's first pods keep their template.
    pub fn partition(&self) -> u64 {
        self.rolling_update.as_ref().and_then(|bounds| bounds.partition).unwrap_or(0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ordinals {
    pub start: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PodManagementPolicy {
    #[default]
    OrderedReady,
    Parallel,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimRetentionPolicy {
    pub when_deleted: ClaimRetention,
    pub when_scaled: ClaimRetention,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClaimRetention {
    #[default]
    Retain,
    Delete,
}
