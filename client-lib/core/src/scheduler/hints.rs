//! Which changes could help which blocked pods.
//!
//! Invariant: a blocked pod is offered again after every change that lets it be placed, by preemption too. Other
//! changes cost it at most a look at the nodes concerned.

use std::collections::BTreeSet;

use omega_cell::{CellState, Gang, Key, Name, Node, Object, Pod, Timestamp, Uid, kind, node_named_by};

use super::preempt::could_preempt_on;
use super::queue::Queue;
use super::starvation::{claims_left, is_starving};
use crate::Delta;

/// With more kinds of pods on the move than this, every pod with neighbours looks again.
const MAX_MOVED: usize = 32;

/// What has changed since the blocked pods were last looked at.
#[derive(Default)]
pub(super) struct RequeueHints {
    /// Nodes that were added or edited, or that have more room.
    nodes: BTreeSet<Uid>,
    /// Those of them that a pod has left.
    freed: BTreeSet<Uid>,
    /// Where a quota may allow more.
    namespaces: BTreeSet<Name>,
    gangs: BTreeSet<Key>,
    /// Where a waiting pod has gone, or may have left its gang.
    fewer_waiting: BTreeSet<Name>,
    /// PersistentVolumeClaims that are new, whose node may not be what it was, or that a pod has stopped using.
    volumes: BTreeSet<Key>,
    /// Whether an unbound claim may have other PersistentVolumes to choose from, or may no longer need one.
    storage_changed: bool,
    /// One of each kind of pod that has come to a node or left one.
    moved: Vec<Object>,
    domains_changed: bool,
    evictions_eased: bool,
}

fn node_with_room_taken(pod: Option<&Object>) -> Option<Uid> {
    pod.filter(|pod| pod.is_active())?.placement().map(|placement| placement.node)
}

impl RequeueHints {
    pub(super) fn is_empty(&self) -> bool {
        let is_quiet = self.nodes.is_empty() && self.namespaces.is_empty() && self.gangs.is_empty();
        let is_quiet = is_quiet && self.fewer_waiting.is_empty() && !self.storage_changed;
        is_quiet && self.volumes.is_empty() && self.moved.is_empty() && !self.domains_changed && !self.evictions_eased
    }

    /// `cell` already shows the change.
    pub(super) fn observe(&mut self, cell: &CellState, delta: &Delta) {
        let (key, before, after) = (delta.object().key(), delta.before.as_ref(), delta.after.as_ref());
        let is_edited = before.map(Object::spec_stamp) != after.map(Object::spec_stamp);
        self.nodes.extend(node_named_by(key).and_then(|name| cell.node_named(name)).map(Node::id));
        match key.kind.as_str() {
            kind::POD => self.observe_pod(cell, before, after, is_edited),
            kind::NODE | kind::NAMESPACE => self.domains_changed |= is_edited && cell.has_terms(),
            kind::RESOURCE_QUOTA => _ = self.namespaces.insert(key.namespace.clone()),
            kind::VOLUME_CLAIM => _ = self.volumes.insert(key.clone()),
            kind::VOLUME | kind::STORAGE_CLASS => self.storage_changed = true,
            kind::POD_GROUP => {
                self.gangs.insert(key.clone());
                self.evictions_eased = true;
            }
            kind::DISRUPTION_BUDGET => self.evictions_eased = true,
            // A pod that has become production no longer waits for borrowers, on any node.
            kind::CELL_CONFIG => (self.evictions_eased, self.domains_changed) = (true, true),
            // The default priority class decides which pods a quota's scope selects.
            kind::PRIORITY_CLASS | kind::RULES_VERSION => self.domains_changed |= is_edited,
            _ => {}
        }
    }

    fn observe_pod(&mut self, cell: &CellState, before: Option<&Object>, after: Option<&Object>, is_edited: bool) {
        let room = [before, after].map(node_with_room_taken);
        if let (Some(pod), [Some(node), None]) = (before, room) {
            self.freed.insert(node);
            self.room_came_back(cell, pod, node);
        }
        // A holder that is placed on its held node takes what it held, but one placed elsewhere does not.
        if let Some(node) =
            before.and_then(Object::held_node).filter(|node| after.and_then(Object::held_node) != Some(*node))
        {
            self.nodes.insert(node);
        }
        let is_present = [before, after].map(|side| side.is_some_and(Object::may_be_running));
        let lingers = [before, after].map(|side| side.is_some_and(Object::is_lingering));
        if let Some(pod) = before.filter(|pod| lingers == [true, false] && cell.has_quota(&pod.key().namespace)) {
            self.namespaces.insert(pod.key().namespace.clone());
        }
        if let (Some(pod), [true, false]) = (before, is_present) {
            self.volumes.extend(pod.claims_used());
        }
        let is_ready = [before, after].map(|side| side.is_some_and(Object::is_ready));
        for pod in [before, after].into_iter().flatten() {
            if room[0] != room[1] || is_present[0] != is_present[1] || (is_edited && is_present[0]) {
                self.pod_moved(cell, pod);
            }
            self.evictions_eased |= (is_edited || is_ready[0] != is_ready[1]) && cell.is_under_a_budget(pod);
        }
        let still_waits = after.is_some_and(|pod| pod.is_waiting() && !is_edited);
        if let Some(pod) =
            before.filter(|pod| pod.is_waiting() && !still_waits && room[1].is_none() && cell.has_gangs())
        {
            self.fewer_waiting.insert(pod.key().namespace.clone());
        }
        // A new member may complete its gang, and a placed one may lower what it lacks.
        let member = after.filter(|_| is_edited || room[0] != room[1]).and_then(|pod| cell.pod_parts(pod.uid()));
        self.gangs.extend(member.and_then(|(_, class)| class.gang()).cloned());
    }

    fn room_came_back(&mut self, cell: &CellState, pod: &Object, node: Uid) {
        self.nodes.insert(node);
        if cell.has_quota(&pod.key().namespace) {
            self.namespaces.insert(pod.key().namespace.clone());
        }
    }

    fn pod_moved(&mut self, cell: &CellState, pod: &Object) {
        let is_alike = |other: &Object| {
            other.key().namespace == pod.key().namespace && other.labels() == pod.labels() && other.body() == pod.body()
        };
        // The last pod with a term takes it out of the cell.
        if !(cell.has_terms() || pod.template().has_terms()) || self.moved.iter().any(is_alike) {
            return;
        }
        if self.moved.len() < MAX_MOVED {
            self.moved.push(pod.clone());
        } else {
            self.domains_changed = true;
        }
    }

    /// The plan counted on `pod` going to `node`, or holding room there, and it has not.
    pub(super) fn plan_failed(&mut self, cell: &CellState, pod: Option<&Object>, node: Uid) {
        let Some(pod) = pod else {
            // It is gone, and with it what its labels and namespace were.
            self.domains_changed = true;
            return;
        };
        self.room_came_back(cell, pod, node);
        self.pod_moved(cell, pod);
        // The plan may have given its claims the volumes that other claims wait for.
        self.storage_changed |= pod.claims_used().next().is_some();
    }

    /// Opens the blocked lines that have reason to hope.
    pub(super) fn wake(self, cell: &CellState, queue: &mut Queue, scheduler: &str, now: Timestamp) {
        let [nodes, freed] =
            [&self.nodes, &self.freed].map(|uids| Vec::from_iter(uids.iter().filter_map(|uid| cell.node(*uid))));
        let mut claims = if freed.is_empty() { 0 } else { claims_left(cell, scheduler) };
        for pod in queue.blocked().filter_map(|pod| cell.pod(pod)).collect::<Vec<_>>() {
            let is_holder = pod.held_node().is_some();
            let may_hold = is_holder || (claims > 0 && queue.respite.lets_hold(&pod, now));
            if may_hold && is_starving(cell, &pod, now, freed.iter().copied()) {
                claims -= usize::from(!is_holder);
                queue.set_starving(pod.uid(), true);
                queue.reopen(pod.uid());
            } else if self.could_help(cell, &pod, &nodes) {
                queue.reopen(pod.uid());
            }
        }
    }

    fn could_help(&self, cell: &CellState, pod: &Pod, improved: &[&Node]) -> bool {
        let (class, fit) = (pod.class(), cell.fit(pod.class()));
        let may_preempt = cell.outranks_any(pod);
        if fit.barrier().is_some() {
            return false;
        }
        if class.gang().is_some_and(|gang| self.gangs.contains(gang)) || (may_preempt && self.evictions_eased) {
            return true;
        }
        // A gang whose succeeded members count towards its minimum needs no more members than are waiting.
        let counts_on_successes = |gang: Gang| gang.min_member() > Some(gang.lacking() + gang.placed().len());
        if self.fewer_waiting.contains(&pod.key().namespace) && cell.gang(class).is_some_and(counts_on_successes) {
            return true;
        }
        let has_hope = |node: &Node| fit.on(node) || (may_preempt && could_preempt_on(cell, pod, node));
        let reaches_every_node = self.domains_changed
            || self.namespaces.contains(&pod.key().namespace)
            || pod.claims_used().any(|claim| self.storage_changed || self.volumes.contains(&claim))
            || self.moved.iter().any(|other| cell.is_entangled(class, other));
        if reaches_every_node { cell.nodes().iter().any(has_hope) } else { improved.iter().copied().any(has_hope) }
    }
}
