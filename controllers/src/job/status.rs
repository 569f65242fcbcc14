//! What a Job asks for, and what it has counted.

use std::time::Duration;

use omega_api::job::{Action, DISRUPTION_TARGET, Indexes, Policies};
use omega_api::workload::{GANG_ANNOTATION, completions};
use omega_core::{Invalid, Name, Object, Phase, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::pods::index_of;
use super::retries::Retries;
use crate::failure::{is_disrupted, retry_delay};
use crate::workload::{append, correct_time, entry, parse_time, seconds, spec_of};

// As in Kubernetes.
const DEFAULT_BACKOFF_LIMIT: u64 = 6;
// The conditions of a Job whose outcome is decided, though its pods may still be stopping.
pub const SUCCESS_CRITERIA_MET: &str = "SuccessCriteriaMet";
pub const FAILURE_TARGET: &str = "FailureTarget";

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
    pub managed_by: Option<String>,
    pub policies: Policies,
    /// What is wrong with the policies of a Job that did not come through the manifest reader. It gets no new pods.
    pub policy_fault: Option<Invalid>,
}

impl Spec {
    pub fn of(job: &Object) -> Spec {
        let spec = spec_of(job);
        let completions = completions(&spec);
        let (policies, policy_fault) = match Policies::read(&spec) {
            Ok(policies) => (policies, None),
            Err(invalid) => (Policies::default(), Some(invalid.under("spec"))),
        };
        let default_limit = if spec["backoffLimitPerIndex"].is_null() { DEFAULT_BACKOFF_LIMIT } else { u64::MAX };
        Spec {
            completions,
            parallelism: spec["parallelism"].as_u64().unwrap_or(1),
            backoff_limit: spec["backoffLimit"].as_u64().unwrap_or(default_limit),
            suspend: spec["suspend"] == true,
            is_indexed: spec["completionMode"] == "Indexed" && completions.is_some(),
            is_gang: job.annotations().get(GANG_ANNOTATION) == Some("true"),
            deadline: seconds(&spec["activeDeadlineSeconds"]),
            time_to_live: seconds(&spec["ttlSecondsAfterFinished"]),
            template: spec["template"].clone(),
            managed_by: spec["managedBy"].as_str().map(String::from),
            policies,
            policy_fault,
        }
    }

    fn index_of(&self, pod: &Object) -> Option<u32> {
        index_of(pod).filter(|index| self.is_indexed && self.completions > Some(u64::from(*index)))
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
    #[serde(skip_serializing_if = "Indexes::is_empty")]
    pub failed_indexes: Indexes,
    #[serde(skip_serializing_if = "Retries::is_empty")]
    pub index_retries: Retries,
    /// They may be deleted before the rest have succeeded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub succeeded_predecessors: Vec<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff: Option<Backoff>,
    /// Tells of a pod that has matched a `FailJob` rule in this pass.
    #[serde(skip)]
    pub fatal_failure: Option<String>,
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

    /// Returns the interim condition, if the Job has one.
    pub fn decision(&self) -> Option<&Value> {
        self.conditions.iter().find(|it| it["type"] == SUCCESS_CRITERIA_MET || it["type"] == FAILURE_TARGET)
    }

    /// Whether its outcome can no longer change.
    pub fn is_decided(&self) -> bool {
        self.is_over() || self.decision().is_some()
    }

    /// Whether it is too late to wait for other Jobs.
    pub fn has_begun(&self) -> bool {
        self.start_time.is_some() || self.succeeded > 0 || self.is_decided()
    }

    pub fn ended_at(&self) -> Option<Timestamp> {
        let is_ending = |it: &&Value| (it["type"] == "Complete" || it["type"] == "Failed") && it["status"] == "True";
        parse_time(self.conditions.iter().find(is_ending)?["lastTransitionTime"].as_str()?)
    }

    /// How many of the completions need no more pods.
    pub fn finished(&self) -> u64 {
        self.succeeded.saturating_add(self.failed_indexes.len())
    }

    /// Makes what is said to have happened in the future happen now.
    pub fn correct_times(&mut self, now: Timestamp) {
        let endings = self.conditions.iter_mut().filter_map(|it| match it.get_mut("lastTransitionTime") {
            Some(Value::String(time)) => Some(time),
            _ => None,
        });
        endings
            .chain(&mut self.start_time)
            .chain(&mut self.completion_time)
            .for_each(|time| _ = correct_time(time, now));
        if let Some(backoff) = &mut self.backoff {
            backoff.until_unix_ms = backoff.until_unix_ms.min(now + retry_delay(backoff.failures));
        }
        self.index_retries.correct_times(now);
    }

    pub fn count(&mut self, spec: &Spec, pod: &Object, now: Timestamp) {
        if pod.phase() != Phase::Succeeded {
            return self.count_failure(spec, pod, false, now);
        }
        let index = spec.index_of(pod);
        let is_new = !spec.is_indexed || index.is_some_and(|index| self.completed_indexes.insert(index));
        self.succeeded = self.succeeded.saturating_add(is_new.into());
        self.backoff = None;
        index.into_iter().for_each(|index| self.index_retries.remove(index));
    }

    /// The first rule of the `podFailurePolicy` that matches decides. Without one, only a disruption is ignored.
    pub fn count_failure(&mut self, spec: &Spec, pod: &Object, is_lost: bool, now: Timestamp) {
        let mut pod_status = pod.status().to_value();
        let is_disrupted = is_lost || is_disrupted(pod, &pod_status);
        if is_disrupted {
            // The cell notes an eviction beside the status, so the condition that rules look for is added here.
            append(entry(&mut pod_status, &["conditions"]), json!({"type": DISRUPTION_TARGET, "status": "True"}));
        }
        let mut rules = spec.policies.failure_rules.iter().enumerate();
        let action = match rules.find_map(|(number, rule)| Some((number, rule.action, rule.find_match(&pod_status)?))) {
            Some((number, Action::FailJob, what)) => {
                let message = format!("{} {what}, which matches rule {number} of the podFailurePolicy", pod.key());
                self.fatal_failure.get_or_insert(message);
                Action::FailJob
            }
            Some((_, action, _)) => action,
            None if is_disrupted => Action::Ignore,
            None => Action::Count,
        };
        let is_ignored = action == Action::Ignore;
        // A pod's own failure delays the next even if it is ignored, or the Job would fail in a tight loop.
        if is_ignored && is_disrupted {
            return;
        }
        self.failed = self.failed.saturating_add(u64::from(!is_ignored));
        match spec.policies.backoff_limit_per_index.zip(spec.index_of(pod)) {
            Some((_, index)) if self.completed_indexes.contains(index) => {}
            Some((limit, index)) => {
                let failures = self.index_retries.note_failure(index, is_ignored, now);
                if u64::from(failures) > limit || action == Action::FailIndex {
                    self.failed_indexes.insert(index);
                    self.index_retries.remove(index);
                }
            }
            None => {
                let failures = self.backoff.map_or(0, |backoff| backoff.failures).saturating_add(1);
                self.backoff = Some(Backoff { failures, until_unix_ms: now + retry_delay(failures) });
            }
        }
    }
}
