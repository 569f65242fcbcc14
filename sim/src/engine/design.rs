//! The schedulers of a run, and how they share the cell.

use std::time::Duration;

use serde::Deserialize;

use crate::simulator::Policy;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Architecture {
    /// Each scheduler plans on a copy of the whole cell.
    #[default]
    Shared,
    /// Each scheduler plans on a copy of the cell, but uses only its own nodes.
    Partitions,
    /// One thread and one queue, with the slowest scheduler's policy and times for every job.
    SinglePath,
    /// One thread and one queue, with each job's own scheduler.
    MultiPath,
    /// An allocator locks what is free, and offers it to one scheduler at a time.
    Offers,
}

impl Architecture {
    pub fn is_parallel(self) -> bool {
        matches!(self, Architecture::Shared | Architecture::Partitions)
    }
}

/// When two decisions conflict: `Fine` only if a pod no longer fits, and `Coarse` whenever its node has changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Conflicts {
    #[default]
    Fine,
    Coarse,
}

/// Whether a job's placements commit one by one, or all together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Commits {
    #[default]
    Incremental,
    Gang,
}

/// How a scheduler takes its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Queueing {
    /// The scheduler plans in rounds, with the runtime of a live cell.
    Rounds,
    /// The scheduler takes one job at a time. A job that is not fully placed goes to the back of the queue.
    Jobs,
    /// The scheduler takes one job at a time, and no job overtakes another.
    Strict,
}

pub struct SchedulerConfig {
    pub name: String,
    pub policy: Policy,
    pub queueing: Queueing,
    pub instances: usize,
    pub per_job: Duration,
    pub per_pod: Duration,
    /// The scheduler's weight when nodes are partitioned.
    pub share: f64,
}

impl SchedulerConfig {
    /// Returns a scheduler that decides about as fast as the shipped ones do.
    pub fn new(name: &str, policy: Policy) -> SchedulerConfig {
        let (per_job, per_pod) = (Duration::ZERO, Duration::from_micros(10));
        SchedulerConfig {
            name: name.into(),
            policy,
            queueing: Queueing::Rounds,
            instances: 1,
            per_job,
            per_pod,
            share: 1.0,
        }
    }
}

/// The scheduling architecture of a run, with its schedulers and timings.
pub struct Design {
    pub architecture: Architecture,
    pub conflicts: Conflicts,
    pub commits: Commits,
    pub commit_latency: Duration,
    pub schedulers: Vec<SchedulerConfig>,
    pub retry_after: Duration,
    pub max_attempts: u64,
    pub max_attempts_without_a_pod: u64,
    pub offer_interval: Duration,
    pub offer_latency: Duration,
    pub min_offer_millicores: u64,
}

impl Default for Design {
    fn default() -> Design {
        Design {
            architecture: Architecture::default(),
            conflicts: Conflicts::default(),
            commits: Commits::default(),
            commit_latency: Duration::from_millis(1),
            schedulers: Vec::new(),
            retry_after: Duration::from_secs(1),
            max_attempts: u64::MAX,
            max_attempts_without_a_pod: u64::MAX,
            offer_interval: Duration::from_secs(1),
            offer_latency: Duration::from_millis(1),
            min_offer_millicores: 0,
        }
    }
}
