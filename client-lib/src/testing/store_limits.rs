//! Limits of a live store that Omega's own tests bring within reach of a small cell.

use std::time::Duration;

use omega_cell::limits::MAX_EFFORT;
use omega_cell::{Name, Space, Timestamp};

use super::TestCell;

pub(super) struct StoreLimits {
    pub(super) steps: usize,
    pub(super) space: Space,
    /// Each namespace is over its allowance until that time.
    throttled: Vec<(Name, Timestamp)>,
}

impl Default for StoreLimits {
    fn default() -> StoreLimits {
        StoreLimits { steps: MAX_EFFORT, space: Space::UNLIMITED, throttled: Vec::new() }
    }
}

impl StoreLimits {
    pub(super) fn waits(&self, now: Timestamp) -> Vec<(Name, Duration)> {
        let throttled = self.throttled.iter().filter(|(_, until)| now < *until);
        throttled.map(|(namespace, until)| (namespace.clone(), until.since(now))).collect()
    }
}

#[doc(hidden)]
impl TestCell {
    /// Gives each transaction this many steps of work.
    pub fn limit_steps(&mut self, steps: usize) -> &mut TestCell {
        self.limits.steps = steps;
        self
    }

    /// Refuses whatever would make the cell larger, or stops doing so.
    pub fn set_disk_full(&mut self, is_full: bool) -> &mut TestCell {
        self.limits.space = if is_full { Space::DiskFull } else { Space::UNLIMITED };
        self
    }

    /// Has every receipt say, for this long, that the namespace is over its allowance.
    pub fn throttle(&mut self, namespace: &str, duration: Duration) -> &mut TestCell {
        self.limits.throttled.push((namespace.into(), self.now + duration));
        self
    }
}
