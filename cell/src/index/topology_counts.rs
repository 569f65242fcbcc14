//! Which pods are in which domain, for every distinct term that a live pod has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::selector_index::{SelectorIndex, Slot};
use crate::affinity::{Demand, Term, Topology};
use crate::effort::COUNTING;
use crate::limits::{MAX_BROAD_SELECTORS, MAX_SELECTORS};
use crate::{Class, Labels, Name, Node, Object, Uid};

const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// Identifies a term. An id is never reused in one copy of the cell. Ids differ between copies, so no result may depend
/// on their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TermId(u64);

/// Pods by domain.
#[derive(Clone, Debug, Default)]
pub(crate) struct PodsByDomain(BTreeSet<(Name, Uid)>);

impl PodsByDomain {
    /// Returns the pods in `domain`, the newest first.
    pub(crate) fn of(&self, domain: &Name) -> impl Iterator<Item = Uid> + use<'_> {
        // A range with one end takes one search.
        let last = (domain.clone(), Uid(u64::MAX));
        self.0.range(..=&last).rev().take_while(move |(it, _)| *it == last.0).map(|(_, pod)| *pod)
    }

    pub(crate) fn has(&self, domain: &Name, pod: Uid) -> bool {
        self.0.contains(&(domain.clone(), pod))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn set(&mut self, domain: &Name, pod: Uid, is_there: bool) {
        if is_there {
            self.0.insert((domain.clone(), pod))
        } else {
            self.0.remove(&(domain.clone(), pod))
        };
    }
}

/// The pods that one term counts.
#[derive(Clone, Debug)]
pub(crate) struct Counts {
    pub(crate) term: Arc<Term>,
    /// How many classes have this term.
    classes: usize,
    /// Where its selector is in the index, or `None` if it matches no pod.
    slot: Option<Slot>,
    /// Matching pods whose processes may exist, the stopping ones too.
    pub(crate) present: PodsByDomain,
    /// The pods whose processes may exist and that have this term as a required anti-affinity.
    pub(crate) repelling: PodsByDomain,
    /// The number of matching pods that take room, in each domain that has any.
    active: HashMap<Name, u32>,
    /// For each count in `active`, the number of domains that have it.
    histogram: BTreeMap<u32, u32>,
}

impl Counts {
    pub(crate) fn active_in(&self, domain: &str) -> u32 {
        self.active.get(domain).copied().unwrap_or(0)
    }

    pub(crate) fn has_active(&self) -> bool {
        !self.active.is_empty()
    }

    /// Returns the lowest count of active pods in a domain, if there are this many domains in all.
    pub(crate) fn fewest(&self, domains: usize) -> u32 {
        self.histogram.keys().next().copied().filter(|_| self.active.len() >= domains).unwrap_or(0)
    }

    fn count(&mut self, pod: &Object, node: &Node, is_there: bool) {
        let Some(domain) = self.term.topology.domain(node) else { return };
        self.present.set(domain, pod.uid(), is_there);
        if !pod.is_active() {
            return;
        }
        let after = step(&mut self.active, domain, is_there);
        // The domain moves in the histogram: it leaves its old count, and joins its new one. Zero is not recorded.
        for (count, up) in [(if is_there { after - 1 } else { after + 1 }, false), (after, true)] {
            let domains = self.histogram.get(&count).copied().unwrap_or(0);
            match (count, up) {
                (0, _) => None,
                (_, false) if domains == 1 => self.histogram.remove(&count),
                _ => self.histogram.insert(count, if up { domains + 1 } else { domains - 1 }),
            };
        }
    }
}

fn with_name(labels: Option<&Labels>, namespace: &str) -> Labels {
    labels.unwrap_or(&Labels::default()).with(NAMESPACE_NAME_LABEL, namespace)
}

/// Raises or lowers a count by one, removes it at zero, and returns the new count.
fn step(counts: &mut HashMap<Name, u32>, key: &Name, up: bool) -> u32 {
    let count = counts.entry(key.clone()).or_default();
    *count = if up { *count + 1 } else { *count - 1 };
    let after = *count;
    if after == 0 {
        counts.remove(key);
    }
    after
}

#[derive(Clone, Debug, Default)]
struct Domains {
    terms: usize,
    /// The number of nodes in each domain.
    nodes: HashMap<Name, u32>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TopologyCounts {
    ids: HashMap<Arc<Term>, TermId>,
    counts: HashMap<TermId, Counts>,
    selector_index: SelectorIndex<TermId>,
    /// The domains of each spread's topology. A spread must also know of domains with no pod.
    domains: HashMap<Topology, Domains>,
    /// The labels of each namespace, including the name label that Kubernetes adds.
    namespace_labels: HashMap<Name, Labels>,
    last_id: u64,
}

impl TopologyCounts {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    pub(crate) fn terms(&self) -> usize {
        self.counts.len()
    }

    /// Returns the number of distinct ways in which spreads divide the nodes.
    pub(crate) fn topologies(&self) -> usize {
        self.domains.len()
    }

    /// Returns a description of the limit on selectors that the cell exceeds, if any.
    pub(crate) fn excess(&self) -> Option<String> {
        let too_many = (self.counts.len() > MAX_SELECTORS).then(|| format!("{MAX_SELECTORS} distinct pod selectors"));
        too_many.or_else(|| {
            (self.selector_index.broad() > MAX_BROAD_SELECTORS)
                .then(|| format!("{MAX_BROAD_SELECTORS} pod selectors that demand no label value"))
        })
    }

    /// Returns a term's counts. It is `None` only for the term of a class that is no longer in the cell.
    pub(crate) fn counts(&self, id: TermId) -> Option<&Counts> {
        self.counts.get(&id)
    }

    pub(crate) fn domain_count(&self, topology: &Topology) -> usize {
        self.domains.get(topology).map_or(0, |domains| domains.nodes.len())
    }

    /// Registers a class's term, and returns its id and whether it is new. For a new term, the caller must count the
    /// pods that match it.
    pub(crate) fn register(&mut self, term: Term, nodes: &[Node]) -> (TermId, bool) {
        if let Some(id) = self.ids.get(&term) {
            self.counts.get_mut(id).expect("a live term has counts").classes += 1;
            return (*id, false);
        }
        self.last_id += 1;
        let (id, term) = (TermId(self.last_id), Arc::new(term));
        let only_namespace = term.namespaces.first().filter(|_| term.namespaces.len() == 1);
        let only_namespace = only_namespace.filter(|_| term.namespace_selector.is_none());
        let slot = term.selector.as_ref().map(|selector| self.selector_index.insert(&id, only_namespace, selector));
        if term.topology.filter.is_some() {
            let domains = self.domains.entry(term.topology.clone()).or_default();
            if domains.terms == 0 {
                for domain in nodes.iter().filter_map(|node| term.topology.domain(node)) {
                    step(&mut domains.nodes, domain, true);
                }
            }
            domains.terms += 1;
        }
        self.ids.insert(term.clone(), id);
        let counts = Counts {
            term,
            classes: 1,
            slot,
            present: PodsByDomain::default(),
            repelling: PodsByDomain::default(),
            active: HashMap::default(),
            histogram: BTreeMap::new(),
        };
        self.counts.insert(id, counts);
        (id, true)
    }

    pub(crate) fn unregister(&mut self, id: TermId) {
        let counts = self.counts.get_mut(&id).expect("a live class's term is live");
        counts.classes -= 1;
        if counts.classes > 0 {
            return;
        }
        let Counts { term, slot, .. } = self.counts.remove(&id).expect("just found");
        self.ids.remove(&term);
        if let Some(slot) = &slot {
            self.selector_index.remove(&id, slot);
        }
        if let Some(domains) = self.domains.get_mut(&term.topology) {
            domains.terms -= 1;
            if domains.terms == 0 {
                self.domains.remove(&term.topology);
            }
        }
    }

    pub(crate) fn selects(&self, term: &Term, class: &Class) -> bool {
        self.selects_labels(term, class.namespace(), class.labels())
    }

    pub(crate) fn selects_labels(&self, term: &Term, namespace: &Name, labels: &Labels) -> bool {
        term.selector.as_ref().is_some_and(|selector| selector.matches(labels)) && self.reaches(term, namespace)
    }

    /// Whether the term is about the pods of this namespace.
    pub(crate) fn reaches(&self, term: &Term, namespace: &Name) -> bool {
        let by_labels = |selector: &crate::Selector| match self.namespace_labels.get(namespace) {
            Some(labels) => selector.matches(labels),
            None => selector.is_empty() || selector.matches(&with_name(None, namespace)),
        };
        term.namespaces.binary_search(namespace).is_ok() || term.namespace_selector.as_ref().is_some_and(by_labels)
    }

    pub(crate) fn broad_in(&self, namespace: &str) -> usize {
        self.selector_index.broad_in(namespace)
    }

    /// Returns the terms that pods of `class` match, in no order.
    pub(crate) fn selecting<'a>(&'a self, class: &Class) -> impl Iterator<Item = (TermId, &'a Counts)> {
        self.selector_index
            .candidates(class.namespace(), class.labels())
            .map(|id| (*id, &self.counts[id]))
            .filter(|(_, counts)| self.selects(&counts.term, class))
    }

    /// Adds a pod on `node` to the counts of every term, or removes it. Returns the steps of work that this took.
    pub(crate) fn count_pod(&mut self, pod: &Object, class: &Class, node: &Node, is_there: bool) -> usize {
        if self.is_empty() || !pod.may_be_running() {
            return 0;
        }
        let matched: Vec<TermId> = self.selecting(class).map(|(id, _)| id).collect();
        matched.iter().for_each(|id| self.count_for(*id, pod, node, is_there));
        for (_, id) in class.terms().iter().filter(|(demand, _)| *demand == Demand::Apart) {
            let counts = self.counts.get_mut(id).expect("a live class's term is live");
            if let Some(domain) = counts.term.topology.domain(node) {
                counts.repelling.set(domain, pod.uid(), is_there);
            }
        }
        COUNTING * (matched.len() + class.terms().len()) + self.broad_in(class.namespace())
    }

    /// Like [`TopologyCounts::count_pod`] for one term, which the pod must match.
    pub(crate) fn count_for(&mut self, id: TermId, pod: &Object, node: &Node, is_there: bool) {
        if pod.may_be_running() {
            self.counts.get_mut(&id).expect("the term is live").count(pod, node, is_there);
        }
    }

    pub(crate) fn count_node(&mut self, node: &Node, is_there: bool) {
        for (topology, domains) in &mut self.domains {
            if let Some(domain) = topology.domain(node) {
                step(&mut domains.nodes, domain, is_there);
            }
        }
    }

    /// Sets or removes a namespace's labels. Returns the terms that this may affect, with their counts cleared. The
    /// caller must count their pods again.
    pub(crate) fn label_namespace(&mut self, namespace: &Name, labels: Option<&Labels>) -> Vec<TermId> {
        let new = with_name(labels, namespace);
        let old = match labels {
            Some(_) => self.namespace_labels.insert(namespace.clone(), new.clone()),
            None => self.namespace_labels.remove(namespace),
        };
        let old = old.unwrap_or_else(|| with_name(None, namespace));
        let is_affected = |counts: &Counts| {
            counts.term.namespace_selector.as_ref().is_some_and(|it| it.matches(&old) != it.matches(&new))
        };
        let empty = |(id, counts): (&TermId, &mut Counts)| {
            counts.present = PodsByDomain::default();
            counts.active = HashMap::default();
            counts.histogram = BTreeMap::new();
            *id
        };
        self.counts.iter_mut().filter(|(_, counts)| is_affected(counts)).map(empty).collect()
    }
}
