//! Describes the required affinities between a user's waiting pods and hidden pods, using only the user's own labels.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};

use crate::affinity::{Demand, Term};
use crate::class::VariantId;
use crate::{CellState, Class, Key, Labels, Name, Node, Template, kind};

/// The limit on the user's terms that reach other namespaces. Every class of hidden pods is tried against each.
const MAX_TERMS: usize = 64;
/// The limit on the user's sets of labels. Every hidden pod's term that reaches other namespaces is tried against each.
const MAX_LABEL_SETS: usize = 1024;
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// Labels in a form that can be sorted.
type Pairs = Vec<(Name, Name)>;

/// What a stand-in must be like for the affinities to treat it as they treat a hidden pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct AffinityProfile {
    /// The pod's namespace, if one of the user's terms names it.
    pub(super) namespace: Option<Name>,
    /// Otherwise, as much of the namespace's labels as those terms depend on.
    pub(super) namespace_labels: Pairs,
    /// The smallest subset of the pod's labels that those terms depend on.
    pub(super) labels: Pairs,
    /// The user's pods that the hidden pod's own anti-affinity keeps away.
    pub(super) repels: BTreeSet<Repelled>,
}

/// A set of the user's pods that a hidden pod's anti-affinity keeps out of its domain.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Repelled {
    topology_key: Name,
    namespace: Name,
    labels: Pairs,
}

impl Repelled {
    /// Returns it as a term of a pod's anti-affinity.
    pub(super) fn to_term(&self) -> Value {
        let selector = json!({"matchLabels": Labels::from_iter(self.labels.iter().cloned())});
        json!({"topologyKey": self.topology_key, "namespaces": [self.namespace], "labelSelector": selector})
    }
}

/// What the user's waiting pods ask of other namespaces' pods, and what they look like to them.
#[derive(Default)]
pub(super) struct Affinities {
    terms: BTreeSet<Term>,
    /// Each namespace with the labels of some of its pods.
    label_sets: HashSet<(Name, Labels)>,
    profiles: HashMap<VariantId, AffinityProfile>,
    repelled: HashMap<Term, BTreeSet<Repelled>>,
}

/// Returns the hard terms of such a pod that can select pods outside its namespace.
fn outward_terms<'a>(
    namespace: &'a Name,
    labels: &'a Labels,
    template: &'a Template,
) -> impl Iterator<Item = (Demand, Term)> + 'a {
    let hard = template.constraints.iter().filter(|constraint| constraint.demand.is_hard());
    let terms = hard.map(move |constraint| (constraint.demand, constraint.term_for(namespace, labels)));
    terms.filter(move |(_, term)| {
        term.namespace_selector.is_some() || term.namespaces.iter().any(|other| other != namespace)
    })
}

/// Drops or blanks every label that `is_equivalent` can do without.
fn minimal(labels: &Labels, may_blank: bool, is_equivalent: impl Fn(&Labels) -> bool) -> Labels {
    let mut kept = labels.clone();
    for (key, _) in labels.iter() {
        let simpler = [Some(kept.without(key)), may_blank.then(|| kept.with(key, Key::HIDDEN))];
        kept = simpler.into_iter().flatten().find(&is_equivalent).unwrap_or(kept);
    }
    kept
}

impl Affinities {
    /// Records one of the user's pods. If there are too many, the first ones count.
    pub(super) fn add(&mut self, namespace: &Name, labels: &Labels, template: &Template) {
        if self.label_sets.len() < MAX_LABEL_SETS {
            self.label_sets.insert((namespace.clone(), labels.clone()));
        }
        let room = MAX_TERMS.saturating_sub(self.terms.len());
        let terms = outward_terms(namespace, labels, template).map(|(_, term)| term);
        // A term that told the hidden name from real ones would make every real name and value look needed.
        self.terms.extend(terms.filter(|term| !format!("{term:?}").contains(Key::HIDDEN)).take(room));
    }

    /// Returns the profile of a hidden pod of `class` that is on `node`.
    pub(super) fn profile(&mut self, cell: &CellState, class: &Class, node: &Node) -> AffinityProfile {
        if self.label_sets.is_empty() || (self.terms.is_empty() && !class.template().has_terms()) {
            return AffinityProfile::default();
        }
        let mut profile = match self.profiles.get(&class.variant()) {
            Some(known) => known.clone(),
            None => {
                let profile =
                    AffinityProfile { repels: self.repelled_by(cell, class), ..self.as_selected(cell, class) };
                self.profiles.insert(class.variant(), profile.clone());
                profile
            }
        };
        // A key that the node lacks has no effect, and is not one that the user can read there.
        profile.repels.retain(|repelled| node.labels().get(&repelled.topology_key).is_some());
        profile
    }

    /// Returns for each of the user's terms whether it selects such a pod.
    fn verdicts(&self, namespace: &str, namespace_labels: &Labels, labels: &Labels) -> Vec<bool> {
        let namespace_labels = namespace_labels.with(NAME_LABEL, namespace);
        let selects = |term: &Term| {
            term.selector.as_ref().is_some_and(|selector| selector.matches(labels))
                && (term.namespaces.iter().any(|named| named == namespace)
                    || term.namespace_selector.as_ref().is_some_and(|selector| selector.matches(&namespace_labels)))
        };
        self.terms.iter().map(selects).collect()
    }

    /// Returns the smallest profile that the user's terms select exactly as they select the class.
    fn as_selected(&self, cell: &CellState, class: &Class) -> AffinityProfile {
        let namespace = class.namespace();
        let object = cell.get(&Key::new(kind::NAMESPACE, "", namespace));
        let namespace_labels = object.map(|object| object.labels().clone()).unwrap_or_default();
        let truth = self.verdicts(namespace, &namespace_labels, class.labels());
        if self.verdicts(Key::HIDDEN, &Labels::default(), &Labels::default()) == truth {
            return AffinityProfile::default();
        }
        let labels =
            minimal(class.labels(), true, |labels| self.verdicts(namespace, &namespace_labels, labels) == truth);
        let is_equivalent = |of_namespace: &Labels| self.verdicts(Key::HIDDEN, of_namespace, &labels) == truth;
        let mut profile = AffinityProfile { labels: labels.pairs().to_vec(), ..AffinityProfile::default() };
        if is_equivalent(&namespace_labels) {
            profile.namespace_labels = minimal(&namespace_labels, true, is_equivalent).pairs().to_vec();
        } else {
            profile.namespace = Some(namespace.clone());
        }
        profile
    }

    fn repelled_by(&mut self, cell: &CellState, class: &Class) -> BTreeSet<Repelled> {
        let Affinities { label_sets, repelled, .. } = self;
        let terms = outward_terms(class.namespace(), class.labels(), class.template());
        let mut all = BTreeSet::new();
        for (_, term) in terms.filter(|(demand, _)| *demand == Demand::Apart) {
            let by_term = repelled.entry(term).or_insert_with_key(|term| {
                let selects =
                    |namespace, labels: &Labels| cell.ledger.topology_counts.selects_labels(term, namespace, labels);
                let mut by_term = BTreeSet::new();
                for (namespace, labels) in label_sets.iter().filter(|(namespace, labels)| selects(namespace, labels)) {
                    by_term.insert(Repelled {
                        topology_key: term.topology.key.clone(),
                        namespace: namespace.clone(),
                        labels: minimal(labels, false, |fewer| selects(namespace, fewer)).pairs().to_vec(),
                    });
                }
                by_term
            });
            all.extend(by_term.iter().cloned());
        }
        all
    }
}
