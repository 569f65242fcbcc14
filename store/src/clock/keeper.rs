//! Compares the members' clocks, passes the cell's time from member to member, and steps it.
//!
//! Invariant: no log entry with a time from before a step follows that step, since it would undo a step back.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use omega_cell::{Revision, Space, Timestamp, format_time};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::sleep;

use super::majority::{Agreement, majority_clock};
use super::{Clock, Offset};
use crate::StoreError;
use crate::command::{Batch, Command};
use crate::consensus::Consensus;
use crate::format::peer::{Answer, Clocks, Question};
use crate::metrics::METRICS;
use crate::replica::Replica;

const ROUND_INTERVAL: Duration = Duration::from_secs(1);
/// The interval between rounds while this member does not know the cell's time.
const SHORT_ROUND_INTERVAL: Duration = Duration::from_millis(200);
/// How long a member has to report its clocks. A reading is wrong by at most half of this.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(500);
/// A leader that does not know the time, and hears from no majority, holds commits back for this many rounds at most.
const MAX_ROUNDS_BEFORE_A_COMMIT: usize = 3;
/// If no member has measured how long the cell was stopped, and the wall clocks say that it was at most this long, they
/// are believed at once, without a step.
const LONGEST_GAP_WITHOUT_A_STEP: Duration = Duration::from_secs(60);

/// Keeps this member's copy of the cell's time, by reading all voters' clocks in rounds.
pub struct Timekeeper {
    consensus: Arc<Consensus>,
    replica: Arc<Replica>,
    /// Held while the time is stepped, and from the moment that an entry gets its time until it is in Raft's queue.
    rounds: Mutex<Rounds>,
}

/// The state that is kept from one round of readings to the next.
#[derive(Default)]
pub struct Rounds {
    agreement: Agreement,
    is_skewed: bool,
    /// Whether the leader waits for the clocks to be steady before it starts the time.
    is_waiting_to_start: bool,
}

/// One member's clocks.
struct Reading {
    member: u64,
    wall: Offset,
    /// The revision of the last step and the cell's time, if that member knows the time.
    cell: Option<(Revision, Offset)>,
}

impl Reading {
    fn new(member: u64, clocks: Clocks, monotonic: Duration) -> Reading {
        let offset = |micros| Offset::new(Duration::from_micros(micros), monotonic);
        let cell = clocks.cell.map(|(step, micros)| (Revision(step), offset(micros)));
        Reading { member, wall: offset(clocks.wall_micros), cell }
    }
}

impl Timekeeper {
    pub fn new(consensus: Arc<Consensus>, replica: Arc<Replica>) -> Arc<Timekeeper> {
        Arc::new(Timekeeper { consensus, replica, rounds: Mutex::default() })
    }

    fn clock(&self) -> &Clock {
        &self.replica.clock
    }

    /// Runs rounds of readings. It never returns.
    pub async fn run(&self) -> StoreError {
        loop {
            let readings = self.read_clocks().await;
            self.conclude_round(&mut *self.rounds.lock().await, &readings).await;
            sleep(if self.clock().known_time().is_some() { ROUND_INTERVAL } else { SHORT_ROUND_INTERVAL }).await;
        }
    }

    /// Establishes the cell's time, if this member leads and does not know it yet.
    pub async fn start(&self) {
        drop(self.time_for_entry().await);
    }

    /// Returns the time for a log entry. No step is made while the guard is held.
    pub async fn time_for_entry(&self) -> (Timestamp, MutexGuard<'_, Rounds>) {
        let mut rounds = self.rounds.lock().await;
        let mut failed_rounds = 0;
        // A member that has not applied all of its log may have missed a step.
        while self.consensus.has_taken_over() {
            if let Some(time) = self.clock().known_time() {
                return (time, rounds);
            }
            if failed_rounds == MAX_ROUNDS_BEFORE_A_COMMIT {
                break;
            }
            self.conclude_round(&mut rounds, &self.read_clocks().await).await;
            if rounds.is_waiting_to_start {
                sleep(SHORT_ROUND_INTERVAL).await;
            } else {
                failed_rounds += 1;
            }
        }
        // An entry with time zero takes the time of the entry before it.
        (Timestamp(0), rounds)
    }

    /// Reads this member's clocks, and those of the other voters that answer in time.
    async fn read_clocks(&self) -> Vec<Reading> {
        let (clock, peers, membership) = (self.clock(), &self.consensus.peers, self.consensus.membership());
        let read = async |member: u64| {
            if member == peers.own_id {
                return Some(Reading::new(member, clock.report(), clock.monotonic()));
            }
            let (address, asked) = (&membership.get_node(&member)?.addr, clock.monotonic());
            let answer = peers.ask(member, address, &Question::Clocks, ANSWER_TIMEOUT).await;
            // A process that was paused finds an old answer waiting, and its timeout does not fire.
            let round_trip = clock.monotonic().saturating_sub(asked);
            match answer {
                Ok(Answer::Clocks(clocks)) if round_trip <= ANSWER_TIMEOUT => {
                    Some(Reading::new(member, clocks, asked + round_trip / 2))
                }
                _ => None,
            }
        };
        let voters: Vec<u64> = membership.voter_ids().collect();
        join_all(voters.into_iter().map(read)).await.into_iter().flatten().collect()
    }

    async fn conclude_round(&self, rounds: &mut Rounds, readings: &[Reading]) {
        self.learn_from_others(readings);
        let (clock, state) = (self.clock(), self.clock().state());
        let cell = state.known_offset().unwrap_or_else(|| state.offset_of_last_time(clock.monotonic()));
        let walls = readings.iter().map(|reading| reading.wall).collect();
        let majority = majority_clock(cell, walls, self.consensus.membership().voter_ids().count());
        clock.state.lock().majority = majority;
        let is_steady = majority.is_some_and(|majority| rounds.agreement.observe(majority, clock.monotonic()));
        let was_waiting = std::mem::take(&mut rounds.is_waiting_to_start);
        if self.consensus.has_taken_over() {
            if state.known_offset().is_none() {
                rounds.is_waiting_to_start = self.start_after_a_stop(cell, majority, is_steady).await;
                if rounds.is_waiting_to_start && !was_waiting {
                    tracing::info!(
                        "the cell seems to have been stopped for long; waiting 10 s for the clocks to settle"
                    );
                }
            } else if let Some(majority) = majority.filter(|majority| is_steady && !majority.is_near(cell)) {
                self.step(cell, majority).await;
            }
        }
        self.report_skew(rounds);
    }

    /// A follower takes the cell's time from its leader. A leader that does not know it takes it from any member.
    fn learn_from_others(&self, readings: &[Reading]) {
        let (own_id, leader) = (self.consensus.peers.own_id, self.consensus.metrics(|metrics| metrics.current_leader));
        let state = self.clock().state();
        let is_source = |member: u64| match leader {
            Some(leader) if leader == own_id => state.known_offset().is_none(),
            leader => leader == Some(member),
        };
        let mut times = readings.iter().filter(|reading| is_source(reading.member)).filter_map(|reading| reading.cell);
        if let Some((step, offset)) = times.find(|(step, _)| *step >= state.last_step) {
            self.clock().set(offset, step);
        }
    }

    /// Starts the cell's time when no member that answers knows it, as after a reboot. Returns whether the start has to
    /// wait.
    ///
    /// A long stop looks the same as a clock that is ahead, so commits wait until the clock is steady. Continuing from
    /// the old time meanwhile would be worse: the later step would count against the deadline of everything that began
    /// before the step.
    async fn start_after_a_stop(&self, last: Offset, majority: Option<Offset>, is_steady: bool) -> bool {
        let clock = self.clock();
        let (is_new, has_first_rules) = {
            let cell = &self.replica.machine.read().cell;
            (cell.revision() == Revision(0), cell.rules_version() == 1)
        };
        // Members that know only version 1 of the rules do not answer, and a new cell has no time to continue from.
        let own = || (is_new || has_first_rules).then(|| Offset::new(clock.wall(), clock.monotonic()));
        let Some(target) = majority.or_else(own) else { return false };
        let is_long = target > last && target.distance(last) > LONGEST_GAP_WITHOUT_A_STEP;
        if !is_long || is_new || has_first_rules {
            clock.set(target.max(last), clock.state().last_step);
        } else if is_steady {
            self.step(last, target).await;
        } else {
            return true;
        }
        false
    }

    async fn step(&self, from: Offset, to: Offset) {
        let clock = self.clock();
        let [old_time, new_time] = [from, to].map(|offset| Timestamp(0) + offset.time_at(clock.monotonic()));
        let group = self.replica.machine.read().cell.step_clock(old_time, new_time);
        let Some(group) = group else {
            // Under version 1 of the rules the time can only go forwards, and does so with the next transaction.
            clock.set(from.max(to), clock.state().last_step);
            return;
        };
        // The step ignores the limits on space, so that a full disk cannot keep the time wrong.
        let batch =
            Batch { time: new_time, space: Space::UNLIMITED, commands: [Command::of_store(group.into())].into() };
        if self.consensus.raft.client_write(batch).await.is_ok() {
            clock.set(to, clock.state().last_step);
            METRICS.clock_steps.inc();
            tracing::info!("the cell's time steps from {} to {}", format_time(old_time), format_time(new_time));
        }
    }

    fn report_skew(&self, rounds: &mut Rounds) {
        let clock = self.clock();
        let Some(cell) = clock.state().known_offset() else { return };
        let wall = Offset::new(clock.wall(), clock.monotonic());
        METRICS.clock_skew.set(wall.seconds_ahead_of(cell));
        let is_skewed = !wall.is_near(cell);
        match (std::mem::replace(&mut rounds.is_skewed, is_skewed), is_skewed) {
            (false, true) => tracing::warn!(
                "clock skew: this machine's clock is {:.0} s {} the cell's time; check the clocks of all members",
                wall.seconds_ahead_of(cell).abs(),
                if wall > cell { "ahead of" } else { "behind" }
            ),
            (true, false) => tracing::info!("this machine's clock agrees with the cell's time again"),
            _ => {}
        }
    }
}
