//! What the runtime remembers of an object whose last pass did not go through, and when it tries again.

use std::time::Duration;

use omega_cell::{Object, Refusal, Revision, Rule, Timestamp};

use super::conditions::Condition;
use super::pass::MAX_PASS_OPERATIONS;
use crate::retry::Backoff;

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(30) };
/// The size below which a pass is not split. No operation takes more than a quarter of a transaction's steps, so a
/// status write and this many operations always fit.
const MIN_PASS_OPERATIONS: usize = 3;

#[derive(Default)]
pub(super) struct Retry {
    /// How many attempts in a row have failed.
    failures: u32,
    last_refusal: Option<Refusal>,
    /// Whether its passes are tried on the mirror before they are sent.
    pub(super) needs_trial: bool,
    /// The limit on a pass's operations, while its passes have to be smaller than usual.
    max_operations: Option<usize>,
    /// The condition to report on the object.
    pub(super) condition: Option<Condition>,
    /// The object gets no pass before this time, as long as its spec is still at this revision.
    pause: Option<(Timestamp, Revision)>,
    reports: u32,
    next_report: Timestamp,
}

impl Retry {
    /// Counts a failure, and returns when to try again.
    pub(super) fn fail(&mut self, now: Timestamp) -> Timestamp {
        let delay = BACKOFF.delay(self.failures);
        self.failures = self.failures.saturating_add(1);
        now + delay
    }

    /// Records a refusal by the store, and returns whether it repeats the previous one.
    pub(super) fn is_repeated(&mut self, refusal: &Refusal) -> bool {
        self.needs_trial = true;
        let is_full = |refusal: &Refusal| refusal.rule() == Rule::Full;
        let last = self.last_refusal.replace(refusal.clone());
        last.is_some_and(|last| last == *refusal || (is_full(&last) && is_full(refusal)))
    }

    /// Counts a refusal that may be a lost race, and returns when to try again. After the first, that is at once.
    pub(super) fn lose_race(&mut self, now: Timestamp) -> Timestamp {
        let is_first = self.failures == 0;
        let later = self.fail(now);
        if is_first { now } else { later }
    }

    pub(super) fn pause(&mut self, object: &Object, until: Timestamp) {
        self.pause = Some((until, object.spec_stamp().revision()));
    }

    pub(super) fn paused_until(&self, object: &Object, now: Timestamp) -> Option<Timestamp> {
        let (until, spec) = self.pause?;
        (now < until && spec == object.spec_stamp().revision()).then_some(until)
    }

    /// Ends the pause and the delay of reports, whose times mean nothing once the clock has been set back.
    pub(super) fn end_delays(&mut self) {
        self.pause = None;
        self.next_report = Timestamp(0);
    }

    pub(super) fn max_operations(&self) -> usize {
        self.max_operations.unwrap_or(MAX_PASS_OPERATIONS)
    }

    /// Makes the next pass half as large as one of `operations`. Returns `false` if it cannot be smaller.
    pub(super) fn halve(&mut self, operations: usize) -> bool {
        self.max_operations = Some((operations / 2).max(MIN_PASS_OPERATIONS));
        operations > MIN_PASS_OPERATIONS
    }

    /// Allows passes of the usual size again, once the work that needed small ones is done.
    pub(super) fn lift_limit(&mut self) {
        self.max_operations = None;
    }

    /// Allows one write of the condition, or returns the time at which the next is allowed. Another writer of the
    /// status may keep dropping the condition, so these writes back off too.
    pub(super) fn allow_report(&mut self, now: Timestamp) -> Result<(), Timestamp> {
        if now < self.next_report {
            return Err(self.next_report);
        }
        self.next_report = now + BACKOFF.delay(self.reports);
        self.reports = self.reports.saturating_add(1);
        Ok(())
    }

    /// Returns what must still be remembered after a pass has been committed, if anything.
    pub(super) fn after_success(self) -> Option<Retry> {
        let Retry { needs_trial, max_operations, .. } = self;
        (needs_trial || max_operations.is_some()).then(|| Retry { needs_trial, max_operations, ..Retry::default() })
    }
}
