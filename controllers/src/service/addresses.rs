//! Decides a Service's address and node ports. It keeps what it has for as long as its spec and the ranges allow.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use omega_api::model::Condition;
use omega_api::network::{CLUSTER_IP, CLUSTER_NODE_PORT, Ranges, ServicePort, ServiceSpec, ServiceType};
use omega_core::{CellState, Draft, Key, Object};
use serde_json::json;

use crate::allocation::first_free;
use crate::workload::blocked;

#[derive(Default)]
pub struct Addresses {
    pub cluster_ip: Option<Ipv4Addr>,
    /// The node port, if any, of each port of the spec.
    pub node_ports: Vec<Option<u16>>,
    /// The objects that reserve the address and the node ports for the Service.
    pub claims: Vec<Draft>,
    /// The conditions for the Service's status.
    pub problems: Vec<Condition>,
}

/// The addresses or the ports that a Service can get, as numbers.
struct Pool<'a> {
    cell: &'a CellState,
    service: &'a Object,
    kind: &'static str,
    /// The setting that gives the range, and the range or what is wrong with the settings.
    setting: &'static str,
    range: Result<RangeInclusive<u32>, String>,
    show: fn(u32) -> String,
    /// What the Service has already.
    held: Vec<(u32, Purpose)>,
    granted: BTreeMap<u32, Purpose>,
}

/// The Service's port that a claim is for. It is recognized by its name or, if that is gone, by its number.
#[derive(Clone, Default)]
struct Purpose {
    name: String,
    /// The port's number and protocol, such as `80/tcp`.
    number: String,
}

impl Purpose {
    fn of(port: &ServicePort) -> Purpose {
        Purpose { name: port.name.clone(), number: format!("{}/{}", port.port, port.protocol) }
    }

    fn read(claim: &Object, spec: &ServiceSpec) -> Purpose {
        let stated = claim.body().to_value()["spec"].take();
        let [name, number] = ["port", "number"].map(|field| stated[field].as_str().unwrap_or_default().to_owned());
        let ports = || spec.ports.iter().map(Purpose::of);
        let renamed = ports().find(|port| port.number == number).filter(|_| ports().all(|port| port.name != name));
        renamed.unwrap_or(Purpose { name, number })
    }
}

impl Addresses {
    pub fn for_service(cell: &CellState, service: &Object, spec: &ServiceSpec) -> Addresses {
        let mut addresses = Addresses { node_ports: vec![None; spec.ports.len()], ..Addresses::default() };
        let ServiceType::ClusterIp(requested) = spec.service_type else { return addresses };
        let ranges = Ranges::of(cell).map_err(|invalid| format!("in the CellConfig, {invalid}"));
        let held = |kind: &str, parse: fn(&str) -> Option<u32>| {
            let children = cell.children(service.uid()).all().filter_map(|child| cell.object(child));
            children
                .filter(|it| it.key().kind == kind)
                .filter_map(|it| Some((parse(it.name())?, Purpose::read(it, spec))))
                .collect()
        };

        // The first and the last address of the range are not given out.
        let hosts = |all: &Ranges| all.services.nth(1).to_bits()..=all.services.nth(all.services.size() - 2).to_bits();
        let mut ips = Pool {
            cell,
            service,
            kind: CLUSTER_IP,
            setting: "serviceRange",
            range: ranges.clone().map(|ranges| hosts(&ranges)),
            show: |bits| Ipv4Addr::from_bits(bits).to_string(),
            held: held(CLUSTER_IP, |name| name.parse().ok().map(Ipv4Addr::to_bits)),
            granted: BTreeMap::new(),
        };
        let address =
            ips.grant("spec.clusterIP", Purpose::default(), requested.map(Ipv4Addr::to_bits), &mut addresses.problems);
        addresses.cluster_ip = address.map(Ipv4Addr::from_bits);
        addresses.claims.extend(ips.claims());

        let mut ports = Pool {
            kind: CLUSTER_NODE_PORT,
            setting: "nodePortRange",
            range: ranges.map(|all| u32::from(*all.node_ports.start())..=u32::from(*all.node_ports.end())),
            show: |port| port.to_string(),
            held: held(CLUSTER_NODE_PORT, |name| name.parse::<u16>().ok().map(u32::from)),
            granted: BTreeMap::new(),
            ..ips
        };
        // Ports that request a number go first, or one that requests none could be given another's.
        let mut order = Vec::from_iter(spec.ports.iter().enumerate());
        order.retain(|(_, port)| port.node_port.is_some() || spec.needs_node_ports);
        order.sort_by_key(|(_, port)| port.node_port.is_none());
        for (index, port) in order {
            let field = format!("spec.ports[{index}].nodePort");
            let number = ports.grant(&field, Purpose::of(port), port.node_port.map(u32::from), &mut addresses.problems);
            addresses.node_ports[index] = number.and_then(|number| number.try_into().ok());
        }
        addresses.claims.extend(ports.claims());
        addresses
    }
}

impl Pool<'_> {
    fn key(&self, number: u32) -> Key {
        Key::new(self.kind, "", (self.show)(number))
    }

    /// Gives the Service an address or a port for `purpose`. If a request cannot be met, the Service keeps what it had.
    fn grant(
        &mut self,
        field: &str,
        purpose: Purpose,
        requested: Option<u32>,
        problems: &mut Vec<Condition>,
    ) -> Option<u32> {
        let is_usable = |number: &u32| {
            !self.granted.contains_key(number) && self.range.as_ref().ok().is_none_or(|range| range.contains(number))
        };
        let had = self.held.iter().filter(|(_, used_for)| used_for.name == purpose.name).map(|it| it.0).find(is_usable);
        let outcome = match (requested, had) {
            (Some(number), _) => self.check(number).map(|()| number),
            (None, Some(number)) => Ok(number),
            (None, None) => self.pick(&purpose.name),
        };
        let noted = outcome.map_err(|(reason, message)| problems.push(blocked(reason, &format!("{field}: {message}"))));
        let number = noted.ok().or(had)?;
        self.granted.entry(number).or_insert(purpose);
        Some(number)
    }

    fn range(&self) -> Result<(&RangeInclusive<u32>, String), (&'static str, String)> {
        let range = self.range.as_ref().map_err(|why| ("InvalidRanges", why.clone()))?;
        let (first, last) = ((self.show)(*range.start()), (self.show)(*range.end()));
        Ok((range, format!("the cell's {}, {first} to {last}", self.setting)))
    }

    fn check(&self, number: u32) -> Result<(), (&'static str, String)> {
        let (shown, is_held) = ((self.show)(number), self.held.iter().any(|(held, _)| *held == number));
        // A mistake in the CellConfig must not take away what a Service already has.
        if is_held && self.range.is_err() {
            return Ok(());
        }
        let (range, words) = self.range()?;
        if !range.contains(&number) {
            return Err(("OutOfRange", format!("{shown} is outside {words}; ask for one inside, or for none")));
        }
        match self.cell.get(&self.key(number)).filter(|_| !is_held) {
            // Its holder may be in a namespace that this Service's author cannot see.
            Some(_) => Err(("Taken", format!("another Service has {shown}; ask for another, or for none"))),
            None => Ok(()),
        }
    }

    fn pick(&self, purpose: &str) -> Result<u32, (&'static str, String)> {
        let (range, words) = self.range()?;
        let count = u64::from(range.end() - range.start()) + 1;
        let free = first_free(&format!("{}:{purpose}", self.service.key()), count, |offset| {
            let number = range.start() + offset as u32;
            (!self.granted.contains_key(&number) && self.cell.get(&self.key(number)).is_none()).then_some(number)
        });
        free.ok_or_else(|| ("RangeFull", format!("nothing is free in {words}; widen it in the CellConfig")))
    }

    fn claims(&self) -> Vec<Draft> {
        let service = self.service.key();
        let claim = |(number, purpose): (&u32, &Purpose)| {
            let mut spec = json!({"namespace": service.namespace, "service": service.name, "port": purpose.name});
            if !purpose.number.is_empty() {
                spec["number"] = purpose.number.as_str().into();
            }
            Draft::new(self.key(*number), json!({"apiVersion": "omega/v1", "spec": spec}))
        };
        self.granted.iter().map(claim).collect()
    }
}
