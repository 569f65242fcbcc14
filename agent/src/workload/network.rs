//! Which network a pod is on, its host ports, and the variables that name its namespace's Services.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use omega_api::model::{ContainerPort, ContainerRole};
use omega_api::network::{ListedPort, Protocol};
use omega_core::Key;
use serde::{Deserialize, Serialize};

use super::{Checks, Container, Identity, Reader, Workload};
use crate::network::Attachment;
use crate::services::HostPortMapping;

/// The address and the ports of each Service that has an address.
pub type ServiceLinks = Arc<BTreeMap<Key, (Ipv4Addr, Vec<ListedPort>)>>;

/// The network that a pod is on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sandbox {
    /// The pod shares the node's network.
    #[default]
    Host,
    /// The pod is to have its own network namespace, and no container starts before it has.
    Awaited,
    Own(Attachment),
}

impl Identity {
    /// Returns the pod's address, which is empty while it has none.
    pub fn pod_address(&self) -> String {
        match &self.sandbox {
            Sandbox::Host => self.address.clone(),
            Sandbox::Awaited => String::new(),
            Sandbox::Own(attachment) => attachment.address.to_string(),
        }
    }
}

impl Workload {
    /// Whether the pod needs its own network. One host process takes the whole pod to the node's network, since a pod's
    /// containers share `localhost`.
    pub fn wants_own_network(&self) -> bool {
        !self.spec.host_network && self.containers.iter().all(Container::has_image)
    }

    pub fn attachment(&self) -> Option<&Attachment> {
        if let Sandbox::Own(attachment) = &self.identity.sandbox { Some(attachment) } else { None }
    }

    /// Returns a copy of the pod in `sandbox`, with its probes and hooks aimed at its address there.
    pub fn in_sandbox(&self, sandbox: Sandbox) -> Workload {
        let mut workload = self.clone();
        workload.identity.sandbox = sandbox;
        let address = workload.identity.pod_address();
        for container in &mut workload.containers {
            if let Ok(checks) = Checks::of(&container.spec, &address) {
                container.checks = checks;
            }
        }
        workload
    }

    /// Checks that the host ports can be mapped to a pod with a network of its own, which has only IPv4.
    pub fn check_host_ports(&self) -> Result<(), String> {
        let mut ports = self.containers.iter().flat_map(|container| &container.spec.ports);
        match ports.find(|port| port.host_port > 0 && mapping(port, Ipv4Addr::UNSPECIFIED).is_none()) {
            Some(port) => {
                Err(format!("the hostPort {} needs a containerPort, and a hostIP in IPv4 or none", port.host_port))
            }
            None => Ok(()),
        }
    }

    /// Returns the mappings of the pod's host ports. A pod on the node's network has none, since it listens there
    /// itself.
    pub fn host_ports(&self) -> impl Iterator<Item = HostPortMapping> {
        let lasting = self.containers.iter().filter(|container| container.role != ContainerRole::Init);
        lasting.flat_map(|container| &container.spec.ports).filter_map(|port| mapping(port, self.attachment()?.address))
    }
}

fn mapping(port: &ContainerPort, pod_address: Ipv4Addr) -> Option<HostPortMapping> {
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
    /// Returns the variables for the namespace's Services: Kubernetes' own, and those in the style of Docker's links.
    pub(super) fn service_variables(&self) -> Vec<(String, String)> {
        let (pod, mut variables) = (self.workload, Vec::new());
        let is_wanted = |key: &Key| {
            key.namespace.as_str() == pod.identity.namespace && pod.spec.enable_service_links != Some(false)
        };
        let shouted = |name: &str| name.to_uppercase().replace('-', "_");
        for (key, (address, ports)) in self.inputs.services.iter().filter(|(key, _)| is_wanted(key)) {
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::resource_amounts::ResourceAmounts;
    use crate::workload::PodInputs;

    fn read(spec: Value) -> Workload {
        Workload::read(Identity { namespace: "shop".into(), ..Identity::default() }, &spec, ResourceAmounts::default())
    }

    #[test]
    fn only_a_pod_of_images_has_its_own_network_and_its_host_ports_are_in_ipv4() {
        let (boxed, plain) = (json!({"image": "a"}), json!({"command": ["a"]}));
        for (spec, expected) in [
            (json!({"containers": [boxed]}), true),
            (json!({"containers": [boxed], "hostNetwork": true}), false),
            (json!({"containers": [boxed], "initContainers": [plain]}), false),
        ] {
            assert_eq!(read(spec.clone()).wants_own_network(), expected, "{spec}");
        }
        for (address, is_right) in [("", true), ("10.0.0.1", true), ("fd00::1", false)] {
            let ports = json!([{"containerPort": 80, "hostPort": 80, "hostIP": address}]);
            assert_eq!(
                read(json!({"containers": [{"image": "a", "ports": ports}]})).check_host_ports().is_ok(),
                is_right
            );
        }
    }

    #[test]
    fn the_services_of_its_namespace_become_variables() {
        let port = ListedPort { name: "web-ui".into(), protocol: Protocol::Tcp, port: 80, node_port: None };
        let service =
            |namespace| (Key::new("EndpointList", namespace, "my-app"), ([10, 96, 0, 5].into(), vec![port.clone()]));
        let inputs = PodInputs { services: Arc::new(["shop", "other"].map(service).into()), ..PodInputs::default() };
        let variables = |links: Option<bool>| {
            let workload = read(json!({"containers": [{"image": "a"}], "enableServiceLinks": links}));
            let all = Reader { workload: &workload, inputs: &inputs, allocatable: &ResourceAmounts::default() }
                .service_variables();
            Vec::from_iter(all.iter().map(|(name, value)| format!("{name}={value}"))).join(" ")
        };
        let expected = "MY_APP_SERVICE_HOST=10.96.0.5 MY_APP_SERVICE_PORT=80 MY_APP_PORT=tcp://10.96.0.5:80 \
            MY_APP_SERVICE_PORT_WEB_UI=80 MY_APP_PORT_80_TCP=tcp://10.96.0.5:80 MY_APP_PORT_80_TCP_PROTO=tcp \
            MY_APP_PORT_80_TCP_PORT=80 MY_APP_PORT_80_TCP_ADDR=10.96.0.5";
        assert_eq!((variables(None).as_str(), variables(Some(false)).as_str()), (expected, ""));
    }
}
