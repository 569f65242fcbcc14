//! Decisions that commit together or not at all.

use omega_client::testing::TestCell;
use omega_client::{Plan, Pod, Refusal, Rule};

use crate::{Policy, first_fit};

fn on_first_node(plan: &mut Plan, pods: &[Pod]) -> Result<(), Refusal> {
    let node = plan.cell().nodes()[0].id();
    pods.iter().try_for_each(|pod| plan.place(pod, node))
}

/// Pods `a`, `b` and `c` of 2 CPUs after one round on a node of 4: their nodes, and the sizes of the groups sent.
fn after_one_round(policy: fn(&mut Plan)) -> ([bool; 3], Vec<usize>) {
    let mut cell = TestCell::new();
    cell.add_scheduler("grouping", Policy(policy));
    cell.add_node("n1 cpu=4").add_pod("a cpu=2").add_pod("b cpu=2").add_pod("c cpu=2");
    let earlier = cell.journal().len();
    assert!(cell.step() && cell.refusals().is_empty());
    let journal = cell.journal();
    let groups = journal[earlier..].iter().flat_map(|entry| entry.groups());
    let placements = groups.map(|group| group.steps().iter().filter(|step| step.action == "place").count());
    (["a", "b", "c"].map(|pod| cell.node_of(pod).is_some()), placements.filter(|count| *count > 0).collect())
}

#[test]
fn placements_in_a_group_are_sent_as_one() {
    let pair = |plan: &mut Plan| {
        let pods = plan.ready();
        plan.group(|plan| on_first_node(plan, &pods[1..])).unwrap();
    };
    assert_eq!(after_one_round(pair), ([false, true, true], vec![2]));
    assert_eq!(after_one_round(first_fit), ([true, true, false], vec![1, 1]));
}

#[test]
fn a_group_that_fails_leaves_the_plan_as_it_was() {
    let too_many = |plan: &mut Plan| {
        let (pods, nodes) = (plan.ready(), plan.cell().nodes().to_vec());
        assert_eq!(plan.group(|plan| on_first_node(plan, &pods)).unwrap_err().rule(), Rule::Capacity);
        assert_eq!((plan.cell().nodes(), plan.ready().len()), (&nodes[..], 3));
    };
    assert_eq!(after_one_round(too_many), ([false; 3], vec![]));
}

#[test]
fn room_that_a_failed_group_took_is_found_again() {
    let give_up = |plan: &mut Plan| {
        let pods = plan.ready();
        let third_fits = plan.attempt(|plan| {
            on_first_node(plan, &pods[..2]).unwrap();
            plan.feasible(&pods[2]).next().map(drop)
        });
        assert_eq!(third_fits, None);
        first_fit(plan);
    };
    assert_eq!(after_one_round(give_up), ([true, true, false], vec![1, 1]));
}

#[test]
fn an_inner_group_that_fails_spares_the_outer() {
    let nested = |plan: &mut Plan| {
        let pods = plan.ready();
        let outer = plan.group(|plan| {
            on_first_node(plan, &pods[..1])?;
            plan.group(|plan| on_first_node(plan, &pods[1..])).unwrap_err();
            on_first_node(plan, &pods[2..])
        });
        outer.unwrap();
    };
    assert_eq!(after_one_round(nested), ([true, false, true], vec![2]));
}

#[test]
fn a_group_that_loses_a_race_places_nothing_and_is_offered_again_whole() {
    let all_or_none = |plan: &mut Plan| {
        let pods = plan.ready();
        drop(plan.group(|plan| on_first_node(plan, &pods)));
    };
    let mut cell = TestCell::new();
    let stale = cell.add_scheduler("grouping", Policy(all_or_none));
    cell.add_node("n1 cpu=4").add_pod("a cpu=2").add_pod("b cpu=2").hold_back(stale, true);
    cell.add_pod("rival cpu=1 node=n1").settle().hold_back(stale, false);
    cell.settle();
    assert_eq!((cell.node_of("a"), cell.node_of("b"), cell.refusals().len()), (None, None, 1));

    cell.finish("rival").advance(std::time::Duration::from_secs(5));
    assert_eq!((cell.node_of("a"), cell.node_of("b")), (Some("n1"), Some("n1")));
}
