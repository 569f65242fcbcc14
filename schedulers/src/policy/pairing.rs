//! Leaves room on a node for waiting pods of the opposite shape, where the two fill it better than one alone.
//!
//! Pods that need mostly CPU use up a node's CPU and strand its memory, and pods that need mostly memory do the
//! reverse. Before a node is filled with one shape, this compares ways to divide it with a waiting shape that leans the
//! other way, and limits the first shape to its part of the best division.

use omega_core::collections::HashMap;
use omega_core::{Node, Plan, Pod};

use super::mix::{Mix, Shape};
use super::scores::share;

/// Leaving room may put another node into use, so it must fill at least this much more of a node. The gain is the sum
/// of the shares of CPU and memory.
const MIN_GAIN: f64 = 0.1;
/// How many ways of dividing one node between two shapes are compared at most.
const MAX_SPLITS: u64 = 128;

/// The room that one round has left for waiting pods. A shape is given as an index into [`Mix::waiting`].
#[derive(Default)]
pub(super) struct Pairing {
    /// For each node index: the shape that the node's room is left for, and the number of such pods.
    left_for: HashMap<usize, (usize, u64)>,
    /// For each shape: how many pods have room left for them, so that one pod does not keep many nodes open.
    provided: HashMap<usize, u64>,
}

impl Pairing {
    /// Whether the node's room is left for pods of another shape that are still to come.
    pub(super) fn is_left_for_others(&self, mix: &Mix, pod: &Pod, node_index: usize) -> bool {
        let partner = self.left_for.get(&node_index).map(|(partner, _)| &mix.waiting[*partner]);
        partner.is_some_and(|partner| partner.count > 0 && partner.shape != Shape::of(pod))
    }

    /// Returns how many pods like `pod` the node should take. If that is zero, the node's room is left for other pods
    /// from now on.
    pub(super) fn allow(&mut self, plan: &Plan, mix: &Mix, pod: &Pod, node_index: usize) -> u64 {
        // `u64::MAX` sets no limit. A node that is left for others has won in spite of that, and pods that need GPUs or
        // borrow are not paired.
        if self.is_left_for_others(mix, pod, node_index) || pod.template().gpu().is_some() || pod.class().borrows() {
            return u64::MAX;
        }
        if let Some((partner, count)) = self.left_for.remove(&node_index) {
            self.provided.entry(partner).and_modify(|provided| *provided -= count);
        }
        let (cell, own) = (plan.cell(), Shape::of(pod));
        let node = &cell.nodes()[node_index];
        let splits = mix.waiting.iter().enumerate().filter_map(|(index, partner)| {
            let unprovided = partner.count.saturating_sub(self.provided.get(&index).copied().unwrap_or(0));
            let could_come = || cell.pod(partner.last).is_some_and(|it| it.is_waiting() && plan.fits(&it, node));
            // The product is negative if one shape leans to CPU and the other to memory.
            let is_partner =
                unprovided > 0 && cpu_bias(own, node) * cpu_bias(partner.shape, node) < 0.0 && could_come();
            is_partner.then(|| best_split(node, own, partner.shape, unprovided)).flatten().map(|split| (index, split))
        });
        let Some((partner, split)) = splits.min_by(|a, b| a.1.unused.total_cmp(&b.1.unused)) else { return u64::MAX };
        if split.own == 0 {
            self.left_for.insert(node_index, (partner, split.partners));
            *self.provided.entry(partner).or_default() += split.partners;
        }
        split.own
    }
}

/// Returns the share of the node's CPU that `shape` takes, less the share of its memory.
fn cpu_bias(shape: Shape, node: &Node) -> f64 {
    share(shape.cpu, node.allocatable().cpu) - share(shape.memory, node.allocatable().memory)
}

/// A division of a node's free room between pods of two shapes.
struct Split {
    own: u64,
    partners: u64,
    /// The shares of CPU and of memory that stay free, added up.
    unused: f64,
}

/// Returns the division that leaves the least unused, or `None` if it is about as good to fill the node with pods of
/// the `own` shape.
fn best_split(node: &Node, own: Shape, partner: Shape, partners: u64) -> Option<Split> {
    let (room, pod_slots, all) = (Shape::free_on(node), node.free().pods, node.allocatable());
    let split = |count: u64| {
        let room = room.less(count, own);
        let partners = partner.times_in(room).min(partners).min(pod_slots - count);
        let left = room.less(partners, partner);
        Split { own: count, partners, unused: share(left.cpu, all.cpu) + share(left.memory, all.memory) }
    };
    let most = own.times_in(room).min(pod_slots);
    // An empty node is never passed over, because the next empty node would be no better.
    let fewest = u64::from(node.used().pods == 0);
    let counts = (fewest..most).rev().step_by(most.div_ceil(MAX_SPLITS).max(1) as usize);
    let best = counts.map(split).min_by(|a, b| a.unused.total_cmp(&b.unused))?;
    (best.unused + MIN_GAIN < split(most).unused).then_some(best)
}
