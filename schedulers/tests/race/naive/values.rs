//! Quantities and label selectors, as Kubernetes documents them.

use std::collections::BTreeMap;

use serde_json::Value;

pub type Labels = BTreeMap<String, String>;
/// Thousandths of each resource.
pub type Amounts = BTreeMap<String, u64>;

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("")
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub fn thousandths(quantity: &Value) -> u64 {
    let written = quantity.as_str().map_or_else(|| quantity.to_string(), String::from);
    let (number, suffix) = written.split_at(written.find(char::is_alphabetic).unwrap_or(written.len()));
    let unit = match suffix {
        "m" => 1e-3,
        "" => 1.0,
        "k" => 1e3,
        "M" => 1e6,
        "G" => 1e9,
        "Ki" => 1024.0,
        "Mi" => 1024.0 * 1024.0,
        "Gi" => 1024.0 * 1024.0 * 1024.0,
        _ => panic!("the checker does not know the unit of {written}"),
    };
    (number.parse::<f64>().expect("a number") * unit * 1000.0).round() as u64
}

pub fn amounts(map: &Value) -> Amounts {
    entries(map).map(|(resource, quantity)| (resource.clone(), thousandths(quantity))).collect()
}

pub fn amount(amounts: &Amounts, resource: &str) -> u64 {
    amounts.get(resource).copied().unwrap_or(0)
}

/// One of `matchExpressions`, against the value that its key has.
pub fn passes(test: &Value, actual: Option<&String>) -> bool {
    let is_listed = actual.is_some_and(|actual| list(&test["values"]).iter().any(|value| value == actual));
    let numbers = || Some((actual?.parse::<i64>().ok()?, text(&test["values"][0]).parse::<i64>().ok()?));
    match text(&test["operator"]) {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => actual.is_some(),
        "DoesNotExist" => actual.is_none(),
        "Gt" => numbers().is_some_and(|(actual, bound)| actual > bound),
        "Lt" => numbers().is_some_and(|(actual, bound)| actual < bound),
        other => panic!("the checker does not know the operator {other}"),
    }
}

pub fn has_labels(wanted: &Value, labels: &Labels) -> bool {
    entries(wanted).all(|(key, value)| labels.get(key).is_some_and(|actual| value == actual))
}

pub fn passes_all(tests: &Value, labels: &Labels) -> bool {
    list(tests).iter().all(|test| passes(test, labels.get(text(&test["key"]))))
}

/// An empty selector selects everything, and an absent one nothing.
pub fn selects(selector: &Value, labels: &Labels) -> bool {
    !selector.is_null()
        && has_labels(&selector["matchLabels"], labels)
        && passes_all(&selector["matchExpressions"], labels)
}

/// A time on the day on which the races begin, such as `2030-01-01T00:05:00Z`.
pub fn unix_ms(time: &str) -> u64 {
    let clock = time.strip_prefix("2030-01-01T").and_then(|it| it.strip_suffix('Z')).expect("a time on the first day");
    let seconds = clock.split(':').fold(0, |total, part| 60 * total + part.parse::<u64>().expect("a number"));
    1000 * (1_893_456_000 + seconds)
}
