//! The wall clock, for the shells. Cores are told the time.

use std::time::{SystemTime, UNIX_EPOCH};

use omega_cell::Timestamp;

/// This machine's time.
///
/// ```
/// use omega_client::{format_time, now};
///
/// assert!(format_time(now()).starts_with("20"));
/// ```
pub fn now() -> Timestamp {
    Timestamp(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// RFC 3339 in UTC, to the second, as Kubernetes writes times.
///
/// ```
/// use omega_client::{Timestamp, format_time};
///
/// assert_eq!(format_time(Timestamp(86_400_000)), "1970-01-02T00:00:00Z");
/// ```
pub fn format_time(time: Timestamp) -> String {
    let second = i64::try_from(time.0 / 1000).unwrap_or(i64::MAX);
    jiff::Timestamp::from_second(second).unwrap_or(jiff::Timestamp::MAX).to_string()
}
