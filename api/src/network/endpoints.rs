//! All that a node needs to know of one Service.

use std::net::Ipv4Addr;

use omega_cell::{Draft, Invalid, Key, Object, Uid, kind};
use serde::{Deserialize, Serialize};

use super::service::{MAX_AFFINITY_SECONDS, MAX_PORTS};
use super::{Protocol, body_of, is_dns_label, is_dns_name, spec_in};

/// The most endpoints in one list. With the longest host names and the most ports, this many still fit in an object.
pub const MAX_ENDPOINTS: usize = 1000;

/// The ports and endpoints of a Service. Its object belongs to the Service, and has the same namespace and name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EndpointList {
    #[serde(rename = "clusterIP", skip_serializing_if = "Option::is_none")]
    pub cluster_ip: Option<Ipv4Addr>,
    /// Whether the Service's name resolves to its endpoints' addresses.
    #[serde(skip_serializing_if = "is_false")]
    pub headless: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_name: Option<String>,
    /// A client keeps its endpoint until it has made no connection for this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity_seconds: Option<u32>,
    /// Whether the cluster IP leads only to endpoints on the client's node.
    #[serde(skip_serializing_if = "is_false")]
    pub internal_is_local: bool,
    /// Whether a node port leads only to endpoints on its node.
    #[serde(skip_serializing_if = "is_false")]
    pub external_is_local: bool,
    pub ports: Vec<ListedPort>,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedPort {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    pub protocol: Protocol,
    pub port: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_port: Option<u16>,
}

/// A pod that takes the Service's traffic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub pod: Uid,
    pub address: Ipv4Addr,
    /// The pod's own DNS label, which goes in front of the Service's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
    /// The pod's port for each of the list's ports, or `None` if the pod has no port of the name asked for.
    pub ports: Vec<Option<u16>>,
}

fn is_false(flag: &bool) -> bool {
    !flag
}

impl EndpointList {
    pub fn read(object: &Object) -> Result<EndpointList, Invalid> {
        let list: EndpointList = spec_in(object.body())?;
        let is_port =
            |it: &ListedPort| it.port != 0 && it.node_port != Some(0) && (it.name.is_empty() || is_dns_label(&it.name));
        let is_endpoint = |it: &Endpoint| {
            Endpoint::may_be_at(it.address)
                && it.hostname.as_deref().is_none_or(is_dns_label)
                && it.ports.len() == list.ports.len()
                && !it.ports.contains(&Some(0))
        };
        let checks = [
            ("ports", list.ports.len() <= MAX_PORTS && list.ports.iter().all(is_port)),
            ("endpoints", list.endpoints.len() <= MAX_ENDPOINTS && list.endpoints.iter().all(is_endpoint)),
            ("externalName", list.external_name.as_deref().is_none_or(is_dns_name)),
            ("affinitySeconds", list.affinity_seconds.is_none_or(|it| (1..=MAX_AFFINITY_SECONDS).contains(&it))),
        ];
        match checks.into_iter().find(|(_, holds)| !holds) {
            Some((field, _)) => Err(Invalid::new("is not valid", "delete the object").under(field).under("spec")),
            None => Ok(list),
        }
    }

    pub fn key(service: &Key) -> Key {
        Key::new(kind::ENDPOINT_LIST, &service.namespace, &service.name)
    }

    pub fn draft(&self, service: &Key) -> Draft {
        Draft::new(EndpointList::key(service), body_of(self))
    }
}

impl Endpoint {
    /// Whether a pod can have this address. A link-local address is where a cloud's metadata is, and never a pod.
    /// Loopback is allowed, for a cell of one machine.
    pub fn may_be_at(address: Ipv4Addr) -> bool {
        !(address.is_unspecified() || address.is_link_local() || address.is_multicast() || address.is_broadcast())
    }
}

#[cfg(test)]
mod tests {
    use omega_cell::Group;
    use omega_core::testing::TestCell;
    use serde_json::json;

    use super::*;

    fn stored(draft: Draft) -> Result<EndpointList, Invalid> {
        let mut cell = TestCell::new();
        cell.commit(Group::new().create(draft)).unwrap();
        EndpointList::read(cell.object(kind::ENDPOINT_LIST, "web"))
    }

    #[test]
    fn the_largest_list_fits_in_an_object() {
        let (label, address) = ("x".repeat(63), Ipv4Addr::new(100, 100, 100, 100));
        let port = ListedPort { name: label.clone(), protocol: Protocol::Udp, port: 65_535, node_port: Some(65_535) };
        let endpoint =
            Endpoint { pod: Uid(u64::MAX), address, hostname: Some(label), ports: vec![Some(65_535); MAX_PORTS] };
        let (ports, endpoints) = (vec![port; MAX_PORTS], vec![endpoint; MAX_ENDPOINTS]);
        let list = EndpointList { ports, endpoints, ..EndpointList::default() };
        assert!(stored(list.draft(&Key::new("Service", "default", "web"))) == Ok(list));
    }

    #[test]
    fn only_addresses_ports_and_names_are_read() {
        for spec in [
            json!({"clusterIP": "10.96.0.1 accept"}),
            json!({"externalName": "a b"}),
            json!({"affinitySeconds": 0}),
            json!({"ports": [{"protocol": "tcp;", "port": 80}]}),
            json!({"ports": [{"protocol": "TCP", "port": 80, "name": "a\"b"}]}),
            json!({"endpoints": [{"pod": 1, "address": "10.0.0.1", "ports": [80]}]}),
            json!({"endpoints": [{"pod": 1, "address": "224.0.0.1", "ports": []}]}),
        ] {
            assert!(stored(Draft::new(Key::new(kind::ENDPOINT_LIST, "default", "web"), body_of(&spec))).is_err());
        }
    }
}
