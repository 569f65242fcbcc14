//! Finds the nodes where a waiting job can start soonest.
//!
//! Invariant: no node is chosen where the room can never come, and a gang's nodes lie in one of its domains.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use omega_core::collections::HashSet;
use omega_core::policy::{is_endless, preference};
use omega_core::{CellState, Fit, Misfit, Node, Object, Pod, Resources, Rule, Timestamp, Uid};

use super::profile::{Need, Occupant, Profile};
use super::run_times::{Declared, RunTimes};
use crate::policy::scores::share;

/// A search compares this many nodes, and two more for each member of the job.
const NODES_COMPARED: usize = 32;
/// A gang compares this many of the domains that could hold it.
const DOMAINS_COMPARED: usize = 8;

/// How the ends of the running pods are predicted.
#[derive(Clone, Copy)]
pub enum Ends {
    /// As late as is plausible. Plans go by this, since room that is kept for too early a start stands idle.
    Cautious,
    /// The mean of each prediction, which is what users are told.
    Likely,
    /// Only by limits, which is all that the store and rival schedulers can count on.
    Certain,
}

/// The members of a job, each with the index of its node.
pub type Assignment = Vec<(Pod, usize)>;

/// How the cell's room will develop, as one job sees it.
#[derive(Clone, Copy)]
pub struct Outlook<'a> {
    pub cell: &'a CellState,
    pub now: Timestamp,
    pub run_times: &'a RunTimes,
    /// The job's waiting members.
    pub pods: &'a [Pod],
    pub ends: Ends,
    /// Whether the pods that the job may preempt count as gone.
    pub preempts: bool,
}

impl<'a> Outlook<'a> {
    fn is_member(&self, other: &Object) -> bool {
        let gang = self.pods[0].class().gang();
        let is_in_gang = || self.cell.pod_parts(other.uid()).is_some_and(|(_, class)| class.gang() == gang);
        other.uid() == self.pods[0].uid() || (gang.is_some() && is_in_gang())
    }

    /// Returns when a placed pod is out of the job's way, or `None` if it never is.
    pub fn end_of(&self, other: &Object) -> Option<Timestamp> {
        if self.is_member(other) {
            return None;
        }
        if self.preempts && self.cell.outranks(&self.pods[0], other) {
            return Some(self.now);
        }
        let elapsed = self.now.since(other.placement()?.stamp.time()).as_secs_f64();
        let prediction = || self.run_times.predict(&other.key().namespace, Declared::of(other));
        let run_s = match self.ends {
            Ends::Certain => return other.latest_end(),
            _ if is_endless(other) => return None,
            Ends::Cautious => prediction().longest_after(elapsed),
            Ends::Likely => prediction().mean_after(elapsed),
        };
        let left = Duration::try_from_secs_f64(run_s - elapsed).unwrap_or(Duration::MAX);
        Some(self.now + left.max(Duration::from_millis(1)))
    }

    /// Returns what a node has for the job if it is empty, beside the room that other schedulers hold there first.
    fn capacity_of(&self, node: &Node) -> Resources {
        let (pod, mut capacity) = (&self.pods[0], node.allocatable().clone());
        for holder in node.holders().filter_map(|holder| self.cell.object(holder)) {
            if holder.template().scheduler() != pod.template().scheduler() && Seniority::of(holder) < Seniority::of(pod)
            {
                capacity.subtract(holder.requests());
            }
        }
        capacity
    }

    pub fn profile_of(&self, node_index: usize) -> Profile<'a> {
        let node = &self.cell.nodes()[node_index];
        // A borrower runs on what the others leave unused, so it is in nobody's way.
        let in_the_way = self.cell.pods_on(node.id()).filter(|other| other.is_active() && !other.borrows());
        let occupants = in_the_way.filter_map(|other| {
            Some(Occupant { need: Need::of(other), devices: &other.placement()?.devices, end: self.end_of(other) })
        });
        let gpu = self.pods.iter().find_map(|pod| pod.template().gpu()).map(|gpu| gpu.resource.as_str());
        Profile::new(self.now, self.capacity_of(node), gpu, occupants.collect())
    }

    /// Returns when all the members fit their nodes, with the profile that each of those nodes has left.
    pub fn start_on(&self, assignment: &Assignment) -> Option<(Timestamp, BTreeMap<usize, Profile<'a>>)> {
        let (mut start, mut profiles) = (self.now, BTreeMap::new());
        for (pod, node_index) in assignment {
            let profile = profiles.entry(*node_index).or_insert_with(|| self.profile_of(*node_index));
            start = start.max(profile.take(Need::of(pod))?);
        }
        Some((start, profiles))
    }

    /// Whether nothing but a lack of room keeps the members off their nodes at `start`.
    pub fn is_allowed(&self, assignment: &Assignment, start: Timestamp) -> bool {
        assignment.chunk_by(|a, b| a.0.class().id() == b.0.class().id()).all(|alike| {
            let (pod, fit) = (&alike[0].0, self.cell.fit(alike[0].0.class()));
            let mut nodes = alike.iter().map(|(_, node_index)| &self.cell.nodes()[*node_index]);
            nodes.all(|node| lacks_only_room(&fit, pod, node) && ends_before_maintenance(pod, node, start))
        })
    }

    /// Returns the soonest start of `needed` members in any of `domains`, on nodes that are not `excluded`.
    pub fn search(
        &self,
        needed: usize,
        domains: &[Vec<usize>],
        excluded: &HashSet<usize>,
    ) -> Option<(Timestamp, Assignment)> {
        let mut members = self.pods.to_vec();
        members.sort_by_key(|pod| {
            let gpus = pod.template().gpu().map(|gpu| gpu.devices as u64 * gpu.share);
            Reverse((gpus, pod.requests().cpu, pod.requests().memory))
        });
        // Members with terms about other pods may have to keep apart, so they share nodes only if they must.
        let has_terms = members.iter().any(|pod| pod.template().has_terms());
        let found = domains.iter().filter_map(|domain| {
            let nodes = Vec::from_iter(domain.iter().copied().filter(|node_index| !excluded.contains(node_index)));
            let apart = has_terms.then(|| self.assign(&members, needed, &nodes, false)).flatten();
            apart.or_else(|| self.assign(&members, needed, &nodes, true))
        });
        found.take(DOMAINS_COMPARED).min_by_key(|(start, _)| *start)
    }

    /// Gives each member in turn the node that has room for it first, until `needed` have one.
    fn assign(
        &self,
        members: &[Pod],
        needed: usize,
        nodes: &[usize],
        may_share: bool,
    ) -> Option<(Timestamp, Assignment)> {
        let (mut start, mut assignment, mut profiles) = (self.now, Assignment::new(), BTreeMap::new());
        for alike in members.chunk_by(|a, b| a.template() == b.template()) {
            let (first, need) = (&alike[0], Need::of(&alike[0]));
            let (fit, wanted) = (self.cell.fit(first.class()), alike.len().min(needed - assignment.len()));
            let next_offer = |profile: &Profile, (liking, position, node_index): (i64, usize, usize)| {
                let time = profile.first_fit(need)?;
                let is_in_time = ends_before_maintenance(first, &self.cell.nodes()[node_index], time);
                is_in_time.then_some(Reverse((Reverse(liking), time, position, node_index)))
            };
            let promising = self.most_promising(&fit, first, nodes).enumerate();
            let offers = promising.filter_map(|(position, (liking, node_index))| {
                let profile = profiles.entry(node_index).or_insert_with(|| self.profile_of(node_index));
                next_offer(profile, (liking, position, node_index))
            });
            let mut offers = BinaryHeap::from_iter(offers.take(NODES_COMPARED + 2 * wanted));
            for pod in &alike[..wanted] {
                let Some(Reverse((Reverse(liking), time, position, node_index))) = offers.pop() else { break };
                let profile = profiles.get_mut(&node_index)?;
                profile.take(need);
                if may_share && pod.template().host_ports().is_empty() {
                    offers.extend(next_offer(profile, (liking, position, node_index)));
                }
                start = start.max(time);
                assignment.push((pod.clone(), node_index));
            }
            if assignment.len() == needed {
                return Some((start, assignment));
            }
        }
        None
    }

    /// Returns the nodes where `pod` lacks only room, each with the pod's preference for it in thousandths. The most
    /// preferred come first, and then those that lack the least.
    fn most_promising(&self, fit: &Fit<'a>, pod: &Pod, nodes: &[usize]) -> impl Iterator<Item = (i64, usize)> {
        let all = self.cell.nodes();
        let possible = nodes.iter().copied().filter(|node_index| fit.could_ever(&all[*node_index]));
        let mut ranked = BinaryHeap::from_iter(possible.map(|node_index| {
            let node = &all[node_index];
            let covered = pod.requests().iter().map(|(name, asked)| share(node.free().get(name).min(asked), asked));
            let thousandths = |value: f64| (value * 1000.0) as i64;
            (thousandths(preference(fit, node)), thousandths(covered.sum()), Reverse(node_index))
        }));
        let best_first = std::iter::from_fn(move || ranked.pop()).map(|(liking, _, Reverse(index))| (liking, index));
        best_first.filter(move |(_, node_index)| lacks_only_room(fit, pod, &all[*node_index]))
    }
}

/// Decides which of two pods' holds goes first. The lower does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seniority {
    pub priority: Reverse<i32>,
    /// The revision at which the pod began to hold room, which is the latest possible if it holds none.
    since: u64,
    pod: Uid,
}

impl Seniority {
    pub fn of(pod: &Object) -> Seniority {
        let since = pod.hold().filter(|_| pod.held_node().is_some()).map_or(u64::MAX, |hold| hold.since.0);
        Seniority { priority: Reverse(pod.priority().value), since, pod: pod.uid() }
    }
}

fn lacks_only_room<'a>(fit: &Fit<'a>, pod: &Pod, node: &'a Node) -> bool {
    // Where a gang's members are, or hold room, is for the gang itself to change.
    let is_up_to_the_gang = |misfit: &Misfit| {
        pod.class().gang().is_some() && matches!(misfit, Misfit::Affinity(..) | Misfit::OtherDomain { .. })
    };
    fit.could_ever(node) && fit.misfits(node).iter().all(|it| it.rule() == Rule::Capacity || is_up_to_the_gang(it))
}

/// A pod without a limit that is allowed on a node with a window tolerates the window.
fn ends_before_maintenance(pod: &Pod, node: &Node, start: Timestamp) -> bool {
    node.maintenance().zip(pod.template().latest_end_from(start)).is_none_or(|(window, end)| end <= window.at)
}
