//! The addresses that one node gives its pods.

use std::net::Ipv4Addr;

use omega_cell::{Draft, Invalid, Key, Name, Object, kind};
use serde::{Deserialize, Serialize};

use super::{Cidr, SUBNET_PREFIX, body_of, spec_in};

/// A node's pod subnet. Its object belongs to the Node and is named after the subnet's first address, so no two nodes
/// get the same subnet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeSubnet {
    pub node: Name,
    pub subnet: Cidr,
    /// The address to which other nodes route the subnet's traffic.
    pub node_address: Ipv4Addr,
    /// The range that contains every node's subnet.
    pub pod_range: Cidr,
    /// The range that contains every Service's address.
    pub service_range: Cidr,
}

impl NodeSubnet {
    pub fn read(object: &Object) -> Result<NodeSubnet, Invalid> {
        let read: NodeSubnet = spec_in(object.body())?;
        let is_sound = read.subnet.prefix() == SUBNET_PREFIX
            && read.pod_range.contains(read.subnet.first())
            && !read.pod_range.overlaps(read.service_range)
            && *object.key() == NodeSubnet::key(read.subnet);
        if !is_sound {
            let problem = format!("{} does not agree with the object's name and ranges", read.subnet);
            return Err(Invalid::new(problem, "delete the object").under("spec.subnet"));
        }
        Ok(read)
    }

    pub fn key(subnet: Cidr) -> Key {
        Key::new(kind::NODE_SUBNET, "", subnet.first().to_string())
    }

    pub fn draft(&self) -> Draft {
        Draft::new(NodeSubnet::key(self.subnet), body_of(self))
    }

    /// Returns the address of the node's bridge, which is the pods' router and name server.
    pub fn gateway(&self) -> Ipv4Addr {
        self.subnet.nth(1)
    }
}
