//! A scheduler that only says what it would have done.

use std::sync::mpsc;
use std::time::Duration;

use omega_client::Plan;

use crate::{Policy, add_all, admitting, cell_with, first_fit};

fn last_fit(plan: &mut Plan) {
    for pod in plan.ready() {
        if let Some(node) = plan.feasible(&pod).last().map(|node| node.id()) {
            plan.place(&pod, node).unwrap();
        }
    }
}

/// What the shadow says of first fit over a minute, after each of the batches of objects.
fn shadowed(shadow: fn(&mut Plan), batches: &[&str]) -> Vec<String> {
    let run = |has_shadow: bool| {
        let (mut cell, (sender, lines)) = (cell_with(first_fit, "n1 cpu=2"), mpsc::channel());
        if has_shadow {
            cell.add_shadow("service", Policy(shadow), move |it| {
                sender.send(format!("{} {it}", it.differs())).unwrap()
            });
        }
        for batch in batches {
            add_all(&mut cell, batch);
            cell.advance(Duration::from_secs(60));
        }
        (
            cell.state().objects().into_iter().cloned().collect::<Vec<_>>(),
            cell.state().revision(),
            lines.try_iter().collect(),
        )
    };
    let ((objects, revision, lines), alone) = (run(true), run(false));
    assert_eq!((objects, revision), (alone.0, alone.1), "a shadow changes nothing");
    lines
}

#[test]
fn each_decision_is_compared_on_the_cell_that_it_was_really_made_on() {
    let expected = [
        "true pod/a: placed on n1; the shadow would place it on n2",
        "false pod/b: placed on n2; the shadow would place it on n2",
    ];
    assert_eq!(shadowed(last_fit, &["n2 cpu=2; a cpu=2", "b cpu=2; c cpu=1 scheduler=other"]), expected);
}

#[test]
fn pods_that_only_one_of_them_would_place_are_reported_once() {
    let expected = "true pod/x: left waiting; the shadow would place it on n1, evicting pod/a";
    assert_eq!(shadowed(admitting, &["a cpu=2 node=n1; x cpu=2 priority=1; huge cpu=9", "n2 cpu=1"]), [expected]);
    assert_eq!(shadowed(|_| {}, &["a"]), ["true pod/a: placed on n1; the shadow would leave it waiting"]);
}
