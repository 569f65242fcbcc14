//! The shapes of the pods that wait or came lately, and how many GPUs such pods could not use.
//!
//! Invariant: the mix only steers choices among nodes that fit, so one that is stale costs tightness and nothing else.

use std::cmp::Reverse;
use std::time::Duration;

use foldhash::HashMap;

use super::scores::share;
use crate::{GpuRequest, Node, Plan, Pod, Timestamp, Uid, WHOLE_DEVICE, is_gpu};

/// The commonest shapes are kept: this many of the waiting ones without GPUs, and this many with.
const MAX_WAITING_SHAPES: usize = 8;
const MAX_GPU_SHAPES: usize = 32;
/// Older pods count half each time that this many with GPUs have been seen.
const MEMORY_PODS: f64 = 4096.0;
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
    gpu_shapes: Vec<GpuShape>,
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

#[derive(Clone, Debug)]
struct GpuShape {
    shape: Shape,
    gpu: GpuRequest,
    weight: f64,
}

impl Mix {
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
            if let Some(gpu) = pod.template().gpu() {
                self.remember(shape, gpu, count as f64);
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
    pub(super) fn see(&mut self, pod: &Pod) {
        let shape = Shape::of(pod);
        self.pods_until_count = self.pods_until_count.saturating_sub(1);
        if let Some(gpu) = pod.template().gpu() {
            self.remember(shape, gpu, 1.0);
        } else if let Some(waiting) = self.waiting.iter_mut().find(|it| it.shape == shape) {
            waiting.count = waiting.count.saturating_sub(1);
        }
    }

    fn remember(&mut self, shape: Shape, gpu: &GpuRequest, weight: f64) {
        let shapes = &mut self.gpu_shapes;
        if shapes.iter().map(|it| it.weight).sum::<f64>() > 2.0 * MEMORY_PODS {
            shapes.iter_mut().for_each(|it| it.weight /= 2.0);
        }
        if let Some(known) = shapes.iter_mut().find(|it| it.shape == shape && it.gpu == *gpu) {
            known.weight += weight;
            return;
        }
        if shapes.len() == MAX_GPU_SHAPES {
            shapes.sort_by(|a, b| b.weight.total_cmp(&a.weight));
            shapes.pop();
        }
        shapes.push(GpuShape { shape, gpu: gpu.clone(), weight });
    }

    /// How many more of the node's GPUs would be stranded with `pod` on it. It is negative if the pod uses up some
    /// that were.
    pub(super) fn strands(&self, pod: &Pod, node: &Node) -> f64 {
        let room = Shape::free_on(node);
        let of_kind = |resource| {
            let mut devices: Vec<u64> = node.free_devices(resource).filter(|free| *free > 0).collect();
            let before = self.stranded(node, resource, room, &devices);
            if let Some(gpu) = pod.template().gpu().filter(|gpu| gpu.resource == resource) {
                // The rules give it the fullest that have room.
                devices.sort_unstable();
                devices.iter_mut().filter(|free| **free >= gpu.share).take(gpu.devices).for_each(|it| *it -= gpu.share);
            }
            self.stranded(node, resource, room.less(1, Shape::of(pod)), &devices) - before
        };
        gpu_kinds(node).map(of_kind).sum::<f64>() / WHOLE_DEVICE as f64
    }

    /// The thousandths of `devices` that would stay free if the node were filled up with pods of one shape, averaged
    /// over the shapes.
    fn stranded(&self, node: &Node, resource: &str, room: Shape, devices: &[u64]) -> f64 {
        let (free, mut usable, mut weights) = (devices.iter().sum::<u64>() as f64, 0.0, 0.0);
        for GpuShape { shape, gpu, weight } in self.gpu_shapes.iter().filter(|it| it.gpu.resource == resource) {
            let slots: u64 = devices.iter().map(|free| free / gpu.share).sum();
            let pods = (slots / gpu.devices as u64).min(shape.times_in(room));
            usable += weight * (pods * gpu.devices as u64 * gpu.share) as f64;
            weights += weight;
        }
        if weights > 0.0 {
            return free - usable / weights;
        }
        // With no pod to go by, each GPU may need up to an even part of the node. The more is missing, the likelier
        // it is that this matters.
        let (all, gpus) = (node.allocatable(), node.allocatable().get(resource) as f64);
        let left = |room, all| if all == 0 { 1.0 } else { share(room, all) };
        (free - gpus * left(room.cpu, all.cpu).min(left(room.memory, all.memory))).max(0.0).powi(2) / gpus
    }
}

pub(super) fn gpu_kinds(node: &Node) -> impl Iterator<Item = &str> {
    node.allocatable().iter().map(|(resource, _)| resource).filter(|resource| is_gpu(resource))
}
