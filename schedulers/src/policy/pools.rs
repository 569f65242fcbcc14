//! The nodes of a large cell that are worth weighing for a pod that is to be packed.
//!
//! Invariant: a decision looks at a bounded number of nodes, unless the pod fits almost nowhere.

use std::collections::VecDeque;

use omega_core::{CellState, Node, NodePartition, Plan, Pod};

use super::index_of;
use super::mix::Shape;
use super::stranding::gpu_kinds;

/// How many partly filled nodes one decision looks at, and how many of them it weighs.
const STARTED_LOOKED_AT: usize = 1024;
const STARTED_WEIGHED: usize = 128;
/// How many of those in other schedulers' partitions it weighs, if some in its own will do.
const FOREIGN_WEIGHED: usize = 16;
/// How many empty nodes it weighs, and how many of those that were chosen last.
const EMPTY_WEIGHED: usize = 16;
const RECENT_WEIGHED: usize = 16;

/// Positions among the cell's nodes, for one round.
#[derive(Default)]
pub(super) struct Pools {
    plain: Pool,
    with_gpus: Pool,
    recent: VecDeque<usize>,
}

#[derive(Default)]
struct Pool {
    started: Vec<usize>,
    /// Started too, and in another scheduler's partition.
    foreign: Vec<usize>,
    /// As of the start of the round.
    empty: Vec<usize>,
}

impl Pools {
    /// Of the nodes with room for the `least` that any pod asks for.
    pub(super) fn of(cell: &CellState, least: Shape, partition: NodePartition) -> Pools {
        let mut pools = Pools::default();
        for (position, node) in cell.nodes().iter().enumerate() {
            let free = node.free();
            if free.pods > 0 && free.cpu >= least.cpu && free.memory >= least.memory {
                let pool = pools.pool_of(node);
                match node.used().pods {
                    0 => pool.empty.push(position),
                    _ if partition.contains(node) => pool.started.push(position),
                    _ => pool.foreign.push(position),
                }
            }
        }
        pools
    }

    fn pool_of(&mut self, node: &Node) -> &mut Pool {
        if gpu_kinds(node).next().is_some() { &mut self.with_gpus } else { &mut self.plain }
    }

    /// Takes note that a pod is about to go on `node`.
    pub(super) fn choose(&mut self, node: &Node, position: usize) {
        if node.used().pods == 0 {
            self.pool_of(node).started.push(position);
        }
        if !self.recent.contains(&position) {
            self.recent.push_front(position);
            self.recent.truncate(RECENT_WEIGHED);
        }
    }

    /// Nodes that `pod` fits, in an order that differs between rivals. It is empty only if there are none.
    pub(super) fn sample(&self, plan: &Plan, pod: &Pod) -> Vec<usize> {
        let (nodes, fit) = (plan.cell().nodes(), plan.cell().fit(pod.class()));
        let Some(any) = plan.sample(pod).next() else { return Vec::new() };
        let fits = |position: &usize| fit.on(&nodes[*position]);
        let draw = |pool: &Pool| {
            let is_empty = |position: &usize| nodes[*position].used().pods == 0;
            let mut started = in_turn(plan, &pool.started);
            let mut found: Vec<usize> =
                started.by_ref().take(STARTED_LOOKED_AT).filter(fits).take(STARTED_WEIGHED).collect();
            // No number is drawn without need, so that a seed means the same to a scheduler that has no rival.
            let mut foreign = (!pool.foreign.is_empty()).then(|| in_turn(plan, &pool.foreign)).into_iter().flatten();
            let wanted = if found.is_empty() { STARTED_WEIGHED } else { FOREIGN_WEIGHED };
            found.extend(foreign.by_ref().take(STARTED_LOOKED_AT).filter(fits).take(wanted));
            found.extend(in_turn(plan, &pool.empty).filter(is_empty).filter(fits).take(EMPTY_WEIGHED));
            if found.is_empty() {
                found.extend(started.chain(foreign).filter(fits).take(STARTED_WEIGHED));
            }
            found
        };
        let mut sample = if pod.template().gpu().is_none() { draw(&self.plain) } else { Vec::new() };
        if sample.is_empty() {
            sample = draw(&self.with_gpus);
        }
        for position in self.recent.iter().copied().filter(fits).chain([index_of(plan.cell(), any)]) {
            if !sample.contains(&position) {
                sample.push(position);
            }
        }
        sample
    }
}

/// All of `positions`, from a random one on.
fn in_turn<'a>(plan: &Plan, positions: &'a [usize]) -> impl Iterator<Item = usize> + use<'a> {
    let (before, after) = positions.split_at(plan.random(positions.len()));
    after.iter().chain(before).copied()
}
