//! Plays the agent of every fake node. Nothing runs.

use std::time::Duration;

use omega_client::{Controller, FAKE_DURATION_ANNOTATION, Object, Pass, Phase, format_time};
use serde_json::{Value, json};

pub struct FakeNode;

impl Controller for FakeNode {
    fn name(&self) -> &str {
        "fake-nodes"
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
        let started = pod.status_stamp().time();
        match pod.annotations().get(FAKE_DURATION_ANNOTATION).map(parse_duration) {
            _ if pod.stop().is_some() => pass.set_status(failed("Terminated", "it was told to stop")),
            Some(None) => {
                let message =
                    format!("the annotation {FAKE_DURATION_ANNOTATION} is not a duration; write it like 30s or 5m");
                pass.set_status(failed("InvalidFakeDuration", &message));
            }
            _ if pod.phase() == Phase::Pending => pass.set_status(json!({
                "phase": "Running",
                "startTime": format_time(pass.now()),
                "conditions": [{"type": "Ready", "status": "True"}],
            })),
            Some(Some(duration)) if started + duration <= pass.now() => {
                pass.set_status(json!({"phase": "Succeeded", "startTime": format_time(started)}));
            }
            Some(Some(duration)) => pass.wake_at(started + duration),
            None => {}
        }
    }
}

fn failed(reason: &str, message: &str) -> Value {
    json!({"phase": "Failed", "reason": reason, "message": message})
}

/// A bare number is seconds.
fn parse_duration(text: &str) -> Option<Duration> {
    let seconds = || Duration::try_from_secs_f64(text.parse().ok()?).ok();
    humantime::parse_duration(text).ok().or_else(seconds)
}
