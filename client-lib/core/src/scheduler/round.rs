//! One round: calls the scheduler, makes its gangs whole, and requeues the pods that it left waiting.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use foldhash::{HashMap, HashSet};
use omega_cell::{CellState, ClassId, Effect, Gangs, Group, Key, Operation, Pod, Stamp, Timestamp, Uid};

use super::decide::{drop_fallbacks, waiters};
use super::plan::{Decided, Plan, RoundInputs};
use super::queue::{Queue, State};
use super::ready_pods::{ReadyPods, are_one_gang};
use super::size::Size;
use super::stalls::Failure;
use crate::Scheduler;
use crate::engine::Panic;

/// Runs one round. The decisions stay applied to `cell`, and `undo_log` can undo them. A round that panics has decided
/// nothing.
pub(super) fn run(
    scheduler: &mut dyn Scheduler,
    cell: &mut CellState,
    undo_log: &mut Vec<Effect>,
    queue: &mut Queue,
    inputs: RoundInputs,
) -> Result<Decided, Panic> {
    let (start, stamp) = (undo_log.len(), inputs.stamp.clone());
    queue.review_dropped();
    let mut plan = Plan::new(cell, undo_log, queue, inputs);
    let outcome = catch_unwind(AssertUnwindSafe(|| scheduler.schedule(&mut plan)));
    let mut set_aside = HashSet::from_iter(std::mem::take(&mut plan.ready_pods.get_mut().set_aside));
    let withholding = &mut plan.ready_pods.get_mut().withholding;
    let (mut withheld, mut turn_ends) = (std::mem::take(&mut withholding.withheld), withholding.until);
    let (mut offered, mut decided) = plan.finish();
    queue.ended.clear();
    if outcome.is_err() {
        cell.undo(undo_log, start);
        decided = Decided::default();
    }
    // A scheduler that asked for no pod has passed over the first ones.
    if offered.is_empty() && withheld.is_empty() {
        let mut ready_pods = ReadyPods::new(queue, stamp.time());
        ready_pods.finish(cell);
        offered = ready_pods.pods;
        (withheld, turn_ends) = (ready_pods.withholding.withheld, ready_pods.withholding.until);
    }
    decided.wake_at = decided.wake_at.into_iter().chain(turn_ends).min();
    let mut round = Round { cell, undo_log, queue, stamp, first_dropped: None, dropped: BTreeMap::new() };
    decided.groups = round.make_gangs_whole(decided.groups, start);
    round.offer_dropped(&mut offered);
    for (size, pods) in std::mem::take(&mut round.dropped).into_values() {
        decided.oversized.extend(size.excess().map(|cause| Failure { pods, cause, is_from_search: false }));
    }
    decided.groups.iter().flat_map(waiters).for_each(|pod| round.queue.sent(pod));
    round.queue.renew_notes(&offered, std::mem::take(&mut decided.notes), round.stamp.time());
    round.queue.has_withheld |= !withheld.is_empty();
    withheld.into_iter().for_each(|pod| round.queue.block(pod, State::Deferred));
    // If decisions were undone, the scheduler has judged its pods by room that is free after all.
    if outcome.is_err() || round.first_dropped.is_some() {
        set_aside.clear();
    }
    for (pods, state) in [(&set_aside, State::SetAside), (&decided.deferred, State::Deferred)] {
        offered.retain(|pod| !pods.contains(&pod.uid()));
        let waiting = pods.iter().filter(|pod| round.cell.object(**pod).is_some_and(|pod| pod.is_waiting()));
        waiting.for_each(|pod| round.queue.block(*pod, state));
    }
    match outcome {
        Ok(()) => round.requeue(&offered, !decided.groups.is_empty()),
        // A pod that fits nowhere might have preempted, so it must not wait for the cell to change.
        Err(_) => offered.iter().for_each(|pod| round.queue.back_off(pod.uid(), round.stamp.time())),
    }
    decided.refusals.retain(|pod, _| round.cell.object(*pod).is_some_and(|pod| pod.is_waiting()));
    outcome.map(|()| decided)
}

struct Round<'a> {
    cell: &'a mut CellState,
    undo_log: &'a mut Vec<Effect>,
    queue: &'a mut Queue,
    stamp: Stamp,
    /// The first gang that took room in the plan and was then dropped.
    first_dropped: Option<Key>,
    /// For each gang, the size of its groups that were dropped, and the pods that they were for.
    dropped: BTreeMap<Key, (Size, Vec<Uid>)>,
}

impl Round<'_> {
    fn gangs_in<'g>(&'g self, group: &'g Group) -> impl Iterator<Item = &'g Key> {
        let members = group.operations.iter().filter_map(Operation::subject).filter_map(|pod| self.cell.pod_parts(pod));
        members.filter_map(|(_, class)| class.gang())
    }

    /// Merges the groups of each gang into one, and applies all groups again with the rule that gangs must be whole.
    fn make_gangs_whole(&mut self, groups: Vec<Group>, start: usize) -> Vec<Group> {
        if !self.cell.has_gangs() || groups.iter().all(|group| self.gangs_in(group).next().is_none()) {
            return groups;
        }
        let mut groups = self.gather(groups);
        self.cell.undo(self.undo_log, start);
        groups.retain_mut(|group| {
            drop_fallbacks(group);
            let is_legal = self.cell.try_group(group, &self.stamp, self.undo_log).is_ok();
            if !is_legal {
                self.note_dropped(group);
            }
            is_legal
        });
        groups
    }

    fn note_dropped(&mut self, group: &Group) {
        let gangs = Vec::from_iter(waiters(group).filter_map(|pod| self.cell.pod_parts(pod)?.1.gang()));
        HashSet::from_iter(&gangs).into_iter().for_each(|gang| self.queue.note_dropped(self.cell, gang));
        if self.first_dropped.is_none() {
            let dropped = self.gangs_in(group).next().cloned();
            self.first_dropped = dropped;
        }
        if let Some(&gang) = gangs.first() {
            let (size, pods) = self.dropped.entry(gang.clone()).or_default();
            *size = *size + Size::of(group);
            pods.extend(waiters(group));
        }
    }

    /// Adds the members of dropped gangs that the scheduler placed without an offer. Their classes would otherwise stay
    /// open, and start one round after another.
    fn offer_dropped(&self, offered: &mut Vec<Pod>) {
        if self.dropped.is_empty() {
            return;
        }
        let mut known = HashSet::from_iter(offered.iter().map(|pod| pod.uid()));
        for (gang, (_, pods)) in &self.dropped {
            let start = offered.iter().position(|pod| pod.class().gang() == Some(gang)).unwrap_or(offered.len());
            offered.splice(
                start..start,
                pods.iter().filter(|pod| known.insert(**pod)).filter_map(|pod| self.cell.pod(*pod)),
            );
        }
    }

    /// Merges the groups of each gang. A merged group takes the place of its last part, so it comes after every
    /// decision that a part may depend on.
    ///
    /// Parts are not merged past the limits of a transaction. If the first parts reach the gang's minimum, the rest can
    /// follow in a group of their own.
    fn gather(&self, groups: Vec<Group>) -> Vec<Group> {
        #[derive(Default)]
        struct Gathered {
            group: Group,
            size: Size,
            gangs: Vec<Key>,
        }
        let (mut slots, mut slot_of) = (Vec::<Gathered>::new(), HashMap::<Key, usize>::default());
        for group in groups {
            let mut gathered = Gathered { size: Size::of(&group), ..Gathered::default() };
            let starting = waiters(&group).filter_map(|pod| self.cell.pod_parts(pod)?.1.gang());
            for gang in starting {
                let slot = slot_of.get(gang).filter(|slot| (slots[**slot].size + gathered.size).fits());
                if let Some(earlier) = slot.map(|slot| std::mem::take(&mut slots[*slot])) {
                    let later = std::mem::replace(&mut gathered.group, earlier.group);
                    gathered.group.operations.extend(later.operations);
                    gathered.size = gathered.size + earlier.size;
                    gathered.gangs.extend(earlier.gangs);
                }
                if !gathered.gangs.contains(gang) {
                    gathered.gangs.push(gang.clone());
                }
            }
            gathered.group.operations.extend(group.operations);
            slot_of.extend(gathered.gangs.iter().map(|gang| (gang.clone(), slots.len())));
            slots.push(gathered);
        }
        slots.into_iter().map(|slot| slot.group).filter(|group| !group.is_empty()).collect()
    }

    /// Blocks the pods that fit nowhere. Pods that fit and were passed over back off, unless the round made progress.
    fn requeue(&mut self, offered: &[Pod], made_progress: bool) {
        let is_left = |pod: &&Pod| {
            !self.queue.is_in_flight(pod.uid()) && self.cell.object(pod.uid()).is_some_and(|it| it.is_waiting())
        };
        let left: Vec<&Pod> = offered.iter().filter(is_left).collect();
        let (now, mut is_after_a_dropped_gang): (Timestamp, bool) = (self.stamp.time(), false);
        let mut fits_somewhere: HashMap<ClassId, bool> = HashMap::default();
        for pods in left.chunk_by(|a, b| are_one_gang(a, b)) {
            let lacking = self.cell.gang(pods[0].class()).map_or(0, |gang| gang.lacking());
            // The scheduler saw room as taken by a gang that was dropped, and may pack this gang better than the trial
            // below.
            if lacking > 0 && is_after_a_dropped_gang {
                continue;
            }
            is_after_a_dropped_gang |=
                self.first_dropped.is_some() && self.first_dropped.as_ref() == pods[0].class().gang();
            let gang_fits = (lacking > 0).then(|| self.gang_fits(pods, lacking));
            for pod in pods {
                let search = || first_fit(self.cell, pod, 0).is_some();
                if !gang_fits.unwrap_or_else(|| *fits_somewhere.entry(pod.class().id()).or_insert_with(search)) {
                    self.queue.block(pod.uid(), State::Blocked);
                } else if !made_progress {
                    self.queue.back_off(pod.uid(), now);
                }
            }
        }
    }

    /// Whether `lacking` of the members can be placed by first fit, the largest first.
    fn gang_fits(&mut self, members: &[&Pod], lacking: usize) -> bool {
        if members.len() < lacking {
            return false;
        }
        let mut members = members.to_vec();
        members.sort_by_key(|pod| std::cmp::Reverse((pod.requests().cpu, pod.requests().memory)));
        let (mut effects, mut position, mut placed, mut misses) = (Vec::new(), 0, 0, 0);
        for pod in &members {
            let Some(found) = first_fit(self.cell, pod, position) else {
                misses += 1;
                if members.len() - misses < lacking {
                    break;
                }
                continue;
            };
            position = found;
            let place = Operation::Place { pod: pod.uid(), choice: self.cell.nodes()[found].id().into() };
            let tried = self.cell.try_operations(&[place], &self.stamp, &mut effects, Gangs::MayBePartial);
            placed += usize::from(tried.is_ok());
        }
        self.cell.undo(&mut effects, 0);
        placed >= lacking
    }
}

/// Returns the index of a node that takes `pod`, looking from `start` on and then before it.
fn first_fit(cell: &CellState, pod: &Pod, start: usize) -> Option<usize> {
    let (fit, nodes) = (cell.fit(pod.class()), cell.nodes());
    if fit.barrier().is_some() {
        return None;
    }
    (start..nodes.len()).chain(0..start).find(|position| fit.on(&nodes[*position]))
}
