//! Small values, written for people.

use std::time::Duration;

pub use omega_client::words::{counted, devices, plural};
use omega_client::{FALLBACK_SCORE, Key, Resources, Stamp, format_quantity, format_time};
use serde_json::Value;

/// Whether a terminal would act on the character instead of showing it: controls, and marks that reorder text.
pub fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text with its unprintable characters spelt out.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) { shown.extend(character.escape_default()) } else { shown.push(character) }
    }
    shown
}

/// The start of the text, with dots if there was more.
pub fn shortened(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

/// A JSON value without the quotes around text. Null is empty.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// `pod/web`, as `kubectl` names an object in its results.
pub fn kind_and_name(key: &Key) -> String {
    format!("{}/{}", key.kind.to_lowercase(), key.name)
}

/// A length of time in its largest one or two units: `45s`, `3m20s`, `5h`, `12d`.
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

/// An amount to be read at a glance. Bytes that are no round number are rounded.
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

/// `cpu=1 memory=1Gi`: what a pod asks for besides being one pod.
pub fn requests(requests: &Resources) -> String {
    let mut requests = requests.clone();
    requests.pods = 0;
    requests.to_string()
}

/// `by batch at revision 7 (2026-01-02T03:04:05Z)`.
pub fn written(stamp: &Stamp) -> String {
    format!("by {} at revision {} ({})", stamp.author(), stamp.revision(), format_time(stamp.time()))
}

/// `load=0.25 replicas=1`, or nothing for none.
pub fn scores<'a>(scores: impl Iterator<Item = (&'a str, f64)>) -> Option<String> {
    let words = scores.map(|(name, score)| match name {
        FALLBACK_SCORE => format!("{name}={score} (its first choice was refused, so it got this fallback node)"),
        _ => format!("{name}={score}"),
    });
    Some(words.collect::<Vec<_>>().join(" ")).filter(|words| !words.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_for_people() {
        for (written, expected) in [
            (printable("a\u{1b}[0m\n\u{202e}é\\"), "a\\u{1b}[0m\\n\\u{202e}é\\"),
            (shortened("ééé", 2), "éé..."),
            (counted(2, "networkpolicy"), "2 networkpolicies"),
            (counted(0, "ingress"), "0 ingresses"),
            (counted(2, "gateway"), "2 gateways"),
            (age(Duration::from_secs(119)), "119s"),
            (age(Duration::from_secs(200)), "3m20s"),
            (age(Duration::from_secs(40_000)), "11h"),
            (age(Duration::from_secs(3 * 86_400)), "3d"),
            (amount("memory", 1536 << 20), "1536Mi"),
            (amount("memory", 8_232_000_512), "7.7Gi"),
            (amount("cpu", 12_345_678), "12345678m"),
        ] {
            assert_eq!(written, expected);
        }
    }
}
