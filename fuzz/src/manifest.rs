//! What users write: manifests, quantities and selectors. Whatever is accepted must also read back the same.

use std::fs;

use omega_api::{apply, manifest};
use omega_core::{Selector, format_quantity, parse_quantity};

use crate::entries;

pub fn seeds() -> Vec<Vec<u8>> {
    let folders = ["examples", "examples/opportunistic", "examples/rack-gang", "examples/sweep", "fuzz/seeds"];
    let files = folders.into_iter().flat_map(entries).filter(|path| path.extension().is_some_and(|it| it == "yaml"));
    files.map(|path| fs::read(path).expect("it is listed")).collect()
}

pub fn read(input: &[u8]) -> bool {
    let read = manifest::read("input", input, "default").map_err(|error| error.to_string());
    for document in read.iter().flat_map(|manifest| &manifest.documents) {
        assert_eq!(document.draft.check(), Ok(()));
        apply::plan(&[&document.draft], |_| None).expect("nothing forbids a new object");
    }
    read.is_ok()
}

fn bytes_of(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}

pub fn quantity_seeds() -> Vec<Vec<u8>> {
    bytes_of(&["500m", "1.5Gi", "12e3", ".25", "+3k", "128974848", "1E-2", "7Ti"])
}

pub fn read_quantity(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let is_accepted = |resource: &&str| {
        let Ok(amount) = parse_quantity(resource, &text) else { return false };
        assert_eq!(parse_quantity(resource, &format_quantity(resource, amount)), Ok(amount), "{resource}");
        true
    };
    ["cpu", "memory", "nvidia.com/gpu", "pods"].into_iter().filter(is_accepted).count() > 0
}

pub fn selector_seeds() -> Vec<Vec<u8>> {
    let expressions = r#"{"matchLabels":{"a":"b"},"matchExpressions":[{"key":"c","operator":"In","values":["d"]}]}"#;
    bytes_of(&["app=web,tier!=cache", "zone in (a, b),!canary", "example.com/team notin (x),ready", expressions])
}

pub fn read_selector(input: &[u8]) -> bool {
    if let Ok(value) = serde_json::from_slice(input) {
        return Selector::from_value(&value).is_ok() | Selector::from_map(&value).is_ok();
    }
    let Ok(selector) = String::from_utf8_lossy(input).parse::<Selector>() else { return false };
    assert_eq!(selector.to_string().parse(), Ok(selector));
    true
}
