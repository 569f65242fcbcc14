//! `omega drain`. The first two tests are the field report of a budget that blocks a drain for ever.

use serde_json::{Value, json};

use crate::harness::library::Library;
use crate::harness::manifests::{deployment, fake_node, idle, pod, with};
use crate::harness::{Cell, assert_says, name};

fn budget() -> Value {
    json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "two"},
        "spec": {"minAvailable": 2, "selector": {"matchLabels": {"app": "web"}}},
    })
}

fn is_ready(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    pod["metadata"]["deletionTimestamp"].is_null()
        && conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}

#[test]
fn a_budget_over_crashing_pods_is_named_at_once_and_its_policy_lets_them_go() {
    let cell = Cell::without_agent();
    cell.apply(&[fake_node("n1", 4), deployment("web", 3, idle(1)), budget()]);
    cell.ok("rollout status deploy/web");
    let (library, pods) = (Library::connect(&cell), cell.list("get pods"));
    let crashing = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]});
    pods.iter().for_each(|pod| library.report(name(pod), crashing.clone()));

    let blocked = cell.run("drain n1 --timeout 1s");
    assert_eq!(blocked.code, Some(1));
    let (at_once, at_the_end) = blocked.stderr.split_once("error: timed out").unwrap();
    for said in [at_once, at_the_end] {
        assert_says(said, &["poddisruptionbudget/two", "AlwaysAllow", name(&pods[0]), name(&pods[1]), name(&pods[2])]);
    }
    assert!(cell.list("get pods").iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null()));

    cell.apply(&[with(budget(), "spec.unhealthyPodEvictionPolicy", "AlwaysAllow")]);
    let printed = cell.ok("drain n1");
    assert!(printed.matches(" evicted").count() == 3 && printed.ends_with("node/n1 drained\n"), "{printed}");
}

#[test]
fn two_drains_at_once_finish_inside_the_budget() {
    let cell = Cell::without_agent();
    let nodes = ["n1", "n2", "n3"].map(|name| fake_node(name, 3));
    cell.apply(&[&nodes[..], &[deployment("web", 3, idle(2)), budget()]].concat());
    cell.ok("rollout status deploy/web");
    cell.apply(&[fake_node("n4", 8)]);
    let start = cell.revision();
    for drain in ["drain n1", "drain n2"].map(|line| cell.spawn(line)) {
        assert_says(&drain.finish().success(), &["evicted", "drained"]);
    }
    cell.ok("rollout status deploy/web");
    let ready_at = |at| cell.list(&format!("get pods --at {at}")).iter().filter(|pod| is_ready(pod)).count();
    assert_eq!((start..=cell.revision()).map(ready_at).min(), Some(2));
    assert!(cell.list("get pods").iter().all(|pod| ["n3", "n4"].iter().any(|node| pod["spec"]["nodeName"] == *node)));
}

#[test]
fn what_cannot_be_had_back_goes_only_when_asked_for_and_daemons_stay() {
    let cell = Cell::without_agent();
    let scratch = with(idle(1), "volumes", json!([{"name": "scratch", "emptyDir": {}}]));
    let mut daemon = with(deployment("logs", 1, idle(1)), "kind", "DaemonSet");
    daemon["spec"].as_object_mut().unwrap().remove("replicas");
    cell.apply(&[fake_node("n1", 4), pod("bare", idle(1)), deployment("web", 1, scratch), daemon]);
    for line in ["rollout status deploy/web ds/logs", "wait pod/bare --for=condition=Ready"] {
        cell.ok(line);
    }

    assert_says(&cell.run("drain n1").failure(1), &["replace pod/bare; --force", "--delete-emptydir-data"]);
    assert_eq!(cell.ok("drain n1 --force --delete-emptydir-data --dry-run").matches("(dry run)").count(), 2);
    assert_says(&cell.run("drain nosuch").failure(1), &["node/nosuch not found"]);
    assert!(cell.json("get node n1")["spec"]["unschedulable"].is_null());

    let drained = cell.run("drain n1 --force --delete-emptydir-data");
    assert_says(&drained.stderr, &["leaving 1 pod of DaemonSets"]);
    assert_says(&drained.success(), &["node/n1 cordoned", "pod/bare evicted", "node/n1 drained"]);
    let ready = Vec::from_iter(cell.list("get pods").into_iter().filter(is_ready));
    assert!(ready.len() == 1 && name(&ready[0]).starts_with("logs-"), "{ready:?}");
}

#[test]
fn a_maintenance_window_admits_only_pods_that_end_before_it_and_then_drains_the_node() {
    let cell = Cell::without_agent();
    cell.apply(&[fake_node("n1", 8), deployment("web", 1, idle(1))]);
    cell.ok("rollout status deploy/web");
    for (flags, complaint) in [
        ("--at soon", "1h30m"),
        ("--at 2020-01-01T00:00:00Z", "has passed"),
        ("--at 2h --until 1h", "count from now"),
        ("--until 1h", "--at"),
    ] {
        let refused = cell.run(&format!("drain n1 {flags}"));
        assert!(refused.code == Some(2) && refused.stderr.contains(complaint), "{flags}: {}", refused.stderr);
    }

    assert_says(&cell.ok("drain n1 --at 1h"), &["node/n1 maintenance scheduled"]);
    let limited = |name, seconds: u64| pod(name, with(idle(1), "activeDeadlineSeconds", seconds));
    cell.apply(&[with(fake_node("n1", 8), "metadata.labels.rack", "a"), limited("long", 7200), limited("short", 600)]);
    cell.ok("wait pod/short --for=condition=Ready");
    assert!(cell.list("get pods").iter().any(|pod| name(pod) == "long" && pod["spec"]["nodeName"].is_null()));
    assert_says(&cell.ok("get nodes"), &["MAINTENANCE"]);
    assert_says(&cell.ok("uncordon n1"), &["maintenance cancelled"]);
    cell.ok("wait pod/long --for=condition=Ready");

    assert_says(&cell.run("drain n1 --at now").stderr, &["pod/long", "--force"]);
    cell.ok("drain n1 --at now --until 4s --force");
    cell.ok("wait pod/long --for=delete");
    cell.ok("rollout status deploy/web");
    assert!(!cell.ok("get nodes").contains("MAINTENANCE"));
}
