//! `pack` and `compact`, on lists that are small enough to check by hand.

use omega_sim::{PackingInput, Simulator};

use crate::Folder;

/// Each row of `pods` is repeated so many times.
fn input(nodes: usize, pods: &[(usize, &str)]) -> PackingInput {
    let folder = Folder::new();
    let nodes = String::from_iter((0..nodes).map(|it| format!("n{it},16000,1024,2,{}\n", ["A", "B"][it % 2])));
    let rows = pods.iter().flat_map(|(count, row)| std::iter::repeat_n(row, *count));
    let pods = String::from_iter(rows.enumerate().map(|(index, row)| format!("p{index},{row}\n")));
    let nodes = folder.write("nodes", format!("sn,cpu_milli,memory_mib,gpu,model\n{nodes}"));
    PackingInput::read(
        nodes,
        folder.write("pods", format!("name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n{pods}")),
    )
    .unwrap()
}

#[test]
fn what_cannot_be_used_is_not_allocated() {
    for (case, pod, expected) in [
        ("whole devices", "1000,1,1,1000,", 100.0),
        ("remainders are not pooled", "1000,1,1,700,", 70.0),
        ("the CPU runs out", "9000,1,1,1000,", 50.0),
        ("one model", "1000,1,2,1000,A", 50.0),
    ] {
        for policy in ["batch", "service", "random", "first-fit", "best-fit", "fgd"] {
            let packing = Simulator::new().pack(&input(10, &[(1, pod)]), policy, 2).unwrap();
            assert!((packing.gpu_allocation_percent - expected).abs() < 1e-9, "{case}: {packing:?}");
        }
    }
}

#[test]
fn compaction_finds_the_fewest_machines_and_clones_a_cell_that_is_too_small() {
    for (pods, expected) in [(7, 4), (20, 10), (45, 23)] {
        let compaction = Simulator::new().compact(&input(10, &[(pods, "1000,1,1,1000,")]), "best-fit", 2).unwrap();
        assert_eq!(compaction.by_seed, [expected; 2]);
    }
}

#[test]
fn batch_leaves_a_scarce_model_to_the_pods_that_need_it() {
    let input = input(20, &[(20, "1000,1,1,1000,A"), (20, "1000,1,1,1000,")]);
    let [batch, best_fit] =
        ["batch", "best-fit"].map(|policy| Simulator::new().compact(&input, policy, 3).unwrap().machines);
    assert!(batch == 20 && best_fit > 24, "{batch} and {best_fit}");
}

#[test]
fn lists_that_cannot_be_measured_are_an_error() {
    let simulator = Simulator::new();
    let error = simulator.pack(&input(2, &[(1, "1000,1,0,0,")]), "batch", 1).unwrap_err();
    assert!(error.to_string().contains("no pod asks for one"), "{error}");
    let error = simulator.compact(&input(2, &[(1, "1000,1,1,1000,C")]), "batch", 1).unwrap_err();
    assert!(["pod/p0", "under the policy batch"].iter().all(|it| error.to_string().contains(it)), "{error}");
}
