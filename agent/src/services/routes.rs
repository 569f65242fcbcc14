//! Which address and port lead where, as seen from this node.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};

use omega_api::network::{Endpoint, EndpointList, NodeSubnet, Protocol};
use omega_core::Name;

use super::{Wanted, dns};

/// Each path is a rule on every node. This bound keeps one namespace from making the table too slow for the others.
pub const MAX_PATHS_OF_NAMESPACE: usize = 50_000;

/// What a client connects to.
pub type Front = (SocketAddrV4, Protocol);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// The pods to send to. If there are none, the client is refused.
    pub backends: Vec<SocketAddrV4>,
    /// For session affinity, the Service's address and the timeout in seconds. All ports of a Service send a client to
    /// the same pod.
    pub affinity: Option<(Ipv4Addr, u32)>,
}

pub type Routes = BTreeMap<Front, Route>;

/// Counts a Service's paths, each of which leads from a front to a backend or to a refusal. With affinity, a path to a
/// backend takes three rules.
fn paths(list: &EndpointList) -> usize {
    let fronts: usize = list.ports.iter().map(|port| 1 + 2 * usize::from(port.node_port.is_some())).sum();
    let rules = if list.affinity_seconds.is_some() { 3 } else { 1 };
    if list.headless { 0 } else { fronts * (list.endpoints.len() * rules + 1) }
}

/// Returns the routes, and the Services that are left out because older ones have used up their namespace's paths.
pub fn routes(node: &NodeSubnet, wanted: &Wanted) -> (Routes, Vec<(Name, Name)>) {
    // The kernel routes nothing between loopback and a bridge. The bridge's address reaches the same machine.
    let routable = |address: Ipv4Addr| if address.is_loopback() { node.gateway() } else { address };
    let own_addresses = [routable(node.node_address), node.gateway()];
    let is_here = |address: Ipv4Addr| node.subnet.contains(address) || address == node.node_address;
    let mut routes = Routes::new();

    let mut lists = Vec::from_iter(&wanted.lists);
    lists.sort_unstable_by_key(|(_, (uid, _))| *uid);
    let (mut spent, mut left_out) = (BTreeMap::<&Name, usize>::new(), Vec::new());
    lists.retain(|&(name, (_, list))| {
        let (spent, more) = (spent.entry(&name.0).or_default(), paths(list));
        let fits = *spent + more <= MAX_PATHS_OF_NAMESPACE;
        if fits {
            *spent += more;
        } else {
            left_out.push(name.clone());
        }
        fits
    });
    // The list of a deleted Service may linger for a moment beside that of the next one with its address.
    for (_, (_, list)) in lists.into_iter().rev() {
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
    // No route may take the name server's address, or its backend would answer for every name on the node.
    routes.retain(|(front, _), _| *front != dns::address(node));
    (routes, left_out)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::services::HostPortMapping;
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
        let (routes, _) = routes(&subnet(), &Wanted { lists, host_ports: Vec::new() });
        let shown = routes.iter().map(|((front, protocol), route)| format!("{front}/{protocol} {:?}", route.backends));
        let expected = [
            "10.96.0.1:53/udp [10.244.2.2:53]",
            "10.96.0.1:80/tcp [10.244.1.2:8080, 10.244.2.2:8081]",
            "10.244.1.1:30080/tcp [10.244.1.2:8080]",
            "192.168.0.1:30080/tcp [10.244.1.2:8080]",
        ];
        assert_eq!(Vec::from_iter(shown), expected);
    }

    #[test]
    fn no_pod_takes_the_name_servers_place() {
        let pod_address = Ipv4Addr::new(10, 244, 1, 2);
        let port =
            HostPortMapping { protocol: Protocol::Udp, host_address: None, host_port: 53, pod_address, pod_port: 53 };
        let (routes, _) = routes(&subnet(), &Wanted { lists: lists(json!({})), host_ports: vec![port] });
        assert_eq!(Vec::from_iter(routes.keys().map(|(front, _)| front.to_string())), ["192.168.0.1:53"]);
    }

    #[test]
    fn a_namespace_with_too_many_paths_loses_only_its_own_newest_services() {
        let ports = Vec::from_iter((1..=100).map(|port| json!({"protocol": "TCP", "port": port})));
        let endpoints = vec![json!({"pod": 1, "address": "10.244.1.2", "ports": []}); 300];
        let list = |address: &str| json!({"clusterIP": address, "ports": ports, "endpoints": endpoints});
        let mut lists = lists(json!({"a": list("10.96.0.1"), "b": list("10.96.0.2"), "c": list("10.96.0.3")}));
        let (_, newest) = lists.pop_last().unwrap();
        lists.insert(("other".into(), "c".into()), newest);
        let (routes, left_out) = routes(&subnet(), &Wanted { lists, host_ports: Vec::new() });
        assert_eq!((routes.len(), left_out), (200, vec![("shop".into(), "b".into())]));
    }
}
