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
pub mod spec;
mod storage;
#[cfg(test)]
mod tests;
mod unsupported;

use std::time::Duration;

use omega_core::{Object, parse_quantity};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::checks::{Check, Checks, Handler};
pub use self::files::{Files, relative_path};
pub use self::inputs::{Objects, PodInputs, Reader};
pub use self::network::{Sandbox, ServiceLinks};
pub use self::process::stop_signal;
pub use self::security::{ALL_CAPABILITIES, Security};
use self::spec::{ContainerSpec, PodSpec};
pub use self::storage::{StorageLimit, StoragePart, StorageUse};
use crate::cgroup::Limits;
use crate::claims::{Claims, Gpus};
use crate::message::short;
use crate::room::Room;
use crate::run_folder::Exit;

const DEFAULT_GRACE: Duration = Duration::from_secs(30);
/// Longer than anyone waits, and short enough to add to any clock.
pub const MAX_GRACE: Duration = Duration::from_secs(u32::MAX as u64);
/// Each container costs a supervisor and a part of the pod's status.
const MAX_CONTAINERS: usize = 100;
pub const CONFIG_ERROR: &str = "CreateContainerConfigError";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workload {
    pub identity: Identity,
    pub requests: Room,
    pub claims: Claims,
    pub gpus: Option<Gpus>,
    pub grace: Duration,
    /// Without its containers.
    pub spec: PodSpec,
    /// In the order in which they start.
    pub containers: Vec<Container>,
    /// While there is one, nothing of the pod runs, and its containers have only their names.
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
    /// The node's.
    pub address: String,
    #[serde(default, rename = "seat")]
    pub sandbox: Sandbox,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RestartPolicy {
    #[default]
    Always,
    OnFailure,
    Never,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Those after it start once it has succeeded.
    Init,
    /// Those after it start once it has started, and it is stopped after them.
    Sidecar,
    #[default]
    Main,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Container {
    pub name: String,
    pub role: Role,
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
        let workload = Workload::read(identity, &pod.body().to_value()["spec"], Room::of(pod.requests().iter()));
        Workload { claims: Claims::of(pod), gpus: Gpus::of(pod), ..workload }
    }

    pub fn read(identity: Identity, spec: &Value, requests: Room) -> Workload {
        let listed = spec["containers"].as_array().into_iter().flatten().take(MAX_CONTAINERS);
        let named = |container: &Value| Container {
            name: container["name"].as_str().unwrap_or_default().into(),
            ..Container::default()
        };
        let mut workload = Workload {
            identity,
            requests,
            claims: Claims::default(),
            gpus: None,
            grace: DEFAULT_GRACE,
            spec: PodSpec::default(),
            containers: listed.map(named).collect(),
            waiting_reason: unsupported::find(spec),
        };
        if workload.waiting_reason.is_none() {
            workload.waiting_reason =
                workload.fill_in(spec).err().map(|problem| WaitingReason::new(CONFIG_ERROR, problem));
        }
        workload
    }

    fn fill_in(&mut self, spec: &Value) -> Result<(), String> {
        let mut spec = PodSpec::read(spec)?;
        let (first, main) = (std::mem::take(&mut spec.init_containers), std::mem::take(&mut spec.containers));
        if main.is_empty() || first.len() + main.len() > MAX_CONTAINERS {
            return Err(format!("a pod needs between 1 and {MAX_CONTAINERS} containers"));
        }
        let first = first.into_iter().map(|container| match (container.restart_policy, spec.restart_policy) {
            (Some(RestartPolicy::Always), _) => (container, Role::Sidecar, RestartPolicy::Always),
            (None, RestartPolicy::Never) | (Some(RestartPolicy::Never), _) => {
                (container, Role::Init, RestartPolicy::Never)
            }
            _ => (container, Role::Init, RestartPolicy::OnFailure),
        });
        let main = main.into_iter().map(|it| (it.restart_policy.unwrap_or(spec.restart_policy), it));
        let all = first.chain(main.map(|(restart, container)| (container, Role::Main, restart)));
        let read = |(container, role, restart): (ContainerSpec, Role, RestartPolicy)| {
            let name = container.name.clone();
            Container::read(container, role, restart, &self.identity).map_err(|it| format!("container {name}: {it}"))
        };
        self.containers = all.map(read).collect::<Result<_, _>>()?;
        self.grace = spec.termination_grace_period_seconds.map_or(DEFAULT_GRACE, Duration::from_secs).min(MAX_GRACE);
        self.spec = spec;
        self.apply_pod_limits()?;
        self.storage_limits()?;
        self.check_names()
    }

    /// `namespace/name`, for people.
    pub fn name(&self) -> String {
        format!("{}/{}", self.identity.namespace, self.identity.name)
    }

    /// Of an amount for each container, the most that those which can run at once have together.
    fn peak(&self, amounts: impl IntoIterator<Item = u64>) -> u64 {
        let (mut lasting, mut peak) = (0_u64, 0);
        for (container, amount) in self.containers.iter().zip(amounts) {
            let together = lasting.saturating_add(amount);
            (lasting, peak) = (if container.role == Role::Init { lasting } else { together }, peak.max(together));
        }
        peak
    }

    /// Whether the store is to be asked for a credential.
    pub fn has_account(&self) -> bool {
        self.spec.account() != "default" && self.spec.automount_service_account_token != Some(false)
    }
}

impl Container {
    fn read(spec: ContainerSpec, role: Role, restart: RestartPolicy, pod: &Identity) -> Result<Container, String> {
        if spec.image.is_empty() && spec.command.is_empty() {
            return Err("it has neither a command nor an image".into());
        }
        let cpu_limit_millis = spec.amount("limits", "cpu")?;
        let limits = Limits {
            cpu_request_millis: spec.amount("requests", "cpu")?.or(cpu_limit_millis).unwrap_or(0),
            // As in Kubernetes, a limit of zero is no limit.
            cpu_limit_millis: cpu_limit_millis.filter(|millis| *millis > 0),
            memory_bytes: spec.amount("limits", "memory")?.filter(|bytes| *bytes > 0),
            processes: None,
        };
        let checks = Checks::of(&spec, &pod.address)?;
        Ok(Container { name: spec.name.clone(), role, restart, limits, checks, spec })
    }

    pub fn has_image(&self) -> bool {
        !self.spec.image.is_empty()
    }
}

impl ContainerSpec {
    fn amount(&self, section: &str, resource: &str) -> Result<Option<u64>, String> {
        amount(&self.resources, section, resource)
    }
}

/// Reads an amount under `requests` or `limits` in the `resources` of a pod or a container.
fn amount(resources: &Value, section: &str, resource: &str) -> Result<Option<u64>, String> {
    quantity(resource, &resources[section][resource]).map_err(|it| format!("resources.{section}.{resource}: {it}"))
}

fn quantity(resource: &str, written: &Value) -> Result<Option<u64>, String> {
    let text = match written {
        Value::Null => return Ok(None),
        Value::String(text) => text.clone(),
        number => number.to_string(),
    };
    parse_quantity(resource, &text).map(Some).map_err(|error| error.to_string())
}

impl RestartPolicy {
    pub fn restarts(self, exit: &Exit) -> bool {
        match self {
            RestartPolicy::Always => true,
            RestartPolicy::OnFailure => !exit.succeeded(),
            RestartPolicy::Never => false,
        }
    }
}

impl WaitingReason {
    pub fn new(reason: &str, message: impl ToString) -> WaitingReason {
        WaitingReason { reason: reason.into(), message: short(&message.to_string()) }
    }
}
