//! Sets the replicas of a HorizontalPodAutoscaler's target from what its pods use.
//!
//! Invariant: a change of the count and the measurement behind it commit in one group.

mod formula;
mod pace;
mod readings;
mod status;

use std::collections::HashMap;
use std::time::Duration;

use omega_api::autoscaling::horizontal::{Goal, Horizontal};
use omega_api::autoscaling::{HORIZONTAL, check_authority, target_of};
use omega_api::kinds::{self, DEPLOYMENT};
use omega_api::model::{Condition, ReplicatedSpec};
use omega_api::text::counted;
use omega_core::{CellState, Controller, Delta, Draft, Object, Pass, Uid};
use serde_json::json;

use self::formula::{Proposal, Tolerance};
use self::pace::{Window, limit_rate};
use self::status::Status;
use super::targets::Targets;
use crate::workload::entry;

const PERIOD: Duration = Duration::from_secs(5);
/// For this long after a change, the samples still show the load as the former pods shared it.
const SETTLING: Duration = Duration::from_secs(15);

const ABLE: &str = "AbleToScale";
const ACTIVE: &str = "ScalingActive";
const LIMITED: &str = "ScalingLimited";
const RESCALED: &str = "SucceededRescale";

pub struct HorizontalAutoscaler {
    targets: Targets,
    windows: HashMap<Uid, Window>,
}

impl Default for HorizontalAutoscaler {
    fn default() -> HorizontalAutoscaler {
        HorizontalAutoscaler { targets: Targets::new(HORIZONTAL), windows: HashMap::new() }
    }
}

impl Controller for HorizontalAutoscaler {
    fn name(&self) -> &str {
        "horizontal-autoscaler"
    }

    fn handles(&self, object: &Object) -> bool {
        object.key().kind == HORIZONTAL
    }

    fn usage_period(&self) -> Option<Duration> {
        Some(PERIOD)
    }

    fn affected_by(&mut self, delta: &Delta, _: &CellState) -> Vec<Uid> {
        if !self.targets.notice(delta).is_empty() && delta.after.is_none() {
            self.windows.remove(&delta.object().uid());
        }
        Vec::new()
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let (autoscaler, now) = (pass.object(), pass.now());
        pass.wake_at(now + PERIOD);
        let mut before: Status = autoscaler.status().parse().unwrap_or_default();
        if before.correct_times(now) {
            return pass.set_status(json!(before));
        }
        let mut status = before.carried_over(autoscaler.generation());
        if before.is_settling(now) && before.observed_generation == status.observed_generation {
            return;
        }
        let spec = Horizontal::read(&autoscaler.body().to_value());
        let ready =
            spec.as_ref().map_err(|invalid| Box::new(Condition::new(ABLE, false, "InvalidSpec", &invalid.to_string())));
        let mut has_scaled = false;
        match ready.and_then(|spec| Ok((spec, self.target(pass)?))) {
            Ok((spec, target)) => has_scaled = self.follow(pass, spec, target, &mut status),
            Err(obstacle) => status.conditions.push(*obstacle),
        }
        let metrics = spec.map(|spec| spec.metrics).unwrap_or_default();
        let age = now.since(pass.happened_at(autoscaler.status_stamp().time()));
        if has_scaled || status.is_worth_writing(&before, &metrics, age) {
            pass.set_status(json!(status));
        }
    }
}

impl HorizontalAutoscaler {
    /// Returns the workload to scale, or the condition that says why it cannot be scaled.
    fn target<'a>(&self, pass: &Pass<'a>) -> Result<&'a Object, Box<Condition>> {
        let (autoscaler, cell) = (pass.object(), pass.cell());
        let key = target_of(autoscaler);
        let unable = |message: String| Box::new(Condition::new(ABLE, false, "FailedGetScale", &message));
        if !kinds::has_replicas(&key.kind) {
            let scalable = kinds::names_where(|kind| kind.has_replicas);
            return Err(unable(format!("the target's kind must be one of {}", scalable.join(", "))));
        }
        let target = cell.get(&key).ok_or_else(|| unable(format!("{key} does not exist")))?;
        if let Some(owner) = target.owner().filter(|owner| owner.kind == DEPLOYMENT) {
            return Err(unable(format!("the Deployment {} sets the replicas of {key}; name that instead", owner.name)));
        }
        check_authority(cell, autoscaler, target)
            .map_err(|message| Condition::new(ABLE, false, "Forbidden", &message))?;
        match self.targets.of(&key).filter(|other| *other != autoscaler.uid()).find_map(|other| cell.object(other)) {
            Some(other) => {
                let message = format!("{} scales {key} too; delete one of the two", other.key());
                Err(Box::new(Condition::new(ACTIVE, false, "AmbiguousSelector", &message)))
            }
            None => Ok(target),
        }
    }

    /// Fills in the status, and says whether it has scaled the target.
    fn follow(&mut self, pass: &mut Pass, spec: &Horizontal, target: &Object, status: &mut Status) -> bool {
        let (now, current) = (pass.now(), ReplicatedSpec::of(target).replicas());
        (status.current_replicas, status.desired_replicas) = (Some(current), Some(current));
        if current == 0 {
            let message = "the target has no replicas; scale it up to turn autoscaling on again";
            status.conditions.push(Condition::new(ACTIVE, false, "ScalingDisabled", message));
            return false;
        }
        let Measurement { wanted, words, active } = measure(pass, spec, target, current, status);
        let (window, scales) = (self.windows.entry(pass.object().uid()).or_default(), status.scales());
        window.note(current, wanted, now);
        let stable = window.stabilize(spec, &scales, current, wanted, now);
        let paced = if status.is_settling(now) { current } else { limit_rate(spec, &scales, current, stable, now) };
        let next = paced.clamp(spec.min, spec.max);

        let limited = limitation(spec, stable, next);
        status.conditions = vec![ability(current, wanted, stable, next), active, limited];
        if !spec.unsupported.is_empty() {
            let message = format!("{} metrics are not measured, so it never scales down", spec.unsupported.join(", "));
            status.conditions.push(Condition::new("UnsupportedMetrics", true, "OnlyCPUAndMemory", &message));
        }
        if next == current {
            return false;
        }
        let (mut draft, mut body) = (Draft::from(target), target.body().to_value());
        *entry(&mut body, &["spec", "replicas"]) = json!(next);
        draft.body = body.into();
        let bound = [(spec.min, "minReplicas"), (spec.max, "maxReplicas")]
            .into_iter()
            .find(|(it, _)| *it == next && next != paced);
        let because = words.into_iter().chain(bound.map(|(count, field)| format!("{field} is {count}")));
        status.record(spec, (current, next), Vec::from_iter(because).join("; "), now);
        pass.update(target, draft)
    }
}

struct Measurement {
    wanted: u64,
    /// A description of each metric that could be measured.
    words: Vec<String>,
    /// The condition that says whether the metrics decide.
    active: Condition,
}

/// Returns the count that the metrics ask for, which is the highest of any. While one metric is unknown, the count may
/// rise but not fall.
fn measure(pass: &mut Pass, spec: &Horizontal, target: &Object, current: u64, status: &mut Status) -> Measurement {
    let tolerance = Tolerance { up: spec.up.tolerance_thousandths, down: spec.down.tolerance_thousandths };
    let unmeasured = |kind: &&str| (format!("FailedGet{kind}Metric"), "only CPU and memory are measured".to_owned());
    let (mut wanted, mut words, mut failure) = (None, Vec::new(), spec.unsupported.first().map(unmeasured));
    for metric in &spec.metrics {
        let proposal = readings::read(pass, target, metric).and_then(|pods| {
            let proposal = formula::propose(metric.goal, tolerance, current, &pods);
            proposal.ok_or_else(|| format!("no ready pod has a sample of {metric} yet"))
        });
        match proposal {
            Ok(Proposal { replicas, level, average, measured }) => {
                let utilization = matches!(metric.goal, Goal::Utilization(_)).then_some(level);
                status.current_metrics.push(metric.to_status(average, utilization));
                if metric.resource == "cpu" && metric.container.is_none() {
                    status.current_cpu_utilization = utilization;
                }
                let (level, goal, pods) =
                    (metric.level(level), metric.level(metric.goal.amount()), counted(measured, "pod"));
                words.push(format!("{metric} at {level} (target {goal}) over {pods} asks for {replicas}"));
                wanted = wanted.max(Some(replicas));
            }
            Err(message) => {
                let kind = if metric.container.is_some() { "ContainerResource" } else { "Resource" };
                failure = Some((format!("FailedGet{kind}Metric"), message));
            }
        }
    }
    // A failed metric matters only if the others ask for fewer pods, or if none could be measured (`None` is lowest).
    match failure.filter(|_| wanted < Some(current)) {
        Some((reason, message)) => {
            Measurement { wanted: current, words, active: Condition::new(ACTIVE, false, &reason, &message) }
        }
        None => {
            let active = Condition::new(ACTIVE, true, "ValidMetricFound", "the count follows the metrics");
            Measurement { wanted: wanted.unwrap_or(current), words, active }
        }
    }
}

fn ability(current: u64, wanted: u64, stable: u64, next: u64) -> Condition {
    let (reason, message) = match () {
        () if next != current => (RESCALED, "the count has been changed"),
        () if stable > wanted => ("ScaleDownStabilized", "a higher count was wanted within the window"),
        () if stable < wanted => ("ScaleUpStabilized", "a lower count was wanted within the window"),
        () => ("ReadyForNewScale", "no window holds the count"),
    };
    Condition::new(ABLE, true, reason, message)
}

fn limitation(spec: &Horizontal, stable: u64, next: u64) -> Condition {
    let (reason, message) = match () {
        () if stable == next => ("DesiredWithinRange", "the wanted count is allowed"),
        () if stable > next && next == spec.max => ("TooManyReplicas", "more than maxReplicas are wanted"),
        () if stable < next && next == spec.min => ("TooFewReplicas", "fewer than minReplicas are wanted"),
        () if stable > next => ("ScaleUpLimit", "the policies allow no faster rise"),
        () => ("ScaleDownLimit", "the policies allow no faster fall"),
    };
    Condition::new(LIMITED, stable != next, reason, message)
}
