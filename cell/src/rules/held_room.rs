//! Which holds count against a pod, and how much of a node they leave it.
//!
//! Invariant: as time passes, holds leave a pod no more room than before. So a pod that does not fit needs no alarm.

use crate::class::HoldClaim;
use crate::queue::{Preempts, QueueView};
use crate::{CellState, Class, Fit, Key, Node, Object, Resources, SuccessorHold, Timestamp, Uid};

/// Whether the hold of a pod of `holder` goes before a pod of `class` that has `claim`.
///
/// A hold keeps out lower priorities. At the same priority, it keeps out pods with no hold or with a later one. If it
/// has a start, it binds only other schedulers, since its own may go by estimates that the rules cannot check.
pub(super) fn hold_counts_against(holder: &Class, class: &Class, claim: Option<&HoldClaim>) -> bool {
    let Some(theirs) = holder.claim() else { return false };
    let is_own = class.gang().or(claim.map(|claim| &claim.claimant)) == Some(&theirs.claimant);
    let is_trusted = theirs.start.is_some() && holder.template().scheduler() == class.template().scheduler();
    let by_priority = holder.priority().value.cmp(&class.priority().value);
    let goes_first = by_priority.is_gt() || (by_priority.is_eq() && claim.is_none_or(|ours| theirs < ours));
    goes_first && !is_own && !is_trusted
}

/// One hold that counts against a pod.
struct Held<'a> {
    holder: Uid,
    claimant: &'a Key,
    requests: &'a Resources,
    /// The hold's start, if that is still to come.
    start: Option<Timestamp>,
}

/// The holds on one node that count against a class of pods.
pub(super) struct HeldRoom<'a> {
    holds: Vec<Held<'a>>,
    /// For each start that is still to come: the room that the node is sure to have then, before any hold.
    room_at: Vec<(Timestamp, Resources)>,
}

impl<'a> HeldRoom<'a> {
    /// Returns how much of a resource the pods may take if `free` is free now. They must fit beside the holds whose
    /// room is needed now, and at each later start beside all those whose room is needed by then.
    pub(super) fn leave(&self, resource: &str, free: u64) -> u64 {
        let beside_holds = |room: u64, time: Option<Timestamp>| {
            let due = self.holds.iter().filter(|held| held.start <= time);
            due.fold(room, |room, held| room.saturating_sub(held.requests.get(resource)))
        };
        let later = self.room_at.iter().map(|(start, room)| beside_holds(room.get(resource), Some(*start)));
        later.fold(beside_holds(free, None), u64::min)
    }

    /// Returns the holder and the claimant of the first hold on a resource.
    pub(super) fn first_of(&self, resource: &str) -> Option<(Uid, &'a Key)> {
        self.holds.iter().find(|held| held.requests.get(resource) > 0).map(|held| (held.holder, held.claimant))
    }
}

impl CellState {
    /// Whether a hold is for the successor of a pod of another namespace than that of `class`, and no LocalQueue there
    /// leads to a queue whose nominal quota has room for it.
    fn is_for_a_borrower(&self, hold: &SuccessorHold, class: &Class) -> bool {
        let namespace = &hold.predecessor.namespace;
        let locals = self.ledger.queues.locals.get(namespace).into_iter().flat_map(|locals| locals.values());
        let mut queues = locals.filter_map(|local| self.cluster_queue(&local.queue.cluster_queue));
        let has_room = |queue: QueueView| {
            queue.usage().all(|it| hold.requests.get(it.resource) <= it.nominal.saturating_sub(it.used))
        };
        namespace != class.namespace() && !queues.any(has_room)
    }

    #[inline]
    pub(super) fn has_holds_on(&self, node: &Node) -> bool {
        !node.holds.is_empty()
            || (!self.ledger.successor_holds.is_empty() && self.successor_holds_on(node.id()).next().is_some())
            || (!self.ledger.giving_back.is_empty() && self.giving_back_on(node).next().is_some())
    }

    /// Returns the pods that are giving their room on `node` back, and that have no room held for a successor.
    fn giving_back_on(&self, node: &Node) -> impl Iterator<Item = &Object> {
        let pairs = self.ledger.giving_back.range((node.id(), Uid(0))..=(node.id(), Uid(u64::MAX)));
        let pods = pairs.filter_map(|(_, pod)| self.object(*pod));
        pods.filter(|pod| !self.has_first_rules() && self.successor_hold_of(pod).is_none())
    }
}

impl<'a> Fit<'a> {
    pub(super) fn holds_on<'n>(&self, node: &'n Node) -> HeldRoom<'n>
    where
        'a: 'n,
    {
        let (cell, class, now) = (self.cell, self.class, self.cell.counters.time);
        // No hold for a borrower keeps a queue from its nominal quota.
        let reclaiming =
            self.offers.as_ref().filter(|it| it.queue.spec.reclaims != Preempts::Never && it.is_guaranteed(Some(node)));
        let yields = |theirs: &Class| {
            reclaiming.is_some_and(|own| {
                let theirs = cell.offers(theirs).ok().flatten();
                !theirs.is_some_and(|it| it.queue.index == own.queue.index || it.is_guaranteed(Some(node)))
            })
        };
        let of_waiting_pods = node.holds.iter().filter(|(_, theirs)| !yields(theirs)).filter_map(|(holder, theirs)| {
            let claim = theirs.claim().filter(|_| hold_counts_against(theirs, class, class.claim()))?;
            let (requests, start) = (theirs.template().requests(), claim.start.filter(|start| now < *start));
            let is_gone_in_time = start.is_some_and(|start| class.template().ends_by(now, start));
            (!is_gone_in_time).then_some(Held { holder: *holder, claimant: &claim.claimant, requests, start })
        });
        // Such a hold stands in for the pod that has stopped, so it yields only to pods that could have preempted that.
        let for_successors = (cell.successor_holds_on(node.id()))
            .filter(|hold| !hold.is_for(class) && !cell.outranks_value(class.priority(), hold.priority))
            .filter(|hold| reclaiming.is_none() || !cell.is_for_a_borrower(hold, class))
            .map(|hold| Held { holder: hold.uid, claimant: &hold.predecessor, requests: &hold.requests, start: None });
        // Otherwise a scheduler could evict one pod and place a lower one in its room, which no preemption may do.
        let given_back = (cell.giving_back_on(node))
            .filter(|pod| reclaiming.is_none() && pod.priority().value > class.priority().value)
            .map(|pod| Held { holder: pod.uid(), claimant: pod.key(), requests: pod.requests(), start: None });
        let holds = Vec::from_iter(of_waiting_pods.chain(for_successors).chain(given_back));

        let mut starts = Vec::from_iter(holds.iter().filter_map(|held| held.start));
        starts.sort_unstable();
        starts.dedup();
        HeldRoom { holds, room_at: starts.into_iter().map(|start| (start, self.room_at(node, start))).collect() }
    }

    /// Returns the room that `node` is sure to have for these pods at `time`, going by its pods' limits.
    pub(super) fn room_at(&self, node: &Node, time: Timestamp) -> Resources {
        let active = || self.cell.pods_on(node.id()).filter(|pod| pod.is_active());
        // What can be lent later does not follow from the requests of the pods that stay.
        if self.class.borrows() || (node.has_loans() && active().any(Object::borrows)) {
            return self.tier.all_room(node.free().clone(), node.spare());
        }
        let (mut used, mut room) = (node.used().clone(), node.allocatable().clone());
        active()
            .filter(|pod| pod.latest_end().is_some_and(|end| end <= time))
            .for_each(|it| used.subtract(it.requests()));
        room.subtract(&used);
        room
    }
}
