//! What each disruption budget covers, so that no eviction has to look at other pods.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::ledger::{edit, set};
use super::selector_index::{SelectorIndex, Slot};
use crate::budget::{Budget, EvictedPods, evicted_pods};
use crate::{Key, Labels, Object, Revision, StopReason, Uid};

/// A budget and its unfinished pods.
#[derive(Clone, Debug)]
pub(crate) struct BudgetStatus {
    pub(crate) budget: Budget,
    /// Where its selector is in the index, or `None` if it selects no pod.
    slot: Option<Slot>,
    /// How many of its pods take room and are ready.
    pub(crate) ready: u64,
    /// The expected pods, going by the pods that have not been evicted.
    kept: Expected,
    /// The expected pods, going by the evicted pods too, as version 1 of the rules counts.
    unfinished: Expected,
    /// The evicted pods that the budget's status records as missing from `kept`.
    pub(crate) evicted: EvictedPods,
    /// The stopping pods, each with the revision at which it was told to stop.
    stopping: BTreeSet<(Revision, Uid)>,
}

/// How many pods there should be, going by the owners of some pods.
#[derive(Clone, Debug, Default)]
struct Expected {
    by_owner: HashMap<Option<Uid>, u64>,
    /// The sum of [`share`] over the owners. It has 128 bits, since nothing could be subtracted correctly from a
    /// saturated sum.
    total: u128,
}

/// Returns how many pods an owner should have. Its `spec.replicas` counts if it has one, so that the workload does not
/// look smaller while a pod awaits its replacement.
fn share(pods: u64, replicas: Option<u64>) -> u128 {
    replicas.filter(|_| pods > 0).unwrap_or(pods).into()
}

impl Expected {
    fn count(&mut self, owner: Option<Uid>, replicas: Option<u64>, is_there: bool) {
        edit(&mut self.by_owner, &owner, |pods| {
            let after = if is_there { *pods + 1 } else { *pods - 1 };
            self.total = self.total + share(after, replicas) - share(*pods, replicas);
            *pods = after;
        });
    }

    fn rescale(&mut self, owner: Uid, old: Option<u64>, new: Option<u64>) {
        let pods = self.by_owner.get(&Some(owner)).copied().unwrap_or(0);
        self.total = self.total + share(pods, new) - share(pods, old);
    }

    fn total(&self) -> u64 {
        self.total.try_into().unwrap_or(u64::MAX)
    }
}

impl BudgetStatus {
    /// Returns how many pods there should be, going by those that have not been evicted.
    pub(crate) fn expected_by_kept(&self) -> u64 {
        self.kept.total()
    }

    pub(crate) fn expected_by_first_rules(&self) -> u64 {
        self.unfinished.total()
    }

    /// Whether the owner has a pod here that has not been evicted.
    pub(crate) fn has_kept_pod_of(&self, owner: Option<Uid>) -> bool {
        self.kept.by_owner.contains_key(&owner)
    }

    pub(crate) fn last_stopped(&self) -> Option<Uid> {
        self.stopping.last().map(|(_, pod)| *pod)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Budgets {
    statuses: HashMap<Key, BudgetStatus>,
    selector_index: SelectorIndex<Key>,
    /// The `spec.replicas` of every object that has it.
    replicas: HashMap<Uid, u64>,
    /// For each owner, the budgets that select any of its unfinished pods.
    over_owner: HashMap<Uid, BTreeSet<Key>>,
}

impl Budgets {
    pub(crate) fn len(&self) -> usize {
        self.statuses.len()
    }

    /// Returns the budgets that select such a pod, in no order.
    pub(crate) fn covering<'a>(
        &'a self,
        namespace: &str,
        labels: &Labels,
    ) -> impl Iterator<Item = (&'a Key, &'a BudgetStatus)> {
        let candidates = self.selector_index.candidates(namespace, labels).map(|key| (key, &self.statuses[key]));
        candidates.filter(|(_, status)| status.budget.covers(labels))
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&BudgetStatus> {
        self.statuses.get(key)
    }

    /// Returns the owner's `spec.replicas`, if it has that field.
    pub(crate) fn replicas_of(&self, owner: Option<Uid>) -> Option<u64> {
        self.replicas.get(&owner?).copied()
    }

    /// Adds a budget. The caller must count the pods that it selects.
    pub(crate) fn insert(&mut self, key: &Key, budget: Budget) {
        let slot =
            budget.selector.as_ref().map(|selector| self.selector_index.insert(key, Some(&key.namespace), selector));
        let status = BudgetStatus {
            budget,
            slot,
            ready: 0,
            kept: Expected::default(),
            unfinished: Expected::default(),
            evicted: EvictedPods::new(),
            stopping: BTreeSet::new(),
        };
        self.statuses.insert(key.clone(), status);
    }

    pub(crate) fn note_status(&mut self, budget: &Object) {
        if let Some(status) = self.statuses.get_mut(budget.key()) {
            status.evicted = evicted_pods(budget.status());
        }
    }

    pub(crate) fn remove(&mut self, key: &Key) {
        let Some(status) = self.statuses.remove(key) else { return };
        if let Some(slot) = status.slot {
            self.selector_index.remove(key, &slot);
        }
        for owner in status.unfinished.by_owner.keys().flatten() {
            edit(&mut self.over_owner, owner, |budgets| set(budgets, key.clone(), false));
        }
    }

    /// Adds a pod to the counts of every budget, or removes it. Returns the steps of work that this took.
    pub(crate) fn count_pod(&mut self, pod: &Object, is_there: bool) -> usize {
        if self.statuses.is_empty() {
            return 0;
        }
        let namespace = &pod.key().namespace;
        let keys: Vec<Key> = self.covering(namespace, pod.labels()).map(|(key, _)| key.clone()).collect();
        keys.iter().for_each(|key| self.count_for(key, pod, is_there));
        keys.len() + self.selector_index.broad_in(namespace)
    }

    /// Like [`Budgets::count_pod`] for one budget, which must select the pod.
    pub(crate) fn count_for(&mut self, key: &Key, pod: &Object, is_there: bool) {
        if pod.phase().is_finished() {
            return;
        }
        let status = self.statuses.get_mut(key).expect("the budget is live");
        if pod.is_active() && pod.is_ready() {
            status.ready = if is_there { status.ready + 1 } else { status.ready - 1 };
        }
        if let Some(stop) = pod.stop() {
            set(&mut status.stopping, (stop.stamp.revision(), pod.uid()), is_there);
        }
        let owner = pod.owner().map(|owner| owner.uid);
        let replicas = owner.and_then(|owner| self.replicas.get(&owner).copied());
        status.unfinished.count(owner, replicas, is_there);
        let is_first_or_last = status.unfinished.by_owner.get(&owner).copied().unwrap_or(0) == u64::from(is_there);
        if let Some(owner) = owner.filter(|_| is_first_or_last) {
            edit(&mut self.over_owner, &owner, |budgets| set(budgets, key.clone(), is_there));
        }
        if pod.stop().is_none_or(|stop| stop.reason == StopReason::Deleted) {
            status.kept.count(owner, replicas, is_there);
        }
    }

    /// Records the `spec.replicas` of an object that is not a pod, or its removal. If that has changed, it returns
    /// how many budgets had to be updated.
    pub(crate) fn note_owner(&mut self, uid: Uid, object: Option<&Object>) -> Option<usize> {
        // Most objects have no such field, and are not worth parsing.
        let body = object.map(Object::body).filter(|body| body.json().contains("\"replicas\""));
        let new = body.and_then(|body| body.to_value()["spec"]["replicas"].as_u64());
        let old = match new {
            Some(replicas) => self.replicas.insert(uid, replicas),
            None => self.replicas.remove(&uid),
        };
        if old == new {
            return None;
        }
        for key in self.over_owner.get(&uid).into_iter().flatten() {
            let status = self.statuses.get_mut(key).expect("the budget is live");
            status.kept.rescale(uid, old, new);
            status.unfinished.rescale(uid, old, new);
        }
        Some(self.over_owner.get(&uid).map_or(0, BTreeSet::len))
    }
}
