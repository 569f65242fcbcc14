//! Tracks the shapes (the CPU and memory requests) of the waiting and recent pods.
//!
//! Invariant: the mix only steers choices among nodes that fit, so a stale mix only makes the packing less tight.

use std::cmp::Reverse;
use std::time::Duration;

use omega_core::collections::HashMap;
use omega_core::{Node, Plan, Pod, Timestamp, Uid};

use super::planning::Planner;
use super::stranding::GpuMix;

/// How many of the commonest shapes of waiting pods without GPUs are kept.
const MAX_WAITING_SHAPES: usize = 8;
/// A count of the queue stays valid this long for each pod in the queue, which limits counting to about 1% of the time.
const COUNT_LASTS_PER_POD: Duration = Duration::from_micros(20);
/// It also stays valid for one round for every this many pods, since a simulation's rounds take none of its time.
const PODS_COUNTED_PER_ROUND: usize = 1024;

/// What [`batch`](super::batch) remembers between rounds: the shapes of the waiting and recent pods, how long
/// pods have run, and the room that it keeps.
///
/// Start with `Mix::default()`, and pass the same one to every round.
#[derive(Clone, Debug, Default)]
pub struct Mix {
    pub(super) waiting: Vec<Waiting>,
    /// The least CPU and the least memory that any waiting pod asks for.
    pub(super) least: Shape,
    pub(super) gpus: GpuMix,
    pub(super) keeps_apart: bool,
    pub(super) planner: Planner,
    /// The queue is counted again after this many pods or at this time, so a long one is not listed for every round.
    pods_until_count: usize,
    next_count: Timestamp,
    rounds_until_count: usize,
}

/// An amount of CPU and memory: the requests of a pod, or the free room of a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub(super) cpu: u64,
    pub(super) memory: u64,
}

impl Shape {
    pub(super) fn of(pod: &Pod) -> Shape {
        Shape { cpu: pod.requests().cpu, memory: pod.requests().memory }
    }

    pub(super) fn free_on(node: &Node) -> Shape {
        Shape { cpu: node.free().cpu, memory: node.free().memory }
    }

    /// Returns how many pods of this shape fit in `room`.
    pub(super) fn times_in(self, room: Shape) -> u64 {
        let times = |room: u64, asked| room.checked_div(asked).unwrap_or(u64::MAX);
        times(room.cpu, self.cpu).min(times(room.memory, self.memory))
    }

    /// Returns what is left of this room after `count` pods of the shape `other`.
    pub(super) fn less(self, count: u64, other: Shape) -> Shape {
        let less = |room: u64, asked: u64| room.saturating_sub(asked.saturating_mul(count));
        Shape { cpu: less(self.cpu, other.cpu), memory: less(self.memory, other.memory) }
    }
}

/// The waiting pods of one shape that need no GPU.
#[derive(Clone, Debug)]
pub(super) struct Waiting {
    pub(super) shape: Shape,
    pub(super) count: u64,
    /// The pod that will be offered last. It represents all of these pods when the rules are checked.
    pub(super) last: Uid,
}

impl Mix {
    /// Returns a mix for a scheduler that should seldom lose a race to others like it, at the price of packing less
    /// tightly.
    ///
    /// Such a scheduler first tries the occupied nodes of its own partition, and names nodes with much room among its
    /// fallbacks.
    ///
    /// ```
    /// use omega_client::policy::{self, Mix};
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1 cpu=4").add_pod("a cpu=1");
    /// cell.round("mine", |plan| policy::batch(plan, &mut Mix::keeping_apart(), |_, _, _| 0.0));
    /// assert_eq!(cell.node_of("a"), Some("n1"));
    /// ```
    pub fn keeping_apart() -> Mix {
        Mix { keeps_apart: true, ..Mix::default() }
    }

    /// Counts the waiting pods again, if the last count is out of date.
    pub(super) fn refresh(&mut self, plan: &Plan) {
        self.rounds_until_count = self.rounds_until_count.saturating_sub(1);
        let is_recent = plan.now() < self.next_count || self.rounds_until_count > 0;
        if (self.pods_until_count > 0 && is_recent) || plan.ready_queue_count() == 0 {
            return;
        }
        let (pods, mut shapes) = (plan.waiting(), HashMap::<Shape, Waiting>::default());
        self.least = pods.first().map(Shape::of).unwrap_or_default();
        self.gpus.scarcity.waiting = pods.iter().filter(|pod| pod.template().gpu().is_some()).count();
        for alike in pods.chunk_by(|a, b| a.class().id() == b.class().id()) {
            let (pod, count) = (&alike[alike.len() - 1], alike.len() as u64);
            let (shape, last) = (Shape::of(pod), pod.uid());
            self.least = Shape { cpu: self.least.cpu.min(shape.cpu), memory: self.least.memory.min(shape.memory) };
            if pod.template().gpu().is_some() {
                self.gpus.remember(plan, pod, alike.len());
            } else {
                let waiting = shapes.entry(shape).or_insert(Waiting { shape, count: 0, last });
                waiting.count += count;
                waiting.last = last;
            }
        }
        self.waiting = shapes.into_values().collect();
        self.waiting.sort_unstable_by_key(|it| (Reverse(it.count), it.last));
        self.waiting.truncate(MAX_WAITING_SHAPES);
        // The queue is counted again when three quarters of these pods have left it.
        self.pods_until_count = pods.len() * 3 / 4;
        self.rounds_until_count = pods.len() / PODS_COUNTED_PER_ROUND;
        self.next_count = plan.now() + COUNT_LASTS_PER_POD * u32::try_from(pods.len()).unwrap_or(u32::MAX);
    }

    /// Records that `pod` has left the queue to be placed.
    pub(super) fn note_dequeued(&mut self, plan: &Plan, pod: &Pod) {
        let shape = Shape::of(pod);
        self.pods_until_count = self.pods_until_count.saturating_sub(1);
        if pod.template().gpu().is_some() {
            self.gpus.remember(plan, pod, 1);
            self.gpus.scarcity.waiting = self.gpus.scarcity.waiting.saturating_sub(1);
        } else if let Some(waiting) = self.waiting.iter_mut().find(|it| it.shape == shape) {
            waiting.count = waiting.count.saturating_sub(1);
        }
    }
}
