//! The status of a pod and of its containers, as agents write it.

use std::net::Ipv4Addr;

use omega_cell::Object;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Condition;
use super::read::{read_leniently, read_status};
use crate::text::because;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub container_statuses: Vec<ContainerStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub init_container_statuses: Vec<ContainerStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<String>,
    #[serde(rename = "hostIP", skip_serializing_if = "Option::is_none")]
    pub host_ip: Option<String>,
    #[serde(rename = "hostIPs", skip_serializing_if = "Vec::is_empty")]
    pub host_ips: Vec<IpEntry>,
    #[serde(rename = "podIP", skip_serializing_if = "Option::is_none")]
    pub pod_ip: Option<String>,
    #[serde(rename = "podIPs", skip_serializing_if = "Vec::is_empty")]
    pub pod_ips: Vec<IpEntry>,
}

impl PodStatus {
    pub fn of(pod: &Object) -> PodStatus {
        read_status(pod)
    }

    pub fn from_json(status: &Value) -> PodStatus {
        read_leniently(status)
    }

    /// Returns the statuses of the main containers and then of the init containers.
    pub fn all_containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.container_statuses.iter().chain(&self.init_container_statuses)
    }

    /// Returns the status of the container or init container with this name.
    pub fn container(&self, name: &str) -> Option<&ContainerStatus> {
        self.all_containers().find(|container| container.name == name)
    }

    /// Returns a pod's address. It reads no other field, since a controller asks this of many pods in one pass.
    pub fn address_of(pod: &Object) -> Option<Ipv4Addr> {
        #[derive(Deserialize)]
        struct Address {
            #[serde(rename = "podIP")]
            pod_ip: Ipv4Addr,
        }
        pod.status().parse::<Address>().ok().map(|status| status.pod_ip)
    }

    /// Returns how often a pod's containers have restarted in all. Like [`Self::address_of`], it reads nothing else.
    pub fn restarts_of(pod: &Object) -> u64 {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Containers {
            container_statuses: Vec<Restarts>,
            init_container_statuses: Vec<Restarts>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Restarts {
            restart_count: u64,
        }
        let status: Containers = read_status(pod);
        let containers = status.container_statuses.iter().chain(&status.init_container_statuses);
        containers.map(|container| container.restart_count).fold(0, u64::saturating_add)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct IpEntry {
    pub ip: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub state: ContainerState,
    pub last_state: ContainerState,
    pub restart_count: u64,
    pub ready: bool,
    pub started: bool,
    #[serde(rename = "imageID", skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
}

impl ContainerStatus {
    /// Returns how its present run ended, if it has, and then how the run before that did.
    pub fn terminations(&self) -> impl Iterator<Item = &Terminated> {
        self.state.terminated.iter().chain(&self.last_state.terminated)
    }

    /// Whether its present run has exited with 0.
    pub fn has_succeeded(&self) -> bool {
        self.state.terminated.as_ref().is_some_and(|ended| ended.exit_code == Some(0))
    }
}

/// The state of one run of a container. At most one field is set.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerState {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Waiting>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running: Option<Running>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terminated: Option<Terminated>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Waiting {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl Waiting {
    /// Returns ` (reason: message)`, or as much of that as it has.
    pub fn because(&self) -> String {
        because(self.reason.as_deref().unwrap_or_default(), self.message.as_deref().unwrap_or_default())
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Running {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Terminated {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<String>,
}

impl Terminated {
    /// Returns ` (reason: message)`, or as much of that as it has.
    pub fn because(&self) -> String {
        because(self.reason.as_deref().unwrap_or_default(), self.message.as_deref().unwrap_or_default())
    }
}
