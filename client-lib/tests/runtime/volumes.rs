//! Pods with PersistentVolumeClaims.

use std::time::Duration;

use omega_client::testing::{TestCell, pod};
use omega_client::{Draft, Group, Key, Rule, kind};
use serde_json::{Value, json};

use crate::{Policy, add_all, admitting, cell_with, counting, first_fit, layout};

const HOUR: Duration = Duration::from_secs(3600);

fn add_claim<'a>(cell: &'a mut TestCell, name: &str) -> &'a mut TestCell {
    cell.commit(Group::new().create(Draft::new(Key::new(kind::VOLUME_CLAIM, "default", name), Value::Null))).unwrap();
    cell
}

fn add_user<'a>(cell: &'a mut TestCell, shorthand: &str, claim: &str) -> &'a mut TestCell {
    let mut draft = pod(shorthand);
    let mut body = draft.body.to_value();
    body["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]);
    draft.body = body.into();
    cell.commit(Group::new().create(draft)).unwrap();
    cell
}

#[test]
fn a_plan_sees_its_own_bindings_and_a_blocked_pod_wakes_when_its_claim_changes() {
    let mut cell = cell_with(first_fit, "n1 cpu=1; n2 cpu=1");
    add_user(add_user(&mut cell, "a cpu=1", "x"), "b cpu=1", "x");
    assert_eq!(layout(cell.advance(HOUR)), "a b");
    assert_eq!(layout(add_claim(&mut cell, "x").advance(HOUR)), "a@n1 b");
    cell.delete("Pod", "a").add_pod("other cpu=1 node=n1").settle().delete(kind::VOLUME_CLAIM, "x");
    assert_eq!(layout(add_claim(&mut cell, "x").settle()), "b@n2 other@n1");
    assert!(cell.refusals().is_empty());
}

#[test]
fn a_binding_that_lost_its_race_frees_the_pods_that_it_had_blocked() {
    let mut cell = cell_with(first_fit, "n1 cpu=1; n2 cpu=2");
    add_user(add_user(add_claim(&mut cell, "x"), "a cpu=1", "x"), "b cpu=1", "x").force_conflict().settle();
    assert_eq!((cell.node_of("a"), cell.node_of("b")), (Some("n2"), Some("n2")));
}

#[test]
fn rivals_that_choose_different_nodes_for_one_claim_end_on_one() {
    let mut cell = cell_with(first_fit, "n1 cpu=2 taint=x; n2 cpu=2");
    cell.add_scheduler("rival", Policy(first_fit));
    add_user(add_claim(&mut cell, "x"), "a cpu=1", "x");
    add_user(&mut cell, "b cpu=1 scheduler=rival tolerate=x", "x");
    assert_eq!(layout(cell.settle()), "a@n2 b@n2");
    assert_eq!(Vec::from_iter(cell.refusals().iter().map(|it| it.rule())), [Rule::Volume]);
}

#[test]
fn a_gang_that_does_not_fit_binds_nothing_and_costs_no_rounds() {
    let (mut cell, (scheduler, rounds)) = (TestCell::new(), counting(admitting));
    cell.add_scheduler("service", scheduler);
    add_all(&mut cell, "n1 cpu=1; gang g 2");
    add_user(add_claim(&mut cell, "x"), "a cpu=1 gang=g", "x");
    add_user(add_claim(&mut cell, "y"), "b cpu=1 gang=g", "y").advance(HOUR);
    assert!(rounds() < 3 && cell.object(kind::VOLUME_CLAIM, "x").status().is_empty(), "{} rounds", rounds());
    assert_eq!(layout(cell.add_node("n2 cpu=1").settle()), "a@n1 b@n2");
}

#[test]
fn a_pod_preempts_only_where_its_data_is() {
    let mut cell = cell_with(admitting, "n1 cpu=1; n2 cpu=1");
    add_user(add_claim(&mut cell, "x"), "low cpu=1 node=n2", "x");
    assert_eq!(layout(add_user(&mut cell, "high cpu=1 priority=9", "x").settle()), "-low high@n2");
}

#[test]
fn a_blocked_pod_wakes_when_a_volume_or_a_class_changes_and_when_its_claims_user_ends() {
    let create = |cell: &mut TestCell, key: Key, body: Value| {
        cell.commit(Group::new().create(Draft::new(key, body))).unwrap();
    };
    let mut cell = cell_with(first_fit, "n1 cpu=4");
    for class in ["local", "other"] {
        let body = json!({"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"});
        create(&mut cell, Key::new(kind::STORAGE_CLASS, "", class), body);
        let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOncePod"]});
        create(&mut cell, Key::new(kind::VOLUME_CLAIM, "default", class), json!({"spec": spec}));
    }
    add_user(add_user(add_user(&mut cell, "a", "local"), "b", "local"), "c", "other");
    assert_eq!(layout(cell.advance(HOUR)), "a b c");

    let spec = json!({
        "storageClassName": "local",
        "accessModes": ["ReadWriteOncePod"],
        "capacity": {"storage": "1Gi"},
        "hostPath": {"path": "/data"},
    });
    create(&mut cell, Key::new(kind::VOLUME, "", "v"), json!({"spec": spec}));
    assert_eq!(layout(cell.settle()), "a@n1 b c");
    assert_eq!(cell.delete("Pod", "a").settle().node_of("b"), Some("n1"));
    assert_eq!(cell.delete(kind::STORAGE_CLASS, "other").settle().node_of("c"), Some("n1"));
}
