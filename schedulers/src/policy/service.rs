//! Spreads the replicas of a workload, so that losing a node or a zone loses few of them.
//!
//! Invariant: a decision weighs a bounded sample of nodes, which is all of them in a small cell.

use omega_core::collections::HashMap;
use omega_core::policy::preference;
use omega_core::{CellState, Choice, ClassId, Fit, Name, Node, Plan, Pod, Stage, Uid};

use super::preferred_nodes::PreferredNodeCache;
use super::scores::as_cost;
use super::top_nodes::{Cost, TopNodes};
use super::{SMALL_CELL, admit, index_of, load};

/// The sample of a pod that depends on where other pods are. It is judged anew for each pod, so it is smaller.
const ENTANGLED_SAMPLE: usize = 64;
/// A sample serves one pod of its class for this many of its nodes.
const NODES_PER_USE: usize = 4;
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// A race is reason enough to take a node with more load, but not one that spreads worse.
const FIRM_FIGURES: usize = 4;

/// Decides a round as the built-in `service` scheduler does, with a `score` of your own.
///
/// Pods go by priority and then age, through [`admit`]. Of the nodes that fit, a pod takes the one with:
///
/// 1. the highest [`preference`];
/// 2. the highest `score`, which is `|_, _, _| 0.0` in the built-in scheduler;
/// 3. the fewest replicas of its owner, and then the zone with the fewest;
/// 4. the lowest [`load`].
///
/// Each step only breaks the ties of the one before, so round your score if the later ones should have a say. In a
/// cell of more than 256 nodes, `score` sees a sample of them.
///
/// ```
/// use omega_client::{Plan, policy};
///
/// fn schedule(plan: &mut Plan) {
///     policy::service(plan, |_, _, node| f64::from(node.labels().get("power") == Some("solar")));
/// }
/// ```
pub fn service(plan: &mut Plan, mut score: impl FnMut(&CellState, &Pod, &Node) -> f64) {
    let (mut spreads, mut preferred_nodes) =
        (HashMap::<SpreadKey, ReplicaSpread>::default(), PreferredNodeCache::default());
    let mut counted: Vec<(SpreadKey, usize)> = Vec::new();
    while let Some(pods) = plan.next_ready(|_, _| 0.0) {
        let mut has_missed = false;
        let is_placed = admit(plan, &pods, |plan, pod| {
            let spread = spreads.entry(SpreadKey::of(pod)).or_insert_with(|| ReplicaSpread::of(plan.cell(), pod));
            let chosen = spread.choose(plan, pod, &mut preferred_nodes, &mut score);
            has_missed |= chosen.is_none();
            let (choice, position) = chosen?;
            spread.count(plan.cell(), position, 1);
            counted.push((SpreadKey::of(pod), position));
            Some(choice)
        });
        if has_missed || !is_placed {
            recount(&mut spreads, plan.cell(), &counted, &pods);
        }
        counted.clear();
    }
}

/// A gang that was taken back, or a preemption, has put `pods` elsewhere than was `counted`, and freed room.
fn recount(
    spreads: &mut HashMap<SpreadKey, ReplicaSpread>,
    cell: &CellState,
    counted: &[(SpreadKey, usize)],
    pods: &[Pod],
) {
    let placed = pods.iter().filter_map(|pod| Some((SpreadKey::of(pod), index_of_pod(cell, pod.uid())?, 1)));
    for (spread_key, position, change) in
        counted.iter().map(|(spread_key, position)| (*spread_key, *position, -1)).chain(placed)
    {
        spreads.entry(spread_key).and_modify(|spread| {
            spread.count(cell, position, change);
            spread.sampled_for = None;
        });
    }
}

fn index_of_pod(cell: &CellState, pod: Uid) -> Option<usize> {
    cell.node(cell.object(pod)?.placement()?.node).map(|node| index_of(cell, node))
}

/// Pods without an owner are spread from those just like them in the same round.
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

/// Where the replicas of one workload are, and the nodes being weighed for the next.
#[derive(Default)]
struct ReplicaSpread {
    on_node: HashMap<usize, i32>,
    zones: HashMap<Name, usize>,
    in_zone: Vec<i32>,
    sample: Vec<Candidate>,
    sampled_for: Option<ClassId>,
    uses_left: usize,
    /// The index in the sample of the node that was chosen last, and the preference for it.
    last: Option<(usize, f64)>,
}

#[derive(Clone, Copy, PartialEq)]
struct Candidate {
    position: usize,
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
        placed.filter_map(|replica| index_of_pod(cell, replica)).for_each(|it| spread.count(cell, it, 1));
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

    fn count(&mut self, cell: &CellState, position: usize, change: i32) {
        *self.on_node.entry(position).or_default() += change;
        let zone = self.zone_of(&cell.nodes()[position]);
        self.in_zone[zone] += change;
    }

    fn weigh(&mut self, fit: &Fit, pod: &Pod, node: &Node, position: usize) -> Candidate {
        let replicas = self.on_node.get(&position).copied().unwrap_or(0);
        Candidate {
            position,
            preference: preference(fit, node),
            replicas,
            zone: self.zone_of(node),
            load: load(pod, node),
        }
    }

    /// Brings one candidate up to date, or drops it if it no longer fits. Says whether it was right as it stood.
    fn confirm(&mut self, cell: &CellState, fit: &Fit, pod: &Pod, index: usize) -> bool {
        let (old, node) = (self.sample[index], &cell.nodes()[self.sample[index].position]);
        if !fit.on(node) {
            self.sample.swap_remove(index);
            return false;
        }
        self.sample[index] = self.weigh(fit, pod, node, old.position);
        self.sample[index] == old
    }

    /// Makes the sample right for `pod`, and says whether it was drawn afresh.
    fn prepare(&mut self, plan: &Plan, fit: &Fit, pod: &Pod, preferred_nodes: &mut PreferredNodeCache) -> bool {
        let (cell, is_entangled) = (plan.cell(), is_entangled(fit, pod));
        let (is_small, is_same_class) = (cell.nodes().len() <= SMALL_CELL, self.sampled_for == Some(pod.class().id()));
        let is_usable = is_same_class && self.uses_left > 0 && !(is_entangled && is_small);
        if is_usable && !is_entangled {
            self.last.map(|(index, _)| self.confirm(cell, fit, pod, index));
            return false;
        }
        let size = if is_entangled && !is_small { ENTANGLED_SAMPLE } else { SMALL_CELL };
        let mut positions: Vec<usize> = if is_usable {
            let kept = self.sample.iter().take(size).map(|it| it.position);
            kept.filter(|position| fit.on(&cell.nodes()[*position])).collect()
        } else {
            let drawn: Vec<usize> = plan.sample(pod).take(size).map(|node| index_of(cell, node)).collect();
            // A sample that has every node that fits cannot be bettered.
            let is_whole = !is_entangled && (is_small || drawn.len() < size);
            self.uses_left = if is_whole { usize::MAX } else { size / NODES_PER_USE };
            if is_same_class && !is_entangled {
                preferred_nodes.forget(pod);
            }
            drawn
        };
        if !positions.is_empty() {
            preferred_nodes.add_to(&mut positions, plan, pod, size);
        }
        self.sample = positions.into_iter().map(|it| self.weigh(fit, pod, &cell.nodes()[it], it)).collect();
        (self.sampled_for, self.last) = (Some(pod.class().id()), None);
        !is_usable
    }

    /// The choice, and the position of its node.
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
                let custom = as_cost(score(cell, pod, &cell.nodes()[it.position]));
                ([-it.preference, custom, it.replicas.into(), self.in_zone[it.zone].into(), it.load], it.position)
            };
            // When the preferred nodes of a sample are used up, the cell may have more.
            let is_as_liked = |it: &TopNodes<5>| self.last.is_none_or(|(_, liked)| -it.winner().cost[0] >= liked);
            let Some(mut top_nodes) = TopNodes::of(self.sample.iter().map(cost)).filter(is_as_liked) else {
                if is_fresh {
                    self.sampled_for = None;
                    return None;
                }
                self.uses_left = 0;
                is_fresh = self.prepare(plan, &fit, pod, preferred_nodes);
                continue;
            };
            top_nodes.scatter(plan, FIRM_FIGURES, plan.lost_races(pod) > 0);
            let winner = top_nodes.winner();
            // Other workloads' pods may have gone there since it was weighed.
            if self.confirm(cell, &fit, pod, winner.index) {
                let [dislike, _, on_node, in_zone, load] = winner.cost;
                (self.last, self.uses_left) = (Some((winner.index, -dislike)), self.uses_left - 1);
                let scores = [("node-replicas", on_node), ("zone-replicas", in_zone), ("load", load)];
                return Some((top_nodes.choice(plan, pod, scores), winner.position));
            }
        }
    }
}

/// Whether a placement on one node can change how the pod fares on another.
fn is_entangled(fit: &Fit, pod: &Pod) -> bool {
    pod.template().has_terms() || fit.has_neighbours()
}
