//! Scheduling gates and readiness gates.

use omega_cell::{Draft, Group};
use serde_json::{Value, json};

use crate::fixture::{Cell, with_spec};
use crate::shorthand::pod;

fn gated(shorthand: &str, gates: &[&str]) -> Draft {
    with_spec(
        pod(shorthand),
        &json!({"schedulingGates": Vec::from_iter(gates.iter().map(|name| json!({"name": name})))}),
    )
}

#[test]
fn a_pod_is_placed_only_once_its_last_gate_is_removed() {
    let mut cell = Cell::of("n1");
    assert_eq!(cell.commit(Group::new().create(gated("pinned node=n1", &["x"]))), "gate");
    let a = cell.create(gated("a", &["x", "y"]));
    assert_eq!([cell.run("place a n1"), cell.run("hold a n1")], ["gate", "gate"]);
    cell.put(gated("a", &["y"]));
    assert_eq!(cell.run("place a n1"), "gate");
    assert_eq!(cell.commit(Group::new().update(a, gated("a", &["x", "y"]))), "immutable");
    cell.put(gated("a", &[]));
    assert_eq!(cell.run("place a n1"), "ok");
}

#[test]
fn a_pod_is_ready_only_while_its_node_and_all_its_gates_say_so() {
    let condition = |sort: &str, status: &str| json!({"type": sort, "status": status});
    let running = |conditions: Vec<Value>| json!({"phase": "Running", "conditions": conditions});
    for (stored, reported, is_ready) in [
        (vec![], "True", false),
        (vec![condition("x", "True")], "True", false),
        (vec![condition("x", "True"), condition("y", "False")], "True", false),
        (vec![condition("x", "True"), condition("y", "True")], "False", false),
        (vec![condition("x", "True"), condition("y", "True")], "True", true),
    ] {
        let mut cell = Cell::of("n1");
        let gates = json!({"readinessGates": [{"conditionType": "x"}, {"conditionType": "y"}]});
        let a = cell.create(with_spec(pod("a node=n1"), &gates));
        cell.must(Group::new().set_status(a, running(stored.clone())));
        let status = cell.object("a").with_readiness_gates(running(vec![condition("Ready", reported)]));
        assert_eq!(status["conditions"].as_array().unwrap()[1..], stored);
        cell.must(Group::new().set_status(a, status));
        assert_eq!(cell.object("a").is_ready(), is_ready, "{stored:?}");
    }
}
