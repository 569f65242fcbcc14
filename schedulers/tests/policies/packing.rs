//! Where `batch` puts pods.

use crate::fixture::*;

const GPU: &str = "nvidia.com/gpu";
const GPU_NODE: &str = "cpu=32 memory=128Gi nvidia.com/gpu=4 @gpus=yes";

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
fn opposite_shapes_share_nodes_although_one_is_queued_first() {
    let (hot, big) = ("cpu=3 memory=4Gi", "cpu=1 memory=12Gi");
    for (case, nodes, jobs, expected) in [
        ("cpu first", 10, [(40, hot), (40, big)], 10),
        ("memory first", 10, [(40, big), (40, hot)], 10),
        ("one partner keeps one node open", 20, [(49, hot), (4, big)], 10),
        ("a large cell, and many rounds", 400, [(1600, hot), (1600, big)], 400),
    ] {
        for seed in 0..if nodes > 100 { 1 } else { SEEDS } {
            let mut cell = cell_of(seed, &[(nodes, "cpu=16 memory=64Gi")]);
            for (index, (count, shape)) in jobs.iter().enumerate() {
                add_replicas(&mut cell, &format!("job{index}"), *count, &format!("scheduler=batch {shape}"));
            }
            cell.settle();
            let found = (waiting(&cell), nodes_where(&cell, |node| node.used().pods > 0));
            assert_eq!(found, (0, expected), "{case}, seed {seed}");
        }
    }
}

#[test]
fn pods_without_gpus_keep_off_gpu_nodes_while_others_have_room() {
    for gpu_nodes in [3, 1000] {
        let mut cell = cell_of(0, &[(gpu_nodes, GPU_NODE), (2, "cpu=64 memory=256Gi")]);
        add_replicas(&mut cell, "train", 1, "scheduler=batch cpu=1 nvidia.com/gpu=1");
        add_replicas(&mut cell, "job", 16, "scheduler=batch cpu=8");
        assert_eq!((waiting(cell.settle()), placed_on(&cell, "job", "gpus", "yes")), (0, 0), "{gpu_nodes}");
        add_replicas(&mut cell, "job", 1, "scheduler=batch cpu=8");
        assert_eq!(placed_on(cell.settle(), "job", "gpus", "yes"), 1, "{gpu_nodes}");
    }
}

#[test]
fn a_gpu_nodes_cpu_and_memory_are_left_for_its_gpus() {
    let train = (16, "cpu=4 memory=16Gi nvidia.com/gpu=1");
    for (case, jobs) in [
        ("cpu", [(16, "cpu=4"), train]),
        ("memory", [(16, "memory=16Gi"), train]),
        ("hungry gpu pods", [(4, "cpu=14 nvidia.com/gpu=1"), (12, "cpu=6 nvidia.com/gpu=1")]),
    ] {
        for seed in 0..SEEDS {
            // Before any pod with a GPU has been seen, an even part of the node is assumed.
            for is_one_round in [true, false].into_iter().filter(|it| *it || jobs[1] == train) {
                let mut cell = cell_of(seed, &[(4, GPU_NODE)]);
                for (index, (count, shape)) in jobs.iter().enumerate() {
                    add_replicas(&mut cell, &format!("job{index}"), *count, &format!("scheduler=batch {shape}"));
                    if !is_one_round {
                        cell.settle();
                    }
                }
                let full = nodes_where(cell.settle(), |node| node.free().get(GPU) == 0);
                assert_eq!((full, waiting(&cell)), (4, 0), "{case}, seed {seed}, in one round: {is_one_round}");
            }
        }
    }
}

#[test]
fn gpu_pods_start_no_more_devices_and_nodes_than_they_need() {
    for (case, jobs, devices, nodes) in [
        ("whole devices", &[(9, "1")][..], 9, 3),
        ("halves", &[(10, "500m")], 5, 2),
        ("small parts fill the gaps", &[(6, "700m"), (6, "300m")], 6, 2),
        ("parts between whole ones", &[(1, "500m"), (3, "1"), (1, "4"), (2, "250m")], 8, 2),
    ] {
        for (seed, cell_size) in (0..SEEDS).map(|seed| (seed, 6)).chain([(0, 300)]) {
            let mut cell = cell_of(seed, &[(cell_size, GPU_NODE)]);
            for (index, (count, gpu)) in jobs.iter().enumerate() {
                add_replicas(&mut cell, &format!("job{index}"), *count, &format!("scheduler=batch cpu=1 {GPU}={gpu}"));
                cell.settle();
            }
            let started =
                cell.state().nodes().iter().flat_map(|node| node.free_devices(GPU)).filter(|free| *free < 1000);
            let found = (waiting(&cell), started.count(), nodes_where(&cell, |node| node.used().pods > 0));
            assert_eq!(found, (0, devices, nodes), "{case}, seed {seed}, {cell_size} nodes");
        }
    }
}

#[test]
fn a_whole_node_is_broken_up_last_once_pods_have_needed_one() {
    let mut cell = cell_of(0, &[(2, "cpu=32 nvidia.com/gpu=4")]);
    cell.add_pod(&format!("whole scheduler=batch cpu=8 {GPU}=4")).settle().delete("Pod", "whole");
    cell.add_pod(&format!("first scheduler=batch cpu=13 {GPU}=1 node=n0"));
    cell.add_pod(&format!("second scheduler=batch cpu=8 {GPU}=1")).settle();
    assert_eq!(cell.node_of("second"), Some("n0"));
}
