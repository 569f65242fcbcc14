//! Shares the cell between namespaces, and packs pods so that little of it is stranded.

use omega_core::policy::{preference, prefers_by_neighbours};
use omega_core::{CellState, Choice, ClassId, Fit, Node, NodePartition, Plan, Pod, Reach, Uid, WHOLE_DEVICE};

use super::admit::start;
use super::defragment::Defragmenter;
use super::mix::Mix;
use super::pairing::Pairing;
use super::pools::Pools;
use super::preferred_nodes::PreferredNodeCache;
use super::scores::as_cost;
use super::stranding::gpu_kinds;
use super::top_nodes::{Cost, TopNodes, is_lower};
use super::{SMALL_CELL, index_of, slack};

/// How many of a pod's most preferred nodes are added to a sample.
const PREFERRED_NODES: usize = 64;
/// How many nodes are scored for a pod that borrows, in a large cell.
const LENDERS_SCORED: usize = 128;
/// The count of stranded GPUs is an estimate, so it is rounded to this fraction of a GPU, and later criteria decide
/// among equals.
const STRANDING_STEP: f64 = 0.005;
/// How many leading criteria of a cost are never traded to avoid a race. A race is reason enough to pack worse, but not
/// to go against a preference or to take a GPU needlessly.
const STRICT_CRITERIA: usize = 3;
/// A scheduler that [keeps apart](Mix::keeping_apart) adds one fallback for each of these numbers: the node with the
/// most slack among that many drawn at random.
const ROOMY_FALLBACK_DRAWS: [usize; 5] = [1, 2, 4, 8, 16];

/// Decides a round as the built-in `batch` scheduler does, with a `score` of your own.
///
/// Pods go by priority. Within one, short, small and old jobs go first, and namespaces that are past their
/// [fair share](super::fair_shares) last. Room is kept for the first jobs that cannot start, and later ones use it if
/// they will probably end in time. Gangs and preemption are as in [`admit`](super::admit), and pods that have opted in
/// are moved to make room.
///
/// Of the nodes that fit, a pod takes the one with:
///
/// 1. the highest [`preference`];
/// 2. the highest `score`, which is `|_, _, _| 0.0` in the built-in scheduler;
/// 3. no GPUs if it needs none;
/// 4. the fewest GPUs stranded by it or taken where they are scarce, going by the pods in `mix`;
/// 5. a partly used GPU, if the pod needs a part of one;
/// 6. no room that waiting pods of the opposite shape would fill better;
/// 7. pods on it already, and then the least [`slack`].
///
/// Each criterion only breaks the ties of the one before. The next pods of the same class follow to that node for as
/// long as it ranks no worse than it did. In a cell of more than 256 nodes, `score` sees a sample of them.
///
/// ```
/// use omega_client::{Plan, Scheduler, policy};
///
/// #[derive(Default)]
/// struct SpotFirst(policy::Mix);
///
/// impl Scheduler for SpotFirst {
///     fn schedule(&mut self, plan: &mut Plan) {
///         policy::batch(plan, &mut self.0, |_, _, node| f64::from(node.labels().get("spot").is_some()));
///     }
/// }
///
/// let mut cell = omega_client::testing::TestCell::new();
/// cell.add_scheduler("spot-first", SpotFirst::default());
/// cell.add_node("n1 cpu=4").add_node("n2 cpu=4 @spot=true").add_pod("a cpu=1").settle();
/// assert_eq!(cell.node_of("a"), Some("n2"));
/// ```
pub fn batch(plan: &mut Plan, mix: &mut Mix, score: impl FnMut(&CellState, &Pod, &Node) -> f64) {
    mix.refresh(plan);
    let partition = if mix.keeps_apart { plan.partition() } else { NodePartition::default() };
    let (mut planner, mut defragmenter) = (std::mem::take(&mut mix.planner), Defragmenter::default());
    let mut packer = Packer {
        mix,
        score,
        partition,
        pools: None,
        preferred_nodes: PreferredNodeCache::default(),
        pairing: Pairing::default(),
        run: None,
    };
    planner.decide(plan, |plan: &mut Plan, pods: &[Pod]| {
        pods.iter().for_each(|pod| packer.mix.note_dequeued(plan, pod));
        packer.mix.gpus.update_estimates();
        start(plan, pods, |plan, pod| packer.choose(plan, pod), Some(&mut defragmenter)).is_ok()
    });
    mix.planner = planner;
}

/// What it costs to put a pod on a node. Lower is better in every field, and a flag is 0 or 1.
#[derive(Clone, Copy)]
struct PackingCost {
    negated_preference: f64,
    negated_score: f64,
    has_gpus: f64,
    stranded_gpus: f64,
    /// Whether the node has GPUs, and no partly used one that the pod could share.
    shares_no_device: f64,
    is_left_for_others: f64,
    is_empty: f64,
    is_outside_partition: f64,
    slack: f64,
}

impl PackingCost {
    /// Returns the criteria in the order in which they are compared.
    fn in_order(&self) -> Cost<9> {
        [
            self.negated_preference,
            self.negated_score,
            self.has_gpus,
            self.stranded_gpus,
            self.shares_no_device,
            self.is_left_for_others,
            self.is_empty,
            self.is_outside_partition,
            self.slack,
        ]
    }
}

/// The state that one round keeps from one pod to the next.
struct Packer<'a, S> {
    mix: &'a mut Mix,
    score: S,
    partition: NodePartition,
    /// The candidate nodes. They are collected only in a large cell.
    pools: Option<Pools>,
    preferred_nodes: PreferredNodeCache,
    pairing: Pairing,
    run: Option<Run>,
}

/// A series of pods of one class that go to the same node, and reuse one choice.
struct Run {
    class: ClassId,
    reach: Reach,
    /// Whether the pods have lost a race before.
    has_lost: bool,
    node_index: usize,
    cost: Cost<9>,
    choice: Choice,
    pods_left: u64,
}

impl<S: FnMut(&CellState, &Pod, &Node) -> f64> Packer<'_, S> {
    fn choose(&mut self, plan: &Plan, pod: &Pod) -> Option<Choice> {
        let (cell, fit, has_lost) = (plan.cell(), plan.cell().fit(pod.class()), plan.lost_races(pod) > 0);
        // The last choice is reused for a like pod while the node still fits and costs no more than when it was chosen.
        let last = self.run.take().filter(|run| {
            (run.class, run.has_lost) == (pod.class().id(), has_lost)
                && run.reach == *plan.reach()
                && run.pods_left > 0
                && fit.on(&cell.nodes()[run.node_index])
                && !is_lower(&run.cost, &self.cost(cell, &fit, pod, run.node_index).in_order())
        });
        self.run = last.or_else(|| self.start_run(plan, &fit, pod, has_lost));
        let run = self.run.as_mut()?;
        run.pods_left -= 1;
        Some(run.choice.clone())
    }

    fn start_run(&mut self, plan: &Plan, fit: &Fit, pod: &Pod, has_lost: bool) -> Option<Run> {
        let (cell, sample) = (plan.cell(), self.sample(plan, pod));
        let mut costs: Vec<_> = sample.into_iter().map(|it| (self.cost(cell, fit, pod, it), it)).collect();
        loop {
            let mut top_nodes = TopNodes::of(costs.iter().map(|(cost, node_index)| (cost.in_order(), *node_index)))?;
            top_nodes.shuffle_ties(plan, STRICT_CRITERIA, has_lost);
            let (winner, class) = (top_nodes.winner(), pod.class().id());
            let (node, node_index, cost) = (&cell.nodes()[winner.node_index], winner.node_index, winner.cost);
            let pods_left = self.pairing.allow(plan, self.mix, pod, node_index);
            // The winner's room is better left for pods of another shape, so it is marked and the nodes are ranked
            // again.
            if pods_left == 0 {
                costs[winner.index].0.is_left_for_others = 1.0;
                continue;
            }
            if let Some(pools) = &mut self.pools {
                pools.choose(node, node_index);
            }
            let PackingCost { stranded_gpus, slack, .. } = costs[winner.index].0;
            // Adding zero turns -0.0 into 0.0.
            let stranded = gpu_kinds(node).next().map(|_| ("stranded-gpus", stranded_gpus + 0.0));
            let scores = [("slack", slack), ("node-pods", node.used().pods as f64)];
            let mut choice = top_nodes.choice(plan, pod, scores.into_iter().chain(stranded));
            if self.mix.keeps_apart && !prefers_by_neighbours(pod) {
                costs.retain(|(other, _)| other.in_order()[..STRICT_CRITERIA] == cost[..STRICT_CRITERIA]);
                let roomy_fallbacks = roomy_fallbacks(plan, &costs, &choice);
                choice = choice.or(roomy_fallbacks);
            }
            return Some(Run { class, reach: plan.reach().clone(), has_lost, node_index, cost, choice, pods_left });
        }
    }

    /// Returns the indexes of the nodes to score for `pod`.
    fn sample(&mut self, plan: &Plan, pod: &Pod) -> Vec<usize> {
        let cell = plan.cell();
        if cell.nodes().len() <= SMALL_CELL {
            return plan.sample(pod).map(|node| index_of(cell, node)).collect();
        }
        // The pools leave out nodes that are full by requests, and those have the most to lend.
        let mut sample = match pod.class().borrows() {
            true => plan.sample(pod).take(LENDERS_SCORED).map(|node| index_of(cell, node)).collect(),
            false => {
                self.pools.get_or_insert_with(|| Pools::of(cell, self.mix.least, self.partition)).sample(plan, pod)
            }
        };
        if !sample.is_empty() {
            self.preferred_nodes.add_to(&mut sample, plan, pod, PREFERRED_NODES);
        }
        sample
    }

    fn cost(&mut self, cell: &CellState, fit: &Fit, pod: &Pod, node_index: usize) -> PackingCost {
        let node = &cell.nodes()[node_index];
        let has_gpus = gpu_kinds(node).next().is_some();
        let stranded =
            if has_gpus { self.mix.gpus.stranded_by(pod, node) + self.mix.gpus.scarcity.cost(pod, node) } else { 0.0 };
        PackingCost {
            negated_preference: -preference(fit, node),
            negated_score: as_cost((self.score)(cell, pod, node)),
            has_gpus: f64::from(has_gpus),
            stranded_gpus: (stranded / STRANDING_STEP).round() * STRANDING_STEP,
            shares_no_device: f64::from(has_gpus && !shares_a_device(pod, node)),
            is_left_for_others: f64::from(self.pairing.is_left_for_others(self.mix, pod, node_index)),
            is_empty: f64::from(node.used().pods == 0),
            is_outside_partition: f64::from(!self.partition.contains(node)),
            slack: slack(pod, node),
        }
    }
}

/// Returns further fallbacks for `choice`, the least slack first. Rival schedulers all take the nearly full nodes at
/// once, and seldom the nodes with much room.
fn roomy_fallbacks(plan: &Plan, costs: &[(PackingCost, usize)], choice: &Choice) -> Vec<Uid> {
    let by_slack = |a: &&(PackingCost, usize), b: &&(PackingCost, usize)| a.0.slack.total_cmp(&b.0.slack);
    let roomiest_of = |draws| (0..draws).filter_map(|_| costs.get(plan.random(costs.len()))).max_by(by_slack);
    let mut drawn = Vec::from_iter(ROOMY_FALLBACK_DRAWS.into_iter().filter_map(roomiest_of));
    drawn.sort_unstable_by(|a, b| by_slack(a, b).then(a.1.cmp(&b.1)));
    drawn.dedup_by_key(|(_, node_index)| *node_index);
    let nodes = drawn.into_iter().map(|(_, node_index)| plan.cell().nodes()[*node_index].id());
    nodes.filter(|node| *node != choice.node() && !choice.fallbacks().contains(node)).collect()
}

fn shares_a_device(pod: &Pod, node: &Node) -> bool {
    let Some(gpu) = pod.template().gpu() else { return false };
    node.free_devices(&gpu.resource).any(|free| (gpu.share..WHOLE_DEVICE).contains(&free))
}
