//! What `omega apply --dry-run` says would follow.

use serde_json::{Value, json};

use crate::harness::manifests::{config_map, deployment, fake_node, file_of, gang, idle, job, pod, with};
use crate::harness::{Cell, assert_says};

fn forecast(cell: &Cell, objects: &[Value]) -> Value {
    let printed = cell.feed("apply -f - --dry-run -o json", &file_of(objects)).success();
    serde_json::from_str::<Value>(&printed).unwrap()["forecast"].take()
}

/// Placements, evictions, deletions and pods left waiting.
fn counts(forecast: &Value) -> [usize; 4] {
    ["placements", "evictions", "deletions", "waiting"].map(|list| forecast[list].as_array().unwrap().len())
}

#[test]
fn it_lists_what_fits_and_what_is_left_over_and_writes_nothing() {
    let cell = Cell::without_agent();
    cell.apply(&[fake_node("n1", 4), fake_node("n2", 3)]);
    let (revision, web) = (cell.revision(), [deployment("web", 10, idle(1))]);
    let outcome = cell.feed("apply -f - --dry-run", &file_of(&web));
    assert_eq!(outcome.stderr, "");
    assert_says(
        &outcome.success(),
        &[
            "web created (dry run)",
            "Would place 7 pods:",
            "on n2 by service",
            "leave 3 pods waiting",
            "than 1 cpu free",
        ],
    );
    assert_eq!(counts(&forecast(&cell, &web)), [7, 0, 0, 3]);
    assert_eq!(counts(&forecast(&cell, &gang("g", 8, idle(1)))), [0, 0, 0, 8]);
    assert_eq!(forecast(&cell, &[job("j", 9, 2, idle(1))])["placements"][1]["author"], "batch");
    let classless = [deployment("bad", 1, with(idle(1), "priorityClassName", "nosuch"))];
    let printed = cell.feed("apply -f - --dry-run", &file_of(&classless)).success();
    assert_says(&printed, &["Would get no pods: deployment/bad", "no PriorityClass"]);
    assert_eq!(cell.revision(), revision);
}

#[test]
fn it_reports_only_what_the_manifest_causes() {
    let cell = Cell::without_agent();
    let stray = pod("stray", with(idle(1), "schedulerName", "absent"));
    cell.apply(&[fake_node("n1", 4), deployment("old", 5, idle(1)), stray]);
    cell.ok("wait deploy/old --for=jsonpath={.status.readyReplicas}=4");

    let urgent = pod("urgent", with(idle(2), "priority", 9));
    for (object, expected) in [
        (config_map("c", ""), [0, 0, 0, 0]),
        (deployment("old", 5, idle(1)), [0, 0, 0, 0]),
        (fake_node("n2", 4), [1, 0, 0, 0]),
        (deployment("old", 2, idle(1)), [0, 0, 3, 0]),
        // The last old pod may not go before the second new one is ready, and that has no room beside it.
        (deployment("old", 2, idle(2)), [1, 0, 4, 1]),
        (with(deployment("old", 2, idle(2)), "spec.strategy.type", "Recreate"), [2, 0, 5, 0]),
        // The victims' replacements find no room.
        (urgent.clone(), [1, 2, 0, 2]),
    ] {
        let forecast = forecast(&cell, std::slice::from_ref(&object));
        assert_eq!(counts(&forecast), expected, "{object}\n{forecast:#}");
    }
    let printed = cell.feed("apply -f - --dry-run", &file_of(&[urgent])).success();
    assert_says(&printed, &["Would evict 2 pods:", "on n1 preempted by service for pod/urgent"]);
}

#[test]
fn it_says_when_a_scheduler_is_played_by_another_or_would_not_act() {
    let cell = Cell::store_only();
    let mine = |name| pod(name, with(idle(1), "schedulerName", "mine"));
    cell.apply(&[fake_node("n1", 4), mine("backlog"), deployment("unseen", 9, idle(1))]);
    let outcome = cell.feed("apply -f - --dry-run", &file_of(&[mine("p")]));
    assert_says(
        &outcome.stderr,
        &["service is the stand-in for the scheduler mine", "no scheduler named mine is running"],
    );
    assert_says(&outcome.success(), &["Would place 1 pod: pod/p on n1 by service, standing in for mine"]);

    cell.ok("scheduler pause mine");
    let paused = forecast(&cell, &[mine("p")]);
    assert_eq!(counts(&paused), [0, 0, 0, 1]);
    assert_says(&json!([paused["waiting"], paused["caveats"]]).to_string(), &["is paused until", "mine is paused"]);
}

#[test]
fn a_million_replicas_are_cut_short() {
    let cell = Cell::store_only();
    cell.apply(&(0..10).map(|index| fake_node(&format!("n{index}"), 4)).collect::<Vec<_>>());
    let outcome = cell.feed("apply -f - --dry-run", &file_of(&[deployment("vast", 1_000_000, idle(1))]));
    assert_says(&outcome.stderr, &["only a part of what would follow", "more than 20000"]);
    let printed = outcome.success();
    assert_says(&printed, &["Would place 40 pods", "and 20 more; -o json lists all"]);
    assert!(printed.lines().count() < 40, "{printed}");
}
