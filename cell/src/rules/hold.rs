//! When a waiting pod may hold room, and when its hold is over.

use std::ops::ControlFlow;
use std::time::Duration;

use super::fit::hold_counts_against;
use super::quota::Holds;
use super::refuse;
use crate::class::HoldClaim;
use crate::limits::{HOLD_REST, MAX_CLAIMANTS, MAX_HOLD_TERM, MAX_HOLDS_IN_A_ROW};
use crate::{CellState, Group, Hold, Object, Operation, Refusal, Role, Rule, Stamp, Timestamp, Uid};

impl CellState {
    pub(crate) fn check_hold(&self, stamp: &Stamp, pod: Uid, node: Uid, term: Duration) -> Result<Hold, Refusal> {
        let (pod, class) = self.own_waiting_pod(stamp.author(), pod)?;
        let node = self.chosen_node(pod, node)?;
        let cannot = |words: &str| refuse(Rule::Hold, pod.key(), words).on(node.name().clone());
        if term > MAX_HOLD_TERM {
            return Err(cannot(&format!("may hold room for at most {} s at a time", MAX_HOLD_TERM.as_secs())));
        }
        // A hold continues the series of the last one, and keeps its seniority, unless the pod has rested in between.
        let earlier = pod.hold().filter(|hold| (hold.stamp.time()..hold.until + HOLD_REST).contains(&stamp.time()));
        if earlier.is_some_and(|hold| hold.count >= MAX_HOLDS_IN_A_ROW) {
            let rest = HOLD_REST.as_secs();
            return Err(cannot(&format!(
                "has held room {MAX_HOLDS_IN_A_ROW} times in a row, and must go without for {rest} s"
            )));
        }
        let (since, count) = earlier.map_or((stamp.revision(), 1), |hold| (hold.since, hold.count + 1));
        let claim = HoldClaim::new(since, pod, class.gang());

        let holds = Holds::Counted { includes_pod: pod.held_node().is_some() };
        let fit = self.fit(class);
        let misfit = fit.judge_node(node, &mut ControlFlow::Break).break_value();
        if let Some(misfit) = misfit.or(fit.barrier()).or_else(|| self.over_quota(class, holds)) {
            return Err(self.explain(stamp.author(), pod, &fit, node, misfit).on(node.name().clone()));
        }
        let claimants = self.ledger.claimants.get(class.template().scheduler());
        if claimants.is_some_and(|all| all.len() >= MAX_CLAIMANTS && !all.contains_key(&claim.claimant)) {
            return Err(cannot(&format!("cannot hold room, since {MAX_CLAIMANTS} pods or gangs of its scheduler do")));
        }
        // The pod must fit the empty node beside the holds that go before its own, and those of its own gang.
        let mut room = node.allocatable().clone();
        for (_, other) in node.holds.iter().filter(|(other, _)| *other != pod.uid()) {
            if hold_counts_against(other, class, Some(&claim))
                || other.claim().is_some_and(|it| it.claimant == claim.claimant)
            {
                room.subtract(other.template().requests());
            }
        }
        if !pod.requests().fits_in(&room) {
            return Err(cannot(&format!("would not fit {} beside its holds, even if it were empty", node.name())));
        }
        Ok(Hold::new(Some(node.id()), stamp.time() + term, since, count, stamp.clone()))
    }

    /// Returns the pod's hold as it is once ended, or `None` if there is nothing to do. The store ends only holds that
    /// are over.
    pub(crate) fn check_release(&self, stamp: &Stamp, pod: Uid) -> Result<Option<Hold>, Refusal> {
        let (pod, _) = self.existing_pod(pod)?;
        let is_store = stamp.author().role == Role::Store;
        if !is_store {
            self.check_ownership(stamp.author(), pod)?;
        }
        let hold = pod.hold().filter(|_| pod.held_node().is_some() && (!is_store || self.is_over(pod, stamp.time())));
        Ok(hold.map(|hold| hold.ended(stamp.time())))
    }

    /// Whether the store should end the pod's hold. A hold from before a step back of the cell's time is over too, or
    /// it would last until that time came again.
    fn is_over(&self, holder: &Object, now: Timestamp) -> bool {
        holder.hold().is_some_and(|hold| hold.until <= now || now < hold.stamp.time())
            || holder.held_node().is_some_and(|node| self.node(node).is_none())
            || self.is_paused(holder.template().scheduler())
    }

    /// Returns the groups that the store commits to end the holds that are over. Because holds end this way, the rules
    /// never read a clock to see what fits.
    #[doc(hidden)]
    pub fn end_holds(&self, now: Timestamp) -> impl Iterator<Item = Group> {
        let over = self.holders().filter(move |holder| self.is_over(holder, now));
        over.map(|holder| Group::new().then(Operation::Release { pod: holder.uid() }))
    }
}
