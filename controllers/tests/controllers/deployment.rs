//! Deployments keep their replicas.

use omega_client::testing::TestCell;
use omega_client::{Group, Rule, Uid};
use serde_json::json;

use crate::fixture::{
    assert_at_rest, bare_cell, cell, conditions, delete, deployment, ever, fail, pods, running, seconds, start,
};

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
    assert_eq!(ever(cell.advance(seconds(60)), "create"), 7);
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

#[test]
fn controllers_that_do_not_see_their_own_pods_make_no_more() {
    for copies in [1, 2] {
        let mut cell = bare_cell("cpu=64");
        start(&mut cell, "fake-nodes");
        let members: Vec<_> = (0..copies).map(|_| start(&mut cell, "deployment-controller")).collect();
        cell.apply(&replicas(3));
        members.iter().for_each(|member| cell.hold_back(*member, true));
        assert_eq!(running(cell.advance(seconds(600))).len(), 3, "{copies} copies");
        let refused: Vec<_> = cell.refusals().iter().map(|refusal| refusal.rule()).collect();
        assert_eq!(refused, vec![Rule::Version; copies - 1]);

        members.iter().for_each(|member| cell.hold_back(*member, false));
        cell.advance(seconds(600));
        assert_eq!(["create", "stop", "delete"].map(|action| ever(&cell, action)), [3, 0, 0], "{copies} copies");
        assert_eq!(conditions(cell.object("Deployment", "web")), ["Available"], "{copies} copies");
    }
}

#[test]
fn a_pass_on_an_outdated_spec_is_refused() {
    let mut cell = bare_cell("cpu=64");
    let stale = start(&mut cell, "deployment-controller");
    cell.apply(&replicas(5)).hold_back(stale, true);
    cell.apply(&replicas(1)).advance(seconds(600)).hold_back(stale, false);
    assert_eq!((ever(cell.settle(), "create"), cell.refusals().len()), (1, 1));
}
