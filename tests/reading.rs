//! `omega get` and `omega describe`.

use std::process::Stdio;

use serde_json::json;

use crate::harness::manifests::{config_map, deployment, fake_node, idle, job, pod, with};
use crate::harness::{Cell, assert_says, eventually, items, name};

#[test]
fn get_chooses_by_kind_name_namespace_and_label() {
    let cell = Cell::store_only();
    let labelled = with(pod("b", idle(1)), "metadata.labels.tier", "web");
    cell.apply(&[
        labelled,
        pod("a", idle(1)),
        with(pod("c", idle(1)), "metadata.namespace", "apps"),
        fake_node("n1", 4),
    ]);
    for (words, expected) in [
        ("pods", "pod/a pod/b"),
        ("PO -A", "pod/c pod/a pod/b"),
        ("Pod b a", "pod/b pod/a"),
        ("pods -n apps", "pod/c"),
        ("pods -l tier=web", "pod/b"),
        ("pods -l tier!=web", "pod/a"),
        ("no,pods -n apps", "node/n1 pod/c"),
        ("node/n1 pod/apps/c", "node/n1 pod/c"),
        ("svc", ""),
    ] {
        assert_eq!(cell.ok(&format!("get {words} -o name")).trim().replace('\n', " "), expected, "{words}");
    }
    assert_eq!(cell.json("get jobs"), json!({"apiVersion": "v1", "kind": "List", "items": []}));
    assert_eq!(cell.json("get pod a")["status"]["phase"], "Pending");
    assert_says(&cell.run("get jobs").stderr, &["no jobs found in namespace default"]);
    assert_says(&cell.run("get pod c").failure(1), &["pod/c not found in namespace default"]);
    assert_says(&cell.run("get pdos -o json").failure(1), &["did you mean pods?"]);
}

#[test]
fn get_knows_custom_kinds() {
    let cell = Cell::store_only();
    cell.apply(&[json!({"apiVersion": "example.com/v1", "kind": "BackupPolicy", "metadata": {"name": "daily"}})]);
    for word in ["backuppolicy", "BackupPolicies", "backuppolicies.example.com"] {
        assert_eq!(cell.ok(&format!("get {word} -o name")), "backuppolicy/daily\n");
    }
    let mut watch = cell.spawn("get backuppolicies --watch -o name");
    watch.await_line("backuppolicy/daily");
    cell.apply(&[json!({"apiVersion": "example.com/v1", "kind": "BackupPolicy", "metadata": {"name": "weekly"}})]);
    watch.await_line("backuppolicy/weekly");
    cell.ok("delete backuppolicy daily");
    assert_says(
        &cell.ok("txn list --object backuppolicy/daily"),
        &["create backuppolicy/daily", "delete backuppolicy"],
    );
}

#[test]
fn tables_and_descriptions_say_where_things_stand() {
    let cell = Cell::without_agent();
    cell.apply(&[fake_node("n1", 4), deployment("web", 1, idle(3)), job("big", 1, 1, idle(8))]);
    cell.ok("wait deploy/web --for=condition=Available");
    cell.ok("wait job/big --for=jsonpath={.status.active}=1");

    assert_says(&cell.ok("get nodes"), &["NAME STATUS CPU MEMORY PODS", "n1 Ready,Fake 3/4 1Gi/16Gi 1/110"]);
    assert_eq!(cell.json("get node n1")["status"]["used"], json!({"cpu": "3", "memory": "1Gi", "pods": "1"}));
    assert_says(&cell.ok("get pods -o wide"), &["0/1 Pending 0", "<none> batch", "1/1 Running 0", "n1 service cpu=3"]);
    assert_says(&cell.ok("get deploy,jobs"), &["deployment/web 1/1 1 1", "job/big Running 0/1"]);
    assert_eq!(cell.ok("get pods --no-headers").lines().count(), 2);

    let revision = &cell.list("get pods -l app=web")[0]["status"]["placement"]["revision"];
    let placed = format!("Placed: by service at revision {revision}");
    assert_says(&cell.ok("describe pods -l app=web"), &[&placed, "Node: n1 (fake", "Owner: replicaset/web-"]);
    assert_says(
        &cell.ok("describe pods -l app=big"),
        &["Waiting: it can never fit", "0 of 1 nodes fit", "less than 8 cpu free (capacity)"],
    );
    assert_says(&cell.ok("describe job big"), &["1 active, 0 succeeded", "Waiting: 1 pod;", "Pods:"]);
    assert_says(&cell.ok("describe deploy web"), &["1 desired", "Available=True"]);
    assert_says(&cell.ok("describe node n1"), &["cpu 3 1 4", "Ready=True", "default web-"]);
    assert_says(cell.json("describe job big")["description"]["waiting"].as_str().unwrap(), &["capacity"]);
}

#[test]
fn a_pod_whose_scheduler_is_absent_says_so() {
    let cell = Cell::store_only();
    cell.apply(&[fake_node("n1", 4), pod("p", with(idle(1), "schedulerName", "mine"))]);
    assert_says(&cell.ok("describe pod/p"), &["no scheduler named mine is running", "1 of 1 nodes fit"]);
}

#[test]
fn a_watch_prints_each_change() {
    let cell = Cell::store_only();
    cell.apply(&[fake_node("n1", 4), config_map("old", "")]);
    let (mut maps, mut nodes) = (cell.spawn("get cm -w --output-watch-events"), cell.spawn("get nodes -w"));
    maps.await_line("ADDED");
    nodes.await_line("n1");
    cell.apply(&[config_map("old", "edited"), pod("p", with(idle(1), "nodeName", "n1"))]);
    cell.ok("delete cm old");
    maps.await_line("DELETED");
    assert_says(&maps.stdout(), &["ADDED old", "MODIFIED old", "DELETED old"]);
    eventually("the node's row shows the pod", || nodes.stdout().contains("1/4").then_some(()));
}

#[test]
fn terminal_escapes_in_objects_are_spelt_out() {
    let cell = Cell::store_only();
    let hostile = r"\e[2J\x9b2J\u202e";
    let manifest = format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: p, annotations: {{note: \"{hostile}\"}}}}, \
         spec: {{containers: [{{name: main, image: \"{hostile}\"}}]}}}}"
    );
    cell.feed("apply -f -", &manifest).success();
    for line in ["describe pod p", "get pod p -o json", "get pod p -o yaml", "txn show 1", "get pod \u{1b}[2J"] {
        let outcome = cell.run(line);
        let printed = outcome.stdout + &outcome.stderr;
        assert!(printed.contains("2J") && !printed.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{line}: {printed:?}");
    }
    assert_eq!(name(&items(&cell.json("get pods"))[0]), "p");
}

#[test]
fn a_reader_that_leaves_is_no_failure() {
    let cell = Cell::store_only();
    cell.apply(&[config_map("c", "")]);
    for line in ["get cm", "get cm -o json", "get cm --watch", "describe cm", "txn list", "txn show 1", "delete cm c"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = cell.command(line).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
    }
}
