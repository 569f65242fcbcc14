//! Finds the nodes that a pod prefers, which a sample of a large cell would miss.
//!
//! Invariant: the cell is scanned only for pods that have preferences or avoid most of the sample, and a scan serves
//! all of the round's pods that are alike.

use omega_core::collections::{HashMap, HashSet};
use omega_core::policy::preference;
use omega_core::{ClassId, Digest, Node, Plan, Pod, Reach};

use super::{CONFINED_SAMPLE, SMALL_CELL, index_of};

/// How many scans a list gets without limit. Preferred anti-affinity makes a list stale after every few pods, so each
/// later scan must serve [`USES_PER_LATER_SCAN`] pods.
const FREE_SCANS: usize = 8;
const USES_PER_LATER_SCAN: usize = 32;

/// Identifies the pods that prefer the same nodes. Without queues or terms about other pods, what a pod prefers follows from its
/// template alone.
#[derive(PartialEq, Eq, Hash)]
enum PreferenceKey {
    Template(Digest),
    Class(ClassId),
}

impl PreferenceKey {
    fn of(plan: &Plan, pod: &Pod) -> PreferenceKey {
        if pod.template().has_terms() || plan.cell().has_queues() {
            PreferenceKey::Class(pod.class().id())
        } else {
            PreferenceKey::Template(*pod.body().digest())
        }
    }
}

/// The most preferred nodes of some pods, as of the last scan.
#[derive(Default)]
struct List {
    node_indexes: Vec<usize>,
    /// The preference for the best node that was left out.
    best_omitted: Option<f64>,
    scans: usize,
    uses: usize,
}

/// The lists of preferred nodes that one round has found, for each reach.
#[derive(Default)]
pub(super) struct PreferredNodeCache(HashMap<(PreferenceKey, Reach), List>);

impl PreferredNodeCache {
    /// Adds about `count` of the nodes that `pod` fits and prefers most to `sample`, which holds node indexes.
    pub(super) fn add_to(&mut self, sample: &mut Vec<usize>, plan: &Plan, pod: &Pod, count: usize) {
        let (nodes, fit) = (plan.cell().nodes(), plan.cell().fit(pod.class()));
        let preference_score = |node_index: &usize| preference(&fit, &nodes[*node_index]);
        let is_avoided =
            |node_index: &&usize| !nodes[**node_index].taints().is_empty() && preference_score(node_index) < 0.0;
        // The sample of a small cell or reach has every node already. Otherwise a scan pays only if the pod has
        // preferences, or if taints put it off more than half of the sample.
        if nodes.len() <= SMALL_CELL
            || plan.reach().len() <= CONFINED_SAMPLE
            || !(pod.template().has_preferences()
                || fit.has_choice_of_flavors()
                || sample.iter().filter(is_avoided).count() * 2 > sample.len())
        {
            return;
        }
        let list = self.0.entry((PreferenceKey::of(plan, pod), plan.reach().clone())).or_default();
        let fits = |node_index: &&usize| fit.on(&nodes[**node_index]);
        let is_met = |best_omitted| {
            sample.iter().chain(list.node_indexes.iter().filter(fits)).any(|it| preference_score(it) >= best_omitted)
        };
        let may_scan = list.scans < FREE_SCANS || list.uses >= USES_PER_LATER_SCAN || !pod.template().has_terms();
        // The list is stale once no node at hand is preferred as much as the best one that the last scan left out.
        if list.scans == 0 || (may_scan && !list.best_omitted.is_none_or(is_met)) {
            list.scan(plan, pod, count);
        }
        list.uses += 1;
        let sampled: HashSet<usize> = sample.iter().copied().collect();
        sample.extend(list.node_indexes.iter().filter(|it| !sampled.contains(it)).filter(fits));
    }

    /// Drops the pod's list, so that the next one is drawn afresh from the equally preferred nodes.
    pub(super) fn forget(&mut self, plan: &Plan, pod: &Pod) {
        self.0.remove(&(PreferenceKey::of(plan, pod), plan.reach().clone()));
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
        // A spread or an affinity can make a node feasible with the very next placement.
        let has_room = |node: &Node| match pod.class().borrows() {
            true => pod.requests().fits_in(&node.lendable()),
            false => pod.requests().fits_in(node.free()),
        };
        let may_open = |node: &&Node| has_room(node) && fit.could_ever(node) && !fit.on(node);
        let closed =
            if fit.has_neighbours() { ranked(&mut plan.nodes_in_reach().filter(may_open)) } else { Vec::new() };
        self.node_indexes = open.iter().take(count).chain(closed.iter().take(count)).map(|(_, it)| *it).collect();
        self.best_omitted = open.get(count).map(|(preference_score, _)| *preference_score);
        self.scans += 1;
        self.uses = 0;
    }
}
