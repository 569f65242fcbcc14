//! How fast the count may follow what the metrics ask for: the stabilisation windows and the policies.

use std::collections::BTreeMap;
use std::time::Duration;

use omega_api::autoscaling::horizontal::{Change, Horizontal, LONGEST_WINDOW_SECONDS, Policy, Rules, Select};
use omega_core::Timestamp;

use super::status::Scale;

/// After this long without a pass, a higher load may have gone unseen.
const LONGEST_GAP: Duration = Duration::from_secs(45);

/// The counts that the metrics have asked for lately.
///
/// It is kept in memory, so a controller that was not watching assumes that the present count was wanted until now.
#[derive(Default)]
pub struct Window {
    /// When each count was last asked for. A pass adds at most one, and the longest window bounds their age.
    wanted: BTreeMap<u64, Timestamp>,
    last_pass: Option<Timestamp>,
}

impl Window {
    pub fn note(&mut self, current: u64, wanted: u64, now: Timestamp) {
        if self.last_pass.replace(now).is_none_or(|last| now.since(last) > LONGEST_GAP) {
            self.wanted.insert(current, now);
        }
        self.wanted.insert(wanted, now);
        // The clock may have been set back since the last pass.
        self.wanted.values_mut().for_each(|time| *time = now.min(*time));
        self.wanted.retain(|_, time| now.since(*time).as_secs() < LONGEST_WINDOW_SECONDS);
    }

    /// Returns the stabilized count. It rises only to the lowest count in the scale-up window, and falls only to the
    /// highest in the scale-down window.
    pub fn stabilize(&self, spec: &Horizontal, scales: &[Scale], current: u64, wanted: u64, now: Timestamp) -> u64 {
        let within = |window: Duration| {
            let recent = self.wanted.iter().filter(move |(_, time)| now.since(**time) < window);
            recent.map(|(count, _)| *count)
        };
        // Another controller may have scaled up on a sample that this one missed.
        let risen = scales.iter().filter(|scale| scale.to > scale.from && scale.age(now) < spec.down.window);
        let lowest = within(spec.up.window).fold(wanted, u64::min);
        let highest = within(spec.down.window).chain(risen.map(|scale| scale.to)).fold(wanted, u64::max);
        current.clamp(lowest, highest)
    }
}

/// Returns the count nearest to `wanted` that the policies allow.
pub fn limit_rate(spec: &Horizontal, scales: &[Scale], current: u64, wanted: u64, now: Timestamp) -> u64 {
    let is_rising = wanted > current;
    let Rules { select, policies, .. } = if is_rising { &spec.up } else { &spec.down };
    let allowed_step = |policy: &Policy| {
        let recent = scales.iter().filter(|scale| scale.age(now) < policy.period);
        // A policy limits the change over its period, so the recent changes are undone to find the count at its start.
        let start = recent.fold(current, |count, scale| count.saturating_add(scale.from).saturating_sub(scale.to));
        let step = match policy.change {
            Change::Pods(pods) => pods,
            Change::Percent(percent) => start.saturating_mul(percent).div_ceil(100),
        };
        if is_rising {
            start.saturating_add(step).saturating_sub(current)
        } else {
            current.saturating_sub(start.saturating_sub(step))
        }
    };
    let allowed_step = match select {
        Select::Max => policies.iter().map(allowed_step).max(),
        Select::Min => policies.iter().map(allowed_step).min(),
        Select::Disabled => None,
    };
    let step = allowed_step.unwrap_or(0).min(wanted.abs_diff(current));
    if is_rising { current + step } else { current - step }
}

#[cfg(test)]
mod tests {
    use omega_core::format_time;
    use serde_json::json;

    use super::*;

    #[test]
    fn policies_bound_the_change_in_their_period() {
        let now = Timestamp(1_000_000);
        let both = json!([{"type": "Pods", "value": 4, "periodSeconds": 60}, {"type": "Percent", "value": 10, "periodSeconds": 60}]);
        for (case, behavior, earlier, current, wanted, expected) in [
            ("four pods by default", json!({}), None, 1, 99, 5),
            ("or as many again", json!({}), None, 10, 99, 20),
            ("down at once", json!({}), None, 99, 1, 1),
            ("the larger step", json!({"scaleDown": {"policies": both}}), None, 72, 10, 64),
            ("the smaller step", json!({"scaleDown": {"policies": both, "selectPolicy": "Min"}}), None, 72, 10, 68),
            ("disabled", json!({"scaleDown": {"selectPolicy": "Disabled"}}), None, 9, 1, 9),
            ("the rest of the period's", json!({"scaleUp": {"policies": both}}), Some((2, 5, 59)), 5, 99, 6),
            ("a new period", json!({"scaleUp": {"policies": both}}), Some((2, 5, 60)), 5, 99, 9),
        ] {
            let spec = Horizontal::read(&json!({"spec": {"maxReplicas": 99, "behavior": behavior}})).unwrap();
            let scale = |(from, to, age): (u64, u64, u64)| Scale {
                time: format_time(Timestamp(now.0 - 1000 * age)),
                from,
                to,
                because: String::new(),
            };
            assert_eq!(
                limit_rate(&spec, &Vec::from_iter(earlier.map(scale)), current, wanted, now),
                expected,
                "{case}"
            );
        }
    }
}
