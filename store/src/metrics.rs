//! The store's Prometheus metrics. They are global to the process, which has only one store outside of tests.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Weak};

use foldhash::HashSet;
use omega_cell::{Name, Outcome, Record, Revision};
use parking_lot::Mutex;
use prometheus::{Gauge, Histogram, IntCounter, IntCounterVec, IntGauge};

/// Schedulers beyond this many are counted together, under a name that no scheduler can have.
const MAX_SCHEDULER_LABELS: usize = 64;
const OTHER_SCHEDULERS: &str = "(other)";

pub struct Metrics {
    pub commit_seconds: Histogram,
    pub fsync_seconds: Histogram,
    pub queue_depth: IntGauge,
    pub watchers: IntGauge,
    pub watch_lag: IntGauge,
    pub has_leader: IntGauge,
    pub is_leader: IntGauge,
    pub term: IntGauge,
    pub revision: IntGauge,
    pub size: IntGauge,
    pub size_limit: IntGauge,
    pub journal_bytes: IntGauge,
    pub clock_skew: Gauge,
    pub clock_steps: IntCounter,
    transactions: IntCounter,
    commits: IntCounterVec,
    conflicts: IntCounterVec,
    schedulers: Mutex<HashSet<Name>>,
}

pub static METRICS: LazyLock<Metrics> =
    LazyLock::new(|| register().expect("the metrics are valid, and registered once"));

fn register() -> prometheus::Result<Metrics> {
    let name = |name: &str| format!("omega_store_{name}");
    let gauge = |short: &str, help: &str| prometheus::register_int_gauge!(name(short), help);
    let counters =
        |short: &str, help: &str, labels: &[&str]| prometheus::register_int_counter_vec!(name(short), help, labels);
    let seconds = |short: &str, help: &str| {
        prometheus::register_histogram!(name(short), help, prometheus::exponential_buckets(0.000_125, 2.0, 18)?)
    };
    Ok(Metrics {
        commit_seconds: seconds("commit_seconds", "From the leader's taking a transaction on to its verdicts.")?,
        fsync_seconds: seconds("fsync_seconds", "One sync of the Raft log.")?,
        queue_depth: gauge("queue_depth", "Transactions that the leader has taken on and not yet judged.")?,
        watchers: gauge("watchers", "Open watches of the whole cell.")?,
        watch_lag: gauge("watch_lag_revisions", "How far the slowest of those watches is behind the last change.")?,
        has_leader: gauge("has_leader", "1 if this member is in touch with a leader, or is one.")?,
        is_leader: gauge("is_leader", "1 if this member leads.")?,
        term: gauge("term", "The Raft term, which rises with each election.")?,
        revision: gauge("revision", "The last revision that this member has applied.")?,
        size: gauge("cell_bytes", "What all objects count against the size limit.")?,
        size_limit: gauge("cell_limit_bytes", "The size limit.")?,
        journal_bytes: gauge("journal_bytes", "This member's journal, uncompressed.")?,
        clock_skew: prometheus::register_gauge!(
            name("clock_skew_seconds"),
            "This machine's clock, less the cell's time."
        )?,
        clock_steps: prometheus::register_int_counter!(
            name("clock_steps_total"),
            "Steps of the cell's time that this member made as the leader."
        )?,
        transactions: prometheus::register_int_counter!(name("transactions_total"), "Transactions applied.")?,
        commits: counters("commits_total", "Schedulers' groups that were committed.", &["scheduler"])?,
        conflicts: counters("conflicts_total", "Schedulers' groups that were refused.", &["scheduler", "rule"])?,
        schedulers: Mutex::default(),
    })
}

/// Whether this process's store can serve.
pub fn has_leader() -> bool {
    METRICS.has_leader.get() == 1
}

impl Metrics {
    pub fn count(&self, record: &Record) {
        self.transactions.inc();
        if record.decisions().next().is_none() {
            return;
        }
        let scheduler = label(&mut self.schedulers.lock(), &record.stamp.author().name);
        let committed = record.decisions().filter(|outcome| outcome.refusal().is_none());
        self.commits.with_label_values(&[scheduler]).inc_by(committed.count() as u64);
        for refusal in record.decisions().filter_map(Outcome::refusal) {
            self.conflicts.with_label_values(&[scheduler, refusal.rule().as_str()]).inc();
        }
    }
}

/// Returns the label for a name: the name itself, or a shared label once `known` is full.
pub fn label<'a>(known: &mut HashSet<Name>, scheduler: &'a Name) -> &'a str {
    if known.len() < MAX_SCHEDULER_LABELS {
        known.insert(scheduler.clone());
    }
    if known.contains(scheduler) { scheduler } else { OTHER_SCHEDULERS }
}

/// Adds one to a gauge until it is dropped.
pub struct Counted(&'static IntGauge);

impl Counted {
    pub fn new(gauge: &'static IntGauge) -> Counted {
        gauge.inc();
        Counted(gauge)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// The revision up to which each open watch has been served. A stalled watch runs no code, so its lag must be measured
/// from outside.
#[derive(Default)]
pub struct Cursors(Mutex<Vec<Weak<AtomicU64>>>);

impl Cursors {
    pub fn add(&self, revision: Revision) -> Arc<AtomicU64> {
        let cursor = Arc::new(AtomicU64::new(revision.0));
        self.0.lock().push(Arc::downgrade(&cursor));
        cursor
    }

    /// Forgets the watches that have ended. Returns how many are left, and how far the slowest is behind.
    pub fn count_and_lag(&self, last_change: Revision) -> (usize, u64) {
        let mut cursors = self.0.lock();
        cursors.retain(|cursor| cursor.strong_count() > 0);
        let oldest = cursors.iter().filter_map(Weak::upgrade).map(|cursor| cursor.load(Relaxed)).min();
        (cursors.len(), oldest.map_or(0, |oldest| last_change.0.saturating_sub(oldest)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedulers_past_the_bound_share_a_label() {
        let (mut known, names) = (HashSet::default(), Vec::from_iter((0..100).map(|it| Name::from(format!("s{it}")))));
        let labels: Vec<&str> = names.iter().chain(&names[..1]).map(|name| label(&mut known, name)).collect();
        assert_eq!((labels[63], labels[64], labels[100]), ("s63", OTHER_SCHEDULERS, "s0"));
    }

    #[test]
    fn the_slowest_open_watch_sets_the_lag() {
        let cursors = Cursors::default();
        let (slow, _quick) = (cursors.add(Revision(3)), cursors.add(Revision(12)));
        assert_eq!(cursors.count_and_lag(Revision(10)), (2, 7));
        drop(slow);
        assert_eq!(cursors.count_and_lag(Revision(10)), (1, 0));
    }
}
