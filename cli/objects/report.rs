//! What a command did to each object: `pod/web deleted`.

use std::fmt::Display;

use anyhow::Result;
use omega_client::Key;
use serde_json::json;

use crate::output::text::{kind_and_name, printable};
use crate::output::{self, Encoding};

pub fn print<'a>(results: impl IntoIterator<Item = (&'a Key, impl Display)>, encoding: Option<Encoding>) -> Result<()> {
    let results = results.into_iter();
    let Some(encoding) = encoding else {
        let lines = results.map(|(key, result)| format!("{} {result}\n", printable(&kind_and_name(key))));
        return output::print(lines.collect::<String>());
    };
    let items = results.map(|(key, result)| {
        let mut metadata = json!({"name": key.name});
        if !key.namespace.is_empty() {
            metadata["namespace"] = json!(key.namespace);
        }
        json!({"kind": key.kind, "metadata": metadata, "result": result.to_string()})
    });
    output::print(encoding.encode(&output::list_of(items)))
}
