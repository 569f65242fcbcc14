//! Applies a workload's recommendation, inside a VerticalPodAutoscaler's policy, by editing the workload's template.

use std::time::Duration;

use omega_api::autoscaling::recommendation::{RECOMMENDATION, Recommendation};
use omega_api::autoscaling::resize::{Resize, STATED_ANNOTATION, remember_stated, resize};
use omega_api::autoscaling::vertical::Vertical;
use omega_api::autoscaling::{HORIZONTAL, MEASURED, VERTICAL, check_authority, scales_by_request, target_of};
use omega_api::kinds::{has_rollouts, is_workload};
use omega_api::model::{CommonStatus, Condition, ContainerSpec, ObjectTemplate, Replicas, ReplicatedSpec};
use omega_api::text::age;
use omega_core::{
    CellState, Controller, Delta, Draft, Key, Object, Pass, Uid, format_quantity, format_time, parse_time,
};
use serde_json::{Value, json};

use super::targets::Targets;
use crate::workload::has_come;

/// When a difference is worth a rollout.
#[derive(Clone, Copy)]
struct Threshold {
    percent: u64,
    /// How much history a resize needs, and how long after the last resize it may come.
    patience: Duration,
}

/// A rise comes sooner than a fall, since too small a request hurts at once, and too large a one only wastes capacity.
const RISE: Threshold = Threshold { percent: 10, patience: Duration::from_secs(300) };
const FALL: Threshold = Threshold { percent: 20, patience: Duration::from_secs(3600) };
/// How often a blocked autoscaler retries. Nothing wakes it when a larger node comes, a quota frees up, or its author
/// gets a credential.
const RETRY: Duration = Duration::from_secs(60);

const PROVIDED: &str = "RecommendationProvided";
const APPLIED: &str = "Applied";

/// Why nothing is resized: a reason and a message.
type Obstacle = (&'static str, String);

pub struct VerticalAutoscaler {
    vertical: Targets,
    horizontal: Targets,
}

impl Default for VerticalAutoscaler {
    fn default() -> VerticalAutoscaler {
        VerticalAutoscaler { vertical: Targets::new(VERTICAL), horizontal: Targets::new(HORIZONTAL) }
    }
}

impl Controller for VerticalAutoscaler {
    fn name(&self) -> &str {
        "vertical-autoscaler"
    }

    fn handles(&self, object: &Object) -> bool {
        let kind = object.key().kind.as_str();
        kind == VERTICAL || (has_rollouts(kind) && object.annotations().get(STATED_ANNOTATION).is_some())
    }

    fn affected_by(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        let (object, mut workloads) = (delta.object(), self.vertical.notice(delta));
        let released = Vec::from_iter(workloads.iter().filter_map(|key| cell.get(key)).map(Object::uid));
        workloads.extend(self.horizontal.notice(delta));
        match object.key().kind.as_str() {
            RECOMMENDATION => {
                let workload = Recommendation::read(object).and_then(|own| cell.object(own.workload()));
                workloads.extend(workload.map(|it| it.key().clone()));
            }
            kind if is_workload(kind) => workloads.push(object.key().clone()),
            _ => {}
        }
        workloads.iter().flat_map(|key| self.vertical.of(key)).chain(released).collect()
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let object = pass.object();
        if object.key().kind == VERTICAL {
            let mut status = json!({"observedGeneration": object.generation()});
            if let Some(last) = object.status().to_value().get("lastResize") {
                status["lastResize"] = last.clone();
            }
            status["conditions"] = match self.follow(pass, &mut status) {
                Ok(conditions) => json!(conditions),
                Err((reason, message)) => json!([Condition::new(PROVIDED, false, reason, &message)]),
            };
            pass.set_status(status);
        } else if self.in_charge(pass.cell(), object.key()).is_none() {
            // From here on, `apply` sets the requests again.
            let mut draft = Draft::from(object);
            draft.annotations = draft.annotations.without(STATED_ANNOTATION);
            pass.update(object, draft);
        }
    }
}

impl VerticalAutoscaler {
    /// Returns the oldest of the workload's autoscalers that is not turned off.
    fn in_charge<'a>(&self, cell: &'a CellState, workload: &Key) -> Option<&'a Object> {
        let mut autoscalers = self.vertical.of(workload).filter_map(|uid| cell.object(uid));
        autoscalers.find(|it| Vertical::read(&it.body().to_value()).is_ok_and(|spec| spec.updates()))
    }

    /// Writes the recommendation into `status`, resizes the workload if that is due, and returns the conditions.
    fn follow(&self, pass: &mut Pass, status: &mut Value) -> Result<Vec<Condition>, Obstacle> {
        let (autoscaler, cell) = (pass.object(), pass.cell());
        let spec = Vertical::read(&autoscaler.body().to_value()).map_err(|it| ("InvalidSpec", it.to_string()))?;
        let key = target_of(autoscaler);
        let workload = cell.get(&key).filter(|_| is_workload(&key.kind));
        let workload = workload.ok_or_else(|| ("NoTarget", format!("there is no workload {key}")))?;
        let recommendation = Recommendation::of(cell, workload);
        let recommendation = recommendation.ok_or_else(|| ("NoSamples", format!("{key} has not been measured yet")))?;
        let mut resizes = bounded(&spec, workload, &recommendation);
        status["recommendation"] = to_status(&resizes, &recommendation);
        let mut conditions =
            vec![Condition::new(PROVIDED, true, "Measured", &format!("it rests on {}", recommendation.basis()))];
        if !spec.updates() {
            return Ok(conditions);
        }

        let horizontal = Vec::from_iter(self.horizontal.of(&key).filter_map(|uid| cell.object(uid)));
        let pinned = Vec::from_iter(MEASURED.into_iter().filter(|resource| scales_by_request(&horizontal, resource)));
        if !pinned.is_empty() {
            let message = format!("a HorizontalPodAutoscaler scales by the utilization of {}", pinned.join(" and "));
            conditions.push(Condition::new("ResourceLeftAlone", true, "HorizontalPodAutoscaler", &message));
        }
        resizes.retain(|resize| !pinned.contains(&resize.resource));
        let plan = Plan { spec: &spec, workload, recommendation: &recommendation };
        conditions.push(match self.check_mandate(pass, workload).and_then(|()| plan.apply(pass, resizes, status)) {
            Ok(()) => Condition::new(APPLIED, true, "RequestsFit", "the requests are near the recommendation"),
            Err((reason, message)) => Condition::new(APPLIED, false, reason, &message),
        });
        Ok(conditions)
    }

    fn check_mandate(&self, pass: &mut Pass, workload: &Object) -> Result<(), Obstacle> {
        let (autoscaler, cell, key) = (pass.object(), pass.cell(), workload.key());
        if !has_rollouts(&key.kind) {
            return Err(("NoRollouts", format!("a {} has no rollouts; edit its requests yourself", key.kind)));
        }
        if let Some(other) = self.in_charge(cell, key).filter(|other| other.uid() != autoscaler.uid()) {
            return Err(("Duplicate", format!("{} resizes {key}; delete one of the two", other.key())));
        }
        check_authority(cell, autoscaler, workload).map_err(|message| retry(pass, "Forbidden", message))
    }
}

fn retry(pass: &mut Pass, reason: &'static str, message: String) -> Obstacle {
    pass.wake_at(pass.now() + RETRY);
    (reason, message)
}

/// Returns the request that each controlled resource should have, whether or not it has it already.
fn bounded(spec: &Vertical, workload: &Object, recommendation: &Recommendation) -> Vec<Resize> {
    let pod_spec = ObjectTemplate::of_pods(workload).unwrap_or_default().pod_spec();
    let resize = |(container, resource): (&ContainerSpec, &'static str)| {
        let (name, from) = (container.name.as_str(), container.resources.request(resource));
        let (bounds, recommended) = (spec.bounds(name, resource)?, recommendation.request(name, resource)?);
        let fixed_limit = container.resources.limit(resource).filter(|limit| *limit > 0 && !bounds.moves_limit);
        let to = recommended.clamp(bounds.min, bounds.max).min(fixed_limit.unwrap_or(u64::MAX));
        Some(Resize { container: name.into(), resource, from, to, moves_limit: bounds.moves_limit })
    };
    let each = pod_spec.long_running_containers().flat_map(|container| MEASURED.map(|it| (container, it)));
    each.filter_map(resize).collect()
}

fn to_status(resizes: &[Resize], recommendation: &Recommendation) -> Value {
    let entry = |own: &[Resize]| {
        let target: Value = own.iter().map(|it| (it.resource, format_quantity(it.resource, it.to))).collect();
        let name = &own[0].container;
        json!({"containerName": name, "target": target, "uncappedTarget": recommendation.requests.get(name)})
    };
    json!({"containerRecommendations": Vec::from_iter(resizes.chunk_by(|a, b| a.container == b.container).map(entry))})
}

struct Plan<'a> {
    spec: &'a Vertical,
    workload: &'a Object,
    recommendation: &'a Recommendation,
}

impl Plan<'_> {
    /// Makes those resizes that are worth a rollout and due.
    fn apply(&self, pass: &mut Pass, mut resizes: Vec<Resize>, status: &mut Value) -> Result<(), Obstacle> {
        let mut time_of = |text: Option<&str>| Some(pass.happened_at(parse_time(text?)?));
        let last = time_of(status["lastResize"]["time"].as_str());
        let is_after_kill = time_of(self.recommendation.last_oom_kill.as_deref()) > last;
        // A rise of memory after an OOM kill since the last resize waits neither for history nor for a pause.
        let is_urgent = |it: &Resize| is_after_kill && it.resource == "memory" && it.from < Some(it.to);
        resizes.retain(|resize| self.is_worthwhile(resize));
        let Some(patience) = resizes.iter().map(|resize| threshold(resize).patience).min() else { return Ok(()) };
        let (history, has_urgent) = (self.recommendation.history(), resizes.iter().any(is_urgent));
        resizes.retain(|resize| {
            let patience = threshold(resize).patience;
            is_urgent(resize) || (history >= patience && last.is_none_or(|last| has_come(pass, last + patience)))
        });
        match resizes.is_empty() {
            true if history < patience => {
                return Err(("ShortHistory", format!("this change takes {} of history", age(patience))));
            }
            true => return Err(("RecentlyResized", format!("this change comes {} after the last", age(patience)))),
            // Pods that are killed for lack of memory may never end their rollout.
            false => self.check_is_steady(has_urgent)?,
        }
        let mut draft = Draft::from(self.workload);
        remember_stated(&mut draft);
        resize(pass.cell(), &mut draft, &resizes).map_err(|message| retry(pass, "Infeasible", message))?;
        pass.update(self.workload, draft);
        let changes = Vec::from_iter(resizes.iter().map(Resize::to_string)).join(", ");
        status["lastResize"] =
            json!({"time": format_time(pass.now()), "changes": changes, "because": self.recommendation.basis()});
        Ok(())
    }

    fn is_worthwhile(&self, resize: &Resize) -> bool {
        let Some(from) = resize.from else { return true };
        let is_allowed =
            self.spec.bounds(&resize.container, resize.resource).is_some_and(|it| (it.min..=it.max).contains(&from));
        // A request outside the policy's bounds is corrected however small the change is.
        resize.to.abs_diff(from) > if is_allowed { from.saturating_mul(threshold(resize).percent) / 100 } else { 0 }
    }

    fn check_is_steady(&self, is_urgent: bool) -> Result<(), Obstacle> {
        let Some(Replicas { desired, current, updated, ready, .. }) = Replicas::of(self.workload) else {
            return Ok(());
        };
        let is_unseen = CommonStatus::of(self.workload).is_stale(self.workload);
        match () {
            () if ReplicatedSpec::of(self.workload).paused => Err(("Paused", "the target is paused".into())),
            () if is_urgent => Ok(()),
            () if is_unseen || updated < desired.max(current) => {
                Err(("RollingOut", "it waits for the rollout to end".into()))
            }
            () if ready < self.spec.min_replicas => {
                Err(("TooFewReplicas", "fewer than minReplicas pods are ready".into()))
            }
            () => Ok(()),
        }
    }
}

fn threshold(resize: &Resize) -> Threshold {
    if resize.from < Some(resize.to) { RISE } else { FALL }
}
