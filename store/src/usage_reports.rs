//! Keeps the latest usage report of each node.
//!
//! The reports are neither replicated nor stored: a new leader has them all again after one round of renewals.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use omega_cell::{CellState, Name, Uid};
use omega_wire::proto::{NodeUsage, UsageReply};

use crate::access::Grant;

/// A report is kept for the term of a node's lease.
const MAX_AGE: Duration = Duration::from_secs(10);
const MAX_CONTAINER_NAME_BYTES: usize = 253;

#[derive(Default)]
pub struct UsageReports(HashMap<Name, (Instant, NodeUsage)>);

impl UsageReports {
    /// Records a node's report, without any containers of pods that are not on that node.
    pub fn record_report(&mut self, cell: &CellState, node: &str, mut usage: NodeUsage, now: Instant) {
        let is_there =
            |pod: u64| cell.object(Uid(pod)).and_then(|it| it.placement()).is_some_and(|it| it.node_name == node);
        usage.containers.retain(|it| it.name.len() <= MAX_CONTAINER_NAME_BYTES && is_there(it.pod));
        usage.containers.shrink_to_fit();
        self.0.insert(node.into(), (now, usage));
    }

    pub fn forget_old(&mut self, now: Instant) {
        self.0.retain(|_, (heard, _)| now.duration_since(*heard) <= MAX_AGE);
    }

    pub fn nodes(&self) -> Vec<Name> {
        self.0.keys().cloned().collect()
    }

    pub fn shown_to(&self, grant: &Grant, cell: &CellState, node: &str) -> Option<UsageReply> {
        let mut usage = self.0.get(node)?.1.clone();
        usage.containers.retain(|it| cell.object(Uid(it.pod)).is_some_and(|pod| grant.sees_key(pod.key())));
        Some(UsageReply { node: node.into(), usage: Some(usage) })
    }
}

#[test]
fn a_silent_node_is_forgotten() {
    let (mut samples, cell, start) = (UsageReports::default(), CellState::default(), Instant::now());
    samples.record_report(&cell, "silent", NodeUsage::default(), start);
    samples.record_report(&cell, "heard", NodeUsage::default(), start + MAX_AGE);
    samples.forget_old(start + 2 * MAX_AGE);
    assert_eq!(samples.nodes(), ["heard"]);
}
