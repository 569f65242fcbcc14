//! What holds for every history.

use std::cell::RefCell;
use std::collections::BTreeMap;

use omega_cell::{CellState, Change, Group, Object, Outcome, Uid};
use serde_json::{Value, json};

use crate::fixture::Cell;
use crate::history::{History, for_each_history};

/// Thousandths of each resource in a map of quantities such as `2` and `500m`.
fn thousandths(amounts: &Value) -> BTreeMap<String, u64> {
    let read = |amount: &Value| {
        let text = amount.as_str().map_or_else(|| amount.to_string(), String::from);
        text.strip_suffix('m').map_or_else(|| text.parse::<u64>().unwrap() * 1000, |digits| digits.parse().unwrap())
    };
    amounts.as_object().unwrap().iter().map(|(resource, amount)| (resource.clone(), read(amount))).collect()
}

fn requests(pod: &Object) -> BTreeMap<String, u64> {
    let mut requests = thousandths(&pod.body().to_value()["spec"]["containers"][0]["resources"]["requests"]);
    requests.insert("pods".into(), 1000);
    requests
}

/// The resources that `pod` asks for and its node has too little of, recounted from JSON without the ledger.
///
/// Other resources do not matter: a node that shrank may be short of them already.
fn overcommitted(cell: &CellState, pod: &Object) -> Vec<String> {
    let node_of = |pod: &Object| pod.placement().map(|placement| placement.node);
    let has_ended = |pod: &Object| matches!(pod.status().to_value()["phase"].as_str(), Some("Succeeded" | "Failed"));
    let takes_room = |other: &&Object| node_of(other) == node_of(pod) && other.stop().is_none() && !has_ended(other);
    let taken: Vec<_> = cell.objects().into_iter().filter(takes_room).map(requests).collect();
    let room = thousandths(&cell.object(node_of(pod).unwrap()).unwrap().status().to_value()["allocatable"]);
    let is_short = |resource: &String| taken.iter().filter_map(|pod| pod.get(resource)).sum::<u64>() > room[resource];
    requests(pod).into_iter().filter(|(_, amount)| *amount > 0).map(|(resource, _)| resource).filter(is_short).collect()
}

#[test]
fn the_recount_sees_an_overcommit() {
    let mut cell = Cell::of("n1 cpu=2 pods=9; a cpu=1500m node=n1; b cpu=500m node=n1");
    assert!(overcommitted(&cell.state, cell.object("b")).is_empty());
    cell.must(Group::new().set_status(cell.uid("n1"), json!({"allocatable": {"cpu": "1999m", "pods": 1}})));
    assert_eq!(overcommitted(&cell.state, cell.object("b")), ["cpu", "pods"]);
}

#[test]
fn no_overcommit() {
    let seen = RefCell::new(BTreeMap::<String, usize>::new());
    let note = |event: String| *seen.borrow_mut().entry(event).or_default() += 1;
    for_each_history(|history| {
        // One change at a time, since later operations of the same transaction may hide an overcommit.
        let mut cell = CellState::default();
        for record in &history.records {
            let is_stale = record.planned_on.next() < record.stamp.revision();
            for change in record.effects().map(|effect| &effect.change) {
                let was_placed = cell.object(change.uid()).is_some_and(|pod| pod.placement().is_some());
                cell.change(change.clone()).unwrap();
                if let Some(pod) = cell.object(change.uid()).filter(|pod| !was_placed && pod.placement().is_some()) {
                    let short = overcommitted(&cell, pod);
                    assert!(short.is_empty(), "{} overcommits {short:?} at {}", pod.key(), record.stamp.revision());
                    note(if is_stale { "stale placement" } else { "fresh placement" }.into());
                }
            }
            for refusal in record.outcomes.iter().filter_map(Outcome::refusal) {
                note(refusal.shortfall().map_or(refusal.rule().to_string(), |it| format!("short of {}", it.resource)));
            }
        }
    });
    // Histories that never came near a limit would prove nothing.
    let seen = seen.into_inner();
    for (event, least) in [
        ("fresh placement", 100),
        ("stale placement", 30),
        ("short of cpu", 30),
        ("short of memory", 20),
        ("short of x.io/fpga", 5),
        ("short of pods", 3),
        ("bound", 10),
        ("node", 10),
        ("ownership", 10),
    ] {
        assert!(seen.get(event).is_some_and(|count| *count >= least), "too little of {event:?} in {seen:?}");
    }
}

/// Compares the objects and every index, under the uids of removed objects too.
#[track_caller]
fn assert_same(copy: &CellState, original: &CellState, history: &History) {
    let at = original.revision();
    assert_eq!(copy.objects(), original.objects(), "objects at {at}");
    assert_eq!(copy.nodes(), original.nodes(), "nodes at {at}");
    assert_eq!(copy.kinds(), original.kinds(), "kinds at {at}");
    for kind in original.kinds() {
        assert_eq!(copy.list(kind), original.list(kind), "{kind} at {at}");
    }
    for uid in (1..=history.last().counters().last_uid.0).map(Uid) {
        assert!(copy.pods_on(uid).eq(original.pods_on(uid)), "pods on {uid} at {at}");
        assert_eq!(copy.children(uid), original.children(uid), "children of {uid} at {at}");
        assert_eq!(copy.node(uid), original.node(uid), "node {uid} at {at}");
        let template = |cell: &CellState| cell.pod(uid).map(|pod| pod.class().template().clone());
        assert_eq!(template(copy), template(original), "class of {uid} at {at}");
    }
    assert_eq!(answers(copy), answers(original), "answers at {at}");
}

/// What the rules say of every pod, which shows the indexes that cannot be read.
fn answers(cell: &CellState) -> Vec<String> {
    let holders: Vec<Uid> = cell.holders().map(Object::uid).collect();
    let mut answers =
        vec![format!("{:?}", (cell.used_by("default"), cell.lowest_priority(), holders, cell.is_paused("batch")))];
    answers.extend(cell.list("PodDisruptionBudget").iter().map(|it| format!("{:?}", cell.budget_usage(it.key()))));
    for pod in cell.list("Pod").iter().filter_map(|pod| cell.pod(pod.uid())) {
        answers.push(format!("{}: {:?} {:?}", pod.key(), cell.gang(pod.class()), cell.check_budgets(&pod)));
        let fit = cell.fit(pod.class());
        for node in cell.nodes().iter().filter(|_| pod.is_waiting()) {
            let neighbours: Vec<Uid> = fit.neighbours_in_the_way(node).collect();
            answers.push(format!(
                "{}: {:?} {:?} {neighbours:?}",
                node.name(),
                fit.misfits(node),
                fit.preferences(node)
            ));
        }
    }
    answers
}

#[test]
fn the_histories_reach_every_index() {
    let seen = RefCell::new(String::new());
    for_each_history(|history| seen.borrow_mut().extend(history.snapshots.iter().step_by(5).flat_map(answers)));
    let seen = seen.into_inner();
    let misfits = ["Held", "x.io/gpu", "Port(", "[Affinity", "AntiAffinity", "Spread", "Quota", "NoGang"];
    for sign in misfits.into_iter().chain(["rule: Budget", "holding: 1", "pod_affinity: 7", "skew: 1.0"]) {
        assert!(seen.contains(sign), "no answer has {sign:?}");
    }
}

fn rebuilt(original: &CellState, is_backwards: bool) -> CellState {
    let (mut rebuilt, mut objects) = (CellState::default(), original.objects());
    if is_backwards {
        objects.reverse();
    }
    for object in objects {
        rebuilt.change(Change::Create(object.clone())).unwrap();
    }
    rebuilt.set_counters(original.counters());
    rebuilt
}

/// A member that starts from a snapshot must go on as the others do, and run out of effort where they do.
#[test]
fn a_rebuilt_copy_judges_the_next_transaction_alike() {
    for_each_history(|history| {
        for (index, (transaction, author, time)) in history.log.iter().enumerate().step_by(3) {
            let mut copies = [history.snapshots[index].clone(), rebuilt(&history.snapshots[index], index % 2 == 0)];
            let [original, copy] = copies
                .each_mut()
                .map(|it| it.apply_within(index, omega_cell::Space::UNLIMITED, transaction, author, *time));
            assert_eq!(copy, original);
        }
    });
}

#[test]
fn replaying_the_log_gives_the_same_cell_and_records() {
    for_each_history(|history| {
        let mut replica = CellState::default();
        for ((transaction, author, time), record) in history.log.iter().zip(&history.records) {
            assert_eq!(replica.apply(transaction, author, *time), *record);
        }
        assert_same(&replica, history.last(), history);
        assert_eq!(replica.counters(), history.last().counters());
    });
}

#[test]
fn a_copy_that_follows_the_changes_equals_the_original() {
    for_each_history(|history| {
        let mut mirror = CellState::default();
        for (record, original) in history.records.iter().zip(&history.snapshots[1..]) {
            for effect in record.effects() {
                mirror.change(effect.change.clone()).unwrap();
            }
            assert_same(&mirror, original, history);
        }
    });
}

#[test]
fn a_copy_rebuilt_from_the_objects_in_either_order_equals_the_original() {
    for_each_history(|history| {
        for (revision, original) in history.snapshots.iter().enumerate().rev().step_by(5) {
            assert_same(&rebuilt(original, revision % 2 == 0), original, history);
        }
    });
}

#[test]
fn undoing_effects_restores_each_earlier_cell() {
    for_each_history(|history| {
        let mut cell = history.last().clone();
        for (record, before) in history.records.iter().zip(&history.snapshots).rev() {
            cell.undo(&mut record.effects().cloned().collect(), 0);
            assert_same(&cell, before, history);
        }
    });
}
