//! Amounts of resources.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// An amount of each resource, in the units of the cell. Unlike the cell's own type it can be kept on disk.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceAmounts(BTreeMap<String, u64>);

impl ResourceAmounts {
    pub fn of<'a>(amounts: impl IntoIterator<Item = (&'a str, u64)>) -> ResourceAmounts {
        ResourceAmounts(amounts.into_iter().map(|(resource, amount)| (resource.into(), amount)).collect())
    }

    pub fn get(&self, resource: &str) -> u64 {
        self.0.get(resource).copied().unwrap_or(0)
    }

    pub fn take(&mut self, taken: &ResourceAmounts) {
        for (resource, amount) in &mut self.0 {
            *amount = amount.saturating_sub(taken.get(resource));
        }
    }

    /// Returns the first resource of which there is less here than `needs` has.
    pub fn lacks<'a>(&self, needs: &'a ResourceAmounts) -> Option<&'a str> {
        needs.0.iter().find(|(resource, needed)| self.get(resource) < **needed).map(|(resource, _)| resource.as_str())
    }
}
