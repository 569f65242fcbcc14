//! The bridge and the routes, through `ip`. All of it blocks.
//!
//! Invariant: a network namespace has one bridge of this name, and only the agent whose id is in its hardware address
//! changes it, the routes or the table. Making the bridge is thus how an agent takes the machine's pod network.

use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use omega_api::network::{Cidr, NodeSubnet};
use serde_json::Value;

use super::forwarding::{Forwarding, Link};
use super::plan::{Address, PROTOCOL, Route, Survey};
use super::{BRIDGE, Segment, State};
use crate::{services, tool};

#[derive(Clone)]
pub struct Bridge {
    hardware_address: String,
    forwarding: Forwarding,
}

pub fn ip(words: &str) -> Result<String, String> {
    tool::run(Command::new(tool::find("ip")?).args(words.split(' ')), "")
}

fn list(words: &str) -> Result<Vec<Value>, String> {
    serde_json::from_str(&ip(&format!("-json {words}"))?).map_err(|error| format!("cannot read `ip {words}`: {error}"))
}

/// Runs several `ip` commands, and goes on after one that fails.
fn batch(commands: &[String]) -> Result<(), String> {
    if commands.is_empty() {
        return Ok(());
    }
    tool::run(Command::new(tool::find("ip")?).args(["-force", "-batch", "-"]), &(commands.join("\n") + "\n")).map(drop)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn exists() -> bool {
    Path::new("/proc/sys/net/ipv4/conf").join(BRIDGE).exists()
}

/// Returns the names of the links that are on the bridge.
pub fn ports() -> Result<Vec<String>, String> {
    let links = list("link show")?;
    Ok(links.iter().filter(|link| link["master"] == BRIDGE).map(|link| text(&link["ifname"]).into()).collect())
}

/// Returns the links that `ip WORDS` lists, but for loopback.
fn links(words: &str) -> Result<Vec<Link>, String> {
    let read = |link: &Value| {
        let is_bridge = link["linkinfo"]["info_kind"] == "bridge";
        Some(Link { index: link["ifindex"].as_u64()?, name: link["ifname"].as_str()?.into(), is_bridge })
    };
    Ok(list(&format!("-details {words}"))?.iter().filter_map(read).filter(|link| link.name != "lo").collect())
}

fn survey() -> Result<Survey, String> {
    let mut survey = Survey::default();
    for link in list("-4 address show")? {
        let read = |it: &Value| {
            Some(Address {
                link: text(&link["ifname"]).into(),
                mtu: link["mtu"].as_u64()?.try_into().ok()?,
                address: text(&it["local"]).parse().ok()?,
                prefix: it["prefixlen"].as_u64()?.try_into().ok()?,
            })
        };
        survey.addresses.extend(link["addr_info"].as_array().into_iter().flatten().filter_map(read));
    }
    let read = |it: &Value| {
        let to = text(&it["dst"]);
        Some(Route {
            to: to.parse().or_else(|_| to.parse().map(|one: Ipv4Addr| Cidr::around(one, 32))).ok()?,
            via: text(&it["gateway"]).parse().ok(),
            link: text(&it["dev"]).into(),
            is_ours: it["protocol"] == PROTOCOL,
        })
    };
    survey.routes.extend(list("-4 -Numeric route show")?.iter().filter_map(read));
    Ok(survey)
}

impl Bridge {
    /// Returns the bridge of the agent with this id, which is in hexadecimal digits.
    pub fn of(agent_id: &str, run_folder: &Path) -> Bridge {
        let bytes = u64::from_str_radix(agent_id, 16).unwrap_or_default().to_be_bytes();
        let hardware_address = bytes[..5].iter().fold("02".to_owned(), |text, byte| format!("{text}:{byte:02x}"));
        Bridge { hardware_address, forwarding: Forwarding::of(run_folder) }
    }

    fn is_ours(&self) -> Result<bool, String> {
        Ok(exists() && list(&format!("link show {BRIDGE}"))?.iter().any(|it| it["address"] == *self.hardware_address))
    }

    /// Makes the bridge, as yet without an address, unless this agent has made it before.
    pub fn claim(&self) -> Result<(), String> {
        match ip(&format!("link add name {BRIDGE} address {} type bridge", self.hardware_address)) {
            Err(error) if !exists() => Err(format!("cannot make a bridge: {error}")),
            Err(_) if !self.is_ours()? => Err(format!(
                "the link {BRIDGE} is not this agent's, and a machine has one pod network; stop the agent that made \
                 it, or if that is gone run `omega agent --remove-network` with its --data"
            )),
            _ => Ok(()),
        }
    }

    /// Brings the bridge and the routes in line with the cell's subnets.
    pub fn arrange(&self, own: &NodeSubnet, all: &[NodeSubnet]) -> State {
        self.try_to_arrange(own, all).unwrap_or_else(|why| State::Waiting { reason: "SetupFailed", why })
    }

    fn try_to_arrange(&self, own: &NodeSubnet, all: &[NodeSubnet]) -> Result<State, String> {
        if !self.is_ours()? {
            self.claim()?;
        }
        let link = list(&format!("link show {BRIDGE}"))?.pop().unwrap_or_default();
        let mut host = survey()?;
        let clash = host.clash(own);
        // A clash that comes later, as with a VPN, is no reason to take the network from the pods.
        if let Some(why) = clash.clone().filter(|_| !host.has_gateway(own)) {
            return Ok(State::Waiting { reason: "RangeClash", why });
        }
        if !host.has_gateway(own) {
            batch(&host.address_changes(own))?;
            // This has replies between two pods of the bridge translated too. Not every kernel has the option.
            drop(ip(&format!("link set {BRIDGE} type bridge nf_call_iptables 1")));
            host = survey()?;
        } else if link["flags"].as_array().is_some_and(|flags| !flags.contains(&"UP".into())) {
            ip(&format!("link set {BRIDGE} up"))?;
            host = survey()?;
        }
        self.forwarding
            .enable(&links("-4 address show")?)
            .map_err(|error| format!("cannot turn on forwarding: {error}"))?;
        let (changes, unreached) = host.route_changes(own, all);
        let failure = batch(&changes).err();
        let unreached = unreached.first().map(|peer| {
            let (node, address, count) = (&peer.node, peer.node_address, unreached.len());
            format!(
                "there is no route to the pods of {count} of the nodes, such as {node} at {address}; nodes must share \
                 a link, so give each agent an --address on it"
            )
        });
        let bridge_index = link["ifindex"].as_u64().unwrap_or_default();
        let segment = Segment { subnet: own.clone(), mtu: host.mtu(own), bridge_index };
        Ok(State::Ready { segment, trouble: clash.or(failure).or(unreached) })
    }

    /// Removes the bridge with its ports, the routes and the tables. The bridge goes last, since it shows who owns
    /// them.
    pub fn remove(&self) -> Result<(), String> {
        // Without a bridge, what is left belongs to nobody.
        if exists() && !self.is_ours()? {
            return Ok(());
        }
        services::remove_table(BRIDGE).map_err(|error| error.to_string())?;
        self.forwarding
            .disable(&links("link show")?)
            .map_err(|error| format!("cannot turn off forwarding: {error}"))?;
        batch(&survey()?.route_removals())?;
        let ports = ports()?.into_iter().filter(|port| port.starts_with("veth"));
        // A port may disappear meanwhile with its namespace, so failures are ignored.
        drop(batch(&Vec::from_iter(ports.map(|port| format!("link delete {port}")))));
        if exists() {
            ip(&format!("link delete {BRIDGE}"))?;
        }
        Ok(())
    }
}
