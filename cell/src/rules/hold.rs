//! When room may be held for a waiting pod or for a successor, and when a hold is over.

use std::ops::ControlFlow;
use std::time::Duration;

use super::held_room::hold_counts_against;
use super::quota::Holds;
use super::refuse;
use crate::class::HoldClaim;
use crate::limits::{HOLD_REST, MAX_CLAIMANTS, MAX_HOLD_LEAD, MAX_HOLD_TERM, MAX_HOLDS_IN_A_ROW};
use crate::{CellState, Class, Fit, Hold, Node, Object, Refusal, Resources, Role, Rule, Stamp, Timestamp, Timing, Uid};

impl CellState {
    pub(crate) fn check_hold(
        &self,
        stamp: &Stamp,
        pod: Uid,
        node: Uid,
        term: Duration,
        timing: Option<Timing>,
    ) -> Result<Hold, Refusal> {
        let (pod, class) = self.own_waiting_pod(stamp.author(), pod)?;
        let node = self.chosen_node(pod, node)?;
        let cannot = |words: &str| refuse(Rule::Hold, pod.key(), words).on(node.name().clone());
        if term > MAX_HOLD_TERM {
            return Err(cannot(&format!("may hold room for at most {} s at a time", MAX_HOLD_TERM.as_secs())));
        }
        let fit = self.fit(class);
        let hold = self.next_hold(stamp, pod, &fit, node, term, timing);
        if hold.count > MAX_HOLDS_IN_A_ROW {
            let rest = HOLD_REST.as_secs();
            return Err(cannot(&format!(
                "has held room {MAX_HOLDS_IN_A_ROW} times in a row, and must go without for {rest} s"
            )));
        }
        let claim = HoldClaim::new(&hold, pod, class.gang());

        let holds = Holds::Counted { includes_pod: pod.held_node().is_some() };
        let misfit = fit.judge_node(node, &mut ControlFlow::Break).break_value();
        let misfit = misfit.or_else(|| self.required_domain_of_hold(pod.uid(), class)?.misfit(node));
        let misfit = misfit.or(fit.barrier()).or_else(|| self.over_quota(class, holds));
        if let Some(misfit) = misfit.or_else(|| fit.shortage_beside_holds(pod, node)) {
            return Err(self.explain(stamp.author(), pod, &fit, node, misfit).on(node.name().clone()));
        }
        let claimants = self.ledger.claimants.get(class.template().scheduler());
        if claimants.is_some_and(|all| all.len() >= MAX_CLAIMANTS && !all.contains_key(&claim.claimant)) {
            return Err(cannot(&format!("cannot hold room, since {MAX_CLAIMANTS} pods or gangs of its scheduler do")));
        }
        // The pod must fit the empty node beside the holds that go before its own, and those of its own gang.
        let mut room = node.allocatable().clone();
        for (_, other) in node.holds.iter().filter(|(other, _)| *other != pod.uid()) {
            if hold_counts_against(other, class, Some(&claim)) || is_same_claimant(other, Some(&claim)) {
                room.subtract(other.template().requests());
            }
        }
        if !pod.requests().fits_in(&room) {
            return Err(cannot(&format!("would not fit {} beside its holds, even if it were empty", node.name())));
        }
        Ok(hold)
    }

    /// Returns the pod's next hold. It continues the series of the last one, and keeps its seniority, unless the pod
    /// has rested in between.
    fn next_hold(
        &self,
        stamp: &Stamp,
        pod: &Object,
        fit: &Fit,
        node: &Node,
        term: Duration,
        timing: Option<Timing>,
    ) -> Hold {
        let now = stamp.time();
        let earlier = pod.hold().filter(|hold| (hold.stamp.time()..hold.until + HOLD_REST).contains(&now));
        // A start never moves later, and a hold without one needed its room from the moment that it was made.
        let latest = earlier.map_or(now + MAX_HOLD_LEAD, |hold| hold.start.unwrap_or(hold.stamp.time()));
        let timing = timing.map(|timing| Timing { start: timing.start.min(latest), ..timing });
        let is_uncounted = |(earlier, Timing { start, .. }): (&Hold, Timing)| {
            let is_no_longer = earlier.node == Some(node.id()) && now + term <= earlier.until;
            let is_backed = || now < start && pod.requests().fits_in(&fit.room_at(node, start));
            earlier.node.is_some() && (is_no_longer || is_backed())
        };
        let added = u32::from(!earlier.zip(timing).is_some_and(is_uncounted));
        let (since, count) = earlier.map_or((stamp.revision(), 1), |hold| (hold.since, hold.count + added));
        Hold::new(Some(node.id()), now + term, since, count, stamp.clone()).timed(timing)
    }

    /// Returns the pod's hold as it is once ended, or `None` if there is nothing to do. The store ends only holds that
    /// are over, or whose room is free.
    pub(crate) fn check_release(&self, stamp: &Stamp, pod: Uid) -> Result<Option<Hold>, Refusal> {
        let (pod, class) = self.existing_pod(pod)?;
        let is_store = stamp.author().role == Role::Store;
        if !is_store {
            self.check_ownership(stamp.author(), pod)?;
        }
        let may_end = || !is_store || self.is_over(pod, stamp.time()) || self.is_held_room_free(pod, class);
        Ok(pod.hold().filter(|_| pod.held_node().is_some() && may_end()).map(|hold| hold.ended(stamp.time())))
    }

    /// Whether the store should end the pod's hold. A hold from before a step back of the cell's time is over too, or
    /// it would last until that time came again.
    pub(crate) fn is_over(&self, holder: &Object, now: Timestamp) -> bool {
        holder.hold().is_some_and(|hold| hold.until <= now || now < hold.stamp.time())
            || holder.held_node().is_some_and(|node| self.node(node).is_none())
            || self.is_paused(holder.template().scheduler())
    }

    /// Whether the holder's node has the room for it now, together with the members of its gang that hold room there.
    pub(crate) fn is_held_room_free(&self, holder: &Object, class: &Class) -> bool {
        let Some(node) = holder.held_node().and_then(|node| self.node(node)).filter(|_| !self.has_first_rules()) else {
            return false;
        };
        let mut needed = Resources::default();
        for (_, other) in node.holds.iter().filter(|(_, other)| is_same_claimant(other, class.claim())) {
            needed.add(other.template().requests());
        }
        let has_devices = class.template().gpu().is_none_or(|gpu| node.devices.have_room(gpu));
        has_devices && needed.fits_in(node.free()) && needed.fits_in(&self.fit(class).room_on(node))
    }

    /// Checks that room may be held on `node` for the successor of `pod`.
    pub(crate) fn check_successor_hold(&self, stamp: &Stamp, pod: Uid, node: Uid) -> Result<(), Refusal> {
        let (author, (pod, class)) = (stamp.author(), self.existing_pod(pod)?);
        if author.role != Role::Controller {
            self.check_may_move(author, pod)?;
        }
        // A scheduler could otherwise keep room for ever in the name of a pod that has long finished.
        let has_just_stopped = pod.stop().is_some_and(|stop| stop.stamp == *stamp);
        let has_stopped = has_just_stopped || (author.role != Role::Scheduler && !pod.is_active());
        let Some(placement) = pod.placement().filter(|_| has_stopped) else {
            return Err(refuse(
                Rule::Hold,
                pod.key(),
                "can have a successor only if it is placed and has just stopped",
            ));
        };
        let node = self.chosen_node(pod, node)?;
        if self.successor_hold_of(pod).is_some() {
            return Err(refuse(Rule::Hold, pod.key(), "has room held for its successor already"));
        }
        // The room that the pod has left is its own to pass on. Any other must be free, and suit it.
        if node.id() != placement.node {
            let fit = self.fit(class);
            let misfit = fit.judge_node(node, &mut ControlFlow::Break).break_value();
            let misfit = misfit.or_else(|| fit.judge_room(node, &mut ControlFlow::Break).break_value());
            if let Some(misfit) =
                misfit.or(fit.barrier()).or_else(|| self.over_quota_beside(class, Holds::Ignored, None))
            {
                return Err(self.explain(author, pod, &fit, node, misfit).on(node.name().clone()));
            }
            // The holds for its kin did not count against it, but each of them has a pod of its own to come.
            let mut room = fit.room_on(node);
            self.successor_holds_on(node.id()).filter(|it| it.is_for(class)).for_each(|it| room.subtract(&it.requests));
            if !pod.requests().fits_in(&room) {
                let words = format!("would not fit {} beside the room that is held for other successors", node.name());
                return Err(refuse(Rule::Capacity, pod.key(), &words).on(node.name().clone()));
            }
        }
        Ok(())
    }
}

fn is_same_claimant(holder: &Class, claim: Option<&HoldClaim>) -> bool {
    holder.claim().zip(claim).is_some_and(|(theirs, ours)| theirs.claimant == ours.claimant)
}
