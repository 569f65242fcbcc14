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
