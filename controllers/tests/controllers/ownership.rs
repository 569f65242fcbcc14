//! Several owners, and deletion under the finalizers `orphan` and `foregroundDeletion`.

use omega_core::testing::TestCell;
use omega_core::{Group, Key, Object};
use serde_json::{Value, json};

fn cell() -> TestCell {
    let mut cell = TestCell::new();
    cell.add_controllers(omega_controllers::all());
    cell
}

fn note(name: &str, mut metadata: Value) -> String {
    metadata["name"] = json!(name);
    json!({"apiVersion": "example.com/v1", "kind": "Note", "metadata": metadata}).to_string()
}

fn reference(owner: &Object, flags: &[&str]) -> Value {
    let mut reference = json!({"kind": owner.key().kind, "name": owner.name(), "uid": owner.uid().to_string()});
    flags.iter().for_each(|flag| reference[flag] = json!(true));
    reference
}

fn notes(cell: &TestCell) -> String {
    cell.state().list("Note").iter().map(|note| note.name().as_str()).collect::<Vec<_>>().join(" ")
}

fn workload(kind: &str, finalizer: &str, mut spec: Value) -> String {
    let policy = if kind == "Job" { "Never" } else { "Always" };
    let pod = json!({"restartPolicy": policy, "containers": [{"name": "c", "image": "i"}]});
    spec["template"] = json!({"metadata": {"labels": {"app": "w"}}, "spec": pod});
    let (version, metadata) =
        (if kind == "Job" { "batch/v1" } else { "apps/v1" }, json!({"name": "w", "finalizers": [finalizer]}));
    json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}).to_string()
}

fn deployment(finalizer: &str) -> String {
    workload("Deployment", finalizer, json!({"replicas": 2, "selector": {"matchLabels": {"app": "w"}}}))
}

#[test]
fn an_object_is_garbage_only_when_all_its_owners_have_gone() {
    let mut cell = cell();
    cell.apply(&note("a", json!({}))).apply(&note("b", json!({})));
    let owners = [reference(cell.object("Note", "a"), &["controller"]), reference(cell.object("Note", "b"), &[])];
    cell.apply(&note("c", json!({"ownerReferences": owners})));
    assert_eq!(notes(cell.delete("Note", "a").settle()), "b c");
    assert_eq!(Vec::from_iter(cell.object("Note", "c").owners().map(|owner| owner.name.as_str())), ["b"]);
    assert_eq!(notes(cell.delete("Note", "b").settle()), "");
}

#[test]
fn a_reference_from_another_cell_deletes_nothing() {
    let mut cell = cell();
    let owners = json!([{"kind": "Note", "name": "a", "uid": "77"}, {"kind": "Note", "name": "a", "uid": "0b-1d"}]);
    cell.apply(&note("a", json!({}))).apply(&note("c", json!({"ownerReferences": owners})));
    assert_eq!((notes(cell.settle()), cell.object("Note", "c").owners().count()), ("a c".into(), 0));
}

#[test]
fn a_foreground_deletion_waits_only_for_the_dependents_that_block_it() {
    for (flags, left) in [(&["blockOwnerDeletion"][..], "a b"), (&[], "b")] {
        let mut cell = cell();
        cell.apply(&note("a", json!({"finalizers": ["foregroundDeletion"]})));
        let owners = [reference(cell.object("Note", "a"), flags)];
        cell.apply(&note("b", json!({"ownerReferences": owners, "finalizers": ["example.com/slow"]})));
        assert_eq!(notes(cell.delete("Note", "a").settle()), left);
        assert_eq!(notes(cell.apply(&note("b", json!({"finalizers": []}))).settle()), "");
    }
}

#[test]
fn a_workload_that_is_deleted_in_the_foreground_outlasts_its_pods_and_makes_no_more() {
    let job = workload("Job", "foregroundDeletion", json!({"parallelism": 2}));
    for (kind, manifest) in [("Deployment", deployment("foregroundDeletion")), ("Job", job)] {
        let mut cell = cell();
        let slow = cell.apply(&manifest).settle().state().list("Pod")[0].clone();
        let set_finalizers = |names: &[&str]| {
            let mut draft = omega_core::Draft::from(&slow);
            draft.finalizers = Some(names.iter().map(|name| (*name).into()).collect());
            Group::new().update(slow.uid(), draft)
        };
        cell.commit(set_finalizers(&["example.com/slow"])).unwrap();
        let state = cell.delete(kind, "w").settle().state();
        assert!(state.get(&Key::new(kind, "default", "w")).is_some() && state.list("Pod").len() == 1, "{kind}");

        cell.commit(set_finalizers(&[])).unwrap();
        assert!([kind, "ReplicaSet", "Pod"].iter().all(|kind| cell.settle().state().list(kind).is_empty()), "{kind}");
    }
}

#[test]
fn the_orphan_finalizer_leaves_the_dependents() {
    let mut cell = cell();
    let state = cell.apply(&deployment("orphan")).settle().delete("Deployment", "w").settle().state();
    assert!(state.list("Deployment").is_empty() && state.list("ReplicaSet")[0].owner().is_none());
    assert_eq!(state.list("Pod").iter().filter(|pod| pod.is_active()).count(), 2);
}

#[test]
fn a_file_takes_back_only_the_finalizers_that_it_stated() {
    let mut cell = cell();
    let object = cell.apply(&note("a", json!({"finalizers": ["a.io/mine"]}))).object("Note", "a").clone();
    let mut draft = omega_core::Draft::from(&object);
    draft.finalizers = Some(vec!["a.io/mine".into(), "a.io/theirs".into()]);
    cell.commit(Group::new().update(object.uid(), draft)).unwrap();
    assert_eq!(cell.apply(&note("a", json!({}))).object("Note", "a").finalizers(), ["a.io/theirs"]);
}

#[test]
fn the_pods_of_an_indexed_job_share_one_body_and_one_class() {
    let mut cell = cell();
    cell.apply(&workload("Job", "a.io/x", json!({"completionMode": "Indexed", "completions": 3, "parallelism": 3})));
    let state = cell.settle().state();
    let pods = Vec::from_iter(state.list("Pod").iter().map(|pod| state.pod(pod.uid()).unwrap()));
    assert!(pods.iter().all(|pod| pod.body() == pods[0].body() && pod.class().id() == pods[0].class().id()));
    let hostnames = pods.iter().map(|pod| omega_api::json::object_to_json(pod)["spec"]["hostname"].take());
    assert_eq!(Vec::from_iter(hostnames), ["w-0", "w-1", "w-2"]);

    let (printed, revision) = (omega_api::json::object_to_json(&pods[0]).to_string(), pods[0].modified());
    assert_eq!(cell.apply(&printed).object("Pod", pods[0].name()).modified(), revision, "applying it changes nothing");
}

#[test]
fn a_deleted_service_gives_back_its_addresses_whatever_its_finalizer() {
    for finalizer in ["orphan", "foregroundDeletion"] {
        let (mut cell, metadata) = (cell(), json!({"name": "s", "finalizers": [finalizer]}));
        let spec = json!({"type": "NodePort", "selector": {"app": "w"}, "ports": [{"port": 80}]});
        cell.apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}).to_string());
        assert_eq!(cell.settle().state().list("ClusterNodePort").len(), 1);
        let state = cell.delete("Service", "s").settle().state();
        for kind in ["Service", "ClusterIP", "ClusterNodePort", "EndpointList"] {
            assert!(state.list(kind).is_empty(), "{finalizer}: {kind}");
        }
    }
}
