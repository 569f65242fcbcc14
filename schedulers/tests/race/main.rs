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
mod rogue;

use std::ops::Range;
use std::time::Duration;

use omega_client::testing::TestCell;
use omega_client::{Author, Role, Transaction};
use omega_core::runtime::records_of;

use crate::dice::Dice;
use crate::referee::{Coverage, Referee};

/// There are more races than the least only until every clause has been tried.
const MIN_RACES: u64 = 8;
const MAX_RACES: u64 = 150;
const TURNS: usize = 60;
/// The rogue plans on any of this many latest turns.
const ROGUE_MEMORY: usize = 3;

fn race(seed: u64, coverage: &mut Coverage) {
    let (dice, mut cell) = (Dice::new(seed), TestCell::with_seed(seed));
    let mut referee = Referee::new(seed, coverage);
    let (mut schedulers, members) = honest::add_some(&dice, &mut cell);
    schedulers.extend([rogue::NAME; 2]);
    let admin = admin::Admin { dice: &dice, schedulers };
    let mut snapshots = Vec::new();
    let send = |cell: &mut TestCell, referee: &mut Referee, author: Author, transaction: Transaction| {
        cell.commit_as(&author, &transaction);
        referee.follow(records_of(cell), Some(&transaction));
    };
    for turn in 0..TURNS {
        let groups = if turn == 0 { admin.found() } else { admin.churn(cell.state()) };
        send(&mut cell, &mut referee, Author::new(Role::Admin, "admin"), Transaction::new(Default::default(), groups));
        snapshots.push(cell.state().clone());
        for _ in 0..5 {
            let snapshot = dice.pick(&snapshots[turn.saturating_sub(dice.below(ROGUE_MEMORY))..]);
            let (author, transaction) = rogue::transaction(&dice, snapshot);
            send(&mut cell, &mut referee, author, transaction);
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
        referee.follow(records_of(&cell), None);
    }
}

fn chosen_seeds() -> Option<Range<u64>> {
    let range = std::env::var("RACE_SEEDS").ok()?;
    let bounds = range.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    Some(bounds.expect("RACE_SEEDS is a range, like 0..5000"))
}

#[test]
fn every_commit_keeps_every_rule_and_every_refusal_names_a_broken_one() {
    let mut coverage = Coverage::default();
    if let Some(seeds) = chosen_seeds() {
        seeds.for_each(|seed| race(seed, &mut coverage));
    } else {
        let is_thorough = (0..MAX_RACES).any(|seed| {
            race(seed, &mut coverage);
            seed + 1 >= MIN_RACES && coverage.gaps().is_empty()
        });
        assert!(is_thorough, "the races are too tame to prove anything about {:?}", coverage.gaps());
    }
    println!("{coverage}");
}
