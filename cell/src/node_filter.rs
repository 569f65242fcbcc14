//! What a pod asks of a node's name, labels and taints.

use std::time::Duration;

use serde_json::Value;

use crate::affinity::{PREFERRED, REQUIRED, weight};
use crate::fields::{Checked, Invalid, each, field};
use crate::selector::Requirement;
use crate::taint::{Toleration, UNENFORCED_LIMITS_TAINT, read_bounded_list};
use crate::{Name, Node, Resources, Selector, Taint, TaintEffect};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeConstraints {
    pub(crate) selector: Selector,
    /// A node must match one of these, if there are any.
    required: Vec<NodeTerm>,
    pub(crate) tolerations: Vec<Toleration>,
    /// Whether the pod has a limit on CPU or memory.
    has_limits: bool,
}

impl NodeConstraints {
    pub(crate) fn read(spec: &Value, limits: &Resources) -> Checked<NodeConstraints> {
        Ok(NodeConstraints {
            has_limits: limits.cpu > 0 || limits.memory > 0,
            selector: field(spec, "nodeSelector", Selector::from_map)?,
            required: in_node_affinity(spec, |affinity| field(affinity, REQUIRED, required_terms))?,
            tolerations: read_bounded_list(spec, "tolerations", Toleration::read)?,
        })
    }

    #[inline]
    pub(crate) fn affinity_admits(&self, node: &Node) -> bool {
        NodeTerm::any_admits(&self.required, node)
    }

    pub(crate) fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
            || (!self.has_limits && taint.key == UNENFORCED_LIMITS_TAINT)
    }

    #[inline]
    pub(crate) fn is_barred_by(&self, taint: &Taint) -> bool {
        match taint.effect {
            TaintEffect::PreferNoSchedule => false,
            // A pod that would be evicted at once would be replaced and placed here again without end.
            TaintEffect::NoExecute => self.stay_under(taint) == Some(Duration::ZERO),
            TaintEffect::NoSchedule => !self.tolerates(taint),
        }
    }

    /// Returns how long the pod may stay under a `NoExecute` taint, or `None` if it may stay for ever.
    pub(crate) fn stay_under(&self, taint: &Taint) -> Option<Duration> {
        let matching = self.tolerations.iter().filter(|toleration| toleration.tolerates(taint));
        if self.tolerates(taint) {
            matching.filter_map(|toleration| toleration.term).min()
        } else {
            Some(Duration::ZERO)
        }
    }
}

fn in_node_affinity<T>(spec: &Value, read: impl FnOnce(&Value) -> Checked<T>) -> Checked<T> {
    field(spec, "affinity", |affinity| field(affinity, "nodeAffinity", read))
}

pub(crate) fn required_terms(required: &Value) -> Checked<Vec<NodeTerm>> {
    let terms = each(required, "nodeSelectorTerms", NodeTerm::read)?;
    if terms.is_empty() && !required.is_null() {
        return Err(Invalid::new("has no term, so no node could match", "add one").under("nodeSelectorTerms"));
    }
    Ok(terms)
}

/// Reads the preferred node affinity terms, each with its weight.
pub(crate) fn preferred_terms(spec: &Value) -> Checked<Vec<(u32, NodeTerm)>> {
    in_node_affinity(spec, |affinity| {
        each(affinity, PREFERRED, |term| Ok((weight(term)?, field(term, "preference", NodeTerm::read)?)))
    })
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeTerm {
    labels: Selector,
    names: Vec<Requirement>,
}

impl NodeTerm {
    fn read(term: &Value) -> Checked<NodeTerm> {
        let labels = each(term, "matchExpressions", Requirement::read_for_nodes)?;
        let names = each(term, "matchFields", |expression| {
            let requirement = Requirement::read_for_nodes(expression)?;
            if requirement.key() != "metadata.name" {
                return Err(Invalid::new("is not a field that can be matched", "write metadata.name").under("key"));
            }
            Ok(requirement)
        })?;
        Ok(NodeTerm { labels: Selector::from_requirements(labels), names })
    }

    /// Whether `node` matches one of `terms`, or there are none.
    #[inline]
    pub(crate) fn any_admits(terms: &[NodeTerm], node: &Node) -> bool {
        terms.is_empty() || terms.iter().any(|term| term.matches(node))
    }

    /// Whether `node` matches. As in Kubernetes, an empty term matches no node.
    pub(crate) fn matches(&self, node: &Node) -> bool {
        !(self.labels.is_empty() && self.names.is_empty())
            && self.labels.matches(node.labels())
            && self.names.iter().all(|requirement| requirement.accepts(Some(node.name())))
    }
}

/// The nodes that a spread constraint takes into account.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeFilter {
    keys: Vec<Name>,
    node_constraints: NodeConstraints,
    honours_taints: bool,
}

impl NodeFilter {
    /// Creates a filter. It keeps only the constraints that it honours, so that more pods share one filter.
    pub(crate) fn new(
        keys: Vec<Name>,
        all: &NodeConstraints,
        honours_affinity: bool,
        honours_taints: bool,
    ) -> NodeFilter {
        let mut node_constraints = if honours_affinity { all.clone() } else { NodeConstraints::default() };
        node_constraints.tolerations = if honours_taints { all.tolerations.clone() } else { Vec::new() };
        node_constraints.has_limits = honours_taints && all.has_limits;
        NodeFilter { keys, node_constraints, honours_taints }
    }

    pub(crate) fn admits(&self, node: &Node) -> bool {
        self.keys.iter().all(|key| node.labels().get(key).is_some())
            && self.node_constraints.selector.matches(node.labels())
            && self.node_constraints.affinity_admits(node)
            && !(self.honours_taints && node.taints().iter().any(|taint| self.node_constraints.is_barred_by(taint)))
    }
}
