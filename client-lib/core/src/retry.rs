//! How long to wait before trying again.

use std::time::Duration;

/// A delay that doubles with each failure, up to a ceiling.
#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
}

impl Backoff {
    /// The backoff for reconnecting. It is short enough that a restarted store has its clients back within a second.
    pub(crate) const RECONNECT: Backoff =
        Backoff { first: Duration::from_millis(20), longest: Duration::from_millis(1000) };

    /// Returns the delay after `earlier_failures + 1` failures in a row.
    pub(crate) fn delay(self, earlier_failures: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(earlier_failures)).min(self.longest)
    }

    /// Sleeps for half to all of the delay, so that clients that failed together do not return together.
    pub(crate) async fn sleep(self, earlier_failures: u32) {
        tokio::time::sleep(self.delay(earlier_failures).mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}
