//! What a round is told, and the options of a placement.

use std::sync::mpsc;

use omega_client::testing::TestCell;
use omega_client::{Choice, Plan, Rule, SchedulerOptions};

use crate::{Policy, add_all, cell_with, first_fit, layout};

#[test]
fn pods_come_by_priority_then_age_with_gangs_whole() {
    let names = |plan: &mut Plan| {
        let names: Vec<String> = plan.ready().iter().map(|pod| pod.name().to_string()).collect();
        assert_eq!(names, ["e", "a", "d", "b", "c"]);
        assert_eq!(plan.waiting().iter().map(|pod| pod.name().as_str()).collect::<Vec<_>>(), ["e", "a", "b", "c", "d"]);
    };
    assert!(cell_with(names, "gang g 2; a gang=g; other/b; c cpu=1; d gang=g cpu=2; e priority=1").step());
}

#[test]
fn a_long_queue_in_one_namespace_does_not_hide_another() {
    let in_turns = |plan: &mut Plan| {
        while let Some(pods) = plan.next_ready(|cell, namespace| cell.used_by(namespace).pods as f64) {
            drop(plan.place(&pods[0], plan.cell().nodes()[0].id()));
        }
    };
    let mut cell = cell_with(in_turns, "n1 pods=10");
    (0..2000).for_each(|index| _ = cell.add_pod(&format!("early/p{index}")));
    (0..20).for_each(|index| _ = cell.add_pod(&format!("late/p{index}")));
    let state = cell.settle().state();
    assert_eq!((state.used_by("early").pods, state.used_by("late").pods), (5, 5));
}

#[test]
fn a_fallback_saves_the_retry() {
    let with_fallback = |plan: &mut Plan| {
        let (pod, nodes) = (plan.ready().remove(0), plan.cell().nodes());
        plan.place(&pod, Choice::new(nodes[0].id()).or([nodes[2].id()])).unwrap();
    };
    let mut cell = TestCell::new();
    let member = cell.add_scheduler("service", Policy(with_fallback));
    add_all(&mut cell, "n1 cpu=1; n2 cpu=1; n3 cpu=1; a cpu=1");
    assert_eq!(cell.force_conflict().settle().node_of("a"), Some("n3"));
    let report = cell.report(member);
    assert_eq!((report.rounds, report.fallbacks, report.retries, report.store.conflicts), (1, 1, 0, 0));
}

#[test]
fn the_coarse_test_loses_a_race_that_the_fine_one_wins() {
    for (coarse, expected) in [(false, vec![]), (true, vec![Rule::Version])] {
        let (mut cell, mut options) =
            (cell_with(first_fit, "n1 cpu=16; a cpu=1; b cpu=1 scheduler=rival"), SchedulerOptions::default());
        options.coarse = coarse;
        cell.add_instance("rival", Policy(first_fit), options);
        assert_eq!(layout(cell.settle()), "a@n1 b@n1");
        assert_eq!(cell.refusals().iter().map(|refusal| refusal.rule()).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_stateful_scheduler_hears_of_changes_and_of_its_verdicts() {
    let (sender, heard) = mpsc::channel();
    let listener = move |plan: &mut Plan| {
        let changes = plan
            .changes()
            .map(|changes| changes.iter().map(|delta| delta.object().name().to_string()).collect::<Vec<_>>());
        sender.send((changes, plan.verdicts().map(|(_, verdict)| verdict.is_ok()).collect::<Vec<_>>())).unwrap();
        first_fit(plan);
        plan.wake_on_change();
    };
    let mut cell = TestCell::new();
    cell.add_scheduler("listener", Policy(listener));
    cell.add_node("n1").add_pod("a").settle().add_node("n2").settle();
    let names = |name: &str| Some(vec![name.to_owned()]);
    assert_eq!(heard.try_iter().collect::<Vec<_>>(), [(None, vec![]), (names("a"), vec![true]), (names("n2"), vec![])]);
}

#[test]
fn a_choice_that_is_always_refused_backs_off_writes_nothing_and_is_reported() {
    let stubborn =
        |plan: &mut Plan| plan.ready().iter().for_each(|pod| drop(plan.place(pod, plan.cell().nodes()[0].id())));
    let mut cell = TestCell::new();
    let member = cell.add_scheduler("service", Policy(stubborn));
    add_all(&mut cell, "n1 cpu=1; n2 cpu=1; full cpu=1 node=n1; a cpu=1");
    let revision = cell.state().revision();
    assert_eq!(cell.advance(std::time::Duration::from_secs(60)).state().revision(), revision);
    let report = cell.report(member);
    assert!((30..50).contains(&report.rounds), "{report:?}");
    assert_eq!((report.planning.by_node["n1"], report.planning.by_rule["capacity"]), (report.rounds, report.rounds));
}
