//! A pod's status, in Kubernetes' shape.
//!
//! Invariant: no status depends on the present time, so a pod in which nothing happens is never written again.

use serde_json::{Value, json};

use super::restart;
use crate::pod::{History, LocalPod, RunState};
use crate::run_folder::{Exit, ExitReason, KILLED_CODE};
use crate::workload::{Container, Workload};

/// Why a pod ended before it had run its course.
#[derive(Clone, Copy)]
pub enum Cause {
    Stopped,
    Shutdown,
    RecordLost,
}

impl Cause {
    fn explain(self, status: &mut Value) {
        let (reason, message) = match self {
            Cause::Stopped => ("Stopped", "the pod was deleted or evicted"),
            Cause::Shutdown => ("NodeShutdown", "the node's agent shut down and stopped its pods"),
            Cause::RecordLost => (
                "ContainerStatusUnknown",
                "the pod was started, but the agent's data folder has no record of it, and a pod never runs twice",
            ),
        };
        (status["reason"], status["message"]) = (reason.into(), message.into());
    }
}

/// A pod that has not been given room.
pub fn waiting(workload: &Workload, reason: &str, message: &str) -> Value {
    let state = json!({"waiting": {"reason": reason, "message": message}});
    let containers = workload.containers.iter().map(|container| container_status(container, state.clone(), None, 0));
    let mut status = pod_status("Pending", containers.collect(), Some("ContainersNotReady"));
    (status["reason"], status["message"]) = (reason.into(), message.into());
    status
}

/// A pod that this agent never gave room, and never will.
pub fn abandoned(workload: &Workload, cause: Cause) -> Value {
    let containers = workload.containers.iter().map(|container| container_status(container, never_seen(), None, 0));
    let mut status = pod_status("Failed", containers.collect(), Some("PodFailed"));
    cause.explain(&mut status);
    status
}

pub fn active(pod: &LocalPod, stopping: bool) -> Value {
    let workload = &pod.record.workload;
    let describe = |(container, history): (&Container, &History)| {
        let Some(run) = &history.current else { return container_status(container, creating(), None, 0) };
        match restart::next(workload.restart, run).filter(|_| !stopping) {
            Some(next) => {
                let message = format!("back-off {}s restarting container {}", next.back_off.as_secs(), container.name);
                let state = json!({"waiting": {"reason": "CrashLoopBackOff", "message": message}});
                container_status(container, state, run.exit(), run.attempt)
            }
            None => container_status(container, run_state(&run.state), history.previous.as_ref(), run.attempt),
        }
    };
    let containers: Vec<Value> = workload.containers.iter().zip(&pod.containers).map(describe).collect();
    let unready = match containers.iter().all(|container| container["ready"] == true) {
        _ if stopping => Some("Stopping"),
        true => None,
        false => Some("ContainersNotReady"),
    };
    let mut status = pod_status(if pod.runs().next().is_some() { "Running" } else { "Pending" }, containers, unready);
    status["startTime"] = pod.record.admitted_at.to_string().into();
    status
}

pub fn finished(pod: &LocalPod) -> Value {
    let describe = |(container, history): (&Container, &History)| match &history.current {
        Some(run) => container_status(container, run_state(&run.state), history.previous.as_ref(), run.attempt),
        None => container_status(container, never_seen(), None, 0),
    };
    let containers = pod.record.workload.containers.iter().zip(&pod.containers).map(describe).collect();
    let exits = || pod.containers.iter().filter_map(History::exit);
    let mut status = if pod.ran_its_course() && exits().all(Exit::succeeded) {
        pod_status("Succeeded", containers, Some("PodCompleted"))
    } else {
        let mut status = pod_status("Failed", containers, Some("PodFailed"));
        if pod.record.shut_down {
            Cause::Shutdown.explain(&mut status);
        } else if !pod.ran_its_course() || exits().any(|exit| exit.interrupted) {
            Cause::Stopped.explain(&mut status);
        }
        status
    };
    status["startTime"] = pod.record.admitted_at.to_string().into();
    status
}

/// `unready` is the reason why the pod is not ready, if it is not.
fn pod_status(phase: &str, containers: Vec<Value>, unready: Option<&str>) -> Value {
    let conditions = ["Ready", "ContainersReady"].map(|kind| match unready {
        None => json!({"type": kind, "status": "True"}),
        Some(reason) => json!({"type": kind, "status": "False", "reason": reason}),
    });
    json!({"phase": phase, "conditions": conditions, "containerStatuses": containers})
}

fn container_status(container: &Container, state: Value, last: Option<&Exit>, restarts: u64) -> Value {
    let running = state.get("running").is_some();
    json!({
        "name": container.name,
        "state": state,
        "lastState": last.map_or(json!({}), terminated),
        "restartCount": restarts,
        "ready": running,
        "started": running,
    })
}

fn run_state(state: &RunState) -> Value {
    match state {
        RunState::Starting => creating(),
        RunState::Running { since } => json!({"running": {"startedAt": since.to_string()}}),
        RunState::Ended(exit) => terminated(exit),
    }
}

fn creating() -> Value {
    json!({"waiting": {"reason": "ContainerCreating"}})
}

fn never_seen() -> Value {
    json!({"terminated": {"exitCode": KILLED_CODE, "reason": ExitReason::Unknown}})
}

fn terminated(exit: &Exit) -> Value {
    let mut details = json!({
        "exitCode": exit.code,
        "reason": exit.reason,
        "startedAt": exit.started_at.to_string(),
        "finishedAt": exit.finished_at.to_string(),
    });
    if let Some(message) = &exit.message {
        details["message"] = message.as_str().into();
    }
    json!({"terminated": details})
}
