//! Compares the host's addresses and routes with what the cell needs. Nothing here does I/O.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use omega_api::network::{Cidr, NodeSubnet};

use super::BRIDGE;

/// Marks the agent's routes, which are the only ones that it changes. No routing daemon is known to use it.
pub const PROTOCOL: &str = "79";
/// A wider route is a default route in halves, as VPNs write it.
const WIDEST_REAL_PREFIX: u8 = 8;
const DEFAULT_MTU: u32 = 1500;

#[derive(Default)]
pub struct Survey {
    pub addresses: Vec<Address>,
    pub routes: Vec<Route>,
}

pub struct Address {
    pub link: String,
    pub mtu: u32,
    pub address: Ipv4Addr,
    pub prefix: u8,
}

pub struct Route {
    pub to: Cidr,
    pub via: Option<Ipv4Addr>,
    pub link: String,
    pub is_ours: bool,
}

impl Survey {
    /// Returns the address ranges that others use on this machine, each with a description.
    fn taken(&self) -> impl Iterator<Item = (Cidr, String)> {
        let addresses = self.addresses.iter().filter(|it| it.link != BRIDGE).map(|it| {
            (Cidr::around(it.address, it.prefix), format!("address {}/{} on {}", it.address, it.prefix, it.link))
        });
        let routes =
            self.routes.iter().filter(|it| !it.is_ours && it.link != BRIDGE && it.to.prefix() >= WIDEST_REAL_PREFIX);
        addresses.chain(routes.map(|it| (it.to, format!("route to {}", it.to))))
    }

    /// Returns a message with a remedy if an address or a route of the host overlaps one of the cell's ranges.
    pub fn clash(&self, own: &NodeSubnet) -> Option<String> {
        let ranges = [("podRange", own.pod_range), ("podRange", own.subnet), ("serviceRange", own.service_range)];
        self.taken().find_map(|(taken, what)| {
            let (field, range) = ranges.iter().find(|(_, range)| range.overlaps(taken))?;
            Some(format!(
                "the cell's {field} {range} clashes with this machine's {what}; set spec.network.{field} of the \
                 CellConfig to a free range, or start the agent with --pod-network host"
            ))
        })
    }

    pub fn has_gateway(&self, own: &NodeSubnet) -> bool {
        self.addresses.iter().any(|it| it.link == BRIDGE && it.address == own.gateway())
    }

    /// Returns the MTU of the link by which other nodes are reached.
    pub fn mtu(&self, own: &NodeSubnet) -> u32 {
        let uplink = self.addresses.iter().find(|it| it.address == own.node_address && !it.address.is_loopback());
        uplink.map_or(DEFAULT_MTU, |it| it.mtu)
    }

    /// Returns the `ip` commands that give the bridge its one address.
    pub fn address_changes(&self, own: &NodeSubnet) -> Vec<String> {
        if self.has_gateway(own) {
            return Vec::new();
        }
        vec![
            format!("address flush dev {BRIDGE}"),
            format!("address add {}/{} dev {BRIDGE}", own.gateway(), own.subnet.prefix()),
            format!("link set {BRIDGE} mtu {} up", self.mtu(own)),
        ]
    }

    /// Returns the `ip` commands that leave exactly the routes that the cell needs, and the nodes that no route can
    /// reach.
    pub fn route_changes<'a>(&self, own: &NodeSubnet, all: &'a [NodeSubnet]) -> (Vec<String>, Vec<&'a NodeSubnet>) {
        let is_here =
            |address: Ipv4Addr| address.is_loopback() || self.addresses.iter().any(|it| it.address == address);
        let is_neighbour = |peer: &&NodeSubnet| {
            let mut direct = self.routes.iter().filter(|it| it.via.is_none() && !it.is_ours && it.link != BRIDGE);
            direct.any(|it| it.to.contains(peer.node_address))
        };
        let taken = Vec::from_iter(self.taken().map(|(range, _)| range));
        let is_free = |range: Cidr| !taken.iter().any(|taken| taken.overlaps(range));
        let peers = all.iter().filter(|it| it.node != own.node && !is_here(it.node_address));
        let (near, far): (Vec<_>, Vec<_>) = peers.partition(|it| is_neighbour(it));
        // Without a route, the node itself could not begin a connection to a Service.
        let needed = near.iter().map(|it| (it.subnet, Some(it.node_address))).chain([(own.service_range, None)]);
        let present = self.our_routes();
        let wanted = BTreeSet::from_iter(needed.filter(|route| present.contains(route) || is_free(route.0)));
        let additions = wanted.difference(&present).map(|(to, via)| match via {
            Some(via) => format!("route add {to} via {via} proto {PROTOCOL}"),
            None => format!("route add {to} dev {BRIDGE} proto {PROTOCOL}"),
        });
        (present.difference(&wanted).map(removal).chain(additions).collect(), far)
    }

    pub fn route_removals(&self) -> Vec<String> {
        self.our_routes().iter().map(removal).collect()
    }

    fn our_routes(&self) -> BTreeSet<(Cidr, Option<Ipv4Addr>)> {
        self.routes.iter().filter(|it| it.is_ours).map(|it| (it.to, it.via)).collect()
    }
}

fn removal((to, _): &(Cidr, Option<Ipv4Addr>)) -> String {
    format!("route delete {to} proto {PROTOCOL}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subnet(node: &str, subnet: &str, address: &str) -> NodeSubnet {
        NodeSubnet {
            node: node.into(),
            subnet: subnet.parse().unwrap(),
            node_address: address.parse().unwrap(),
            pod_range: "10.244.0.0/16".parse().unwrap(),
            service_range: "10.96.0.0/16".parse().unwrap(),
        }
    }

    /// A host at 192.168.0.1/24, with more lines of `address LINK A/N` or `route|ours LINK RANGE [VIA]`.
    fn host(more: &str) -> Survey {
        let mut survey = Survey::default();
        for line in ["address eth0 192.168.0.1/24", "route eth0 192.168.0.0/24"].into_iter().chain(more.split(';')) {
            let [sort, link, range, via @ ..] = &Vec::from_iter(line.split_whitespace())[..] else { continue };
            let (link, (address, prefix)) = (link.to_string(), range.split_once('/').unwrap());
            let (address, prefix) = (address.parse().unwrap(), prefix.parse().unwrap());
            let (to, via) = (Cidr::around(address, prefix), via.first().map(|via| via.parse().unwrap()));
            match *sort {
                "address" => survey.addresses.push(Address { link, mtu: 1400, address, prefix }),
                _ => survey.routes.push(Route { to, via, link, is_ours: *sort == "ours" }),
            }
        }
        survey
    }

    #[test]
    fn a_range_clashes_with_what_others_have_put_there() {
        for (more, expected) in [
            ("route eth0 0.0.0.0/0 192.168.0.9; route tun0 0.0.0.0/1", None),
            ("address omega0 10.244.1.1/24; route omega0 10.244.1.0/24; ours eth0 10.244.2.0/24 192.168.0.2", None),
            (
                "address cni0 10.244.9.1/24",
                Some("podRange 10.244.0.0/16 clashes with this machine's address 10.244.9.1/24"),
            ),
            ("route tun0 10.0.0.0/8", Some("route to 10.0.0.0/8; set spec.network.podRange")),
            ("route eth0 10.96.3.4/32 192.168.0.9", Some("set spec.network.serviceRange")),
        ] {
            let clash = host(more).clash(&subnet("a", "10.244.1.0/24", "192.168.0.1"));
            assert_eq!(clash.is_some(), expected.is_some(), "{more}: {clash:?}");
            assert!(clash.unwrap_or_default().contains(expected.unwrap_or_default()), "{more}");
        }
    }

    #[test]
    fn only_the_agents_own_routes_are_changed() {
        let all = [
            subnet("a", "10.244.1.0/24", "192.168.0.1"),
            subnet("b", "10.244.2.0/24", "192.168.0.2"),
            subnet("same-machine", "10.244.3.0/24", "192.168.0.1"),
            subnet("far", "10.244.4.0/24", "172.16.0.1"),
            subnet("over-the-hosts", "192.168.0.0/24", "192.168.0.3"),
        ];
        for (more, expected) in [
            ("", "route add 10.96.0.0/16 dev omega0 proto 79; route add 10.244.2.0/24 via 192.168.0.2 proto 79"),
            ("ours omega0 10.96.0.0/16; ours eth0 10.244.2.0/24 192.168.0.2; route eth0 10.1.0.0/16 192.168.0.9", ""),
            (
                "ours omega0 10.96.0.0/16; ours eth0 10.244.2.0/24 192.168.0.7",
                "route delete 10.244.2.0/24 proto 79; route add 10.244.2.0/24 via 192.168.0.2 proto 79",
            ),
        ] {
            let (changes, unreached) = host(more).route_changes(&all[0], &all);
            assert_eq!(changes.join("; "), expected, "{more}");
            assert_eq!(unreached, [&all[3]]);
        }
        assert_eq!(host("").address_changes(&all[0])[2], "link set omega0 mtu 1400 up");
    }
}
