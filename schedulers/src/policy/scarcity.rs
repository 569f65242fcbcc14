//! Prices the GPUs that only some pods can do without, such as those of a rare model.
//!
//! Pods are grouped by their *reach*: the nodes that they may use. Each group's share of the recent requests is spread
//! evenly over the GPUs that are still free in its reach, and the *demand* for a node is the sum that falls on one of
//! its GPUs, relative to the mean. As other pods use up a rare model, the demand for the rest of it rises, until they
//! go elsewhere. So each group keeps a part of the free GPUs that is in proportion to what it asks for.

use std::collections::BTreeMap;

use omega_core::collections::HashMap;
use omega_core::{Digest, Node, Object, TaintEffect, Uid, WHOLE_DEVICE, is_gpu};

/// A set of reaches, with one bit for each.
type Reaches = u64;

const MAX_REACHES: usize = Reaches::BITS as usize;
const MAX_KNOWN_BODIES: usize = 4096;
/// Finding a reach takes a scan of the cell, and so does updating the demand. Each is done only so often that its
/// average cost is about this many nodes for each pod.
const NODES_FOR_A_POD: usize = 64;
/// How many unused scans are saved up, for a burst of pods of new kinds.
const MAX_SAVED_SCANS: usize = 256;
/// How many times the mean the demand for a node must be to have a price, and the weight of what is above that. Pods
/// that have yet to come are a guess, which should cost little of the packing.
const PRICE_FOR_A_GUESS: (f64, f64) = (1.25, 0.2);
/// The same for pods that wait now, and would certainly go without.
const PRICE_FOR_A_BACKLOG: (f64, f64) = (1.0, 4.0);
/// At least this many waiting pods with GPUs are a backlog.
const BACKLOG: usize = 32;

#[derive(Clone, Debug)]
struct Reach {
    example: Object,
    /// The thousandths of a GPU that recent pods with this reach have asked for.
    wanted: f64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Scarcity {
    reaches: Vec<Reach>,
    /// The index of the reach of each pod body that has been seen.
    known_bodies: HashMap<Digest, usize>,
    /// The reaches that include each node.
    nodes: HashMap<Uid, Reaches>,
    /// The demand for the nodes that are in exactly these reaches, where it is above the mean.
    demand: HashMap<Reaches, f64>,
    /// How many pods with GPUs are waiting.
    pub(super) waiting: usize,
    /// How many nodes have been scanned for reaches beyond the allowance of the pods so far.
    scan_debt: usize,
    pods_until_update: usize,
}

/// Whether the node is in the pod's reach. That depends neither on what runs there now nor on the pod's size.
fn may_use(pod: &Object, node: &Node) -> bool {
    let template = pod.template();
    let has_devices = template.gpu().is_some_and(|gpu| node.allocatable().get(&gpu.resource) > 0);
    let mut barring = node.taints().iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule);
    has_devices && template.selects(node) && barring.all(|taint| template.tolerates(taint))
}

fn free_gpus(node: &Node) -> u64 {
    let is_open = node.is_ready() && !node.is_cordoned();
    node.free().iter().filter(|(resource, _)| is_open && is_gpu(resource)).map(|(_, amount)| amount).sum()
}

impl Scarcity {
    /// Records `count` pods like `pod`, which ask for GPUs.
    pub(super) fn remember(&mut self, nodes: &[Node], pod: &Object, count: usize) {
        self.scan_debt = self.scan_debt.saturating_sub(count * NODES_FOR_A_POD);
        if let Some((index, gpu)) = self.reach_of(nodes, pod).zip(pod.template().gpu()) {
            self.reaches[index].wanted += (count * gpu.devices) as f64 * gpu.share as f64;
        }
        self.pods_until_update = self.pods_until_update.saturating_sub(count);
        if self.pods_until_update == 0 {
            self.pods_until_update = nodes.len() / NODES_FOR_A_POD;
            self.update_demand(nodes);
        }
    }

    /// Halves the weight of the pods so far. The nodes are read afresh, since their labels may have changed.
    pub(super) fn fade(&mut self) {
        self.reaches.iter_mut().for_each(|reach| reach.wanted /= 2.0);
        self.nodes.clear();
        self.pods_until_update = 0;
    }

    /// Returns the GPUs that `pod` would take, weighted by how scarce they are on `node`.
    pub(super) fn cost(&self, pod: &Object, node: &Node) -> f64 {
        let Some(gpu) = pod.template().gpu().filter(|_| !self.demand.is_empty()) else { return 0.0 };
        let demand = self.nodes.get(&node.id()).and_then(|reaches| self.demand.get(reaches));
        let (from, weight) = if self.waiting >= BACKLOG { PRICE_FOR_A_BACKLOG } else { PRICE_FOR_A_GUESS };
        let gpus = gpu.devices as f64 * gpu.share as f64 / WHOLE_DEVICE as f64;
        demand.map_or(0.0, |demand| weight * (demand - from).max(0.0) * gpus)
    }

    fn reaches_including(&mut self, node: &Node) -> Reaches {
        *self.nodes.entry(node.id()).or_insert_with(|| {
            let including = self.reaches.iter().enumerate().filter(|(_, reach)| may_use(&reach.example, node));
            including.map(|(index, _)| 1 << index).sum()
        })
    }

    /// Returns the index of the pod's reach, unless that would take a scan and none is left.
    fn reach_of(&mut self, nodes: &[Node], pod: &Object) -> Option<usize> {
        let body = *pod.body().digest();
        if let Some(index) = self.known_bodies.get(&body) {
            return Some(*index);
        } else if self.scan_debt > MAX_SAVED_SCANS * nodes.len() {
            return None;
        }
        self.scan_debt += nodes.len();
        // What remains are the reaches that agree with the pod's on every node.
        let equal = nodes.iter().fold(Reaches::MAX, |equal, node| {
            let including = self.reaches_including(node);
            equal & if may_use(pod, node) { including } else { !including }
        });
        let first = equal.trailing_zeros() as usize;
        let index = if first < self.reaches.len() { first } else { self.add_reach(nodes, pod) };
        if self.known_bodies.len() == MAX_KNOWN_BODIES {
            self.known_bodies.clear();
        }
        self.known_bodies.insert(body, index);
        Some(index)
    }

    /// Adds the pod's reach, in place of the least wanted one if there are too many, and returns its index.
    fn add_reach(&mut self, nodes: &[Node], pod: &Object) -> usize {
        let reach = Reach { example: pod.clone(), wanted: 0.0 };
        let least_wanted = (0..self.reaches.len()).min_by_key(|index| self.reaches[*index].wanted as u64);
        let index = least_wanted.filter(|_| self.reaches.len() == MAX_REACHES).unwrap_or(self.reaches.len());
        if index < self.reaches.len() {
            self.reaches[index] = reach;
            self.known_bodies.retain(|_, known| *known != index);
        } else {
            self.reaches.push(reach);
        }
        for node in nodes {
            let others = self.reaches_including(node) & !(1 << index);
            self.nodes.insert(node.id(), others | Reaches::from(may_use(pod, node)) << index);
        }
        self.pods_until_update = 0;
        index
    }

    fn update_demand(&mut self, nodes: &[Node]) {
        self.demand.clear();
        if self.reaches.len() < 2 {
            return;
        }
        if self.nodes.len() > 2 * nodes.len() {
            self.nodes.clear();
        }
        let mut free = BTreeMap::<Reaches, u64>::new();
        nodes.iter().for_each(|node| *free.entry(self.reaches_including(node)).or_default() += free_gpus(node));
        // One GPU is added to each supply, so that the demand for the last crumbs of a model stays finite.
        let supply = |reaches: Reaches| {
            let within = free.iter().filter(|(including, _)| **including & reaches != 0);
            (WHOLE_DEVICE + within.map(|(_, free)| free).sum::<u64>()) as f64
        };
        let mean = self.reaches.iter().map(|reach| reach.wanted).sum::<f64>() / supply(Reaches::MAX);
        let demands = Vec::from_iter((0..).zip(&self.reaches).map(|(index, it)| it.wanted / supply(1 << index) / mean));
        for including in free.keys() {
            let own = demands.iter().enumerate().filter(|(index, _)| including >> index & 1 == 1);
            let demand = own.map(|(_, demand)| demand).sum::<f64>();
            self.demand.extend((demand > 1.0).then_some((*including, demand)));
        }
    }
}
