//! Which objects a grant sees.

use foldhash::HashSet;
use omega_cell::{CellState, Key, Object, Role, is_namespaced, kind, node_named_by};

use super::{Grant, SECRET};

/// The kinds without a namespace that users see, because they explain how a user's pods fare.
const SHOWN_TO_USERS: [&str; 13] = [
    kind::CELL_CONFIG,
    kind::CLUSTER_QUEUE,
    kind::COHORT,
    "CustomResourceDefinition",
    kind::LEASE,
    kind::NODE,
    kind::PRIORITY_CLASS,
    kind::RESOURCE_FLAVOR,
    "RuntimeClass",
    kind::SCHEDULER,
    "StorageClass",
    kind::TOPOLOGY,
    kind::WORKLOAD_PRIORITY_CLASS,
];
const SHOWN_TO_AGENTS: [&str; 6] = [kind::NODE, kind::LEASE, kind::POD, SECRET, kind::CONFIG_MAP, kind::VOLUME_CLAIM];
/// The kinds that every agent sees, since every node routes to every other, and balances over the pods of every
/// Service.
pub const SHOWN_TO_ALL_NODES: [&str; 2] = [kind::NODE_SUBNET, kind::ENDPOINT_LIST];
const GUARDED: [&str; 2] = [SECRET, kind::CREDENTIAL];

/// Returns the namespace of the lease of an election that is named `NAMESPACE.anything`.
pub(super) fn namespace_of_election(key: &Key) -> Option<&str> {
    let election = key.name.strip_prefix("election.").filter(|_| key.kind == kind::LEASE)?;
    election.split_once('.').map(|(namespace, _)| namespace)
}

impl Grant {
    pub fn sees_everything(&self) -> bool {
        matches!(self.role, Role::Admin | Role::Controller)
    }

    /// Whether the holder might see an object of this kind, which may be spelt in any case.
    pub(super) fn sees_any(&self, kind: &str) -> bool {
        let is_among = |kinds: &[&str]| kinds.iter().any(|it| it.eq_ignore_ascii_case(kind));
        match self.role {
            Role::Viewer | Role::Scheduler => !is_among(&GUARDED),
            Role::User => !is_among(&[kind::CREDENTIAL]),
            Role::Agent => is_among(&SHOWN_TO_AGENTS) || is_among(&SHOWN_TO_ALL_NODES),
            _ => self.sees_everything(),
        }
    }

    /// Whether the holder sees the object with this key, whatever the cell holds. The answer is the same for all
    /// objects of one kind in one namespace.
    pub fn sees_key(&self, key: &Key) -> bool {
        match self.role {
            Role::Viewer | Role::Scheduler => !GUARDED.contains(&key.kind.as_str()),
            Role::User if key.kind == kind::NAMESPACE => self.has_namespace(&key.name),
            Role::User if is_namespaced(&key.kind) => self.has_namespace(&key.namespace),
            Role::User if let Some(namespace) = namespace_of_election(key) => self.has_namespace(namespace),
            Role::User => SHOWN_TO_USERS.contains(&key.kind.as_str()),
            Role::Agent if SHOWN_TO_ALL_NODES.contains(&key.kind.as_str()) => true,
            Role::Agent => node_named_by(key).is_some_and(|node| self.is_named(node)),
            _ => self.sees_everything(),
        }
    }

    /// Whether a watch of `node` shows the holder this object, which the pods on that node name.
    pub fn sees_used(&self, node: &str, key: &Key) -> bool {
        self.speaks_for_node(node) || self.sees_key(key)
    }

    /// Whether the holder is the agent of the node that `pod` is placed on.
    pub(super) fn runs(&self, pod: &Object) -> bool {
        self.role == Role::Agent && pod.placement().is_some_and(|placement| self.is_named(&placement.node_name))
    }

    /// Returns a predicate for the objects that the holder sees in this cell.
    pub fn sight(&self, cell: &CellState) -> impl Fn(&Object) -> bool + use<'_> {
        let nodes = self.acts_as.iter().filter(|_| self.role == Role::Agent).filter_map(|name| cell.node_named(name));
        let pods = nodes.flat_map(|node| cell.pods_on(node.id())).filter(|pod| pod.may_be_running());
        let used: HashSet<Key> = pods.flat_map(|pod| pod.objects_used()).collect();
        move |object| self.sees_key(object.key()) || self.runs(object) || used.contains(object.key())
    }
}
