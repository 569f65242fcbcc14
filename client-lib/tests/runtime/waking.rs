//! When a scheduler gets a round, and when it is left alone.

use std::time::Duration;

use omega_client::testing::{TestCell, node, pod};
use omega_client::{Draft, Group, Labels, Plan, Uid};
use omega_core::node_lease;
use serde_json::{Value, json};

use crate::{Policy, add_all, cell_with, counting, first_fit};

const HOUR: Duration = Duration::from_secs(3600);

type Event = fn(&mut TestCell);

pub fn edit_node(cell: &mut TestCell, shorthand: &str) {
    let draft = node(shorthand);
    cell.commit(Group::new().update(cell.object("Node", &draft.key.name).uid(), draft)).unwrap();
}

fn on(cell: &mut TestCell, kind: &str, name: &str, build: impl FnOnce(Uid) -> Group) {
    cell.commit(build(cell.object(kind, name).uid())).unwrap();
}

/// Pod `a` waits, and each node keeps it off for another reason.
fn with_blocked_pod() -> (TestCell, impl Fn() -> usize) {
    let (mut cell, (scheduler, rounds)) = (TestCell::new(), counting(first_fit));
    cell.add_scheduler("first-fit", scheduler);
    cell.add_node("full cpu=4 @disk=ssd").add_pod("large cpu=3 node=full").add_pod("small cpu=1 node=full");
    cell.add_node("slow cpu=4 @disk=hdd").add_node("tainted cpu=4 @disk=ssd taint=x");
    let mut unready = node("unready cpu=4 @disk=ssd");
    unready.annotations = Labels::default();
    cell.commit(Group::new().create(unready)).unwrap();
    cell.add_pod("a cpu=2 ?disk=ssd").advance(HOUR);
    assert_eq!(cell.node_of("a"), None);
    (cell, rounds)
}

#[test]
fn a_blocked_pod_wakes_at_once_when_the_cell_changes_in_its_favour() {
    let cases: [(&str, Event, &str); 9] = [
        ("a pod finishes", |cell| _ = cell.finish("large"), "full"),
        ("a pod is told to stop", |cell| on(cell, "Pod", "large", |uid| Group::new().delete(uid)), "full"),
        ("a pod is removed", |cell| on(cell, "Pod", "large", |uid| Group::new().force_delete(uid)), "full"),
        (
            "a node grows",
            |cell| on(cell, "Node", "full", |uid| Group::new().set_status(uid, json!({"allocatable": {"cpu": 6}}))),
            "full",
        ),
        ("a node is added", |cell| _ = cell.add_node("new cpu=2 @disk=ssd"), "new"),
        ("a node is relabelled", |cell| edit_node(cell, "slow @disk=ssd"), "slow"),
        ("a node is untainted", |cell| edit_node(cell, "tainted @disk=ssd"), "tainted"),
        (
            "a node becomes ready",
            |cell| drop(cell.commit(Group::new().create(Draft::new(node_lease("unready"), Value::Null))).unwrap()),
            "unready",
        ),
        (
            "the pod asks for less",
            |cell| on(cell, "Pod", "a", |uid| Group::new().update(uid, pod("a cpu=2 scheduler=first-fit"))),
            "slow",
        ),
    ];
    for (case, event, expected) in cases {
        let (mut cell, _) = with_blocked_pod();
        event(&mut cell);
        assert_eq!(cell.settle().node_of("a"), Some(expected), "{case}");
    }
}

#[test]
fn a_blocked_pod_costs_no_round_and_no_transaction_until_then() {
    let cases: [(&str, Event); 5] = [
        ("nothing", |_| {}),
        ("too little is freed", |cell| _ = cell.finish("small")),
        ("a node that is too small", |cell| _ = cell.add_node("new cpu=1 @disk=ssd")),
        ("a label that does not help", |cell| edit_node(cell, "slow @disk=tape")),
        ("another scheduler's pod", |cell| _ = cell.add_pod("other scheduler=other")),
    ];
    for (case, event) in cases {
        let (mut cell, rounds) = with_blocked_pod();
        event(&mut cell);
        let before = (rounds(), cell.state().revision());
        cell.advance(HOUR);
        assert_eq!((rounds(), cell.state().revision()), before, "{case}");
    }
}

fn set_quota(cell: &mut TestCell, spec: &str) {
    cell.apply(&format!("{{apiVersion: v1, kind: ResourceQuota, metadata: {{name: q}}, spec: {spec}}}"));
}

fn pod_with(shorthand: &str, spec: Value) -> Draft {
    let mut draft = pod(shorthand);
    let mut body = draft.body.to_value();
    spec.as_object().unwrap().iter().for_each(|(field, value)| body["spec"][field] = value.clone());
    draft.body = body.into();
    draft
}

fn add_with(cell: &mut TestCell, shorthand: &str, spec: Value) {
    cell.commit(Group::new().create(pod_with(shorthand, spec))).unwrap();
}

#[test]
fn a_pod_that_no_node_could_help_waits_quietly_until_its_obstacle_goes() {
    const CLAIM: &str = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, \
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";
    let gated: Event = |cell| add_with(cell, "a", json!({"schedulingGates": [{"name": "example.com/gate"}]}));
    let over_limits: Event = |cell| {
        let limited = json!({"containers": [{"name": "c", "image": "i", "resources": {"limits": {"cpu": "2"}}}]});
        add_with(cell, "first node=n1", limited.clone());
        add_with(cell, "a", limited);
        set_quota(cell, "{hard: {limits.cpu: 3}}");
    };
    let in_scope: Event = |cell| set_quota(cell.add_pod("a"), "{hard: {pods: 0}, scopes: [BestEffort]}");
    let unstated: Event = |cell| set_quota(cell.add_pod("a"), "{hard: {requests.cpu: 3}}");
    let claim_deleted: Event = |cell| {
        let volumes = json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]});
        add_with(cell.apply(CLAIM), "first node=n1", volumes.clone());
        add_with(cell.delete("PersistentVolumeClaim", "data"), "a", volumes);
    };
    let cases: [(&str, Event, Event); 8] = [
        ("a gate is lifted", gated, |cell| on(cell, "Pod", "a", |uid| Group::new().update(uid, pod("a")))),
        ("a pod under the quota ends", over_limits, |cell| _ = cell.finish("first")),
        ("the quota is raised", over_limits, |cell| set_quota(cell, "{hard: {limits.cpu: 4}}")),
        ("the quota gets another scope", in_scope, |cell| set_quota(cell, "{hard: {pods: 0}, scopes: [Terminating]}")),
        ("the pod leaves the scope", in_scope, |cell| {
            on(cell, "Pod", "a", |it| Group::new().update(it, pod("a cpu=1")))
        }),
        ("the quota is deleted", unstated, |cell| _ = cell.delete("ResourceQuota", "q")),
        ("the request is stated", unstated, |cell| on(cell, "Pod", "a", |it| Group::new().update(it, pod("a cpu=1")))),
        ("the claim is made anew", claim_deleted, |cell| _ = cell.delete("Pod", "first").settle().apply(CLAIM)),
    ];
    for (case, obstacle, remedy) in cases {
        let (mut cell, (scheduler, rounds)) = (TestCell::new(), counting(crate::admitting));
        cell.add_scheduler("service", scheduler);
        obstacle(cell.add_node("n1 cpu=8").add_pod("other/busy cpu=1 node=n1"));
        cell.advance(HOUR).finish("other/busy").add_node("n2 cpu=8");
        let revision = cell.state().revision();
        cell.advance(HOUR);
        assert_eq!((cell.node_of("a"), rounds(), cell.state().revision()), (None, 1, revision), "{case}");

        remedy(&mut cell);
        assert!(cell.settle().node_of("a").is_some(), "{case}");
    }
}

#[test]
fn the_rest_of_a_gang_starts_when_a_member_that_fits_nowhere_is_deleted() {
    let mut cell = crate::cell_with(first_fit, "n1 cpu=2; gang g 2; done cpu=1 gang=g; lost cpu=1 gang=g");
    cell.settle().finish("done").delete("Pod", "lost").add_pod("a cpu=1 gang=g").add_pod("huge cpu=9 gang=g");
    assert_eq!(cell.advance(HOUR).node_of("a"), None);
    assert_eq!(cell.delete("Pod", "huge").settle().node_of("a"), Some("n1"));
}

#[test]
fn a_blocked_pod_does_not_hold_up_later_ones() {
    let (mut cell, _) = with_blocked_pod();
    assert_eq!(cell.add_pod("b cpu=2").settle().node_of("b"), Some("slow"));
}

#[test]
fn a_pod_that_is_handed_to_another_scheduler_is_placed_by_that_one() {
    let (mut cell, _) = with_blocked_pod();
    cell.add_scheduler("other", Policy(first_fit));
    on(&mut cell, "Pod", "a", |uid| Group::new().update(uid, pod("a cpu=2 scheduler=other")));
    assert_eq!(cell.settle().object("Pod", "a").placement().unwrap().stamp.author().name, "other");
    assert!(cell.refusals().is_empty());
}

#[test]
fn a_scheduler_that_passes_a_pod_over_is_asked_again_but_does_not_spin() {
    let (mut cell, (scheduler, rounds)) = (TestCell::new(), counting(|_| {}));
    cell.add_scheduler("idle", scheduler);
    cell.add_node("n1").add_pod("a").advance(Duration::from_secs(60));
    assert!((5..100).contains(&rounds()), "{} rounds in a minute", rounds());
}

#[test]
fn wake_at_brings_one_round_at_the_earliest_time_asked_for() {
    let mut cell = TestCell::new();
    let (due, (times, rounds)) = (cell.now() + Duration::from_millis(90_001), std::sync::mpsc::channel());
    let alarmed = move |plan: &mut Plan| {
        times.send(plan.now()).unwrap();
        if plan.now() < due {
            [due + HOUR, due, due + HOUR].into_iter().for_each(|time| plan.wake_at(time));
        }
    };
    cell.add_scheduler("alarmed", Policy(alarmed));
    // With no node the pod is blocked, so nothing but the alarm can bring a later round.
    cell.add_pod("a").settle();
    assert_ne!(rounds.try_iter().count(), 0);
    cell.advance(2 * HOUR);
    assert_eq!(rounds.try_iter().collect::<Vec<_>>(), [due]);
}

#[test]
fn wake_at_a_time_that_has_passed_does_not_stop_the_clock() {
    let (mut cell, (scheduler, rounds)) = (TestCell::new(), counting(|plan| plan.wake_at(plan.now())));
    cell.add_scheduler("eager", scheduler);
    cell.add_pod("a").advance(Duration::from_millis(50));
    assert!((2..=60).contains(&rounds()), "{} rounds in 50 ms", rounds());
}

#[test]
fn a_pod_that_a_later_term_repels_does_not_keep_the_rest_of_its_class_waiting() {
    let mut cell = cell_with(first_fit, "n1 cpu=1 zone=x; full cpu=1 node=n1; a cpu=1 @app=web; b cpu=1 @app=db");
    assert_eq!(cell.pod("a").class().id(), cell.pod("b").class().id());
    add_all(cell.settle(), "loner node=n1 apart=web");
    cell.settle().finish("full").settle();
    assert!(cell.pod("a").is_waiting() && cell.pod("b").placement().is_some());
}

#[test]
fn a_pod_is_woken_by_whichever_of_its_misfits_clears_last() {
    for order in [["full", "loner"], ["loner", "full"]] {
        let objects = "n1 cpu=1 zone=x; n2 zone=x; full cpu=1 node=n1; loner node=n2 apart=web; a cpu=1 @app=web";
        let mut cell = cell_with(first_fit, objects);
        // This makes the runtime look at every node, and note what the pod waits for.
        add_all(cell.settle(), "n3 zone=y");
        assert!(cell.settle().finish(order[0]).settle().pod("a").is_waiting());
        assert!(cell.finish(order[1]).settle().pod("a").placement().is_some(), "{order:?}");
    }
}
