//! Finds out whether the machine's own firewall lets pods reach each other and their name server.
//!
//! The agent changes no rule but its own. Reading another program's rules cannot tell what they do, so the agent sends
//! packets between two namespaces on the bridge. It does that only where there are such rules, and only when they have
//! changed or dropped packets the last time. Every function here blocks.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, io};

use serde_json::Value;

use super::namespaces::inside;
use super::{Attachment, BRIDGE, Namespaces, Segment, bridge, forwarding};
use crate::services::DNS_PORT;
use crate::tool;

/// A new link takes up to a second to carry packets.
const PATIENCE: Duration = Duration::from_secs(3);
const RESEND_INTERVAL: Duration = Duration::from_millis(50);
/// A DNS query for the address of `cluster.local`, which the name server answers by itself.
const QUESTION: &[u8] = b"\0\x01\0\0\0\x01\0\0\0\0\0\0\x07cluster\x05local\0\0\x01\0\x01";
const LEGACY_TABLES: &str = "/proc/net/ip_tables_names";

/// One table of another program.
#[derive(Clone, Debug, PartialEq)]
struct Table {
    name: String,
    rules: String,
}

/// Where packets were dropped.
#[derive(Clone, Copy)]
enum Chain {
    Forward,
    Input,
}

impl Table {
    fn has(&self, chain: Chain) -> bool {
        let marks = match chain {
            Chain::Forward => ["hook forward", "-P FORWARD"],
            Chain::Input => ["hook input", "-P INPUT"],
        };
        marks.iter().any(|mark| self.rules.contains(mark))
    }
}

#[derive(Default)]
pub struct Firewall {
    /// The tables as they were when the pods' packets last got through.
    harmless: Vec<Table>,
}

impl Firewall {
    /// Returns what is dropped, with the remedy. If that cannot be found out now, it is tried at the next call.
    pub fn check(&mut self, namespaces: &Namespaces, segment: &Segment) -> Option<String> {
        let log = |why: &String| tracing::debug!("cannot check the firewall: {why}");
        let tables = foreign_tables().inspect_err(log).ok()?;
        if tables.is_empty() || tables == self.harmless {
            return None;
        }
        let probe = |one: &Attachment, other: &Attachment| probe(namespaces, one, other).map_err(|it| it.to_string());
        let dropped = namespaces.with_trial(segment, |one| namespaces.with_trial(segment, |other| probe(one, other)));
        let dropped = dropped.inspect_err(log).ok()?;
        self.harmless = if dropped.is_some() { Vec::new() } else { tables.clone() };
        dropped.map(|chain| explain(chain, &tables))
    }
}

fn explain(chain: Chain, tables: &[Table]) -> String {
    let names = Vec::from_iter(tables.iter().filter(|table| table.has(chain)).map(|table| &*table.name)).join(" or ");
    match chain {
        Chain::Forward => format!(
            "the firewall drops packets between pods, in the forward chain of {names}; accept those from and to \
             {BRIDGE}, as with `iptables -I FORWARD -i {BRIDGE} -j ACCEPT` and the same with -o"
        ),
        Chain::Input => format!(
            "the firewall drops the pods' DNS queries, in the input chain of {names}; accept port {DNS_PORT} from \
             {BRIDGE} over UDP and TCP, as with `ufw allow in on {BRIDGE} to any port {DNS_PORT}`"
        ),
    }
}

/// Returns the tables of other programs that filter forwarded or incoming IPv4 packets.
fn foreign_tables() -> Result<Vec<Table>, String> {
    let nft = |words: &[&str]| tool::run(Command::new(tool::find("nft")?).args(words), "");
    let listing: Value = serde_json::from_str(&nft(&["--json", "list", "tables"])?).map_err(|it| it.to_string())?;
    let mut tables = Vec::new();
    for table in listing["nftables"].as_array().into_iter().flatten().map(|entry| &entry["table"]) {
        if let (Some(family @ ("ip" | "inet" | "bridge")), Some(name)) =
            (table["family"].as_str(), table["name"].as_str())
            && ![BRIDGE, forwarding::TABLE].contains(&name)
        {
            let rules = nft(&["--stateless", "--terse", "list", "table", family, name])?;
            tables.push(Table { name: format!("the table {family} {name}"), rules });
        }
    }
    if fs::read_to_string(LEGACY_TABLES).is_ok_and(|names| names.lines().any(|name| name == "filter"))
        && let Ok(program) = tool::find("iptables-legacy")
    {
        tables.push(Table { name: "iptables-legacy".into(), rules: tool::run(Command::new(program).arg("-S"), "")? });
    }
    tables.retain(|table| table.has(Chain::Forward) || table.has(Chain::Input));
    Ok(tables)
}

/// Returns the first chain that drops a packet.
fn probe(namespaces: &Namespaces, one: &Attachment, other: &Attachment) -> io::Result<Option<Chain>> {
    let (near, far) = (namespaces.path(&one.id), namespaces.path(&other.id));
    // With this route the packets of one direction are routed, like those for another node, and the others are bridged.
    let route = format!("route add {}/32 via {}", other.address, one.gateway);
    inside(&near, || bridge::ip(&route).map_err(io::Error::other))?;
    for (from, to, address) in [(&near, &far, other.address), (&far, &near, one.address)] {
        let sender = inside(from, || UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)))?;
        let receiver = inside(to, || UdpSocket::bind((address, 0)))?;
        if !arrives(&sender, receiver.local_addr()?, &receiver)? {
            return Ok(Some(Chain::Forward));
        }
    }
    let (sender, server) = (inside(&near, || UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)))?, (one.gateway, DNS_PORT));
    // If the port is taken, the name server has it, and its answer shows that the question got in.
    let stand_in = UdpSocket::bind(server);
    Ok((!arrives(&sender, server.into(), stand_in.as_ref().unwrap_or(&sender))?).then_some(Chain::Input))
}

/// Sends a DNS question to `address` until anything comes to `receiver`, or it is too late.
fn arrives(sender: &UdpSocket, address: SocketAddr, receiver: &UdpSocket) -> io::Result<bool> {
    receiver.set_read_timeout(Some(RESEND_INTERVAL))?;
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        sender.send_to(QUESTION, address)?;
        if receiver.recv(&mut [0]).is_ok() {
            return Ok(true);
        }
    }
    Ok(false)
}
