//! Three or five members on a paused clock, with a network and disks that fail. `docs/faults.md` says more.
//!
//! `SIMULATION_SEEDS=0..1000` runs other seeds than the usual few.

mod checks;
mod clients;
mod cluster;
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
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::checks::History;
use self::clients::{Client, REGISTERS};
use self::cluster::{Cluster, Flaw};
pub use self::network::Channel;

const WORKERS: usize = 4;
const WATCHERS: usize = 2;
/// In simulated time: enough to notice a dead connection, twice, and to hold a few elections.
const RECOVERY: Duration = Duration::from_secs(15);
const MIN_RUNS: u64 = 4;
const MAX_RUNS: u64 = 60;
/// Runs that never meet one of these prove too little.
const SITUATIONS: [&str; 5] =
    ["a lost message", "a new leader", "a crash that loses writes", "a snapshot", "a resend of what was committed"];

thread_local! {
    /// tokio would swallow the panic of a task that nobody waits for.
    static PANICS: RefCell<Vec<String>> = RefCell::default();
}

struct Run {
    cluster: Cluster,
    history: Arc<Mutex<History>>,
    dice: Rng,
    story: Vec<String>,
}

struct Report {
    broken: BTreeMap<&'static str, String>,
    seen: BTreeSet<&'static str>,
    calls: usize,
    story: Vec<String>,
}

impl Run {
    fn client(&mut self) -> Client {
        Client::new(&self.cluster, &self.history, self.dice.fork())
    }

    async fn in_time<T>(&self, what: &'static str, work: impl Future<Output = T>) -> Option<T> {
        timeout(RECOVERY, work).await.inspect_err(|_| self.history.lock().stuck.push(what)).ok()
    }

    /// In a session of its own, which goes on even if an earlier write has been lost.
    async fn create(&mut self, register: usize) {
        let mut client = self.client();
        self.in_time("creating a register", client.create(register)).await;
    }

    async fn examine_members(&mut self) {
        let mut client = self.client();
        let journals = join_all((1..=self.cluster.size).map(|member| client.journal(member)));
        let journals = self.in_time("reading the journals", journals).await.unwrap_or_default();
        let hashes = self.in_time("hashing", client.hashes()).await.unwrap_or_default();
        let mut history = self.history.lock();
        (history.journals, history.hashes) = (journals, hashes);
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
    // Declared first, so that it outlives the databases that the runtime's tasks hold.
    let root = cluster::scratch_folder();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    PANICS.take();
    runtime.block_on(async {
        let mut dice = Rng::with_seed(seed);
        let cluster = Cluster::start(root.path().into(), size, flaw, dice.fork()).await;
        let mut run = Run { cluster, history: Arc::default(), dice, story: Vec::new() };
        script(&mut run).await;
        run.examine_members().await;
        let mut history = run.history.lock();
        history.failures = [PANICS.take(), run.cluster.failures.lock().clone()].concat();
        let seen = run.cluster.network.seen.lock().clone();
        Report { broken: history.broken_promises(), seen, calls: history.calls.len(), story: run.story }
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
    run.story = faults::inflict_all(&mut run.cluster, run.dice.fork()).await;
    run.cluster.heal().await;
    stop.cancel();
    run.in_time("a write", join_all(workers)).await;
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
        // First, so that even a panic leaves it in the output.
        print!("seed {seed}: ");
        let report = random_run(seed, None);
        println!("{} calls, {:?}", report.calls, report.seen);
        if !report.broken.is_empty() {
            report.story.iter().for_each(|fault| println!("  {fault}"));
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

/// The followers commit a write that the leader has not synced. It comes back without it, before any election.
async fn restart_the_leader_without_its_tail(run: &mut Run) {
    run.create(0).await;
    sleep(Duration::from_millis(500)).await;
    let leader = run.cluster.leader().unwrap();
    run.cluster.stall_disk(leader, true);
    run.create(1).await;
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
