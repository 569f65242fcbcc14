//! What a scheduler needs to take its pods in an order of its own, and to leave some of them waiting.

use std::ops::Bound;

use omega_cell::{CellState, Name, Pod, Uid};

use super::Plan;
use super::queue::{ClassQueue, Heads, State};
use super::ready_pods::members;

/// Why a pod goes before others of its priority. The lower goes first.
///
/// ```
/// use omega_client::Urgency;
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// let urgency = cell.add_pod("a").round("mine", |plan| plan.ready_queues().map(|queue| queue.urgency()).min());
/// assert_eq!(urgency, Some(Urgency::Ordinary));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Urgency {
    /// Its gang has fallen below its minimum, so the members that still run take room for nothing.
    BrokenGang,
    /// It can run on only one node.
    TiedToANode,
    /// It takes its turn.
    Ordinary,
}

impl Urgency {
    pub(super) fn of(cell: &CellState, pod: &Pod) -> Urgency {
        if cell.gang(pod.class()).is_some_and(|gang| gang.is_broken()) {
            Urgency::BrokenGang
        } else if cell.is_tied_to_a_node(pod) {
            Urgency::TiedToANode
        } else {
            Urgency::Ordinary
        }
    }
}

/// The waiting pods of one class that state the same estimate, as they were when the round began. It is never empty.
///
/// Such pods differ only in age, so a scheduler with a long backlog need only look at the first of each queue.
///
/// ```
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1 cpu=2").add_pod("a cpu=2").add_pod("b cpu=1").add_pod("c cpu=1").round("mine", |plan| {
///     let longest = plan.ready_queues().max_by_key(|queue| queue.count()).unwrap();
///     for pod in [longest.first()].into_iter().chain(longest.after(longest.first())) {
///         let pods = plan.offer(pod);
///         plan.place(&pods[0], plan.cell().nodes()[0].id()).unwrap();
///     }
/// });
/// assert_eq!(["a", "b", "c"].map(|pod| cell.node_of(pod).is_some()), [false, true, true]);
/// ```
#[derive(Clone, Copy)]
pub struct PodQueue<'a>(&'a ClassQueue);

impl<'a> PodQueue<'a> {
    /// Returns the oldest pod.
    pub fn first(&self) -> Uid {
        *self.0.pods.first().expect("a listed class has pods")
    }

    /// Returns the newest pod.
    pub fn last(&self) -> Uid {
        *self.0.pods.last().expect("a listed class has pods")
    }

    /// Returns the pods that are newer than `pod`, the oldest first.
    pub fn after(&self, pod: Uid) -> impl Iterator<Item = Uid> + use<'a> {
        self.0.pods.range((Bound::Excluded(pod), Bound::Unbounded)).copied()
    }

    /// Returns the number of pods.
    pub fn count(&self) -> usize {
        self.0.pods.len()
    }

    /// Returns the pods' namespace.
    pub fn namespace(&self) -> &'a Name {
        &self.0.tenant.0
    }

    /// Returns the `LocalQueue` that the pods name, if they name one.
    pub fn queue_name(&self) -> Option<&'a Name> {
        self.0.tenant.1.as_ref()
    }

    /// Returns how urgent the pods are.
    pub fn urgency(&self) -> Urgency {
        self.0.urgency
    }

    /// Whether the pods are worth trying now.
    pub fn is_ready(&self) -> bool {
        self.0.state == State::Open
    }

    /// Whether the pods are known to fit nowhere. Pods that are neither ready nor blocked were [deferred](Plan::defer).
    pub fn is_blocked(&self) -> bool {
        matches!(self.0.state, State::Blocked | State::SetAside)
    }
}

impl<'a> Plan<'a> {
    /// Returns the name of this scheduler.
    pub fn scheduler(&self) -> &Name {
        &self.inputs.stamp.author().name
    }

    fn queues_in<I: Iterator<Item = &'a Heads>>(&self, lists: I) -> impl Iterator<Item = PodQueue<'a>> + use<'a, I> {
        let queue = self.queue;
        lists.flat_map(Heads::values).map(|id| PodQueue(queue.class(*id)))
    }

    /// Returns the queues whose pods are worth trying now. See [`PodQueue`] for an example.
    ///
    /// The scheduler must [offer](Plan::offer) itself the first pod of each, in this round or a later one. Rounds follow
    /// each other until it has.
    pub fn ready_queues(&self) -> impl Iterator<Item = PodQueue<'a>> + use<'a> {
        self.queues_in(self.queue.open_classes().values())
    }

    /// Returns the queues whose pods fit nowhere or were deferred.
    pub fn idle_queues(&self) -> impl Iterator<Item = PodQueue<'a>> + use<'a> {
        self.queues_in(self.queue.idle_classes().into_iter())
    }

    /// Returns the number of [`Plan::ready_queues`] without listing them.
    pub fn ready_queue_count(&self) -> usize {
        self.queue.open_classes().values().map(Heads::len).sum()
    }

    /// Returns the number of all queues, ready or idle, without listing them.
    pub fn queue_count(&self) -> usize {
        self.ready_queue_count() + self.queue.idle_classes().map(Heads::len).iter().sum::<usize>()
    }

    /// Returns the queue that a pod is in. It is in none while a decision about it is on its way to the store, while
    /// it backs off or is paused, or if it is another instance's.
    pub fn queue_of(&self, pod: Uid) -> Option<PodQueue<'a>> {
        self.queue.class_with(pod).map(PodQueue)
    }

    /// Takes a pod out of turn, as [`Plan::next_ready`] would return it: alone, or with all the waiting members of its
    /// gang. Returns nothing for a pod that no longer waits, a gang that this round has been offered already, or a pod
    /// that must [wait for another's turn](Plan::ready).
    pub fn offer(&self, pod: Uid) -> Vec<Pod> {
        self.ready_pods.borrow_mut().take(self.cell, pod)
    }

    /// Returns the pods that must be tried together with `pod`, the oldest first, without taking them.
    pub fn job_of(&self, pod: &Pod) -> Vec<Pod> {
        match self.cell.gang(pod.class()).filter(|gang| gang.lacking() > 0) {
            Some(gang) => members(self.cell, gang, pod).collect(),
            None => vec![pod.clone()],
        }
    }

    /// Leaves `pod` waiting on purpose, although it may fit.
    ///
    /// It and its [queue](PodQueue) are not [ready](Plan::ready) again until room comes free, a node changes, a waiting
    /// pod goes away, or the time of [`Plan::wake_at`] comes. [`Plan::waiting`] still lists them.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1").add_pod("a").round("mine", |plan| plan.defer(&plan.ready()[0]));
    /// assert_eq!(cell.node_of("a"), None);
    /// ```
    pub fn defer(&mut self, pod: &Pod) {
        self.decided.deferred.insert(pod.uid());
    }

    /// Says that `pod` cannot start now, and that this scheduler decides by itself when to hold room for it.
    ///
    /// It and its [queue](PodQueue) are [ready](Plan::ready) again after a change that could let it start, and never
    /// just for [`Plan::hold_room`]. While they wait, there is a round whenever room comes free or a node changes.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1 cpu=1").add_pod("a cpu=2").round("mine", |plan| {
    ///     for pod in plan.ready() {
    ///         if plan.feasible(&pod).next().is_none() {
    ///             plan.set_aside(&pod);
    ///         }
    ///     }
    /// });
    /// ```
    pub fn set_aside(&mut self, pod: &Pod) {
        self.ready_pods.get_mut().set_aside.push(pod.uid());
    }
}
