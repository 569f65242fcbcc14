//! Picks one of a range of numbered things: subnets, addresses or ports.
//!
//! Each thing is taken by creating an object named after it. Of two controllers that pick the same, one is refused.

use omega_core::Body;
use serde_json::json;

/// Returns the first result of `if_free` for the numbers `0..count`, starting from where `seeker` hashes to.
///
/// If every search began at zero, all that ask in one round would pick the same number, and one that was just freed
/// would be reused next.
pub fn first_free<T>(seeker: &str, count: u64, if_free: impl FnMut(u64) -> Option<T>) -> Option<T> {
    let seeker = Body::from(json!({"seeker": seeker}));
    let start = u64::from_le_bytes(*seeker.digest().first_chunk()?).checked_rem(count)?;
    (start..count).chain(0..start).find_map(if_free)
}
