//! The test cell does what a test asks of it.

use omega_client::Rule;
use omega_client::testing::TestCell;

use crate::{Policy, first_fit, preempting};

fn with_nodes(count: usize) -> TestCell {
    let mut cell = TestCell::new();
    cell.add_scheduler("mine", Policy(preempting));
    for index in 1..=count {
        cell.add_node(&format!("n{index} cpu=4 memory=8Gi nvidia.com/gpu=2 zone=z{}", index % 2));
    }
    cell
}

#[test]
fn a_forced_conflict_is_lost_to_the_rival_whatever_the_pod_asks_for() {
    for settings in ["cpu=1", "memory=1Gi", "nvidia.com/gpu=250m", "nvidia.com/gpu=2", "port=80", "", "cpu=1 gang=g"] {
        let mut cell = with_nodes(2);
        cell.add_gang("g", 1).add_pod(&format!("a {settings}")).force_conflict().settle();
        let [refusal] = cell.refusals()[..] else { panic!("{settings}: {:?}", cell.refusals()) };
        assert_eq!(refusal.rule(), Rule::Capacity, "{settings}");
        assert_eq!(refusal.winner().unwrap().stamp.author().name, "rival", "{settings}");
        assert_eq!(cell.node_of("a"), Some("n2"), "{settings}");
    }
}

#[test]
fn each_call_forces_one_conflict() {
    let mut cell = with_nodes(3);
    cell.force_conflict().force_conflict().add_pod("a cpu=1").settle().add_pod("b cpu=1").settle();
    assert_eq!(cell.refusals().len(), 2);
    assert!(cell.node_of("a").is_some() && cell.node_of("a") == cell.node_of("b"));
}

#[test]
fn a_forced_conflict_is_not_spent_on_a_preemption() {
    let mut cell = with_nodes(1);
    cell.add_pod("low cpu=4 node=n1").force_conflict().add_pod("high cpu=2 priority=9").settle();
    assert_eq!((cell.node_of("high"), cell.refusals().len()), (Some("n1"), 0));
    cell.add_pod("next cpu=1").settle();
    assert_eq!((cell.node_of("next"), cell.refusals().len()), (None, 1));
}

#[test]
fn the_first_scheduler_gets_the_pods_that_came_before_it_and_name_none() {
    let mut cell = TestCell::new();
    cell.add_node("n1 cpu=4").add_pod("a cpu=1").add_pod("b cpu=1 scheduler=service").add_pod("c node=n1");
    cell.add_scheduler("mine", Policy(first_fit));
    assert_eq!((cell.settle().node_of("a").is_some(), cell.node_of("b")), (true, None));
}

#[test]
fn the_shorthand_keeps_pods_apart_and_spreads_them() {
    for (settings, expected) in [
        ("", [Some("n1"), Some("n1"), Some("n1")]),
        ("apart=node", [Some("n1"), Some("n2"), Some("n3")]),
        ("apart=zone", [Some("n1"), Some("n2"), None]),
        ("spread=zone", [Some("n1"), Some("n2"), Some("n1")]),
    ] {
        let (mut cell, pods) = (with_nodes(3), ["a", "b", "c"]);
        pods.iter().for_each(|pod| _ = cell.add_pod(&format!("{pod} {settings} @app=web")));
        cell.settle();
        assert_eq!(pods.map(|pod| cell.node_of(pod)), expected, "{settings}");
    }
}

#[test]
fn deleting_a_placed_pod_frees_its_name_and_its_room() {
    let mut cell = with_nodes(1);
    cell.add_pod("a cpu=4").settle().delete("Pod", "a").add_pod("a cpu=3").settle();
    assert_eq!(cell.node_of("a"), Some("n1"));
}

#[test]
#[should_panic(expected = "\"memroy\" is no setting and no resource")]
fn a_misspelt_key_is_not_taken_for_a_resource() {
    with_nodes(0).add_pod("a memroy=1Gi");
}

#[test]
#[should_panic(expected = "mine had no round")]
fn a_round_that_never_ran_does_not_pass_for_one_that_did() {
    let paused = "{apiVersion: omega/v1, kind: Scheduler, metadata: {name: mine}, spec: {paused: true}}";
    TestCell::new().apply(paused).round("mine", first_fit);
}
