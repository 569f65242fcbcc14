//! Lends the resources that pods leave unused to overcommit pods, and takes them back.
//!
//! Invariant: taking back never waits for the store.

use omega_api::reservation::Lender;
use omega_core::usage::NodeUsage;
use omega_core::{CellState, Group, Object, StopReason, Timestamp};

use super::assigned::Assigned;
use crate::machine::Machine;
use crate::pod::Ending;
use crate::time::Time;

/// At first a new agent knows neither which containers run nor what they use, and would evict every overcommit pod.
const READINGS_SKIPPED: u8 = 2;

#[derive(Default)]
pub struct Lending {
    lender: Lender,
    skipped: u8,
    due: Vec<Group>,
}

impl Lending {
    /// Acts on one reading of usage, and returns whether there may be something new to decide or to report.
    pub fn review(
        &mut self,
        cell: &CellState,
        node: &str,
        usage: &NodeUsage,
        machine: &mut Machine,
        assigned: &Assigned,
    ) -> bool {
        if self.skipped < READINGS_SKIPPED {
            self.skipped += 1;
            return false;
        }
        let Some((node, object)) = cell.node_named(node).and_then(|node| Some((node, cell.object(node.id())?))) else {
            return false;
        };
        let is_measured = machine.measures_memory();
        let see = |pod: &Object| machine.see(&assigned.key(pod.uid()), is_measured.then_some(usage));
        let review = self.lender.review(cell, node, Timestamp(Time::now().0), see);
        machine.note_reservations(review.reserved.into_iter().map(|(pod, reserved)| (assigned.key(pod), reserved)));

        // What an earlier reading left unsent is out of date.
        let report = |status| Group::new().if_status_unchanged(object).set_status(node.id(), status);
        self.due = Vec::from_iter(review.status.map(report));
        let has_victims = !review.victims.is_empty();
        for (victim, why) in review.victims {
            if !machine.evict(&assigned.key(victim), Ending::Evicted(why)) {
                self.due.push(Group::new().evict(victim, StopReason::Pressure));
            }
        }
        let awaits_admission =
            |pod: &Object| pod.is_active() && pod.borrows() && !machine.has(&assigned.key(pod.uid()));
        has_victims || !self.due.is_empty() || cell.pods_on(node.id()).any(awaits_admission)
    }

    pub fn take_due(&mut self) -> Vec<Group> {
        std::mem::take(&mut self.due)
    }
}
