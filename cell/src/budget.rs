//! What a `PodDisruptionBudget` says.

use serde_json::Value;

use crate::fields::{Checked, Invalid, choice, field};
use crate::{Labels, Portion, Selector};

#[derive(Clone, Debug)]
pub(crate) struct Budget {
    /// `None` matches no pod.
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

    /// How many pods must stay ready, of the `expected` that there should be. Kubernetes rounds both percentages up.
    pub(crate) fn must_stay_ready(&self, expected: u64) -> u64 {
        let by_maximum = self.max_unavailable.map(|most| expected.saturating_sub(most.rounded_up(expected)));
        by_maximum.or(self.min_available.map(|least| least.rounded_up(expected))).unwrap_or(0)
    }
}
