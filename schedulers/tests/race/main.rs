//! Races up to eight schedulers on stale snapshots, one of them sending random transactions, while an admin changes
//! the cell under them. A naive checker judges every group.
//!
//! `RACE_SEEDS=0..5000` runs other seeds than the usual few.

mod admin;
mod dice;
mod honest;
mod naive;
mod objects;
mod referee;
mod rest;
mod rogue;
mod teams;

use std::ops::Range;
use std::time::Duration;

use omega_client::testing::{Member, TestCell};
use omega_client::{Author, CellState, Group, Role, Transaction};
use omega_core::runtime::records_of;
use omega_schedulers::{Batch, Service};

use crate::dice::Dice;
use crate::referee::{Coverage, Referee};

/// There are more races than the least only until every clause has been tried.
const MIN_RACES: u64 = 8;
const MAX_RACES: u64 = 150;
const TURNS: usize = 60;
/// The rogue plans on any of this many latest turns.
const ROGUE_MEMORY: usize = 3;

const EVENTS: &[&str] = &[
    "stale commit",
    "hold taken over",
    "honest placement",
    "honest preemption",
    "honest hold",
    "lost race",
    "fallback taken",
    "probe",
];
const QUEUE_EVENTS: &[&str] = &["reclaim", "stale commit", "lost race", "probe"];

fn race(seed: u64, coverage: &mut Coverage) {
    let (dice, mut cell) = (Dice::new(seed), TestCell::with_seed(seed));
    let (mut schedulers, members) = honest::add_some(&dice, &mut cell);
    schedulers.extend([rogue::NAME; 2]);
    let admin = admin::Admin { dice: &dice, schedulers };
    let changes = |turn, cell: &CellState| if turn == 0 { admin.found() } else { admin.churn(cell) };
    run(&dice, &mut cell, &members, &mut Referee::new(seed, coverage), changes);
}

fn race_in_queues(seed: u64, coverage: &mut Coverage) {
    let (dice, mut cell) = (Dice::new(seed), TestCell::with_seed(seed));
    let mut referee = Referee::new(seed, coverage);
    let (mut schedulers, members) = honest::add_some(&dice, &mut cell);
    schedulers.push(rogue::NAME);
    let teams = teams::Teams { dice: &dice, schedulers, sizes: if dice.one_in(2) { &[1] } else { &[1, 1, 2, 3] } };
    let changes = |turn, cell: &CellState| if turn == 0 { teams.found() } else { teams.churn(cell) };
    run(&dice, &mut cell, &members, &mut referee, changes);

    // A scheduler reclaims only if it preempts at all, so each name now gets an instance that does.
    members.iter().for_each(|member| cell.hold_back(*member, false));
    for name in std::collections::BTreeSet::from_iter(&teams.schedulers) {
        let (batch, service) = (Batch::default(), Service::default());
        _ = if dice.one_in(2) { cell.add_scheduler(name, batch) } else { cell.add_scheduler(name, service) };
    }
    // The second wave of jobs finds the cell full of borrowers.
    for _ in 0..2 {
        (0..8).for_each(|_| drop(cell.commit(teams.job(cell.state()))));
        assert!(rest::come_to_rest(&mut cell), "seed {seed}: the evictions never end");
        for pod in rest::owed(&cell).iter().filter(|_| dice.is_plain) {
            // Pods of one CPU leave no room in pieces, so a placement exists for every one of them.
            assert!(teams.sizes.len() > 1, "seed {seed}: {} does not get its guarantee", pod.key());
            let group = rest::placement_of(cell.state(), pod);
            assert!(group.is_none(), "seed {seed}: {} could have its guarantee by {group:?}", pod.key());
        }
    }
    referee.follow(records_of(&cell), None);
}

/// `changes` gives what the admin does at each turn.
fn run(
    dice: &Dice,
    cell: &mut TestCell,
    members: &[Member],
    referee: &mut Referee,
    changes: impl Fn(usize, &CellState) -> Vec<Group>,
) {
    let mut snapshots = Vec::new();
    let send = |cell: &mut TestCell, referee: &mut Referee, author: Author, transaction: Transaction| {
        cell.commit_as(&author, &transaction);
        referee.follow(records_of(cell), Some(&transaction));
    };
    for turn in 0..TURNS {
        let groups = changes(turn, cell.state());
        send(cell, referee, Author::new(Role::Admin, "admin"), Transaction::new(Default::default(), groups));
        snapshots.push(cell.state().clone());
        for _ in 0..5 {
            let snapshot = dice.pick(&snapshots[turn.saturating_sub(dice.below(ROGUE_MEMORY))..]);
            let (author, transaction) = rogue::transaction(dice, snapshot);
            send(cell, referee, author, transaction);
        }
        if turn % 30 == 20 {
            referee.probe(cell.state());
        }

        members.iter().for_each(|member| cell.hold_back(*member, dice.one_in(2)));
        if dice.one_in(8) {
            cell.advance(Duration::from_secs(*dice.pick(&[6, 6, 6, 100, 700])));
        } else {
            cell.step();
        }
        referee.follow(records_of(cell), None);
    }
}

fn chosen_seeds() -> Option<Range<u64>> {
    let range = std::env::var("RACE_SEEDS").ok()?;
    let bounds = range.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    Some(bounds.expect("RACE_SEEDS is a range, like 0..5000"))
}

fn race_until_thorough(race: fn(u64, &mut Coverage), clauses: &[&'static str], events: &[&'static str]) {
    let mut coverage = Coverage::default();
    if let Some(seeds) = chosen_seeds() {
        seeds.for_each(|seed| race(seed, &mut coverage));
    } else {
        let is_thorough = (0..MAX_RACES).any(|seed| {
            race(seed, &mut coverage);
            seed + 1 >= MIN_RACES && coverage.gaps(clauses, events).is_empty()
        });
        assert!(is_thorough, "the races are too tame to prove anything about {:?}", coverage.gaps(clauses, events));
    }
    println!("{coverage}");
}

#[test]
fn every_commit_keeps_every_rule_and_every_refusal_names_a_broken_one() {
    race_until_thorough(race, naive::CLAUSES, EVENTS);
}

#[test]
fn queues_keep_their_limits_get_their_guarantees_and_come_to_rest() {
    race_until_thorough(race_in_queues, naive::QUEUE_CLAUSES, QUEUE_EVENTS);
}
