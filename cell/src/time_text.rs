//! Times and durations as text.

use std::time::Duration;

use crate::Timestamp;

/// Formats a time as RFC 3339 in UTC, to the second, as Kubernetes writes times.
///
/// ```
/// # use omega_client::{Timestamp, format_time};
/// assert_eq!(format_time(Timestamp(86_400_000)), "1970-01-02T00:00:00Z");
/// ```
pub fn format_time(time: Timestamp) -> String {
    let second = i64::try_from(time.0 / 1000).unwrap_or(i64::MAX);
    jiff::Timestamp::from_second(second).unwrap_or(jiff::Timestamp::MAX).to_string()
}

/// Parses a time in RFC 3339. One before 1970 is refused.
pub fn parse_time(text: &str) -> Option<Timestamp> {
    text.parse::<jiff::Timestamp>().ok()?.as_millisecond().try_into().ok().map(Timestamp)
}

/// Parses a duration such as `30s` or `1h 5m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let seconds = || Duration::try_from_secs_f64(text.parse().ok()?).ok();
    humantime::parse_duration(text).ok().or_else(seconds)
}
