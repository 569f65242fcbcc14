//! Version 1 of the rules, by which a member of the store judges until all members know a later one.

use omega_cell::{Author, Draft, Group, Key, RULES_VERSION, Role};
use serde_json::json;

use crate::fixture::{Cell, pod_group, setting, with_spec};
use crate::shorthand::{node, pod};

type Case = fn(&mut Cell) -> String;

fn under_quota(cell: &mut Cell, spec: serde_json::Value, draft: Draft) -> String {
    cell.commit(Group::new().create(setting("ResourceQuota", "q", spec)).create(draft))
}

#[test]
fn a_member_judges_as_the_first_release_until_the_version_is_raised() {
    let cases: [(&str, Case, &str, &str); 12] = [
        (
            "a window",
            |cell| {
                let node = node("n2 #omega/maintenance=1970-01-01T01:00:00Z");
                cell.commit(Group::new().create(node).create(pod("a node=n2")))
            },
            "ok",
            "node",
        ),
        ("a level", |cell| cell.commit(Group::new().create(pod("a require=rack node=n1"))), "ok", "topology"),
        (
            "a gate",
            |cell| cell.commit(Group::new().create(with_spec(pod("a node=n1"), &json!({"schedulingGates": [{}]})))),
            "ok",
            "gate",
        ),
        ("no request", |cell| under_quota(cell, json!({"hard": {"cpu": 1}}), pod("a node=n1")), "ok", "quota"),
        (
            "a scope",
            |cell| under_quota(cell, json!({"hard": {"pods": 0}, "scopes": ["BestEffort"]}), pod("a node=n1")),
            "ok",
            "quota: pods 1 > 0",
        ),
        (
            "a count",
            |cell| under_quota(cell, json!({"hard": {"secrets": 0}}), setting("Secret", "s", json!({}))),
            "ok",
            "quota: objects 1 > 0",
        ),
        ("an unknown entry", |cell| under_quota(cell, json!({"hard": {"gpus": 0}}), pod("a")), "ok", "invalid"),
        (
            "a range",
            |cell| {
                cell.put(setting("LimitRange", "r", json!({"limits": [{"type": "Container", "max": {"cpu": 1}}]})));
                cell.commit(Group::new().create(pod("a cpu=2")))
            },
            "ok",
            "quota",
        ),
        (
            "a small letter",
            |cell| cell.commit(Group::new().create(setting("database", "d", json!({})))),
            "invalid",
            "ok",
        ),
        (
            "a second eviction",
            |cell| {
                cell.put(setting("PodDisruptionBudget", "b", json!({"maxUnavailable": 1, "selector": {}})));
                cell.must(Group::new().create(pod("a node=n1")).create(pod("b node=n1")));
                cell.must(cell.group("ready a, ready b, drain a, fail a"));
                cell.run("drain b")
            },
            "ok",
            "budget",
        ),
        (
            "a second run",
            |cell| {
                cell.put(pod_group("g", 2));
                cell.must(Group::new().create(pod("a gang=g node=n1")).create(pod("b gang=g node=n1")));
                cell.must(cell.group("succeed a, succeed b"));
                cell.commit(Group::new().create(pod("c gang=g node=n1")))
            },
            "ok",
            "gang",
        ),
        (
            "a claim in use",
            |cell| {
                let claim = cell.create(setting("PersistentVolumeClaim", "x", json!({})));
                cell.create(with_spec(
                    pod("a node=n1"),
                    &json!({"volumes": [{"persistentVolumeClaim": {"claimName": "x"}}]}),
                ));
                cell.must(Group::new().delete(claim));
                cell.state.get(&Key::new("PersistentVolumeClaim", "default", "x")).map_or("gone", |_| "kept").into()
            },
            "gone",
            "kept",
        ),
    ];
    for (case, run, before, after) in cases {
        for (is_raised, expected) in [(false, before), (true, after)] {
            let mut cell = Cell::of("n1 cpu=9");
            cell.state.judge_as_member();
            if is_raised {
                let raise = cell.state.raise_rules(RULES_VERSION).unwrap();
                assert_eq!(cell.commit_as(&Author::new(Role::Store, "store"), raise), "ok");
            }
            assert_eq!(run(&mut cell), expected, "{case}, raised: {is_raised}");
        }
    }
}
