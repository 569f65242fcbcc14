//! Which pods take a Service's traffic, and where.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use omega_api::hostname::given_hostname;
use omega_api::model::{PodSpec, PodStatus};
use omega_api::network::{Endpoint, MAX_ENDPOINTS, ServicePort, ServiceSpec, ServiceType, TargetPort, is_dns_label};
use omega_core::{CellState, Object};

/// The bound on a Service's ports times its endpoints, since each pair is a rule on every node.
const MAX_PATHS: usize = 5000;

/// Returns how many endpoints the Service may have.
pub fn capacity(spec: &ServiceSpec) -> usize {
    match spec.service_type {
        ServiceType::ClusterIp(_) => MAX_ENDPOINTS.min(MAX_PATHS / spec.ports.len().max(1)),
        _ => MAX_ENDPOINTS,
    }
}

/// Whether the pod's status mentions an address. This costs less than parsing the status.
pub fn may_have_address(pod: &Object) -> bool {
    pod.status().json().contains("\"podIP\"")
}

fn address_of(pod: &Object) -> Option<Ipv4Addr> {
    PodStatus::address_of(pod).filter(|address| Endpoint::may_be_at(*address))
}

/// Returns the Service's endpoints, which are the oldest pods if there are too many, and how many pods qualify.
pub fn of(cell: &CellState, service: &Object, spec: &ServiceSpec) -> (Vec<Endpoint>, usize) {
    let Some(selector) = &spec.selector else { return (Vec::new(), 0) };
    let node_of = |pod: &Object| cell.node(pod.placement()?.node).filter(|node| !node.is_fake());
    let mut pods = cell.pods_matching(&service.key().namespace, selector);
    pods.retain(|pod| {
        pod.is_active() && (pod.is_ready() || spec.publishes_unready) && node_of(pod).is_some() && may_have_address(pod)
    });
    // A silent node's pods are likely dead, though their status says ready. If there are no others, they are the best
    // bet.
    let is_on_ready_node = |pod: &&Object| node_of(pod).is_some_and(|node| node.is_ready());
    if !spec.publishes_unready && pods.iter().any(is_on_ready_node) {
        pods.retain(is_on_ready_node);
    }
    let mut read: HashMap<(&str, Option<&str>), _> = HashMap::new();
    let endpoints = pods.iter().filter_map(|pod| {
        let (hostname, ports) = read
            .entry((pod.body().json(), given_hostname(pod)))
            .or_insert_with(|| name_and_ports(pod, service, spec))
            .clone();
        Some(Endpoint { pod: pod.uid(), address: address_of(pod)?, hostname, ports })
    });
    (endpoints.take(capacity(spec)).collect(), pods.len())
}

fn name_and_ports(pod: &Object, service: &Object, spec: &ServiceSpec) -> (Option<String>, Vec<Option<u16>>) {
    let pod_spec = PodSpec::of(pod);
    let is_member = pod_spec.subdomain == service.name().as_str();
    let hostname = Some(pod_spec.hostname.as_str()).filter(|name| is_member && is_dns_label(name));
    let number = |port: &ServicePort| match &port.target {
        TargetPort::Number(number) => Some(*number),
        TargetPort::Name(name) => pod_spec.named_port(name, port.protocol),
    };
    (hostname.map(String::from), spec.ports.iter().map(number).collect())
}
