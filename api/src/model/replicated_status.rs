//! The statuses of the workloads that keep pods running.

use omega_cell::{Object, Timestamp};
use serde::{Deserialize, Serialize};

use super::read::read_status;
use super::{Condition, ReplicatedSpec};
use crate::kinds::{DAEMON_SET, DEPLOYMENT, REPLICA_SET, REPLICATION_CONTROLLER, STATEFUL_SET};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeploymentStatus {
    pub observed_generation: u64,
    /// The `spec.replicas` that the ReplicaSets were last sized for.
    pub desired_replicas: u64,
    /// The name of the ReplicaSet of the present template.
    pub update_revision: String,
    pub replicas: u64,
    pub updated_replicas: u64,
    pub ready_replicas: u64,
    pub available_replicas: u64,
    pub unavailable_replicas: u64,
    pub terminating_replicas: u64,
    pub conditions: Vec<Condition>,
}

impl DeploymentStatus {
    pub fn of(deployment: &Object) -> DeploymentStatus {
        read_status(deployment)
    }

    /// Returns how many of its pods have an earlier template.
    pub fn outdated_replicas(&self) -> u64 {
        self.replicas.saturating_sub(self.updated_replicas)
    }
}

/// The status of a ReplicaSet or a ReplicationController.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicaSetStatus {
    pub observed_generation: u64,
    pub replicas: u64,
    pub ready_replicas: u64,
    pub available_replicas: u64,
    pub terminating_replicas: u64,
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_streak: Option<FailureStreak>,
}

impl ReplicaSetStatus {
    pub fn of(set: &Object) -> ReplicaSetStatus {
        read_status(set)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatefulSetStatus {
    pub observed_generation: u64,
    pub replicas: u64,
    pub ready_replicas: u64,
    pub available_replicas: u64,
    pub current_replicas: u64,
    pub updated_replicas: u64,
    /// The hash of the last template that was rolled out in full.
    pub current_revision: Option<String>,
    /// The hash of the present template.
    pub update_revision: String,
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_streak: Option<FailureStreak>,
}

impl StatefulSetStatus {
    pub fn of(set: &Object) -> StatefulSetStatus {
        read_status(set)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DaemonSetStatus {
    pub observed_generation: u64,
    pub desired_number_scheduled: u64,
    pub current_number_scheduled: u64,
    pub updated_number_scheduled: u64,
    pub number_ready: u64,
    pub number_available: u64,
    pub number_unavailable: u64,
    pub number_misscheduled: u64,
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_streak: Option<FailureStreak>,
}

impl DaemonSetStatus {
    pub fn of(set: &Object) -> DaemonSetStatus {
        read_status(set)
    }
}

/// How many times in a row a workload has replaced failed pods. If several of its pods fail, that counts once, until a
/// replacement fails too.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FailureStreak {
    pub failures: u32,
    /// The revision at which `failures` last rose. Only the failure of a pod created after it raises `failures` again.
    pub revision: u64,
    /// The time at which `failures` last rose.
    pub unix_ms: Timestamp,
}

/// The counts of a workload that keeps pods running, whatever its kind calls them.
pub struct Replicas {
    pub desired: u64,
    pub current: u64,
    pub updated: u64,
    pub ready: u64,
    pub available: u64,
}

impl Replicas {
    /// Returns the replica counts, or `None` for a kind that has none.
    pub fn of(workload: &Object) -> Option<Replicas> {
        let desired = || ReplicatedSpec::of(workload).replicas();
        Some(match workload.key().kind.as_str() {
            DAEMON_SET => {
                let status = DaemonSetStatus::of(workload);
                Replicas {
                    desired: status.desired_number_scheduled,
                    current: status.current_number_scheduled,
                    updated: status.updated_number_scheduled,
                    ready: status.number_ready,
                    available: status.number_available,
                }
            }
            DEPLOYMENT => {
                let status = DeploymentStatus::of(workload);
                Replicas {
                    desired: desired(),
                    current: status.replicas,
                    updated: status.updated_replicas,
                    ready: status.ready_replicas,
                    available: status.available_replicas,
                }
            }
            STATEFUL_SET => {
                let status = StatefulSetStatus::of(workload);
                Replicas {
                    desired: desired(),
                    current: status.replicas,
                    updated: status.updated_replicas,
                    ready: status.ready_replicas,
                    available: status.available_replicas,
                }
            }
            REPLICA_SET | REPLICATION_CONTROLLER => {
                let status = ReplicaSetStatus::of(workload);
                Replicas {
                    desired: desired(),
                    current: status.replicas,
                    updated: status.replicas,
                    ready: status.ready_replicas,
                    available: status.available_replicas,
                }
            }
            _ => return None,
        })
    }
}
