//! The node's nftables table as a value, and the script that turns one such table into another.
//!
//! Invariant: all text here is made of addresses and numbers. No name that a user chose comes near it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddrV4};

use omega_api::network::{NodeSubnet, Protocol};

use super::routes::{Route, Routes};

/// The chain that every table has.
pub const ENTRY_CHAIN: &str = "services";
/// The chain that sends the node's own traffic to [`ENTRY_CHAIN`].
pub const OWN_HOOK_CHAIN: &str = "translate-own";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ruleset {
    chains: BTreeMap<String, Chain>,
    /// The sets for session affinity. The kernel fills each with the clients of one pod.
    sets: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Chain {
    hook: Option<&'static str>,
    rules: Vec<String>,
}

fn braced(items: impl IntoIterator<Item = impl Display>) -> String {
    format!("{{ {} }}", Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", "))
}

impl Ruleset {
    /// Builds the table for `routes`. `bridge_is_filtered` says whether br_netfilter shows the table what one pod sends
    /// to its neighbour.
    pub fn new(node: &NodeSubnet, routes: &Routes, bridge_is_filtered: bool) -> Ruleset {
        let mut ruleset = Ruleset::default();
        // One chain for each address, so that a change rewrites that of its Service and no other.
        let mut ports_of: BTreeMap<Ipv4Addr, Vec<String>> = BTreeMap::new();
        for ((front, protocol), route) in routes {
            let (chain, port) = (format!("to-{}-{protocol}-{}", front.ip(), front.port()), front.port());
            ports_of.entry(*front.ip()).or_default().push(format!("{protocol} dport {port} goto {chain}"));
            let rules = ruleset.balance(*protocol, route);
            ruleset.add(&chain, None, rules);
        }
        let targets = braced(ports_of.keys().map(|address| format!("{address} : goto to-{address}")));
        ruleset.add(ENTRY_CHAIN, None, (!ports_of.is_empty()).then(|| format!("ip daddr vmap {targets}")));
        ports_of.into_iter().for_each(|(address, rules)| ruleset.add(&format!("to-{address}"), None, rules));

        let enter = [format!("jump {ENTRY_CHAIN}")];
        ruleset.add("translate-incoming", Some("nat hook prerouting priority -100"), enter.clone());
        ruleset.add(OWN_HOOK_CHAIN, Some("nat hook output priority -100"), enter);
        let refusals = refusals(node, routes);
        ruleset.add("refuse-incoming", Some("filter hook prerouting priority -90"), refusals.clone());
        ruleset.add("refuse-own", Some("filter hook output priority -90"), refusals);
        let masquerade_rules = masquerades(node, routes, bridge_is_filtered);
        ruleset.add("disguise", Some("nat hook postrouting priority 100"), masquerade_rules);
        ruleset
    }

    fn add(&mut self, name: &str, hook: Option<&'static str>, rules: impl IntoIterator<Item = String>) {
        self.chains.insert(name.into(), Chain { hook, rules: rules.into_iter().collect() });
    }

    /// Returns the rules that spread clients over the backends. The first of n is taken one time in n, the next one
    /// time in n - 1, and so on.
    fn balance(&mut self, protocol: Protocol, route: &Route) -> Vec<String> {
        let chances = || {
            let chance = |left: usize| if left > 1 { format!("numgen random mod {left} 0 ") } else { String::new() };
            (1..=route.backends.len()).rev().map(chance).zip(&route.backends)
        };
        let send = |backend: &SocketAddrV4| format!("meta l4proto {protocol} dnat to {backend}");
        let mut rules = Vec::new();
        if let Some((service, seconds)) = route.affinity {
            let set = |backend: &SocketAddrV4| format!("clients-{service}-{}", backend.ip());
            let keep =
                |it: &SocketAddrV4| format!("update @{} {{ ip saddr timeout {seconds}s }} {}", set(it), send(it));
            self.sets.extend(route.backends.iter().map(set));
            rules.extend(route.backends.iter().map(|backend| format!("ip saddr @{} {}", set(backend), keep(backend))));
            rules.extend(chances().map(|(chance, backend)| chance + &keep(backend)));
        }
        rules.extend(chances().map(|(chance, backend)| chance + &send(backend)));
        rules
    }

    /// Returns the script for one nftables transaction. It touches only what differs from `before`, and without
    /// `before` it replaces the whole table.
    pub fn script(&self, table: &str, before: Option<&Ruleset>) -> String {
        let (mut lines, nothing) = (Vec::new(), Ruleset::default());
        if before.is_none() {
            lines.extend(["add", "delete", "add"].map(|verb| format!("{verb} table ip {table}")));
        }
        let before = before.unwrap_or(&nothing);
        for set in self.sets.difference(&before.sets) {
            // The kernel stops such a set at 65,535 clients. Told a size, it would take the memory for it at once.
            lines.push(format!("add set ip {table} {set} {{ type ipv4_addr; flags dynamic, timeout; }}"));
        }
        let changed = Vec::from_iter(self.chains.iter().filter(|(name, it)| before.chains.get(*name) != Some(*it)));
        for (name, chain) in &changed {
            lines.push(match chain.hook {
                _ if before.chains.contains_key(*name) => format!("flush chain ip {table} {name}"),
                Some(hook) => format!("add chain ip {table} {name} {{ type {hook}; }}"),
                None => format!("add chain ip {table} {name}"),
            });
        }
        for (name, chain) in &changed {
            lines.extend(chain.rules.iter().map(|rule| format!("add rule ip {table} {name} {rule}")));
        }
        // A chain can be deleted only when no rule leads to it.
        let gone = Vec::from_iter(before.chains.keys().filter(|name| !self.chains.contains_key(*name)));
        for verb in ["flush", "delete"] {
            lines.extend(gone.iter().map(|name| format!("{verb} chain ip {table} {name}")));
        }
        lines.extend(before.sets.difference(&self.sets).map(|set| format!("delete set ip {table} {set}")));
        lines.into_iter().map(|line| line + "\n").collect()
    }
}

/// Returns the rules that refuse traffic. They run after translation, so what is still bound for a Service has no
/// endpoint.
fn refusals(node: &NodeSubnet, routes: &Routes) -> Vec<String> {
    let services = node.service_range;
    let mut rules = vec![
        format!("ip daddr {services} ct state new meta l4proto tcp reject with tcp reset"),
        format!("ip daddr {services} ct state new reject"),
        // A reset for a stray packet would end the connection that it strayed from.
        format!("ip daddr {services} drop"),
    ];
    let unserved = routes.iter().filter(|((front, _), it)| it.backends.is_empty() && !services.contains(*front.ip()));
    rules.extend(unserved.map(|((front, protocol), _)| {
        let manner = if *protocol == Protocol::Tcp { " with tcp reset" } else { "" };
        format!(
            "ip daddr {} {protocol} dport {} ct state new ct status ! dnat reject{manner}",
            front.ip(),
            front.port()
        )
    }));
    rules
}

/// Returns the rules that rewrite the source, which they do only where the answer would otherwise not come back through
/// this node.
fn masquerades(node: &NodeSubnet, routes: &Routes, bridge_is_filtered: bool) -> Vec<String> {
    let NodeSubnet { subnet, pod_range, service_range, .. } = node;
    let neighbours = if bridge_is_filtered {
        let each_to_itself = (2..subnet.size() - 1).map(|host| format!("{0} . {0}", subnet.nth(host)));
        format!("ip saddr . ip daddr {}", braced(each_to_itself))
    } else {
        format!("ip saddr {subnet} ip daddr {subnet}")
    };
    let elsewhere = format!("ip saddr != {subnet} ip daddr != {subnet}");
    let mut rules = vec![
        "oifname \"lo\" return".into(),
        "ip daddr 224.0.0.0/3 return".into(),
        format!("ip saddr {subnet} ip daddr != {pod_range} masquerade"),
        format!("ct status dnat {neighbours} masquerade"),
        format!("ct status dnat ct original ip daddr {service_range} {elsewhere} masquerade"),
    ];
    // These rules match the port too, since other programs also translate the node's address.
    rules.extend(routes.keys().filter(|(front, _)| !service_range.contains(*front.ip())).map(|(front, protocol)| {
        let port = format!("meta l4proto {protocol} ct original proto-dst {}", front.port());
        format!("ct status dnat ct original ip daddr {} {port} {elsewhere} masquerade", front.ip())
    }));
    rules
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::services::fixture::subnet;

    fn ruleset(services: &[(&str, &[&str])]) -> Ruleset {
        let route = |backends: &[&str]| Route {
            backends: backends.iter().map(|it| it.parse().unwrap()).collect(),
            affinity: None,
        };
        let routes = services.iter().map(|(front, to)| ((front.parse().unwrap(), Protocol::Tcp), route(to)));
        Ruleset::new(&subnet(), &routes.collect(), true)
    }

    #[test]
    fn a_change_rewrites_only_the_chain_of_its_service() {
        let other: (&str, &[&str]) = ("10.96.0.2:80", &["10.244.3.3:80"]);
        let before = ruleset(&[("10.96.0.1:80", &["10.244.1.2:80"]), other]);
        let after = ruleset(&[("10.96.0.1:80", &["10.244.1.2:80", "10.244.2.2:81"]), other]);
        let expected = "flush chain ip t to-10.96.0.1-tcp-80\n\
            add rule ip t to-10.96.0.1-tcp-80 numgen random mod 2 0 meta l4proto tcp dnat to 10.244.1.2:80\n\
            add rule ip t to-10.96.0.1-tcp-80 meta l4proto tcp dnat to 10.244.2.2:81\n";
        assert_eq!(after.script("t", Some(&before)), expected);
        assert_eq!(after.script("t", Some(&after)), "");
        assert!(ruleset(&[other]).script("t", Some(&after)).ends_with("delete chain ip t to-10.96.0.1-tcp-80\n"));
    }
}
