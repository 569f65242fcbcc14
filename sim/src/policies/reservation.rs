//! The reservation of EASY backfilling, on any number of nodes.

use std::time::Duration;

use omega_core::{CellState, Node, Object, Plan, Pod, Resources, Timestamp, Uid};

use super::start;

/// When a running pod is expected to free its room.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum End {
    At(Timestamp),
    /// Pods with no known end are taken to end after all others, the oldest first. So the pods that are backfilled
    /// later cannot postpone the reservation for ever.
    Unknown(Timestamp, Uid),
}

struct Release<'a> {
    end: End,
    node: usize,
    requests: &'a Resources,
}

/// The room that a waiting job will take as soon as enough running pods have ended.
pub struct Reservation {
    start: End,
    /// For each node, the room that will be free at the start and that the job does not need.
    extra: Vec<Resources>,
}

impl Reservation {
    /// Returns the earliest reservation for `needed` of the job's pods, or `None` if no end of a pod would help.
    pub fn earliest(
        cell: &CellState,
        job: &[Pod],
        needed: usize,
        expected_end: impl Fn(&Object) -> Option<Timestamp>,
    ) -> Option<Reservation> {
        if cell.fit(job[0].class()).barrier().is_some() {
            return None;
        }
        let mut releases = Vec::new();
        for (index, node) in cell.nodes().iter().enumerate() {
            for pod in cell.pods_on(node.id()).filter(|pod| pod.is_active() && !pod.borrows()) {
                let unknown = End::Unknown(pod.placement()?.stamp.time(), pod.uid());
                let end = expected_end(pod).map_or(unknown, End::At);
                releases.push(Release { end, node: index, requests: pod.requests() });
            }
        }
        releases.sort_by_key(|release| release.end);
        let at = |start: End| Reservation::at(start, cell, job, needed, &releases);
        at(releases.get(releases.partition_point(|release| at(release.end).is_none()))?.end)
    }

    fn at(start: End, cell: &CellState, job: &[Pod], needed: usize, releases: &[Release]) -> Option<Reservation> {
        let mut extra = Vec::from_iter(cell.nodes().iter().map(|node| node.free().clone()));
        releases.iter().take_while(|it| it.end <= start).for_each(|it| extra[it.node].add(it.requests));
        let mut reserved = 0;
        for alike in job.chunk_by(|a, b| a.class().id() == b.class().id()) {
            let (fit, requests, mut left) = (cell.fit(alike[0].class()), alike[0].requests(), alike.len());
            // Busy nodes are reserved first, which leaves the most room for backfilling now.
            let nodes = |is_free: bool| {
                let nodes = cell.nodes().iter().enumerate();
                nodes.filter(move |(_, node)| requests.fits_in(node.free()) == is_free)
            };
            for (index, node) in nodes(false).chain(nodes(true)) {
                while left > 0 && reserved < needed && requests.fits_in(&extra[index]) && fit.could_ever(node) {
                    extra[index].subtract(requests);
                    (left, reserved) = (left - 1, reserved + 1);
                }
            }
        }
        (reserved == needed).then_some(Reservation { start, extra })
    }

    /// Starts a job that runs for `length`, if it ends before the reservation starts or needs only the extra room.
    pub fn backfill(&mut self, plan: &mut Plan, job: &[Pod], length: Duration) {
        let is_short = matches!(self.start, End::At(start) if length <= start.since(plan.now()));
        let mut taken = Vec::new();
        let has_started = start(plan, job, |plan, pod| {
            let index_of = |node: &Node| plan.cell().index_of(node).expect("a node of this cell");
            let is_extra = |index: &usize| pod.requests().fits_in(&self.extra[*index]);
            let nodes = || plan.feasible(pod).map(index_of);
            // A short job leaves the extra room to the jobs that can use no other.
            let chosen = if is_short { nodes().min_by_key(is_extra) } else { nodes().find(is_extra) };
            let Some(index) = chosen else { return false };
            let is_placed = plan.place(pod, plan.cell().nodes()[index].id()).is_ok();
            if is_placed && !is_short {
                self.extra[index].subtract(pod.requests());
                taken.push((index, pod.requests().clone()));
            }
            is_placed
        });
        if !has_started {
            taken.iter().for_each(|(index, requests)| self.extra[*index].add(requests));
        }
    }
}
