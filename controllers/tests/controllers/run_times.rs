//! Limits and estimates reach a Job's pods, and limits are enforced.

use omega_core::testing::TestCell;
use omega_core::{Group, Phase, StopReason};
use serde_json::{Value, json};

use crate::fixture::{assert_at_rest, cell, condition, ever, job_with, pods, running, seconds, status_of};

const LABEL: &str = "kueue.x-k8s.io/max-exec-time-seconds";

fn failure(cell: &TestCell) -> Option<Value> {
    condition(&status_of(cell, "Job", "work"), "Failed").map(|it| it["reason"].clone())
}

#[test]
fn a_fake_node_ends_a_pod_at_its_limit() {
    let mut cell = cell();
    cell.add_pod("endless limit=10s").add_pod("punctual limit=10s #omega/fake-duration=10s");
    assert_eq!(running(cell.advance(seconds(9))).len(), 2);
    assert_eq!(status_of(cell.advance(seconds(1)), "Pod", "endless")["reason"], "DeadlineExceeded");
    assert_eq!((cell.pod("endless").phase(), cell.pod("punctual").phase()), (Phase::Failed, Phase::Succeeded));
}

#[test]
fn a_jobs_limit_and_estimate_become_its_pods() {
    let (limited, estimated) = (json!({"labels": {LABEL: "60"}}), json!({"annotations": {"omega/estimate": "5m"}}));
    for (mut metadata, spec, limit, estimate) in [
        (limited.clone(), json!({}), Some(60), None),
        (limited, json!({"template.spec.activeDeadlineSeconds": 20}), Some(20), None),
        (json!({}), json!({"template.metadata.labels": {LABEL: "30"}}), Some(30), None),
        (json!({}), json!({"activeDeadlineSeconds": 90}), None, Some(90)),
        (estimated.clone(), json!({"activeDeadlineSeconds": 900}), None, Some(300)),
        (estimated, json!({"template.metadata.annotations.omega/estimate": "1m"}), None, Some(60)),
    ] {
        metadata["name"] = "work".into();
        let mut cell = cell();
        let pod = pods(cell.apply(&job_with(metadata, spec.clone())).settle())[0];
        assert_eq!((pod.template().limit(), pod.estimate()), (limit.map(seconds), estimate.map(seconds)), "{spec}");
    }
}

#[test]
fn a_job_that_exceeds_kueues_limit_fails_without_a_retry() {
    // Each pod would run for 10 seconds.
    for (case, labels, spec, created, has_failed) in [
        ("one pod", json!({LABEL: "5"}), json!({}), 1, true),
        ("the template's label", json!({}), json!({"template.metadata.labels": {LABEL: "5"}}), 1, true),
        ("pods in turn", json!({LABEL: "25"}), json!({"completions": 5}), 3, true),
        ("just in time", json!({LABEL: "20"}), json!({"completions": 2}), 2, false),
    ] {
        let mut cell = cell();
        cell.apply(&job_with(json!({"name": "work", "labels": labels}), spec)).advance(seconds(100));
        let expected = has_failed.then(|| json!("MaximumExecutionTimeExceeded"));
        assert_eq!((failure(&cell), ever(&cell, "create")), (expected, created), "{case}");
        assert_at_rest(&mut cell);
    }
}

#[test]
fn time_in_the_queue_does_not_count_and_time_before_an_eviction_does() {
    let mut cell = cell();
    cell.add_pod("blocker cpu=64 node=n1 #omega/fake-duration=100s");
    cell.apply(&job_with(json!({"name": "work", "labels": {LABEL: "12"}}), json!({}))).advance(seconds(108));
    assert_eq!(failure(&cell), None);
    cell.commit(Group::new().evict(running(&cell)[0], StopReason::Drained)).unwrap();
    assert!(failure(cell.advance(seconds(4))).is_none() && failure(cell.advance(seconds(1))).is_some());
}
