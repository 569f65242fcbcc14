//! Labels and annotations, and the spelling rules that they share with names.

use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::Name;
use crate::fields::{Checked, Invalid, quoted};
use crate::limits::{MAX_LABEL_BYTES, MAX_NAME_BYTES};

/// An immutable sorted map of text that is cheap to clone: an object's labels, or its annotations.
///
/// ```
/// use omega_client::Labels;
///
/// let labels = Labels::from_iter([("app", "web")]).with("tier", "front");
/// assert_eq!(labels.get("app"), Some("web"));
/// assert_eq!(labels.without("app").iter().collect::<Vec<_>>(), [("tier", "front")]);
/// assert!(!labels.is_empty());
/// ```
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Labels(Arc<[(Name, Name)]>);

impl Labels {
    /// Returns the value under `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.name(key).map(Name::as_str)
    }

    pub(crate) fn name(&self, key: &str) -> Option<&Name> {
        let index = self.0.binary_search_by(|(candidate, _)| candidate.as_str().cmp(key)).ok()?;
        Some(&self.0[index].1)
    }

    /// Returns every key with its value, in order of keys.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns a copy in which `key` has this value.
    pub fn with(&self, key: &str, value: &str) -> Labels {
        self.iter().chain([(key, value)]).collect()
    }

    /// Returns a copy that lacks `key`.
    pub fn without(&self, key: &str) -> Labels {
        self.iter().filter(|(candidate, _)| *candidate != key).collect()
    }

    pub(crate) fn pairs(&self) -> &[(Name, Name)] {
        &self.0
    }

    pub(crate) fn is_shared_with(&self, other: &Labels) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.iter().map(|(key, value)| key.len() + value.len()).sum()
    }

    pub(crate) fn check_as_labels(&self) -> Checked<()> {
        self.iter().try_for_each(|(key, value)| check_key(key).and(check_value(value)).map_err(|e| e.under(key)))
    }

    pub(crate) fn check_as_annotations(&self) -> Checked<()> {
        // As in Kubernetes, the prefix of an annotation's key may have capitals.
        let check = |key: &str| check_key(key).or_else(|invalid| check_key(&key.to_ascii_lowercase()).or(Err(invalid)));
        self.iter().try_for_each(|(key, _)| check(key).map_err(|invalid| invalid.under(key)))
    }
}

/// If two pairs have the same key, the later one wins.
impl<K: Into<Name>, V: Into<Name>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Labels {
        let mut pairs: Vec<(Name, Name)> = pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        if pairs.is_empty() {
            return Labels::default();
        }
        pairs.reverse();
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        pairs.dedup_by(|a, b| a.0 == b.0);
        Labels(pairs.into())
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// Whether `text` starts and ends with a `core` character and has only those and `inner` between.
fn is_spelt(text: &str, core: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(core)
        && bytes.last().is_some_and(core)
        && bytes.iter().all(|b| core(b) || inner.contains(b))
}

fn is_lower_or_digit(byte: &u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

pub(crate) fn is_dns_label(text: &str) -> bool {
    text.len() <= MAX_LABEL_BYTES && is_spelt(text, is_lower_or_digit, b"-")
}

pub(crate) fn is_dns_name(text: &str) -> bool {
    text.len() <= MAX_NAME_BYTES && text.split('.').all(|part| is_spelt(part, is_lower_or_digit, b"-"))
}

pub(crate) fn is_path_segment(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_graphic() && !b"/%".contains(&byte);
    text.len() <= MAX_NAME_BYTES && !matches!(text, "" | "." | "..") && text.bytes().all(is_allowed)
}

fn is_word(text: &str) -> bool {
    text.len() <= MAX_LABEL_BYTES && is_spelt(text, u8::is_ascii_alphanumeric, b"-_.")
}

pub(crate) fn check_name(name: &str) -> Checked<()> {
    if is_dns_name(name) {
        return Ok(());
    }
    Err(Invalid::new(
        format!("{} is not a valid name", quoted(name)),
        "use up to 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end",
    ))
}

pub(crate) fn check_key(key: &str) -> Checked<()> {
    if key.split_once('/').map_or_else(|| is_word(key), |(prefix, word)| is_dns_name(prefix) && is_word(word)) {
        return Ok(());
    }
    Err(Invalid::new(
        format!("{} is not a valid key", quoted(key)),
        "use up to 63 letters, digits, '-', '_' and '.', after an optional prefix such as example.com/",
    ))
}

pub(crate) fn check_value(value: &str) -> Checked<()> {
    if value.is_empty() || is_word(value) {
        return Ok(());
    }
    Err(Invalid::new(
        format!("{} is not a valid label value", quoted(value)),
        "use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end",
    ))
}
