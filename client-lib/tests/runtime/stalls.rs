//! Decisions that no transaction can hold, and namespaces that are throttled.

use std::time::Duration;

use omega_client::testing::{TestCell, pod};
use omega_client::{Choice, Group, Plan, SchedulerOptions, kind};
use omega_inspect::why::Explainer;

use crate::{admitting, counting, first_fit};

const HOUR: Duration = Duration::from_secs(3600);

/// A cell with one instance of `policy`, and a function that says how many rounds that has had.
fn cell_of(policy: fn(&mut Plan)) -> (TestCell, impl Fn() -> usize) {
    let (mut cell, (scheduler, rounds)) = (TestCell::new(), counting(policy));
    cell.add_instance("service", scheduler, SchedulerOptions::default());
    (cell, rounds)
}

fn add_pods(cell: &mut TestCell, count: usize, shorthand: &str) {
    let mut draft = pod(shorthand);
    draft.generate_name = true;
    cell.commit((0..count).fold(Group::new(), |group, _| group.create(draft.clone()))).unwrap();
}

fn waiting(cell: &TestCell) -> usize {
    cell.state().unordered(kind::POD).filter(|pod| pod.is_waiting()).count()
}

/// The status of the scheduler's lease.
fn report(cell: &TestCell) -> &str {
    cell.state().list(kind::LEASE)[0].status().json()
}

/// The first reason that `omega why` gives for the newest waiting pod.
fn why(cell: &TestCell) -> String {
    let pod = cell.state().list(kind::POD).into_iter().rfind(|pod| pod.is_waiting()).unwrap().uid();
    let reason = Explainer::new(cell.state()).waiting(pod).unwrap().reasons.remove(0);
    format!("{}: {}", reason.code, reason.message)
}

/// Six nodes, each with a gang of 10,000 on it that can only be evicted whole.
fn add_full_nodes(cell: &mut TestCell) {
    for index in 0..6 {
        cell.add_node(&format!("n{index} cpu=10 pods=20000")).add_gang(&format!("small{index}"), 10_000);
        add_pods(cell, 10_000, &format!("small- cpu=1m gang=small{index} node=n{index} scheduler=other"));
    }
}

#[test]
fn a_gang_with_too_many_victims_waits_quietly_with_its_reason_and_starts_when_they_are_fewer() {
    let (mut cell, rounds) = cell_of(admitting);
    add_full_nodes(&mut cell);
    add_pods(cell.add_gang("urgent", 5), 6, "urgent- cpu=10 priority=9 gang=urgent");
    assert_eq!((waiting(cell.advance(HOUR)), rounds(), cell.refusals().len()), (6, 1, 0));
    assert!(why(&cell).starts_with("GroupTooLarge: starting it takes 50005 operations"), "{}", why(&cell));

    // The minimum now takes 40,005 operations, and the sixth member preempts by itself afterwards.
    cell.add_node("empty cpu=10").advance(Duration::from_secs(2));
    assert_eq!((waiting(&cell), report(&cell), cell.refusals().len()), (0, "{}", 0));
}

/// Places the pods of each namespace together on the first node, with as many scores as can be.
fn wordy(plan: &mut Plan) {
    let names = Vec::from_iter((0..16).map(|index| format!("{index:063}")));
    let choice = Choice::new(plan.cell().nodes()[0].id()).scores(names.iter().map(|name| (name.as_str(), 1e15)));
    for pods in plan.waiting().chunk_by(|a, b| a.key().namespace == b.key().namespace) {
        drop(plan.group(|plan| pods.iter().try_for_each(|pod| plan.place(pod, choice.clone()))));
    }
}

#[test]
fn a_group_past_the_limit_of_bytes_is_never_sent_and_holds_up_nobody() {
    let (mut cell, rounds) = cell_of(wordy);
    add_pods(cell.add_node("n1 pods=20000"), 12_000, "large/member-");
    assert_eq!(cell.add_pod("other").advance(Duration::from_secs(30)).node_of("other"), Some("n1"));
    assert_eq!((waiting(&cell), rounds(), cell.refusals().len()), (12_000, 3, 0));
    assert!(why(&cell).starts_with("GroupTooLarge") && why(&cell).contains(" bytes "), "{}", why(&cell));
}

#[test]
fn a_gang_past_the_limit_of_steps_backs_off_and_holds_up_nobody() {
    let (mut cell, _) = cell_of(first_fit);
    cell.add_node("n1 @disk=ssd").add_pod("before").add_gang("costly", 50);
    add_pods(&mut cell, 50, "member- gang=costly ?disk=ssd @app=a apart=rack");
    cell.add_pod("after").limit_steps(40).settle();
    assert_eq!((waiting(&cell), cell.node_of("after")), (50, Some("n1")));
    assert!(why(&cell).starts_with("GroupTooLarge") && why(&cell).contains(" steps "), "{}", why(&cell));
    assert!(cell.advance(HOUR).refusals().len() < 25, "{} refusals", cell.refusals().len());

    cell.limit_steps(omega_client::limits::MAX_EFFORT).advance(Duration::from_secs(302));
    assert_eq!((waiting(&cell), report(&cell)), (0, "{}"));
}

#[test]
fn a_choice_that_the_store_refuses_in_the_same_way_each_time_backs_off_and_is_reported() {
    let (mut cell, _) = cell_of(first_fit);
    cell.add_node("n1").add_pod("a").refuse_placements(true).advance(HOUR);
    assert!(why(&cell).starts_with("RefusedRepeatedly") && why(&cell).contains("ownership"), "{}", why(&cell));
    assert!(cell.refusals().len() < 25, "{} refusals", cell.refusals().len());

    cell.refuse_placements(false).advance(Duration::from_secs(302));
    assert_eq!((cell.node_of("a"), report(&cell)), (Some("n1"), "{}"));
}

#[test]
fn the_pods_of_a_throttled_namespace_wait_while_others_are_placed() {
    let (mut cell, _) = cell_of(first_fit);
    cell.add_node("n1").throttle("greedy", Duration::from_secs(10)).add_pod("greedy/first").settle();
    cell.add_pod("greedy/second").add_pod("modest/a").advance(Duration::from_secs(9));
    assert_eq!((cell.node_of("greedy/second"), cell.node_of("modest/a")), (None, Some("n1")));
    assert!(why(&cell).starts_with("Throttled") && !report(&cell).contains("greedy"), "{}", report(&cell));

    assert_eq!(cell.advance(Duration::from_secs(1)).node_of("greedy/second"), Some("n1"));
    assert_eq!(report(cell.advance(Duration::from_secs(10))), "{}");
}
