//! What becomes of objects when their owner or their namespace is deleted.

use serde_json::json;

use crate::harness::manifests::{config_map, deployment, fake_node, file_of, idle};
use crate::harness::{Cell, assert_says};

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
