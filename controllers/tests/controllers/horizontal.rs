//! HorizontalPodAutoscalers, over fake pods that play a usage curve.

use omega_api::manifest;
use omega_core::testing::TestCell;
use omega_core::{Author, Draft, Group, Key, Role, Use};
use serde_json::{Value, json};

use crate::fixture::*;

const CURVE: &str = "template.metadata.annotations.omega/fake-usage";
/// Ten minutes in which two pods are enough, two in which eight are needed, and then calm again.
const BURST: &str = "total-cpu=800m for 10m, total-cpu=4 for 2m, total-cpu=800m";

/// The autoscaler `web` of the Deployment `web`: 2 to 10 pods at 50% CPU, but for these fields of its spec.
pub fn autoscaler(fields: Value) -> String {
    let mut spec = json!({
        "scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 2, "maxReplicas": 10,
        "metrics": [metric("cpu", json!({"type": "Utilization", "averageUtilization": 50}))],
    });
    fields.as_object().unwrap().iter().for_each(|(field, value)| spec[field] = value.clone());
    json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": spec})
        .to_string()
}

fn metric(resource: &str, target: Value) -> Value {
    json!({"type": "Resource", "resource": {"name": resource, "target": target}})
}

fn replicas(cell: &TestCell) -> u64 {
    cell.object("Deployment", "web").body().to_value()["spec"]["replicas"].as_u64().unwrap_or(1)
}

fn status(cell: &TestCell) -> Value {
    status_of(cell, "HorizontalPodAutoscaler", "web")
}

fn reason(cell: &TestCell, kind: &str) -> String {
    condition(&status(cell), kind).map(|it| it["reason"].as_str().unwrap().into()).unwrap_or_default()
}

/// The count after each of the next seconds.
fn watch(cell: &mut TestCell, count: u64) -> Vec<u64> {
    (0..count).map(|_| replicas(cell.advance(seconds(1)))).collect()
}

fn steps(mut counts: Vec<u64>) -> Vec<u64> {
    counts.dedup();
    counts
}

/// For each change of the count in the journal, the new count and the measurement in the same group.
fn recorded_scales(cell: &TestCell) -> Vec<(u64, String)> {
    let journal = cell.journal();
    let own = journal.iter().filter(|entry| entry.stamp().author().name == "horizontal-autoscaler");
    let scale = |group: omega_core::GroupEntry| {
        let edits = Vec::from_iter(group.steps().iter().flat_map(|step| step.edits()));
        let after = |field: &str| edits.iter().find(|edit| edit.field == field).map(|edit| &edit.after);
        let count = after("spec.replicas")?.as_u64().unwrap();
        Some((count, after("status.lastScale.because").expect("a measurement").as_str().unwrap().to_owned()))
    };
    own.flat_map(|entry| entry.groups()).filter_map(scale).collect()
}

#[test]
fn a_rollout_does_not_run_the_autoscaler_away_and_a_changing_load_does_not_flap_it() {
    let web = |curve: &str, version: &str| {
        let surge = json!({"maxSurge": 1, "maxUnavailable": 0});
        deployment(json!({
            "replicas": 2, "minReadySeconds": 60, "strategy.rollingUpdate": surge,
            CURVE: curve, "template.metadata.labels.version": version,
        }))
    };
    let mut cell = cell();
    cell.apply(&web("cpu=400m", "a")).apply(&autoscaler(json!({}))).advance(seconds(420));
    cell.apply(&web("cpu=400m", "b"));
    for second in 0..180 {
        assert!(second >= 119 || running(cell.advance(seconds(0))).len() == 3, "a surge pod runs and is measured");
        assert_eq!((replicas(cell.advance(seconds(1))), &status(&cell)["desiredReplicas"]), (2, &json!(2)));
    }
    assert_eq!((versions(&cell).as_str(), &status(&cell)["currentCPUUtilizationPercentage"]), ("bb", &json!(40)));

    // The Deployment is ten minutes old. Its load is high in minutes 15, 17, 19 and 21.
    let swings = "total-cpu=4 for 1m, total-cpu=800m for 1m, ".repeat(4);
    cell.apply(&web(&format!("total-cpu=800m for 15m, {swings}total-cpu=800m"), "b"));
    assert_eq!(steps(watch(&mut cell, 299)), [2]);
    assert_eq!(steps(watch(&mut cell, 7 * 60)), [6, 8], "it never falls between two highs");
    assert_eq!(steps(watch(&mut cell, 295)), [8], "nor within 300 s of the last");
    assert_eq!(reason(&cell, "AbleToScale"), "ScaleDownStabilized");
    assert_eq!(replicas(cell.advance(seconds(5))), 2);
    let expected = [
        (6, "cpu at 200% (target 50%) over 2 pods asks for 8"),
        (8, "cpu at 66% (target 50%) over 6 pods asks for 8"),
        (2, "cpu at 10% (target 50%) over 8 pods asks for 2"),
    ];
    assert_eq!(recorded_scales(&cell), expected.map(|(count, because)| (count, because.to_owned())));
}

#[test]
fn a_restarted_or_second_controller_does_not_scale_down_inside_the_window() {
    for restarts in [true, false] {
        let mut cell = bare_cell("cpu=64");
        let first = cell.add_controllers(omega_controllers::all());
        cell.apply(&deployment(json!({CURVE: BURST}))).apply(&autoscaler(json!({}))).advance(seconds(800));
        if restarts {
            cell.stop(first);
        }
        cell.add_controllers(omega_controllers::all());
        assert_eq!(steps(watch(&mut cell, 210)), [8]);
        assert_eq!(replicas(cell.advance(seconds(95))), 2);
        assert_eq!(Vec::from_iter(recorded_scales(&cell).into_iter().map(|(count, _)| count)), [2, 6, 8, 2]);
    }
}

#[test]
fn applying_a_file_without_replicas_keeps_the_count() {
    let (mut cell, web) = (cell(), deployment(json!({CURVE: "total-cpu=3"})));
    assert_eq!(replicas(cell.apply(&web).apply(&autoscaler(json!({}))).advance(seconds(60))), 6);
    assert_eq!(status(&cell)["currentCPUUtilizationPercentage"], 50, "the status shows the load as it is shared now");
    let written = cell.object("Deployment", "web").spec_stamp().clone();
    assert_eq!(cell.apply(&web).object("Deployment", "web").spec_stamp(), &written);
}

#[test]
fn usage_that_only_wobbles_writes_nothing() {
    let (mut cell, wobble) = (cell(), "cpu=490m memory=1Gi for 7s, cpu=520m for 9s, repeat");
    cell.add_controllers(omega_controllers::all());
    cell.apply(&deployment(json!({CURVE: wobble}))).apply(&autoscaler(json!({}))).advance(seconds(3700));
    assert_at_rest(&mut cell);
}

#[test]
fn every_kind_and_version_scales() {
    for kind in ["Deployment", "ReplicaSet", "ReplicationController", "StatefulSet"] {
        let mut cell = cell();
        let spec = json!({"scaleTargetRef": {"kind": kind, "name": "web"}, "maxReplicas": 9, "targetCPUUtilizationPercentage": 60});
        let old = json!({"apiVersion": "autoscaling/v1", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": spec});
        cell.apply(&replicated(kind, "web", json!({CURVE: "total-cpu=2400m"}))).apply(&old.to_string());
        assert_eq!(running(cell.advance(seconds(60))).len(), 4, "{kind}");
    }
}

#[test]
fn the_metric_that_asks_for_most_wins_inside_the_bounds() {
    let cpu = metric("cpu", json!({"type": "AverageValue", "averageValue": "500m"}));
    let memory = metric("memory", json!({"type": "AverageValue", "averageValue": "1Gi"}));
    let queue = json!({"type": "External", "external": {"metric": {"name": "queue"}}});
    let lacking = metric("memory", json!({"type": "Utilization", "averageUtilization": 50}));
    for (metrics, curve, count, (kind, expected)) in [
        (json!([cpu, memory]), "total-cpu=1500m total-memory=7Gi", 7, ("ScalingLimited", "DesiredWithinRange")),
        (json!([cpu]), "total-cpu=50", 10, ("ScalingLimited", "TooManyReplicas")),
        (json!([cpu]), "cpu=0", 2, ("ScalingLimited", "TooFewReplicas")),
        (json!([cpu, queue]), "total-cpu=3", 6, ("UnsupportedMetrics", "OnlyCPUAndMemory")),
        (json!([cpu, queue]), "cpu=0", 4, ("ScalingActive", "FailedGetExternalMetric")),
        (json!([lacking]), "memory=1Gi", 4, ("ScalingActive", "FailedGetResourceMetric")),
    ] {
        let mut cell = cell();
        cell.apply(&deployment(json!({"replicas": 4, CURVE: curve}))).apply(&autoscaler(json!({"metrics": metrics})));
        assert_eq!(
            (replicas(cell.advance(seconds(600))), reason(&cell, kind).as_str()),
            (count, expected),
            "{metrics}"
        );
    }
    let warnings = manifest::read("a", autoscaler(json!({"metrics": [queue]})).as_bytes(), "default").unwrap().warnings;
    assert!(warnings[0].to_string().contains("metrics.external"), "{warnings:?}");
}

#[test]
fn a_container_is_measured_without_its_neighbours() {
    let container = |name: &str| json!({"name": name, "image": "none", "resources": {"requests": {"cpu": 1}}});
    let half = json!({"type": "Utilization", "averageUtilization": 50});
    let of_proxy = json!({"type": "ContainerResource", "containerResource": {"name": "cpu", "container": "proxy", "target": half}});
    for (metric, expected) in [(of_proxy, 4), (metric("cpu", half.clone()), 2)] {
        let mut cell = real_cell(1, 64);
        cell.apply(&deployment(
            json!({"replicas": 2, "template.spec.containers": [container("main"), container("proxy")]}),
        ));
        report_pods(&mut cell, |_| true).apply(&autoscaler(json!({"metrics": [metric]})));
        for pod in Vec::from_iter(pods(&cell).into_iter().map(|pod| pod.name().clone())) {
            cell.set_usage(&pod, "main", Use::default());
            cell.set_usage(&pod, "proxy", Use::new(1000, 0));
        }
        assert_eq!(replicas(cell.advance(seconds(9))), 2, "the samples take in the pods' start");
        assert_eq!(replicas(cell.advance(seconds(120))), expected, "the new pods, which never start, ask for no more");
    }
}

#[test]
fn a_pod_of_which_only_a_sidecar_is_measured_does_not_pass_for_idle() {
    let container = |name: &str| json!({"name": name, "image": "none", "resources": {"requests": {"cpu": 1}}});
    for (measured, expected) in [(&["main", "proxy"][..], 2), (&["proxy"], 4)] {
        let mut cell = real_cell(1, 64);
        cell.apply(&deployment(
            json!({"replicas": 4, "template.spec.containers": [container("main"), container("proxy")]}),
        ));
        report_pods(&mut cell, |_| true).apply(&autoscaler(json!({})));
        for pod in Vec::from_iter(pods(&cell).into_iter().map(|pod| pod.name().clone())) {
            for container in measured {
                cell.set_usage(&pod, container, Use::default());
            }
        }
        assert_eq!(replicas(cell.advance(seconds(600))), expected, "{measured:?}");
    }
}

#[test]
fn behavior_sets_the_pace() {
    let two_a_minute = json!([{"type": "Pods", "value": 2, "periodSeconds": 60}]);
    for (behavior, expected) in [
        (json!({"scaleUp": {"policies": two_a_minute}}), vec![2, 4, 6, 2]),
        (json!({"scaleUp": {"stabilizationWindowSeconds": 180}}), vec![2]),
        (json!({"scaleUp": {"tolerance": 4}}), vec![2]),
        (json!({"scaleDown": {"policies": two_a_minute, "stabilizationWindowSeconds": 0}}), vec![2, 6, 8, 6, 4, 2]),
        (json!({"scaleDown": {"selectPolicy": "Disabled"}}), vec![2, 6, 8]),
    ] {
        let mut cell = cell();
        cell.apply(&deployment(json!({CURVE: BURST}))).apply(&autoscaler(json!({"behavior": behavior})));
        let counts = (0..240).map(|_| replicas(cell.advance(seconds(5)))).collect();
        assert_eq!(steps(counts), expected, "{behavior}");
    }
}

#[test]
fn it_says_why_it_does_nothing() {
    let (mut cell, busy) = (cell(), deployment(json!({"replicas": 0, CURVE: "cpu=1"})));
    assert_eq!(reason(cell.apply(&autoscaler(json!({}))).settle(), "AbleToScale"), "FailedGetScale");
    assert_eq!(reason(cell.apply(&busy).advance(seconds(90)), "ScalingActive"), "ScalingDisabled");
    assert_eq!(replicas(&cell), 0);

    let mut twin: Value = serde_json::from_str(&autoscaler(json!({}))).unwrap();
    twin["metadata"]["name"] = json!("twin");
    cell.apply(&twin.to_string()).apply(&deployment(json!({"replicas": 1, CURVE: "cpu=1"}))).advance(seconds(90));
    assert_eq!((replicas(&cell), reason(&cell, "ScalingActive").as_str()), (1, "AmbiguousSelector"));
}

#[test]
fn it_scales_host_processes_only_for_an_author_who_may() {
    let mut cell = cell();
    cell.apply(&deployment(json!({"template.spec.containers": [{"name": "main", "command": ["true"]}]})));
    let file = manifest::read("a", autoscaler(json!({})).as_bytes(), "default").unwrap();
    cell.commit_as(&Author::new(Role::User, "ann"), &Group::new().create(file.documents[0].draft.clone()).into());
    assert_eq!((replicas(cell.advance(seconds(60))), reason(&cell, "AbleToScale").as_str()), (1, "Forbidden"));

    let grant = json!({"spec": {"role": "user", "actsAs": ["ann"], "allowHost": true}});
    cell.commit(Group::new().create(Draft::new(Key::new("Credential", "", "ann"), grant))).unwrap();
    assert_eq!(replicas(cell.advance(seconds(5))), 2);
}

#[test]
fn a_malformed_curve_is_refused() {
    let error = manifest::read("a", deployment(json!({CURVE: "cpu=1, cpu=2"})).as_bytes(), "default").unwrap_err();
    assert!(error.to_string().contains("omega/fake-usage: the step \"cpu=1\" never ends"), "{error}");
}
