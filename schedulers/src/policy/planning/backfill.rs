//! Starts the jobs of one round in order, around the room that is kept for those that could not start.
//!
//! Invariant: a job takes room that is reserved for an earlier one only if it will probably be gone in time.

use std::collections::VecDeque;

use omega_core::collections::HashSet;
use omega_core::{CellState, Plan, Pod, Resources};

use super::heads::{Head, foreign_reservations};
use super::reservation::Reservation;
use super::turns::Job;
use super::{Planner, Start, waited_s};
use crate::policy::index_of_pod;

/// How many jobs have a reservation at once, which bounds the room that stands idle.
const MAX_RESERVATIONS: usize = 4;
/// How many jobs a round tries to make a reservation for.
const MAX_SEARCHES: usize = 8;
/// How many shortages a round remembers.
const MAX_SHORTAGES: usize = 64;

/// A set of a round's reservations, with one bit for each.
type ReservationSet = u64;

/// The finding that the cell has room for only so many pods of a size. It spares the search for the jobs that need more.
struct Shortage {
    requests: Resources,
    /// The reservations whose room was left out of the count.
    kept: ReservationSet,
    most_pods: usize,
}

pub struct Backfill<'a, 'p> {
    planner: &'p mut Planner,
    /// The foreign reservations, and then this instance's own with their jobs.
    reservations: Vec<(Option<Job<'a>>, Reservation)>,
    /// The jobs that could not start. Their reservations are made only once a later job could take their room.
    unreserved: VecDeque<Job<'a>>,
    searches: usize,
    shortages: Vec<Shortage>,
    has_deferred: bool,
}

impl<'a, 'p> Backfill<'a, 'p> {
    pub fn new(plan: &Plan, planner: &'p mut Planner) -> Backfill<'a, 'p> {
        let foreign = foreign_reservations(plan, &planner.run_times).into_iter();
        let most_foreign = ReservationSet::BITS as usize - MAX_RESERVATIONS;
        let reservations = foreign.take(most_foreign).map(|reservation| (None, reservation)).collect();
        let (unreserved, shortages) = (VecDeque::new(), Vec::new());
        Backfill { planner, reservations, unreserved, searches: 0, shortages, has_deferred: false }
    }

    pub fn planner(&self) -> &Planner {
        self.planner
    }

    /// Records that a job goes on waiting, so that later jobs leave room for it.
    pub fn keep_room_for(&mut self, job: Job<'a>) {
        self.unreserved.push_back(job);
    }

    /// Starts the job that consists of `pods` if it can, and returns whether it did.
    pub fn try_start(&mut self, plan: &mut Plan, pods: &[Pod], start: &mut impl Start) -> bool {
        let may_make_room = may_make_room(plan, &pods[0]);
        let is_blocked = !may_make_room
            && (self.is_short(plan.cell(), pods, 0) || (!self.unreserved.is_empty() && !self.may_fit(plan, pods)));
        if is_blocked {
            pods.iter().for_each(|pod| plan.set_aside(pod));
            return false;
        }
        self.reserve(plan);
        let kept = self.kept_from(plan, pods);
        let has_started =
            (may_make_room || !self.is_short(plan.cell(), pods, kept)) && self.start(plan, pods, kept, start);
        if has_started {
            self.note_placed(plan.cell(), pods, kept);
        } else if kept == 0 {
            pods.iter().for_each(|pod| plan.set_aside(pod));
        } else {
            self.has_deferred = true;
            pods.iter().for_each(|pod| plan.defer(pod));
        }
        has_started
    }

    fn may_fit(&mut self, plan: &Plan, pods: &[Pod]) -> bool {
        let may_fit = pods.iter().any(|pod| plan.feasible(pod).next().is_some());
        if !may_fit {
            self.note_shortage(plan.cell(), pods, 0);
        }
        may_fit
    }

    /// Returns the reservations whose room these pods may not use.
    fn kept_from(&self, plan: &Plan, pods: &[Pod]) -> ReservationSet {
        let one_of_each = || pods.chunk_by(|a, b| a.class().id() == b.class().id()).map(|alike| &alike[0]);
        let is_kept = |reservation: &Reservation| {
            reservation.binds(&pods[0])
                && !one_of_each().all(|pod| reservation.lends_to(pod, self.planner.predict(pod), plan.now()))
        };
        self.reservations.iter().enumerate().map(|(index, (_, it))| ReservationSet::from(is_kept(it)) << index).sum()
    }

    fn start(&mut self, plan: &mut Plan, pods: &[Pod], kept: ReservationSet, start: &mut impl Start) -> bool {
        let reservations = self.reservations.iter().enumerate().filter(|(index, _)| kept >> index & 1 == 1);
        let room = Vec::from_iter(reservations.flat_map(|(_, (_, reservation))| reservation.kept_room(plan.cell())));
        plan.withholding(&room, |plan| {
            let has_started = start(plan, pods);
            if !has_started && plan.reach().is_whole_cell() {
                self.note_shortage(plan.cell(), pods, kept);
            }
            has_started
        })
    }

    fn note_placed(&mut self, cell: &CellState, pods: &[Pod], kept: ReservationSet) {
        for (_, (_, reservation)) in self.reservations.iter_mut().enumerate().filter(|(it, _)| kept >> it & 1 == 1) {
            for pod in pods {
                if let Some(node_index) = index_of_pod(cell, pod.uid()) {
                    reservation.note_placed(pod, node_index);
                }
            }
        }
    }

    fn note_shortage(&mut self, cell: &CellState, pods: &[Pod], kept: ReservationSet) {
        if self.shortages.len() < MAX_SHORTAGES {
            let requests = pods[0].requests().clone();
            let times_in = |room: &Resources| {
                let times = requests.iter().filter_map(|(resource, asked)| room.get(resource).checked_div(asked));
                times.min().unwrap_or_default() as usize
            };
            let rooms = cell.nodes().iter().map(|node| node.free()).filter(|room| requests.fits_in(room));
            let most_pods = rooms.map(times_in).sum();
            self.shortages.push(Shortage { requests, kept, most_pods });
        }
    }

    fn is_short(&self, cell: &CellState, pods: &[Pod], kept: ReservationSet) -> bool {
        let needed = cell.gang(pods[0].class()).map_or(1, |gang| gang.lacking().max(1));
        let mut shortages = self.shortages.iter().filter(|it| it.most_pods < needed && it.kept & !kept == 0);
        shortages.any(|shortage| pods.iter().all(|pod| shortage.requests.fits_in(pod.requests())))
    }

    fn own(&self) -> impl Iterator<Item = (&Job<'a>, &Reservation)> {
        self.reservations.iter().filter_map(|(job, reservation)| Some((job.as_ref()?, reservation)))
    }

    /// Makes the reservations of the jobs that have not started so far.
    fn reserve(&mut self, plan: &mut Plan) {
        while let Some(job) = self.unreserved.pop_front() {
            let (cell, own) = (plan.cell(), self.own().count());
            let own_nodes = self.own().map(|(_, reservation)| reservation.spare.len()).sum::<usize>();
            if own == MAX_RESERVATIONS || self.searches == MAX_SEARCHES || own_nodes == cell.nodes().len() {
                return self.unreserved.clear();
            }
            let Some(pod) = cell.pod(job.pod) else { continue };
            let is_hopeless = self.planner.heads.has_failed(pod.class().id(), !self.reservations.is_empty());
            let fit = cell.fit(pod.class());
            if is_hopeless || fit.barrier().or_else(|| fit.quota_shortage()).is_some() {
                continue;
            }
            self.searches += 1;
            let pods = plan.job_of(&pod);
            let binding = self.reservations.iter().filter(|(_, reservation)| reservation.binds(&pod));
            let excluded = HashSet::from_iter(binding.flat_map(|(_, reservation)| reservation.nodes()));
            let is_long_overdue = waited_s(plan, &pods[0]) > 2.0 * self.planner.patience.seconds();
            let head = Head { job: &job, pods: &pods, excluded: &excluded, is_first: own == 0, is_long_overdue };
            if let Some(reservation) = self.planner.heads.reserve(plan, &self.planner.run_times, &head) {
                self.reservations.push((Some(job), reservation));
            }
        }
    }

    /// Publishes the reservations if that is due, and asks for the next round that time alone calls for.
    pub fn finish(mut self, plan: &mut Plan) {
        if let Some(time) = self.planner.heads.next_publication(plan.now()) {
            plan.wake_at(time);
        } else {
            self.reserve(plan);
            let own = self.reservations.iter().filter_map(|(job, reservation)| Some((job.as_ref()?, reservation)));
            self.planner.heads.publish(plan, &self.planner.run_times, &Vec::from_iter(own));
        }
        // If a start comes and the room has not, the predictions have changed, and a deferred job may fit the new gap.
        let starts = self.reservations.iter().map(|(_, it)| it.start).filter(|start| *start > plan.now());
        if let Some(start) = starts.min().filter(|_| self.has_deferred) {
            plan.wake_at(start);
        }
    }
}

/// Whether `pod` might start although no node has the room free: by borrowing, by preempting, or by moving other pods.
fn may_make_room(plan: &Plan, pod: &Pod) -> bool {
    let cell = plan.cell();
    pod.class().borrows() || cell.outranks_any(pod) || cell.movable_pods(plan.scheduler()).next().is_some()
}
