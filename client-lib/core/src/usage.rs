//! What nodes and their containers use. Agents send it with their renewals, so it never enters the log.

use std::collections::BTreeMap;

use omega_cell::{Name, Uid};
use omega_wire::proto::node_usage::Container;
use omega_wire::{MAX_MEASURED_CONTAINERS, proto};

use crate::link::rpc;
use crate::{Client, Result};

/// What one node last reported.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeUsage {
    /// The node's use of CPU, in thousandths of a core.
    pub cpu_millis: u64,
    /// The node's use of memory.
    pub memory_bytes: u64,
    /// What each of its containers uses.
    pub containers: Vec<ContainerUsage>,
}

/// What one container uses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerUsage {
    /// The container's pod.
    pub pod: Uid,
    /// The container's name.
    pub container: String,
    /// Its use of CPU, in thousandths of a core.
    pub cpu_millis: u64,
    /// Its use of memory.
    pub memory_bytes: u64,
}

impl NodeUsage {
    /// Converts the usage to a message. It drops containers beyond the store's limit, which would make the renewal
    /// fail.
    pub(crate) fn encode(&self) -> proto::NodeUsage {
        let write = |it: &ContainerUsage| Container {
            pod: it.pod.0,
            name: it.container.clone(),
            cpu_millis: it.cpu_millis,
            memory_bytes: it.memory_bytes,
        };
        let containers = self.containers.iter().take(MAX_MEASURED_CONTAINERS).map(write).collect();
        proto::NodeUsage { cpu_millis: self.cpu_millis, memory_bytes: self.memory_bytes, containers }
    }

    fn decode(proto::NodeUsage { cpu_millis, memory_bytes, containers }: proto::NodeUsage) -> NodeUsage {
        let read = |Container { pod, name, cpu_millis, memory_bytes }| ContainerUsage {
            pod: Uid(pod),
            container: name,
            cpu_millis,
            memory_bytes,
        };
        NodeUsage { cpu_millis, memory_bytes, containers: containers.into_iter().map(read).collect() }
    }
}

/// Returns the usage of one node or of all, as far as they have reported lately.
pub async fn of_nodes(client: &Client, node: Option<&str>) -> Result<BTreeMap<Name, NodeUsage>> {
    let request = proto::UsageRequest { node: node.unwrap_or_default().into() };
    let (mut replies, route) = client.link.call(rpc!(usage, request)).await?;
    let mut nodes = BTreeMap::new();
    while let Some(reply) = replies.message().await.map_err(|status| route.error(status))? {
        nodes.insert(reply.node.into(), NodeUsage::decode(reply.usage.unwrap_or_default()));
    }
    Ok(nodes)
}

/// Returns what every container in the cell uses, as far as the nodes have reported lately.
pub async fn of_containers(client: &Client) -> Result<Vec<ContainerUsage>> {
    Ok(of_nodes(client, None).await?.into_values().flat_map(|node| node.containers).collect())
}
