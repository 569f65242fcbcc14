//! A gang that has lost a member is repaired, or gives back the rest.

use omega_core::testing::TestCell;
use serde_json::{Value, json};

use crate::fixture::{
    assert_at_rest, bare_cell, conditions, ever, fail, job_with, replicated, running, seconds, status_of,
};

const GANG_LABEL: &str = "scheduling.x-k8s.io/pod-group";

/// Three nodes with room for one pod each.
fn cell() -> TestCell {
    let mut cell = bare_cell("cpu=1");
    cell.add_node("n2 cpu=1").add_node("n3 cpu=1").add_controllers(omega_controllers::all());
    cell
}

fn job(annotations: Value, mut spec: Value) -> String {
    (spec["parallelism"], spec["completions"]) = (3.into(), 3.into());
    spec["template.metadata.annotations.omega/fake-duration"] = "30d".into();
    job_with(json!({"name": "work", "annotations": annotations}), spec)
}

fn state(cell: &TestCell, kind: &str, name: &str) -> String {
    format!("{} {}", running(cell).len(), conditions(cell.object(kind, name)).join(","))
}

#[test]
fn a_job_gives_back_the_rest_once_and_starts_again_whole_with_no_failure() {
    let in_a_pod_group = json!({"backoffLimit": 0, "template.metadata.labels": {GANG_LABEL: "g"}});
    for (annotations, spec, timeout) in [
        (json!({"omega/gang": "true"}), json!({"backoffLimit": 0}), 300),
        (json!({"omega/gang": "true", "omega/repair-timeout": "20s"}), json!({"backoffLimit": 0}), 20),
        (json!({}), in_a_pod_group, 300),
    ] {
        let mut cell = cell();
        cell.add_gang("g", 3).apply(&job(annotations, spec)).settle().delete("Node", "n3");
        assert_eq!(state(cell.advance(seconds(timeout - 1)), "Job", "work"), "2 Repairing");
        assert_eq!(state(cell.advance(seconds(2)), "Job", "work"), "0 Requeued");
        assert_eq!(ever(cell.advance(seconds(3600)), "create"), 6);
        assert_eq!(state(cell.add_node("n4 cpu=1").settle(), "Job", "work"), "3 ");
        assert_eq!(status_of(&cell, "Job", "work")["failed"], 0);
        assert_at_rest(&mut cell);
    }
}

#[test]
fn a_gang_that_is_repaired_in_time_keeps_its_members() {
    let mut cell = cell();
    cell.apply(&job(json!({"omega/gang": "true"}), json!({}))).settle().delete("Node", "n3").advance(seconds(200));
    assert_eq!(state(cell.add_node("n4 cpu=1").advance(seconds(600)), "Job", "work"), "3 ");
    assert_eq!(ever(&cell, "create"), 4);
}

#[test]
fn a_gang_whose_members_finish_or_that_is_made_smaller_is_not_broken() {
    let mut cell = cell();
    cell.apply(&job(json!({"omega/gang": "true"}), json!({}))).settle();
    let first = cell.state().object(running(&cell)[0]).unwrap().name().clone();
    cell.finish(&first).settle().delete("Pod", &first);
    assert_eq!(state(cell.advance(seconds(600)), "Job", "work"), "2 ");
}

#[test]
fn the_room_of_a_member_that_fails_is_kept_for_its_replacement() {
    let mut cell = cell();
    cell.apply(&job(json!({"omega/gang": "true"}), json!({}))).settle();
    let member = running(&cell)[0];
    fail(&mut cell, member);
    cell.settle().add_pod("filler cpu=1");
    assert_eq!(state(cell.advance(seconds(11)), "Job", "work"), "3 ");
    assert_eq!(cell.node_of("filler"), None);
}

#[test]
fn no_room_is_kept_for_a_member_whose_failure_ends_its_job() {
    let mut cell = cell();
    cell.apply(&job(json!({"omega/gang": "true"}), json!({"backoffLimit": 0}))).settle();
    let member = running(&cell)[0];
    fail(&mut cell, member);
    assert_eq!(cell.settle().state().list("SuccessorHold").len(), 0);
}

#[test]
fn a_pod_group_gives_back_what_its_owner_replaces_and_its_budget_allows() {
    let budget = "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: b},
        spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}}";
    let mut cell = cell();
    let spec = json!({"replicas": 3, "template.metadata.labels": {"app": "web", GANG_LABEL: "g"}});
    cell.add_gang("g", 3).apply(budget).apply(&replicated("ReplicaSet", "web", spec)).advance(seconds(60));
    assert_eq!(state(cell.delete("Node", "n3").advance(seconds(400)), "PodGroup", "g"), "2 Repairing");
    assert_eq!(status_of(&cell, "PodGroup", "g")["conditions"][0]["reason"], "DisruptionBudget");
    assert_eq!(state(cell.delete("PodDisruptionBudget", "b").advance(seconds(5)), "PodGroup", "g"), "0 Requeued");
}

#[test]
fn a_topology_makes_a_job_a_gang() {
    let mut cell = cell();
    let annotations = json!({"kueue.x-k8s.io/podset-preferred-topology": "rack"});
    let spec = json!({"parallelism": 4, "template.metadata.annotations": annotations});
    assert_eq!(running(cell.apply(&job_with(json!({"name": "work"}), spec)).settle()), []);
}
