//! `topology`.

use super::values::{list, text};
use super::{Cell, Findings, Item};

fn required_level(pod: &Item) -> Option<&str> {
    pod.annotations.get("kueue.x-k8s.io/podset-required-topology").map(String::as_str)
}

/// The labels from the widest down to `level`, in the first Topology by name that has it.
fn path<'c>(cell: &'c Cell, level: &'c str) -> Vec<&'c str> {
    let mut topologies = Vec::from_iter(cell.all("Topology"));
    topologies.sort_by_key(|topology| &topology.name);
    let down_to_level = |topology: &'c Item| {
        let labels = Vec::from_iter(list(&topology.spec()["levels"]).iter().map(|it| text(&it["nodeLabel"])));
        labels.iter().position(|label| *label == level).map(|last| labels[..=last].to_vec())
    };
    topologies.into_iter().find_map(down_to_level).unwrap_or(vec![level])
}

pub fn topology(cell: &Cell, pod: &Item, host: &Item, is_hold: bool, found: &mut Findings) {
    let Some(level) = required_level(pod) else { return };
    let path = path(cell, level);
    if !found.require("topology/labels", path.iter().all(|label| host.labels.contains_key(*label))) {
        return;
    }
    let is_mate = |it: &&Item| it.uid != pod.uid && it.gang().is_some() && it.gang() == pod.gang();
    let mates = cell.all("Pod").filter(is_mate).filter(|it| required_level(it) == Some(level));
    let placed = mates.clone().filter(|it| it.takes_room()).find_map(|it| cell.node_of(it));
    let held = mates.filter(|_| is_hold).find_map(|it| cell.get(it.holding()?.node?));
    let anchor = placed.map(|there| ("topology/placed", there)).or(held.map(|there| ("topology/held", there)));
    if let Some((clause, there)) = anchor {
        let agrees = |label: &&str| there.labels.get(*label).is_none_or(|value| host.labels[*label] == *value);
        found.require(clause, path.iter().all(agrees));
    }
}
