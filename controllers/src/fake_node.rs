//! Acts as the agent of every fake node, by writing its pods' statuses. Nothing runs.

use omega_api::json::items;
use omega_api::model::{Conditions, PodStatus};
use omega_core::{
    Controller, FAKE_DURATION_ANNOTATION, Object, Pass, Phase, Timestamp, format_time, parse_duration, parse_time,
};
use serde_json::{Value, json};

use crate::workload::{ROUNDING, has_come};

const NAME: &str = "fake-nodes";

pub struct FakeNode;

impl Controller for FakeNode {
    fn name(&self) -> &str {
        NAME
    }

    fn handles(&self, object: &Object) -> bool {
        object.placement().is_some() && !object.phase().is_finished()
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let pod = pass.object();
        let node = pod.placement().and_then(|placement| pass.cell().node(placement.node));
        if !node.is_some_and(|node| node.is_fake()) {
            return;
        }
        let has_gates = !pod.template().readiness_gates().is_empty();
        match pod.annotations().get(FAKE_DURATION_ANNOTATION).map(parse_duration) {
            _ if pod.stop().is_some() => pass.set_status(failed("Terminated", "it was told to stop")),
            Some(None) => {
                let message =
                    format!("the annotation {FAKE_DURATION_ANNOTATION} is not a duration; write it like 30s or 5m");
                pass.set_status(failed("InvalidFakeDuration", &message));
            }
            _ if pod.phase() == Phase::Pending => {
                let status = started_status("Running", pass.now());
                pass.set_status(with_readiness(pod, status, pass.now()));
            }
            duration => {
                let duration = duration.flatten();
                if let Some(run_time) = duration.into_iter().chain(pod.template().limit()).min() {
                    let started = started(pass, has_gates);
                    if has_come(pass, started + run_time) {
                        return pass.set_status(ended_status(duration == Some(run_time), started));
                    }
                }
                if has_gates {
                    pass.set_status(with_readiness(pod, pod.status().to_value(), pass.now()));
                }
            }
        }
    }
}

/// Returns when the running pod started. The stamp of its status is exact, unless that has been written again.
fn started(pass: &mut Pass, has_gates: bool) -> Timestamp {
    let pod = pass.object();
    let written = pass.happened_at(pod.status_stamp().time());
    if pod.status_stamp().author().name == NAME && !has_gates {
        return written;
    }
    let stated = PodStatus::of(pod).start_time.as_deref().and_then(parse_time);
    stated.map_or(written, |stated| written.min(pass.happened_at(stated) + ROUNDING))
}

/// Gives the status of a running pod its `Ready` condition, which is true unless a readiness gate is closed.
///
/// It edits the JSON, so that what others have written into the status stays.
fn with_readiness(pod: &Object, mut status: Value, now: Timestamp) -> Value {
    let before = PodStatus::from_json(&status).conditions.of_type("Ready").cloned().unwrap_or_default();
    let others = items(&status["conditions"]).filter(|it| it["type"] != "Ready").cloned();
    status["conditions"] = [json!({"type": "Ready", "status": "True"})].into_iter().chain(others).collect();
    let mut status = pod.with_readiness_gates(status);
    let ready = &mut status["conditions"][0];
    let since = before.last_transition_time.filter(|_| ready["status"] == before.status);
    ready["lastTransitionTime"] = since.unwrap_or_else(|| format_time(now)).into();
    status
}

fn started_status(phase: &str, start: Timestamp) -> Value {
    json!(PodStatus { phase: phase.into(), start_time: Some(format_time(start)), ..PodStatus::default() })
}

/// Returns the status of a pod that has run for its whole duration, or else has reached its limit.
fn ended_status(is_success: bool, start: Timestamp) -> Value {
    if is_success {
        return started_status("Succeeded", start);
    }
    let mut status = failed("DeadlineExceeded", "the pod ran for longer than its activeDeadlineSeconds");
    status["startTime"] = format_time(start).into();
    status
}

fn failed(reason: &str, message: &str) -> Value {
    let (reason, message) = (Some(reason.into()), Some(message.into()));
    json!(PodStatus { phase: "Failed".into(), reason, message, ..PodStatus::default() })
}
