//! A scheduler that sends random transactions. Most are nearly right, since only those get as far as the last rule.

use std::time::Duration;

use omega_cell::{Operation, scheduler_lease};
use omega_client::{
    Author, CellState, Choice, Draft, Group, MOVABLE_ANNOTATION, Node, Object, Pod, Revision, Role, Stamp, StopReason,
    Transaction, Uid, kind,
};
use serde_json::{Value, json};

use crate::dice::Dice;
use crate::objects::{self, NODES};

pub const NAME: &str = "rogue";

/// Now and then it plays another role, so that the rights of each are tried.
pub fn transaction(dice: &Dice, cell: &CellState) -> (Author, Transaction) {
    let author = match dice.below(12) {
        0..5 => Author::new(Role::Admin, "admin"),
        5 if dice.one_in(2) => Author::new(Role::Controller, NAME),
        5 => Author::new(Role::Agent, dice.word(NODES)),
        _ => Author::new(Role::Scheduler, NAME),
    };
    let rogue = Rogue { dice, cell, role: author.role };
    let group = |_| {
        let group = rogue.extend(Group::new())?;
        if dice.one_in(8) { rogue.extend(group) } else { Some(group) }
    };
    (author, Transaction::new(cell.revision(), (0..=dice.below(3)).filter_map(group).collect()))
}

struct Rogue<'a> {
    dice: &'a Dice,
    cell: &'a CellState,
    role: Role,
}

impl Rogue<'_> {
    fn extend(&self, group: Group) -> Option<Group> {
        let dice = self.dice;
        match dice.below(24) {
            _ if matches!(self.role, Role::Controller | Role::Agent) && !dice.one_in(4) => self.evict(group),
            0..5 => self.with_gang(&self.waiting()?).iter().try_fold(group, |group, pod| self.place(group, pod)),
            5..12 if self.cell.has_queues() && !dice.one_in(3) => self.swap(group),
            5..12 => self.preempt(group),
            12..15 => self.evict(group),
            15..20 => self.hold(group),
            20 | 21 => self.hold_for_successor(group),
            22 => Some(group.release(dice.any(self.cell.holders())?.uid())),
            _ => self.write(group),
        }
    }

    /// Mostly a pod that `is_wanted`.
    fn pod(&self, is_wanted: impl Fn(&Object) -> bool) -> Option<Pod> {
        let is_wild = self.dice.one_in(12);
        self.cell.pod(self.dice.any(self.cell.list(kind::POD).into_iter().filter(|it| is_wild || is_wanted(it)))?.uid())
    }

    fn waiting(&self) -> Option<Pod> {
        self.pod(|pod| pod.is_waiting() && self.is_own(pod))
    }

    fn is_own(&self, pod: &Object) -> bool {
        let is_movable = pod.placement().is_some() && pod.annotations().get(MOVABLE_ANNOTATION).is_some();
        self.role != Role::Scheduler || pod.template().scheduler() == NAME || is_movable
    }

    /// Mostly with those of its gang that are in the same state.
    fn with_gang(&self, pod: &Pod) -> Vec<Pod> {
        let gang = self.cell.gang(pod.class()).filter(|_| !self.dice.one_in(if pod.is_waiting() { 4 } else { 2 }));
        let mates =
            gang.map(
                |gang| if pod.is_waiting() { Vec::from_iter(gang.waiting().take(3)) } else { gang.placed().collect() },
            );
        mates
            .filter(|mates| !mates.is_empty())
            .unwrap_or(vec![pod.uid()])
            .iter()
            .filter_map(|it| self.cell.pod(*it))
            .collect()
    }

    /// Mostly a node that the pod fits or nearly fits.
    fn node(&self, pod: &Pod) -> Option<Uid> {
        let most = *self.dice.pick(&[0, 1, 1, 1, 9]);
        let close = self.cell.nodes().iter().filter(|node| self.cell.misfits(pod.class(), node).len() <= most);
        let has_start = |pod: Uid| self.cell.object(pod).and_then(Object::hold).is_some_and(|it| it.start.is_some());
        let reserved =
            close.clone().filter(|node| node.holders().any(has_start) && pod.requests().fits_in(node.free()));
        let node =
            self.dice.any(reserved).or_else(|| self.dice.any(close)).or_else(|| self.dice.any(self.cell.nodes()))?;
        Some(if self.dice.one_in(40) { pod.uid() } else { node.id() })
    }

    fn place(&self, group: Group, pod: &Pod) -> Option<Group> {
        let (dice, mut choice) = (self.dice, Choice::new(self.node(pod)?));
        if dice.one_in(6) {
            choice = choice.or((0..2).filter_map(|_| self.node(pod)));
        }
        if dice.one_in(6) {
            choice = choice.if_untouched_since(Revision(self.cell.revision().0.saturating_sub(dice.below(40) as u64)));
        }
        if dice.one_in(if pod.template().gpu().is_some() { 2 } else { 40 }) {
            choice = choice.devices((0..*dice.pick(&[1, 1, 2])).map(|_| dice.below(3) as u16));
        }
        Some(group.place(pod.uid(), choice))
    }

    /// Mostly one that only other pods keep this one off, and that has a pod to preempt.
    fn crowded_node(&self, pod: &Pod) -> Option<&Node> {
        let (fit, may_have_room) = (self.cell.fit(pod.class()), self.dice.one_in(4));
        let is_crowded = |node: &&Node| fit.could_ever(node) && (may_have_room || !fit.on(node));
        let has_prey =
            |node: &&Node| self.cell.pods_on(node.id()).any(|it| it.is_active() && self.cell.outranks(pod, it));
        let nodes = self.cell.nodes().iter().filter(is_crowded).filter(|node| has_prey(node) || self.dice.one_in(4));
        self.dice.any(nodes).filter(|_| fit.barrier().is_none_or(|it| it.is_quota_shortage()))
    }

    fn preempt(&self, mut group: Group) -> Option<Group> {
        let tries = (0..4).filter_map(|_| self.waiting()).filter_map(|pod| Some((self.crowded_node(&pod)?, pod)));
        let (dice, (node, pod)) = (self.dice, tries.max_by_key(|(_, pod)| pod.priority().value)?);
        let is_careful = !dice.one_in(4);
        let reason = if dice.one_in(5) { StopReason::Rebalanced } else { StopReason::Preempted };
        let is_prey = |it: &Object| {
            it.is_active()
                && (!is_careful || it.priority().value < pod.priority().value || self.cell.outranks(&pod, it))
        };
        let mut victims: Vec<Uid> =
            self.cell.pods_on(node.id()).filter(|it| is_prey(it) && !dice.one_in(5)).map(Object::uid).collect();
        victims.extend(self.cell.fit(pod.class()).neighbours_in_the_way(node));
        if victims.is_empty() || dice.one_in(3) {
            victims.push(self.pod(|it| it.placement().is_some() && is_prey(it))?.uid());
        }
        let victims = victims.iter().filter_map(|it| self.cell.pod(*it)).flat_map(|victim| self.with_gang(&victim));
        for victim in victims.map(|victim| victim.uid()).collect::<std::collections::BTreeSet<_>>() {
            group = group.then(Operation::Evict { pod: victim, reason, beneficiary: Some(pod.uid()) });
        }
        Some(if dice.one_in(12) { group } else { group.place(pod.uid(), node.id()) })
    }

    /// Evicts any one job whose place a pod would then fit, so that only the right to evict it is in question.
    fn swap(&self, group: Group) -> Option<Group> {
        let stamp =
            Stamp::new(self.cell.revision().next(), self.cell.counters().time, Author::new(Role::Admin, "admin"));
        let (mut trial, mut effects) = (self.cell.clone(), Vec::new());
        let (pod, victims, node) = (0..12).find_map(|_| {
            let (pod, victim) = (self.waiting()?, self.pod(Object::may_be_running)?);
            let node = self.cell.node(victim.placement()?.node).filter(|it| !self.cell.fits(pod.class(), it))?.id();
            let victims = self.with_gang(&victim);
            let loss = victims.iter().fold(Group::new(), |group, it| group.evict(it.uid(), StopReason::Lost));
            let would_fit = trial.try_group(&loss.place(pod.uid(), node), &stamp, &mut effects).is_ok();
            trial.undo(&mut effects, 0);
            would_fit.then_some((pod, victims, node))
        })?;
        let reason = if self.dice.one_in(4) { StopReason::Rebalanced } else { StopReason::Preempted };
        let eviction = |victim: &Pod| Operation::Evict { pod: victim.uid(), reason, beneficiary: Some(pod.uid()) };
        Some(victims.iter().map(eviction).fold(group, Group::then).place(pod.uid(), node))
    }

    fn evict(&self, group: Group) -> Option<Group> {
        use StopReason::{Drained, Lost, Pressure, Rebalanced, Tainted};
        let any_reason = *self.dice.pick(&[Rebalanced, Drained, Drained, Tainted, Pressure, Lost]);
        let is_scheduling = matches!(self.role, Role::Scheduler | Role::Admin) && !self.dice.one_in(4);
        let reason = if is_scheduling { Rebalanced } else { any_reason };
        let tries = (0..3).filter_map(|_| self.pod(|it| it.placement().is_some() && it.is_active() && self.is_own(it)));
        let victim = tries.max_by_key(|pod| pod.class().gang().is_some())?;
        Some(self.with_gang(&victim).iter().fold(group, |group, pod| group.evict(pod.uid(), reason)))
    }

    fn hold(&self, group: Group) -> Option<Group> {
        let term = Duration::from_secs(*self.dice.pick(&[0, 5, 60, 600, 600, 600, 14_400, 14_401]));
        let renewals = *self.dice.pick(&[1, 1, 1, 1, 1, 1, 8, 9]);
        let lead = Duration::from_secs(*self.dice.pick(&[0, 40, 100, 400, 400, 1000, 5000, 40 * 86_400]));
        let start = (!self.dice.one_in(3)).then(|| self.cell.counters().time + lead);
        // The largest of a few is the likeliest to wait long, and to be in the way of others.
        let holder = (0..3).filter_map(|_| self.waiting()).max_by_key(|pod| pod.requests().cpu)?;
        self.with_gang(&holder).iter().try_fold(group, |group, pod| {
            let node = self.node(pod)?;
            // Each renewal is a second longer than the last, so that it counts unless limits back it.
            let terms = (0..renewals).rev().map(|left| term.saturating_sub(Duration::from_secs(left)));
            Some(terms.fold(group, |group, term| match start {
                Some(start) => group.hold_from(pod.uid(), node, term, start, start),
                None => group.hold(pod.uid(), node, term),
            }))
        })
    }

    /// Mostly evicts the pod first, and mostly keeps its own room.
    fn hold_for_successor(&self, mut group: Group) -> Option<Group> {
        let dice = self.dice;
        let pod = self.pod(|it| it.placement().is_some() && self.is_own(it) && (it.is_active() || dice.one_in(3)))?;
        if pod.is_active() && !dice.one_in(6) {
            group = group.evict(pod.uid(), StopReason::Rebalanced);
        }
        let node = pod.placement().map(|it| it.node).filter(|_| !dice.one_in(3)).or_else(|| self.node(&pod))?;
        Some((0..*dice.pick(&[1, 1, 1, 1, 2])).fold(group, |group, _| group.hold_for_successor(pod.uid(), node)))
    }

    fn write(&self, group: Group) -> Option<Group> {
        let (dice, object) = (self.dice, self.dice.any(self.cell.objects())?);
        Some(match dice.below(6) {
            _ if self.role != Role::Scheduler => group,
            0 => group.force_delete(object.uid()),
            1 => group.update(object.uid(), Draft::from(object)),
            2 => group.set_status(object.uid(), json!({"phase": "Failed"})),
            3 => group.create(objects::pods(dice, NAME).remove(0)),
            _ => {
                let key = scheduler_lease(dice.word(&[NAME, "batch"]), dice.word(&["a", "b"]));
                group.create(Draft::new(key, Value::Null))
            }
        })
    }
}
