//! The built-in schedulers and their parts, as plain functions for yours to call.
//!
//! [`service`] and [`batch`] are the whole policies, and each takes a score of your own. This is the service scheduler,
//! but with a liking for free memory:
//!
//! ```
//! use omega_client::testing::TestCell;
//! use omega_client::{Plan, Scheduler, policy};
//!
//! struct Roomy;
//!
//! impl Scheduler for Roomy {
//!     fn schedule(&mut self, plan: &mut Plan) {
//!         policy::service(plan, |_cell, _pod, node| node.free().memory as f64);
//!     }
//! }
//!
//! let mut cell = TestCell::new();
//! cell.add_scheduler("roomy", Roomy);
//! cell.add_node("small memory=8Gi").add_node("large memory=64Gi").add_pod("a memory=1Gi").settle();
//! assert_eq!(cell.node_of("a"), Some("large"));
//! ```
//!
//! To choose nodes in another way altogether, take pods in the order of [`fair_shares`], weigh nodes with
//! [`preference`], [`load`] or [`slack`], and leave gangs, preemption and holds to [`admit`].

mod admit;
mod batch;
mod fairness;
mod favourites;
mod mix;
mod pairing;
mod podium;
mod pools;
mod scores;
mod service;
mod stranding;

pub use self::admit::admit;
pub use self::batch::batch;
pub use self::fairness::{WEIGHT_ANNOTATION, fair_shares, namespace_weight};
pub use self::mix::Mix;
pub(crate) use self::scores::prefers_by_neighbours;
pub use self::scores::{load, preference, slack};
pub use self::service::service;
use crate::{CellState, Node};

/// In a cell of up to this many nodes, every decision weighs all that fit.
const SMALL_CELL: usize = 256;

/// Where a node that was borrowed from `cell` stands among its nodes. Positions hold for a whole round.
fn position_of(cell: &CellState, node: &Node) -> usize {
    (std::ptr::from_ref(node).addr() - cell.nodes().as_ptr().addr()) / size_of::<Node>()
}
