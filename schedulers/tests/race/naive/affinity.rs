//! `affinity`: attraction, repulsion in both directions, and spread.

use std::collections::BTreeMap;

use serde_json::Value;

use super::placement::{REQUIRED, selector, tolerates};
use super::values::{list, selects, text};
use super::{Cell, Findings, Item};

fn terms<'p>(pod: &'p Item, kind: &str) -> &'p [Value] {
    list(&pod.spec()["affinity"][kind][REQUIRED])
}

fn spreads(pod: &Item) -> impl Iterator<Item = &Value> {
    list(&pod.spec()["topologySpreadConstraints"]).iter().filter(|it| it["whenUnsatisfiable"] == "DoNotSchedule")
}

/// Whether a term of `owner` is about `other`.
fn is_about(cell: &Cell, term: &Value, owner: &Item, other: &Item) -> bool {
    let is_in_scope = if list(&term["namespaces"]).is_empty() && term["namespaceSelector"].is_null() {
        other.namespace == owner.namespace
    } else {
        let mut labels = cell.named("Namespace", "", &other.namespace).map(|it| it.labels.clone()).unwrap_or_default();
        labels.insert("kubernetes.io/metadata.name".into(), other.namespace.clone());
        list(&term["namespaces"]).iter().any(|name| *name == other.namespace)
            || selects(&term["namespaceSelector"], &labels)
    };
    // A key that the owner lacks is ignored.
    let agreements = |field: &str| {
        let keys = list(&term[field]).iter().map(text);
        keys.filter_map(|key| Some(other.labels.get(key) == Some(owner.labels.get(key)?)))
    };
    is_in_scope
        && selects(&term["labelSelector"], &other.labels)
        && agreements("matchLabelKeys").all(|agrees| agrees)
        && agreements("mismatchLabelKeys").all(|agrees| !agrees)
}

fn domain<'n>(term: &Value, node: &'n Item) -> Option<&'n String> {
    node.labels.get(text(&term["topologyKey"]))
}

fn is_near(cell: &Cell, term: &Value, pod: &Item, host: &Item) -> bool {
    domain(term, host).is_some() && cell.node_of(pod).is_some_and(|node| domain(term, node) == domain(term, host))
}

pub fn affinity(cell: &Cell, pod: &Item, host: &Item, found: &mut Findings) {
    for term in terms(pod, "podAffinity") {
        let has_domain = |other: &Item| cell.node_of(other).is_some_and(|node| domain(term, node).is_some());
        let friends = cell.all("Pod").filter(|it| it.takes_room() && has_domain(it) && is_about(cell, term, pod, it));
        let is_first = friends.clone().next().is_none() && is_about(cell, term, pod, pod);
        let has_company = friends.clone().any(|friend| is_near(cell, term, friend, host));
        found.require("affinity/attraction", domain(term, host).is_some() && (is_first || has_company));
    }
    for other in cell.all("Pod").filter(|other| other.is_present()) {
        repulsion(cell, pod, host, other, found);
    }
    for term in spreads(pod) {
        found.require("affinity/spread", is_within_skew(cell, term, pod, host));
    }
}

fn repulsion(cell: &Cell, pod: &Item, host: &Item, other: &Item, found: &mut Findings) {
    for (clause, owner, subject) in [("affinity/own repulsion", pod, other), ("affinity/others' repulsion", other, pod)]
    {
        for term in terms(owner, "podAntiAffinity").iter().filter(|term| is_about(cell, term, owner, subject)) {
            found.require(clause, !is_near(cell, term, other, host));
        }
    }
}

fn counts_for_spread(term: &Value, pod: &Item, node: &Item) -> bool {
    let mut selection = Findings::default();
    selector(pod, node, &mut selection);
    spreads(pod).all(|any| domain(any, node).is_some())
        && (term["nodeAffinityPolicy"] == "Ignore" || selection.broken.iter().all(|it| *it == "selector/target"))
        && (term["nodeTaintsPolicy"] != "Honor" || tolerates(pod, node))
}

fn is_within_skew(cell: &Cell, term: &Value, pod: &Item, host: &Item) -> bool {
    let Some(here) = domain(term, host) else { return false };
    let mut counts = BTreeMap::<_, u64>::new();
    for node in cell.all("Node").filter(|node| counts_for_spread(term, pod, node)) {
        let pods = cell.all("Pod").filter(|it| it.is_on(node) && it.takes_room() && is_about(cell, term, pod, it));
        *counts.entry(domain(term, node)).or_default() += pods.count() as u64;
    }
    let has_enough_domains = counts.len() as u64 >= term["minDomains"].as_u64().unwrap_or(1);
    let emptiest = counts.values().min().filter(|_| has_enough_domains).unwrap_or(&0);
    let after = counts.get(&Some(here)).unwrap_or(&0) + u64::from(is_about(cell, term, pod, pod));
    after <= emptiest + term["maxSkew"].as_u64().expect("a skew")
}

/// Whether `other`, which takes room in `cell`, is a reason for which `pod` cannot go on `host`.
pub fn keeps_off(cell: &Cell, pod: &Item, host: &Item, other: &Item) -> bool {
    let mut found = Findings::default();
    repulsion(cell, pod, host, other, &mut found);
    let crowds = |term: &Value| {
        is_about(cell, term, pod, other)
            && is_near(cell, term, other, host)
            && cell.node_of(other).is_some_and(|node| counts_for_spread(term, pod, node))
            && !is_within_skew(cell, term, pod, host)
    };
    !found.broken.is_empty() || spreads(pod).any(crowds)
}
