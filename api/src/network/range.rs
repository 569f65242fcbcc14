//! Ranges of addresses, and the ones that a cell uses.

use std::fmt;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::{IpAdd, Ipv4Net};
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
pub struct Cidr(Ipv4Net);

impl Cidr {
    /// Returns the range that holds `address`. A prefix over 32 counts as 32.
    pub fn around(address: Ipv4Addr, prefix: u8) -> Cidr {
        Cidr(Ipv4Net::new_assert(address, prefix.min(32)).trunc())
    }

    pub fn first(self) -> Ipv4Addr {
        self.0.network()
    }

    pub fn prefix(self) -> u8 {
        self.0.prefix_len()
    }

    /// Returns how many addresses the range has.
    pub fn size(self) -> u64 {
        u64::from(self.0.hostmask().to_bits()) + 1
    }

    /// Returns the address at this offset from the first, wrapping around at the end of the range.
    pub fn nth(self, offset: u64) -> Ipv4Addr {
        self.first().saturating_add((offset % self.size()) as u32)
    }

    pub fn contains(self, address: Ipv4Addr) -> bool {
        self.0.contains(&address)
    }

    pub fn overlaps(self, other: Cidr) -> bool {
        self.0.contains(&other.0) || other.0.contains(&self.0)
    }
}

impl FromStr for Cidr {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Cidr, Invalid> {
        let Ok(written) = text.parse::<Ipv4Net>() else {
            return Err(Invalid::new(format!("{} is not an IPv4 range", quoted(text)), "write it like 10.244.0.0/14"));
        };
        if written != written.trunc() {
            let problem = format!("no /{} starts at {}", written.prefix_len(), written.addr());
            return Err(Invalid::new(problem, format!("write {}", written.trunc())));
        }
        Ok(Cidr(written))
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
        self.0.fmt(f)
    }
}

/// The ranges that the controllers allocate from: `spec.network` of the `CellConfig`.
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

    /// Reads the ranges from the body of a `CellConfig`.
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
    let special = [
        Cidr::around(Ipv4Addr::UNSPECIFIED, 8),
        Cidr::around(Ipv4Addr::LOCALHOST, 8),
        Cidr::around(Ipv4Addr::new(169, 254, 0, 0), 16),
        Cidr::around(Ipv4Addr::new(224, 0, 0, 0), 3),
    ];
    let range: Cidr = text.parse()?;
    if !(LARGEST_PREFIX..=smallest_prefix).contains(&range.prefix()) {
        let remedy = format!("use a prefix from /{LARGEST_PREFIX} to /{smallest_prefix}");
        return Err(Invalid::new(format!("{range} has too few or too many addresses"), remedy));
    }
    match special.into_iter().find(|special| special.overlaps(range)) {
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
