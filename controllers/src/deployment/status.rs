//! A Deployment's status, and whether its rollout still makes progress.

use std::time::Duration;

use omega_api::model::{Condition, Conditions, DeploymentStatus, ReplicatedSpec};
use omega_core::{Pass, format_time, parse_time};

use super::sizes::{Goal, Set};
use crate::workload::has_come;

/// What the time in a condition has lost by being written in whole seconds.
const ROUNDING: Duration = Duration::from_secs(1);
const COMPLETE: &str = "NewReplicaSetAvailable";
const PAUSED: &str = "DeploymentPaused";

/// Returns the status that follows `last`.
///
/// `new` is the name and state of the set with the present template, which is also among `sets`.
pub fn next(
    last: &DeploymentStatus,
    pass: &mut Pass,
    spec: &ReplicatedSpec,
    goal: &Goal,
    sets: &[Set],
    new: Option<(&str, Set)>,
) -> DeploymentStatus {
    let sum = |count: fn(&Set) -> u64| sets.iter().map(count).sum::<u64>();
    let (name, new) = new.unwrap_or_default();
    let available = sum(|set| set.available);
    let mut next = DeploymentStatus {
        observed_generation: pass.object().generation(),
        desired_replicas: goal.replicas,
        update_revision: name.into(),
        replicas: sum(|set| set.active),
        updated_replicas: new.active,
        ready_replicas: sum(|set| set.ready),
        available_replicas: available,
        unavailable_replicas: goal.replicas.saturating_sub(available),
        terminating_replicas: sum(|set| set.stopping),
        conditions: Vec::new(),
    };
    // With maxUnavailable at 100%, a Deployment with no pod at all is still not available.
    let is_available = available >= goal.least_available().max(goal.replicas.min(1));
    let reason = if is_available { "MinimumReplicasAvailable" } else { "MinimumReplicasUnavailable" };
    let message = format!("{available} of {} replicas are available", goal.replicas);
    next.conditions =
        vec![Condition::new("Available", is_available, reason, &message), progress(last, &next, pass, spec)];
    next
}

fn progress(last: &DeploymentStatus, next: &DeploymentStatus, pass: &mut Pass, spec: &ReplicatedSpec) -> Condition {
    let before = last.conditions.of_type("Progressing");
    let (set, is_same_rollout) = (&next.update_revision, last.update_revision == next.update_revision);
    if spec.paused {
        let paused = Condition::new("Progressing", false, PAUSED, "spec.paused is true");
        return Condition { status: "Unknown".into(), ..paused };
    }
    let is_whole = [next.updated_replicas, next.available_replicas] == [next.desired_replicas; 2];
    // As in Kubernetes, a rollout that has ended has no deadline, whatever becomes of its pods.
    if next.outdated_replicas() == 0
        && (is_whole || (is_same_rollout && before.is_some_and(|it| it.reason == COMPLETE)))
    {
        return Condition::new("Progressing", true, COMPLETE, &format!("replicaset/{set} has been rolled out"));
    }
    let has_advanced = !is_same_rollout
        || next.updated_replicas > last.updated_replicas
        || next.outdated_replicas() < last.outdated_replicas()
        || next.ready_replicas > last.ready_replicas
        || next.available_replicas > last.available_replicas;
    let since = before.and_then(|it| parse_time(it.last_update_time.as_deref()?)).filter(|_| !has_advanced);
    let (since, deadline) = (since.map_or(pass.now(), |since| since.min(pass.now())), spec.progress_deadline());
    let mut progress = if has_come(pass, since + deadline + ROUNDING) {
        let message = format!("replicaset/{set} has made no progress for {}s", deadline.as_secs());
        Condition::new("Progressing", false, "ProgressDeadlineExceeded", &message)
    } else {
        Condition::new("Progressing", true, "ReplicaSetUpdated", &format!("replicaset/{set} is being rolled out"))
    };
    progress.last_update_time = Some(format_time(since));
    progress
}
