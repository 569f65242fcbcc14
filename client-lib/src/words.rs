//! Phrases that the library, the command line and the console share.

use std::fmt::Display;

use omega_cell::Refusal;

/// The plural of a lower-case noun, by the rules that Kubernetes uses for kinds.
pub fn plural(noun: &str) -> String {
    match noun.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if ["s", "x", "ch", "sh"].iter().any(|end| noun.ends_with(end)) => format!("{noun}es"),
        _ => format!("{noun}s"),
    }
}

/// `1 pod`, `2 pods`.
pub fn counted(count: usize, noun: &str) -> String {
    if count == 1 { format!("1 {noun}") } else { format!("{count} {}", plural(noun)) }
}

/// `GPU 0`, `GPUs 0,1`, or nothing for none.
pub fn devices(devices: &[u16]) -> Option<String> {
    let numbers = devices.iter().map(u16::to_string).collect::<Vec<_>>().join(",");
    (!devices.is_empty()).then(|| format!("GPU{} {numbers}", if devices.len() > 1 { "s" } else { "" }))
}

/// `refused: place pod/web on n1 (capacity, lost to batch at 7)`.
pub fn refused(what: impl Display, refusal: &Refusal) -> String {
    let winner = refusal.winner().map(|it| format!(", lost to {} at {}", it.stamp.author(), it.stamp.revision()));
    format!("refused: {what} ({}{})", refusal.rule(), winner.unwrap_or_default())
}

/// How `total` groups or steps fared, if this many were refused.
pub fn verdict(refused: usize, total: usize) -> &'static str {
    match refused {
        0 => "committed",
        _ if refused == total => "refused",
        _ => "partial",
    }
}
