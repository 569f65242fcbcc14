//! What nodes and their containers use. Agents send it with their renewals, so it never enters the log.

pub mod curve;
pub mod reservation;

use std::collections::BTreeMap;

use omega_cell::{Name, Uid};
use omega_wire::proto::node_usage::Container;
use omega_wire::{MAX_MEASURED_CONTAINERS, proto};

use crate::link::rpc;
use crate::{Client, Result};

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

impl NodeUsage {
    /// More containers than the store takes would cost the node its renewal.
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

#[doc(hidden)]
impl Client {
    /// Of one node or of all, as far as they have reported lately.
    pub async fn usage(&self, node: Option<&str>) -> Result<BTreeMap<Name, NodeUsage>> {
        let request = proto::UsageRequest { node: node.unwrap_or_default().into() };
        let (mut replies, route) = self.link.call(rpc!(usage, request)).await?;
        let mut nodes = BTreeMap::new();
        while let Some(reply) = replies.message().await.map_err(|status| route.error(status))? {
            nodes.insert(reply.node.into(), NodeUsage::decode(reply.usage.unwrap_or_default()));
        }
        Ok(nodes)
    }

    pub async fn cell_usage(&self) -> Result<Vec<ContainerUsage>> {
        Ok(self.usage(None).await?.into_values().flat_map(|node| node.containers).collect())
    }
}
