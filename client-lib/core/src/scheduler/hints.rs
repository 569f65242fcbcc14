//! Decides which changes could help which blocked pods, like the queueing hints of Kubernetes.
//!
//! Invariant: a blocked pod is offered again after every change that lets it be placed, by preemption too. Each misfit
//! says which events can clear it (`Misfit::cleared_by`), and other events cost the pod at most a look at the nodes
//! that they are about.

use std::collections::{BTreeMap, BTreeSet};

use omega_cell::{
    CellState, Event, Events, Gang, Key, MOVABLE_ANNOTATION, Name, Node, Object, Pod, SuccessorHold, Timestamp, Uid,
    kind, node_named_by,
};

use super::preempt::{could_free_quota, could_preempt_on};
use super::queue::{Queue, State};
use super::starvation::{holders_left, is_starving};
use crate::Delta;

/// How many distinct moved pods are compared with each blocked pod. If more have moved, all blocked pods are checked
/// again.
const MAX_MOVED: usize = 32;

/// What has changed since the blocked pods were last looked at.
#[derive(Default)]
pub(super) struct RequeueHints {
    /// The kinds of change that have happened. The fields below say to what.
    events: BTreeSet<Event>,
    /// The nodes that were added or edited, or that have more room.
    nodes: BTreeSet<Uid>,
    /// The nodes that a pod has left.
    freed: BTreeSet<Uid>,
    /// The namespaces where a quota may allow more.
    namespaces: BTreeSet<Name>,
    /// The ClusterQueues that a pod has entered or left.
    queues: BTreeSet<Name>,
    /// The numbers of the trees of queues that a pod has left.
    trees: BTreeSet<usize>,
    gangs: BTreeSet<Key>,
    /// The namespaces where a waiting pod has gone, or may have left its gang.
    fewer_waiting: BTreeSet<Name>,
    /// The PersistentVolumeClaims that have changed, or that a pod has stopped using.
    claims: BTreeSet<Key>,
    /// One example of each sort of pod that has arrived on a node or left one.
    moved: Vec<Object>,
    /// Whether something has changed that could clear any misfit, such as the cell's settings.
    anything_changed: bool,
    /// Whether a change to a budget, a gang or the cell's settings may allow more evictions.
    may_allow_more_evictions: bool,
    /// Whether a pod that may be moved has been placed or edited.
    has_new_movable: bool,
    /// Whether a pod has stopped waiting without being placed, or has been edited while it waited.
    has_lost_a_waiter: bool,
    /// Whether a waiting pod has been placed, or a scheduler's settings or the past usage have
    /// changed.
    may_have_passed_a_turn: bool,
}

/// The outcome of a look at a blocked pod.
enum RequeueDecision {
    MayFit,
    /// It cannot be placed before one of these events.
    WaitsFor(Events),
}

fn node_with_room_taken(pod: Option<&Object>) -> Option<Uid> {
    pod.filter(|pod| pod.is_active())?.placement().map(|placement| placement.node)
}

impl RequeueHints {
    pub(super) fn is_empty(&self) -> bool {
        !self.could_help_a_blocked_pod() && !self.has_lost_a_waiter
    }

    fn could_help_a_blocked_pod(&self) -> bool {
        !self.events.is_empty()
            || !self.queues.is_empty()
            || !self.fewer_waiting.is_empty()
            || self.anything_changed
            || self.may_allow_more_evictions
            || self.has_new_movable
    }

    /// Whether the changes may have moved the time at which some waiting pod can start.
    pub(super) fn could_change_a_plan(&self) -> bool {
        !self.nodes.is_empty() || !self.namespaces.is_empty() || self.has_lost_a_waiter || self.anything_changed
    }

    pub(super) fn could_end_a_turn(&self) -> bool {
        self.may_have_passed_a_turn || !self.trees.is_empty()
    }

    pub(super) fn allow_more_evictions(&mut self) {
        self.may_allow_more_evictions = true;
    }

    /// Records a change, which `cell` already shows.
    pub(super) fn observe(&mut self, cell: &CellState, delta: &Delta) {
        let (key, before, after) = (delta.object().key(), delta.before.as_ref(), delta.after.as_ref());
        let is_edited = before.map(Object::spec_stamp) != after.map(Object::spec_stamp);
        if let Some(node) = node_named_by(key).and_then(|name| cell.node_named(name)) {
            self.note_node(Event::NodeChanged, node.id());
        }
        match key.kind.as_str() {
            kind::POD => self.observe_pod(cell, before, after, is_edited),
            kind::NAMESPACE if is_edited && cell.has_queues() => self.anything_changed = true,
            kind::CLUSTER_QUEUE | kind::LOCAL_QUEUE | kind::COHORT | kind::RESOURCE_FLAVOR if is_edited => {
                self.may_allow_more_evictions = true;
                self.anything_changed = true;
            }
            kind::SCHEDULER | kind::USAGE_RECORD => self.may_have_passed_a_turn = true,
            kind::NODE | kind::NAMESPACE if is_edited && (cell.has_terms() || cell.has_gangs()) => {
                self.events.insert(Event::DomainsChanged);
            }
            kind::SUCCESSOR_HOLD => {
                if let Some(hold) = before.and_then(SuccessorHold::of) {
                    self.note_node(Event::RoomFreed, hold.node);
                    self.note_quota(&key.namespace);
                }
            }
            kind::RESOURCE_QUOTA => self.note_quota(&key.namespace),
            kind::VOLUME_CLAIM => self.note_claim(key.clone()),
            kind::VOLUME | kind::STORAGE_CLASS => {
                self.events.insert(Event::VolumesChanged);
            }
            kind::POD_GROUP => {
                self.note_gang(key);
                self.may_allow_more_evictions = true;
            }
            kind::DISRUPTION_BUDGET => self.may_allow_more_evictions = true,
            // A pod that has become production no longer waits for borrowers, on any node.
            kind::CELL_CONFIG => {
                self.may_allow_more_evictions = true;
                self.anything_changed = true;
            }
            // The default priority class decides which pods a quota's scope selects.
            kind::PRIORITY_CLASS | kind::RULES_VERSION | kind::TOPOLOGY => self.anything_changed |= is_edited,
            _ => {}
        }
    }

    fn note_node(&mut self, event: Event, node: Uid) {
        self.events.insert(event);
        self.nodes.insert(node);
    }

    fn note_quota(&mut self, namespace: &Name) {
        self.events.insert(Event::QuotaChanged);
        self.namespaces.insert(namespace.clone());
    }

    fn note_claim(&mut self, claim: Key) {
        self.events.insert(Event::ClaimChanged);
        self.claims.insert(claim);
    }

    fn note_gang(&mut self, gang: &Key) {
        self.events.insert(Event::GangChanged);
        self.gangs.insert(gang.clone());
    }

    fn observe_pod(&mut self, cell: &CellState, before: Option<&Object>, after: Option<&Object>, is_edited: bool) {
        // Each pair in this function holds a fact about the pod before the change and after it.
        let room = [before, after].map(node_with_room_taken);
        if let (Some(pod), [Some(node), None]) = (before, room) {
            self.freed.insert(node);
            self.room_came_back(cell, pod, node);
        }
        if let (Some(pod), [None, Some(_)]) = (after, room) {
            self.may_have_passed_a_turn = true;
            self.queues.extend(cell.queue_of(pod).map(|queue| queue.name().clone()));
        }
        // A holder that is placed on its held node takes what it held, but one placed elsewhere does not.
        if let Some(node) =
            before.and_then(Object::held_node).filter(|node| after.and_then(Object::held_node) != Some(*node))
        {
            self.note_node(Event::RoomFreed, node);
        }
        let is_present = [before, after].map(|side| side.is_some_and(Object::may_be_running));
        let lingers = [before, after].map(|side| side.is_some_and(Object::is_lingering));
        if let Some(pod) = before.filter(|pod| lingers == [true, false] && cell.has_quota(&pod.key().namespace)) {
            self.note_quota(&pod.key().namespace);
        }
        if let (Some(pod), [true, false]) = (before, is_present) {
            pod.claims_used().for_each(|claim| self.note_claim(claim));
            if let Some(placement) = pod.placement().filter(|_| pod.is_giving_room_back()) {
                self.note_node(Event::RoomFreed, placement.node);
            }
        }
        let is_ready = [before, after].map(|side| side.is_some_and(Object::is_ready));
        for pod in [before, after].into_iter().flatten() {
            if room[0] != room[1] || is_present[0] != is_present[1] || (is_edited && is_present[0]) {
                self.pod_moved(cell, pod);
            }
            self.may_allow_more_evictions |= (is_edited || is_ready[0] != is_ready[1]) && cell.is_under_a_budget(pod);
        }
        // A waiting pod that has gone or was edited, without being placed, may have left a gang.
        let still_waits = after.is_some_and(|pod| pod.is_waiting() && !is_edited);
        if let Some(pod) = before.filter(|pod| pod.is_waiting() && !still_waits && room[1].is_none()) {
            self.has_lost_a_waiter = true;
            self.fewer_waiting.extend(cell.has_gangs().then(|| pod.key().namespace.clone()));
        }
        self.has_new_movable |= room[1].is_some()
            && (is_edited || room[0].is_none())
            && after.is_some_and(|pod| pod.annotations().get(MOVABLE_ANNOTATION).is_some());
        // A member that leaves its node may free the rest of its gang to go to another domain.
        if let Some(gang) = before.filter(|_| room[0].is_some() && room[1].is_none()).and_then(Object::gang_in_a_domain)
        {
            self.note_gang(&gang);
        }
        // A new member may complete its gang, and a placed one may lower what it lacks.
        let member = after.filter(|_| is_edited || room[0] != room[1]).and_then(|pod| cell.pod_parts(pod.uid()));
        if let Some(gang) = member.and_then(|(_, class)| class.gang()) {
            self.note_gang(gang);
        }
    }

    fn room_came_back(&mut self, cell: &CellState, pod: &Object, node: Uid) {
        self.note_node(Event::RoomFreed, node);
        if cell.has_quota(&pod.key().namespace) {
            self.note_quota(&pod.key().namespace);
        }
        if let Some(queue) = cell.has_queues().then(|| cell.queue_of(pod)).flatten() {
            self.events.insert(Event::QuotaChanged);
            self.queues.insert(queue.name().clone());
            self.trees.insert(queue.tree_number());
        }
    }

    fn pod_moved(&mut self, cell: &CellState, pod: &Object) {
        let is_alike = |other: &Object| {
            other.key().namespace == pod.key().namespace && other.labels() == pod.labels() && other.body() == pod.body()
        };
        // The cell forgets a term when the last pod with it leaves, so the pod's own terms count too.
        if !(cell.has_terms() || pod.template().has_terms()) || self.moved.iter().any(is_alike) {
            return;
        }
        if self.moved.len() < MAX_MOVED {
            self.events.insert(Event::PodMoved);
            self.moved.push(pod.clone());
        } else {
            // `DomainsChanged` clears the same misfits as `PodMoved`, and it concerns every pod.
            self.events.insert(Event::DomainsChanged);
        }
    }

    /// Records that `pod` did not go to `node`, or hold room there, although the plan counted on it.
    pub(super) fn plan_failed(&mut self, cell: &CellState, pod: Option<&Object>, node: Uid) {
        let Some(pod) = pod else {
            // The pod is gone, so its labels and namespace are unknown.
            self.anything_changed = true;
            return;
        };
        self.room_came_back(cell, pod, node);
        self.pod_moved(cell, pod);
        // The plan may have given its claims the volumes that other claims wait for.
        for claim in pod.claims_used() {
            self.events.insert(Event::VolumesChanged);
            self.note_claim(claim);
        }
    }

    /// Requeues the blocked classes that the changes may have helped.
    pub(super) fn wake(self, cell: &CellState, queue: &mut Queue, scheduler: &str, now: Timestamp) {
        let [nodes, freed] =
            [&self.nodes, &self.freed].map(|uids| Vec::from_iter(uids.iter().filter_map(|uid| cell.node(*uid))));
        let mut holders = if freed.is_empty() { 0 } else { holders_left(cell, scheduler) };
        if !self.freed.is_empty() {
            queue.room_freed_at = cell.revision();
        }
        if !self.could_help_a_blocked_pod() {
            return;
        }
        // A deferred pod may have been kept back by more than its scheduler's plan, such as by a gang that was incomplete.
        for pod in queue.deferred().filter_map(|pod| cell.pod(pod)).collect::<Vec<_>>() {
            let may_make_room = self.has_new_movable || (self.may_allow_more_evictions && cell.outranks_any(&pod));
            if may_make_room || self.events.iter().any(|event| self.reaches_every_node(*event, cell, &pod)) {
                queue.update_urgency(cell, &pod);
                queue.reopen(pod.uid());
            }
        }
        let may_help_a_move = !nodes.is_empty() || self.may_allow_more_evictions || self.has_new_movable;
        let movable = if may_help_a_move { nodes_with_movable_pods(cell, scheduler) } else { Vec::new() };
        for pod in queue.blocked().filter_map(|pod| cell.pod(pod)).collect::<Vec<_>>() {
            if pod.class().gang().is_some_and(|gang| self.gangs.contains(gang)) || !self.claims.is_empty() {
                queue.update_urgency(cell, &pod);
            }
            let is_holder = pod.held_node().is_some();
            let may_hold = (is_holder || (holders > 0 && queue.hold_cooldown.allows_hold(&pod, now)))
                && queue.class_with(pod.uid()).is_some_and(|class| class.state == State::Blocked);
            if may_hold && is_starving(cell, &pod, now, freed.iter().copied()) {
                holders -= usize::from(!is_holder);
                queue.set_starving(pod.uid(), true);
                queue.reopen(pod.uid());
                continue;
            }
            match self.requeue_decision(cell, &pod, queue.waits_for(pod.uid()), &nodes) {
                RequeueDecision::MayFit => queue.reopen(pod.uid()),
                _ if could_fit_by_moves(cell, &pod, &movable) => queue.reopen(pod.uid()),
                RequeueDecision::WaitsFor(events) => queue.set_waits_for(pod.uid(), events),
            }
        }
    }

    /// Whether an event that has happened could let `pod` onto a node that has not itself changed.
    fn reaches_every_node(&self, event: Event, cell: &CellState, pod: &Pod) -> bool {
        match event {
            Event::NodeChanged | Event::RoomFreed => false,
            Event::PodMoved => self.moved.iter().any(|other| cell.is_entangled(pod.class(), other)),
            Event::DomainsChanged => true,
            Event::QuotaChanged => {
                self.namespaces.contains(&pod.key().namespace)
                    || cell.queue_for(pod.class()).is_some_and(|queue| self.trees.contains(&queue.tree_number()))
            }
            Event::ClaimChanged => pod.claims_used().any(|claim| self.claims.contains(&claim)),
            Event::VolumesChanged => pod.claims_used().next().is_some(),
            Event::GangChanged => pod.class().gang().is_some_and(|gang| self.gangs.contains(gang)),
        }
    }

    /// Judges a blocked pod that lacks quota, which only evictions could give it now.
    fn decision_without_quota(&self, cell: &CellState, pod: &Pod, awaited: Events) -> RequeueDecision {
        let for_quota = Events::of([Event::QuotaChanged]);
        let has_news = awaited != for_quota
            || self.may_allow_more_evictions
            || self.anything_changed
            || self.namespaces.contains(&pod.key().namespace)
            || pod.class().gang().is_some_and(|gang| self.gangs.contains(gang))
            || cell.queue_for(pod.class()).is_some_and(|queue| self.queues.contains(queue.name()));
        match has_news && cell.outranks_any(pod) && could_free_quota(cell, pod) {
            true => RequeueDecision::MayFit,
            false => RequeueDecision::WaitsFor(for_quota),
        }
    }

    /// Judges a blocked pod that was known to wait for one of `awaited`. `improved` are the nodes that have changed.
    fn requeue_decision(&self, cell: &CellState, pod: &Pod, awaited: Events, improved: &[&Node]) -> RequeueDecision {
        let (class, fit) = (pod.class(), cell.fit(pod.class()));
        match fit.barrier().or_else(|| fit.quota_shortage()) {
            Some(shortage) if shortage.is_quota_shortage() => return self.decision_without_quota(cell, pod, awaited),
            Some(barrier) => return RequeueDecision::WaitsFor(awaited.union(barrier.cleared_by())),
            None => {}
        }
        let may_preempt = cell.outranks_any(pod);
        // A queue that has begun to borrow may have made its pods on any node into victims.
        if may_preempt && !self.queues.is_empty() && fit.is_guaranteed() {
            return RequeueDecision::MayFit;
        }
        if class.gang().is_some_and(|gang| self.gangs.contains(gang)) || (may_preempt && self.may_allow_more_evictions)
        {
            return RequeueDecision::MayFit;
        }
        // A gang whose succeeded members count towards its minimum needs no more members than are waiting.
        let counts_on_successes = |gang: Gang| gang.min_member() > Some(gang.lacking() + gang.placed().len());
        if self.fewer_waiting.contains(&pod.key().namespace) && cell.gang(class).is_some_and(counts_on_successes) {
            return RequeueDecision::MayFit;
        }

        // Victims or other members can be what a node's first misfit depends on, so such pods heed every event.
        let heeds_everything = may_preempt || class.gang().is_some();
        let is_awaited = |event: &&Event| heeds_everything || awaited.contains(**event);
        let needs_every_node = self.anything_changed
            || self.events.iter().filter(is_awaited).any(|event| self.reaches_every_node(*event, cell, pod));
        // A look at every node collects the awaited events afresh. A look at only some nodes adds to those known.
        let mut awaited = match (heeds_everything, needs_every_node) {
            (true, _) => Events::ALL,
            (false, true) => Events::NONE,
            (false, false) => awaited,
        };
        let may_fit_on = |node: &Node| {
            let Some(events) = fit.waits_for(node) else { return true };
            awaited = awaited.union(events);
            may_preempt && could_preempt_on(cell, pod, node)
        };
        // The nodes that have changed come first in any case, since they are the likeliest to end the search.
        let others = if needs_every_node { cell.nodes() } else { &[] };
        let may_fit = improved.iter().copied().chain(others).any(may_fit_on);
        if may_fit { RequeueDecision::MayFit } else { RequeueDecision::WaitsFor(awaited) }
    }
}

/// Returns the nodes that have movable pods of `scheduler`, each with the lowest priority among those.
fn nodes_with_movable_pods<'a>(cell: &'a CellState, scheduler: &str) -> Vec<(&'a Node, i32)> {
    let mut lowest = BTreeMap::new();
    for pod in cell.movable_pods(scheduler) {
        if let Some(node) = node_with_room_taken(Some(pod)) {
            let priority = lowest.entry(node).or_insert(i32::MAX);
            *priority = pod.priority().value.min(*priority);
        }
    }
    lowest.into_iter().filter_map(|(node, priority)| Some((cell.node(node)?, priority))).collect()
}

fn could_fit_by_moves(cell: &CellState, pod: &Pod, movable: &[(&Node, i32)]) -> bool {
    if movable.is_empty() {
        return false;
    }
    let fit = cell.fit(pod.class());
    fit.barrier().is_none()
        && movable.iter().any(|(node, lowest)| *lowest <= pod.priority().value && fit.could_ever(node))
}
