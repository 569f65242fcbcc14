//! Omega's two built-in schedulers. They use nothing but what `omega-client` makes public, as yours would.

#![warn(missing_docs)]

pub mod policy;

use clap::ValueEnum;
use omega_core::{Plan, Scheduler};

/// Shares the cell fairly between namespaces, and packs pods so that whole nodes stay free: [`policy::batch`].
#[derive(Default)]
pub struct Batch(policy::Mix);

impl Batch {
    /// See [`Mix::keeping_apart`](policy::Mix::keeping_apart).
    pub fn keeping_apart() -> Batch {
        Batch(policy::Mix::keeping_apart())
    }
}

impl Scheduler for Batch {
    fn schedule(&mut self, plan: &mut Plan) {
        policy::batch(plan, &mut self.0, |_, _, _| 0.0);
    }
}

/// Spreads the replicas of a workload over nodes and zones: [`policy::service`].
#[derive(Default)]
#[non_exhaustive]
pub struct Service;

impl Scheduler for Service {
    fn schedule(&mut self, plan: &mut Plan) {
        policy::service(plan, |_, _, _| 0.0);
    }
}

/// One of the two, as a command line names it.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Policy {
    /// Packs tightly and decides fast
    Batch,
    /// Spreads replicas and weighs more nodes
    Service,
}

impl Policy {
    /// Returns the one with this name.
    pub fn named(name: &str) -> Option<Policy> {
        Policy::value_variants().iter().copied().find(|policy| policy.name() == name)
    }

    /// Returns its name, which is also its `schedulerName`.
    pub fn name(self) -> &'static str {
        match self {
            Policy::Batch => "batch",
            Policy::Service => "service",
        }
    }
}
