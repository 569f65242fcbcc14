//! Runs a Job's pods until enough have succeeded or too many have failed.
//!
//! Invariant: each pod is counted once, into the Job's status, and cannot be removed before that. So the counts never
//! fall, whoever deletes finished pods.

mod cycles;
mod ending;
mod gang;
mod pods;
mod queueing;
mod status;
mod wave;
mod workflow;

use std::time::Duration;

use omega_api::kinds::JOB;
use omega_api::model::JobStatus;
use omega_core::{CellState, Controller, Delta, Object, Pass, Stage, StopReason, Uid, format_time};
use serde_json::json;

use self::gang::Gangs;
use self::queueing::Queueing;
use self::status::{Counter, Spec, correct_times, ended_at};
use self::workflow::Workflows;
use crate::workload::{active_count, after_stated, blocked, has_come, has_passed, is_deleted};

/// A pod whose node has not confirmed its stop this long after its grace period is taken for lost.
const LONGEST_UNCONFIRMED_STOP: Duration = Duration::from_secs(300);
/// The value of `managedBy` that stands for this controller.
const BUILT_IN: &str = "kubernetes.io/job-controller";

#[derive(Default)]
pub struct Job {
    workflows: Workflows,
    gangs: Gangs,
    queueing: Queueing,
}

impl Controller for Job {
    fn name(&self) -> &str {
        "job-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        object.key().kind == JOB
    }

    fn affected_by(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        let mut affected =
            if self.handles(delta.object()) { self.workflows.notice(delta, cell) } else { self.gangs.notice(delta) };
        affected.extend(self.queueing.notice(delta));
        affected
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        if is_deleted(pass.object()) {
            return;
        }
        let (job, cell) = (pass.object(), pass.cell());
        let (spec, mut status) = (Spec::of(cell, job), JobStatus::of(job));
        let end = ended_at(&status).map(|end| pass.happened_at(end));
        let time_to_live = spec.job.ttl_seconds_after_finished.map(Duration::from_secs);
        // An expired Job stays until the Jobs that come after it have recorded its success, or they would wait for
        // ever.
        if let Some(expiry) = end.zip(time_to_live).map(|(end, time)| after_stated(end, time))
            && has_come(pass, expiry)
            && !(status.has("Complete") && self.workflows.keeps(job, cell))
        {
            pass.delete(job.uid());
            return;
        }
        // A Job that has begun here ends here, since nobody else would count its pods.
        let is_ours = spec.job.managed_by.as_deref().is_none_or(|controller| controller == BUILT_IN)
            || job.status_stamp().author().name == self.name();
        if !is_ours || self.queueing.resume(pass, &spec) {
            return;
        }
        correct_times(&mut status, pass.now());
        let (mut counter, mut ended) = (Counter::new(&spec, pass.now()), Vec::new());
        for pod in pass.children().at(Stage::Uncounted).filter_map(|pod| cell.object(pod)) {
            if !pass.count(pod.uid()) {
                break;
            }
            counter.count(&mut status, pod);
            ended.push(pod);
        }
        let stopping = still_stopping(pass, &spec, &mut counter, &mut status);
        (status.active, status.ready) = (active_count(pass.children()), pass.children().count(Stage::Ready) as u64);
        let obstacle = if status.has_begun() { None } else { self.workflows.hold_back(job, cell, &mut status) };
        if let Some(obstacle) = obstacle {
            status.conditions = vec![obstacle];
            return pass.set_status(json!(status));
        }
        let earlier_conditions = status.conditions.clone();
        if !status.is_decided() {
            ending::time_execution(pass, &spec, &mut status);
            // As in Kubernetes, the deadline starts anew when a Job is resumed.
            let start = status.start_time.take().unwrap_or_else(|| format_time(pass.now()));
            status.start_time = (!spec.job.suspend).then_some(start);
            ending::judge(pass, &spec, counter.fatal_failure, stopping.is_empty(), &mut status);
        }
        if !status.is_over() {
            let has_pods_left = status.active > 0 || !stopping.is_empty() || pass.is_full();
            ending::conclude(pass.now(), has_pods_left, &mut status);
        }
        gang::free_room_of_failed(pass, &ended, &status);
        if status.is_decided() || spec.job.suspend {
            pods::stop(pass, status.active, &mut status);
        } else if let Some(invalid) = &spec.policy_fault {
            status.conditions.push(blocked("InvalidSpec", &invalid.to_string()));
        } else {
            let awaited = if spec.policies.replaces_terminating { &[] } else { &stopping[..] };
            let wanted = pods::keep(pass, &spec, awaited, &mut status);
            let repair = self.gangs.review(pass, &spec, &status, wanted, &earlier_conditions);
            status.conditions.extend(repair);
        }
        pass.set_status(json!(status));
    }
}

/// Returns the stopping pods whose nodes will still report. It counts the others at once, and under the
/// `podReplacementPolicy` of `TerminatingOrFailed` all of them.
fn still_stopping<'a>(
    pass: &mut Pass<'a>,
    spec: &Spec,
    counter: &mut Counter,
    status: &mut JobStatus,
) -> Vec<&'a Object> {
    let (cell, mut awaited) = (pass.cell(), Vec::new());
    for pod in pass.children().at(Stage::Stopping).filter_map(|pod| cell.object(pod)) {
        let is_lost = pod.stop().is_some_and(|stop| {
            stop.reason == StopReason::Lost
                || has_passed(pass, stop.stamp.time(), stop.grace + LONGEST_UNCONFIRMED_STOP)
        });
        if !is_lost {
            awaited.push(pod);
        }
        if (is_lost || spec.policies.replaces_terminating) && pod.is_uncounted() && pass.count(pod.uid()) {
            pass.rely_on_status(pod);
            counter.count_failure(status, pod, is_lost);
        }
    }
    awaited
}
