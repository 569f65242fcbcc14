//! Decides whether a Job has ended, and how.

use std::fmt::Display;
use std::time::Duration;

use omega_api::model::{
    Condition, Execution, FAILURE_TARGET, JobStatus, PodStatus, RestartPolicy, SUCCESS_CRITERIA_MET,
};
use omega_api::workload::MAX_EXEC_TIME_LABEL;
use omega_core::{Pass, Stage, Timestamp, format_time, parse_time};

use super::LONGEST_UNCONFIRMED_STOP;
use super::status::Spec;
use crate::workload::{ROUNDING, after_stated, has_come};

pub struct Ending {
    is_success: bool,
    reason: &'static str,
    message: String,
}

impl Ending {
    pub fn failure(reason: &'static str, message: String) -> Ending {
        Ending { is_success: false, reason, message }
    }

    /// Returns the failure of a Job that has exceeded Kueue's limit, or one of whose pods has. The reason is Kueue's.
    pub fn overrun(who: impl Display, limit_seconds: u64) -> Ending {
        let message = format!("{who} ran for longer than the {limit_seconds}s that {MAX_EXEC_TIME_LABEL} allows");
        Ending::failure("MaximumExecutionTimeExceeded", message)
    }
}

/// Adds up the time for which a Job with Kueue's limit has pods on nodes. As in Kueue, time in the queue does not count,
/// and the time before an eviction does.
pub fn time_execution(pass: &Pass, spec: &Spec, status: &mut JobStatus) {
    let (now, before) = (pass.now(), status.execution.unwrap_or_default());
    let is_running = [Stage::Starting, Stage::Ready].into_iter().any(|stage| pass.children().count(stage) > 0);
    let since = before.since_unix_ms.map_or(now, |since| since.min(now));
    status.execution = spec.max_exec_seconds.map(|_| match is_running {
        true => Execution { since_unix_ms: Some(since), ..before },
        false => Execution { past_ms: before.past_ms.saturating_add(now.0 - since.0), since_unix_ms: None },
    });
}

/// Whether the Job has used up a run time of `limit_seconds`. If it has not and runs on, a pass follows when it has.
fn has_run_for(pass: &mut Pass, limit_seconds: u64, status: &JobStatus) -> bool {
    let Execution { past_ms, since_unix_ms } = status.execution.unwrap_or_default();
    let left = Duration::from_secs(limit_seconds).saturating_sub(Duration::from_millis(past_ms));
    // The pods get a moment more, in which those that finish just in time can report it.
    since_unix_ms.map_or(left.is_zero(), |since| has_come(pass, since + left + ROUNDING))
}

/// Writes the conditions of a Job whose outcome was open before this pass. It gets one of the interim conditions once
/// the outcome is decided. `fatal_failure` is the ending that a single pod has brought about in this pass.
pub fn judge(
    pass: &mut Pass,
    spec: &Spec,
    fatal_failure: Option<Ending>,
    has_none_stopping: bool,
    status: &mut JobStatus,
) {
    let Some(Ending { is_success, reason, message }) = ending(pass, spec, fatal_failure, has_none_stopping, status)
    else {
        let suspended = || Condition::new("Suspended", true, "JobSuspended", "spec.suspend is true");
        status.conditions = Vec::from_iter(spec.job.suspend.then(suspended));
        return;
    };
    let mut interim =
        Condition::new(if is_success { SUCCESS_CRITERIA_MET } else { FAILURE_TARGET }, true, reason, &message);
    interim.last_transition_time = Some(format_time(pass.now()));
    status.conditions = vec![interim];
}

/// Ends a Job whose outcome is decided, when none of its pods can still run. What follows the Job, such as a CronJob's
/// next start, must not overlap with them.
pub fn conclude(now: Timestamp, has_pods_left: bool, status: &mut JobStatus) {
    let Some(interim) = status.decision().cloned() else { return };
    let first = if has_pods_left {
        let message = format!(
            "it ends when its pods have stopped; one whose node does not confirm that is given up {}s \
             after its grace period",
            LONGEST_UNCONFIRMED_STOP.as_secs()
        );
        Condition::new("Waiting", true, "PodsStopping", &message)
    } else {
        let is_success = interim.kind == SUCCESS_CRITERIA_MET;
        status.completion_time = is_success.then(|| format_time(now));
        let mut terminal = interim.clone();
        terminal.kind = if is_success { "Complete" } else { "Failed" }.into();
        terminal.last_transition_time = Some(format_time(now));
        terminal
    };
    status.conditions = vec![first, interim];
}

/// Returns the Job's outcome, if it is decided. As in Kubernetes, a reason to fail comes before the `successPolicy`.
fn ending(
    pass: &mut Pass,
    spec: &Spec,
    fatal_failure: Option<Ending>,
    has_none_stopping: bool,
    status: &JobStatus,
) -> Option<Ending> {
    let failure = |reason, message| Some(Ending::failure(reason, message));
    let success = |reason, message| Some(Ending { is_success: true, reason, message });
    if fatal_failure.is_some() {
        return fatal_failure;
    }
    if status.failed > spec.job.backoff_limit() || restarted_too_often(pass, spec) {
        let message =
            format!("its pods failed more often than the backoffLimit of {} allows", spec.job.backoff_limit());
        return failure("BackoffLimitExceeded", message);
    }
    let failed_indexes = status.failed_indexes.len();
    if let Some(most) = spec.policies.max_failed_indexes.filter(|most| failed_indexes > *most) {
        let message = format!("more of its indexes failed than the maxFailedIndexes of {most} allows");
        return failure("MaxFailedIndexesExceeded", message);
    }
    if failed_indexes > 0 && spec.job.completions().is_some_and(|all| status.finished() >= all) {
        return failure("FailedIndexes", format!("{failed_indexes} of its indexes failed; see status.failedIndexes"));
    }
    let met_rule = spec.policies.success_rules.iter().position(|rule| rule.is_met_by(&status.completed_indexes));
    // A Job without `completions` is complete once a pod has succeeded and none is left. A full pass may have left pods
    // uncounted.
    let is_idle = status.active == 0 && has_none_stopping && !pass.is_full();
    let has_enough =
        spec.job.completions().map_or(status.succeeded > 0 && is_idle, |wanted| status.succeeded >= wanted);
    let deadline = spec.job.active_deadline_seconds.map(Duration::from_secs);
    if let Some((start, allowed)) = status.start_time.as_deref().and_then(parse_time).zip(deadline)
        && !has_enough
        && has_come(pass, after_stated(start, allowed))
    {
        let message = format!("it was active for longer than its activeDeadlineSeconds of {}", allowed.as_secs());
        return failure("DeadlineExceeded", message);
    }
    if let Some(limit) = spec.max_exec_seconds.filter(|limit| !has_enough && has_run_for(pass, *limit, status)) {
        return Some(Ending::overrun("it", limit));
    }
    match met_rule {
        Some(rule) => success("SuccessPolicy", format!("rule {rule} of its successPolicy is met")),
        None if has_enough => success("CompletionsReached", "enough pods have succeeded".into()),
        None => None,
    }
}

/// Whether restarts have reached the `backoffLimit`. With `OnFailure` the agent restarts a container in place, and the
/// pod never fails.
fn restarted_too_often(pass: &Pass, spec: &Spec) -> bool {
    if spec.job.template.restart_policy() != RestartPolicy::OnFailure {
        return false;
    }
    let placed = pass.children().at(Stage::Starting).chain(pass.children().at(Stage::Ready));
    let restarts = placed.filter_map(|pod| pass.cell().object(pod)).map(PodStatus::restarts_of);
    restarts.fold(0, u64::saturating_add) >= spec.job.backoff_limit().max(1)
}
