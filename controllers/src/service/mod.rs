//! Gives each Service its address and node ports, and writes the list of its endpoints that the agents watch.
//!
//! Invariant: what a Service has is what its children say. Its status only reports that, since users may write it.

mod addresses;
mod endpoints;

use std::collections::BTreeSet;

use addresses::Addresses;
use omega_api::model::Condition;
use omega_api::network::{CLUSTER_IP, CLUSTER_NODE_PORT, EndpointList, ListedPort, SERVICE, ServiceSpec, ServiceType};
use omega_api::workload::node_named_by;
use omega_core::{CellState, Controller, Delta, Draft, Key, Object, Owner, Pass, Selector, Uid, kind};

use crate::selectors::Selectors;
use serde_json::{Value, json};

use crate::collector::is_losing_dependents;
use crate::workload::{blocked, entry};

#[derive(Default)]
pub struct Service {
    selectors: Selectors,
    /// The Services that wait for an address or a port to come free.
    lacking: BTreeSet<Uid>,
}

impl Controller for Service {
    fn name(&self) -> &str {
        "service-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        object.key().kind == SERVICE
    }

    fn affected_by(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        let key = delta.object().key();
        match key.kind.as_str() {
            kind::POD => self.services_of([&delta.before, &delta.after].into_iter().flatten()),
            SERVICE => {
                let selector =
                    |service: &Object| Selector::from_map(&service.body().to_value()["spec"]["selector"]).ok();
                self.selectors.set(delta.object(), delta.after.as_ref().and_then(selector));
                self.lacking.remove(&delta.object().uid());
                Vec::new()
            }
            kind::LEASE if delta.before.is_none() || delta.after.is_none() => {
                let node = node_named_by(key).and_then(|name| cell.node_named(name));
                self.services_of(node.into_iter().flat_map(|node| cell.pods_on(node.id())))
            }
            kind::CELL_CONFIG => cell.list(SERVICE).into_iter().map(Object::uid).collect(),
            CLUSTER_IP | CLUSTER_NODE_PORT if delta.after.is_none() => self.lacking.iter().copied().collect(),
            _ => Vec::new(),
        }
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        if is_losing_dependents(pass.object()) {
            return;
        }
        let (service, cell) = (pass.object(), pass.cell());
        self.lacking.remove(&service.uid());
        let spec = match ServiceSpec::read(service.name(), &service.body().to_value()) {
            Ok(spec) => spec,
            Err(invalid) => {
                let mut status = service.status().to_value();
                *entry(&mut status, &["conditions"]) = json!([blocked("InvalidSpec", &invalid.to_string())]);
                return pass.set_status(status);
            }
        };
        let addresses = Addresses::for_service(cell, service, &spec);
        if !addresses.problems.is_empty() {
            self.lacking.insert(service.uid());
        }
        let (endpoints, selected) = endpoints::of(cell, service, &spec);
        let overflow = Some(endpoints::capacity(&spec)).filter(|capacity| selected > *capacity);
        let ports = spec.ports.iter().zip(&addresses.node_ports).map(|(it, node_port)| ListedPort {
            name: it.name.clone(),
            protocol: it.protocol,
            port: it.port,
            node_port: *node_port,
        });
        let list = EndpointList {
            cluster_ip: addresses.cluster_ip,
            headless: spec.service_type == ServiceType::Headless,
            external_name: if let ServiceType::ExternalName(name) = spec.service_type { Some(name) } else { None },
            affinity_seconds: spec.affinity_seconds,
            internal_is_local: spec.internal_is_local,
            external_is_local: spec.external_is_local,
            ports: ports.collect(),
            endpoints,
        };
        let mut children = addresses.claims;
        children.push(list.draft(service.key()));
        keep_children(pass, children);
        pass.set_status(status(&list, overflow, addresses.problems));
    }
}

impl Service {
    /// Returns the Services that select any of `pods`. Pods with no address are skipped, which covers those of fake
    /// nodes, however many a Service selects.
    fn services_of<'a>(&self, pods: impl Iterator<Item = &'a Object>) -> Vec<Uid> {
        let mut services = Vec::new();
        for pod in pods.filter(|pod| pod.placement().is_some()) {
            services.extend(self.selectors.matching(pod).into_iter().filter(|_| endpoints::may_have_address(pod)));
        }
        services
    }
}

/// Makes the Service's children equal to `wanted`. At most one address, one list and a hundred ports come and go, so
/// all of it fits in one pass.
fn keep_children(pass: &mut Pass, wanted: Vec<Draft>) {
    let (service, cell) = (pass.object(), pass.cell());
    let is_ours = |key: &Key| matches!(key.kind.as_str(), CLUSTER_IP | CLUSTER_NODE_PORT);
    for child in pass.children().all().filter_map(|child| cell.object(child)) {
        if is_ours(child.key()) && !wanted.iter().any(|draft| draft.key == *child.key()) {
            pass.delete(child.uid());
        }
    }
    for mut draft in wanted {
        draft.owner = Some(Owner::from(service));
        match cell.get(&draft.key) {
            None => _ = pass.create(draft),
            Some(found) if *found.body() == draft.body && found.owner() == draft.owner.as_ref() => {}
            // A list may be left from an earlier Service of this name.
            Some(found) => _ = pass.update(found, draft),
        }
    }
}

fn status(list: &EndpointList, overflow: Option<usize>, mut conditions: Vec<Condition>) -> Value {
    let mut status = json!({"endpoints": list.endpoints.len()});
    if let Some(address) = list.cluster_ip {
        status["clusterIP"] = json!(address);
    }
    if list.ports.iter().any(|port| port.node_port.is_some()) {
        status["ports"] = json!(list.ports);
    }
    if let Some(capacity) = overflow {
        let message = format!("only the oldest {capacity} of its ready pods get traffic; split the Service");
        conditions.push(Condition::new("OverCapacity", true, "TooManyEndpoints", &message));
    }
    if !conditions.is_empty() {
        status["conditions"] = json!(conditions);
    }
    status
}
