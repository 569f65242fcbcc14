//! What a scheduler may do to running pods without a beneficiary: take their room back, or move them.

use super::refuse;
use crate::{Author, CellState, MOVABLE_ANNOTATION, Object, Operation, Refusal, Role, Rule, StopReason};

impl Object {
    /// Whether it is a pod that a scheduler has evicted for no other pod, and that has yet to stop.
    #[doc(hidden)]
    pub fn is_giving_room_back(&self) -> bool {
        self.stop().is_some_and(|stop| {
            let is_by_a_scheduler = stop.stamp.author().role == Role::Scheduler;
            stop.reason == StopReason::Rebalanced && stop.beneficiary.is_none() && is_by_a_scheduler
        }) && self.may_be_running()
    }
}

impl CellState {
    /// Checks that the pod is the author's own, or has opted in to being moved by any scheduler.
    pub(super) fn check_may_move(&self, author: &Author, pod: &Object) -> Result<(), Refusal> {
        let has_opted_in = pod.annotations().get(MOVABLE_ANNOTATION) == Some("true") && !self.has_first_rules();
        if has_opted_in && author.role == Role::Scheduler && !self.is_paused(&author.name) {
            return Ok(());
        }
        self.check_ownership(author, pod)
    }

    /// Checks that a group holds room for the successor of each pod that a scheduler may only move.
    pub(super) fn check_moves(&self, operations: &[Operation]) -> Result<(), Refusal> {
        let evicted = operations.iter().filter_map(|operation| match operation {
            Operation::Evict { pod, reason: StopReason::Rebalanced, beneficiary: None } => self.object(*pod),
            _ => None,
        });
        for pod in evicted.filter(|pod| pod.is_giving_room_back() && self.successor_hold_of(pod).is_none()) {
            let remedy = "so it can only be moved; hold room for its successor in the same group";
            if pod.stop().is_some_and(|stop| stop.stamp.author().name != pod.template().scheduler()) {
                return Err(refuse(Rule::Ownership, pod.key(), &format!("belongs to another scheduler, {remedy}")));
            } else if self.is_production(pod) && !self.has_first_rules() {
                return Err(refuse(Rule::Priority, pod.key(), &format!("is a production pod, {remedy}")));
            }
        }
        Ok(())
    }
}
