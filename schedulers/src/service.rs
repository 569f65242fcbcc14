//! Spreads the replicas of a workload, so that losing a node or a zone loses few of them.
//!
//! Invariant: a decision weighs a bounded sample of nodes, which is all of them in a small cell.

use std::collections::HashMap;

use omega_client::{ClassId, Name, Node, Plan, Pod, Resources, Scheduler, Stage, Uid};

const SAMPLE: usize = 256;
/// A sample serves the next pods of the same class too, until this share of it could have been used.
const PLACEMENTS_PER_SAMPLED_NODE: f64 = 0.25;
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// Prefers the node with the fewest replicas of the pod's owner, then such a zone, then the least loaded node.
#[derive(Default)]
#[non_exhaustive]
pub struct Service;

impl Scheduler for Service {
    fn schedule(&mut self, plan: &mut Plan) {
        let mut families: HashMap<FamilyKey, Family> = HashMap::new();
        for pod in plan.ready() {
            families.entry(FamilyKey::of(&pod)).or_insert_with(|| Family::count(plan, &pod)).place(plan, &pod);
        }
    }
}

/// Pods without an owner are spread from those just like them in the same round.
#[derive(PartialEq, Eq, Hash)]
enum FamilyKey {
    Owner(Uid),
    Class(ClassId),
}

impl FamilyKey {
    fn of(pod: &Pod) -> FamilyKey {
        pod.owner().map_or(FamilyKey::Class(pod.class().id()), |owner| FamilyKey::Owner(owner.uid))
    }
}

/// Where the replicas of one workload are, and the nodes being weighed for the next.
#[derive(Default)]
struct Family {
    on_node: HashMap<Uid, u32>,
    zones: HashMap<Name, usize>,
    in_zone: Vec<u32>,
    sample: Vec<Candidate>,
    sampled_for: Option<ClassId>,
    placements_left: usize,
}

struct Candidate {
    node: Uid,
    replicas: u32,
    zone: usize,
    load: u32,
}

impl Family {
    fn count(plan: &Plan, pod: &Pod) -> Family {
        let (cell, mut family) = (plan.cell(), Family::default());
        let Some(children) = pod.owner().map(|owner| cell.children(owner.uid)) else { return family };
        let placed = children.at(Stage::Starting).chain(children.at(Stage::Ready));
        for node in placed.filter_map(|replica| cell.node(cell.object(replica)?.placement()?.node)) {
            family.add(node);
        }
        family
    }

    fn zone_of(&mut self, node: &Node) -> usize {
        let zone = node.labels().get(ZONE_LABEL).unwrap_or_default();
        self.zones.get(zone).copied().unwrap_or_else(|| {
            self.zones.insert(zone.into(), self.in_zone.len());
            self.in_zone.push(0);
            self.in_zone.len() - 1
        })
    }

    fn add(&mut self, node: &Node) {
        *self.on_node.entry(node.id()).or_default() += 1;
        let zone = self.zone_of(node);
        self.in_zone[zone] += 1;
    }

    fn weigh(&mut self, pod: &Pod, node: &Node) -> Candidate {
        let replicas = self.on_node.get(&node.id()).copied().unwrap_or(0);
        Candidate { node: node.id(), replicas, zone: self.zone_of(node), load: load(pod, node) }
    }

    fn resample(&mut self, plan: &Plan, pod: &Pod) {
        self.sample = plan.sample(pod).take(SAMPLE).map(|node| self.weigh(pod, node)).collect();
        self.sampled_for = Some(pod.class().id());
        self.placements_left = (self.sample.len() as f64 * PLACEMENTS_PER_SAMPLED_NODE).ceil() as usize;
    }

    fn place(&mut self, plan: &mut Plan, pod: &Pod) {
        let is_usable = self.placements_left > 0 && self.sampled_for == Some(pod.class().id());
        if !(is_usable && self.place_in_sample(plan, pod)) {
            self.resample(plan, pod);
            self.place_in_sample(plan, pod);
        }
    }

    fn place_in_sample(&mut self, plan: &mut Plan, pod: &Pod) -> bool {
        let rank = |it: &Candidate| (it.replicas, self.in_zone[it.zone], it.load);
        let Some((best, _)) = self.sample.iter().enumerate().min_by_key(|(_, it)| rank(it)) else { return false };
        let node = self.sample[best].node;
        let Some(node) = plan.place(pod, node).ok().and_then(|()| plan.cell().node(node)) else { return false };
        self.add(node);
        self.placements_left -= 1;
        if plan.fits(pod, node) {
            self.sample[best] = self.weigh(pod, node);
        } else {
            self.sample.swap_remove(best);
        }
        true
    }
}

/// The largest share of the node's CPU, memory or pod count that would be taken, in millionths.
fn load(pod: &Pod, node: &Node) -> u32 {
    let share = |amount: fn(&Resources) -> u64| {
        (amount(node.used()) as f64 + amount(pod.requests()) as f64) / amount(node.allocatable()).max(1) as f64
    };
    (share(|it| it.cpu).max(share(|it| it.memory)).max(share(|it| it.pods)) * 1e6) as u32
}
