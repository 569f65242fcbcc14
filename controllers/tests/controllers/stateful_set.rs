//! StatefulSets keep names and order.

use omega_core::testing::TestCell;
use omega_core::{Draft, Group, Key, Object, kind};
use serde_json::{Value, json};

use crate::fixture::*;

fn db(version: &str, replicas: u32, mut fields: Value) -> String {
    (fields["template.metadata.labels.version"], fields["replicas"]) = (json!(version), json!(replicas));
    replicated("StatefulSet", "db", fields)
}

fn is_sound(pod: &Object) -> bool {
    pod.labels().get("version") != Some("x")
}

fn order(cell: &TestCell, action: &str) -> String {
    names_in_journal(cell, action, "Pod").concat().replace("db-", "")
}

#[test]
fn starts_upwards_and_updates_and_stops_downwards_one_at_a_time() {
    let mut cell = real_cell(1, 64);
    assert_eq!(versions(cell.apply(&db("1", 3, json!({}))).advance(seconds(60))), "1");
    assert_eq!(versions(report_pods(&mut cell, is_sound)), "111");
    assert_eq!(versions(cell.apply(&db("2", 3, json!({}))).advance(seconds(60))), "11");
    assert_eq!(versions(report_pods(&mut cell, is_sound)), "222");
    assert_eq!(versions(cell.apply(&db("2", 1, json!({}))).advance(seconds(60))), "22");
    assert_eq!(versions(report_pods(&mut cell, is_sound)), "2");
    assert_eq!((order(&cell, "create"), order(&cell, "stop")), ("012210".into(), "21021".into()));
    let status = status_of(&cell, "StatefulSet", "db");
    assert_eq!(status["currentRevision"], status["updateRevision"]);
    assert_at_rest(&mut cell);
}

#[test]
fn parallel_management_does_not_wait_and_ordinals_may_start_anywhere() {
    let mut cell = real_cell(1, 64);
    cell.apply(&db("1", 3, json!({"podManagementPolicy": "Parallel", "ordinals.start": 5}))).settle();
    assert_eq!(order(&cell, "create"), "567");
}

#[test]
fn pods_below_the_partition_come_back_as_they_were() {
    let (mut cell, canary) = (cell(), json!({"updateStrategy.rollingUpdate.partition": 2, "revisionHistoryLimit": 0}));
    assert_eq!(versions(cell.apply(&db("1", 3, json!({}))).settle().apply(&db("2", 3, canary)).settle()), "112");
    assert_eq!(versions(cell.delete("Pod", "db-0").delete("Pod", "db-1").settle()), "112");
    assert_eq!(versions(cell.apply(&db("3", 3, json!({"updateStrategy.type": "OnDelete"}))).settle()), "112");
    assert_eq!(versions(cell.delete("Pod", "db-0").settle()), "312");
}

#[test]
fn a_broken_template_takes_one_pod_and_gives_it_back() {
    let mut cell = real_cell(1, 64);
    for (version, expected) in [("x", "x"), ("1", "111"), ("x", "11x"), ("1", "111")] {
        assert_eq!(versions(report_pods(cell.apply(&db(version, 3, json!({}))), is_sound)), expected);
    }
}

#[test]
fn a_pod_on_a_silent_node_keeps_its_identity_until_somebody_knows_that_it_has_ended() {
    let mut cell = real_cell(2, 64);
    let node = report_pods(cell.apply(&db("1", 1, json!({}))), is_sound).node_of("db-0").unwrap().to_owned();
    cut_off(&mut cell, &node);
    assert_eq!((order(cell.advance(seconds(3600)), "evict"), order(&cell, "create")), ("0".into(), "0".into()));
    assert_eq!(status_of(&cell, "StatefulSet", "db")["conditions"][0]["reason"], "PodLost");
    assert_eq!(versions(cell.delete("Node", &node).settle()), "1");
}

#[test]
fn says_that_a_name_is_taken_and_goes_on_when_it_is_free() {
    let mut cell = cell();
    cell.add_pod("db-1").apply(&db("1", 3, json!({}))).settle();
    assert_eq!(status_of(&cell, "StatefulSet", "db")["conditions"][0]["reason"], "NameTaken");
    assert_eq!(versions(cell.delete("Pod", "db-1").settle()), "111");
}

#[test]
fn says_that_a_pod_cannot_be_stopped_on_a_silent_node() {
    let recreated =
        |version: &str| deployment(json!({"strategy.type": "Recreate", "template.metadata.labels.v": version}));
    for (kind, name, first, second) in [
        ("StatefulSet", "db", db("1", 1, json!({})), db("2", 1, json!({}))),
        ("StatefulSet", "db", db("1", 1, json!({})), db("1", 0, json!({}))),
        ("Deployment", "web", recreated("1"), recreated("2")),
    ] {
        let mut cell = real_cell(1, 64);
        cut_off(report_pods(cell.apply(&first), is_sound).apply(&second).settle(), "n1");
        assert_eq!(conditions(cell.settle().object(kind, name)), ["Blocked"], "{second}");
        connect(&mut cell, "n1");
        assert!(conditions(cell.settle().object(kind, name)).is_empty(), "{second}");
    }
}

#[test]
fn an_earlier_template_with_host_access_gets_no_more_pods() {
    let held_back = json!({"updateStrategy.rollingUpdate.partition": 9});
    for (kind, mut fields) in [("StatefulSet", held_back), ("Deployment", json!({"paused": true}))] {
        let mut cell = cell();
        cell.apply(&replicated(kind, "db", json!({"template.spec.hostNetwork": true}))).settle();
        fields["replicas"] = json!(3);
        cell.apply(&replicated(kind, "db", fields)).settle();
        assert_eq!(pods(&cell).iter().filter(|pod| pod.body().json().contains("hostNetwork")).count(), 1, "{kind}");
    }
}

#[test]
fn an_earlier_template_with_a_production_priority_gets_no_more_pods() {
    let held_back = json!({"updateStrategy.rollingUpdate.partition": 9});
    for (kind, mut fields) in [("StatefulSet", held_back), ("Deployment", json!({"paused": true}))] {
        let mut cell = cell();
        cell.apply(&replicated(kind, "db", json!({"template.spec.priorityClassName": "production"}))).settle();
        fields["replicas"] = json!(3);
        cell.apply(&replicated(kind, "db", fields)).settle();
        assert_eq!(pods(&cell).iter().filter(|pod| cell.state().is_production(pod)).count(), 1, "{kind}");
    }
}

/// Each pod has a claim from the template `data`.
fn with_data(replicas: u32, when_scaled: &str, when_deleted: &str) -> String {
    let template = json!({"metadata": {"name": "data", "labels": {"tier": "slow"}}, "spec": {"storageClassName": "a"}});
    let fields = json!({
        "volumeClaimTemplates": [template],
        "template.spec.volumes": [{"name": "data", "emptyDir": {}}, {"name": "scratch", "emptyDir": {}}],
        "persistentVolumeClaimRetentionPolicy": {"whenScaled": when_scaled, "whenDeleted": when_deleted},
    });
    db("1", replicas, fields)
}

fn claims(cell: &TestCell) -> String {
    Vec::from_iter(cell.state().list(kind::VOLUME_CLAIM).iter().map(|claim| claim.name().as_str())).join(" ")
}

#[test]
fn each_pod_gets_its_own_claims_and_returns_to_them() {
    let mut cell = cell();
    assert_eq!(claims(cell.apply(&with_data(2, "Retain", "Retain")).settle()), "data-db-0 data-db-1");
    let claim = cell.object(kind::VOLUME_CLAIM, "data-db-1").clone();
    assert_eq!((claim.labels().get("app"), claim.labels().get("tier")), (Some("db"), Some("slow")));
    assert_eq!(claim.body().to_value()["spec"], json!({"storageClassName": "a"}));
    let mounted = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data-db-1"}});
    let volumes = &cell.pod("db-1").body().to_value()["spec"]["volumes"];
    assert_eq!(*volumes, json!([{"name": "scratch", "emptyDir": {}}, mounted]));

    // The scheduler would rather spread them.
    cell.add_node("n2 cpu=64").delete("Pod", "db-1").settle();
    assert_eq!((cell.node_of("db-1"), cell.object(kind::VOLUME_CLAIM, "data-db-1")), (Some("n1"), &claim));
    assert_at_rest(&mut cell);
}

#[test]
fn a_pod_whose_node_is_gone_waits_until_its_claim_is_deleted() {
    let mut cell = cell();
    cell.apply(&with_data(1, "Retain", "Retain")).settle().add_node("n2 cpu=64").delete("Node", "n1");
    assert!(cell.advance(seconds(600)).pod("db-0").is_waiting());
    assert_eq!(cell.delete(kind::VOLUME_CLAIM, "data-db-0").settle().node_of("db-0"), Some("n2"));
}

#[test]
fn claims_go_only_as_the_retention_policy_says() {
    let both = "data-db-0 data-db-1";
    for (when_scaled, when_deleted, once_scaled, once_deleted) in [
        ("Retain", "Retain", both, both),
        ("Delete", "Retain", "data-db-0", "data-db-0"),
        ("Retain", "Delete", both, ""),
        ("Delete", "Delete", "data-db-0", ""),
    ] {
        let mut cell = cell();
        cell.apply(&with_data(2, when_scaled, when_deleted)).settle().delete("Pod", "db-1").settle();
        assert!(names_in_journal(&cell, "delete", kind::VOLUME_CLAIM).is_empty(), "a replaced pod keeps its data");
        assert_eq!(claims(cell.apply(&with_data(1, when_scaled, when_deleted)).settle()), once_scaled);
        assert_at_rest(&mut cell);
        assert_eq!(claims(cell.delete("StatefulSet", "db").settle()), once_deleted);
    }
}

#[test]
fn a_change_of_mind_saves_the_claims() {
    let mut cell = real_cell(1, 64);
    report_pods(cell.apply(&with_data(3, "Retain", "Delete")), is_sound);
    report_pods(cell.apply(&with_data(2, "Retain", "Delete")), is_sound);
    // The second pod is still stopping when it is wanted again.
    cell.apply(&with_data(1, "Delete", "Delete")).settle().apply(&with_data(2, "Delete", "Retain"));
    report_pods(report_pods(&mut cell, is_sound).delete("StatefulSet", "db"), is_sound);
    assert!(pods(&cell).is_empty() && names_in_journal(&cell, "delete", kind::VOLUME_CLAIM).is_empty());
    assert_eq!(claims(&cell), "data-db-0 data-db-1 data-db-2");
}

#[test]
fn a_claim_that_is_deleted_in_use_goes_with_its_last_pod_and_is_then_made_anew() {
    let mut cell = cell();
    let old = cell.apply(&with_data(1, "Retain", "Retain")).settle().object(kind::VOLUME_CLAIM, "data-db-0").uid();
    let reader = Draft::new(Key::pod("default", "reader"), cell.pod("db-0").body().clone());
    cell.commit(Group::new().create(reader)).unwrap();
    delete(cell.settle(), old);
    assert_at_rest(&mut cell);
    assert!(cell.pod("db-0").is_ready() && cell.state().object(old).is_some());

    assert_eq!(pods(cell.delete("Pod", "db-0").settle()).len(), 1);
    assert_eq!(status_of(&cell, "StatefulSet", "db")["conditions"][0]["reason"], "ClaimInUse");
    assert!(cell.delete("Pod", "reader").settle().pod("db-0").is_ready());
    assert_ne!(cell.object(kind::VOLUME_CLAIM, "data-db-0").uid(), old);
}

#[test]
fn the_claims_of_a_deleted_set_stay_until_its_pods_have_stopped() {
    let mut cell = real_cell(1, 64);
    report_pods(cell.apply(&with_data(1, "Retain", "Delete")), is_sound).delete("StatefulSet", "db");
    assert_at_rest(&mut cell);
    assert_eq!(claims(&cell), "data-db-0");
    assert_eq!(claims(report_pods(&mut cell, is_sound)), "");
}
