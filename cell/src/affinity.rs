//! What a pod asks of other pods: to be near them, apart from them, or spread evenly with them.
//!
//! All three come down to a [`Term`]: which pods to count, and how to divide the nodes into domains.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use crate::fields::{Checked, Invalid, choice, count, each, field, text};
use crate::labels::check_key;
use crate::node_filter::{NodeConstraints, NodeFilter};
use crate::{Labels, Name, Node, Selector};

/// The limit on a pod's terms, each of which is checked for every node that is tried.
const MAX_TERMS_PER_POD: usize = 64;
pub(crate) const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub(crate) const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// Which pods an affinity or a spread counts, and in which topology domains.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Term {
    pub(crate) topology: Topology,
    /// The selector of the pods. `None` matches no pod.
    pub(crate) selector: Option<Selector>,
    /// The namespaces of the pods, sorted and without repeats.
    pub(crate) namespaces: Vec<Name>,
    /// Selects further namespaces by their labels.
    pub(crate) namespace_selector: Option<Selector>,
}

/// How a term divides the nodes into domains.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Topology {
    pub(crate) key: Name,
    /// The nodes that count. A spread leaves out the nodes that its pod could not use.
    pub(crate) filter: Option<Arc<NodeFilter>>,
}

impl Topology {
    /// Returns the domain in which pods on `node` count.
    pub(crate) fn domain<'n>(&self, node: &'n Node) -> Option<&'n Name> {
        node.labels().name(&self.key).filter(|_| self.filter.as_ref().is_none_or(|filter| filter.admits(node)))
    }
}

/// What a pod requires or prefers of the pods that a term selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Demand {
    Near,
    Apart,
    Spread {
        max_skew: u32,
        min_domains: usize,
    },
    /// A preferred affinity, or with a negative weight a preferred anti-affinity.
    Prefer {
        weight: i64,
    },
    PreferSpread {
        max_skew: u32,
    },
}

impl Demand {
    /// Whether it is an affinity, required or preferred.
    pub(crate) fn attracts(self) -> bool {
        matches!(self, Demand::Near | Demand::Prefer { weight: 1.. })
    }

    pub(crate) fn is_hard(self) -> bool {
        matches!(self, Demand::Near | Demand::Apart | Demand::Spread { .. })
    }
}

/// A term as a template has it, before the pod's own namespace and labels are filled in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Constraint {
    pub(crate) demand: Demand,
    term: Term,
    /// The `matchLabelKeys`.
    same_labels: Vec<Name>,
    /// The `mismatchLabelKeys`.
    other_labels: Vec<Name>,
}

impl Constraint {
    /// Whether it is an affinity or anti-affinity that names the namespaces in which to look.
    pub(crate) fn crosses_namespaces(&self) -> bool {
        let is_spread = matches!(self.demand, Demand::Spread { .. } | Demand::PreferSpread { .. });
        !is_spread && (!self.term.namespaces.is_empty() || self.term.namespace_selector.is_some())
    }

    /// Returns the term for a pod with this namespace and these labels.
    pub(crate) fn term_for(&self, namespace: &Name, labels: &Labels) -> Term {
        let mut term = self.term.clone();
        if term.namespaces.is_empty() && term.namespace_selector.is_none() {
            term.namespaces.push(namespace.clone());
        }
        if let Some(selector) = &mut term.selector {
            for (keys, is_wanted) in [(&self.same_labels, true), (&self.other_labels, false)] {
                for key in keys {
                    if let Some(value) = labels.name(key) {
                        selector.require(key, value, is_wanted);
                    }
                }
            }
        }
        term
    }

    fn read(term: &Value, demand: Demand, filter: Option<NodeFilter>) -> Checked<Constraint> {
        let selector = |name| field(term, name, |it| (!it.is_null()).then(|| Selector::from_value(it)).transpose());
        Ok(Constraint {
            demand,
            term: Term {
                topology: Topology { key: field(term, "topologyKey", label_key)?, filter: filter.map(Arc::new) },
                selector: selector("labelSelector")?,
                namespaces: Vec::from_iter(BTreeSet::from_iter(each(term, "namespaces", |it| {
                    text(it).map(Name::from)
                })?)),
                namespace_selector: selector("namespaceSelector")?,
            },
            same_labels: each(term, "matchLabelKeys", label_key)?,
            other_labels: each(term, "mismatchLabelKeys", label_key)?,
        })
    }
}

fn label_key(key: &Value) -> Checked<Name> {
    let key = text(key)?;
    check_key(key).map(|()| key.into())
}

fn number_in(value: &Value, range: std::ops::RangeInclusive<u32>) -> Checked<u32> {
    let number = count(value)?.and_then(|number| u32::try_from(number).ok()).filter(|number| range.contains(number));
    number.ok_or_else(|| {
        Invalid::new("is out of range", format!("write a number from {} to {}", range.start(), range.end()))
    })
}

pub(crate) fn weight(term: &Value) -> Checked<u32> {
    field(term, "weight", |weight| number_in(weight, 1..=100))
}

pub(crate) fn constraints(spec: &Value, node_constraints: &NodeConstraints) -> Checked<Vec<Constraint>> {
    let mut all = spreads(spec, node_constraints)?;
    for (name, demand, sign) in [("podAffinity", Demand::Near, 1), ("podAntiAffinity", Demand::Apart, -1)] {
        let preferred = |term: &Value| {
            let demand = Demand::Prefer { weight: sign * i64::from(weight(term)?) };
            field(term, "podAffinityTerm", |term| Constraint::read(term, demand, None))
        };
        let both = |terms: &Value| {
            Ok([
                each(terms, REQUIRED, |term| Constraint::read(term, demand, None))?,
                each(terms, PREFERRED, preferred)?,
            ])
        };
        all.extend(field(spec, "affinity", |affinity| field(affinity, name, both))?.into_iter().flatten());
    }
    if all.len() > MAX_TERMS_PER_POD {
        let problem = format!("has more than {MAX_TERMS_PER_POD} affinity terms and spread constraints");
        return Err(Invalid::new(problem, "merge some").under("affinity"));
    }
    Ok(all)
}

fn spreads(spec: &Value, node_constraints: &NodeConstraints) -> Checked<Vec<Constraint>> {
    const FIELD: &str = "topologySpreadConstraints";
    let is_hard = |spread: &Value| {
        field(spread, "whenUnsatisfiable", |word| {
            choice(word, &[("", true), ("DoNotSchedule", true), ("ScheduleAnyway", false)])
        })
    };
    let keys = each(spec, FIELD, |spread| Ok((is_hard(spread)?, field(spread, "topologyKey", label_key)?)))?;
    if keys.len() > MAX_TERMS_PER_POD {
        return Err(Invalid::new(format!("has more than {MAX_TERMS_PER_POD} entries"), "merge some").under(FIELD));
    }
    each(spec, FIELD, |spread| {
        let is_hard = is_hard(spread)?;
        let honours = |name, default| {
            field(spread, name, |word| choice(word, &[("", default), ("Honor", true), ("Ignore", false)]))
        };
        // As in Kubernetes, a node counts only if it has the keys of all the pod's constraints with the same
        // `whenUnsatisfiable`.
        let keys = keys.iter().filter(|(hard, _)| *hard == is_hard).map(|(_, key)| key.clone()).collect();
        let filter = NodeFilter::new(
            keys,
            node_constraints,
            honours("nodeAffinityPolicy", true)?,
            honours("nodeTaintsPolicy", false)?,
        );
        let max_skew = field(spread, "maxSkew", |skew| number_in(skew, 1..=i32::MAX as u32))?;
        let min_domains = usize::try_from(field(spread, "minDomains", count)?.unwrap_or(1)).unwrap_or(usize::MAX);
        let demand = if is_hard { Demand::Spread { max_skew, min_domains } } else { Demand::PreferSpread { max_skew } };
        Constraint::read(spread, demand, Some(filter))
    })
}
