//! Figures for one pod on one node.

use crate::{Fit, Node, Pod, Resources};

/// One step of skew counts as much as the heaviest affinity term.
const SKEW_WEIGHT: f64 = 100.0;
/// Stands for the skew of a node without the label, so that other wishes still tell two such nodes apart.
const MAX_SKEW: f64 = 1e6;
/// As in Kubernetes, an operator's taint counts for more than a pod's terms.
const SOFT_TAINT_WEIGHT: f64 = 1000.0;
/// A node that will evict the pod is worse than any other, so this outweighs all the rest together.
const EXPIRING_TAINT_WEIGHT: f64 = 1e10;

/// How well `node` meets what the pods of `fit` prefer. Higher is better, and zero is indifferent.
///
/// It is the weights of the preferred affinity terms that the node meets, less those of anti-affinity, less 100 for
/// each `maxSkew` that its domain is ahead under `ScheduleAnyway`, less 1,000 for each `PreferNoSchedule` taint that
/// the pods do not tolerate. A `NoExecute` taint that they tolerate only for a time takes off 10^10, which is more
/// than all the rest.
///
/// ```
/// # let mut test = omega_client::testing::TestCell::new();
/// test.add_node("n1 taint=spot:PreferNoSchedule").add_pod("a");
/// # let cell = test.state();
/// # let (pod, node) = (cell.pod(test.object("Pod", "a").uid()).unwrap(), &cell.nodes()[0]);
/// assert_eq!(omega_client::policy::preference(&cell.fit(pod.class()), node), -1000.0);
/// ```
pub fn preference(fit: &Fit, node: &Node) -> f64 {
    let met = fit.preferences(node);
    f64::from(met.node_affinity) + met.pod_affinity as f64
        - SKEW_WEIGHT * met.skew.min(MAX_SKEW)
        - SOFT_TAINT_WEIGHT * f64::from(met.soft_taints)
        - EXPIRING_TAINT_WEIGHT * f64::from(met.expiring_taints)
}

/// Whether the pod's [`preference`] for a node may depend on where other pods are.
pub(crate) fn prefers_by_neighbours(pod: &Pod) -> bool {
    pod.template().has_terms() && pod.template().has_preferences()
}

/// The largest share of the node's CPU, memory or pod count that would be taken with `pod` on it.
///
/// For a pod that borrows, this and [`slack`] go by what the node can lend.
///
/// ```
/// # let mut test = omega_client::testing::TestCell::new();
/// test.add_node("n1 cpu=4 memory=8Gi").add_pod("a cpu=1 memory=4Gi");
/// # let cell = test.state();
/// # let (pod, node) = (cell.pod(test.object("Pod", "a").uid()).unwrap(), &cell.nodes()[0]);
/// assert_eq!(omega_client::policy::load(&pod, node), 0.5);
/// ```
pub fn load(pod: &Pod, node: &Node) -> f64 {
    let (used, asked, all) = (node.used(), pod.requests(), node.allocatable());
    let taken = |amount: fn(&Resources) -> u64| {
        let used = if pod.class().borrows() { amount(all) - amount(&node.lendable()) } else { amount(used) };
        share(used.saturating_add(amount(asked)), amount(all))
    };
    taken(|it| it.cpu).max(taken(|it| it.memory)).max(taken(|it| it.pods))
}

/// The largest share of the node's CPU, its memory or the GPUs that `pod` asks for that the pod would leave free.
///
/// Each is useless without the others, so this is small only when all are nearly used up.
///
/// ```
/// # let mut test = omega_client::testing::TestCell::new();
/// test.add_node("n1 cpu=4 memory=8Gi").add_pod("a cpu=1 memory=4Gi");
/// # let cell = test.state();
/// # let (pod, node) = (cell.pod(test.object("Pod", "a").uid()).unwrap(), &cell.nodes()[0]);
/// assert_eq!(omega_client::policy::slack(&pod, node), 0.75);
/// ```
pub fn slack(pod: &Pod, node: &Node) -> f64 {
    let lendable = pod.class().borrows().then(|| node.lendable());
    let (free, asked, all) = (lendable.as_ref().unwrap_or(node.free()), pod.requests(), node.allocatable());
    let left = |it: &str| share(free.get(it).saturating_sub(asked.get(it)), all.get(it));
    left("cpu").max(left("memory")).max(pod.template().gpu().map_or(0.0, |gpu| left(&gpu.resource)))
}

pub(super) fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// An author's score as a cost. What is not a number ranks last.
pub(super) fn as_cost(score: f64) -> f64 {
    if score.is_nan() { f64::INFINITY } else { -score }
}
