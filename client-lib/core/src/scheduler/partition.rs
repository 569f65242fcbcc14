//! Divides the nodes among the instances that schedule, so that rivals with the same packing policy try different
//! nodes.
//!
//! Invariant: a partition is only a preference. Any instance may take any node, and instances that disagree on the
//! division only race.

use std::collections::BTreeMap;

use omega_cell::{CellState, Key, Node, Object, kind, leasing_scheduler};

use super::roster::{active_leases, mix};

/// One running scheduler's part of the nodes, from [`Plan::partition`](crate::Plan::partition). The default is all of them.
///
/// Rivals that each try their own part first seldom want the same node. Any of them may still take any node.
#[derive(Clone, Copy, Debug)]
pub struct NodePartition {
    index: u64,
    count: u64,
}

impl Default for NodePartition {
    fn default() -> NodePartition {
        NodePartition { index: 0, count: 1 }
    }
}

impl NodePartition {
    pub(super) fn of(cell: &CellState, own_lease: &Key) -> NodePartition {
        let mut by_scheduler: BTreeMap<&str, Vec<&Object>> = BTreeMap::new();
        for lease in cell.list(kind::LEASE) {
            if let Some((name, _)) = leasing_scheduler(lease.key()) {
                by_scheduler.entry(name).or_default().push(lease);
            }
        }
        let all = Vec::from_iter(by_scheduler.values().flat_map(|leases| active_leases(leases)));
        let index = cell.get(own_lease).and_then(|own| all.iter().position(|lease| *lease == own.uid()));
        index
            .map_or_else(NodePartition::default, |index| NodePartition { index: index as u64, count: all.len() as u64 })
    }

    /// Whether `node` is in this part.
    #[inline]
    pub fn contains(self, node: &Node) -> bool {
        // Scales the hash instead of dividing it, since this is asked of every node in every round.
        self.count == 1 || ((mix(node.id().0) >> 32) * self.count) >> 32 == self.index
    }
}
