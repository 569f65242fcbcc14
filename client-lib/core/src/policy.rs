//! The measures that the runtime and every policy must agree on: what a pod prefers, whether it ends, and what a
//! namespace weighs.

pub use omega_api::weight::{WEIGHT_ANNOTATION, namespace_weight};

pub use crate::shares::{QueueStanding, Shares};
use crate::{FAKE_DURATION_ANNOTATION, Fit, Node, Object, Pod};

/// One step of skew counts as much as the heaviest affinity term.
const SKEW_WEIGHT: f64 = 100.0;
/// The skew that is assumed for a node without the topology label. It is finite, so that other preferences still rank
/// two such nodes.
const MAX_SKEW: f64 = 1e6;
/// As in Kubernetes, an operator's taint counts for more than a pod's terms.
const SOFT_TAINT_WEIGHT: f64 = 1000.0;
/// The order of a queue's flavors is an operator's too, and counts for more than a taint that only discourages.
const FLAVOR_WEIGHT: f64 = 1e5;
/// A node that will evict the pod is worse than any other, so this outweighs all the rest together.
const EXPIRING_TAINT_WEIGHT: f64 = 1e10;

/// Whether a pod runs until somebody stops it: it always restarts, and states no limit, estimate or fake duration.
///
/// ```
/// use omega_client::policy::is_endless;
///
/// let mut cell = omega_client::testing::TestCell::new();
/// cell.add_pod("server").add_pod("task limit=1h");
/// assert!(is_endless(&cell.pod("server")) && !is_endless(&cell.pod("task")));
/// ```
pub fn is_endless(pod: &Object) -> bool {
    pod.template().restarts_always()
        && pod.template().limit().is_none()
        && pod.estimate().is_none()
        && pod.annotations().get(FAKE_DURATION_ANNOTATION).is_none()
}

/// Returns how well `node` meets what the pods of `fit` prefer. Higher is better, and zero is indifferent.
///
/// It is the weights of the preferred affinity terms that the node meets, less those of anti-affinity, less 100 for
/// each `maxSkew` that its domain is ahead under `ScheduleAnyway`, less 1,000 for each `PreferNoSchedule` taint that
/// the pods do not tolerate, less 100,000 for each flavor that their queue would rather give them. A `NoExecute` taint that they tolerate only for a time takes off 10^10, which is more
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
        - FLAVOR_WEIGHT * f64::from(met.earlier_flavors)
        - EXPIRING_TAINT_WEIGHT * f64::from(met.expiring_taints)
}

/// Whether the pod's [`preference`] for a node may depend on where other pods are.
pub fn prefers_by_neighbours(pod: &Pod) -> bool {
    pod.template().has_terms() && pod.template().has_preferences()
}
