//! Bounds how long a gang that has fallen below its minimum keeps its other members.
//!
//! Schedulers repair such a gang ahead of other work. If that takes too long, the other members are evicted, their
//! owners replace them, and the whole gang waits again. This cannot loop, since the replacements start only together.

use std::time::Duration;

use omega_api::model::{Condition, Conditions};
use omega_api::text::{age, counted};
use omega_api::workload::{EvictionAllowance, REPAIR_TIMEOUT_ANNOTATION};
use omega_core::{Gang, Pass, StopReason, format_time, parse_duration, parse_time};

use crate::workload::{BUDGET_RETRY, after_stated, has_come};

const REPAIRING: &str = "Repairing";
const REQUEUED: &str = "Requeued";
/// This is long enough for a member to stop, and for a node to restart.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// Whether it is one of the conditions that [`review`] returns.
pub fn is_about_repair(condition: &Condition) -> bool {
    [REPAIRING, REQUEUED].contains(&condition.kind.as_str())
}

/// Returns the condition for the Job or PodGroup of the pass, and evicts the gang's members if its time is over.
///
/// `gang` is `None` if no member is placed. `awaits_members` says whether more pods are meant to run than do, and
/// `before` are the conditions of the last pass, which hold when the repair began.
pub fn review(pass: &mut Pass, gang: Option<Gang>, awaits_members: bool, before: &[Condition]) -> Option<Condition> {
    let Some(gang) = gang else { return before.of_type(REQUEUED).cloned() };
    if !awaits_members || !gang.is_broken() {
        return None;
    }
    let (cell, minimum) = (pass.cell(), gang.min_member()?);
    let stated = before.of_type(REPAIRING).and_then(|it| parse_time(it.last_transition_time.as_deref()?));
    let since = stated.map_or(pass.now(), |since| since.min(pass.now()));
    let timeout = pass.object().annotations().get(REPAIR_TIMEOUT_ANNOTATION).and_then(parse_duration);
    let timeout = timeout.unwrap_or(DEFAULT_TIMEOUT);
    let condition = |kind, reason, time, message: String| {
        let last_transition_time = Some(format_time(time));
        Some(Condition { last_transition_time, ..Condition::new(kind, true, reason, &message) })
    };
    let repairing = |reason, outlook: &str| {
        let message = format!("its gang lacks {} of its {minimum} members; {outlook}", gang.lacking());
        condition(REPAIRING, reason, since, message)
    };
    // Only the stated time counts, so that every pass computes the same deadline.
    let deadline = after_stated(parse_time(&format_time(since))?, timeout);
    if !has_come(pass, deadline) {
        let outlook =
            format!("unless it is whole by {}, it gives back the rest and queues again", format_time(deadline));
        return repairing("BelowMinimum", &outlook);
    }
    let members = Vec::from_iter(gang.placed().filter_map(|pod| cell.object(pod)));
    if let Some(pod) = members.iter().find(|pod| pod.owner().is_none()) {
        return repairing("NoOwner", &format!("it keeps the rest, since no workload would replace {}", pod.key()));
    }
    let mut allowance = EvictionAllowance::new(cell);
    if !members.iter().all(|pod| allowance.take(pod)) {
        pass.wake_at(pass.now() + BUDGET_RETRY);
        return repairing("DisruptionBudget", "it keeps the rest, since a disruption budget forbids evicting them");
    }
    if !members.iter().all(|pod| pass.evict(pod.uid(), StopReason::Drained)) {
        return repairing("GivingBack", "it is giving back the rest");
    }
    let given_back = counted(members.len(), "pod");
    let message = format!("its gang was below its minimum for {}, so it gave back {given_back}", age(timeout));
    condition(REQUEUED, "RepairTimedOut", pass.now(), message + " and waits to start whole")
}
