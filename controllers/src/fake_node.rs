//! Plays the agent of every fake node. Nothing runs.

use std::time::Duration;

use omega_api::status::{condition, items};
use omega_core::{Controller, FAKE_DURATION_ANNOTATION, Object, Pass, Phase, Timestamp, format_time};
use serde_json::{Value, json};

use crate::workload::{ROUNDING, has_come, parse_time};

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
                let status = json!({"phase": "Running", "startTime": format_time(pass.now())});
                pass.set_status(with_readiness(pod, status, pass.now()));
            }
            duration => {
                if let Some(duration) = duration.flatten() {
                    let started = started(pass, has_gates);
                    if has_come(pass, started + duration) {
                        return pass.set_status(json!({"phase": "Succeeded", "startTime": format_time(started)}));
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
    let stated = pod.status().to_value()["startTime"].as_str().and_then(parse_time);
    stated.map_or(written, |stated| written.min(pass.happened_at(stated) + ROUNDING))
}

/// Gives the status of a running pod its `Ready` condition, which is true unless a readiness gate is closed.
fn with_readiness(pod: &Object, mut status: Value, now: Timestamp) -> Value {
    let before = condition(&status, "Ready").cloned().unwrap_or_default();
    let others = items(&status["conditions"]).filter(|it| it["type"] != "Ready").cloned();
    status["conditions"] = [json!({"type": "Ready", "status": "True"})].into_iter().chain(others).collect();
    let mut status = pod.with_readiness_gates(status);
    let ready = &mut status["conditions"][0];
    let since = before.get("lastTransitionTime").filter(|_| before["status"] == ready["status"]);
    ready["lastTransitionTime"] = since.cloned().unwrap_or_else(|| json!(format_time(now)));
    status
}

fn failed(reason: &str, message: &str) -> Value {
    json!({"phase": "Failed", "reason": reason, "message": message})
}

/// A bare number is seconds.
fn parse_duration(text: &str) -> Option<Duration> {
    let seconds = || Duration::try_from_secs_f64(text.parse().ok()?).ok();
    humantime::parse_duration(text).ok().or_else(seconds)
}
