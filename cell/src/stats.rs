//! How the schedulers fared over a stretch of the journal.
//!
//! Invariant: adding the figures of two stretches gives those of both together, so a store can keep them in parts.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Change, Name, Record, StopReason, Timestamp};

/// What one scheduler did in some time.
///
/// ```
/// use std::time::Duration;
/// use omega_client::Activity;
///
/// let mut activity = Activity::default();
/// (activity.commits, activity.conflicts, activity.busy_micros) = (8, 2, 500_000);
/// assert_eq!((activity.conflict_fraction(), activity.busyness(Duration::from_secs(2))), (0.25, 0.25));
/// assert_eq!(activity.mean_wait(), None);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Activity {
    /// Groups that were committed.
    pub commits: u64,
    /// Groups that were refused.
    pub conflicts: u64,
    /// Pods that were placed.
    pub placements: u64,
    /// Pods that were evicted because they borrowed what another queue is guaranteed.
    pub reclaimed: u64,
    /// The time taken by the rounds that decided anything.
    pub busy_micros: u64,
    /// The pods that the scheduler tried to place for the first time.
    pub first_tries: u64,
    /// The total time that those pods had waited for that attempt.
    pub waited_millis: u64,
    /// The longest time that one of those pods had waited.
    pub longest_wait_millis: u64,
}

pub(crate) fn conflict_fraction(commits: u64, conflicts: u64) -> f64 {
    conflicts as f64 / commits.max(1) as f64
}

impl Activity {
    /// Returns the number of refusals for each commit, as the Omega paper defines it. It can exceed 1.
    pub fn conflict_fraction(&self) -> f64 {
        conflict_fraction(self.commits, self.conflicts)
    }

    /// Returns the part of `period` that it spent deciding. Instances that share the jobs add up, so it can exceed 1.
    pub fn busyness(&self, period: Duration) -> f64 {
        self.busy_micros as f64 / period.as_micros().max(1) as f64
    }

    /// Returns the mean time from a pod's creation to the start of the first round that tried to place it.
    pub fn mean_wait(&self) -> Option<Duration> {
        let micros = (u128::from(self.waited_millis) * 1000).checked_div(self.first_tries.into())?;
        Some(Duration::from_micros(micros.try_into().unwrap_or(u64::MAX)))
    }

    /// Adds `other`. The sums saturate, since schedulers report their own times.
    fn add(&mut self, other: &Activity) {
        for (sum, part) in [
            (&mut self.commits, other.commits),
            (&mut self.conflicts, other.conflicts),
            (&mut self.placements, other.placements),
            (&mut self.reclaimed, other.reclaimed),
            (&mut self.busy_micros, other.busy_micros),
            (&mut self.first_tries, other.first_tries),
            (&mut self.waited_millis, other.waited_millis),
        ] {
            *sum = sum.saturating_add(part);
        }
        self.longest_wait_millis = self.longest_wait_millis.max(other.longest_wait_millis);
    }
}

/// One scheduler's part of [`Stats`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct SchedulerStats {
    /// The scheduler's activity over the whole period.
    pub total: Activity,
    /// Its activity in each step in which it did anything, by the step's start.
    pub steps: BTreeMap<Timestamp, Activity>,
    /// Its refusals by the author that had got there first.
    pub lost_to: BTreeMap<Name, u64>,
    /// Its refusals under each rule.
    pub by_rule: BTreeMap<Name, u64>,
}

/// How the schedulers fared between two times.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Stats {
    /// The time that was asked for, or the journal's start if that is later.
    pub since: Timestamp,
    /// The end of the period.
    pub until: Timestamp,
    /// The length of a step. Steps start at its multiples.
    pub step_seconds: u64,
    /// The number of transactions by all authors.
    pub transactions: u64,
    /// The statistics of each scheduler, by name.
    pub schedulers: BTreeMap<Name, SchedulerStats>,
    /// The schedulers' refusals on the nodes that have the most.
    pub by_node: BTreeMap<Name, u64>,
}

fn raise(counts: &mut BTreeMap<Name, u64>, key: &str, by: u64) {
    match counts.get_mut(key) {
        Some(count) => *count += by,
        None => drop(counts.insert(key.into(), by)),
    }
}

fn raise_all(counts: &mut BTreeMap<Name, u64>, more: &BTreeMap<Name, u64>) {
    more.iter().for_each(|(key, count)| raise(counts, key, *count));
}

fn is_reclaim(change: &Change) -> bool {
    matches!(change, Change::Marks(_, marks) if marks.stop.as_ref().is_some_and(|it| it.reason == StopReason::Reclaimed))
}

fn step_of(time: Timestamp, step_seconds: u64) -> Timestamp {
    Timestamp(time.0 - time.0 % step_seconds.max(1).saturating_mul(1000))
}

impl Stats {
    /// Returns the schedulers' refusals under each rule.
    pub fn by_rule(&self) -> BTreeMap<Name, u64> {
        let mut counts = BTreeMap::new();
        self.schedulers.values().for_each(|scheduler| raise_all(&mut counts, &scheduler.by_rule));
        counts
    }

    /// Returns the time from `since` to `until`.
    pub fn period(&self) -> Duration {
        self.until.since(self.since)
    }
}

#[doc(hidden)]
impl Stats {
    pub fn new(since: Timestamp, until: Timestamp, step_seconds: u64) -> Stats {
        Stats { since, until, step_seconds, ..Stats::default() }
    }

    pub fn count(&mut self, record: &Record) {
        self.transactions += 1;
        if record.decisions().next().is_none() {
            return;
        }
        let scheduler = self.schedulers.entry(record.stamp.author().name.clone()).or_default();
        let mut activity = Activity::default();
        for outcome in record.decisions() {
            let Some(refusal) = outcome.refusal() else {
                let placed = outcome.effects().iter().filter(|it| matches!(it.change, Change::Placement(_, Some(_))));
                activity.commits += 1;
                activity.placements += placed.count() as u64;
                activity.reclaimed += outcome.effects().iter().filter(|it| is_reclaim(&it.change)).count() as u64;
                continue;
            };
            activity.conflicts += 1;
            raise(&mut scheduler.by_rule, refusal.rule().as_str(), 1);
            if let Some(winner) = refusal.winner() {
                raise(&mut scheduler.lost_to, &winner.stamp.author().name, 1);
            }
            if let Some(node) = refusal.node() {
                raise(&mut self.by_node, node, 1);
            }
        }
        if let Some(round) = record.round {
            activity.busy_micros = round.duration.as_micros().try_into().unwrap_or(u64::MAX);
            (activity.first_tries, activity.waited_millis) = (round.waits.pods, round.waits.total_millis);
            activity.longest_wait_millis = round.waits.longest_millis;
        }
        scheduler.total.add(&activity);
        scheduler.steps.entry(step_of(record.stamp.time(), self.step_seconds)).or_default().add(&activity);
    }

    /// Adds the statistics of another period, whose step length must divide this one's.
    pub fn add(&mut self, part: &Stats) {
        self.transactions += part.transactions;
        raise_all(&mut self.by_node, &part.by_node);
        for (name, more) in &part.schedulers {
            let scheduler = self.schedulers.entry(name.clone()).or_default();
            scheduler.total.add(&more.total);
            raise_all(&mut scheduler.lost_to, &more.lost_to);
            raise_all(&mut scheduler.by_rule, &more.by_rule);
            for (time, activity) in &more.steps {
                scheduler.steps.entry(step_of(*time, self.step_seconds)).or_default().add(activity);
            }
        }
    }

    pub fn keep_most_contended(&mut self, nodes: usize) {
        let mut counts = Vec::from_iter(std::mem::take(&mut self.by_node));
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        self.by_node = counts.into_iter().take(nodes).collect();
    }
}
