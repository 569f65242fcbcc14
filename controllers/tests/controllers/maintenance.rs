//! A maintenance window drains its node, and ends by itself.

use omega_core::testing::TestCell;
use omega_core::{MAINTENANCE_ANNOTATION, Window};
use serde_json::json;

use crate::fixture::{assert_at_rest, cell, deployment, edit, ever, replicated, running, seconds};

/// Gives `n1` a window from 100 to 200 seconds from now.
fn plan_window(cell: &mut TestCell) {
    let window = Window::new(cell.settle().now() + seconds(100), Some(cell.now() + seconds(200)));
    edit(cell, "Node", "n1", |node| {
        node.annotations = node.annotations.with(MAINTENANCE_ANNOTATION, &window.to_string())
    });
}

#[test]
fn pods_are_evicted_at_the_start_within_their_budget_and_return_at_the_end() {
    let mut cell = cell();
    cell.apply(&deployment(json!({"replicas": 3}))).apply(&replicated("DaemonSet", "logs", json!({})));
    cell.apply(
        "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: b},
          spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}}",
    );
    plan_window(&mut cell);
    assert_eq!(running(cell.advance(seconds(99))).len(), 4);
    assert_eq!(running(cell.advance(seconds(20))).len(), 2);
    assert_eq!(running(cell.delete("PodDisruptionBudget", "b").advance(seconds(5))).len(), 1);
    assert_eq!(running(cell.advance(seconds(80))).len(), 4);
    assert_eq!(cell.object("Node", "n1").annotations().get(MAINTENANCE_ANNOTATION), None);
    assert_at_rest(&mut cell);
}

#[test]
fn a_pod_that_tolerates_a_cordon_is_evicted_only_once() {
    let mut cell = cell();
    cell.apply(&deployment(json!({"template.spec.tolerations": [{"operator": "Exists"}]})));
    plan_window(&mut cell);
    assert_eq!((running(cell.advance(seconds(150))).len(), ever(&cell, "create")), (1, 2));
}
