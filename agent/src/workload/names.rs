//! What a container knows of names: its own, `/etc/hosts` and `/etc/resolv.conf`, as Kubernetes documents them.

use std::net::{IpAddr, Ipv4Addr};

use omega_api::model::DnsPolicy;
use omega_api::network::CLUSTER_DOMAIN as DOMAIN;

use super::{Sandbox, Workload};

const MAX_LABEL_BYTES: usize = 63;
/// The kernel's limit.
const MAX_HOSTNAME_BYTES: usize = 64;
/// Resolvers read no more.
const MAX_NAMESERVERS: usize = 3;
const MAX_SEARCHES: usize = 32;
const LOCAL_HOSTS: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback";

#[derive(Default)]
struct Resolver {
    nameservers: Vec<String>,
    searches: Vec<String>,
    options: Vec<String>,
}

impl Resolver {
    fn read(text: &str) -> Resolver {
        let mut resolver = Resolver::default();
        for line in text.lines() {
            let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace().map(String::from);
            match words.next().as_deref() {
                Some("nameserver") => resolver.nameservers.extend(words.next()),
                Some("search" | "domain") => resolver.searches = words.filter(|word| word != ".").collect(),
                Some("options") => resolver.options.extend(words),
                _ => {}
            }
        }
        resolver
    }

    fn text(&self) -> String {
        let line = |key: &str, words: &[&str]| (!words.is_empty()).then(|| format!("{key} {}\n", words.join(" ")));
        let servers = distinct(&self.nameservers, MAX_NAMESERVERS).into_iter().map(|it| line("nameserver", &[it]));
        let rest = [
            line("search", &distinct(&self.searches, MAX_SEARCHES)),
            line("options", &distinct(&self.options, usize::MAX)),
        ];
        servers.chain(rest).flatten().collect()
    }
}

fn distinct(words: &[String], most: usize) -> Vec<&str> {
    let mut seen = std::collections::BTreeSet::new();
    words.iter().map(String::as_str).filter(|word| seen.insert(*word)).take(most).collect()
}

impl Workload {
    fn short_name(&self) -> &str {
        let name = if self.spec.hostname.is_empty() { &self.identity.name } else { &self.spec.hostname };
        name[..name.floor_char_boundary(MAX_LABEL_BYTES)].trim_end_matches(['-', '.'])
    }

    fn full_name(&self) -> Option<String> {
        let (subdomain, namespace) = (&self.spec.subdomain, &self.identity.namespace);
        (!subdomain.is_empty()).then(|| format!("{}.{subdomain}.{namespace}.svc.{DOMAIN}", self.short_name()))
    }

    pub fn hostname(&self) -> String {
        self.full_name().filter(|_| self.spec.set_hostname_as_fqdn).unwrap_or_else(|| self.short_name().into())
    }

    pub(super) fn check_names(&self) -> Result<(), String> {
        let (spec, config) = (&self.spec, &self.spec.dns_config);
        let options = config.options.iter().flat_map(|option| [&option.name, &option.value]);
        let mut words = config.searches.iter().chain(options).chain([&spec.hostname, &spec.subdomain]);
        if let Some(word) = words.find(|word| word.contains(|it: char| it.is_whitespace() || it.is_control())) {
            Err(format!("{word:?} in hostname, subdomain or dnsConfig must be one word"))
        } else if let Some(server) = config.nameservers.iter().find(|server| server.parse::<IpAddr>().is_err()) {
            Err(format!("dnsConfig.nameservers: {server:?} is not an IP address"))
        } else if spec.dns_policy == DnsPolicy::None && config.nameservers.is_empty() {
            Err("dnsPolicy None needs dnsConfig.nameservers".into())
        } else if self.hostname().len() > MAX_HOSTNAME_BYTES {
            Err(format!("setHostnameAsFQDN: {} is longer than {MAX_HOSTNAME_BYTES} bytes", self.hostname()))
        } else {
            Ok(())
        }
    }

    /// Returns the content of `/etc/hosts`. For a pod on the node's network, it begins with the node's file.
    pub fn hosts(&self, of_node: Option<&str>) -> String {
        let start = of_node.filter(|_| self.identity.sandbox == Sandbox::Host).unwrap_or(LOCAL_HOSTS).trim_end();
        let names = Vec::from_iter(self.full_name().into_iter().chain([self.short_name().into()]));
        let own = format!("{}\t{}", self.identity.pod_address(), names.join("\t"));
        let aliases =
            self.spec.host_aliases.iter().map(|alias| format!("{}\t{}", alias.ip, alias.hostnames.join("\t")));
        [start.into(), own].into_iter().chain(aliases).map(|line| line + "\n").collect()
    }

    pub fn wants_cell_names(&self) -> bool {
        match self.spec.dns_policy {
            DnsPolicy::ClusterFirst => !self.spec.host_network,
            DnsPolicy::ClusterFirstWithHostNet => true,
            DnsPolicy::Default | DnsPolicy::None => false,
        }
    }

    /// Returns the content of `/etc/resolv.conf`, given the node's file and the address of the node's DNS server, if it
    /// has one.
    pub fn resolver(&self, of_node: &str, server: Option<Ipv4Addr>) -> String {
        let (mut resolver, config) = (Resolver::read(of_node), &self.spec.dns_config);
        match server.map(|server| server.to_string()) {
            _ if self.spec.dns_policy == DnsPolicy::None => resolver = Resolver::default(),
            Some(server) if self.wants_cell_names() => {
                let own = [format!("{}.svc.{DOMAIN}", self.identity.namespace), format!("svc.{DOMAIN}"), DOMAIN.into()];
                resolver.searches.splice(..0, own);
                (resolver.nameservers, resolver.options) = (vec![server], vec!["ndots:5".into()]);
            }
            // The node's loopback is out of the pod's reach, and the node's server forwards to it.
            Some(server) if self.identity.sandbox != Sandbox::Host => {
                let is_local = |it: &&mut String| it.parse().is_ok_and(|it: IpAddr| it.is_loopback());
                resolver.nameservers.iter_mut().filter(is_local).for_each(|local| local.clone_from(&server));
            }
            _ => {}
        }
        resolver.nameservers.extend_from_slice(&config.nameservers);
        resolver.searches.extend_from_slice(&config.searches);
        for option in &config.options {
            let (name, value) = (&option.name, &option.value);
            resolver.options.retain(|known| known.split(':').next() != Some(name));
            resolver.options.push(if value.is_empty() { name.clone() } else { format!("{name}:{value}") });
        }
        resolver.text()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::network::Attachment;
    use crate::resource_amounts::ResourceAmounts;
    use crate::workload::Identity;

    const SERVER: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 1);

    fn read(mut spec: Value) -> Workload {
        spec["containers"] = json!([{"name": "c", "image": "a"}]);
        let identity =
            Identity { namespace: "ns".into(), name: "p".into(), address: "10.9.9.9".into(), ..Default::default() };
        let workload = Workload::read(identity, &spec, ResourceAmounts::default());
        let own = Attachment { id: "1".into(), link: "veth".into(), address: [10, 1, 0, 2].into(), gateway: SERVER };
        workload.in_sandbox(if workload.wants_own_network() { Sandbox::Own(own) } else { Sandbox::Host })
    }

    #[test]
    fn the_policy_chooses_the_servers_and_the_config_adds_to_them() {
        let of_node = "# note\nnameserver 127.0.0.53\nsearch corp\noptions edns0\n";
        let cell =
            "nameserver 10.1.0.1|search ns.svc.cluster.local svc.cluster.local cluster.local corp|options ndots:5|";
        let node = "nameserver 127.0.0.53|search corp|options edns0|";
        let config = json!({"nameservers": ["10.0.0.9"], "searches": ["corp", "x"], "options": [{"name": "ndots", "value": "2"}, {"name": "rotate"}]});
        for (spec, server, expected) in [
            (json!({}), Some(SERVER), cell),
            (json!({}), None, node),
            (json!({"hostNetwork": true}), Some(SERVER), node),
            (json!({"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"}), Some(SERVER), cell),
            (json!({"dnsPolicy": "Default"}), Some(SERVER), "nameserver 10.1.0.1|search corp|options edns0|"),
            (
                json!({"dnsPolicy": "None", "dnsConfig": config}),
                Some(SERVER),
                "nameserver 10.0.0.9|search corp x|options ndots:2 rotate|",
            ),
            (
                json!({"dnsConfig": config}),
                Some(SERVER),
                "nameserver 10.1.0.1|nameserver 10.0.0.9|search ns.svc.cluster.local svc.cluster.local cluster.local corp x|options ndots:2 rotate|",
            ),
        ] {
            assert_eq!(read(spec.clone()).resolver(of_node, server).replace('\n', "|"), expected, "{spec}");
        }
    }

    #[test]
    fn a_pod_finds_its_own_names_at_its_own_address() {
        let named = read(json!({"hostname": "h", "subdomain": "s", "setHostnameAsFQDN": true}));
        assert_eq!(named.hostname(), "h.s.ns.svc.cluster.local");
        assert_eq!(named.hosts(Some("1.1.1.1 a")), format!("{LOCAL_HOSTS}\n10.1.0.2\th.s.ns.svc.cluster.local\th\n"));
        assert_eq!(read(json!({"hostNetwork": true})).hosts(Some("1.1.1.1 a\n")), "1.1.1.1 a\n10.9.9.9\tp\n");
    }

    #[test]
    fn names_that_would_spoil_a_file_are_refused() {
        for (spec, expected) in [
            (json!({"dnsConfig": {"searches": ["a\nnameserver 1.1.1.1"]}}), "must be one word"),
            (json!({"dnsConfig": {"nameservers": ["dns"]}}), "not an IP address"),
            (json!({"dnsPolicy": "None"}), "needs dnsConfig.nameservers"),
            (json!({"dnsPolicy": "Other"}), "dnsPolicy"),
            (json!({"subdomain": "s".repeat(60), "setHostnameAsFQDN": true}), "longer than 64"),
        ] {
            let message = read(spec).waiting_reason.map(|waiting_reason| waiting_reason.message).unwrap_or_default();
            assert!(message.contains(expected), "{expected:?} is not in {message:?}");
        }
    }
}
