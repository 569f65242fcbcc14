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
    let mut total = None;
    move |cell, namespace| {
        let total: &Resources = total.get_or_insert_with(|| allocatable(cell));
        let used = cell.used_by(namespace);
        let dominant = total.iter().map(|(resource, all)| used.get(resource) as f64 / all as f64).fold(0.0, f64::max);
        let object = cell.get(&Key::new(kind::NAMESPACE, "", namespace));
        dominant / object.and_then(|it| namespace_weight(it.annotations()).ok()).unwrap_or(1.0)
    }
}

fn allocatable(cell: &CellState) -> Resources {
    let mut total = Resources::default();
    cell.nodes().iter().for_each(|node| total.add(node.allocatable()));
    total
}
