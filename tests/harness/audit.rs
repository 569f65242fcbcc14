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

const RESOURCES: [&str; 2] = ["cpu", "memory"];

fn takes_room(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].as_str(), Some("Pending" | "Running"))
}

fn borrows(pod: &Value) -> bool {
    pod["metadata"]["labels"]["omega/borrow"] == "true"
}

/// What is free on each node beside the pods that do not borrow, from the manifests of nodes and pods as they change.
#[derive(Default)]
pub struct Ledger {
    free: BTreeMap<(String, &'static str), i128>,
    /// How many pods each scheduler has placed.
    pub placed_by: BTreeMap<String, u64>,
    /// The first time that a node had less than nothing free.
    pub overcommit: Option<String>,
}

impl Ledger {
    /// Null stands for an object that is not there.
    pub fn change(&mut self, before: &Value, after: &Value) {
        self.enter(before, -1);
        self.enter(after, 1);
        if let (None, Some(placer)) =
            (before["spec"]["nodeName"].as_str(), after["status"]["placement"]["author"].as_str())
        {
            *self.placed_by.entry(placer.into()).or_default() += 1;
        }
        if let Some(((node, resource), _)) = self.free.iter().find(|(_, free)| **free < 0) {
            self.overcommit.get_or_insert_with(|| format!("{node} is overcommitted on {resource} by {after}"));
        }
    }

    fn enter(&mut self, object: &Value, sign: i128) {
        let mut add = |node: &str, amounts: &Value, sign: i128| {
            for resource in RESOURCES {
                *self.free.entry((node.into(), resource)).or_default() +=
                    sign * i128::from(quantity(&amounts[resource]));
            }
        };
        if object["kind"] == "Node" {
            add(name(object), &object["status"]["allocatable"], sign);
        } else if let Some(node) =
            object["spec"]["nodeName"].as_str().filter(|_| takes_room(object) && !borrows(object))
        {
            let containers = object["spec"]["containers"].as_array().unwrap();
            containers.iter().for_each(|container| add(node, &container["resources"]["requests"], -sign));
        }
    }

    pub fn placements(&self) -> u64 {
        self.placed_by.values().sum()
    }
}

/// Fails if the pods on a fake node ask for more than it has. Returns the CPU that is free on those nodes.
pub fn no_overcommit(cell: &Cell) -> u64 {
    let (pods, nodes) = (cell.list("get pods -A"), cell.list("get nodes -l pool=fake"));
    assert!(!nodes.is_empty(), "there is nothing to audit");
    let pods = pods.iter().filter(|pod| nodes.iter().any(|node| pod["spec"]["nodeName"] == name(node)));
    let mut ledger = Ledger::default();
    nodes.iter().chain(pods).for_each(|object| ledger.change(&Value::Null, object));
    assert_eq!(ledger.overcommit, None);
    nodes.iter().map(|node| ledger.free[&(name(node).into(), "cpu")] as u64).sum()
}

/// Fails unless, at its placement, the borrower did not fit by requests and did fit by its node's reservations.
pub fn was_lent_its_room(cell: &Cell, borrower: &str) {
    let placed_at = |pod: &Value| pod["status"]["placement"]["revision"].as_u64().unwrap();
    let borrower = cell.json(&format!("get pod {borrower}"));
    let (node_name, revision) = (borrower["spec"]["nodeName"].as_str().unwrap(), placed_at(&borrower));
    let status = &cell.json(&format!("get node {node_name} --at {revision}"))["status"];
    let mut pods = cell.list(&format!("get pods -A --at {revision}"));
    pods.retain(|pod| pod["spec"]["nodeName"] == node_name && takes_room(pod));
    let is_covered = |pod: &&Value| !borrows(pod) && Some(placed_at(pod)) <= status["lending"]["revision"].as_u64();
    let (covered, others): (Vec<&Value>, Vec<&Value>) = pods.iter().partition(is_covered);
    let mut needed_a_loan = false;
    for resource in RESOURCES {
        let asked = |pods: &[&Value]| -> u64 {
            let containers = pods.iter().flat_map(|pod| pod["spec"]["containers"].as_array().unwrap());
            containers.map(|container| quantity(&container["resources"]["requests"][resource])).sum()
        };
        let (room, reserved) =
            (quantity(&status["allocatable"][resource]), quantity(&status["lending"]["reserved"][resource]));
        assert!(
            asked(&covered).min(reserved) + asked(&others) <= room,
            "{node_name} lent too much {resource}: {status}"
        );
        needed_a_loan |= asked(&covered) + asked(&others) > room;
    }
    assert!(needed_a_loan, "it would have fitted anyway");
}

/// Fails unless the journal counts up from 1. Returns its entries.
pub fn revisions_have_no_gap(cell: &Cell) -> Vec<Value> {
    let entries = cell.list("txn list --limit 0");
    for (expected, entry) in (1..).zip(&entries) {
        assert_eq!(entry["revision"], expected);
    }
    entries
}

#[test]
fn the_ledger_remembers_an_overcommit_that_has_passed() {
    use super::manifests::{fake_node, idle, pod, with};
    let running = with(pod("a", with(idle(2), "nodeName", "n1")), "status.phase", "Running");
    let (finished, mut ledger) = (with(running.clone(), "status.phase", "Succeeded"), Ledger::default());
    for (before, after) in [(&Value::Null, &fake_node("n1", 3)), (&Value::Null, &running), (&running, &finished)] {
        ledger.change(before, after);
    }
    ledger.change(&Value::Null, &running);
    assert_eq!(ledger.overcommit, None);
    ledger.change(&Value::Null, &running);
    ledger.change(&running, &Value::Null);
    assert!(ledger.overcommit.unwrap().starts_with("n1 is overcommitted on cpu"));
}
