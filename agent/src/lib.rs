//! The node agent: it registers a machine with a cell, and runs the pods that are placed there.
//!
//! `decide` compares what is assigned with what runs, and is pure. `machine` carries out its actions, and `session`
//! talks to the store. `network` gives pods addresses, and `services` leads traffic and names to them.
//! Each run of a container belongs to a `supervisor` process, which needs neither the agent nor the store.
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
mod gpus;
mod health;
mod leaving;
mod logs;
mod machine;
mod message;
mod network;
mod node;
mod oom_score;
mod options;
mod pod;
mod process;
mod resource_amounts;
mod run_folder;
mod services;
mod session;
mod signals;
mod spawn;
mod supervisor;
#[cfg(test)]
mod tests;
mod time;
mod tool;
mod workload;

pub use error::AgentError;
pub use options::{AgentOptions, LEASE_TERM, PodNetwork};
pub use services::serve_names;
pub use session::{remove_network, run};
pub use supervisor::supervise;
