//! Chooses the domain in which preempting for a gang costs least.
//!
//! Each domain's cost is estimated from the requests of its pods. The most promising domains get a trial with the real
//! rules, and the cheapest trial is kept or repeated.

use std::cmp::Reverse;

use omega_core::{CellState, Misfit, Node, Object, Plan, Resources};

use super::fill::place;
use super::search::{Budget, Means};
use super::{Choose, Counter, Domain, Filling, Goal, Members, copies};

/// How many trials that succeed are compared at each level.
const TRIALS: usize = 8;
/// A gang of more members than this gets fewer trials, and keeps one that costs no more than the other estimates.
const LARGE_GANG: usize = 32;
const TRIALS_FOR_A_LARGE_GANG: usize = 2;

/// What some evictions cost. The fields are compared in order, as in [`Plan::preempt`].
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    broken_budgets: usize,
    /// The sum of [`Plan::victim_cost`].
    own: u64,
    highest_priority: Option<i32>,
    tied_victims: usize,
    victims: usize,
}

impl Cost {
    fn of(plan: &Plan, victim: &Object) -> Cost {
        let (cell, own) = (plan.cell(), plan.victim_cost(victim).into());
        let tied_victims = cell.is_tied_to_a_node(victim).into();
        let broken_budgets = cell.check_budgets(victim).is_err().into();
        Cost { broken_budgets, own, highest_priority: Some(victim.priority().value), tied_victims, victims: 1 }
    }

    fn plus(self, other: Cost) -> Cost {
        Cost {
            broken_budgets: self.broken_budgets + other.broken_budgets,
            own: self.own + other.own,
            highest_priority: self.highest_priority.max(other.highest_priority),
            tied_victims: self.tied_victims + other.tied_victims,
            victims: self.victims + other.victims,
        }
    }
}

impl<'a> Counter<'a> {
    fn evictable(&self, cell: &'a CellState, node: &Node) -> impl Iterator<Item = &'a Object> {
        cell.pods_on(node.id()).filter(|other| other.is_active() && cell.outranks(self.pod, other))
    }

    /// Returns how many of the pods `node` could take if every pod that they outrank were gone.
    pub(super) fn slots_by_preempting(&self, cell: &'a CellState, node: &'a Node) -> usize {
        if !self.fit.could_ever(node) {
            return 0;
        }
        let mut room = if self.pod.class().borrows() { node.allocatable() } else { node.free() }.clone();
        self.evictable(cell, node).for_each(|victim| room.add(victim.requests()));
        copies(self.pod.requests(), &room).min(self.most_per_node)
    }

    pub(super) fn lacks_affinity(&self, node: &'a Node) -> bool {
        self.fit.has_neighbours() && self.fit.misfits(node).iter().any(|it| matches!(it, Misfit::Affinity(_)))
    }

    /// Adds to `costs` an estimate for each pod that `node` could take, beyond the cost of the ones before it.
    fn estimate_slots(&self, plan: &'a Plan, node: &'a Node, wanted: usize, costs: &mut Vec<Cost>) {
        let cell = plan.cell();
        let (start, most) = (costs.len(), self.slots_by_preempting(cell, node).min(wanted));
        costs.resize(start + self.slots_on(node).min(most), Cost::default());
        if costs.len() == start + most {
            return;
        }
        let mut victims = Vec::from_iter(self.evictable(cell, node).map(|it| (Cost::of(plan, it), it.requests())));
        let gpus = |requests: &Resources| self.pod.template().gpu().map(|gpu| requests.get(&gpu.resource));
        victims.sort_by_key(|(cost, requests)| (*cost, Reverse((gpus(requests), requests.cpu, requests.memory))));
        let (mut room, mut cost) = (node.free().clone(), Cost::default());
        for (victim_cost, requests) in victims {
            room.add(requests);
            cost = cost.plus(victim_cost);
            while costs.len() < start + copies(self.pod.requests(), &room).min(most) {
                costs.push(cost);
                cost = Cost { highest_priority: cost.highest_priority, ..Cost::default() };
            }
        }
        costs.resize(start + most, cost);
    }
}

impl Members<'_> {
    /// Places the gang by evicting pods of a lower priority, and returns whether that was possible.
    pub(in crate::policy) fn place_by_preempting(&self, plan: &mut Plan, choose: &mut Choose) -> bool {
        if !self.classes.iter().any(|alike| plan.cell().outranks_any(alike.pods[0])) {
            return false;
        }
        let mut budget = Budget::default();
        if !self.has_topology() {
            let whole_cell = self.topology.whole_cell();
            return self.may_fit_by_preempting(plan)
                && plan.attempt(|plan| self.preempt_in(plan, whole_cell, choose, &mut budget)).is_some();
        }
        let mut widest = self.topology.widest_depths();
        let usual = Vec::from_iter(widest.next().into_iter().chain(self.topology.preferred_depths()));
        self.preempt_at(plan, &usual, choose, &mut budget)
            || widest.any(|depth| self.preempt_at(plan, &[depth], choose, &mut budget))
    }

    /// Whether enough members could fit if every pod that they outrank were gone. Counting costs far less than trying.
    fn may_fit_by_preempting(&self, plan: &Plan) -> bool {
        let counters = self.counters(plan);
        let mut members: usize = self.classes[counters.len()..].iter().map(|alike| alike.pods.len()).sum();
        for (counter, alike) in counters.iter().zip(&self.classes) {
            let (mut nodes, mut left) = (plan.nodes_in_reach(), alike.pods.len());
            while let Some(node) = nodes.next().filter(|_| left > 0) {
                left = left.saturating_sub(counter.slots_by_preempting(plan.cell(), node));
            }
            members += alike.pods.len() - left;
        }
        members >= self.needed
    }

    /// Preempts in the cheapest domain of these depths. A narrower one is taken only if it costs no more.
    fn preempt_at(&self, plan: &mut Plan, depths: &[usize], choose: &mut Choose, budget: &mut Budget) -> bool {
        let (counters, domains) = (self.counters(plan), depths.iter().flat_map(|depth| self.topology.domains(*depth)));
        let mut estimates = Vec::from_iter(domains.filter_map(|it| Some((self.estimate(plan, &counters, it)?, it))));
        let rank = |(cost, domain): &(Cost, Domain)| (*cost, Reverse(domain.depth));
        estimates.sort_by_key(rank);

        let (mut trials, is_large) = (Vec::<(Cost, Domain)>::new(), self.needed > LARGE_GANG);
        for (position, (_, domain)) in estimates.iter().copied().enumerate() {
            let tried = trials.iter().filter(|(_, other)| other.depth == domain.depth).count();
            if tried == if is_large { TRIALS_FOR_A_LARGE_GANG } else { TRIALS } {
                continue;
            }
            let kept = plan.attempt(|plan| {
                let trial = (self.preempt_in(plan, domain, choose, budget)?, domain);
                let beats_the_rest =
                    estimates.get(position + 1).is_none_or(|next| is_large && rank(&trial) <= rank(next));
                if beats_the_rest && trials.iter().all(|other| rank(&trial) < rank(other)) {
                    return Some(());
                }
                trials.push(trial);
                None
            });
            if kept.is_some() {
                return true;
            }
        }
        trials.sort_by_key(rank);
        let mut repeat =
            |domain| plan.attempt(|plan| self.preempt_in(plan, domain, choose, &mut Budget::default())).is_some();
        trials.into_iter().any(|(_, domain)| repeat(domain))
    }

    /// Returns about what it would cost to make room in `domain`, or `None` if no evictions could be enough.
    fn estimate<'a>(&self, plan: &'a Plan, counters: &[Counter<'a>], domain: Domain) -> Option<Cost> {
        let (mut costs, mut uncounted) = (Vec::new(), self.count);
        for (counter, alike) in counters.iter().zip(&self.classes) {
            let mut own = Vec::new();
            for node in domain.nodes.iter().filter(|node| plan.reach().contains(**node)) {
                counter.estimate_slots(plan, &plan.cell().nodes()[*node], alike.pods.len(), &mut own);
            }
            own.sort_unstable();
            costs.extend(own.into_iter().take(alike.pods.len()));
            uncounted -= alike.pods.len();
        }
        costs.sort_unstable();
        Some(costs.get(..self.needed.saturating_sub(uncounted))?.iter().copied().fold(Cost::default(), Cost::plus))
    }

    /// Places the gang in `domain`, with evictions where it must, and returns their cost.
    fn preempt_in(&self, plan: &mut Plan, domain: Domain, choose: &mut Choose, budget: &mut Budget) -> Option<Cost> {
        // Members beyond the minimum preempt in a later round, so that the group is no larger than it must be.
        // In a queue they do not even take free room now, since a group that reclaims must not borrow.
        let goal =
            Goal { at_least: self.needed, at_most: if plan.cell().has_queues() { self.needed } else { self.count } };
        let (order, mut is_hopeless) = (self.order_for(goal), false);
        let greedy = plan.attempt(|plan| {
            let mut filling = Filling::new(self, goal);
            filling.fill_all(plan, domain, &order, choose);
            // The second pass is for members with an affinity to those of a later class.
            for class in order.iter().chain(&order).copied() {
                self.domain_of(class, domain).confine(plan, |plan| {
                    while let Some(pod) = filling.next(class)
                        && (place(plan, pod, choose) || (filling.lacking() > 0 && plan.preempt(pod).is_ok()))
                    {
                        filling.advance(class);
                    }
                });
            }
            is_hopeless = filling.lacking() > 0 && filling.shortfall(plan, &order).is_everywhere;
            (filling.lacking() == 0).then_some(())
        });
        let is_placed = greedy.is_some()
            || (!is_hopeless
                && self.may_fit_otherwise(plan)
                && self.search(plan, domain, &mut Filling::new(self, goal), Means::Preemption, budget));
        is_placed.then(|| plan.victims().map(|it| Cost::of(plan, it)).fold(Cost::default(), Cost::plus))
    }
}
