//! A document as written: values with their lines, and scalars not yet given a type.
//!
//! Invariant: aliases and merge keys are resolved, keys are unique, and depth and expanded size are bounded,
//! so any later walk may recurse freely.

use std::borrow::Cow;
use std::rc::Rc;

use serde_json::Value;

use super::scalar;

#[derive(Clone)]
pub(super) struct Node<'text> {
    /// For a value in a mapping, the line of its key.
    pub line: usize,
    pub content: Content<'text>,
}

/// Collections are shared, so an alias costs nothing until it is walked.
#[derive(Clone)]
pub(super) enum Content<'text> {
    /// An unquoted scalar, whose type depends on where it stands.
    Word(Cow<'text, str>),
    /// A quoted or block scalar, which is always text.
    Text(Cow<'text, str>),
    List(Rc<[Node<'text>]>),
    Map(Rc<[Entry<'text>]>),
}

pub(super) type Entry<'text> = (Cow<'text, str>, Node<'text>);

impl<'text> Node<'text> {
    /// Makes the tree that parsing this JSON would give, but without lines. It is `None` if the value nests deeper
    /// than `levels`.
    pub fn from_json(value: &'text Value, levels: usize) -> Option<Node<'text>> {
        let content = match value {
            Value::String(text) => Content::Text(text.into()),
            Value::Array(items) => {
                let levels = levels.checked_sub(1)?;
                Content::List(items.iter().map(|item| Node::from_json(item, levels)).collect::<Option<_>>()?)
            }
            Value::Object(fields) => {
                let levels = levels.checked_sub(1)?;
                let entries = fields.iter().map(|(key, field)| Some((key.into(), Node::from_json(field, levels)?)));
                Content::Map(entries.collect::<Option<_>>()?)
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => Content::Word(value.to_string().into()),
        };
        Some(Node { line: 0, content })
    }

    pub fn is_null(&self) -> bool {
        self.word().is_some_and(scalar::is_null)
    }

    pub fn word(&self) -> Option<&str> {
        match &self.content {
            Content::Word(word) => Some(word),
            _ => None,
        }
    }

    /// Returns any scalar exactly as written.
    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Word(text) | Content::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn items(&self) -> Option<&[Node<'text>]> {
        match &self.content {
            Content::List(items) => Some(items),
            _ => None,
        }
    }

    pub fn entries(&self) -> Option<&[Entry<'text>]> {
        match &self.content {
            Content::Map(entries) => Some(entries),
            _ => None,
        }
    }

    /// Returns the value under `key`, unless it is null.
    pub fn get(&self, key: &str) -> Option<&Node<'text>> {
        self.entries()?.iter().find(|(name, value)| name == key && !value.is_null()).map(|(_, value)| value)
    }

    /// Returns the scalar under `key`, unless it is null or empty.
    pub fn non_empty_text(&self, key: &str) -> Option<&str> {
        self.get(key)?.text().filter(|text| !text.is_empty())
    }

    /// Returns the line of a field such as `spec.containers[0].image`, or of its nearest ancestor that was written.
    pub fn line_of(&self, field: &str) -> usize {
        match self.step(field.strip_prefix('.').unwrap_or(field)) {
            Some((child, rest)) => child.line_of(rest),
            None => self.line,
        }
    }

    fn step<'path>(&self, path: &'path str) -> Option<(&Node<'text>, &'path str)> {
        if let Some(bracketed) = path.strip_prefix('[') {
            let (inside, rest) = bracketed.split_once(']')?;
            let child = match self.items() {
                Some(items) => items.get(inside.parse::<usize>().ok()?),
                None => self.get(inside.trim_matches('"')),
            };
            return Some((child?, rest));
        }
        // Keys such as `nvidia.com/gpu` hold dots themselves, so the longest key that fits wins.
        self.entries()?
            .iter()
            .filter_map(|(key, child)| Some((child, path.strip_prefix(key.as_ref())?)))
            .filter(|(_, rest)| rest.is_empty() || rest.starts_with(['.', '[']))
            .min_by_key(|(_, rest)| rest.len())
    }
}
