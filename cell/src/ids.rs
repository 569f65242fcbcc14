//! The small values that name things: objects, authors, revisions and moments.

use std::borrow::Borrow;
use std::fmt;
use std::ops::{Add, Deref};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// The kinds that the cell itself understands. Every other kind is an opaque body.
///
/// ```
/// use omega_client::kind;
/// use omega_client::testing::TestCell;
///
/// assert_eq!(TestCell::new().add_node("n1").state().list(kind::NODE).len(), 1);
/// ```
pub mod kind {
    /// A real node's part of the cell's pod addresses. Only controllers write it.
    pub const NODE_SUBNET: &str = "NodeSubnet";
    /// Where a Service's traffic goes. Only controllers write it.
    pub const ENDPOINT_LIST: &str = "EndpointList";
    /// A machine, real or fake.
    pub const NODE: &str = "Node";
    /// A unit of work that runs at most once, on one node.
    pub const POD: &str = "Pod";
    /// Exists for as long as its holder keeps telling the store that it is alive.
    pub const LEASE: &str = "Lease";
    /// Gives a namespace labels and annotations. A namespace needs none to be used.
    pub const NAMESPACE: &str = "Namespace";
    /// Names a priority.
    pub const PRIORITY_CLASS: &str = "PriorityClass";
    /// Says how many members of a gang must start together.
    pub const POD_GROUP: &str = "PodGroup";
    /// Names the node labels that divide the cell into ever narrower domains, as in Kueue. It is stored with its API
    /// group, since other projects have kinds of this name.
    pub const TOPOLOGY: &str = "Topology.kueue.x-k8s.io";
    /// A team's guaranteed quota and its limits, as in Kueue.
    pub const CLUSTER_QUEUE: &str = "ClusterQueue.kueue.x-k8s.io";
    /// Leads the pods of a namespace to a ClusterQueue.
    pub const LOCAL_QUEUE: &str = "LocalQueue.kueue.x-k8s.io";
    /// Queues and other cohorts that lend each other their unused quota.
    pub const COHORT: &str = "Cohort.kueue.x-k8s.io";
    /// A sort of node for which queues have quotas of their own.
    pub const RESOURCE_FLAVOR: &str = "ResourceFlavor.kueue.x-k8s.io";
    /// Names a priority for queued work.
    pub const WORKLOAD_PRIORITY_CLASS: &str = "WorkloadPriorityClass.kueue.x-k8s.io";
    /// Why the scheduler of this name leaves the pods of one namespace waiting. Only it writes that.
    pub const SCHEDULER_NOTES: &str = "SchedulerNotes.omega";
    /// What the scheduler of this name keeps across restarts. Only it writes that.
    pub const SCHEDULER_STATE: &str = "SchedulerState.omega";
    /// What each tenant has used lately. Only controllers write it.
    pub const USAGE_RECORD: &str = "UsageRecord.omega";
    /// Keeps room for the pod that will replace one that has stopped. Only the store writes it.
    pub const SUCCESSOR_HOLD: &str = "SuccessorHold";
    /// Bounds what a namespace's placed pods may ask for.
    pub const RESOURCE_QUOTA: &str = "ResourceQuota";
    /// Bounds how many of a set of pods may be evicted.
    pub const DISRUPTION_BUDGET: &str = "PodDisruptionBudget";
    /// An admin's path on some or all nodes, which one claim can have.
    pub const VOLUME: &str = "PersistentVolume";
    /// Says how the claims that name it are bound.
    pub const STORAGE_CLASS: &str = "StorageClass";
    /// Storage that outlives the pods that name it: a PersistentVolume, or else a new folder on one node.
    pub const VOLUME_CLAIM: &str = "PersistentVolumeClaim";
    /// Values that pods read as variables or files.
    pub const CONFIG_MAP: &str = "ConfigMap";
    /// Like a ConfigMap, for values that few may see.
    pub const SECRET: &str = "Secret";
    /// An operator's settings for the scheduler of the same name. A scheduler needs none to run.
    pub const SCHEDULER: &str = "Scheduler";
    /// Defines a custom kind: its API group, its names and its scope.
    pub const DEFINITION: &str = "CustomResourceDefinition";
    /// The cell's own settings. There is at most one, named `default`.
    pub const CELL_CONFIG: &str = "CellConfig";
    /// The last step of the cell's time. Only the store writes it.
    pub const CELL_CLOCK: &str = "CellClock";
    /// Gives a namespace's containers default requests and limits, and bounds them.
    pub const LIMIT_RANGE: &str = "LimitRange";
    /// What the node controller is doing about silent nodes.
    pub const CELL_HEALTH: &str = "CellHealth";
    /// An identity that may use the cell, with its role. `omega credential` writes these.
    pub const CREDENTIAL: &str = "Credential";
    /// The version of the rules that is in force, once it has been raised. Only the store writes it.
    pub const RULES_VERSION: &str = "RulesVersion";
}

/// Immutable text that is cheap to clone.
///
/// ```
/// use omega_client::Name;
///
/// let name = Name::from("web-1");
/// assert!(name.as_str() == "web-1" && name.starts_with("web"));
/// ```
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Name(SmolStr);

impl Name {
    /// Returns the text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Name(text.into())
    }
}

impl From<String> for Name {
    fn from(text: String) -> Self {
        Name(text.into())
    }
}

impl From<&String> for Name {
    fn from(text: &String) -> Self {
        Name(text.into())
    }
}

impl From<&Name> for Name {
    fn from(name: &Name) -> Self {
        name.clone()
    }
}

impl PartialEq<str> for Name {
    fn eq(&self, other: &str) -> bool {
        self.as_str() == other
    }
}

impl PartialEq<&str> for Name {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

macro_rules! number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// One life of an object. A name can be used again; a uid cannot. Later objects have higher uids.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// let first = cell.add_pod("a").pod("a").uid();
    /// assert!(cell.delete("Pod", "a").add_pod("a").pod("a").uid() > first);
    /// ```
    Uid
}
number! {
    /// A position in the cell's history. Every transaction gets the next one, refused or not.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// let before = cell.state().revision();
    /// assert_eq!(cell.add_node("n1").state().revision(), before.next());
    /// ```
    Revision
}
number! {
    /// The number of one change to one object, which manifests show as `metadata.resourceVersion`.
    ///
    /// Changes are numbered in the order of their revisions, and within a transaction in the order in which they were
    /// made. No number is used twice, even after a restore.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// let placed = cell.add_node("n1").add_pod("a node=n1").pod("a").modified();
    /// assert!(cell.finish("a").pod("a").modified() > placed);
    /// ```
    ResourceVersion
}
number! {
    /// Milliseconds since the Unix epoch.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use omega_client::Timestamp;
    ///
    /// let later = Timestamp(1000) + Duration::from_secs(2);
    /// assert_eq!(later.since(Timestamp(500)), Duration::from_millis(2500));
    /// ```
    Timestamp
}

impl Revision {
    /// Returns the revision after this one.
    pub fn next(self) -> Revision {
        Revision(self.0.saturating_add(1))
    }
}

impl Timestamp {
    /// Returns how long after `earlier` this is; zero if it is not.
    pub fn since(self, earlier: Timestamp) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Timestamp;

    fn add(self, duration: Duration) -> Timestamp {
        Timestamp(self.0.saturating_add(u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)))
    }
}

/// What people call an object. The namespace is empty for kinds that have none.
///
/// ```
/// use omega_client::Key;
///
/// assert_eq!(Key::node("n1"), Key::new("Node", "", "n1"));
/// assert_eq!(Key::pod("shop", "web").to_string(), "pod/shop/web");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[non_exhaustive]
pub struct Key {
    /// As in a manifest: `Pod`, `Deployment`. A custom kind is followed by its API group, as in `Widget.example.com`,
    /// if another group has a kind of that name, or if its scope is not the one that [`crate::is_namespaced`] assumes.
    pub kind: Name,
    /// Empty for a kind that has no namespace.
    pub namespace: Name,
    /// Unique within the kind and namespace.
    pub name: Name,
}

impl Key {
    /// Returns the key with these parts.
    pub fn new(kind: impl Into<Name>, namespace: impl Into<Name>, name: impl Into<Name>) -> Key {
        Key { kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    /// Returns the key of a node.
    pub fn node(name: impl Into<Name>) -> Key {
        Key::new(kind::NODE, "", name)
    }

    /// Returns the key of a pod.
    pub fn pod(namespace: impl Into<Name>, name: impl Into<Name>) -> Key {
        Key::new(kind::POD, namespace, name)
    }

    /// Returns the kind as a manifest writes it, without an API group.
    pub fn kind_without_group(&self) -> &str {
        self.kind.split_once('.').map_or(&self.kind, |(kind, _)| kind)
    }

    /// The start of a name that stands for one which the reader may not see. No valid name starts with it.
    #[doc(hidden)]
    pub const HIDDEN: &'static str = "(hidden)";

    #[doc(hidden)]
    pub fn is_hidden(&self) -> bool {
        self.name.starts_with(Key::HIDDEN)
    }
}

/// `pod/web-1`, or `pod/shop/web-1` outside the default namespace.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The key of a refused draft has passed no check, so it may hold anything.
        let (kind, name) = (self.kind.to_lowercase(), self.name.escape_debug());
        if self.is_hidden() {
            return write!(f, "a {} of another namespace", kind.escape_debug());
        }
        match self.namespace.as_str() {
            "" | "default" => write!(f, "{}/{name}", kind.escape_debug()),
            namespace => write!(f, "{}/{}/{name}", kind.escape_debug(), namespace.escape_debug()),
        }
    }
}

const SCHEDULER_LEASE_PREFIX: &str = "scheduler.";

/// Returns the lease of one running instance of a scheduler. `instance` must have no dot.
pub fn scheduler_lease(scheduler: &str, instance: &str) -> Key {
    Key::new(kind::LEASE, "", format!("{SCHEDULER_LEASE_PREFIX}{scheduler}.{instance}"))
}

/// Returns the scheduler and the instance whose lease this is.
pub fn leasing_scheduler(lease: &Key) -> Option<(&str, &str)> {
    lease.name.strip_prefix(SCHEDULER_LEASE_PREFIX).filter(|_| lease.kind == kind::LEASE)?.rsplit_once('.')
}

/// Returns the scheduler that may write the object under `key`: one of its leases, its notes or its state.
pub fn scheduler_writing(key: &Key) -> Option<&str> {
    match key.kind.as_str() {
        kind::SCHEDULER_NOTES | kind::SCHEDULER_STATE => Some(&key.name),
        _ => leasing_scheduler(key).map(|(scheduler, _)| scheduler),
    }
}

words! {
    /// The role of an author in the cell.
    ///
    /// ```
    /// use omega_client::Role;
    ///
    /// assert_eq!(Role::named(Role::Scheduler.as_str()), Role::Scheduler);
    /// ```
    Role {
        /// An operator, who may place any scheduler's pod.
        Admin = "admin",
        /// Reads, and writes nothing.
        Viewer = "viewer",
        /// Keeps objects in some namespaces.
        User = "user",
        /// Places the pods whose `schedulerName` is the author's name, and writes no object but its own leases.
        Scheduler = "scheduler",
        /// Keeps objects as their specs ask.
        Controller = "controller",
        /// Runs the pods of the node that has the author's name.
        Agent = "agent",
        /// The store itself, which ends leases that nobody renews and holds that are over.
        Store = "store",
        /// A role from a later release.
        Unknown = "unknown",
    }
}

/// Who sent a transaction.
///
/// ```
/// use omega_client::{Author, Role};
///
/// assert!(Author::new(Role::Scheduler, "batch").check().is_ok());
/// assert!(Author::new(Role::Scheduler, "").check().is_err());
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Author {
    /// The author's role.
    pub role: Role,
    /// The person, scheduler, controller or node.
    pub name: Name,
}

impl Author {
    /// Returns the author with this role and name.
    pub fn new(role: Role, name: impl Into<Name>) -> Author {
        Author { role, name: name.into() }
    }

    /// Checks that the name is spelt like an object's.
    pub fn check(&self) -> Result<(), crate::Invalid> {
        crate::labels::check_name(&self.name).map_err(|invalid| invalid.under(self.role.as_str()))
    }
}

impl fmt::Display for Author {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

/// The transaction that wrote something. All that one transaction writes shares one copy.
///
/// ```
/// use omega_client::Role;
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// let stamp = cell.add_pod("a").pod("a").created().clone();
/// assert_eq!((stamp.revision(), stamp.time()), (cell.state().revision(), cell.now()));
/// assert_eq!(stamp.author().role, Role::Admin);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stamp(Arc<(Revision, Timestamp, Author)>);

impl Stamp {
    #[doc(hidden)]
    pub fn new(revision: Revision, time: Timestamp, author: Author) -> Stamp {
        Stamp(Arc::new((revision, time, author)))
    }

    /// Returns the transaction's revision.
    pub fn revision(&self) -> Revision {
        self.0.0
    }

    /// Returns when the store took it.
    pub fn time(&self) -> Timestamp {
        self.0.1
    }

    /// Returns who sent it.
    pub fn author(&self) -> &Author {
        &self.0.2
    }
}
