//! Fragmentation gradient descent, as published by Weng and others (USENIX ATC 2023). It knows the pods in advance.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use omega_cell::{Body, CellState, Choice, Draft, Node, Pod, WHOLE_DEVICE};
use omega_core::Plan;

use crate::objects::{self, GPU, MODEL_LABEL};
use crate::simulator::ExpectedPod;

/// Only the commonest shapes, which together make up this fraction of the pods, are considered.
const COVERAGE: f64 = 0.95;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    cpu: u64,
    devices: usize,
    share: u64,
    models: Vec<String>,
}

fn shape_of(draft: &Draft) -> Option<Shape> {
    let (mut cell, plain) = (CellState::default(), Draft::new(draft.key.clone(), draft.body.clone()));
    let uid = objects::create(&mut cell, [plain]).ok()?[0];
    let template = cell.object(uid)?.template();
    let (devices, share) = template.gpu().map_or((0, 0), |gpu| (gpu.devices, gpu.share));
    Some(Shape { cpu: template.requests().cpu, devices, share, models: objects::models_of(draft) })
}

/// Returns the commonest shapes of pods, with weights that add up to 1.
fn typical(pods: &[ExpectedPod]) -> Vec<(Shape, f64)> {
    let (mut known, mut counts) = (HashMap::<&Body, Option<Shape>>::default(), BTreeMap::<Shape, usize>::new());
    for (pod, count) in pods {
        if let Some(shape) = known.entry(&pod.body).or_insert_with(|| shape_of(pod)) {
            *counts.entry(shape.clone()).or_default() += count;
        }
    }
    let mut shapes = Vec::from_iter(counts);
    shapes.sort_by_key(|(_, count)| Reverse(*count));
    let (all, mut covered) = (pods.iter().map(|(_, count)| count).sum::<usize>(), 0);
    shapes.retain(|(_, count)| {
        let is_needed = (covered as f64) < COVERAGE * all as f64;
        covered += if is_needed { *count } else { 0 };
        is_needed
    });
    shapes.into_iter().map(|(shape, count)| (shape, count as f64 / covered as f64)).collect()
}

/// Returns the free thousandths of GPUs that a typical pod could not use.
fn fragmentation(shapes: &[(Shape, f64)], model: &str, cpu: u64, devices: &[u64]) -> f64 {
    let free: u64 = devices.iter().sum();
    let unusable = |shape: &Shape| {
        let (roomy, usable) = devices
            .iter()
            .filter(|free| **free >= shape.share)
            .fold((0, 0), |(count, sum), free| (count + 1, sum + free));
        let fits = (1..=roomy).contains(&shape.devices)
            && cpu >= shape.cpu
            && (shape.models.is_empty() || shape.models.iter().any(|own| own == model));
        if fits { free - usable } else { free }
    };
    shapes.iter().map(|(shape, weight)| weight * unusable(shape) as f64).sum()
}

/// Returns the pod's best score on one node, and the device if the pod takes part of one.
fn score(shapes: &[(Shape, f64)], pod: &Pod, node: &Node) -> (i64, Option<u16>) {
    let (model, mut devices) =
        (node.labels().get(MODEL_LABEL).unwrap_or_default(), Vec::from_iter(node.free_devices(GPU)));
    let before = fragmentation(shapes, model, node.free().cpu, &devices);
    let cpu = node.free().cpu.saturating_sub(pod.requests().cpu);
    // The rounding is part of the method: exact figures pack worse.
    let rate = |devices: &[u64]| {
        let gain = before - fragmentation(shapes, model, cpu, devices);
        (100.0 / (1.0 + (-gain / WHOLE_DEVICE as f64).exp())).floor() as i64
    };
    let Some(gpu) = pod.template().gpu().filter(|gpu| gpu.resource == GPU) else { return (rate(&devices), None) };
    if gpu.share == WHOLE_DEVICE {
        devices.iter_mut().filter(|free| **free == WHOLE_DEVICE).take(gpu.devices).for_each(|free| *free = 0);
        return (rate(&devices), None);
    }
    let mut best = (i64::MIN, None);
    for device in 0..devices.len() {
        if devices[device] >= gpu.share && !devices[..device].contains(&devices[device]) {
            devices[device] -= gpu.share;
            let rating = rate(&devices);
            devices[device] += gpu.share;
            if rating > best.0 {
                best = (rating, Some(device as u16));
            }
        }
    }
    best
}

/// Returns the function that chooses nodes. If no pods are known in advance, as with manifests, it uses the pods that
/// wait at its first decision.
pub fn chooser(pods: &[ExpectedPod]) -> impl FnMut(&Plan, &Pod) -> Option<Choice> + use<> {
    let mut shapes = typical(pods);
    move |plan, pod| {
        if shapes.is_empty() {
            let waiting = Vec::from_iter(plan.waiting().iter().chain([pod]).map(|pod| Draft::from(&**pod)));
            shapes = typical(&Vec::from_iter(waiting.iter().map(|pod| (pod, 1))));
        }
        let scored = plan.feasible(pod).map(|node| (node, score(&shapes, pod, node)));
        let (node, (_, device)) = scored.min_by_key(|(_, (score, _))| Reverse(*score))?;
        Some(Choice::new(node.id()).devices(device))
    }
}
