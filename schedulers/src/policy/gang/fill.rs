//! Fills a domain greedily, class by class, in as few of its sub-domains as it can.
//!
//! As in Kueue, it takes the roomiest sub-domains first, and for the last members the tightest that is enough.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use omega_core::{Choice, Plan, Pod};

use super::{Choose, Counter, Domain, Goal, Members};
use crate::policy::{index_of, index_of_pod};

/// Chooses the first node that fits.
pub(in crate::policy) fn first_fit(plan: &Plan, pod: &Pod) -> Option<Choice> {
    plan.feasible(pod).next().map(|node| node.id().into())
}

/// Places `pod` where `choose` says, and returns whether it did.
pub(in crate::policy) fn place(plan: &mut Plan, pod: &Pod, choose: &mut Choose) -> bool {
    let Some(choice) = choose(plan, pod) else { return false };
    // A policy that picks from all the cell's nodes must not take a member out of its domain.
    let is_outside = !plan.reach().is_whole_cell()
        && plan.cell().node(choice.node()).is_some_and(|node| !plan.reach().contains(index_of(plan.cell(), node)));
    let choice = if is_outside { first_fit(plan, pod) } else { Some(choice) };
    choice.is_some_and(|choice| plan.place(pod, choice).is_ok())
}

/// Why a try has failed.
pub(super) struct Shortfall {
    /// The position of the first class that had members left.
    pub(super) class: Option<usize>,
    /// Whether the cause, such as a quota, would be the same on any nodes.
    pub(super) is_everywhere: bool,
}

/// The progress of one try at placing a gang.
pub(in crate::policy) struct Filling<'m, 'p> {
    members: &'m Members<'p>,
    goal: Goal,
    /// How many members of each class have been placed.
    placed: Vec<usize>,
    total: usize,
    /// The nodes that have members.
    occupied: BTreeSet<usize>,
}

impl<'m, 'p> Filling<'m, 'p> {
    pub(in crate::policy) fn new(members: &'m Members<'p>, goal: Goal) -> Filling<'m, 'p> {
        let (placed, occupied) = (vec![0; members.classes.len()], members.topology.occupied.clone());
        Filling { members, goal, placed, total: 0, occupied }
    }

    /// Returns how many more members the goal needs.
    pub(in crate::policy) fn lacking(&self) -> usize {
        self.goal.at_least.saturating_sub(self.total)
    }

    /// Returns how many more members of `class` may be placed.
    pub(super) fn left(&self, class: usize) -> usize {
        (self.members.classes[class].pods.len() - self.placed[class]).min(self.goal.at_most - self.total)
    }

    /// Returns the member of `class` to place next.
    pub(in crate::policy) fn next(&self, class: usize) -> Option<&'p Pod> {
        (self.left(class) > 0).then(|| self.members.classes[class].pods[self.placed[class]])
    }

    /// Records that the next member of `class` has been placed.
    pub(in crate::policy) fn advance(&mut self, class: usize) {
        self.placed[class] += 1;
        self.total += 1;
    }

    /// Records that the last placement of a member of `class` has been undone.
    pub(super) fn retreat(&mut self, class: usize) {
        self.placed[class] -= 1;
        self.total -= 1;
    }

    /// Places as many members as fit, with the classes in this order.
    pub(super) fn fill_all(&mut self, plan: &mut Plan, domain: Domain, order: &[usize], choose: &mut Choose) {
        loop {
            let before = self.total;
            order.iter().for_each(|class| self.fill(plan, self.members.domain_of(*class, domain), *class, choose));
            // A member may fit now that the pods which it has an affinity for are placed.
            let may_fit_now = |pod: &Pod| plan.cell().fit(pod.class()).has_neighbours();
            if self.total == before || !order.iter().filter_map(|class| self.next(*class)).any(may_fit_now) {
                return;
            }
        }
    }

    /// Places as many members of `class` in `domain` as fit.
    pub(in crate::policy) fn fill(&mut self, plan: &mut Plan, domain: Domain, class: usize, choose: &mut Choose) {
        if self.left(class) == 0 {
            return;
        }
        let members = self.members;
        let Some((parts, unlabelled)) = members.topology.split(domain) else {
            return domain.confine(plan, |plan| self.fill_reach(plan, class, choose));
        };
        let counter = Counter::new(plan, &members.classes[class]);
        let mut parts = Vec::from_iter(parts.into_iter().filter_map(|part| {
            let room = counter.room_in(plan, part.nodes, self.left(class));
            (room.slots > 0).then(|| (part.nodes.iter().any(|node| self.occupied.contains(node)), room, part))
        }));
        while self.left(class) > 0 {
            let wanted = self.slots_wanted(class);
            let best = parts.iter().enumerate().min_by_key(|(_, (is_occupied, room, _))| {
                (!is_occupied, Reverse(room.preference), wanted.saturating_sub(room.slots), room.slots)
            });
            let Some((position, _)) = best else {
                return plan.within(&unlabelled, |plan| self.fill_reach(plan, class, choose));
            };
            self.fill(plan, parts.remove(position).2, class, choose);
        }
    }

    /// Returns about how many pods of `class` would take as much room as all the members that are left.
    fn slots_wanted(&self, class: usize) -> usize {
        let classes = &self.members.classes;
        let slots_by = |(resource, amount): (&str, u64)| {
            let others = (0..classes.len()).filter(|other| *other == class || classes[*other].is_confined);
            let asked =
                others.map(|it| classes[it].pods[0].requests().get(resource).saturating_mul(self.left(it) as u64));
            asked.fold(0, u64::saturating_add).div_ceil(amount) as usize
        };
        let requests = classes[class].pods[0].requests().iter().filter(|(resource, _)| *resource != "pods");
        requests.map(slots_by).fold(self.left(class), usize::max)
    }

    /// Places as many members of `class` as fit the nodes in reach.
    pub(in crate::policy) fn fill_reach(&mut self, plan: &mut Plan, class: usize, choose: &mut Choose) {
        while let Some(pod) = self.next(class)
            && place(plan, pod, choose)
        {
            self.advance(class);
            if self.members.has_topology() {
                self.occupied.extend(index_of_pod(plan.cell(), pod.uid()));
            }
        }
    }

    pub(super) fn shortfall(&self, plan: &Plan, order: &[usize]) -> Shortfall {
        let class = order.iter().copied().find(|class| self.left(*class) > 0);
        let is_barred = |pod: &Pod| plan.cell().fit(pod.class()).barrier().is_some();
        let has_no_choice = self.goal.at_least == self.members.count || order.len() == 1;
        Shortfall { class, is_everywhere: has_no_choice && class.and_then(|it| self.next(it)).is_some_and(is_barred) }
    }
}

impl Members<'_> {
    /// Returns where the members of `class` may go, if the gang is to be in `domain`.
    pub(in crate::policy) fn domain_of<'a>(&'a self, class: usize, domain: Domain<'a>) -> Domain<'a> {
        if self.classes[class].is_confined { domain } else { self.topology.whole_cell() }
    }

    /// Reaches `goal` in `domain` with the largest members first, or else changes nothing.
    pub(super) fn try_greedily(
        &self,
        plan: &mut Plan,
        domain: Domain,
        goal: Goal,
        choose: &mut Choose,
    ) -> Result<(), Shortfall> {
        self.try_in_order(plan, domain, goal, &Vec::from_iter(0..self.classes.len()), choose)
    }

    /// Reaches `goal` in `domain` with the classes in this order, or else changes nothing.
    pub(super) fn try_in_order(
        &self,
        plan: &mut Plan,
        domain: Domain,
        goal: Goal,
        order: &[usize],
        choose: &mut Choose,
    ) -> Result<(), Shortfall> {
        // If the group is refused as a whole, because it is too large, other nodes would not help.
        let mut shortfall = Shortfall { class: None, is_everywhere: true };
        let placed = plan.attempt(|plan| {
            let mut filling = Filling::new(self, goal);
            filling.fill_all(plan, domain, order, choose);
            if filling.lacking() > 0 {
                shortfall = filling.shortfall(plan, order);
                return None;
            }
            Some(())
        });
        placed.ok_or(shortfall)
    }
}
