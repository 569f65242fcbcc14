//! What each role may do, and the rule `budget`.

use omega_cell::{Author, Draft, Group, Owner, Role, StopReason, node_lease, scheduler_lease};
use serde_json::{Value, json};

use crate::fixture::{Cell, admin, scheduler, setting};
use crate::shorthand::pod;

#[test]
fn each_reason_belongs_to_a_role() {
    use StopReason::{Deleted, Drained, Lost, Preempted, Pressure, Rebalanced, Tainted};
    for (author, allowed) in [
        (admin(), &[Rebalanced, Drained, Tainted, Lost, Pressure][..]),
        (scheduler("service"), &[Rebalanced]),
        (scheduler("batch"), &[]),
        (Author::new(Role::Controller, "service"), &[Drained, Tainted, Lost, Pressure]),
        (Author::new(Role::Agent, "n1"), &[Pressure]),
        (Author::new(Role::Agent, "n2"), &[]),
    ] {
        for reason in [Rebalanced, Drained, Tainted, Lost, Pressure, Deleted, Preempted] {
            let mut cell = Cell::of("n1; n2; a node=n1");
            let expected = match reason {
                Deleted | Preempted => "invalid",
                _ if allowed.contains(&reason) => "ok",
                _ => "ownership",
            };
            assert_eq!(
                cell.commit_as(&author, Group::new().evict(cell.uid("a"), reason)),
                expected,
                "{reason} by {author:?}"
            );
        }
    }
}

#[test]
fn a_scheduler_writes_nothing_but_its_own_leases() {
    let mut cell = Cell::of("n1; a; b node=n1");
    let lease = |key| Draft::new(key, Value::Null);
    let (own, other) =
        (cell.create(lease(scheduler_lease("service", "1"))), cell.create(lease(scheduler_lease("batch", "1"))));
    for (group, expected) in [
        (cell.group("delete b"), "ownership"),
        (cell.group("fail b"), "ownership"),
        (cell.group("label a app=web"), "ownership"),
        (cell.group("label n1 disk=ssd"), "ownership"),
        (Group::new().count(cell.uid("b")), "ownership"),
        (Group::new().create(pod("c node=n1")), "ownership"),
        (Group::new().create(setting("Scheduler", "batch", json!({"paused": true}))), "ownership"),
        (Group::new().create(lease(node_lease("n1"))), "ownership"),
        (Group::new().create(lease(scheduler_lease("service.other", "1"))), "ownership"),
        (Group::new().delete(other), "ownership"),
        (Group::new().create(lease(scheduler_lease("service", "2"))), "ok"),
        (Group::new().set_status(own, json!({"queue": 1})).delete(own), "ok"),
    ] {
        assert_eq!(cell.commit_as(&scheduler("service"), group.clone()), expected, "{group:?}");
    }
}

#[test]
fn a_paused_scheduler_decides_nothing_until_it_is_resumed() {
    for group in ["place c n1", "hold a n1", "release a", "rebalance b", "preempt b a, place a n1"] {
        let mut cell = Cell::of("n1 cpu=1; a cpu=1 priority=1; b cpu=1 node=n1; c");
        for (is_paused, expected) in [(true, "ownership"), (false, "ok")] {
            cell.put(setting("Scheduler", "service", json!({"paused": is_paused})));
            assert_eq!(cell.run_as(&scheduler("service"), group), expected, "{group}");
        }
    }
}

fn budget(mut spec: Value) -> Draft {
    spec["selector"] = spec.get("selector").cloned().unwrap_or(json!({"matchLabels": {"app": "web"}}));
    setting("PodDisruptionBudget", "web", spec)
}

#[test]
fn an_eviction_leaves_a_budget_its_ready_pods() {
    let (two, always) =
        (json!({"minAvailable": 2}), json!({"minAvailable": 3, "unhealthyPodEvictionPolicy": "AlwaysAllow"}));
    for (spec, before, group, expected) in [
        (&two, "", "drain a", "ok"),
        (&two, "", "drain a, drain b", "budget, lost to admin@NOW pod/a"),
        (&two, "unready b", "drain a", "budget"),
        (&two, "unready b", "rebalance a", "budget"),
        (&two, "unready b", "preempt a high, place high n1", "budget"),
        (&two, "unready b", "lose a", "ok"),
        (&two, "unready b", "delete a", "ok"),
        (&two, "unready b", "drain b", "ok"),
        (&two, "unready b, unready c", "drain b", "budget"),
        (&two, "succeed b", "drain a", "budget"),
        (&two, "label b app=db", "drain a", "budget"),
        (&two, "unready b, unready c", "drain shop/a", "ok"),
        (&two, "unready b, unready c", "drain starting", "ok"),
        (&always, "unready b", "drain b", "ok"),
        (&always, "", "drain b", "budget"),
        (&json!({"minAvailable": "50%"}), "", "drain a", "ok"),
        (&json!({"minAvailable": "51%"}), "", "drain a", "budget"),
        (&json!({"maxUnavailable": 1}), "", "drain a", "budget"),
        (&json!({"maxUnavailable": 1}), "ready starting", "drain a", "ok"),
        (&json!({"maxUnavailable": "26%"}), "", "drain a", "ok"),
        (&json!({"minAvailable": 9, "selector": {}}), "", "drain a", "budget"),
        (&json!({"minAvailable": 9, "selector": null}), "", "drain a", "ok"),
    ] {
        for is_budget_first in [true, false] {
            let mut cell = Cell::of(
                "n1 cpu=1; a @app=web cpu=1 node=n1; b @app=web node=n1; c @app=web node=n1; \
                 starting @app=web node=n1; shop/a @app=web node=n1; high cpu=1 priority=1",
            );
            if is_budget_first {
                cell.put(budget(spec.clone()));
            }
            let mut cell = cell.after("ready a, ready b, ready c, ready shop/a").after(before);
            if !is_budget_first {
                cell.put(budget(spec.clone()));
            }
            let expected = expected.replace("NOW", &cell.state.revision().next().to_string());
            assert_eq!(cell.run(group), expected, "{group} after {before:?} under {spec}");
        }
    }
}

#[test]
fn a_budget_expects_the_replicas_that_the_owner_asks_for_now() {
    let mut cell = Cell::of("n1");
    let deployment = |replicas: Value| setting("Deployment", "web", json!({"replicas": replicas}));
    let owner = cell.create(deployment(json!(3)));
    cell.put(budget(json!({"maxUnavailable": 1})));
    for name in ["a", "b"] {
        let mut draft = pod(&format!("{name} @app=web node=n1"));
        draft.owner = Some(Owner::new(owner, "Deployment", "web"));
        cell.create(draft);
    }
    let mut cell = cell.after("ready a, ready b");
    let may_evict = |cell: &Cell| cell.state.check_budgets(cell.object("a")).is_ok();
    assert!(!may_evict(&cell));
    for (replicas, expected) in [(json!(2), true), (json!(1_000_000), false), (Value::Null, true), (json!(3), false)] {
        cell.put(deployment(replicas.clone()));
        assert_eq!(may_evict(&cell), expected, "{replicas}");
    }
    cell.must(Group::new().delete(owner));
    assert!(may_evict(&cell));
}

#[test]
fn a_budget_expects_an_evicted_pod_until_another_is_made_in_its_place() {
    for spec in [json!({"maxUnavailable": 1}), json!({"minAvailable": "60%"})] {
        for owners in ["none", "one Job", "a set each"] {
            let mut cell = Cell::of("n1");
            cell.put(budget(spec.clone()));
            let job = Owner::new(cell.create(setting("Job", "work", json!({}))), "Job", "work");
            let mut members = Vec::new();
            for name in ["a", "b", "c"] {
                let set = cell.create(setting("StatefulSet", name, json!({"replicas": 1})));
                let mut draft = pod(&format!("{name} @app=web node=n1"));
                draft.owner = match owners {
                    "one Job" => Some(job.clone()),
                    "a set each" => Some(Owner::new(set, "StatefulSet", name)),
                    _ => None,
                };
                cell.create(draft.clone());
                members.push(draft);
            }
            let mut cell = cell.after("ready a, ready b, ready c; drain a; fail a");
            assert_eq!(cell.run("drain b"), "budget", "{spec} over {owners}, with a gone");
            cell.create(members[0].clone());
            assert_eq!(cell.run("drain b"), "budget", "{spec} over {owners}, with a starting again");
            assert_eq!(cell.after("ready a").run("drain b"), "ok", "{spec} over {owners}, with a ready again");
        }
    }
}

#[test]
fn a_budget_does_not_expect_pods_that_finished_or_were_deleted() {
    let mut cell = Cell::of("n1; a @app=web node=n1; b @app=web node=n1; c @app=web node=n1; d @app=web node=n1");
    cell.put(budget(json!({"maxUnavailable": 1})));
    assert_eq!(cell.after("ready a, ready b, succeed c, force d").run("drain a"), "ok");
}

#[test]
fn a_budget_stops_expecting_an_evicted_pod_that_its_owner_no_longer_wants() {
    for (spec, is_deleted) in [(json!({"replicas": 1}), false), (json!({"replicas": 1}), true), (json!({}), true)] {
        let mut cell = Cell::of("n1; a @app=web node=n1; b @app=web node=n1");
        cell.put(budget(json!({"maxUnavailable": 1})));
        let owner = cell.create(setting("Workload", "old", spec.clone()));
        let mut draft = pod("lost @app=web node=n1");
        draft.owner = Some(Owner::new(owner, "Workload", "old"));
        cell.create(draft);
        let mut cell = cell.after("ready a, ready b, ready lost; lose lost; fail lost");
        assert_eq!(cell.run("drain a"), "budget", "{spec}");
        let scaled_down = setting("Workload", "old", json!({"replicas": 0}));
        cell.must(if is_deleted { Group::new().delete(owner) } else { Group::new().update(owner, scaled_down) });
        assert_eq!(cell.run("drain a"), "ok", "{spec}, deleted: {is_deleted}");
    }
}
