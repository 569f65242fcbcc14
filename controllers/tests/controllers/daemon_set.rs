//! DaemonSets follow the nodes.

use omega_core::testing::TestCell;
use serde_json::{Value, json};

use crate::fixture::*;

fn daemon(version: &str, mut fields: Value) -> String {
    fields["template.metadata.labels.version"] = json!(version);
    replicated("DaemonSet", "agent", fields)
}

fn nodes(cell: &TestCell) -> String {
    let mut nodes = Vec::from_iter(pods(cell).iter().map(|pod| cell.node_of(pod.name()).unwrap_or("waits")));
    nodes.sort_unstable();
    nodes.join(" ")
}

#[test]
fn has_a_pod_on_each_suitable_node_under_the_usual_rules() {
    let mut cell = cell();
    cell.apply(&daemon("1", json!({"template.spec.nodeSelector.zone": "a"}))).settle();
    assert_eq!(status_of(&cell, "DaemonSet", "agent")["conditions"][0]["reason"], "NoSuitableNode");

    for node in ["plain", "cordoned", "full", "tainted taint=gpu"] {
        cell.add_node(&format!("{node} cpu=1 @zone=a"));
    }
    edit(&mut cell, "Node", "cordoned", |node| node.body = json!({"spec": {"unschedulable": true}}).into());
    assert_eq!(nodes(cell.add_pod("tenant cpu=1 node=full").settle()), "cordoned full plain waits");
    assert_eq!(nodes(cell.delete("Pod", "tenant").settle()), "cordoned full plain");

    let taint = |effect: &str| json!({"spec": {"taints": [{"key": "k", "effect": effect}]}}).into();
    edit(&mut cell, "Node", "plain", |node| node.body = taint("NoSchedule"));
    edit(&mut cell, "Node", "full", |node| node.body = taint("NoExecute"));
    edit(&mut cell, "Node", "cordoned", |node| node.labels = node.labels.without("zone"));
    assert_eq!(nodes(cell.settle()), "plain");
    assert_at_rest(&mut cell);
}

#[test]
fn rolls_inside_its_bounds() {
    for (strategy, expected) in [
        (json!({}), (4, 3, "2222")),
        (json!({"rollingUpdate": {"maxUnavailable": "50%"}}), (4, 2, "2222")),
        (json!({"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 2}}), (6, 4, "2222")),
        (json!({"type": "OnDelete"}), (4, 4, "1111")),
    ] {
        let (mut cell, fields) = (cell(), json!({"updateStrategy": strategy}));
        cell.add_node("n2 cpu=2").add_node("n3 cpu=2").add_node("n4 cpu=2");
        cell.apply(&daemon("1", fields.clone())).settle().apply(&daemon("2", fields));
        let (mut most, mut fewest) = (0, usize::MAX);
        while cell.step() {
            most = most.max(versions(&cell).len());
            fewest = fewest.min(pods(&cell).iter().filter(|pod| pod.is_active() && pod.is_ready()).count());
        }
        assert_eq!((most, fewest, versions(&cell).as_str()), expected, "{strategy}");
        assert_eq!(cell.state().list("ControllerRevision").len(), 2);
    }
}

#[test]
fn stays_on_a_silent_node() {
    let mut cell = real_cell(3, 4);
    cut_off(report_pods(cell.apply(&daemon("1", json!({}))), |_| true), "n1");
    assert_eq!((ever(cell.advance(seconds(3600)), "evict"), nodes(&cell)), (0, "n1 n2 n3".into()));
    assert_eq!(status_of(&cell, "DaemonSet", "agent")["numberReady"], 2);
    assert_at_rest(&mut cell);
}

#[test]
fn leaves_a_node_for_good_whose_taint_it_tolerates_only_for_a_time() {
    for stay in [0, 30] {
        let (mut cell, fields) = (cell(), json!({"template.spec.tolerations": tolerating_for("repair", stay)}));
        cell.add_node("n2 cpu=1").apply(&daemon("1", fields)).settle();
        taint(&mut cell, "n2", "repair", "NoExecute");
        assert_eq!(nodes(cell.advance(seconds(29))), if stay == 0 { "n1" } else { "n1 n2" });
        assert_eq!((nodes(cell.advance(seconds(600))), ever(&cell, "create")), ("n1".into(), 2), "{stay} s");
        taint(&mut cell, "n2", "repair", "PreferNoSchedule");
        assert_eq!(nodes(cell.settle()), "n1 n2");
    }
}
