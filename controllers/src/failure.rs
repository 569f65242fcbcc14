//! Whose fault it is that a pod has ended, and how long a workload waits before it replaces one that is at fault.

use std::time::Duration;

use omega_api::job::{DISRUPTION_TARGET, retry_delay};
use omega_api::model::{Condition, Conditions, FailureStreak, PodStatus};
use omega_api::text::age;
use omega_api::workload::ROOM_NOT_FREED;
use omega_core::{Object, Pass, Phase, StopReason};

use crate::workload::{has_come, has_passed};

/// The reasons with which an agent reports pods that ended because their node did, or ran short.
const NODE_FAULTS: [&str; 4] = ["NodeShutdown", "ContainerStatusUnknown", "Evicted", ROOM_NOT_FREED];
/// A pod that ends sooner is not replaced until it is this old, or one that cannot start would be replaced in a tight
/// loop.
const SHORTEST_LIFE: Duration = Duration::from_secs(10);
/// A streak ends when no failed pod has been replaced for this long. It must be well above the longest delay.
const STREAK_MEMORY: Duration = Duration::from_secs(1200);
/// The reason in the condition of a workload that waits to replace a failed pod.
pub const BACK_OFF: &str = "BackOff";

/// Whether a pod with this status ended through no fault of its own: it was evicted, or lost with its node.
pub fn is_disrupted(pod: &Object, pod_status: &PodStatus) -> bool {
    if let Some(stated) = pod_status.conditions.of_type(DISRUPTION_TARGET) {
        return stated.is_true();
    }
    let is_evicted = pod.stop().is_some_and(|stop| stop.reason != StopReason::Deleted);
    is_evicted || pod_status.reason.as_deref().is_some_and(|reason| NODE_FAULTS.contains(&reason))
}

/// Deletes the ended pods of a ReplicaSet, a StatefulSet or a DaemonSet, with a delay that grows while they keep
/// failing.
pub struct EndedPods {
    streak: Option<FailureStreak>,
    waiting: Option<Condition>,
}

impl EndedPods {
    /// Starts from the `stored` failure streak in the set's status, unless that has expired.
    pub fn of(pass: &mut Pass, stored: Option<FailureStreak>) -> EndedPods {
        let streak = stored.map(|streak| FailureStreak { unix_ms: streak.unix_ms.min(pass.now()), ..streak });
        EndedPods { streak: streak.filter(|streak| !has_come(pass, streak.unix_ms + STREAK_MEMORY)), waiting: None }
    }

    /// Deletes a pod that has ended, so that it can be replaced. Returns true if the pod has to stay for a while first.
    pub fn retire(&mut self, pass: &mut Pass, pod: &Object, is_outdated: bool) -> bool {
        // The replacement has another spec, which may have fixed the failure, so it need not wait.
        if is_outdated {
            pass.delete(pod.uid());
            return false;
        }
        let is_at_fault = pod.phase() == Phase::Failed && !is_disrupted(pod, &PodStatus::of(pod));
        // A pod that was created after the streak last grew is a replacement that has failed again. An older pod failed
        // alongside the one that was counted, so it gets the same delay and does not lengthen the streak.
        let earlier_failures = match self.streak.filter(|_| is_at_fault) {
            Some(streak) if pod.created().revision().0 > streak.revision => streak.failures,
            Some(streak) => streak.failures.saturating_sub(1),
            None => 0,
        };
        let delay = retry_delay(earlier_failures);
        if !has_passed(pass, pod.status_stamp().time(), delay) {
            let message = format!("its pods keep failing, so {} is replaced {} after its end", pod.key(), age(delay));
            self.waiting.get_or_insert_with(|| Condition::new("Waiting", true, BACK_OFF, &message));
            return true;
        }
        if !has_passed(pass, pod.created().time(), SHORTEST_LIFE) {
            return true;
        }
        let is_longer = self.streak.is_none_or(|streak| streak.failures <= earlier_failures);
        if pass.delete(pod.uid()) && is_at_fault && is_longer {
            let (failures, revision) = (earlier_failures.saturating_add(1), pass.cell().revision().0);
            self.streak = Some(FailureStreak { failures, revision, unix_ms: pass.now() });
        }
        false
    }

    /// Returns the streak for the set's next status, and adds a condition while a pod waits because of it.
    pub fn report(self, conditions: &mut Vec<Condition>) -> Option<FailureStreak> {
        conditions.extend(self.waiting);
        self.streak
    }
}
