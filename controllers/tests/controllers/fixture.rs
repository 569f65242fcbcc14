//! Cells, manifests and questions that the tests share.

use std::time::Duration;

use omega_client::testing::{Member, TestCell};
use omega_client::{Group, Object, Phase, Uid};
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
    let ending = json!({"spec.restartPolicy": "Never", "metadata.annotations.omega/fake-duration": "10s"});
    let spec = with(json!({"template": with(template(), ending)}), fields);
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "work"}, "spec": spec}).to_string()
}

/// The Deployment `web`, whose pods take one CPU, with these fields set in its spec.
pub fn deployment(fields: Value) -> String {
    let spec = with(json!({"selector": {"matchLabels": {"app": "test"}}, "template": template()}), fields);
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}).to_string()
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
    let journal = cell.journal();
    let committed = journal.iter().flat_map(|entry| entry.groups()).filter(|group| group.refusal().is_none());
    let steps = committed.flat_map(|group| group.steps());
    steps.filter(|step| step.action == action && step.object.is_some_and(|key| key.kind == "Pod")).count()
}

/// The types of the object's conditions that hold.
pub fn conditions(object: &Object) -> Vec<String> {
    let status = object.status().to_value();
    let holding = status["conditions"].as_array().into_iter().flatten().filter(|it| it["status"] == "True");
    holding.map(|condition| condition["type"].as_str().unwrap().into()).collect()
}

#[track_caller]
pub fn fail(cell: &mut TestCell, pod: Uid) {
    cell.commit(Group::new().set_status(pod, json!({"phase": "Failed"}))).unwrap();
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
