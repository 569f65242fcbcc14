//! The policies of `batch` and `service`, and their parts. `omega-client` shows them as its module `policy`.
//!
//! To change one, copy this folder into your own crate and replace `omega_core` with `omega_client`.

mod admit;
mod batch;
mod defragment;
mod fairness;
mod gang;
mod mix;
mod pairing;
mod planning;
mod pools;
mod preferred_nodes;
mod scarcity;
mod scores;
mod service;
mod stranding;
mod top_nodes;
mod weighted;

use omega_core::{CellState, Node, Uid};

pub use self::admit::admit;
pub use self::batch::batch;
pub use self::fairness::fair_shares;
pub use self::gang::gang_domains;
pub use self::mix::Mix;
pub use self::scores::{load, slack};
pub use self::service::service;
pub use self::weighted::weighted;

/// In a cell of up to this many nodes, every decision scores every node that fits.
const SMALL_CELL: usize = 256;
/// How many nodes a decision scores at least, in a plan that is confined to a part of a large cell.
const CONFINED_SAMPLE: usize = 64;

/// Returns the index of a node that was borrowed from `cell`.
fn index_of(cell: &CellState, node: &Node) -> usize {
    cell.index_of(node).expect("a node of this cell")
}

/// Returns the index of the node that a pod is placed on.
fn index_of_pod(cell: &CellState, pod: Uid) -> Option<usize> {
    cell.node(cell.object(pod)?.placement()?.node).map(|node| index_of(cell, node))
}
