//! Which network a pod is on, its host ports, and the variables that name its namespace's Services.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use omega_client::Key;
use omega_client::network::{ListedPort, Protocol};
use serde::{Deserialize, Serialize};

use super::spec::Port;
use super::{Checks, Container, Identity, Reader, Role, Workload};
use crate::network::Attachment;
use crate::services::HostPortMapping;

/// Of each Service that has an address.
pub type ServiceLinks = Arc<BTreeMap<Key, (Ipv4Addr, Vec<ListedPort>)>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Seat {
    /// It shares the node's network.
    #[default]
    Host,
    /// It is to have its own, and no container starts before.
    Awaited,
    Own(Attachment),
}

impl Identity {
    /// Empty while it has none.
    pub fn pod_address(&self) -> String {
        match &self.seat {
            Seat::Host => self.address.clone(),
            Seat::Awaited => String::new(),
            Seat::Own(attachment) => attachment.address.to_string(),
        }
    }
}

impl Workload {
    /// One host process takes the whole pod to the node's network, since a pod's containers share `localhost`.
    pub fn wants_own_network(&self) -> bool {
        !self.spec.host_network && self.containers.iter().all(Container::has_image)
    }

    pub fn attachment(&self) -> Option<&Attachment> {
        if let Seat::Own(attachment) = &self.identity.seat { Some(attachment) } else { None }
    }

    /// The same pod there, with its probes and hooks aimed at its address.
    pub fn seated(&self, seat: Seat) -> Workload {
        let mut workload = self.clone();
        workload.identity.seat = seat;
        let address = workload.identity.pod_address();
        for container in &mut workload.containers {
            if let Ok(checks) = Checks::of(&container.spec, &address) {
                container.checks = checks;
            }
        }
        workload
    }

    /// A pod on the node's network has none, since it listens there itself.
    pub fn host_ports(&self) -> impl Iterator<Item = HostPortMapping> {
        let lasting = self.containers.iter().filter(|container| container.role != Role::Init);
        lasting.flat_map(|container| &container.spec.ports).filter_map(|port| mapping(port, self.attachment()?.address))
    }
}

fn mapping(port: &Port, pod_address: Ipv4Addr) -> Option<HostPortMapping> {
    let host_address = match port.host_ip.as_str() {
        "" | "0.0.0.0" | "::" => None,
        written => Some(written.parse().ok()?),
    };
    let (protocol, host_port, pod_port) = (Protocol::named(&port.protocol)?, port.host_port, port.container_port);
    (host_port > 0 && pod_port > 0).then_some(HostPortMapping {
        protocol,
        host_address,
        host_port,
        pod_address,
        pod_port,
    })
}

impl Reader<'_> {
    /// Kubernetes' own, and those in the style of Docker's links.
    pub(super) fn service_variables(&self) -> Vec<(String, String)> {
        let (pod, mut variables) = (self.workload, Vec::new());
        let is_wanted = |key: &Key| {
            key.namespace.as_str() == pod.identity.namespace && pod.spec.enable_service_links != Some(false)
        };
        let shouted = |name: &str| name.to_uppercase().replace('-', "_");
        for (key, (address, ports)) in self.supplies.services.iter().filter(|(key, _)| is_wanted(key)) {
            let mut add =
                |suffix: &str, value: String| variables.push((format!("{}_{suffix}", shouted(&key.name)), value));
            add("SERVICE_HOST", address.to_string());
            for (index, ListedPort { name, protocol, port, .. }) in ports.iter().enumerate() {
                let url = format!("{protocol}://{address}:{port}");
                if index == 0 {
                    add("SERVICE_PORT", port.to_string());
                    add("PORT", url.clone());
                }
                if !name.is_empty() {
                    add(&format!("SERVICE_PORT_{}", shouted(name)), port.to_string());
                }
                let link = shouted(&format!("PORT_{port}_{protocol}"));
                add(&link, url);
                add(&format!("{link}_PROTO"), protocol.to_string());
                add(&format!("{link}_PORT"), port.to_string());
                add(&format!("{link}_ADDR"), address.to_string());
            }
        }
        variables
    }
}
