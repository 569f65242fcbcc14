//! Chooses the pods that a shrinking workload gives up, so that those which stay are where they asked to be.

use std::collections::HashMap;

use omega_client::policy::preference;
use omega_client::words::status::items;
use omega_client::{CellState, Node, Object, Selector, TaintEffect};
use serde_json::Value;

use crate::workload::spec_of;

/// Of a larger workload, only this many pods are weighed against each other in one pass.
pub const MAX_RANKED: usize = 10_000;
/// What [`preference`] takes off for each `maxSkew` that a domain is ahead under `ScheduleAnyway`.
const SKEW_WEIGHT: f64 = 100.0;

/// Yields pods in the order in which to give them up.
///
/// `pods` are sorted by their tier, and then as the workload would like to lose them. Within a tier, the first to go are
/// those on a node that no longer suits them, then those whose loss keeps their `DoNotSchedule` spreads within
/// `maxSkew`, and then those that like their node least. Each choice takes the earlier ones into account.
pub fn least_missed<'a, T: PartialEq>(
    cell: &'a CellState,
    pods: Vec<(T, &'a Object)>,
) -> impl Iterator<Item = &'a Object> {
    let placed = pods.iter().map(|(_, pod)| *pod).filter(|pod| pod.placement().is_some());
    let mut terms = placed.max_by_key(|pod| pod.uid()).map(|newest| terms_of(cell, newest)).unwrap_or_default();
    let mut left = Vec::from_iter(pods.into_iter().map(|(tier, pod)| Candidate::new(cell, &mut terms, tier, pod)));
    let placed = Vec::from_iter(left.iter().filter(|it| it.pod.placement().is_some()));
    let are_alike = terms.is_empty() && placed.windows(2).all(|pair| pair[0].rank(&[], &[]) == pair[1].rank(&[], &[]));
    // The next pod is taken from the end.
    left.reverse();
    std::iter::from_fn(move || {
        let next = if are_alike { left.len().checked_sub(1)? } else { choose(&left, &terms)? };
        let candidate = left.remove(next);
        for (term, domain) in terms.iter_mut().zip(&candidate.domains) {
            if let Some(domain) = domain {
                term.pods[*domain] -= 1;
            }
        }
        Some(candidate.pod)
    })
}

/// Returns the index of the pod to give up next, among those at the end that share a tier.
fn choose<T: PartialEq>(left: &[Candidate<T>], terms: &[Term]) -> Option<usize> {
    let tier = &left.last()?.tier;
    let fullest = Vec::from_iter(terms.iter().map(|term| term.pods.iter().copied().max().unwrap_or(0)));
    let peers = left.iter().enumerate().rev().take_while(|(_, candidate)| candidate.tier == *tier);
    let ranks = peers.map(|(index, candidate)| (index, candidate.rank(terms, &fullest)));
    ranks.reduce(|best, next| if next.1 < best.1 { next } else { best }).map(|(index, _)| index)
}

struct Candidate<'a, T> {
    tier: T,
    pod: &'a Object,
    suits_node: bool,
    /// How much it likes its node, before any pod is given up.
    preference: f64,
    /// For each term, the index of its domain.
    domains: Vec<Option<usize>>,
}

/// The lowest goes first.
#[derive(PartialEq, PartialOrd)]
struct Rank {
    suits_node: bool,
    /// How far its loss would leave its domains behind the fullest ones, beyond `maxSkew`.
    excess_skew: i64,
    preference: f64,
}

impl<'a, T> Candidate<'a, T> {
    fn new(cell: &CellState, terms: &mut [Term], tier: T, pod: &'a Object) -> Candidate<'a, T> {
        let Some((node, own)) = node_of(cell, pod).zip(cell.pod(pod.uid())) else {
            return Candidate { tier, pod, suits_node: false, preference: 0.0, domains: Vec::new() };
        };
        let mut evicting = node.taints().iter().filter(|taint| taint.effect == TaintEffect::NoExecute);
        let may_stay = evicting.all(|taint| pod.template().stay_under(taint).is_none());
        Candidate {
            tier,
            pod,
            suits_node: may_stay && pod.template().selects(node),
            preference: preference(&cell.fit(own.class()), node),
            domains: terms.iter_mut().map(|term| term.domain_of(node)).collect(),
        }
    }

    fn rank(&self, terms: &[Term], fullest: &[i64]) -> Rank {
        let mut rank = Rank { suits_node: self.suits_node, excess_skew: 0, preference: self.preference };
        for ((term, fullest), domain) in terms.iter().zip(fullest).zip(&self.domains) {
            let Some(pods) = domain.map(|domain| term.pods[domain]) else { continue };
            match term.effect {
                Effect::Spread { max_skew } => rank.excess_skew += (fullest - (pods - 1) - max_skew).max(0),
                Effect::Preference { per_pod } => rank.preference += per_pod * pods as f64,
            }
        }
        rank
    }
}

/// A spread constraint or a preferred pod affinity term that selects the workload's own pods.
struct Term {
    topology_key: String,
    effect: Effect,
    /// The index of each domain, by the value of the label.
    domains: HashMap<String, usize>,
    /// For each domain, the pods that a `Spread` counts there. A `Preference` starts at zero and counts only the change.
    pods: Vec<i64>,
}

#[derive(Clone, Copy)]
enum Effect {
    Spread {
        max_skew: i64,
    },
    /// Each pod in a domain adds this to the preference for its nodes.
    Preference {
        per_pod: f64,
    },
}

impl Term {
    fn domain_of(&mut self, node: &Node) -> Option<usize> {
        let value = node.labels().get(&self.topology_key)?;
        let index = *self.domains.entry(value.into()).or_insert(self.pods.len());
        self.pods.resize(self.domains.len(), 0);
        Some(index)
    }

    fn read(cell: &CellState, pod: &Object, term: &Value, effect: Effect) -> Option<Term> {
        let (namespace, labels) = (&pod.key().namespace, pod.labels());
        let selector = Selector::from_value(term.get("labelSelector")?).ok()?;
        let own_keys = |field: &str| {
            let keys = items(&term[field]).filter_map(Value::as_str);
            Vec::from_iter(keys.filter(|key| labels.get(key).is_some()))
        };
        let namespaces = Vec::from_iter(items(&term["namespaces"]).filter_map(Value::as_str));
        let covers_namespace = namespaces.is_empty() || namespaces.contains(&namespace.as_str());
        if !(covers_namespace && selector.matches(labels) && own_keys("mismatchLabelKeys").is_empty()) {
            return None;
        }
        let topology_key = term["topologyKey"].as_str()?.into();
        let mut read = Term { topology_key, effect, domains: HashMap::new(), pods: Vec::new() };
        if matches!(effect, Effect::Spread { .. }) {
            let same_keys = own_keys("matchLabelKeys");
            let mut counted = cell.pods_matching(namespace, &selector);
            counted.retain(|it| it.is_active() && same_keys.iter().all(|key| it.labels().get(key) == labels.get(key)));
            let is_counted = |node: &&Node| term["nodeAffinityPolicy"] == "Ignore" || pod.template().selects(node);
            for node in counted.into_iter().filter_map(|it| node_of(cell, it)).filter(is_counted) {
                if let Some(domain) = read.domain_of(node) {
                    read.pods[domain] += 1;
                }
            }
        }
        Some(read)
    }
}

/// Returns the terms of `pod` whose counts change as pods like it go.
fn terms_of(cell: &CellState, pod: &Object) -> Vec<Term> {
    let (spec, mut terms) = (spec_of(pod), Vec::new());
    for spread in items(&spec["topologySpreadConstraints"]) {
        let max_skew = spread["maxSkew"].as_i64().unwrap_or(1);
        let effect = match spread["whenUnsatisfiable"].as_str() {
            Some("ScheduleAnyway") => Effect::Preference { per_pod: -SKEW_WEIGHT / max_skew as f64 },
            _ => Effect::Spread { max_skew },
        };
        terms.extend(Term::read(cell, pod, spread, effect));
    }
    for (field, sign) in [("podAffinity", 1.0), ("podAntiAffinity", -1.0)] {
        for preferred in items(&spec["affinity"][field]["preferredDuringSchedulingIgnoredDuringExecution"]) {
            let effect = Effect::Preference { per_pod: sign * preferred["weight"].as_f64().unwrap_or(0.0) };
            terms.extend(Term::read(cell, pod, &preferred["podAffinityTerm"], effect));
        }
    }
    terms
}

fn node_of<'a>(cell: &'a CellState, pod: &Object) -> Option<&'a Node> {
    cell.node(pod.placement()?.node)
}
