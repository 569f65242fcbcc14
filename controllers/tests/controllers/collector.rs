//! What has lost its owner or its node is deleted.

use omega_core::testing::TestCell;
use omega_core::{Draft, Group, Key, Owner};
use serde_json::{Value, json};

use crate::fixture::*;

fn delete_named(cell: &mut TestCell, kind: &str, name: &str) {
    let uid = cell.object(kind, name).uid();
    delete(cell, uid);
}

#[test]
fn deleting_a_workload_deletes_its_pods_at_every_stage_and_no_others() {
    for (kind, name, manifest) in [
        ("Job", "work", job(json!({"completions": 9, "parallelism": 3}))),
        ("Deployment", "web", deployment(json!({"replicas": 3}))),
    ] {
        let mut cell = bare_cell("cpu=2");
        cell.add_controllers(omega_controllers::all());
        cell.add_pod("bystander").apply(&manifest).advance(seconds(15));
        assert!(pods(&cell).iter().any(|pod| pod.is_waiting()), "{kind}");
        delete_named(&mut cell, kind, name);
        let left: Vec<_> = pods(cell.advance(seconds(1))).iter().map(|pod| pod.name().as_str()).collect();
        assert_eq!(left, ["bystander"], "{kind}");
        assert_at_rest(&mut cell);
    }
}

#[test]
fn a_workload_that_is_deleted_together_with_its_pods_leaves_nothing() {
    let mut manifests = vec![job(json!({"completions": 9, "parallelism": 3})), cron_job(json!({}))];
    for kind in ["Deployment", "ReplicaSet", "ReplicationController", "StatefulSet"] {
        manifests.push(replicated(kind, "web", json!({"replicas": 3})));
    }
    manifests.push(replicated("DaemonSet", "agent", json!({})));
    for manifest in manifests {
        for (cpu, pods_first) in [(0, true), (0, false), (2, true), (2, false)] {
            let mut cell = bare_cell(&format!("cpu={cpu}"));
            cell.add_controllers(omega_controllers::all());
            cell.apply(&namespace("shop")).apply(&in_namespace("shop", &manifest)).advance(seconds(65));
            let mut all = cell.state().objects();
            all.retain(|object| object.key().namespace == "shop");
            all.sort_by_key(|object| object.is_pod() != pods_first);
            assert!(all.iter().any(|object| object.is_pod()), "{manifest}");
            cell.commit(all.iter().fold(Group::new(), |group, object| group.delete(object.uid()))).unwrap();
            delete_named(cell.settle(), "Namespace", "shop");
            let left = Vec::from_iter(cell.advance(seconds(1)).state().objects().iter().map(|it| it.key().to_string()));
            assert_eq!(left, ["node/n1"], "{manifest}");
            assert_at_rest(&mut cell);
        }
    }
}

#[test]
fn a_namespace_with_budgets_goes_although_a_transaction_has_room_for_little_of_it() {
    let mut cell = cell();
    cell.apply(&namespace("shop"));
    for name in (0..20).map(|number| format!("web{number}")) {
        let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": name}}});
        let budget =
            json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec});
        cell.apply(&in_namespace("shop", &budget.to_string()));
        cell.apply(&in_namespace("shop", &replicated("Deployment", &name, json!({"replicas": 3}))));
    }
    delete_named(cell.settle().limit_steps(40), "Namespace", "shop");
    assert_eq!(cell.advance(seconds(60)).state().objects().len(), 1);
    assert!(cell.refusals().iter().any(|refusal| refusal.is_out_of_steps()));
}

#[test]
fn a_pod_that_is_taken_from_its_job_can_still_be_deleted() {
    for is_adopted in [false, true] {
        let mut cell = bare_cell("cpu=0");
        let first = start(&mut cell, "job-controller");
        let pod = pods(cell.apply(&job(json!({}))).settle().stop(first))[0].clone();
        if !is_adopted {
            delete(&mut cell, pod.uid());
        }
        edit(&mut cell, "Pod", pod.name(), |pod| pod.owner = None);
        cell.delete("Job", "work").apply(&replicated("ReplicaSet", "test", json!({})));
        cell.add_controllers(omega_controllers::all());
        cell.settle().apply(&replicated("ReplicaSet", "test", json!({"replicas": 0})));
        assert_eq!(pods(cell.settle()).len(), 0, "adopted: {is_adopted}");
    }
}

#[test]
fn a_namesake_does_not_inherit_pods() {
    let (mut cell, manifest) = (cell(), deployment(json!({"replicas": 2})));
    let old = running(cell.apply(&manifest).settle());
    delete_named(&mut cell, "Deployment", "web");
    let new = running(cell.apply(&manifest).settle());
    assert!(new.iter().all(|pod| !old.contains(pod)));
    assert_eq!((new.len(), pods(&cell).len()), (2, 2));
}

#[test]
fn follows_a_chain_of_owners_of_any_kind() {
    let (mut cell, mut owner) = (cell(), None);
    for name in ["top", "middle", "bottom"] {
        let mut draft = Draft::new(Key::new("Widget", "default", name), Value::Null);
        draft.owner = owner;
        owner = Some(Owner::new(cell.commit(Group::new().create(draft)).unwrap().created[0].uid, "Widget", name));
    }
    assert_eq!(cell.settle().state().list("Widget").len(), 3);
    delete_named(&mut cell, "Widget", "top");
    assert_eq!(cell.settle().state().list("Widget").len(), 0);
}

#[test]
fn clears_up_what_was_orphaned_before_it_started() {
    let mut cell = bare_cell("cpu=4");
    start(&mut cell, "job-controller");
    cell.apply(&job(json!({}))).settle();
    delete_named(&mut cell, "Job", "work");
    assert_eq!(pods(cell.settle()).len(), 1);
    cell.add_controllers(omega_controllers::all());
    assert_eq!(pods(cell.advance(seconds(1))).len(), 0);
}

#[test]
fn the_pods_of_a_deleted_node_go_and_workloads_replace_theirs() {
    let mut cell = cell();
    cell.add_pod("bare").apply(&deployment(json!({"replicas": 2}))).apply(&job(json!({}))).settle();
    delete_named(cell.add_node("n2 cpu=4"), "Node", "n1");
    cell.advance(seconds(60));
    let nodes: Vec<_> = pods(&cell).iter().map(|pod| cell.node_of(pod.name())).collect();
    assert_eq!(nodes, [Some("n2"); 3]);
    assert_eq!(conditions(cell.object("Deployment", "web")), ["Available"]);
    assert_eq!(conditions(cell.object("Job", "work")), ["Complete"]);
}

#[test]
fn a_namespace_that_is_deleted_during_an_outage_is_emptied_afterwards() {
    let mut cell = bare_cell("cpu=8");
    let before = cell.add_controllers(omega_controllers::all());
    let in_shop = |manifest: String| in_namespace("shop", &manifest);
    for name in ["shop", "default"] {
        cell.apply(&namespace(name));
    }
    cell.add_pod("bystander")
        .add_pod("shop/bare")
        .apply(&in_shop(deployment(json!({}))))
        .apply(&in_shop(job(json!({}))));
    assert_eq!(running(cell.settle().stop(before)).len(), 4);
    delete_named(&mut cell, "Namespace", "shop");
    delete_named(&mut cell, "Namespace", "default");
    cell.add_controllers(omega_controllers::all());
    let left = Vec::from_iter(cell.advance(seconds(5)).state().objects().iter().map(|it| it.key().to_string()));
    assert_eq!(left, ["node/n1", "pod/bystander"]);
}

#[test]
fn keeps_only_the_newest_finished_pods() {
    let (mut cell, mut failed) = (TestCell::new(), omega_core::testing::pod("p-"));
    failed.generate_name = true;
    let made = cell.commit((0..12_503).fold(Group::new(), |group, _| group.create(failed.clone()))).unwrap().created;
    let ending = omega_core::Body::from(json!({"phase": "Failed"}));
    cell.commit(made[1..].iter().fold(Group::new(), |group, pod| group.set_status(pod.uid, ending.clone()))).unwrap();
    start(&mut cell, "pod-collector");
    assert_eq!(pods(cell.settle()).len(), 12_501);
    assert_eq!([0, 1, 2, 3].map(|index| cell.state().object(made[index].uid).is_some()), [true, false, false, true]);
}
