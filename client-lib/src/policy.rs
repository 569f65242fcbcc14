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
//! [`weighted`] goes by your score alone, and [`Plan::set_victim_cost`](crate::Plan::set_victim_cost) changes whom any of
//! them preempts. To choose nodes in another way altogether, take pods in the order of [`fair_shares`], weigh nodes with
//! [`preference`], [`load`] or [`slack`], and leave gangs, preemption and holds to [`admit`].

#[doc(inline)]
pub use omega_core::policy::{
    QueueStanding, Shares, WEIGHT_ANNOTATION, is_endless, namespace_weight, preference, prefers_by_neighbours,
};
#[doc(inline)]
pub use omega_schedulers::policy::{Mix, admit, batch, fair_shares, gang_domains, load, service, slack, weighted};
