//! A container's probes and hooks.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{NamedValue, defaults};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lifecycle {
    pub post_start: Option<Probe>,
    pub pre_stop: Option<Probe>,
    pub stop_signal: String,
}

/// A probe or a hook. A hook has only one of the first five fields, which say what to do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Probe {
    pub exec: Option<ExecAction>,
    pub http_get: Option<NetworkAction>,
    pub tcp_socket: Option<NetworkAction>,
    pub grpc: Option<NetworkAction>,
    pub sleep: Option<SleepAction>,
    pub initial_delay_seconds: u32,
    pub period_seconds: u32,
    pub timeout_seconds: u32,
    pub success_threshold: u32,
    pub failure_threshold: u32,
    pub termination_grace_period_seconds: Option<u32>,
}

impl Probe {
    pub fn period(&self) -> Duration {
        Duration::from_secs(unless_zero(self.period_seconds, defaults::PROBE_PERIOD_SECONDS).into())
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(unless_zero(self.timeout_seconds, defaults::PROBE_TIMEOUT_SECONDS).into())
    }

    pub fn success_threshold(&self) -> u32 {
        unless_zero(self.success_threshold, defaults::PROBE_SUCCESS_THRESHOLD)
    }

    pub fn failure_threshold(&self) -> u32 {
        unless_zero(self.failure_threshold, defaults::PROBE_FAILURE_THRESHOLD)
    }

    /// Returns the connections that the agent would make for it.
    pub fn network_actions(&self) -> impl Iterator<Item = &NetworkAction> {
        [&self.http_get, &self.tcp_socket, &self.grpc].into_iter().flatten()
    }
}

fn unless_zero(stated: u32, default: u32) -> u32 {
    if stated == 0 { default } else { stated }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExecAction {
    pub command: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SleepAction {
    pub seconds: u32,
}

/// An HTTP request, a TCP connection or a gRPC health check.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkAction {
    /// The host to call, which is empty for the pod's own address.
    pub host: String,
    /// A number, or the name of one of the container's ports.
    pub port: Value,
    pub path: String,
    pub scheme: String,
    pub http_headers: Vec<NamedValue>,
    pub service: String,
}
