//! One call of a controller for one object.

use std::collections::BTreeMap;
use std::mem::take;
use std::time::Duration;

use omega_cell::{
    Body, CellState, Children, Draft, Group, Name, Object, Operation, Owner, Refusal, StopReason, Timestamp, Uid,
};

use super::conditions::{Condition, with_reports};
use crate::Use;
use crate::samples::{Samples, end_of_period};

/// More work than this takes several passes, so that one large object does not hold up the others.
pub(super) const MAX_PASS_OPERATIONS: usize = 1000;
const MAX_PASS_BYTES: usize = 4 << 20;

/// For each stored time that lay in the future, the time of the first pass that asked about it.
pub(super) type FirstSeen = BTreeMap<Timestamp, Timestamp>;

/// What the runtime has learnt from an object's earlier passes.
pub(super) struct PassHistory {
    pub(super) max_operations: usize,
    /// How many creations the cell would allow, and its refusal of the next one.
    pub(super) refused_creation: Option<(usize, Refusal)>,
    pub(super) first_seen: FirstSeen,
}

/// Returns a group that commits only if the object's spec and status are still as they were read.
fn guarded(object: &Object) -> Group {
    Group::new().if_spec_unchanged(object).if_status_unchanged(object)
}

/// Returns a guarded group that writes only the object's status.
pub(super) fn status_write(object: &Object, status: Body) -> Group {
    guarded(object).set_status(object.uid(), status)
}

/// The cell at one revision, one object in it, and the group that the controller is building.
///
/// The group is bounded. Once it is full, the methods that add to it do nothing and return `false`; another pass
/// follows when it has been committed. What a pass asks for does not show in its cell.
///
/// ```
/// use std::time::Duration;
///
/// use omega_client::testing::{FirstFit, TestCell, pod};
/// use omega_client::{Body, Controller, Object, Pass};
///
/// /// Runs one pod for each `Trial`, for at most a minute, and notes how it ended.
/// struct Trials;
///
/// impl Controller for Trials {
///     fn name(&self) -> &str { "trials" }
///     fn handles(&self, object: &Object) -> bool { object.key().kind == "Trial" && object.status().is_empty() }
///     fn reconcile(&mut self, pass: &mut Pass) {
///         let deadline = pass.object().created().time() + Duration::from_secs(60);
///         let Some(child) = pass.children().all().find_map(|child| pass.cell().object(child)) else {
///             let mut child = pod("run");
///             child.must_be_counted = true;
///             return assert!(!pass.is_full() && pass.create_child(child));
///         };
///         if child.phase().is_finished() && pass.count(child.uid()) && pass.delete(child.uid()) {
///             pass.set_status(Body::from_json(r#"{"outcome": "finished"}"#).unwrap());
///         } else if pass.now() < deadline {
///             pass.wake_at(deadline);
///         } else if pass.count(child.uid()) && pass.force_delete(child.uid()) {
///             // It may have finished since it was read.
///             pass.rely_on_status(child);
///             pass.set_status(Body::from_json(r#"{"outcome": "late"}"#).unwrap());
///         }
///     }
/// }
///
/// let mut cell = TestCell::new();
/// cell.add_scheduler("service", FirstFit);
/// cell.add_controllers(vec![Box::new(Trials)]);
/// cell.add_node("n1").apply("{apiVersion: example.com/v1, kind: Trial, metadata: {name: t}}");
/// cell.advance(Duration::from_secs(60));
/// assert_eq!(cell.object("Trial", "t").status().to_value()["outcome"], "late");
/// ```
pub struct Pass<'a> {
    cell: &'a CellState,
    object: &'a Object,
    now: Timestamp,
    samples: &'a Samples,
    usage_period: Option<Duration>,
    history: PassHistory,
    /// The stored times in the future that this pass has asked [`Pass::happened_at`] about.
    asked: FirstSeen,
    operations: Vec<Operation>,
    creations: usize,
    guards: Group,
    bytes: usize,
    status: Option<Body>,
    wake_at: Option<Timestamp>,
}

impl<'a> Pass<'a> {
    pub(super) fn new(
        cell: &'a CellState,
        object: &'a Object,
        now: Timestamp,
        samples: &'a Samples,
        usage_period: Option<Duration>,
        history: PassHistory,
    ) -> Pass<'a> {
        Pass {
            cell,
            object,
            now,
            samples,
            usage_period,
            history,
            asked: FirstSeen::new(),
            operations: Vec::new(),
            creations: 0,
            guards: Group::new(),
            bytes: 0,
            status: None,
            wake_at: None,
        }
    }

    /// Returns what the next pass needs for [`Pass::happened_at`].
    pub(super) fn take_first_seen(&mut self) -> FirstSeen {
        let mut kept = take(&mut self.history.first_seen);
        kept.retain(|stored, _| *stored > self.now);
        kept.append(&mut self.asked);
        kept
    }

    pub(super) fn operation_count(&self) -> usize {
        self.operations.len()
    }

    /// Returns the guarded group, unless there is nothing to do, and the time of the next pass if one was requested.
    ///
    /// `condition` is what the runtime of `controller` reports on the object once the group is committed.
    pub(super) fn finish(self, controller: &str, condition: Option<&Condition>) -> (Option<Group>, Option<Timestamp>) {
        let object = self.object;
        // Any write of the status removes an object that was told to stop and that nothing keeps any more. The pass's
        // own deletion of the object would then be refused, so in that case the status is not written.
        let deletes_object = |it: &Operation| matches!(it, Operation::Delete { uid, .. } if *uid == object.uid());
        let status = self.status.unwrap_or_else(|| object.status().clone());
        let ends_deletion = object.stop().is_some()
            && !object.may_be_running()
            && status == *object.status()
            && self.operations.iter().any(deletes_object);
        let status = with_reports(status, object, controller, condition);
        if status == *object.status() && self.operations.is_empty() {
            return (None, self.wake_at);
        }
        // The status goes first, since an operation may remove the object itself.
        let mut group = if ends_deletion { guarded(object) } else { status_write(object, status) };
        group.expectations.extend(self.guards.expectations);
        (Some(self.operations.into_iter().fold(group, Group::then)), self.wake_at)
    }

    /// Returns the whole cell.
    pub fn cell(&self) -> &'a CellState {
        self.cell
    }

    /// Returns the object to reconcile.
    pub fn object(&self) -> &'a Object {
        self.object
    }

    /// Returns the objects that it owns.
    pub fn children(&self) -> &'a Children {
        self.cell.children(self.object.uid())
    }

    /// Returns the cell's time at the start of the pass.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Returns the time at which something happened, from a stamp or a status.
    ///
    /// A time that lies in the future, because a clock was ahead, counts as the time of the first pass that asked. So a
    /// wait that starts from such a time ends after its usual length.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use omega_client::testing::TestCell;
    /// use omega_client::{Controller, Object, Pass};
    ///
    /// /// Deletes pods that are a minute old.
    /// struct Expiry;
    ///
    /// impl Controller for Expiry {
    ///     fn name(&self) -> &str { "expiry" }
    ///     fn handles(&self, object: &Object) -> bool { object.is_pod() }
    ///     fn reconcile(&mut self, pass: &mut Pass) {
    ///         let due = pass.happened_at(pass.object().created().time()) + Duration::from_secs(60);
    ///         if pass.now() < due {
    ///             pass.wake_at(due);
    ///         } else {
    ///             pass.delete(pass.object().uid());
    ///         }
    ///     }
    /// }
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_controllers(vec![Box::new(Expiry)]);
    /// assert_eq!(cell.add_pod("a").advance(Duration::from_secs(59)).state().list("Pod").len(), 1);
    /// assert!(cell.advance(Duration::from_secs(1)).state().list("Pod").is_empty());
    /// ```
    pub fn happened_at(&mut self, stored: Timestamp) -> Timestamp {
        let time = self.history.first_seen.get(&stored).copied().unwrap_or(stored).min(self.now);
        if time != stored {
            self.asked.insert(stored, time);
        }
        time
    }

    /// Returns what a pod uses, if it has been measured lately. The controller needs a
    /// [`usage_period`](crate::Controller::usage_period), and gets another pass in the next period.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use omega_client::testing::TestCell;
    /// use omega_client::{Controller, Object, Pass, StopReason, Use};
    ///
    /// /// Evicts pods that use more than a core.
    /// struct Hogs;
    ///
    /// impl Controller for Hogs {
    ///     fn name(&self) -> &str { "hogs" }
    ///     fn handles(&self, object: &Object) -> bool { object.is_active() }
    ///     fn usage_period(&self) -> Option<Duration> { Some(Duration::from_secs(30)) }
    ///     fn reconcile(&mut self, pass: &mut Pass) {
    ///         if pass.usage(pass.object()).is_some_and(|used| used.cpu_millis > 1000) {
    ///             pass.evict(pass.object().uid(), StopReason::Drained);
    ///         }
    ///     }
    /// }
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_controllers(vec![Box::new(Hogs)]);
    /// assert!(cell.add_node("n1").add_pod("a node=n1").settle().pod("a").is_active());
    /// cell.set_usage("a", "main", Use::new(1500, 0));
    /// assert!(!cell.settle().pod("a").is_active());
    /// ```
    pub fn usage(&mut self, pod: &Object) -> Option<Use> {
        self.read_usage(pod, None)
    }

    /// Like [`Pass::usage`], for one of the pod's containers.
    pub fn container_usage(&mut self, pod: &Object, container: &str) -> Option<Use> {
        self.read_usage(pod, Some(container))
    }

    fn read_usage(&mut self, pod: &Object, container: Option<&str>) -> Option<Use> {
        if let Some(period) = self.usage_period.filter(|_| self.samples.may_cover(self.cell, pod)) {
            self.wake_at(end_of_period(self.now, period));
        }
        self.samples.get(self.cell, pod, container, self.now)
    }

    /// Whether the group is full.
    pub fn is_full(&self) -> bool {
        self.operations.len() >= self.history.max_operations || self.bytes >= MAX_PASS_BYTES
    }

    fn add(&mut self, operation: Operation) -> bool {
        let has_room = !self.is_full();
        if has_room {
            self.bytes += operation.bytes();
            self.creations += usize::from(matches!(operation, Operation::Create(_)));
            self.operations.push(operation);
        }
        has_room
    }

    /// Returns the refusal that the pass's next creation would meet, such as from a quota, if the runtime knows of one.
    ///
    /// A refused creation stops the whole pass. A controller that asks before each creation, and makes no more once
    /// it gets an answer, still gets the earlier ones and the rest of its pass. It should then say in its status what
    /// is wrong. The runtime learns the answer from the first refusal, and makes the pass again.
    ///
    /// ```
    /// use omega_client::testing::{TestCell, pod};
    /// use omega_client::{Controller, Object, Pass};
    ///
    /// /// Gives each `Pair` two pods, of which the second has a name that is not allowed.
    /// struct Pairs;
    ///
    /// impl Controller for Pairs {
    ///     fn name(&self) -> &str { "pairs" }
    ///     fn handles(&self, object: &Object) -> bool { object.key().kind == "Pair" }
    ///     fn reconcile(&mut self, pass: &mut Pass) {
    ///         for name in ["first", "Second!"] {
    ///             if pass.cell().get(&pod(name).key).is_none() && pass.next_creation_refusal().is_none() {
    ///                 pass.create_child(pod(name));
    ///             }
    ///         }
    ///     }
    /// }
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_controllers(vec![Box::new(Pairs)]);
    /// cell.apply("{apiVersion: example.com/v1, kind: Pair, metadata: {name: p}}").settle();
    /// assert_eq!(cell.state().list("Pod").len(), 1);
    /// ```
    pub fn next_creation_refusal(&self) -> Option<&Refusal> {
        let (allowed, refusal) = self.history.refused_creation.as_ref()?;
        (self.creations >= *allowed).then_some(refusal)
    }

    /// Creates an object that this one owns.
    pub fn create_child(&mut self, mut draft: Draft) -> bool {
        draft.owner = Some(Owner::from(self.object));
        self.create(draft)
    }

    /// Creates an object like [`Group::create`], for an object that is to outlive this one.
    ///
    /// ```
    /// use omega_client::testing::{TestCell, pod};
    /// use omega_client::{Body, Controller, Draft, Object, Pass, StopReason};
    ///
    /// /// Carries out each `Recall` once: the pod of its name is marked, evicted and replaced.
    /// struct Recalls;
    ///
    /// impl Controller for Recalls {
    ///     fn name(&self) -> &str { "recalls" }
    ///     fn handles(&self, object: &Object) -> bool { object.key().kind == "Recall" }
    ///     fn reconcile(&mut self, pass: &mut Pass) {
    ///         let Some(old) = pass.cell().get(&pod(pass.object().name()).key).filter(|it| it.is_active()) else { return };
    ///         let mut marked = Draft::from(old);
    ///         marked.labels = marked.labels.with("recalled", "true");
    ///         pass.update(old, marked);
    ///         pass.set_status_of(old, Body::from_json(r#"{"reason": "Recalled"}"#).unwrap());
    ///         pass.evict(old.uid(), StopReason::Drained);
    ///         pass.create(pod("new"));
    ///     }
    /// }
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_controllers(vec![Box::new(Recalls)]);
    /// cell.add_node("n1").add_pod("a node=n1").apply("{apiVersion: example.com/v1, kind: Recall, metadata: {name: a}}");
    /// assert!(cell.settle().pod("a").stop().is_some() && cell.pod("new").owner().is_none());
    /// ```
    pub fn create(&mut self, draft: Draft) -> bool {
        self.add(Operation::Create(Box::new(draft)))
    }

    /// Updates another object, like [`Group::update`]. The pass commits only if the spec of `other` is still as it was
    /// read.
    pub fn update(&mut self, other: &Object, draft: Draft) -> bool {
        let is_added = self.add(Operation::Update { uid: other.uid(), draft: Box::new(draft) });
        if is_added {
            self.guards = take(&mut self.guards).if_spec_unchanged(other);
        }
        is_added
    }

    /// Sets another object's status, like [`Group::set_status`]. The pass commits only if the status of `other` is
    /// still as it was read.
    pub fn set_status_of(&mut self, other: &'a Object, status: impl Into<Body>) -> bool {
        let is_added = self.add(Operation::SetStatus { uid: other.uid(), status: status.into() });
        if is_added {
            self.rely_on_status(other);
        }
        is_added
    }

    /// Evicts a pod, like [`Group::evict`].
    pub fn evict(&mut self, pod: Uid, reason: StopReason) -> bool {
        self.add(Operation::Evict { pod, reason, beneficiary: None })
    }

    /// Keeps the room of a placed pod for the pod that will replace it, like [`Group::hold_for_successor`]. The pod
    /// must have failed, or this pass must have evicted or deleted it. It does nothing if the pod's node is gone, or if
    /// the room is held already.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    /// use omega_client::{Controller, Object, Pass};
    ///
    /// struct Restarter;
    ///
    /// impl Controller for Restarter {
    ///     fn name(&self) -> &str {
    ///         "restarter"
    ///     }
    ///
    ///     fn handles(&self, object: &Object) -> bool {
    ///         object.is_active() && object.labels().get("outdated").is_some()
    ///     }
    ///
    ///     fn reconcile(&mut self, pass: &mut Pass) {
    ///         let pod = pass.object();
    ///         pass.delete(pod.uid());
    ///         pass.hold_for_successor(pod);
    ///     }
    /// }
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_controllers(vec![Box::new(Restarter)]);
    /// cell.add_node("n1").add_pod("a @outdated=yes node=n1").settle();
    /// assert_eq!(cell.state().list("SuccessorHold").len(), 1);
    /// ```
    pub fn hold_for_successor(&mut self, pod: &Object) {
        let node = pod.placement().map(|placement| placement.node).filter(|node| self.cell().node(*node).is_some());
        if let Some(node) = node.filter(|_| self.cell().successor_hold_of(pod).is_none()) {
            // This is added even to a full pass, since the room would be lost if the pod went without it.
            self.operations.push(Operation::HoldForSuccessor { pod: pod.uid(), node });
        }
    }

    /// Deletes an object, like [`Group::delete`].
    pub fn delete(&mut self, uid: Uid) -> bool {
        self.waits_for_finalizers(uid) || self.add(Operation::Delete { uid, grace: None, force: false })
    }

    /// Whether the object has been deleted and has finalizers, so that deleting it again would change nothing.
    fn waits_for_finalizers(&self, uid: Uid) -> bool {
        self.cell.object(uid).is_some_and(|object| object.stop().is_some() && !object.finalizers().is_empty())
    }

    /// Gives the object this finalizer, so that it stays after its deletion until [`Pass::remove_finalizer`].
    ///
    /// It does nothing if the object has the finalizer, or has already been deleted. Even a full pass takes a change
    /// of the finalizers.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    /// use omega_client::{Controller, Object, Pass};
    ///
    /// struct Buckets;
    ///
    /// impl Controller for Buckets {
    ///     fn name(&self) -> &str { "buckets" }
    ///     fn handles(&self, object: &Object) -> bool { object.key().kind == "Bucket" }
    ///     fn reconcile(&mut self, pass: &mut Pass) {
    ///         if pass.object().stop().is_none() {
    ///             pass.add_finalizer("example.com/empty");
    ///         } else {
    ///             pass.remove_finalizer("example.com/empty");
    ///         }
    ///     }
    /// }
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_controllers(vec![Box::new(Buckets)]);
    /// cell.apply("{apiVersion: example.com/v1, kind: Bucket, metadata: {name: b}}").settle();
    /// assert!(cell.delete("Bucket", "b").object("Bucket", "b").stop().is_some());
    /// assert!(cell.settle().state().list("Bucket").is_empty());
    /// ```
    pub fn add_finalizer(&mut self, finalizer: &str) {
        if self.object.stop().is_none() && !self.object.finalizers().contains(&finalizer.into()) {
            let finalizers = self.planned_finalizers();
            finalizers.retain(|name| *name != finalizer);
            finalizers.push(finalizer.into());
        }
    }

    /// Takes this finalizer off the object, if it has it. A deleted object goes with its last finalizer.
    pub fn remove_finalizer(&mut self, finalizer: &str) {
        if self.object.finalizers().contains(&finalizer.into()) {
            self.planned_finalizers().retain(|name| *name != finalizer);
        }
    }

    /// Returns the finalizers that this pass's update of the object writes, and plans that update if there is none.
    fn planned_finalizers(&mut self) -> &mut Vec<Name> {
        let object = self.object;
        let updates_object = |it: &Operation| matches!(it, Operation::Update { uid, .. } if *uid == object.uid());
        let index = self.operations.iter().rposition(updates_object).unwrap_or_else(|| {
            self.operations.push(Operation::Update { uid: object.uid(), draft: Box::new(Draft::from(object)) });
            self.operations.len() - 1
        });
        let Operation::Update { draft, .. } = &mut self.operations[index] else { unreachable!("it is an update") };
        draft.finalizers.get_or_insert_with(|| object.finalizers().to_vec())
    }

    /// Deletes an object without waiting for its node, like [`Group::force_delete`].
    pub fn force_delete(&mut self, uid: Uid) -> bool {
        if self.waits_for_finalizers(uid) && !self.cell.object(uid).is_some_and(Object::may_be_running) {
            return true;
        }
        Group::new().force_delete(uid).operations.into_iter().all(|operation| self.add(operation))
    }

    /// Records that a pod has been counted, like [`Group::count`]. Add the pod to a tally in the status only if this
    /// returns `true`.
    pub fn count(&mut self, pod: Uid) -> bool {
        self.add(Operation::Count { pod })
    }

    /// Lets the pass commit only if the status of `other` is still as it was read.
    pub fn rely_on_status(&mut self, other: &'a Object) {
        self.guards = take(&mut self.guards).if_status_unchanged(other);
    }

    /// Sets the object's status. It is not written if it is the same and the pass does nothing else.
    pub fn set_status(&mut self, status: impl Into<Body>) {
        self.status = Some(status.into());
    }

    /// Asks for another pass at this time, even if nothing changes. The request lasts until the next pass.
    pub fn wake_at(&mut self, time: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }
}
