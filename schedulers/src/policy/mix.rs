//! The shapes of the pods that wait or came lately.
//!
//! Invariant: the mix only steers choices among nodes that fit, so one that is stale costs tightness and nothing else.

use std::cmp::Reverse;
use std::time::Duration;

use omega_core::collections::HashMap;
use omega_core::{Node, Plan, Pod, Timestamp, Uid};

use super::stranding::GpuMix;

/// Of the waiting pods without GPUs, this many of the commonest shapes are kept.
const MAX_WAITING_SHAPES: usize = 8;
/// A count of the queue lasts this long for each pod in it, which keeps counting to about a hundredth of the time.
const COUNT_LASTS_PER_POD: Duration = Duration::from_micros(20);

/// What [`batch`](super::batch) remembers between rounds: the shapes of the pods that wait or came lately.
///
/// Start with `Mix::default()`, and pass the same one to every round.
#[derive(Clone, Debug, Default)]
pub struct Mix {
    pub(super) waiting: Vec<Waiting>,
    /// The least CPU and the least memory that any waiting pod asks for.
    pub(super) least: Shape,
    pub(super) gpus: GpuMix,
    pub(super) keeps_apart: bool,
    /// The queue is counted again after this many pods or at this time, so a long one is not listed for every round.
    pods_until_count: usize,
    next_count: Timestamp,
}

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

    /// How many times it fits in `room`.
    pub(super) fn times_in(self, room: Shape) -> u64 {
        let times = |room: u64, asked| room.checked_div(asked).unwrap_or(u64::MAX);
        times(room.cpu, self.cpu).min(times(room.memory, self.memory))
    }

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
    /// The one that will be offered last. It stands for all when the rules are asked.
    pub(super) last: Uid,
}

impl Mix {
    /// For a scheduler that should seldom lose a race to others like it, at the price of packing less tightly.
    ///
    /// It tries its own share of the started nodes first, and names roomy nodes among its fallbacks.
    ///
    /// ```
    /// let mix = omega_client::policy::Mix::keeping_apart();
    /// ```
    pub fn keeping_apart() -> Mix {
        Mix { keeps_apart: true, ..Mix::default() }
    }

    /// Counts the queue, if that is due.
    pub(super) fn refresh(&mut self, plan: &Plan) {
        if self.pods_until_count > 0 && plan.now() < self.next_count {
            return;
        }
        let (pods, mut shapes) = (plan.waiting(), HashMap::<Shape, Waiting>::default());
        self.least = pods.first().map(Shape::of).unwrap_or_default();
        for alike in pods.chunk_by(|a, b| a.class().id() == b.class().id()) {
            let (pod, count) = (&alike[alike.len() - 1], alike.len() as u64);
            let (shape, last) = (Shape::of(pod), pod.uid());
            self.least = Shape { cpu: self.least.cpu.min(shape.cpu), memory: self.least.memory.min(shape.memory) };
            if pod.template().gpu().is_some() {
                self.gpus.remember(plan, pod, alike.len());
            } else {
                let waiting = shapes.entry(shape).or_insert(Waiting { shape, count: 0, last });
                (waiting.count, waiting.last) = (waiting.count + count, last);
            }
        }
        self.waiting = shapes.into_values().collect();
        self.waiting.sort_unstable_by_key(|it| (Reverse(it.count), it.last));
        self.waiting.truncate(MAX_WAITING_SHAPES);
        self.pods_until_count = pods.len() * 3 / 4;
        self.next_count = plan.now() + COUNT_LASTS_PER_POD * u32::try_from(pods.len()).unwrap_or(u32::MAX);
    }

    /// Takes note that it is the turn of `pod`.
    pub(super) fn see(&mut self, plan: &Plan, pod: &Pod) {
        let shape = Shape::of(pod);
        self.pods_until_count = self.pods_until_count.saturating_sub(1);
        if pod.template().gpu().is_some() {
            self.gpus.remember(plan, pod, 1);
        } else if let Some(waiting) = self.waiting.iter_mut().find(|it| it.shape == shape) {
            waiting.count = waiting.count.saturating_sub(1);
        }
    }
}
