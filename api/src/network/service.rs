//! What a Service asks for. `apply` and the controller read it by the same rules.

use std::fmt;
use std::net::Ipv4Addr;

use omega_cell::{Invalid, Selector, quoted};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{is_dns_label, is_dns_name};

pub(super) const MAX_PORTS: usize = 100;
/// The upper bound and the default of session affinity are Kubernetes'.
pub(super) const MAX_AFFINITY_SECONDS: u32 = 86_400;
const DEFAULT_AFFINITY_SECONDS: u32 = 10_800;
const LABEL_REMEDY: &str = "use up to 63 lower-case letters, digits and '-'";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    /// Reads the protocol as a manifest writes it. An empty word means TCP.
    pub fn named(word: &str) -> Option<Protocol> {
        match word {
            "" | "TCP" => Some(Protocol::Tcp),
            "UDP" => Some(Protocol::Udp),
            "SCTP" => Some(Protocol::Sctp),
            _ => None,
        }
    }
}

/// Displays in lower case, as nftables and DNS write it.
impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Protocol::Tcp => "tcp",
            Protocol::Udp => "udp",
            Protocol::Sctp => "sctp",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServiceType {
    /// A Service with a cluster IP, and the address that it asks for, if any.
    ClusterIp(Option<Ipv4Addr>),
    Headless,
    ExternalName(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TargetPort {
    Number(u16),
    Name(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServicePort {
    pub name: String,
    pub protocol: Protocol,
    pub port: u16,
    pub target: TargetPort,
    /// The node port that the Service asks for, if any.
    pub node_port: Option<u16>,
}

#[derive(Clone, Debug)]
pub struct ServiceSpec {
    pub service_type: ServiceType,
    /// Whether the ports that ask for no node port are given one.
    pub needs_node_ports: bool,
    /// The pod selector, without which the Service has no endpoints.
    pub selector: Option<Selector>,
    pub ports: Vec<ServicePort>,
    pub publishes_unready: bool,
    pub affinity_seconds: Option<u32>,
    pub internal_is_local: bool,
    pub external_is_local: bool,
}

fn refuse<T>(field: &str, problem: impl Into<String>, remedy: impl Into<String>) -> Result<T, Invalid> {
    Err(Invalid::new(problem, remedy).under(field))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl ServiceSpec {
    pub fn read(name: &str, body: &Value) -> Result<ServiceSpec, Invalid> {
        if !is_dns_label(name) {
            return refuse("metadata.name", format!("{} cannot be part of a DNS name", quoted(name)), LABEL_REMEDY);
        }
        ServiceSpec::read_spec(&body["spec"]).map_err(|invalid| invalid.under("spec"))
    }

    fn read_spec(spec: &Value) -> Result<ServiceSpec, Invalid> {
        let is_exposed = matches!(text(&spec["type"]), "NodePort" | "LoadBalancer");
        let service_type = service_type(spec, is_exposed)?;
        let ports = ports(&spec["ports"], is_exposed).map_err(|invalid| invalid.under("ports"))?;
        if ports.is_empty() && matches!(service_type, ServiceType::ClusterIp(_)) {
            return refuse("ports", "a Service with an address needs a port", "add one, or write clusterIP: None");
        }
        let selector = Selector::from_map(&spec["selector"]).map_err(|invalid| invalid.under("selector"))?;
        let selects = !selector.is_empty() && !matches!(service_type, ServiceType::ExternalName(_));
        let opts_out = spec["type"] == "LoadBalancer" && spec["allocateLoadBalancerNodePorts"] == false;
        Ok(ServiceSpec {
            service_type,
            needs_node_ports: is_exposed && !opts_out,
            selector: selects.then_some(selector),
            ports,
            publishes_unready: spec["publishNotReadyAddresses"] == true,
            affinity_seconds: affinity_seconds(spec)?,
            internal_is_local: spec["internalTrafficPolicy"] == "Local",
            external_is_local: spec["externalTrafficPolicy"] == "Local",
        })
    }
}

fn service_type(spec: &Value, is_exposed: bool) -> Result<ServiceType, Invalid> {
    let (single, listed) = (text(&spec["clusterIP"]), text(&spec["clusterIPs"][0]));
    if !spec["clusterIPs"][1].is_null() || !(single.is_empty() || listed.is_empty() || single == listed) {
        return refuse("clusterIPs", "a Service has one address", "give only clusterIP");
    }
    let address = if single.is_empty() { listed } else { single };
    match (text(&spec["type"]), address) {
        ("ExternalName", "" | "None") => match text(&spec["externalName"]) {
            name if is_dns_name(name) => Ok(ServiceType::ExternalName(name.into())),
            name => {
                refuse("externalName", format!("{} is not a DNS name", quoted(name)), "write it like db.example.com")
            }
        },
        ("ExternalName", _) => refuse("clusterIP", "an ExternalName Service has no address", "remove it"),
        (other, _) if !(is_exposed || matches!(other, "" | "ClusterIP")) => {
            let remedy = "use ClusterIP, NodePort, LoadBalancer or ExternalName";
            refuse("type", format!("{} is not a type of Service", quoted(other)), remedy)
        }
        (_, "None") if is_exposed => {
            refuse("clusterIP", "a headless Service cannot have node ports", "remove it, or write type: ClusterIP")
        }
        (_, "None") => Ok(ServiceType::Headless),
        (_, "") => Ok(ServiceType::ClusterIp(None)),
        _ => address.parse().map(|address| ServiceType::ClusterIp(Some(address))).or_else(|_| {
            let remedy = "write one in the cell's service range, or None, or leave it out";
            refuse("clusterIP", format!("{} is not an IPv4 address", quoted(address)), remedy)
        }),
    }
}

fn affinity_seconds(spec: &Value) -> Result<Option<u32>, Invalid> {
    let timeout = &spec["sessionAffinityConfig"]["clientIP"]["timeoutSeconds"];
    match timeout.as_u64().and_then(|seconds| u32::try_from(seconds).ok()) {
        _ if spec["sessionAffinity"] != "ClientIP" => Ok(None),
        _ if timeout.is_null() => Ok(Some(DEFAULT_AFFINITY_SECONDS)),
        Some(seconds @ 1..=MAX_AFFINITY_SECONDS) => Ok(Some(seconds)),
        _ => {
            let remedy = format!("use 1 to {MAX_AFFINITY_SECONDS}");
            refuse("sessionAffinityConfig.clientIP.timeoutSeconds", "is out of range", remedy)
        }
    }
}

fn ports(list: &Value, is_exposed: bool) -> Result<Vec<ServicePort>, Invalid> {
    let entries = list.as_array().map_or(&[][..], Vec::as_slice);
    if entries.len() > MAX_PORTS {
        return Err(Invalid::new(format!("are more than the limit of {MAX_PORTS}"), "split the Service"));
    }
    let mut ports: Vec<ServicePort> = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let port = ServicePort::read(entry).and_then(|port| {
            let mut rivals = ports.iter().filter(|other| other.protocol == port.protocol);
            if port.name.is_empty() && entries.len() > 1 {
                refuse("name", "each of several ports needs a name", "add one, like http")
            } else if ports.iter().any(|other| other.name == port.name) {
                refuse("name", "an earlier port has this name", "rename one")
            } else if rivals.clone().any(|other| other.port == port.port) {
                refuse("port", "an earlier port has this number and protocol", "change or remove one")
            } else if port.node_port.is_some() && !is_exposed {
                refuse("nodePort", "this type of Service has no node ports", "write type: NodePort, or remove it")
            } else if port.node_port.is_some() && rivals.any(|other| other.node_port == port.node_port) {
                refuse("nodePort", "an earlier port has this node port and protocol", "change or remove one")
            } else {
                Ok(port)
            }
        });
        ports.push(port.map_err(|invalid| invalid.under(&format!("[{index}]")))?);
    }
    Ok(ports)
}

impl ServicePort {
    fn read(entry: &Value) -> Result<ServicePort, Invalid> {
        let number = |field: &str| match entry[field].as_u64().map(u16::try_from) {
            Some(Ok(number)) => Ok((number > 0).then_some(number)),
            None if entry[field].is_null() || entry[field] == "" => Ok(None),
            _ => refuse(field, "is not a port", "use 1 to 65535"),
        };
        let Some(port) = number("port")? else { return refuse("port", "is not a port", "use 1 to 65535") };
        let name = text(&entry["name"]);
        if !(name.is_empty() || is_dns_label(name)) {
            return refuse("name", format!("{} is not a valid name", quoted(name)), LABEL_REMEDY);
        }
        let Some(protocol) = Protocol::named(text(&entry["protocol"])) else {
            return refuse("protocol", "is not a protocol", "use TCP, UDP or SCTP");
        };
        let target = match text(&entry["targetPort"]) {
            "" => TargetPort::Number(number("targetPort")?.unwrap_or(port)),
            digits if digits.bytes().all(|byte| byte.is_ascii_digit()) => {
                return refuse("targetPort", "a number in quotes would be a port's name", "remove the quotes");
            }
            name => TargetPort::Name(name.into()),
        };
        Ok(ServicePort { name: name.into(), protocol, port, target, node_port: number("nodePort")? })
    }
}

/// Copies the address and the node ports that a Service was given into its spec, where `kubectl` users look.
pub fn show_allocated(manifest: &mut Value) {
    let status = manifest["status"].clone();
    let Some(spec) = manifest.get_mut("spec").and_then(Value::as_object_mut) else { return };
    spec.entry("type").or_insert(json!("ClusterIP"));
    if status["clusterIP"].is_string() && spec.get("clusterIP").is_none_or(|asked| *asked == "") {
        spec.insert("clusterIP".into(), status["clusterIP"].clone());
    }
    let ports = spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten();
    for port in ports.filter(|port| port.is_object() && port["nodePort"].as_u64().unwrap_or(0) == 0) {
        let mut given = status["ports"].as_array().into_iter().flatten();
        if let Some(given) = given.find(|it| text(&it["name"]) == text(&port["name"]) && it["nodePort"].is_u64()) {
            port["nodePort"] = given["nodePort"].clone();
        }
    }
}
