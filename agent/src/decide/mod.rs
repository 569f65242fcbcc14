//! Compares what is assigned with what is on the machine, and says what to do and what to report.
//!
//! Invariants: the result depends on the arguments alone. A pod is reported finished only when it has no process. It
//! holds its resources until then, although the store freed them when the pod was told to stop.

mod eviction;
mod free_resources;
mod restart;
mod room;
mod status;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

pub use eviction::{Shortage, victim};
use omega_api::model::ContainerRole;
pub use restart::back_off;
use room::Room;
use serde_json::Value;
use status::Cause;
pub use status::is_pressure_eviction;

use crate::pod::{Assignment, Ending, LocalPod, PodKey, Reported, Run, RunState};
use crate::resource_amounts::ResourceAmounts;
use crate::time::Time;

/// The longest grace period for a pod that the store no longer knows, or counts as finished, since its replacement may
/// be running already. It also applies to a pod that the agent evicts, since the node cannot wait.
const FORCED_GRACE: Duration = Duration::from_secs(2);
/// A process that outlives its kill by this long, as one stuck in the kernel can, is reported. Its pod keeps its
/// resources, and the pods that wait for those give up.
const UNKILLABLE_AFTER: Duration = Duration::from_secs(60);
/// Finished pods keep their logs until they are deleted, or until this many have started after them.
const MAX_FINISHED_PODS_KEPT: usize = 1000;
/// An evicted pod leaves the cell as soon as it has stopped, before anybody could have read its logs.
const EVICTED_LOGS_KEPT_FOR: Duration = Duration::from_secs(3600);

pub type Assignments = BTreeMap<PodKey, Assignment>;

/// Everything that [`decide`] goes by.
pub struct Situation<'a> {
    pub assigned: &'a Assignments,
    pub local: &'a BTreeMap<PodKey, LocalPod>,
    pub allocatable: &'a ResourceAmounts,
    pub shortage: Option<Shortage>,
    pub shutting_down: bool,
    pub now: Time,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Admit the pod, which holds its resources from then on.
    Admit,
    Start {
        container: usize,
        attempt: u64,
        streak: u32,
    },
    MarkShutDown,
    End(Ending),
    /// Begin to wait until the pod has left its Services.
    Hold,
    Stop {
        container: usize,
        grace: Duration,
    },
    /// Remove the pod's cgroup and volumes.
    Release,
    /// Remove all but the pod's records and logs, which stay until the given time.
    KeepLogs(Time),
    /// Remove the pod's records and logs.
    Forget,
}

#[derive(Debug, Default)]
pub struct Decision {
    /// What to do to each pod. After carrying these out, decide again.
    pub actions: Vec<(PodKey, Action)>,
    /// The status that each pod should have, whether or not it has it already.
    pub statuses: BTreeMap<PodKey, Value>,
    /// When a back-off or another wait ends.
    pub wake_at: Option<Time>,
    /// The uids of the pods whose processes have outlived their kill.
    pub unkillable: Vec<u64>,
}

impl Decision {
    fn wake_by(&mut self, time: Option<Time>) {
        self.wake_at = self.wake_at.into_iter().chain(time).min();
    }
}

pub fn decide(situation: &Situation) -> Decision {
    let mut decision = Decision::default();
    // `eventual` is the room that there will be when the stopping pods that can be killed have gone.
    let (mut room, mut eventual) = (Room::of(situation.allocatable), Room::of(situation.allocatable));
    let mut kept = Vec::new();
    for (key, pod) in situation.local {
        let reported = situation.assigned.get(key).map(|assignment| assignment.reported);
        if !pod.released {
            let unkillable_at = pod.kill_due.map(|due| due.after(UNKILLABLE_AFTER));
            let is_unkillable = unkillable_at.is_some_and(|time| time <= situation.now);
            if is_unkillable {
                decision.unkillable.push(pod.record.workload.identity.uid);
            } else {
                decision.wake_by(unkillable_at);
            }
            room.take(&pod.record.workload, &pod.unreserved);
            if is_unkillable || situation.assigned.get(key).is_some_and(|assignment| assignment.stop.is_none()) {
                eventual.take(&pod.record.workload, &pod.unreserved);
            }
            advance_pod(situation, key, pod, &mut decision);
            continue;
        }
        match reported {
            None => match pod.record.logs_kept_until {
                None if has_logs_of_an_eviction(pod) => {
                    decision.actions.push((key.clone(), Action::KeepLogs(situation.now.after(EVICTED_LOGS_KEPT_FOR))));
                }
                Some(until) if situation.now < until => {
                    decision.wake_by(Some(until));
                    kept.push((pod.record.admitted_at, key));
                }
                _ => decision.actions.push((key.clone(), Action::Forget)),
            },
            Some(Reported::Finished) => kept.push((pod.record.admitted_at, key)),
            Some(_) => drop(decision.statuses.insert(key.clone(), status::finished(pod))),
        }
    }
    if let Some(excess) = kept.len().checked_sub(MAX_FINISHED_PODS_KEPT) {
        kept.sort();
        decision.actions.extend(kept[..excess].iter().map(|(_, key)| ((*key).clone(), Action::Forget)));
    }
    admit_new_pods(situation, room, eventual, &mut decision);
    // Stops go first: whatever takes a stopping pod's place should not overtake the signal.
    decision.actions.sort_by_key(|(_, action)| matches!(action, Action::Start { .. }));
    decision
}

/// Whether a pod that has left the cell was evicted and has logs. A pod that is evicted for its own fault stays in the
/// cell, so if such a pod has left, it was deleted.
fn has_logs_of_an_eviction(pod: &LocalPod) -> bool {
    (pod.was_evicted || matches!(pod.record.ending, Some(Ending::Evicted(_)))) && pod.runs().next().is_some()
}

/// Adds the next actions, or else the status, of a pod that holds resources.
fn advance_pod(situation: &Situation, key: &PodKey, pod: &LocalPod, decision: &mut Decision) {
    let assignment = situation.assigned.get(key).filter(|assignment| assignment.reported != Reported::Finished);
    let (record, workload) = (&pod.record, &pod.record.workload);
    let is_forced = assignment.is_none() || record.ending.as_ref().is_some_and(Ending::is_eviction);
    let is_ending = record.shut_down || record.ending.is_some() || pod.has_run_to_completion();
    let graces = [
        is_forced.then_some(workload.grace.min(FORCED_GRACE)),
        assignment.and_then(|assignment| assignment.stop).or(is_ending.then_some(workload.grace)),
    ];
    let grace = graces.into_iter().flatten().min();
    let deadline = workload.spec.active_deadline_seconds.map(|it| record.admitted_at.after(Duration::from_secs(it)));

    let actions = match grace {
        Some(_) if !pod.has_processes() => vec![Action::Release],
        Some(grace) => {
            match pod.leaving.held_until(grace, situation.now).filter(|_| !is_forced && pod.kill_due.is_none()) {
                None => stops(pod, grace),
                Some(_) if pod.leaving.held_since.is_none() => vec![Action::Hold],
                until => {
                    decision.wake_by(until);
                    Vec::new()
                }
            }
        }
        None if situation.shutting_down => vec![Action::MarkShutDown],
        None if deadline.is_some_and(|deadline| deadline <= situation.now) => {
            vec![Action::End(Ending::DeadlineExceeded)]
        }
        None => {
            decision.wake_by(deadline);
            starts(pod, situation.now, decision)
        }
    };
    // A start takes milliseconds, which is not worth a transaction of its own.
    if actions.is_empty() && assignment.is_some() && !pod.runs().any(|run| run.state == RunState::Starting) {
        decision.statuses.insert(key.clone(), status::active(pod, grace.is_some()));
    }
    decision.actions.extend(actions.into_iter().map(|action| (key.clone(), action)));
}

/// Returns the stops that are due. Sidecars stop after all other containers, in reverse order.
fn stops(pod: &LocalPod, grace: Duration) -> Vec<Action> {
    let running = pod.members().enumerate().filter(|(_, (_, history))| history.has_processes());
    let (mut sidecars, others): (Vec<_>, Vec<_>) = running.partition(|(_, (it, _))| it.role == ContainerRole::Sidecar);
    let due = if others.is_empty() { Vec::from_iter(sidecars.pop()) } else { others };
    let needs_stop_request = |run: &Run| run.stop_sent.is_none_or(|sent| grace < sent);
    let to_stop = due.into_iter().filter(|(_, (_, history))| history.current.as_ref().is_some_and(needs_stop_request));
    to_stop.map(|(container, _)| Action::Stop { container, grace }).collect()
}

fn starts(pod: &LocalPod, now: Time, decision: &mut Decision) -> Vec<Action> {
    let mut actions = Vec::new();
    let unblocked = pod.members().enumerate().take(pod.gate().map_or(usize::MAX, |gate| gate + 1));
    for (container, (spec, history)) in unblocked.filter(|(_, (_, history))| !history.is_fetching) {
        let next = match &history.current {
            None => Some((now, 0, 0)),
            Some(run) if spec.role != ContainerRole::Main && pod.ran_before_reboot(container) => {
                run.exit().map(|_| (now, run.attempt + 1, 0))
            }
            Some(run) => restart::next(spec.restart, run).map(|next| (next.at, run.attempt + 1, next.streak)),
        };
        let Some((due, attempt, streak)) = next else { continue };
        match history.backoff.as_ref().map_or(Some(due), |backoff| backoff.retry_at) {
            // No back-off is that long, so such a time is from before the clock was set back.
            Some(time) if time <= now || time.since(now) > 2 * restart::MAX_BACK_OFF => {
                actions.push(Action::Start { container, attempt, streak });
            }
            time => decision.wake_by(time),
        }
    }
    actions
}

fn admit_new_pods(situation: &Situation, mut room: Room, mut eventual: Room, decision: &mut Decision) {
    let is_new = |(key, assignment): &(&PodKey, &Assignment)| {
        assignment.reported != Reported::Finished && !situation.local.contains_key(key)
    };
    let mut new_pods: Vec<_> = situation.assigned.iter().filter(is_new).collect();
    new_pods.sort_by_key(|(_, assignment)| assignment.order);
    // Overcommit pods are evicted first for memory, so while there are any, they may be the cause of the shortage.
    let has_borrowers = situation.local.values().any(|pod| !pod.released && pod.record.workload.identity.borrows);
    for (key, Assignment { workload, reported, stop, .. }) in new_pods {
        let is_spared =
            |shortage: &Shortage| *shortage == Shortage::Memory && has_borrowers && !workload.identity.borrows;
        let status = if *reported == Reported::Started {
            status::abandoned(workload, Cause::RecordLost)
        } else if stop.is_some() {
            status::abandoned(workload, Cause::Stopped)
        } else if situation.shutting_down {
            status::abandoned(workload, Cause::Shutdown)
        } else if let Some(waiting_reason) = &workload.waiting_reason {
            status::waiting(workload, &waiting_reason.reason, &waiting_reason.message)
        } else if let Some(shortage) = situation.shortage.filter(|it| !is_spared(it)) {
            status::waiting(workload, "WaitingForRoom", &format!("the node is short of {}", shortage.resource()))
        } else if !decision.unkillable.is_empty() && eventual.obstacle(workload).is_some() {
            status::abandoned(workload, Cause::RoomNotFreed)
        } else if let Some(obstacle) = room.obstacle(workload) {
            status::waiting(workload, "WaitingForRoom", &obstacle)
        } else {
            room.take(workload, &ResourceAmounts::default());
            eventual.take(workload, &ResourceAmounts::default());
            decision.actions.push((key.clone(), Action::Admit));
            continue;
        };
        decision.statuses.insert(key.clone(), status);
    }
}
