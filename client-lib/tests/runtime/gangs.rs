//! Gangs under a scheduler that knows nothing of them.

use std::time::Duration;

use omega_client::testing::TestCell;

use crate::{Policy, add_all, cell_with, counting, first_fit, layout};

#[test]
fn a_gang_starts_whole_or_not_at_all() {
    let pair = "a cpu=1 gang=g; b cpu=1 gang=g";
    for (case, objects, expected) in [
        ("it fits", format!("n1 cpu=2; gang g 2; {pair}"), "a@n1 b@n1"),
        ("half of it fits", format!("n1 cpu=1; gang g 2; {pair}"), "a b"),
        ("its minimum fits", format!("n1 cpu=2; gang g 2; {pair}; c cpu=1 gang=g"), "a@n1 b@n1 c"),
        ("a member is missing", format!("n1 cpu=9; gang g 3; {pair}"), "a b"),
        ("its PodGroup is missing", format!("n1 cpu=9; {pair}"), "a b"),
        ("its room goes to the next", format!("n1 cpu=1; gang g 2; {pair}; c cpu=1"), "a b c@n1"),
        (
            "to the next gang too",
            format!("n1 cpu=2; gang g 3; gang h 2; {pair}; c cpu=1 gang=g; d cpu=1 gang=h; e cpu=1 gang=h"),
            "a b c d@n1 e@n1",
        ),
        (
            "interleaved",
            "n1 cpu=3; gang g 2; gang h 2; a cpu=1 gang=g; b cpu=1 gang=h; c cpu=1 gang=g; d cpu=1 gang=h".into(),
            "a@n1 b c@n1 d",
        ),
        ("a quota", format!("n1 cpu=9; quota 1; gang g 2; {pair}"), "a b"),
    ] {
        let mut cell = cell_with(first_fit, &objects);
        assert_eq!((layout(cell.settle()).as_str(), cell.refusals().len()), (expected, 0), "{case}");
    }
}

#[test]
fn a_gang_that_cannot_start_costs_no_rounds_until_it_can() {
    for (start, help) in [
        ("n1 cpu=1; gang g 2", "n2 cpu=1"),
        ("n1 cpu=9; gang g 3", "c gang=g"),
        ("n1 cpu=9; gang g 3", "gang g 2"),
        ("n1 cpu=9", "gang g 2"),
    ] {
        let (mut cell, (scheduler, rounds)) = (TestCell::new(), counting(first_fit));
        cell.add_scheduler("service", scheduler);
        add_all(&mut cell, &format!("{start}; a cpu=1 gang=g; b cpu=1 gang=g"));
        assert_eq!((layout(cell.advance(Duration::from_secs(3600))).as_str(), rounds()), ("a b", 1), "{start}");
        add_all(&mut cell, help);
        assert!(cell.settle().state().list("Pod").iter().all(|pod| !pod.is_waiting()), "{start}, then {help}");
    }
}

#[test]
fn a_gang_larger_than_a_round_is_one_group() {
    let mut cell = cell_with(first_fit, "n1 pods=2000; gang g 1500");
    (0..1600).for_each(|index| _ = cell.add_pod(&format!("p{index} gang=g")));
    let earlier = cell.journal().len();
    let journal = cell.settle().journal();
    assert_eq!(journal[earlier].groups().map(|group| group.steps().len()).collect::<Vec<_>>(), [1500]);
    assert_eq!(cell.state().nodes()[0].used().pods, 1600);
}

#[test]
fn of_two_gangs_on_rival_schedulers_one_runs_and_then_the_other() {
    let mut cell = cell_with(first_fit, "n1 x.io/gpu=8; n2 x.io/gpu=8; gang g 10; gang h 10");
    cell.add_scheduler("rival", Policy(first_fit));
    for index in 0..10 {
        cell.add_pod(&format!("g{index} x.io/gpu=1 gang=g"))
            .add_pod(&format!("h{index} x.io/gpu=1 gang=h scheduler=rival"));
    }
    let placed =
        |cell: &TestCell, gang| (0..10).filter(|index| cell.node_of(&format!("{gang}{index}")).is_some()).count();
    assert_eq!((placed(cell.settle(), "g"), placed(&cell, "h"), cell.refusals().len()), (10, 0, 1));
    for index in 0..10 {
        assert_eq!(placed(cell.finish(&format!("g{index}")).settle(), "h"), if index < 3 { 0 } else { 10 });
    }
}

fn oldest_first(plan: &mut omega_client::Plan) {
    for pod in plan.waiting() {
        let first = plan.feasible(&pod).next().map(|node| node.id());
        first.into_iter().for_each(|node| plan.place(&pod, node).unwrap());
    }
}

#[test]
fn a_gang_that_fits_only_in_part_does_not_starve_the_pods_behind_it_in_an_order_of_the_authors() {
    let mut cell = crate::cell_with(oldest_first, "n1 cpu=4; gang g 2; a cpu=3 gang=g; b cpu=3 gang=g");
    assert_eq!(crate::layout(cell.settle().add_pod("c cpu=2").settle()), "a b c@n1");
    assert_eq!(crate::layout(cell.add_node("n2 cpu=6").settle()), "a@n2 b@n2 c@n1");
}

#[test]
fn a_dropped_gang_takes_the_room_that_only_one_of_its_classes_lacked() {
    let policies: [fn(&mut omega_client::Plan); 2] = [oldest_first, first_fit];
    for (policy, gpus_in_use) in policies.into_iter().flat_map(|policy| [(policy, 1), (policy, 2)]) {
        let nodes = format!("n1 cpu=1; n2 x.io/gpu=2; old x.io/gpu={gpus_in_use} node=n2");
        let mut cell = cell_with(policy, &nodes);
        cell.add_gang("g", 3).add_pod("a cpu=1 gang=g").add_pod("b x.io/gpu=1 gang=g").add_pod("c x.io/gpu=1 gang=g");
        assert_eq!(cell.settle().node_of("a"), None);
        cell.finish("old").add_pod("young x.io/gpu=1").settle();
        assert_eq!(["a", "b", "c", "young"].map(|pod| cell.node_of(pod)), [Some("n1"), Some("n2"), Some("n2"), None]);
    }
}
