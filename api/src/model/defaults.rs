//! The values that Kubernetes gives to the fields which a manifest leaves out.
//!
//! Defaults are applied when a field is read and are never stored, so they do not change a template's hash. The default
//! of a field that is a choice of words is marked on its enum.

use std::time::Duration;

use omega_cell::Portion;

pub const TERMINATION_GRACE_PERIOD: Duration = Duration::from_secs(30);
pub const SERVICE_ACCOUNT: &str = "default";
/// The mode of a file in a ConfigMap, Secret, downward API or projected volume.
pub const FILE_MODE: u32 = 0o644;

pub const PROBE_PERIOD_SECONDS: u32 = 10;
pub const PROBE_TIMEOUT_SECONDS: u32 = 1;
pub const PROBE_SUCCESS_THRESHOLD: u32 = 1;
pub const PROBE_FAILURE_THRESHOLD: u32 = 3;

pub const REPLICAS: u64 = 1;
pub const REVISION_HISTORY_LIMIT: u64 = 10;
pub const PROGRESS_DEADLINE: Duration = Duration::from_secs(600);
pub const DEPLOYMENT_MAX_SURGE: Portion = Portion::Percent(25);
pub const DEPLOYMENT_MAX_UNAVAILABLE: Portion = Portion::Percent(25);
pub const DAEMON_SET_MAX_SURGE: Portion = Portion::Pods(0);
pub const DAEMON_SET_MAX_UNAVAILABLE: Portion = Portion::Pods(1);
pub const STATEFUL_SET_MAX_UNAVAILABLE: Portion = Portion::Pods(1);

pub const PARALLELISM: u64 = 1;
/// The `completions` of a Job that does not state its `parallelism` either.
pub const COMPLETIONS: u64 = 1;
/// The `backoffLimit` of a Job without `backoffLimitPerIndex`.
pub const BACKOFF_LIMIT: u64 = 6;

pub const SUCCESSFUL_JOBS_HISTORY_LIMIT: u64 = 3;
pub const FAILED_JOBS_HISTORY_LIMIT: u64 = 1;
pub const TIME_ZONE: &str = "UTC";
