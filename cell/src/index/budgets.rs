//! What each disruption budget covers, so that no eviction has to look at other pods.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::ledger::{edit, set};
use super::shelf::{Shelf, Spot};
use crate::budget::Budget;
use crate::{Key, Labels, Object, Revision, Uid};

/// A budget and its unfinished pods.
#[derive(Clone, Debug)]
pub(crate) struct Cover {
    pub(crate) budget: Budget,
    /// `None` if it selects no pod.
    spot: Option<Spot>,
    /// Those that take room and are ready.
    pub(crate) ready: u64,
    by_owner: HashMap<Option<Uid>, u64>,
    /// The sum of [`share`] over the owners. It is wide, since a saturated sum could not be taken apart again.
    expected: u128,
    /// With the revision of the order.
    stopping: BTreeSet<(Revision, Uid)>,
}

/// How many pods an owner should have. Its `spec.replicas` is believed, so that the gap between a pod's going and its
/// replacement's coming does not pass for a smaller workload.
fn share(pods: u64, replicas: Option<u64>) -> u128 {
    replicas.filter(|_| pods > 0).unwrap_or(pods).into()
}

impl Cover {
    /// How many pods there should be.
    pub(crate) fn expected(&self) -> u64 {
        self.expected.try_into().unwrap_or(u64::MAX)
    }

    pub(crate) fn last_stopped(&self) -> Option<Uid> {
        self.stopping.last().map(|(_, pod)| *pod)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Budgets {
    covers: HashMap<Key, Cover>,
    shelf: Shelf<Key>,
    /// The `spec.replicas` of every object that has it.
    replicas: HashMap<Uid, u64>,
}

impl Budgets {
    pub(crate) fn len(&self) -> usize {
        self.covers.len()
    }

    /// The budgets that select such a pod, in no order.
    pub(crate) fn covering<'a>(
        &'a self,
        namespace: &str,
        labels: &Labels,
    ) -> impl Iterator<Item = (&'a Key, &'a Cover)> {
        let candidates = self.shelf.candidates(namespace, labels).map(|key| (key, &self.covers[key]));
        candidates.filter(|(_, cover)| cover.budget.covers(labels))
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&Cover> {
        self.covers.get(key)
    }

    /// The caller must count the pods that it selects.
    pub(crate) fn insert(&mut self, key: &Key, budget: Budget) {
        let spot = budget.selector.as_ref().map(|selector| self.shelf.insert(key, Some(&key.namespace), selector));
        let (ready, by_owner, expected, stopping) = Default::default();
        self.covers.insert(key.clone(), Cover { budget, spot, ready, by_owner, expected, stopping });
    }

    pub(crate) fn remove(&mut self, key: &Key) {
        if let Some(spot) = self.covers.remove(key).and_then(|cover| cover.spot) {
            self.shelf.remove(key, &spot);
        }
    }

    /// Counts a pod in or out, for every budget, and says how many that took a look at.
    pub(crate) fn count_pod(&mut self, pod: &Object, is_there: bool) -> usize {
        if self.covers.is_empty() {
            return 0;
        }
        let namespace = &pod.key().namespace;
        let keys: Vec<Key> = self.covering(namespace, pod.labels()).map(|(key, _)| key.clone()).collect();
        keys.iter().for_each(|key| self.count_for(key, pod, is_there));
        keys.len() + self.shelf.broad_in(namespace)
    }

    /// The same for one budget, which must select the pod.
    pub(crate) fn count_for(&mut self, key: &Key, pod: &Object, is_there: bool) {
        if pod.phase().is_finished() {
            return;
        }
        let cover = self.covers.get_mut(key).expect("the budget is live");
        let step = |count: u64| if is_there { count + 1 } else { count - 1 };
        if pod.is_active() && pod.is_ready() {
            cover.ready = step(cover.ready);
        }
        if let Some(stop) = pod.stop() {
            set(&mut cover.stopping, (stop.stamp.revision(), pod.uid()), is_there);
        }
        let owner = pod.owner().map(|owner| owner.uid);
        let replicas = owner.and_then(|owner| self.replicas.get(&owner).copied());
        edit(&mut cover.by_owner, &owner, |pods| {
            cover.expected = cover.expected + share(step(*pods), replicas) - share(*pods, replicas);
            *pods = step(*pods);
        });
    }

    /// Takes note of what an object that is not a pod now is. Says whether it had to look at every budget.
    pub(crate) fn note_owner(&mut self, uid: Uid, object: Option<&Object>, has_children: bool) -> bool {
        // Most objects have no such field, and are not worth parsing.
        let body = object.map(Object::body).filter(|body| body.json().contains("\"replicas\""));
        let new = body.and_then(|body| body.to_value()["spec"]["replicas"].as_u64());
        let old = match new {
            Some(replicas) => self.replicas.insert(uid, replicas),
            None => self.replicas.remove(&uid),
        };
        if old == new || !has_children {
            return false;
        }
        for cover in self.covers.values_mut() {
            let pods = cover.by_owner.get(&Some(uid)).copied().unwrap_or(0);
            cover.expected = cover.expected + share(pods, new) - share(pods, old);
        }
        true
    }
}
