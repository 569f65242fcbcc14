//! What a gang asks of the cell's topology, in Kueue's terms.

use serde_json::Value;

use crate::fields::{Checked, Invalid, each, field, text};
use crate::labels::check_key;
use crate::{CellState, Class, Key, Labels, Name, Object};

/// On a pod: the node label of the level at which its gang must share a domain.
pub const REQUIRED_TOPOLOGY_ANNOTATION: &str = "kueue.x-k8s.io/podset-required-topology";
/// On a pod: the node label of the level at which its gang should share a domain.
pub const PREFERRED_TOPOLOGY_ANNOTATION: &str = "kueue.x-k8s.io/podset-preferred-topology";
/// This is Kueue's limit.
const MAX_LEVELS: usize = 16;

/// The level of the cell's topology at which the members of a gang must, or should, share a domain.
///
/// ```
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// let a = cell.add_pod("a gang=train require=rack").pod("a");
/// let request = a.class().topology().unwrap();
/// assert!(request.level == "rack" && request.is_required);
///
/// assert_eq!(cell.state().topology_levels("rack"), ["rack"]);
/// cell.apply(
///     "{apiVersion: kueue.x-k8s.io/v1beta2, kind: Topology, metadata: {name: hall},
///       spec: {levels: [{nodeLabel: block}, {nodeLabel: rack}, {nodeLabel: kubernetes.io/hostname}]}}",
/// );
/// assert_eq!(cell.state().topology_levels("rack"), ["block", "rack", "kubernetes.io/hostname"]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TopologyRequest {
    /// The level's node label.
    pub level: Name,
    /// Whether the rules enforce it. If not, it is a preference.
    pub is_required: bool,
}

impl TopologyRequest {
    pub(crate) fn of(annotations: &Labels) -> Option<TopologyRequest> {
        [(REQUIRED_TOPOLOGY_ANNOTATION, true), (PREFERRED_TOPOLOGY_ANNOTATION, false)]
            .into_iter()
            .find_map(|(key, is_required)| Some(TopologyRequest { level: annotations.name(key)?.clone(), is_required }))
    }
}

/// Returns the node labels of a `Topology`, the widest first.
pub(crate) fn read_levels(body: &Value) -> Checked<Vec<Name>> {
    let label = |label: &Value| text(label).and_then(|label| check_key(label).map(|()| Name::from(label)));
    field(body, "spec", |spec| {
        let levels = each(spec, "levels", |level| field(level, "nodeLabel", label))?;
        let fault = if !(1..=MAX_LEVELS).contains(&levels.len()) {
            Invalid::new(format!("has {} levels", levels.len()), format!("list 1 to {MAX_LEVELS}, the widest first"))
        } else if let Some(index) = (1..levels.len()).find(|index| levels[..*index].contains(&levels[*index])) {
            Invalid::new(format!("lists {} twice", levels[index]), "list each node label once")
        } else {
            return Ok(levels);
        };
        Err(fault.under("levels"))
    })
}

impl CellState {
    /// Returns the node labels of the topology that has `level`, the widest first. That is the first `Topology` by
    /// name to list it, or else the level alone.
    ///
    /// A domain is its whole path: two nodes share a rack only if they also agree in every wider label.
    pub fn topology_levels(&self, level: &str) -> Vec<Name> {
        self.listed_levels(level).map_or_else(|| vec![level.into()], <[Name]>::to_vec)
    }

    fn listed_levels(&self, level: &str) -> Option<&[Name]> {
        self.settings.topologies.values().map(Vec::as_slice).find(|levels| levels.iter().any(|it| it == level))
    }

    /// Returns the labels that make up a domain of `level`, the widest first.
    pub(crate) fn path_to<'a>(&'a self, level: &'a Name) -> &'a [Name] {
        let path = self.listed_levels(level).and_then(|levels| levels.split_inclusive(|it| it == level).next());
        path.unwrap_or(std::slice::from_ref(level))
    }

    /// Returns the `topologyKey` of each pod affinity term of `class` that selects the pods of `other`, and whether
    /// the term is required.
    ///
    /// ```
    /// let mut cell = omega_client::testing::TestCell::new();
    /// let a = cell.add_pod("a @app=train apart=node").pod("a");
    /// assert_eq!(cell.state().affinities(a.class(), a.class()).count(), 0);
    /// ```
    pub fn affinities<'a>(&'a self, class: &'a Class, other: &'a Class) -> impl Iterator<Item = (&'a str, bool)> {
        let topology_counts = &self.ledger.topology_counts;
        class.terms().iter().filter(|(demand, _)| demand.attracts()).filter_map(move |(demand, id)| {
            let term = &topology_counts.counts(*id)?.term;
            topology_counts.selects(term, other).then(|| (term.topology.key.as_str(), demand.is_hard()))
        })
    }
}

impl Object {
    /// Returns the key of the pod's gang, if the pod requires a level of the topology.
    #[doc(hidden)]
    pub fn gang_in_a_domain(&self) -> Option<Key> {
        self.annotations().get(REQUIRED_TOPOLOGY_ANNOTATION)?;
        self.gang_key()
    }
}
