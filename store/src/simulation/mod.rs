//! Three or five members on a paused clock, with a network, disks and wall clocks that fail. `docs/faults.md` says more.
//!
//! `SIMULATION_SEEDS=0..1000` runs other seeds than the usual few.

mod checks;
mod clients;
mod clocks;
mod cluster;
mod damage;
mod disk;
mod faults;
mod network;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Once};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use omega_cell::Record;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::checks::History;
use self::clients::{Client, REGISTERS, entries_of};
use self::cluster::{Cluster, Flaw};
pub use self::network::Channel;
use self::network::address;

const WORKERS: usize = 4;
const WATCHERS: usize = 2;
/// How much simulated time recovery may take. It is enough to notice a dead connection twice, and to hold a few
/// elections.
const RECOVERY: Duration = Duration::from_secs(15);
/// How much simulated time the cell's time may take to become right, once all wall clocks are right.
const CLOCK_RECOVERY: Duration = Duration::from_secs(30);
const MIN_RUNS: u64 = 4;
const MAX_RUNS: u64 = 60;
/// The runs must meet each of these situations, or they prove too little.
const SITUATIONS: [&str; 6] = [
    "a lost message",
    "a new leader",
    "a crash that loses writes",
    "a snapshot",
    "a resend of what was committed",
    "a damaged folder",
];

thread_local! {
    /// The panics of this run. tokio would swallow the panic of a task that nobody waits for.
    static PANICS: RefCell<Vec<String>> = RefCell::default();
}

struct Run {
    cluster: Cluster,
    history: Arc<Mutex<History>>,
    rng: Rng,
    fault_log: Vec<String>,
}

struct Report {
    broken: BTreeMap<&'static str, String>,
    seen: BTreeSet<&'static str>,
    calls: usize,
    fault_log: Vec<String>,
}

impl Run {
    fn client(&mut self) -> Client {
        Client::new(&self.cluster, &self.history, self.rng.fork())
    }

    async fn in_time<T>(&self, what: &'static str, work: impl Future<Output = T>) -> Option<T> {
        timeout(RECOVERY, work).await.inspect_err(|_| self.history.lock().stuck.push(what)).ok()
    }

    /// Creates a register in a session of its own, which works even if an earlier write has been lost.
    async fn create(&mut self, register: usize) {
        let mut client = self.client();
        self.in_time("creating a register", client.create(register)).await;
    }

    async fn await_the_right_time(&self) {
        let is_right =
            || self.cluster.times().iter().all(|time| time.is_some_and(|it| self.cluster.clocks.is_right(it)));
        let wait = async {
            while !is_right() {
                sleep(Duration::from_millis(100)).await;
            }
        };
        if timeout(CLOCK_RECOVERY, wait).await.is_err() {
            self.history.lock().wrong_times.push(format!("the members' times stay at {:?}", self.cluster.times()));
        }
    }

    async fn examine_members(&mut self) {
        let mut client = self.client();
        let journals = join_all((1..=self.cluster.size).map(|member| client.journal(member)));
        let journals = self.in_time("reading the journals", journals).await.unwrap_or_default();
        let hashes = self.in_time("hashing", client.hashes()).await.unwrap_or_default();
        let mut history = self.history.lock();
        let is_wrong = |record: &&Record| !self.cluster.clocks.accounts_for(record.stamp.time());
        history
            .wrong_times
            .extend(journals.iter().flatten().find(is_wrong).map(|record| format!("{:?}", record.stamp)));
        (history.journals, history.hashes) = (journals.iter().map(|journal| entries_of(journal)).collect(), hashes);
        history.unnoticed_damage = self.cluster.unnoticed_damage.clone();
    }
}

fn simulate(seed: u64, size: u64, flaw: Option<Flaw>, script: impl AsyncFnOnce(&mut Run)) -> Report {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            _ = PANICS.try_with(|panics| panics.borrow_mut().push(panic.to_string()));
            earlier(panic);
        }));
    });
    // The folder is declared first, so that it outlives the databases that the runtime's tasks hold.
    let root = cluster::scratch_folder();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    PANICS.take();
    runtime.block_on(async {
        let mut rng = Rng::with_seed(seed);
        let cluster = Cluster::start(root.path().into(), size, flaw, rng.fork()).await;
        let mut run = Run { cluster, history: Arc::default(), rng, fault_log: Vec::new() };
        script(&mut run).await;
        run.examine_members().await;
        let mut history = run.history.lock();
        history.failures = [PANICS.take(), run.cluster.failures.lock().clone()].concat();
        let seen = run.cluster.network.seen.lock().clone();
        Report { broken: history.broken_promises(), seen, calls: history.calls.len(), fault_log: run.fault_log }
    })
}

async fn work_through_faults(run: &mut Run) {
    for register in 0..REGISTERS {
        run.create(register).await;
    }
    let (stop, watches) = (CancellationToken::new(), [(); WATCHERS].map(|()| Arc::default()));
    let workers = [(); WORKERS].map(|()| tokio::spawn(run.client().work(stop.clone())));
    for seen in &watches {
        tokio::spawn(run.client().watch(Arc::clone(seen)));
    }
    let fault_rng = run.rng.fork();
    for member in 1..=run.cluster.size {
        tokio::spawn(run.client().keep_reading(member));
    }
    run.fault_log = faults::inflict_all(&mut run.cluster, fault_rng).await;
    run.cluster.heal().await;
    stop.cancel();
    if run.cluster.clocks.has_had_wrong_majority() {
        // After a restart of all members, writes may wait for the clocks to settle.
        run.await_the_right_time().await;
    }
    tokio::join!(run.in_time("a write", join_all(workers)), run.await_the_right_time());
    let last_change = run.history.lock().changes().pop();
    let catch_up = async {
        while watches.iter().any(|seen| seen.lock().last() < last_change.as_ref()) {
            sleep(Duration::from_millis(20)).await;
        }
    };
    run.in_time("a watch", catch_up).await;
    run.history.lock().watches = watches.iter().map(|seen| seen.lock().clone()).collect();
}

fn random_run(seed: u64, flaw: Option<Flaw>) -> Report {
    simulate(seed, if seed.is_multiple_of(2) { 3 } else { 5 }, flaw, work_through_faults)
}

fn chosen_seeds() -> Option<Range<u64>> {
    let range = std::env::var("SIMULATION_SEEDS").ok()?;
    let bounds = range.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    Some(bounds.expect("SIMULATION_SEEDS is a range, like 0..1000"))
}

#[test]
fn every_promise_holds_through_faults() {
    let (chosen, mut failed, mut seen) = (chosen_seeds(), Vec::new(), BTreeSet::new());
    for seed in chosen.clone().unwrap_or(0..MAX_RUNS) {
        // The seed is printed first, so that it is in the output even after a panic.
        print!("seed {seed}: ");
        let report = random_run(seed, None);
        println!("{} calls, {:?}", report.calls, report.seen);
        if !report.broken.is_empty() {
            report.fault_log.iter().for_each(|fault| println!("  {fault}"));
            report.broken.iter().for_each(|(promise, problem)| println!("  BROKEN {promise}: {problem}"));
            failed.push(format!("SIMULATION_SEEDS={seed}..{}", seed + 1));
        }
        seen.extend(report.seen);
        if chosen.is_none() && seed + 1 >= MIN_RUNS && seen == SITUATIONS.into() {
            break;
        }
    }
    assert!(failed.is_empty(), "promises were broken with {}", failed.join(", "));
    assert!(chosen.is_some() || seen == SITUATIONS.into(), "the runs are too tame: they met only {seen:?}");
}

#[test]
fn acknowledging_before_the_sync_is_caught() {
    let loses = |seed| {
        let broken = random_run(seed, Some(Flaw::AcknowledgesBeforeTheSync)).broken;
        println!("seed {seed} breaks {:?}", broken.keys());
        broken.contains_key("no_acknowledged_write_is_lost")
    };
    // It takes a majority that crashes at once, which the earlier seeds lack.
    assert!((4..MAX_RUNS).any(loses));
}

/// The followers commit a write that the leader has not synced. The leader restarts without that write, before any
/// election.
async fn restart_the_leader_without_its_tail(run: &mut Run) {
    run.create(0).await;
    sleep(Duration::from_millis(500)).await;
    let leader = run.cluster.leader().unwrap();
    run.cluster.stall_disk(leader, true);
    run.create(1).await;
    // The crash keeps 0% of the unsynced writes.
    run.cluster.crash(leader, 0);
    run.cluster.start_member(leader).await;
    for register in [2, 3] {
        run.create(register).await;
    }
}

#[test]
fn a_restarted_leader_does_not_reuse_log_ids() {
    let shipped = simulate(0, 3, None, restart_the_leader_without_its_tail);
    assert!(shipped.seen.contains("a crash that loses writes"));
    assert_eq!(shipped.broken, BTreeMap::new());

    let flawed = simulate(0, 3, Some(Flaw::RestartedLeaderResumesItsTerm), restart_the_leader_without_its_tail);
    assert!(flawed.broken.contains_key("no_acknowledged_write_is_lost"), "{:?}", flawed.broken);
}

/// The followers' answers to two writes reach the leader only after they have elected another, which has written.
async fn delay_the_answers_to_a_leader(run: &mut Run) {
    run.create(0).await;
    sleep(Duration::from_millis(500)).await;
    let leader = run.cluster.leader().unwrap();
    run.cluster.network.cuts.lock().extend((1..=3).map(|follower| (follower, leader)));
    let mut writes = Vec::new();
    for register in [1, 2] {
        let mut client = run.client().asking_first(leader);
        writes.push(tokio::spawn(async move { client.create(register).await }));
        sleep(Duration::from_millis(20)).await;
    }
    run.in_time("a write", join_all(writes)).await;
    run.create(3).await;
    let readers = [(); 4].map(|()| run.client());
    let reads = readers.map(|reader| tokio::spawn(async move { drop(reader.read(&address(leader), 3).await) }));
    sleep(Duration::from_millis(20)).await;
    run.cluster.heal().await;
    join_all(reads).await;
}

#[test]
fn late_answers_do_not_let_a_deposed_leader_serve_a_read() {
    // About one run in ten has the answers arrive in the order that matters.
    for seed in 0..30 {
        assert_eq!(simulate(seed, 3, None, delay_the_answers_to_a_leader).broken, BTreeMap::new(), "seed {seed}");
    }
}

#[test]
fn a_leader_pauses_between_calls_to_a_dead_member() {
    let report = simulate(0, 3, None, async |run| {
        run.create(0).await;
        let follower = run.cluster.leader().unwrap() % 3 + 1;
        run.cluster.crash(follower, 0);
        run.create(1).await;
        sleep(Duration::from_secs(3)).await;
        // Ten heartbeats a second, and five tries to send the entry.
        let calls = *run.cluster.network.refused_calls.lock();
        assert!((10..100).contains(&calls), "{calls} calls in three seconds");
        run.cluster.heal().await;
    });
    assert_eq!(report.broken, BTreeMap::new());
}

#[test]
fn one_wrong_clock_does_not_move_the_time_through_failovers_and_restarts() {
    let report = simulate(0, 3, None, async |run| {
        run.create(0).await;
        let leader = run.cluster.leader().unwrap();
        run.cluster.clocks.shift([leader], 30);
        sleep(Duration::from_secs(12)).await;
        run.create(1).await;

        (1..=3).for_each(|member| run.cluster.crash(member, 100));
        for member in [leader, leader % 3 + 1] {
            run.cluster.start_member(member).await;
        }
        run.create(2).await;
        run.cluster.hand_over(run.cluster.leader().unwrap()).await;
        run.create(3).await;
        run.cluster.start_all().await;
        run.await_the_right_time().await;
    });
    assert_eq!(report.broken, BTreeMap::new());
}

#[test]
fn the_time_steps_to_a_clock_that_lasts_and_back_and_no_history_is_trimmed() {
    for days in [30, -30] {
        let report = simulate(0, 3, None, async |run| {
            run.create(0).await;
            let is_right = |run: &Run| run.cluster.times().iter().flatten().all(|it| run.cluster.clocks.is_right(*it));
            run.cluster.clocks.shift(1..=3, days);
            sleep(Duration::from_secs(9)).await;
            assert!(is_right(run), "the time stepped too early");
            sleep(Duration::from_secs(6)).await;
            assert!(!is_right(run), "the time did not step");
            run.create(1).await;
            run.cluster.heal().await;
            run.await_the_right_time().await;
            run.create(2).await;
        });
        assert_eq!(report.broken, BTreeMap::new());
    }
}

#[test]
fn after_a_long_stop_the_first_write_has_the_right_time() {
    let report = simulate(0, 3, None, async |run| {
        run.create(0).await;
        (1..=3).for_each(|member| run.cluster.crash(member, 100));
        run.cluster.clocks.shift(1..=3, 30);
        run.cluster.start_all().await;
        run.create(1).await;
        let journal = run.client().journal(1).await;
        let gap = journal.last().unwrap().stamp.time().since(journal[0].stamp.time());
        assert_eq!((journal.len(), gap.as_secs() / (24 * 3600)), (3, 30), "a step lies between the two writes");
        // The journal is trimmed meanwhile.
        sleep(Duration::from_secs(3)).await;
    });
    assert_eq!(report.broken, BTreeMap::new());
}
