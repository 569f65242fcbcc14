//! `omega wait` and `omega delete`.

use crate::harness::manifests::{config_map, deployment, fake_node, file_of, idle, job, pod, script, with};
use crate::harness::{Cell, assert_says, eventually};

#[test]
fn wait_follows_a_pod_through_its_life() {
    let cell = Cell::without_agent();
    let created = cell.spawn("wait pod/p --for=create");
    cell.apply(&[with(pod("p", idle(2)), "metadata.labels.app", "p")]);
    assert_eq!(created.finish().success(), "pod/p condition met\n");
    let error = cell.run("wait pod/p --for=placed --timeout=50ms").failure(1);
    assert_says(&error, &["timed out after 50ms", "pod/p has no node", "the cell has no nodes"]);

    let waits = [
        "pods --all --for=placed",
        "pods -l app=p --for=condition=ready",
        "pod p --for=jsonpath={.status.phase}=Running",
    ]
    .map(|words| cell.spawn(&format!("wait {words}")));
    cell.apply(&[fake_node("n1", 2)]);
    waits.into_iter().for_each(|wait| assert_eq!(wait.finish().success(), "pod/p condition met\n"));

    let deleted = cell.spawn("wait pod/p --for=delete");
    assert_eq!(cell.ok("delete pod p"), "pod/p deleted\n");
    assert!(cell.list("get pods").is_empty(), "delete returns when the pod has gone");
    deleted.finish().success();
    assert_says(&cell.run("wait pod/p --for=placed").failure(1), &["pod/p not found"]);
    assert_says(&cell.run("wait pods -l app=p --for=placed").failure(1), &["no pods match app=p"]);
}

#[test]
fn wait_does_not_trust_a_status_from_before_the_last_change() {
    let cell = Cell::up("--without agent,controllers");
    let controllers = cell.serve("controllers");
    cell.apply(&[fake_node("n1", 2), deployment("web", 1, idle(1))]);
    cell.ok("wait deploy/web --for=condition=Available");
    drop(controllers);
    cell.apply(&[deployment("web", 2, idle(1))]);
    let error = cell.run("wait deploy/web --for=condition=Available --timeout=0").failure(1);
    assert_says(&error, &["its controller has not seen"]);
}

#[test]
fn wait_fails_at_once_when_it_can_never_end() {
    let cell = Cell::with_agent();
    cell.apply(&[job("doomed", 1, 1, script(&cell.write("fail.sh", "exit 3"), 10))]);
    let error = cell.run("wait job/doomed --for=condition=Complete --timeout=1h").failure(1);
    assert_says(&error, &["can never end", "ended as Failed (BackoffLimitExceeded"]);
    assert_says(
        &cell.run("wait pods --all --for=condition=Ready --timeout=1h").failure(1),
        &["can never end", "Error"],
    );
    cell.ok("wait job/doomed --for=condition=Failed");
}

#[test]
fn delete_takes_names_files_labels_or_all() {
    let cell = Cell::store_only();
    let maps = ["a", "b", "c", "d", "e"].map(|name| with(config_map(name, ""), "metadata.labels.name", name));
    cell.apply(&maps);
    assert_eq!(cell.feed("delete -f -", &file_of(&maps[..1])).success(), "configmap/a deleted\n");
    assert_eq!(cell.list("delete cm -l name=b")[0]["result"], "deleted");
    let partly = cell.run("delete cm a c");
    assert_eq!((partly.code, partly.stdout.as_str()), (Some(1), "configmap/c deleted\n"));
    assert_says(&partly.stderr, &["configmap/a not found"]);
    assert_eq!(cell.ok("delete cm/a --ignore-not-found"), "");
    assert_eq!(cell.ok("delete cm --all"), "configmap/d deleted\nconfigmap/e deleted\n");
}

#[test]
fn delete_says_what_it_waits_for_and_force_does_without() {
    // With no controllers, nobody confirms that a fake node's pod has stopped.
    let cell = Cell::store_only();
    let pinned = pod("p", with(idle(1), "nodeName", "n1"));
    cell.apply(&[fake_node("n1", 1), pinned.clone()]);
    cell.ok("delete pod p --wait=false --grace-period 7");
    assert_eq!(cell.json("get pod p")["metadata"]["deletionGracePeriodSeconds"], 7);
    assert_says(&cell.try_apply(&[pinned]).failure(1), &["pod/p is being deleted"]);

    let stuck = cell.run("delete pod p --timeout=100ms");
    assert_eq!(stuck.code, Some(1));
    assert_says(&stuck.stderr, &["pod/p still exists; it is Terminating on n1", "--force"]);
    cell.ok("delete pod p --force");
    assert!(cell.list("get pods").is_empty());
}

#[test]
fn deleting_a_workload_deletes_its_pods() {
    let cell = Cell::without_agent();
    cell.apply(&[fake_node("n1", 4), deployment("web", 2, idle(1)), job("report", 2, 2, idle(1))]);
    eventually("there are four pods", || (cell.list("get pods").len() == 4).then_some(()));
    cell.ok("delete deploy/web job/report");
    cell.ok("wait pods --all --for=delete");
}
