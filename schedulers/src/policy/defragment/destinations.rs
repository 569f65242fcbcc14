//! Finds free room for the successors of several evicted pods at once.
//!
//! The successors do not exist yet, so the rules can judge each only by itself. What they take from each other is
//! counted here: room, GPUs, host ports and anti-affinity.

use std::cmp::Reverse;

use omega_core::collections::HashMap;
use omega_core::policy::preference;
use omega_core::{CellState, ClassId, Misfit, Node, Pod, Uid};

use crate::policy::gang::size;
use crate::policy::slack;

/// How many nodes are compared for each class, besides one for each pod.
const NODES_COMPARED: usize = 64;
/// How often the search may take a choice back.
const MAX_RETREATS: usize = 512;

/// Returns a node for the successor of each of `pods`, in their order, or `None` if they do not all fit.
pub(super) fn destinations(cell: &CellState, pods: &[&Pod]) -> Option<Vec<Uid>> {
    let mut candidates = HashMap::<ClassId, Vec<&Node>>::default();
    for pod in pods {
        let nodes = candidates.entry(pod.class().id()).or_insert_with(|| best_nodes(cell, pod, pods.len()));
        nodes.first()?;
    }
    let mut order = Vec::from_iter(0..pods.len());
    order.sort_by_key(|it| (candidates[&pods[*it].class().id()].len(), Reverse(size(pods[*it]))));
    let mut search = Search { cell, candidates: &candidates, taken: Vec::new(), retreats_left: MAX_RETREATS };
    search.assign(&Vec::from_iter(order.iter().map(|it| pods[*it]))).then_some(())?;
    let mut nodes = Vec::from_iter(order.into_iter().zip(search.taken.iter().map(|(_, node)| node.id())));
    nodes.sort_unstable();
    Some(nodes.into_iter().map(|(_, node)| node).collect())
}

/// Returns nodes that `pod` fits: the most preferred first, and then the fullest.
fn best_nodes<'a>(cell: &'a CellState, pod: &'a Pod, rivals: usize) -> Vec<&'a Node> {
    let fit = cell.fit(pod.class());
    let mut nodes = Vec::from_iter(cell.nodes().iter().filter(|node| fit.on(node)).take(NODES_COMPARED + rivals));
    nodes.sort_by_cached_key(|node| (Reverse(preference(&fit, node) as i64), (slack(pod, node) * 1e6) as u64));
    nodes
}

struct Search<'a> {
    cell: &'a CellState,
    candidates: &'a HashMap<ClassId, Vec<&'a Node>>,
    taken: Vec<(&'a Pod, &'a Node)>,
    retreats_left: usize,
}

impl<'a> Search<'a> {
    fn assign(&mut self, pods: &[&'a Pod]) -> bool {
        let Some((pod, rest)) = pods.split_first() else { return true };
        let candidates = &self.candidates[&pod.class().id()];
        // Like pods take their nodes in order, so no arrangement is tried twice.
        let like = self.taken.iter().rev().find(|(other, _)| other.class().id() == pod.class().id());
        let first = like.and_then(|(_, last)| candidates.iter().position(|node| node.id() == last.id()));
        let Some(apart) = self.kept_apart(pod) else { return false };
        for node in &candidates[first.unwrap_or(0)..] {
            if apart.iter().any(|(key, value)| node.labels().get(key) == Some(value)) || !self.has_room(pod, node) {
                continue;
            }
            self.taken.push((pod, node));
            if self.assign(rest) {
                return true;
            }
            self.taken.pop();
            let Some(left) = self.retreats_left.checked_sub(1) else { break };
            self.retreats_left = left;
        }
        false
    }

    /// Returns the domains, as labels with their values, that anti-affinity to the other successors bars `pod` from.
    ///
    /// Returns `None` if a replica of its own is among them and another term ties the two, such as a spread. Whether
    /// both can be placed is then unknown.
    fn kept_apart(&self, pod: &'a Pod) -> Option<Vec<(&'a str, &'a str)>> {
        let (fit, mut apart) = (self.cell.fit(pod.class()), Vec::new());
        for (other, destination) in self.taken.iter().filter(|_| fit.has_neighbours()) {
            // The other pod is still stopping on its old node, so the rules say there what it keeps away.
            let misfits = fit.misfits(self.cell.node(other.placement()?.node)?);
            let keys = Vec::from_iter(misfits.into_iter().filter_map(|misfit| match misfit {
                Misfit::AntiAffinity(key, _) => Some(key),
                _ => None,
            }));
            if keys.is_empty() && other.class().id() == pod.class().id() {
                return None;
            }
            apart.extend(keys.into_iter().filter_map(|key| Some((key, destination.labels().get(key)?))));
        }
        Some(apart)
    }

    /// Whether `pod` fits `node` beside the other successors that go there.
    fn has_room(&self, pod: &Pod, node: &Node) -> bool {
        let others = Vec::from_iter(self.taken.iter().filter(|(_, it)| it.id() == node.id()).map(|(other, _)| *other));
        let all = || others.iter().copied().chain([pod]);
        let mut asked = pod.requests().clone();
        others.iter().for_each(|other| asked.add(other.requests()));
        let mut their_ports = others.iter().flat_map(|other| other.template().host_ports());
        // The rules let a pod use the room that is held for the successor of a like pod, but both successors will come.
        let mut unheld =
            if pod.class().borrows() { self.cell.fit(pod.class()).room_on(node) } else { node.free().clone() };
        self.cell.successor_holds_on(node.id()).for_each(|hold| unheld.subtract(&hold.requests));
        asked.fits_in(&unheld)
            && all().all(|it| asked.fits_in(&self.cell.fit(it.class()).room_on(node)))
            && !their_ports.any(|theirs| pod.template().host_ports().iter().any(|own| own.collides_with(theirs)))
            && pod.template().gpu().is_none_or(|gpu| have_devices(node, &gpu.resource, all()))
    }
}

/// Whether the node's GPUs take all the pods, if each gets the fullest with room, as it does from the store.
fn have_devices<'p>(node: &Node, resource: &str, pods: impl Iterator<Item = &'p Pod>) -> bool {
    let mut free = Vec::from_iter(node.free_devices(resource));
    pods.filter_map(|pod| pod.template().gpu()).filter(|gpu| gpu.resource == resource).all(|gpu| {
        free.sort_unstable();
        let usable = free.iter_mut().filter(|free| **free >= gpu.share).take(gpu.devices);
        usable.map(|free| *free -= gpu.share).count() == gpu.devices
    })
}
