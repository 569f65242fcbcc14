//! The rules that only a whole group can keep or break: `gang`, and the rest of `priority`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::refuse;
use crate::{CellState, Change, Class, Effect, Key, Operation, Refusal, Rule, StopReason, Uid};

/// Whether a group must complete the gangs that it starts. A plan checks that when its round ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gangs {
    MustBeWhole,
    MayBePartial,
}

fn preemption(operation: &Operation) -> Option<(Uid, Uid)> {
    match operation {
        Operation::Evict { pod, beneficiary, .. } => Some((*pod, (*beneficiary)?)),
        _ => None,
    }
}

fn placed(effects: &[Effect]) -> impl Iterator<Item = Uid> {
    effects
        .iter()
        .filter_map(|effect| if let Change::Placement(pod, Some(_)) = effect.change { Some(pod) } else { None })
}

impl CellState {
    /// Judges a group whose `operations` have been performed, with `effects`. If it is refused, the caller must undo
    /// the effects.
    #[doc(hidden)]
    pub fn conclude(&mut self, operations: &[Operation], effects: &mut [Effect], gangs: Gangs) -> Result<(), Refusal> {
        let has_fallbacks =
            |it: &Operation| matches!(it, Operation::Place { choice, .. } if !choice.fallbacks().is_empty());
        if operations.len() > 1 && operations.iter().any(has_fallbacks) {
            return Err(Refusal::new(Rule::Invalid, "only a group that is a single placement may name fallback nodes"));
        }
        if operations.iter().any(|operation| preemption(operation).is_some()) {
            self.check_preemptions(operations, effects)?;
            self.await_victims(operations, effects);
        }
        self.check_moves(operations)?;
        if self.ledger.gangs.is_empty() {
            return Ok(());
        }
        self.check_broken_gangs(operations)?;
        if gangs == Gangs::MustBeWhole { self.check_started_gangs(operations, effects) } else { Ok(()) }
    }

    /// Returns one pod's key and class for each gang that these pods are in.
    fn gangs_of(&self, pods: impl Iterator<Item = Uid>) -> impl Iterator<Item = (&Key, &Class)> {
        let members = pods.filter_map(|pod| self.pod_parts(pod));
        // Members may state different sizes, and the largest one applies.
        let by_gang = members
            .filter_map(|(pod, class)| Some(((class.gang()?, class.membership()?.stated_size), (pod.key(), &**class))));
        by_gang.collect::<BTreeMap<_, _>>().into_values()
    }

    fn check_started_gangs(&self, operations: &[Operation], effects: &[Effect]) -> Result<(), Refusal> {
        let holders =
            operations.iter().filter_map(|it| if let Operation::Hold { pod, .. } = it { Some(*pod) } else { None });
        // Each gang is paired with whether its holds count towards its minimum. They do for a hold, but not for a
        // placement.
        let started =
            self.gangs_of(placed(effects)).map(|it| (it, false)).chain(self.gangs_of(holders).map(|it| (it, true)));
        for ((pod, class), counts_holds) in started {
            let Some(gang) = self.gang(class) else { continue };
            let holding = if counts_holds { gang.members.holding } else { 0 };
            if gang.lacking() > holding {
                let needed = gang.min_member().unwrap_or(0);
                let has = needed.saturating_sub(gang.lacking()) + holding;
                let words = format!("is in {}, which needs {needed} members together and would have {has}", gang.key());
                return Err(refuse(Rule::Gang, pod, &words));
            }
        }
        Ok(())
    }

    fn check_broken_gangs(&self, operations: &[Operation]) -> Result<(), Refusal> {
        let victims = operations.iter().filter_map(|operation| match operation {
            Operation::Evict { pod, reason: StopReason::Preempted | StopReason::Rebalanced, .. } => Some(*pod),
            _ => None,
        });
        for (pod, class) in self.gangs_of(victims) {
            if let Some(gang) = self.gang(class).filter(|gang| gang.is_broken()) {
                let words =
                    format!("cannot be evicted without the rest of {}, which would fall below its minimum", gang.key());
                return Err(refuse(Rule::Gang, pod, &words));
            }
        }
        Ok(())
    }

    fn check_preemptions(&mut self, operations: &[Operation], effects: &[Effect]) -> Result<(), Refusal> {
        if !operations.iter().all(|operation| matches!(operation, Operation::Evict { .. } | Operation::Place { .. })) {
            return Err(Refusal::new(Rule::Invalid, "a group that preempts may only evict and place"));
        }
        let mut victims_for: BTreeMap<Uid, Vec<Uid>> = BTreeMap::new();
        operations
            .iter()
            .filter_map(preemption)
            .for_each(|(victim, pod)| victims_for.entry(pod).or_default().push(victim));
        let victims = Vec::from_iter(victims_for.values().flatten().filter_map(|victim| self.object(*victim)));
        self.check_ranks(&victims, &Vec::from_iter(placed(effects).filter_map(|pod| self.object(pod))))?;

        let victims: BTreeSet<Uid> = victims_for.values().flatten().copied().collect();
        let evictions = effects.iter().filter(|it| matches!(it.undo, Change::Marks(pod, _) if victims.contains(&pod)));
        self.with_temporary_changes(evictions.map(|effect| effect.undo.clone()).collect(), |cell| {
            victims_for.iter().try_for_each(|(pod, victims)| cell.check_need(*pod, victims))
        })
    }

    /// Checks that a preemption was needed. With every victim back in its place, the pod must not fit its node, and its
    /// victims must be the reason.
    fn check_need(&mut self, pod: Uid, victims: &[Uid]) -> Result<(), Refusal> {
        let (object, _) = self.existing_pod(pod)?;
        let Some(node) = object.placement().filter(|_| object.is_active()).map(|placement| placement.node) else {
            return Err(refuse(
                Rule::Priority,
                object.key(),
                "is named as a beneficiary, and is not placed in the same group",
            ));
        };
        self.with_temporary_changes(vec![Change::Placement(pod, None)], |cell| {
            let (pod, class) = cell.existing_pod(pod)?;
            let (node, fit) = (cell.chosen_node(pod, node)?, cell.fit(class));
            let refuse = |words: String| refuse(Rule::Priority, pod.key(), &words).on(node.name().clone());
            if fit.on(node) {
                return Err(refuse(format!("fits on {} without evicting anybody", node.name())));
            }
            // A victim must be on the node, keep the pod off it from elsewhere, use a quota that it lacks, or be in the
            // gang of a victim that does.
            let (blockers, others): (Vec<_>, Vec<_>) =
                victims.iter().filter_map(|it| cell.pod_parts(*it)).partition(|(victim, _)| {
                    victim.placement().is_some_and(|at| at.node == node.id())
                        || fit.is_kept_off_by(victim.uid(), node)
                        || fit.is_short_because_of(victim, node)
                });
            let gangs: BTreeSet<&Key> = blockers.iter().filter_map(|(_, class)| class.gang()).collect();
            match others.iter().find(|(_, class)| !class.gang().is_some_and(|gang| gangs.contains(gang))) {
                Some((bystander, _)) => Err(refuse(format!("is not kept off {} by {}", node.name(), bystander.key()))),
                None => Ok(()),
            }
        })
    }

    /// Applies `changes`, calls `look`, and undoes the changes.
    fn with_temporary_changes<T>(&mut self, changes: Vec<Change>, look: impl FnOnce(&mut CellState) -> T) -> T {
        let mut make = |change| self.change(change).expect("the group's own objects exist");
        let undos: Vec<Change> = changes.into_iter().map(&mut make).collect();
        let seen = look(self);
        undos.into_iter().rev().for_each(|undo| drop(self.change(undo).expect("the objects still exist")));
        seen
    }

    /// Marks the victims as stopping, like any other pod. Inside their group they counted as gone, or anti-affinity
    /// would have kept their own beneficiary away.
    fn await_victims(&mut self, operations: &[Operation], effects: &mut [Effect]) {
        let victims: BTreeSet<Uid> = operations.iter().filter_map(preemption).map(|(victim, _)| victim).collect();
        for effect in effects.iter_mut().filter(|effect| victims.contains(&effect.change.uid())) {
            if let Change::Marks(_, marks) = &mut effect.change
                && let Some(stop) = &mut marks.stop
            {
                Arc::make_mut(stop).forced = false;
                self.change(effect.change.clone()).expect("the victim exists");
            }
        }
    }
}
