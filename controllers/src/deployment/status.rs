//! What a Deployment says of itself, and whether its rollout still makes progress.

use std::time::Duration;

use omega_api::workload::progress_deadline;
use omega_core::{Pass, format_time};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::sizes::{Goal, Set};
use crate::workload::{condition, has_come, parse_time};

/// What the time in a condition has lost by being written in whole seconds.
const ROUNDING: Duration = Duration::from_secs(1);
const COMPLETE: &str = "NewReplicaSetAvailable";
const PAUSED: &str = "DeploymentPaused";

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    observed_generation: u64,
    /// The `spec.replicas` that the sets were last sized for.
    pub desired_replicas: u64,
    /// The ReplicaSet of the present template.
    update_revision: String,
    replicas: u64,
    updated_replicas: u64,
    ready_replicas: u64,
    available_replicas: u64,
    unavailable_replicas: u64,
    terminating_replicas: u64,
    pub conditions: Vec<Value>,
}

impl Status {
    /// `new` is the name and state of the set with the present template, which is also among `sets`.
    pub fn next(&self, pass: &mut Pass, spec: &Value, goal: &Goal, sets: &[Set], new: Option<(&str, Set)>) -> Status {
        let sum = |count: fn(&Set) -> u64| sets.iter().map(count).sum::<u64>();
        let (name, new) = new.unwrap_or_default();
        let available = sum(|set| set.available);
        let mut next = Status {
            observed_generation: pass.object().spec_stamp().revision().0,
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
            vec![condition("Available", is_available, reason, &message), self.progress(&next, pass, spec)];
        next
    }

    fn outdated(&self) -> u64 {
        self.replicas.saturating_sub(self.updated_replicas)
    }

    fn progress(&self, next: &Status, pass: &mut Pass, spec: &Value) -> Value {
        let before = self.conditions.iter().find(|it| it["type"] == "Progressing").unwrap_or(&Value::Null);
        let (set, is_same_rollout) = (&next.update_revision, self.update_revision == next.update_revision);
        if spec["paused"] == true {
            return json!({"type": "Progressing", "status": "Unknown", "reason": PAUSED, "message": "spec.paused is true"});
        }
        let is_whole = [next.updated_replicas, next.available_replicas] == [next.desired_replicas; 2];
        // As in Kubernetes, a rollout that has ended has no deadline, whatever becomes of its pods.
        if next.outdated() == 0 && (is_whole || (is_same_rollout && before["reason"] == COMPLETE)) {
            return condition("Progressing", true, COMPLETE, &format!("replicaset/{set} has been rolled out"));
        }
        let has_advanced = !is_same_rollout
            || next.updated_replicas > self.updated_replicas
            || next.outdated() < self.outdated()
            || next.ready_replicas > self.ready_replicas
            || next.available_replicas > self.available_replicas;
        let since = before["lastUpdateTime"].as_str().and_then(parse_time).filter(|_| !has_advanced);
        let (since, deadline) = (since.map_or(pass.now(), |since| since.min(pass.now())), progress_deadline(spec));
        let mut progress = if has_come(pass, since + deadline + ROUNDING) {
            let message = format!("replicaset/{set} has made no progress for {}s", deadline.as_secs());
            condition("Progressing", false, "ProgressDeadlineExceeded", &message)
        } else {
            condition("Progressing", true, "ReplicaSetUpdated", &format!("replicaset/{set} is being rolled out"))
        };
        progress["lastUpdateTime"] = json!(format_time(since));
        progress
    }
}
