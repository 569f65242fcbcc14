//! Checks a cell's promises from its pods' manifests, with none of the product's own arithmetic.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Cell, name};

/// Thousandths of a core, or bytes.
pub fn quantity(value: &Value) -> u64 {
    let text = value.as_str().map_or_else(|| value.as_u64().unwrap_or(0).to_string(), String::from);
    let (digits, suffix) = text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match suffix {
        "" => 1000,
        "m" => 1,
        "Ki" => 1 << 10,
        "Mi" => 1 << 20,
        "Gi" => 1 << 30,
        _ => panic!("the audit cannot read {text}"),
    };
    digits.parse::<u64>().unwrap() * unit
}

/// Fails if the pods on a fake node ask for more than it has. Returns the CPU that is free on those nodes.
pub fn no_overcommit(cell: &Cell) -> u64 {
    let mut taken: BTreeMap<(&str, &str), u64> = BTreeMap::new();
    let pods = cell.list("get pods -A");
    for pod in pods.iter().filter(|pod| matches!(pod["status"]["phase"].as_str(), Some("Pending" | "Running"))) {
        let Some(node) = pod["spec"]["nodeName"].as_str() else { continue };
        for container in pod["spec"]["containers"].as_array().unwrap() {
            for resource in ["cpu", "memory"] {
                *taken.entry((node, resource)).or_default() += quantity(&container["resources"]["requests"][resource]);
            }
        }
    }
    let free = |node: &Value, resource: &str| {
        let taken = taken.get(&(name(node), resource)).copied().unwrap_or(0);
        let free = quantity(&node["status"]["allocatable"][resource]).checked_sub(taken);
        free.unwrap_or_else(|| panic!("{} is overcommitted on {resource}", name(node)))
    };
    let nodes = cell.list("get nodes -l pool=fake");
    assert!(!nodes.is_empty(), "there is nothing to audit");
    nodes.iter().for_each(|node| _ = free(node, "memory"));
    nodes.iter().map(|node| free(node, "cpu")).sum()
}

/// Fails unless the journal counts up from 1. Returns its entries.
pub fn revisions_have_no_gap(cell: &Cell) -> Vec<Value> {
    let entries = cell.list("txn list --limit 0");
    for (expected, entry) in (1..).zip(&entries) {
        assert_eq!(entry["revision"], expected);
    }
    entries
}
