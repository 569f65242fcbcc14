//! `/metrics`, `/healthz`, `/readyz`, the example alerts, and logs as JSON.

use std::process::Command;

use serde_json::Value;

use crate::harness::library::Library;
use crate::harness::manifests::{contest, fake_node, idle, job};
use crate::harness::members::Members;
use crate::harness::tools::{http, tool};
use crate::harness::{Cell, Process, assert_says, eventually, in_repository};

const FLAGS: &str = "--metrics 127.0.0.1:0 --log-format json";

/// From the first line of its log.
fn address_of(part: &Process) -> String {
    let first: Value = serde_json::from_str(part.stderr().lines().next().unwrap()).unwrap();
    assert!(first["timestamp"].is_string() && first["level"] == "INFO", "{first}");
    first["address"].as_str().unwrap().into()
}

fn get(part: &Process, path: &str) -> (u16, String) {
    let (status, _, body) = http(&address_of(part), &format!("GET {path}"), "");
    (status, body)
}

fn value(part: &Process, series: &str) -> Option<f64> {
    get(part, "/metrics").1.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

fn await_readiness(part: &Process, expected: (u16, &str)) {
    eventually(&format!("/readyz says {expected:?}"), || {
        let (status, body) = get(part, "/readyz");
        ((status, body.trim()) == expected).then_some(())
    });
}

#[test]
fn every_part_serves_metrics_that_promtool_accepts_and_the_alerts_use_only_those() {
    let Some(promtool) = tool("promtool") else { return };
    let cell = Cell::unstarted();
    let store = cell.serve(&format!("store --data data --listen 127.0.0.1:0 {FLAGS}"));
    cell.apply(&contest());
    Library::connect(&cell).lose_race("first", "second", "n1");
    let clients = ["scheduler batch", "controllers", "agent --stop-pods --data agent", "console --listen 127.0.0.1:0"];
    let clients = clients.map(|line| cell.serve(&format!("{line} {FLAGS}")));
    cell.apply(&[fake_node("n2", 2), job("small", 2, 2, idle(1))]);

    for (part, series, expected) in [
        (&store, r#"omega_store_conflicts_total{rule="capacity",scheduler="batch"}"#, 1.0),
        (&store, r#"omega_store_commits_total{scheduler="batch"}"#, 2.0),
        (&store, "omega_store_is_leader", 1.0),
        (&clients[0], r#"omega_client_commits_total{part="batch"}"#, 2.0),
        (&clients[0], r#"omega_client_queue_depth{part="batch"}"#, 1.0),
    ] {
        eventually(&format!("{series} is {expected}"), || value(part, series).filter(|found| *found == expected));
    }
    for series in ["omega_store_commit_seconds_count", "omega_store_fsync_seconds_count"] {
        assert!(value(&store, series).unwrap() > 0.0, "{series}");
    }

    let (mut served, folder) = (String::new(), in_repository("examples/prometheus"));
    let check = |words: &str, input: &str| {
        let mut command = Command::new(&promtool);
        command.args(words.split(' ')).current_dir(&folder);
        Process::start(command, input).finish().success()
    };
    for part in clients.iter().chain([&store]) {
        await_readiness(part, (200, "ok"));
        assert_eq!(get(part, "/healthz").0, 200);
        let metrics = get(part, "/metrics").1;
        check("check metrics", &metrics);
        served += &metrics;
    }
    assert_says(&check("check rules alerts.yml", ""), &["SUCCESS"]);
    assert_says(&check("test rules alerts.test.yml", ""), &["SUCCESS"]);
    for file in [folder.join("alerts.yml"), in_repository("docs/metrics.md")] {
        let text = std::fs::read_to_string(file).unwrap();
        let words = text.split(|character: char| !character.is_alphanumeric() && character != '_');
        // A client has no series of conflicts until it has had one.
        let names = words.filter(|word| word.starts_with("omega_") && *word != "omega_client_conflicts_total");
        names.for_each(|name| assert!(served.contains(&format!("\n{name}")), "no part serves {name}"));
    }
}

#[test]
fn without_a_majority_nothing_is_ready_and_everything_is_healthy() {
    let cell = Cell::unstarted();
    let mut members = Members::init(&cell);
    members.launch = |cell, id| cell.command(&format!("store --data data/store-{id} {FLAGS}"));
    let mut members = members.started();
    let scheduler = cell.serve(&format!("scheduler batch {FLAGS}"));
    await_readiness(members.process(1), (200, "ok"));

    [2, 3].into_iter().for_each(|id| members.kill(id));
    await_readiness(members.process(1), (503, "the store has no leader"));
    await_readiness(&scheduler, (503, "waiting for the store"));
    assert_eq!([get(members.process(1), "/healthz").0, get(&scheduler, "/healthz").0], [200, 200]);

    members.start(2);
    await_readiness(members.process(1), (200, "ok"));
    await_readiness(&scheduler, (200, "ok"));
    for log in [scheduler.stderr(), members.process(1).stderr()] {
        log.lines().for_each(|line| assert!(serde_json::from_str::<Value>(line).is_ok(), "{line}"));
    }
}
