//! Makes the table in `docs/fields.md` from the schema, and holds the file to it.

use std::collections::BTreeMap;
use std::path::Path;

use super::common::{METADATA, TEMPLATE_METADATA};
use super::container::CONTAINER;
use super::pod::POD_SPEC;
use super::volumes::{CLAIM_SPEC, VOLUME};
use super::workloads::JOB_SPEC;
use super::{Field, Type};
use crate::kinds;

const ENFORCED: &str = "Enforced";
const HEADING: &str = "| In | Effect | Fields |\n|---|---|---|\n";
/// Each has rows of its own, wherever it stands.
const SHARED: [(&str, Type); 5] = [
    ("Pod spec", POD_SPEC),
    ("Container", CONTAINER),
    ("Volume", VOLUME),
    ("Claim spec", CLAIM_SPEC),
    ("Job spec", JOB_SPEC),
];
/// These only describe, or are acted on by somebody else, so they need no warning.
const DESCRIPTIVE: [&str; 7] = [
    "description",
    "spec.externalID",
    "spec.finalizers",
    "spec.ports.appProtocol",
    "spec.providerID",
    "spec.taints.timeAdded",
    "type",
];

type Rows = BTreeMap<&'static str, Vec<String>>;

fn effect(field: &Field, path: &str) -> &'static str {
    match field.gap {
        _ if field.refusal.is_some() => "Refused",
        Some(_) => "Stored, with a warning",
        None if matches!(field.shape, Type::ServerSet) => "Not stored",
        None if DESCRIPTIVE.contains(&path) => "Stored",
        None => ENFORCED,
    }
}

/// A field whose parts are all enforced is named whole.
fn gather(shape: Type, prefix: &str, rows: &mut Rows) {
    let names = |shape: Type| Vec::from_iter(shape.fields().iter().map(|field| field.name));
    let is_envelope = |field: &Field| prefix.is_empty() && ["apiVersion", "kind"].contains(&field.name);
    let is_common =
        |field: &Field| field.name == "metadata" || (field.name == "status" && field.shape.fields().is_empty());
    for field in shape.fields().iter().filter(|field| !is_envelope(field) && !is_common(field)) {
        let (path, mut parts) = (format!("{prefix}{}", field.name), Rows::new());
        let is_plain = field.gap.is_none() && field.refusal.is_none();
        let shared = SHARED.iter().find(|(_, shape)| names(*shape) == names(field.shape) && is_plain);
        if is_plain && shared.is_none() {
            gather(field.shape, &format!("{path}."), &mut parts);
        }
        let is_mixed = parts.keys().any(|it| *it != ENFORCED) || parts.values().flatten().any(|it| it.contains('('));
        if is_mixed || (field.name == "spec" && !parts.is_empty()) {
            parts.into_iter().for_each(|(effect, paths)| rows.entry(effect).or_default().extend(paths));
        } else if !field.honoured.is_empty() {
            rows.entry(ENFORCED).or_default().push(format!("`{path}` if it is {}", field.honoured.join(" or ")));
            rows.entry(effect(field, &path)).or_default().push(format!("any other `{path}`"));
        } else {
            let see = shared.map(|(name, _)| format!(" ({name})")).unwrap_or_default();
            rows.entry(effect(field, &path)).or_default().push(format!("`{path}`{see}"));
        }
    }
}

fn table() -> String {
    let kinds = kinds::registered().filter_map(|kind| Some((kind.name_without_group(), kind.schema?)));
    let mut table = String::from(HEADING);
    for (name, shape) in
        [("An object's `metadata`", METADATA.shape), ("A template's `metadata`", TEMPLATE_METADATA.shape)]
            .into_iter()
            .chain(SHARED)
            .chain(kinds)
    {
        let mut rows = Rows::new();
        gather(shape, "", &mut rows);
        table.extend(rows.iter().map(|(effect, paths)| format!("| {name} | {effect} | {} |\n", paths.join(", "))));
    }
    table += "| All the above | Refused | Any other |\n";
    table += &format!("| {} | Refused | Any |\n", kinds::names_where(|kind| kind.refusal.is_some()).join(", "));
    table + "| Any other kind | Stored, with a warning | Any; only `metadata` is checked |\n"
}

#[test]
fn the_docs_list_every_field_with_its_effect() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/fields.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let (introduction, listed) = page.split_at(page.find(HEADING).unwrap());
    if std::env::var_os("OMEGA_REWRITE").is_some() {
        return std::fs::write(path, introduction.to_owned() + &table()).unwrap();
    }
    assert!(listed == table(), "docs/fields.md is out of date; run this test with OMEGA_REWRITE=1");
}
