//! Compares what is assigned with what is on the machine, and says what to do and what to report.
//!
//! Invariants: the result depends on the arguments alone. A pod is reported finished only when it has no process. It
//! holds its room until then, although the store gave that room away when the pod was told to stop.

mod restart;
mod status;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use crate::claims::Claims;
use crate::pod::{Assignment, LocalPod, PodKey, Reported, Room, RunState};
use crate::time::Time;
use status::Cause;

/// For a pod that the store no longer knows, or counts as finished: its replacement may be running already.
const FORCED_GRACE: Duration = Duration::from_secs(2);
/// A process that outlives its kill by this long, as one stuck in the kernel can, no longer keeps others waiting.
const UNKILLABLE_AFTER: Duration = Duration::from_secs(60);
/// Finished pods keep their logs until they are deleted, or until this many have started after them.
const MAX_FINISHED_PODS_KEPT: usize = 1000;

pub type Assignments = BTreeMap<PodKey, Assignment>;

pub struct Situation<'a> {
    pub assigned: &'a Assignments,
    pub local: &'a BTreeMap<PodKey, LocalPod>,
    pub allocatable: &'a Room,
    pub shutting_down: bool,
    pub now: Time,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Give the pod room.
    Admit,
    Start {
        container: usize,
        attempt: u64,
        streak: u32,
    },
    MarkShutDown,
    Stop {
        container: usize,
        grace: Duration,
    },
    /// Remove the pod's cgroup.
    Release,
    /// Remove its records and logs.
    Forget,
}

#[derive(Debug, Default)]
pub struct Decision {
    /// After carrying these out, decide again.
    pub actions: Vec<(PodKey, Action)>,
    /// The status that each pod should have, whether or not it has it already.
    pub statuses: BTreeMap<PodKey, Value>,
    /// When a back-off ends, or a pod is written off.
    pub wake_at: Option<Time>,
}

impl Decision {
    fn wake_by(&mut self, time: Option<Time>) {
        self.wake_at = self.wake_at.into_iter().chain(time).min();
    }
}

pub fn decide(situation: &Situation) -> Decision {
    let mut decision = Decision::default();
    let mut free = situation.allocatable.clone();
    let (mut claimed, mut kept) = (Claims::default(), Vec::new());
    for (key, pod) in situation.local {
        let reported = situation.assigned.get(key).map(|assignment| assignment.reported);
        if !pod.released {
            let written_off_at = pod.kill_due.map(|due| due.after(UNKILLABLE_AFTER));
            if written_off_at.is_none_or(|time| situation.now < time) {
                free.take(&pod.record.workload.requests);
                claimed.add(&pod.record.workload.claims);
                decision.wake_by(written_off_at);
            }
            tend(situation, key, pod, &mut decision);
            continue;
        }
        match reported {
            None => decision.actions.push((key.clone(), Action::Forget)),
            Some(Reported::Finished) => kept.push((pod.record.admitted_at, key)),
            Some(_) => drop(decision.statuses.insert(key.clone(), status::finished(pod))),
        }
    }
    if let Some(excess) = kept.len().checked_sub(MAX_FINISHED_PODS_KEPT) {
        kept.sort();
        decision.actions.extend(kept[..excess].iter().map(|(_, key)| ((*key).clone(), Action::Forget)));
    }
    admit_newcomers(situation, free, claimed, &mut decision);
    // Stops go first: whatever takes a stopping pod's place should not overtake the signal.
    decision.actions.sort_by_key(|(_, action)| matches!(action, Action::Start { .. }));
    decision
}

/// Moves a pod that holds room one step on.
fn tend(situation: &Situation, key: &PodKey, pod: &LocalPod, decision: &mut Decision) {
    let mut wake_at = None;
    let mut act = |action| decision.actions.push((key.clone(), action));
    let assignment = situation.assigned.get(key).filter(|assignment| assignment.reported != Reported::Finished);
    let workload = &pod.record.workload;
    let grace = match assignment {
        None => Some(workload.grace.min(FORCED_GRACE)),
        Some(assignment) => assignment.stop.or(pod.record.shut_down.then_some(workload.grace)),
    };

    if pod.ran_its_course() || (grace.is_some() && !pod.has_processes()) {
        return act(Action::Release);
    }
    if grace.is_none() && situation.shutting_down {
        return act(Action::MarkShutDown);
    }
    for (container, history) in pod.containers.iter().enumerate() {
        match (&history.current, grace) {
            (None, None) => act(Action::Start { container, attempt: 0, streak: 0 }),
            (None, Some(_)) => {}
            (Some(run), None) => match restart::next(workload.restart, run) {
                Some(next) if next.at <= situation.now => {
                    act(Action::Start { container, attempt: run.attempt + 1, streak: next.streak });
                }
                Some(next) => wake_at = wake_at.into_iter().chain([next.at]).min(),
                None => {}
            },
            (Some(run), Some(grace)) => {
                if run.exit().is_none() && run.stop_sent.is_none_or(|sent| grace < sent) {
                    act(Action::Stop { container, grace });
                }
            }
        }
    }
    decision.wake_by(wake_at);
    // A start takes milliseconds, which is not worth a transaction of its own.
    if assignment.is_some() && !pod.runs().any(|run| run.state == RunState::Starting) {
        decision.statuses.insert(key.clone(), status::active(pod, grace.is_some()));
    }
}

fn admit_newcomers(situation: &Situation, mut free: Room, mut claimed: Claims, decision: &mut Decision) {
    let is_new = |(key, assignment): &(&PodKey, &Assignment)| {
        assignment.reported != Reported::Finished && !situation.local.contains_key(key)
    };
    let mut newcomers: Vec<_> = situation.assigned.iter().filter(is_new).collect();
    newcomers.sort_by_key(|(_, assignment)| assignment.order);
    for (key, Assignment { workload, reported, stop, .. }) in newcomers {
        let status = if *reported == Reported::Started {
            status::abandoned(workload, Cause::RecordLost)
        } else if stop.is_some() {
            status::abandoned(workload, Cause::Stopped)
        } else if situation.shutting_down {
            status::abandoned(workload, Cause::Shutdown)
        } else if let Some(blocker) = &workload.blocker {
            status::waiting(workload, &blocker.reason, &blocker.message)
        } else if let Some(resource) = free.lacks(&workload.requests) {
            let message = format!("the node is short of {resource} until other pods have ended");
            status::waiting(workload, "WaitingForRoom", &message)
        } else if let Some(thing) = claimed.clash(&workload.claims) {
            status::waiting(workload, "WaitingForRoom", &format!("{thing} is in use until another pod has ended"))
        } else {
            free.take(&workload.requests);
            claimed.add(&workload.claims);
            decision.actions.push((key.clone(), Action::Admit));
            continue;
        };
        decision.statuses.insert(key.clone(), status);
    }
}
