//! What a scheduler can decide in a plan. Each decision is judged by the rules as it is made.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use omega_cell::{
    Choice, Gangs, Group, Object, Operation, Pod, Refusal, Resources, StopReason, Timestamp, Timing, Uid,
};

use super::Plan;
use super::scope::GroupScope;

impl Plan<'_> {
    /// Places `pod` on the node with this id, or as a [`Choice`] says, or tells which rule forbids it.
    ///
    /// The placements of a gang's members are gathered into one group when the round ends, and dropped if they are
    /// too few.
    pub fn place(&mut self, pod: &Pod, node: impl Into<Choice>) -> Result<(), Refusal> {
        let placed = self.place_unrecorded(pod, node.into());
        if let Err(refusal) = &placed {
            self.decided.refusals.insert(pod.uid(), refusal.clone());
        }
        placed
    }

    pub(super) fn place_unrecorded(&mut self, pod: &Pod, mut choice: Choice) -> Result<(), Refusal> {
        if self.inputs.is_coarse {
            choice = choice.if_untouched_since(self.cell.revision());
        }
        self.decide(Operation::Place { pod: pod.uid(), choice })
    }

    /// Evicts `victim` to make room for `beneficiary`, which the same [`Plan::group`] must go on to place.
    ///
    /// [`Plan::preempt`] chooses the victims too.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1 cpu=4").add_pod("low cpu=4 node=n1").add_pod("high cpu=4 priority=9");
    /// let (n1, low, high) = (cell.object("Node", "n1").uid(), cell.pod("low"), cell.pod("high").uid());
    /// cell.round("mine", move |plan| {
    ///     let high = plan.cell().pod(high).unwrap();
    ///     plan.group(|plan| plan.evict(&low, &high).and_then(|()| plan.place(&high, n1))).unwrap();
    /// });
    /// assert_eq!(cell.node_of("high"), Some("n1"));
    /// ```
    pub fn evict(&mut self, victim: &Object, beneficiary: &Pod) -> Result<(), Refusal> {
        self.decide(preemption(victim.uid(), beneficiary))
    }

    /// Evicts one of this scheduler's own pods to take its room back. That stays inside its disruption budgets, and
    /// does not count as a failure of its Job.
    ///
    /// Until the pod has stopped, its room is closed to lower priorities. A production pod can only be
    /// [moved](Plan::move_to). To give the room to a pod of your own, use [`Plan::replace`].
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// let lent = cell.add_node("n1 cpu=4").add_pod("lent cpu=4 scheduler=mine node=n1").add_pod("a").pod("lent");
    /// cell.round("mine", move |plan| plan.reclaim(&lent)).unwrap();
    /// assert_eq!(cell.state().nodes()[0].free().cpu, 4000);
    /// ```
    pub fn reclaim(&mut self, pod: &Object) -> Result<(), Refusal> {
        self.decide(Operation::Evict { pod: pod.uid(), reason: StopReason::Rebalanced, beneficiary: None })
    }

    /// Keeps the room that comes free on `node` for `pod`, against every scheduler's pods of the same or a lower
    /// priority, until it is placed or `term` has passed.
    ///
    /// [`Plan::hold_room`] decides when, where and for how long.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1 cpu=4").add_pod("running cpu=1 node=n1").add_pod("large cpu=4").add_pod("small cpu=1");
    /// cell.round("mine", |plan| {
    ///     let (pods, n1) = (plan.ready(), plan.cell().nodes()[0].id());
    ///     plan.hold(&pods[0], n1, Duration::from_secs(60)).unwrap();
    ///     assert_eq!(plan.feasible(&pods[1]).count(), 0);
    ///     plan.release(&pods[0]).unwrap();
    ///     assert_eq!(plan.feasible(&pods[1]).count(), 1);
    /// });
    /// ```
    pub fn hold(&mut self, pod: &Pod, node: Uid, term: Duration) -> Result<(), Refusal> {
        self.decide(Operation::Hold { pod: pod.uid(), node, term, timing: None })
    }

    /// Like [`Plan::hold`], for room that is needed only from `start` on. `expected` is published as the time at which
    /// the pod will probably be placed.
    ///
    /// Other schedulers' pods may use the room if their limit and grace period end by `start`, or if they fit beside
    /// the pod then. The rules trust this scheduler to do the same by its own estimates, so the hold does not keep its
    /// own pods out. A renewal cannot move the start later.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1 cpu=4").add_pod("running cpu=1 limit=1h node=n1").add_pod("large cpu=4");
    /// let end = cell.pod("running").latest_end().unwrap();
    /// cell.round("mine", move |plan| {
    ///     plan.hold_from(&plan.ready()[0], plan.cell().nodes()[0].id(), Duration::from_secs(7200), end, end).unwrap();
    /// });
    /// assert_eq!(cell.pod("large").hold().unwrap().start, Some(end));
    /// ```
    pub fn hold_from(
        &mut self,
        pod: &Pod,
        node: Uid,
        term: Duration,
        start: Timestamp,
        expected: Timestamp,
    ) -> Result<(), Refusal> {
        self.decide(Operation::Hold { pod: pod.uid(), node, term, timing: Some(Box::new(Timing { start, expected })) })
    }

    /// Keeps room on `node` for the pod that will replace `pod`, which the same [`Plan::group`] has just evicted. Any
    /// node but the pod's own must have the room free.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1 cpu=4").add_node("n2 cpu=4").add_pod("moved cpu=1 scheduler=mine node=n1").add_pod("a");
    /// let (moved, n2) = (cell.pod("moved"), cell.object("Node", "n2").uid());
    /// cell.round("mine", move |plan| {
    ///     plan.group(|plan| plan.reclaim(&moved).and_then(|()| plan.hold_for_successor(&moved, n2))).unwrap();
    /// });
    /// assert_eq!(cell.state().successor_holds_on(n2).count(), 1);
    /// ```
    pub fn hold_for_successor(&mut self, pod: &Object, node: Uid) -> Result<(), Refusal> {
        self.decide(Operation::HoldForSuccessor { pod: pod.uid(), node })
    }

    /// Ends the pod's hold, if it has one.
    pub fn release(&mut self, pod: &Pod) -> Result<(), Refusal> {
        self.decide(Operation::Release { pod: pod.uid() })
    }

    /// Makes decisions while some free room is hidden, which is how a scheduler keeps room from its own pods. `decide`
    /// returns whether it succeeded, and if it did not, its decisions may be undone.
    ///
    /// `room` lists node ids with what is hidden of each. No pod is evicted from those nodes, since the store would not
    /// see the need. If `decide` tries that, it is called again [within](Plan::within) the other nodes.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1 cpu=4").add_pod("large cpu=3").add_pod("small cpu=2").round("mine", |plan| {
    ///     let (pods, n1) = (plan.ready(), plan.cell().nodes()[0].id());
    ///     let kept = [(n1, pods[0].requests().clone())];
    ///     assert!(!plan.withholding(&kept, |plan| plan.feasible(&pods[1]).next().is_some()));
    ///     assert_eq!(plan.feasible(&pods[1]).count(), 1);
    /// });
    /// ```
    pub fn withholding(&mut self, room: &[(Uid, Resources)], mut decide: impl FnMut(&mut Plan) -> bool) -> bool {
        if room.is_empty() {
            return decide(self);
        }
        let is_withheld = |node: Uid| room.iter().any(|(withheld, _)| *withheld == node);
        let mut evicts_there = false;
        let decided = self.attempt(|plan| {
            let earlier = plan.open_group.as_ref()?.operations.len();
            plan.withhold(room, true);
            // The mirror outlives a round that panics, so it must get its room back.
            let outcome = catch_unwind(AssertUnwindSafe(|| decide(plan)));
            plan.withhold(room, false);
            let has_succeeded = outcome.unwrap_or_else(|panic| resume_unwind(panic));
            evicts_there = plan.open_group.as_ref()?.operations[earlier..].iter().any(|operation| {
                let Operation::Evict { pod, .. } = operation else { return false };
                plan.cell.object(*pod).and_then(Object::placement).is_some_and(|at| is_withheld(at.node))
            });
            (has_succeeded && !evicts_there).then_some(())
        });
        if evicts_there {
            let others = self.cell.nodes().iter().enumerate().filter(|(_, node)| !is_withheld(node.id()));
            return self.within(&Vec::from_iter(others.map(|(index, _)| index)), decide);
        }
        decided.is_some()
    }

    fn withhold(&mut self, room: &[(Uid, Resources)], is_withheld: bool) {
        room.iter().for_each(|(node, room)| self.cell.withhold(*node, room, is_withheld));
        self.forget_searches();
    }

    pub(super) fn decide(&mut self, operation: Operation) -> Result<(), Refusal> {
        let (stamp, frees_room) = (&self.inputs.stamp, !matches!(operation, Operation::Place { .. }));
        match &mut self.open_group {
            Some(group) => {
                self.cell.perform(&operation, stamp, self.undo_log)?;
                group.operations.push(operation);
            }
            None => {
                self.cell.try_operations(
                    std::slice::from_ref(&operation),
                    stamp,
                    self.undo_log,
                    Gangs::MayBePartial,
                )?;
                self.decided.groups.push(Group::new().then(operation));
            }
        }
        if frees_room {
            self.forget_searches();
        }
        Ok(())
    }

    pub(super) fn forget_searches(&mut self) {
        self.fit_nowhere.get_mut().clear();
        self.preempt_nowhere.clear();
    }

    /// Makes the decisions inside commit together or not at all.
    ///
    /// If `decide` fails, or the rules refuse the group as a whole, the plan is as it was before. A group that is
    /// past the limits of one transaction is refused as `invalid`.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1 cpu=4").add_pod("a cpu=3").add_pod("b cpu=3");
    /// let both = cell.round("mine", |plan| {
    ///     let (pods, n1) = (plan.ready(), plan.cell().nodes()[0].id());
    ///     plan.group(|plan| pods.iter().try_for_each(|pod| plan.place(pod, n1)))
    /// });
    /// assert!(both.is_err() && cell.node_of("a").is_none());
    /// ```
    pub fn group<T, E: From<Refusal>>(&mut self, decide: impl FnOnce(&mut Plan) -> Result<T, E>) -> Result<T, E> {
        let scope = GroupScope::open(self);
        let outcome = decide(self);
        match outcome {
            Ok(_) => scope.keep(self)?,
            Err(_) => scope.undo(self),
        }
        outcome
    }

    /// Like [`Plan::group`], but the decisions are undone if `decide` returns `None`.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1 cpu=4").add_pod("a cpu=3").round("mine", |plan| {
    ///     plan.attempt(|plan| {
    ///         plan.place(&plan.ready()[0], plan.cell().nodes()[0].id()).ok()?;
    ///         (plan.cell().nodes()[0].free().cpu >= 2000).then_some(())
    ///     })
    /// });
    /// assert_eq!(cell.node_of("a"), None);
    /// ```
    pub fn attempt<T>(&mut self, decide: impl FnOnce(&mut Plan) -> Option<T>) -> Option<T> {
        self.group(|plan| decide(plan).ok_or(None::<Refusal>)).ok()
    }
}

pub(super) fn preemption(victim: Uid, beneficiary: &Pod) -> Operation {
    Operation::Evict { pod: victim, reason: StopReason::Preempted, beneficiary: Some(beneficiary.uid()) }
}

/// Removes the fallbacks from a group of several operations, since only a placement that commits by itself may have
/// any.
pub fn drop_fallbacks(group: &mut Group) {
    if group.operations.len() > 1 {
        for operation in &mut group.operations {
            if let Operation::Place { choice, .. } = operation {
                *choice = choice.clone().without_fallbacks();
            }
        }
    }
}

/// Returns the waiting pods that a group places or holds room for.
pub(super) fn waiters(group: &Group) -> impl Iterator<Item = Uid> {
    group.operations.iter().filter_map(|operation| match operation {
        Operation::Place { pod, .. } | Operation::Hold { pod, .. } => Some(*pod),
        _ => None,
    })
}
