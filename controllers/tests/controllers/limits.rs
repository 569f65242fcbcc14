//! Workloads under LimitRanges, quotas on object counts and disruption budgets.

use omega_core::testing::TestCell;
use omega_core::{Group, StopReason, kind};
use serde_json::{Value, json};

use crate::fixture::*;

const SETS: [&str; 4] = ["ReplicaSet", "Deployment", "StatefulSet", "DaemonSet"];

fn limit_range(limits: Value) -> String {
    json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "range"}, "spec": {"limits": [limits]}})
        .to_string()
}

fn quota(resource: &str, count: u32) -> String {
    let spec = json!({"hard": {resource: count.to_string()}});
    json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "quota"}, "spec": spec}).to_string()
}

/// The message with which a workload says that it cannot create something.
fn failure(cell: &TestCell, kind: &str, name: &str) -> String {
    let status = status_of(cell, kind, name);
    condition(&status, "ReplicaFailure").map(|it| it["message"].to_string()).unwrap_or_default()
}

/// Each kind of workload with its name and its manifest.
fn workloads() -> impl Iterator<Item = (&'static str, &'static str, String)> {
    let metadata = json!({"name": "work", "annotations": {"omega/gang": "true"}});
    let gang = job_with(metadata, json!({"template.metadata.annotations": {}}));
    SETS.into_iter().map(|kind| (kind, "web", replicated(kind, "web", json!({})))).chain([("Job", "work", gang)])
}

#[test]
fn a_pod_that_got_defaults_is_not_taken_for_outdated() {
    for (kind, _, manifest) in workloads() {
        let mut cell = cell();
        cell.apply(&limit_range(json!({"type": "Container", "default": {"cpu": 2}}))).apply(&manifest);
        assert_at_rest(&mut cell);
        assert_eq!((ever(&cell, "create"), running(&cell).len()), (1, 1), "{kind}");
        assert!(pods(&cell)[0].body().json().contains("limits"), "{kind}");
    }
}

#[test]
fn a_workload_says_that_a_limit_range_refuses_its_pods_and_goes_on_without_it() {
    for (kind, name, manifest) in workloads() {
        let mut cell = cell();
        cell.apply(&limit_range(json!({"type": "Container", "min": {"cpu": 2}}))).apply(&manifest).advance(seconds(60));
        assert!(failure(&cell, kind, name).contains("limitrange/range"), "{}", status_of(&cell, kind, name));
        assert_at_rest(cell.advance(seconds(600)));
        cell.delete("LimitRange", "range").advance(seconds(1));
        assert_eq!((running(&cell).len(), failure(&cell, kind, name)), (1, String::new()), "{kind}");
    }
}

#[test]
fn a_job_whose_next_pod_is_refused_still_counts_those_that_ended() {
    let mut cell = cell();
    cell.apply(&job(json!({"completions": 2}))).settle();
    cell.apply(&limit_range(json!({"type": "Container", "min": {"cpu": 2}}))).advance(seconds(15));
    assert_eq!(status_of(&cell, "Job", "work")["succeeded"], 1);
}

#[test]
fn a_stateful_set_gets_the_pods_that_a_quota_has_claims_for() {
    let claims = json!([{"metadata": {"name": "data"}, "spec": {}}]);
    let fields = json!({"replicas": 3, "podManagementPolicy": "Parallel", "volumeClaimTemplates": claims});
    let mut cell = cell();
    cell.apply(&quota("persistentvolumeclaims", 2)).apply(&replicated("StatefulSet", "db", fields)).advance(seconds(5));
    assert_eq!((running(&cell).len(), cell.state().list(kind::VOLUME_CLAIM).len()), (2, 2));
    assert!(failure(&cell, "StatefulSet", "db").contains("resourcequota/quota"));
    assert_eq!(running(cell.apply(&quota("persistentvolumeclaims", 3)).advance(seconds(1))).len(), 3);
}

#[test]
fn a_rollout_keeps_its_old_pods_while_a_quota_refuses_its_replica_set() {
    let version = |version: &str| deployment(json!({"replicas": 4, "template.metadata.labels.version": version}));
    let mut cell = cell();
    cell.apply(&quota("count/replicasets.apps", 1)).apply(&version("1")).settle().apply(&version("2"));
    assert_eq!(versions(cell.advance(seconds(5))), "1111");
    assert!(failure(&cell, "Deployment", "web").contains("resourcequota/quota"));
    assert_eq!(versions(cell.delete("ResourceQuota", "quota").advance(seconds(1))), "2222");
}

#[test]
fn a_cron_job_makes_up_for_a_start_that_a_quota_refused() {
    let mut cell = cell();
    cell.apply(&quota("count/jobs.batch", 0)).apply(&cron_job(json!({}))).advance(seconds(70));
    assert!(failure(&cell, "CronJob", "tick").contains("resourcequota/quota"));
    assert_eq!(cell.delete("ResourceQuota", "quota").advance(seconds(1)).state().list("Job").len(), 1);
}

#[test]
fn a_budget_over_a_job_allows_one_eviction_until_the_replacement_runs() {
    let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "test"}}});
    let budget =
        json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "b"}, "spec": spec});
    let mut cell = cell();
    cell.apply(&budget.to_string()).apply(&job(json!({"completions": 4, "parallelism": 4}))).settle();
    taint(&mut cell, "n1", "draining", "NoSchedule");
    let evict = |cell: &mut TestCell| {
        let pod = running(cell.settle())[0];
        cell.commit(Group::new().evict(pod, StopReason::Drained)).is_ok()
    };
    assert_eq!([(); 2].map(|()| evict(&mut cell)), [true, false]);
    assert!(evict(cell.add_node("n2 cpu=4")));
}

#[test]
fn a_member_of_a_gang_that_fails_after_the_others_have_succeeded_runs_again() {
    let metadata = json!({"name": "work", "annotations": {"omega/gang": "true"}});
    let mut cell = cell();
    let last = running(cell.apply(&job_with(metadata, json!({"completions": 3, "parallelism": 3}))).settle())[2];
    fail(cell.advance(seconds(5)), last);
    assert_eq!(conditions(cell.advance(seconds(30)).object("Job", "work")), ["Complete"]);
}
