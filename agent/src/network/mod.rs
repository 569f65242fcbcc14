//! The node's part of the pods' network: a bridge, routes to the other nodes, and a namespace for each pod.
//!
//! Invariant: it follows the mirror and never waits for the store, so it keeps working while the store is away.

mod bridge;
mod firewall;
mod forwarding;
mod namespaces;
mod plan;
mod spare;
pub mod store_relay;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use omega_api::network::NodeSubnet;
use omega_core::{CellState, Delta, Object, Uid, kind};
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep_until, timeout};

use self::bridge::Bridge;
use self::firewall::Firewall;
pub use self::namespaces::{Attachment, Namespaces};
pub use self::spare::Spare;
use crate::message::short;
use crate::services::{HostPortMapping, NameServerLaunch, Services};
use crate::{AgentError, PodNetwork, tool};

const BRIDGE: &str = "omega0";
const STARTING: &str = "Starting";
/// How often [`keep`] sets up the bridge and the routes again although no subnet has changed. Routes vanish when a link
/// goes down, and somebody may have ended an overlap between the cell's ranges and the machine's addresses.
const REVIEW_INTERVAL: Duration = Duration::from_secs(10);
/// How often [`Network::changed`] polls the state that the background tasks report. A poll changes nothing.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// How often the state is polled while pods wait for the first nftables table.
const EAGER_LOOK_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// Pods share the node's network.
    Off { reason: &'static str, why: String },
    /// Pods that need an address wait.
    Waiting { reason: &'static str, why: String },
    /// Pods get addresses, although some traffic may not arrive.
    Ready { segment: Segment, trouble: Option<String> },
}

/// This node's part of the pods' network: its subnet and its bridge.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    pub subnet: NodeSubnet,
    pub mtu: u32,
    /// The bridge's interface index. A new index means a new bridge, which has none of the old one's pods.
    pub bridge_index: u64,
}

impl State {
    pub fn by_choice() -> State {
        State::Off { reason: "HostNetwork", why: "pods share the node's network, by --pod-network host".into() }
    }

    fn without_subnet() -> State {
        let why = "the node has no subnet yet; the controllers give it one, so see that they run, and see the node's \
                   condition SubnetAssigned";
        State::Waiting { reason: "NoSubnet", why: why.into() }
    }

    pub fn is_off(&self) -> bool {
        matches!(self, State::Off { .. })
    }

    /// Returns the reason and the message for the node's condition, unless all is well.
    pub fn problem(&self) -> Option<(&'static str, String)> {
        match self {
            State::Off { reason, why } | State::Waiting { reason, why } => Some((*reason, short(why))),
            State::Ready { trouble, .. } => trouble.as_deref().map(|trouble| ("Degraded", short(trouble))),
        }
    }
}

pub struct Network {
    node: String,
    state: State,
    bridge: Bridge,
    namespaces: Namespaces,
    subnets: watch::Sender<BTreeMap<Uid, NodeSubnet>>,
    /// The task that maintains the bridge and the routes, and the state that it reports.
    keeper: Option<(JoinHandle<()>, watch::Receiver<State>)>,
    services: Option<(NodeSubnet, Services)>,
    name_server: NameServerLaunch,
    host_ports: Vec<HostPortMapping>,
    next_look: Instant,
}

impl Network {
    /// Makes this agent the owner of the machine's one pod network, if `mode` asks for that, by creating the bridge. A
    /// failure shows in [`Network::state`]. This call blocks. (The name has nothing to do with volume claims.)
    pub fn claim(mode: PodNetwork, node: &str, namespaces: Namespaces, name_server: Vec<OsString>) -> Network {
        let name_server = NameServerLaunch::new(name_server, &namespaces.mounts);
        let bridge = namespaces.bridge();
        let state = match mode {
            PodNetwork::Host => State::by_choice(),
            PodNetwork::Bridge => match take(&bridge, &namespaces) {
                Ok(()) => State::without_subnet(),
                // Do not fall back to the node's own network. Pods there can reach the node's loopback, which needs
                // host access, and their authors may not have that.
                Err(why) => {
                    let why = format!("{why}; containers wait, unless the agent has --pod-network host");
                    tracing::warn!("{why}");
                    State::Waiting { reason: "Unavailable", why }
                }
            },
        };
        if state.is_off() {
            warn_if_left(remove(&bridge, &namespaces));
        }
        Network {
            node: node.into(),
            state,
            bridge,
            namespaces,
            subnets: watch::Sender::default(),
            keeper: None,
            services: None,
            name_server,
            host_ports: Vec::new(),
            next_look: Instant::now(),
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Begins to follow the cell.
    pub fn join(&mut self, cell: &CellState) {
        // `claim` leaves exactly this state when it has made the bridge. In any other there is nothing to maintain.
        if self.state == State::without_subnet() {
            cell.objects().into_iter().for_each(|object| self.note_subnet(object, true));
            let (sender, arranged) = watch::channel(self.state.clone());
            let keeper =
                keep(self.bridge.clone(), self.namespaces(), self.node.clone(), self.subnets.subscribe(), sender);
            self.keeper = Some((tokio::spawn(keeper), arranged));
        }
    }

    pub fn update(&mut self, delta: &Delta) {
        self.note_subnet(delta.object(), delta.after.is_some());
        if let Some((_, services)) = &mut self.services {
            services.update(delta);
        }
    }

    fn note_subnet(&mut self, object: &Object, exists: bool) {
        if object.key().kind.as_str() == kind::NODE_SUBNET {
            let read = exists.then(|| NodeSubnet::read(object));
            let read = read.and_then(|it| it.inspect_err(|why| tracing::warn!("{}: {why}", object.key())).ok());
            self.subnets.send_modify(|all| match read {
                Some(subnet) => drop(all.insert(object.uid(), subnet)),
                None => drop(all.remove(&object.uid())),
            });
        }
    }

    pub fn set_host_ports(&mut self, ports: Vec<HostPortMapping>) {
        if let Some((_, services)) = &mut self.services {
            services.set_host_ports(ports.clone());
        }
        self.host_ports = ports;
    }

    /// Returns when there is something for [`Network::settle`] to do. It is safe to cancel.
    pub async fn changed(&mut self) {
        loop {
            let Some((_, arranged)) = &mut self.keeper else { return std::future::pending().await };
            tokio::select! {
                Ok(()) = arranged.changed() => return,
                () = sleep_until(self.next_look) => {}
            }
            let is_eager = matches!(self.state, State::Waiting { reason: STARTING, .. });
            self.next_look = Instant::now() + if is_eager { EAGER_LOOK_INTERVAL } else { LOOK_INTERVAL };
            if self.present_state() != self.state {
                return;
            }
        }
    }

    /// Starts the table and the DNS server once the bridge has its address, and brings the state up to date.
    pub async fn settle(&mut self, cell: &CellState) {
        let Some((_, arranged)) = &self.keeper else { return };
        let arranged = arranged.borrow().clone();
        if let State::Ready { segment: Segment { subnet, .. }, .. } = arranged
            && self.services.as_ref().is_none_or(|(served, _)| *served != subnet)
        {
            if let Some((_, old)) = self.services.take() {
                old.close().await;
            }
            let services =
                Services::start(BRIDGE, subnet.clone(), self.name_server.clone(), self.host_ports.clone(), cell);
            self.services = Some((subnet, services));
            self.next_look = Instant::now();
        }
        let state = self.present_state();
        if let Some((_, why)) = state.problem().filter(|(reason, _)| state != self.state && *reason != STARTING) {
            tracing::warn!("the pods' network: {why}");
        }
        self.state = state;
    }

    fn present_state(&self) -> State {
        let Some((_, arranged)) = &self.keeper else { return self.state.clone() };
        match (arranged.borrow().clone(), &self.services) {
            (State::Ready { segment, trouble }, Some((served, services))) if *served == segment.subnet => {
                // A table that was in force stays so, even if an update of it fails.
                let was_ready = matches!(&self.state, State::Ready { segment: known, .. } if known.subnet == *served);
                match was_ready || services.is_in_force() {
                    true => State::Ready { segment, trouble: trouble.or_else(|| services.problem()) },
                    false => State::Waiting { reason: STARTING, why: services.problem().unwrap_or_default() },
                }
            }
            (State::Ready { .. }, _) => {
                State::Waiting { reason: STARTING, why: "the table is not in force yet".into() }
            }
            (other, _) => other,
        }
    }

    /// Stops the network's tasks. Unless `pods_stay`, it removes all that the agent made, which also ends the name
    /// server.
    pub async fn close(self, pods_stay: bool) {
        let Network { bridge, namespaces, subnets, keeper, services, .. } = self;
        drop(subnets);
        if let Some((keeper, _)) = keeper {
            drop(keeper.await);
        }
        if let Some((_, services)) = services {
            services.close().await;
        }
        namespaces.close().await;
        if !pods_stay {
            drop(spawn_blocking(move || warn_if_left(remove(&bridge, &namespaces))).await);
        }
    }

    pub fn namespaces(&self) -> Namespaces {
        self.namespaces.clone()
    }
}

/// Keeps the bridge and the routes in step with `subnets`. It ends when their sender is gone, and never in the middle
/// of a change.
async fn keep(
    bridge: Bridge,
    namespaces: Namespaces,
    node: String,
    mut subnets: watch::Receiver<BTreeMap<Uid, NodeSubnet>>,
    state: watch::Sender<State>,
) {
    let mut own: Option<NodeSubnet> = None;
    let mut firewall = Firewall::default();
    loop {
        let all = Vec::from_iter(subnets.borrow_and_update().values().cloned());
        // `all` is ordered by uid, so the node's last entry is its newest subnet. While the controllers replace a
        // subnet, the node may have no entry. It then keeps using the previous subnet, unless that has been given to
        // another node, whose pods would get the same addresses.
        own = all.iter().rfind(|subnet| subnet.node.as_str() == node).cloned().or(own);
        if own.take_if(|own| all.iter().any(|it| it.subnet == own.subnet && it.node != own.node)).is_some() {
            state.send_replace(State::without_subnet());
        }
        if let Some(own) = own.clone() {
            let (bridge, namespaces) = (bridge.clone(), namespaces.clone());
            let arrange = move || {
                let mut arranged = bridge.arrange(&own, &all);
                if let State::Ready { segment, trouble: trouble @ None } = &mut arranged {
                    *trouble = firewall.check(&namespaces, segment);
                }
                (arranged, firewall)
            };
            let Ok((arranged, checked)) = spawn_blocking(arrange).await else { return };
            firewall = checked;
            state.send_if_modified(|state| std::mem::replace(state, arranged) != *state);
        }
        if let Ok(Err(_)) = timeout(REVIEW_INTERVAL, subnets.changed()).await {
            return;
        }
    }
}

/// Does the work of [`Network::claim`]: checks for root and the tools, prepares the network namespaces and creates the
/// bridge. If the agent's first attempt fails, it removes what it prepared.
fn take(bridge: &Bridge, namespaces: &Namespaces) -> Result<(), String> {
    if !rustix::process::geteuid().is_root() {
        return Err("a network for pods needs an agent that runs as root".into());
    }
    tool::find("ip").and(tool::find("nft")).and(namespaces::find_plugins())?;
    let is_first = !namespaces.data.exists();
    let prepared = namespaces.prepare().map_err(|error| format!("cannot make a network namespace: {error}"));
    let claimed = prepared.and_then(|()| bridge.claim());
    if claimed.is_err() && is_first {
        drop(namespaces.remove_all());
    }
    claimed
}

/// Removes the bridge and the namespaces. If the agent has made nothing, this runs no tool.
fn remove(bridge: &Bridge, namespaces: &Namespaces) -> Result<(), String> {
    if namespaces.data.exists() {
        bridge.remove()?;
        namespaces.remove_all().map_err(|error| error.to_string())?;
    }
    Ok(())
}

fn warn_if_left(outcome: Result<(), String>) {
    if let Err(why) = outcome {
        tracing::warn!("{}", AgentError::NetworkStays(why));
    }
}

/// Removes all that an agent which is not running has made, and says whether there was anything.
pub fn remove_stopped(namespaces: &Namespaces) -> Result<bool, AgentError> {
    let had_any = namespaces.data.exists();
    remove(&namespaces.bridge(), namespaces).map(|()| had_any).map_err(AgentError::NetworkStays)
}
