//! Priority classes, quotas and disruption budgets, as `get` and `why` show them.

use serde_json::{Value, json};

use crate::harness::manifests::{deployment, fake_node, idle, pod, with};
use crate::harness::{Cell, assert_says};

fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

#[test]
fn priority_classes_are_listed_with_the_built_in_ones() {
    let cell = Cell::store_only();
    let class = |name, value| with(object("scheduling.k8s.io/v1", "PriorityClass", name), "value", value);
    cell.apply(&[fake_node("n1", 1), with(class("mine", 7), "preemptionPolicy", "Never"), class("batch", 5)]);
    let table = cell.ok("get pc");
    assert_says(
        &table,
        &["mine 7 false Never", "batch 5 ", "production 1000000000 false PreemptLowerPriority built-in"],
    );
    assert_eq!(table.lines().count(), 8);
    let built_in = cell.json("get pc best-effort");
    assert_eq!((&built_in["value"], &built_in["status"]), (&json!(-1000), &json!({"builtIn": true})));
    assert_says(&cell.ok("describe pc best-effort"), &["value: -1000"]);
    cell.ok("run p --image idle --priority-class mine");
    assert_says(&cell.ok("describe pod p"), &["Priority: 7 (mine), never preempts"]);
}

#[test]
fn a_quota_shows_what_is_used_and_is_blamed_once() {
    let cell = Cell::without_agent();
    let hard = json!({"requests.cpu": "2", "pods": "10"});
    cell.apply(&[with(object("v1", "ResourceQuota", "team"), "spec.hard", hard)]);
    cell.apply(&[fake_node("n1", 4), fake_node("n2", 4), deployment("web", 3, idle(1))]);
    cell.ok("wait quota/team --for=jsonpath={.status.used.pods}=2");
    assert_says(&cell.ok("get quota"), &["team pods=2/10,requests.cpu=2/2"]);
    let why = cell.ok("why deploy/web --all-nodes");
    assert_eq!(why.matches("resourcequota/team has 0 cpu left of the 1 needed").count(), 1, "{why}");
}

#[test]
fn a_budget_shows_what_it_allows_and_why_it_stops_a_preemption() {
    let cell = Cell::without_agent();
    let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}});
    let budget = with(object("policy/v1", "PodDisruptionBudget", "keep"), "spec", spec);
    cell.apply(&[fake_node("n1", 3), budget, deployment("web", 3, idle(1))]);
    cell.ok("wait deploy/web --for=condition=Available");
    assert_says(&cell.ok("get pdb"), &["READY ALLOWED-DISRUPTIONS", "keep N/A 1 3/3 1"]);
    cell.apply(&[pod("urgent", with(idle(2), "priority", 9))]);
    assert_says(&cell.ok("why urgent"), &["Preemption: a budget is in the way on n1", "poddisruptionbudget/keep"]);
}
