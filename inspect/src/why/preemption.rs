//! Why evicting other pods does not get a pod its node.

use std::cmp::Reverse;

use omega_cell::{CellState, Key, Node, Object, Operation, Pod, Refusal, Rule, StopReason, Uid};

use super::{Reason, reason, trial_stamp};

pub(super) const POSSIBLE: &str = "PreemptionPossible";
/// Each trial counts the pods of every budget that it meets.
const MAX_TRIALS: usize = 64;
/// How many pods of a crowded domain a trial evicts for an anti-affinity or a spread.
const MAX_NEIGHBOURS: usize = 256;

/// A node, and the pods whose eviction could make the pod fit there.
type Candidate = (Uid, Vec<Uid>);

/// Says whether preemption would help. It copies the cell into `scratch` only if there is something to try.
pub(super) fn judge(cell: &CellState, scratch: &mut Option<CellState>, pod: &Pod) -> Reason {
    candidates(cell, pod).map_or_else(|why| why, |it| try_each(scratch.get_or_insert_with(|| cell.clone()), pod, it))
}

/// Like [`judge`], in a cell that may be used for trials.
pub(super) fn judge_in(cell: &mut CellState, pod: &Pod) -> Reason {
    candidates(cell, pod).map_or_else(|why| why, |candidates| try_each(cell, pod, candidates))
}

fn not_enough() -> Reason {
    reason("PreemptionNotEnough", "evicting every pod of a lower priority would open no node to it")
}

fn candidates(cell: &CellState, pod: &Pod) -> Result<Vec<Candidate>, Reason> {
    let (fit, priority) = (cell.fit(pod.class()), pod.priority().value);
    if !pod.priority().may_preempt {
        return Err(reason("PreemptionNever", "its preemptionPolicy is Never"));
    }
    let (mut candidates, mut has_lower, mut has_victims) = (Vec::new(), false, false);
    for node in cell.nodes().iter().filter(|node| fit.could_ever(node)) {
        let neighbours = fit.neighbours_in_the_way(node).take(MAX_NEIGHBOURS).filter_map(|it| cell.object(it));
        let mut victims: Vec<&Object> = neighbours.chain(cell.pods_on(node.id())).filter(|it| it.is_active()).collect();
        has_lower |= victims.iter().any(|other| other.priority().value < priority);
        victims.retain(|other| cell.outranks(pod, other));
        has_victims |= !victims.is_empty();
        if !victims.is_empty() && candidates.len() < MAX_TRIALS && would_have_room(cell, pod, node) {
            // A budget may allow only a few evictions, and the largest pods make the most of them.
            victims.sort_by_key(|victim| Reverse((victim.requests().cpu, victim.requests().memory)));
            candidates.push((node.id(), victims.into_iter().map(Object::uid).collect()));
        }
    }
    if !candidates.is_empty() {
        Ok(candidates)
    } else if has_victims {
        Err(not_enough())
    } else if cell.has_queues() {
        let words =
            "the pods in its way are within their queues' nominal quotas, or no policy or priority lets it evict them";
        Err(reason("Guaranteed", words))
    } else if has_lower {
        Err(reason("OnlyProduction", "the lower pods in its way are production, which is never preempted"))
    } else {
        Err(reason("NobodyLower", format!("no pod in its way has a priority below its own, {priority}")))
    }
}

fn would_have_room(cell: &CellState, pod: &Pod, node: &Node) -> bool {
    pod.requests().fits_in(&cell.fit(pod.class()).room_beside(node, |other| !cell.outranks(pod, other)))
}

fn try_each(cell: &mut CellState, pod: &Pod, candidates: Vec<Candidate>) -> Reason {
    let mut answer = not_enough();
    for (node, victims) in candidates {
        let Some(name) = cell.node(node).map(|node| node.name().clone()) else { continue };
        match try_on(cell, pod.uid(), node, &victims) {
            Ok(()) => {
                let whom = if cell.has_queues() { "borrowers or lower pods" } else { "lower pods" };
                return reason(POSSIBLE, format!("evicting {whom} would open {name}, if its scheduler preempts"));
            }
            Err(Some(refusal)) => {
                // The figures of a stand-in's budget are made up.
                let is_hidden = refusal.object().is_some_and(Key::is_hidden);
                let words = if is_hidden { "it protects pods of another namespace" } else { refusal.message() };
                answer = reason("DisruptionBudget", format!("a budget is in the way on {name}: {words}"));
            }
            Err(None) => {}
        }
    }
    answer
}

/// Tries evicting the victims, and leaves the cell as it found it. It fails with a budget's refusal if only that budget
/// is in the way.
fn try_on(cell: &mut CellState, pod: Uid, node: Uid, victims: &[Uid]) -> Result<(), Option<Refusal>> {
    let fits = |cell: &CellState| cell.pod(pod).zip(cell.node(node)).is_some_and(|(it, on)| cell.fits(it.class(), on));
    let (stamp, mut effects, mut protected) = (trial_stamp(cell), Vec::new(), Vec::new());
    for victim in victims {
        let evict = Operation::Evict { pod: *victim, reason: StopReason::Preempted, beneficiary: Some(pod) };
        let refusal = cell.perform(&evict, &stamp, &mut effects).err();
        protected.extend(refusal.filter(|refusal| refusal.rule() == Rule::Budget).map(|refusal| (*victim, refusal)));
    }
    let outcome = if fits(cell) {
        Ok(())
    } else {
        for (uid, _) in &protected {
            drop(cell.perform(&Operation::Delete { uid: *uid, grace: None, force: true }, &stamp, &mut effects));
        }
        Err(protected.into_iter().next().filter(|_| fits(cell)).map(|(_, refusal)| refusal))
    };
    cell.undo(&mut effects, 0);
    outcome
}
