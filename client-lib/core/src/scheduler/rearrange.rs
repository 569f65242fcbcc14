//! Decisions about pods that already run, and questions about a cell without some of them.

use omega_cell::{Choice, Object, Operation, Pod, Refusal, StopReason, Uid};

use super::Plan;
use super::scope::WhatIfScope;

impl Plan<'_> {
    /// Evicts some of this scheduler's own pods, and places `pod` in their room. The journal names `pod` as the cause.
    ///
    /// Unlike a preemption, this may take pods of the same priority, which is how a scheduler shares time between jobs.
    /// It takes no production pod, stays within disruption budgets, and is refused if `pod` would fit anyway.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1 cpu=4").add_pod("long cpu=4 scheduler=mine node=n1").add_pod("short cpu=4");
    /// let (long, n1) = (cell.pod("long"), cell.object("Node", "n1").uid());
    /// cell.round("mine", move |plan| plan.replace(&[long], &plan.ready()[0], n1)).unwrap();
    /// assert_eq!(cell.pod("long").stop().unwrap().beneficiary.as_ref().unwrap().name, "short");
    /// ```
    pub fn replace(&mut self, victims: &[Pod], pod: &Pod, node: impl Into<Choice>) -> Result<(), Refusal> {
        let (reason, beneficiary) = (StopReason::Rebalanced, Some(pod.uid()));
        self.group(|plan| {
            victims.iter().try_for_each(|it| plan.decide(Operation::Evict { pod: it.uid(), reason, beneficiary }))?;
            plan.place_unrecorded(pod, node.into())
        })
    }

    /// Evicts `pod`, and keeps room on `node` for the pod that its controller makes in its place.
    ///
    /// Another scheduler's pod can be moved only if it has the annotation `omega/movable: "true"`. That scheduler then
    /// chooses the new pod's node, and the built-in ones take the room that is kept.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1").add_node("n2").add_pod("fixed node=n1").add_pod("free #omega/movable=true node=n1");
    /// let (pods, n2) = (["fixed", "free"].map(|name| cell.pod(name)), cell.object("Node", "n2").uid());
    /// let moved = cell.round("other", move |plan| pods.map(|pod| plan.move_to(&pod, n2).is_ok()));
    /// assert_eq!((moved, cell.state().successor_holds_on(n2).count()), ([false, true], 1));
    /// ```
    pub fn move_to(&mut self, pod: &Object, node: Uid) -> Result<(), Refusal> {
        self.group(|plan| plan.reclaim(pod).and_then(|()| plan.hold_for_successor(pod, node)))
    }

    /// Returns what `ask` finds in a plan in which these pods have ended, whoever placed them. All that `ask` decides is
    /// undone.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// let a = cell.add_node("n1 cpu=4").add_pod("a cpu=3 node=n1").add_pod("b cpu=2").pod("a").uid();
    /// cell.round("mine", move |plan| {
    ///     let b = plan.ready().remove(0);
    ///     assert_eq!(plan.what_if([a], |plan| plan.feasible(&b).count()), 1);
    ///     assert_eq!(plan.feasible(&b).count(), 0);
    /// });
    /// ```
    pub fn what_if<T>(&mut self, ended: impl IntoIterator<Item = Uid>, ask: impl FnOnce(&mut Plan) -> T) -> T {
        let scope = WhatIfScope::open(self, ended);
        let answer = ask(self);
        scope.close(self);
        answer
    }
}
