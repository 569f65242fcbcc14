//! The envelope that every object has.

use std::mem::replace;
use std::sync::{Arc, LazyLock};

use crate::cleanup::cleanup_bytes;
use crate::draft::size;
use crate::limits::MAX_PREEMPTION_GRACE;
use crate::pod::PodStatus;
use crate::{
    Admission, Author, Body, Change, Cleanup, Hold, Key, Labels, Marks, Name, OtherOwner, Phase, Priority,
    ResourceVersion, Resources, Stamp, Stop, Template, Uid, kind,
};

/// The object that made another and manages it. Kubernetes calls this the controller reference.
///
/// ```
/// use omega_client::testing::{TestCell, pod};
/// use omega_client::{Group, Owner};
///
/// let mut cell = TestCell::new();
/// let mut child = pod("child");
/// child.owner = Some(Owner::new(cell.add_pod("parent").pod("parent").uid(), "Pod", "parent"));
/// cell.commit(Group::new().create(child)).unwrap();
/// assert_eq!(cell.pod("child").owner().unwrap().name, "parent");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Owner {
    /// Its uid.
    pub uid: Uid,
    /// Its kind.
    pub kind: Name,
    /// Its name.
    pub name: Name,
}

impl Owner {
    /// Returns the owner with this uid, kind and name.
    pub fn new(uid: Uid, kind: impl Into<Name>, name: impl Into<Name>) -> Owner {
        Owner { uid, kind: kind.into(), name: name.into() }
    }
}

impl From<&Object> for Owner {
    fn from(object: &Object) -> Owner {
        Owner::new(object.uid(), &object.key().kind, object.name())
    }
}

/// Where a pod was put, and by which transaction.
///
/// ```
/// use omega_client::Role;
/// use omega_client::testing::TestCell;
///
/// let a = TestCell::new().add_node("n1").add_pod("a node=n1").pod("a");
/// let placement = a.placement().unwrap();
/// assert_eq!((placement.node_name.as_str(), placement.stamp.author().role), ("n1", Role::Admin));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// The node's uid.
    pub node: Uid,
    /// The node's name, which outlives the node.
    pub node_name: Name,
    /// The node's GPUs that the pod has, counted from zero.
    pub devices: Box<[u16]>,
    /// The quota that the pod took, if it came through a queue.
    pub admission: Option<Arc<Admission>>,
    /// The transaction that placed the pod.
    pub stamp: Stamp,
    /// The number of the change that placed the pod. It is zero if the cell did not number changes yet.
    pub modified: ResourceVersion,
}

impl Placement {
    #[doc(hidden)]
    pub fn new(node: Uid, node_name: Name, devices: Box<[u16]>, stamp: Stamp) -> Placement {
        Placement { node, node_name, devices, admission: None, stamp, modified: ResourceVersion(0) }
    }
}

/// The part of an object that its user writes.
///
/// Version 1 of the rules keeps neither `generation` nor `modified`. They are zero in what it wrote, and the revision of
/// `stamp` stands in for them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub labels: Labels,
    pub annotations: Labels,
    pub owner: Option<Arc<Owner>>,
    pub cleanup: Option<Arc<Cleanup>>,
    pub body: Body,
    pub stamp: Stamp,
    pub generation: u64,
    pub modified: ResourceVersion,
}

impl Spec {
    /// Returns a spec that has nothing but a body.
    pub fn new(body: Body, stamp: Stamp) -> Spec {
        Spec {
            labels: Labels::default(),
            annotations: Labels::default(),
            owner: None,
            cleanup: None,
            body,
            stamp,
            generation: 0,
            modified: ResourceVersion(0),
        }
    }

    pub fn finalizers(&self) -> &[Name] {
        self.cleanup.as_ref().map_or(&[], |cleanup| &cleanup.finalizers)
    }

    pub fn other_owners(&self) -> &[OtherOwner] {
        self.cleanup.as_ref().map_or(&[], |cleanup| &cleanup.other_owners)
    }

    /// Returns the number of the change that wrote the spec.
    pub fn version(&self) -> ResourceVersion {
        self.modified.max(ResourceVersion(self.stamp.revision().0))
    }
}

/// The part of an object that its controller or agent writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub body: Body,
    pub stamp: Stamp,
    /// This is zero in the status that an object was created with.
    pub modified: ResourceVersion,
}

impl Status {
    pub fn new(body: Body, stamp: Stamp) -> Status {
        Status { body, stamp, modified: ResourceVersion(0) }
    }
}

/// An object taken apart, for the crates that encode it. Each part is versioned, changed and stored by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectParts {
    pub key: Key,
    pub uid: Uid,
    pub created: Stamp,
    /// For an object that a controller made: the transaction that created the first of its chain of owners.
    pub submitted: Option<Stamp>,
    pub target: Option<Name>,
    pub priority: Priority,
    pub spec: Spec,
    pub status: Status,
    pub placement: Option<Placement>,
    pub marks: Marks,
}

impl ObjectParts {
    /// Returns an object that has nothing but a spec.
    pub fn new(key: Key, uid: Uid, created: Stamp, spec: Spec) -> ObjectParts {
        ObjectParts {
            key,
            uid,
            submitted: None,
            target: None,
            priority: Priority::default(),
            spec,
            status: Status::new(Body::default(), created.clone()),
            created,
            placement: None,
            marks: Marks::default(),
        }
    }

    /// Writes one part, and returns the change that writes the old one back.
    pub fn write(&mut self, change: Change) -> Change {
        match change {
            Change::Spec(uid, spec) => Change::Spec(uid, replace(&mut self.spec, spec)),
            Change::Status(uid, status) => Change::Status(uid, replace(&mut self.status, status)),
            Change::Placement(uid, placement) => Change::Placement(uid, replace(&mut self.placement, placement)),
            Change::Marks(uid, marks) => Change::Marks(uid, replace(&mut self.marks, marks)),
            Change::Create(_) | Change::Remove(_) => unreachable!("a whole object is not a part"),
        }
    }
}

/// A pod, a node, or an object of any other kind, at one revision. It is cheap to clone.
///
/// ```
/// use omega_client::testing::TestCell;
/// use omega_client::{Phase, Uid};
///
/// let mut cell = TestCell::new();
/// let web = cell.add_node("n1 cpu=4").add_pod("web cpu=1 @app=shop node=n1").object("Pod", "web");
///
/// // What every object has.
/// assert_eq!((web.key().to_string(), web.name().as_str()), ("pod/web".into(), "web"));
/// assert_eq!((web.labels().get("app"), web.annotations().get("app"), web.owner()), (Some("shop"), None, None));
/// assert!(web.uid() > Uid(0) && web.body().to_value()["apiVersion"] == "v1" && web.status().is_empty());
/// assert!(web.spec_stamp() == web.created() && web.status_stamp() == web.created());
/// assert_eq!((web.generation(), web.submitter()), (1, web.created().author()));
/// assert!(web.finalizers().is_empty() && web.owners().next().is_none());
///
/// // What a pod has too.
/// assert!(web.is_pod() && web.is_active() && web.may_be_running() && web.placement().is_some());
/// assert!(!web.is_waiting() && !web.is_ready() && !web.is_uncounted());
/// assert_eq!((web.template().scheduler(), web.requests().cpu, web.priority().value), ("service", 1000, 0));
/// assert_eq!((web.phase(), web.target(), web.stop()), (Phase::Pending, None, None));
/// assert_eq!((web.hold(), web.held_node()), (None, None));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object(Arc<ObjectParts>);

/// The status of a Namespace that has been deleted.
pub(crate) const EMPTYING: &str = r#"{"phase":"Terminating"}"#;

/// The template of an object that is no readable pod. It asks for nothing and belongs to no scheduler.
static NO_TEMPLATE: LazyLock<Template> = LazyLock::new(Template::default);

impl Object {
    #[doc(hidden)]
    pub fn from_parts(parts: ObjectParts) -> Object {
        Object(Arc::new(parts))
    }

    #[doc(hidden)]
    pub fn parts(&self) -> &ObjectParts {
        &self.0
    }

    /// Returns the parts that differ from those of an object that was created with no status.
    #[doc(hidden)]
    pub fn later_parts(&self) -> impl Iterator<Item = Change> {
        let ObjectParts { uid, created, status, placement, marks, .. } = self.parts();
        let has_status = !status.body.is_empty() || status.stamp != *created || status.modified.0 > 0;
        let status = has_status.then(|| Change::Status(*uid, status.clone()));
        let placement = placement.is_some().then(|| Change::Placement(*uid, placement.clone()));
        let marks = (*marks != Marks::default()).then(|| Change::Marks(*uid, marks.clone()));
        [status, placement, marks].into_iter().flatten()
    }

    /// Returns the size that counts against the limit on an object's size.
    #[doc(hidden)]
    pub fn bytes(&self) -> usize {
        size(self.labels(), self.annotations(), self.body(), self.status())
            + cleanup_bytes(self.finalizers(), self.other_owners())
    }

    /// Returns the parts for editing. It copies the object first if a reader still holds it.
    #[doc(hidden)]
    pub fn parts_mut(&mut self) -> &mut ObjectParts {
        Arc::make_mut(&mut self.0)
    }

    /// Returns its kind, namespace and name.
    pub fn key(&self) -> &Key {
        &self.0.key
    }

    /// Returns its name.
    pub fn name(&self) -> &Name {
        &self.0.key.name
    }

    /// Returns its uid.
    pub fn uid(&self) -> Uid {
        self.0.uid
    }

    /// Returns its labels.
    pub fn labels(&self) -> &Labels {
        &self.0.spec.labels
    }

    /// Returns its annotations.
    pub fn annotations(&self) -> &Labels {
        &self.0.spec.annotations
    }

    /// Returns the object that manages it.
    pub fn owner(&self) -> Option<&Owner> {
        self.0.spec.owner.as_deref()
    }

    /// Returns its owners besides [`Object::owner`].
    pub fn other_owners(&self) -> &[OtherOwner] {
        self.0.spec.other_owners()
    }

    /// Returns all of its owners, the one that manages it first.
    pub fn owners(&self) -> impl Iterator<Item = &Owner> {
        self.owner().into_iter().chain(self.other_owners().iter().map(|other| &other.owner))
    }

    /// Returns its finalizers. A deleted object stays, with [`Object::stop`] set, until it has none.
    pub fn finalizers(&self) -> &[Name] {
        self.0.spec.finalizers()
    }

    /// Returns its `metadata.generation`, which rises by one with each change of its body.
    pub fn generation(&self) -> u64 {
        match self.0.spec.generation {
            // Version 1 of the rules did not count generations, and left 0.
            0 => self.spec_stamp().revision().0,
            counted => counted,
        }
    }

    /// Returns the number of its last change of any sort: its `metadata.resourceVersion`.
    pub fn modified(&self) -> ResourceVersion {
        let ObjectParts { spec, status, placement, marks, .. } = self.parts();
        let numbers = [spec.modified, status.modified, marks.modified].into_iter();
        let numbers = numbers.chain(placement.iter().map(|placement| placement.modified));
        // A change from before the cell numbered its changes counts with its revision, which is lower than every later
        // number.
        let stamps = [&spec.stamp, &status.stamp].into_iter().chain(placement.iter().map(|it| &it.stamp));
        let stamps = stamps.chain(marks.stop.iter().map(|it| &it.stamp)).chain(marks.hold.iter().map(|it| &it.stamp));
        numbers.chain(stamps.map(|stamp| ResourceVersion(stamp.revision().0))).max().unwrap_or_default()
    }

    /// Returns who created it or, if a controller did, who created the workload that it belongs to.
    pub fn submitter(&self) -> &Author {
        self.submission().author()
    }

    pub(crate) fn submission(&self) -> &Stamp {
        self.0.submitted.as_ref().unwrap_or(&self.0.created)
    }

    /// Returns every field of its manifest but `kind`, `metadata` and `status`: usually `apiVersion` and `spec`.
    pub fn body(&self) -> &Body {
        &self.0.spec.body
    }

    /// Returns the `status` field of its manifest.
    pub fn status(&self) -> &Body {
        &self.0.status.body
    }

    /// Returns the transaction that created it.
    pub fn created(&self) -> &Stamp {
        &self.0.created
    }

    /// Returns the transaction that last wrote its body, labels, annotations or owner.
    pub fn spec_stamp(&self) -> &Stamp {
        &self.0.spec.stamp
    }

    /// Returns the transaction that last wrote its status.
    pub fn status_stamp(&self) -> &Stamp {
        &self.0.status.stamp
    }

    /// Whether it is a Namespace that has been deleted, and stays until its objects have gone.
    ///
    /// ```
    /// let mut cell = omega_client::testing::TestCell::new();
    /// let shop = cell.apply("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}").object("Namespace", "shop").uid();
    /// cell.commit(omega_client::Group::new().delete(shop)).unwrap();
    /// assert!(cell.object("Namespace", "shop").is_being_emptied());
    /// ```
    pub fn is_being_emptied(&self) -> bool {
        self.0.key.kind == kind::NAMESPACE && self.status().json() == EMPTYING
    }

    /// Whether it is a pod. The methods below are about pods, and have neutral answers for other kinds.
    pub fn is_pod(&self) -> bool {
        self.0.key.kind == kind::POD
    }

    /// Returns the pod's parsed spec.
    pub fn template(&self) -> &Template {
        // Only a mirror that is older than its store can fail to read a pod.
        self.is_pod().then(|| self.body().as_template().ok()).flatten().map_or(&NO_TEMPLATE, |template| template)
    }

    /// Returns the room that the pod takes.
    pub fn requests(&self) -> &Resources {
        self.template().requests()
    }

    /// Returns the only node that the pod may be placed on.
    pub fn target(&self) -> Option<&Name> {
        self.0.target.as_ref()
    }

    /// Returns the pod's priority.
    pub fn priority(&self) -> Priority {
        self.0.priority
    }

    /// Whether the pod has the label `omega/borrow: "true"`. It may then be placed in room that other pods have asked
    /// for and do not use, and is evicted when they need it back.
    pub fn borrows(&self) -> bool {
        crate::loans::borrows(self.labels())
    }

    /// Returns the pod's latest hold, which may have ended.
    pub fn hold(&self) -> Option<&Hold> {
        self.0.marks.hold.as_deref()
    }

    /// Returns the node on which the pod holds room now.
    pub fn held_node(&self) -> Option<Uid> {
        self.hold()?.node.filter(|_| self.is_waiting())
    }

    /// Returns where the pod was put.
    pub fn placement(&self) -> Option<&Placement> {
        self.0.placement.as_ref()
    }

    /// Returns the order to stop the pod, once it has been given. An object of another kind has one if it has been
    /// deleted and something keeps it, such as a finalizer.
    pub fn stop(&self) -> Option<&Stop> {
        self.0.marks.stop.as_deref()
    }

    /// Whether the pod's owner has yet to count it. Until then it is not removed.
    pub fn is_uncounted(&self) -> bool {
        self.0.marks.uncounted
    }

    fn pod_status(&self) -> PodStatus {
        if self.is_pod() { self.status().as_pod_status().unwrap_or_default() } else { PodStatus::default() }
    }

    /// Returns where the pod is in its life.
    pub fn phase(&self) -> Phase {
        self.pod_status().phase
    }

    /// Whether the pod runs and reports the condition `Ready`.
    pub fn is_ready(&self) -> bool {
        self.pod_status().ready
    }

    /// Whether it is a pod that needs a node.
    pub fn is_waiting(&self) -> bool {
        self.placement().is_none() && self.is_active()
    }

    /// Whether it is a pod that is neither finished nor told to stop. Once placed, such a pod takes room.
    pub fn is_active(&self) -> bool {
        self.is_pod() && self.stop().is_none() && !self.phase().is_finished()
    }

    /// Whether it is a stopping pod with a longer grace period than a preempted one gets. It still uses its quota,
    /// since otherwise a team could keep any number of them running.
    #[doc(hidden)]
    pub fn is_lingering(&self) -> bool {
        self.stop().is_some_and(|stop| stop.grace > MAX_PREEMPTION_GRACE) && self.may_be_running()
    }

    /// Whether it is a pod whose processes may exist: placed, and not yet known or forced to have ended.
    pub fn may_be_running(&self) -> bool {
        self.placement().is_some() && !self.phase().is_finished() && !self.stop().is_some_and(|stop| stop.forced)
    }
}
