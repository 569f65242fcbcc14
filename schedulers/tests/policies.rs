//! Where the built-in schedulers put pods. They sample nodes at random, so each case runs under several seeds.

use std::collections::BTreeMap;
use std::time::Duration;

use omega_client::testing::{TestCell, pod};
use omega_client::{Body, Draft, Group, Key, Node, Owner, Rule};
use omega_schedulers::{Batch, Service};

const SEEDS: u64 = 5;

/// Both schedulers, and the nodes of each entry: so many, with these settings. They are named from `n0`.
fn cell_of(seed: u64, nodes: &[(usize, &str)]) -> TestCell {
    let mut cell = TestCell::with_seed(seed);
    cell.add_scheduler("batch", Batch::default());
    cell.add_scheduler("service", Service::default());
    let settings = nodes.iter().flat_map(|(count, settings)| std::iter::repeat_n(settings, *count));
    for (index, settings) in settings.enumerate() {
        cell.add_node(&format!("n{index} {settings}"));
    }
    cell
}

/// Adds replicas of the workload `name`.
fn add_replicas(cell: &mut TestCell, name: &str, count: usize, settings: &str) {
    let key = Key::new("Workload", "default", name);
    if cell.state().get(&key).is_none() {
        cell.commit(Group::new().create(Draft::new(key, Body::default()))).unwrap();
    }
    let mut replica = pod(&format!("{name}- {settings}"));
    replica.generate_name = true;
    replica.owner = Some(Owner::new(cell.object("Workload", name).uid(), "Workload", name));
    cell.commit((0..count).fold(Group::new(), |group, _| group.create(replica.clone()))).unwrap();
}

/// How many replicas of the workload are in each domain that has any, the most first.
fn spread(cell: &TestCell, workload: &str, label: &str) -> Vec<usize> {
    let (state, mut counts) = (cell.state(), BTreeMap::new());
    for replica in state.children(cell.object("Workload", workload).uid()).all() {
        let node = state.object(replica).unwrap().placement().expect("every replica is placed").node;
        *counts.entry(state.node(node).unwrap().labels().get(label)).or_insert(0) += 1;
    }
    let mut counts: Vec<usize> = counts.into_values().collect();
    counts.sort_unstable_by(|a, b| b.cmp(a));
    counts
}

fn waiting(cell: &TestCell) -> usize {
    cell.state().list("Pod").iter().filter(|pod| pod.is_waiting()).count()
}

fn nodes_where(cell: &TestCell, holds: fn(&Node) -> bool) -> usize {
    cell.state().nodes().iter().filter(|node| holds(node)).count()
}

#[test]
fn batch_opens_no_more_nodes_than_it_needs() {
    for (case, nodes, jobs, expected) in [
        ("equal pods", 10, &[(12, "cpu=1")][..], 3),
        ("a last node half used", 10, &[(10, "cpu=1")], 3),
        ("small pods fill the gaps", 10, &[(4, "cpu=3"), (4, "cpu=1")], 4),
        ("bound by memory", 10, &[(6, "cpu=100m memory=4Gi")], 3),
        ("opposite shapes share", 10, &[(3, "cpu=3 memory=1Gi"), (3, "cpu=1 memory=7Gi")], 3),
        ("gaps left much earlier", 400, &[(30, "cpu=3"), (30, "cpu=1")], 30),
    ] {
        for seed in 0..SEEDS {
            for is_one_round in [true, false] {
                let mut cell = cell_of(seed, &[(nodes, "cpu=4 memory=8Gi")]);
                for (index, (count, settings)) in jobs.iter().enumerate() {
                    for _ in 0..*count {
                        add_replicas(&mut cell, &format!("job{index}"), 1, &format!("scheduler=batch {settings}"));
                        if !is_one_round {
                            cell.settle();
                        }
                    }
                }
                cell.settle();
                let found = (waiting(&cell), nodes_where(&cell, |node| node.used().pods > 0));
                assert_eq!(found, (0, expected), "{case}, seed {seed}, in one round: {is_one_round}");
            }
        }
    }
}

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
                assert_eq!(spread(&cell, "web", "kubernetes.io/hostname"), by_node, "{case}");
                assert_eq!(spread(&cell, "web", "topology.kubernetes.io/zone"), by_zone, "{case}");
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
fn both_find_the_one_node_that_fits_in_a_large_cell() {
    for scheduler in ["batch", "service"] {
        let mut cell = cell_of(0, &[(300, "cpu=4"), (1, "cpu=4 @disk=ssd"), (299, "cpu=4")]);
        cell.add_pod(&format!("a cpu=1 ?disk=ssd scheduler={scheduler}")).settle();
        assert_eq!(cell.node_of("a"), Some("n300"), "{scheduler}");
    }
}

#[test]
fn together_they_fill_a_cell_that_is_too_small_exactly() {
    for seed in 0..SEEDS {
        let mut cell = cell_of(seed, &[(20, "cpu=8")]);
        add_replicas(&mut cell, "job", 100, "cpu=1 scheduler=batch");
        add_replicas(&mut cell, "web", 100, "cpu=1");
        cell.advance(Duration::from_secs(10));
        assert_eq!((nodes_where(&cell, |node| node.used().cpu == 8000), waiting(&cell)), (20, 40), "seed {seed}");
        let refusals = cell.refusals();
        assert!(!refusals.is_empty() && refusals.iter().all(|it| it.rule() == Rule::Capacity), "seed {seed}");

        let at_rest = cell.state().revision();
        assert_eq!(cell.advance(Duration::from_secs(600)).state().revision(), at_rest, "seed {seed}");
    }
}
