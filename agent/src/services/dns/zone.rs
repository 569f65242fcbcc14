//! The cell's names, as Kubernetes' DNS specification lays them out.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use hickory_server::proto::rr::rdata::{A, CNAME, PTR, SOA, SRV};
use hickory_server::proto::rr::{Name, RData, Record, RecordType};
use omega_api::network::{CLUSTER_DOMAIN, Endpoint, EndpointList, NodeSubnet};

use crate::services::Lists;

/// The TTL is short, since a headless Service's addresses change with its pods.
const TTL_SECONDS: u32 = 5;
/// ExternalName Services may name each other, even in a ring.
const MAX_ALIASES: usize = 8;

#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    Found,
    /// The name exists, and has no record of this type.
    NoData,
    NoSuchName,
    TooManyAliases,
    /// The rest of the answer is for the host's resolvers to give.
    Outside(Name),
}

pub struct Zone<'a> {
    pub node: &'a NodeSubnet,
    pub lists: &'a Lists,
}

enum Lookup {
    Outside,
    Missing,
    /// The records of every type.
    Exists(Vec<RData>),
}

/// Returns the zone's SOA record, which says for how long a name's absence may be cached.
pub fn start_of_authority() -> Option<Record> {
    let (server, keeper) = (in_domain("ns.dns")?, in_domain("hostmaster")?);
    let data = SOA::new(server.clone(), keeper, 1, 7200, 1800, 86_400, TTL_SECONDS);
    Some(Record::from_rdata(server.base_name().base_name(), TTL_SECONDS, RData::SOA(data)))
}

fn in_domain(start: &str) -> Option<Name> {
    Name::from_ascii(format!("{start}.{CLUSTER_DOMAIN}.")).ok()
}

fn dashed(address: Ipv4Addr) -> String {
    address.to_string().replace('.', "-")
}

fn host_of(endpoint: &Endpoint) -> String {
    endpoint.hostname.clone().unwrap_or_else(|| dashed(endpoint.address))
}

fn addresses<'a>(endpoints: impl Iterator<Item = &'a Endpoint>) -> Vec<RData> {
    BTreeSet::from_iter(endpoints.map(|endpoint| endpoint.address)).into_iter().map(|it| RData::A(A(it))).collect()
}

fn unless_empty(records: Vec<RData>) -> Lookup {
    if records.is_empty() { Lookup::Missing } else { Lookup::Exists(records) }
}

impl Zone<'_> {
    /// Returns the records for `name`, and how the lookup ended. It follows aliases for as long as they stay in the
    /// cell.
    pub fn resolve(&self, name: &Name, wanted: RecordType) -> (Vec<Record>, Ending) {
        let (mut answers, mut name) = (Vec::new(), name.clone());
        for _ in 0..=MAX_ALIASES {
            let mut all = match self.look_up(&name) {
                Lookup::Outside => return (answers, Ending::Outside(name)),
                Lookup::Missing => return (answers, Ending::NoSuchName),
                Lookup::Exists(all) => all,
            };
            let record = |data: RData| Record::from_rdata(name.clone(), TTL_SECONDS, data);
            if let ([RData::CNAME(alias)], false) = (&all[..], matches!(wanted, RecordType::CNAME | RecordType::ANY)) {
                answers.push(record(RData::CNAME(alias.clone())));
                name = alias.0.clone();
                continue;
            }
            all.retain(|data| wanted == RecordType::ANY || data.record_type() == wanted);
            let ending = if all.is_empty() { Ending::NoData } else { Ending::Found };
            answers.extend(all.into_iter().map(record));
            return (answers, ending);
        }
        (Vec::new(), Ending::TooManyAliases)
    }

    fn look_up(&self, name: &Name) -> Lookup {
        let labels = Vec::from_iter(name.iter().map(|label| String::from_utf8_lossy(label).to_ascii_lowercase()));
        let labels = Vec::from_iter(labels.iter().map(String::as_str));
        if let [d, c, b, a, "in-addr", "arpa"] = labels[..] {
            return [a, b, c, d].join(".").parse().map_or(Lookup::Outside, |address| self.names_of(address));
        }
        let domain = Vec::from_iter(CLUSTER_DOMAIN.split('.'));
        let Some(start) = labels.strip_suffix(&domain[..]) else { return Lookup::Outside };
        match *start {
            [] => Lookup::Exists(Vec::from_iter(start_of_authority().map(|record| record.data))),
            ["svc" | "pod"] | [_, "pod"] => Lookup::Exists(Vec::new()),
            [namespace, "svc"] => match self.lists.range((namespace.into(), "".into())..).next() {
                Some(((found, _), _)) if *found == namespace => Lookup::Exists(Vec::new()),
                _ => Lookup::Missing,
            },
            [address, _, "pod"] => {
                let address = address.replace('-', ".").parse().ok().filter(|it| self.node.pod_range.contains(*it));
                unless_empty(Vec::from_iter(address.map(|it| RData::A(A(it)))))
            }
            [ref prefix @ .., service, namespace, "svc"] => match self.lists.get(&(namespace.into(), service.into())) {
                Some((_, list)) => within_service(prefix, &format!("{service}.{namespace}.svc"), list),
                None => Lookup::Missing,
            },
            _ => Lookup::Missing,
        }
    }

    fn names_of(&self, address: Ipv4Addr) -> Lookup {
        if !self.node.pod_range.contains(address) && !self.node.service_range.contains(address) {
            return Lookup::Outside;
        }
        let names = self.lists.iter().filter_map(|((namespace, service), (_, list))| {
            if list.cluster_ip == Some(address) {
                return in_domain(&format!("{service}.{namespace}.svc"));
            }
            let is_named = |it: &&Endpoint| it.address == address && (list.headless || it.hostname.is_some());
            in_domain(&format!("{}.{service}.{namespace}.svc", host_of(list.endpoints.iter().find(is_named)?)))
        });
        unless_empty(names.map(|name| RData::PTR(PTR(name))).collect())
    }
}

/// Looks up a name at or below a Service's. `prefix` has the labels that come before the Service's name.
fn within_service(prefix: &[&str], service: &str, list: &EndpointList) -> Lookup {
    let locations = |index: usize| -> Vec<RData> {
        let location = |port: u16, target: &str| Some(RData::SRV(SRV::new(0, 100, port, in_domain(target)?)));
        let of_endpoint = |it: &Endpoint| location((*it.ports.get(index)?)?, &format!("{}.{service}", host_of(it)));
        match list.cluster_ip {
            Some(_) => Vec::from_iter(location(list.ports[index].port, service)),
            None if list.headless => list.endpoints.iter().filter_map(of_endpoint).collect(),
            None => Vec::new(),
        }
    };
    let ports = || list.ports.iter().enumerate();
    match (prefix, &list.external_name) {
        ([], Some(target)) => {
            let target = Name::from_ascii(format!("{}.", target.trim_end_matches('.')));
            unless_empty(Vec::from_iter(target.ok().map(|target| RData::CNAME(CNAME(target)))))
        }
        (_, Some(_)) => Lookup::Missing,
        ([], None) => {
            let mut records = Vec::from_iter(list.cluster_ip.map(|address| RData::A(A(address))));
            records.extend(addresses(list.endpoints.iter().filter(|_| list.headless)));
            // Peers of a StatefulSet find each other by asking for the SRV records of the Service's own name.
            records.extend(ports().flat_map(|(index, _)| locations(index)));
            unless_empty(records)
        }
        ([name, protocol], None) => {
            let asked = name.strip_prefix('_').filter(|name| !name.is_empty()).zip(protocol.strip_prefix('_'));
            let port = ports().find(|(_, it)| asked == Some((it.name.as_str(), it.protocol.to_string().as_str())));
            unless_empty(port.map(|(index, _)| locations(index)).unwrap_or_default())
        }
        ([protocol], None) if ports().any(|(_, it)| *protocol == format!("_{}", it.protocol)) => {
            Lookup::Exists(Vec::new())
        }
        ([host], None) => unless_empty(addresses(list.endpoints.iter().filter(|it| host_of(it) == *host))),
        _ => Lookup::Missing,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::services::fixture::{lists, subnet};

    #[test]
    fn answers_as_the_specification_says() {
        let ports = json!([{"name": "http", "protocol": "TCP", "port": 80}]);
        let endpoints = json!([
            {"pod": 1, "address": "10.244.1.2", "hostname": "db-0", "ports": [8080]},
            {"pod": 2, "address": "10.244.2.2", "ports": [8081]},
        ]);
        let lists = lists(json!({
            "web": {"clusterIP": "10.96.0.1", "ports": ports},
            "db": {"headless": true, "ports": ports, "endpoints": endpoints},
            "empty": {"headless": true, "ports": ports},
            "alias": {"externalName": "web.shop.svc.cluster.local"},
            "far": {"externalName": "db.example.com."},
            "ring": {"externalName": "ring.shop.svc.cluster.local"},
        }));
        use RecordType::{A, AAAA, PTR, SRV};
        for (name, wanted, expected) in [
            ("web~", A, "10.96.0.1, Found"),
            ("WEB.Shop.SVC.Cluster.Local.", A, "10.96.0.1, Found"),
            ("web~", AAAA, "NoData"),
            ("nothing~", A, "NoSuchName"),
            ("web.other.svc.cluster.local.", A, "NoSuchName"),
            ("web.shop~", A, "NoSuchName"),
            ("shop.svc.cluster.local.", A, "NoData"),
            ("other.svc.cluster.local.", A, "NoSuchName"),
            ("db~", A, "10.244.1.2, 10.244.2.2, Found"),
            ("empty~", A, "NoSuchName"),
            ("db-0.db~", A, "10.244.1.2, Found"),
            ("db-1.db~", A, "NoSuchName"),
            ("10-244-2-2.db~", A, "10.244.2.2, Found"),
            ("_http._tcp.web~", SRV, "0 100 80 web~, Found"),
            ("_http._tcp.db~", SRV, "0 100 8080 db-0.db~, 0 100 8081 10-244-2-2.db~, Found"),
            ("_http._udp.db~", SRV, "NoSuchName"),
            ("_tcp.db~", SRV, "NoData"),
            ("alias~", A, "web~, 10.96.0.1, Found"),
            ("far~", A, "db.example.com., ask for db.example.com."),
            ("ring~", A, "TooManyAliases"),
            ("example.com.", A, "ask for example.com."),
            ("10-244-2-9.shop.pod.cluster.local.", A, "10.244.2.9, Found"),
            ("192-0-2-1.shop.pod.cluster.local.", A, "NoSuchName"),
            ("1.0.96.10.in-addr.arpa.", PTR, "web~, Found"),
            ("2.1.244.10.in-addr.arpa.", PTR, "db-0.db~, Found"),
            ("9.1.244.10.in-addr.arpa.", PTR, "NoSuchName"),
        ] {
            const SHOP: &str = ".shop.svc.cluster.local.";
            let zone = Zone { node: &subnet(), lists: &lists };
            let (records, ending) = zone.resolve(&Name::from_ascii(name.replace('~', SHOP)).unwrap(), wanted);
            let ending =
                if let Ending::Outside(name) = ending { format!("ask for {name}") } else { format!("{ending:?}") };
            let shown = Vec::from_iter(records.iter().map(|record| record.data.to_string()).chain([ending]));
            assert_eq!(shown.join(", ").replace(SHOP, "~"), expected, "{name} {wanted}");
        }
    }
}
