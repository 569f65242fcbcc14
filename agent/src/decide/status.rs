//! A pod's status, in Kubernetes' shape.
//!
//! Invariant: no status depends on the present time, so a pod in which nothing happens is never written again.

use omega_api::job::DISRUPTION_TARGET;
use omega_api::model::{
    Condition, Conditions, ContainerRole, ContainerState, ContainerStatus, IpEntry, PodStatus, Running, Terminated,
    Waiting,
};
use omega_api::text::plain;
use omega_api::workload::ROOM_NOT_FREED;
use serde_json::{Value, json};

use super::restart;
use crate::pod::{Ending, History, LocalPod, RunState, StartBackoff};
use crate::run_folder::{Exit, ExitReason, KILLED_CODE};
use crate::workload::{Container, Workload};

const EVICTED: &str = "Evicted";

/// Whether the status is that of a pod that was evicted to relieve the node, and not for its own fault.
pub fn is_pressure_eviction(status: &Value) -> bool {
    let status = PodStatus::from_json(status);
    status.reason.as_deref() == Some(EVICTED) && status.conditions.of_type(DISRUPTION_TARGET).is_none()
}

/// Why a pod ended before its containers had finished by themselves.
#[derive(Clone, Copy)]
pub enum Cause<'a> {
    Ended(&'a Ending),
    Stopped,
    Shutdown,
    RecordLost,
    RoomNotFreed,
}

impl Cause<'_> {
    fn explain(self, status: &mut PodStatus) {
        let (reason, message) = match self {
            Cause::Ended(Ending::Evicted(why)) => (EVICTED, why.as_str()),
            Cause::Ended(Ending::Overran(why)) => {
                // This is how the controllers know to count the failure and to back off.
                status.conditions.push(Condition::new(DISRUPTION_TARGET, false, "ExceededResources", ""));
                (EVICTED, why.as_str())
            }
            Cause::Ended(Ending::DeadlineExceeded) => {
                ("DeadlineExceeded", "the pod ran for longer than its activeDeadlineSeconds")
            }
            Cause::Stopped => ("Stopped", "the pod was deleted or evicted"),
            Cause::Shutdown => ("NodeShutdown", "the node's agent shut down and stopped its pods"),
            Cause::RoomNotFreed => {
                (ROOM_NOT_FREED, "the pod never started, since a pod that cannot be killed keeps its room on the node")
            }
            Cause::RecordLost => (
                "ContainerStatusUnknown",
                "the pod was started, but the agent's data folder has no record of it, and a pod never runs twice",
            ),
        };
        status.reason = Some(reason.into());
        status.message = Some(message.into());
    }
}

/// Returns the status of a pod that has not been admitted yet.
pub fn waiting(workload: &Workload, reason: &str, message: &str) -> Value {
    let state = held_up(reason, message);
    let containers =
        workload.containers.iter().map(|it| container_status(it, &History::default(), state.clone(), None));
    let mut status = pod_status(workload, "Pending", containers.collect(), Some(("ContainersNotReady", None)));
    status.reason = Some(reason.into());
    status.message = Some(message.into());
    json!(status)
}

/// Returns the status of a pod that this agent never admitted, and never will.
pub fn abandoned(workload: &Workload, cause: Cause) -> Value {
    let containers = workload.containers.iter().map(|it| container_status(it, &History::default(), never_seen(), None));
    let mut status = pod_status(workload, "Failed", containers.collect(), Some(("PodFailed", None)));
    cause.explain(&mut status);
    json!(status)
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
    let containers: Vec<ContainerStatus> = pod.members().enumerate().map(describe).collect();
    let trouble = pod.members().find_map(|(container, history)| {
        history.health()?.trouble.as_ref().map(|trouble| format!("container {}: {trouble}", container.name))
    });
    let unready = match containers.iter().all(|container| container.ready) {
        _ if stopping => Some(("Stopping", None)),
        true => None,
        false => Some(("ContainersNotReady", trouble)),
    };
    let has_run =
        pod.members().any(|(container, history)| container.role == ContainerRole::Main && history.current.is_some());
    let mut status = pod_status(&pod.record.workload, if has_run { "Running" } else { "Pending" }, containers, unready);
    if let Some(StartBackoff { waiting_reason, .. }) =
        pod.containers.iter().find_map(|history| history.backoff.as_ref())
    {
        status.message = Some(waiting_reason.message.clone());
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
    // A sidecar is always stopped in the end, so its exit code does not matter.
    let mut exits =
        pod.members().filter(|(it, _)| it.role != ContainerRole::Sidecar).filter_map(|(_, history)| history.exit());
    // As in Kubernetes, a pod that the cell stops is judged by its exit codes, and one that the node ends has failed.
    let is_ended_by_node = record.ending.is_some() || record.shut_down;
    if (pod.has_run_to_completion() && exits.clone().all(Exit::succeeded))
        || (!is_ended_by_node && pod.has_exited_cleanly())
    {
        return admitted(pod, pod_status(&record.workload, "Succeeded", containers, Some(("PodCompleted", None))));
    }
    let mut status = pod_status(&record.workload, "Failed", containers, Some(("PodFailed", None)));
    if let Some(ending) = &record.ending {
        Cause::Ended(ending).explain(&mut status);
    } else if record.shut_down {
        Cause::Shutdown.explain(&mut status);
    } else if !pod.has_run_to_completion() || exits.any(|exit| exit.interrupted && exit.message.is_none()) {
        Cause::Stopped.explain(&mut status);
    }
    admitted(pod, status)
}

/// Adds the start time and the addresses to the status of an admitted pod.
fn admitted(pod: &LocalPod, mut status: PodStatus) -> Value {
    let identity = &pod.record.workload.identity;
    let known = |address: String| Some(address).filter(|address| !address.is_empty());
    let as_list = |address: &Option<String>| address.iter().map(|ip| IpEntry { ip: ip.clone() }).collect();
    status.start_time = Some(pod.record.admitted_at.to_string());
    status.host_ip = known(identity.address.clone());
    status.host_ips = as_list(&status.host_ip);
    status.pod_ip = known(identity.pod_address());
    status.pod_ips = as_list(&status.pod_ip);
    json!(status)
}

/// Builds a pod's status. If the pod is not ready, `unready` has the reason and an optional message.
fn pod_status(
    workload: &Workload,
    phase: &str,
    mut containers: Vec<ContainerStatus>,
    unready: Option<(&str, Option<String>)>,
) -> PodStatus {
    let conditions = ["Ready", "ContainersReady"].map(|kind| match &unready {
        None => Condition::new(kind, true, "", ""),
        Some((reason, message)) => Condition::new(kind, false, reason, message.as_deref().unwrap_or_default()),
    });
    let first_main = workload.containers.partition_point(|container| container.role != ContainerRole::Main);
    let main = containers.split_off(first_main);
    PodStatus {
        phase: phase.into(),
        conditions: conditions.into(),
        container_statuses: main,
        init_container_statuses: containers,
        ..PodStatus::default()
    }
}

fn container_status(
    container: &Container,
    history: &History,
    state: ContainerState,
    last: Option<&Exit>,
) -> ContainerStatus {
    let ready = match container.role {
        ContainerRole::Init => history.exit().is_some_and(Exit::succeeded),
        ContainerRole::Sidecar | ContainerRole::Main => history.health().is_some_and(|health| health.ready),
    };
    ContainerStatus {
        name: container.name.clone(),
        state,
        last_state: last.map(terminated).unwrap_or_default(),
        restart_count: history.current.as_ref().map_or(0, |run| run.attempt),
        ready,
        started: history.health().is_some_and(|health| health.started),
        image_id: history.current.as_ref().and_then(|run| run.image.clone()),
    }
}

fn run_state(state: &RunState) -> ContainerState {
    match state {
        RunState::Running { since, health } if health.hooked => {
            let running = Running { started_at: Some(since.to_string()) };
            ContainerState { running: Some(running), ..ContainerState::default() }
        }
        RunState::Starting | RunState::Running { .. } => creating(),
        RunState::Ended(exit) => terminated(exit),
    }
}

fn waiting_state(reason: &str, message: Option<&str>) -> ContainerState {
    let waiting = Waiting { reason: Some(reason.into()), message: message.map(String::from) };
    ContainerState { waiting: Some(waiting), ..ContainerState::default() }
}

fn held_up(reason: &str, message: &str) -> ContainerState {
    waiting_state(reason, Some(message))
}

fn creating() -> ContainerState {
    waiting_state("ContainerCreating", None)
}

fn initializing() -> ContainerState {
    waiting_state("PodInitializing", None)
}

fn never_seen() -> ContainerState {
    let ended = Terminated {
        exit_code: Some(KILLED_CODE.into()),
        reason: Some(plain(&json!(ExitReason::Unknown))),
        ..Terminated::default()
    };
    ContainerState { terminated: Some(ended), ..ContainerState::default() }
}

fn terminated(exit: &Exit) -> ContainerState {
    let ended = Terminated {
        exit_code: Some(exit.code.into()),
        reason: Some(plain(&json!(exit.reason))),
        message: exit.message.clone(),
        started_at: Some(exit.started_at.to_string()),
        finished_at: Some(exit.finished_at.to_string()),
    };
    ContainerState { terminated: Some(ended), ..ContainerState::default() }
}
