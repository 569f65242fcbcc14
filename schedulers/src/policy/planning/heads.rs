//! Makes the reservations for the jobs at the head of the queue, and publishes them.
//!
//! Invariant: no two reservations of one instance share a node, so they cannot contradict each other.

use std::collections::BTreeMap;
use std::time::Duration;

use omega_core::collections::{HashMap, HashSet};
use omega_core::{ClassId, Key, Plan, Pod, Timestamp, Uid, Urgency};

use super::rank::Rank;
use super::reservation::Reservation;
use super::run_times::RunTimes;
use super::search::{Assignment, Ends, Outlook};
use super::turns::Job;
use crate::policy::{gang_domains, index_of};

/// A job keeps its nodes for this long without a new search.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
/// It then moves only if that saves this fraction of the wait that is left, since a move rewrites its hold.
const WORTH_MOVING: f64 = 0.1;
/// A search that found nothing is not repeated for at least this long.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// Nor is it repeated for this many rounds for each other such search, so that they stay a small part of the work.
const RETRY_ROUNDS: u64 = 4;
/// Holds are brought up to date at most this often. A job must be at the head twice in a row to get one, so a queue
/// that moves causes no writes.
pub const PUBLISH_INTERVAL: Duration = Duration::from_secs(2);
/// How many jobs' nodes are remembered between two updates of the holds.
const MAX_REMEMBERED: usize = 32;

/// The nodes that were last chosen for a job.
#[derive(Clone, Debug)]
struct Chosen {
    /// The uid of each member and of its node.
    members: Vec<(Uid, Uid)>,
    preempts: bool,
    searched_at: Timestamp,
}

/// A search that found no node.
#[derive(Clone, Copy, Debug)]
struct Failed {
    time: Timestamp,
    retry_round: u64,
    /// Whether nodes were left out because they were reserved for other jobs.
    was_limited: bool,
}

/// The overdue job that stays at the head until it starts.
#[derive(Clone, Copy, Debug)]
struct Pinned {
    job: Uid,
    /// Pods that were placed after this time do not lengthen the gap that other jobs may use. So wrong predictions
    /// cannot put the start off for ever.
    cutoff: Timestamp,
}

/// What is remembered about the heads between rounds.
#[derive(Clone, Debug, Default)]
pub struct Heads {
    chosen: BTreeMap<Uid, Chosen>,
    failed: HashMap<ClassId, Failed>,
    pinned: Option<Pinned>,
    rounds: u64,
    published_at: Option<Timestamp>,
    /// The jobs that had a reservation at that time.
    published_for: Vec<Uid>,
}

/// A job that cannot start now, with what the search for its nodes needs to know.
pub struct Head<'a> {
    pub job: &'a Job<'a>,
    pub pods: &'a [Pod],
    /// The nodes that are reserved for the jobs before it.
    pub excluded: &'a HashSet<usize>,
    /// Whether none of this instance's jobs has a reservation before it.
    pub is_first: bool,
    /// Whether it has waited for twice the patience.
    pub is_long_overdue: bool,
}

fn is_within(interval: Duration, then: Timestamp, now: Timestamp) -> bool {
    (then..then + interval).contains(&now)
}

fn outlook<'a>(plan: &'a Plan, run_times: &'a RunTimes, pods: &'a [Pod], preempts: bool) -> Outlook<'a> {
    Outlook { cell: plan.cell(), now: plan.now(), run_times, pods, ends: Ends::Cautious, preempts }
}

impl Heads {
    pub fn pinned(&self) -> Option<Uid> {
        self.pinned.map(|pinned| pinned.job)
    }

    /// Begins a round. With `tidies`, it forgets the failed searches that may be repeated.
    pub fn begin_round(&mut self, now: Timestamp, tidies: bool) {
        self.rounds += 1;
        if tidies {
            self.failed.retain(|_, it| self.rounds < it.retry_round || is_within(RETRY_INTERVAL, it.time, now));
        }
    }

    /// Whether a search for such a pod has failed lately, on no fewer nodes than it would have now.
    pub fn has_failed(&self, class: ClassId, is_limited: bool) -> bool {
        self.failed.get(&class).is_some_and(|failed| is_limited || !failed.was_limited)
    }

    pub fn reserve(&mut self, plan: &Plan, run_times: &RunTimes, head: &Head) -> Option<Reservation> {
        let (now, id) = (plan.now(), head.job.id);
        let Some(mut reservation) = self.choose(plan, run_times, head) else {
            let retry_round = self.rounds + RETRY_ROUNDS * self.failed.len() as u64;
            let failed = Failed { time: now, retry_round, was_limited: !head.excluded.is_empty() };
            self.failed.extend(head.pods.iter().map(|pod| (pod.class().id(), failed)));
            self.pinned.take_if(|pinned| pinned.job == id);
            return None;
        };
        let is_overdue = head.job.is_pinned || head.job.rank == Rank::Overdue;
        reservation.is_pressing = is_overdue || head.job.queue.urgency() != Urgency::Ordinary;
        if head.is_first && is_overdue {
            let earlier = self.pinned.filter(|pinned| pinned.job == id && head.is_long_overdue);
            let cutoff = earlier.map_or(now, |pinned| pinned.cutoff);
            self.pinned = Some(Pinned { job: id, cutoff });
            let (cell, outlook) = (plan.cell(), outlook(plan, run_times, head.pods, reservation.preempts));
            let in_the_way = reservation.nodes().flat_map(|node_index| cell.pods_on(cell.nodes()[node_index].id()));
            let old =
                in_the_way.filter(|it| it.is_active() && it.placement().is_some_and(|at| at.stamp.time() <= cutoff));
            let last_end = old.filter_map(|pod| outlook.end_of(pod)).max();
            reservation.open_until = reservation.start.min(last_end.unwrap_or(now));
        }
        Some(reservation)
    }

    /// Returns the reservation of the job's earlier nodes, or of better ones.
    fn choose(&mut self, plan: &Plan, run_times: &RunTimes, head: &Head) -> Option<Reservation> {
        let (now, pods) = (plan.now(), head.pods);
        let needed = plan.cell().gang(pods[0].class()).map_or(1, |gang| gang.lacking().max(1));
        let chosen = self.chosen.remove(&head.job.id).or_else(|| held_by(pods));
        let earlier = chosen.as_ref().filter(|chosen| chosen.members.len() == needed).and_then(|chosen| {
            let outlook = outlook(plan, run_times, pods, chosen.preempts);
            let reservation = Reservation::new(&outlook, assignment_of(plan, &chosen.members)?)?;
            let is_free = reservation.nodes().all(|node_index| !head.excluded.contains(&node_index));
            let is_allowed = outlook.is_allowed(&reservation.assignment, reservation.start);
            (is_free && is_allowed && reservation.start > now).then_some(reservation)
        });
        let searched_at = chosen.map(|it| it.searched_at).filter(|time| is_within(SEARCH_INTERVAL, *time, now));
        let reservation = match earlier {
            Some(earlier) if searched_at.is_some() => earlier,
            Some(earlier) => {
                let to_beat = now + earlier.start.since(now).mul_f64(1.0 - WORTH_MOVING);
                search(plan, run_times, head, needed).filter(|found| found.start < to_beat).unwrap_or(earlier)
            }
            None => search(plan, run_times, head, needed)?,
        };
        if self.chosen.len() < MAX_REMEMBERED {
            let members = with_node_ids(plan, &reservation).map(|(pod, node)| (pod.uid(), node)).collect();
            let chosen = Chosen { members, preempts: reservation.preempts, searched_at: searched_at.unwrap_or(now) };
            self.chosen.insert(head.job.id, chosen);
        }
        Some(reservation)
    }

    /// Returns the time to wait for if the holds were brought up to date only just now.
    pub fn next_publication(&self, now: Timestamp) -> Option<Timestamp> {
        self.published_at.filter(|time| is_within(PUBLISH_INTERVAL, *time, now)).map(|time| time + PUBLISH_INTERVAL)
    }

    /// Makes this instance's holds those of `reservations`, each of which comes with its job.
    pub fn publish(&mut self, plan: &mut Plan, run_times: &RunTimes, reservations: &[(&Job, &Reservation)]) {
        let members = reservations.iter().flat_map(|(_, reservation)| &reservation.assignment);
        let members = HashSet::from_iter(members.map(|(pod, _)| pod.uid()));
        let outdated = timed_holders(plan).filter(|pod| plan.queue_of(pod.uid()).is_some());
        for pod in Vec::from_iter(outdated.filter(|pod| !members.contains(&pod.uid()))) {
            plan.release(&pod).expect("a scheduler may release its own pod");
        }
        for (job, reservation) in reservations {
            if job.queue.urgency() != Urgency::BrokenGang && !self.published_for.contains(&job.id) {
                plan.wake_at(plan.now() + PUBLISH_INTERVAL);
                continue;
            }
            let pods = Vec::from_iter(reservation.assignment.iter().map(|(pod, _)| pod.clone()));
            let outlook = outlook(plan, run_times, &pods, reservation.preempts);
            let start_by = |ends| Outlook { ends, ..outlook }.start_on(&reservation.assignment).map(|(time, _)| time);
            let (certain, expected) = (start_by(Ends::Certain), start_by(Ends::Likely).unwrap_or(reservation.start));
            let members = Vec::from_iter(with_node_ids(plan, reservation).map(|(pod, node)| (pod.clone(), node)));
            plan.publish_start(&members, expected, certain);
        }
        self.published_at = Some(plan.now());
        self.published_for = reservations.iter().map(|(job, _)| job.id).collect();
        self.chosen.retain(|job, _| self.published_for.contains(job));
    }
}

fn search(plan: &Plan, run_times: &RunTimes, head: &Head, needed: usize) -> Option<Reservation> {
    let domains = gang_domains(plan, head.pods).unwrap_or_else(|| vec![(0..plan.cell().nodes().len()).collect()]);
    // If the room is there already, something else keeps the job waiting, such as its victims' disruption budgets.
    let with_preemption = |preempts| {
        let outlook = outlook(plan, run_times, head.pods, preempts);
        let (_, assignment) = outlook.search(needed, &domains, head.excluded).filter(|(time, _)| *time > plan.now())?;
        Reservation::new(&outlook, assignment)
    };
    let preempting = plan.cell().outranks_any(&head.pods[0]).then(|| with_preemption(true)).flatten();
    preempting.or_else(|| with_preemption(false))
}

fn with_node_ids<'r>(plan: &Plan, reservation: &'r Reservation) -> impl Iterator<Item = (&'r Pod, Uid)> {
    reservation.assignment.iter().map(|(pod, node_index)| (pod, plan.cell().nodes()[*node_index].id()))
}

fn assignment_of(plan: &Plan, members: &[(Uid, Uid)]) -> Option<Assignment> {
    let cell = plan.cell();
    let find = |(pod, node): &(Uid, Uid)| {
        Some((cell.pod(*pod).filter(|pod| pod.is_waiting())?, index_of(cell, cell.node(*node)?)))
    };
    members.iter().map(find).collect()
}

/// Returns the nodes where these pods hold room, as an instance finds them that has just taken over.
fn held_by(pods: &[Pod]) -> Option<Chosen> {
    let members = Vec::from_iter(pods.iter().filter_map(|pod| Some((pod.uid(), pod.held_node()?))));
    (!members.is_empty()).then_some(Chosen { members, preempts: false, searched_at: Timestamp(0) })
}

/// Returns the pods of this scheduler that have a hold with a start, whichever instance made it.
fn timed_holders(plan: &Plan) -> impl Iterator<Item = Pod> {
    let own = plan.cell().holders().filter(|holder| holder.template().scheduler() == plan.scheduler().as_str());
    own.filter(|holder| holder.hold().is_some_and(|hold| hold.start.is_some()))
        .filter_map(|it| plan.cell().pod(it.uid()))
}

/// Returns the published reservations of the jobs that are not in this instance's queue. The rules leave it to a
/// scheduler to respect its own holds, even those of its other instances.
pub fn foreign_reservations(plan: &Plan, run_times: &RunTimes) -> Vec<Reservation> {
    let mut jobs = BTreeMap::<Key, Vec<Pod>>::new();
    for pod in timed_holders(plan).filter(|pod| plan.queue_of(pod.uid()).is_none()) {
        jobs.entry(pod.class().gang().unwrap_or(pod.key()).clone()).or_default().push(pod);
    }
    let reservation_of = |pods: &Vec<Pod>| {
        let assignment = assignment_of(plan, &held_by(pods)?.members)?;
        let reservation = Reservation::new(&outlook(plan, run_times, pods, true), assignment)?;
        Some(Reservation { is_pressing: true, is_foreign: true, ..reservation })
    };
    jobs.values().filter_map(reservation_of).collect()
}
