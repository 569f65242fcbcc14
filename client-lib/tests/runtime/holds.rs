//! When room is held for a large pod.

use std::time::Duration;

use omega_client::testing::TestCell;
use omega_client::{Draft, Group, Key};
use serde_json::json;

use crate::{Policy, add_all, admitting, cell_with, first_fit, layout};

const MINUTE: Duration = Duration::from_secs(60);

fn holders(cell: &TestCell) -> Vec<&str> {
    cell.state().holders().map(|pod| pod.name().as_str()).collect()
}

/// `big` has waited long enough, and `small` belongs to a rival.
fn contested(residents: &str) -> TestCell {
    let mut cell = cell_with(admitting, &format!("n1 cpu=3; {residents}; big cpu=3"));
    cell.add_scheduler("rival", Policy(first_fit));
    cell.advance(MINUTE);
    cell
}

const JOBS: &str = "a cpu=1 duration=1h node=n1; b cpu=1 duration=1h node=n1; c cpu=1 duration=1h node=n1";

#[test]
fn room_that_comes_free_is_kept_from_every_scheduler_until_it_is_enough() {
    let mut cell = contested(JOBS);
    assert!(holders(&cell).is_empty(), "nothing has come free yet");
    add_all(cell.finish("a").settle(), "own cpu=1; small cpu=1 scheduler=rival");
    assert_eq!((layout(cell.finish("b").settle()).as_str(), holders(&cell)), ("c@n1 big own small", vec!["big"]));
    assert_eq!((layout(cell.finish("c").settle()).as_str(), holders(&cell)), ("big@n1 own small", vec![]));
}

#[test]
fn a_higher_priority_and_other_nodes_are_not_held_up() {
    let mut cell = contested(JOBS);
    add_all(cell.finish("a").settle(), "urgent cpu=1 priority=1; n2 cpu=1; small cpu=1 scheduler=rival");
    assert_eq!(layout(cell.settle()), "b@n1 c@n1 big urgent@n1 small@n2");
}

#[test]
fn nothing_is_held_behind_a_pod_that_never_ends_or_for_a_pod_that_has_just_come() {
    let mut behind_a_service = contested("a cpu=1 node=n1; b cpu=1 node=n1");
    let mut newcomer = cell_with(admitting, &format!("n1 cpu=3; {JOBS}; big cpu=3"));
    assert!(holders(behind_a_service.finish("a").settle()).is_empty());
    assert!(holders(newcomer.settle().finish("a").settle()).is_empty());
}

#[test]
fn a_hold_ends_in_a_quiet_cell_and_the_next_is_twice_as_long_as_the_wait() {
    let mut cell = contested(JOBS);
    add_all(cell.finish("a").settle(), "small cpu=1 duration=1h scheduler=rival");
    assert_eq!(cell.advance(2 * MINUTE - Duration::from_millis(1)).node_of("small"), None);
    assert_eq!(cell.advance(Duration::from_millis(1)).node_of("small"), Some("n1"));
    let revision = cell.state().revision();
    assert_eq!(cell.advance(5 * MINUTE).state().revision(), revision);

    let now = cell.finish("b").settle().now();
    assert_eq!(cell.object("Pod", "big").hold().unwrap().until, now + 16 * MINUTE);
    cell.advance(9 * MINUTE).finish("c").settle();
    assert_eq!(
        cell.object("Pod", "big").hold().unwrap().until,
        now + (9 + 34) * MINUTE,
        "more room came, so it is renewed"
    );
}

#[test]
fn holds_keep_growing_for_jobs_that_end_hours_apart() {
    let mut cell = contested(JOBS);
    let mut oldest = ["a", "b", "c"].map(String::from).to_vec();
    for index in 0..12 {
        let name = format!("s{index}");
        cell.finish(&oldest.remove(0))
            .settle()
            .add_pod(&format!("{name} cpu=1 duration=3h scheduler=rival"))
            .advance(60 * MINUTE);
        if cell.node_of("big").is_some() {
            return;
        }
        oldest.extend(cell.node_of(&name).map(|_| name.clone()));
    }
    panic!("it starved: {}", layout(&cell));
}

#[test]
fn pausing_a_scheduler_ends_its_holds_and_its_rounds() {
    let mut cell = contested(JOBS);
    add_all(cell.finish("a").settle(), "small cpu=1 scheduler=rival; own");
    let pause = Draft::new(Key::new("Scheduler", "", "service"), json!({"spec": {"paused": true}}));
    let pause = cell.commit(Group::new().create(pause)).unwrap().created[0].uid;
    assert_eq!((layout(cell.settle()).as_str(), cell.refusals().len()), ("b@n1 c@n1 big small@n1 own", 0));
    cell.commit(Group::new().delete(pause)).unwrap();
    assert_eq!(cell.settle().node_of("own"), Some("n1"));
}
