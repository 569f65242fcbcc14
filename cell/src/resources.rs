//! Amounts of CPU, memory and everything else that a node has and a pod asks for.

use std::fmt;

use serde_json::Value;

use crate::fields::{Checked, Invalid, entries};
use crate::labels::check_key;
use crate::{Name, format_quantity, parse_quantity};

/// An amount of each resource. A resource that is not named has the amount zero.
///
/// ```
/// use omega_client::Resources;
///
/// let mut room = Resources::from_iter([("cpu", 4000)]);
/// room.set("example.com/licence", 1);
/// let asked = Resources::from_iter([("cpu", 3000)]);
/// room.subtract(&asked);
/// assert!(!asked.fits_in(&room));
/// room.add(&asked);
/// assert_eq!((room.cpu, room.get("example.com/licence"), room.iter().count()), (4000, 1, 2));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    /// CPU, in thousandths of a core.
    pub cpu: u64,
    /// Memory, in bytes.
    pub memory: u64,
    /// A count of pods. Each pod asks for one.
    pub pods: u64,
    /// The other resources. They are sorted by name and never zero, so that equal amounts are equal values.
    others: Vec<(Name, u64)>,
}

impl Resources {
    pub(crate) const NONE: Resources = Resources { cpu: 0, memory: 0, pods: 0, others: Vec::new() };

    /// Returns the amount of `resource`, in the unit of [`parse_quantity`].
    pub fn get(&self, resource: &str) -> u64 {
        match resource {
            "cpu" => self.cpu,
            "memory" => self.memory,
            "pods" => self.pods,
            _ => self.others.iter().find(|(name, _)| name == resource).map_or(0, |(_, amount)| *amount),
        }
    }

    /// Sets the amount of `resource`.
    pub fn set(&mut self, resource: &str, amount: u64) {
        match resource {
            "cpu" => self.cpu = amount,
            "memory" => self.memory = amount,
            "pods" => self.pods = amount,
            _ => match (self.others.binary_search_by(|(name, _)| name.as_str().cmp(resource)), amount) {
                (Ok(index), 0) => drop(self.others.remove(index)),
                (Ok(index), _) => self.others[index].1 = amount,
                (Err(_), 0) => {}
                (Err(index), _) => self.others.insert(index, (resource.into(), amount)),
            },
        }
    }

    /// Returns every resource whose amount is not zero.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        let usual = [("cpu", self.cpu), ("memory", self.memory), ("pods", self.pods)];
        usual.into_iter().filter(|(_, amount)| *amount > 0).chain(self.others())
    }

    fn others(&self) -> impl Iterator<Item = (&str, u64)> {
        self.others.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    /// Whether there is at least this much of everything in `room`.
    #[inline]
    pub fn fits_in(&self, room: &Resources) -> bool {
        self.cpu <= room.cpu
            && self.memory <= room.memory
            && self.pods <= room.pods
            && self.others().all(|(name, amount)| amount <= room.get(name))
    }

    /// Adds `other`.
    pub fn add(&mut self, other: &Resources) {
        self.combine(other, u64::saturating_add);
    }

    /// Takes `other` away, stopping at zero.
    pub fn subtract(&mut self, other: &Resources) {
        self.combine(other, u64::saturating_sub);
    }

    /// Adds to a running total, or subtracts from it. It wraps, since a total that had saturated could never come back
    /// to what a fresh count gives.
    pub(crate) fn count(&mut self, other: &Resources, is_there: bool) {
        if is_there { self.combine(other, u64::wrapping_add) } else { self.combine(other, u64::wrapping_sub) }
    }

    pub(crate) fn raise_to(&mut self, other: &Resources) {
        self.combine(other, u64::max);
    }

    fn combine(&mut self, other: &Resources, operation: impl Fn(u64, u64) -> u64) {
        self.cpu = operation(self.cpu, other.cpu);
        self.memory = operation(self.memory, other.memory);
        self.pods = operation(self.pods, other.pods);
        for (name, amount) in other.others() {
            self.set(name, operation(self.get(name), amount));
        }
    }
}

/// How many resources one map may name. Lookups walk the list, and real nodes have about ten.
const MAX_RESOURCES: usize = 256;

/// Reads a map of quantities. It keeps the zeros, because `cpu: 0` is not the same as saying nothing.
pub(crate) fn amounts(map: &Value) -> Checked<Vec<(&str, u64)>> {
    if map.as_object().is_some_and(|map| map.len() > MAX_RESOURCES) {
        return Err(Invalid::new(format!("names more than {MAX_RESOURCES} resources"), "name fewer"));
    }
    entries(map, |resource, quantity| {
        check_key(resource)?;
        Ok((resource, amount(resource, quantity)?))
    })
}

pub(crate) fn amount(resource: &str, quantity: &Value) -> Checked<u64> {
    match quantity {
        Value::String(text) => parse_quantity(resource, text),
        Value::Number(number) => parse_quantity(resource, &number.to_string()),
        _ => Err(Invalid::new("is not a quantity", "write it like 500m, 2 or 1.5Gi")),
    }
}

/// If a resource is given twice, the later amount wins.
impl<'a> FromIterator<(&'a str, u64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (&'a str, u64)>>(amounts: I) -> Resources {
        let mut resources = Resources::default();
        amounts.into_iter().for_each(|(resource, amount)| resources.set(resource, amount));
        resources
    }
}

/// `cpu=500m memory=1Gi pods=1`.
impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<String> =
            self.iter().map(|(name, amount)| format!("{name}={}", format_quantity(name, amount))).collect();
        f.write_str(&parts.join(" "))
    }
}
