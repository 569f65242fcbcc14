//! Chooses the victims of a preemption: the lowest priorities first, then the fewest pods that are tied to their node,
//! then the node that the pod prefers most, and then the fewest pods.
//!
//! Each candidate node gets a trial, and the node with the cheapest trial wins. Disruption budgets that could yield are
//! kept unless no node will do with them.

use foldhash::HashMap;
use omega_cell::{CellState, Choice, Node, Object, Operation, Pod, Resources, Uid};

use super::decide::preemption;
use super::plan::Walk;
use super::reach::Reach;
use super::stalls::min_member;
use super::trial::{Cost, Trial};
use super::{Plan, WhyNot};
use crate::policy::{preference, prefers_by_neighbours};

/// The search ends when this many nodes have been found on which evicting would work.
const MAX_CANDIDATES: usize = 32;
/// After this many trials that found no quota, the other nodes of the same flavors are left out.
const MAX_QUOTA_FAILURES: usize = 3;

/// What a scheduler's author counts against evicting a pod.
pub(super) type VictimCost = dyn Fn(&CellState, &Object) -> u32;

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
        let mut fit = cell.has_queues().then(|| cell.fit(pod.class()));
        let has_preferences =
            pod.template().has_preferences() || fit.as_ref().is_some_and(|it| it.has_choice_of_flavors());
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
    /// Places `pod` by evicting pods of a lower priority, in one group, or says why that is not possible.
    ///
    /// It evicts the lowest priorities that it can. Among equals it spares the pods that are tied to their node, then
    /// picks the node with the pod's highest [`preference`], and then the fewest victims. A node whose taint the pod
    /// tolerates only for a time comes last. [`Plan::set_victim_cost`] puts a measure of your own first.
    ///
    /// It also evicts for a quota that the pod lacks, and reclaims what the pod's queue is guaranteed.
    ///
    /// The evictions stay within disruption budgets wherever they can, and either take a whole gang or leave the gang its minimum. In a
    /// large cell the search compares 32 nodes: the most preferred ones, chosen at random among equals.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1 cpu=4").add_pod("low cpu=2 node=n1").add_pod("middle cpu=2 priority=5 node=n1");
    /// cell.add_pod("high cpu=2 priority=9").round("mine", |plan| plan.preempt(&plan.ready()[0])).unwrap();
    /// assert!(cell.pod("low").stop().is_some() && cell.pod("middle").stop().is_none());
    /// ```
    pub fn preempt(&mut self, pod: &Pod) -> Result<(), WhyNot> {
        let key = self.search_key(pod);
        if !self.cell.outranks_any(pod) {
            return Err(self.barred(pod).unwrap_or(WhyNot::OutranksNone));
        }
        if let Some((then, why_not)) = self.preempt_nowhere.get(&key)
            && self.is_still_hopeless(pod, Some(then))
        {
            return Err(why_not.clone());
        }
        if self.is_search_paused(pod) {
            self.decided.put_off.push(pod.uid());
            return Err(WhyNot::Paused);
        }
        let mut has_met_a_budget = false;
        let budgets_may_yield = self.cell.has_queues() || self.cell.is_production(pod);
        let mut cheapest = self.cheapest_node(pod, true, &mut has_met_a_budget);
        if cheapest.is_none() && has_met_a_budget && budgets_may_yield {
            cheapest = self.cheapest_node(pod, false, &mut has_met_a_budget);
        }
        let Some((cost, node, victims)) = cheapest else {
            let why_not = self.barred(pod).unwrap_or(if has_met_a_budget { WhyNot::Budget } else { WhyNot::NoVictims });
            self.preempt_nowhere.insert(key, (self.undo_log.len(), why_not.clone()));
            return Err(why_not);
        };
        let choice = Choice::new(node).scores([("victims", cost.victims as f64)]);
        self.decided.has_searched = true;
        self.group(|plan| {
            victims.into_iter().try_for_each(|victim| plan.decide(preemption(victim, pod)))?;
            Ok(plan.place_unrecorded(pod, choice)?)
        })
    }

    fn barred(&self, pod: &Pod) -> Option<WhyNot> {
        self.cell.fit(pod.class()).barrier().map(|barrier| WhyNot::Barred(barrier.rule()))
    }

    /// Has [`Plan::preempt`] and the built-in policies choose victims by your `cost`, for the rest of this round.
    ///
    /// On a node the cheapest pods go first, and the node whose victims cost least in sum wins. The usual order, from the
    /// lowest priority on, then only breaks ties. The rules still say who may be evicted, and budgets still come first.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1 cpu=4").add_pod("low cpu=2 node=n1").add_pod("saved cpu=2 priority=5 @checkpoints=yes node=n1");
    /// cell.add_pod("high cpu=2 priority=9").round("mine", |plan| {
    ///     plan.set_victim_cost(|_, pod| if pod.labels().get("checkpoints").is_some() { 1 } else { 100 });
    ///     assert_eq!(plan.victim_cost(&plan.ready()[0]), 100);
    ///     plan.preempt(&plan.ready()[0]).unwrap();
    /// });
    /// assert!(cell.pod("saved").stop().is_some() && cell.pod("low").stop().is_none());
    /// ```
    pub fn set_victim_cost(&mut self, cost: impl Fn(&CellState, &Object) -> u32 + 'static) {
        self.victim_cost = Some(Box::new(cost));
    }

    /// Returns what [`Plan::set_victim_cost`] counts against evicting `pod`, or zero if the round has no such cost.
    pub fn victim_cost(&self, pod: &Object) -> u32 {
        self.victim_cost.as_ref().map_or(0, |cost| cost(self.cell, pod))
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
    ///     plan.attempt(|plan| (plan.preempt(&plan.ready()[0]).is_ok() && plan.victims().count() < 2).then_some(()))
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

    fn cheapest_node(
        &mut self,
        pod: &Pod,
        keeps_budgets: bool,
        has_met_a_budget: &mut bool,
    ) -> Option<(Cost, Uid, Vec<Uid>)> {
        let (lowest, fit) = (self.cell.lowest_priority()?, self.cell.fit(pod.class()));
        let barrier = fit.barrier().or_else(|| fit.quota_shortage());
        if barrier.is_some_and(|it| !it.is_quota_shortage() || !could_free_quota(self.cell, pod)) {
            return None;
        }
        let mut nodes = ByPreference {
            walk: self.random_walk(),
            reach: self.reach.clone(),
            deferred: Vec::new(),
            is_sorted: false,
        };
        let (mut best, mut candidates) = (None::<(Cost, Uid, Vec<Uid>)>, 0);
        let mut quota_failures = HashMap::<u64, usize>::default();
        while candidates < MAX_CANDIDATES
            && let Some((preference_score, position)) = nodes.next(self.cell, pod)
        {
            let node = &self.cell.nodes()[position];
            if let Some((cost, ..)) = best.as_ref().filter(|(cost, ..)| cost.is_plain() && !prefers_by_neighbours(pod))
            {
                // A node is no better if its pods are no lower than the best victims, and no fewer of them would do.
                let priorities = self.cell.pods_on(node.id()).filter(|it| it.is_active()).map(|it| it.priority().value);
                let lowest_here = priorities.min().filter(|lowest| *lowest >= cost.highest_priority);
                if lowest_here.is_some() && cost.victims <= fewest_victims(self.cell, pod, node) {
                    candidates += usize::from(lowest_here == Some(cost.highest_priority));
                    continue;
                }
            }
            let flavors = || self.cell.fit(pod.class()).flavor_class(node);
            let is_given_up = !quota_failures.is_empty() && quota_failures.get(&flavors()) == Some(&MAX_QUOTA_FAILURES);
            if is_given_up || !could_preempt_on(self.cell, pod, node) {
                continue;
            }
            let (node, earlier) = (node.id(), self.open_group.as_ref().map_or(&[][..], |group| &group.operations));
            let mut trial = Trial::new(self.cell, &self.inputs.stamp, earlier, pod, node, keeps_budgets);
            trial.victim_cost = self.victim_cost.as_deref();
            let found = trial.victims().map(|victims| (trial.cost(&victims, preference_score), node, victims));
            let (lacks_quota, needs_room) = (trial.lacks_quota, trial.needs_room);
            *has_met_a_budget |= trial.has_met_a_budget;
            drop(trial);
            let Some((cost, ..)) = found else {
                if lacks_quota {
                    let flavors = self.cell.fit(pod.class()).flavor_class(&self.cell.nodes()[position]);
                    *quota_failures.entry(flavors).or_default() += 1;
                }
                continue;
            };
            candidates += 1;
            if best.as_ref().is_none_or(|(best, ..)| cost < *best) {
                best = found;
            }
            // The pod prefers none of the remaining nodes more. The victims for a quota are needed on every node.
            let is_least = cost.is_plain() && cost.highest_priority <= lowest && cost.victims <= 1;
            if (is_least || !needs_room) && -cost.negated_preference >= preference_score {
                break;
            }
        }
        best
    }
}

/// Whether evictions might give the pod's job the quota that it lacks.
pub(super) fn could_free_quota(cell: &CellState, pod: &Pod) -> bool {
    cell.quota_scopes(pod.class()).all(|scope| scope.could_make_room(pod, pod.class()))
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

/// Returns the sum, over the resources of `whole`, of the fraction that `part` covers. Each fraction is in millionths
/// and at most one.
pub(super) fn millionths(part: &Resources, whole: &Resources) -> u64 {
    whole.iter().map(|(resource, amount)| (part.get(resource).min(amount) as f64 / amount as f64 * 1e6) as u64).sum()
}
