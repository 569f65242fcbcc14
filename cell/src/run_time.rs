//! How long a pod may run, and how long it is expected to.

use std::time::Duration;

use crate::{Object, Template, Timestamp, parse_duration};

/// On a pod: how long it is expected to run, such as `90s` or `2h`. Unlike a limit, it is not enforced.
pub const ESTIMATE_ANNOTATION: &str = "omega/estimate";

impl Template {
    /// Returns when such a pod is gone at the latest if it is placed at `start`, or `None` if it has no limit.
    pub fn latest_end_from(&self, start: Timestamp) -> Option<Timestamp> {
        Some(start + self.limit()? + self.grace())
    }

    /// Whether such a pod is sure to be gone at `deadline` if it is placed at `start`.
    pub(crate) fn ends_by(&self, start: Timestamp, deadline: Timestamp) -> bool {
        self.latest_end_from(start).is_some_and(|end| end <= deadline)
    }
}

impl Object {
    /// Returns how long the pod's author expects it to run, from the annotation `omega/estimate`.
    ///
    /// ```
    /// let mut cell = omega_client::testing::TestCell::new();
    /// let a = cell.add_node("n1").add_pod("a estimate=5m limit=10m grace=20 node=n1").pod("a");
    /// assert_eq!((a.estimate().unwrap().as_secs(), a.template().limit().unwrap().as_secs()), (300, 600));
    /// assert_eq!(a.latest_end().unwrap().since(cell.now()).as_secs(), 620);
    /// assert_eq!(a.latest_end(), a.template().latest_end_from(cell.now()));
    /// ```
    pub fn estimate(&self) -> Option<Duration> {
        parse_duration(self.annotations().get(ESTIMATE_ANNOTATION)?)
    }

    /// Returns when the placed pod is gone at the latest, by its limit and its grace period.
    pub fn latest_end(&self) -> Option<Timestamp> {
        self.template().latest_end_from(self.placement()?.stamp.time())
    }
}
