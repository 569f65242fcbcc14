//! Spreads the replicas of a workload, so that losing a node or a zone loses few of them.
//!
//! A round keeps a scored sample for each workload, and reuses it for the next replicas. Scores go stale as pods are
//! placed, so the winner is scored again before it is taken, and the ranking is repeated if its score has changed.
//!
//! Invariant: a decision scores a bounded sample of nodes, which is all of them in a small cell.

use omega_core::collections::HashMap;
use omega_core::policy::preference;
use omega_core::{CellState, Choice, ClassId, Fit, Name, Node, Plan, Pod, Reach, Stage, Uid};

use super::preferred_nodes::PreferredNodeCache;
use super::scores::as_cost;
use super::top_nodes::{Cost, TopNodes};
use super::{SMALL_CELL, admit, fair_shares, index_of, index_of_pod, load};

/// The sample size for a pod that depends on where other pods are. Such a sample is scored again for each pod, so it is
/// smaller.
const DEPENDENT_POD_SAMPLE: usize = 64;
/// A sample is reused for one pod of its class for every this many nodes in it.
const NODES_PER_USE: usize = 4;
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// How many leading criteria of a cost are never traded to avoid a race. A race is reason enough to take a node with
/// more load, but not one that spreads worse.
const STRICT_CRITERIA: usize = 4;

/// Decides a round as the built-in `service` scheduler does, with a `score` of your own.
///
/// Pods go by priority, [fair share](fair_shares) and age, through [`admit`]. Of the nodes that fit, a pod takes the one with:
///
/// 1. the highest [`preference`];
/// 2. the highest `score`, which is `|_, _, _| 0.0` in the built-in scheduler;
/// 3. the fewest replicas of its owner, and then the zone with the fewest;
/// 4. the lowest [`load`].
///
/// Each criterion only breaks the ties of the one before, so round your score if the later ones should matter. In a
/// cell of more than 256 nodes, `score` sees a sample of them.
///
/// ```
/// use omega_client::policy;
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1").add_node("n2 @power=solar").add_pod("a");
/// cell.round("mine", |plan| {
///     policy::service(plan, |_, _, node| f64::from(node.labels().get("power") == Some("solar")));
/// });
/// assert_eq!(cell.node_of("a"), Some("n2"));
/// ```
pub fn service(plan: &mut Plan, mut score: impl FnMut(&CellState, &Pod, &Node) -> f64) {
    let mut spreads = HashMap::<SpreadKey, ReplicaSpread>::default();
    let mut preferred_nodes = PreferredNodeCache::default();
    let mut counted: Vec<(SpreadKey, usize)> = Vec::new();
    let mut shares = fair_shares();
    while let Some(pods) = plan.next_ready(&mut shares) {
        let mut has_missed = false;
        let admitted = admit(plan, &pods, |plan, pod| {
            let spread = spreads.entry(SpreadKey::of(pod)).or_insert_with(|| ReplicaSpread::of(plan.cell(), pod));
            let chosen = spread.choose(plan, pod, &mut preferred_nodes, &mut score);
            has_missed |= chosen.is_none();
            let (choice, node_index) = chosen?;
            spread.count(plan.cell(), node_index, 1);
            counted.push((SpreadKey::of(pod), node_index));
            Some(choice)
        });
        if has_missed || admitted.is_err() || pods.len() > 1 || counted.len() > 1 {
            recount(&mut spreads, plan.cell(), &counted, &pods);
        }
        counted.clear();
    }
}

/// Corrects the replica counts after an undone gang or a preemption. Either puts `pods` elsewhere than was `counted`,
/// and frees room.
fn recount(
    spreads: &mut HashMap<SpreadKey, ReplicaSpread>,
    cell: &CellState,
    counted: &[(SpreadKey, usize)],
    pods: &[Pod],
) {
    let placed = pods.iter().filter_map(|pod| Some((SpreadKey::of(pod), index_of_pod(cell, pod.uid())?, 1)));
    for (spread_key, node_index, change) in
        counted.iter().map(|(spread_key, node_index)| (*spread_key, *node_index, -1)).chain(placed)
    {
        spreads.entry(spread_key).and_modify(|spread| {
            spread.count(cell, node_index, change);
            spread.sampled_for = None;
        });
    }
}

/// Identifies the pods that are spread apart. Pods without an owner are spread from the pods of their class in the same
/// round.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum SpreadKey {
    Owner(Uid),
    Class(ClassId),
}

impl SpreadKey {
    fn of(pod: &Pod) -> SpreadKey {
        pod.owner().map_or(SpreadKey::Class(pod.class().id()), |owner| SpreadKey::Owner(owner.uid))
    }
}

/// Where the replicas of one workload are, and the nodes that are candidates for the next replica.
#[derive(Default)]
struct ReplicaSpread {
    on_node: HashMap<usize, i32>,
    zones: HashMap<Name, usize>,
    in_zone: Vec<i32>,
    sample: Vec<Candidate>,
    sampled_for: Option<(ClassId, Reach)>,
    uses_left: usize,
    /// The index in the sample of the node that was chosen last, and the preference for it.
    last: Option<(usize, f64)>,
}

#[derive(Clone, Copy, PartialEq)]
struct Candidate {
    node_index: usize,
    preference: f64,
    replicas: i32,
    zone: usize,
    load: f64,
}

impl ReplicaSpread {
    fn of(cell: &CellState, pod: &Pod) -> ReplicaSpread {
        let mut spread = ReplicaSpread::default();
        let Some(children) = pod.owner().map(|owner| cell.children(owner.uid)) else { return spread };
        let placed = children.at(Stage::Starting).chain(children.at(Stage::Ready));
        let mut by_node = HashMap::<Uid, i32>::default();
        placed
            .filter_map(|replica| cell.object(replica)?.placement())
            .for_each(|it| *by_node.entry(it.node).or_default() += 1);
        for (node, replicas) in by_node.into_iter().filter_map(|(node, replicas)| Some((cell.node(node)?, replicas))) {
            spread.count(cell, index_of(cell, node), replicas);
        }
        spread
    }

    fn zone_of(&mut self, node: &Node) -> usize {
        let zone = node.labels().get(ZONE_LABEL).unwrap_or_default();
        self.zones.get(zone).copied().unwrap_or_else(|| {
            self.zones.insert(zone.into(), self.in_zone.len());
            self.in_zone.push(0);
            self.in_zone.len() - 1
        })
    }

    fn count(&mut self, cell: &CellState, node_index: usize, change: i32) {
        *self.on_node.entry(node_index).or_default() += change;
        let zone = self.zone_of(&cell.nodes()[node_index]);
        self.in_zone[zone] += change;
    }

    fn score_candidate(&mut self, fit: &Fit, pod: &Pod, node: &Node, node_index: usize) -> Candidate {
        let replicas = self.on_node.get(&node_index).copied().unwrap_or(0);
        Candidate {
            node_index,
            preference: preference(fit, node),
            replicas,
            zone: self.zone_of(node),
            load: load(pod, node),
        }
    }

    /// Brings one candidate up to date, or drops it if it no longer fits. Returns whether it was already up to date.
    fn confirm(&mut self, cell: &CellState, fit: &Fit, pod: &Pod, index: usize) -> bool {
        let (old, node) = (self.sample[index], &cell.nodes()[self.sample[index].node_index]);
        if !fit.on(node) {
            self.sample.swap_remove(index);
            return false;
        }
        self.sample[index] = self.score_candidate(fit, pod, node, old.node_index);
        self.sample[index] == old
    }

    /// Brings the sample up to date for `pod`, and returns whether it was drawn afresh.
    fn prepare(&mut self, plan: &Plan, fit: &Fit, pod: &Pod, preferred_nodes: &mut PreferredNodeCache) -> bool {
        let (cell, depends_on_other_pods) = (plan.cell(), depends_on_other_pods(fit, pod));
        let sampled_for = Some((pod.class().id(), plan.reach().clone()));
        let (is_small, is_same_class) = (cell.nodes().len() <= SMALL_CELL, self.sampled_for == sampled_for);
        let is_usable = is_same_class && self.uses_left > 0 && !(depends_on_other_pods && is_small);
        // The last replica changed only the node that it went to, so the other candidates keep their scores.
        if is_usable && !depends_on_other_pods {
            if let Some((index, _)) = self.last {
                self.confirm(cell, fit, pod, index);
            }
            return false;
        }
        let size = if depends_on_other_pods && !is_small { DEPENDENT_POD_SAMPLE } else { SMALL_CELL };
        let mut node_indexes: Vec<usize> = if is_usable {
            let kept = self.sample.iter().take(size).map(|it| it.node_index);
            kept.filter(|node_index| fit.on(&cell.nodes()[*node_index])).collect()
        } else {
            let drawn: Vec<usize> = plan.sample(pod).take(size).map(|node| index_of(cell, node)).collect();
            // A sample that has every node that fits cannot be improved.
            let is_whole = !depends_on_other_pods && (is_small || drawn.len() < size);
            self.uses_left = if is_whole { usize::MAX } else { size / NODES_PER_USE };
            if is_same_class && !depends_on_other_pods {
                preferred_nodes.forget(plan, pod);
            }
            drawn
        };
        if !node_indexes.is_empty() {
            preferred_nodes.add_to(&mut node_indexes, plan, pod, size);
        }
        self.sample =
            node_indexes.into_iter().map(|it| self.score_candidate(fit, pod, &cell.nodes()[it], it)).collect();
        (self.sampled_for, self.last) = (sampled_for, None);
        !is_usable
    }

    /// Chooses a node for `pod`, and returns the choice with the node's index.
    fn choose(
        &mut self,
        plan: &Plan,
        pod: &Pod,
        preferred_nodes: &mut PreferredNodeCache,
        score: &mut impl FnMut(&CellState, &Pod, &Node) -> f64,
    ) -> Option<(Choice, usize)> {
        let (cell, fit) = (plan.cell(), plan.cell().fit(pod.class()));
        let mut is_fresh = self.prepare(plan, &fit, pod, preferred_nodes);
        loop {
            let cost = |it: &Candidate| -> (Cost<5>, usize) {
                let custom = as_cost(score(cell, pod, &cell.nodes()[it.node_index]));
                ([-it.preference, custom, it.replicas.into(), self.in_zone[it.zone].into(), it.load], it.node_index)
            };
            // When the preferred nodes of a sample are used up, the cell may have more.
            let is_as_preferred =
                |it: &TopNodes<5>| self.last.is_none_or(|(_, last_preference)| -it.winner().cost[0] >= last_preference);
            let Some(mut top_nodes) = TopNodes::of(self.sample.iter().map(cost)).filter(is_as_preferred) else {
                // A fresh sample without a winner means that the pod fits nowhere. An old one is drawn again.
                if is_fresh {
                    self.sampled_for = None;
                    return None;
                }
                self.uses_left = 0;
                is_fresh = self.prepare(plan, &fit, pod, preferred_nodes);
                continue;
            };
            top_nodes.shuffle_ties(plan, STRICT_CRITERIA, plan.lost_races(pod) > 0);
            let winner = top_nodes.winner();
            // Other workloads' pods may have gone to the node since it was scored.
            if self.confirm(cell, &fit, pod, winner.index) {
                let [negated_preference, _, on_node, in_zone, load] = winner.cost;
                self.last = Some((winner.index, -negated_preference));
                self.uses_left -= 1;
                let scores = [("node-replicas", on_node), ("zone-replicas", in_zone), ("load", load)];
                return Some((top_nodes.choice(plan, pod, scores), winner.node_index));
            }
        }
    }
}

/// Whether a placement on one node can change how the pod fares on another.
fn depends_on_other_pods(fit: &Fit, pod: &Pod) -> bool {
    pod.template().has_terms() || fit.has_neighbours()
}
