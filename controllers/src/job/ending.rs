//! Decides whether a Job has ended, and how.

use omega_core::{Pass, Stage, Timestamp, format_time};
use serde::Deserialize;
use serde_json::json;

use super::status::{FAILURE_TARGET, SUCCESS_CRITERIA_MET, Spec, Status};
use super::{LONGEST_UNCONFIRMED_STOP, after_stated};
use crate::workload::{condition, has_come, parse_time};

struct Ending {
    is_success: bool,
    reason: &'static str,
    message: String,
}

/// Writes the conditions of a Job whose outcome was open before this pass. It gets one of the interim conditions once
/// that is decided.
pub fn judge(pass: &mut Pass, spec: &Spec, has_none_stopping: bool, status: &mut Status) {
    let Some(Ending { is_success, reason, message }) = ending(pass, spec, has_none_stopping, status) else {
        let suspended = || condition("Suspended", true, "JobSuspended", "spec.suspend is true");
        status.conditions = Vec::from_iter(spec.suspend.then(suspended));
        return;
    };
    let mut interim = condition(if is_success { SUCCESS_CRITERIA_MET } else { FAILURE_TARGET }, true, reason, &message);
    interim["lastTransitionTime"] = json!(format_time(pass.now()));
    status.conditions = vec![interim];
}

/// Ends a Job whose outcome is decided, when none of its pods can still run. What follows the Job, such as a CronJob's
/// next start, must not overlap with them.
pub fn conclude(now: Timestamp, has_pods_left: bool, status: &mut Status) {
    let Some(interim) = status.decision().cloned() else { return };
    let first = if has_pods_left {
        let message = format!(
            "it ends when its pods have stopped; one whose node does not confirm that is given up {}s after its grace period",
            LONGEST_UNCONFIRMED_STOP.as_secs()
        );
        condition("Waiting", true, "PodsStopping", &message)
    } else {
        let is_success = interim["type"] == SUCCESS_CRITERIA_MET;
        status.completion_time = is_success.then(|| format_time(now));
        let mut terminal = interim.clone();
        terminal["type"] = json!(if is_success { "Complete" } else { "Failed" });
        terminal["lastTransitionTime"] = json!(format_time(now));
        terminal
    };
    status.conditions = vec![first, interim];
}

/// As in Kubernetes, a reason to fail comes before the `successPolicy`.
fn ending(pass: &mut Pass, spec: &Spec, has_none_stopping: bool, status: &Status) -> Option<Ending> {
    let failure = |reason, message| Some(Ending { is_success: false, reason, message });
    let success = |reason, message| Some(Ending { is_success: true, reason, message });
    if let Some(message) = &status.fatal_failure {
        return failure("PodFailurePolicy", message.clone());
    }
    if status.failed > spec.backoff_limit || restarted_too_often(pass, spec) {
        let message = format!("its pods failed more often than the backoffLimit of {} allows", spec.backoff_limit);
        return failure("BackoffLimitExceeded", message);
    }
    let failed_indexes = status.failed_indexes.len();
    if let Some(most) = spec.policies.max_failed_indexes.filter(|most| failed_indexes > *most) {
        let message = format!("more of its indexes failed than the maxFailedIndexes of {most} allows");
        return failure("MaxFailedIndexesExceeded", message);
    }
    if failed_indexes > 0 && spec.completions.is_some_and(|all| status.finished() >= all) {
        return failure("FailedIndexes", format!("{failed_indexes} of its indexes failed; see status.failedIndexes"));
    }
    let met_rule = spec.policies.success_rules.iter().position(|rule| rule.is_met_by(&status.completed_indexes));
    let is_idle = status.active == 0 && has_none_stopping && !pass.is_full();
    let has_enough = spec.completions.map_or(status.succeeded > 0 && is_idle, |wanted| status.succeeded >= wanted);
    if let Some((start, allowed)) = status.start_time.as_deref().and_then(parse_time).zip(spec.deadline)
        && !has_enough
        && has_come(pass, after_stated(start, allowed))
    {
        let message = format!("it was active for longer than its activeDeadlineSeconds of {}", allowed.as_secs());
        return failure("DeadlineExceeded", message);
    }
    match met_rule {
        Some(rule) => success("SuccessPolicy", format!("rule {rule} of its successPolicy is met")),
        None if has_enough => success("CompletionsReached", "enough pods have succeeded".into()),
        None => None,
    }
}

/// With `OnFailure` the agent restarts a container in place, and the pod never fails.
fn restarted_too_often(pass: &Pass, spec: &Spec) -> bool {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Restarts {
        container_statuses: Vec<Restarts>,
        init_container_statuses: Vec<Restarts>,
        restart_count: u64,
    }
    if spec.template["spec"]["restartPolicy"] != "OnFailure" {
        return false;
    }
    let placed = pass.children().at(Stage::Starting).chain(pass.children().at(Stage::Ready));
    let statuses = placed.filter_map(|pod| pass.cell().object(pod)?.status().parse::<Restarts>().ok());
    let containers = statuses.flat_map(|pod| pod.container_statuses.into_iter().chain(pod.init_container_statuses));
    containers.map(|container| container.restart_count).fold(0, u64::saturating_add) >= spec.backoff_limit.max(1)
}
