//! Simulates how the nodes' agents read usage, lend unused resources and take them back.
//!
//! Invariant: the real agent's [`Lender`] decides what is reserved, what is reported and which pods a shortfall evicts.

use std::time::Duration;

use foldhash::HashMap;
use omega_api::reservation::{Lender, Seen, ask_to_lend};
use omega_api::usage_curve::{Use, fake_usage};
use omega_cell::{Group, Node, Object, StopReason, Uid};

use super::Actor;
use super::metrics::Origin;
use super::run_state::RunState;
use super::usage::Demand;
use crate::Figures;

#[derive(Clone, Copy)]
pub struct Reclamation {
    /// Overrides the cell's own reclaim delay.
    pub delay: Option<Duration>,
    pub interval: Duration,
}

/// Sums over the readings of every node. The amounts are CPU.
#[derive(Default)]
struct Tally {
    readings: f64,
    capacity: f64,
    asked: f64,
    asked_beyond_capacity: f64,
    used: f64,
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
    /// The usage of each job, by the index of its input.
    demands: HashMap<usize, Demand>,
    tally: Tally,
}

impl Agents {
    pub fn new(settings: Reclamation, seed: u64) -> Agents {
        Agents {
            settings,
            seed,
            next_reading: Duration::ZERO,
            lenders: HashMap::default(),
            demands: HashMap::default(),
            tally: Tally::default(),
        }
    }

    /// Returns a pod's current usage, or `None` if it has neither a usage model nor a usage curve.
    fn usage_of(&mut self, state: &RunState, pod: &Object) -> Option<Use> {
        let Some((_, input)) = state.input_of(pod.uid()) else { return fake_usage(&state.cell, pod, state.clock()) };
        let usage = state.job(Origin::Input(input))?.usage.as_deref()?;
        let seed = self.seed.rotate_left(32) ^ input as u64;
        let demand = self.demands.entry(input).or_insert_with(|| Demand::new(*usage, seed, state.arrival_of(input)));
        Some(demand.of(pod.name(), pod.requests(), state.now))
    }

    fn read(&mut self, state: &RunState, node: &Node, groups: &mut Vec<Group>) {
        let (cell, now) = (&state.cell, state.clock());
        let placed_at = |pod: &Object| pod.placement().map_or(now, |placement| placement.stamp.time());
        let active = cell.pods_on(node.id()).filter(|pod| pod.is_active());
        let mut pods = Vec::from_iter(active.map(|pod| (pod, self.usage_of(state, pod))));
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
        // If memory is still short, a real node evicts other pods, including production pods.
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
        }
    }
}

/// Returns how much of a resource a pod uses. A pod that is not measured is taken to use its request.
fn amount((pod, used): &(&Object, Option<Use>), resource: &str) -> u64 {
    used.map_or(pod.requests().get(resource), |used| used.get(resource))
}

fn total(pods: &[(&Object, Option<Use>)], resource: &str) -> f64 {
    pods.iter().map(|pod| amount(pod, resource) as f64).sum()
}

impl Tally {
    /// Counts one reading of a node. Call it before the node acts on the reading.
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
    fn act(&mut self, state: &mut RunState) -> bool {
        if state.now < self.next_reading {
            return false;
        }
        self.next_reading += self.settings.interval;
        let mut groups = Vec::new();
        self.lenders.retain(|node, _| state.cell.node(*node).is_some());
        state.cell.nodes().iter().for_each(|node| self.read(state, node, &mut groups));
        if !groups.is_empty() {
            state.write(groups, Origin::Alone);
        }
        true
    }

    fn wake_at(&self, _: &RunState) -> Option<Duration> {
        Some(self.next_reading)
    }

    fn add_figures(&self, cell: &mut Figures) {
        let tally = &self.tally;
        cell.cpu_usage = tally.used / tally.capacity;
        cell.reclaimed_work = tally.asked_beyond_capacity / tally.asked;
        (cell.borrowers_evicted, cell.production_evicted) = (tally.borrowers_evicted, tally.production_evicted);
        cell.cpu_overruns = tally.cpu_overruns / tally.readings;
        cell.memory_overruns = tally.memory_overruns / tally.readings;
        cell.reports_per_node_hour = tally.reports / (tally.readings * self.settings.interval.as_secs_f64() / 3600.0);
    }
}
