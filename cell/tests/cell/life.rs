//! A pod from its creation to its removal.

use std::time::Duration;

use omega_cell::{Author, Draft, Group, Key, Owner, Role, Stage, Uid};
use serde_json::{Value, json};

use crate::fixture::{Cell, phase, summary};
use crate::shorthand::{node, pod};

#[test]
fn a_stopping_pod_frees_its_room_and_holds_its_name() {
    let mut cell = Cell::of("n1 cpu=4; a cpu=4 node=n1; b cpu=4");
    let first = cell.uid("a");
    cell.must(Group::new().delete(first));
    assert_eq!(cell.place("b", "n1"), "ok");
    assert_eq!(cell.commit(Group::new().create(pod("a"))), "exists, lost to admin@2 pod/a");

    cell.must(Group::new().set_status(first, phase("Failed")));
    assert!(cell.create(pod("a")) > first);
    assert_eq!(cell.free("n1").cpu, 0, "the room is given back only once");
}

#[test]
fn a_delete_waits_only_for_a_pod_that_may_be_running() {
    type Delete = fn(Uid) -> Group;
    let cases: [(&str, &str, Delete, bool); 5] = [
        ("waiting", "a cpu=1", |a| Group::new().delete(a), false),
        ("placed", "a cpu=1 node=n1", |a| Group::new().delete(a), true),
        ("finished", "a cpu=1 node=n1", |a| Group::new().set_status(a, phase("Succeeded")).delete(a), false),
        ("forced", "a cpu=1 node=n1", |a| Group::new().force_delete(a), false),
        ("forced while stopping", "a cpu=1 node=n1", |a| Group::new().delete(a).force_delete(a), false),
    ];
    for (case, pod, delete, stays) in cases {
        let mut cell = Cell::of(&format!("n1 cpu=4; {pod}"));
        cell.must(delete(cell.uid("a")));
        assert_eq!((cell.find("a").is_some(), cell.free("n1").cpu), (stays, 4000), "{case}");
    }
}

#[test]
fn a_second_delete_can_only_hurry_the_first() {
    let mut cell = Cell::of("n1; a node=n1");
    for (asked, expected) in [(20, 20), (60, 20), (5, 5)] {
        cell.must(Group::new().delete_within(cell.uid("a"), Duration::from_secs(asked)));
        assert_eq!(cell.object("a").stop().unwrap().grace, Duration::from_secs(expected));
    }
}

#[test]
fn finishing_frees_the_room_and_is_irreversible() {
    const ENDED: &str = "immutable, lost to admin@3 pod/a";
    for (first, second, expected, free_cpu) in [
        ("Pending", "Running", "ok", 0),
        ("Running", "Succeeded", "ok", 1000),
        ("Running", "Failed", "ok", 1000),
        ("Succeeded", "Succeeded", "ok", 1000),
        ("Succeeded", "Running", ENDED, 1000),
        ("Succeeded", "Failed", ENDED, 1000),
        ("Failed", "Pending", ENDED, 1000),
        ("Failed", "Succeeded", ENDED, 1000),
        ("Running", "Dozing", "invalid", 0),
    ] {
        let mut cell = Cell::of("n1 cpu=1; a cpu=1 node=n1");
        cell.must(Group::new().set_status(cell.uid("a"), phase(first)));
        assert_eq!(cell.commit(Group::new().set_status(cell.uid("a"), phase(second))), expected, "{first}, {second}");
        assert_eq!(cell.free("n1").cpu, free_cpu, "{first}, {second}");
    }
}

#[test]
fn a_pod_without_a_node_can_fail_but_not_run() {
    for (next, expected) in [("Running", "invalid"), ("Succeeded", "invalid"), ("Failed", "ok")] {
        let mut cell = Cell::of("a");
        assert_eq!(cell.commit(Group::new().set_status(cell.uid("a"), phase(next))), expected, "{next}");
    }
}

/// A cell with a placed pod that its owner must count, and the uids of the owner and the pod.
fn with_counted_pod() -> (Cell, Uid, Uid) {
    let (mut cell, mut child) = (Cell::of("n1"), pod("a node=n1"));
    let owner = cell.create(Draft::new(Key::new("Job", "default", "job"), Value::Null));
    (child.owner, child.must_be_counted) = (Some(Owner::new(owner, "Job", "job")), true);
    let child = cell.create(child);
    (cell, owner, child)
}

#[test]
fn a_counted_pod_is_removed_when_it_is_deleted_ended_and_counted_in_any_order() {
    for order in [
        ["end", "delete", "count"],
        ["end", "count", "delete"],
        ["delete", "end", "count"],
        ["delete", "count", "end"],
        ["count", "delete", "end"],
        ["count", "end", "delete"],
    ] {
        let (mut cell, owner, child) = with_counted_pod();
        for step in order {
            assert!(cell.find("a").is_some(), "gone before {step} in {order:?}");
            cell.must(match step {
                "end" => Group::new().set_status(child, phase("Succeeded")),
                "delete" => Group::new().delete(child),
                _ => Group::new().count(child),
            });
        }
        assert!(cell.find("a").is_none() && cell.state.children(owner).is_empty(), "{order:?}");
    }
}

#[test]
fn a_pod_is_counted_once() {
    let (mut cell, owner, child) = with_counted_pod();
    cell.must(Group::new().set_status(child, phase("Succeeded")));
    assert_eq!(cell.state.children(owner).count(Stage::Uncounted), 1);
    assert_eq!(cell.commit(Group::new().count(child)), "ok");
    assert_eq!(cell.commit(Group::new().count(child)), "version");
    assert_eq!(cell.state.children(owner).count(Stage::Done), 1);
}

#[test]
fn force_does_not_skip_the_count_but_losing_the_owner_does() {
    let (mut cell, owner, child) = with_counted_pod();
    cell.must(Group::new().force_delete(child));
    assert_eq!(cell.state.children(owner).count(Stage::Uncounted), 1);
    cell.must(Group::new().delete(owner).delete(child));
    assert!(cell.find("a").is_none());
}

#[test]
fn a_node_name_on_create_is_a_placement() {
    let (admin, controller) = (Author::new(Role::Admin, "admin"), Author::new(Role::Controller, "jobs"));
    for (draft, author, expected) in [
        ("a cpu=1 node=n1", &admin, "ok"),
        ("a cpu=2 node=n1", &admin, "capacity: cpu 2 > 1, lost to admin@3 pod/b"),
        ("a ?disk=ssd node=n1", &admin, "selector"),
        ("a node=n2", &admin, "node"),
        ("a node=n3", &admin, "node"),
        ("a node=n1", &controller, "ownership"),
    ] {
        let mut cell = Cell::of("n1 cpu=4; n2 taint=x; b cpu=3 node=n1");
        assert_eq!(summary(&cell.transact(author, vec![Group::new().create(pod(draft))])[0]), expected, "{draft}");
        let is_placed = cell.find("a").map(|pod| pod.placement().is_some());
        assert_eq!(is_placed, (expected == "ok").then_some(true), "{draft}");
    }
}

#[test]
fn a_placed_pod_keeps_its_spec_and_its_node() {
    for (before, after, expected) in [
        ("a cpu=1", "a cpu=2", "ok"),
        ("a cpu=1", "a cpu=1 node=n1", "immutable"),
        ("a cpu=1", "b cpu=1", "immutable"),
        ("a cpu=1 node=n1", "a cpu=1 node=n1 @tier=gold", "ok"),
        ("a cpu=1 node=n1", "a cpu=1", "ok"),
        ("a cpu=1 node=n1", "a cpu=2", "immutable"),
        ("a cpu=1 node=n1", "a cpu=1 ?disk=ssd", "immutable"),
        ("a cpu=1 node=n1", "a cpu=1 scheduler=batch", "immutable"),
        ("a cpu=1 node=n1", "a cpu=1 node=n2", "immutable"),
    ] {
        let mut cell = Cell::of(&format!("n1 cpu=4; n2 cpu=4; {before}"));
        let nodes = cell.state.nodes().to_vec();
        assert_eq!(cell.commit(Group::new().update(cell.uid("a"), pod(after))), expected, "{before} to {after}");
        assert_eq!(cell.state.nodes(), nodes, "{before} to {after}");
    }
}

#[test]
fn a_pod_that_grew_after_the_plan_is_judged_at_its_new_size() {
    let mut cell = Cell::of("n1 cpu=4; a cpu=1");
    let planned = cell.placing("a", "n1");
    cell.must(Group::new().update(cell.uid("a"), pod("a cpu=5")));
    assert_eq!(cell.commit(planned), "capacity: cpu 5 > 4");
}

#[test]
fn a_node_that_shrinks_or_is_relabelled_keeps_its_pods() {
    let mut cell = Cell::of("n1 cpu=4 @disk=ssd; a cpu=2 ?disk=ssd node=n1; b cpu=2 node=n1; c cpu=1");
    let n1 = cell.uid("n1");
    cell.must(Group::new().update(n1, node("n1")).set_status(n1, json!({"allocatable": {"cpu": 2}})));
    assert_eq!(cell.state.pods_on(n1).filter(|pod| pod.is_active()).count(), 2);

    // The first pod to end only pays off the debt.
    for (ending, free_cpu, expected) in [("a", 0, "capacity: cpu 1 > 0, lost to admin@3 pod/b"), ("b", 2000, "ok")] {
        cell.must(Group::new().set_status(cell.uid(ending), phase("Succeeded")));
        assert_eq!(cell.free("n1").cpu, free_cpu, "after {ending}");
        assert_eq!(cell.place("c", "n1"), expected, "after {ending}");
    }
}
