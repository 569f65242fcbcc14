//! ReplicaSets and ReplicationControllers own what matches their selectors.

use omega_api::model::Replicas;
use omega_core::testing::TestCell;
use omega_core::{Group, Rule, Timestamp, format_time};
use serde_json::json;

use crate::fixture::*;

fn owned(cell: &TestCell) -> usize {
    pods(cell).iter().filter(|pod| pod.owner().is_some()).count()
}

#[test]
fn releases_a_pod_that_loses_its_label_and_adopts_one_that_gains_it() {
    for kind in ["ReplicaSet", "ReplicationController", "Deployment"] {
        let mut cell = cell();
        let pod = pods(cell.apply(&replicated(kind, "web", json!({"replicas": 2}))).settle())[0].name().clone();
        edit(&mut cell, "Pod", &pod, |pod| pod.labels = pod.labels.without("app"));
        assert_eq!((running(cell.settle()).len(), owned(&cell)), (3, 2), "{kind}");
        assert!(cell.pod(&pod).is_ready() && cell.pod(&pod).owner().is_none(), "{kind}");

        edit(&mut cell, "Pod", &pod, |pod| pod.labels = pod.labels.with("app", "web"));
        assert_eq!((running(cell.settle()).len(), owned(&cell)), (2, 2), "{kind}");
        assert_at_rest(&mut cell);
    }
}

#[test]
fn adopts_before_it_creates_and_only_in_its_namespace() {
    let mut cell = cell();
    cell.add_pod("stray @app=web").add_pod("shop/stray @app=web").add_pod("other @app=db").settle();
    cell.apply(&replicated("ReplicaSet", "web", json!({"replicas": 2}))).settle();
    assert_eq!((owned(&cell), ever(&cell, "create"), ever(&cell, "stop")), (2, 4, 0));
    assert_eq!(cell.pod("stray").owner().unwrap().name, "web");
}

#[test]
fn scales_down_evenly_and_spares_what_is_costly_to_lose() {
    let (mut cell, sized) = (cell(), |count: u32| replicated("ReplicaSet", "web", json!({"replicas": count})));
    for (name, node) in [("a", 1), ("b", 1), ("c", 1), ("d", 2), ("e", 2)] {
        if name == "d" {
            cell.add_node("n2");
        }
        cell.add_pod(&format!("{name} @app=web node=n{node}"));
    }
    edit(&mut cell, "Pod", "e", |pod| {
        pod.annotations = pod.annotations.with("controller.kubernetes.io/pod-deletion-cost", "9")
    });
    cell.settle().apply(&sized(3)).settle();
    assert_eq!(names_in_journal(&cell, "stop", "Pod"), ["c", "b"]);
    assert_eq!(pods(cell.apply(&sized(1)).settle())[0].name(), "e");
}

/// Field report 5.
#[test]
fn controllers_that_do_not_see_their_own_pods_make_no_more() {
    for copies in [1, 2] {
        let mut cell = bare_cell("cpu=64");
        start(&mut cell, "fake-nodes");
        let members: Vec<_> = (0..copies).map(|_| start(&mut cell, "replicaset-controller")).collect();
        cell.apply(&replicated("ReplicaSet", "web", json!({"replicas": 3})));
        members.iter().for_each(|member| cell.hold_back(*member, true));
        assert_eq!(running(cell.advance(seconds(600))).len(), 3, "{copies} copies");
        let refused: Vec<_> = cell.refusals().iter().map(|refusal| refusal.rule()).collect();
        assert_eq!(refused, vec![Rule::Version; copies - 1]);

        members.iter().for_each(|member| cell.hold_back(*member, false));
        cell.advance(seconds(600));
        assert_eq!(["create", "stop", "delete"].map(|action| ever(&cell, action)), [3, 0, 0], "{copies} copies");
        assert_eq!(status_of(&cell, "ReplicaSet", "web")["availableReplicas"], 3, "{copies} copies");
    }
}

#[test]
fn a_pass_on_an_outdated_spec_is_refused() {
    let (mut cell, sized) =
        (bare_cell("cpu=64"), |count: u32| replicated("ReplicaSet", "web", json!({"replicas": count})));
    let stale = start(&mut cell, "replicaset-controller");
    cell.apply(&sized(5)).hold_back(stale, true);
    cell.apply(&sized(1)).advance(seconds(600)).hold_back(stale, false);
    assert_eq!((ever(cell.settle(), "create"), cell.refusals().len()), (1, 1));
}

#[test]
fn min_ready_seconds_runs_from_when_a_pod_became_ready_whatever_is_written_since() {
    for kind in ["ReplicaSet", "ReplicationController", "Deployment", "StatefulSet", "DaemonSet"] {
        let mut cell = real_cell(1, 4);
        cell.apply(&replicated(kind, "web", json!({"minReadySeconds": 30}))).advance(seconds(5));
        let available_after = |cell: &mut TestCell, ready_since: Timestamp, wait: u64| {
            let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": format_time(ready_since)});
            let status = json!({"phase": "Running", "conditions": [ready], "message": format_time(cell.now())});
            cell.commit(Group::new().set_status(pods(cell)[0].uid(), status)).unwrap();
            Replicas::of(cell.advance(seconds(wait)).object(kind, "web")).unwrap().available
        };
        let start = cell.now();
        assert_eq!([20, 9, 2, 1].map(|wait| available_after(&mut cell, start, wait)), [0, 0, 1, 1], "{kind}");
        let again = cell.now();
        assert_eq!([29, 2].map(|wait| available_after(&mut cell, again, wait)), [0, 1], "{kind} was unready meanwhile");
    }
}
