//! Limits of a live store that Omega's own tests bring within reach of a small cell.

use std::time::Duration;

use omega_cell::limits::MAX_EFFORT;
use omega_cell::{Author, Name, Role, Space, Timestamp, Transaction};

use super::TestCell;

pub(super) struct StoreLimits {
    pub(super) steps: usize,
    pub(super) space: Space,
    refuses_placements: bool,
    /// The namespaces that are over their allowance, each until the given time.
    throttled: Vec<(Name, Timestamp)>,
}

impl Default for StoreLimits {
    fn default() -> StoreLimits {
        StoreLimits { steps: MAX_EFFORT, space: Space::UNLIMITED, refuses_placements: false, throttled: Vec::new() }
    }
}

impl StoreLimits {
    /// Returns the author that the store attributes the transaction to.
    pub(super) fn author_of(&self, author: &Author, transaction: &Transaction) -> Author {
        let is_refused = self.refuses_placements && transaction.round.is_some();
        if is_refused { Author::new(Role::Scheduler, "stranger") } else { author.clone() }
    }

    pub(super) fn waits(&self, now: Timestamp) -> Vec<(Name, Duration)> {
        let throttled = self.throttled.iter().filter(|(_, until)| now < *until);
        throttled.map(|(namespace, until)| (namespace.clone(), until.since(now))).collect()
    }
}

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

    /// Refuses all that schedulers decide, for a reason that their plans cannot see, or stops doing so.
    pub fn refuse_placements(&mut self, is_refused: bool) -> &mut TestCell {
        self.limits.refuses_placements = is_refused;
        self
    }

    /// Has every receipt say, for this long, that the namespace is over its allowance.
    pub fn throttle(&mut self, namespace: &str, duration: Duration) -> &mut TestCell {
        self.limits.throttled.push((namespace.into(), self.now + duration));
        self
    }
}
