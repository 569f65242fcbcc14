//! Records what the clients saw, and checks it against the store's guarantees. Nothing here does I/O.
//!
//! `tests/chaos` includes this file too, so it uses nothing of its crate.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation};

const CHECKER_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub revision: u64,
    pub is_committed: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Read(Option<u64>),
    /// A write stores the number of its call, so no value is written twice.
    Write {
        expected: Option<u64>,
        outcome: Option<Outcome>,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub register: usize,
    pub action: Action,
    pub began: i64,
    pub ended: Option<i64>,
}

/// A transaction in a member's journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub revision: u64,
    pub call: u64,
    pub written: Option<u64>,
}

#[derive(Clone, Default)]
pub struct History {
    /// Counts events, since many share one instant of the paused clock.
    clock: i64,
    pub newest_revision: u64,
    pub calls: Vec<Call>,
    /// The revisions and values that each watcher received.
    pub watches: Vec<Vec<(u64, u64)>>,
    pub refused_cursors: Vec<String>,
    /// Each member's journal after the faults were healed.
    pub journals: Vec<Vec<Entry>>,
    pub hashes: Vec<(u64, String)>,
    /// The operations that did not finish after the faults were healed.
    pub stuck: Vec<&'static str>,
    pub failures: Vec<String>,
    /// Times of the cell that no majority of the clocks accounts for.
    pub wrong_times: Vec<String>,
    /// Losses of acknowledged data that a member started with, or refused without a remedy.
    pub unnoticed_damage: Vec<String>,
}

type Check = fn(&History) -> Result<(), String>;

const PROMISES: [(&str, Check); 9] = [
    ("no_member_fails", no_member_fails),
    ("no_acknowledged_write_is_lost", no_acknowledged_write_is_lost),
    ("no_write_is_applied_twice", no_write_is_applied_twice),
    ("calls_are_linearizable", calls_are_linearizable),
    ("watches_have_no_gaps", watches_have_no_gaps),
    ("members_are_equal", members_are_equal),
    ("healing_brings_progress", healing_brings_progress),
    ("time_follows_the_majority", time_follows_the_majority),
    ("damage_is_noticed", damage_is_noticed),
];

impl History {
    pub fn tick(&mut self) -> i64 {
        self.clock += 1;
        self.clock
    }

    pub fn begin(&mut self, register: usize, action: Action) -> u64 {
        let began = self.tick();
        self.calls.push(Call { register, action, began, ended: None });
        self.calls.len() as u64 - 1
    }

    pub fn end_write(&mut self, number: u64, judged: Outcome) {
        self.newest_revision = self.newest_revision.max(judged.revision);
        self.calls[number as usize].ended = Some(self.tick());
        if let Action::Write { outcome, .. } = &mut self.calls[number as usize].action {
            *outcome = Some(judged);
        }
    }

    /// Returns the entries that the journal must hold, in order.
    fn acknowledged(&self) -> Vec<Entry> {
        let entry = |(call, made): (u64, &Call)| match made.action {
            Action::Write { outcome: Some(Outcome { revision, is_committed }), .. } => {
                Some(Entry { revision, call, written: is_committed.then_some(call) })
            }
            _ => None,
        };
        let mut entries: Vec<Entry> = (0..).zip(&self.calls).filter_map(entry).collect();
        entries.sort_by_key(|entry| entry.revision);
        entries
    }

    /// Returns the revisions and values that a watcher must get.
    pub fn changes(&self) -> Vec<(u64, u64)> {
        self.acknowledged().iter().filter_map(|entry| Some((entry.revision, entry.written?))).collect()
    }

    /// Returns a description of each violation, by the name of its check.
    pub fn broken_promises(&self) -> BTreeMap<&'static str, String> {
        PROMISES.iter().filter_map(|(name, check)| Some((*name, check(self).err()?))).collect()
    }
}

fn none_of(mut problems: impl Iterator<Item = String>) -> Result<(), String> {
    problems.next().map_or(Ok(()), Err)
}

fn no_member_fails(history: &History) -> Result<(), String> {
    none_of(history.failures.iter().cloned())
}

fn no_acknowledged_write_is_lost(history: &History) -> Result<(), String> {
    let acknowledged = history.acknowledged();
    none_of((1..).zip(&history.journals).filter_map(|(member, journal): (u64, _)| {
        let held: BTreeSet<&Entry> = journal.iter().collect();
        acknowledged.iter().find(|entry| !held.contains(entry)).map(|lost| format!("member {member} lacks {lost:?}"))
    }))
}

fn no_write_is_applied_twice(history: &History) -> Result<(), String> {
    none_of((1..).zip(&history.journals).filter_map(|(member, journal): (u64, _)| {
        let mut calls = BTreeSet::new();
        journal.iter().find(|entry| !calls.insert(entry.call)).map(|again| format!("member {member} repeats {again:?}"))
    }))
}

#[derive(Clone)]
struct Register;

impl Model for Register {
    type State = Option<u64>;
    type Op = (u64, Action);
    type Metadata = ();

    fn init() -> Option<u64> {
        None
    }

    fn step(state: &Option<u64>, (number, action): &(u64, Action)) -> (bool, Option<u64>) {
        match action {
            Action::Read(value) => (value == state, *state),
            Action::Write { expected, outcome } => {
                let commits = expected.is_none() || expected == state;
                (outcome.is_none_or(|it| it.is_committed == commits), if commits { Some(*number) } else { *state })
            }
        }
    }
}

/// Checks each register's calls. A write with no answer never ends, so it may take effect at any later time, or after
/// everything else.
fn calls_are_linearizable(history: &History) -> Result<(), String> {
    let mut registers: BTreeMap<usize, Vec<Operation<Register>>> = BTreeMap::new();
    for (number, call) in (0..).zip(&history.calls) {
        let (call_time, return_time, op) = (call.began, call.ended.unwrap_or(i64::MAX), (number, call.action));
        let operation = Operation { client_id: None, call_time, return_time, op, metadata: None };
        registers.entry(call.register).or_default().push(operation);
    }
    none_of(registers.iter().filter_map(|(register, operations)| {
        let result = porcupine_rs::check_operations_timeout(operations, CHECKER_PATIENCE);
        let calls = operations.iter().map(|it| format!("\n    {}..{} {:?}", it.call_time, it.return_time, it.op));
        (result != CheckResult::Ok).then(|| format!("{result:?} for register {register}:{}", String::from_iter(calls)))
    }))
}

/// Checks that each watcher got a prefix of the changes. A watcher that merely lags is left to the check of progress.
fn watches_have_no_gaps(history: &History) -> Result<(), String> {
    none_of(history.refused_cursors.iter().cloned())?;
    let changes: Vec<(u64, u64)> = match history.journals.first() {
        Some(journal) => journal.iter().filter_map(|entry| Some((entry.revision, entry.written?))).collect(),
        None => return Ok(()),
    };
    none_of(history.watches.iter().filter_map(|seen| {
        let (at, got) = seen.iter().enumerate().find(|(at, got)| changes.get(*at) != Some(got))?;
        Some(format!("a watcher got the revision and value {got:?} in place of {:?}", changes.get(at)))
    }))
}

fn members_are_equal(history: &History) -> Result<(), String> {
    if history.hashes.windows(2).any(|pair| pair[0] != pair[1]) {
        return Err(format!("their revisions and hashes are {:?}", history.hashes));
    }
    let differs = history.journals.windows(2).position(|pair| pair[0] != pair[1]);
    none_of(differs.iter().map(|at| format!("members {} and {} have different journals", at + 1, at + 2)))
}

fn healing_brings_progress(history: &History) -> Result<(), String> {
    none_of(history.stuck.iter().map(|what| format!("{what} did not finish")))
}

fn time_follows_the_majority(history: &History) -> Result<(), String> {
    none_of(history.wrong_times.iter().cloned())
}

fn damage_is_noticed(history: &History) -> Result<(), String> {
    none_of(history.unnoticed_damage.iter().cloned())
}

#[test]
fn each_check_sees_its_own_fault() {
    let mut sound = History::default();
    for revision in 1..=2 {
        let number = sound.begin(0, Action::Write { expected: None, outcome: None });
        sound.end_write(number, Outcome { revision, is_committed: true });
    }
    sound.calls.push(Call { register: 0, action: Action::Read(Some(1)), began: 8, ended: Some(9) });
    (sound.journals, sound.watches) = (vec![sound.acknowledged()], vec![sound.changes()]);
    sound.hashes = vec![(2, "a".into()); 2];
    assert_eq!(sound.broken_promises(), BTreeMap::new());

    type Damage = fn(&mut History);
    let cases: [(Damage, &str); 9] = [
        (|it| it.failures.push("it panicked".into()), "no_member_fails"),
        (|it| it.journals[0][1].call = 7, "no_acknowledged_write_is_lost"),
        (|it| it.journals[0].push(Entry { revision: 3, call: 0, written: None }), "no_write_is_applied_twice"),
        (|it| it.calls[2].action = Action::Read(Some(0)), "calls_are_linearizable"),
        (|it| _ = it.watches[0].remove(0), "watches_have_no_gaps"),
        (|it| it.watches[0].push((2, 1)), "watches_have_no_gaps"),
        (|it| it.refused_cursors.push("compacted".into()), "watches_have_no_gaps"),
        (|it| it.hashes[1].1 = "b".into(), "members_are_equal"),
        (|it| it.stuck.push("a write"), "healing_brings_progress"),
    ];
    for (damage, promise) in cases {
        let mut history = sound.clone();
        damage(&mut history);
        assert_eq!(Vec::from_iter(history.broken_promises().into_keys()), [promise]);
    }
}
