//! The text that the command line and the console share.

pub mod health;
pub mod status;
pub mod story;
mod table;
pub mod waiting;
pub mod workload;

use omega_core::{FALLBACK_SCORE, Resources, Stamp, format_time};

pub use self::table::Table;

/// A label, and the lines that go under it.
pub type Fact = (&'static str, Vec<String>);

/// Formats a pod's requests like `cpu=1 memory=1Gi`, without the pod count.
pub fn requests(requests: &Resources) -> String {
    let mut requests = requests.clone();
    requests.pods = 0;
    requests.to_string()
}

/// Formats a stamp like `by batch at revision 7 (2026-01-02T03:04:05Z)`.
pub fn written(stamp: &Stamp) -> String {
    format!("by {} at revision {} ({})", stamp.author(), stamp.revision(), format_time(stamp.time()))
}

/// Formats scores like `load=0.25 replicas=1`. Returns `None` if there are none.
pub fn scores<'a>(scores: impl Iterator<Item = (&'a str, f64)>) -> Option<String> {
    let words = scores.map(|(name, score)| match name {
        FALLBACK_SCORE => format!("{name}={score} (its first choice was refused, so it got this fallback node)"),
        _ => format!("{name}={score}"),
    });
    Some(words.collect::<Vec<_>>().join(" ")).filter(|words| !words.is_empty())
}
