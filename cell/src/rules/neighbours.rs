//! The rule `affinity`, and the preferences that rest on the same counts.

use crate::affinity::Demand;
use crate::index::{Counts, PodsByDomain};
use crate::{CellState, Class, Fit, Misfit, Node, Object, TaintEffect, Uid};

/// One required term, with everything precomputed that is the same for every node.
#[derive(Debug)]
pub(super) struct Check<'a> {
    counts: &'a Counts,
    kind: Kind,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    /// The first of a set of pods that want to be near each other may go anywhere.
    Near {
        is_first: bool,
    },
    Apart,
    /// The term is an anti-affinity of other pods, and this pod matches it.
    Repelled,
    Spread {
        own_count: u32,
        fewest: u32,
        max_skew: u32,
    },
}

impl<'a> Check<'a> {
    pub(super) fn misfit(&self, node: &Node) -> Option<Misfit<'a>> {
        let (counts, key) = (self.counts, self.counts.term.topology.key.as_str());
        let domain = node.labels().name(key);
        match (self.kind, domain) {
            (Kind::Near { .. } | Kind::Spread { .. }, None) => Some(Misfit::NoDomain(key)),
            (Kind::Apart | Kind::Repelled, _) => self.rivals(node).next().map(|pod| Misfit::AntiAffinity(key, pod)),
            (Kind::Near { is_first }, Some(domain)) => {
                (!is_first && counts.active_in(domain) == 0).then_some(Misfit::Affinity(key))
            }
            (Kind::Spread { own_count, fewest, max_skew }, Some(domain)) => {
                // The skew is how far this domain would be ahead of the emptiest. `own_count` is 1 if the term selects
                // the pod itself, and otherwise 0.
                let skew = (counts.active_in(domain) + own_count).saturating_sub(fewest);
                (skew > max_skew).then_some(Misfit::Spread { key, skew, max_skew })
            }
        }
    }

    fn pods_by_domain(&self) -> Option<&'a PodsByDomain> {
        match self.kind {
            Kind::Near { .. } => None,
            Kind::Apart | Kind::Spread { .. } => Some(&self.counts.present),
            Kind::Repelled => Some(&self.counts.repelling),
        }
    }

    /// Returns the pods in the node's domain that count against the pod to be placed, the newest first.
    fn rivals(&self, node: &Node) -> impl Iterator<Item = Uid> + use<'a> {
        let domain = node.labels().name(&self.counts.term.topology.key);
        self.pods_by_domain()
            .zip(domain)
            .map(|(pods_by_domain, domain)| pods_by_domain.of(domain))
            .into_iter()
            .flatten()
    }
}

impl CellState {
    #[inline]
    pub(super) fn checks<'a>(&'a self, class: &'a Class) -> Vec<Check<'a>> {
        let topology_counts = &self.ledger.topology_counts;
        if topology_counts.is_empty() {
            return Vec::new();
        }
        let repelling =
            topology_counts.selecting(class).map(|(_, counts)| counts).filter(|counts| !counts.repelling.is_empty());
        let mut checks: Vec<Check> = repelling.map(|counts| Check { counts, kind: Kind::Repelled }).collect();
        checks.sort_unstable_by_key(|check| &check.counts.term);
        for (demand, counts) in
            class.terms().iter().filter_map(|(demand, id)| Some((*demand, topology_counts.counts(*id)?)))
        {
            let selects_itself = || topology_counts.selects(&counts.term, class);
            let kind = match demand {
                Demand::Near => Kind::Near { is_first: !counts.has_active() && selects_itself() },
                Demand::Apart => Kind::Apart,
                Demand::Spread { max_skew, min_domains } => {
                    // Domains that are missing from `minDomains` count as empty.
                    let fewest = counts.fewest(topology_counts.domain_count(&counts.term.topology).max(min_domains));
                    Kind::Spread { own_count: selects_itself().into(), fewest, max_skew }
                }
                Demand::Prefer { .. } | Demand::PreferSpread { .. } => continue,
            };
            checks.push(Check { counts, kind });
        }
        checks
    }

    /// Whether the coming or going of `other` could let pods of `class` onto any node, and not just its own.
    #[doc(hidden)]
    pub fn is_entangled(&self, class: &Class, other: &Object) -> bool {
        let (topology_counts, namespace) = (&self.ledger.topology_counts, &other.key().namespace);
        let own = class.terms().iter().filter(|(demand, _)| demand.is_hard());
        let mut theirs = other.template().constraints.iter().filter(|it| it.demand == Demand::Apart);
        own.filter_map(|(_, id)| topology_counts.counts(*id))
            .any(|it| topology_counts.selects_labels(&it.term, namespace, other.labels()))
            || theirs.any(|constraint| topology_counts.selects(&constraint.term_for(namespace, other.labels()), class))
    }

    #[doc(hidden)]
    pub fn has_terms(&self) -> bool {
        !self.ledger.topology_counts.is_empty()
    }
}

/// How well a node meets what a pod prefers and does not require. Weighing these is up to a scheduler.
///
/// ```
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// let a = cell.add_node("n1 taint=old:PreferNoSchedule").add_pod("a").pod("a");
/// let preferences = cell.state().fit(a.class()).preferences(&cell.state().nodes()[0]);
/// assert_eq!((preferences.soft_taints, preferences.node_affinity), (1, 0));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Preferences {
    /// The weights of the preferred node affinity terms that the node matches.
    pub node_affinity: u32,
    /// For each preferred pod affinity term, its weight for each matching pod in the node's domain. Anti-affinity
    /// counts negatively.
    pub pod_affinity: i64,
    /// The node's `PreferNoSchedule` taints that the pod does not tolerate.
    pub soft_taints: u32,
    /// The node's `NoExecute` taints that the pod tolerates only for a time, after which it would be evicted.
    pub expiring_taints: u32,
    /// For each `ScheduleAnyway` spread, how far the node's domain is ahead of the emptiest, divided by `maxSkew`.
    /// It is infinite if the node lacks the label.
    pub skew: f64,
    /// How many flavors of the pod's queue go before those that it would take on the node.
    pub earlier_flavors: u32,
}

impl<'a> Fit<'a> {
    /// Returns the pods, on any node, that anti-affinity or a spread now counts against going on `node`.
    pub fn neighbours_in_the_way<'f>(&'f self, node: &'f Node) -> impl Iterator<Item = Uid> + use<'f, 'a> {
        self.checks.iter().filter(|check| check.misfit(node).is_some()).flat_map(|check| check.rivals(node))
    }

    /// Returns the pods in the way that are counted by the term that `misfit` is about.
    pub(super) fn neighbours_behind(&self, misfit: Misfit, node: &Node) -> impl Iterator<Item = Uid> + use<'a> {
        let check = self.checks.iter().find(|check| check.misfit(node) == Some(misfit));
        check.map(|check| check.rivals(node)).into_iter().flatten()
    }

    pub(super) fn is_kept_off_by(&self, pod: Uid, node: &Node) -> bool {
        self.checks.iter().filter(|check| check.misfit(node).is_some()).any(|check| {
            let domain = node.labels().name(&check.counts.term.topology.key);
            check.pods_by_domain().zip(domain).is_some_and(|(pods_by_domain, domain)| pods_by_domain.has(domain, pod))
        })
    }

    /// Whether the pods depend on where other pods are, beyond the room that those take.
    pub fn has_neighbours(&self) -> bool {
        !self.checks.is_empty()
    }

    /// Returns how well `node` meets the pods' preferences.
    pub fn preferences(&self, node: &Node) -> Preferences {
        let (template, topology_counts) = (self.class.template(), &self.cell.ledger.topology_counts);
        let matched = template.preferred_nodes.iter().filter(|(_, term)| term.matches(node));
        let soft =
            node.taints().iter().filter(|it| it.effect == TaintEffect::PreferNoSchedule && !template.tolerates(it));
        let expiring =
            node.taints().iter().filter(|it| it.effect == TaintEffect::NoExecute && template.stay_under(it).is_some());
        let mut met = Preferences {
            expiring_taints: expiring.count() as u32,
            node_affinity: matched.map(|(weight, _)| weight).sum(),
            soft_taints: soft.count() as u32,
            earlier_flavors: self.offers.as_ref().map_or(0, |offers| offers.rank_of(node)),
            ..Preferences::default()
        };
        for (demand, id) in self.class.terms().iter().filter(|(demand, _)| !demand.is_hard()) {
            let Some(counts) = topology_counts.counts(*id) else { continue };
            let topology = &counts.term.topology;
            match (*demand, node.labels().get(&topology.key).map(|domain| counts.active_in(domain))) {
                (Demand::Prefer { weight }, pods) => met.pod_affinity += weight * i64::from(pods.unwrap_or(0)),
                (Demand::PreferSpread { max_skew }, Some(pods)) => {
                    let ahead = pods.saturating_sub(counts.fewest(topology_counts.domain_count(topology)));
                    met.skew += f64::from(ahead) / f64::from(max_skew);
                }
                // The node lacks the label of a `ScheduleAnyway` spread.
                _ => met.skew = f64::INFINITY,
            }
        }
        met
    }
}
