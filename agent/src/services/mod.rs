//! Services on this node: one nftables table and a DNS server, both made from the mirror's endpoint lists.
//!
//! Invariant: neither waits for the store, nor makes the session wait. Both outlive the agent.

mod dns;
mod flows;
mod nft;
mod routes;
mod ruleset;
mod table;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::Arc;

pub use dns::{NameServerLaunch, PORT as DNS_PORT, serve_names};
pub use nft::{remove_table, run_blocking as run_nft};
use omega_api::network::{EndpointList, NodeSubnet, Protocol};
use omega_core::{CellState, Delta, Name, Object, Uid, kind};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// A port of the node that leads to one pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPortMapping {
    pub protocol: Protocol,
    /// The address to accept traffic on. `None` stands for the node's address and the bridge's.
    pub host_address: Option<Ipv4Addr>,
    pub host_port: u16,
    pub pod_address: Ipv4Addr,
    pub pod_port: u16,
}

impl HostPortMapping {
    /// Whether the host address is this machine's. A pod that could name any address would take over what its
    /// neighbours send there.
    fn is_on_this_machine(&self) -> bool {
        let is_own = |it: Ipv4Addr| !it.is_loopback() && !it.is_multicast() && UdpSocket::bind((it, 0)).is_ok();
        self.host_address.is_none_or(is_own)
    }
}

/// The endpoint lists by namespace and name, each with its object's uid.
type Lists = BTreeMap<(Name, Name), (Uid, Arc<EndpointList>)>;

#[derive(Clone, Default)]
struct Wanted {
    lists: Lists,
    host_ports: Vec<HostPortMapping>,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Health {
    #[default]
    Starting,
    Working,
    /// It works, except for what the message says.
    Partial(String),
    Failing(String),
}

impl Health {
    /// Publishes this health. A lasting failure is logged only once.
    fn report(self, to: &watch::Sender<Health>) {
        let has_changed = to.send_replace(self.clone()) != self;
        if has_changed && let Health::Partial(why) | Health::Failing(why) = &self {
            tracing::warn!("{why}");
        }
    }
}

pub struct Services {
    wanted: watch::Sender<Wanted>,
    table: watch::Receiver<Health>,
    dns: watch::Receiver<Health>,
    tasks: JoinSet<()>,
}

impl Services {
    /// Starts the table, which gets the bridge's name, and the name server. What fails is tried again, and shows in
    /// [`Services::problem`] meanwhile.
    pub fn start(
        bridge: &str,
        subnet: NodeSubnet,
        name_server: NameServerLaunch,
        host_ports: Vec<HostPortMapping>,
        cell: &CellState,
    ) -> Services {
        let ((table_health, table), (dns_health, dns)) =
            (watch::channel(Health::Starting), watch::channel(Health::Starting));
        let wanted = watch::Sender::new(Wanted { lists: Lists::new(), host_ports: Vec::new() });
        let mut services = Services { wanted, table, dns, tasks: JoinSet::new() };
        services.set_host_ports(host_ports);
        cell.list(kind::ENDPOINT_LIST).into_iter().for_each(|list| services.note(list, true));
        services.tasks.spawn(table::keep(bridge.into(), subnet.clone(), services.wanted.subscribe(), table_health));
        services.tasks.spawn(dns::keep(name_server, subnet, services.wanted.subscribe(), dns_health));
        services
    }

    /// Applies a change of the mirror, and ignores it unless it is to an endpoint list.
    pub fn update(&mut self, delta: &Delta) {
        if delta.object().key().kind == kind::ENDPOINT_LIST {
            self.note(delta.object(), delta.after.is_some());
        }
    }

    fn note(&mut self, object: &Object, exists: bool) {
        let key = object.key();
        let read = || EndpointList::read(object).inspect_err(|why| tracing::warn!("ignoring {key}: {why}")).ok();
        let (name, list) = ((key.namespace.clone(), key.name.clone()), exists.then(read).flatten().map(Arc::new));
        self.wanted.send_modify(|wanted| {
            wanted.lists.remove(&name);
            wanted.lists.extend(list.map(|list| (name, (object.uid(), list))));
        });
    }

    pub fn set_host_ports(&mut self, host_ports: Vec<HostPortMapping>) {
        if self.wanted.borrow().host_ports != host_ports {
            for refused in host_ports.iter().filter(|it| !it.is_on_this_machine()) {
                let HostPortMapping { host_port, pod_address, .. } = refused;
                tracing::warn!(
                    "the hostPort {host_port} of {pod_address} is closed: its hostIP is loopback or foreign"
                );
            }
            self.wanted.send_modify(|wanted| wanted.host_ports = host_ports);
        }
    }

    /// Whether the table is as it should be, but for the latest changes.
    pub fn is_in_force(&self) -> bool {
        matches!(*self.table.borrow(), Health::Working | Health::Partial(_))
    }

    pub fn problem(&self) -> Option<String> {
        [&self.table, &self.dns].into_iter().find_map(|health| match &*health.borrow() {
            Health::Starting => Some("Services are being set up".into()),
            Health::Working => None,
            Health::Partial(why) | Health::Failing(why) => Some(why.clone()),
        })
    }

    /// Stops the updates, and leaves the table and the name server as they are.
    pub async fn close(mut self) {
        self.tasks.shutdown().await;
    }
}

#[cfg(test)]
mod fixture {
    use serde_json::{Value, json};

    use super::*;

    pub fn subnet() -> NodeSubnet {
        let subnet = json!({
            "node": "n1", "nodeAddress": "192.168.0.1",
            "subnet": "10.244.1.0/24", "podRange": "10.244.0.0/14", "serviceRange": "10.96.0.0/16",
        });
        serde_json::from_value(subnet).unwrap()
    }

    /// From a map of names to lists, in the namespace `shop`. Those later in the alphabet are newer.
    pub fn lists(lists: Value) -> Lists {
        let lists: BTreeMap<Name, Arc<EndpointList>> = serde_json::from_value(lists).unwrap();
        lists.into_iter().zip(1..).map(|((name, list), uid)| (("shop".into(), name), (Uid(uid), list))).collect()
    }
}
