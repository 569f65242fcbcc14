//! Reads fields of a JSON body so that every error carries the path to its field.

use std::fmt;

use serde_json::Value;

/// What is wrong with one field, and what to do about it.
///
/// ```
/// use omega_client::Invalid;
///
/// let invalid = Invalid::new("is negative", "write 0 or more").under("replicas").under("spec");
/// assert_eq!(invalid.field, "spec.replicas");
/// assert_eq!(invalid.to_string(), "spec.replicas: is negative; write 0 or more");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct Invalid {
    /// The path to the field, such as `spec.containers[0].resources.requests.cpu`.
    pub field: String,
    /// What is wrong with it.
    pub problem: String,
    /// What to write instead.
    pub remedy: String,
}

impl Invalid {
    /// Creates an error about the value at hand. [`Invalid::under`] gives it a path.
    pub fn new(problem: impl Into<String>, remedy: impl Into<String>) -> Invalid {
        Invalid { field: String::new(), problem: problem.into(), remedy: remedy.into() }
    }

    /// Puts `parent` in front of the error's path.
    pub fn under(mut self, parent: &str) -> Invalid {
        let joint = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        self.field = format!("{}{joint}{}", shortened(parent), self.field);
        self
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.field.is_empty() {
            write!(f, "{}: ", self.field)?;
        }
        write!(f, "{}; {}", self.problem, self.remedy)
    }
}

/// Returns untrusted text as it may appear in a message: in quotes, without control characters, and not too long.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", shortened(text))
}

fn shortened(text: &str) -> String {
    const MAX_QUOTED_CHARS: usize = 120;
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{}...", text[..end].escape_debug()),
        None => text.escape_debug().to_string(),
    }
}

pub(crate) type Checked<T> = Result<T, Invalid>;

fn expected(what: &str) -> Invalid {
    Invalid::new(format!("is not {what}"), format!("write {what}"))
}

/// Reads `map[name]`, which is null if either is absent.
pub(crate) fn field<'a, T>(map: &'a Value, name: &str, read: impl FnOnce(&'a Value) -> Checked<T>) -> Checked<T> {
    if !(map.is_object() || map.is_null()) {
        return Err(expected("a map"));
    }
    read(&map[name]).map_err(|invalid| invalid.under(name))
}

/// Reads each item of the list `map[name]`.
pub(crate) fn each<'a, T>(
    map: &'a Value,
    name: &str,
    mut read: impl FnMut(&'a Value) -> Checked<T>,
) -> Checked<Vec<T>> {
    field(map, name, |list| match list {
        Value::Null => Ok(Vec::new()),
        Value::Array(items) => (items.iter().enumerate())
            .map(|(index, item)| read(item).map_err(|invalid| invalid.under(&format!("[{index}]"))))
            .collect(),
        _ => Err(expected("a list")),
    })
}

/// Reads each entry of a map.
pub(crate) fn entries<'a, T>(
    map: &'a Value,
    mut read: impl FnMut(&'a str, &'a Value) -> Checked<T>,
) -> Checked<Vec<T>> {
    match map {
        Value::Null => Ok(Vec::new()),
        Value::Object(map) => map.iter().map(|(key, value)| read(key, value).map_err(|e| e.under(key))).collect(),
        _ => Err(expected("a map")),
    }
}

/// Reads text, which is empty if absent.
pub(crate) fn text(value: &Value) -> Checked<&str> {
    if value.is_null() { Ok("") } else { value.as_str().ok_or_else(|| expected("text")) }
}

/// Reads a flag, which is false if absent.
pub(crate) fn flag(value: &Value) -> Checked<bool> {
    if value.is_null() { Ok(false) } else { value.as_bool().ok_or_else(|| expected("true or false")) }
}

pub(crate) fn count(value: &Value) -> Checked<Option<u64>> {
    if value.is_null() {
        Ok(None)
    } else {
        value.as_u64().map(Some).ok_or_else(|| expected("a whole number from 0 up"))
    }
}

/// Reads one of a few words, and returns its meaning. The word `""` gives the meaning of an absent field.
pub(crate) fn choice<T: Copy>(value: &Value, choices: &[(&str, T)]) -> Checked<T> {
    let word = text(value)?;
    choices.iter().find(|(choice, _)| *choice == word).map(|(_, meaning)| *meaning).ok_or_else(|| {
        let words: Vec<&str> = choices.iter().map(|(choice, _)| *choice).filter(|choice| !choice.is_empty()).collect();
        let problem = if word.is_empty() { "is missing".into() } else { format!("{} is not known", quoted(word)) };
        Invalid::new(problem, format!("write one of {}", words.join(", ")))
    })
}
