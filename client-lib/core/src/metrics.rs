//! The Prometheus metrics of a client's process. Their labels are the program's own names and the rules, so they are few.

use std::sync::LazyLock;
use std::time::Duration;

use omega_cell::{Timestamp, Verdict};
use prometheus::core::Collector;
use prometheus::{GaugeVec, Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec};

pub(crate) struct Metrics {
    pub(crate) commit_seconds: Histogram,
    lost_watches: IntGauge,
    round_seconds: HistogramVec,
    deciding_since: GaugeVec,
    commits: IntCounterVec,
    conflicts: IntCounterVec,
    repeated_refusals: IntCounterVec,
    panics: IntCounterVec,
    queue_depth: IntGaugeVec,
    stalled: IntGaugeVec,
    is_active: IntGaugeVec,
    revision: IntGaugeVec,
}

pub(crate) static METRICS: LazyLock<Metrics> =
    LazyLock::new(|| register().expect("the metrics are valid, and registered once"));

fn register() -> prometheus::Result<Metrics> {
    let name = |name: &str| format!("omega_client_{name}");
    let buckets = || prometheus::exponential_buckets(0.000_125, 2.0, 18);
    let gauges = |short: &str, help: &str| prometheus::register_int_gauge_vec!(name(short), help, &["part"]);
    let counters =
        |short: &str, help: &str, labels: &[&str]| prometheus::register_int_counter_vec!(name(short), help, labels);
    let (commit, round) = ("From submitting a transaction to its verdicts.", "One round of deciding.");
    let deciding = "When the running round began, plus the time that its scheduler allows for a round, or 0.";
    Ok(Metrics {
        commit_seconds: prometheus::register_histogram!(name("commit_seconds"), commit, buckets()?)?,
        lost_watches: prometheus::register_int_gauge!(name("lost_watches"), "Watches that wait for the store.")?,
        round_seconds: prometheus::register_histogram_vec!(name("round_seconds"), round, &["part"], buckets()?)?,
        deciding_since: prometheus::register_gauge_vec!(name("round_start_time_seconds"), deciding, &["part"])?,
        commits: counters("commits_total", "Groups that the store committed.", &["part"])?,
        conflicts: counters("conflicts_total", "Groups that the store refused.", &["part", "rule"])?,
        repeated_refusals: counters(
            "repeated_refusals_total",
            "Attempts that met a refusal which is not a lost race, whether or not they were sent.",
            &["author"],
        )?,
        panics: counters("panics_total", "Panics of a controller or a scheduler that were contained.", &["author"])?,
        stalled: gauges("stalled", "Objects, or classes of waiting pods, for which a refusal or a panic repeats.")?,
        queue_depth: gauges(
            "queue_depth",
            "A scheduler's waiting pods, or the objects that controllers have to look at.",
        )?,
        is_active: gauges("is_active", "1 if it is at work, and 0 if it stands by or is paused.")?,
        revision: gauges("revision", "The revision that its copy of the cell shows.")?,
    })
}

impl Metrics {
    pub(crate) fn has_lost_the_store(&self) -> bool {
        self.lost_watches.get() > 0
    }

    /// Returns when the oldest round that is running began.
    pub(crate) fn deciding_since(&self) -> Option<Timestamp> {
        let families = self.deciding_since.collect();
        let starts = families.iter().flat_map(|family| family.get_metric()).map(|it| it.get_gauge().get_value());
        starts.filter(|start| *start > 0.0).map(|start| Timestamp((start * 1000.0) as u64)).min()
    }
}

/// A guard that exists for as long as a watch waits for the store.
pub(crate) struct Outage(());

impl Outage {
    pub(crate) fn begin() -> Outage {
        METRICS.lost_watches.inc();
        Outage(())
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        METRICS.lost_watches.dec();
    }
}

/// The state of an engine between two rounds, for its metrics.
pub(crate) struct Load {
    pub(crate) queued: usize,
    pub(crate) stalled: usize,
    pub(crate) is_active: bool,
    pub(crate) revision: omega_cell::Revision,
}

/// The counters of one controller or scheduler.
#[derive(Clone)]
pub(crate) struct AuthorMetrics {
    pub(crate) repeated_refusals: IntCounter,
    pub(crate) panics: IntCounter,
}

impl AuthorMetrics {
    pub(crate) fn new(author: &str) -> AuthorMetrics {
        AuthorMetrics {
            repeated_refusals: METRICS.repeated_refusals.with_label_values(&[author]),
            panics: METRICS.panics.with_label_values(&[author]),
        }
    }
}

/// The metrics of one scheduler, or of the controllers.
pub(crate) struct PartMetrics {
    part: String,
    round_seconds: Histogram,
    deciding_since: prometheus::Gauge,
    commits: IntCounter,
    queue_depth: IntGauge,
    stalled: IntGauge,
    is_active: IntGauge,
    revision: IntGauge,
}

impl PartMetrics {
    pub(crate) fn new(part: &str) -> PartMetrics {
        let all = &*METRICS;
        PartMetrics {
            part: part.into(),
            round_seconds: all.round_seconds.with_label_values(&[part]),
            deciding_since: all.deciding_since.with_label_values(&[part]),
            commits: all.commits.with_label_values(&[part]),
            queue_depth: all.queue_depth.with_label_values(&[part]),
            stalled: all.stalled.with_label_values(&[part]),
            is_active: all.is_active.with_label_values(&[part]),
            revision: all.revision.with_label_values(&[part]),
        }
    }

    pub(crate) fn begin_step(&self, now: Timestamp) {
        self.deciding_since.set(now.0 as f64 / 1000.0);
    }

    /// Records the end of a step. `round` is its duration, or `None` if there was nothing to decide.
    pub(crate) fn end_step(&self, round: Option<Duration>, load: &Load) {
        self.deciding_since.set(0.0);
        if let Some(duration) = round {
            self.round_seconds.observe(duration.as_secs_f64());
        }
        self.queue_depth.set(load.queued as i64);
        self.stalled.set(load.stalled as i64);
        self.is_active.set(load.is_active.into());
        self.revision.set(load.revision.0 as i64);
    }

    pub(crate) fn count(&self, verdicts: &[Verdict]) {
        self.commits.inc_by(verdicts.iter().filter(|verdict| verdict.is_ok()).count() as u64);
        for refusal in verdicts.iter().filter_map(|verdict| verdict.as_ref().err()) {
            METRICS.conflicts.with_label_values(&[self.part.as_str(), refusal.rule().as_str()]).inc();
        }
    }
}
