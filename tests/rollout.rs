//! `omega rollout`.

use serde_json::{Value, json};

use crate::harness::manifests::{config_map, deployment, fake_node, idle, with};
use crate::harness::{Cell, assert_says, name, play};

fn web(kind: &str, image: &str, cpu: u32) -> Value {
    let mut workload = with(deployment("web", 2, idle(cpu)), "kind", kind);
    workload["spec"]["template"]["spec"]["containers"][0]["image"] = json!(image);
    if kind == "DaemonSet" {
        workload["spec"].as_object_mut().unwrap().remove("replicas");
    }
    with(workload, "metadata.annotations", json!({"kubernetes.io/change-cause": format!("to {image}")}))
}

/// Waits for the rollout, and gives the names and images of the pods that stay.
fn rolled_out(cell: &Cell, kind: &str) -> (Vec<Value>, Vec<Value>) {
    assert_says(&cell.ok(&format!("rollout status {kind}/web")), &["web successfully rolled out"]);
    let pods = cell.list("get pods").into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    pods.map(|pod| (pod["metadata"]["uid"].clone(), pod["spec"]["containers"][0]["image"].clone())).unzip()
}

#[test]
fn each_kind_rolls_forth_and_back_and_restarts() {
    for kind in ["Deployment", "StatefulSet", "DaemonSet"] {
        let cell = Cell::without_agent();
        cell.apply(&[fake_node("n1", 4), fake_node("n2", 4)]);
        for image in ["v1", "v2"] {
            cell.apply(&[web(kind, image, 1)]);
            assert_eq!(rolled_out(&cell, kind).1, [image; 2], "{kind}");
        }
        assert_says(&cell.ok(&format!("rollout history {kind} web")), &["REVISION", "v1 to v1 2", "v2 to v2"]);
        assert_says(&cell.ok(&format!("rollout history {kind} web --revision 1")), &["image: v1"]);
        assert_says(&cell.run(&format!("rollout undo {kind} web --to-revision 7")).failure(1), &["holds 1, 2"]);

        assert_says(&cell.ok(&format!("rollout undo {kind} web")), &["web rolled back"]);
        let (before, images) = rolled_out(&cell, kind);
        assert_eq!(images, ["v1"; 2], "{kind}");
        let history = cell.list(&format!("rollout history {kind} web"));
        let entries = Vec::from_iter(history.iter().map(|it| format!("{} {}", it["revision"], it["changeCause"])));
        assert_eq!(entries, ["2 \"to v2\"", "3 \"to v1\""], "{kind}");

        cell.ok(&format!("rollout restart {kind} web"));
        let (after, images) = rolled_out(&cell, kind);
        assert!(images == ["v1"; 2] && after.iter().all(|pod| !before.contains(pod)), "{kind}");
        assert_says(&cell.apply(&[web(kind, "v1", 1)]), &["unchanged"]);
    }
}

#[test]
fn a_paused_deployment_keeps_its_pods_until_it_is_resumed() {
    let cell = Cell::without_agent();
    cell.apply(&[fake_node("n1", 4), web("Deployment", "v1", 1)]);
    rolled_out(&cell, "deploy");
    cell.ok("rollout pause deploy/web");
    cell.apply(&[web("Deployment", "v2", 1)]);
    let mut status = cell.spawn("rollout status deploy/web");
    status.await_line("waiting for deployment/web: 0 of 2 replicas have been updated; it is paused");
    assert_eq!(cell.list("get rs").len(), 1);
    cell.ok("rollout resume deploy/web");
    assert_says(&status.finish().success(), &["successfully rolled out"]);
    assert_eq!(rolled_out(&cell, "deploy").1, ["v2"; 2]);
}

#[test]
fn a_rollout_that_is_stuck_fails_with_the_cause_and_keeps_the_old_pods() {
    let cell = Cell::without_agent();
    cell.apply(&[fake_node("n1", 4), web("Deployment", "v1", 1)]);
    rolled_out(&cell, "deploy");
    cell.apply(&[with(web("Deployment", "huge", 9), "spec.progressDeadlineSeconds", 1)]);
    let failed = cell.run("rollout status deploy/web");
    assert_eq!(failed.code, Some(1));
    assert_says(&failed.stderr, &["progress deadline", "cpu"]);
    assert_says(&cell.ok("get deploy web"), &["2/2"]);
    let waiting = cell.list("get pods").into_iter().find(|pod| pod["spec"]["nodeName"].is_null()).unwrap();
    assert_says(&cell.ok("why deploy/web"), &[name(&waiting), "9"]);
}

#[test]
fn says_what_cannot_be_done() {
    let cell = Cell::store_only();
    cell.apply(&[web("Deployment", "v1", 1), web("StatefulSet", "v1", 1), config_map("c", "")]);
    play(
        &cell,
        &[
            ("rollout undo deploy web", 1, "no earlier revision"),
            ("rollout status deploy/web --timeout 100ms", 1, "its controller has yet to see the change"),
            ("rollout status deploy/web --watch=false", 0, "waiting for deployment/web"),
            ("rollout status deploy/nosuch", 1, "not found"),
            ("rollout restart cm/c", 1, "a ConfigMap has no rollouts"),
            ("rollout pause sts/web", 1, "only a Deployment"),
            ("rollout resume deploy/web", 0, "not paused"),
            ("rollout pause deploy/web", 0, "deployment/web paused"),
            ("rollout restart deploy/web", 1, "`omega rollout resume` first"),
        ],
    );
}
