//! The pods of fake nodes live and end without an agent.

use std::time::Duration;

use omega_core::testing::{TestCell, node, pod};
use omega_core::{Draft, Group, Labels, Phase, format_time, node_lease};
use serde_json::{Value, json};

use crate::fixture::{assert_at_rest, cell, delete, jump, pods, seconds};

const MILLISECOND: Duration = Duration::from_millis(1);

fn add_lasting(cell: &mut TestCell, shorthand: &str, duration: &str) {
    let mut draft = pod(shorthand);
    draft.annotations = draft.annotations.with("omega/fake-duration", duration);
    cell.commit(Group::new().create(draft)).unwrap();
}

fn phase(cell: &TestCell, pod: &str) -> Phase {
    cell.object("Pod", pod).phase()
}

#[test]
fn a_pod_succeeds_exactly_after_its_duration() {
    for (text, milliseconds) in [("30s", 30_000), ("1h 5m", 3_900_000), ("250ms", 250), ("2", 2000), ("1.5", 1500)] {
        let mut cell = cell();
        add_lasting(&mut cell, "a", text);
        assert_eq!(phase(cell.advance(Duration::from_millis(milliseconds - 1)), "a"), Phase::Running, "{text}");
        assert_eq!(phase(cell.advance(MILLISECOND), "a"), Phase::Succeeded, "{text}");
    }
}

#[test]
fn the_duration_runs_from_the_start_not_from_the_creation() {
    let mut cell = cell();
    add_lasting(&mut cell, "a cpu=64", "10s");
    add_lasting(&mut cell, "b cpu=64", "10s");
    assert_eq!(phase(cell.advance(seconds(19)), "b"), Phase::Running);
    assert_eq!(phase(cell.advance(seconds(1)), "b"), Phase::Succeeded);
}

#[test]
fn a_duration_that_cannot_be_read_fails_the_pod_and_says_so() {
    for text in ["soon", "", "-1", "NaN"] {
        let mut cell = cell();
        add_lasting(&mut cell, "a", text);
        let status = cell.settle().object("Pod", "a").status().to_value();
        assert_eq!([&status["phase"], &status["reason"]], ["Failed", "InvalidFakeDuration"], "{text:?}");
    }
}

#[test]
fn a_pod_without_a_duration_runs_until_it_is_deleted() {
    let mut cell = cell();
    assert_at_rest(cell.add_pod("a"));
    let pod = cell.object("Pod", "a").clone();
    assert!(pod.is_ready());
    delete(&mut cell, pod.uid());
    assert!(pods(cell.settle()).is_empty());
}

#[test]
fn the_pods_of_a_real_node_are_left_to_its_agent() {
    let (mut cell, mut real) = (cell(), node("real"));
    real.annotations = Labels::default();
    cell.commit(Group::new().create(real).create(Draft::new(node_lease("real"), Value::Null))).unwrap();
    add_lasting(&mut cell, "a node=real", "1s");
    assert_eq!(phase(cell.advance(seconds(60)), "a"), Phase::Pending);

    let pod = cell.object("Pod", "a").uid();
    delete(&mut cell, pod);
    assert!(cell.advance(seconds(60)).object("Pod", "a").may_be_running());
}

#[test]
fn a_pod_is_ready_only_while_its_readiness_gate_is_open_and_ends_on_time_all_the_same() {
    let (mut cell, mut draft) = (cell(), pod("a duration=60s"));
    let mut body = draft.body.to_value();
    body["spec"]["readinessGates"] = json!([{"conditionType": "example.com/registered"}]);
    draft.body = body.into();
    cell.commit(Group::new().create(draft)).unwrap();
    assert!(phase(cell.settle(), "a") == Phase::Running && !cell.pod("a").is_ready());
    for (gate, is_ready) in [("True", true), ("False", false), ("True", true)] {
        let mut status = cell.advance(seconds(10)).pod("a").status().to_value();
        status["conditions"] = json!([status["conditions"][0], {"type": "example.com/registered", "status": gate}]);
        cell.commit(Group::new().set_status(cell.pod("a").uid(), status)).unwrap();
        assert_eq!(cell.settle().pod("a").is_ready(), is_ready);
        let ready = &cell.pod("a").status().to_value()["conditions"][0];
        assert_eq!(ready["lastTransitionTime"], format_time(cell.now()));
    }
    assert_eq!([29, 2].map(|wait| phase(cell.advance(seconds(wait)), "a")), [Phase::Running, Phase::Succeeded]);
}

#[test]
fn a_pod_that_started_while_the_clock_was_ahead_ends_after_its_duration() {
    let mut cell = cell();
    jump(&mut cell, |cell| add_lasting(cell, "a", "10s"));
    assert_eq!([9, 1].map(|wait| phase(cell.advance(seconds(wait)), "a")), [Phase::Running, Phase::Succeeded]);
}
