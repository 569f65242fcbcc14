//! Finds the nodes that a pod prefers, which a sample of a large cell would miss.
//!
//! Invariant: the cell is scanned only for pods that have a reason, and a scan serves all of the round's pods that are
//! alike.

use omega_core::collections::{HashMap, HashSet};
use omega_core::policy::preference;
use omega_core::{ClassId, Digest, Node, Plan, Pod};

use super::{SMALL_CELL, index_of};

/// Preferred anti-affinity wears a list out with every few pods. After this many scans, lists must last.
const FREE_SCANS: usize = 8;
const USES_PER_LATER_SCAN: usize = 32;

/// Without terms about other pods, what a pod prefers follows from its template alone.
#[derive(PartialEq, Eq, Hash)]
enum PreferenceKey {
    Template(Digest),
    Class(ClassId),
}

impl PreferenceKey {
    fn of(pod: &Pod) -> PreferenceKey {
        if pod.template().has_terms() {
            PreferenceKey::Class(pod.class().id())
        } else {
            PreferenceKey::Template(*pod.body().digest())
        }
    }
}

#[derive(Default)]
struct List {
    positions: Vec<usize>,
    /// The preference for the best node that was left out.
    bar: Option<f64>,
    scans: usize,
    uses: usize,
}

/// For one round.
#[derive(Default)]
pub(super) struct PreferredNodeCache(HashMap<PreferenceKey, List>);

impl PreferredNodeCache {
    /// Adds about `count` of the nodes that `pod` fits and prefers most to `sample`, which holds positions.
    pub(super) fn add_to(&mut self, sample: &mut Vec<usize>, plan: &Plan, pod: &Pod, count: usize) {
        let (nodes, fit) = (plan.cell().nodes(), plan.cell().fit(pod.class()));
        let liking = |position: &usize| preference(&fit, &nodes[*position]);
        let is_shunned = |position: &&usize| !nodes[**position].taints().is_empty() && liking(position) < 0.0;
        if nodes.len() <= SMALL_CELL
            || !(pod.template().has_preferences() || sample.iter().filter(is_shunned).count() * 2 > sample.len())
        {
            return;
        }
        let list = self.0.entry(PreferenceKey::of(pod)).or_default();
        let fits = |position: &&usize| fit.on(&nodes[**position]);
        let is_met = |bar| sample.iter().chain(list.positions.iter().filter(fits)).any(|it| liking(it) >= bar);
        let may_scan = list.scans < FREE_SCANS || list.uses >= USES_PER_LATER_SCAN || !pod.template().has_terms();
        if list.scans == 0 || (may_scan && !list.bar.is_none_or(is_met)) {
            list.scan(plan, pod, count);
        }
        list.uses += 1;
        let sampled: HashSet<usize> = sample.iter().copied().collect();
        sample.extend(list.positions.iter().filter(|it| !sampled.contains(it)).filter(fits));
    }

    /// Has the next list drawn afresh from the nodes that are liked equally.
    pub(super) fn forget(&mut self, pod: &Pod) {
        self.0.remove(&PreferenceKey::of(pod));
    }
}

impl List {
    fn scan(&mut self, plan: &Plan, pod: &Pod, count: usize) {
        let (cell, fit) = (plan.cell(), plan.cell().fit(pod.class()));
        let ranked = |nodes: &mut dyn Iterator<Item = &Node>| {
            let mut ranked: Vec<(f64, usize)> =
                nodes.map(|node| (preference(&fit, node), index_of(cell, node))).collect();
            ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
            ranked
        };
        let open = ranked(&mut plan.sample(pod));
        // A spread or an affinity can open a node with the very next placement.
        let has_room = |node: &Node| match pod.class().borrows() {
            true => pod.requests().fits_in(&node.lendable()),
            false => pod.requests().fits_in(node.free()),
        };
        let may_open = |node: &&Node| has_room(node) && fit.could_ever(node) && !fit.on(node);
        let closed = if fit.has_neighbours() { ranked(&mut cell.nodes().iter().filter(may_open)) } else { Vec::new() };
        self.positions = open.iter().take(count).chain(closed.iter().take(count)).map(|(_, it)| *it).collect();
        self.bar = open.get(count).map(|(liking, _)| *liking);
        (self.scans, self.uses) = (self.scans + 1, 0);
    }
}
