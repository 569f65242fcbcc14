//! The fields of a pod's spec that say how it runs. [`PodScheduling`](super::PodScheduling) has those that say where.
//!
//! Invariant: an agent keeps these structs in its data folder, so no field that they serialize may be renamed.

use std::time::Duration;

use omega_cell::Object;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::read::{read_leniently, read_strictly, spec_json};
use super::{ContainerSpec, Reference, ResourceRequirements, SecurityContext, Volume, defaults};
use crate::hostname::add_hostname;
use crate::network::Protocol;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub init_containers: Vec<ContainerSpec>,
    pub containers: Vec<ContainerSpec>,
    pub restart_policy: RestartPolicy,
    pub termination_grace_period_seconds: Option<u64>,
    pub active_deadline_seconds: Option<u64>,
    /// The requests and limits of all its containers together.
    pub resources: ResourceRequirements,
    pub volumes: Vec<Volume>,
    pub image_pull_secrets: Vec<Reference>,
    pub service_account_name: String,
    /// The older name of `serviceAccountName`.
    pub service_account: String,
    pub automount_service_account_token: Option<bool>,
    pub security_context: SecurityContext,
    pub hostname: String,
    pub subdomain: String,
    #[serde(rename = "setHostnameAsFQDN")]
    pub set_hostname_as_fqdn: bool,
    pub host_network: bool,
    pub dns_policy: DnsPolicy,
    pub dns_config: DnsConfig,
    pub enable_service_links: Option<bool>,
    pub host_aliases: Vec<HostAlias>,
    #[serde(rename = "hostPID")]
    pub host_pid: bool,
    #[serde(rename = "hostIPC")]
    pub host_ipc: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RestartPolicy {
    #[default]
    Always,
    OnFailure,
    Never,
}

/// The part that a container plays in its pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ContainerRole {
    /// The containers after it start once it has succeeded.
    Init,
    /// The containers after it start once it has started, and it is stopped after them.
    Sidecar,
    #[default]
    Main,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DnsPolicy {
    #[default]
    #[serde(alias = "")]
    ClusterFirst,
    ClusterFirstWithHostNet,
    Default,
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DnsConfig {
    pub nameservers: Vec<String>,
    pub searches: Vec<String>,
    pub options: Vec<NamedValue>,
}

/// An option of the resolver, or a header of an HTTP request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NamedValue {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HostAlias {
    pub ip: String,
    pub hostnames: Vec<String>,
}

impl PodSpec {
    /// Reads a pod's spec. A field of the wrong type counts as absent.
    pub fn of(pod: &Object) -> PodSpec {
        let mut spec = spec_json(pod);
        add_hostname(pod, &mut spec);
        PodSpec::from_json(&spec)
    }

    /// Reads the JSON of a spec. A field of the wrong type counts as absent.
    pub fn from_json(spec: &Value) -> PodSpec {
        read_leniently(spec)
    }

    /// Reads the JSON of a spec that is to be run, for which a field of the wrong type is an error.
    pub fn from_json_strictly(spec: &Value) -> Result<PodSpec, String> {
        read_strictly(spec)
    }

    /// Returns every container with its role, in the order in which they start.
    pub fn containers_with_roles(&self) -> impl Iterator<Item = (ContainerRole, &ContainerSpec)> {
        let init = self.init_containers.iter().map(|container| match container.restart_policy {
            Some(RestartPolicy::Always) => (ContainerRole::Sidecar, container),
            _ => (ContainerRole::Init, container),
        });
        init.chain(self.containers.iter().map(|container| (ContainerRole::Main, container)))
    }

    /// Returns the main containers and then the init containers.
    pub fn all_containers(&self) -> impl Iterator<Item = &ContainerSpec> {
        self.containers.iter().chain(&self.init_containers)
    }

    /// Returns the init containers that go on running beside the main ones.
    pub fn sidecars(&self) -> impl Iterator<Item = &ContainerSpec> {
        let sidecars = self.containers_with_roles().filter(|(role, _)| *role == ContainerRole::Sidecar);
        sidecars.map(|(_, container)| container)
    }

    /// Returns the containers that run side by side: the main ones and then the sidecars.
    pub fn long_running_containers(&self) -> impl Iterator<Item = &ContainerSpec> {
        self.containers.iter().chain(self.sidecars())
    }

    /// Returns the name of the container that a command means if it names none.
    pub fn first_container_name(&self) -> &str {
        self.containers.first().map_or("", |container| &container.name)
    }

    /// Returns the policy by which one of its containers restarts. An init container that has succeeded never does.
    pub fn restart_policy_of(&self, role: ContainerRole, container: &ContainerSpec) -> RestartPolicy {
        match container.restart_policy.unwrap_or(self.restart_policy) {
            RestartPolicy::Always if role == ContainerRole::Init => RestartPolicy::OnFailure,
            policy => policy,
        }
    }

    /// Returns the number of the port with this name, on a main container or a sidecar.
    pub fn named_port(&self, name: &str, protocol: Protocol) -> Option<u16> {
        let mut ports = self.long_running_containers().flat_map(|container| &container.ports);
        let port = ports.find(|port| port.name == name && Protocol::named(&port.protocol) == Some(protocol))?;
        Some(port.container_port).filter(|number| *number > 0)
    }

    /// Returns the limit that the pod sets for all its containers together. A limit of zero is no limit.
    pub fn limit(&self, resource: &str) -> Option<u64> {
        self.resources.limit(resource).filter(|limit| *limit > 0)
    }

    pub fn termination_grace_period(&self) -> Duration {
        self.termination_grace_period_seconds.map_or(defaults::TERMINATION_GRACE_PERIOD, Duration::from_secs)
    }

    /// Returns the name of its ServiceAccount.
    pub fn account(&self) -> &str {
        let names = [self.service_account_name.as_str(), self.service_account.as_str()];
        names.into_iter().find(|name| !name.is_empty()).unwrap_or(defaults::SERVICE_ACCOUNT)
    }
}

#[test]
fn an_init_container_that_always_restarts_is_a_sidecar() {
    use ContainerRole::{Init, Main, Sidecar};
    use RestartPolicy::{Always, Never, OnFailure};

    for (of_pod, expected) in [
        ("Always", [(Init, OnFailure), (Sidecar, Always), (Main, Always)]),
        ("OnFailure", [(Init, OnFailure), (Sidecar, Always), (Main, OnFailure)]),
        ("Never", [(Init, Never), (Sidecar, Always), (Main, Never)]),
    ] {
        let init = serde_json::json!([{}, {"restartPolicy": "Always"}]);
        let spec = serde_json::json!({"restartPolicy": of_pod, "initContainers": init, "containers": [{}]});
        let spec = PodSpec::from_json(&spec);
        let found = spec.containers_with_roles().map(|(role, it)| (role, spec.restart_policy_of(role, it)));
        assert_eq!(Vec::from_iter(found), expected);
    }
}
