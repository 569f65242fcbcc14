//! Commands on more objects than one transaction holds.

use serde_json::{Value, json};

use crate::harness::manifests::{deployment, fake_node, idle, pod, with};
use crate::harness::{Cell, assert_says};

fn pods(count: usize) -> Vec<Value> {
    (0..count).map(|index| with(pod(&format!("p{index}"), idle(1)), "metadata.labels.app", "web")).collect()
}

fn budgets(count: usize, selector: &Value) -> Vec<Value> {
    let budget = |index| {
        json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": format!("b{index}")},
            "spec": {"maxUnavailable": 1, "selector": selector},
        })
    };
    (0..count).map(budget).collect()
}

fn refused_transactions(cell: &Cell) -> usize {
    cell.list("txn list --refused --limit 0").len()
}

#[test]
fn apply_and_label_go_on_in_parts_when_the_steps_run_out() {
    let cell = Cell::store_only();
    cell.apply(&pods(1000));
    // Each of these counts every pod when it is written.
    let budgets = budgets(600, &json!({"matchLabels": {"app": "web"}}));
    assert_eq!(cell.apply(&budgets).matches(" created").count(), 600);
    assert_eq!(refused_transactions(&cell), 1);
    assert_eq!(cell.ok("label pdb --all seen=yes").matches(" labeled").count(), 600);
    assert_eq!(refused_transactions(&cell), 2);
    assert_eq!(cell.ok("get pdb -l seen=yes -o name").lines().count(), 600);
}

#[test]
fn delete_goes_on_when_the_steps_run_out() {
    let cell = Cell::store_only();
    cell.apply(&pods(4000));
    // Every pod that goes is tried against each of these.
    cell.apply(&budgets(3000, &json!({"matchExpressions": [{"key": "none", "operator": "Exists"}]})));
    assert_eq!(cell.ok("delete pods --all").matches(" deleted").count(), 4000);
    assert_eq!((cell.ok("get pods -o name").as_str(), refused_transactions(&cell)), ("", 1));
}

#[test]
fn a_delete_that_fails_part_way_lists_what_it_deleted() {
    let cell = Cell::store_only();
    cell.apply(&pods(2));
    let outcome = cell.run("delete pod/p0 rulesversion/default pod/p1");
    assert_eq!((outcome.code, outcome.stdout.as_str()), (Some(1), "pod/p0 deleted\npod/p1 deleted\n"));
    assert_says(&outcome.stderr, &["only the 2 objects listed, of 3", "written only by the store"]);
}

#[test]
fn a_large_owner_releases_its_pods_in_parts_and_makes_no_more() {
    let cell = Cell::without_agent();
    cell.apply(&[with(deployment("web", 1500, idle(1)), "kind", "ReplicaSet")]);
    cell.ok("wait rs/web --for=jsonpath={.status.replicas}=1500 --timeout 60s");
    let before = cell.ok("get pods -o name");
    assert_eq!(cell.ok("delete rs/web --cascade=orphan"), "replicaset/web deleted\n");
    assert!(cell.list("get pods").iter().all(|pod| pod["metadata"]["ownerReferences"].is_null()));
    assert_eq!(cell.ok("get pods -o name"), before);
}

#[test]
fn a_drain_under_a_budget_sends_no_eviction_that_cannot_pass() {
    let cell = Cell::without_agent();
    cell.apply(&[fake_node("n1", 16), deployment("web", 12, idle(1))]);
    cell.ok("rollout status deploy/web");
    cell.apply(&[&[fake_node("n2", 16)], &budgets(1, &json!({"matchLabels": {"app": "web"}}))[..]].concat());
    assert_eq!(cell.ok("drain n1").matches(" evicted").count(), 12);
    assert_eq!(cell.list("txn list --rule budget --limit 0").len(), 0);
}
