//! Shares the cell between namespaces, and packs pods so that little of it is stranded.

use omega_core::policy::{preference, prefers_by_neighbours};
use omega_core::{CellState, Choice, ClassId, Fit, Node, NodePartition, Plan, Pod, Uid, WHOLE_DEVICE};

use super::mix::Mix;
use super::pairing::Pairing;
use super::pools::Pools;
use super::preferred_nodes::PreferredNodeCache;
use super::scores::as_cost;
use super::stranding::gpu_kinds;
use super::top_nodes::{Cost, TopNodes, is_lower};
use super::{SMALL_CELL, admit, fair_shares, index_of, slack};

const PREFERRED_NODES: usize = 64;
const LENDERS_WEIGHED: usize = 128;
/// Stranding is an estimate, so it is rounded to this part of a GPU and tightness settles the rest.
const STRANDING_STEP: f64 = 0.005;
/// A race is reason enough to pack worse, but not to go against a preference or to take a GPU needlessly.
const FIRM_FIGURES: usize = 3;
/// Places in a cost.
const STRANDED: usize = 3;
const LEFT_FOR_OTHERS: usize = 5;
const SLACK: usize = 8;
/// One that keeps apart also names the roomiest of so many nodes, drawn at random, for each of these.
const REFUGE_DRAWS: [usize; 5] = [1, 2, 4, 8, 16];

/// Decides a round as the built-in `batch` scheduler does, with a `score` of your own.
///
/// Pods go by priority, then by the [`fair_shares`] of their namespaces and then by age, through [`admit`]. Of the
/// nodes that fit, a pod takes the one with:
///
/// 1. the highest [`preference`];
/// 2. the highest `score`, which is `|_, _, _| 0.0` in the built-in scheduler;
/// 3. no GPUs if it needs none;
/// 4. the fewest GPUs stranded by it or taken where they are scarce, going by the pods in `mix`;
/// 5. a started device if it needs a part of one;
/// 6. no room that waiting pods of the opposite shape would fill better;
/// 7. pods on it already, and then the least [`slack`].
///
/// Each step only breaks the ties of the one before. The next pods of the same class follow to that node for as long
/// as it ranks no worse than it did. In a cell of more than 256 nodes, `score` sees a sample of them.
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
/// ```
pub fn batch(plan: &mut Plan, mix: &mut Mix, score: impl FnMut(&CellState, &Pod, &Node) -> f64) {
    mix.refresh(plan);
    let (pools, preferred_nodes, pairing, run) = Default::default();
    let partition = if mix.keeps_apart { plan.partition() } else { NodePartition::default() };
    let (mut packer, mut shares) =
        (Packer { mix, score, partition, pools, preferred_nodes, pairing, run }, fair_shares());
    while let Some(pods) = plan.next_ready(&mut shares) {
        pods.iter().for_each(|pod| packer.mix.see(plan, pod));
        packer.mix.gpus.digest();
        admit(plan, &pods, |plan, pod| packer.choose(plan, pod));
    }
}

/// What one round remembers between pods.
struct Packer<'a, S> {
    mix: &'a mut Mix,
    score: S,
    partition: NodePartition,
    /// Only a large cell has them.
    pools: Option<Pools>,
    preferred_nodes: PreferredNodeCache,
    pairing: Pairing,
    run: Option<Run>,
}

/// Pods of one class that go to one node, with one choice.
struct Run {
    class: ClassId,
    has_lost: bool,
    position: usize,
    cost: Cost<9>,
    choice: Choice,
    pods_left: u64,
}

impl<S: FnMut(&CellState, &Pod, &Node) -> f64> Packer<'_, S> {
    fn choose(&mut self, plan: &Plan, pod: &Pod) -> Option<Choice> {
        let (cell, fit, has_lost) = (plan.cell(), plan.cell().fit(pod.class()), plan.lost_races(pod) > 0);
        let last = self.run.take().filter(|run| {
            (run.class, run.has_lost) == (pod.class().id(), has_lost)
                && run.pods_left > 0
                && fit.on(&cell.nodes()[run.position])
                && !is_lower(&run.cost, &self.cost(cell, &fit, pod, run.position))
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
            let mut top_nodes = TopNodes::of(costs.iter().copied())?;
            top_nodes.scatter(plan, FIRM_FIGURES, has_lost);
            let (winner, class) = (top_nodes.winner(), pod.class().id());
            let (node, position, cost) = (&cell.nodes()[winner.position], winner.position, winner.cost);
            let pods_left = self.pairing.allow(plan, self.mix, pod, position);
            if pods_left == 0 {
                costs[winner.index].0[LEFT_FOR_OTHERS] = 1.0;
                continue;
            }
            self.pools.iter_mut().for_each(|pools| pools.choose(node, position));
            let stranded = gpu_kinds(node).next().map(|_| ("stranded-gpus", cost[STRANDED] + 0.0));
            let scores = [("slack", cost[SLACK]), ("node-pods", node.used().pods as f64)];
            let mut choice = top_nodes.choice(plan, pod, scores.into_iter().chain(stranded));
            if self.mix.keeps_apart && !prefers_by_neighbours(pod) {
                costs.retain(|(other, _)| other[..FIRM_FIGURES] == cost[..FIRM_FIGURES]);
                let refuges = refuges(plan, &costs, &choice);
                choice = choice.or(refuges);
            }
            return Some(Run { class, has_lost, position, cost, choice, pods_left });
        }
    }

    fn sample(&mut self, plan: &Plan, pod: &Pod) -> Vec<usize> {
        let cell = plan.cell();
        if cell.nodes().len() <= SMALL_CELL {
            return plan.sample(pod).map(|node| index_of(cell, node)).collect();
        }
        // The pools leave out nodes that are full by requests, and those have the most to lend.
        let mut sample = match pod.class().borrows() {
            true => plan.sample(pod).take(LENDERS_WEIGHED).map(|node| index_of(cell, node)).collect(),
            false => {
                self.pools.get_or_insert_with(|| Pools::of(cell, self.mix.least, self.partition)).sample(plan, pod)
            }
        };
        if !sample.is_empty() {
            self.preferred_nodes.add_to(&mut sample, plan, pod, PREFERRED_NODES);
        }
        sample
    }

    fn cost(&mut self, cell: &CellState, fit: &Fit, pod: &Pod, position: usize) -> Cost<9> {
        let node = &cell.nodes()[position];
        let has_gpus = gpu_kinds(node).next().is_some();
        let stranded = if has_gpus { self.mix.gpus.strands(pod, node) + self.mix.gpus.scarce(pod, node) } else { 0.0 };
        [
            -preference(fit, node),
            as_cost((self.score)(cell, pod, node)),
            f64::from(has_gpus),
            (stranded / STRANDING_STEP).round() * STRANDING_STEP,
            f64::from(has_gpus && !shares_a_device(pod, node)),
            f64::from(self.pairing.is_left_for_others(self.mix, pod, position)),
            f64::from(node.used().pods == 0),
            f64::from(!self.partition.contains(node)),
            slack(pod, node),
        ]
    }
}

/// Further fallbacks for `choice`, the tightest first. Rivals take the tight nodes all at once, and seldom the roomy.
fn refuges(plan: &Plan, costs: &[(Cost<9>, usize)], choice: &Choice) -> Vec<Uid> {
    let by_slack = |a: &&(Cost<9>, usize), b: &&(Cost<9>, usize)| a.0[SLACK].total_cmp(&b.0[SLACK]);
    let roomiest_of = |draws| (0..draws).filter_map(|_| costs.get(plan.random(costs.len()))).max_by(by_slack);
    let mut drawn = Vec::from_iter(REFUGE_DRAWS.into_iter().filter_map(roomiest_of));
    drawn.sort_unstable_by(|a, b| by_slack(a, b).then(a.1.cmp(&b.1)));
    drawn.dedup_by_key(|(_, position)| *position);
    let nodes = drawn.into_iter().map(|(_, position)| plan.cell().nodes()[*position].id());
    nodes.filter(|node| *node != choice.node() && !choice.fallbacks().contains(node)).collect()
}

fn shares_a_device(pod: &Pod, node: &Node) -> bool {
    let Some(gpu) = pod.template().gpu() else { return false };
    node.free_devices(&gpu.resource).any(|free| (gpu.share..WHOLE_DEVICE).contains(&free))
}
