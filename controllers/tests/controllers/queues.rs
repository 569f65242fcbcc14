//! Workloads in queues, and Kueue's own examples, which are in `../shared`.

use omega_core::testing::TestCell;
use omega_core::{Object, StopReason, kind};
use serde_json::{Value, json};

use crate::fixture::*;

const QUEUE: &str = "kueue.x-k8s.io/queue-name";

fn queued_job(name: &str, fields: Value) -> String {
    job_with(json!({"name": name, "labels": {QUEUE: "default"}}), fields)
}

fn running_in(cell: &TestCell, namespace: &str) -> u64 {
    cell.state().used_by(namespace).pods
}

#[test]
fn a_suspended_job_starts_whole_in_its_turn_and_can_be_suspended_again() {
    let mut cell = cell();
    let job = |name| queued_job(name, json!({"suspend": true, "parallelism": 3, "completions": 7}));
    cell.add_queue("default cpu=5").apply(&job("first")).settle().apply(&job("second")).settle();
    assert_eq!(running(&cell).len(), 3);
    let status = status_of(cell.advance(seconds(3)), kind::CLUSTER_QUEUE, "default");
    assert_eq!((&status["admittedWorkloads"], &status["pendingWorkloads"]), (&json!(1), &json!(1)));

    let before = running(&cell);
    assert_eq!(running(cell.apply(&job("first")).settle()), before, "applying the file again must not suspend it");
    edit(&mut cell, "Job", "first", |job| {
        let mut body = job.body.to_value();
        body["spec"]["suspend"] = true.into();
        job.body = body.into();
    });
    cell.advance(seconds(100));
    assert_eq!(
        ["first", "second"].map(|name| conditions(cell.object("Job", name)).join("")),
        ["Suspended", "Complete"]
    );
    assert_at_rest(&mut cell);
}

#[test]
fn a_reclaimed_job_fails_nothing_and_starts_again_whatever_its_budget() {
    let mut cell = cell();
    cell.add_queue("default cpu=1 cohort=all").add_queue("owner cpu=3 cohort=all reclaim=Any");
    cell.apply("{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: all}, spec: {selector: {}, maxUnavailable: 0}}");
    cell.apply(&queued_job("work", json!({"parallelism": 4, "completions": 4, "backoffLimit": 0}))).advance(seconds(1));
    cell.apply(&in_namespace("owner", &job(json!({})))).advance(seconds(1));
    assert_eq!(["default", "owner"].map(|it| running_in(&cell, it)), [0, 1]);
    assert_eq!(conditions(cell.advance(seconds(60)).object("Job", "work")), ["Complete"]);
}

#[test]
fn a_budget_is_kept_where_other_victims_will_do_and_yields_only_to_other_teams() {
    let budget = "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, \
        spec: {selector: {matchLabels: {app: web}}, maxUnavailable: 0}}";
    for (newcomer, has_other, victim) in [
        ("shop/new priority=production", true, Some("other")),
        ("shop/new priority=production", false, Some("web")),
        ("shop/new priority=9", false, None),
        ("new priority=production", false, None),
    ] {
        let mut cell = bare_cell("cpu=1");
        cell.add_controllers(omega_controllers::all());
        cell.apply(budget).add_pod("web cpu=1 priority=-5 @app=web").settle();
        if has_other {
            cell.add_node("n2 cpu=1").add_pod("other cpu=1").settle();
        }
        cell.add_pod(&format!("{newcomer} cpu=1")).settle();
        assert_eq!(names_in_journal(&cell, "evict", "Pod").first().map(String::as_str), victim, "{newcomer}");
    }
}

#[test]
fn a_draining_queue_evicts_its_pods_and_takes_them_again_later() {
    let mut cell = cell();
    cell.add_queue("default cpu=4").apply(&deployment(json!({"replicas": 2}))).settle();
    assert_eq!(running(cell.add_queue("default cpu=4 stop=Hold").settle()).len(), 2);
    assert_eq!(status_of(&cell, kind::LOCAL_QUEUE, "default")["conditions"][0]["reason"], "Stopped");
    assert_eq!(running(cell.add_queue("default cpu=4 stop=HoldAndDrain").advance(seconds(60))).len(), 0);
    assert!(pods(&cell).iter().filter_map(|pod| pod.stop()).all(|stop| stop.reason == StopReason::Drained));
    assert_eq!(running(cell.add_queue("default cpu=4").advance(seconds(60))).len(), 2);
    assert_at_rest(&mut cell);
}

#[test]
fn a_workload_priority_class_counts_only_in_a_queue_and_below_production() {
    let mut cell = cell();
    let class = |name, value| json!({"apiVersion": "kueue.x-k8s.io/v1beta1", "kind": "WorkloadPriorityClass", "metadata": {"name": name}, "value": value});
    cell.add_queue("default cpu=4").apply(&class("high", 100).to_string()).apply(&class("top", i32::MAX).to_string());
    for (namespace, name, expected) in
        [("default", "high", 100), ("default", "top", 999_999_999), ("outside", "high", 0)]
    {
        let metadata = json!({"name": name, "namespace": namespace, "labels": {"kueue.x-k8s.io/priority-class": name}});
        let newest = pods(cell.apply(&job_with(metadata, json!({}))).settle()).into_iter().max_by_key(|pod| pod.uid());
        assert_eq!(newest.unwrap().priority().value, expected, "{namespace}, {name}");
    }
}

#[test]
fn with_a_half_life_a_team_that_has_had_much_goes_last() {
    for (half_life, expected) in [(0, [2, 2]), (3600, [0, 4])] {
        let mut cell = bare_cell("cpu=4");
        cell.add_controllers(omega_controllers::all());
        let spec = json!({"usageHalfLifeSeconds": half_life});
        cell.apply(
            &json!({"apiVersion": "omega/v1", "kind": "CellConfig", "metadata": {"name": "default"}, "spec": spec})
                .to_string(),
        );
        cell.add_pod("a/long cpu=4 duration=10h").advance(seconds(60));
        for index in 0..4 {
            cell.add_pod(&format!("a/p{index} cpu=1")).add_pod(&format!("b/p{index} cpu=1"));
        }
        cell.advance(seconds(36_000));
        assert_eq!(["a", "b"].map(|it| running_in(&cell, it)), expected);
    }
}

fn cell_with_kueue_files(names: &[&str]) -> Option<TestCell> {
    let (folder, mut cell) = (omega_skip::shared("manifests/kueue")?, cell());
    cell.delete("Node", "n1");
    for (name, sort) in [("a", "spot"), ("b", "on-demand"), ("c", "spot")] {
        cell.add_node(&format!("{name} cpu=16 memory=64Gi @node-type={sort} @cloud.provider.com/topology-rack={name}"));
    }
    for name in names {
        cell.apply(&std::fs::read_to_string(folder.join(format!("{name}.yaml"))).unwrap()).advance(seconds(1));
    }
    Some(cell)
}

fn placed(cell: &TestCell) -> Vec<&Object> {
    let mut placed = Vec::from_iter(pods(cell).into_iter().filter(|pod| pod.may_be_running()));
    placed.sort_by_key(|pod| pod.uid());
    placed
}

#[test]
fn kueues_workloads_start_as_far_as_its_queue_of_nine_cpus_holds_them() {
    let (job, group) = ("jobs/sample-job", "pods-kueue/kueue-pod-group");
    for (files, expected) in [
        (&[job, job, job, job][..], 9),
        (&["serving-workloads/sample-deployment", job, job, job], 3 + 6),
        (&["serving-workloads/sample-statefulset", "getting-started/quick-start-job"], 3 + 3),
        (&["jobs/sample-job-partial-admission"], 9),
        (&[job, job, "jobs/sample-job-partial-admission"], 6),
        (&["jobs/sample-scalable-job", "multikueue/dev/sample-tas-job"], 3 + 2 + 3),
        (&["pods-kueue/kueue-pod", group], 3),
        (&["pods-kueue/kueue-pod", job, group], 1 + 3),
        (&["provisioning/sample-job", "dra/sample-dra-extended-resource-job", job], 3),
    ] {
        let Some(cell) = cell_with_kueue_files(&[&["admin/single-clusterqueue-setup"], files].concat()) else { return };
        assert_eq!(placed(&cell).len(), expected, "{files:?}");
        assert!(placed(&cell).iter().all(|pod| pod.placement().unwrap().admission.is_some()), "{files:?}");
    }
    let Some(mut cell) = cell_with_kueue_files(&["jobs/sample-cronjob", "admin/single-clusterqueue-setup"]) else {
        return;
    };
    assert_eq!(placed(cell.advance(seconds(300))).len(), 9);
}

#[test]
fn kueues_flavors_fill_in_order() {
    let files = [&["admin/shared-quota-setup"][..], &["admin/shared-quota-sample-job"; 7]].concat();
    let Some(cell) = cell_with_kueue_files(&files) else { return };
    let sort = |pod: &&Object| cell.state().node(pod.placement()?.node)?.labels().get("node-type");
    assert_eq!(Vec::from_iter(placed(&cell).iter().filter_map(sort)), [["on-demand"; 3], ["spot"; 3]].concat());
}

#[test]
fn kueues_local_queue_that_has_used_less_goes_first() {
    let files = [&["admission-fs/admission-fair-sharing-setup"][..], &["admission-fs/lq-a-simple-job"; 4]].concat();
    let Some(mut cell) = cell_with_kueue_files(&files) else { return };
    let first = placed(cell.add_pod("late cpu=3 queue=lq-b").settle())[0].name().clone();
    assert_eq!(cell.node_of("late"), None);
    assert!(cell.finish(&first).settle().node_of("late").is_some());
}
