//! Which of the pods that may be preempted are chosen.

use omega_client::testing::{TestCell, pod};
use omega_client::{Group, Plan, policy};

use crate::fixture::*;

fn add_tied(cell: &mut TestCell, settings: &str) {
    let mut tied = pod(&format!("tied node=n0 {settings}"));
    tied.target = Some("n0".into());
    cell.commit(Group::new().create(tied)).unwrap();
}

#[test]
fn a_tied_pod_is_spared_among_equal_priorities() {
    for (case, nodes, tied, others, is_spared) in [
        ("on its node", 1, "cpu=2", &["cpu=1 node=n0", "cpu=1 node=n0"][..], true),
        ("between nodes", 2, "cpu=4", &["cpu=1 node=n1", "cpu=1 node=n1", "cpu=1 node=n1", "cpu=1 node=n1"], true),
        ("but not for a higher priority", 2, "cpu=4", &["cpu=4 priority=1 node=n1"], false),
        ("and not if it is the only choice", 1, "cpu=4", &[], false),
    ] {
        for (seed, asked) in (0..SEEDS).flat_map(|seed| [(seed, ""), (seed, "gang=g require=node")]) {
            let mut cell = cell_of(seed, &[(nodes, "cpu=4")]);
            add_tied(&mut cell, tied);
            others.iter().enumerate().for_each(|(index, other)| _ = cell.add_pod(&format!("other-{index} {other}")));
            cell.add_gang("g", 1).add_pod(&format!("high cpu=2 priority=9 {asked}")).settle();
            assert_eq!((cell.node_of("high").is_some(), cell.pod("tied").is_active()), (true, is_spared), "{case}");
        }
    }
}

#[test]
fn an_authors_cost_chooses_the_victims_of_every_policy() {
    let policies: [fn(&mut Plan); 3] = [
        |plan| policy::batch(plan, &mut policy::Mix::default(), |_, _, _| 0.0),
        |plan| policy::service(plan, |_, _, _| 0.0),
        |plan| policy::weighted(plan, |_, _, _| 0.0),
    ];
    for (decide, asked) in policies.into_iter().flat_map(|it| [(it, ""), (it, "gang=g require=node")]) {
        let mut cell = TestCell::new();
        cell.add_node("n1 cpu=4").add_node("n2 cpu=4").add_pod("dear cpu=4 node=n1");
        cell.add_pod("a cpu=2 priority=5 node=n2").add_pod("b cpu=2 priority=5 node=n2");
        cell.add_gang("g", 1).add_pod(&format!("high cpu=4 priority=9 {asked}")).round("mine", move |plan| {
            plan.set_victim_cost(|_, victim| if victim.name() == "dear" { 3 } else { 1 });
            decide(plan);
        });
        assert_eq!(cell.node_of("high"), Some("n2"), "{asked}");
    }
}
