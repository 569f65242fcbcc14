//! Holds with a start, and maintenance windows.

use omega_cell::limits::{MAX_HOLD_LEAD, MAX_HOLDS_IN_A_ROW};
use omega_cell::{Group, Timestamp};

use crate::fixture::Cell;
use crate::shorthand::{node, pod};

const RUNNING: &str = "n1 cpu=8; running cpu=4 limit=1h grace=0 node=n1";

#[test]
fn another_scheduler_may_use_held_room_only_if_the_holder_is_not_delayed() {
    for (case, holder, other, expected) in [
        ("it ends in time", "cpu=8", "cpu=2 limit=3570", "n1"),
        ("its grace period ends too late", "cpu=8", "cpu=2 limit=3571", ""),
        ("it has no limit", "cpu=8", "cpu=2 estimate=1s", ""),
        ("it fits beside the holder", "cpu=6", "cpu=2", "n1"),
        ("it does not fit beside the holder", "cpu=6", "cpu=3", ""),
        ("it ends in time, and does not fit now", "cpu=8", "cpu=5 limit=1", ""),
        ("it has a higher priority", "cpu=8", "cpu=2 priority=1", "n1"),
        ("it has the holder's scheduler", "cpu=8", "cpu=2 scheduler=batch", "n1"),
    ] {
        let cell = Cell::of(&format!("{RUNNING}; large scheduler=batch {holder}; a {other}"));
        assert_eq!(cell.after("reserve large n1 7200 3600").open_to("a"), expected, "{case}");
    }
}

#[test]
fn the_room_beside_a_holder_is_given_out_once() {
    let mut cell = Cell::of(&format!("{RUNNING}; large scheduler=batch cpu=6; a cpu=2; b cpu=2"));
    assert_eq!(cell.run("reserve large n1 7200 3600, place a n1"), "ok");
    assert_eq!(cell.place("b", "n1"), "capacity: cpu 2 > 0, lost to admin@6 pod/large");
}

#[test]
fn the_time_of_the_transaction_decides_whether_a_pod_ends_in_time() {
    let mut cell = Cell::of(&format!("{RUNNING}; large scheduler=batch cpu=8; a cpu=1 limit=600 grace=0"))
        .after("reserve large n1 7200 3600");
    cell.wait(3000);
    assert_eq!(cell.open_to("a"), "n1");
    cell.now = Timestamp(cell.now.0 + 1);
    assert!(cell.place("a", "n1").starts_with("capacity"));
}

#[test]
fn a_start_never_moves_later() {
    let start = |cell: &Cell| cell.object("large").hold().unwrap().start.unwrap().0 / 1000;
    let cell = Cell::of(&format!("{RUNNING}; large cpu=8")).after("reserve large n1 60 99999999");
    assert_eq!(start(&cell), MAX_HOLD_LEAD.as_secs());
    let cell = cell.after("reserve large n1 60 3600; reserve large n1 60 5000");
    assert_eq!((start(&cell), cell.object("large").hold().unwrap().expected), (3600, Some(Timestamp(5_000_000))));
    let cell = cell.after("release large; reserve large n1 60 5000");
    assert_eq!(start(&cell), 3600);
    assert_eq!(start(&cell.after("hold large n1; reserve large n1 60 5000")), 0);
}

#[test]
fn only_a_start_that_limits_back_can_be_renewed_until_then() {
    for (case, running, lead, renewals) in [
        ("backed", "limit=100h grace=0", 100 * 3600, 99 + MAX_HOLDS_IN_A_ROW),
        ("before the limit", "limit=100h grace=0", 99 * 3600, MAX_HOLDS_IN_A_ROW),
        ("no limit", "estimate=1h", 100 * 3600, MAX_HOLDS_IN_A_ROW),
    ] {
        let mut cell = Cell::of(&format!("n1 cpu=8; running cpu=4 {running} node=n1; large cpu=8"));
        let mut renew = || {
            let verdict = cell.run(&format!("reserve large n1 7200 {lead}"));
            cell.wait(3600);
            verdict
        };
        assert_eq!((0..).take_while(|_| renew() == "ok").count() as u32, renewals, "{case}");
    }
}

#[test]
fn a_hold_ends_when_all_of_its_room_has_been_free_for_30_seconds() {
    let members = "a cpu=2 gang=g #kueue.x-k8s.io/pod-group-total-count=2; b cpu=2 gang=g #kueue.x-k8s.io/pod-group-total-count=2";
    let mut cell = Cell::of(&format!("n1 cpu=2; n2 cpu=2; running cpu=1 node=n2; {members}"))
        .after("hold a n1 600, hold b n2 600");
    cell.wait(100);
    let mut cell = cell.after("succeed running");
    cell.wait(29);
    let mut cell = cell.after("hold a n1 600, hold b n2 600");
    assert_eq!(cell.state.holders().count(), 2);
    assert_eq!(cell.hold_timers.next_due(&cell.state), Some(Timestamp(130_000)));
    cell.wait(1);
    assert_eq!(cell.state.holders().count(), 0);
}

#[test]
fn a_node_with_a_window_takes_only_pods_that_are_gone_by_then() {
    let window = "#omega/maintenance=1970-01-01T01:00:00Z/1970-01-01T02:00:00Z";
    for (settings, expected) in [
        ("limit=3570", "ok"),
        ("limit=3571", "node"),
        ("estimate=1s priority=production", "node"),
        ("tolerate=node.kubernetes.io/unschedulable", "ok"),
    ] {
        assert_eq!(Cell::of(&format!("n1 {window}; a {settings}")).place("a", "n1"), expected, "{settings}");
    }
    let mut cell = Cell::of(&format!("n1 {window}"));
    cell.wait(3600);
    assert_eq!(cell.commit(Group::new().create(pod("a limit=1 grace=0 node=n1"))), "node");
    for window in ["soon", "1970-01-01T01:00:00Z/", "1970-01-01T01:00:00Z/1970-01-01T01:00:00Z"] {
        let invalid = node(&format!("n2 #omega/maintenance={window}")).check().unwrap_err();
        assert!(invalid.field.contains("omega/maintenance"), "{invalid}");
    }
}
