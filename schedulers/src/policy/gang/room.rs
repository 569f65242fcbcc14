//! Counts how many members a node or a domain has room for.
//!
//! Invariant: no count is too low, so a domain that is passed over could not have taken the gang.

use std::collections::BTreeSet;

use omega_core::policy::preference;
use omega_core::{Fit, Misfit, Node, Plan, Pod, Resources};

use super::{Alike, Goal, Members};

/// How many of a gang's largest classes are counted in each domain. The others are assumed to fit.
const CLASSES_COUNTED: usize = 4;

/// Counts the room for the pods of one class.
pub(super) struct Counter<'a> {
    pub(super) fit: Fit<'a>,
    pub(super) pod: &'a Pod,
    pub(super) most_per_node: usize,
}

/// The room that some nodes have for a gang.
#[derive(Clone, Copy)]
pub(super) struct Room {
    /// At most this many of the members fit.
    pub(super) members: usize,
    /// How many pods of the largest class fit, even beyond those that wait. It says how tight the room is.
    pub(super) slots: usize,
    /// The mean preference of those pods for the nodes that they would take, rounded.
    pub(super) preference: i64,
}

/// Returns how many times `requests` fit in `room`.
pub(super) fn copies(requests: &Resources, room: &Resources) -> usize {
    requests.iter().map(|(resource, amount)| room.get(resource) / amount).min().unwrap_or(1) as usize
}

/// Returns how many such pods the nodes have free room for, whatever the other rules say. It is quicker than a
/// [`Counter`], and serves to put the domains of a large cell in about the right order.
pub(super) fn rough_slots(plan: &Plan, pod: &Pod, node_indexes: &[usize]) -> usize {
    let (nodes, requests) = (plan.cell().nodes(), pod.requests());
    // Neighbouring nodes often have the same free room, and comparing costs less than dividing.
    let runs = node_indexes.chunk_by(|a, b| nodes[*a].free() == nodes[*b].free());
    runs.map(|run| run.len() * copies(requests, nodes[run[0]].free())).sum()
}

impl<'a> Counter<'a> {
    pub(super) fn new(plan: &'a Plan, alike: &Alike<'a>) -> Counter<'a> {
        let pod = alike.pods[0];
        let is_alone = alike.is_one_per_node || !pod.template().host_ports().is_empty();
        Counter { fit: plan.cell().fit(pod.class()), pod, most_per_node: if is_alone { 1 } else { usize::MAX } }
    }

    /// Returns how many of the pods `node` could take.
    pub(super) fn slots_on(&self, node: &'a Node) -> usize {
        // An affinity or a spread may be met once other members are placed.
        let may_open = || matches!(self.fit.first_misfit(node), Some(Misfit::Affinity(_) | Misfit::Spread { .. }));
        if !(self.fit.on(node) || (self.fit.has_neighbours() && may_open())) {
            return 0;
        }
        let by_amount = match self.pod.class().borrows() {
            true => copies(self.pod.requests(), &self.fit.room_on(node)),
            false => copies(self.pod.requests(), node.free()),
        };
        let by_device = self.pod.template().gpu().map_or(usize::MAX, |gpu| {
            node.free_devices(&gpu.resource).map(|free| (free / gpu.share) as usize).sum::<usize>() / gpu.devices
        });
        by_amount.min(by_device).clamp(1, self.most_per_node)
    }

    /// Returns the room that these nodes have for `wanted` of the pods.
    pub(super) fn room_in(&self, plan: &'a Plan, node_indexes: &[usize], wanted: usize) -> Room {
        let (mut slots, mut by_preference) = (0, Vec::new());
        let reached = node_indexes.iter().filter(|index| plan.reach().contains(**index));
        for node in reached.map(|index| &plan.cell().nodes()[*index]) {
            let here = self.slots_on(node);
            slots += here;
            if here > 0
                && (self.pod.template().has_preferences()
                    || self.fit.has_choice_of_flavors()
                    || !node.taints().is_empty())
            {
                by_preference.push((preference(&self.fit, node), here));
            }
        }
        let members = slots.min(wanted);
        if by_preference.is_empty() {
            return Room { members, slots, preference: 0 };
        }
        by_preference.push((0.0, slots - by_preference.iter().map(|(_, here)| here).sum::<usize>()));
        by_preference.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (mut left, mut sum) = (members, 0.0);
        for (preference_score, here) in by_preference {
            sum += preference_score * here.min(left) as f64;
            left -= here.min(left);
        }
        Room { members, slots, preference: (sum / members.max(1) as f64).round() as i64 }
    }
}

impl Members<'_> {
    /// Returns the counters of the first classes, as far as those are confined.
    pub(super) fn counters<'a>(&'a self, plan: &'a Plan) -> Vec<Counter<'a>> {
        let confined = self.classes.iter().take_while(|alike| alike.is_confined);
        confined.take(CLASSES_COUNTED).map(|alike| Counter::new(plan, alike)).collect()
    }

    /// Returns the room that these nodes have for the gang.
    pub(super) fn room_in<'a>(&self, plan: &'a Plan, counters: &[Counter<'a>], nodes: &[usize], goal: Goal) -> Room {
        let mut whole = Room { members: self.count, slots: 0, preference: 0 };
        for (position, (counter, alike)) in counters.iter().zip(&self.classes).enumerate() {
            let room = counter.room_in(plan, nodes, alike.pods.len());
            whole.members -= alike.pods.len() - room.members;
            if position == 0 {
                whole = Room { members: whole.members, ..room };
            }
        }
        if self.classes.len() > 1 && whole.members >= goal.at_least {
            let confined = Vec::from_iter(self.classes.iter().filter(|alike| alike.is_confined));
            let demands = Vec::from_iter(confined.iter().map(|alike| (alike.pods[0], alike.pods.len())));
            let elsewhere = self.count - demands.iter().map(|(_, count)| count).sum::<usize>();
            let free = total_free(nodes.iter().map(|index| &plan.cell().nodes()[*index]));
            whole.members = whole.members.min(elsewhere + most_in_total(&demands, &free));
        }
        whole
    }

    /// Returns at most how many members would fit if `free` were all on one node.
    pub(in crate::policy) fn most_in(&self, free: &Resources) -> usize {
        most_in_total(&Vec::from_iter(self.classes.iter().map(|alike| (alike.pods[0], alike.pods.len()))), free)
    }
}

/// Returns all that is free on `nodes`.
pub(in crate::policy) fn total_free<'n>(nodes: impl Iterator<Item = &'n Node>) -> Resources {
    let mut free = Resources::default();
    nodes.for_each(|node| free.add(node.free()));
    free
}

/// Returns at most how many pods would fit if `free` were all on one node. Each of `demands` is a pod and how many of
/// its kind there are.
pub(super) fn most_in_total(demands: &[(&Pod, usize)], free: &Resources) -> usize {
    let count = demands.iter().map(|(_, count)| count).sum();
    // A borrower's room is not among what is free.
    if demands.iter().any(|(pod, _)| pod.class().borrows()) {
        return count;
    }
    let most_by = |resource: &str| {
        let mut left = free.get(resource);
        let mut amounts = Vec::from_iter(demands.iter().map(|(pod, count)| (pod.requests().get(resource), *count)));
        amounts.sort_unstable();
        let taken = amounts.into_iter().map(|(amount, count)| {
            let taken = left.checked_div(amount).map_or(count, |fitting| count.min(fitting as usize));
            left -= amount * taken as u64;
            taken
        });
        taken.sum()
    };
    let asked = demands.iter().flat_map(|(pod, _)| pod.requests().iter().map(|(resource, _)| resource));
    BTreeSet::from_iter(asked).into_iter().map(most_by).min().unwrap_or(count)
}
