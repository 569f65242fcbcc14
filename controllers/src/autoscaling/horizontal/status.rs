//! A HorizontalPodAutoscaler's status, and when a change of it is worth a write.

use std::time::Duration;

use omega_api::autoscaling::horizontal::{Horizontal, Metric};
use omega_api::model::Condition;
use omega_core::{Timestamp, format_time, parse_time};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{PERIOD, RESCALED, SETTLING};
use crate::workload::correct_time;

/// This many scale events are kept for people to read. More are kept only while a policy's period or a window covers
/// them.
const SCALES_KEPT: usize = 10;
const MAX_SCALES: usize = 256;
/// The least time between writes for a change of usage, which moves all the time and must not fill the log.
const REFRESH: Duration = Duration::from_secs(60);
const REFRESH_PERCENT: u64 = 10;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_replicas: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub desired_replicas: Option<u64>,
    pub current_metrics: Vec<Value>,
    #[serde(rename = "currentCPUUtilizationPercentage", skip_serializing_if = "Option::is_none")]
    pub current_cpu_utilization: Option<u64>,
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_scale_time: Option<String>,
    /// The last scale event is apart from the earlier ones, so that the journal shows it as a few changed fields.
    #[serde(skip_serializing_if = "Option::is_none")]
    last_scale: Option<Scale>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    previous_scales: Vec<Scale>,
}

/// One change of the count, and the measurement behind it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Scale {
    pub time: String,
    pub from: u64,
    pub to: u64,
    pub because: String,
}

impl Scale {
    pub fn age(&self, now: Timestamp) -> Duration {
        parse_time(&self.time).map_or(Duration::MAX, |time| now.since(time))
    }
}

impl Status {
    /// Returns the start of the next status, which keeps only the record of scale events.
    pub fn carried_over(&self, observed_generation: u64) -> Status {
        let Status { last_scale_time, last_scale, previous_scales, .. } = self.clone();
        Status { observed_generation, last_scale_time, last_scale, previous_scales, ..Status::default() }
    }

    /// Changes the times of scale events that lie in the future to now. Returns whether there were any.
    pub fn correct_times(&mut self, now: Timestamp) -> bool {
        let scales = self.last_scale.iter_mut().chain(&mut self.previous_scales).map(|scale| &mut scale.time);
        scales.chain(&mut self.last_scale_time).map(|time| correct_time(time, now)).filter(|it| *it).count() > 0
    }

    /// Returns the scale events, newest first.
    pub fn scales(&self) -> Vec<Scale> {
        self.last_scale.iter().chain(&self.previous_scales).cloned().collect()
    }

    pub fn is_settling(&self, now: Timestamp) -> bool {
        self.last_scale.as_ref().is_some_and(|scale| scale.age(now) < SETTLING)
    }

    pub fn record(&mut self, spec: &Horizontal, (from, to): (u64, u64), because: String, now: Timestamp) {
        let periods = spec.up.policies.iter().chain(&spec.down.policies).map(|policy| policy.period);
        let reach = periods.fold(spec.down.window, Duration::max);
        let kept = self.scales().into_iter().enumerate().filter(|(at, it)| at + 1 < SCALES_KEPT || it.age(now) < reach);
        self.previous_scales = kept.map(|(_, scale)| scale).take(MAX_SCALES).collect();
        self.last_scale = Some(Scale { time: format_time(now), from, to, because });
        self.last_scale_time = Some(format_time(now));
        (self.current_replicas, self.desired_replicas) = (Some(to), Some(to));
    }

    /// Whether to replace `old`, which was written `age` ago, although nothing is scaled.
    pub fn is_worth_writing(&self, old: &Status, metrics: &[Metric], age: Duration) -> bool {
        let (ours, theirs) = (json!(self), json!(old));
        let has_moved = |metric: &Metric| match (metric.level_in(&ours), metric.level_in(&theirs)) {
            (Some(new), Some(old)) => {
                new.abs_diff(old) > old.max(metric.goal.amount()).saturating_mul(REFRESH_PERCENT) / 100
            }
            (new, old) => new != old,
        };
        // These are the truth values of the first two conditions, which say whether the autoscaler works at all.
        let holding = |status: &Status| Vec::from_iter(status.conditions.iter().take(2).map(|it| it.is_true()));
        let shows_former_pods = old.conditions.iter().any(|condition| condition.reason == RESCALED);
        // Two controllers that disagree would otherwise answer each other's writes without a pause.
        self.observed_generation != old.observed_generation
            || (age >= PERIOD && shows_former_pods)
            || (age >= PERIOD && (self.current_replicas != old.current_replicas || holding(self) != holding(old)))
            || (age >= REFRESH && (self.conditions != old.conditions || metrics.iter().any(has_moved)))
    }
}
