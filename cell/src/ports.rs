//! The ports that a pod takes on its node.

use std::fmt;

use serde_json::Value;

use crate::Name;
use crate::fields::{Checked, Invalid, choice, count, each, field, flag, text};

/// A port on a node that only one pod can have.
///
/// ```
/// use omega_client::testing::TestCell;
///
/// let a = TestCell::new().add_pod("a port=80 port=443").pod("a");
/// let [http, https] = a.template().host_ports() else { panic!("two ports") };
/// assert_eq!(http.to_string(), "80/TCP");
/// assert!(!http.collides_with(https));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct HostPort {
    /// Its number.
    pub port: u16,
    /// `TCP`, `UDP` or `SCTP`.
    pub protocol: &'static str,
    /// The address, or `None` for all of the node's addresses.
    pub address: Option<Name>,
}

impl HostPort {
    /// Whether two pods could not have both.
    pub fn collides_with(&self, other: &HostPort) -> bool {
        (self.port, self.protocol) == (other.port, other.protocol)
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }

    fn read(entry: &Value, on_host_network: bool) -> Checked<Option<HostPort>> {
        let number = |name| {
            field(entry, name, |number| {
                let too_large = |_| Invalid::new("is not a port", "write a number up to 65535");
                u16::try_from(count(number)?.unwrap_or(0)).map_err(too_large)
            })
        };
        let port = match number("hostPort")? {
            0 if on_host_network => number("containerPort")?,
            port => port,
        };
        let protocols = [("", "TCP"), ("TCP", "TCP"), ("UDP", "UDP"), ("SCTP", "SCTP")];
        let protocol = field(entry, "protocol", |word| choice(word, &protocols))?;
        let address = Some(field(entry, "hostIP", text)?).filter(|address| !matches!(*address, "" | "0.0.0.0"));
        Ok((port > 0).then(|| HostPort { port, protocol, address: address.map(Name::from) }))
    }
}

/// `8080/TCP`, or `10.0.0.1:53/UDP`.
impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(address) = &self.address {
            write!(f, "{}:", address.escape_debug())?;
        }
        write!(f, "{}/{}", self.port, self.protocol)
    }
}

/// Reads the host ports of the containers and the sidecars. Other init containers are gone when the pod runs.
pub(crate) fn host_ports(spec: &Value) -> Checked<Vec<HostPort>> {
    const MAX_HOST_PORTS: usize = 1024;
    let on_host_network = field(spec, "hostNetwork", flag)?;
    let of = |container: &Value| each(container, "ports", |entry| HostPort::read(entry, on_host_network));
    let sidecars =
        each(spec, "initContainers", |it| if it["restartPolicy"] == "Always" { of(it) } else { Ok(vec![]) })?;
    let mut ports: Vec<HostPort> =
        each(spec, "containers", of)?.into_iter().chain(sidecars).flatten().flatten().collect();
    ports.sort_unstable();
    ports.dedup();
    if ports.len() > MAX_HOST_PORTS {
        return Err(
            Invalid::new(format!("take more than {MAX_HOST_PORTS} host ports"), "take fewer").under("containers")
        );
    }
    Ok(ports)
}
