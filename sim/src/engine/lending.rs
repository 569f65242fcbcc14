//! The nodes' agents, as far as usage goes: they read it, lend what is unused and take it back.
//!
//! Invariant: what is reserved, reported and evicted for a shortfall is decided by the agent's own [`Lender`].

use std::time::Duration;

use foldhash::HashMap;
use omega_api::reservation::{Lender, Seen, ask_to_lend};
use omega_api::usage_curve::{Use, fake_usage};
use omega_cell::{Group, Node, Object, StopReason, Uid};

use super::Actor;
use super::metrics::Origin;
use super::usage::Demand;
use super::world::World;
use crate::Figures;

#[derive(Clone, Copy)]
pub struct Reclamation {
    /// In place of the cell's own.
    pub delay: Option<Duration>,
    pub interval: Duration,
}

/// Sums over the readings of every node. Amounts are of CPU.
#[derive(Default)]
struct Tally {
    readings: f64,
    capacity: f64,
    asked: f64,
    asked_beyond_capacity: f64,
    used: f64,
    lost: f64,
    cpu_overruns: f64,
    memory_overruns: f64,
    borrowers_evicted: f64,
    production_evicted: f64,
    reports: f64,
}

pub struct Agents {
    settings: Reclamation,
    seed: u64,
    next_reading: Duration,
    lenders: HashMap<Uid, Lender>,
    /// By the index of the job's input.
    demands: HashMap<usize, Demand>,
    tally: Tally,
}

impl Agents {
    pub fn new(settings: Reclamation, seed: u64) -> Agents {
        let (lenders, demands, tally) = Default::default();
        Agents { settings, seed, next_reading: Duration::ZERO, lenders, demands, tally }
    }

    /// `None` for a pod with neither a model nor a curve.
    fn usage_of(&mut self, world: &World, pod: &Object) -> Option<Use> {
        let Some((_, input)) = world.input_of(pod.uid()) else { return fake_usage(&world.cell, pod, world.clock()) };
        let usage = world.job(Origin::Input(input))?.usage.as_deref()?;
        let seed = self.seed.rotate_left(32) ^ input as u64;
        let demand = self.demands.entry(input).or_insert_with(|| Demand::new(*usage, seed, world.arrival_of(input)));
        Some(demand.of(pod.name(), pod.requests(), world.now))
    }

    fn read(&mut self, world: &World, node: &Node, groups: &mut Vec<Group>) {
        let (cell, now) = (&world.cell, world.clock());
        let placed_at = |pod: &Object| pod.placement().map_or(now, |placement| placement.stamp.time());
        let active = cell.pods_on(node.id()).filter(|pod| pod.is_active());
        let mut pods = Vec::from_iter(active.map(|pod| (pod, self.usage_of(world, pod))));
        self.tally.count(node, &pods);

        let see = |pod: &Object| {
            let used = pods.binary_search_by_key(&pod.uid(), |(it, _)| it.uid()).ok().and_then(|index| pods[index].1);
            used.map_or(Seen::Unmeasured, |used| Seen::Running { since: placed_at(pod), used })
        };
        let review = self.lenders.entry(node.id()).or_default().review(cell, node, now, see);
        let delay = self.settings.delay.unwrap_or(cell.reclaim_delay());
        let asking = || cell.has_borrowers().then(|| ask_to_lend(cell, node, Some(delay))).flatten();
        if let Some(status) = review.status.or_else(asking) {
            groups.push(Group::new().set_status(node.id(), status));
            self.tally.reports += 1.0;
        }

        let is_victim = |pod: &Object| review.victims.iter().any(|(victim, _)| *victim == pod.uid());
        let mut victims = Vec::from_iter(pods.extract_if(.., |(pod, _)| is_victim(pod)));
        // If memory is still short, a real node goes on to other pods, production ones too.
        if total(&pods, "memory") > node.allocatable().memory as f64 {
            let excess =
                |it: &(&Object, Option<Use>)| i128::from(amount(it, "memory")) - i128::from(it.0.requests().memory);
            pods.sort_by_key(|it| (it.0.borrows(), std::cmp::Reverse(it.0.priority().value), excess(it)));
            while total(&pods, "memory") > node.allocatable().memory as f64 {
                victims.extend(pods.pop());
            }
        }
        for (pod, _) in victims {
            groups.push(Group::new().evict(pod.uid(), StopReason::Pressure));
            self.tally.borrowers_evicted += f64::from(pod.borrows());
            self.tally.production_evicted += f64::from(cell.is_production(pod));
            self.tally.lost +=
                pod.requests().cpu as f64 * now.since(placed_at(pod)).div_duration_f64(self.settings.interval);
        }
    }
}

/// A pod that is not measured is taken to use its request.
fn amount((pod, used): &(&Object, Option<Use>), resource: &str) -> u64 {
    used.map_or(pod.requests().get(resource), |used| used.get(resource))
}

fn total(pods: &[(&Object, Option<Use>)], resource: &str) -> f64 {
    pods.iter().map(|pod| amount(pod, resource) as f64).sum()
}

impl Tally {
    /// Before the node has acted on the reading.
    fn count(&mut self, node: &Node, pods: &[(&Object, Option<Use>)]) {
        let (capacity, used) = (node.allocatable().cpu as f64, total(pods, "cpu"));
        let asked: f64 = pods.iter().map(|(pod, _)| pod.requests().cpu as f64).sum();
        self.readings += 1.0;
        self.capacity += capacity;
        self.asked += asked;
        self.asked_beyond_capacity += (asked - capacity).max(0.0);
        self.used += used.min(capacity);
        self.cpu_overruns += f64::from(used > capacity);
        self.memory_overruns += f64::from(total(pods, "memory") > node.allocatable().memory as f64);
    }
}

impl Actor for Agents {
    fn act(&mut self, world: &mut World) -> bool {
        if world.now < self.next_reading {
            return false;
        }
        self.next_reading += self.settings.interval;
        let mut groups = Vec::new();
        self.lenders.retain(|node, _| world.cell.node(*node).is_some());
        world.cell.nodes().iter().for_each(|node| self.read(world, node, &mut groups));
        if !groups.is_empty() {
            world.write(groups, Origin::Alone);
        }
        true
    }

    fn wake_at(&self, _: &World) -> Option<Duration> {
        Some(self.next_reading)
    }

    fn add_figures(&self, cell: &mut Figures) {
        let tally = &self.tally;
        cell.cpu_usage = tally.used / tally.capacity;
        cell.reclaimed_work = tally.asked_beyond_capacity / tally.asked;
        cell.lost_work = tally.lost / tally.asked;
        (cell.borrowers_evicted, cell.production_evicted) = (tally.borrowers_evicted, tally.production_evicted);
        cell.cpu_overruns = tally.cpu_overruns / tally.readings;
        cell.memory_overruns = tally.memory_overruns / tally.readings;
        cell.reports_per_node_hour = tally.reports / (tally.readings * self.settings.interval.as_secs_f64() / 3600.0);
    }
}
