//! A node as the rules see it: its parsed fields, and the room that its pods take.

use serde_json::Value;

use crate::fields::{Checked, each, field, flag};
use crate::resources::amounts;
use crate::{Body, Key, Labels, Name, Object, Resources, Taint, Uid, kind};

/// A node with `"true"` under this annotation is fake: ready at once, and played by the controllers.
pub const FAKE_ANNOTATION: &str = "omega/fake";
/// Room for pods on a node that does not say, as the kubelet's default.
const DEFAULT_MAX_PODS: u64 = 110;
const LEASE_PREFIX: &str = "node.";

/// The lease that a node's agent holds. A real node is ready exactly while this exists.
pub fn node_lease(node: &str) -> Key {
    Key::new(kind::LEASE, "", format!("{LEASE_PREFIX}{node}"))
}

/// The node whose lease this is.
pub(crate) fn leased_node(lease: &Key) -> Option<&str> {
    lease.name.strip_prefix(LEASE_PREFIX).filter(|_| lease.kind == kind::LEASE)
}

/// The node that a node object or a node's lease stands for.
pub fn node_named_by(key: &Key) -> Option<&str> {
    if key.kind == kind::NODE { Some(&key.name) } else { leased_node(key) }
}

/// A node and its ledger.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    uid: Uid,
    name: Name,
    labels: Labels,
    fields: NodeFields,
    fake: bool,
    pub(crate) leased: bool,
    used: Resources,
    free: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeFields {
    allocatable: Resources,
    taints: Vec<Taint>,
    cordoned: bool,
}

impl NodeFields {
    pub(crate) fn read(body: &Body, status: &Body) -> Checked<NodeFields> {
        let (taints, cordoned) = field(&body.to_value(), "spec", |spec| {
            Ok((each(spec, "taints", Taint::read)?, field(spec, "unschedulable", flag)?))
        })?;
        let allocatable = allocatable(&status.to_value()).map_err(|invalid| invalid.under("status"))?;
        Ok(NodeFields { allocatable, taints, cordoned })
    }
}

fn allocatable(status: &Value) -> Checked<Resources> {
    let (capacity, allocatable) = (field(status, "capacity", amounts)?, field(status, "allocatable", amounts)?);
    let stated = if allocatable.is_empty() { capacity } else { allocatable };
    Ok([("pods", DEFAULT_MAX_PODS)].into_iter().chain(stated).collect())
}

impl Node {
    pub(crate) fn new(object: &Object, leased: bool, used: Resources) -> Node {
        // Only a mirror that is older than its store can fail to read a node. It then sees no room there.
        let fields = NodeFields::read(object.body(), object.status()).unwrap_or_default();
        let mut node = Node {
            uid: object.uid(),
            name: object.key().name.clone(),
            labels: object.labels().clone(),
            fields,
            fake: object.annotations().get(FAKE_ANNOTATION) == Some("true"),
            leased,
            used,
            free: Resources::default(),
        };
        node.balance();
        node
    }

    pub(crate) fn take(&mut self, requests: &Resources) {
        self.used.add(requests);
        self.free.subtract(requests);
    }

    pub(crate) fn release(&mut self, requests: &Resources) {
        self.used.subtract(requests);
        self.balance();
    }

    /// A node that shrank keeps its pods, so what is free cannot be found by adding back.
    fn balance(&mut self) {
        self.free.clone_from(&self.fields.allocatable);
        self.free.subtract(&self.used);
    }

    /// What a placement names.
    pub fn id(&self) -> Uid {
        self.uid
    }

    /// Its name.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Its labels.
    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// All that pods may take.
    pub fn allocatable(&self) -> &Resources {
        &self.fields.allocatable
    }

    /// The requests of its pods, but for those that are finished or stopping.
    pub fn used(&self) -> &Resources {
        &self.used
    }

    /// What is left for more pods.
    pub fn free(&self) -> &Resources {
        &self.free
    }

    /// Its taints.
    pub fn taints(&self) -> &[Taint] {
        &self.fields.taints
    }

    /// Whether it is closed to new pods.
    pub fn is_cordoned(&self) -> bool {
        self.fields.cordoned
    }

    /// Whether it is only a record, with no machine behind it.
    pub fn is_fake(&self) -> bool {
        self.fake
    }

    /// Whether it is fake, or its agent holds its lease.
    pub fn is_ready(&self) -> bool {
        self.fake || self.leased
    }
}
