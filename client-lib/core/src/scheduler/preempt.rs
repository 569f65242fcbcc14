//! Chooses the victims of a preemption: the lowest priorities first, then the fewest pods that are tied to their node,
//! then the node that the pod prefers most, and then the fewest pods.
//!
//! Each candidate node gets a trial. The trial asks the rules why the pod does not fit, evicts the cheapest pod that is
//! a cause, and repeats until the pod fits. It then spares every victim that turns out not to be needed. The node with
//! the cheapest trial wins.
//!
//! Invariant: every trial runs the real rules and is undone, so nothing is evicted unless the pod is then placed.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use omega_cell::{
    CellState, Change, Choice, ClassId, Effect, Fit, Misfit, Node, Object, Operation, Pod, Resources, Rule, Stamp, Uid,
};

use super::Plan;
use super::decide::preemption;
use super::plan::Walk;
use super::reach::Reach;
use super::stalls::min_member;
use crate::policy::{preference, prefers_by_neighbours};

/// The search ends when this many nodes have been found on which evicting would work.
const MAX_CANDIDATES: usize = 32;
/// How many pods of a crowded domain are compared when a spread needs one of them gone.
const MAX_NEIGHBOURS: usize = 256;

/// What preempting on a node costs. The fields are compared in order, and the lowest wins.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Cost {
    /// The node's taints that the pod tolerates only for a time. They would evict the pod later, and its victims would
    /// have gone for nothing.
    expiring_taints: u32,
    highest_priority: i32,
    /// How many victims can run on no other node, and so stay down until the pod leaves.
    tied_victims: usize,
    /// The pod's preference for the node once the victims are gone, negated.
    negated_preference: f64,
    victims: usize,
    priority_sum: i64,
}

/// Visits the nodes from the most preferred to the least, and in random order among equals.
struct ByPreference {
    walk: Walk,
    reach: Reach,
    /// The preferences and indexes of the nodes that the pod is not indifferent to. Once the walk is over they are
    /// sorted, with the best last.
    deferred: Vec<(f64, usize)>,
    is_sorted: bool,
}

impl ByPreference {
    /// Returns a node's index with the pod's preference for it. A pod without preferences costs no pass over the cell.
    fn next(&mut self, cell: &CellState, pod: &Pod) -> Option<(f64, usize)> {
        let (has_preferences, mut fit) = (pod.template().has_preferences(), None);
        for position in self.walk.by_ref().map(|position| self.reach.index_at(position)) {
            let node = &cell.nodes()[position];
            if !has_preferences && node.taints().is_empty() {
                return Some((0.0, position));
            }
            let preference_score = preference(fit.get_or_insert_with(|| cell.fit(pod.class())), node);
            if !has_preferences && preference_score == 0.0 {
                return Some((preference_score, position));
            }
            self.deferred.push((preference_score, position));
        }
        if !std::mem::replace(&mut self.is_sorted, true) {
            self.deferred.sort_by(|a, b| a.0.total_cmp(&b.0));
        }
        self.deferred.pop()
    }
}

impl Plan<'_> {
    /// Places `pod` by evicting pods of a lower priority, in one group, and returns whether that was possible.
    ///
    /// It evicts the lowest priorities that it can. Among equals it spares the pods that are tied to their node, then
    /// picks the node with the pod's highest [`preference`], and then the fewest victims. A node whose taint the pod
    /// tolerates only for a time comes last.
    ///
    /// The evictions stay within disruption budgets, and either take a whole gang or leave the gang its minimum. In a
    /// large cell the search compares 32 nodes: the most preferred ones, chosen at random among equals.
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
        let key = self.search_key(pod);
        if !self.cell.outranks_any(pod) || self.is_still_hopeless(pod, self.preempt_nowhere.get(&key)) {
            return false;
        }
        if self.is_search_paused(pod) {
            self.decided.put_off.push(pod.uid());
            return false;
        }
        let Some((cost, node, victims)) = self.cheapest_node(pod) else {
            self.preempt_nowhere.insert(key, self.undo_log.len());
            return false;
        };
        let choice = Choice::new(node).scores([("victims", cost.victims as f64)]);
        self.decided.has_searched = true;
        let placed = self.group(|plan| {
            victims.into_iter().try_for_each(|victim| plan.decide(preemption(victim, pod)))?;
            plan.place_unrecorded(pod, choice)
        });
        placed.is_ok()
    }

    /// Returns the pods that the open [`Plan::group`] has evicted so far. With [`Plan::attempt`], a policy can see what
    /// a preemption would cost before it decides.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1 cpu=4").add_pod("a cpu=2 node=n1").add_pod("b cpu=2 node=n1").add_pod("high cpu=4 priority=9");
    /// cell.round("mine", |plan| {
    ///     plan.attempt(|plan| (plan.preempt(&plan.ready()[0]) && plan.victims().count() < 2).then_some(()))
    /// });
    /// assert_eq!(cell.node_of("high"), None);
    /// ```
    pub fn victims(&self) -> impl Iterator<Item = &Object> {
        let operations = self.open_group.iter().flat_map(|group| &group.operations);
        operations.filter_map(|operation| match operation {
            Operation::Evict { pod, .. } => self.cell.object(*pod),
            _ => None,
        })
    }

    /// Whether the last search for such a pod produced a group that was too large, and is too recent to be repeated.
    fn is_search_paused(&self, pod: &Pod) -> bool {
        let is_alike = |other: &Uid| self.cell.pod_parts(*other).is_some_and(|(_, it)| it.id() == pod.class().id());
        let stall = self.queue.stall_of(pod.uid());
        stall.is_some_and(|stall| self.now() < stall.until && stall.min_member == min_member(self.cell, pod))
            || self.decided.oversized.iter().any(|failure| failure.pods.first().is_some_and(is_alike))
    }

    fn cheapest_node(&mut self, pod: &Pod) -> Option<(Cost, Uid, Vec<Uid>)> {
        let lowest = self.cell.lowest_priority()?;
        if self.cell.fit(pod.class()).barrier().is_some() {
            return None;
        }
        let mut nodes = ByPreference {
            walk: self.random_walk(),
            reach: self.reach.clone(),
            deferred: Vec::new(),
            is_sorted: false,
        };
        let (mut best, mut candidates) = (None::<(Cost, Uid, Vec<Uid>)>, 0);
        while candidates < MAX_CANDIDATES
            && let Some((preference_score, position)) = nodes.next(self.cell, pod)
        {
            let node = &self.cell.nodes()[position];
            if !could_preempt_on(self.cell, pod, node) {
                continue;
            }
            // Once the best node's victims are all of the cheapest sort, only fewer of them can beat it.
            let has_cheapest_victims = |cost: &Cost| cost.highest_priority <= lowest && cost.tied_victims == 0;
            let to_beat = best.as_ref().map(|(cost, ..)| *cost).filter(has_cheapest_victims);
            if to_beat
                .is_some_and(|cost| !prefers_by_neighbours(pod) && cost.victims <= fewest_victims(self.cell, pod, node))
            {
                candidates += 1;
                continue;
            }
            let mut trial = Trial {
                node: node.id(),
                cell: self.cell,
                stamp: &self.inputs.stamp,
                pod,
                effects: Vec::new(),
                gains: HashMap::default(),
            };
            let Some(victims) = trial.victims() else { continue };
            let cost = trial.cost(&victims, preference_score);
            candidates += 1;
            if best.as_ref().is_none_or(|(best, ..)| cost < *best) {
                best = Some((cost, trial.node, victims));
            }
            // The pod prefers none of the remaining nodes more.
            if has_cheapest_victims(&cost) && cost.victims <= 1 && -cost.negated_preference >= preference_score {
                break;
            }
        }
        best
    }
}

/// Returns a key that is lower for a pod that should be evicted sooner.
fn importance(cell: &CellState, pod: &Object) -> (i32, bool) {
    (pod.priority().value, cell.is_tied_to_a_node(pod))
}

/// Returns a lower bound on how many pods must leave `node` to make room for `pod`. It costs far less than a trial.
fn fewest_victims(cell: &CellState, pod: &Pod, node: &Node) -> usize {
    // A borrower's room does not follow from the requests of the others.
    if pod.class().borrows() {
        return 0;
    }
    let mut lacking = pod.requests().clone();
    lacking.subtract(node.free());
    let victims_for = |(resource, amount): (&str, u64)| {
        let active = cell.pods_on(node.id()).filter(|other| other.is_active());
        amount.div_ceil(active.map(|other| other.requests().get(resource)).max().unwrap_or(0).max(1))
    };
    lacking.iter().map(victims_for).max().unwrap_or(0) as usize
}

/// Whether `node` would have the room if every pod that `pod` outranks were gone.
pub(super) fn could_preempt_on(cell: &CellState, pod: &Pod, node: &Node) -> bool {
    let fit = cell.fit(pod.class());
    fit.could_ever(node) && pod.requests().fits_in(&fit.room_beside(node, |other| !cell.outranks(pod, other)))
}

/// A trial preemption for one pod on one node.
struct Trial<'a> {
    cell: &'a mut CellState,
    stamp: &'a Stamp,
    pod: &'a Pod,
    node: Uid,
    effects: Vec<Effect>,
    /// How much the pod's preference for the node would rise without one pod of each class, in thousandths.
    gains: HashMap<ClassId, i64>,
}

impl Trial<'_> {
    /// Returns the pods to evict so that the pod fits, if that is possible. Leaves the cell as it found it.
    fn victims(&mut self) -> Option<Vec<Uid>> {
        self.weigh_neighbours();
        let picked = self.pick();
        let mut victims = self.undo_evictions();
        let mut picked = picked?;
        // An early, small victim may not be needed beside a later, large one: if 4 CPUs are lacking and the victims
        // free 1 and then 4, the first can stay. The most important is spared first.
        picked.sort_by_key(|victim| self.cell.object(*victim).map(|it| importance(self.cell, it)));
        let spareable = if self.are_alike(&picked) { 0 } else { picked.len() };
        for index in (0..spareable).rev() {
            let spared = picked.remove(index);
            // This evicts all the other victims again, and tests whether the pod fits without the spared one.
            let is_enough = picked.iter().all(|victim| self.evict(*victim)) && self.misfit().is_none();
            let fewer = self.undo_evictions();
            if is_enough {
                victims = fewer;
            } else {
                picked.insert(index, spared);
            }
        }
        Some(victims)
    }

    fn preference_score(&self) -> f64 {
        self.cell.node(self.node).map_or(0.0, |node| preference(&self.cell.fit(self.pod.class()), node))
    }

    /// Returns the pod's preference for the node without these pods. Leaves the cell as it found it.
    fn preference_without(&mut self, victims: &[Uid]) -> f64 {
        for victim in victims {
            drop(self.cell.perform(&preemption(*victim, self.pod), self.stamp, &mut self.effects));
        }
        let preference_score = self.preference_score();
        // The 0 is how many effects to keep, so this undoes them all.
        self.cell.undo(&mut self.effects, 0);
        preference_score
    }

    /// Computes how evicting a pod of each class on the node would change the preempting pod's preference for the node.
    fn weigh_neighbours(&mut self) {
        if !prefers_by_neighbours(self.pod) {
            return;
        }
        let active = self.cell.pods_on(self.node).filter(|other| other.is_active());
        let classes = active.filter_map(|other| Some((self.cell.pod_parts(other.uid())?.1.id(), other.uid())));
        let (one_of_each, before) = (HashMap::from_iter(classes), self.preference_score());
        for (class, other) in one_of_each {
            let gain = self.preference_without(&[other]) - before;
            self.gains.insert(class, (gain * 1000.0) as i64);
        }
    }

    /// Returns the cost of evicting `victims`. `preference_score` is the pod's preference for the node before any
    /// eviction.
    fn cost(&mut self, victims: &[Uid], preference_score: f64) -> Cost {
        let preference_score =
            if prefers_by_neighbours(self.pod) { self.preference_without(victims) } else { preference_score };
        let tainted = self.cell.node(self.node).filter(|node| !node.taints().is_empty());
        let pods = || victims.iter().filter_map(|it| self.cell.object(*it));
        let priorities = || pods().map(|it| it.priority().value);
        Cost {
            expiring_taints: tainted.map_or(0, |it| self.cell.fit(self.pod.class()).preferences(it).expiring_taints),
            highest_priority: priorities().max().unwrap_or(i32::MIN),
            tied_victims: pods().filter(|it| self.cell.is_tied_to_a_node(it)).count(),
            negated_preference: -preference_score,
            victims: victims.len(),
            priority_sum: priorities().map(i64::from).sum(),
        }
    }

    /// Whether the victims are interchangeable. If so, none can be spared: each frees the same as the last one, which
    /// was needed.
    fn are_alike(&self, victims: &[Uid]) -> bool {
        let pods: Vec<Pod> = victims.iter().filter_map(|victim| self.cell.pod(*victim)).collect();
        let is_plain = |pod: &Pod| pod.template().gpu().is_none() && pod.class().gang().is_none();
        pods.windows(2).all(|pair| pair[0].class().id() == pair[1].class().id() && is_plain(&pair[0]))
            && (pods.len() < 2 || !self.cell.fit(self.pod.class()).has_neighbours())
    }

    /// Returns a reason why the pod does not fit the node yet. A lack of capacity comes last, since the pods that must
    /// go for other reasons free room too.
    fn misfit(&self) -> Option<(Fit<'_>, &Node, Misfit<'_>)> {
        let (fit, node) = (self.cell.fit(self.pod.class()), self.cell.node(self.node)?);
        let misfit = fit.misfits(node).into_iter().min_by_key(|misfit| misfit.rule() == Rule::Capacity)?;
        Some((fit, node, misfit))
    }

    /// Evicts the pods that are in the way until the pod fits, and returns them.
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
        let candidates: Vec<Uid> = match misfit {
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
        let candidates = candidates.into_iter().filter(|pod| !tried.contains(pod)).filter_map(|pod| cell.pod(pod));
        let victims = candidates.filter(|victim| victim.is_active() && cell.outranks(self.pod, victim));
        let rank = |victim: &Pod| {
            // A gang with no member to spare is evicted whole, so such a victim costs all of its placed members.
            let taken_along =
                cell.gang(victim.class()).filter(|gang| gang.spare() == 0).map_or(1, |gang| gang.placed().len());
            let help = millionths(victim.requests(), &lacking);
            // Among victims that help equally, the smallest and then the newest loses the least work.
            (
                importance(cell, victim),
                taken_along,
                Reverse(self.gains.get(&victim.class().id()).copied().unwrap_or(0)),
                Reverse(help),
                millionths(victim.requests(), node.allocatable()),
                Reverse(victim.uid()),
            )
        };
        victims.min_by_key(rank).map(|victim| victim.uid())
    }

    /// Evicts the victim, and its whole gang if the gang has no member to spare. Returns whether that was allowed.
    fn evict(&mut self, victim: Uid) -> bool {
        let Some(victim) = self.cell.pod(victim).filter(|victim| victim.is_active()) else { return true };
        let gang = self.cell.gang(victim.class()).filter(|gang| gang.min_member().is_some() && gang.spare() == 0);
        let all: Vec<Uid> = gang.map_or_else(|| vec![victim.uid()], |gang| gang.placed().collect());
        let before = self.effects.len();
        let is_allowed = all
            .into_iter()
            .all(|it| self.cell.perform(&preemption(it, self.pod), self.stamp, &mut self.effects).is_ok());
        // The victim may have been a pod that the preempting pod's affinity requires.
        let is_allowed = is_allowed && !matches!(self.misfit(), Some((_, _, Misfit::Affinity(_))));
        if !is_allowed {
            self.cell.undo(&mut self.effects, before);
        }
        is_allowed
    }

    /// Undoes the evictions, and returns the pods that had been evicted.
    fn undo_evictions(&mut self) -> Vec<Uid> {
        // An eviction may also write the status of a disruption budget.
        let evictions = self.effects.iter().filter(|effect| matches!(effect.change, Change::Marks(..)));
        let victims = evictions.map(|effect| effect.change.uid()).collect();
        self.cell.undo(&mut self.effects, 0);
        victims
    }
}

/// Returns the sum, over the resources of `whole`, of the fraction that `part` covers. Each fraction is in millionths
/// and at most one.
pub(super) fn millionths(part: &Resources, whole: &Resources) -> u64 {
    whole.iter().map(|(resource, amount)| (part.get(resource).min(amount) as f64 / amount as f64 * 1e6) as u64).sum()
}
