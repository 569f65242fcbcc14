//! Kubernetes quantities, read exactly into integers.

use crate::fields::{Invalid, quoted};

/// The largest quantity, as in Kubernetes. Two of them still add up inside a `u64`.
const MAX_QUANTITY: u128 = i64::MAX as u128;
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [(&str, i32); 10] =
    [("n", -9), ("u", -6), ("m", -3), ("", 0), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];

fn is_in_thousandths(resource: &str) -> bool {
    resource == "cpu" || crate::is_gpu(resource)
}

fn is_in_bytes(resource: &str) -> bool {
    resource == "memory" || resource.ends_with("storage") || resource.starts_with("hugepages-")
}

/// Reads an amount of `resource` in its unit: thousandths for `cpu` and `*/gpu`, bytes for memory and storage, and otherwise
/// whole pieces. Like Kubernetes, it rounds CPU and bytes up, and refuses a fraction of a piece.
///
/// ```
/// use omega_client::parse_quantity;
///
/// assert_eq!(parse_quantity("cpu", "1.5"), Ok(1500));
/// assert_eq!(parse_quantity("memory", "2Ki"), Ok(2048));
/// assert!(parse_quantity("memory", "plenty").is_err());
/// ```
pub fn parse_quantity(resource: &str, text: &str) -> Result<u64, Invalid> {
    let example = match resource {
        _ if is_in_thousandths(resource) => "write it like 500m, 0.5 or 2",
        _ if is_in_bytes(resource) => "write it like 256Mi, 1.5Gi or 2G",
        _ => "write a whole number",
    };
    let invalid = |problem: &str| Invalid::new(format!("{} {problem}", quoted(text)), example);
    if text.starts_with('-') {
        return Err(invalid("is negative"));
    }
    let (digits, power_of_ten, power_of_two) = split(text).ok_or_else(|| invalid("is not a quantity"))?;
    let power_of_ten = power_of_ten + if is_in_thousandths(resource) { 3 } else { 0 };
    let (amount, exact) = scale(digits, power_of_ten, power_of_two)
        .filter(|(amount, _)| *amount <= MAX_QUANTITY)
        .ok_or_else(|| invalid("is too large"))?;
    if !exact && !is_in_thousandths(resource) && !is_in_bytes(resource) {
        return Err(invalid("is a fraction"));
    }
    Ok(amount as u64)
}

/// Splits a quantity into (digits, a, b), such that it equals digits × 10^a × 2^b.
fn split(text: &str) -> Option<(u128, i64, u32)> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let decimals = i64::try_from(fraction.len()).ok()?;
    if let Some(index) = BINARY_SUFFIXES.iter().position(|binary| *binary == suffix) {
        return Some((digits, -decimals, 10 * (index as u32 + 1)));
    }
    let power = match DECIMAL_SUFFIXES.iter().find(|(decimal, _)| *decimal == suffix) {
        Some((_, power)) => *power,
        None => suffix.strip_prefix(['e', 'E'])?.parse().ok()?,
    };
    Some((digits, i64::from(power) - decimals, 0))
}

/// Returns the amount rounded up, and whether that was exact. `None` if it overflows.
fn scale(digits: u128, power_of_ten: i64, power_of_two: u32) -> Option<(u128, bool)> {
    let amount = digits.checked_mul(1 << power_of_two)?;
    let factor = u32::try_from(power_of_ten.unsigned_abs()).ok().and_then(|power| 10u128.checked_pow(power));
    match factor {
        _ if amount == 0 => Some((0, true)),
        _ if power_of_ten >= 0 => Some((amount.checked_mul(factor?)?, true)),
        Some(factor) => Some((amount.div_ceil(factor), amount % factor == 0)),
        None => Some((1, false)),
    }
}

/// Writes an amount of `resource` so that [`parse_quantity`] reads the same amount back.
///
/// ```
/// use omega_client::format_quantity;
///
/// assert_eq!(format_quantity("cpu", 500), "500m");
/// assert_eq!(format_quantity("memory", 2 << 30), "2Gi");
/// ```
pub fn format_quantity(resource: &str, amount: u64) -> String {
    if is_in_thousandths(resource) {
        return if amount.is_multiple_of(1000) { (amount / 1000).to_string() } else { format!("{amount}m") };
    }
    if is_in_bytes(resource) && amount > 0 {
        let binary = BINARY_SUFFIXES.iter().zip(1..).map(|(suffix, step)| (*suffix, 1u64 << (10 * step)));
        let decimal = DECIMAL_SUFFIXES[4..].iter().map(|(suffix, power)| (*suffix, 10u64.pow(power.unsigned_abs())));
        let largest = binary.chain(decimal).filter(|(_, unit)| amount.is_multiple_of(*unit)).max_by_key(|unit| unit.1);
        if let Some((suffix, unit)) = largest {
            return format!("{}{suffix}", amount / unit);
        }
    }
    amount.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_form_and_writes_it_back() {
        for (resource, text, amount) in [
            ("cpu", "2", 2000),
            ("cpu", ".5", 500),
            ("cpu", "1.", 1000),
            ("cpu", "+100m", 100),
            ("cpu", "0.0001", 1),
            ("cpu", "1e-2000000000", 1),
            ("cpu", "0e2000000000", 0),
            ("memory", "1.5Gi", 3 << 29),
            ("memory", "256M", 256_000_000),
            ("memory", "256m", 1),
            ("memory", "12e3", 12_000),
            ("memory", "1E", 1_000_000_000_000_000_000),
            ("memory", "1E2", 100),
            ("example.com/foo", "3", 3),
            ("pods", "1k", 1000),
        ] {
            assert_eq!(parse_quantity(resource, text), Ok(amount), "{text}");
            assert_eq!(parse_quantity(resource, &format_quantity(resource, amount)), Ok(amount), "{text}");
        }
    }

    #[test]
    fn says_what_is_wrong() {
        for (resource, text, problem) in [
            ("cpu", "", "is not a quantity"),
            ("cpu", ".", "is not a quantity"),
            ("cpu", "1.2.3", "is not a quantity"),
            ("cpu", "++1", "is not a quantity"),
            ("memory", "1GB", "is not a quantity"),
            ("memory", "1 Gi", "is not a quantity"),
            ("memory", "1K", "is not a quantity"),
            ("memory", "-1", "is negative"),
            ("memory", "8Ei", "is too large"),
            ("cpu", "1e2000000000", "is too large"),
            ("example.com/foo", "500m", "is a fraction"),
        ] {
            assert_eq!(parse_quantity(resource, text).unwrap_err().problem, format!("{text:?} {problem}"));
        }
    }
}
