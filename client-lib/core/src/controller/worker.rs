//! Runs one controller: makes its passes, gathers them into transactions, and acts on the verdicts.
//!
//! Invariant: a controller has at most one transaction in flight, and makes no pass until the mirror shows its
//! outcome. That only saves wasted work; the guards on each group are what keep it right.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;
use omega_api::workload::is_orphaning;
use omega_cell::{
    Author, CellState, Group, Name, Object, Operation, Refusal, Revision, Role, Stamp, Timestamp, Transaction, Uid,
    Verdict,
};

use super::conditions::{self, Condition};
use super::pass::{FirstSeen, MAX_PASS_OPERATIONS, Pass, PassHistory, status_write};
use super::retry::Retry;
use super::supervised::Supervised;
use super::throttled::Throttled;
use super::trial;
use super::work_queue::WorkQueue;
use crate::metrics::AuthorMetrics;
use crate::samples::Samples;
use crate::{Controller, Error, Receipt, Result};

/// A transaction takes no further pass once it is this large.
const MAX_ROUND_OPERATIONS: usize = 4096;
const MAX_ROUND_BYTES: usize = 4 << 20;
/// Passes that write nothing take time too, in which the other controllers wait.
const MAX_ROUND_PASSES: usize = 4096;
const MAX_ROUND_TIME: Duration = Duration::from_millis(20);
/// In a busy namespace, room under a quota comes free all the time. Refused objects are retried at most this often.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);
/// An object that makes fewer children than it wants gets another pass after this long, even if nothing has woken it.
const LIMITED_INTERVAL: Duration = Duration::from_secs(30);

pub(super) struct Worker {
    pub(super) author: Author,
    pub(super) controller: Supervised,
    pub(super) queue: WorkQueue,
    metrics: AuthorMetrics,
    usage_period: Option<Duration>,
    retries: BTreeMap<Uid, Retry>,
    /// How many of the retries have a condition to show.
    stalled: usize,
    throttled: Throttled,
    /// What [`Pass::happened_at`] remembers, for the objects that have asked it about a time in the future.
    first_seen: HashMap<Uid, FirstSeen>,
    /// The namespaces in which a quota may allow more than when their objects were refused.
    relaxed: BTreeSet<Name>,
    next_recheck: Timestamp,
    /// The limit on the groups of one transaction. It falls when a transaction is too much for the store, and rises
    /// again while transactions go through.
    max_groups: usize,
    in_flight: Option<SentTransaction>,
}

/// A transaction that has been sent, and whose outcome the mirror does not show yet.
struct SentTransaction {
    /// What each group of the transaction writes.
    writes: Vec<Write>,
    answer: Option<Result<Receipt>>,
}

#[derive(Clone, Copy)]
enum Write {
    /// A pass, with the number of operations that the controller asked for.
    Pass { object: Uid, operations: usize },
    /// A write of only the runtime's own condition.
    Report,
}

/// What a round of passes reads besides the cell.
#[derive(Clone, Copy)]
struct Context<'a> {
    samples: &'a Samples,
    now: Timestamp,
}

impl Worker {
    pub(super) fn new(controller: Box<dyn Controller>) -> Result<Worker> {
        let author = Author::new(Role::Controller, controller.name());
        author.check()?;
        let metrics = AuthorMetrics::new(&author.name);
        let mut controller = Supervised::new(controller, metrics.clone());
        Ok(Worker {
            author,
            usage_period: controller.usage_period(),
            controller,
            queue: WorkQueue::default(),
            metrics,
            retries: BTreeMap::new(),
            stalled: 0,
            throttled: Throttled::default(),
            first_seen: HashMap::default(),
            relaxed: BTreeSet::new(),
            next_recheck: Timestamp(0),
            max_groups: MAX_ROUND_PASSES,
            in_flight: None,
        })
    }

    pub(super) fn queue_all(&mut self, cell: &CellState) {
        for object in cell.objects() {
            if self.controller.handles(object) {
                self.queue.push(object.uid());
            }
        }
    }

    /// Gives every object a pass, in which it sets its alarm anew, after the clock has been set back.
    pub(super) fn start_over(&mut self, cell: &CellState) {
        self.retries.values_mut().for_each(Retry::end_delays);
        self.queue_what_is_due(cell, Timestamp(u64::MAX));
        self.next_recheck = Timestamp(0);
        self.queue_all(cell);
    }

    /// Drops all state about an object that is gone, or that the controller no longer handles.
    pub(super) fn forget(&mut self, object: Uid) {
        self.queue.set_alarm(object, None);
        self.take_retry(object);
        self.first_seen.remove(&object);
    }

    fn take_retry(&mut self, object: Uid) -> Option<Retry> {
        self.retries.remove(&object).inspect(|retry| self.stalled -= usize::from(retry.condition.is_some()))
    }

    /// Records that a quota or a LimitRange of the namespace may allow more now.
    pub(super) fn note_limits_relaxed(&mut self, namespace: &Name, is_urgent: bool) {
        if self.retries.is_empty() {
            return;
        }
        self.relaxed.insert(namespace.clone());
        if is_urgent {
            self.next_recheck = Timestamp(0);
        }
    }

    pub(super) fn answer(&mut self, answer: Result<Receipt>) {
        if let Some(in_flight) = &mut self.in_flight {
            in_flight.answer = Some(answer);
        }
    }

    /// Stops waiting for the revision that the answer names, since it may never come after a restore.
    pub(super) fn forget_revisions(&mut self) {
        if let Some(SentTransaction { answer: Some(Ok(receipt)), .. }) = &mut self.in_flight {
            // Every mirror has reached revision 0, so the wait is over.
            receipt.visible_at = Revision(0);
        }
    }

    pub(super) fn reads_usage(&self) -> bool {
        self.usage_period.is_some()
    }

    pub(super) fn awaits_usage(&self, samples: &Samples, now: Timestamp) -> bool {
        !self.queue.is_empty() && self.usage_period.is_some_and(|period| samples.are_stale(period, now))
    }

    pub(super) fn has_work(&self, samples: &Samples, now: Timestamp) -> bool {
        self.in_flight.is_none() && !self.queue.is_empty() && !self.awaits_usage(samples, now)
    }

    pub(super) fn queued(&self) -> usize {
        self.queue.len() + self.throttled.len()
    }

    pub(super) fn stalled(&self) -> usize {
        self.stalled
    }

    pub(super) fn wake_at(&self) -> Option<Timestamp> {
        let recheck = (!self.relaxed.is_empty()).then_some(self.next_recheck);
        let times = [self.queue.next_alarm(), self.throttled.next_release(), recheck];
        times.into_iter().flatten().min().filter(|_| self.in_flight.is_none())
    }

    /// Makes a round of passes. The cell is changed only for trials, and is left as it was. A trial checks a pass
    /// against the rules on the mirror, before the pass is sent.
    pub(super) fn step(
        &mut self,
        cell: &mut CellState,
        samples: &Samples,
        now: Timestamp,
        stopwatch: &dyn Fn() -> Duration,
    ) -> Option<Transaction> {
        self.handle_answer(cell, now);
        if self.in_flight.is_some() {
            return None;
        }
        self.queue_what_is_due(cell, now);
        self.usage_period = self.controller.usage_period();
        if self.awaits_usage(samples, now) {
            return None;
        }
        let (mut writes, mut groups) = (Vec::new(), Vec::new());
        let (mut operations, mut bytes, deadline) = (0, 0, stopwatch() + MAX_ROUND_TIME);
        for passes in 0..MAX_ROUND_PASSES {
            let is_full =
                operations >= MAX_ROUND_OPERATIONS || bytes >= MAX_ROUND_BYTES || groups.len() >= self.max_groups;
            if is_full || (passes > 0 && stopwatch() > deadline) {
                break;
            }
            let Some(object) = self.queue.pop(cell) else { break };
            let Some((write, group)) = self.process(cell, object, Context { samples, now }) else { continue };
            operations += group.operations.len();
            bytes += group.operations.iter().map(Operation::bytes).sum::<usize>();
            writes.push(write);
            groups.push(group);
        }
        if groups.is_empty() {
            return None;
        }
        self.in_flight = Some(SentTransaction { writes, answer: None });
        Some(Transaction::new(cell.revision(), groups))
    }

    fn queue_what_is_due(&mut self, cell: &CellState, now: Timestamp) {
        self.queue.queue_due_alarms(now);
        self.throttled.release(now).into_iter().for_each(|object| self.queue.push(object));
        if self.relaxed.is_empty() || now < self.next_recheck {
            return;
        }
        let relaxed = std::mem::take(&mut self.relaxed);
        self.next_recheck = now + RECHECK_INTERVAL;
        for (uid, _) in self.retries.iter().filter(|(_, retry)| retry.needs_trial) {
            if cell.object(*uid).is_some_and(|object| relaxed.contains(&object.key().namespace)) {
                self.queue.push(*uid);
            }
        }
    }

    /// Returns what to write for one object, if anything.
    fn process(&mut self, cell: &mut CellState, uid: Uid, context: Context) -> Option<(Write, Group)> {
        let has_waited = self.throttled.take_released(uid);
        let object = &cell.object(uid)?.clone();
        if !self.controller.handles(object) {
            self.forget(uid);
            return self.report(object, None);
        }
        if let Some(until) = self.retries.get(&uid).and_then(|retry| retry.paused_until(object, context.now)) {
            self.queue.wake_by(uid, until);
            return self.report_stall(cell, object, context.now);
        }
        if self.throttled.covers(object) {
            return self.park(cell, object, context);
        }
        if is_orphaning(object) && !object.is_being_emptied() {
            return self.process_orphaning(cell, object, context);
        }
        // The condition stays through a pass that had to wait, since the next one will probably wait too.
        let throttled =
            (has_waited && conditions::shows_throttling(object, &self.author.name)).then(Condition::throttled);
        match self.plan(cell, object, throttled.as_ref(), context) {
            Ok(Some((operations, group))) => Some((Write::Pass { object: uid, operations }, group)),
            Ok(None) => {
                self.succeed(uid);
                None
            }
            Err(condition) => {
                self.stall(object, condition, context.now);
                self.report_stall(cell, object, context.now)
            }
        }
    }

    /// Reconciles an owner that is orphaning its children, and so must not adopt or replace them. A pass may only
    /// delete the owner, as the garbage collector's does. Any other pass is dropped, and a condition reports that.
    fn process_orphaning(&mut self, cell: &mut CellState, object: &Object, context: Context) -> Option<(Write, Group)> {
        let deletes_it = |it: &Operation| matches!(it, Operation::Delete { uid, .. } if *uid == object.uid());
        match self.plan(cell, object, None, context).transpose()? {
            // The 1 is the number of operations that the controller asked for.
            Ok((1, group)) if group.operations.iter().any(deletes_it) => {
                Some((Write::Pass { object: object.uid(), operations: 1 }, group))
            }
            _ => self.report(object, Some(&Condition::orphaning())),
        }
    }

    /// Puts the object off until its namespace may write again, and says so on a workload that has work to do.
    fn park(&mut self, cell: &mut CellState, object: &Object, context: Context) -> Option<(Write, Group)> {
        let may_report = self.throttled.park(object)
            && !object.is_pod()
            && !conditions::shows_throttling(object, &self.author.name)
            && self.throttled.allow_report(object);
        let has_work = may_report && matches!(self.plan(cell, object, None, context), Ok(Some(_)));
        has_work.then(|| self.report(object, Some(&Condition::throttled()))).flatten()
    }

    /// Returns the group of a pass, or the condition that says why none can be sent.
    fn plan(
        &mut self,
        cell: &mut CellState,
        object: &Object,
        condition: Option<&Condition>,
        context: Context,
    ) -> Result<Option<(usize, Group)>, Condition> {
        let uid = object.uid();
        let needs_trial = self.retries.get(&uid).is_some_and(|retry| retry.needs_trial);
        let planned = self.pass(cell, object, None, condition, context)?;
        if !needs_trial {
            return Ok(planned);
        }
        let stamp = self.trial_stamp(cell, context.now);
        let Some(refused) = planned.as_ref().and_then(|(_, group)| trial::try_on(cell, group, &stamp).err()) else {
            self.retries.entry(uid).or_default().needs_trial = false;
            return Ok(planned);
        };
        self.metrics.repeated_refusals.inc();
        let Some(allowed) = refused.allowed_creations else { return Err(refused.condition()) };

        // A controller that asks which creation would be refused can still make those before it.
        let planned = self.pass(cell, object, Some((allowed, refused.refusal)), condition, context)?;
        if let Some((_, group)) = &planned {
            trial::try_on(cell, group, &stamp).map_err(|refused| refused.condition())?;
        }
        self.queue.wake_by(uid, context.now + LIMITED_INTERVAL);
        Ok(planned)
    }

    /// Calls the controller. Returns its group with the number of operations that it asked for.
    fn pass(
        &mut self,
        cell: &CellState,
        object: &Object,
        refused_creation: Option<(usize, Refusal)>,
        condition: Option<&Condition>,
        Context { samples, now }: Context,
    ) -> Result<Option<(usize, Group)>, Condition> {
        let uid = object.uid();
        let max_operations = self.retries.get(&uid).map_or(MAX_PASS_OPERATIONS, Retry::max_operations);
        let first_seen = self.first_seen.remove(&uid).unwrap_or_default();
        let history = PassHistory { max_operations, refused_creation, first_seen };
        let mut pass = Pass::new(cell, object, now, samples, self.usage_period, history);
        let reconciled = self.controller.reconcile(&mut pass);
        let first_seen = pass.take_first_seen();
        if !first_seen.is_empty() {
            self.first_seen.insert(uid, first_seen);
        }
        if let Err(message) = reconciled {
            self.pause(object, now);
            return Err(Condition::panicked(&message));
        }
        if let Some(retry) = self.retries.get_mut(&uid).filter(|_| !pass.is_full()) {
            retry.lift_limit();
        }
        let operations = pass.operation_count();
        let (group, wake_at) = pass.finish(&self.author.name, condition.filter(|_| operations > 0));
        // A time that has passed would make the controller spin.
        self.queue.set_alarm(uid, wake_at.map(|time| time.max(now + Duration::from_millis(1))));
        Ok(group.map(|group| (operations, group)))
    }

    fn trial_stamp(&self, cell: &CellState, now: Timestamp) -> Stamp {
        Stamp::new(cell.revision().next(), now, self.author.clone())
    }

    fn succeed(&mut self, object: Uid) {
        if let Some(retry) = self.take_retry(object).and_then(Retry::after_success) {
            self.retries.insert(object, retry);
        }
    }

    /// Gives the object no pass for a while, whatever wakes it, unless it is edited.
    fn pause(&mut self, object: &Object, now: Timestamp) {
        let retry = self.retries.entry(object.uid()).or_default();
        let until = retry.fail(now);
        retry.pause(object, until);
    }

    /// Records why the object makes no progress, and when to try again.
    fn stall(&mut self, object: &Object, condition: Condition, now: Timestamp) {
        let retry = self.retries.entry(object.uid()).or_default();
        let again = retry.paused_until(object, now).unwrap_or_else(|| retry.fail(now));
        self.queue.wake_by(object.uid(), again);
        if retry.condition.as_ref().is_none_or(|known| known.reason != condition.reason) {
            tracing::warn!(author = %self.author, object = %object.key(), "{}", condition.message);
        }
        self.stalled += usize::from(retry.condition.replace(condition).is_none());
    }

    /// Returns the write that makes `condition` this controller's report on the object, unless it is that already.
    fn report(&self, object: &Object, condition: Option<&Condition>) -> Option<(Write, Group)> {
        let status = conditions::with_reports(object.status().clone(), object, &self.author.name, condition);
        (status != *object.status()).then(|| (Write::Report, status_write(object, status)))
    }

    fn report_stall(&mut self, cell: &mut CellState, object: &Object, now: Timestamp) -> Option<(Write, Group)> {
        let (write, group) = self.report(object, self.retries.get(&object.uid())?.condition.as_ref())?;
        if let Err(later) = self.retries.get_mut(&object.uid())?.allow_report(now) {
            self.queue.wake_by(object.uid(), later);
            return None;
        }
        let stamp = self.trial_stamp(cell, now);
        trial::try_on(cell, &group, &stamp).is_ok().then_some((write, group))
    }

    /// Acts on the answer to the transaction in flight, once the mirror shows its outcome.
    fn handle_answer(&mut self, cell: &CellState, now: Timestamp) {
        let is_visible = |in_flight: &mut SentTransaction| match &in_flight.answer {
            Some(Ok(receipt)) => receipt.visible_at <= cell.revision(),
            Some(Err(_)) => true,
            None => false,
        };
        match self.in_flight.take_if(is_visible) {
            Some(SentTransaction { writes, answer: Some(Ok(receipt)) }) => {
                for (namespace, wait) in receipt.throttled {
                    self.throttled.hold_back(namespace, now + wait);
                }
                self.take_verdicts(cell, &writes, &receipt.verdicts, now);
            }
            Some(SentTransaction { writes, answer: Some(Err(error)) }) => self.take_error(cell, &writes, &error, now),
            _ => {}
        }
    }

    fn take_verdicts(&mut self, cell: &CellState, writes: &[Write], verdicts: &[Verdict], now: Timestamp) {
        // If the store ran out of steps of work, the next transaction gets only as many groups as came before that
        // point. After a full transaction that went through, the limit grows by a quarter: 100 becomes 125.
        let out_of_steps_at = verdicts.iter().position(|it| it.as_ref().is_err_and(Refusal::is_out_of_steps));
        if let Some(index) = out_of_steps_at {
            self.max_groups = index.max(1);
        } else if writes.len() == self.max_groups {
            self.max_groups = MAX_ROUND_PASSES.min(self.max_groups + self.max_groups.div_ceil(4));
        }
        for (index, (write, verdict)) in writes.iter().zip(verdicts).enumerate() {
            let Write::Pass { object: uid, operations } = *write else { continue };
            let Some(object) = cell.object(uid) else { continue };
            match verdict {
                Ok(_) => {
                    self.succeed(uid);
                    self.queue.push(uid);
                }
                // The first group had all the steps of a transaction to itself.
                Err(refusal) if refusal.is_out_of_steps() && index == 0 => self.split(object, operations, refusal, now),
                // At the head of the next transaction, the group will show whether it is too large by itself.
                Err(_) if out_of_steps_at == Some(index) => self.queue.push_front(uid),
                Err(refusal) if refusal.is_out_of_steps() => self.queue.push(uid),
                Err(refusal) => self.take_refusal(object, refusal, now),
            }
        }
    }

    fn take_refusal(&mut self, object: &Object, refusal: &Refusal, now: Timestamp) {
        let retry = self.retries.entry(object.uid()).or_default();
        if retry.is_repeated(refusal) {
            self.give_up_for_now(object, refusal, now);
        } else {
            self.queue.set_alarm(object.uid(), Some(retry.lose_race(now)));
        }
    }

    /// Handles an error for the transaction as a whole, which got no verdicts.
    fn take_error(&mut self, cell: &CellState, writes: &[Write], error: &Error, now: Timestamp) {
        tracing::warn!(author = %self.author, %error, "trying again");
        // One group can get the whole transaction rejected. Halving the transactions finds it, and lets the others
        // through.
        let must_split = !error.is_transient() && writes.len() > 1;
        if must_split {
            self.max_groups = writes.len() / 2;
        }
        for write in writes {
            let Write::Pass { object: uid, operations } = *write else { continue };
            let Some(object) = cell.object(uid) else { continue };
            match error {
                _ if must_split => self.queue.push(uid),
                _ if error.is_transient() => {
                    let again = self.retries.entry(uid).or_default().fail(now);
                    self.queue.set_alarm(uid, Some(again));
                }
                Error::Invalid(_) => self.split(object, operations, error, now),
                _ => self.give_up_for_now(object, error, now),
            }
        }
    }

    /// Halves the object's passes, after a pass of this many `operations` exceeded a transaction's limit by itself.
    fn split(&mut self, object: &Object, operations: usize, why: impl std::fmt::Display, now: Timestamp) {
        if self.retries.entry(object.uid()).or_default().halve(operations) {
            self.queue.push_front(object.uid());
        } else {
            self.give_up_for_now(object, why, now);
        }
    }

    /// Pauses an object whose passes the store refuses for a reason that the mirror does not show, since each attempt
    /// costs a write.
    fn give_up_for_now(&mut self, object: &Object, why: impl std::fmt::Display, now: Timestamp) {
        self.metrics.repeated_refusals.inc();
        self.pause(object, now);
        self.stall(object, Condition::refused(why), now);
        self.queue.push(object.uid());
    }
}
