//! What an unquoted word means when it is not wanted as text.

use serde_json::{Number, Value};

pub(super) fn is_null(word: &str) -> bool {
    matches!(word, "" | "~" | "null" | "Null" | "NULL")
}

/// Reads a boolean. It takes the YAML 1.1 spellings too, as Kubernetes does.
pub(super) fn boolean(word: &str) -> Option<bool> {
    match word {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false),
        _ => strict_boolean(word),
    }
}

fn strict_boolean(word: &str) -> Option<bool> {
    match word {
        "true" | "True" | "TRUE" => Some(true),
        "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

/// Reads an integer, or a float such as `3.0` that a JSON writer made of one.
pub(super) fn whole_number(word: &str) -> Option<i128> {
    integer(word).or_else(|| float(word).filter(|value| value.fract() == 0.0).map(|value| value as i128))
}

/// Reads an integer. A leading zero means octal, as it does to Kubernetes: file modes are written `0755`.
fn integer(word: &str) -> Option<i128> {
    let unsigned = word.strip_prefix(['-', '+']).unwrap_or(word);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x', ..] => (16, &unsigned[2..]),
        [b'0', b'o', ..] => (8, &unsigned[2..]),
        [b'0', b'b', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        [b'1'..=b'9', ..] => (10, unsigned),
        _ => return None,
    };
    let mut magnitude: Option<i128> = None;
    for digit in digits.chars().filter(|&digit| digit != '_') {
        let shifted = magnitude.unwrap_or(0).checked_mul(radix.into())?;
        magnitude = Some(shifted.checked_add(digit.to_digit(radix)?.into())?);
    }
    magnitude.map(|magnitude| if word.starts_with('-') { -magnitude } else { magnitude })
}

/// Reads a float. Digits alone never make one, so a long identifier is not rounded.
fn float(word: &str) -> Option<f64> {
    word.parse().ok().filter(|value: &f64| value.is_finite() && word.contains(['.', 'e', 'E']))
}

/// Returns the value of a word that no schema describes. `yes` and `no` stay text, since no schema says that they are
/// booleans.
pub(super) fn untyped(word: &str) -> Value {
    if is_null(word) {
        return Value::Null;
    }
    if let Some(value) = strict_boolean(word) {
        return Value::Bool(value);
    }
    let number = integer(word).and_then(Number::from_i128).or_else(|| float(word).and_then(Number::from_f64));
    number.map_or_else(|| word.into(), Value::Number)
}
