//! Ranges of addresses, and the ones that a cell uses.

use std::fmt;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use omega_cell::{CellState, Invalid, Key, kind, quoted};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// All subnets have one size, so two with different names never overlap, however the pod range was edited.
pub const SUBNET_PREFIX: u8 = 24;
const SMALLEST_SERVICE_PREFIX: u8 = 30;
const LARGEST_PREFIX: u8 = 8;

/// IPv4 addresses with a common prefix, written `10.244.0.0/14`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cidr {
    first: Ipv4Addr,
    prefix: u8,
}

impl Cidr {
    /// The range that holds `address`. A prefix over 32 counts as 32.
    pub const fn around(address: Ipv4Addr, prefix: u8) -> Cidr {
        let prefix = if prefix > 32 { 32 } else { prefix };
        let mask = (u64::MAX << (32 - prefix)) as u32;
        Cidr { first: Ipv4Addr::from_bits(address.to_bits() & mask), prefix }
    }

    pub fn first(self) -> Ipv4Addr {
        self.first
    }

    pub fn prefix(self) -> u8 {
        self.prefix
    }

    /// How many addresses it has.
    pub fn size(self) -> u64 {
        1 << (32 - self.prefix)
    }

    /// The address this far from the first, counted round the range.
    pub fn nth(self, offset: u64) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.first.to_bits() + (offset % self.size()) as u32)
    }

    pub fn contains(self, address: Ipv4Addr) -> bool {
        Cidr::around(address, self.prefix) == self
    }

    pub fn overlaps(self, other: Cidr) -> bool {
        self.contains(other.first) || other.contains(self.first)
    }
}

impl FromStr for Cidr {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Cidr, Invalid> {
        let parts = text.split_once('/').and_then(|(first, prefix)| first.parse().ok().zip(prefix.parse().ok()));
        let Some((first, prefix @ 0..=32)) = parts else {
            return Err(Invalid::new(format!("{} is not an IPv4 range", quoted(text)), "write it like 10.244.0.0/14"));
        };
        let range = Cidr::around(first, prefix);
        if range.first != first {
            return Err(Invalid::new(format!("no /{prefix} starts at {first}"), format!("write {range}")));
        }
        Ok(range)
    }
}

impl TryFrom<String> for Cidr {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Cidr, Invalid> {
        text.parse()
    }
}

impl From<Cidr> for String {
    fn from(range: Cidr) -> String {
        range.to_string()
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.first, self.prefix)
    }
}

/// What the controllers give out: `spec.network` of the `CellConfig`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ranges {
    pub pods: Cidr,
    pub services: Cidr,
    pub node_ports: RangeInclusive<u16>,
}

impl Default for Ranges {
    fn default() -> Ranges {
        Ranges {
            pods: Cidr::around(Ipv4Addr::new(10, 244, 0, 0), 14),
            services: Cidr::around(Ipv4Addr::new(10, 96, 0, 0), 16),
            node_ports: 30_000..=32_767,
        }
    }
}

impl Ranges {
    pub fn of(cell: &CellState) -> Result<Ranges, Invalid> {
        let config = cell.get(&Key::new(kind::CELL_CONFIG, "", "default"));
        Ranges::read(&config.map(|config| config.body().to_value()).unwrap_or_default())
    }

    /// From the body of a `CellConfig`.
    pub fn read(config: &Value) -> Result<Ranges, Invalid> {
        let (network, mut ranges) = (&config["spec"]["network"], Ranges::default());
        let under = |field: &'static str| move |invalid: Invalid| invalid.under(field).under("spec.network");
        if let Some(text) = network["podRange"].as_str() {
            ranges.pods = usable(text, SUBNET_PREFIX).map_err(under("podRange"))?;
        }
        if let Some(text) = network["serviceRange"].as_str() {
            ranges.services = usable(text, SMALLEST_SERVICE_PREFIX).map_err(under("serviceRange"))?;
        }
        if let Some(text) = network["nodePortRange"].as_str() {
            ranges.node_ports = ports(text).map_err(under("nodePortRange"))?;
        }
        if ranges.pods.overlaps(ranges.services) {
            let problem = format!("the podRange {} overlaps the serviceRange {}", ranges.pods, ranges.services);
            return Err(Invalid::new(problem, "move one of them").under("spec.network"));
        }
        Ok(ranges)
    }
}

fn usable(text: &str, smallest_prefix: u8) -> Result<Cidr, Invalid> {
    const SPECIAL: [Cidr; 4] = [
        Cidr::around(Ipv4Addr::UNSPECIFIED, 8),
        Cidr::around(Ipv4Addr::LOCALHOST, 8),
        Cidr::around(Ipv4Addr::new(169, 254, 0, 0), 16),
        Cidr::around(Ipv4Addr::new(224, 0, 0, 0), 3),
    ];
    let range: Cidr = text.parse()?;
    if !(LARGEST_PREFIX..=smallest_prefix).contains(&range.prefix) {
        let remedy = format!("use a prefix from /{LARGEST_PREFIX} to /{smallest_prefix}");
        return Err(Invalid::new(format!("{range} has too few or too many addresses"), remedy));
    }
    match SPECIAL.into_iter().find(|special| special.overlaps(range)) {
        Some(special) => Err(Invalid::new(format!("{special} is not for hosts"), "use a private range")),
        None => Ok(range),
    }
}

fn ports(text: &str) -> Result<RangeInclusive<u16>, Invalid> {
    match text.split_once('-').and_then(|(first, last)| first.parse().ok().zip(last.parse().ok())) {
        Some((first @ 1.., last)) if first <= last => Ok(first..=last),
        _ => Err(Invalid::new(format!("{} is not a range of ports", quoted(text)), "write it like 30000-32767")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_bad_range_is_refused_with_its_field() {
        for (network, expected) in [
            (json!({"podRange": "10.0.0.0"}), "podRange: \"10.0.0.0\" is not an IPv4 range"),
            (json!({"podRange": "10.0.0.0/33"}), "is not an IPv4 range"),
            (json!({"podRange": "10.1.0.0/8"}), "write 10.0.0.0/8"),
            (json!({"podRange": "10.1.0.0/25"}), "from /8 to /24"),
            (json!({"serviceRange": "0.0.0.0/0"}), "from /8 to /30"),
            (json!({"serviceRange": "127.1.0.0/16"}), "127.0.0.0/8 is not for hosts"),
            (json!({"serviceRange": "10.245.0.0/16"}), "overlaps"),
            (json!({"nodePortRange": "9-8"}), "nodePortRange"),
            (json!({"nodePortRange": "0-8"}), "nodePortRange"),
        ] {
            let invalid = Ranges::read(&json!({"spec": {"network": network}})).unwrap_err().to_string();
            assert!(invalid.starts_with("spec.network") && invalid.contains(expected), "{invalid}");
        }
        assert_eq!(Ranges::read(&Value::Null), Ok(Ranges::default()));
    }
}
