//! Who may take whose place: by priority, or by the guarantee and the preemption policies of a queue.

use super::queue::Offers;
use super::refuse;
use crate::priority::SYSTEM;
use crate::queue::{Preempts, QueueView};
use crate::{CellState, Object, Priority, Refusal, Rule, Uid};

/// What lets a pod evict another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ground {
    Priority,
    /// The pod stays within its queue's nominal quota, and the victim is borrowing.
    Reclaim,
}

/// Whether a pod may also evict one of its own priority and scheduler.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Equals {
    Safe,
    MayGo,
}

/// Why a pod may not evict another.
#[derive(Clone, Copy)]
enum Denial {
    Priority,
    /// This field of the pod's queue forbids it.
    Policy(&'static str),
    Guaranteed,
    TooRecent,
}

impl CellState {
    /// Whether the rules let `pod` take the place of `victim`: by their priorities, or because the victim borrows what
    /// the pod's queue is guaranteed.
    pub fn outranks(&self, pod: &Object, victim: &Object) -> bool {
        self.ground(pod, victim, false, Equals::Safe).is_ok()
    }

    /// Whether `pod` might [outrank](CellState::outranks) a pod that takes room. If not, no search for victims can help.
    pub fn outranks_any(&self, pod: &Object) -> bool {
        let by_priority = self.lowest_priority().is_some_and(|lowest| self.outranks_value(pod.priority(), lowest));
        let is_bound = self.has_queues() && pod.priority().may_preempt && pod.priority().value < SYSTEM;
        let Some(queue) = is_bound.then(|| self.queue_of(pod)).flatten() else { return by_priority };
        let admitted = &self.ledger.queues.admitted;
        let own_lowest = admitted.get(queue.name()).and_then(|it| it.by_priority.first()).map(|(lowest, _)| *lowest);
        let within_queue = own_lowest.is_some_and(|lowest| match queue.spec.within_queue {
            Preempts::Never => false,
            Preempts::LowerOrNewer => lowest <= pod.priority().value,
            _ => lowest < pod.priority().value,
        });
        within_queue
            || (by_priority && (queue.spec.borrows_up_to.is_some() || self.has_pods_outside_queues()))
            || (queue.spec.reclaims != Preempts::Never && self.offers_for(pod).is_some_and(|it| it.is_guaranteed(None)))
    }

    fn has_pods_outside_queues(&self) -> bool {
        let queues = &self.ledger.queues;
        queues.admitted_pods < self.ledger.priorities.values().sum() || queues.has_lost_a_queue()
    }

    pub(super) fn outranks_value(&self, pod: Priority, victim: i32) -> bool {
        // The victim must be below both the pod and the priority of production.
        pod.may_preempt && victim < pod.value.min(self.settings.production())
    }

    pub(super) fn offers_for(&self, pod: &Object) -> Option<Box<Offers<'_>>> {
        self.offers(self.pod_parts(pod.uid())?.1).ok()?
    }

    /// Judges a waiting pod against a victim that still runs, or a placed one against a victim of its own group. If
    /// `follows_gang`, the victim need not be borrowing, since its gang goes whole.
    fn ground(&self, pod: &Object, victim: &Object, follows_gang: bool, equals: Equals) -> Result<Ground, Denial> {
        let (priority, theirs) = (pod.priority(), victim.priority().value);
        let is_equal = equals == Equals::MayGo
            && (theirs, victim.template().scheduler()) == (priority.value, pod.template().scheduler())
            && priority.may_preempt
            && !self.is_production(victim);
        let by_priority =
            (is_equal || self.outranks_value(priority, theirs)).then_some(Ground::Priority).ok_or(Denial::Priority);
        if !self.has_queues() || priority.value >= SYSTEM || theirs >= SYSTEM || !priority.may_preempt {
            return by_priority;
        }
        let (own, other) = (self.queue_of(pod), self.queue_of(victim));
        if let Some((queue, _)) = own.zip(other).filter(|(own, other)| own.index == other.index) {
            let is_newer = theirs == priority.value && !self.is_production(victim) && age(victim) > age(pod);
            return match queue.spec.within_queue {
                Preempts::Never => Err(Denial::Policy("withinClusterQueue")),
                Preempts::LowerOrNewer if is_newer => Ok(Ground::Priority),
                _ => by_priority,
            };
        }
        let is_settled = follows_gang || !victim.is_active();
        if let Some(other) = other {
            if !is_settled && !borrows_from(other, victim, pod) {
                return Err(Denial::Guaranteed);
            } else if self.is_too_recent(victim) {
                return Err(Denial::TooRecent);
            }
        }
        let Some(own) = own else { return by_priority };
        // A queue's policies speak of lower priorities, so no scheduler may stretch them to another queue's equals.
        let by_priority = if is_equal && other.is_some() { Err(Denial::Priority) } else { by_priority };
        let policy_allows =
            own.spec.reclaims == Preempts::Any || (own.spec.reclaims == Preempts::Lower && by_priority.is_ok());
        if policy_allows && self.is_owed(own, pod, victim, is_settled) {
            return Ok(Ground::Reclaim);
        }
        match other {
            Some(other) if other.tree_number() != own.tree_number() || own.spec.borrows_up_to < Some(theirs) => {
                Err(Denial::Policy(if policy_allows { "borrowWithinCohort" } else { "reclaimWithinCohort" }))
            }
            _ => by_priority,
        }
    }

    /// Whether a placed pod has yet to have the least run time of its queue.
    pub(super) fn is_too_recent(&self, pod: &Object) -> bool {
        let (now, queues) = (self.counters.time, &self.ledger.queues);
        let placed = pod.placement().map(|it| it.stamp.time()).filter(|_| !queues.with_min_run_time.is_empty());
        placed.is_some_and(|placed| {
            placed <= now && self.queue_of(pod).is_some_and(|queue| now.since(placed) < queue.spec.min_run_time)
        })
    }

    /// Whether `pod` stays within the nominal quota of `queue`, and the victim has something that this quota covers.
    fn is_owed(&self, queue: QueueView, pod: &Object, victim: &Object, is_settled: bool) -> bool {
        if let Some(placement) = pod.placement() {
            let flavors = placement.admission.iter().flat_map(|admission| &admission.flavors);
            return flavors.map(|(resource, flavor)| queue.excess(flavor, resource, 0)).max() == Some(0);
        }
        let mut covered = queue.spec.quotas.groups.iter().flat_map(|group| &group.resources);
        let is_contested = covered.any(|it| pod.requests().get(it) > 0 && victim.requests().get(it) > 0);
        let node = victim.placement().and_then(|placement| self.node(placement.node)).filter(|_| !is_settled);
        (is_contested || is_settled) && self.offers_for(pod).is_some_and(|offers| offers.is_guaranteed(node))
    }

    pub(super) fn check_rank(&self, pod: &Object, victim: &Object, equals: Equals) -> Result<Ground, Refusal> {
        let class = self.pod_parts(victim.uid()).map(|(_, class)| class);
        let follows_gang = self.has_queues() && class.and_then(|it| self.gang(it)).is_some_and(|gang| gang.is_broken());
        self.ground(pod, victim, follows_gang, equals).map_err(|denial| {
            let (own, theirs) = (pod.priority(), victim.priority().value);
            let (rule, why) = match denial {
                Denial::Policy(field) => (Rule::Queue, format!("the {field} of its ClusterQueue does not allow that")),
                Denial::Guaranteed => (Rule::Queue, "that pod's queue is within its nominal quota".into()),
                Denial::TooRecent => (Rule::Queue, "that pod has not had the least run time of its queue".into()),
                _ if !own.may_preempt => (Rule::Priority, "its preemptionPolicy is Never".into()),
                _ if theirs >= own.value && !(equals == Equals::MayGo && self.is_production(pod)) => {
                    (Rule::Priority, format!("its priority of {} is not above {theirs}", own.value))
                }
                _ => (Rule::Priority, "production never preempts production".into()),
            };
            refuse(rule, pod.key(), &format!("cannot preempt {}: {why}", victim.key()))
        })
    }
}

/// Whether `victim` uses a resource that `pod` asks for, in a flavor in which `queue` is above its nominal quota.
fn borrows_from(queue: QueueView, victim: &Object, pod: &Object) -> bool {
    let mut flavors = victim.placement().into_iter().flat_map(|it| &it.admission).flat_map(|it| &it.flavors);
    flavors.any(|(resource, flavor)| pod.requests().get(resource) > 0 && queue.excess(flavor, resource, 0) > 0)
}

/// Returns a number that is higher for newer work. A pod that replaces an evicted one is as old as its owner.
pub(super) fn age(pod: &Object) -> Uid {
    pod.owner().map_or(pod.uid(), |owner| owner.uid)
}
