//! Dominant-resource fairness between tenants: who has had how much of the cell, and who goes next.

use std::cell::OnceCell;
use std::cmp::Ordering;

use foldhash::HashMap;
use omega_api::weight::namespace_weight;
use omega_cell::{CellState, Key, LocalQueueView, Name, Pod, Resources, kind};

/// The UsageRecord counts a share in this many parts of the cell.
pub const USAGE_PARTS: f64 = 1e6;

/// The weighted shares of the namespaces. It adds up the nodes' resources only once, so make a new one for each round.
///
/// ```
/// use omega_client::policy::Shares;
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1 cpu=8 memory=8Gi").add_pod("shop/a cpu=2 memory=4Gi node=n1");
/// let (shares, state) = (Shares::default(), cell.state());
/// assert_eq!((shares.of(state, "shop"), shares.fraction(state, cell.pod("shop/a").requests())), (0.5, 0.5));
/// assert!((shares.fair_among(state, ["shop", "lab"].into_iter()) - 0.5).abs() < 1e-6);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Shares {
    total: OnceCell<Resources>,
    /// For each namespace, the requests of the pods that are taken to be placed although the cell does not show it.
    assumed: HashMap<Name, Resources>,
}

impl Shares {
    /// Returns the largest fraction that `part` is of any of the cell's resources.
    pub fn fraction(&self, cell: &CellState, part: &Resources) -> f64 {
        let total = self.total.get_or_init(|| {
            let mut total = Resources::default();
            cell.nodes().iter().for_each(|node| total.add(node.allocatable()));
            total
        });
        total.iter().map(|(resource, all)| part.get(resource) as f64 / all as f64).fold(0.0, f64::max)
    }

    /// Returns the fraction of the cell that a namespace uses, plus its past usage if the cell records that, divided by
    /// its weight. A weight that cannot be read counts as 1.
    pub fn of(&self, cell: &CellState, namespace: &str) -> f64 {
        self.unweighted(cell, namespace) / weight(cell, namespace)
    }

    fn unweighted(&self, cell: &CellState, namespace: &str) -> f64 {
        let present = match self.assumed.get(namespace) {
            None => self.fraction(cell, cell.used_by(namespace)),
            Some(assumed) => {
                let mut used = assumed.clone();
                used.add(cell.used_by(namespace));
                self.fraction(cell, &used)
            }
        };
        present + cell.past_usage(namespace) as f64 / USAGE_PARTS
    }

    /// Returns the weighted share that each of `namespaces` would have if they divided, by their weights, what they use
    /// and what is free.
    pub fn fair_among<'n>(&self, cell: &CellState, namespaces: impl Iterator<Item = &'n str>) -> f64 {
        let mut used = Resources::default();
        cell.nodes().iter().map(|node| node.used()).chain(self.assumed.values()).for_each(|part| used.add(part));
        let (mut shares, mut weights) = (1.0 - self.fraction(cell, &used).min(1.0), 0.0);
        for namespace in namespaces {
            shares += self.unweighted(cell, namespace);
            weights += weight(cell, namespace);
        }
        // A namespace that has exactly its share must count as having it, however the sums were rounded.
        shares / weights * (1.0 - 1e-9)
    }

    /// Counts a waiting pod as placed.
    pub(crate) fn assume(&mut self, pod: &Pod) {
        self.assumed.entry(pod.key().namespace.clone()).or_default().add(pod.requests());
    }

    /// Returns the present and past usage of a LocalQueue, divided by its weight.
    pub(crate) fn of_local_queue(&self, cell: &CellState, queue: LocalQueueView) -> f64 {
        let past = cell.past_usage(&usage_key(queue)) as f64 / USAGE_PARTS;
        (self.fraction(cell, queue.used()) + past) / queue.weight().max(f64::EPSILON)
    }

    /// Returns where a waiting pod stands by its queue.
    pub fn standing(&self, cell: &CellState, pod: &Pod) -> QueueStanding {
        let Some(queue) = cell.has_queues().then(|| cell.queue_for(pod.class())).flatten() else {
            return QueueStanding { is_borrowing: cell.has_queues(), ..QueueStanding::default() };
        };
        let is_borrowing = !cell.fit(pod.class()).is_guaranteed();
        let mut shares = if is_borrowing { queue.weighted_shares() } else { Vec::new() };
        let local = cell.local_queue_of(pod.class()).filter(|_| queue.orders_by_usage());
        shares.extend(local.map(|local| self.of_local_queue(cell, local)));
        QueueStanding { is_borrowing, is_strict: queue.is_strict(), shares }
    }
}

/// Returns the entry of a LocalQueue in the UsageRecord.
pub fn usage_key(queue: LocalQueueView) -> String {
    format!("{}/{}", queue.namespace, queue.name())
}

fn weight(cell: &CellState, namespace: &str) -> f64 {
    let object = cell.get(&Key::new(kind::NAMESPACE, "", namespace));
    object.and_then(|it| namespace_weight(it.annotations()).ok()).unwrap_or(1.0)
}

/// What a pod's queue says of its turn. In a cell without queues it is the same for all pods.
///
/// ```
/// use omega_client::policy::Shares;
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_queue("a cpu=1 cohort=lab").add_queue("b cpu=4 cohort=lab").add_pod("a/x cpu=2").add_pod("b/y cpu=2");
/// let [x, y] = ["a/x", "b/y"].map(|pod| Shares::default().standing(cell.state(), &cell.pod(pod)));
/// assert!(x.is_borrowing && !y.is_borrowing && !y.is_strict && y.compare_shares(&x).is_le());
/// ```
#[derive(Clone, Debug, Default)]
pub struct QueueStanding {
    /// Whether the pod's job would take its queue past its nominal quota, or has no queue. Such pods go last.
    pub is_borrowing: bool,
    /// Whether its queue is `StrictFIFO`, so that the runtime offers its pods only in order.
    pub is_strict: bool,
    /// The weighted shares of its cohorts and queues, the widest first.
    shares: Vec<f64>,
}

impl QueueStanding {
    /// Orders pods of one priority: the one whose cohorts and queues have had less for their weights is less.
    pub fn compare_shares(&self, other: &QueueStanding) -> Ordering {
        self.shares.partial_cmp(&other.shares).unwrap_or(Ordering::Equal)
    }
}
