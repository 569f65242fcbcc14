//! The node agent: it registers a machine with a cell, and runs the pods that are placed there.
//!
//! `decide` compares what is assigned with what runs, and is pure. `machine` carries out its actions, and `session`
//! talks to the store. Each run of a container belongs to a `supervisor` process, which needs neither of them.
//!
//! Invariants: a pod runs at most once per uid, and is reported finished only when its last process is gone.

mod cgroup;
mod claims;
mod container;
mod decide;
mod error;
mod exec;
mod files;
mod gauges;
mod health;
mod logs;
mod machine;
mod node;
mod options;
mod pod;
mod process;
mod run_folder;
mod session;
mod supervisor;
#[cfg(test)]
mod tests;
mod time;
mod workload;

pub use error::AgentError;
pub use options::AgentOptions;
pub use session::{LEASE_TERM, run};
pub use supervisor::supervise;
