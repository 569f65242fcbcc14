//! Where `service` puts pods that state no preference.

use serde_json::json;

use crate::fixture::*;

#[test]
fn service_spreads_replicas_over_nodes_and_zones() {
    let even = [(2, "cpu=8 zone=a"), (2, "cpu=8 zone=b"), (2, "cpu=8 zone=c")];
    let lopsided = [(8, "cpu=8 zone=a"), (2, "cpu=8 zone=b")];
    for (case, nodes, replicas, by_node, by_zone) in [
        ("no zones", &[(3, "cpu=8")][..], 5, &[2, 2, 1][..], &[5][..]),
        ("a large node gets no more", &[(1, "cpu=64"), (2, "cpu=4")], 6, &[2, 2, 2], &[6]),
        ("a full node is passed over", &[(1, "cpu=1"), (2, "cpu=8")], 7, &[3, 3, 1], &[7]),
        ("one to a zone", &even, 3, &[1; 3], &[1; 3]),
        ("two to a node", &even, 12, &[2; 6], &[4; 3]),
        ("a small zone gets its share", &lopsided, 4, &[1; 4], &[2, 2]),
    ] {
        for seed in 0..SEEDS {
            for at_a_time in [replicas, 1] {
                let mut cell = cell_of(seed, nodes);
                for _ in 0..replicas / at_a_time {
                    add_replicas(&mut cell, "web", at_a_time, "cpu=1");
                    cell.settle();
                }
                let case = format!("{case}, seed {seed}, {at_a_time} at a time");
                assert_eq!(spread(&cell, "web", HOST), by_node, "{case}");
                assert_eq!(spread(&cell, "web", ZONE), by_zone, "{case}");
            }
        }
    }
}

#[test]
fn service_prefers_the_least_loaded_node() {
    for seed in 0..SEEDS {
        let mut cell = cell_of(seed, &[(3, "cpu=8")]);
        cell.add_pod("x cpu=4 node=n0").add_pod("y cpu=1 node=n1").add_pod("z cpu=2 node=n2");
        assert_eq!(cell.add_pod("a cpu=1 scheduler=service").settle().node_of("a"), Some("n1"), "seed {seed}");
    }
}

#[test]
fn workloads_that_take_turns_are_each_spread() {
    for seed in 0..SEEDS {
        let mut cell = cell_of(seed, &[(4, "cpu=4")]);
        for workload in ["web", "api"].repeat(8) {
            add_replicas(&mut cell, workload, 1, "cpu=1");
        }
        cell.settle();
        assert_eq!([spread(&cell, "web", HOST), spread(&cell, "api", HOST)], [[2; 4]; 2], "seed {seed}");
    }
}

#[test]
fn hard_terms_hold_without_a_wasted_choice() {
    let selector = json!({"matchLabels": {"app": "web"}});
    let apart = |key| json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": key, "labelSelector": selector}]}}});
    let even = |key| json!({"topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}]});
    for (case, large_zone, spec, replicas, label, expected) in [
        ("apart by zone", 4, apart(ZONE), 3, ZONE, vec![1; 3]),
        ("apart by zone, one of them rare", 300, apart(ZONE), 3, ZONE, vec![1; 3]),
        ("apart on every node", 150, apart(HOST), 302, HOST, vec![1; 302]),
        ("even by zone", 4, even(ZONE), 12, ZONE, vec![4; 3]),
        ("even by zone, one of them rare", 300, even(ZONE), 30, ZONE, vec![10; 3]),
        ("even by node", 150, even(HOST), 604, HOST, vec![2; 302]),
    ] {
        for scheduler in BOTH {
            let zones = [(large_zone, "cpu=8 zone=a"), (2, "cpu=8 zone=b"), (large_zone, "cpu=8 zone=c")];
            let mut cell = cell_of(0, &zones);
            add_replicas_with(&mut cell, "web", replicas, &format!("cpu=1 scheduler={scheduler}"), &spec);
            cell.step();
            assert_eq!(waiting(&cell), 0, "{case}, {scheduler}: one round places all");
            assert_eq!(spread(&cell, "web", label), expected, "{case}, {scheduler}");
        }
    }
}
