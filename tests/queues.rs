//! Queues through the command line, as `docs/queues.md` shows them.

use serde_json::json;

use crate::harness::manifests::{file_of, idle, job, pod, with, with_gpus};
use crate::harness::{Cell, assert_says, eventually, in_repository};

fn example(name: &str) -> String {
    std::fs::read_to_string(in_repository(&format!("examples/queues/{name}.yaml"))).unwrap()
}

fn three_teams() -> Cell {
    let cell = Cell::without_agent();
    for name in ["nodes", "teams"] {
        assert_eq!(cell.feed("apply -f -", &example(name)).stderr, "");
    }
    for team in ["vision", "speech"] {
        cell.ok(&format!("credential issue {team} --role user -n {team} --max-priority batch"));
    }
    cell
}

fn await_queues(cell: &Cell, row: &str) {
    let squeezed = || cell.ok("get clusterqueues").split_whitespace().collect::<Vec<_>>().join(" ");
    eventually(row, || squeezed().contains(row).then_some(()));
}

#[test]
fn borrowed_gpus_come_back_and_every_command_says_for_whom() {
    let cell = three_teams();
    cell.feed("--config vision.conf apply -n vision -f -", &example("sweep")).success();
    await_queues(&cell, "nvidia.com/gpu=24/12 nvidia.com/gpu=12");
    cell.feed("--config speech.conf apply -n speech -f -", &example("train")).success();
    await_queues(&cell, "nvidia.com/gpu=16/12 nvidia.com/gpu=4");
    await_queues(&cell, "speech lab Ready 0 1 cpu=32/64");

    let reclaim = cell.list("txn list --object pods --author batch")[1]["revision"].clone();
    assert_says(
        &cell.ok(&format!("txn show {reclaim}")),
        &["(reclaimed for pod/speech/train-", "from the quota of speech"],
    );
    assert_says(&cell.ok("txn stats"), &["Reclaimed: 8 pods by batch"]);
    assert_says(&cell.run("get cohorts").stderr, &["no cohorts found"]);
    assert_says(&cell.ok("describe clusterqueue vision"), &["borrowed"]);
    assert_says(&cell.ok("--config speech.conf why -n speech job/train"), &["2 placed"]);
    cell.feed("--config speech.conf apply -n speech -f -", &file_of(&[pod("more", with_gpus(1))])).success();
    let why = cell.ok("--config speech.conf why -n speech more");
    assert_says(&why, &["Cohort lab", "borrowing: vision (4)", "it would be borrowing"]);
    assert!(!why.contains("sweep"), "{why}");

    for (name, spec, queue, words) in [
        ("huge", with_gpus(25), "default", "its queue can never hold it"),
        ("lost", with_gpus(1), "night", "no LocalQueue night"),
    ] {
        let labels = json!({"kueue.x-k8s.io/queue-name": queue});
        cell.feed("apply -n search -f -", &file_of(&[with(pod(name, spec), "metadata.labels", labels)])).success();
        assert_says(&cell.ok(&format!("why -n search {name}")), &[words]);
    }

    let replayed = |flags: &str| {
        let case = &cell.json(&format!("sim replay --policy batch {flags}"))["cases"][1];
        [case["cell"]["evictions"].clone(), case["tenants"]["vision"]["jobs"].clone()]
    };
    cell.write("never.yaml", &example("teams").replace("reclaimWithinCohort: Any", "reclaimWithinCohort: Never"));
    assert_eq!([replayed(""), replayed("--queues never.yaml")], [[8.0, 24.0], [0.0, 24.0]]);
}

#[test]
fn a_user_writes_no_queue_and_names_no_class_above_its_limit() {
    let cell = three_teams();
    let as_user = |object| cell.feed("--config vision.conf apply -n vision -f -", &file_of(&[object]));
    let kueue = |kind, name| json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}});
    let local = with(kueue("LocalQueue", "mine"), "spec.clusterQueue", "speech");
    assert_says(&as_user(local).failure(1), &["denied"]);

    let class = |name, value: i32| with(kueue("WorkloadPriorityClass", name), "value", value);
    cell.apply(&[class("high", 100), class("low", -1)]);
    let naming = |class| json!({"kueue.x-k8s.io/priority-class": class});
    for (object, labels) in [
        (pod("a", idle(1)), "metadata.labels"),
        (job("b", 1, 1, idle(1)), "metadata.labels"),
        (job("c", 1, 1, idle(1)), "spec.template.metadata.labels"),
    ] {
        assert_says(&as_user(with(object.clone(), labels, naming("high"))).failure(1), &["above the limit of 0"]);
        as_user(with(object, labels, naming("low"))).success();
    }
    assert_says(&cell.try_apply(&[class("low", 1)]).failure(1), &["the user vision"]);
}
