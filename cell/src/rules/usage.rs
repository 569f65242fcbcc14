//! How a gang, a quota or a disruption budget stands, by the counts that the rules go by.

use crate::gang::NO_MEMBERS;
use crate::{CellState, Gang, Key, quota_resource};

/// For the command line's tables, and for resizes.
#[doc(hidden)]
impl CellState {
    pub fn gang_named<'a>(&'a self, key: &'a Key) -> Gang<'a> {
        let min_member = self.settings.min_members.get(key).copied();
        Gang { key, min_member, members: self.ledger.gangs.get(key).unwrap_or(&NO_MEMBERS) }
    }

    /// Each entry of the quota's `spec.hard` that is enforced, with its resource, what is used and the bound.
    pub fn quota_usage(&self, key: &Key) -> Vec<(String, &str, u64, u64)> {
        let body = self.get(key).map(|quota| quota.body().to_value()).unwrap_or_default();
        let entries = body["spec"]["hard"].as_object().into_iter().flat_map(|hard| hard.keys());
        let bounds = self.settings.quotas.of(&key.namespace).filter(|it| it.0 == key).flat_map(|(_, bounds)| bounds);
        let used = self.used_by(&key.namespace);
        (entries.filter(|entry| quota_resource(entry).is_some()).zip(bounds))
            .map(|(entry, (resource, bound))| (entry.clone(), resource.as_str(), used.get(resource), *bound))
            .collect()
    }

    /// How many of the budget's pods are ready, how many must stay so, and how many there should be.
    pub fn budget_usage(&self, key: &Key) -> Option<(u64, u64, u64)> {
        let cover = self.ledger.budgets.get(key)?;
        Some((cover.ready, cover.budget.must_stay_ready(cover.expected()), cover.expected()))
    }
}
