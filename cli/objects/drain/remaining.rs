//! The pods that a drain has yet to see go, kept so that each eviction costs the same however many are left.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use omega_api::workload::{EvictionAllowance, is_daemon, node_named_by};
use omega_core::{CellState, Delta, Key, Object, Phase, Uid, kind};

/// Pods that the budgets treat alike: they have the same budgets and the same readiness.
type Likeness = (Vec<Key>, bool);

pub struct Remaining {
    nodes: HashSet<Uid>,
    /// Every pod that is left, with its likeness if it has not been told to stop.
    pods: HashMap<Uid, Option<Likeness>>,
    active: BTreeMap<Likeness, BTreeSet<Uid>>,
    /// The pods that have changed since [`Remaining::take_changed`].
    changed: BTreeSet<Uid>,
}

impl Remaining {
    pub fn on(nodes: &[Object], cell: &CellState) -> Remaining {
        let (pods, active, changed) = Default::default();
        let mut remaining = Remaining { nodes: nodes.iter().map(Object::uid).collect(), pods, active, changed };
        remaining.review_all(cell);
        remaining
    }

    pub fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    pub fn follow(&mut self, deltas: &[Delta], cell: &CellState) {
        let mut has_new_budgets = false;
        for delta in deltas {
            let (object, [before, after]) = (delta.object(), [&delta.before, &delta.after].map(Option::as_ref));
            let is_edited = before.map(Object::spec_stamp) != after.map(Object::spec_stamp);
            has_new_budgets |= is_edited && object.key().kind == kind::DISRUPTION_BUDGET;
            // A node that has fallen silent leaves its stopping pods stuck.
            if let Some(node) = node_named_by(object.key()).and_then(|name| cell.node_named(name)) {
                cell.pods_on(node.id()).for_each(|pod| self.review(pod.uid(), cell));
            }
            self.review(object.uid(), cell);
        }
        if has_new_budgets {
            self.review_all(cell);
        }
    }

    fn review_all(&mut self, cell: &CellState) {
        let pods = Vec::from_iter(self.nodes.iter().flat_map(|node| cell.pods_on(*node)).map(Object::uid));
        pods.into_iter().for_each(|pod| self.review(pod, cell));
    }

    fn review(&mut self, uid: Uid, cell: &CellState) {
        if let Some(likeness) = self.pods.remove(&uid).flatten()
            && self.active.get_mut(&likeness).is_some_and(|pods| pods.remove(&uid) && pods.is_empty())
        {
            self.active.remove(&likeness);
        }
        let is_there = |pod: &&Object| pod.placement().is_some_and(|placement| self.nodes.contains(&placement.node));
        let Some(pod) = cell.object(uid).filter(is_there).filter(|pod| pod.may_be_running() && !is_daemon(pod)) else {
            return;
        };
        // A pod that has not started is under no budget.
        let budgets =
            || if pod.phase() == Phase::Pending { Vec::new() } else { EvictionAllowance::new(cell).budgets_of(pod) };
        let likeness = pod.is_active().then(|| (budgets(), pod.is_ready()));
        if let Some(likeness) = &likeness {
            self.active.entry(likeness.clone()).or_default().insert(uid);
        }
        self.pods.insert(uid, likeness);
        self.changed.insert(uid);
    }

    /// Returns the pods that the budgets let go together, and the first of each sort that they keep.
    pub fn due_and_kept<'a>(&self, cell: &'a CellState) -> [Vec<&'a Object>; 2] {
        let (mut allowance, mut due, mut kept) = (EvictionAllowance::new(cell), Vec::new(), Vec::new());
        for pods in self.active.values() {
            for pod in pods.iter().filter_map(|pod| cell.object(*pod)) {
                if !allowance.take(pod) {
                    kept.push(pod);
                    break;
                }
                due.push(pod);
            }
        }
        [due, kept]
    }

    /// Returns the pods that are left and have changed since the last call.
    pub fn take_changed<'a>(&mut self, cell: &'a CellState) -> Vec<&'a Object> {
        let changed = std::mem::take(&mut self.changed).into_iter().filter(|pod| self.pods.contains_key(pod));
        changed.filter_map(|pod| cell.object(pod)).collect()
    }
}
