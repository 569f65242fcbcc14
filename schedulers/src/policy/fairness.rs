//! Dominant-resource fairness between namespaces.

use omega_core::CellState;
use omega_core::policy::Shares;

/// Returns a measure for [`Plan::next_ready`](omega_core::Plan::next_ready): the largest share that a namespace takes
/// of any of the cell's resources, divided by its weight, as in [`Shares::of`].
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
    let shares = Shares::default();
    move |cell, namespace| shares.of(cell, namespace)
}
