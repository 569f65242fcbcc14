//! The spec and status of a Job.

use omega_cell::{Name, Object, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::read::{read_leniently, read_status, spec_json, take_field};
use super::{Condition, ObjectTemplate, defaults};
use crate::job::{Indexes, Retries};

// These are the conditions of a Job whose outcome is decided, though its pods may still be stopping.
pub const SUCCESS_CRITERIA_MET: &str = "SuccessCriteriaMet";
pub const FAILURE_TARGET: &str = "FailureTarget";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobSpec {
    pub completions: Option<u64>,
    pub parallelism: Option<u64>,
    pub completion_mode: CompletionMode,
    pub suspend: bool,
    pub template: ObjectTemplate,
    pub selector: Value,
    pub active_deadline_seconds: Option<u64>,
    pub ttl_seconds_after_finished: Option<u64>,
    pub managed_by: Option<String>,
    pub backoff_limit: Option<u64>,
    pub backoff_limit_per_index: Option<u64>,
    pub max_failed_indexes: Option<u64>,
    pub pod_replacement_policy: Option<PodReplacementPolicy>,
    /// [`Policies`](crate::job::Policies) reads this strictly, since a rule that is left out changes the outcome.
    pub pod_failure_policy: Value,
    /// `Policies` reads this too.
    pub success_policy: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CompletionMode {
    #[default]
    NonIndexed,
    Indexed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PodReplacementPolicy {
    TerminatingOrFailed,
    Failed,
}

impl JobSpec {
    pub fn of(job: &Object) -> JobSpec {
        JobSpec::from_json(spec_json(job))
    }

    pub fn from_json(mut spec: Value) -> JobSpec {
        let template = ObjectTemplate { json: take_field(&mut spec, "template") };
        JobSpec { template, ..read_leniently(&spec) }
    }

    /// Returns how many pods must succeed. `None` means that the pods share a work queue, and the first success shows
    /// that it is empty.
    pub fn completions(&self) -> Option<u64> {
        self.completions.or(self.parallelism.is_none().then_some(defaults::COMPLETIONS))
    }

    pub fn parallelism(&self) -> u64 {
        self.parallelism.unwrap_or(defaults::PARALLELISM)
    }

    /// Returns how many failures the Job as a whole allows. With a limit for each index, the default is any number.
    pub fn backoff_limit(&self) -> u64 {
        let default = if self.backoff_limit_per_index.is_some() { u64::MAX } else { defaults::BACKOFF_LIMIT };
        self.backoff_limit.unwrap_or(default)
    }

    pub fn is_indexed(&self) -> bool {
        self.completion_mode == CompletionMode::Indexed && self.completions().is_some()
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobStatus {
    pub active: u64,
    pub ready: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Indexes::is_empty")]
    pub completed_indexes: Indexes,
    #[serde(skip_serializing_if = "Indexes::is_empty")]
    pub failed_indexes: Indexes,
    #[serde(skip_serializing_if = "Retries::is_empty")]
    pub index_retries: Retries,
    /// The predecessors of this Job that have succeeded. They are recorded since they may be deleted before the other
    /// predecessors finish.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub succeeded_predecessors: Vec<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff: Option<Backoff>,
    /// Only a Job with Kueue's limit on its run time has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution: Option<Execution>,
}

/// For how long a Job has had pods on nodes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Execution {
    /// The length of the periods that are over.
    pub past_ms: u64,
    /// When the present period began, if the Job has such pods now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since_unix_ms: Option<Timestamp>,
}

/// The failures of a Job since its last success, and when its next pod may be made.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Backoff {
    pub failures: u32,
    pub until_unix_ms: Timestamp,
}

impl JobStatus {
    pub fn of(job: &Object) -> JobStatus {
        read_status(job)
    }

    /// Whether it has a condition of this type. The Job controller writes only true ones.
    pub fn has(&self, kind: &str) -> bool {
        self.conditions.iter().any(|condition| condition.kind == kind)
    }

    pub fn is_over(&self) -> bool {
        self.has("Complete") || self.has("Failed")
    }

    /// Returns the condition that says how the Job will end, if that is decided.
    pub fn decision(&self) -> Option<&Condition> {
        self.conditions.iter().find(|condition| [SUCCESS_CRITERIA_MET, FAILURE_TARGET].contains(&&*condition.kind))
    }

    /// Whether its outcome can no longer change.
    pub fn is_decided(&self) -> bool {
        self.is_over() || self.decision().is_some()
    }

    /// Whether the Job has started or ended, and so can no longer wait for other Jobs.
    pub fn has_begun(&self) -> bool {
        self.start_time.is_some() || self.succeeded > 0 || self.is_decided()
    }

    /// Returns how many of the completions need no more pods.
    pub fn finished(&self) -> u64 {
        self.succeeded.saturating_add(self.failed_indexes.len())
    }
}
