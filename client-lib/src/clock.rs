//! The wall clock, for the shells. Cores are told the time.

use std::time::{SystemTime, UNIX_EPOCH};

use omega_cell::Timestamp;

/// This machine's time.
pub fn now() -> Timestamp {
    Timestamp(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// RFC 3339 in UTC, to the second, as Kubernetes writes times.
pub fn format_time(time: Timestamp) -> String {
    let second = i64::try_from(time.0 / 1000).unwrap_or(i64::MAX);
    jiff::Timestamp::from_second(second).unwrap_or(jiff::Timestamp::MAX).to_string()
}
