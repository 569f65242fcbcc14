//! What a node and its containers use, relayed by the store: the caller's end and the agent's.

use std::time::Duration;

use omega_cell::Uid;
use omega_wire::proto;
use omega_wire::proto::node_usage::Container;
use omega_wire::proto::relay_output::Output;

use crate::link::rpc;
use crate::node_calls::Ticket;
use crate::{Client, Result};

/// Longer than the store waits for an agent, so that a silent node does not pass for a silent store.
const PATIENCE: Duration = Duration::from_secs(15);

#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeUsage {
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    pub containers: Vec<ContainerUsage>,
}

#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerUsage {
    pub pod: Uid,
    pub container: String,
    pub cpu_millis: u64,
    pub memory_bytes: u64,
}

#[doc(hidden)]
impl Client {
    /// Asks a node's agent. The inner error says why that node has no figures.
    pub async fn usage(&self, node: &str) -> Result<Result<NodeUsage, String>> {
        let request = proto::UsageRequest { node: node.into() };
        let (reply, _) = self.link.call_within(PATIENCE, rpc!(usage, request)).await?;
        let read = |Container { pod, name, cpu_millis, memory_bytes }| ContainerUsage {
            pod: Uid(pod),
            container: name,
            cpu_millis,
            memory_bytes,
        };
        Ok(reply.usage.ok_or(reply.problem).map(|proto::NodeUsage { cpu_millis, memory_bytes, containers }| {
            NodeUsage { cpu_millis, memory_bytes, containers: containers.into_iter().map(read).collect() }
        }))
    }
}

/// Somebody wants to know what the node uses.
#[doc(hidden)]
pub struct UsageCall(pub(crate) Ticket);

impl UsageCall {
    pub async fn answer(self, usage: NodeUsage) {
        let write = |ContainerUsage { pod, container, cpu_millis, memory_bytes }| Container {
            pod: pod.0,
            name: container,
            cpu_millis,
            memory_bytes,
        };
        let NodeUsage { cpu_millis, memory_bytes, containers } = usage;
        let containers = containers.into_iter().map(write).collect();
        let (sender, _) = self.0.answer();
        sender.finish(Output::Usage(proto::NodeUsage { cpu_millis, memory_bytes, containers }).into()).await;
    }
}
