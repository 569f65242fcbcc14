//! Omega's built-in controllers. They use nothing but the public API of `omega-client`.

mod allocation;
mod autoscaling;
mod claims;
mod collector;
mod cron_job;
mod daemon_set;
mod deployment;
mod failure;
mod fake_node;
mod finished_pods;
mod gang_repair;
mod job;
mod lending;
mod maintenance;
mod namespace;
mod node_loss;
mod pod_group;
mod pressure;
mod queues;
mod replica_set;
mod revisions;
mod roster;
mod selectors;
mod service;
mod shrink;
mod stateful_set;
mod stranded;
mod subnet;
mod taints;
mod usage_record;
mod volume_claims;
mod workload;

use omega_api::kinds::{REPLICA_SET, REPLICATION_CONTROLLER};
use omega_core::Controller;

/// Returns all the built-in controllers.
pub fn all() -> Vec<Box<dyn Controller>> {
    vec![
        Box::new(job::Job::default()),
        Box::new(cron_job::CronJob),
        Box::new(deployment::Deployment::new()),
        Box::new(replica_set::ReplicaSet::new(REPLICA_SET, "replicaset-controller")),
        Box::new(replica_set::ReplicaSet::new(REPLICATION_CONTROLLER, "replication-controller")),
        Box::new(stateful_set::StatefulSet::new()),
        Box::new(daemon_set::DaemonSet::new()),
        Box::new(autoscaling::HorizontalAutoscaler::default()),
        Box::new(autoscaling::Recommender::default()),
        Box::new(autoscaling::VerticalAutoscaler::default()),
        Box::new(fake_node::FakeNode),
        Box::new(lending::Lending::default()),
        Box::new(subnet::Subnet::default()),
        Box::new(service::Service::default()),
        Box::new(node_loss::NodeLoss::default()),
        Box::new(pressure::Pressure),
        Box::new(taints::Taints::default()),
        Box::new(maintenance::Maintenance),
        Box::new(pod_group::PodGroup::default()),
        Box::new(queues::Queues),
        Box::new(usage_record::UsageRecord),
        Box::new(collector::Collector),
        Box::new(finished_pods::FinishedPods::default()),
        Box::new(namespace::Namespace::default()),
    ]
}
