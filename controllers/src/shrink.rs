//! Chooses the pods that a shrinking workload gives up, so that those which stay are where they asked to be.
//!
//! The choice is greedy: it takes the pod with the lowest `Rank`, updates the counts of the topology domains, and ranks
//! again. Pods that would rank alike share a `Bucket`, so a step compares buckets and not pods.

use std::collections::{HashMap, VecDeque};

use omega_api::model::{NodeAffinityPolicy, PodAffinityTerm, PodScheduling, SpreadConstraint, WhenUnsatisfiable};
use omega_core::policy::preference;
use omega_core::{CellState, Node, Object, Selector, TaintEffect};

/// Of a larger workload, only this many pods are weighed against each other in one pass.
pub const MAX_RANKED: usize = 10_000;
/// Bounds the work of one pass when pods are in many situations, as under a spread over thousands of nodes.
const MAX_EVALUATIONS: usize = 1_000_000;
/// What [`preference`] takes off for each `maxSkew` that a domain is ahead under `ScheduleAnyway`.
const SKEW_WEIGHT: f64 = 100.0;

/// Yields pods in the order in which to give them up.
///
/// `pods` are sorted by their tier, and then as the workload would like to lose them. Within a tier, the first to go
/// are those on a node that no longer suits them, then those whose loss keeps their `DoNotSchedule` spreads within
/// `maxSkew`, and then those that like their node least. Each choice takes the earlier ones into account.
///
/// It may end early, after at least one pod, so that a pass stays short. The next pass goes on from there.
pub fn deletion_order<'a, T: PartialEq>(
    cell: &'a CellState,
    pods: Vec<(T, &'a Object)>,
) -> impl Iterator<Item = &'a Object> {
    let placed = pods.iter().map(|(_, pod)| *pod).filter(|pod| pod.placement().is_some());
    // The constraints of the newest placed pod stand for those of the whole workload.
    let mut terms = placed.max_by_key(|pod| pod.uid()).map(|newest| terms_of(cell, newest)).unwrap_or_default();
    let mut tiers =
        VecDeque::from_iter(pods.chunk_by(|a, b| a.0 == b.0).map(|tier| buckets_of(cell, &mut terms, tier)));
    let mut evaluations = 0;
    std::iter::from_fn(move || {
        let buckets = tiers.front_mut().filter(|_| evaluations < MAX_EVALUATIONS)?;
        evaluations += buckets.len() + terms.iter().map(|term| buckets.len() + term.pods.len()).sum::<usize>();
        let fullest = Vec::from_iter(terms.iter().map(|term| term.pods.iter().copied().max().unwrap_or(0)));
        let ranks = buckets.iter().map(|bucket| bucket.rank(&terms, &fullest)).enumerate();
        let (chosen, _) = ranks.reduce(|best, next| if next.1 < best.1 { next } else { best })?;
        let (_, pod) = buckets[chosen].pods.pop_front()?;
        for (term, domain) in terms.iter_mut().zip(&buckets[chosen].situation.domains) {
            if let Some(domain) = domain {
                term.pods[*domain] -= 1;
            }
        }
        if buckets[chosen].pods.is_empty() {
            buckets.swap_remove(chosen);
        }
        if buckets.is_empty() {
            tiers.pop_front();
        }
        Some(pod)
    })
}

/// The pods of one tier that are in the same situation. Only the first needs to be weighed.
struct Bucket<'a> {
    situation: Situation,
    /// The pods, each with its position in the tier.
    pods: VecDeque<(usize, &'a Object)>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Situation {
    suits_node: bool,
    /// How much the pod likes its node before any is given up, as the bits of an `f64`.
    preference_bits: u64,
    /// For each term, the index of the pod's domain.
    domains: Vec<Option<usize>>,
}

/// What decides which pod is given up next. The lowest rank goes first.
#[derive(PartialEq, PartialOrd)]
struct Rank {
    suits_node: bool,
    /// How far the pod's loss would leave its domains behind the fullest ones, beyond `maxSkew`.
    excess_skew: i64,
    preference: f64,
    position: usize,
}

fn buckets_of<'a, T>(cell: &CellState, terms: &mut [Term], tier: &[(T, &'a Object)]) -> Vec<Bucket<'a>> {
    let with_classes = Vec::from_iter(tier.iter().map(|(_, pod)| (*pod, cell.pod(pod.uid()))));
    let mut fits = HashMap::new();
    let mut buckets: HashMap<Situation, VecDeque<(usize, &Object)>> = HashMap::new();
    for (position, (pod, with_class)) in with_classes.iter().enumerate() {
        let situation = node_of(cell, pod).zip(with_class.as_ref()).map(|(node, with_class)| {
            let fit = fits.entry(with_class.class().id()).or_insert_with(|| cell.fit(with_class.class()));
            let mut evicting = node.taints().iter().filter(|taint| taint.effect == TaintEffect::NoExecute);
            let may_stay = evicting.all(|taint| pod.template().stay_under(taint).is_none());
            Situation {
                suits_node: may_stay && pod.template().selects(node),
                preference_bits: preference(fit, node).to_bits(),
                domains: terms.iter_mut().map(|term| term.domain_of(node)).collect(),
            }
        });
        buckets.entry(situation.unwrap_or_default()).or_default().push_back((position, *pod));
    }
    // No two ranks are equal, so the order of the buckets does not matter.
    buckets.into_iter().map(|(situation, pods)| Bucket { situation, pods }).collect()
}

impl Bucket<'_> {
    fn rank(&self, terms: &[Term], fullest: &[i64]) -> Rank {
        let mut rank = Rank {
            suits_node: self.situation.suits_node,
            excess_skew: 0,
            preference: f64::from_bits(self.situation.preference_bits),
            position: self.pods.front().map_or(usize::MAX, |(position, _)| *position),
        };
        for ((term, fullest), domain) in terms.iter().zip(fullest).zip(&self.situation.domains) {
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
    /// For each domain, the pods that a `Spread` counts there. A `Preference` starts at zero and counts only the
    /// change.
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

    fn new(topology_key: &str, effect: Effect) -> Term {
        Term { topology_key: topology_key.into(), effect, domains: HashMap::new(), pods: Vec::new() }
    }

    /// Returns the term for a spread constraint of `pod`, if that selects pods like it.
    fn of_spread(cell: &CellState, pod: &Object, spread: &SpreadConstraint) -> Option<Term> {
        let labels = pod.labels();
        let selector = Selector::from_value(spread.label_selector.as_ref()?).ok().filter(|it| it.matches(labels))?;
        let topology_key = spread.topology_key.as_deref()?;
        let max_skew = spread.max_skew.unwrap_or(1);
        if spread.when_unsatisfiable == WhenUnsatisfiable::ScheduleAnyway {
            return Some(Term::new(topology_key, Effect::Preference { per_pod: -SKEW_WEIGHT / max_skew as f64 }));
        }
        let same_keys = Vec::from_iter(spread.match_label_keys.iter().filter(|key| labels.get(key).is_some()));
        let mut counted = cell.pods_matching(&pod.key().namespace, &selector);
        counted.retain(|it| it.is_active() && same_keys.iter().all(|key| it.labels().get(key) == labels.get(key)));
        let counts_all_nodes = spread.node_affinity_policy == NodeAffinityPolicy::Ignore;
        let is_counted = |node: &&Node| counts_all_nodes || pod.template().selects(node);
        let mut term = Term::new(topology_key, Effect::Spread { max_skew });
        for node in counted.into_iter().filter_map(|it| node_of(cell, it)).filter(is_counted) {
            if let Some(domain) = term.domain_of(node) {
                term.pods[domain] += 1;
            }
        }
        Some(term)
    }

    /// Returns the term for a preferred affinity or anti-affinity of `pod`, if that selects pods like it.
    fn of_affinity(pod: &Object, term: &PodAffinityTerm, per_pod: f64) -> Option<Term> {
        let (namespace, labels) = (pod.key().namespace.as_str(), pod.labels());
        let selector = Selector::from_value(term.label_selector.as_ref()?).ok()?;
        let covers_namespace = term.namespaces.is_empty() || term.namespaces.iter().any(|it| it == namespace);
        let excludes_own = term.mismatch_label_keys.iter().any(|key| labels.get(key).is_some());
        if !covers_namespace || excludes_own || !selector.matches(labels) {
            return None;
        }
        Some(Term::new(term.topology_key.as_deref()?, Effect::Preference { per_pod }))
    }
}

/// Returns the terms of `pod` whose counts change as pods like it go.
fn terms_of(cell: &CellState, pod: &Object) -> Vec<Term> {
    let PodScheduling { topology_spread_constraints: spreads, affinity, .. } = PodScheduling::of(pod);
    let mut terms = Vec::from_iter(spreads.iter().filter_map(|spread| Term::of_spread(cell, pod, spread)));
    for (affinity, sign) in [(&affinity.pod_affinity, 1.0), (&affinity.pod_anti_affinity, -1.0)] {
        for preferred in &affinity.preferred {
            terms.extend(Term::of_affinity(pod, &preferred.pod_affinity_term, sign * preferred.weight as f64));
        }
    }
    terms
}

fn node_of<'a>(cell: &'a CellState, pod: &Object) -> Option<&'a Node> {
    cell.node(pod.placement()?.node)
}
