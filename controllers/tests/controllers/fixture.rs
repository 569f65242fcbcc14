//! Cells, manifests and questions that the tests share.

use std::time::Duration;

use omega_core::testing::{Member, TestCell, node};
use omega_core::{Draft, FAKE_ANNOTATION, Group, Object, Phase, Uid, node_lease};
use omega_schedulers::{Batch, Service};
use serde_json::{Value, json};

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Both schedulers and the node `n1`, but no controller.
pub fn bare_cell(node_settings: &str) -> TestCell {
    let mut cell = TestCell::new();
    cell.add_scheduler("service", Service::default());
    cell.add_scheduler("batch", Batch::default());
    cell.add_node(&format!("n1 {node_settings}"));
    cell
}

/// A roomy cell with all controllers.
pub fn cell() -> TestCell {
    let mut cell = bare_cell("cpu=64");
    cell.add_controllers(omega_controllers::all());
    cell
}

/// Starts one controller on a mirror of its own.
pub fn start(cell: &mut TestCell, name: &str) -> Member {
    let controller = omega_controllers::all().into_iter().find(|controller| controller.name() == name);
    cell.add_controllers(vec![controller.expect(name)])
}

/// Sets fields by their dotted paths. No key with a dot in it is needed.
fn with(mut spec: Value, fields: Value) -> Value {
    for (path, value) in fields.as_object().expect("a map") {
        *path.split('.').fold(&mut spec, |parent, key| &mut parent[key]) = value.clone();
    }
    spec
}

fn template() -> Value {
    let container = json!({"name": "main", "image": "none", "resources": {"requests": {"cpu": 1}}});
    json!({"metadata": {"labels": {"app": "test"}}, "spec": {"containers": [container]}})
}

/// The Job `work`, whose pods take one CPU and run for 10 seconds, with these fields set in its spec.
pub fn job(fields: Value) -> String {
    job_with(json!({"name": "work"}), fields)
}

pub fn job_with(metadata: Value, fields: Value) -> String {
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": with(job_spec(), fields)}).to_string()
}

fn job_spec() -> Value {
    let ending = json!({"spec.restartPolicy": "Never", "metadata.annotations.omega/fake-duration": "10s"});
    json!({"template": with(template(), ending)})
}

/// The CronJob `tick`, which makes such a Job every minute.
pub fn cron_job(fields: Value) -> String {
    let spec = with(json!({"schedule": "* * * * *", "jobTemplate": {"spec": job_spec()}}), fields);
    json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "tick"}, "spec": spec}).to_string()
}

/// The Deployment `web`, whose pods take one CPU, with these fields set in its spec.
pub fn deployment(fields: Value) -> String {
    replicated("Deployment", "web", fields)
}

/// Its pods take one CPU, and have the label `app=NAME`.
pub fn replicated(kind: &str, name: &str, fields: Value) -> String {
    let (version, selector) = match kind {
        "ReplicationController" => ("v1", json!({"app": name})),
        _ => ("apps/v1", json!({"matchLabels": {"app": name}})),
    };
    let template = with(template(), json!({"metadata.labels.app": name}));
    let spec = with(json!({"selector": selector, "template": template}), fields);
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}).to_string()
}

/// A node that is ready while it has a lease, and whose pods the test reports on.
pub fn add_real_node(cell: &mut TestCell, name: &str, cpu: u32) {
    let mut draft = node(&format!("{name} cpu={cpu}"));
    draft.annotations = draft.annotations.without(FAKE_ANNOTATION);
    cell.commit(Group::new().create(draft)).unwrap();
    connect(cell, name);
}

pub fn connect(cell: &mut TestCell, node: &str) {
    cell.commit(Group::new().create(Draft::new(node_lease(node), json!({"spec": {"leaseDurationSeconds": 10}}))))
        .unwrap();
}

pub fn cut_off(cell: &mut TestCell, node: &str) {
    cell.delete("Lease", &node_lease(node).name);
}

/// Plays the agents that are connected, until nothing is left to report. Only the pods that `serve` become ready.
pub fn report_pods(cell: &mut TestCell, serve: impl Fn(&Object) -> bool) -> &mut TestCell {
    loop {
        let state = cell.settle().state();
        let reachable = state.nodes().iter().filter(|node| node.is_ready()).flat_map(|node| state.pods_on(node.id()));
        let news = |pod: &Object| match serve(pod) {
            _ if pod.stop().is_some() => Some(json!({"phase": "Failed"})),
            is_ready if is_ready == pod.is_ready() && pod.phase() == Phase::Running => None,
            is_ready => {
                let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
                Some(json!({"phase": "Running", "conditions": [ready]}))
            }
        };
        let reports = reachable.filter(|pod| pod.may_be_running()).filter_map(|pod| Some((pod.uid(), news(pod)?)));
        let group = reports.fold(Group::new(), |group, (pod, status)| group.set_status(pod, status));
        if group.is_empty() {
            return cell;
        }
        cell.commit(group).unwrap();
    }
}

/// Both schedulers, all controllers, and the real nodes `n1` and so on.
pub fn real_cell(nodes: usize, cpu: u32) -> TestCell {
    let mut cell = bare_cell("");
    cell.delete("Node", "n1").add_controllers(omega_controllers::all());
    (1..=nodes).for_each(|number| add_real_node(&mut cell, &format!("n{number}"), cpu));
    cell
}

pub fn edit(cell: &mut TestCell, kind: &str, name: &str, change: impl FnOnce(&mut Draft)) {
    let (uid, mut draft) = (cell.object(kind, name).uid(), Draft::from(cell.object(kind, name)));
    change(&mut draft);
    cell.commit(Group::new().update(uid, draft)).unwrap();
}

pub fn status_of(cell: &TestCell, kind: &str, name: &str) -> Value {
    cell.object(kind, name).status().to_value()
}

pub fn condition<'a>(status: &'a Value, kind: &str) -> Option<&'a Value> {
    status["conditions"].as_array()?.iter().find(|it| it["type"] == kind)
}

/// The label `version` of each pod that is meant to run, in order of name.
pub fn versions(cell: &TestCell) -> String {
    let mut active = Vec::from_iter(pods(cell).into_iter().filter(|pod| pod.is_active()));
    active.sort_by_key(|pod| pod.name());
    active.iter().map(|pod| pod.labels().get("version").unwrap_or("-")).collect()
}

pub fn pods(cell: &TestCell) -> Vec<&Object> {
    cell.state().list("Pod")
}

pub fn in_phase(cell: &TestCell, phase: Phase) -> Vec<Uid> {
    pods(cell).into_iter().filter(|pod| pod.phase() == phase).map(Object::uid).collect()
}

pub fn running(cell: &TestCell) -> Vec<Uid> {
    in_phase(cell, Phase::Running)
}

/// How often the journal shows this action committed on a pod.
pub fn ever(cell: &TestCell, action: &str) -> usize {
    names_in_journal(cell, action, "Pod").len()
}

/// The objects of this kind on which the journal shows this action committed, in order.
pub fn names_in_journal(cell: &TestCell, action: &str, kind: &str) -> Vec<String> {
    let journal = cell.journal();
    let committed = journal.iter().flat_map(|entry| entry.groups()).filter(|group| group.refusal().is_none());
    let steps = committed.flat_map(|group| group.steps());
    let keys = steps.filter(|step| step.action == action).filter_map(|step| step.object);
    keys.filter(|key| key.kind == kind).map(|key| key.name.to_string()).collect()
}

/// The types of the object's conditions that hold, but for `Progressing` and the interim conditions of a Job.
pub fn conditions(object: &Object) -> Vec<String> {
    let status = object.status().to_value();
    let holding = status["conditions"].as_array().into_iter().flatten().filter(|it| {
        it["status"] == "True"
            && !["Progressing", "SuccessCriteriaMet", "FailureTarget"].iter().any(|kind| it["type"] == *kind)
    });
    holding.map(|condition| condition["type"].as_str().unwrap().into()).collect()
}

#[track_caller]
pub fn fail(cell: &mut TestCell, pod: Uid) {
    cell.commit(Group::new().set_status(pod, json!({"phase": "Failed"}))).unwrap();
}

/// Ends a pod as its agent does when it has written past a limit of its own.
#[track_caller]
pub fn overrun(cell: &mut TestCell, pod: Uid) {
    let conditions = json!([{"type": "DisruptionTarget", "status": "False"}]);
    let status = json!({"phase": "Failed", "reason": "Evicted", "conditions": conditions});
    cell.commit(Group::new().set_status(pod, status)).unwrap();
}

/// Moves a manifest's object to another namespace.
pub fn in_namespace(namespace: &str, manifest: &str) -> String {
    with(serde_json::from_str(manifest).unwrap(), json!({"metadata.namespace": namespace})).to_string()
}

pub fn namespace(name: &str) -> String {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}).to_string()
}

pub fn taint(cell: &mut TestCell, node: &str, key: &str, effect: &str) {
    edit(cell, "Node", node, |node| node.body = json!({"spec": {"taints": [{"key": key, "effect": effect}]}}).into());
}

/// The `tolerations` of a pod that may stay under a `NoExecute` taint for a time.
pub fn tolerating_for(key: &str, seconds: u64) -> Value {
    json!([{"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}])
}

#[track_caller]
pub fn delete(cell: &mut TestCell, object: Uid) {
    cell.commit(Group::new().delete(object)).unwrap();
}

#[track_caller]
pub fn assert_at_rest(cell: &mut TestCell) {
    let revision = cell.settle().state().revision();
    assert_eq!(cell.advance(seconds(3600)).state().revision(), revision, "an idle cell has no transactions");
}

pub const DAY: u64 = 86_400;

/// Lets `meanwhile` act while the clock is 30 days ahead, and then sets the clock back to where it was.
pub fn jump(cell: &mut TestCell, meanwhile: impl FnOnce(&mut TestCell)) -> &mut TestCell {
    let now = cell.settle().now();
    meanwhile(cell.set_time(now + seconds(30 * DAY)).settle());
    cell.settle().set_time(now).settle()
}
