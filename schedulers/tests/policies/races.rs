//! The built-in schedulers against each other, and against copies of themselves.

use std::collections::BTreeSet;
use std::time::Duration;

use omega_client::testing::TestCell;
use omega_client::{Rule, Scheduler, SchedulerOptions};
use omega_schedulers::{Batch, Service};

use crate::fixture::*;

fn policy(name: &str) -> Box<dyn Scheduler> {
    if name == "batch" { Box::new(Batch::default()) } else { Box::new(Service::default()) }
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

#[test]
fn instances_that_share_the_pods_place_each_once() {
    for (scheduler, count) in BOTH.into_iter().flat_map(|it| [1, 2, 4, 8].map(|count| (it, count))) {
        let (mut cell, mut options) = (TestCell::new(), SchedulerOptions::default());
        options.share = true;
        let instances: Vec<_> = (0..count).map(|_| cell.add_instance(scheduler, policy(scheduler), options)).collect();
        (0..100).for_each(|index| _ = cell.add_node(&format!("n{index} cpu=16")));
        (0..1440).for_each(|index| _ = cell.add_pod(&format!("p{index} cpu=1")));
        cell.advance(Duration::from_secs(10));

        let case = format!("{count} of {scheduler}");
        let used = cell.state().nodes().iter().map(|node| node.used().cpu);
        assert_eq!((waiting(&cell), used.clone().sum::<u64>()), (0, 1_440_000), "{case}");
        assert!(used.max() <= Some(16_000), "{case}");
        let reports: Vec<_> = instances.iter().map(|instance| cell.report(*instance)).collect();
        assert_eq!(reports.iter().map(|it| it.store.commits).sum::<u64>(), 1440, "{case}");
        for report in &reports {
            let conflicts = report.store.conflicts;
            assert!(report.store.commits > 0, "{case}");
            assert_eq!(
                (report.store.by_rule.get("capacity").copied().unwrap_or(0), report.retries),
                (conflicts, conflicts),
                "{case}"
            );
        }
        let conflicts: u64 = reports.iter().map(|it| it.store.conflicts).sum();
        assert_eq!(conflicts, cell.refusals().len() as u64, "{case}");
        assert!(conflicts <= if count == 1 { 0 } else { 1440 / 4 }, "{case}: {conflicts} conflicts");
    }
}

#[test]
fn instances_that_keep_apart_fill_the_same_holes_without_a_refusal() {
    // On either side of the size from which nodes are sampled.
    for nodes in [200, 300] {
        let refusals = |batch: fn() -> Batch| {
            let mut cell = TestCell::with_seed(1);
            for index in 0..nodes {
                let old = format!("old{index} cpu={}m node=n{index}", 1000 + index);
                cell.add_node(&format!("n{index} cpu=4")).add_pod(&old);
            }
            for rival in 0..8 {
                cell.add_instance(&format!("s{rival}"), batch(), SchedulerOptions::default());
                (0..10).for_each(|index| _ = cell.add_pod(&format!("p{rival}-{index} cpu=2 scheduler=s{rival}")));
            }
            assert_eq!(waiting(cell.advance(Duration::from_secs(10))), 0);
            cell.refusals().len()
        };
        assert!(refusals(Batch::default) > 0);
        assert_eq!(refusals(Batch::keeping_apart), 0, "{nodes} nodes");
    }
}

/// Every node has room for one more pod, and no two rank alike, so rivals agree on the best.
fn cell_of_rivals(policy_name: &str, seed: u64, rivals: usize) -> TestCell {
    let mut cell = TestCell::with_seed(seed);
    for index in 0..40 {
        cell.add_node(&format!("n{index} cpu=4")).add_pod(&format!("old{index} cpu={}m node=n{index}", 1000 + index));
    }
    for index in 0..rivals {
        cell.add_scheduler(&format!("s{index}"), policy(policy_name));
        cell.add_pod(&format!("p{index} cpu=2 scheduler=s{index}"));
    }
    cell
}

#[test]
fn a_fallback_settles_a_race_without_a_retry() {
    for scheduler in BOTH {
        for seed in 0..SEEDS {
            let mut cell = cell_of_rivals(scheduler, seed, 4);
            cell.step();
            assert_eq!((waiting(&cell), cell.refusals().len()), (0, 0), "{scheduler}, seed {seed}");
        }
    }
}

#[test]
fn the_losers_of_a_race_go_different_ways() {
    for scheduler in BOTH {
        for seed in 0..SEEDS {
            let mut cell = cell_of_rivals(scheduler, seed, 20);
            cell.step();
            assert!(cell.refusals().len() >= 8, "{scheduler}, seed {seed}");
            let seen = cell.journal().len();
            cell.step();
            // Scores are kept only for a pod that got its first choice.
            let journal = cell.journal();
            let steps = journal[seen..].iter().flat_map(|entry| entry.groups()).flat_map(|group| group.steps());
            let first_choices: BTreeSet<_> =
                steps.filter(|step| step.scores().count() > 1).filter_map(|step| step.node).collect();
            assert!(first_choices.len() > 1, "{scheduler}, seed {seed}");
            assert_eq!(waiting(cell.settle()), 0, "{scheduler}, seed {seed}");
        }
    }
}
