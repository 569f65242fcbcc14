//! A node as the rules see it: its parsed fields, and the room that its pods take.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::devices::{Devices, check_offered};
use crate::fields::{Checked, field, flag};
use crate::loans::{Loans, Pair, pair, with_pair};
use crate::resources::amounts;
use crate::taint::read_bounded_list;
use crate::{Body, Class, HostPort, Key, Labels, Name, Object, Resources, Taint, Template, Uid, Window, kind};

/// A node with `"true"` under this annotation is fake: ready at once, and simulated by the controllers.
pub const FAKE_ANNOTATION: &str = "omega/fake";
/// On a pod: how long it runs on a fake node before it succeeds, such as `30s` or `1h 5m`.
pub const FAKE_DURATION_ANNOTATION: &str = "omega/fake-duration";
/// The pod limit of a node that states none, which is the kubelet's default.
const DEFAULT_MAX_PODS: u64 = 110;
const LEASE_PREFIX: &str = "node.";

/// Returns the lease that a node's agent holds. A real node is ready exactly while this exists.
///
/// ```
/// use omega_cell::{kind, node_lease};
///
/// assert_eq!(node_lease("n1").kind, kind::LEASE);
/// assert_ne!(node_lease("n1"), node_lease("n2"));
/// ```
pub fn node_lease(node: &str) -> Key {
    Key::new(kind::LEASE, "", format!("{LEASE_PREFIX}{node}"))
}

/// Returns the node whose lease this is.
pub(crate) fn leased_node(lease: &Key) -> Option<&str> {
    lease.name.strip_prefix(LEASE_PREFIX).filter(|_| lease.kind == kind::LEASE)
}

/// Returns the node that a node object or a node's lease stands for.
pub fn node_named_by(key: &Key) -> Option<&str> {
    if key.kind == kind::NODE { Some(&key.name) } else { leased_node(key) }
}

/// A node, with the room that its pods take.
///
/// ```
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1 cpu=4 nvidia.com/gpu=2 @disk=ssd").add_pod("a cpu=1 nvidia.com/gpu=250m node=n1");
/// let n1 = cell.state().node_named("n1").unwrap();
/// assert_eq!((n1.id(), n1.name().as_str()), (cell.object("Node", "n1").uid(), "n1"));
/// assert_eq!((n1.allocatable().cpu, n1.used().cpu, n1.free().cpu), (4000, 1000, 3000));
/// assert_eq!(n1.free_devices("nvidia.com/gpu").collect::<Vec<_>>(), [750, 1000]);
/// assert_eq!((n1.labels().get("disk"), n1.taints().len(), n1.holders().len()), (Some("ssd"), 0, 0));
/// assert_eq!((n1.reclaimed().cpu, n1.borrowed().cpu, n1.lendable().cpu), (0, 0, 3000));
/// assert!(n1.is_ready() && n1.is_fake() && !n1.is_cordoned());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    uid: Uid,
    name: Name,
    labels: Labels,
    fields: NodeFields,
    fake: bool,
    maintenance: Option<Window>,
    pub(crate) leased: bool,
    used: Resources,
    free: Resources,
    pub(crate) devices: Devices,
    /// The host ports in use, by pod. Like the holds they are sorted, so that equal nodes are equal values.
    ports: Vec<(Uid, HostPort)>,
    pub(crate) holds: Vec<(Uid, Arc<Class>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeFields {
    allocatable: Resources,
    taints: Vec<Taint>,
    cordoned: bool,
    /// What the node lends. It includes the node's pods, once those are counted.
    loans: Option<Box<Loans>>,
}

impl NodeFields {
    pub(crate) fn read(body: &Body, status: &Body) -> Checked<NodeFields> {
        let (taints, cordoned) = field(&body.to_value(), "spec", |spec| {
            Ok((read_bounded_list(spec, "taints", Taint::read)?, field(spec, "unschedulable", flag)?))
        })?;
        let status = status.to_value();
        let allocatable = allocatable(&status).map_err(|invalid| invalid.under("status"))?;
        let loans = field(&status, "lending", Loans::read).map_err(|invalid| invalid.under("status"))?;
        Ok(NodeFields { allocatable, taints, cordoned, loans: loans.unless_empty() })
    }
}

fn allocatable(status: &Value) -> Checked<Resources> {
    let (capacity, allocatable) = (field(status, "capacity", amounts)?, field(status, "allocatable", amounts)?);
    let (name, stated) = if allocatable.is_empty() { ("capacity", capacity) } else { ("allocatable", allocatable) };
    stated.iter().try_for_each(|(resource, amount)| check_offered(resource, *amount).map_err(|it| it.under(name)))?;
    Ok([("pods", DEFAULT_MAX_PODS)].into_iter().chain(stated).collect())
}

/// Replaces one pod's entries in a list that is in order of uid.
fn set_entries<T>(list: &mut Vec<(Uid, T)>, pod: Uid, entries: impl IntoIterator<Item = T>) {
    let own = list.partition_point(|(other, _)| *other < pod)..list.partition_point(|(other, _)| *other <= pod);
    list.splice(own, entries.into_iter().map(|entry| (pod, entry)));
}

impl Node {
    /// Parses a node, without counting any of its pods.
    pub(crate) fn new(object: &Object, leased: bool) -> Node {
        // Only a mirror that is older than its store can fail to read a node. It then sees no room there.
        let fields = NodeFields::read(object.body(), object.status()).unwrap_or_default();
        Node {
            uid: object.uid(),
            name: object.key().name.clone(),
            labels: object.labels().clone(),
            fake: object.annotations().get(FAKE_ANNOTATION) == Some("true"),
            // Version 1 of the rules stored the annotation unchecked.
            maintenance: Window::of(object.annotations()).unwrap_or_default(),
            leased,
            used: Resources::default(),
            free: fields.allocatable.clone(),
            devices: Devices::unused(&fields.allocatable),
            ports: Vec::new(),
            holds: Vec::new(),
            fields,
        }
    }

    /// Adds a pod that is placed here or holds room here, or removes it.
    pub(crate) fn count(&mut self, pod: &Object, class: &Arc<Class>, is_there: bool) {
        let (uid, template) = (pod.uid(), class.template());
        let Some(placement) = pod.placement() else {
            set_entries(&mut self.holds, uid, is_there.then(|| class.clone()));
            return;
        };
        if !pod.is_active() {
            return;
        }
        if pod.key().is_hidden() {
            // A stand-in takes a slot for each of the pods that it stands for.
            self.count_room(&Resources::from_iter([("pods", crate::visibility::pods_behind(pod) - 1)]), is_there);
        }
        if class.borrows() {
            self.count_room(&with_pair(template.requests().clone(), [0; 2]), is_there);
        } else {
            self.count_room(template.requests(), is_there);
        }
        if class.borrows() || self.has_loans() {
            let mut loans = self.loans();
            loans.count(pod, class.borrows(), is_there);
            self.fields.loans = loans.unless_empty();
        }
        if let Some(gpu) = template.gpu() {
            self.devices.adjust(
                gpu,
                &placement.devices,
                if is_there { u64::saturating_add } else { u64::saturating_sub },
            );
        }
        if !template.host_ports().is_empty() {
            set_entries(&mut self.ports, uid, template.host_ports().iter().filter(|_| is_there).cloned());
        }
    }

    pub(crate) fn count_room(&mut self, room: &Resources, is_taken: bool) {
        if is_taken {
            self.used.add(room);
            self.free.subtract(room);
        } else {
            self.used.subtract(room);
            // A node that shrank keeps its pods, so what is free cannot be found by adding back.
            self.free.clone_from(&self.fields.allocatable);
            self.free.subtract(&self.used);
        }
    }

    #[inline]
    pub(crate) fn has_loans(&self) -> bool {
        self.fields.loans.is_some()
    }

    pub(crate) fn loans(&self) -> Loans {
        self.fields.loans.as_deref().copied().unwrap_or_default()
    }

    /// Returns the CPU and memory that are left beside reservations and borrowers.
    pub(crate) fn spare(&self) -> Pair {
        self.fields.loans.as_ref().map_or(pair(&self.free), |loans| loans.spare(self.allocatable(), &self.used))
    }

    /// Returns the comparisons that judging such a pod here can take, beyond the fixed ones.
    pub(crate) fn lookups_for(&self, template: &Template) -> usize {
        self.holds.len() * template.requests().iter().count()
            + self.ports.len() * template.host_ports().len()
            + self.fields.taints.len() * template.nodes.tolerations.len()
            + template.gpu().map_or(0, |gpu| self.devices.free(&gpu.resource).len())
    }

    pub(crate) fn user_of(&self, port: &HostPort) -> Option<Uid> {
        self.ports.iter().find(|(_, taken)| taken.collides_with(port)).map(|(pod, _)| *pod)
    }

    /// Returns the node's uid, which is what a placement names.
    pub fn id(&self) -> Uid {
        self.uid
    }

    /// Returns its name.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Returns its labels.
    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// Returns all that pods may take.
    pub fn allocatable(&self) -> &Resources {
        &self.fields.allocatable
    }

    /// Returns the requests of its pods, but for those that are finished or stopping, and for what is
    /// [borrowed](Node::borrowed).
    pub fn used(&self) -> &Resources {
        &self.used
    }

    /// Returns what is left for more pods, going by requests.
    pub fn free(&self) -> &Resources {
        &self.free
    }

    /// Returns the CPU and memory that its pods have asked for and are known not to need now.
    pub fn reclaimed(&self) -> Resources {
        with_pair(Resources::default(), self.loans().reclaimed())
    }

    /// Returns the CPU and memory that its [borrowers](Object::borrows) ask for.
    pub fn borrowed(&self) -> Resources {
        with_pair(Resources::default(), self.loans().borrowed)
    }

    /// Returns what is left for more borrowers: what is free or reclaimed, and not borrowed.
    pub fn lendable(&self) -> Resources {
        with_pair(self.free.clone(), self.spare())
    }

    /// Returns how long its pods keep their whole requests, if it has been asked to report what they reserve.
    #[doc(hidden)]
    pub fn lends_after(&self) -> Option<Duration> {
        self.loans().delay()
    }

    /// Returns the thousandths that are free on each device of a `*/gpu` resource.
    pub fn free_devices(&self, resource: &str) -> impl ExactSizeIterator<Item = u64> + Clone + use<'_> {
        self.devices.free(resource)
    }

    /// Returns the waiting pods that hold room here.
    pub fn holders(&self) -> impl ExactSizeIterator<Item = Uid> {
        self.holds.iter().map(|(pod, _)| *pod)
    }

    /// Returns its taints.
    pub fn taints(&self) -> &[Taint] {
        &self.fields.taints
    }

    /// Whether it is closed to new pods.
    pub fn is_cordoned(&self) -> bool {
        self.fields.cordoned
    }

    /// Returns its maintenance window.
    pub fn maintenance(&self) -> Option<Window> {
        self.maintenance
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
