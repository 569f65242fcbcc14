//! Room that is held for the pod that will replace one that has stopped.

use omega_cell::{Author, Draft, Group, Owner, Role, kind};
use serde_json::json;

use crate::fixture::{Cell, pod_group, scheduler, setting, with_spec};
use crate::shorthand::pod;

fn holds(cell: &Cell) -> usize {
    cell.state.list(kind::SUCCESSOR_HOLD).len()
}

fn with_claim(shorthand: &str) -> Draft {
    with_spec(pod(shorthand), &json!({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}))
}

#[test]
fn the_room_yields_to_the_successor_and_to_pods_that_could_have_preempted() {
    for (case, old, other, expected) in [
        ("its like", "", "new cpu=3", "n1"),
        ("another size", "", "new cpu=2", ""),
        ("a small pod beside it", "", "new cpu=1", "n1"),
        ("another namespace", "", "shop/new cpu=3", ""),
        ("another scheduler", "", "new cpu=3 scheduler=batch", ""),
        ("a higher priority", "", "new cpu=2 priority=1", "n1"),
        ("one that never preempts", "", "new cpu=2 priority=1 preempt=never", ""),
        ("above production", "priority=production", "new cpu=2 priority=monitoring", ""),
    ] {
        let mut cell = Cell::of(&format!("n1 cpu=4; old cpu=3 node=n1 {old}")).after("delete old, keep old n1");
        let new = cell.create(pod(&other.replace("new", "a")));
        let fits = cell.state.fits(cell.state.pod(new).unwrap().class(), &cell.state.nodes()[0]);
        assert_eq!(fits, !expected.is_empty(), "{case}");
    }
}

#[test]
fn a_successor_takes_over_one_hold_wherever_it_goes() {
    let cell = Cell::of("n1 cpu=2; n2 cpu=2; a cpu=1 node=n1; b cpu=1 node=n1; c cpu=1; d cpu=1");
    let cell = cell.after("delete a, keep a n1, delete b, keep b n1; place c n2");
    assert_eq!(holds(&cell), 1);
    assert_eq!(holds(&cell.after("place d n1")), 0);
}

#[test]
fn deleting_a_pod_with_a_claim_by_hand_keeps_its_room_if_it_has_an_owner() {
    let (admin, controller) = (Author::new(Role::Admin, "ann"), Author::new(Role::Controller, "set"));
    for (case, author, is_owned, expected) in
        [("by hand", &admin, true, 1), ("no owner", &admin, false, 0), ("scaled down", &controller, true, 0)]
    {
        let mut cell = Cell::of("n1 cpu=4; other cpu=2");
        cell.put(setting(kind::VOLUME_CLAIM, "data", json!({})));
        let (set, mut old) = (cell.create(setting("StatefulSet", "db", json!({}))), with_claim("db cpu=3 node=n1"));
        old.owner = is_owned.then(|| Owner::new(set, "StatefulSet", "db"));
        cell.create(old);
        assert_eq!((cell.run_as(author, "delete db, delete db"), holds(&cell)), ("ok".into(), expected), "{case}");
        assert_eq!(cell.open_to("other").is_empty(), expected == 1, "{case}");
        cell.create(with_claim("larger cpu=4 node=n1"));
        assert_eq!(holds(&cell), 0, "{case}");
    }
}

#[test]
fn a_hold_ends_a_minute_after_its_predecessor_has_gone() {
    for (case, confirms_after, lasts) in [("confirmed", Some(10), 70), ("never confirmed", None, 160)] {
        let mut cell = Cell::of("n1; old grace=100 node=n1").after("delete old, keep old n1");
        let mut seconds = 0;
        while holds(&cell) > 0 {
            if confirms_after == Some(seconds) {
                cell = cell.after("fail old");
            }
            cell.wait(1);
            seconds += 1;
        }
        assert_eq!(seconds, lasts, "{case}");
    }
}

#[test]
fn a_scheduler_holds_room_only_as_it_evicts_and_only_where_that_is_free() {
    let cell = || Cell::of("n1 cpu=4; n2 cpu=3; a cpu=2 node=n1; b cpu=2 node=n1; c cpu=1 scheduler=batch node=n2");
    for (operations, expected) in [
        ("rebalance a, keep a n2", "ok"),
        ("keep a n2", "hold"),
        ("rebalance a, keep a n2, keep a n1", "hold"),
        ("rebalance a, keep a n2, rebalance b, keep b n2", "capacity"),
        ("keep c n2", "ownership"),
    ] {
        assert_eq!(cell().run_as(&scheduler("service"), operations), expected, "{operations}");
    }
    assert_eq!(cell().after("succeed a").run_as(&scheduler("service"), "keep a n1"), "hold");
    assert_eq!(cell().commit(Group::new().create(setting(kind::SUCCESSOR_HOLD, "forged", json!({})))), "ownership");
}

#[test]
fn held_room_counts_against_the_quota_of_all_but_the_successor() {
    let mut cell = Cell::of("n1 cpu=8; old cpu=2 node=n1; other cpu=1; like cpu=2");
    cell.put(setting(kind::RESOURCE_QUOTA, "q", json!({"hard": {"cpu": 2}})));
    let mut cell = cell.after("delete old, keep old n1");
    assert_eq!((cell.place("other", "n1"), cell.place("like", "n1")), ("quota: cpu 1 > 0".into(), "ok".into()));
}

#[test]
fn a_member_that_fails_keeps_its_room_while_the_rest_of_its_gang_waits_for_it() {
    for (min_member, operations, expected) in
        [(2, "fail a, fail a", 1), (2, "succeed a", 0), (1, "fail a", 0), (2, "drain a, fail a", 0)]
    {
        let mut cell = Cell::of("n1");
        cell.put(pod_group("g", min_member));
        let owner = Owner::new(cell.create(setting("Job", "j", json!({}))), "Job", "j");
        for mut member in ["a", "b"].map(|name| pod(&format!("{name} gang=g"))) {
            member.owner = Some(owner.clone());
            cell.create(member);
        }
        assert_eq!(holds(&cell.after("place a n1, place b n1").after(operations)), expected, "{operations}");
    }
}
