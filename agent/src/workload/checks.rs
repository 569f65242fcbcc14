//! A container's probes and hooks, with their defaults filled in and their ports looked up.

use std::time::Duration;

use omega_api::model::{ContainerSpec, NetworkAction, Probe};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::expand::{Expander, MAX_EXPANDED_BYTES};

const LOOPBACK: &str = "127.0.0.1";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checks {
    pub post_start: Option<Handler>,
    pub pre_stop: Option<Handler>,
    pub startup: Option<Check>,
    pub liveness: Option<Check>,
    pub readiness: Option<Check>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub handler: Handler,
    pub delay: Duration,
    pub period: Duration,
    pub timeout: Duration,
    /// The probe's `successThreshold`. `failures` is its `failureThreshold`.
    pub successes: u32,
    pub failures: u32,
    /// The grace period, in place of the pod's, for a container that this probe stops.
    pub grace: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Handler {
    Exec(Vec<String>),
    Http { url: String, headers: Vec<(String, String)> },
    Tcp { address: String },
    Grpc { address: String, service: String },
    Sleep(Duration),
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

/// Expands `$(VAR)` in a probe's command. As in Kubernetes, it knows the variables whose values are written in `env`,
/// and a hook's command knows none.
fn expand_probe(words: &[String], container: &ContainerSpec) -> Option<Vec<String>> {
    let mut expander = Expander::new();
    for variable in container.env.iter().filter(|variable| variable.value_from.is_none()) {
        let value = expander.expand(&variable.value)?;
        expander.variables.insert(variable.name.clone(), value);
    }
    words.iter().map(|word| expander.expand(word)).collect()
}

impl Checks {
    /// Reads a container's probes and hooks. `address` is the pod's address.
    pub(super) fn of(container: &ContainerSpec, address: &str) -> Result<Checks, String> {
        let hook = |field: &str, hook: &Option<Probe>| {
            let handler = hook.as_ref().map(|hook| Handler::of(hook, container, address)).transpose();
            handler.map_err(|problem| format!("{field} {problem}"))
        };
        let check = |field: &str, probe: &Option<Probe>| -> Result<Option<Check>, String> {
            let mut handler = hook(field, probe)?;
            if let Some(Handler::Exec(words)) = &mut handler {
                *words = expand_probe(words, container)
                    .ok_or_else(|| format!("{field} expands to more than {MAX_EXPANDED_BYTES} bytes"))?;
            }
            Ok(handler.zip(probe.as_ref()).map(|(handler, probe)| Check {
                handler,
                delay: seconds(probe.initial_delay_seconds),
                period: probe.period(),
                timeout: probe.timeout(),
                successes: probe.success_threshold(),
                failures: probe.failure_threshold(),
                grace: probe.termination_grace_period_seconds.map(seconds),
            }))
        };
        Ok(Checks {
            post_start: hook("postStart", &container.lifecycle.post_start)?,
            pre_stop: hook("preStop", &container.lifecycle.pre_stop)?,
            startup: check("startupProbe", &container.startup_probe)?,
            liveness: check("livenessProbe", &container.liveness_probe)?,
            readiness: check("readinessProbe", &container.readiness_probe)?,
        })
    }
}

impl Handler {
    fn of(probe: &Probe, container: &ContainerSpec, pod_address: &str) -> Result<Handler, String> {
        let address = |endpoint: &NetworkAction| {
            let named = |name: &str| container.ports.iter().find(|it| it.name == name).map(|it| it.container_port);
            let port = match &endpoint.port {
                Value::String(name) => named(name).or_else(|| name.parse().ok()),
                number => number.as_u64().and_then(|number| number.try_into().ok()),
            };
            let port = port.filter(|port| *port > 0);
            let port = port.ok_or_else(|| format!("names the port {}, which the container lacks", endpoint.port))?;
            let host = [&endpoint.host, pod_address].into_iter().find(|host| !host.is_empty()).unwrap_or(LOOPBACK);
            Ok::<_, String>(if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
        };
        Ok(match probe {
            Probe { exec: Some(exec), .. } if !exec.command.is_empty() => Handler::Exec(exec.command.clone()),
            Probe { http_get: Some(get), .. } => {
                let scheme = if get.scheme == "HTTPS" { "https" } else { "http" };
                let url = format!("{scheme}://{}/{}", address(get)?, get.path.strip_prefix('/').unwrap_or(&get.path));
                let headers = get.http_headers.iter().map(|it| (it.name.clone(), it.value.clone())).collect();
                Handler::Http { url, headers }
            }
            Probe { tcp_socket: Some(socket), .. } => Handler::Tcp { address: address(socket)? },
            Probe { grpc: Some(grpc), .. } => Handler::Grpc { address: address(grpc)?, service: grpc.service.clone() },
            Probe { sleep: Some(sleep), .. } => Handler::Sleep(seconds(sleep.seconds)),
            _ => return Err("has no handler; give it exec, httpGet, tcpSocket or grpc".into()),
        })
    }
}
