//! Who may evict whom: the rules `priority` and `budget`, as far as one eviction decides them.

use std::collections::BTreeMap;

use super::placement::not_as_needed;
use super::{refuse, winner};
use crate::budget::Budget;
use crate::limits::MAX_PREEMPTION_GRACE;
use crate::{Author, CellState, Object, Phase, Refusal, Role, Rule, Stamp, Stop, StopReason, Uid};

impl CellState {
    /// Whether the priorities let `pod` take the place of `victim`.
    pub fn outranks(&self, pod: &Object, victim: &Object) -> bool {
        self.outranks_value(pod, victim.priority().value)
    }

    /// Whether any pod that takes room has a priority that lets `pod` preempt it.
    pub fn outranks_any(&self, pod: &Object) -> bool {
        self.lowest_priority().is_some_and(|lowest| self.outranks_value(pod, lowest))
    }

    fn outranks_value(&self, pod: &Object, victim: i32) -> bool {
        pod.priority().may_preempt && victim < pod.priority().value.min(self.settings.production())
    }

    pub(super) fn check_rank(&self, pod: &Object, victim: &Object) -> Result<(), Refusal> {
        let (own, theirs) = (pod.priority(), victim.priority().value);
        let why = match () {
            () if self.outranks(pod, victim) => return Ok(()),
            () if !own.may_preempt => "its preemptionPolicy is Never".into(),
            () if theirs >= own.value => format!("its priority of {} is not above {theirs}", own.value),
            () => "production never preempts production".into(),
        };
        Err(refuse(Rule::Priority, pod.key(), &format!("cannot preempt {}: {why}", victim.key())))
    }

    pub(crate) fn check_eviction(
        &self,
        stamp: &Stamp,
        pod: Uid,
        reason: StopReason,
        beneficiary: Option<Uid>,
    ) -> Result<Stop, Refusal> {
        let (pod, _) = self.existing_pod(pod)?;
        let Some(placement) = pod.placement().filter(|_| pod.is_active()) else { return Err(not_as_needed(pod)) };
        let on_node = |refusal: Refusal| refusal.on(placement.node_name.clone());
        let author = stamp.author();
        let mut stop = Stop::new(reason, None, pod.template().grace(), false, stamp.clone());
        match (reason, beneficiary) {
            (StopReason::Preempted, Some(beneficiary)) => {
                let (beneficiary, _) = self.own_waiting_pod(author, beneficiary)?;
                self.check_rank(beneficiary, pod).map_err(on_node)?;
                (stop.beneficiary, stop.grace) =
                    (Some(beneficiary.key().clone()), stop.grace.min(MAX_PREEMPTION_GRACE));
            }
            (StopReason::Preempted | StopReason::Deleted | StopReason::Unknown, _) | (_, Some(_)) => {
                let words = "cannot be evicted so: give a reason, and a beneficiary exactly if it is a preemption";
                return Err(refuse(Rule::Invalid, pod.key(), words));
            }
            (StopReason::Rebalanced, None) => self.check_ownership(author, pod).map_err(on_node)?,
            (_, None) if may_evict(author, reason, &placement.node_name) => {}
            (_, None) => {
                let words = format!("cannot be evicted as {reason} by the {} {author}", author.role);
                return Err(on_node(refuse(Rule::Ownership, pod.key(), &words)));
            }
        }
        if matches!(reason, StopReason::Preempted | StopReason::Rebalanced | StopReason::Drained) {
            self.check_budgets(pod).map_err(on_node)?;
        }
        Ok(stop)
    }

    /// Whether the pod's disruption budgets would let it be evicted now.
    pub fn check_budgets(&self, pod: &Object) -> Result<(), Refusal> {
        // As in Kubernetes, a pod that has not started serves nobody.
        if pod.phase() == Phase::Pending {
            return Ok(());
        }
        for (key, budget) in self.settings.budgets.of(&pod.key().namespace).filter(|(_, it)| it.covers(pod.labels())) {
            if budget.always_allows_unready && !pod.is_ready() {
                continue;
            }
            let covered = self.covered(budget, &key.namespace);
            let ready = covered.iter().filter(|pod| pod.is_active() && pod.is_ready()).count() as u64;
            let (left, needed) =
                (ready - u64::from(pod.is_active() && pod.is_ready()), budget.must_stay_ready(self.expected(&covered)));
            if left < needed {
                let words = format!("cannot be evicted: {key} needs {needed} ready pods, and would have {left}");
                let stopped = covered.iter().filter_map(|pod| Some((&pod.stop()?.stamp, *pod)));
                let last = stopped.max_by_key(|(stamp, pod)| (stamp.revision(), pod.uid()));
                return Err(
                    refuse(Rule::Budget, pod.key(), &words).lost_to(last.map(|(stamp, pod)| winner(stamp, pod)))
                );
            }
        }
        Ok(())
    }

    #[doc(hidden)]
    pub fn is_under_a_budget(&self, pod: &Object) -> bool {
        self.settings.budgets.of(&pod.key().namespace).any(|(_, budget)| budget.covers(pod.labels()))
    }

    pub(super) fn covered(&self, budget: &Budget, namespace: &str) -> Vec<&Object> {
        let pods = self.classes.pods_where(|class| class.namespace() == namespace && budget.covers(class.labels()));
        pods.into_iter().filter_map(|pod| self.object(pod)).filter(|pod| !pod.phase().is_finished()).collect()
    }

    /// How many pods there should be. An owner's `spec.replicas` is believed, so that the gap between a pod's going
    /// and its replacement's coming does not pass for a smaller workload.
    pub(super) fn expected(&self, covered: &[&Object]) -> u64 {
        let mut by_owner: BTreeMap<Option<Uid>, u64> = BTreeMap::new();
        covered.iter().for_each(|pod| *by_owner.entry(pod.owner().map(|owner| owner.uid)).or_default() += 1);
        let replicas = |owner: Option<Uid>| self.object(owner?)?.body().to_value()["spec"]["replicas"].as_u64();
        by_owner.into_iter().map(|(owner, pods)| replicas(owner).unwrap_or(pods)).fold(0, u64::saturating_add)
    }
}

fn may_evict(author: &Author, reason: StopReason, node: &str) -> bool {
    match author.role {
        Role::Admin => true,
        Role::Controller => reason != StopReason::Pressure,
        Role::Agent => reason == StopReason::Pressure && author.name == node,
        _ => false,
    }
}
