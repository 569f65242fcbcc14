//! Omega's built-in controllers, one to a file. They use nothing but the public API of `omega-client`.

mod collector;
mod deployment;
mod fake_node;
mod job;
mod workload;

use omega_client::Controller;

/// All of them: Job, Deployment, the fake nodes, and the collector of what has lost its owner or node.
pub fn all() -> Vec<Box<dyn Controller>> {
    vec![
        Box::new(job::Job),
        Box::new(deployment::Deployment),
        Box::new(fake_node::FakeNode),
        Box::new(collector::Collector),
    ]
}
