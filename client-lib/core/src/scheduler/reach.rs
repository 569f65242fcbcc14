//! Confines a plan's searches to a set of nodes.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use omega_cell::Node;

use super::Plan;
use super::scope::ReachScope;

/// The nodes that a plan searches: the whole cell, or the set given to [`Plan::within`].
///
/// It is cheap to clone and to compare. Each call of [`Plan::within`] makes a reach that equals no other of its round,
/// so a policy can tell whether the nodes that it has cached still apply.
///
/// ```
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1").add_node("n2").add_node("n3").add_pod("a").round("mine", |plan| {
///     let inner = plan.within(&[2, 0], |plan| plan.reach().clone());
///     assert_eq!(inner.indexes().collect::<Vec<_>>(), [0, 2]);
///     assert!(inner.len() == 2 && !inner.is_empty() && !inner.contains(1));
///     assert!(inner != *plan.reach() && plan.reach().is_whole_cell());
/// });
/// ```
#[derive(Clone, Debug)]
pub struct Reach {
    /// Which call of [`Plan::within`] made it. It is zero for the whole cell.
    pub(super) number: usize,
    len: usize,
    /// The indexes of the nodes in rising order, or `None` for the whole cell.
    indexes: Option<Arc<[usize]>>,
}

impl Reach {
    pub(super) fn whole_cell(len: usize) -> Reach {
        Reach { number: 0, len, indexes: None }
    }

    /// Returns a reach with this `number`, of the nodes that are both here and in `node_indexes`.
    pub(super) fn narrowed(&self, number: usize, node_indexes: &[usize]) -> Reach {
        let mut indexes = Vec::from_iter(node_indexes.iter().copied().filter(|index| self.contains(*index)));
        indexes.sort_unstable();
        indexes.dedup();
        Reach { number, len: indexes.len(), indexes: Some(indexes.into()) }
    }

    /// Whether the plan is not confined.
    pub fn is_whole_cell(&self) -> bool {
        self.indexes.is_none()
    }

    /// Returns the number of nodes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no nodes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether it has the node at this index of [`CellState::nodes`](crate::CellState::nodes).
    pub fn contains(&self, node_index: usize) -> bool {
        self.indexes.as_ref().map_or(node_index < self.len, |indexes| indexes.binary_search(&node_index).is_ok())
    }

    /// Returns the indexes of its nodes, oldest first.
    pub fn indexes(&self) -> impl ExactSizeIterator<Item = usize> {
        (0..self.len).map(|position| self.index_at(position))
    }

    #[inline]
    pub(super) fn index_at(&self, position: usize) -> usize {
        self.indexes.as_ref().map_or(position, |indexes| indexes[position])
    }
}

impl PartialEq for Reach {
    fn eq(&self, other: &Reach) -> bool {
        self.number == other.number
    }
}

impl Eq for Reach {}

impl Hash for Reach {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.number.hash(state);
    }
}

impl Plan<'_> {
    /// Calls `decide` with the plan confined to the nodes at these indexes of
    /// [`CellState::nodes`](crate::CellState::nodes).
    ///
    /// [`Plan::feasible`], [`Plan::sample`], [`Plan::fits`], [`Plan::preempt`], [`Plan::hold_room`] and the built-in
    /// policies then choose only among those nodes, at a cost that depends on their number. A decision that names its
    /// node, such as [`Plan::place`], is not confined. A nested call keeps the nodes that are in both sets.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1 cpu=4").add_node("n2 cpu=4").add_pod("low cpu=4 node=n2").add_pod("high cpu=4 priority=9");
    /// cell.round("mine", |plan| {
    ///     plan.within(&[1], |plan| {
    ///         let high = &plan.ready()[0];
    ///         assert_eq!((plan.nodes_in_reach().len(), plan.feasible(high).count()), (1, 0));
    ///         plan.preempt(high).unwrap();
    ///     })
    /// });
    /// assert_eq!(cell.node_of("high"), Some("n2"));
    /// ```
    pub fn within<T>(&mut self, node_indexes: &[usize], decide: impl FnOnce(&mut Plan) -> T) -> T {
        let scope = ReachScope::open(self, node_indexes);
        let outcome = decide(self);
        scope.close(self);
        outcome
    }

    /// Returns the set of nodes that the plan now searches.
    pub fn reach(&self) -> &Reach {
        &self.reach
    }

    /// Returns the nodes that the plan now searches, oldest first.
    pub fn nodes_in_reach(&self) -> impl ExactSizeIterator<Item = &Node> {
        let nodes = self.cell.nodes();
        self.reach.indexes().map(|index| &nodes[index])
    }

    pub(super) fn reaches(&self, node: &Node) -> bool {
        self.reach.is_whole_cell() || self.cell.index_of(node).is_some_and(|index| self.reach.contains(index))
    }
}
