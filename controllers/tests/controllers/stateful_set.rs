//! StatefulSets keep names and order.

use omega_client::Object;
use omega_client::testing::TestCell;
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
