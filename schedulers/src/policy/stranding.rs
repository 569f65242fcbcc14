//! Estimates how much of a node's GPUs will be stranded: left unusable by pods like the recent ones.
//!
//! `batch` prefers the node on which a pod raises this estimate least. The estimate is a weighted sum of three losses:
//!
//! 1. *Too small*: the free part of a shared device, times the fraction of pods that need more than that part.
//! 2. *Starved*: free GPUs beyond those that are *covered*, which means that the node has enough free CPU and memory to
//!    run pods on them.
//! 3. *Out of reach*: for each common shape of pod, the GPUs that it could take if CPU and memory did not run out
//!    first, averaged over the shapes by how common they are.
//!
//! Invariant: the estimate knows of a workload only through the pods that it has been shown.

use omega_core::{GpuRequest, Node, Plan, Pod, WHOLE_DEVICE, is_gpu};

use super::mix::Shape;
use super::scarcity::Scarcity;
use super::scores::share;

/// How many of the commonest shapes enter an estimate. More are counted, so that a new shape can become common.
const SHAPES_USED: usize = 32;
const MAX_SHAPES: usize = 256;
/// The weight of older pods is halved each time that this many pods have been seen.
const MEMORY_PODS: f64 = 4096.0;
const DEVICE: f64 = WHOLE_DEVICE as f64;

/// A *lean* pod asks for little CPU or memory for each GPU. A node that is short of those still gets the lean pods, so
/// its GPUs are judged by what such pods need. That need is modelled as the lowest among this many random pods.
const PICK_OF: i32 = 4;
/// How uncertain it is how many GPUs a node's free CPU and memory will cover. Random differences between pods partly
/// cancel, so for N GPUs the uncertainty is taken to be this factor times the square root of N GPUs.
const SPREAD: f64 = 0.5;
/// The weight of GPUs that even lean pods cannot use. These are lost for good.
const STARVED_WEIGHT: f64 = 3.0;
/// The weight of GPUs that one shape cannot use. These mostly go to pods of another shape.
const OUT_OF_REACH_WEIGHT: f64 = 0.2;

/// Statistics of the waiting and recent pods that ask for GPUs.
#[derive(Clone, Debug, Default)]
pub(super) struct GpuMix {
    /// The shapes of those pods, the commonest first.
    shapes: Vec<GpuShape>,
    /// The number of pods that ask for each share of a device, indexed by thousandths.
    sizes: Vec<f64>,
    pub(super) scarcity: Scarcity,
    /// Derived from the shapes and the sizes. It is `None` while out of date.
    estimates: Option<Estimates>,
}

#[derive(Clone, Debug)]
struct GpuShape {
    shape: Shape,
    gpu: GpuRequest,
    weight: f64,
}

#[derive(Clone, Debug)]
struct Estimates {
    /// The expected loss on a partly used device, indexed by its free thousandths. If 300 are free and 80% of pods need
    /// more than that, `remainders[300]` is 240.
    remainders: Vec<f64>,
    /// The CPU that lean pods ask for with each thousandth of a GPU.
    lean_cpu: f64,
    /// The memory that lean pods ask for with each thousandth of a GPU.
    lean_memory: f64,
}

/// A node's free room, before or after a pod is added.
#[derive(Clone)]
struct Room {
    shape: Shape,
    /// The number of unused devices.
    whole: u64,
    /// The thousandths that are free on each partly used device.
    parts: Vec<u64>,
}

/// Returns the whole request in thousandths of a device.
fn amount(gpu: &GpuRequest) -> f64 {
    gpu.devices as f64 * gpu.share as f64
}

pub(super) fn gpu_kinds(node: &Node) -> impl Iterator<Item = &str> {
    node.allocatable().iter().map(|(resource, _)| resource).filter(|resource| is_gpu(resource))
}

impl GpuMix {
    /// Records `count` pods like `pod`.
    pub(super) fn remember(&mut self, plan: &Plan, pod: &Pod, count: usize) {
        let Some(gpu) = pod.template().gpu() else { return };
        let (shape, weight) = (Shape::of(pod), count as f64);
        self.estimates = None;
        self.sizes.resize(WHOLE_DEVICE as usize + 1, 0.0);
        if self.sizes.iter().sum::<f64>() > 2.0 * MEMORY_PODS {
            let weights = self.shapes.iter_mut().map(|it| &mut it.weight).chain(&mut self.sizes);
            weights.for_each(|weight| *weight /= 2.0);
            self.scarcity.fade();
        }
        self.sizes[gpu.share as usize] += weight;
        self.scarcity.remember(plan.cell().nodes(), pod, count);
        // A new shape takes the place of the rarest if the list is full.
        let index = self.shapes.iter().position(|it| it.shape == shape && it.gpu == *gpu).unwrap_or_else(|| {
            self.shapes.truncate(MAX_SHAPES - 1);
            self.shapes.push(GpuShape { shape, gpu: gpu.clone(), weight: 0.0 });
            self.shapes.len() - 1
        });
        self.shapes[index].weight += weight;
        // The shape has gained weight, so it moves forward to keep the list sorted.
        let place = self.shapes[..index].partition_point(|it| it.weight >= self.shapes[index].weight);
        self.shapes[place..=index].rotate_right(1);
    }

    /// Recomputes the estimates if pods have been recorded since the last call.
    pub(super) fn update_estimates(&mut self) {
        if self.estimates.is_some() || self.shapes.is_empty() {
            return;
        }
        let (all, mut fitting) = (self.sizes.iter().sum::<f64>(), 0.0);
        let remainder = |(free, pods): (usize, &f64)| {
            fitting += pods;
            free as f64 * (1.0 - fitting / all).max(0.0)
        };
        let remainders = self.sizes.iter().enumerate().map(remainder).collect();
        self.estimates =
            Some(Estimates { remainders, lean_cpu: self.lean(|it| it.cpu), lean_memory: self.lean(|it| it.memory) });
    }

    /// Returns the expected lowest amount of `resource` for each thousandth of a GPU among [`PICK_OF`] random pods.
    fn lean(&self, resource: fn(&Shape) -> u64) -> f64 {
        let mut ratios = Vec::from_iter(
            self.shapes.iter().take(SHAPES_USED).map(|it| (resource(&it.shape) as f64 / amount(&it.gpu), it.weight)),
        );
        ratios.sort_by(|a, b| a.0.total_cmp(&b.0));
        let all: f64 = ratios.iter().map(|(_, weight)| weight).sum();
        // `rest` is the chance that one pod has this ratio or a higher one, and `after` that it has a higher one. The
        // difference of their powers is the chance that this ratio is the lowest of all the picks.
        let (mut rest, mut mean) = (1.0_f64, 0.0);
        for (ratio, weight) in ratios {
            let after = (rest - weight / all).max(0.0);
            mean += ratio * (rest.powi(PICK_OF) - after.powi(PICK_OF));
            rest = after;
        }
        mean
    }

    /// Returns how many more of the node's GPUs would be stranded with `pod` on it. The result is negative if the pod
    /// uses GPUs that were stranded.
    pub(super) fn stranded_by(&self, pod: &Pod, node: &Node) -> f64 {
        let of_kind = |resource| {
            let devices = node.free_devices(resource);
            let whole = devices.clone().filter(|free| *free == WHOLE_DEVICE).count() as u64;
            let parts = devices.filter(|free| (1..WHOLE_DEVICE).contains(free)).collect();
            let mut room = Room { shape: Shape::free_on(node), whole, parts };
            let before = self.stranded(node, resource, &room);
            room.shape = room.shape.less(1, Shape::of(pod));
            if let Some(gpu) = pod.template().gpu().filter(|gpu| gpu.resource == resource) {
                room.take(gpu);
            }
            self.stranded(node, resource, &room) - before
        };
        gpu_kinds(node).map(of_kind).sum::<f64>() / DEVICE
    }

    /// Returns how much of `resource` is stranded in `room`, in thousandths of a device.
    fn stranded(&self, node: &Node, resource: &str, room: &Room) -> f64 {
        let free = (room.whole * WHOLE_DEVICE + room.parts.iter().sum::<u64>()) as f64;
        let (mut out_of_reach, mut too_few, mut weights) = (0.0, 0.0, 0.0);
        for GpuShape { shape, gpu, weight } in
            self.shapes.iter().filter(|it| it.gpu.resource == resource).take(SHAPES_USED)
        {
            // The devices have room for `slots` pods of this shape. Those for which CPU or memory is lacking are out of
            // reach.
            let slots = room.slots(gpu);
            let short = |asked: u64, free: u64| asked.saturating_mul(slots) > free;
            if short(shape.cpu, room.shape.cpu) || short(shape.memory, room.shape.memory) {
                out_of_reach += weight * (slots - shape.times_in(room.shape)) as f64 * amount(gpu);
            }
            // A pod of several GPUs cannot use those that are too few for it, so whole nodes are broken up last.
            if gpu.devices > 1 {
                too_few += weight * (free - slots as f64 * amount(gpu));
            }
            weights += weight;
        }
        let Some(Estimates { remainders, lean_cpu, lean_memory }) = self.estimates.as_ref().filter(|_| weights > 0.0)
        else {
            // Without any recorded pod, assume that each GPU may need up to an even share of the node. The more is
            // missing, the likelier it is that this matters.
            let (all, gpus) = (node.allocatable(), node.allocatable().get(resource) as f64);
            let left = |room, all| if all == 0 { 1.0 } else { share(room, all) };
            // The covered GPUs are the same fraction of all GPUs as is free of CPU or of memory, whichever is less.
            let covered = gpus * left(room.shape.cpu, all.cpu).min(left(room.shape.memory, all.memory));
            return (free - covered).max(0.0).powi(2) / gpus;
        };
        let too_small: f64 = room.parts.iter().map(|part| remainders[*part as usize]).sum();
        // `covered` is how many thousandths of a GPU lean pods could take before the free CPU or memory runs out. A
        // resource that no pod asks for divides to infinity, or to NaN, and neither is the minimum.
        let covered = (room.shape.cpu as f64 / lean_cpu).min(room.shape.memory as f64 / lean_memory).min(f64::MAX);
        let by_shape = (OUT_OF_REACH_WEIGHT * out_of_reach + too_few) / weights;
        too_small + STARVED_WEIGHT * shortfall(free - too_small, covered) + by_shape
    }
}

/// Returns by how much `usable` exceeds `covered`, smoothed to allow for random variation in the requests. This is the
/// softplus function, `s * ln(1 + exp(x / s))`, of the difference `x`. It is close to `max(x, 0)` far from zero, and
/// gives a small cost to a node whose GPUs are only just covered.
fn shortfall(usable: f64, covered: f64) -> f64 {
    if usable < 1.0 {
        return 0.0;
    }
    let spread = SPREAD * (usable * DEVICE).sqrt();
    spread * ((usable - covered) / spread).exp().ln_1p()
}

impl Room {
    /// Returns how many such requests the devices have room for.
    fn slots(&self, gpu: &GpuRequest) -> u64 {
        match gpu.share {
            WHOLE_DEVICE => self.whole / gpu.devices as u64,
            share => self.whole * (WHOLE_DEVICE / share) + self.parts.iter().map(|free| free / share).sum::<u64>(),
        }
    }

    /// Subtracts a request. Like the rules, it takes the fullest devices that have room.
    fn take(&mut self, gpu: &GpuRequest) {
        if let Some(fullest) = self.parts.iter_mut().filter(|free| **free >= gpu.share).min() {
            *fullest -= gpu.share;
            return;
        }
        self.whole = self.whole.saturating_sub(gpu.devices as u64);
        self.parts.extend(Some(WHOLE_DEVICE - gpu.share).filter(|rest| *rest > 0));
    }
}
