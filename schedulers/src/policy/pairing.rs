//! Leaves room on a node for waiting pods of the opposite shape, where the two fill it better than one alone.

use omega_core::collections::HashMap;
use omega_core::{Node, Plan, Pod};

use super::mix::{Mix, Shape};
use super::scores::share;

/// Leaving room may open another node, so it must fill this much more of a node's CPU and memory, added up.
const MIN_GAIN: f64 = 0.1;
/// The most ways of dividing one node between two shapes that are compared.
const MAX_SPLITS: u64 = 128;

/// For one round. Shapes are indexes among the waiting ones of the mix.
#[derive(Default)]
pub(super) struct Pairing {
    /// By a node's position: the shape that its room is left for, and how many pods of it.
    left_for: HashMap<usize, (usize, u64)>,
    /// By shape: how many pods have room left for them, so that one pod does not keep many nodes open.
    provided: HashMap<usize, u64>,
}

impl Pairing {
    /// Whether the node's room is left for pods of another shape that are still to come.
    pub(super) fn is_left_for_others(&self, mix: &Mix, pod: &Pod, position: usize) -> bool {
        let partner = self.left_for.get(&position).map(|(partner, _)| &mix.waiting[*partner]);
        partner.is_some_and(|partner| partner.count > 0 && partner.shape != Shape::of(pod))
    }

    /// How many pods like `pod` the node should take. If that is none, its room is left for others from now on.
    pub(super) fn allow(&mut self, plan: &Plan, mix: &Mix, pod: &Pod, position: usize) -> u64 {
        if self.is_left_for_others(mix, pod, position) || pod.template().gpu().is_some() || pod.class().borrows() {
            return u64::MAX;
        }
        if let Some((partner, count)) = self.left_for.remove(&position) {
            self.provided.entry(partner).and_modify(|provided| *provided -= count);
        }
        let (cell, own) = (plan.cell(), Shape::of(pod));
        let node = &cell.nodes()[position];
        let splits = mix.waiting.iter().enumerate().filter_map(|(index, partner)| {
            let unprovided = partner.count.saturating_sub(self.provided.get(&index).copied().unwrap_or(0));
            let could_come = || cell.pod(partner.last).is_some_and(|it| it.is_waiting() && plan.fits(&it, node));
            let is_partner = unprovided > 0 && lean(own, node) * lean(partner.shape, node) < 0.0 && could_come();
            is_partner.then(|| best_split(node, own, partner.shape, unprovided)).flatten().map(|split| (index, split))
        });
        let Some((partner, split)) = splits.min_by(|a, b| a.1.unused.total_cmp(&b.1.unused)) else { return u64::MAX };
        if split.own == 0 {
            self.left_for.insert(position, (partner, split.partners));
            *self.provided.entry(partner).or_default() += split.partners;
        }
        split.own
    }
}

/// Positive for a shape that takes more of the node's CPU than of its memory.
fn lean(shape: Shape, node: &Node) -> f64 {
    share(shape.cpu, node.allocatable().cpu) - share(shape.memory, node.allocatable().memory)
}

struct Split {
    own: u64,
    partners: u64,
    /// The shares of CPU and of memory that stay free, added up.
    unused: f64,
}

/// `None` if it is about as good to give the node all the pods of the `own` shape that fit.
fn best_split(node: &Node, own: Shape, partner: Shape, partners: u64) -> Option<Split> {
    let (room, places, all) = (Shape::free_on(node), node.free().pods, node.allocatable());
    let split = |count: u64| {
        let room = room.less(count, own);
        let partners = partner.times_in(room).min(partners).min(places - count);
        let left = room.less(partners, partner);
        Split { own: count, partners, unused: share(left.cpu, all.cpu) + share(left.memory, all.memory) }
    };
    let most = own.times_in(room).min(places);
    // An empty node is never passed over, for the next would be no better.
    let fewest = u64::from(node.used().pods == 0);
    let counts = (fewest..most).rev().step_by(most.div_ceil(MAX_SPLITS).max(1) as usize);
    let best = counts.map(split).min_by(|a, b| a.unused.total_cmp(&b.unused))?;
    (best.unused + MIN_GAIN < split(most).unused).then_some(best)
}
