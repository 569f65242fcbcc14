//! Asks the nodes to lend unused resources while there is any overcommit pod, and lends for the fake nodes as their
//! agents would.
//!
//! Invariant: in a cell where nobody has borrowed for a while, neither this nor any agent writes about reservations.

use std::collections::HashMap;
use std::time::Duration;

use omega_api::reservation::{Lender, Seen, ask_to_lend};
use omega_api::usage_curve::fake_usage;
use omega_core::{CellState, Controller, Delta, Node, Object, Pass, Resources, StopReason, Timestamp, Uid, kind};
use serde_json::json;

/// Nodes go on lending for this many reclaim delays after the last overcommit pod, since stopping and starting each
/// write every node.
const DELAYS_OF_LINGERING: u32 = 4;
const READINGS_PER_DELAY: u32 = 60;
const MIN_READING_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Lending {
    has_borrowers: bool,
    /// Since when there has been no overcommit pod.
    idle_since: Option<Timestamp>,
    fake_nodes: HashMap<Uid, Lender>,
}

impl Controller for Lending {
    fn name(&self) -> &str {
        "lending"
    }

    fn handles(&self, object: &Object) -> bool {
        object.key().kind == kind::NODE
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let (cell, now) = (pass.cell(), pass.now());
        let Some(node) = cell.node(pass.object().uid()) else { return };
        let delay = cell.reclaim_delay();
        let mut is_wanted = cell.has_borrowers();
        if !is_wanted && node.lends_after().is_some() {
            let idle_since = self.idle_since.map_or(now, |since| since.min(now));
            self.idle_since = Some(idle_since);
            let end = idle_since + delay * DELAYS_OF_LINGERING;
            is_wanted = now < end;
            pass.wake_at(end);
        }
        match ask_to_lend(cell, node, is_wanted.then_some(delay)) {
            Some(status) => pass.set_status(status),
            None if is_wanted && node.is_fake() => self.lend_for_fake_node(pass, node, delay),
            None => drop(self.fake_nodes.remove(&node.id())),
        }
    }

    fn affected_by(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        let (object, has_flipped) = (delta.object(), self.has_borrowers != cell.has_borrowers());
        if has_flipped {
            (self.has_borrowers, self.idle_since) = (cell.has_borrowers(), None);
        }
        if delta.after.is_none() && object.key().kind == kind::NODE {
            self.fake_nodes.remove(&object.uid());
        }
        if has_flipped || object.key().kind == kind::CELL_CONFIG {
            return cell.nodes().iter().map(Node::id).collect();
        }
        let node = object.placement().map(|placement| placement.node);
        node.filter(|node| self.fake_nodes.contains_key(node)).into_iter().collect()
    }
}

impl Lending {
    fn lend_for_fake_node(&mut self, pass: &mut Pass, node: &Node, delay: Duration) {
        let (cell, now, mut has_curves) = (pass.cell(), pass.now(), false);
        let placed_at = |pod: &Object| pod.placement().map_or(now, |placement| placement.stamp.time());
        let see = |pod: &Object| {
            let used = fake_usage(cell, pod, now);
            has_curves |= used.is_some() && !pod.borrows();
            used.map_or(Seen::Unmeasured, |used| Seen::Running { since: placed_at(pod), used })
        };
        let review = self.fake_nodes.entry(node.id()).or_default().review(cell, node, now, see);
        if let Some(status) = review.status {
            pass.set_status(status);
        }
        for (victim, why) in review.victims {
            let status = json!({"phase": "Failed", "reason": "Evicted", "message": why});
            if let Some(pod) = cell.object(victim).filter(|_| pass.evict(victim, StopReason::Pressure)) {
                pass.set_status_of(pod, status);
            }
        }
        if has_curves || node.reclaimed() != Resources::default() {
            pass.wake_at(now + (delay / READINGS_PER_DELAY).max(MIN_READING_INTERVAL));
        }
    }
}
