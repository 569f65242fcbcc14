//! Schedulers that decide on the same revision, or on an old one.

use std::time::Duration;

use omega_client::testing::TestCell;
use omega_client::{Group, Key, Phase, Rule};
use omega_core::runtime::records_of;

use crate::{Policy, first_fit};

fn with_rivals() -> TestCell {
    let mut cell = TestCell::new();
    cell.add_scheduler("batch", Policy(first_fit));
    cell.add_scheduler("service", Policy(first_fit));
    cell
}

fn rules(cell: &TestCell) -> Vec<Rule> {
    cell.refusals().iter().map(|refusal| refusal.rule()).collect()
}

#[test]
fn one_rival_gets_the_last_room_and_the_other_waits_for_more() {
    let mut cell = with_rivals();
    cell.add_node("n1 cpu=4").add_pod("a cpu=3").add_pod("b cpu=3 scheduler=service");
    cell.advance(Duration::from_secs(60));
    assert_eq!((cell.node_of("a"), cell.node_of("b")), (Some("n1"), None));
    assert_eq!(cell.object("Pod", "b").phase(), Phase::Pending);

    let [refusal] = cell.refusals()[..] else { panic!("{:?}", cell.refusals()) };
    let (short, winner) = (refusal.shortfall().unwrap(), refusal.winner().unwrap());
    assert_eq!((refusal.rule(), refusal.node().unwrap().as_str()), (Rule::Capacity, "n1"));
    assert_eq!((short.resource.as_str(), short.needed, short.free), ("cpu", 3000, 1000));
    assert_eq!(winner.object, Key::pod("default", "a"));
    assert_eq!(winner.stamp, cell.object("Pod", "a").placement().unwrap().stamp);
    assert_eq!(winner.stamp.author().name, "batch");

    cell.add_node("n2 cpu=4").settle();
    assert_eq!(cell.node_of("b"), Some("n2"));
}

#[test]
fn rivals_both_win_a_node_on_which_both_fit() {
    let mut cell = with_rivals();
    cell.add_node("n1 cpu=16").add_pod("a cpu=1").add_pod("b cpu=1 scheduler=service");
    let read = cell.state().revision();
    cell.step();
    assert_eq!((cell.node_of("a"), cell.node_of("b")), (Some("n1"), Some("n1")));
    assert_eq!(cell.journal().iter().filter(|entry| entry.planned_on() == Some(read)).count(), 2);
    assert_eq!(rules(&cell), []);
}

#[test]
fn two_instances_of_one_scheduler_place_a_pod_once() {
    let mut cell = with_rivals();
    cell.add_scheduler("batch", Policy(first_fit));
    cell.add_node("n1 cpu=4").add_pod("a cpu=1").advance(Duration::from_secs(60));
    assert_eq!(rules(&cell), [Rule::Bound]);
    assert_eq!(cell.state().nodes()[0].used().cpu, 1000);
}

#[test]
fn a_scheduler_on_a_stale_mirror_loses_once_and_retries_when_the_news_comes() {
    type Meanwhile = fn(&mut TestCell);
    fn delete(cell: &mut TestCell, kind: &str, name: &str) {
        cell.commit(Group::new().delete(cell.object(kind, name).uid())).unwrap();
    }
    let cases: [(&str, Meanwhile, Rule); 3] = [
        ("the room is taken", |cell| _ = cell.add_pod("rival cpu=3 node=n1"), Rule::Capacity),
        ("the node is gone", |cell| delete(cell, "Node", "n1"), Rule::Node),
        ("the node is tainted", |cell| crate::waking::edit_node(cell, "n1 taint=x"), Rule::Node),
    ];
    for (case, meanwhile, rule) in cases {
        let mut cell = TestCell::new();
        let stale = cell.add_scheduler("stale", Policy(first_fit));
        cell.add_node("n1 cpu=4").add_node("n2 cpu=4").add_pod("a cpu=3").hold_back(stale, true);
        meanwhile(&mut cell);
        cell.advance(Duration::from_secs(600));
        assert_eq!((cell.node_of("a"), rules(&cell)), (None, vec![rule]), "{case}");

        cell.hold_back(stale, false);
        cell.settle();
        assert_eq!((cell.node_of("a"), rules(&cell)), (Some("n2"), vec![rule]), "{case}");
    }
}

#[test]
fn room_that_a_refused_placement_counted_on_goes_to_the_next_pod() {
    let mut cell = TestCell::new();
    let stale = cell.add_scheduler("stale", Policy(first_fit));
    cell.add_node("n1 cpu=4").add_pod("a cpu=3").add_pod("b cpu=2").hold_back(stale, true);
    cell.add_pod("rival cpu=2 node=n1").settle().hold_back(stale, false);
    cell.settle();
    assert_eq!((cell.node_of("a"), cell.node_of("b")), (None, Some("n1")));
}

#[test]
fn a_scheduler_never_races_its_own_rounds() {
    let mut cell = TestCell::new();
    let stale = cell.add_scheduler("stale", Policy(first_fit));
    cell.add_node("n1 cpu=1500 pods=5000");
    // More than one round's worth, and more than the node takes.
    for index in 0..2500 {
        cell.add_pod(&format!("p{index} cpu=1"));
    }
    cell.hold_back(stale, true);
    cell.settle().hold_back(stale, false);
    cell.settle();
    assert_eq!((cell.state().nodes()[0].used().pods, rules(&cell)), (1500, vec![]));
}

#[test]
fn statistics_count_a_pods_wait_until_its_first_try() {
    let mut cell = TestCell::new();
    cell.add_node("n1 cpu=2").add_node("n2 cpu=2").add_pod("a cpu=1 scheduler=mine").advance(Duration::from_secs(3));
    cell.add_pod("b cpu=1 scheduler=mine").advance(Duration::from_secs(1));
    cell.add_scheduler("mine", Policy(first_fit));
    cell.force_conflict().settle();
    let mut stats = omega_core::Stats::default();
    records_of(&cell).iter().for_each(|record| stats.count(record));
    let mine = &stats.schedulers["mine"];
    assert_eq!((mine.total.placements, mine.total.first_tries, mine.total.longest_wait_millis), (2, 2, 4000));
    assert_eq!(mine.total.mean_wait(), Some(Duration::from_millis(2500)));
    assert!(mine.total.conflicts > 0 && mine.lost_to.values().sum::<u64>() == mine.total.conflicts);
    assert_eq!(stats.by_node["n1"], stats.by_rule()["capacity"]);
}
