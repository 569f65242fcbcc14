//! Finds the victims of a preemption on one node.
//!
//! A trial asks the rules why the pod does not fit, evicts the cheapest pod that is a cause, and repeats until the pod
//! fits. It then spares every victim that turns out not to be needed.
//!
//! Invariant: every trial runs the real rules and is undone, so nothing is evicted unless the pod is then placed.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use omega_cell::{
    CellState, Change, ClassId, Effect, Fit, Misfit, Name, Node, Object, Operation, Pod, Resources, Rule, Stamp, Uid,
    WHOLE_DEVICE,
};

use super::decide::preemption;
use super::preempt::{VictimCost, millionths};
use crate::policy::{preference, prefers_by_neighbours};

/// The pods of further queues are not compared once this many could be evicted for a quota.
const MAX_BORROWERS: usize = 128;
/// How often a trial starts again without a victim that its queue's guarantee turned out to cover.
const MAX_RESTARTS: usize = 8;
/// How many pods of a crowded domain are compared when a spread needs one of them gone.
const MAX_NEIGHBOURS: usize = 256;

/// What preempting on a node costs. The fields are compared in order, and the lowest wins.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Cost {
    /// The node's taints that the pod tolerates only for a time. They would evict the pod later, and its victims would
    /// have gone for nothing.
    expiring_taints: u32,
    /// How many victims a disruption budget would have kept.
    broken_budgets: usize,
    /// The sum of what the scheduler's author counts against each victim.
    own: u64,
    pub(super) highest_priority: i32,
    /// How many victims can run on no other node, and so stay down until the pod leaves.
    tied_victims: usize,
    /// The pod's preference for the node once the victims are gone, negated.
    pub(super) negated_preference: f64,
    pub(super) victims: usize,
    priority_sum: i64,
}

impl Cost {
    /// Whether only the priorities and the number of the victims count against it.
    pub(super) fn is_plain(&self) -> bool {
        self.broken_budgets == 0 && self.own == 0 && self.tied_victims == 0
    }
}

/// The author's cost of evicting a pod, its priority, and whether it is tied to its node.
type Importance = (u32, i32, bool);

/// A trial preemption for one pod on one node.
pub(super) struct Trial<'a> {
    cell: &'a mut CellState,
    stamp: &'a Stamp,
    pod: &'a Pod,
    node: Uid,
    effects: Vec<Effect>,
    /// How much the pod's preference for the node would rise without one pod of each class, in thousandths.
    gains: HashMap<ClassId, i64>,
    /// The operations of the open group, whose evictions count together with these.
    earlier: &'a [Operation],
    keeps_budgets: bool,
    pub(super) victim_cost: Option<&'a VictimCost>,
    pub(super) has_met_a_budget: bool,
    /// Whether the trial failed because nobody else could give up quota.
    pub(super) lacks_quota: bool,
    /// Whether the node itself lacked something, and not only a quota.
    pub(super) needs_room: bool,
}

/// An author's cost of a victim may panic, and the mirror outlives the round.
impl Drop for Trial<'_> {
    fn drop(&mut self) {
        self.cell.undo(&mut self.effects, 0);
    }
}

impl<'a> Trial<'a> {
    pub(super) fn new(
        cell: &'a mut CellState,
        stamp: &'a Stamp,
        earlier: &'a [Operation],
        pod: &'a Pod,
        node: Uid,
        keeps_budgets: bool,
    ) -> Trial<'a> {
        let (effects, gains, has_met_a_budget, lacks_quota, needs_room) = Default::default();
        Trial {
            cell,
            stamp,
            pod,
            node,
            effects,
            gains,
            earlier,
            keeps_budgets,
            victim_cost: None,
            has_met_a_budget,
            lacks_quota,
            needs_room,
        }
    }

    fn own_cost(&self, victim: &Object) -> u32 {
        self.victim_cost.map_or(0, |cost| cost(self.cell, victim))
    }

    /// Returns a key that is lower for a pod that should be evicted sooner.
    fn importance(&self, pod: &Object) -> Importance {
        (self.own_cost(pod), pod.priority().value, self.cell.is_tied_to_a_node(pod))
    }

    /// Returns the pods to evict so that the pod fits, if that is possible. Leaves the cell as it found it.
    pub(super) fn victims(&mut self) -> Option<Vec<Uid>> {
        self.weigh_neighbours();
        let mut spared = HashSet::default();
        for _ in 0..MAX_RESTARTS {
            let picked = self.pick(spared.clone());
            let mut guaranteed = picked.as_ref().and_then(|_| self.guaranteed_victim());
            let mut victims = self.undo_evictions();
            self.spare_unneeded(picked?, |fewer, its_guaranteed| (victims, guaranteed) = (fewer, its_guaranteed));
            match guaranteed {
                None => return Some(victims),
                Some(victim) if victims.contains(&victim) => spared.insert(victim),
                Some(_) => break,
            };
        }
        None
    }

    /// Calls `found` with each smaller set of victims that is enough, and with any of them that is guaranteed.
    ///
    /// An early, small victim may not be needed beside a later, large one: if 4 CPUs are lacking and the victims free 1
    /// and then 4, the first can stay. The most important is spared first.
    fn spare_unneeded(&mut self, mut picked: Vec<Uid>, mut found: impl FnMut(Vec<Uid>, Option<Uid>)) {
        // The pod's own queue goes first, since those evictions may be what lets it reclaim.
        picked
            .sort_by_key(|victim| self.cell.object(*victim).map(|it| (!self.is_of_own_queue(it), self.importance(it))));
        let spareable = if self.are_alike(&picked) { 0 } else { picked.len() };
        for index in (0..spareable).rev() {
            let spared = picked.remove(index);
            // This evicts all the other victims again, and tests whether the pod fits without the spared one.
            let is_enough = picked.iter().all(|victim| self.evict(*victim))
                && self.misfit().is_none()
                && self.added_borrowing().is_none();
            let guaranteed = is_enough.then(|| self.guaranteed_victim()).flatten();
            let fewer = self.undo_evictions();
            if is_enough {
                found(fewer, guaranteed);
            } else {
                picked.insert(index, spared);
            }
        }
    }

    fn is_of_own_queue(&self, other: &Object) -> bool {
        let admitted_to = other.placement().and_then(|placement| placement.admission.as_ref());
        admitted_to
            .is_some_and(|it| self.cell.queue_for(self.pod.class()).is_some_and(|own| *own.name() == it.cluster_queue))
    }

    fn evicted(&self) -> impl Iterator<Item = &Object> {
        // An eviction may also write the status of a disruption budget.
        let evictions = self.effects.iter().filter(|effect| matches!(effect.change, Change::Marks(..)));
        evictions.filter_map(|effect| self.cell.object(effect.change.uid()))
    }

    /// Returns the victims of the open group and of this trial, and the pods that the group has placed.
    fn whole_group(&self) -> [Vec<&Object>; 2] {
        let (mut victims, mut placed) = (Vec::from_iter(self.evicted()), Vec::new());
        for operation in self.earlier {
            match operation {
                Operation::Evict { pod, beneficiary: Some(_), .. } => victims.extend(self.cell.object(*pod)),
                Operation::Place { pod, .. } => placed.extend(self.cell.object(*pod)),
                _ => {}
            }
        }
        [victims, placed]
    }

    fn guaranteed_victim(&self) -> Option<Uid> {
        let is_doubtful = |victim: &Object| !self.cell.leaves_guarantee_whole(victim) && !self.is_of_own_queue(victim);
        let victims = (self.cell.has_queues() && self.evicted().any(is_doubtful)).then(|| self.whole_group())?;
        self.cell.guaranteed_victim(self.pod, &victims[0]).map(Object::uid)
    }

    /// Returns a resource and a flavor in which the pod's queue must give up more pods, so as to borrow no more.
    fn added_borrowing(&self) -> Option<(Name, Name)> {
        let is_borrowing = || !self.cell.fit(self.pod.class()).is_guaranteed();
        let [victims, placed] = (self.cell.has_queues() && is_borrowing()).then(|| self.whole_group())?;
        self.cell.added_borrowing(self.pod, self.cell.node(self.node)?, &victims, &placed)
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
    pub(super) fn cost(&mut self, victims: &[Uid], preference_score: f64) -> Cost {
        let preference_score =
            if prefers_by_neighbours(self.pod) { self.preference_without(victims) } else { preference_score };
        let tainted = self.cell.node(self.node).filter(|node| !node.taints().is_empty());
        let pods = || victims.iter().filter_map(|it| self.cell.object(*it));
        let priorities = || pods().map(|it| it.priority().value);
        Cost {
            expiring_taints: tainted.map_or(0, |it| self.cell.fit(self.pod.class()).preferences(it).expiring_taints),
            broken_budgets: pods().filter(|it| !self.keeps_budgets && self.cell.check_budgets(it).is_err()).count(),
            own: pods().map(|it| u64::from(self.own_cost(it))).sum(),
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
        let is_plain = |pod: &Pod| {
            pod.template().gpu().is_none_or(|gpu| gpu.share == WHOLE_DEVICE) && pod.class().gang().is_none()
        };
        let is_only_about_a_queue = !self.needs_room && !self.cell.has_quota(&self.pod.key().namespace);
        let are_equal = |a: &Pod, b: &Pod| {
            a.class().id() == b.class().id()
                || (is_only_about_a_queue
                    && a.requests() == b.requests()
                    && self.is_of_own_queue(a) == self.is_of_own_queue(b))
        };
        pods.windows(2).all(|pair| are_equal(&pair[0], &pair[1]) && pair.iter().all(is_plain))
            && (pods.len() < 2 || !self.cell.fit(self.pod.class()).has_neighbours())
    }

    /// Returns a reason why the pod does not fit the node yet. A lack of capacity comes late and one of quota last, since
    /// the pods that must go for other reasons free those too.
    fn misfit(&self) -> Option<(Fit<'_>, &Node, Misfit<'_>)> {
        let (fit, node) = (self.cell.fit(self.pod.class()), self.cell.node(self.node)?);
        let misfit =
            fit.misfits(node).into_iter().min_by_key(|it| (it.is_quota_shortage(), it.rule() == Rule::Capacity))?;
        Some((fit, node, misfit))
    }

    /// Evicts the pods that are in the way until the pod fits, and returns them. It leaves those in `tried` alone.
    fn pick(&mut self, mut tried: HashSet<Uid>) -> Option<Vec<Uid>> {
        let mut picked = Vec::new();
        loop {
            let before = self.quota_need();
            let next = match self.misfit() {
                Some((fit, _, misfit)) if misfit.is_quota_shortage() => {
                    let (resource, needed, free) = misfit.amounts()?;
                    self.ranked(fit.quota_users(misfit), &Resources::from_iter([(resource, needed - free)]), &tried)
                }
                Some((fit, node, misfit)) => {
                    let victim = self.next_victim(&fit, node, misfit, &tried);
                    self.needs_room = true;
                    vec![victim?]
                }
                None => {
                    let Some((resource, flavor)) = self.added_borrowing() else { return Some(picked) };
                    let own = self.cell.queue_for(self.pod.class())?.admitted().filter(move |other| {
                        let admission = other.placement().and_then(|placement| placement.admission.as_ref());
                        admission.is_some_and(|it| it.flavor_of(&resource) == Some(&flavor))
                    });
                    self.ranked(vec![Box::new(own)], self.pod.requests(), &tried)
                }
            };
            self.lacks_quota = next.is_empty();
            next.first()?;
            // Ranking the users of a quota costs much, so one list serves for as long as the same is needed.
            for victim in next {
                tried.insert(victim);
                let may_go =
                    self.cell.object(victim).is_some_and(|it| it.is_active() && self.cell.outranks(self.pod, it));
                picked.extend((may_go && self.evict(victim)).then_some(victim));
                if before.is_none() || self.quota_need() != before {
                    break;
                }
            }
        }
    }

    /// If only quota is lacking, returns the resource, and whether the pod may reclaim it.
    fn quota_need(&self) -> Option<(Name, bool)> {
        if !self.cell.has_queues() && !self.cell.has_quota(&self.pod.key().namespace) {
            return None;
        }
        match self.misfit() {
            Some((fit, _, misfit)) => misfit
                .amounts()
                .filter(|_| misfit.is_quota_shortage())
                .map(|(name, ..)| (name.into(), fit.is_guaranteed())),
            None => self.added_borrowing().map(|(resource, _)| (resource, false)),
        }
    }

    /// Returns the pods of `lists` that may be evicted for a quota, the cheapest first. The last list is of the pod's own
    /// quota or queue.
    fn ranked<'c>(
        &self,
        lists: Vec<Box<dyn Iterator<Item = &'c Object> + '_>>,
        lacking: &Resources,
        tried: &HashSet<Uid>,
    ) -> Vec<Uid> {
        let (mut ranked, last) = (Vec::new(), lists.len().saturating_sub(1));
        for (position, users) in lists.into_iter().enumerate() {
            if ranked.len() >= MAX_BORROWERS {
                break;
            }
            let victims = users.filter(|it| !tried.contains(&it.uid()) && self.cell.outranks(self.pod, it));
            ranked.extend(victims.map(|victim| {
                let help = millionths(victim.requests(), lacking);
                let size = lacking.iter().map(|(resource, _)| victim.requests().get(resource)).max();
                let placed = victim.placement().map(|placement| placement.stamp.revision());
                let age = (Reverse(placed), Reverse(victim.uid()));
                ((self.price(victim), position == last), Reverse(help), size, position, age)
            }));
        }
        ranked.sort_unstable_by_key(
            |(((breaks_budget, importance, taken_along), is_own), help, size, position, age)| {
                (*breaks_budget, *is_own, *importance, *taken_along, *help, *size, *position, *age)
            },
        );
        ranked.into_iter().map(|(.., (_, Reverse(victim)))| victim).collect()
    }

    /// Returns whether evicting `victim` breaks a budget, how important it is, and how many pods go with it.
    fn price(&self, victim: &Object) -> (bool, Importance, usize) {
        let cell = &*self.cell;
        // A gang with no member to spare is evicted whole, so such a victim costs all of its placed members.
        let gang = cell.pod_parts(victim.uid()).and_then(|(_, class)| cell.gang(class));
        let taken_along = gang.filter(|gang| gang.spare() == 0).map_or(1, |gang| gang.placed().len());
        (!self.keeps_budgets && cell.check_budgets(victim).is_err(), self.importance(victim), taken_along)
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
        let mut victims = Vec::from_iter(candidates.filter(|victim| victim.is_active()));
        // Among victims that help equally, the smallest and then the newest loses the least work.
        victims.sort_by_cached_key(|victim| {
            (
                self.price(victim),
                Reverse(self.gains.get(&victim.class().id()).copied().unwrap_or(0)),
                Reverse(millionths(victim.requests(), &lacking)),
                millionths(victim.requests(), node.allocatable()),
                Reverse(victim.uid()),
            )
        });
        victims.into_iter().find(|victim| cell.outranks(self.pod, victim)).map(|victim| victim.uid())
    }

    /// Evicts the victim, and its whole gang if the gang has no member to spare. Returns whether that was allowed.
    fn evict(&mut self, victim: Uid) -> bool {
        let Some(victim) = self.cell.pod(victim).filter(|victim| victim.is_active()) else { return true };
        let gang = self.cell.gang(victim.class()).filter(|gang| gang.min_member().is_some() && gang.spare() == 0);
        let all: Vec<Uid> = gang.map_or_else(|| vec![victim.uid()], |gang| gang.placed().collect());
        let before = self.effects.len();
        let is_allowed = all.into_iter().all(|member| {
            let is_kept =
                self.keeps_budgets && self.cell.object(member).is_some_and(|it| self.cell.check_budgets(it).is_err());
            self.has_met_a_budget |= is_kept;
            !is_kept && self.cell.perform(&preemption(member, self.pod), self.stamp, &mut self.effects).is_ok()
        });
        // The victim may have been a pod that the preempting pod's affinity requires.
        let is_allowed = is_allowed
            && !(self.pod.template().has_terms() && matches!(self.misfit(), Some((_, _, Misfit::Affinity(_)))));
        if !is_allowed {
            self.cell.undo(&mut self.effects, before);
        }
        is_allowed
    }

    /// Undoes the evictions, and returns the pods that had been evicted.
    fn undo_evictions(&mut self) -> Vec<Uid> {
        let victims = self.evicted().map(Object::uid).collect();
        self.cell.undo(&mut self.effects, 0);
        victims
    }
}
