//! The rule `capacity` where nodes lend.

use omega_cell::{Author, Draft, Group, Role, StopReason, node_lease};
use serde_json::{Value, json};

use crate::fixture::{Cell, setting};
use crate::shorthand::{node, pod};

const BORROWS: &str = "@omega/borrow=true";

fn set_lending(cell: &mut Cell, lending: Value) -> String {
    let mut status = cell.object("n1").status().to_value();
    status["lending"] = lending;
    cell.commit(Group::new().set_status(cell.uid("n1"), status))
}

/// Of the 8 CPUs of `n1`, `a` and `b` ask for 3 each and reserve 2 together.
fn lending(others: &str) -> Cell {
    let lenders = "a cpu=3 node=n1 priority=production; b cpu=3 node=n1";
    let mut cell = Cell::of(&format!("n1 cpu=8 pods=5 x.io/gpu=1; {lenders}; {}", others.replace('~', BORROWS)));
    let revision = cell.state.revision().0;
    assert_eq!(set_lending(&mut cell, json!({"revision": revision, "reserved": {"cpu": 2}})), "ok");
    cell
}

#[test]
fn each_kind_of_pod_has_its_own_room() {
    for (case, others, before, expected) in [
        ("a borrower gets the difference", "p cpu=6 ~", "", "ok"),
        ("and no more", "p cpu=7 ~", "", "capacity: cpu 7 > 6"),
        ("beside other borrowers", "q cpu=4 ~; p cpu=3 ~", "place q n1", "capacity: cpu 3 > 2"),
        ("the rest go by requests", "p cpu=3", "", "capacity: cpu 3 > 2"),
        ("production too", "p cpu=3 priority=production", "", "capacity: cpu 3 > 2"),
        ("production never waits for borrowers", "q cpu=6 ~; p cpu=2 priority=production", "place q n1", "ok"),
        ("the rest do", "q cpu=5 ~; p cpu=2", "place q n1", "capacity: cpu 2 > 1"),
        ("unless reclaimed room holds them", "q cpu=4 ~; p cpu=2", "place q n1", "ok"),
        ("a newcomer reserves its request", "q cpu=2; p cpu=5 ~", "place q n1", "capacity: cpu 5 > 4"),
        ("a lender's room is not lent twice", "p cpu=7 ~", "succeed a", "capacity: cpu 7 > 6"),
        ("nor when it is told to stop", "p cpu=7 ~", "delete b", "capacity: cpu 7 > 6"),
        ("nor to its successor", "q cpu=5; p cpu=2 ~", "succeed a; place q n1", "capacity: cpu 2 > 1"),
        ("nobody reserves what nobody asks for", "p cpu=8 ~", "succeed a; succeed b", "ok"),
        ("a borrower's end frees its room", "q cpu=6 ~; p cpu=6 ~", "place q n1; succeed q", "ok"),
        ("holds count against borrowers", "q cpu=5; p cpu=2 ~", "hold q n1", "capacity: cpu 2 > 1"),
        ("a borrower holds nothing from production", "q cpu=8 ~; p cpu=2 priority=production", "hold q n1", "ok"),
        ("GPUs are not lent", "q x.io/gpu=1; p x.io/gpu=1 ~", "place q n1", "capacity: x.io/gpu 1 > 0"),
        ("nor borrowed", "q x.io/gpu=1 ~; p x.io/gpu=1 priority=production", "place q n1", "capacity: x.io/gpu 1 > 0"),
        ("nor are places", "q ~; r ~; s ~; p ~", "place q n1; place r n1; place s n1", "capacity: pods 1 > 0"),
    ] {
        let verdict = lending(others).after(before).place("p", "n1");
        assert_eq!(verdict.split(',').next(), Some(expected), "{case}");
    }
}

#[test]
fn a_quota_counts_borrowers_in_full() {
    let mut cell = lending("q cpu=2 ~; p cpu=2 ~").after("place q n1");
    cell.put(setting("ResourceQuota", "q", json!({"hard": {"cpu": 9}})));
    assert_eq!(cell.place("p", "n1"), "quota: cpu 2 > 1");
}

#[test]
fn borrowing_is_stated_at_birth_and_never_by_production() {
    let mut cell = lending("p ~; q");
    for (shorthand, expected) in [
        ("x @omega/borrow=yes", "write \"true\" or \"false\""),
        ("x @omega/borrow=true priority=production", "is production, which never borrows"),
    ] {
        let verdict = cell.transact(&crate::fixture::admin(), vec![Group::new().create(pod(shorthand))]).remove(0);
        assert!(verdict.unwrap_err().message().contains(expected), "{shorthand}");
    }
    for (name, value, expected) in [("p", "false", "immutable"), ("q", "true", "immutable"), ("q", "false", "ok")] {
        let mut draft = Draft::from(cell.object(name));
        draft.labels = draft.labels.with("omega/borrow", value);
        assert!(cell.commit(Group::new().update(cell.uid(name), draft)).starts_with(expected), "{name} {value}");
    }
}

#[test]
fn a_malformed_figure_or_delay_is_refused() {
    let mut cell = lending("p");
    for lending in [
        json!(7),
        json!({"revision": -1}),
        json!({"afterSeconds": 0}),
        json!({"reserved": {"cpu": "lots"}}),
        json!({"reserved": {"x.io/gpu": 0}}),
    ] {
        assert!(set_lending(&mut cell, lending.clone()).starts_with("invalid"), "{lending}");
    }
}

#[test]
fn controllers_evict_under_pressure_only_from_fake_nodes() {
    let (mut cell, mut real) = (lending("p"), node("n2"));
    real.annotations = Default::default();
    cell.must(Group::new().create(real).create(Draft::new(node_lease("n2"), Value::Null)));
    let (mut cell, controller) = (cell.after("place p n2"), Author::new(Role::Controller, "lending"));
    for (pod, expected) in [("p", "ownership"), ("b", "ok")] {
        let verdict = cell.commit_as(&controller, Group::new().evict(cell.uid(pod), StopReason::Pressure));
        assert!(verdict.starts_with(expected), "{pod}: {verdict}");
    }
}
