//! The rule `queue`, as far as only all the evictions of a group together can keep or break it.
//!
//! Both clauses keep evictions from going in circles. No victim could reclaim its room at once, since it would be
//! borrowing again. And a preemption inside a queue never makes the queue a target for another.

use std::collections::BTreeMap;

use super::rank::{Equals, Ground, age};
use super::refuse;
use crate::priority::SYSTEM;
use crate::{Admission, CellState, Key, Name, Node, Object, Refusal, Rule, StopReason};

fn admission(pod: &Object) -> Option<&Admission> {
    pod.placement()?.admission.as_deref()
}

/// Returns how much these pods use, or used, of a queue's quota of one resource in one flavor.
fn total(pods: &[&Object], queue: &Name, resource: &str, flavor: &Name) -> u64 {
    let counts = |it: &Admission| it.cluster_queue == *queue && it.flavor_of(resource) == Some(flavor);
    let pods = pods.iter().filter(|pod| admission(pod).is_some_and(counts));
    pods.map(|pod| pod.requests().get(resource)).fold(0, u64::saturating_add)
}

#[doc(hidden)]
impl CellState {
    /// Whether the queue of an evicted pod is still at its nominal quota or above, so that the pod was surely borrowing.
    pub fn leaves_guarantee_whole(&self, victim: &Object) -> bool {
        let Some((queue, admission)) = self.queue_of(victim).zip(admission(victim)) else { return true };
        admission.flavors.iter().any(|(resource, flavor)| queue.excess(flavor, resource, 1) > 0)
    }

    /// Returns one of the `victims`, which have all been evicted for `pod`, that its queue's nominal quota has room for
    /// now. The members of one gang count together.
    pub fn guaranteed_victim<'a>(&self, pod: &Object, victims: &[&'a Object]) -> Option<&'a Object> {
        let own = self.queue_of(pod).map(|queue| queue.name());
        let mut jobs = BTreeMap::<(&Key, Option<&Name>), Vec<&Object>>::new();
        for victim in victims.iter().copied().filter(|_| pod.priority().value < SYSTEM) {
            let gang = self.pod_parts(victim.uid()).and_then(|(_, class)| class.gang());
            let queue = admission(victim).map(|admission| &admission.cluster_queue);
            jobs.entry((gang.unwrap_or(victim.key()), queue)).or_default().push(victim);
        }
        let is_guaranteed = |job: &Vec<&Object>| {
            self.queue_of(job[0]).filter(|queue| Some(queue.name()) != own).is_some_and(|queue| {
                let mut flavors = job.iter().filter_map(|pod| admission(pod)).flat_map(|it| &it.flavors);
                // The first member settles it for a gang that was borrowing, so a large one costs one sum.
                flavors.all(|(name, flavor)| queue.excess(flavor, name, total(job, queue.name(), name, flavor)) == 0)
            })
        };
        jobs.into_values().find(is_guaranteed).map(|job| job[0])
    }

    /// If some `victims` are of the queue of `pod`, returns a resource and its flavor of which that queue would borrow
    /// more than before the group, once the job of `pod` is placed on `node`. `placed` are the group's pods so far.
    pub fn added_borrowing(
        &self,
        pod: &Object,
        node: &Node,
        victims: &[&Object],
        placed: &[&Object],
    ) -> Option<(Name, Name)> {
        let queue = self.queue_of(pod).filter(|_| pod.priority().value < SYSTEM)?;
        victims.iter().find(|it| admission(it).is_some_and(|it| it.cluster_queue == *queue.name()))?;
        let (flavors, to_come) = match admission(pod) {
            Some(admission) => (admission.flavors.clone(), Default::default()),
            None => {
                let class = self.pod_parts(pod.uid())?.1;
                (self.fit(class).admission(node)?.flavors, self.job_requests(class, false))
            }
        };
        flavors.into_iter().find(|(resource, flavor)| {
            let [taken, freed] = [placed, victims].map(|pods| total(pods, queue.name(), resource, flavor));
            let to_come = to_come.get(resource);
            taken.saturating_add(to_come) > freed && queue.excess(flavor, resource, to_come) > 0
        })
    }
}

impl CellState {
    /// Checks that every pod which a group has placed may evict each of its victims. Otherwise a pod with no such right
    /// could take the room after the beneficiary.
    pub(super) fn check_ranks(&self, victims: &[&Object], placed: &[&Object]) -> Result<(), Refusal> {
        // Of the victims that one queue has lost for one reason, the most important stands for all.
        let mut hardest = BTreeMap::<_, &Object>::new();
        let importance = |pod: &Object| (pod.priority().value, std::cmp::Reverse(self.has_queues().then(|| age(pod))));
        for victim in victims.iter().copied() {
            let is_reclaimed = victim.stop().is_some_and(|stop| stop.reason == StopReason::Reclaimed);
            let queue = admission(victim).map(|it| (&it.cluster_queue, self.is_too_recent(victim)));
            let is_replaced = victim.stop().is_some_and(|stop| stop.reason == StopReason::Rebalanced);
            let replacer = is_replaced.then(|| victim.template().scheduler());
            let entry = hardest.entry((queue, is_reclaimed, replacer)).or_insert(victim);
            *entry = std::cmp::max_by_key(*entry, victim, |pod| importance(pod));
        }
        for ((_, is_reclaimed, replacer), victim) in hardest {
            let equals = if replacer.is_some() { Equals::MayGo } else { Equals::Safe };
            for pod in placed {
                if self.check_rank(pod, victim, equals)? != Ground::Reclaim && is_reclaimed {
                    let words = format!("cannot reclaim from {}, since it would itself be borrowing", victim.key());
                    return Err(refuse(Rule::Queue, pod.key(), &words));
                }
            }
        }
        if self.has_queues() { self.check_guarantees(victims, placed) } else { Ok(()) }
    }

    fn check_guarantees(&self, victims: &[&Object], placed: &[&Object]) -> Result<(), Refusal> {
        let sorts = BTreeMap::from_iter(placed.iter().map(|pod| ((admission(pod), pod.priority().value), *pod)));
        for pod in sorts.into_values() {
            if let Some(victim) = self.guaranteed_victim(pod, victims) {
                let words = format!("cannot preempt {}: its queue's nominal quota covers that pod", victim.key());
                return Err(refuse(Rule::Queue, pod.key(), &words));
            }
            let node = pod.placement().and_then(|placement| self.node(placement.node));
            if let Some((resource, _)) = node.and_then(|node| self.added_borrowing(pod, node, victims, placed)) {
                let words = format!("cannot preempt inside its queue and also borrow more {resource}");
                return Err(refuse(Rule::Queue, pod.key(), &words));
            }
        }
        Ok(())
    }
}
