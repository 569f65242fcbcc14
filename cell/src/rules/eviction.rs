//! The rules `priority` and `budget`, as far as they apply to a single eviction.

use super::placement::wrong_state;
use super::rank::{Equals, Ground};
use super::{refuse, winner};
use crate::limits::MAX_PREEMPTION_GRACE;
use crate::{Author, CellState, Node, Object, Phase, Placement, Refusal, Role, Rule, Stamp, Stop, StopReason, Uid};

impl CellState {
    pub(crate) fn check_eviction(
        &self,
        stamp: &Stamp,
        pod: Uid,
        reason: StopReason,
        beneficiary: Option<Uid>,
    ) -> Result<Stop, Refusal> {
        let (pod, _) = self.existing_pod(pod)?;
        let Some(placement) = pod.placement().filter(|_| pod.is_active()) else { return Err(wrong_state(pod)) };
        let on_node = |refusal: Refusal| refusal.on(placement.node_name.clone());
        let author = stamp.author();
        let mut stop = Stop::new(reason, None, pod.template().grace(), false, stamp.clone());
        let mut keeps_budgets = matches!(reason, StopReason::Preempted | StopReason::Rebalanced | StopReason::Drained);
        match (reason, beneficiary) {
            (StopReason::Preempted, Some(beneficiary)) => {
                let (beneficiary, _) = self.own_waiting_pod(author, beneficiary)?;
                if self.check_rank(beneficiary, pod, Equals::Safe).map_err(on_node)? == Ground::Reclaim {
                    stop.reason = StopReason::Reclaimed;
                }
                // A team must not be able to keep another team's guarantee or production out with a budget.
                let is_foreign_production = self.is_production(beneficiary)
                    && beneficiary.key().namespace != pod.key().namespace
                    && !self.has_first_rules();
                keeps_budgets = stop.reason != StopReason::Reclaimed && !is_foreign_production;
                (stop.beneficiary, stop.grace) =
                    (Some(beneficiary.key().clone()), stop.grace.min(MAX_PREEMPTION_GRACE));
            }
            (StopReason::Rebalanced, Some(beneficiary)) if !self.has_first_rules() => {
                let (beneficiary, _) = self.own_waiting_pod(author, beneficiary)?;
                self.check_ownership(author, pod).map_err(on_node)?;
                self.check_rank(beneficiary, pod, Equals::MayGo).map_err(on_node)?;
                (stop.beneficiary, stop.grace) =
                    (Some(beneficiary.key().clone()), stop.grace.min(MAX_PREEMPTION_GRACE));
            }
            (StopReason::Preempted | StopReason::Reclaimed | StopReason::Deleted | StopReason::Unknown, _)
            | (_, Some(_)) => {
                let words = "cannot be evicted so: give a reason, and a beneficiary exactly if it is a preemption";
                return Err(refuse(Rule::Invalid, pod.key(), words));
            }
            (StopReason::Rebalanced, None) => self.check_may_move(author, pod).map_err(on_node)?,
            (_, None) if self.may_evict(author, reason, placement) => {}
            (_, None) => {
                let words = format!("cannot be evicted as {reason} by the {} {author}", author.role);
                return Err(on_node(refuse(Rule::Ownership, pod.key(), &words)));
            }
        }
        if keeps_budgets {
            self.check_budgets(pod).map_err(on_node)?;
        }
        Ok(stop)
    }

    /// Checks that the pod's disruption budgets would let it be evicted now.
    pub fn check_budgets(&self, pod: &Object) -> Result<(), Refusal> {
        // As in Kubernetes, a pod that has not started serves nobody.
        if pod.phase() == Phase::Pending {
            return Ok(());
        }
        let covering = self.ledger.budgets.covering(&pod.key().namespace, pod.labels());
        let broken = covering.filter_map(|(key, status)| {
            let left = status.ready.saturating_sub((pod.is_active() && pod.is_ready()).into());
            let needed = status.budget.must_stay_ready(self.expected_pods(status));
            let is_exempt = status.budget.always_allows_unready && !pod.is_ready();
            (left < needed && !is_exempt).then_some((key, needed, left, status.last_stopped()))
        });
        let Some((key, needed, left, last)) = broken.min() else { return Ok(()) };
        let words = format!("cannot be evicted: {key} needs {needed} ready pods, and would have {left}");
        let last = last.and_then(|pod| self.object(pod)).and_then(|pod| Some(winner(&pod.stop()?.stamp, pod)));
        Err(refuse(Rule::Budget, pod.key(), &words).lost_to(last))
    }

    #[doc(hidden)]
    pub fn is_under_a_budget(&self, pod: &Object) -> bool {
        self.ledger.budgets.covering(&pod.key().namespace, pod.labels()).next().is_some()
    }

    fn may_evict(&self, author: &Author, reason: StopReason, from: &Placement) -> bool {
        match author.role {
            Role::Admin => true,
            // The controllers are the agent of every fake node.
            Role::Controller => reason != StopReason::Pressure || self.node(from.node).is_some_and(Node::is_fake),
            Role::Agent => reason == StopReason::Pressure && author.name == from.node_name,
            _ => false,
        }
    }
}
