//! A whole policy around one score.

use omega_core::{CellState, Node, Plan, Pod};

use super::preferred_nodes::PreferredNodeCache;
use super::scores::as_cost;
use super::top_nodes::TopNodes;
use super::{SMALL_CELL, admit, fair_shares, index_of};

/// How many of a pod's most preferred nodes are added to a sample.
const PREFERRED_NODES: usize = 64;
/// Only nodes with the same score are shuffled to avoid a race.
const STRICT_CRITERIA: usize = 2;

/// Decides a round by `score` alone: each pod takes the node that scores highest. Pods go by priority,
/// [fair share](fair_shares) and age, through [`admit`].
///
/// In [`batch`](super::batch) and [`service`](super::service) your score is one of several criteria in a fixed order. Here you
/// weigh them all, as kube-scheduler's plugins do, so a pod's [`preference`](omega_core::policy::preference) counts only if
/// you add it. In a cell of more than 256 nodes, `score` sees a sample that has the pod's most preferred ones.
///
/// ```
/// use omega_client::policy::{self, load, preference};
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_node("busy cpu=4").add_node("spot cpu=4 taint=spot:PreferNoSchedule").add_pod("old cpu=3 node=busy");
/// cell.add_pod("a cpu=1").round("mine", |plan| {
///     policy::weighted(plan, |cell, pod, node| preference(&cell.fit(pod.class()), node) - 2000.0 * load(pod, node));
/// });
/// assert_eq!(cell.node_of("a"), Some("spot"));
/// ```
pub fn weighted(plan: &mut Plan, mut score: impl FnMut(&CellState, &Pod, &Node) -> f64) {
    let (mut shares, mut preferred_nodes) = (fair_shares(), PreferredNodeCache::default());
    while let Some(pods) = plan.next_ready(&mut shares) {
        _ = admit(plan, &pods, |plan, pod| {
            let cell = plan.cell();
            let mut sample = Vec::from_iter(plan.sample(pod).take(SMALL_CELL).map(|node| index_of(cell, node)));
            if !sample.is_empty() {
                preferred_nodes.add_to(&mut sample, plan, pod, PREFERRED_NODES);
            }
            // The first criterion of a cost is the preference, which has no place of its own here.
            let costs = sample.into_iter().map(|it| ([0.0, as_cost(score(cell, pod, &cell.nodes()[it]))], it));
            let mut top_nodes = TopNodes::of(costs)?;
            top_nodes.shuffle_ties(plan, STRICT_CRITERIA, plan.lost_races(pod) > 0);
            Some(top_nodes.choice(plan, pod, []))
        });
    }
}
