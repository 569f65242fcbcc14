//! Which address and port lead where, as seen from this node.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};

use omega_client::network::{Endpoint, NodeSubnet, Protocol};

use super::Wanted;

/// What a client connects to.
pub type Front = (SocketAddrV4, Protocol);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// With none, the client is refused.
    pub backends: Vec<SocketAddrV4>,
    /// The Service's address and the timeout. All ports of a Service send a client to the same pod.
    pub affinity: Option<(Ipv4Addr, u32)>,
}

pub type Routes = BTreeMap<Front, Route>;

pub fn routes(node: &NodeSubnet, wanted: &Wanted) -> Routes {
    // The kernel routes nothing between loopback and a bridge. The bridge's address reaches the same machine.
    let routable = |address: Ipv4Addr| if address.is_loopback() { node.gateway() } else { address };
    let own_addresses = [routable(node.node_address), node.gateway()];
    let is_here = |address: Ipv4Addr| node.subnet.contains(address) || address == node.node_address;
    let mut routes = Routes::new();

    // The list of a deleted Service may linger for a moment beside that of the next one with its address.
    let mut lists = Vec::from_iter(wanted.lists.values());
    lists.sort_unstable_by_key(|(uid, _)| Reverse(*uid));
    for (_, list) in lists {
        let cluster_ip = list.cluster_ip.filter(|address| node.service_range.contains(*address));
        for (index, port) in list.ports.iter().enumerate() {
            let mut add = |address: Ipv4Addr, number: u16, is_local: bool| {
                let endpoints = list.endpoints.iter().filter(|it| !is_local || is_here(it.address));
                let backend = |it: &Endpoint| Some(SocketAddrV4::new(routable(it.address), (*it.ports.get(index)?)?));
                routes.entry((SocketAddrV4::new(address, number), port.protocol)).or_insert_with(|| Route {
                    backends: endpoints.filter_map(backend).collect(),
                    affinity: cluster_ip.zip(list.affinity_seconds),
                });
            };
            if let Some(address) = cluster_ip {
                add(address, port.port, list.internal_is_local);
            }
            if let Some(number) = port.node_port {
                own_addresses.into_iter().for_each(|address| add(address, number, list.external_is_local));
            }
        }
    }
    for mapping in &wanted.host_ports {
        for address in mapping.host_address.map_or(own_addresses.to_vec(), |address| vec![address]) {
            let backends = vec![SocketAddrV4::new(mapping.pod_address, mapping.pod_port)];
            let front = (SocketAddrV4::new(address, mapping.host_port), mapping.protocol);
            routes.entry(front).or_insert(Route { backends, affinity: None });
        }
    }
    routes
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::services::fixture::{lists, subnet};

    #[test]
    fn each_front_leads_to_the_endpoints_that_have_its_port() {
        let endpoints = json!([
            {"pod": 1, "address": "10.244.1.2", "ports": [8080, null]},
            {"pod": 2, "address": "10.244.2.2", "ports": [8081, 53]},
        ]);
        let ports = json!([{"protocol": "TCP", "port": 80, "nodePort": 30080}, {"protocol": "UDP", "port": 53}]);
        let lists = lists(json!({
            "deleted": {"clusterIP": "10.96.0.1", "ports": ports},
            "outside": {"clusterIP": "192.0.2.7", "ports": [{"protocol": "TCP", "port": 80}]},
            "web": {"clusterIP": "10.96.0.1", "ports": ports, "endpoints": endpoints, "externalIsLocal": true},
        }));
        let routes = routes(&subnet(), &Wanted { lists, host_ports: Vec::new() });
        let shown = routes.iter().map(|((front, protocol), route)| format!("{front}/{protocol} {:?}", route.backends));
        let expected = [
            "10.96.0.1:53/udp [10.244.2.2:53]",
            "10.96.0.1:80/tcp [10.244.1.2:8080, 10.244.2.2:8081]",
            "10.244.1.1:30080/tcp [10.244.1.2:8080]",
            "192.168.0.1:30080/tcp [10.244.1.2:8080]",
        ];
        assert_eq!(Vec::from_iter(shown), expected);
    }
}
