//! Evicts the pods that do not tolerate a `NoExecute` taint of their node, or no longer do.

use std::collections::HashMap;

use omega_core::{CellState, Controller, Delta, Object, Pass, StopReason, Taint, TaintEffect, Timestamp, Uid, kind};

use crate::workload::has_come;

#[derive(Default)]
pub struct Taints {
    /// When each `NoExecute` taint was added, by node. A controller that starts later takes the time of the node's last
    /// edit, which can only be later.
    since: HashMap<Uid, Vec<(Taint, Timestamp)>>,
}

impl Controller for Taints {
    fn name(&self) -> &str {
        "taint-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        self.since.contains_key(&object.uid())
    }

    fn affected_by(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        let object = delta.object();
        if object.key().kind == kind::NODE {
            let known = self.since.remove(&object.uid()).unwrap_or_default();
            let edited = cell.object(object.uid()).unwrap_or(object).spec_stamp().time();
            let dated =
                |taint: &Taint| known.iter().find(|(it, _)| it == taint).cloned().unwrap_or((taint.clone(), edited));
            let taints = cell.node(object.uid()).into_iter().flat_map(|node| node.taints());
            let evicting = Vec::from_iter(taints.filter(|taint| taint.effect == TaintEffect::NoExecute).map(dated));
            if !evicting.is_empty() {
                self.since.insert(object.uid(), evicting);
            }
        }
        Vec::from_iter(object.placement().map(|placement| placement.node).filter(|node| self.since.contains_key(node)))
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let node = pass.object().uid();
        for pod in pass.cell().pods_on(node).filter(|pod| pod.is_active()) {
            let placed = pod.placement().map(|placement| placement.stamp.time()).unwrap_or_default();
            // A toleration runs from when both the pod and the taint were on the node. The first to run out evicts the
            // pod.
            let end = |(taint, since): &(Taint, Timestamp)| {
                let stay = pod.template().stay_under(taint)?;
                Some(pass.happened_at(placed).max(pass.happened_at(*since)) + stay)
            };
            let end = self.since[&node].iter().filter_map(end).min();
            if end.is_some_and(|end| has_come(pass, end)) {
                pass.evict(pod.uid(), StopReason::Tainted);
            }
        }
    }
}
