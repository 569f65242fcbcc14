//! Whose fault it is that a pod has ended, and how long a workload waits before it replaces one that is at fault.

use std::time::Duration;

use omega_api::job::DISRUPTION_TARGET;
use omega_api::status;
use omega_api::text::age;
use omega_core::{Object, Pass, Phase, StopReason, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::workload::{append, condition, has_come, has_passed};

// As in Kubernetes.
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(10);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(360);
/// The reasons with which an agent reports pods that ended because their node did, or ran short.
const NODE_FAULTS: [&str; 3] = ["NodeShutdown", "ContainerStatusUnknown", "Evicted"];
/// A pod that ends sooner keeps its place until then, or one that cannot start would be replaced in a tight loop.
const SHORTEST_LIFE: Duration = Duration::from_secs(10);
/// A streak ends when no failed pod has been replaced for this long. It must be well above the longest delay.
const STREAK_MEMORY: Duration = Duration::from_secs(1200);
const STREAK_FIELD: &str = "failureStreak";
/// The reason in the condition of a workload that waits to replace a failed pod.
pub const BACK_OFF: &str = "BackOff";

/// Whether a pod with this status ended through no fault of its own: it was evicted, or lost with its node.
pub fn is_disrupted(pod: &Object, pod_status: &Value) -> bool {
    if let Some(stated) = status::condition(pod_status, DISRUPTION_TARGET) {
        return stated["status"] == "True";
    }
    let is_evicted = pod.stop().is_some_and(|stop| stop.reason != StopReason::Deleted);
    is_evicted || NODE_FAULTS.iter().any(|fault| pod_status["reason"] == *fault)
}

/// Returns the wait that follows this many failures in a row.
pub fn retry_delay(failures: u32) -> Duration {
    let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
    FIRST_RETRY_DELAY.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_RETRY_DELAY)
}

/// How often in a row a set has replaced failed pods. Pods that fail side by side count once.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Streak {
    failures: u32,
    /// The revision and the time at which `failures` last rose. It rises again for a pod that was created since.
    revision: u64,
    unix_ms: Timestamp,
}

/// Deletes the ended pods of a ReplicaSet, a StatefulSet or a DaemonSet, later each time that they keep failing.
pub struct EndedPods {
    streak: Option<Streak>,
    waiting: Option<Value>,
}

impl EndedPods {
    pub fn of(pass: &mut Pass) -> EndedPods {
        let stored = Streak::deserialize(&pass.object().status().to_value()[STREAK_FIELD]).ok();
        let streak = stored.map(|streak| Streak { unix_ms: streak.unix_ms.min(pass.now()), ..streak });
        EndedPods { streak: streak.filter(|streak| !has_come(pass, streak.unix_ms + STREAK_MEMORY)), waiting: None }
    }

    /// Deletes a pod that has ended, so that it can be replaced. Returns whether it keeps its place for a while first.
    pub fn retire(&mut self, pass: &mut Pass, pod: &Object, is_outdated: bool) -> bool {
        if is_outdated {
            pass.delete(pod.uid());
            return false;
        }
        let is_at_fault = pod.phase() == Phase::Failed && !is_disrupted(pod, &pod.status().to_value());
        let earlier_failures = match self.streak.filter(|_| is_at_fault) {
            Some(streak) if pod.created().revision().0 > streak.revision => streak.failures,
            Some(streak) => streak.failures.saturating_sub(1),
            None => 0,
        };
        let delay = retry_delay(earlier_failures);
        if !has_passed(pass, pod.status_stamp().time(), delay) {
            let message = format!("its pods keep failing, so {} is replaced {} after its end", pod.key(), age(delay));
            self.waiting.get_or_insert_with(|| condition("Waiting", true, BACK_OFF, &message));
            return true;
        }
        if !has_passed(pass, pod.created().time(), SHORTEST_LIFE) {
            return true;
        }
        let is_longer = self.streak.is_none_or(|streak| streak.failures <= earlier_failures);
        if pass.delete(pod.uid()) && is_at_fault && is_longer {
            let (failures, revision) = (earlier_failures.saturating_add(1), pass.cell().revision().0);
            self.streak = Some(Streak { failures, revision, unix_ms: pass.now() });
        }
        false
    }

    /// Adds the streak to the set's next status, with a condition while a pod waits because of it.
    pub fn report(self, status: &mut Value) {
        if let Some(streak) = self.streak {
            status[STREAK_FIELD] = json!(streak);
        }
        if let Some(waiting) = self.waiting {
            append(&mut status["conditions"], waiting);
        }
    }
}
