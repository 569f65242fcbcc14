//! A pod's status, in Kubernetes' shape.
//!
//! Invariant: no status depends on the present time, so a pod in which nothing happens is never written again.

use omega_api::job::DISRUPTION_TARGET;
use omega_api::status::condition;
use serde_json::{Value, json};

use super::restart;
use crate::pod::{Ending, History, LocalPod, RunState, StartBackoff};
use crate::run_folder::{Exit, ExitReason, KILLED_CODE};
use crate::workload::{Container, Role, Workload};

const EVICTED: &str = "Evicted";

/// Whether this status tells of a pod that had to make room, and not of one that was evicted for its own fault.
pub fn is_pressure_eviction(status: &Value) -> bool {
    status["reason"] == EVICTED && condition(status, DISRUPTION_TARGET).is_none()
}

/// Why a pod ended before it had run its course.
#[derive(Clone, Copy)]
pub enum Cause<'a> {
    Ended(&'a Ending),
    Stopped,
    Shutdown,
    RecordLost,
}

impl Cause<'_> {
    fn explain(self, status: &mut Value) {
        let (reason, message) = match self {
            Cause::Ended(Ending::Evicted(why)) => (EVICTED, why.as_str()),
            Cause::Ended(Ending::Overran(why)) => {
                // This is how the controllers know to count the failure and to back off.
                if let Some(conditions) = status["conditions"].as_array_mut() {
                    conditions
                        .push(json!({"type": DISRUPTION_TARGET, "status": "False", "reason": "ExceededResources"}));
                }
                (EVICTED, why.as_str())
            }
            Cause::Ended(Ending::DeadlineExceeded) => {
                ("DeadlineExceeded", "the pod ran for longer than its activeDeadlineSeconds")
            }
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
    let state = held_up(reason, message);
    let containers =
        workload.containers.iter().map(|it| container_status(it, &History::default(), state.clone(), None));
    let mut status = pod_status(workload, "Pending", containers.collect(), Some(("ContainersNotReady", None)));
    (status["reason"], status["message"]) = (reason.into(), message.into());
    status
}

/// A pod that this agent never gave room, and never will.
pub fn abandoned(workload: &Workload, cause: Cause) -> Value {
    let containers = workload.containers.iter().map(|it| container_status(it, &History::default(), never_seen(), None));
    let mut status = pod_status(workload, "Failed", containers.collect(), Some(("PodFailed", None)));
    cause.explain(&mut status);
    status
}

pub fn active(pod: &LocalPod, stopping: bool) -> Value {
    let gate = pod.gate();
    let describe = |(index, (container, history)): (usize, (&Container, &History))| {
        let next = history.current.as_ref().filter(|_| !stopping).and_then(|run| restart::next(container.restart, run));
        let state = match (&history.backoff, next, &history.current) {
            (Some(StartBackoff { waiting_reason, .. }), ..) => held_up(&waiting_reason.reason, &waiting_reason.message),
            _ if history.is_fetching => creating(),
            _ if pod.ran_before_reboot(index) && gate.is_some_and(|gate| gate < index) => initializing(),
            (_, Some(next), _) => {
                let message = format!("back-off {}s restarting container {}", next.back_off.as_secs(), container.name);
                held_up("CrashLoopBackOff", &message)
            }
            (_, _, Some(run)) => {
                return container_status(container, history, run_state(&run.state), history.previous.as_ref());
            }
            _ if gate.is_some_and(|gate| gate < index) => initializing(),
            _ => creating(),
        };
        container_status(container, history, state, history.exit())
    };
    let containers: Vec<Value> = pod.members().enumerate().map(describe).collect();
    let trouble = pod.members().find_map(|(container, history)| {
        history.health()?.trouble.as_ref().map(|trouble| format!("container {}: {trouble}", container.name))
    });
    let unready = match containers.iter().all(|container| container["ready"] == true) {
        _ if stopping => Some(("Stopping", None)),
        true => None,
        false => Some(("ContainersNotReady", trouble)),
    };
    let has_run = pod.members().any(|(container, history)| container.role == Role::Main && history.current.is_some());
    let mut status = pod_status(&pod.record.workload, if has_run { "Running" } else { "Pending" }, containers, unready);
    if let Some(StartBackoff { waiting_reason, .. }) =
        pod.containers.iter().find_map(|history| history.backoff.as_ref())
    {
        status["message"] = waiting_reason.message.as_str().into();
    }
    if let Some(ending) = &pod.record.ending {
        Cause::Ended(ending).explain(&mut status);
    }
    admitted(pod, status)
}

pub fn finished(pod: &LocalPod) -> Value {
    let describe = |(container, history): (&Container, &History)| {
        let state = history.current.as_ref().map_or_else(never_seen, |run| run_state(&run.state));
        container_status(container, history, state, history.previous.as_ref())
    };
    let (record, containers) = (&pod.record, pod.members().map(describe).collect());
    // A sidecar is always stopped in the end, and how it takes that does not matter.
    let mut exits = pod.members().filter(|(it, _)| it.role != Role::Sidecar).filter_map(|(_, history)| history.exit());
    // As in Kubernetes, a pod that the cell stops is judged by its exit codes, and one that the node ends has failed.
    let is_ended_by_node = record.ending.is_some() || record.shut_down;
    if (pod.ran_its_course() && exits.clone().all(Exit::succeeded)) || (!is_ended_by_node && pod.has_exited_cleanly()) {
        return admitted(pod, pod_status(&record.workload, "Succeeded", containers, Some(("PodCompleted", None))));
    }
    let mut status = pod_status(&record.workload, "Failed", containers, Some(("PodFailed", None)));
    if let Some(ending) = &record.ending {
        Cause::Ended(ending).explain(&mut status);
    } else if record.shut_down {
        Cause::Shutdown.explain(&mut status);
    } else if !pod.ran_its_course() || exits.any(|exit| exit.interrupted && exit.message.is_none()) {
        Cause::Stopped.explain(&mut status);
    }
    admitted(pod, status)
}

fn admitted(pod: &LocalPod, mut status: Value) -> Value {
    status["startTime"] = pod.record.admitted_at.to_string().into();
    let identity = &pod.record.workload.identity;
    for (field, address) in [("hostIP", identity.address.clone()), ("podIP", identity.pod_address())] {
        if !address.is_empty() {
            (status[format!("{field}s")], status[field]) = (json!([{"ip": address}]), address.into());
        }
    }
    status
}

/// `unready` is the reason why the pod is not ready, if it is not, with what more there is to say.
fn pod_status(
    workload: &Workload,
    phase: &str,
    mut first: Vec<Value>,
    unready: Option<(&str, Option<String>)>,
) -> Value {
    let conditions = ["Ready", "ContainersReady"].map(|kind| match &unready {
        None => json!({"type": kind, "status": "True"}),
        Some((reason, None)) => json!({"type": kind, "status": "False", "reason": reason}),
        Some((reason, Some(message))) => json!({"type": kind, "status": "False", "reason": reason, "message": message}),
    });
    let main = first.split_off(workload.containers.partition_point(|container| container.role != Role::Main));
    let mut status = json!({"phase": phase, "conditions": conditions, "containerStatuses": main});
    if !first.is_empty() {
        status["initContainerStatuses"] = first.into();
    }
    status
}

fn container_status(container: &Container, history: &History, state: Value, last: Option<&Exit>) -> Value {
    let is_ready = match container.role {
        Role::Init => history.exit().is_some_and(Exit::succeeded),
        Role::Sidecar | Role::Main => history.health().is_some_and(|health| health.ready),
    };
    let mut status = json!({
        "name": container.name,
        "state": state,
        "lastState": last.map_or(json!({}), terminated),
        "restartCount": history.current.as_ref().map_or(0, |run| run.attempt),
        "ready": is_ready,
        "started": history.health().is_some_and(|health| health.started),
    });
    if let Some(image) = history.current.as_ref().and_then(|run| run.image.as_deref()) {
        status["imageID"] = image.into();
    }
    status
}

fn run_state(state: &RunState) -> Value {
    match state {
        RunState::Running { since, health } if health.hooked => json!({"running": {"startedAt": since.to_string()}}),
        RunState::Starting | RunState::Running { .. } => creating(),
        RunState::Ended(exit) => terminated(exit),
    }
}

fn held_up(reason: &str, message: &str) -> Value {
    json!({"waiting": {"reason": reason, "message": message}})
}

fn creating() -> Value {
    json!({"waiting": {"reason": "ContainerCreating"}})
}

fn initializing() -> Value {
    json!({"waiting": {"reason": "PodInitializing"}})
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
