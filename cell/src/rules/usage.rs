//! The current usage of a gang, a quota or a disruption budget, as the rules count it.

use crate::pod_resources::Side;
use crate::quota::PodBound;
use crate::{CellState, Draft, Gang, Key, Object, Template, format_quantity};

/// Queries for the command line's tables, and for resizing pods.
#[doc(hidden)]
impl CellState {
    pub fn gang_named<'a>(&'a self, key: &'a Key) -> Gang<'a> {
        self.gang_with(key, self.settings.min_members.get(key).copied())
    }

    /// Returns each entry of the quota's `spec.hard`, with the resource whose unit it has, what is used and the bound.
    pub fn quota_usage(&self, key: &Key) -> Vec<(String, &str, u64, u64)> {
        let Some((_, usage)) = self.ledger.quotas.of(&key.namespace).find(|(other, _)| *other == key) else {
            return Vec::new();
        };
        let of_pods = usage.quota.pod_bounds.iter().map(|bound| {
            (
                bound.entry.to_string(),
                bound.resource.as_str(),
                self.quota_used(usage, bound.side, &bound.resource),
                bound.hard,
            )
        });
        let of_objects = (usage.quota.object_bounds.iter())
            .map(|bound| (bound.entry.to_string(), bound.unit(), self.objects_used(&key.namespace, bound), bound.hard));
        let mut entries: Vec<_> = of_pods.chain(of_objects).collect();
        entries.sort_unstable();
        entries
    }

    /// Checks that the namespace's LimitRanges and quotas would let `pods` be replaced by as many made from `draft`.
    pub fn check_replacement(&self, pods: &[&Object], draft: &Draft) -> Result<(), String> {
        let admitted = self.with_default_resources(draft).map_err(|refusal| refusal.message().to_owned())?;
        let draft = admitted.as_ref().unwrap_or(draft);
        let template = draft.template().map_err(|invalid| invalid.to_string())?;
        let Some(priority) = pods.first().map(|pod| pod.priority().value) else { return Ok(()) };
        for (quota, usage) in self.ledger.quotas.including(&draft.key.namespace, template, priority) {
            for PodBound { entry, side, resource, hard } in &usage.quota.pod_bounds {
                let amount = |template: &Template| template.resources.side(*side).get(resource);
                let placed = pods.iter().filter(|pod| pod.placement().is_some());
                let freed = placed.map(|pod| amount(pod.template())).fold(0, u64::saturating_add);
                let needed = amount(template).saturating_mul(pods.len() as u64);
                let left = hard.saturating_sub(usage.used.get(*side, resource).saturating_sub(freed));
                // A replacement that asks for no more than before passes, even in a namespace that is over its quota.
                if needed > left && pods.iter().any(|pod| amount(pod.template()) < amount(template)) {
                    let [needed, left] = [needed, left].map(|it| format_quantity(resource, it));
                    let name = if *side == Side::Limits { entry } else { resource };
                    return Err(format!("its pods would ask for {name}={needed}, and {quota} leaves them {left}"));
                }
            }
        }
        Ok(())
    }

    /// Returns how many of the budget's pods are ready, how many must stay so, and how many there should be.
    pub fn budget_usage(&self, key: &Key) -> Option<(u64, u64, u64)> {
        let status = self.ledger.budgets.get(key)?;
        let expected = self.expected_pods(status);
        Some((status.ready, status.budget.must_stay_ready(expected), expected))
    }
}
