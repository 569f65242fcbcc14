//! Groups the nodes by the values of their labels, and keeps the groups from one round to the next.

use std::sync::Arc;

use foldhash::HashMap;
use omega_cell::{Labels, Name, Node};

use super::Plan;

/// How many groupings are kept. Pods choose the labels, so without a bound they could fill the scheduler's memory.
const MAX_GROUPINGS: usize = 64;

/// The cell's nodes, grouped by the values of some labels. Each group is a domain, such as a rack.
///
/// A node that lacks one of the labels is in no domain. The domains are in the order of their oldest nodes, and a node
/// is given by its index in [`CellState::nodes`](crate::CellState::nodes).
///
/// ```
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1 @rack=a").add_node("n2 @rack=b").add_node("n3 @rack=a").add_node("n4").add_pod("a");
/// let racks = cell.round("mine", |plan| plan.domains(&["rack".into()]));
/// assert_eq!(racks.all(), [vec![0, 2], vec![1]]);
/// assert_eq!((racks.of(1), racks.of(3)), (Some(1), None));
/// ```
#[derive(Debug)]
pub struct Domains {
    all: Vec<Vec<usize>>,
    by_node: Vec<Option<usize>>,
}

impl Domains {
    fn new(nodes: &[Node], labels: &[Name]) -> Domains {
        let (mut all, mut by_values) = (Vec::<Vec<usize>>::new(), HashMap::<Vec<&str>, usize>::default());
        let by_node = nodes.iter().enumerate().map(|(node_index, node)| {
            let values = labels.iter().map(|label| node.labels().get(label)).collect::<Option<_>>()?;
            let domain = *by_values.entry(values).or_insert(all.len());
            if domain == all.len() {
                all.push(Vec::new());
            }
            all[domain].push(node_index);
            Some(domain)
        });
        let by_node = by_node.collect();
        Domains { all, by_node }
    }

    /// Returns the nodes of each domain, oldest first.
    pub fn all(&self) -> &[Vec<usize>] {
        &self.all
    }

    /// Returns the position in [`Domains::all`] of the domain that has this node.
    pub fn of(&self, node_index: usize) -> Option<usize> {
        *self.by_node.get(node_index)?
    }
}

/// The groupings that have been asked for since the nodes or their labels last changed.
#[derive(Default)]
pub(super) struct DomainCache {
    /// The labels of each node when the groupings were made.
    node_labels: Vec<Labels>,
    groupings: HashMap<Vec<Name>, Arc<Domains>>,
}

impl DomainCache {
    fn clear_if_stale(&mut self, nodes: &[Node]) {
        if !nodes.iter().map(Node::labels).eq(&self.node_labels) {
            self.node_labels = nodes.iter().map(Node::labels).cloned().collect();
            self.groupings.clear();
        }
    }
}

impl Plan<'_> {
    /// Returns all the cell's nodes, grouped by the values of these labels. With no label they are one domain.
    ///
    /// The result is kept until a node comes, goes or changes its labels, so it is cheap to ask for each gang.
    pub fn domains(&self, labels: &[Name]) -> Arc<Domains> {
        let (mut cache, nodes) = (self.queue.domains.borrow_mut(), self.cell.nodes());
        if !self.has_checked_domains.replace(true) {
            cache.clear_if_stale(nodes);
        }
        if let Some(domains) = cache.groupings.get(labels) {
            return domains.clone();
        }
        if cache.groupings.len() == MAX_GROUPINGS {
            cache.groupings.clear();
        }
        let domains = Arc::new(Domains::new(nodes, labels));
        cache.groupings.insert(labels.to_vec(), domains.clone());
        domains
    }
}
