//! Whom a hold counts against, its bounds, and how it ends.

use std::time::Duration;

use omega_cell::limits::{HOLD_REST, MAX_CLAIMANTS, MAX_HOLDS_IN_A_ROW};
use omega_cell::{Author, HoldTimers, Role};
use serde_json::json;

use crate::fixture::{Cell, pod_group, scheduler, setting};
use crate::shorthand::pod;

#[test]
fn a_hold_counts_against_lower_priorities_and_younger_equals() {
    let held = |revision| format!("capacity: cpu 2 > 1, lost to admin@{revision} pod/big");
    for (other, before, expected) in [
        ("cpu=1 priority=0", "hold big n1", "ok".into()),
        ("cpu=2 priority=0", "hold big n1", held(5)),
        ("cpu=2 priority=5 scheduler=batch", "hold big n1", held(5)),
        ("cpu=2 priority=6", "hold big n1", "ok".into()),
        ("cpu=2 priority=0", "hold big n2", "ok".into()),
        ("cpu=2 priority=5", "hold big n1; hold other n2", held(5)),
        ("cpu=2 priority=5", "hold other n2; hold big n1", "ok".into()),
        ("cpu=2 priority=5", "hold other n2; hold big n1; hold other n2", "ok".into()),
        ("cpu=2 priority=5", "hold other n2, hold big n1", held(5)),
        ("cpu=2 priority=0", "hold other n2; hold big n1", held(6)),
        ("cpu=2 priority=0", "hold big n1; label n1 rack=7", held(5)),
        ("cpu=2 priority=0", "hold big n1; hold big n2", "ok".into()),
        ("cpu=2 priority=0", "hold big n1; release big", "ok".into()),
        ("cpu=2 priority=0", "hold big n1; place big n2", "ok".into()),
        ("cpu=2 priority=0", "hold big n1; delete big", "ok".into()),
        ("port=80 priority=0", "hold big n1", "ok".into()),
    ] {
        let cell = Cell::of(&format!("n1 cpu=4; n2 cpu=9; big cpu=3 port=80 priority=5; other {other}"));
        assert_eq!(cell.after(before).place("other", "n1"), expected, "{other} after {before}");
    }
}

#[test]
fn a_hold_does_not_count_against_its_pod_or_its_gang() {
    let mut cell = Cell::of("n1 cpu=2; n2 cpu=2; solo cpu=2; a cpu=2 gang=g; b cpu=2 gang=g");
    cell.put(pod_group("g", 1));
    let cell = cell.after("hold solo n1; hold a n2");
    assert_eq!([cell.open_to("solo"), cell.open_to("b")], ["n1 n2", "n2"]);
}

#[test]
fn a_hold_obeys_the_rules_that_waiting_cannot_mend() {
    for (author, before, group, expected) in [
        ("service", "", "hold a n1", "ok"),
        ("batch", "", "hold a n1", "ownership"),
        ("batch", "hold a n1", "release a", "ownership"),
        ("service", "", "hold full n1", "bound, lost to admin@5 pod/full"),
        ("service", "", "hold a full", "node"),
        ("service", "", "hold a n2", "node"),
        ("service", "", "hold a n3", "selector"),
        ("service", "", "hold a n4", "hold"),
        ("service", "hold equal n1", "hold a n1", "hold"),
        ("service", "hold low n1", "hold a n1", "ok"),
        ("service", "", "hold a n1 14400", "ok"),
        ("service", "", "hold a n1 14401", "hold"),
        ("service", "", "hold a n1 18446744073709551615", "hold"),
    ] {
        let cell = Cell::of(
            "n1 cpu=4 @disk=ssd; n2 cpu=4 @disk=ssd taint=x; n3 cpu=4; n4 cpu=2 @disk=ssd; full cpu=4 node=n1; \
             a cpu=3 ?disk=ssd; equal cpu=2; low cpu=2 priority=-1",
        );
        assert_eq!(
            cell.after(before).run_as(&scheduler(author), group),
            expected,
            "{group} by {author} after {before:?}"
        );
    }
}

#[test]
fn a_pod_must_rest_after_too_many_holds_in_a_row() {
    let mut cell = Cell::of("n1; a");
    for _ in 0..MAX_HOLDS_IN_A_ROW {
        assert_eq!([cell.run("hold a n1"), cell.run("release a")], ["ok", "ok"]);
    }
    cell.now = cell.now + (HOLD_REST - Duration::from_millis(1));
    assert_eq!(cell.run("hold a n1"), "hold");
    cell.now = cell.now + Duration::from_millis(1);
    assert_eq!(cell.run("hold a n1"), "ok");
    assert_eq!(cell.object("a").hold().map(|hold| (hold.count, hold.since)), Some((1, cell.state.revision())));
}

#[test]
fn each_scheduler_has_only_so_many_pods_or_gangs_that_hold() {
    let mut cell = Cell::of("n1; late; theirs scheduler=batch; a gang=g; b gang=g");
    cell.put(pod_group("g", 1));
    for index in 1..MAX_CLAIMANTS {
        cell.create(pod(&format!("p{index}")));
        assert_eq!(cell.run(&format!("hold p{index} n1")), "ok");
    }
    for (group, expected) in [
        ("hold a n1", "ok"),
        ("hold late n1", "hold"),
        ("hold b n1", "ok"),
        ("hold p1 n1", "ok"),
        ("hold theirs n1", "ok"),
        ("release a, hold late n1", "hold"),
        ("place p1 n1, hold late n1", "ok"),
    ] {
        assert_eq!(cell.run(group), expected, "{group}");
    }
}

#[test]
fn a_hold_ends_with_its_time_its_node_its_spec_or_a_pause() {
    type Event = fn(&mut Cell);
    let cases: [(&str, Event, bool); 6] = [
        ("nearly over", |cell| cell.now = cell.now + Duration::from_secs(59), true),
        ("over", |cell| cell.now = cell.now + Duration::from_secs(60), false),
        ("the node is deleted", |cell| cell.must(cell.group("delete n1")), false),
        ("paused", |cell| cell.put(setting("Scheduler", "service", json!({"paused": true}))), false),
        ("a new spec", |cell| cell.put(pod("a cpu=1")), false),
        ("a new label", |cell| cell.put(pod("a @app=web")), true),
    ];
    for (case, event, still_holds) in cases {
        let mut cell = Cell::of("n1; a").after("hold a n1 60");
        event(&mut cell);
        let ended = HoldTimers::default().end_holds(&cell.state, cell.now);
        cell.transact(&Author::new(Role::Store, "store"), ended);
        assert_eq!(cell.object("a").held_node().is_some(), still_holds, "{case}");
    }
}

#[test]
fn the_store_does_not_end_a_hold_that_was_renewed_meanwhile() {
    let mut cell = Cell::of("n1 pods=1; running node=n1; a").after("hold a n1 60");
    cell.now = cell.now + Duration::from_secs(60);
    let ended = HoldTimers::default().end_holds(&cell.state, cell.now).remove(0);
    let mut cell = cell.after("hold a n1 60");
    assert_eq!(cell.commit_as(&Author::new(Role::Store, "store"), ended), "ok");
    assert!(cell.object("a").held_node().is_some());
}

#[test]
fn a_hold_ends_when_the_time_is_stepped_back_past_it() {
    let (mut cell, store) = (Cell::of("n1; a"), Author::new(Role::Store, "store"));
    let (right, wrong) = (cell.now, cell.now + Duration::from_secs(30 * 24 * 3600));
    cell.now = wrong;
    assert_eq!(cell.commit_as(&store, cell.state.raise_rules(2).unwrap()), "ok");
    let mut cell = cell.after("hold a n1 60");
    cell.now = right;
    assert_eq!(cell.commit_as(&store, cell.state.step_clock(wrong, right).unwrap()), "ok");
    cell.transact(&store, HoldTimers::default().end_holds(&cell.state, right));
    assert_eq!(cell.object("a").held_node(), None);
    assert_eq!(cell.after("hold a n1 60").object("a").hold().unwrap().count, 1);
}
