//! Kueue's queues: what each team is guaranteed, what it may borrow, and what it uses.

mod index;
mod kinds;
mod tree;
mod view;

pub(crate) use self::index::{Queues, Rank};
pub(crate) use self::kinds::{ClusterQueue, Flavor, Preempts, QueueObject, ResourceGroup};
pub(crate) use self::tree::{Member, Tree};
pub use self::view::{FlavorUsage, LocalQueueView, QueueView};
use crate::Name;

/// On a pod or a workload: the name of its `LocalQueue`.
pub const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
/// On a pod or a workload: the name of its `WorkloadPriorityClass`.
pub const WORKLOAD_PRIORITY_LABEL: &str = "kueue.x-k8s.io/priority-class";
/// On a `ClusterQueue`: how long its pods run before another queue may take their room.
pub const MIN_RUN_TIME_ANNOTATION: &str = "omega/min-run-time";
/// The `LocalQueue` of the pods that name none.
pub const DEFAULT_QUEUE: &str = "default";

/// The quota that a pod took when it was placed.
///
/// ```
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1 cpu=4").add_queue("lab cpu=2").add_pod("lab/a cpu=1 node=n1");
/// let admission = cell.pod("lab/a").placement().unwrap().admission.clone().unwrap();
/// assert_eq!((admission.cluster_queue.as_str(), admission.flavor_of("cpu").unwrap().as_str()), ("lab", "any"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Admission {
    /// The name of the `ClusterQueue`.
    pub cluster_queue: Name,
    /// Each resource that counts against the queue, with the name of its `ResourceFlavor`.
    pub flavors: Vec<(Name, Name)>,
}

impl Admission {
    #[doc(hidden)]
    pub fn new(cluster_queue: Name, flavors: Vec<(Name, Name)>) -> Admission {
        Admission { cluster_queue, flavors }
    }

    /// Returns the flavor whose quota the pod uses for `resource`.
    pub fn flavor_of(&self, resource: &str) -> Option<&Name> {
        self.flavors.iter().find(|(own, _)| own == resource).map(|(_, flavor)| flavor)
    }
}
