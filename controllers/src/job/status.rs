//! What a Job asks for, and what it has counted.

use std::time::Duration;

use omega_client::workload::{GANG_ANNOTATION, completions};
use omega_client::{Name, Object, Phase, StopReason, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::indexes::Indexes;
use super::pods::index_of;
use crate::workload::{parse_time, seconds, spec_of};

// As in Kubernetes.
const DEFAULT_BACKOFF_LIMIT: u64 = 6;
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(10);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(360);
/// The reasons with which an agent reports pods that ended because their node did, or ran short.
const NODE_FAULTS: [&str; 3] = ["NodeShutdown", "ContainerStatusUnknown", "Evicted"];

pub struct Spec {
    pub completions: Option<u64>,
    pub parallelism: u64,
    pub backoff_limit: u64,
    pub suspend: bool,
    pub is_indexed: bool,
    pub is_gang: bool,
    pub deadline: Option<Duration>,
    pub time_to_live: Option<Duration>,
    pub template: Value,
}

impl Spec {
    pub fn of(job: &Object) -> Spec {
        let spec = spec_of(job);
        let completions = completions(&spec);
        Spec {
            completions,
            parallelism: spec["parallelism"].as_u64().unwrap_or(1),
            backoff_limit: spec["backoffLimit"].as_u64().unwrap_or(DEFAULT_BACKOFF_LIMIT),
            suspend: spec["suspend"] == true,
            is_indexed: spec["completionMode"] == "Indexed" && completions.is_some(),
            is_gang: job.annotations().get(GANG_ANNOTATION) == Some("true"),
            deadline: seconds(&spec["activeDeadlineSeconds"]),
            time_to_live: seconds(&spec["ttlSecondsAfterFinished"]),
            template: spec["template"].clone(),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub active: u64,
    pub ready: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub conditions: Vec<Value>,
    #[serde(skip_serializing_if = "Indexes::is_empty")]
    pub completed_indexes: Indexes,
    /// They may be deleted before the rest have succeeded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub succeeded_predecessors: Vec<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff: Option<Backoff>,
}

/// Since the last success.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Backoff {
    failures: u32,
    pub until_unix_ms: Timestamp,
}

impl Status {
    pub fn of(job: &Object) -> Status {
        job.status().parse().unwrap_or_default()
    }

    pub fn has(&self, condition: &str) -> bool {
        self.conditions.iter().any(|it| it["type"] == condition)
    }

    pub fn is_over(&self) -> bool {
        self.has("Complete") || self.has("Failed")
    }

    /// Whether it is too late to wait for other Jobs.
    pub fn has_begun(&self) -> bool {
        self.start_time.is_some() || self.succeeded > 0 || self.is_over()
    }

    pub fn ended_at(&self) -> Option<Timestamp> {
        self.conditions.iter().find_map(|it| parse_time(it["lastTransitionTime"].as_str()?))
    }

    pub fn count(&mut self, spec: &Spec, pod: &Object, now: Timestamp) {
        if pod.phase() == Phase::Succeeded {
            let index = index_of(pod).filter(|index| spec.completions > Some(u64::from(*index)));
            let is_new = !spec.is_indexed || index.is_some_and(|index| self.completed_indexes.insert(index));
            self.succeeded = self.succeeded.saturating_add(is_new.into());
            self.backoff = None;
            return;
        }
        let is_evicted = pod.stop().is_some_and(|stop| stop.reason != StopReason::Deleted);
        if is_evicted || NODE_FAULTS.iter().any(|fault| pod.status().to_value()["reason"] == *fault) {
            return;
        }
        self.failed = self.failed.saturating_add(1);
        let earlier = self.backoff.map_or(0, |backoff| backoff.failures);
        let delay = FIRST_RETRY_DELAY.saturating_mul(2u32.saturating_pow(earlier)).min(LONGEST_RETRY_DELAY);
        self.backoff = Some(Backoff { failures: earlier.saturating_add(1), until_unix_ms: now + delay });
    }
}
