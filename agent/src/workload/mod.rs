//! What a pod's `spec` asks this machine to run, or why it cannot. Nothing here does I/O.

mod checks;
mod expand;
mod files;
mod inputs;
mod names;
mod network;
mod process;
mod resources;
mod security;
mod storage;
#[cfg(test)]
mod tests;
mod unsupported;

use std::time::Duration;

use omega_api::hostname::add_hostname;
use omega_api::model::{ContainerRole, ContainerSpec, PodSpec, RestartPolicy, defaults};
use omega_core::Object;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::checks::{Check, Checks, Handler};
pub use self::files::{Files, relative_path};
pub use self::inputs::{Objects, PodInputs, Reader};
pub use self::network::{Sandbox, ServiceLinks};
pub use self::process::stop_signal;
pub use self::security::{ALL_CAPABILITIES, Security};
pub use self::storage::{StorageLimit, StoragePart, StorageUse};
use crate::cgroup::Limits;
use crate::claims::{Claims, Gpus};
use crate::message::short;
use crate::resource_amounts::ResourceAmounts;

/// The longest grace period. It is longer than anyone waits, and short enough to add to any clock.
pub const MAX_GRACE: Duration = Duration::from_secs(u32::MAX as u64);
/// Each container costs a supervisor and a part of the pod's status.
const MAX_CONTAINERS: usize = 100;
pub const CONFIG_ERROR: &str = "CreateContainerConfigError";

/// A pod's spec in the form in which the agent runs it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workload {
    pub identity: Identity,
    pub requests: ResourceAmounts,
    pub claims: Claims,
    pub gpus: Option<Gpus>,
    pub grace: Duration,
    /// The pod's spec, without its containers.
    pub spec: PodSpec,
    /// The containers, in the order in which they start.
    pub containers: Vec<Container>,
    /// Why the pod cannot run. If this is set, nothing of the pod runs, and its containers have only their names.
    #[serde(rename = "blocker")]
    pub waiting_reason: Option<WaitingReason>,
}

/// What a pod is and where it is. Only its sandbox changes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Identity {
    pub namespace: String,
    pub name: String,
    pub uid: u64,
    pub priority: i32,
    #[serde(default)]
    pub borrows: bool,
    pub node: String,
    /// The node's address.
    pub address: String,
    #[serde(default, rename = "seat")]
    pub sandbox: Sandbox,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Container {
    pub name: String,
    pub role: ContainerRole,
    pub restart: RestartPolicy,
    pub limits: Limits,
    pub checks: Checks,
    pub spec: ContainerSpec,
}

/// Why something cannot start, as its status says it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WaitingReason {
    pub reason: String,
    pub message: String,
}

impl Workload {
    pub fn of(pod: &Object, address: &str) -> Workload {
        let identity = Identity {
            namespace: pod.key().namespace.to_string(),
            name: pod.name().to_string(),
            uid: pod.uid().0,
            priority: pod.priority().value,
            borrows: pod.borrows(),
            node: pod.placement().map(|placement| placement.node_name.to_string()).unwrap_or_default(),
            address: address.into(),
            sandbox: Sandbox::Host,
        };
        let mut spec = pod.body().to_value()["spec"].take();
        add_hostname(pod, &mut spec);
        let workload = Workload::read(identity, &spec, ResourceAmounts::of(pod.requests().iter()));
        Workload { claims: Claims::of(pod), gpus: Gpus::of(pod), ..workload }
    }

    pub fn read(identity: Identity, spec: &Value, requests: ResourceAmounts) -> Workload {
        let mut workload = Workload {
            identity,
            requests,
            claims: Claims::default(),
            gpus: None,
            grace: defaults::TERMINATION_GRACE_PERIOD,
            spec: PodSpec::default(),
            containers: Vec::new(),
            waiting_reason: unsupported::find(spec),
        };
        if workload.waiting_reason.is_none() {
            workload.waiting_reason =
                workload.fill_in(spec).err().map(|problem| WaitingReason::new(CONFIG_ERROR, problem));
        }
        if workload.containers.is_empty() {
            // The status of a pod that cannot run still names its containers.
            let listed = PodSpec::from_json(spec).containers.into_iter().take(MAX_CONTAINERS);
            workload.containers = listed.map(|it| Container { name: it.name, ..Container::default() }).collect();
        }
        workload
    }

    fn fill_in(&mut self, spec: &Value) -> Result<(), String> {
        let spec = PodSpec::from_json_strictly(spec).map_err(|problem| format!("in spec: {problem}"))?;
        if spec.containers.is_empty() || spec.all_containers().count() > MAX_CONTAINERS {
            return Err(format!("a pod needs between 1 and {MAX_CONTAINERS} containers"));
        }
        let read = |(role, container): (ContainerRole, &ContainerSpec)| {
            Container::read(container.clone(), role, spec.restart_policy_of(role, container), &self.identity)
                .map_err(|problem| format!("container {}: {problem}", container.name))
        };
        self.containers = spec.containers_with_roles().map(read).collect::<Result<_, _>>()?;
        self.grace = spec.termination_grace_period().min(MAX_GRACE);
        self.spec = PodSpec { init_containers: Vec::new(), containers: Vec::new(), ..spec };
        self.apply_pod_limits()?;
        self.storage_limits()?;
        self.check_names()
    }

    /// Returns `namespace/name`, for messages.
    pub fn name(&self) -> String {
        format!("{}/{}", self.identity.namespace, self.identity.name)
    }

    /// Takes an amount for each container, and returns the largest sum over containers that can run at the same time.
    fn peak(&self, amounts: impl IntoIterator<Item = u64>) -> u64 {
        let (mut lasting, mut peak) = (0_u64, 0);
        for (container, amount) in self.containers.iter().zip(amounts) {
            let together = lasting.saturating_add(amount);
            (lasting, peak) =
                (if container.role == ContainerRole::Init { lasting } else { together }, peak.max(together));
        }
        peak
    }

    /// Whether the store is to be asked for a credential.
    pub fn has_account(&self) -> bool {
        self.spec.account() != defaults::SERVICE_ACCOUNT && self.spec.automount_service_account_token != Some(false)
    }
}

impl Container {
    fn read(
        spec: ContainerSpec,
        role: ContainerRole,
        restart: RestartPolicy,
        pod: &Identity,
    ) -> Result<Container, String> {
        if spec.is_host_process() && spec.command.is_empty() {
            return Err("it has neither a command nor an image".into());
        }
        let cpu_limit_millis = spec.resources.stated_limit("cpu")?;
        let limits = Limits {
            cpu_request_millis: spec.resources.stated_request("cpu")?.or(cpu_limit_millis).unwrap_or(0),
            // As in Kubernetes, a limit of zero is no limit.
            cpu_limit_millis: cpu_limit_millis.filter(|millis| *millis > 0),
            memory_bytes: spec.resources.stated_limit("memory")?.filter(|bytes| *bytes > 0),
            processes: None,
        };
        let checks = Checks::of(&spec, &pod.address)?;
        Ok(Container { name: spec.name.clone(), role, restart, limits, checks, spec })
    }

    pub fn has_image(&self) -> bool {
        !self.spec.is_host_process()
    }
}

impl WaitingReason {
    pub fn new(reason: &str, message: impl ToString) -> WaitingReason {
        WaitingReason { reason: reason.into(), message: short(&message.to_string()) }
    }
}
