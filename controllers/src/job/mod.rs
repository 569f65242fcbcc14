//! Runs a Job's pods until enough have succeeded or too many have failed.
//!
//! Invariant: each pod is counted once, into the Job's status, and cannot be removed before that. So the counts never
//! fall, whoever deletes finished pods.

mod indexes;
mod pods;
mod status;
mod wave;
mod workflow;

use std::time::Duration;

use omega_client::{CellState, Controller, Delta, Object, Pass, Stage, StopReason, Timestamp, Uid, format_time};
use serde::Deserialize;
use serde_json::json;

use self::status::{Spec, Status};
use self::workflow::Followers;
use crate::workload::{active_count, condition, has_come, parse_time};

/// A pod whose node has not confirmed its stop this long after its grace period is taken for lost.
const LONGEST_UNCONFIRMED_STOP: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Job(Followers);

impl Controller for Job {
    fn name(&self) -> &str {
        "job-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        object.key().kind == "Job"
    }

    fn affected_by(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        if self.handles(delta.object()) { self.0.notice(delta, cell) } else { Vec::new() }
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let (job, cell) = (pass.object(), pass.cell());
        let (spec, mut status) = (Spec::of(job), Status::of(job));
        if let Some(expiry) = status.ended_at().zip(spec.time_to_live).map(|(end, time)| after_stated(end, time))
            && has_come(pass, expiry)
            && !(status.has("Complete") && self.0.await_word_of(job, cell))
        {
            pass.delete(job.uid());
            return;
        }
        for pod in pass.children().at(Stage::Uncounted).filter_map(|pod| cell.object(pod)) {
            if !pass.count(pod.uid()) {
                break;
            }
            status.count(&spec, pod, pass.now());
        }
        let stopping = still_stopping(pass);
        (status.active, status.ready) = (active_count(pass.children()), pass.children().count(Stage::Ready) as u64);
        let hindrance = if status.has_begun() { None } else { workflow::hold_back(job, cell, &mut status) };
        if let Some(hindrance) = hindrance {
            status.conditions = vec![hindrance];
            return pass.set_status(json!(status));
        }
        if !status.is_over() {
            // As in Kubernetes, the deadline starts anew when a Job is resumed.
            let start = status.start_time.take().unwrap_or_else(|| format_time(pass.now()));
            status.start_time = (!spec.suspend).then_some(start);
            judge(pass, &spec, stopping.is_empty(), &mut status);
        }
        if status.is_over() || spec.suspend {
            pods::stop(pass, status.active, &mut status);
        } else {
            pods::keep(pass, &spec, &stopping, &mut status);
        }
        pass.set_status(json!(status));
    }
}

/// A status states whole seconds, so the true time may be up to one later. Nothing must come early for that.
fn after_stated(time: Timestamp, duration: Duration) -> Timestamp {
    if duration.is_zero() { time } else { time + duration + Duration::from_millis(999) }
}

/// Writes off the pods whose nodes will not report, as neither a success nor a failure, and gives the others.
fn still_stopping<'a>(pass: &mut Pass<'a>) -> Vec<&'a Object> {
    let (cell, mut awaited) = (pass.cell(), Vec::new());
    for pod in pass.children().at(Stage::Stopping).filter_map(|pod| cell.object(pod)) {
        let is_lost = pod.stop().is_some_and(|stop| {
            stop.reason == StopReason::Lost || has_come(pass, stop.stamp.time() + stop.grace + LONGEST_UNCONFIRMED_STOP)
        });
        if !is_lost {
            awaited.push(pod);
        } else if pod.is_uncounted() && pass.count(pod.uid()) {
            pass.rely_on_status(pod);
        }
    }
    awaited
}

fn judge(pass: &mut Pass, spec: &Spec, has_none_stopping: bool, status: &mut Status) {
    let is_idle = status.active == 0 && has_none_stopping && !pass.is_full();
    let has_enough = spec.completions.map_or(status.succeeded > 0 && is_idle, |wanted| status.succeeded >= wanted);
    let deadline = status.start_time.as_deref().and_then(parse_time).zip(spec.deadline);
    let mut ending = if status.failed > spec.backoff_limit || restarted_too_often(pass, spec) {
        let message = format!("its pods failed more often than the backoffLimit of {} allows", spec.backoff_limit);
        condition("Failed", true, "BackoffLimitExceeded", &message)
    } else if has_enough {
        status.completion_time = Some(format_time(pass.now()));
        condition("Complete", true, "CompletionsReached", "enough pods have succeeded")
    } else if let Some((_, allowed)) =
        deadline.filter(|(start, allowed)| has_come(pass, after_stated(*start, *allowed)))
    {
        let message = format!("it was active for longer than its activeDeadlineSeconds of {}", allowed.as_secs());
        condition("Failed", true, "DeadlineExceeded", &message)
    } else {
        let suspended = || condition("Suspended", true, "JobSuspended", "spec.suspend is true");
        status.conditions = Vec::from_iter(spec.suspend.then(suspended));
        return;
    };
    ending["lastTransitionTime"] = json!(format_time(pass.now()));
    status.conditions = vec![ending];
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
