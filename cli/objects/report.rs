//! What a command did to each object: `pod/web deleted`.

use std::fmt::Display;

use anyhow::Result;
use omega_core::Key;
use serde_json::{Value, json};

use crate::output::text::{kind_and_name, printable};
use crate::output::{self, Encoding};

pub fn print<'a>(results: impl IntoIterator<Item = (&'a Key, impl Display)>, encoding: Option<Encoding>) -> Result<()> {
    output::print(match encoding {
        Some(encoding) => encoding.encode(&to_json(results)),
        None => text(results),
    })
}

pub fn text<'a>(results: impl IntoIterator<Item = (&'a Key, impl Display)>) -> String {
    results.into_iter().map(|(key, result)| format!("{} {result}\n", printable(&kind_and_name(key)))).collect()
}

pub fn to_json<'a>(results: impl IntoIterator<Item = (&'a Key, impl Display)>) -> Value {
    output::list_of(results.into_iter().map(|(key, result)| {
        let mut item = identity(key);
        item["result"] = json!(result.to_string());
        item
    }))
}

/// Returns the `kind` and `metadata` that name an object.
pub fn identity(key: &Key) -> Value {
    let mut metadata = json!({"name": key.name});
    if !key.namespace.is_empty() {
        metadata["namespace"] = json!(key.namespace);
    }
    json!({"kind": key.kind, "metadata": metadata})
}
