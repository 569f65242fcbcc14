//! What each rule of placement refuses, and what the refusal says.

use omega_cell::{Author, Draft, Group, Key, Labels, Role, Uid, node_lease};
use serde_json::{Value, json};

use crate::fixture::{Cell, admin, phase, scheduler, summary, with_spec};
use crate::shorthand::{node, pod};

#[test]
fn bound_wants_a_live_pod_without_a_node() {
    type Before = fn(&Cell) -> Group;
    let cases: [(&str, Before, &str); 6] = [
        ("waiting", |cell| Group::new().set_status(cell.uid("a"), phase("Pending")), "ok"),
        ("on this node", |cell| cell.placing("a", "n1"), "bound, lost to admin@4 pod/a"),
        ("on another node", |cell| cell.placing("a", "n2"), "bound, lost to admin@4 pod/a"),
        ("failed", |cell| Group::new().set_status(cell.uid("a"), phase("Failed")), "bound, lost to admin@4 pod/a"),
        ("deleted", |cell| Group::new().delete(cell.uid("a")), "bound"),
        ("replaced by a namesake", |cell| Group::new().delete(cell.uid("a")).create(pod("a")), "bound"),
    ];
    for (case, before, expected) in cases {
        let mut cell = Cell::of("n1; n2; a");
        let planned = cell.placing("a", "n1");
        cell.must(before(&cell));
        assert_eq!(cell.commit(planned), expected, "{case}");
    }
}

#[test]
fn only_a_pod_goes_on_a_node_and_only_a_node_takes_one() {
    let mut cell = Cell::of("n1; n2; a; b");
    assert_eq!(cell.place("n2", "n1"), "bound");
    assert_eq!(cell.place("a", "b"), "node");
}

#[test]
fn ownership_admits_the_named_scheduler_and_admins() {
    for (pod, author, expected) in [
        ("a scheduler=batch", scheduler("batch"), "ok"),
        ("a scheduler=batch", admin(), "ok"),
        ("a scheduler=batch", scheduler("service"), "ownership"),
        ("a scheduler=batch", Author::new(Role::Controller, "batch"), "ownership"),
        ("a scheduler=batch", Author::new(Role::Agent, "n1"), "ownership"),
        ("a", scheduler("service"), "ok"),
        ("a", scheduler("batch"), "ownership"),
        ("a scheduler=default-scheduler", scheduler("service"), "ok"),
    ] {
        let mut cell = Cell::of(&format!("n1; {pod}"));
        let verdicts = cell.transact(&author, vec![cell.placing("a", "n1")]);
        assert_eq!(summary(&verdicts[0]), expected, "{pod} by {author:?}");
    }
}

#[test]
fn node_wants_every_hard_taint_tolerated() {
    let taint = |effect: &str| json!([{"key": "team", "value": "red", "effect": effect}]);
    let two = json!([{"key": "team", "effect": "NoSchedule"}, {"key": "gpu", "effect": "NoSchedule"}]);
    for (taints, tolerations, expected) in [
        (taint("NoSchedule"), json!([]), "node"),
        (taint("NoExecute"), json!([]), "node"),
        (taint("NoExecute"), json!([{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0}]), "node"),
        (taint("NoExecute"), json!([{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1}]), "ok"),
        (taint("PreferNoSchedule"), json!([]), "ok"),
        (taint("NoSchedule"), json!([{"key": "team", "value": "red"}]), "ok"),
        (taint("NoSchedule"), json!([{"key": "team", "value": "blue"}]), "node"),
        (taint("NoSchedule"), json!([{"key": "team", "operator": "Exists"}]), "ok"),
        (taint("NoSchedule"), json!([{"key": "team", "operator": "Exists", "effect": "NoExecute"}]), "node"),
        (two.clone(), json!([{"key": "team", "operator": "Exists"}]), "node"),
        (two, json!([{"operator": "Exists"}]), "ok"),
    ] {
        let mut cell = Cell::default();
        cell.create(with_spec(node("n1"), &json!({"taints": taints})));
        cell.create(with_spec(pod("a"), &json!({"tolerations": tolerations})));
        assert_eq!(cell.place("a", "n1"), expected, "{taints} against {tolerations}");
    }
}

#[test]
fn a_node_that_changed_after_the_plan_is_judged_as_it_is_now() {
    let cordoned = with_spec(node("n1 @disk=ssd"), &json!({"unschedulable": true}));
    type Edit<'a> = &'a dyn Fn(Uid) -> Group;
    let cases: [(&str, Edit, &str); 6] = [
        ("cordoned", &|n1| Group::new().update(n1, cordoned.clone()), "node, lost to admin@3 node/n1"),
        ("tainted", &|n1| Group::new().update(n1, node("n1 @disk=ssd taint=x")), "node, lost to admin@3 node/n1"),
        ("relabelled", &|n1| Group::new().update(n1, node("n1 @disk=hdd")), "selector, lost to admin@3 node/n1"),
        ("another label", &|n1| Group::new().update(n1, node("n1 @disk=ssd @rack=7")), "ok"),
        ("deleted", &|n1| Group::new().delete(n1), "node"),
        ("replaced by a namesake", &|n1| Group::new().delete(n1).create(node("n1 @disk=ssd")), "node"),
    ];
    for (case, edit, expected) in cases {
        let mut cell = Cell::of("n1 @disk=ssd; a ?disk=ssd");
        let planned = cell.placing("a", "n1");
        cell.must(edit(cell.uid("n1")));
        assert_eq!(cell.commit(planned), expected, "{case}");
    }
}

#[test]
fn a_real_node_is_ready_while_its_lease_exists() {
    let (mut cell, mut real) = (Cell::of("a; b"), node("n1"));
    real.annotations = Labels::default();
    cell.create(real);
    assert_eq!(cell.place("a", "n1"), "node");
    let lease = cell.create(Draft::new(node_lease("n1"), Value::Null));
    assert_eq!(cell.place("a", "n1"), "ok");
    cell.must(Group::new().delete(lease));
    assert_eq!(cell.place("b", "n1"), "node");
    assert_eq!(cell.node_of("a"), Some("n1"));
}

#[test]
fn selector_wants_every_label_and_one_affinity_term() {
    let affinity = |terms: Value| {
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        json!({"affinity": {"nodeAffinity": required}})
    };
    let test = |key: &str, operator: &str, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
    let one = |test: Value| affinity(json!([{"matchExpressions": [test]}]));
    let (ssd, hdd) = (test("disk", "In", &["ssd"]), test("disk", "In", &["hdd"]));
    for (spec, expected) in [
        (json!({"nodeSelector": {"disk": "ssd"}}), "ok"),
        (json!({"nodeSelector": {"disk": "hdd"}}), "selector"),
        (json!({"nodeSelector": {"disk": "ssd", "rack": "7"}}), "selector"),
        (one(test("disk", "In", &["hdd", "ssd"])), "ok"),
        (one(test("disk", "NotIn", &["ssd"])), "selector"),
        (one(test("rack", "NotIn", &["7"])), "ok"),
        (one(test("rack", "Exists", &[])), "selector"),
        (one(test("disk", "DoesNotExist", &[])), "selector"),
        (one(test("age", "Gt", &["9"])), "ok"),
        (one(test("age", "Lt", &["10"])), "selector"),
        (affinity(json!([{"matchExpressions": [hdd]}, {"matchExpressions": [ssd]}])), "ok"),
        (affinity(json!([{"matchExpressions": [hdd, ssd]}])), "selector"),
        (affinity(json!([{}])), "selector"),
        (affinity(json!([{"matchFields": [test("metadata.name", "In", &["n1"])]}])), "ok"),
        (affinity(json!([{"matchFields": [test("metadata.name", "In", &["n2"])]}])), "selector"),
    ] {
        let mut cell = Cell::of("n1 @disk=ssd @age=10");
        cell.create(with_spec(pod("a"), &spec));
        assert_eq!(cell.place("a", "n1"), expected, "{spec}");
    }
}

#[test]
fn a_pod_with_a_target_goes_nowhere_else() {
    let (mut cell, mut draft) = (Cell::of("n1; n2"), pod("a"));
    draft.target = Some("n2".into());
    cell.create(draft);
    assert_eq!(cell.place("a", "n1"), "selector");
    assert_eq!(cell.place("a", "n2"), "ok");
}

#[test]
fn capacity_names_what_is_short_and_who_took_it() {
    for (case, objects, expected) in [
        ("exact fit", "n1 cpu=4 memory=1Gi; b cpu=1 node=n1; a cpu=3 memory=1Gi", "ok"),
        ("no requests on a full node", "n1 cpu=1; b cpu=1 node=n1; a", "ok"),
        ("another node's pods", "n1 cpu=4; n2 cpu=4; b cpu=4 node=n2; a cpu=4", "ok"),
        ("a waiting pod", "n1 cpu=4; b cpu=4; a cpu=4", "ok"),
        ("a thousandth", "n1 cpu=4; b cpu=1 node=n1; a cpu=3001m", "capacity: cpu 3001m > 3, lost to admin@2 pod/b"),
        (
            "memory",
            "n1 memory=4Gi; b memory=3Gi node=n1; a memory=2Gi",
            "capacity: memory 2Gi > 1Gi, lost to admin@2 pod/b",
        ),
        ("pod count", "n1 pods=1; b node=n1; a", "capacity: pods 1 > 0, lost to admin@2 pod/b"),
        (
            "an extended resource",
            "n1 x.io/fpga=2; b x.io/fpga=1 node=n1; a x.io/fpga=2",
            "capacity: x.io/fpga 2 > 1, lost to admin@2 pod/b",
        ),
        ("a resource that the node lacks", "n1 cpu=4; a x.io/fpga=1", "capacity: x.io/fpga 1 > 0"),
        ("no winner if it never fitted", "n1 cpu=4; b cpu=1 node=n1; a cpu=5", "capacity: cpu 5 > 3"),
        (
            "the last to take that resource wins",
            "n1 cpu=4 memory=4Gi; b cpu=1 node=n1; c cpu=1 node=n1; d memory=1Gi node=n1; a cpu=3",
            "capacity: cpu 3 > 2, lost to admin@3 pod/c",
        ),
    ] {
        assert_eq!(Cell::of(objects).place("a", "n1"), expected, "{case}");
    }
}

#[test]
fn a_scheduler_that_takes_the_last_room_itself_lost_to_the_rival_that_it_had_not_seen() {
    for (has_seen_rival, winner) in [(false, "batch@5 pod/a"), (true, "service@6 pod/b")] {
        let mut cell = Cell::of("n1 cpu=2; a cpu=1 scheduler=batch; b cpu=1; c cpu=1");
        let (before, rivals) = (cell.state.revision(), vec![cell.placing("a", "n1")]);
        cell.transact(&scheduler("batch"), rivals);
        let planned_on = if has_seen_rival { cell.state.revision() } else { before };
        let own = omega_cell::Transaction::new(planned_on, vec![cell.placing("b", "n1"), cell.placing("c", "n1")]);
        let lost = cell.state.apply(&own, &scheduler("service"), cell.now).outcomes[1].verdict();
        assert_eq!(summary(&lost), format!("capacity: cpu 1 > 0, lost to {winner}"));
    }
}

#[test]
fn the_loser_of_a_race_learns_the_pod_the_node_and_the_rival() {
    let mut cell = Cell::of("n1 cpu=4; a cpu=3 scheduler=batch; b cpu=3");
    let (first, second) = (cell.placing("a", "n1"), cell.placing("b", "n1"));
    let won = cell.transact(&scheduler("batch"), vec![first]).remove(0).unwrap();
    assert_eq!((won.placed[0].pod, won.placed[0].node), (cell.uid("a"), cell.uid("n1")));

    let lost = cell.transact(&scheduler("service"), vec![second]).remove(0);
    assert_eq!(summary(&lost), "capacity: cpu 3 > 1, lost to batch@4 pod/a");
    let refusal = lost.unwrap_err();
    assert_eq!(refusal.object(), Some(&Key::pod("default", "b")));
    assert_eq!(refusal.node().unwrap(), "n1");
}
