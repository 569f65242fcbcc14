//! What the statuses of pods, nodes and workloads come to, in a word or a line.

use omega_api::status::{condition, container_status, holds, items, job_ending};
use omega_api::text::plain;
use omega_core::{CellState, Node, Object, Phase};
use serde_json::Value;

use crate::why::Explainer;

/// `Ready`, `NotReady`, with `Fake`, `SchedulingDisabled` and `NoLimits` where they hold.
pub fn node_word(node: &Node, status: &Value) -> String {
    let words = [
        (true, if node.is_ready() { "Ready" } else { "NotReady" }),
        (node.is_fake(), "Fake"),
        (node.is_cordoned(), "SchedulingDisabled"),
        (condition(status, "LimitsEnforced").is_some_and(|it| it["status"] == "False"), "NoLimits"),
    ];
    words.into_iter().filter_map(|(holds, word)| holds.then_some(word)).collect::<Vec<_>>().join(",")
}

/// The most telling word for a pod: `OOMKilled` says more than `Failed`.
pub fn pod_word(pod: &Object, status: &Value) -> String {
    let states = || items(&status["containerStatuses"]).map(|container| &container["state"]);
    let waiting = states().find_map(|state| state["waiting"]["reason"].as_str());
    let failure = states().find_map(|state| state["terminated"]["reason"].as_str().filter(|it| *it != "Completed"));
    match pod.phase() {
        _ if pod.stop().is_some() => "Terminating".into(),
        Phase::Succeeded => "Completed".into(),
        _ if is_gated(pod) => "SchedulingGated".into(),
        _ if let Some(reason) = status["reason"].as_str() => reason.into(),
        _ if let Some(word) = init_word(pod, status) => format!("Init:{word}"),
        phase => waiting.or(failure).map_or_else(|| phase.to_string(), String::from),
    }
}

fn is_gated(pod: &Object) -> bool {
    // Most pods have no such field, and are not worth parsing.
    let may_be = pod.is_waiting() && pod.body().json().contains("\"schedulingGates\"");
    may_be && items(&pod.body().to_value()["spec"]["schedulingGates"]).next().is_some()
}

/// Whether the pod has got past its init containers. A sidecar that fails later does not undo that.
fn is_initialized(status: &Value) -> bool {
    let has_run = |it: &Value| ["running", "terminated"].iter().any(|state| it["state"].get(state).is_some());
    match condition(status, "Initialized") {
        Some(condition) => condition["status"] == "True",
        None => items(&status["containerStatuses"]).any(|it| has_run(it) || it["restartCount"].as_u64() > Some(0)),
    }
}

fn has_succeeded(container: &Value) -> bool {
    container["state"]["terminated"]["exitCode"] == 0
}

/// The init containers of a pod's spec that run beside its containers.
fn sidecars(spec: &Value) -> impl Iterator<Item = &Value> {
    items(&spec["initContainers"]).filter(|container| container["restartPolicy"] == "Always")
}

/// What is wrong with the init container that the pod waits for, or else how many are done: `1/2`.
fn init_word(pod: &Object, status: &Value) -> Option<String> {
    let statuses = status["initContainerStatuses"].as_array().filter(|_| !is_initialized(status))?;
    let spec = &pod.body().to_value()["spec"];
    let has_started = |it: &Value| it["started"] == true && sidecars(spec).any(|own| own["name"] == it["name"]);
    let done = statuses.iter().position(|it| !has_succeeded(it) && !has_started(it))?;
    let state = &statuses[done]["state"];
    let reason = ["terminated", "waiting"].iter().find_map(|it| state[it]["reason"].as_str());
    Some(match (reason.filter(|it| *it != "PodInitializing"), state.get("terminated")) {
        (Some(reason), _) => reason.into(),
        (None, Some(ended)) => format!("ExitCode:{}", ended["exitCode"]),
        (None, None) => format!("{done}/{}", items(&spec["initContainers"]).count()),
    })
}

/// `1/2`: how many of the pod's containers and sidecars are ready.
pub fn readiness(pod: &Object, spec: &Value, status: &Value) -> String {
    let lasting = || items(&spec["containers"]).chain(sidecars(spec));
    let is_ready = |container: &&Value| container_status(status, container).is_some_and(|it| it["ready"] == true);
    let total = lasting().count();
    format!("{}/{total}", if pod.is_ready() { total } else { lasting().filter(is_ready).count() })
}

/// Those of an init container that has succeeded stop counting once the pod is past them.
pub fn restarts(status: &Value) -> u64 {
    let is_past = is_initialized(status);
    let init = items(&status["initContainerStatuses"]).filter(|it| !(is_past && has_succeeded(it)));
    let counts = items(&status["containerStatuses"]).chain(init).filter_map(|it| it["restartCount"].as_u64());
    counts.fold(0, u64::saturating_add)
}

/// `Bound`, `Pending` or `Terminating`, for a PersistentVolumeClaim. Of its status, only the binding is the cell's own word.
pub fn claim_word(claim: &Object, status: &Value) -> &'static str {
    match status["node"].as_str() {
        _ if claim.stop().is_some() => "Terminating",
        Some(node) if !node.is_empty() => "Bound",
        _ if claim.volume_source().is_some() => "Bound",
        _ => "Pending",
    }
}

pub fn job_word(status: &Value) -> String {
    match job_ending(status) {
        Some(ending) => plain(&ending["type"]),
        None => {
            ["Suspended", "Blocked", "Waiting"].into_iter().find(|it| holds(status, it)).unwrap_or("Running").into()
        }
    }
}

/// Where a pod stands and why: `is Pending: the cell has no nodes`.
pub fn pod_standing(pod: &Object, cell: &CellState) -> String {
    let status = pod.status().to_value();
    let node = pod.placement().map(|placement| format!(" on {}", placement.node_name)).unwrap_or_default();
    let waiting = Explainer::new(cell).waiting(pod.uid()).map(|waiting| waiting.to_string());
    let why = waiting.or_else(|| status["message"].as_str().map(String::from));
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
            let ready = readiness(&pod, &pod.body().to_value()["spec"], &status);
            assert_eq!(format!("{ready} {} {}", pod_word(&pod, &status), restarts(&status)), expected);
        }
    }
}
