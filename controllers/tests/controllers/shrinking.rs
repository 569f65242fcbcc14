//! A workload that shrinks keeps the pods that are where they asked to be.

use omega_core::testing::TestCell;
use omega_core::{Group, Phase};
use serde_json::{Value, json};

use crate::fixture::*;

const ZONE: &str = "topology.kubernetes.io/zone";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// Puts one pod of a workload on each of `nodes`, the oldest first. Returns the nodes of those that stay when it has
/// been shrunk to `size`. The first letter of a node's name is its zone.
fn shrink(kind: &str, wishes: &Value, nodes: &str, size: usize, disturb: fn(&mut TestCell)) -> String {
    let (mut cell, nodes) = (TestCell::new(), Vec::from_iter(nodes.split(' ')));
    cell.add_controllers(omega_controllers::all());
    for name in ["a1", "a2", "a3", "a4", "b1", "b2"] {
        cell.add_node(&format!("{name} cpu=64 zone={}", &name[..1]));
    }
    let sized = |size: usize| {
        let mut fields = wishes.clone();
        fields[if kind == "Job" { "parallelism" } else { "replicas" }] = json!(size);
        if kind == "Job" { job(fields) } else { replicated(kind, "test", fields) }
    };
    let waiting = in_phase(cell.apply(&sized(nodes.len())).settle(), Phase::Pending);
    for (pod, node) in std::collections::BTreeSet::from_iter(waiting).into_iter().zip(nodes) {
        cell.commit(Group::new().place(pod, cell.object("Node", node).uid())).unwrap();
    }
    disturb(cell.settle());
    cell.apply(&sized(size)).settle();
    let mut left = Vec::from_iter(pods(&cell).iter().filter_map(|pod| cell.node_of(pod.name())));
    left.sort_unstable();
    left.join(" ")
}

fn spread(when_unsatisfiable: &str, max_skew: u32) -> Value {
    json!({"template.spec.topologySpreadConstraints": [{
        "maxSkew": max_skew, "topologyKey": ZONE, "whenUnsatisfiable": when_unsatisfiable,
        "labelSelector": {"matchLabels": {"app": "test"}},
    }]})
}

fn by_pods(affinity: &str) -> Value {
    let term = json!({"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "test"}}});
    json!({format!("template.spec.affinity.{affinity}.{PREFERRED}"): [{"weight": 10, "podAffinityTerm": term}]})
}

fn liking_zone(zone: &str, mut others: Value) -> Value {
    let preference = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]});
    others[format!("template.spec.affinity.nodeAffinity.{PREFERRED}")] =
        json!([{"weight": 1, "preference": preference}]);
    others
}

#[test]
fn gives_up_the_pods_that_its_wishes_miss_least() {
    for (case, wishes, nodes, size, expected) in [
        ("no wishes", json!({}), "a1 a2 a3 b1 b2", 2, "a1 a2"),
        ("a required spread", spread("DoNotSchedule", 1), "a1 b1 a2 b1 a3 b1", 4, "a1 a2 b1 b1"),
        ("a preferred spread", spread("ScheduleAnyway", 1), "a1 a2 a3 a4 b1 b2", 2, "a1 b1"),
        ("preferred anti-affinity", by_pods("podAntiAffinity"), "a1 a2 a3 a4 b1 b2", 2, "a1 b1"),
        ("preferred affinity", by_pods("podAffinity"), "b1 b2 a1 a2 a3", 2, "a1 a2"),
        ("a preferred zone", liking_zone("b", json!({})), "a1 a2 b1 b1", 2, "b1 b1"),
        ("both, within maxSkew", liking_zone("b", spread("DoNotSchedule", 2)), "a1 a2 b1 a3 b2 b2", 4, "a1 b1 b2 b2"),
    ] {
        for kind in ["Deployment", "ReplicationController", "Job"] {
            assert_eq!(shrink(kind, &wishes, nodes, size, |_| {}), expected, "{case}, {kind}");
        }
    }
}

#[test]
fn gives_up_the_pods_on_a_node_that_no_longer_suits_them() {
    type Disturb = fn(&mut TestCell);
    let expiring: Disturb = |cell| taint(cell, "a1", "repair", "NoExecute");
    let disliked: Disturb = |cell| taint(cell, "a1", "old", "PreferNoSchedule");
    let moved: Disturb = |cell| edit(cell, "Node", "a1", |node| node.labels = node.labels.with(ZONE, "c"));
    let wishes =
        json!({"template.spec.tolerations": tolerating_for("repair", 600), "template.spec.nodeSelector": {ZONE: "a"}});
    for disturb in [expiring, disliked, moved] {
        assert_eq!(shrink("Deployment", &wishes, "a1 a2 a2", 2, disturb), "a2 a2");
    }
}

#[test]
fn a_set_that_takes_several_passes_to_shrink_stays_spread() {
    let (mut cell, mut wishes) = (TestCell::new(), spread("DoNotSchedule", 1));
    cell.add_controllers(omega_controllers::all());
    cell.add_scheduler("service", omega_schedulers::Service::default());
    for name in ["a1", "a2", "a3", "b1"] {
        cell.add_node(&format!("{name} cpu=999 pods=999 zone={}", &name[..1]));
    }
    for size in [1100, 20] {
        wishes["replicas"] = json!(size);
        cell.apply(&replicated("ReplicaSet", "test", wishes.clone())).settle();
        let in_b = cell.state().pods_on(cell.object("Node", "b1").uid()).count();
        assert_eq!((running(&cell).len(), in_b), (size, size / 2));
    }
}
