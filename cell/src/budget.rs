//! What a `PodDisruptionBudget` says.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::fields::{Checked, Invalid, choice, field};
use crate::{Body, Labels, Portion, Selector, Uid};

/// In a budget's status: the evicted pods that no new pod has replaced, counted by the uid of their owner.
const EVICTED_FIELD: &str = "evictedPods";
/// The key of the pods without an owner.
const NO_OWNER: &str = "none";
/// The limit on the owners in that field, since every eviction reads them all. The pods of further owners count as
/// having no owner.
pub(crate) const MAX_EVICTED_OWNERS: usize = 256;

/// The number of evicted pods that have not been replaced, by owner.
pub(crate) type EvictedPods = BTreeMap<Option<Uid>, u64>;

pub(crate) fn evicted_pods(status: &Body) -> EvictedPods {
    let status = status.to_value();
    // The extra entry is `NO_OWNER`, which can be added when the limit is already reached.
    let entries = status[EVICTED_FIELD].as_object().into_iter().flatten().take(MAX_EVICTED_OWNERS + 1);
    entries
        .filter_map(|(owner, pods)| Some((owner.parse().ok().map(Uid), pods.as_u64().filter(|pods| *pods > 0)?)))
        .collect()
}

pub(crate) fn with_evicted_pods(status: &Body, evicted: &EvictedPods) -> Body {
    let name = |owner: &Option<Uid>| owner.map_or(NO_OWNER.into(), |uid| uid.to_string());
    let mut status = status.to_value();
    status[EVICTED_FIELD] = evicted.iter().map(|(owner, pods)| (name(owner), *pods)).collect();
    status.into()
}

#[derive(Clone, Debug)]
pub(crate) struct Budget {
    /// The selector of the budget's pods. `None` matches no pod.
    pub(crate) selector: Option<Selector>,
    min_available: Option<Portion>,
    max_unavailable: Option<Portion>,
    pub(crate) always_allows_unready: bool,
}

impl Budget {
    pub(crate) fn read(body: &Value) -> Checked<Budget> {
        field(body, "spec", |spec| {
            let policies = [("", false), ("IfHealthyBudget", false), ("AlwaysAllow", true)];
            let budget = Budget {
                selector: field(spec, "selector", |it| (!it.is_null()).then(|| Selector::from_value(it)).transpose())?,
                min_available: field(spec, "minAvailable", Portion::read_part)?,
                max_unavailable: field(spec, "maxUnavailable", Portion::read_part)?,
                always_allows_unready: field(spec, "unhealthyPodEvictionPolicy", |word| choice(word, &policies))?,
            };
            if budget.min_available.is_some() && budget.max_unavailable.is_some() {
                return Err(Invalid::new("cannot go with minAvailable", "keep one of the two").under("maxUnavailable"));
            }
            Ok(budget)
        })
    }

    pub(crate) fn covers(&self, labels: &Labels) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }

    /// Whether its verdicts depend on how many pods there should be.
    pub(crate) fn needs_expected(&self) -> bool {
        self.max_unavailable.is_some() || matches!(self.min_available, Some(Portion::Percent(_)))
    }

    /// Returns how many pods must stay ready, of the `expected` that there should be. Kubernetes rounds both
    /// percentages up.
    pub(crate) fn must_stay_ready(&self, expected: u64) -> u64 {
        let by_maximum = self.max_unavailable.map(|most| expected.saturating_sub(most.rounded_up(expected)));
        by_maximum.or(self.min_available.map(|least| least.rounded_up(expected))).unwrap_or(0)
    }
}
