//! The scheduler runtime without its I/O: when to plan, and what to do with the verdicts.
//!
//! Invariant: the cell is the mirror plus the decisions in flight, or, while updates are applied, the mirror alone. So
//! the next round is planned while earlier ones commit, and a decision leaves the overlay only when the mirror shows
//! its outcome.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use omega_cell::{
    Author, CellState, Effect, Group, Key, Object, Operation, Refusal, Round, Stamp, Timestamp, Transaction, Uid,
    Waits, kind, leasing_scheduler,
};
use parking_lot::Mutex;

use super::decide::waiters;
use super::hints::RequeueHints;
use super::in_flight::{Completed, InFlight};
use super::notes::NoteWriter;
use super::partition::NodePartition;
use super::plan::{Decided, RoundInputs};
use super::queue::Queue;
use super::roster::InstanceRole;
use super::round;
use super::stalls::{Cause, Failure, Reporter, Stall, Throttled, min_member};
use super::state::{StateWriter, writes_state};
use crate::engine::{ClockWatch, Engine, Panic, Proposal, panic_message};
use crate::feed::Update;
use crate::metrics::{AuthorMetrics, Load};
use crate::mirror::follow;
use crate::retry::Backoff;
use crate::usage::ContainerUsage;
use crate::{Delta, Receipt, Report, Result, Scheduler, SchedulerOptions};

const MAX_KEPT_CHANGES: usize = 65_536;
/// After this many identical refusals in a row, the cause is not a lost race.
const REPEATS_OF_A_STALL: u32 = 3;
/// The ticket of a write to the lease, whose answer nothing waits for. The tickets of rounds count from 1.
const REPORT_TICKET: u64 = 0;
/// A round may take this long, and a little longer for each decision that it makes. Any further time counts as wasted.
const FREE_ROUND_TIME: Duration = Duration::from_millis(2);
const FREE_TIME_PER_DECISION: Duration = Duration::from_micros(100);
/// Whenever room comes free, a scheduler looks at all its blocked pods, which is slow with a long backlog. After a slow
/// round it therefore rests this many times as long as it has wasted, so that the next round handles many changes at
/// once. A pod that is ready ends the rest.
const REST_FACTOR: u32 = 4;
const LONGEST_REST: Duration = Duration::from_millis(500);
const AFTER_A_PANIC: Backoff = Backoff { first: Duration::from_millis(10), longest: Duration::from_secs(5) };

/// The state of an instance, shared with the task that renews its lease. That task keeps running while a round hangs.
#[derive(Default)]
pub(crate) struct Heartbeat {
    pub(crate) report: Report,
    /// When the running round began, plus the time that the scheduler says a round may take.
    pub(crate) deciding_since: Option<Timestamp>,
}

pub(crate) struct SchedulerCore {
    author: Author,
    scheduler: Box<dyn Scheduler>,
    options: SchedulerOptions,
    /// The key of this instance's lease. An instance without a lease always schedules.
    lease: Option<Key>,
    instance_role: InstanceRole,
    partition: NodePartition,
    cell: CellState,
    /// The undo log of the decisions in flight. It is `None` while they are not applied to `cell`.
    overlay: Option<Vec<Effect>>,
    in_flight: InFlight,
    /// The transactions whose outcomes the mirror has shown since the last round.
    completed: Vec<Completed>,
    queue: Queue,
    hints: RequeueHints,
    throttled: Throttled,
    reporter: Reporter,
    note_writer: NoteWriter,
    /// Whether the scheduler's notes go to the store. Nobody would read them in a simulation.
    pub(crate) writes_notes: bool,
    /// Whether the scheduler has yet to have a round since this instance became active.
    is_new: bool,
    needs_samples: bool,
    metrics: AuthorMetrics,
    clock: ClockWatch,
    wake_at: Option<Timestamp>,
    /// The time up to which the ends of least run times have been noticed.
    run_times_seen_at: Timestamp,
    wakes_on_change: bool,
    /// The changes since the last round. They are kept only while the scheduler wakes on change, and dropped if there
    /// are too many.
    changes: Option<Vec<Delta>>,
    panics_in_a_row: u32,
    backoff_until: Timestamp,
    rests_until: Option<Timestamp>,
    seeds: fastrand::Rng,
    pub(crate) heartbeat: Arc<Mutex<Heartbeat>>,
    /// Whether panics are caught. A test should fail on a panic, but a live cell must go on placing pods.
    pub(crate) survives_panics: bool,
}

impl SchedulerCore {
    pub(crate) fn new(
        author: Author,
        scheduler: Box<dyn Scheduler>,
        options: SchedulerOptions,
        lease: Option<Key>,
        seed: u64,
    ) -> SchedulerCore {
        let mut queue = Queue::default();
        queue.samples.are_polled = true;
        SchedulerCore {
            metrics: AuthorMetrics::new(&author.name),
            author,
            scheduler,
            options,
            lease,
            instance_role: InstanceRole::default(),
            partition: NodePartition::default(),
            cell: CellState::default(),
            overlay: None,
            in_flight: InFlight::default(),
            completed: Vec::new(),
            queue,
            hints: RequeueHints::default(),
            throttled: Throttled::new(),
            reporter: Reporter::default(),
            note_writer: NoteWriter::default(),
            writes_notes: true,
            is_new: true,
            needs_samples: false,
            clock: ClockWatch::default(),
            wake_at: None,
            run_times_seen_at: Timestamp(0),
            wakes_on_change: false,
            changes: None,
            panics_in_a_row: 0,
            backoff_until: Timestamp(0),
            rests_until: None,
            seeds: fastrand::Rng::with_seed(seed),
            heartbeat: Arc::default(),
            survives_panics: false,
        }
    }

    fn undo_overlay(&mut self) {
        if let Some(mut effects) = self.overlay.take() {
            // The 0 is how many effects to keep, so this undoes them all.
            self.cell.undo(&mut effects, 0);
        }
    }

    fn apply_overlay(&mut self, stamp: &Stamp) -> Vec<Effect> {
        let mut effects = Vec::new();
        for group in self.in_flight.groups().filter(|group| !writes_state(group)) {
            // A group is skipped if the mirror already shows it, or has made it illegal.
            if waiters(group).all(|pod| self.cell.object(pod).is_some_and(Object::is_waiting)) {
                drop(self.cell.try_group(group, stamp, &mut effects));
            }
        }
        effects
    }

    fn waits_for_us(&self, object: &Object) -> bool {
        object.is_waiting() && self.author.name == object.template().scheduler()
    }

    /// Queues the pod if it waits for this instance, and otherwise removes it from the queue.
    fn update_queue(&mut self, pod: Uid) {
        match self.cell.pod(pod).filter(|pod| self.waits_for_us(pod) && self.instance_role.covers(pod)) {
            Some(pod) => self.queue.add(&self.cell, &pod),
            None => self.queue.remove(pod),
        }
    }

    fn observe(&mut self, deltas: &[Delta]) {
        let mut scheduler_leases = deltas.iter().filter_map(|delta| leasing_scheduler(delta.object().key())).peekable();
        if let Some(lease) = self.lease.as_ref().filter(|_| scheduler_leases.peek().is_some()) {
            self.partition = NodePartition::of(&self.cell, lease);
        }
        if scheduler_leases.any(|(name, _)| self.author.name == name) {
            self.review_role();
        }
        let is_ours = |delta: &&Delta| {
            delta
                .before
                .as_ref()
                .is_some_and(|it| it.held_node().is_some() && self.author.name == it.template().scheduler())
        };
        self.queue.hold_cooldown.extend(&self.cell, deltas.iter().filter(is_ours));
        // A pod that becomes blocked later needs no hints, since it is judged on a cell that has all these changes.
        let has_blocked = self.queue.idle_classes().iter().any(|classes| !classes.is_empty());
        for delta in deltas {
            self.queue.ended.observe(delta, &self.author.name);
            self.queue.service.observe(delta, &self.author.name);
            self.queue.others.observe(delta, &self.author.name);
            if has_blocked {
                self.hints.observe(&self.cell, delta);
            }
            if [&delta.before, &delta.after].into_iter().flatten().any(|side| self.waits_for_us(side)) {
                self.update_queue(delta.object().uid());
            }
        }
    }

    fn review_role(&mut self) {
        let instance_role = self
            .lease
            .as_ref()
            .map_or(InstanceRole::All, |lease| InstanceRole::of(&self.cell, &self.author.name, lease));
        if instance_role == self.instance_role {
            return;
        }
        match &instance_role {
            InstanceRole::All => tracing::info!(author = %self.author, "this instance is active"),
            InstanceRole::Standby => {
                tracing::info!(author = %self.author, "this instance stands by, since another is active")
            }
            InstanceRole::Share { all, .. } => {
                tracing::info!(author = %self.author, "{} instances share the jobs", all.len())
            }
        }
        // Another instance's state and notes are the ones that count from now on.
        if instance_role == InstanceRole::Standby {
            (self.is_new, self.queue.state, self.note_writer) = (true, StateWriter::default(), NoteWriter::default());
        }
        self.instance_role = instance_role;
        let waiting = self.cell.list(kind::POD).into_iter().filter(|pod| self.waits_for_us(pod));
        waiting.map(Object::uid).collect::<Vec<_>>().into_iter().for_each(|pod| self.update_queue(pod));
        let waiting = self.queue.all().into_iter().filter_map(|pod| self.cell.object(pod));
        self.queue.regroup(&self.cell, waiting);
    }

    /// Handles the transactions whose outcomes the mirror now shows. Their pods that still wait are queued again.
    fn handle_completed(&mut self, now: Timestamp) {
        while let Some(completed) = self.in_flight.pop_completed(self.cell.revision()) {
            self.undo_overlay();
            self.throttled.extend(completed.throttled.iter().map(|(namespace, wait)| (namespace.clone(), now + *wait)));
            self.find_stalls(&completed, now);
            let report = &mut self.heartbeat.lock().report;
            report.store.count(completed.groups().filter_map(|(_, verdict)| Some(verdict?.as_ref().err())));
            for (group, verdict) in completed.groups() {
                for operation in &group.operations {
                    let (pod, node) = match operation {
                        Operation::Place { pod, choice } => (*pod, choice.node()),
                        Operation::Hold { pod, node, .. } => (*pod, *node),
                        _ => continue,
                    };
                    let got = match verdict {
                        Some(Ok(committed)) if group.operations.len() == 1 => {
                            committed.placed.first().map_or(node, |it| it.node)
                        }
                        Some(Ok(_)) => node,
                        // The pod got no node, and no node has the uid 0.
                        _ => Uid(0),
                    };
                    if matches!(verdict, Some(Ok(_))) {
                        report.fallbacks += u64::from(got != node);
                        self.queue.set_starving(pod, false);
                        self.queue.end_stall(pod);
                        self.queue.reopen(pod);
                    } else {
                        report.retries += u64::from(self.queue.lose(pod, now));
                    }
                    if got != node {
                        self.hints.plan_failed(&self.cell, self.cell.object(pod), node);
                    }
                }
            }
            self.completed.push(completed);
        }
    }

    /// Stalls the pods whose refusals would only repeat: they are postponed, and listed in this instance's lease for
    /// `omega why`.
    fn find_stalls(&mut self, completed: &Completed, now: Timestamp) {
        let mut has_steps_left = true;
        for (index, (group, verdict)) in completed.groups().enumerate() {
            let Some((Err(refusal), pod)) = verdict.zip(waiters(group).next()) else { continue };
            let cause = if refusal.is_out_of_steps() {
                // The groups behind the first that ran out of steps of work were not tried at all.
                if std::mem::replace(&mut has_steps_left, false) {
                    self.in_flight.send_alone(pod);
                }
                // Only a transaction's first group had all the steps to itself, so only that one is known to need too
                // many.
                (index == 0).then_some(Cause::TooManySteps)
            } else {
                let is_repeated = self.queue.count_refusal(pod, refusal) >= REPEATS_OF_A_STALL;
                is_repeated.then(|| Cause::Refused(refusal.rule().as_str().into()))
            };
            if let Some(cause) = cause {
                let failure = Failure { pods: waiters(group).collect(), cause, is_from_search: false };
                self.stall(failure, Some(refusal), now, Duration::ZERO);
            }
        }
    }

    /// Stalls the pods of a failed decision that took `duration` to make, together with the rest of their gangs.
    fn stall(&mut self, failure: Failure, refusal: Option<&Refusal>, now: Timestamp, duration: Duration) {
        let waiting = |pod: Uid| self.cell.pod(pod).filter(|pod| pod.is_waiting());
        let mut pods = Vec::from_iter(failure.pods.into_iter().filter_map(waiting));
        let mut seen = BTreeSet::new();
        let gangs = pods.iter().filter_map(|pod| self.cell.gang(pod.class())).filter(|gang| seen.insert(gang.key()));
        let members = Vec::from_iter(gangs.flat_map(|gang| gang.waiting()).filter_map(waiting));
        pods.extend(members);
        let Some(first) = pods.first() else { return };

        self.metrics.repeated_refusals.inc();
        let failures = pods.iter().filter_map(|pod| self.queue.stall_of(pod.uid())).map(|it| it.failures).max();
        if failures.is_none() {
            let refusal = refusal.map(tracing::field::display);
            tracing::warn!(author = %self.author, pod = %first.key(), refusal, "it waits: {}", failure.cause);
        }
        let failures = failures.unwrap_or(0);
        let until = now + duration + Stall::pause(failures, duration);
        let mut classes = BTreeSet::new();
        for pod in pods.iter().filter(|pod| classes.insert(pod.class().id())) {
            let stall = Stall {
                cause: failure.cause.clone(),
                pod: pod.uid(),
                min_member: min_member(&self.cell, pod),
                until,
                failures: failures.saturating_add(1),
            };
            // If only the search for victims failed, the class is not paused, since it may still fit without
            // preempting.
            self.queue.stall(stall, !failure.is_from_search);
        }
    }

    /// Returns the writes that are due to bring this instance's stalls, notes and state up to date.
    fn report(&mut self, now: Timestamp) -> Option<Proposal> {
        self.reporter.wake_at = None;
        let lease = self.lease.as_ref().and_then(|lease| self.cell.get(lease));
        let mut groups =
            Vec::from_iter(lease.and_then(|lease| self.reporter.write(lease, &self.queue, &mut self.throttled, now)));
        if self.load().is_active {
            let (name, notes) = (&self.author.name, (&self.queue.notes, self.queue.note_changes));
            if self.writes_notes {
                groups.extend(self.note_writer.writes(
                    &self.cell,
                    name,
                    notes,
                    |it| self.instance_role.covers(it),
                    now,
                ));
            }
            groups.extend(self.queue.state.write(&self.cell, name, now));
        }
        let transaction = (!groups.is_empty()).then(|| Arc::new(Transaction::new(self.cell.revision(), groups)))?;
        Some(Proposal { ticket: REPORT_TICKET, author: self.author.clone(), transaction })
    }

    /// Ends all waits after the clock has been set back, since the times computed before then mean nothing.
    fn end_waits(&mut self, now: Timestamp) {
        self.queue.end_waits();
        self.throttled.clear();
        (self.reporter, self.note_writer) = (Reporter::default(), NoteWriter::default());
        self.queue.state.due = self.queue.state.due.map(|_| now);
        (self.backoff_until, self.rests_until) = (Timestamp(0), None);
        self.wake_at = self.wake_at.map(|_| now);
    }

    /// Returns when a pod will have had its queue's least run time, if a waiting pod could gain by that.
    fn reclaim_alarm(&self) -> Option<Timestamp> {
        self.cell.next_min_run_time_end(self.run_times_seen_at).filter(|_| self.queue.len() > 0)
    }

    fn may_plan(&self) -> bool {
        self.in_flight.has_room() && self.load().is_active
    }

    fn plan(&mut self, now: Timestamp, stopwatch: &dyn Fn() -> Duration) -> Option<Vec<Proposal>> {
        self.queue.flush_backoff(now);
        let has_changes = self.wakes_on_change && self.changes.as_ref().is_none_or(|changes| !changes.is_empty());
        let is_woken = self.wake_at.is_some_and(|time| time <= now);
        if self.reclaim_alarm().is_some_and(|time| time <= now) {
            self.hints.allow_more_evictions();
        }
        self.run_times_seen_at = now;
        let may_be_our_turn = self.queue.has_withheld && self.hints.could_end_a_turn();
        let must_plan_again =
            self.queue.has_planned() && (is_woken || may_be_our_turn || self.hints.could_change_a_plan());
        if must_plan_again {
            self.queue.reopen_deferred();
        }
        let is_first = std::mem::take(&mut self.is_new);
        let is_due = is_first || has_changes || is_woken || must_plan_again;
        if !is_due && self.queue.open_classes().is_empty() && self.hints.is_empty() {
            return None;
        }
        self.cell.set_time(now);
        let stamp = Stamp::new(self.cell.revision().next(), now, self.author.clone());
        let overlay = self.overlay.take().unwrap_or_else(|| self.apply_overlay(&stamp));
        let overlay = self.overlay.insert(overlay);
        std::mem::take(&mut self.hints).wake(&self.cell, &mut self.queue, &self.author.name, now);
        // A transaction that the store made wait would hold up all those behind it, whatever their namespace.
        for (namespace, until) in self.throttled.iter().filter(|(_, until)| now < **until) {
            self.queue.pause_namespace(namespace, *until);
        }
        if !is_due && self.queue.open_classes().is_empty() {
            return None;
        }

        // A first round without pods uses up no seed, so that the decisions do not depend on whether there was one.
        let seed = if is_first && self.queue.len() == 0 { self.seeds.clone().u64(..) } else { self.seeds.u64(..) };
        let (changes, completed) = (self.changes.take(), std::mem::take(&mut self.completed));
        let inputs = RoundInputs {
            stamp,
            seed,
            is_coarse: self.options.coarse,
            changes: changes.as_deref(),
            completed: &completed,
            partition: self.partition,
        };
        self.heartbeat.lock().deciding_since = Some(now + self.scheduler.round_time());
        let stalls_on_trial = self.queue.stalls_on_trial(now);
        let outcome = round::run(&mut *self.scheduler, &mut self.cell, overlay, &mut self.queue, inputs);
        let mut round = Round::new(seed, now, stopwatch());
        let mut decided = self.record_round(outcome, round);
        if let Some(state) = decided.state.take() {
            self.queue.state.set(&self.cell, &self.author.name, state, now);
            decided.groups.extend(self.queue.state.write(&self.cell, &self.author.name, now));
        }
        decided.put_off.iter().for_each(|pod| self.queue.reopen_after_stall(*pod));
        decided.oversized.into_iter().for_each(|failure| self.stall(failure, None, now, round.duration));
        self.queue.end_outdated_stalls(&stalls_on_trial, now);
        round.waits = self.first_waits(&decided.groups, now);
        // A time that has passed would make the scheduler spin.
        self.wake_at = decided.wake_at.map(|time| time.max(now + Duration::from_millis(1)));
        self.wakes_on_change = decided.wakes_on_change;
        self.needs_samples = self.scheduler.usage_period().is_some_and(|it| self.queue.samples.are_stale(it, now));
        self.changes = decided.wakes_on_change.then(Vec::new);
        Some(self.in_flight.send(&self.author, self.cell.revision(), round, decided.groups))
    }

    /// Returns how long the pods that `groups` try to place for the first time have waited.
    fn first_waits(&mut self, groups: &[Group], now: Timestamp) -> Waits {
        let mut waits = Waits::default();
        for operation in groups.iter().flat_map(|group| &group.operations) {
            if let Operation::Place { pod, .. } = operation
                && let Some(created) = self.queue.note_first_attempt(*pod)
            {
                let waited = now.0.saturating_sub(created.0);
                waits.pods += 1;
                waits.total_millis = waits.total_millis.saturating_add(waited);
                waits.longest_millis = waits.longest_millis.max(waited);
            }
        }
        waits
    }

    /// Adds a round to the instance's report, and returns its decisions. A round that panicked has none.
    fn record_round(&mut self, outcome: Result<Decided, Panic>, round: Round) -> Decided {
        let Heartbeat { report, deciding_since } = &mut *self.heartbeat.lock();
        *deciding_since = None;
        report.rounds += 1;
        report.busy_seconds += round.duration.as_secs_f64();
        let panic = match outcome {
            Ok(decided) => {
                self.panics_in_a_row = 0;
                let mut refusals: Vec<_> = decided.refusals.iter().collect();
                refusals.sort_unstable_by_key(|(pod, _)| **pod);
                // The warning below is logged only when the count gains a digit: at 1, 10, 100 and so on.
                let magnitude = report.planning.conflicts.checked_ilog10();
                report.planning.count(refusals.iter().map(|(_, refusal)| Some(*refusal)));
                if let Some((_, refusal)) =
                    refusals.last().filter(|_| report.planning.conflicts.checked_ilog10() > magnitude)
                {
                    tracing::warn!(
                        author = %self.author,
                        "the rules have refused {} of its choices, such as: {refusal}",
                        report.planning.conflicts
                    );
                }
                return decided;
            }
            Err(panic) if self.survives_panics => panic,
            Err(panic) => std::panic::resume_unwind(panic),
        };
        self.metrics.panics.inc();
        report.panics += 1;
        report.last_panic = Some(panic_message(&panic));
        self.backoff_until = round.time + round.duration + AFTER_A_PANIC.delay(self.panics_in_a_row);
        self.panics_in_a_row = self.panics_in_a_row.saturating_add(1);
        // The round could not renew its requests for a wake-up, so the earlier ones stay.
        Decided { wake_at: self.wake_at, wakes_on_change: self.wakes_on_change, ..Decided::default() }
    }
}

/// Returns how long to rest after a round that took this long to make so many decisions.
fn rest_after(took: Duration, decisions: usize) -> Option<Duration> {
    let wasted = took.checked_sub(FREE_ROUND_TIME + FREE_TIME_PER_DECISION * decisions as u32)?;
    Some(LONGEST_REST.min(wasted * REST_FACTOR))
}

impl Engine for SchedulerCore {
    fn update(&mut self, updates: Vec<Update>) -> Result<()> {
        self.undo_overlay();
        if updates.iter().any(Update::is_everything) {
            self.in_flight.forget_revisions();
        }
        let deltas = follow(&mut self.cell, updates)?;
        self.observe(&deltas);
        let reclassified = self.cell.take_reclassified();
        reclassified.iter().for_each(|pod| self.update_queue(*pod));
        let sides = deltas.iter().flat_map(|delta| [&delta.before, &delta.after]).flatten();
        self.queue.regroup(&self.cell, sides.chain(reclassified.iter().filter_map(|pod| self.cell.object(*pod))));
        self.changes.take_if(|changes| changes.len() + deltas.len() > MAX_KEPT_CHANGES);
        if let Some(changes) = &mut self.changes {
            changes.extend(deltas);
        }
        Ok(())
    }

    fn answer(&mut self, ticket: u64, answer: Result<Receipt>) {
        if let Err(error) = &answer {
            // If the transaction was committed after all, the rules refuse the pod's second placement.
            tracing::warn!(author = %self.author, %error, "a round is planned again");
        }
        self.in_flight.answer(ticket, answer);
    }

    fn step(&mut self, now: Timestamp, stopwatch: &dyn Fn() -> Duration) -> Option<Vec<Proposal>> {
        if self.clock.has_gone_back(now) {
            self.end_waits(now);
        }
        self.handle_completed(now);
        self.queue.ended.set_time(now);
        self.queue.service.set_time(now);
        if self.queue.state.due.is_some() && !self.in_flight.groups().any(writes_state) {
            self.queue.state.confirm(&self.cell, &self.author.name);
        }
        {
            let report = &mut self.heartbeat.lock().report;
            (report.revision, report.waiting) = (self.cell.revision(), self.queue.len() as u64);
            report.is_panicking = self.panics_in_a_row > 0;
        }
        let alarms = [self.wake_at, self.queue.next_wake_time(), self.reclaim_alarm()];
        let has_asked = self.wakes_on_change || alarms.into_iter().flatten().any(|time| time <= now);
        self.rests_until.take_if(|until| *until <= now || has_asked || !self.queue.open_classes().is_empty());
        let mut proposals = None;
        if self.may_plan() && self.backoff_until <= now && self.rests_until.is_none() {
            proposals = self.plan(now, stopwatch);
            let decisions =
                proposals.iter().flatten().map(|it| it.transaction.groups.iter().map(Group::size).sum::<usize>());
            self.rests_until = rest_after(stopwatch(), decisions.sum()).map(|rest| now + stopwatch() + rest);
        }
        if let Some(report) = self.report(now) {
            proposals.get_or_insert_default().push(report);
        }
        proposals
    }

    fn load(&self) -> Load {
        let is_active = self.instance_role != InstanceRole::Standby && !self.cell.is_paused(&self.author.name);
        Load { queued: self.queue.len(), stalled: self.queue.stall_count(), is_active, revision: self.cell.revision() }
    }

    fn wake_at(&self) -> Option<Timestamp> {
        let after_a_panic =
            (self.panics_in_a_row > 0 && !self.queue.open_classes().is_empty()).then_some(self.backoff_until);
        let alarm = self
            .wake_at
            .into_iter()
            .chain(self.queue.next_wake_time())
            .chain(after_a_panic)
            .chain(self.rests_until)
            .chain(self.reclaim_alarm())
            .min();
        let round = alarm.map(|alarm| alarm.max(self.backoff_until)).filter(|_| self.may_plan());
        let writes = [self.note_writer.wake_at, self.queue.state.due].into_iter().flatten();
        round.into_iter().chain(self.reporter.wake_at).chain(writes.filter(|_| self.load().is_active)).min()
    }

    fn round_time(&self) -> Duration {
        self.scheduler.round_time()
    }

    fn wants_usage(&self, _now: Timestamp) -> bool {
        self.needs_samples
    }

    fn set_usage(&mut self, samples: Vec<ContainerUsage>, now: Timestamp) {
        if self.scheduler.usage_period().is_some() {
            self.queue.samples.replace(samples, now);
            (self.needs_samples, self.wake_at) = (false, Some(now));
        }
    }
}

#[test]
fn only_a_round_that_is_slow_for_its_decisions_is_followed_by_a_rest() {
    let rest = |millis, decisions| rest_after(Duration::from_millis(millis), decisions).map(|it| it.as_millis());
    assert_eq!([rest(0, 0), rest(50, 1000), rest(12, 0), rest(60_000, 1)], [None, None, Some(40), Some(500)]);
}
