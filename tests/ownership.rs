//! What becomes of objects when their owner or their namespace is deleted.

use serde_json::{Value, json};

use crate::harness::manifests::{config_map, deployment, fake_node, file_of, idle, pod, with};
use crate::harness::{Cell, assert_says, eventually};

#[test]
fn orphans_keep_running_and_a_namesake_adopts_them() {
    let cell = Cell::without_agent();
    cell.apply(&[fake_node("n1", 4), deployment("web", 2, idle(1))]);
    cell.ok("rollout status deploy/web");
    let children = cell.ok("get rs,pods -o name");

    cell.ok("delete deploy web --cascade=orphan");
    assert!(cell.list("get rs")[0]["metadata"]["ownerReferences"].is_null());
    cell.apply(&[deployment("web", 2, idle(1))]);
    cell.ok("rollout status deploy/web");
    assert_eq!(cell.ok("get rs,pods -o name"), children);

    cell.ok("delete deploy web --cascade=foreground");
    assert_eq!(cell.ok("get rs,pods -o name"), "");
}

#[test]
fn a_namespace_is_made_with_a_notice_and_goes_with_all_that_is_in_it() {
    let cell = Cell::without_agent();
    cell.apply(&[fake_node("n1", 4), config_map("kept", "")]);
    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}});
    let file = file_of(&[deployment("web", 2, idle(1)), config_map("c", ""), widget]);
    for is_first in [true, false] {
        let notices = cell.feed("apply -f - -n shop", &file).stderr;
        assert_eq!(notices.contains("namespace/shop did not exist, and has been created"), is_first, "{notices}");
    }
    cell.ok("rollout status deploy/web -n shop");

    assert_eq!(cell.ok("delete ns shop"), "namespace/shop deleted\n");
    assert_eq!(cell.ok("get ns,deploy,rs,pods,cm,widgets -A -o name"), "configmap/kept\n");
}

#[test]
fn nothing_is_applied_into_a_namespace_that_is_being_deleted() {
    let cell = Cell::store_only();
    let file = file_of(&[config_map("c", "")]);
    cell.feed("apply -f - -n shop", &file).success();
    cell.ok("delete ns shop --wait=false");
    assert_says(&cell.ok("get ns"), &["Terminating"]);
    assert_says(&cell.feed("apply -f - -n shop", &file).failure(1), &["<stdin>:2", "namespace/shop is being deleted"]);
}

#[test]
fn a_finalizer_keeps_a_deleted_object_until_a_file_removes_it() {
    let cell = Cell::store_only();
    let kept = |finalizers: &[&str]| with(config_map("c", ""), "metadata.finalizers", finalizers);
    cell.apply(&[kept(&["example.com/keep"])]);
    assert_says(
        &cell.run("delete cm c --timeout 100ms").stderr,
        &["timed out", "example.com/keep", "`finalizers: []`"],
    );
    assert!(cell.json("get cm c")["metadata"]["deletionTimestamp"].is_string());
    assert_says(&cell.ok("describe cm c"), &["Finalizers: example.com/keep"]);
    assert_says(&cell.try_apply(&[kept(&["example.com/keep", "example.com/more"])]).failure(1), &["being deleted"]);
    cell.apply(&[kept(&[])]);
    assert!(cell.list("get cm").is_empty());
}

#[test]
fn a_file_can_name_an_owner_that_the_cell_has() {
    let cell = Cell::without_agent();
    let owned_by = |name: &str, uid: &Value| {
        let references = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid}]);
        with(config_map(name, ""), "metadata.ownerReferences", references)
    };
    for flags in ["--cascade=orphan", ""] {
        cell.apply(&[config_map("owner", "")]);
        cell.apply(&[owned_by("owned", &cell.json("get cm owner")["metadata"]["uid"])]);
        assert_says(&cell.try_apply(&[owned_by("stray", &json!("9999"))]).stderr, &["that owner is left out"]);
        cell.ok(&format!("delete cm owner {flags}"));
        if flags.is_empty() {
            eventually("the dependent goes", || (cell.ok("get cm -o name") == "configmap/stray\n").then_some(()));
        } else {
            assert!(cell.json("get cm owned")["metadata"]["ownerReferences"].is_null());
        }
    }
}

#[test]
fn custom_kinds_go_by_the_group_plural_and_scope_of_their_definitions() {
    let cell = Cell::store_only();
    let definition = |group: &str, scope: &str| {
        let spec = json!({"group": group, "scope": scope, "names": {"kind": "Mouse", "plural": "mice"}});
        let metadata = json!({"name": format!("mice.{group}")});
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})
    };
    let mouse = |group: &str| json!({"apiVersion": format!("{group}/v1"), "kind": "Mouse", "metadata": {"name": "m"}});
    let objects = [
        definition("a.io", "Namespaced"),
        definition("b.io", "Namespaced"),
        definition("c.io", "Cluster"),
        mouse("a.io"),
        mouse("b.io"),
        mouse("c.io"),
    ];
    cell.apply(&objects);
    assert_eq!(cell.apply(&objects).matches("unchanged").count(), objects.len());
    cell.ok("delete crd mice.a.io");
    cell.apply(&[definition("a.io", "Namespaced")]);
    for (group, namespace) in [("a.io", json!("default")), ("b.io", json!("default")), ("c.io", Value::Null)] {
        let found = cell.json(&format!("get mice.{group} m"));
        assert_eq!((&found["kind"], &found["apiVersion"]), (&json!("Mouse"), &json!(format!("{group}/v1"))));
        assert_eq!(found["metadata"]["namespace"], namespace);
        assert_says(&cell.apply(&[found]), &["unchanged"]);
    }

    cell.ok("credential issue ann --role user -n default");
    assert_says(&cell.feed("--config ann.conf apply -f -", &file_of(&[mouse("b.io")])).success(), &["unchanged"]);
    assert_says(&cell.feed("--config ann.conf apply -f -", &file_of(&[mouse("c.io")])).failure(1), &["may not write"]);
    assert_eq!(
        cell.feed("delete -f -", &file_of(&objects[4..])).success(),
        "mouse.b.io/m deleted\nmouse.c.io/m deleted\n"
    );
    assert_eq!(cell.ok("get mouse -o name"), "mouse/m\n");
}

#[test]
fn the_generation_counts_edits_of_the_spec_and_the_controller_reports_it() {
    let cell = Cell::without_agent();
    cell.apply(&[fake_node("n1", 4), config_map("earlier", "")]);
    cell.apply(&[deployment("web", 1, idle(1))]);
    cell.ok("label deploy web tier=front");
    cell.ok("scale deploy web --replicas 2");
    cell.ok("rollout status deploy/web");
    let web = cell.json("get deploy web");
    assert_eq!((&web["metadata"]["generation"], &web["status"]["observedGeneration"]), (&json!(2), &json!(2)));
    assert_says(&cell.ok("describe pods"), &["Submitted by: admin"]);
}

#[test]
fn a_placed_pod_and_a_node_are_described_with_the_pods_that_they_own() {
    let cell = Cell::without_agent();
    cell.apply(&[fake_node("n1", 4), pod("driver", idle(1))]);
    cell.ok("wait pod/driver --for=condition=Ready");
    for (kind, name) in [("Pod", "driver"), ("Node", "n1")] {
        let (uid, child) = (&cell.json(&format!("get {kind} {name}"))["metadata"]["uid"], format!("of-{name}"));
        let owner = json!([{"apiVersion": "v1", "kind": kind, "name": name, "uid": uid, "controller": true}]);
        cell.apply(&[with(pod(&child, idle(8)), "metadata.ownerReferences", owner)]);
        assert_says(&cell.ok(&format!("describe {kind} {name}")), &["Pods:", &format!("{child} 0/1 Pending")]);
    }
}
