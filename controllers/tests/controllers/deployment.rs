//! Deployments keep their replicas.

use omega_core::testing::TestCell;
use omega_core::{Group, Object, Uid};
use serde_json::{Value, json};

use crate::fixture::*;

fn replicas(count: usize) -> String {
    deployment(json!({"replicas": count}))
}

#[test]
fn scales_up_and_down_and_keeps_its_oldest_pods() {
    let (mut cell, mut before) = (cell(), Vec::new());
    for count in [3, 5, 2, 0, 1] {
        let now = running(cell.apply(&replicas(count)).settle());
        assert_eq!((now.len(), pods(&cell).len()), (count, count));
        assert!(now.starts_with(&before) || before.starts_with(&now), "{before:?} became {now:?}");
        let web = cell.object("Deployment", "web");
        assert_eq!(web.status().to_value()["readyReplicas"], count);
        assert_eq!(conditions(web), ["Available"]);
        assert_at_rest(&mut cell);
        before = now;
    }
}

#[test]
fn gives_up_waiting_pods_before_running_ones() {
    let mut cell = bare_cell("cpu=2");
    cell.add_controllers(omega_controllers::all());
    let placed = running(cell.apply(&replicas(4)).settle());
    assert_eq!((placed.len(), conditions(cell.object("Deployment", "web"))), (2, vec![]));
    assert_eq!(running(cell.apply(&replicas(2)).settle()), placed);
    assert_eq!(pods(&cell).len(), 2);
}

#[test]
fn replaces_a_pod_that_is_lost() {
    type Lose = fn(&mut TestCell, Uid);
    let force: Lose = |cell, pod| drop(cell.commit(Group::new().force_delete(pod)).unwrap());
    for (case, lose) in [("deleted", delete as Lose), ("forced", force), ("failed", fail)] {
        let mut cell = cell();
        let before = running(cell.apply(&replicas(3)).advance(seconds(60)));
        lose(&mut cell, before[0]);
        let after = running(cell.settle());
        assert_eq!(after[..2], before[1..], "{case}");
        assert_eq!((after.len(), pods(&cell).len(), ever(&cell, "create")), (3, 3, 4), "{case}");
    }
}

#[test]
fn pods_that_fail_at_once_are_replaced_at_a_bounded_rate() {
    let mut cell = cell();
    cell.apply(&deployment(json!({"template.metadata.annotations.omega/fake-duration": "soon"})));
    assert!((0..100).any(|_| !cell.step()), "{} pods made in no time", ever(&cell, "create"));
    assert_eq!(ever(cell.advance(seconds(60)), "create"), 4, "at 0, 10, 20 and 40 s");
    assert_eq!(pods(&cell).len(), 1, "the last failure stays, to be looked at");
    assert_eq!(running(cell.apply(&replicas(1)).settle()).len(), 1, "a mended template does not wait");
}

#[test]
fn a_new_template_replaces_every_pod() {
    let mut cell = cell();
    let version = |version: &str| deployment(json!({"replicas": 3, "template.metadata.labels.version": version}));
    for (wanted, created) in [("1", 3), ("1", 3), ("2", 6), ("1", 9)] {
        cell.apply(&version(wanted)).settle();
        let versions: Vec<_> = pods(&cell).iter().map(|pod| pod.labels().get("version").unwrap()).collect();
        assert_eq!((versions, running(&cell).len(), ever(&cell, "create")), (vec![wanted; 3], 3, created));
        assert_eq!(cell.object("Deployment", "web").status().to_value()["updatedReplicas"], 3);
    }
}

#[test]
fn a_template_that_names_a_full_node_waits_for_it() {
    let mut cell = cell();
    cell.add_node("n2 cpu=1").apply(&deployment(json!({"replicas": 2, "template.spec.nodeName": "n2"}))).settle();
    let nodes: Vec<_> = pods(&cell).iter().map(|pod| cell.node_of(pod.name())).collect();
    assert_eq!(nodes, [Some("n2"), None]);
}

fn version(version: &str, mut fields: Value) -> String {
    fields["template.metadata.labels.version"] = json!(version);
    deployment(fields)
}

fn progress(cell: &TestCell) -> String {
    status_of(cell, "Deployment", "web")["conditions"][1]["reason"].as_str().unwrap().into()
}

fn is_sound(pod: &Object) -> bool {
    pod.labels().get("version") != Some("x")
}

fn count(cell: &TestCell, version: &str) -> usize {
    versions(cell).matches(version).count()
}

#[test]
fn a_rolling_update_uses_its_bounds_and_never_passes_them() {
    for (surge, unavailable, expected) in
        [(json!("25%"), json!("25%"), (13, 8)), (json!(1), json!(0), (11, 10)), (json!(0), json!("1%"), (10, 9))]
    {
        let fields =
            json!({"replicas": 10, "strategy.rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
        let (mut cell, mut extremes) = (cell(), (0, usize::MAX));
        cell.apply(&version("1", fields.clone())).settle().apply(&version("2", fields));
        while cell.step() {
            let active = Vec::from_iter(pods(&cell).into_iter().filter(|pod| pod.is_active()));
            extremes = (extremes.0.max(active.len()), extremes.1.min(active.iter().filter(|it| it.is_ready()).count()));
        }
        assert_eq!((extremes, versions(&cell), ever(&cell, "create")), (expected, "2".repeat(10), 20));
        assert_eq!(progress(&cell), "NewReplicaSetAvailable");
        assert_at_rest(&mut cell);
    }
}

#[test]
fn a_broken_template_stalls_keeps_the_old_pods_scales_in_proportion_and_can_be_taken_back() {
    let sized =
        |replicas: u32| json!({"replicas": replicas, "strategy.rollingUpdate": {"maxSurge": 3, "maxUnavailable": 2}});
    let mut cell = real_cell(1, 64);
    report_pods(cell.apply(&version("1", sized(10))), is_sound);
    report_pods(cell.apply(&version("x", sized(10))), is_sound);
    assert_eq!((count(&cell, "1"), count(&cell, "x")), (8, 5));
    assert_eq!(progress(cell.advance(seconds(599))), "ReplicaSetUpdated");
    assert_eq!(progress(cell.advance(seconds(2))), "ProgressDeadlineExceeded");
    assert_at_rest(&mut cell);

    report_pods(cell.apply(&version("x", sized(15))), is_sound);
    assert_eq!((count(&cell, "1"), count(&cell, "x")), (11, 7));
    report_pods(cell.apply(&version("1", sized(15))), is_sound);
    assert_eq!((versions(&cell), progress(&cell)), ("1".repeat(15), "NewReplicaSetAvailable".into()));
    let numbers = cell.state().list("ReplicaSet").into_iter().map(omega_api::workload::revision_of);
    assert_eq!(Vec::from_iter(numbers), [3, 2]);
}

#[test]
fn recreate_makes_no_pod_while_an_old_one_may_run() {
    let (mut cell, fields) = (real_cell(1, 64), json!({"replicas": 3, "strategy.type": "Recreate"}));
    report_pods(cell.apply(&version("1", fields.clone())), is_sound);
    assert_eq!((versions(cell.apply(&version("2", fields)).advance(seconds(60))), pods(&cell).len()), ("".into(), 3));
    assert_eq!(versions(report_pods(&mut cell, is_sound)), "222");
}

#[test]
fn a_paused_deployment_scales_and_does_not_roll() {
    let mut cell = cell();
    cell.apply(&version("1", json!({"replicas": 2}))).settle();
    assert_eq!(versions(cell.apply(&version("2", json!({"replicas": 3, "paused": true}))).settle()), "111");
    assert_eq!(progress(cell.advance(seconds(3600))), "DeploymentPaused");
    assert_eq!(versions(cell.apply(&version("2", json!({"replicas": 3}))).settle()), "222");
}

#[test]
fn min_ready_seconds_paces_a_rollout_and_the_history_is_bounded() {
    let (mut cell, fields) = (cell(), json!({"replicas": 2, "minReadySeconds": 30, "revisionHistoryLimit": 1}));
    cell.apply(&version("1", fields.clone())).advance(seconds(30));
    for next in ["2", "3", "4"] {
        cell.apply(&version(next, fields.clone()));
        let seen = [29, 1, 30].map(|wait| (count(cell.advance(seconds(wait)), next), running(&cell).len()));
        assert_eq!(seen, [(1, 3), (2, 3), (2, 2)]);
        assert_eq!(cell.state().list("ReplicaSet").len(), 2);
    }
}

#[test]
fn adopts_the_replica_set_that_a_namesake_left() {
    let mut cell = bare_cell("cpu=8");
    let first = cell.add_controllers(omega_controllers::all());
    let before = running(cell.apply(&replicas(2)).settle());
    let set = cell.stop(first).state().list("ReplicaSet")[0].name().clone();
    edit(&mut cell, "ReplicaSet", &set, |set| set.owner = None);
    cell.delete("Deployment", "web").add_controllers(omega_controllers::all());
    assert_eq!(running(cell.settle().apply(&replicas(2)).settle()), before);
    assert_eq!(cell.state().list("ReplicaSet").len(), 1);
}

/// Field report 10a.
#[test]
fn every_rollout_ends_evenly_spread() {
    let spread = json!([{
        "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}}, "matchLabelKeys": ["pod-template-hash"],
    }]);
    let mut cell = cell();
    cell.add_node("n2 cpu=8").add_node("n3 cpu=4");
    for rollout in 0..=20 {
        let fields = json!({"replicas": 5, "template.spec.topologySpreadConstraints": spread});
        let state = cell.apply(&version(&rollout.to_string(), fields)).settle().state();
        let mut counts = Vec::from_iter(state.nodes().iter().map(|node| state.pods_on(node.id()).count()));
        counts.sort_unstable();
        assert_eq!((counts, versions(&cell)), (vec![1, 2, 2], rollout.to_string().repeat(5)));
    }
}

#[test]
fn a_template_without_labels_gets_one_replica_set() {
    let selector = json!({"matchExpressions": [{"key": "other", "operator": "DoesNotExist"}]});
    let mut cell = cell();
    cell.apply(&deployment(json!({"selector": selector, "template.metadata": null})));
    assert_eq!((running(cell.settle()).len(), cell.state().list("ReplicaSet").len()), (1, 1));
}
