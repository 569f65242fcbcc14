//! The grammar of a schedule, as Kubernetes has it.
//!
//! Cron libraries disagree about steps, stars and weekdays. So each field is spelt out here as a plain list of
//! numbers, which they all read alike.

use std::collections::BTreeSet;
use std::time::Duration;

use omega_cell::quoted;

struct Field {
    name: &'static str,
    first: u32,
    last: u32,
    /// The words that stand for `first` and the numbers after it.
    words: &'static [&'static str],
}

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const FIELDS: [Field; 5] = [
    Field { name: "minute", first: 0, last: 59, words: &[] },
    Field { name: "hour", first: 0, last: 23, words: &[] },
    Field { name: "day", first: 1, last: 31, words: &[] },
    Field { name: "month", first: 1, last: 12, words: &MONTHS },
    Field { name: "weekday", first: 0, last: 6, words: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"] },
];

/// Returns five fields, each of them `*` or a list of numbers, or else says what is wrong.
pub fn spell_out(line: &str) -> Result<String, String> {
    let line = match line {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        _ if line.starts_with('@') => return Err("there is no such word, and all are in lower case".into()),
        _ => line,
    };
    let texts = Vec::from_iter(line.split_whitespace());
    if texts.len() != FIELDS.len() {
        return Err(format!("it has {} fields and needs 5", texts.len()));
    }
    let fields = FIELDS.iter().zip(texts).map(|(field, text)| field.spell_out(text));
    Ok(fields.collect::<Result<Vec<_>, _>>()?.join(" "))
}

impl Field {
    /// Returns one field as `*` or a list of numbers. A star differs from a list of all numbers: if the day or the
    /// weekday has one, the other field alone decides; otherwise a date needs to match only one of the two.
    fn spell_out(&self, text: &str) -> Result<String, String> {
        let (mut numbers, mut has_star) = (BTreeSet::new(), false);
        for item in text.split(',').filter(|item| !item.is_empty()) {
            let (range, step) = match item.split_once('/') {
                Some((range, step)) => (range, Some(self.step(step)?)),
                None => (item, None),
            };
            let (low, high) = range.split_once('-').map_or((range, None), |(low, high)| (low, Some(high)));
            let is_star = matches!(low, "*" | "?");
            let (first, last) = match (high, step) {
                _ if is_star => (self.first, self.last),
                (Some(high), _) => (self.number(low)?, self.number(high)?),
                (None, Some(_)) => (self.number(low)?, self.last),
                (None, None) => (self.number(low)?, self.number(low)?),
            };
            if first > last {
                return Err(format!("the {} range {} runs backwards", self.name, quoted(range)));
            }
            let step = step.unwrap_or(1);
            has_star |= is_star && step == 1;
            numbers.extend((first..=last).step_by(step));
        }
        if numbers.is_empty() {
            return Err(format!("it names no {}", self.name));
        }
        Ok(if has_star { "*".into() } else { Vec::from_iter(numbers.iter().map(u32::to_string)).join(",") })
    }

    fn number(&self, text: &str) -> Result<u32, String> {
        let named = (self.first..).zip(self.words).find(|(_, word)| word.eq_ignore_ascii_case(text));
        let number = named.map(|(number, _)| number).or_else(|| text.parse().ok());
        number.filter(|number| (self.first..=self.last).contains(number)).ok_or_else(|| {
            format!("the {} {} is not a number from {} to {}", self.name, quoted(text), self.first, self.last)
        })
    }

    fn step(&self, text: &str) -> Result<usize, String> {
        let step = text.parse().ok().filter(|step| *step > 0);
        step.ok_or_else(|| format!("the {} step {} is not a positive number", self.name, quoted(text)))
    }
}

/// Reads what follows `@every`: a duration as Go writes it, such as `1h30m` or `1.5h`. It is cut to whole seconds,
/// and is at least one.
pub fn period(text: &str) -> Option<Duration> {
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let (mut rest, mut total_nanos) = (text.strip_prefix('+').unwrap_or(text), 0.0);
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|it| !is_numeric(it))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let unit_nanos = match unit {
            "ns" => 1.0,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return None,
        };
        total_nanos += (number.parse::<f64>().ok()? * unit_nanos).round();
        rest = after;
    }
    (1.0..=i64::MAX as f64).contains(&total_nanos).then(|| Duration::from_secs(((total_nanos / 1e9) as u64).max(1)))
}
