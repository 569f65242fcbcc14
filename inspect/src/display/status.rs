//! Summarises the statuses of pods, nodes and workloads in a word or a line.

use omega_api::model::{CommonStatus, Conditions, ContainerStatus, JobStatus, PodScheduling, PodSpec, PodStatus};
use omega_core::{CellState, Node, Object, Phase};
use serde_json::Value;

use crate::why::Explainer;

/// Returns `Ready` or `NotReady`, with `Fake`, `SchedulingDisabled` and `NoLimits` where they hold.
pub fn node_word(node: &Node, status: &CommonStatus) -> String {
    let words = [
        (true, if node.is_ready() { "Ready" } else { "NotReady" }),
        (node.is_fake(), "Fake"),
        (node.is_cordoned(), "SchedulingDisabled"),
        (status.conditions.of_type("LimitsEnforced").is_some_and(|it| it.is_false()), "NoLimits"),
    ];
    words.into_iter().filter_map(|(holds, word)| holds.then_some(word)).collect::<Vec<_>>().join(",")
}

/// Returns the most telling word for a pod: `OOMKilled` says more than `Failed`.
pub fn pod_word(pod: &Object, status: &PodStatus) -> String {
    let states = || status.container_statuses.iter().map(|container| &container.state);
    let waiting = states().find_map(|state| state.waiting.as_ref()?.reason.as_deref());
    let failure =
        states().find_map(|state| state.terminated.as_ref()?.reason.as_deref().filter(|it| *it != "Completed"));
    match pod.phase() {
        _ if pod.stop().is_some() => "Terminating".into(),
        Phase::Succeeded => "Completed".into(),
        _ if is_gated(pod) => "SchedulingGated".into(),
        _ if let Some(reason) = &status.reason => reason.clone(),
        _ if let Some(word) = init_word(pod, status) => format!("Init:{word}"),
        phase => waiting.or(failure).map_or_else(|| phase.to_string(), String::from),
    }
}

fn is_gated(pod: &Object) -> bool {
    // Most pods have no such field, and are not worth parsing.
    let may_be = pod.is_waiting() && pod.body().json().contains("\"schedulingGates\"");
    may_be && !PodScheduling::of(pod).scheduling_gates.is_empty()
}

/// Whether the pod has got past its init containers. A sidecar that fails later does not undo that.
fn is_initialized(status: &PodStatus) -> bool {
    let has_run =
        |it: &ContainerStatus| it.state.running.is_some() || it.state.terminated.is_some() || it.restart_count > 0;
    match status.conditions.of_type("Initialized") {
        Some(condition) => condition.is_true(),
        None => status.container_statuses.iter().any(has_run),
    }
}

/// Returns what is wrong with the init container that the pod waits for, or else how many are done: `1/2`.
fn init_word(pod: &Object, status: &PodStatus) -> Option<String> {
    let statuses = &status.init_container_statuses;
    if statuses.is_empty() || is_initialized(status) {
        return None;
    }
    let spec = PodSpec::of(pod);
    let is_started_sidecar =
        |it: &ContainerStatus| it.started && spec.sidecars().any(|sidecar| sidecar.name == it.name);
    let done = statuses.iter().position(|it| !it.has_succeeded() && !is_started_sidecar(it))?;
    let state = &statuses[done].state;
    let ended = state.terminated.as_ref();
    let reason = ended.and_then(|it| it.reason.as_deref()).or_else(|| state.waiting.as_ref()?.reason.as_deref());
    Some(match (reason.filter(|it| *it != "PodInitializing"), ended.and_then(|it| it.exit_code)) {
        (Some(reason), _) => reason.into(),
        (None, Some(code)) => format!("ExitCode:{code}"),
        (None, None) => format!("{done}/{}", spec.init_containers.len()),
    })
}

/// Returns how many of the pod's containers and sidecars are ready, as `1/2`.
pub fn readiness(pod: &Object, status: &PodStatus) -> String {
    let spec = PodSpec::of(pod);
    let total = spec.long_running_containers().count();
    let statuses = spec.long_running_containers().filter_map(|container| status.container(&container.name));
    let ready = if pod.is_ready() { total } else { statuses.filter(|container| container.ready).count() };
    format!("{ready}/{total}")
}

/// Counts a pod's restarts. Those of an init container that has succeeded stop counting once the pod is past it.
pub fn restarts(status: &PodStatus) -> u64 {
    let is_past = is_initialized(status);
    let init = status.init_container_statuses.iter().filter(|it| !(is_past && it.has_succeeded()));
    status.container_statuses.iter().chain(init).map(|it| it.restart_count).fold(0, u64::saturating_add)
}

/// Returns `Bound`, `Pending` or `Terminating` for a PersistentVolumeClaim. Only the binding in its status is read,
/// since only that is the cell's own.
pub fn claim_word(claim: &Object, status: &Value) -> &'static str {
    match status["node"].as_str() {
        _ if claim.stop().is_some() => "Terminating",
        Some(node) if !node.is_empty() => "Bound",
        _ if claim.volume_source().is_some() => "Bound",
        _ => "Pending",
    }
}

pub fn job_word(status: &JobStatus) -> String {
    match status.conditions.job_ending() {
        Some(ending) => ending.kind.clone(),
        None => ["Suspended", "Blocked", "Waiting"]
            .into_iter()
            .find(|it| status.conditions.holds(it))
            .unwrap_or("Running")
            .into(),
    }
}

/// Describes a pod's state and its cause, like `is Pending: the cell has no nodes`.
pub fn pod_status_text(pod: &Object, cell: &CellState) -> String {
    let status = PodStatus::of(pod);
    let node = pod.placement().map(|placement| format!(" on {}", placement.node_name)).unwrap_or_default();
    let waiting = Explainer::new(cell).waiting(pod.uid()).map(|waiting| waiting.to_string());
    let why = waiting.or_else(|| status.message.clone());
    format!("is {}{node}{}", pod_word(pod, &status), why.map(|why| format!(": {why}")).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use omega_core::testing::TestCell;
    use serde_json::json;

    use super::*;

    #[test]
    fn tells_of_init_containers_as_kubectl_does() {
        let mut cell = TestCell::new();
        let pod = cell
            .apply(
                "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: main, image: i}],
                  initContainers: [{name: side, image: i, restartPolicy: Always}, {name: prepare, image: i}]}}",
            )
            .pod("p");
        let container = |name: &str, word: &str| {
            let state = match word {
                "runs" => json!({"running": {}}),
                "done" => json!({"terminated": {"exitCode": 0, "reason": "Completed"}}),
                "Error" => json!({"terminated": {"exitCode": 1, "reason": word}}),
                "ended" => json!({"terminated": {"exitCode": 7}}),
                "waits" => json!({"waiting": {"reason": "PodInitializing"}}),
                _ => json!({"waiting": {"reason": word}}),
            };
            let (runs, restarts) = (word == "runs", u8::from(name == "prepare"));
            json!({"name": name, "state": state, "started": runs, "ready": runs, "restartCount": restarts})
        };
        for ([side, prepare, main], expected) in [
            (["waits", "waits", "waits"], "0/2 Init:0/2 1"),
            (["ErrImagePull", "waits", "waits"], "0/2 Init:ErrImagePull 1"),
            (["runs", "runs", "waits"], "1/2 Init:1/2 1"),
            (["runs", "Error", "waits"], "1/2 Init:Error 1"),
            (["runs", "ended", "waits"], "1/2 Init:ExitCode:7 1"),
            (["runs", "CrashLoopBackOff", "waits"], "1/2 Init:CrashLoopBackOff 1"),
            (["runs", "done", "waits"], "1/2 PodInitializing 1"),
            (["CrashLoopBackOff", "done", "runs"], "1/2 Pending 0"),
        ] {
            let init = [container("side", side), container("prepare", prepare)];
            let status = json!({"initContainerStatuses": init, "containerStatuses": [container("main", main)]});
            let status = PodStatus::from_json(&status);
            let ready = readiness(&pod, &status);
            assert_eq!(format!("{ready} {} {}", pod_word(&pod, &status), restarts(&status)), expected);
        }
    }
}
