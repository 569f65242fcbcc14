//! Times as text.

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
