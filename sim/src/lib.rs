//! Runs Omega's real rules, scheduler runtime and policies on a virtual clock. The same seed gives the same bytes.
//!
//! A [`Simulator`] knows the built-in policies, and yours under any name:
//!
//! ```
//! use omega_client::testing::FirstFit;
//! use omega_sim::{Scenario, Simulator};
//!
//! let scenario = Scenario::parse("inline.yaml", "
//!     nodes: [{count: 10, resources: {cpu: 4}}]
//!     schedulers: [{name: mine}]
//!     workloads: [{synthetic: {jobs: 100, gap: 1s, pods: 2, duration: 30s, requests: {cpu: 1}}}]
//! ", &[])?;
//! let report = Simulator::new().policy("mine", || FirstFit).run(&scenario)?;
//! println!("{report}");
//! assert_eq!(report.cases[0].schedulers["mine"].jobs_placed, 100.0);
//! # Ok::<(), omega_sim::Error>(())
//! ```
//!
//! | To | Call |
//! |---|---|
//! | Get the command line of `omega sim`, with your policies in it | [`Simulator::main`] |
//! | Run a scenario | [`Simulator::run`] |
//! | Measure how a policy packs GPUs | [`Simulator::pack`], [`Simulator::compact`] |
//! | Try a cell's history under other policies | [`Simulator::replay`], [`Simulator::rerun`] |
//!
//! `docs/simulator.md` in the repository describes scenarios and figures.

#![warn(missing_docs)]

mod command;
mod engine;
mod error;
mod objects;
mod packing;
mod policies;
mod replay;
mod report;
mod scenario;
mod settings;
mod simulator;
mod trace;

pub use command::Command;
pub use error::{Error, Result};
pub use packing::{Compaction, Packing, PackingInput};
pub use replay::{Choice, History, Rerun};
use report::Sample;
pub use report::{Case, Figures, JobOutcome, Placement, Plot, Report, Run, TenantFigures, Unplaced};
pub use scenario::Scenario;
pub use simulator::Simulator;

#[cfg(doctest)]
#[doc = include_str!("../../docs/simulator.md")]
struct Manual;
