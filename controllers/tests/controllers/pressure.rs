//! Schedulers keep away from a node that is short.

use omega_core::Group;
use omega_core::testing::TestCell;
use serde_json::json;

use crate::fixture::{assert_at_rest, bare_cell, cell, edit, replicated, running, status_of};

fn report(cell: &mut TestCell, condition: &str, holds: &str) {
    let mut status = status_of(cell, "Node", "n1");
    status["conditions"] = json!([{"type": condition, "status": holds}]);
    cell.commit(Group::new().set_status(cell.object("Node", "n1").uid(), status)).unwrap();
}

fn taints(cell: &mut TestCell) -> Vec<String> {
    cell.settle().state().nodes()[0].taints().iter().map(ToString::to_string).collect()
}

#[test]
fn a_node_gets_only_daemons_while_it_is_short_and_keeps_its_own_taints() {
    for (condition, key) in [("MemoryPressure", "memory-pressure"), ("DiskPressure", "disk-pressure")] {
        let (cell, own) = (&mut cell(), "old:PreferNoSchedule");
        let spec = json!({"spec": {"taints": [{"key": "old", "effect": "PreferNoSchedule"}]}});
        edit(cell, "Node", "n1", |node| node.body = spec.into());
        report(cell, condition, "True");
        assert_eq!(taints(cell), [own, &format!("node.kubernetes.io/{key}:NoSchedule")]);
        cell.add_pod("plain").apply(&replicated("DaemonSet", "daemon", json!({}))).settle();
        assert_eq!((cell.node_of("plain"), running(cell).len()), (None, 1));

        report(cell, condition, "False");
        assert_eq!(taints(cell), [own]);
        assert_eq!(cell.node_of("plain"), Some("n1"));
        assert_at_rest(cell);
    }
}

#[test]
fn memory_that_a_borrower_has_keeps_nobody_away() {
    let cell = &mut cell();
    cell.add_pod("borrower @omega/borrow=true").settle();
    report(cell, "MemoryPressure", "True");
    assert_eq!(cell.settle().add_pod("web priority=production").settle().node_of("web"), Some("n1"));
    assert_eq!(taints(cell.finish("borrower")), ["node.kubernetes.io/memory-pressure:NoSchedule"]);
}

#[test]
fn a_node_that_cannot_enforce_limits_gets_only_pods_without_any() {
    let cell = &mut bare_cell("cpu=4 memory=1Gi");
    cell.add_controllers(omega_controllers::all());
    let say = |cell: &mut TestCell, reason: &str| {
        let mut status = status_of(cell, "Node", "n1");
        status["conditions"] = json!([{"type": "LimitsEnforced", "status": "False", "reason": reason}]);
        cell.commit(Group::new().set_status(cell.object("Node", "n1").uid(), status)).unwrap();
    };
    say(cell, "PodsWithLimitsRefused");
    assert_eq!(taints(cell), ["omega/limits-not-enforced:NoSchedule"]);
    let limited = |resource: &str| {
        let container = json!({"name": "main", "image": "idle", "resources": {"limits": {resource: "1"}}});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": resource}, "spec": {"containers": [container]}})
    };
    cell.add_pod("plain cpu=1").apply(&limited("cpu").to_string()).apply(&limited("memory").to_string()).settle();
    assert_eq!(["plain", "cpu", "memory"].map(|pod| cell.node_of(pod)), [Some("n1"), None, None]);

    // Its operator has allowed them.
    say(cell, "CgroupsUnavailable");
    assert!(taints(cell).is_empty());
    assert_eq!(["cpu", "memory"].map(|pod| cell.node_of(pod)), [Some("n1"); 2]);
}

#[test]
fn a_pod_whose_victim_cannot_be_killed_is_replaced_on_another_node_with_no_failure() {
    use crate::fixture::{add_real_node, job, pods, real_cell, seconds, status_of};

    let report = |cell: &mut TestCell, conditions: serde_json::Value| {
        let (node, mut status) = (cell.object("Node", "n1").uid(), status_of(cell, "Node", "n1"));
        status["conditions"] = conditions;
        cell.commit(Group::new().set_status(node, status)).unwrap();
        cell.settle().state().nodes()[0].taints().len()
    };
    let mut cell = real_cell(1, 1);
    let first = pods(cell.apply(&job(json!({"backoffLimit": 0}))).settle())[0].uid();
    cell.commit(Group::new().set_status(first, json!({"phase": "Failed", "reason": "RoomNotFreed"}))).unwrap();
    assert_eq!(report(&mut cell, json!([{"type": "UnkillablePods", "status": "True"}])), 1);
    add_real_node(cell.advance(seconds(60)), "n2", 1);
    assert_eq!(pods(cell.settle()).last().unwrap().placement().unwrap().node_name, "n2");
    assert_eq!((report(&mut cell, json!([])), &status_of(&cell, "Job", "work")["failed"]), (0, &json!(0)));
}
