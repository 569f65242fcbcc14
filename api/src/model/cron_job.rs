//! The spec and status of a CronJob.

use omega_cell::{Object, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::read::{read_leniently, read_status, spec_json, take_field};
use super::{Condition, ObjectTemplate, defaults};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CronJobSpec {
    pub schedule: String,
    pub time_zone: Option<String>,
    pub job_template: ObjectTemplate,
    pub suspend: Option<bool>,
    pub concurrency_policy: ConcurrencyPolicy,
    pub starting_deadline_seconds: Option<u64>,
    pub successful_jobs_history_limit: Option<u64>,
    pub failed_jobs_history_limit: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConcurrencyPolicy {
    #[default]
    Allow,
    Forbid,
    Replace,
}

impl CronJobSpec {
    pub fn of(cron_job: &Object) -> CronJobSpec {
        CronJobSpec::from_json(spec_json(cron_job))
    }

    pub fn from_json(mut spec: Value) -> CronJobSpec {
        let job_template = ObjectTemplate { json: take_field(&mut spec, "jobTemplate") };
        CronJobSpec { job_template, ..read_leniently(&spec) }
    }

    pub fn is_suspended(&self) -> bool {
        self.suspend == Some(true)
    }

    pub fn time_zone(&self) -> &str {
        self.time_zone.as_deref().unwrap_or(defaults::TIME_ZONE)
    }

    pub fn successful_jobs_history_limit(&self) -> u64 {
        self.successful_jobs_history_limit.unwrap_or(defaults::SUCCESSFUL_JOBS_HISTORY_LIMIT)
    }

    pub fn failed_jobs_history_limit(&self) -> u64 {
        self.failed_jobs_history_limit.unwrap_or(defaults::FAILED_JOBS_HISTORY_LIMIT)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CronJobStatus {
    pub active: Vec<ObjectReference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_schedule_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_successful_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_schedule_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_skipped_time: Option<String>,
    pub skipped_starts: u64,
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_schedule: Option<ObservedSchedule>,
}

impl CronJobStatus {
    pub fn of(cron_job: &Object) -> CronJobStatus {
        read_status(cron_job)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectReference {
    pub kind: String,
    pub name: String,
}

/// The `schedule` and `timeZone` that the controller last saw.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObservedSchedule {
    pub schedule: String,
    pub time_zone: Option<String>,
    /// When this schedule came into force. No earlier time gets a Job.
    pub since_unix_ms: Timestamp,
}
