//! Selects the nodes of a large cell that are worth scoring for a pod that is to be packed.
//!
//! The nodes with room are sorted into pools once a round: with or without GPUs, and then occupied or empty. A decision
//! draws mostly occupied nodes, since packing fills those first, and adds a few empty and recently chosen ones.
//!
//! Invariant: a decision looks at a bounded number of nodes, unless the pod fits almost nowhere.

use std::collections::VecDeque;

use omega_core::{CellState, Node, NodePartition, Plan, Pod};

use super::mix::Shape;
use super::stranding::gpu_kinds;
use super::{CONFINED_SAMPLE, index_of};

/// How many occupied nodes one decision looks at.
const OCCUPIED_LOOKED_AT: usize = 1024;
/// How many occupied nodes one decision scores.
const OCCUPIED_SCORED: usize = 128;
/// How many nodes of other schedulers' partitions a decision scores, if some node in its own partition fits.
const FOREIGN_SCORED: usize = 16;
/// How many empty nodes one decision scores.
const EMPTY_SCORED: usize = 16;
/// How many of the most recently chosen nodes one decision scores.
const RECENT_SCORED: usize = 16;

/// The indexes of the candidate nodes for one round.
#[derive(Default)]
pub(super) struct Pools {
    plain: Pool,
    with_gpus: Pool,
    recent: VecDeque<usize>,
}

#[derive(Default)]
struct Pool {
    /// The nodes of this scheduler's partition that have pods and still have room.
    occupied: Vec<usize>,
    /// The same kind of nodes in other schedulers' partitions.
    foreign: Vec<usize>,
    /// The nodes that were empty at the start of the round.
    empty: Vec<usize>,
}

impl Pools {
    /// Collects the nodes that have room for `least`, the smallest requests of any waiting pod.
    pub(super) fn of(cell: &CellState, least: Shape, partition: NodePartition) -> Pools {
        let mut pools = Pools::default();
        for (node_index, node) in cell.nodes().iter().enumerate() {
            let free = node.free();
            if free.pods > 0 && free.cpu >= least.cpu && free.memory >= least.memory {
                let pool = pools.pool_of(node);
                match node.used().pods {
                    0 => pool.empty.push(node_index),
                    _ if partition.contains(node) => pool.occupied.push(node_index),
                    _ => pool.foreign.push(node_index),
                }
            }
        }
        pools
    }

    fn pool_of(&mut self, node: &Node) -> &mut Pool {
        if gpu_kinds(node).next().is_some() { &mut self.with_gpus } else { &mut self.plain }
    }

    /// Records that a pod is about to go on `node`.
    pub(super) fn choose(&mut self, node: &Node, node_index: usize) {
        if node.used().pods == 0 {
            self.pool_of(node).occupied.push(node_index);
        }
        if !self.recent.contains(&node_index) {
            self.recent.push_front(node_index);
            self.recent.truncate(RECENT_SCORED);
        }
    }

    /// Returns the indexes of some nodes that `pod` fits, in an order that differs between rival schedulers. The list
    /// is empty only if the pod fits nowhere.
    pub(super) fn sample(&self, plan: &Plan, pod: &Pod) -> Vec<usize> {
        // The pools cover the whole cell, so drawing from them would cost more than the reach is worth.
        if !plan.reach().is_whole_cell() {
            return plan.sample(pod).take(CONFINED_SAMPLE).map(|node| index_of(plan.cell(), node)).collect();
        }
        let (nodes, fit) = (plan.cell().nodes(), plan.cell().fit(pod.class()));
        let Some(any) = plan.sample(pod).next() else { return Vec::new() };
        let fits = |node_index: &usize| fit.on(&nodes[*node_index]);
        let draw = |pool: &Pool| {
            let is_empty = |node_index: &usize| nodes[*node_index].used().pods == 0;
            let mut occupied = from_random_start(plan, &pool.occupied);
            let mut found: Vec<usize> =
                occupied.by_ref().take(OCCUPIED_LOOKED_AT).filter(fits).take(OCCUPIED_SCORED).collect();
            // No random number is drawn needlessly, so that partitions do not change what a seed means to a scheduler
            // without rivals.
            let mut foreign =
                (!pool.foreign.is_empty()).then(|| from_random_start(plan, &pool.foreign)).into_iter().flatten();
            let wanted = if found.is_empty() { OCCUPIED_SCORED } else { FOREIGN_SCORED };
            found.extend(foreign.by_ref().take(OCCUPIED_LOOKED_AT).filter(fits).take(wanted));
            found.extend(from_random_start(plan, &pool.empty).filter(is_empty).filter(fits).take(EMPTY_SCORED));
            if found.is_empty() {
                found.extend(occupied.chain(foreign).filter(fits).take(OCCUPIED_SCORED));
            }
            found
        };
        // A pod that needs no GPU draws nodes with GPUs only if no other node in the pools fits.
        let mut sample = if pod.template().gpu().is_none() { draw(&self.plain) } else { Vec::new() };
        if sample.is_empty() {
            sample = draw(&self.with_gpus);
        }
        for node_index in self.recent.iter().copied().filter(fits).chain([index_of(plan.cell(), any)]) {
            if !sample.contains(&node_index) {
                sample.push(node_index);
            }
        }
        sample
    }
}

/// Returns all of `node_indexes`, starting at a random one and wrapping around.
fn from_random_start<'a>(plan: &Plan, node_indexes: &'a [usize]) -> impl Iterator<Item = usize> + use<'a> {
    let (before, after) = node_indexes.split_at(plan.random(node_indexes.len()));
    after.iter().chain(before).copied()
}
