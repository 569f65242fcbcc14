//! What a pod's `spec` asks this machine to run, or why it cannot.

mod expand;
mod unsupported;

use std::path::{Path, PathBuf};
use std::time::Duration;

use omega_client::{Object, parse_quantity};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cgroup::Limits;
use crate::claims::{Claims, device_variables};
use crate::pod::Room;
use crate::run_folder::{Exit, HostProcess, Launch};
use expand::{Expander, MAX_EXPANDED_BYTES};

const DEFAULT_GRACE: Duration = Duration::from_secs(30);
/// Longer than anyone waits, and short enough to add to any clock.
pub const MAX_GRACE: Duration = Duration::from_secs(u32::MAX as u64);
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Each container costs a supervisor and a part of the pod's status.
const MAX_CONTAINERS: usize = 100;
/// A message quotes the user's text, and is repeated for each container in a status that must stay small.
const MAX_MESSAGE_CHARS: usize = 512;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workload {
    /// `namespace/name`, for people.
    pub name: String,
    pub requests: Room,
    pub claims: Claims,
    pub restart: RestartPolicy,
    pub grace: Duration,
    pub containers: Vec<Container>,
    /// While there is one, nothing of the pod runs, and its containers have only their names.
    pub blocker: Option<Blocker>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RestartPolicy {
    #[default]
    Always,
    OnFailure,
    Never,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Container {
    pub name: String,
    pub process: HostProcess,
    pub limits: Limits,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blocker {
    pub reason: String,
    pub message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodSpec {
    containers: Vec<ContainerSpec>,
    hostname: Option<String>,
    restart_policy: Option<RestartPolicy>,
    termination_grace_period_seconds: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContainerSpec {
    name: String,
    command: Option<Vec<String>>,
    args: Option<Vec<String>>,
    env: Option<Vec<Variable>>,
    working_dir: Option<PathBuf>,
    #[serde(default)]
    resources: Value,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    value: Option<String>,
}

impl Workload {
    pub fn of(pod: &Object) -> Workload {
        let requests = Room::of(pod.requests().iter());
        let mut workload = Workload::read(&pod.key().namespace, pod.name(), &pod.body().to_value()["spec"], requests);
        workload.claims = Claims::of(pod);
        for container in &mut workload.containers {
            // Of two variables with one name the later wins, so the pod's own may replace these.
            container.process.env.splice(..0, device_variables(pod));
        }
        workload
    }

    pub fn read(namespace: &str, name: &str, spec: &Value, requests: Room) -> Workload {
        let listed = spec["containers"].as_array().into_iter().flatten().take(MAX_CONTAINERS);
        let named = |container: &Value| Container {
            name: container["name"].as_str().unwrap_or_default().into(),
            ..Container::default()
        };
        let mut workload = Workload {
            name: format!("{namespace}/{name}"),
            requests,
            claims: Claims::default(),
            restart: RestartPolicy::default(),
            grace: DEFAULT_GRACE,
            containers: listed.map(named).collect(),
            blocker: unsupported::find(spec),
        };
        if workload.blocker.is_none() {
            let outcome = workload.fill_in(name, spec);
            workload.blocker = outcome.err().map(|problem| Blocker::new("CreateContainerConfigError", &problem));
        }
        workload
    }

    fn fill_in(&mut self, pod_name: &str, spec: &Value) -> Result<(), String> {
        let spec: PodSpec = serde_path_to_error::deserialize(spec).map_err(|error| format!("in spec: {error}"))?;
        if !(1..=MAX_CONTAINERS).contains(&spec.containers.len()) {
            return Err(format!("a pod needs between 1 and {MAX_CONTAINERS} containers"));
        }
        self.restart = spec.restart_policy.unwrap_or_default();
        self.grace = spec.termination_grace_period_seconds.map_or(DEFAULT_GRACE, Duration::from_secs).min(MAX_GRACE);
        let hostname = spec.hostname.as_deref().unwrap_or(pod_name);
        let read = |container: &ContainerSpec| {
            container.read(hostname).map_err(|problem| format!("container {}: {problem}", container.name))
        };
        self.containers = spec.containers.iter().map(read).collect::<Result<_, _>>()?;
        Ok(())
    }
}

impl ContainerSpec {
    fn read(&self, hostname: &str) -> Result<Container, String> {
        let command = self.command.as_ref().filter(|command| !command.is_empty());
        let command = command.ok_or("it has neither a command nor an image")?;
        let too_long = || format!("its command and environment expand to more than {MAX_EXPANDED_BYTES} bytes");
        let mut expander = Expander::new();
        for Variable { name, value } in self.env.iter().flatten() {
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err(format!("{name:?} cannot name an environment variable"));
            }
            let value = expander.expand(value.as_deref().unwrap_or_default()).ok_or_else(too_long)?;
            expander.variables.insert(name.clone(), value);
        }
        let words = command.iter().chain(self.args.iter().flatten());
        let argv = words.map(|word| expander.expand(word)).collect::<Option<_>>().ok_or_else(too_long)?;
        let mut env = vec![("PATH".into(), DEFAULT_PATH.into()), ("HOSTNAME".into(), hostname.into())];
        env.extend(expander.variables);

        let cpu_limit_millis = self.amount("limits", "cpu")?;
        let limits = Limits {
            cpu_request_millis: self.amount("requests", "cpu")?.or(cpu_limit_millis).unwrap_or(0),
            // As in Kubernetes, a limit of zero is no limit.
            cpu_limit_millis: cpu_limit_millis.filter(|millis| *millis > 0),
            memory_bytes: self.amount("limits", "memory")?.filter(|bytes| *bytes > 0),
            processes: None,
        };
        let process = HostProcess { argv, env, working_dir: self.working_dir.clone() };
        Ok(Container { name: self.name.clone(), process, limits })
    }

    fn amount(&self, section: &str, resource: &str) -> Result<Option<u64>, String> {
        let text = match &self.resources[section][resource] {
            Value::Null => return Ok(None),
            Value::String(text) => text.clone(),
            number => number.to_string(),
        };
        parse_quantity(resource, &text).map(Some).map_err(|error| format!("resources.{section}.{resource}: {error}"))
    }
}

impl Container {
    /// `home` is the pod's own folder: its `HOME`, and where a `workingDir` starts unless it is absolute.
    pub fn launch(&self, home: &Path) -> Launch {
        let mut process = self.process.clone();
        // Of two variables with one name the later wins, so the pod's own may replace this.
        process.env.insert(0, ("HOME".into(), home.to_string_lossy().into()));
        process.working_dir = Some(home.join(process.working_dir.unwrap_or_default()));
        Launch::HostProcess(process)
    }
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

impl Blocker {
    fn new(reason: &str, message: &str) -> Blocker {
        Blocker { reason: reason.into(), message: message.chars().take(MAX_MESSAGE_CHARS).collect() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(mut pod: Value, mut container: Value) -> Workload {
        container["name"] = "c".into();
        container.as_object_mut().unwrap().entry("command").or_insert(json!(["true"]));
        pod["containers"] = json!([container]);
        Workload::read("default", "p", &pod, Room::default())
    }

    #[test]
    fn what_cannot_run_as_asked_waits_and_names_the_field() {
        let doubling: Vec<Value> = (0..40).map(|_| json!({"name": "A", "value": "$(A)$(A)"})).collect();
        for (pod, container, expected) in [
            (json!({}), json!({"image": "nginx"}), "images are not supported yet"),
            (json!({"initContainers": [{"image": "nginx"}]}), json!({}), "images are not supported yet"),
            (json!({"initContainers": [{"command": ["x"]}]}), json!({}), "spec.initContainers is not"),
            (json!({"securityContext": {"runAsUser": 0}}), json!({}), "spec.securityContext.runAsUser is not"),
            (json!({}), json!({"securityContext": {"runAsNonRoot": true}}), "[0].securityContext.runAsNonRoot"),
            (json!({}), json!({"env": [{"name": "A", "valueFrom": {"fieldRef": {}}}]}), "env[].valueFrom"),
            (json!({}), json!({"envFrom": [{}]}), "spec.containers[0].envFrom"),
            (json!({}), json!({"volumeMounts": [{}]}), "spec.containers[0].volumeMounts"),
            (json!({}), json!({"command": []}), "neither a command nor an image"),
            (json!({}), json!({"args": [1]}), "containers[0].args[0]"),
            (json!({}), json!({"env": [{"name": "A=B"}]}), "cannot name an environment variable"),
            (json!({}), json!({"env": doubling}), "expand to more than"),
            (json!({}), json!({"resources": {"limits": {"memory": "lots"}}}), "resources.limits.memory"),
            (json!({"restartPolicy": "Sometimes"}), json!({}), "restartPolicy"),
        ] {
            let message = read(pod, container).blocker.map(|blocker| blocker.message).unwrap_or_default();
            assert!(message.contains(expected), "{expected:?} is not in {message:?}");
        }
        assert!(Workload::read("default", "p", &json!("nonsense"), Room::default()).blocker.is_some());
    }

    #[test]
    fn empty_fields_ask_for_nothing() {
        let container = json!({"image": "", "volumeMounts": [], "securityContext": {"runAsNonRoot": false}});
        assert!(read(json!({"initContainers": [], "securityContext": {}}), container).blocker.is_none());
    }

    #[test]
    fn a_limit_without_a_request_sets_the_weight_too() {
        let workload = read(json!({}), json!({"resources": {"limits": {"cpu": 0.5, "memory": "1Ki"}}}));
        let expected =
            Limits { cpu_request_millis: 500, cpu_limit_millis: Some(500), memory_bytes: Some(1024), processes: None };
        assert_eq!(workload.containers[0].limits, expected);
    }
}
