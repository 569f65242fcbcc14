//! Room that is kept for a waiting job, and which other jobs may use it meanwhile.

use std::collections::BTreeMap;

use omega_core::{CellState, Pod, Resources, Timestamp, Uid};

use super::run_times::Prediction;
use super::search::{Assignment, Outlook, Seniority};

/// A job may use kept room only if it has at least this chance of ending in time.
const LEAST_CHANCE: f64 = 0.5;
/// It may be expected to delay the start by this fraction of the time until then. Demanding certainty would leave most
/// of the room idle, since limits are usually far longer than runs.
const TOLERATED_DELAY: f64 = 0.4;
/// The fraction for a start that is overdue, urgent or of a higher priority.
const TOLERATED_DELAY_IF_PRESSING: f64 = 0.04;

pub struct Reservation {
    pub assignment: Assignment,
    pub start: Timestamp,
    /// The time by which other jobs must be gone.
    pub open_until: Timestamp,
    pub is_pressing: bool,
    /// Whether the job counts on preempting.
    pub preempts: bool,
    /// Whether the job is not in this instance's queue, so that only its hold tells of it.
    pub is_foreign: bool,
    /// For each node index, the room that will be left over at the start, which any job may take.
    pub spare: BTreeMap<usize, Resources>,
}

impl Reservation {
    /// Returns the reservation of these nodes, or `None` if the room will never come there.
    pub fn new(outlook: &Outlook, assignment: Assignment) -> Option<Reservation> {
        let (start, profiles) = outlook.start_on(&assignment)?;
        let spare = profiles.into_iter().map(|(node_index, profile)| (node_index, profile.spare_at(start))).collect();
        let preempts = outlook.preempts;
        Some(Reservation {
            assignment,
            start,
            open_until: start,
            is_pressing: false,
            preempts,
            is_foreign: false,
            spare,
        })
    }

    pub fn nodes(&self) -> impl Iterator<Item = usize> {
        self.spare.keys().copied()
    }

    /// Whether the job of `pod` must respect this reservation. This instance's own are made in the order of the queue,
    /// so they bind every job that comes after.
    pub fn binds(&self, pod: &Pod) -> bool {
        let holder = &self.assignment[0].0;
        let is_same_gang = holder.class().gang().is_some() && holder.class().gang() == pod.class().gang();
        !self.is_foreign || (!is_same_gang && Seniority::of(holder) < Seniority::of(pod))
    }

    /// Whether `pod` will probably be gone in time, if it starts now. A pod that never ends has no `prediction`.
    pub fn lends_to(&self, pod: &Pod, prediction: Option<Prediction>, now: Timestamp) -> bool {
        let is_pressing = self.is_pressing || pod.priority().value < self.assignment[0].0.priority().value;
        let tolerated = if is_pressing { TOLERATED_DELAY_IF_PRESSING } else { TOLERATED_DELAY };
        let gap_s = self.open_until.since(now).as_secs_f64();
        prediction.is_some_and(|it| it.chance_within(gap_s) >= LEAST_CHANCE && it.overrun(gap_s) <= tolerated * gap_s)
    }

    /// Returns, for each node, the room that is free now and will be needed at the start.
    pub fn kept_room(&self, cell: &CellState) -> impl Iterator<Item = (Uid, Resources)> {
        self.spare.iter().map(|(node_index, spare)| {
            let node = &cell.nodes()[*node_index];
            let mut kept = node.free().clone();
            kept.subtract(spare);
            (node.id(), kept)
        })
    }

    /// Records that a pod which may still be there at the start was placed on a node.
    pub fn note_placed(&mut self, pod: &Pod, node_index: usize) {
        if let Some(spare) = self.spare.get_mut(&node_index) {
            spare.subtract(pod.requests());
        }
    }
}
