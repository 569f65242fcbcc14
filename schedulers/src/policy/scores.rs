//! Scores for one pod on one node.

use omega_core::{Node, Pod, Resources};

/// Returns the largest share of the node's CPU, memory or pod count that would be taken with `pod` on it.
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

/// Returns the largest share of the node's CPU, its memory or the GPUs that `pod` asks for that the pod would leave
/// free.
///
/// Each resource is useless without the others, so the slack is small only when all are nearly used up.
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

/// Turns a caller's score into a cost. NaN ranks last.
pub(super) fn as_cost(score: f64) -> f64 {
    if score.is_nan() { f64::INFINITY } else { -score }
}
