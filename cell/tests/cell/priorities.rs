//! The rule `priority`: where a pod's priority comes from, and what it may preempt.

use std::time::Duration;

use omega_cell::{Draft, Group, Key, StopReason};
use serde_json::{Value, json};

use crate::fixture::{Cell, apart, pod_group, scheduler, setting, spread, with_spec};
use crate::shorthand::pod;

fn class(name: &str, body: Value) -> Draft {
    Draft::new(Key::new("PriorityClass", "", name), body)
}

fn threshold(value: i32) -> Draft {
    setting("CellConfig", "default", json!({"productionPriority": value}))
}

#[test]
fn a_priority_comes_from_the_class_or_the_number_or_the_default() {
    let default = |name, value: i32| class(name, json!({"value": value, "globalDefault": true}));
    let meek = || vec![class("meek", json!({"value": 7, "preemptionPolicy": "Never"}))];
    for (objects, asked, expected) in [
        (vec![], "", "0"),
        (vec![], "priority=-3", "-3"),
        (vec![], "priority=3 preempt=never", "3, never"),
        (vec![], "priority=best-effort", "-1000"),
        (vec![], "priority=batch", "0"),
        (vec![], "priority=production", "1000000000"),
        (vec![], "priority=monitoring", "1500000000"),
        (vec![], "priority=system-cluster-critical", "2000000000"),
        (vec![], "priority=system-node-critical", "2000001000"),
        (vec![], "priority=missing", "invalid"),
        (vec![], "priority=missing priority=4", "4"),
        (vec![threshold(100)], "priority=production", "100"),
        (vec![threshold(100)], "priority=monitoring", "500000100"),
        (vec![class("batch", json!({"value": 5}))], "priority=batch", "5"),
        (meek(), "priority=meek", "7, never"),
        (meek(), "priority=meek priority=7", "7, never"),
        (meek(), "priority=meek priority=8", "invalid"),
        (meek(), "", "0"),
        (vec![default("high", 9), default("low", 2)], "", "2"),
        (vec![default("high", 9)], "priority=1", "1"),
    ] {
        let mut cell = Cell::default();
        objects.into_iter().for_each(|object| cell.put(object));
        let verdict = cell.commit(Group::new().create(pod(&format!("a {asked}"))));
        let priority = cell.find("a").map(|pod| pod.priority());
        let outcome = priority.map(|it| format!("{}{}", it.value, if it.may_preempt { "" } else { ", never" }));
        assert_eq!(outcome.unwrap_or(verdict), expected, "{asked}");
    }
}

#[test]
fn a_priority_is_fixed_when_the_pod_is_created() {
    let mut cell = Cell::of("a priority=batch");
    cell.put(class("batch", json!({"value": 5})));
    cell.put(pod("a priority=batch cpu=1"));
    assert_eq!(cell.object("a").priority().value, 0);
    assert_eq!(cell.commit(Group::new().update(cell.uid("a"), pod("a priority=9"))), "immutable");
}

#[test]
fn only_a_higher_priority_preempts_and_never_production() {
    for (victim, beneficiary, production, expected) in [
        ("0", "1", None, "ok"),
        ("1", "1", None, "priority"),
        ("2", "1", None, "priority"),
        ("0", "1 preempt=never", None, "priority"),
        ("0 preempt=never", "1", None, "ok"),
        ("999999999", "production", None, "ok"),
        ("production", "system-node-critical", None, "priority"),
        ("9", "20", Some(10), "ok"),
        ("10", "20", Some(10), "priority"),
    ] {
        let mut cell =
            Cell::of(&format!("n1 cpu=1; v cpu=1 node=n1 priority={victim}; a cpu=1 priority={beneficiary}"));
        production.into_iter().for_each(|value| cell.put(threshold(value)));
        assert_eq!(cell.run("preempt v a, place a n1"), expected, "{beneficiary} against {victim}");
    }
}

#[test]
fn a_preemption_is_needed_and_its_victims_are_in_the_way() {
    for (case, group, expected) in [
        ("room", "preempt v a, place a n1", "ok"),
        ("more than it needs", "preempt v a, preempt w a, place a n1", "ok"),
        ("too little", "preempt w a, place a n1", "capacity: cpu 2 > 1, lost to admin@5 pod/v"),
        ("no placement", "preempt v a", "priority"),
        ("the wrong order", "place a n3, preempt v a", "bound, lost to admin@16 pod/a"),
        ("no need", "preempt far a, place a n3", "priority"),
        ("a bystander", "preempt v a, preempt far a, place a n1", "priority"),
        ("a lesser pod slips in", "preempt v a, preempt w a, place a n1, place small n1", "priority"),
        ("a waiting victim", "preempt small a, place a n3", "bound"),
        ("another kind of operation", "preempt v a, place a n1, delete far", "invalid"),
        ("anti-affinity from another node", "preempt w loner, place loner n2", "ok"),
        ("anti-affinity and a bystander", "preempt w loner, preempt v loner, place loner n2", "priority"),
        ("a spread from another node", "preempt w even, place even n2", "ok"),
        ("a victim's gang", "preempt g1 a, preempt g2 a, place a n4", "ok"),
    ] {
        let mut cell = Cell::of(
            "n1 cpu=3 zone=a; n2 zone=a; n3 cpu=9 zone=b; n4 cpu=2; v cpu=2 node=n1; w @app=web cpu=1 node=n1; \
             far node=n3; small cpu=1; a cpu=2 priority=5; g1 cpu=1 gang=g; g2 gang=g",
        );
        cell.put(pod_group("g", 2));
        cell.create(with_spec(pod("loner priority=5"), &apart(json!({}))));
        cell.create(with_spec(pod("even @app=web priority=5"), &spread(json!({}))));
        assert_eq!(cell.after("place g1 n4, place g2 n3").run(group), expected, "{case}");
    }
}

#[test]
fn a_victim_stops_within_five_minutes_and_is_present_until_it_has() {
    let mut cell = Cell::of("n1 cpu=1 zone=a; a cpu=1 priority=5; theirs cpu=1 priority=5 scheduler=batch");
    cell.create(with_spec(pod("v @app=web cpu=1 node=n1"), &json!({"terminationGracePeriodSeconds": 9000})));
    cell.create(with_spec(pod("loner"), &apart(json!({}))));
    assert_eq!(cell.run_as(&scheduler("service"), "preempt v theirs, place theirs n1"), "ownership");
    assert_eq!(cell.run_as(&scheduler("service"), "preempt v a, place a n1"), "ok");

    let stop = cell.object("v").stop().unwrap();
    assert_eq!((stop.reason, stop.grace, stop.forced), (StopReason::Preempted, Duration::from_secs(300), false));
    assert_eq!(stop.beneficiary, Some(Key::pod("default", "a")));
    let second = cell.run_as(&scheduler("batch"), "preempt v theirs, place theirs n1");
    assert_eq!(second, "bound, lost to service@7 pod/v");
    assert_eq!(cell.open_to("loner"), "");
    let cell = cell.after("fail v");
    assert_eq!((cell.find("v"), cell.open_to("loner").as_str()), (None, "n1"));
}
