//! The small phrases that messages and summaries are made of.

use std::fmt::Display;
use std::time::Duration;

use omega_cell::{Refusal, format_quantity};
use serde_json::Value;

/// Returns the plural of a lower-case noun, by the rules that Kubernetes uses for kinds.
pub fn plural(noun: &str) -> String {
    match noun.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if noun.ends_with("ndpoints") => noun.into(),
        _ if ["s", "x", "ch", "sh"].iter().any(|end| noun.ends_with(end)) => format!("{noun}es"),
        _ => format!("{noun}s"),
    }
}

/// Formats a count with its noun: `1 pod`, `2 pods`.
pub fn counted(count: usize, noun: &str) -> String {
    if count == 1 { format!("1 {noun}") } else { format!("{count} {}", plural(noun)) }
}

/// Formats device numbers as `GPU 0` or `GPUs 0,1`. Returns `None` if there are none.
pub fn devices(devices: &[u16]) -> Option<String> {
    let numbers = devices.iter().map(u16::to_string).collect::<Vec<_>>().join(",");
    (!devices.is_empty()).then(|| format!("GPU{} {numbers}", if devices.len() > 1 { "s" } else { "" }))
}

/// Formats a JSON value without the quotes around text. Null is empty.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Returns ` (reason: message)`, without whichever of the two is empty.
pub(crate) fn because(reason: &str, message: &str) -> String {
    let parts: Vec<&str> = [reason, message].into_iter().filter(|part| !part.is_empty()).collect();
    if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(": ")) }
}

/// Formats a length of time in its largest one or two units: `45s`, `3m20s`, `5h`, `12d`.
pub fn age(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    let (whole, unit, rest, small_unit) = match seconds {
        0..120 => return format!("{seconds}s"),
        120..7200 => (minutes, 'm', seconds % 60, 's'),
        7200..172_800 => (hours, 'h', minutes % 60, 'm'),
        _ => (days, 'd', hours % 24, 'h'),
    };
    if whole < 10 && rest > 0 { format!("{whole}{unit}{rest}{small_unit}") } else { format!("{whole}{unit}") }
}

/// Formats an amount to be read at a glance. A number of bytes that is not round is rounded.
pub fn amount(resource: &str, amount: u64) -> String {
    let exact = format_quantity(resource, amount);
    let is_bytes = matches!(resource, "memory" | "ephemeral-storage");
    match [("Ti", 40), ("Gi", 30), ("Mi", 20)].into_iter().find(|(_, power)| amount >> power > 0) {
        Some((unit, power)) if is_bytes && exact.len() > "9999Mi".len() => {
            format!("{:.1}{unit}", amount as f64 / (1u64 << power) as f64)
        }
        _ => exact,
    }
}

/// Returns the start of the text, with dots if there was more.
pub fn shortened(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

/// Formats a refusal like `refused: place pod/web on n1 (capacity, lost to batch at 7)`.
pub fn refused(what: impl Display, refusal: &Refusal) -> String {
    let winner = refusal.winner().map(|it| format!(", lost to {} at {}", it.stamp.author(), it.stamp.revision()));
    format!("refused: {what} ({}{})", refusal.rule(), winner.unwrap_or_default())
}

/// Returns `committed`, `refused` or `partial`, given how many of `total` groups or steps were refused.
pub fn verdict(refused: usize, total: usize) -> &'static str {
    match refused {
        0 => "committed",
        _ if refused == total => "refused",
        _ => "partial",
    }
}

/// Whether a terminal would act on the character instead of showing it: controls, and marks that reorder text.
pub fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Returns the text with its unprintable characters escaped.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) { shown.extend(character.escape_default()) } else { shown.push(character) }
    }
    shown
}
