//! Chooses whom to evict for a pod: the lowest priorities, and then as few as will do.
//!
//! Invariant: every trial runs the real rules and is undone, so nothing is evicted unless the pod is then placed.

use std::cmp::Reverse;

use foldhash::HashSet;
use omega_cell::{CellState, Choice, Effect, Fit, Misfit, Node, Object, Pod, Resources, Rule, Stamp, Uid};

use super::Plan;
use super::decide::preemption;

/// The search ends when this many nodes have been found on which evicting would work.
const MAX_CANDIDATES: usize = 32;
/// How many pods of a crowded domain are compared when a spread needs one of them gone.
const MAX_NEIGHBOURS: usize = 256;

/// The highest priority among the victims, their number, and the sum of their priorities.
type Cost = (i32, usize, i64);

impl Plan<'_> {
    /// Places `pod` by evicting pods of a lower priority, in one group, and says whether that was possible.
    ///
    /// It takes the lowest priorities, and among those the fewest pods. It stays inside disruption budgets, and takes
    /// a gang whole or leaves it its minimum. In a large cell it compares 32 nodes, picked at random.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1 cpu=4").add_pod("low cpu=2 node=n1").add_pod("middle cpu=2 priority=5 node=n1");
    /// assert!(cell.add_pod("high cpu=2 priority=9").round("mine", |plan| plan.preempt(&plan.ready()[0])));
    /// assert!(cell.pod("low").stop().is_some() && cell.pod("middle").stop().is_none());
    /// ```
    pub fn preempt(&mut self, pod: &Pod) -> bool {
        let class = pod.class().id();
        if !self.cell.outranks_any(pod) || self.is_still_hopeless(pod, self.preempt_nowhere.get(&class)) {
            return false;
        }
        let Some((cost, node, victims)) = self.cheapest_node(pod) else {
            self.preempt_nowhere.insert(class, self.undo_log.len());
            return false;
        };
        let choice = Choice::new(node).scores([("victims", cost.1 as f64)]);
        let placed = self.group(|plan| {
            victims.into_iter().try_for_each(|victim| plan.decide(preemption(victim, pod)))?;
            plan.place_unrecorded(pod, choice)
        });
        placed.is_ok()
    }

    fn cheapest_node(&mut self, pod: &Pod) -> Option<(Cost, Uid, Vec<Uid>)> {
        let (lowest, mut candidates) = (self.cell.lowest_priority()?, Vec::new());
        if self.cell.fit(pod.class()).barrier().is_some() {
            return None;
        }
        for position in self.random_walk() {
            let node = &self.cell.nodes()[position];
            if !could_preempt_on(self.cell, pod, node) {
                continue;
            }
            let mut trial =
                Trial { node: node.id(), cell: self.cell, stamp: &self.setting.stamp, pod, effects: Vec::new() };
            let Some(victims) = trial.victims() else { continue };
            let priorities =
                victims.iter().filter_map(|victim| trial.cell.object(*victim)).map(|it| it.priority().value);
            let cost = priorities
                .fold((i32::MIN, 0, 0), |(highest, count, sum), it| (highest.max(it), count + 1, sum + i64::from(it)));
            candidates.push((cost, trial.node, victims));
            if cost <= (lowest, 1, lowest.into()) || candidates.len() == MAX_CANDIDATES {
                break;
            }
        }
        candidates.into_iter().min_by_key(|(cost, ..)| *cost)
    }
}

/// Whether `node` would have the room if every pod that `pod` outranks were gone.
pub(super) fn could_preempt_on(cell: &CellState, pod: &Pod, node: &Node) -> bool {
    let fit = cell.fit(pod.class());
    fit.could_ever(node) && pod.requests().fits_in(&fit.room_beside(node, |other| !cell.outranks(pod, other)))
}

struct Trial<'a> {
    cell: &'a mut CellState,
    stamp: &'a Stamp,
    pod: &'a Pod,
    node: Uid,
    effects: Vec<Effect>,
}

impl Trial<'_> {
    /// Leaves the cell as it found it.
    fn victims(&mut self) -> Option<Vec<Uid>> {
        let picked = self.pick();
        let mut victims = self.take_back();
        let mut picked = picked?;
        // An early, small victim may not be needed beside a later, large one. The most important is spared first.
        picked.sort_by_key(|victim| self.cell.object(*victim).map(|it| it.priority().value));
        let spareable = if self.are_alike(&picked) { 0 } else { picked.len() };
        for index in (0..spareable).rev() {
            let spared = picked.remove(index);
            let is_enough = picked.iter().all(|victim| self.evict(*victim)) && self.misfit().is_none();
            let fewer = self.take_back();
            if is_enough {
                victims = fewer;
            } else {
                picked.insert(index, spared);
            }
        }
        Some(victims)
    }

    /// If so, each freed the same as the last, which was needed.
    fn are_alike(&self, victims: &[Uid]) -> bool {
        let pods: Vec<Pod> = victims.iter().filter_map(|victim| self.cell.pod(*victim)).collect();
        let is_plain = |pod: &Pod| pod.template().gpu().is_none() && pod.class().gang().is_none();
        pods.windows(2).all(|pair| pair[0].class().id() == pair[1].class().id() && is_plain(&pair[0]))
            && (pods.len() < 2 || !self.cell.fit(self.pod.class()).has_neighbours())
    }

    /// A want of room comes last, since the pods that must go for other reasons leave room too.
    fn misfit(&self) -> Option<(Fit<'_>, &Node, Misfit<'_>)> {
        let (fit, node) = (self.cell.fit(self.pod.class()), self.cell.node(self.node)?);
        let misfit = fit.misfits(node).into_iter().min_by_key(|misfit| misfit.rule() == Rule::Capacity)?;
        Some((fit, node, misfit))
    }

    /// Evicts whoever is in the way until nobody is.
    fn pick(&mut self) -> Option<Vec<Uid>> {
        let (mut picked, mut tried) = (Vec::new(), HashSet::default());
        while let Some((fit, node, misfit)) = self.misfit() {
            let victim = self.next_victim(&fit, node, misfit, &tried)?;
            tried.insert(victim);
            picked.extend(self.evict(victim).then_some(victim));
        }
        Some(picked)
    }

    fn next_victim(&self, fit: &Fit, node: &Node, misfit: Misfit, tried: &HashSet<Uid>) -> Option<Uid> {
        let cell = &*self.cell;
        let using = |resource| fit.takers_against(resource, node, misfit).into_iter().map(Object::uid).collect();
        let suspects: Vec<Uid> = match misfit {
            Misfit::Short { resource, .. }
            | Misfit::ShortToLend { resource, .. }
            | Misfit::Lent { resource, .. }
            | Misfit::Held { resource, .. } => using(resource),
            Misfit::Devices(gpu) => using(&gpu.resource),
            Misfit::Port(_, pod) | Misfit::AntiAffinity(_, pod) => vec![pod],
            Misfit::Spread { .. } => fit.neighbours_in_the_way(node).take(MAX_NEIGHBOURS).collect(),
            _ => return None,
        };
        let mut lacking = self.pod.requests().clone();
        lacking.subtract(&fit.room_on(node));
        let suspects = suspects.into_iter().filter(|pod| !tried.contains(pod)).filter_map(|pod| cell.pod(pod));
        let victims = suspects.filter(|victim| victim.is_active() && cell.outranks(self.pod, victim));
        let rank = |victim: &Pod| {
            let taken_along =
                cell.gang(victim.class()).filter(|gang| gang.spare() == 0).map_or(1, |gang| gang.placed().len());
            let help = millionths(victim.requests(), &lacking);
            // Of those that help as much, the smallest, and then the newest, loses the least work.
            (
                victim.priority().value,
                taken_along,
                Reverse(help),
                millionths(victim.requests(), node.allocatable()),
                Reverse(victim.uid()),
            )
        };
        victims.min_by_key(rank).map(|victim| victim.uid())
    }

    /// Takes the victim's gang along if that has no member to spare.
    fn evict(&mut self, victim: Uid) -> bool {
        let Some(victim) = self.cell.pod(victim).filter(|victim| victim.is_active()) else { return true };
        let gang = self.cell.gang(victim.class()).filter(|gang| gang.min_member().is_some() && gang.spare() == 0);
        let all: Vec<Uid> = gang.map_or_else(|| vec![victim.uid()], |gang| gang.placed().collect());
        let before = self.effects.len();
        let is_allowed = all
            .into_iter()
            .all(|it| self.cell.perform(&preemption(it, self.pod), self.stamp, &mut self.effects).is_ok());
        // It may have been the pod that this one must be near.
        let is_allowed = is_allowed && !matches!(self.misfit(), Some((_, _, Misfit::Affinity(_))));
        if !is_allowed {
            self.cell.undo(&mut self.effects, before);
        }
        is_allowed
    }

    /// Undoes the evictions, and says whose they were.
    fn take_back(&mut self) -> Vec<Uid> {
        let victims = self.effects.iter().map(|effect| effect.change.uid()).collect();
        self.cell.undo(&mut self.effects, 0);
        victims
    }
}

/// How much of each resource of `whole` is in `part`, up to all of it, summed.
pub(super) fn millionths(part: &Resources, whole: &Resources) -> u64 {
    whole.iter().map(|(resource, amount)| (part.get(resource).min(amount) as f64 / amount as f64 * 1e6) as u64).sum()
}
