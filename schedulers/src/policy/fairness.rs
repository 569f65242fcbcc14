//! Dominant-resource fairness between namespaces.

use omega_core::policy::namespace_weight;
use omega_core::{CellState, Key, Resources, kind};

/// Returns a measure for [`Plan::next_ready`](omega_core::Plan::next_ready): the largest share that a namespace takes
/// of any of the cell's resources, divided by its weight. A weight that cannot be read counts as 1.
///
/// The measure adds up the nodes' resources only once, so make a new one for each round.
///
/// ```
/// use omega_client::policy::fair_shares;
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1 cpu=8 memory=8Gi").add_pod("shop/a cpu=2 memory=4Gi node=n1");
/// assert_eq!(fair_shares()(cell.state(), "shop"), 0.5);
/// ```
pub fn fair_shares() -> impl FnMut(&CellState, &str) -> f64 {
    let mut shares = Shares::default();
    move |cell, namespace| shares.of(cell, namespace)
}

/// The weighted shares of the namespaces in one round.
#[derive(Default)]
pub(super) struct Shares {
    total: Option<Resources>,
}

impl Shares {
    fn total(&mut self, cell: &CellState) -> &Resources {
        self.total.get_or_insert_with(|| allocatable(cell))
    }

    pub(super) fn of(&mut self, cell: &CellState, namespace: &str) -> f64 {
        dominant_share(cell.used_by(namespace), self.total(cell)) / weight(cell, namespace)
    }

    /// Returns the weighted share that each of `namespaces` would have if they divided, by their weights, what they use
    /// and what is free.
    pub(super) fn fair_among<'n>(&mut self, cell: &CellState, namespaces: impl Iterator<Item = &'n str>) -> f64 {
        let (total, mut used) = (self.total(cell), Resources::default());
        cell.nodes().iter().for_each(|node| used.add(node.used()));
        let (mut shares, mut weights) = (1.0 - dominant_share(&used, total).min(1.0), 0.0);
        for namespace in namespaces {
            shares += dominant_share(cell.used_by(namespace), total);
            weights += weight(cell, namespace);
        }
        // A namespace that has exactly its share must count as having it, however the sums were rounded.
        shares / weights * (1.0 - 1e-9)
    }
}

fn weight(cell: &CellState, namespace: &str) -> f64 {
    let object = cell.get(&Key::new(kind::NAMESPACE, "", namespace));
    object.and_then(|it| namespace_weight(it.annotations()).ok()).unwrap_or(1.0)
}

/// Returns the largest fraction that `part` is of any resource in `total`.
pub(super) fn dominant_share(part: &Resources, total: &Resources) -> f64 {
    total.iter().map(|(resource, all)| part.get(resource) as f64 / all as f64).fold(0.0, f64::max)
}

pub(super) fn allocatable(cell: &CellState) -> Resources {
    let mut total = Resources::default();
    cell.nodes().iter().for_each(|node| total.add(node.allocatable()));
    total
}
