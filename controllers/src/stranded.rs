//! Pods that were told to stop and whose node is silent, for the workloads that must not replace them meanwhile.

use omega_api::model::Condition;
use omega_api::workload::node_named_by;
use omega_core::{CellState, Delta, Object, Uid};

use crate::workload::blocked;

/// Returns the condition to report if `pod` is stopping on a silent node.
pub fn stranded(cell: &CellState, pod: &Object) -> Option<Condition> {
    let node = cell.node(pod.placement()?.node)?;
    (is_stopping(pod) && !node.is_ready()).then(|| {
        let remedy = "if that is off, delete the node, or the pod with --force";
        blocked("PodLost", &format!("{} may still run on its silent node; {remedy}", pod.key()))
    })
}

/// Returns the owners of the pods that are stopping on a node whose lease has just come or gone.
pub fn owners_of_stopping<'a>(delta: &Delta, cell: &'a CellState) -> impl Iterator<Item = Uid> + use<'a> {
    let name = node_named_by(delta.object().key()).filter(|_| delta.before.is_none() || delta.after.is_none());
    let pods = name.and_then(|name| cell.node_named(name)).into_iter().flat_map(|node| cell.pods_on(node.id()));
    pods.filter(|pod| is_stopping(pod)).filter_map(|pod| Some(pod.owner()?.uid))
}

fn is_stopping(pod: &Object) -> bool {
    pod.stop().is_some() && pod.may_be_running()
}
