//! Small values, written for people.

pub use omega_api::text::{age, amount, counted, devices, is_unprintable, plain, plural, printable, shortened};
use omega_core::Key;
pub use omega_inspect::display::{requests, scores, written};

/// Formats a key as `pod/web`, as `kubectl` names an object in its results.
pub fn kind_and_name(key: &Key) -> String {
    format!("{}/{}", key.kind.to_lowercase(), key.name)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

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
