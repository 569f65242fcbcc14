//! How many pods a disruption budget expects.
//!
//! Invariant: an eviction does not lower that number. Otherwise each would make the workload look smaller, and allow
//! the next. So a budget remembers evicted pods until they are replaced, or their owner no longer wants them.

use crate::budget::{EvictedPods, MAX_EVICTED_OWNERS, with_evicted_pods};
use crate::index::BudgetStatus;
use crate::{Body, CellState, Object, Uid};

impl CellState {
    pub(crate) fn expected_pods(&self, status: &BudgetStatus) -> u64 {
        if self.has_first_rules() {
            return status.expected_by_first_rules();
        }
        // An owner with `spec.replicas` counts for that number, unless a remaining pod has already brought it into the
        // sum. Any other owner counts for its evicted pods, for as long as it exists.
        let missing = |(owner, pods): (&Option<Uid>, &u64)| match self.ledger.budgets.replicas_of(*owner) {
            Some(_) if status.has_kept_pod_of(*owner) => 0,
            Some(replicas) => replicas,
            None if self.is_gone(*owner) => 0,
            None => *pods,
        };
        status.evicted.iter().map(missing).fold(status.expected_by_kept(), u64::saturating_add)
    }

    fn is_gone(&self, owner: Option<Uid>) -> bool {
        owner.is_some_and(|owner| self.object(owner).is_none())
    }

    /// Returns the budgets whose status must change now that `pod` has been evicted or created, each with that status.
    pub(crate) fn budget_statuses(&self, pod: &Object) -> Vec<(Uid, Body)> {
        let budgets = &self.ledger.budgets;
        if budgets.len() == 0 || !pod.is_pod() || self.has_first_rules() {
            return Vec::new();
        }
        let covering = budgets.covering(&pod.key().namespace, pod.labels());
        let mut statuses = Vec::new();
        for (key, status) in covering.filter(|(_, status)| status.budget.needs_expected()) {
            let evicted = self.evicted_after(status, pod);
            if let Some(budget) = self.get(key).filter(|_| evicted != status.evicted) {
                statuses.push((budget.uid(), with_evicted_pods(budget.status(), &evicted)));
            }
        }
        statuses.sort_unstable_by_key(|(budget, _)| *budget);
        statuses
    }

    fn evicted_after(&self, status: &BudgetStatus, pod: &Object) -> EvictedPods {
        let (mut evicted, owner) = (status.evicted.clone(), pod.owner().map(|owner| owner.uid));
        let has_replicas = |owner: Option<Uid>| self.ledger.budgets.replicas_of(owner).is_some();
        evicted.retain(|owner, _| !self.is_gone(*owner));
        if has_replicas(owner) && status.has_kept_pod_of(owner) {
            // The owner's `spec.replicas` accounts for all of its pods.
            evicted.remove(&owner);
        } else if pod.stop().is_some() {
            // Once too many owners are listed, further evictions are counted under no owner.
            let has_room = evicted.len() < MAX_EVICTED_OWNERS || evicted.contains_key(&owner);
            let pods = evicted.entry(owner.filter(|_| has_room)).or_default();
            *pods = pods.saturating_add(1);
        } else {
            // A new pod replaces one of its own owner, or else one that no owner has a count for.
            let other = || evicted.keys().copied().find(|other| !has_replicas(*other));
            if let Some(replaced) = evicted.contains_key(&owner).then_some(owner).or_else(other) {
                evicted.entry(replaced).and_modify(|pods| *pods -= 1);
                evicted.retain(|_, pods| *pods > 0);
            }
        }
        evicted
    }
}
