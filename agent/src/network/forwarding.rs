//! Lets the kernel forward the pods' packets, and no others that it did not forward before.
//!
//! `net.ipv4.ip_forward` is the operator's, and is never written. While it is off, forwarding is turned on for each
//! link that has an address, and a table drops what those links would forward for anybody but the pods.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::BRIDGE;
use crate::files::{Survive, at, read_record, write_record};
use crate::services::{remove_table, run_nft};

pub const TABLE: &str = "omega0-forward";
const MACHINE_SWITCH: &str = "/proc/sys/net/ipv4/ip_forward";

/// A link of the machine.
pub struct Link {
    pub index: u64,
    pub name: String,
    pub is_bridge: bool,
}

impl Link {
    fn switch(&self) -> PathBuf {
        Path::new("/proc/sys/net/ipv4/conf").join(&self.name).join("forwarding")
    }
}

fn is_off(switch: impl AsRef<Path>) -> bool {
    fs::read_to_string(switch).is_ok_and(|text| text.trim() == "0")
}

#[derive(Clone)]
pub struct Forwarding {
    /// Lists the indexes of the links on which the agent has turned forwarding on. It does not outlast a boot.
    record: PathBuf,
}

impl Forwarding {
    pub fn of(run_folder: &Path) -> Forwarding {
        Forwarding { record: run_folder.join("forwarding.json") }
    }

    /// Turns on forwarding for `links`, which are those that have an address. Call this from time to time, since links
    /// come and go, and reloading a firewall may remove the table.
    pub fn enable(&self, links: &[Link]) -> io::Result<()> {
        if !is_off(MACHINE_SWITCH) {
            return self.disable(links);
        }
        let turned_on: BTreeSet<u64> = read_record(&self.record)?.unwrap_or_default();
        let ours = Vec::from_iter(links.iter().filter(|link| turned_on.contains(&link.index) || is_off(link.switch())));
        // A link that has lost its address still forwards, so it stays listed.
        let indexes = turned_on.iter().copied().chain(ours.iter().map(|link| link.index)).collect();
        if indexes != turned_on {
            write_record(&self.record, &indexes, Survive::ProcessCrash)?;
        }
        // The table comes first, so that there is no moment without it.
        run_nft(&script(&indexes, links))?;
        let mut switches = ours.into_iter().map(Link::switch).filter(|switch| is_off(switch));
        switches.try_for_each(|switch| fs::write(&switch, "1").map_err(at(&switch)))
    }

    /// Undoes [`Forwarding::enable`] on `links`. If the operator has since turned on forwarding for the machine, that
    /// stays.
    pub fn disable(&self, links: &[Link]) -> io::Result<()> {
        let Some(turned_on): Option<BTreeSet<u64>> = read_record(&self.record)? else { return Ok(()) };
        for link in links.iter().filter(|link| turned_on.contains(&link.index) && is_off(MACHINE_SWITCH)) {
            fs::write(link.switch(), "0").map_err(at(&link.switch()))?;
        }
        remove_table(TABLE)?;
        fs::remove_file(&self.record).map_err(at(&self.record))
    }
}

/// Returns the script that replaces the table, for the links on which the agent has `turned_on` forwarding.
fn script(turned_on: &BTreeSet<u64>, links: &[Link]) -> String {
    let mut rules = vec![
        format!("iifname \"{BRIDGE}\" accept"),
        format!("oifname \"{BRIDGE}\" accept"),
        // A node port may lead to a pod of another node.
        "ct status dnat accept".into(),
    ];
    // br_netfilter shows this chain what a bridge passes between its own ports, which never needed forwarding.
    rules.extend(links.iter().filter(|link| link.is_bridge).map(|link| format!("iif {0} oif {0} accept", link.index)));
    rules.extend(turned_on.iter().map(|index| format!("iif {index} drop")));
    let mut lines = ["add", "delete", "add"].map(|verb| format!("{verb} table ip {TABLE}\n")).concat();
    lines += &format!("add chain ip {TABLE} pods-only {{ type filter hook forward priority 0; }}\n");
    rules.iter().fold(lines, |lines, rule| lines + &format!("add rule ip {TABLE} pods-only {rule}\n"))
}
