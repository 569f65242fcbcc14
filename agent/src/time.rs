//! Wall-clock time, which unlike `Instant` means the same to a supervisor and to a restarted agent.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Milliseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    pub fn now() -> Time {
        Time(0).after(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
    }

    pub fn after(self, delay: Duration) -> Time {
        Time(self.0.saturating_add(delay.as_millis().try_into().unwrap_or(u64::MAX)))
    }

    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

/// Formats the time as RFC 3339 in whole seconds, as Kubernetes writes it.
impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        jiff::Timestamp::from_second((self.0 / 1000).cast_signed()).unwrap_or_default().fmt(formatter)
    }
}
