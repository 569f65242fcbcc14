//! What a `PodDisruptionBudget` says.

use serde_json::Value;

use crate::fields::{Checked, Invalid, choice, field};
use crate::{Labels, Selector};

#[derive(Clone, Copy, Debug)]
enum Amount {
    Pods(u64),
    Percent(u64),
}

impl Amount {
    fn read(value: &Value) -> Checked<Option<Amount>> {
        if value.is_null() {
            return Ok(None);
        }
        let percent = || value.as_str()?.strip_suffix('%')?.parse().ok().filter(|percent| *percent <= 100);
        let amount = value.as_u64().map(Amount::Pods).or_else(|| percent().map(Amount::Percent));
        amount.map(Some).ok_or_else(|| Invalid::new("is not a number of pods", "write it like 2 or 50%"))
    }

    /// Kubernetes rounds both kinds of percentage up.
    fn of(self, expected: u64) -> u64 {
        match self {
            Amount::Pods(pods) => pods,
            Amount::Percent(percent) => expected.saturating_mul(percent).div_ceil(100),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Budget {
    /// `None` matches no pod.
    pub(crate) selector: Option<Selector>,
    min_available: Option<Amount>,
    max_unavailable: Option<Amount>,
    pub(crate) always_allows_unready: bool,
}

impl Budget {
    pub(crate) fn read(body: &Value) -> Checked<Budget> {
        field(body, "spec", |spec| {
            let policies = [("", false), ("IfHealthyBudget", false), ("AlwaysAllow", true)];
            let budget = Budget {
                selector: field(spec, "selector", |it| (!it.is_null()).then(|| Selector::from_value(it)).transpose())?,
                min_available: field(spec, "minAvailable", Amount::read)?,
                max_unavailable: field(spec, "maxUnavailable", Amount::read)?,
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

    /// How many pods must stay ready, of the `expected` that there should be.
    pub(crate) fn must_stay_ready(&self, expected: u64) -> u64 {
        let by_maximum = self.max_unavailable.map(|most| expected.saturating_sub(most.of(expected)));
        by_maximum.or(self.min_available.map(|least| least.of(expected))).unwrap_or(0)
    }
}
