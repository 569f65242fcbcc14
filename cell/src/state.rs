//! The cell's objects, and the one writer that keeps the indexes in step with them.
//!
//! Invariant: [`CellState::change`] is the only writer, and it returns the change that undoes it.

use std::sync::Arc;

use foldhash::HashMap;

use crate::class::{Classes, HoldClaim};
use crate::effort::{BYTES_PARSED, COUNTING, Effort, NODES_MOVED};
use crate::index::{Ledger, Setting, Settings, TermId};
use crate::node::leased_node;
use crate::quota::Quota;
use crate::space::size_of;
use crate::{
    Change, Class, Digest, Key, Name, Node, Object, ResourceVersion, Resources, Revision, Selector, Timestamp, Uid,
    kind, node_lease,
};

/// What the store keeps beside the objects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub revision: Revision,
    /// The time of that revision. It goes back only when the store steps the cell's clock.
    pub time: Timestamp,
    pub last_uid: Uid,
    /// The last revision that changed an object.
    pub last_change: Revision,
    /// The number of the last change. It is zero for as long as the cell has numbered none.
    pub last_modified: ResourceVersion,
}

/// A change names an object that this copy lacks, or creates one that it has: the copy has missed something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a change to object {0} does not fit this copy of the cell")]
pub struct UnknownObject(pub Uid);

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) object: Object,
    pub(crate) class: Option<Arc<Class>>,
}

/// A whole cell at one revision.
///
/// ```
/// use omega_client::testing::{TestCell, pod};
/// use omega_client::{CellState, Key, Revision};
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1 cpu=4").add_pod("low cpu=3 node=n1").add_pod("high cpu=2 priority=9");
/// let state: &CellState = cell.state();
///
/// // Objects of any kind.
/// let low = state.get(&Key::pod("default", "low")).unwrap();
/// assert_eq!(state.object(low.uid()), Some(low));
/// assert_eq!((state.list("Pod").len(), state.objects().len(), state.kinds().len()), (2, 3, 2));
/// assert!(state.revision() == Revision(3) && state.children(low.uid()).is_empty());
///
/// // Nodes, and what is on them.
/// let n1 = state.node_named("n1").unwrap();
/// assert_eq!(state.node(n1.id()).unwrap().name(), state.nodes()[0].name());
/// assert_eq!((state.pods_on(n1.id()).count(), state.used_by("default").cpu), (1, 3000));
/// assert!(state.holders().next().is_none() && !state.is_paused("service"));
///
/// // What the rules say.
/// let high = state.pod(cell.pod("high").uid()).unwrap();
/// assert!(!state.fits(high.class(), n1) && state.fit(high.class()).could_ever(n1));
/// assert!(state.misfits(high.class(), n1).len() == 1 && state.gang(high.class()).is_none());
/// assert!(state.outranks(&high, low) && state.outranks_any(&high) && state.check_budgets(low).is_ok());
/// assert_eq!(state.lowest_priority(), Some(0));
/// assert!(state.built_in_priorities().any(|class| class == ("best-effort", -1000)));
/// assert_eq!(state.priority_for(&pod("new priority=best-effort")).unwrap().value, -1000);
/// ```
#[derive(Clone, Debug, Default)]
pub struct CellState {
    pub(crate) counters: Counters,
    // The order of these hash maps differs from process to process, so whatever walks one sorts the result.
    pub(crate) entries: HashMap<Uid, Entry>,
    /// The uids by kind, namespace and name.
    pub(crate) names: HashMap<Name, HashMap<Name, HashMap<Name, Uid>>>,
    pub(crate) classes: Classes,
    pub(crate) ledger: Ledger,
    pub(crate) settings: Settings,
    /// The size of all objects, as it counts against the store's size limit.
    pub(crate) size: u64,
    /// While a transaction is judged: the last revision that its author knew of.
    pub(crate) planned_on: Option<Revision>,
    /// The revisions that the coarse test counts as another author's, whoever wrote them. A simulation lists those of
    /// a scheduler's other instances here.
    pub(crate) rival_revisions: Vec<Revision>,
    /// Whether a member of the store judges with this copy.
    pub(crate) is_member: bool,
    /// The waiting pods that a new term has moved to another class. The list is kept only after the first call of
    /// [`CellState::take_reclassified`].
    reclassified: Option<Vec<Uid>>,
}

/// Methods for the store and for mirrors.
#[doc(hidden)]
impl CellState {
    pub fn counters(&self) -> Counters {
        self.counters
    }

    pub fn set_counters(&mut self, counters: Counters) {
        self.counters = counters;
    }

    /// Sets the time that the rules judge by. A copy of the cell is told no time by the store.
    pub fn set_time(&mut self, time: Timestamp) {
        self.counters.time = time;
    }

    /// Returns what `judge` returns while the coarse test counts these revisions, in rising order, as a rival's.
    pub fn with_rivals<T>(&mut self, revisions: Vec<Revision>, judge: impl FnOnce(&mut CellState) -> T) -> T {
        self.rival_revisions = revisions;
        let outcome = judge(self);
        self.rival_revisions.clear();
        outcome
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn has_template(&self, digest: &Digest) -> bool {
        self.classes.has_template(digest)
    }

    /// Returns the waiting pods whose class has changed since the last call, although they themselves have not.
    pub fn take_reclassified(&mut self) -> Vec<Uid> {
        self.reclassified.replace(Vec::new()).unwrap_or_default()
    }

    /// Counts room on a node as taken, or as free again, with no pod. The simulator uses this to hide the room that is
    /// offered to other schedulers.
    pub fn withhold(&mut self, node: Uid, room: &Resources, is_withheld: bool) {
        if let Some(position) = self.ledger.position(node) {
            self.ledger.nodes[position].count_room(room, is_withheld);
        }
    }

    /// Makes a change without asking the rules, and returns the change that undoes it.
    pub fn change(&mut self, change: Change) -> Result<Change, UnknownObject> {
        let uid = change.uid();
        match change {
            Change::Create(object) => self.insert(object).map(|()| Change::Remove(uid)),
            Change::Remove(_) => self.remove(uid).map(Change::Create),
            part => self.edit(part),
        }
    }
}

impl CellState {
    fn edit(&mut self, part: Change) -> Result<Change, UnknownObject> {
        let uid = part.uid();
        let Entry { object, class } = self.entries.get_mut(&uid).ok_or(UnknownObject(uid))?;
        // The object leaves the indexes (`false`) in its old state, and enters them again (`true`) in its new one.
        self.ledger.count(object, class.as_ref(), false);
        let old_size = matches!(part, Change::Spec(..) | Change::Status(..)).then(|| size_of(object));
        let undo = object.parts_mut().write(part);
        self.size = old_size.map_or(self.size, |old_size| self.size - old_size + size_of(object));
        let is_new_spec = matches!(undo, Change::Spec(..));
        if class
            .as_ref()
            .is_some_and(|class| is_new_spec || class.claim() != HoldClaim::of(object, class.gang()).as_ref())
        {
            self.change_class(uid);
            return Ok(undo);
        }
        self.ledger.count(object, class.as_ref(), true);
        if class.is_none()
            && (is_new_spec || matches!(object.key().kind.as_str(), kind::NODE | kind::VOLUME_CLAIM | kind::VOLUME))
        {
            let object = object.clone();
            self.index_other(object.key(), uid, Some(&object));
        } else if class.is_none() && object.key().kind == kind::DISRUPTION_BUDGET {
            self.ledger.budgets.note_status(object);
        }
        Ok(undo)
    }

    /// Moves an edited pod to its new class. The pod must have been removed from the ledger, and is added to it again.
    fn change_class(&mut self, uid: Uid) {
        let Entry { mut object, class: left } = self.entries.remove(&uid).expect("the pod was just edited");
        // Join before leaving. Otherwise a pod that stays in the same variant of its class could empty that variant,
        // which would be dropped and built again.
        let class = self.join(&mut object);
        if let Some(left) = left.filter(|left| left.variant() != class.variant()) {
            self.leave(&left, uid);
        }
        self.ledger.count(&object, Some(&class), true);
        self.entries.insert(uid, Entry { object, class: Some(class) });
    }

    /// Adds a pod to its class. The pod must not be among the entries, so that a new term does not count it.
    fn join(&mut self, pod: &mut Object) -> Arc<Class> {
        if let Some(class) = self.classes.join_existing(pod) {
            return class;
        }
        let Ledger { topology_counts, nodes, effort, .. } = &mut self.ledger;
        let topologies_before = topology_counts.topologies();
        let (class, new_terms) = self.classes.join_new(pod, topology_counts, nodes);
        let new_topologies = topology_counts.topologies() - topologies_before;
        effort.spend(COUNTING * (class.terms().len() + new_topologies * nodes.len()));
        new_terms.into_iter().for_each(|id| self.count_matching(id));
        class
    }

    fn leave(&mut self, class: &Class, pod: Uid) {
        if self.classes.leave(class, pod) {
            class.terms().iter().for_each(|(_, id)| self.ledger.topology_counts.unregister(*id));
        }
    }

    /// Counts the pods that a term selects, and moves them to the classes that this puts them in.
    fn count_matching(&mut self, id: TermId) {
        let (Ledger { topology_counts, effort, .. }, classes) = (&mut self.ledger, &self.classes);
        let term = &topology_counts.counts(id).expect("the term is live").term;
        let Some(selector) = &term.selector else { return };
        let namespaces: Vec<&Name> = match term.namespace_selector {
            Some(_) => classes.class_index.namespaces().collect(),
            None => term.namespaces.iter().collect(),
        };
        effort.spend(namespaces.len());
        let reached = namespaces.into_iter().filter(|namespace| topology_counts.reaches(term, namespace));
        let pods: Vec<Uid> = reached.flat_map(|namespace| classes.pods_matching(namespace, selector, effort)).collect();
        for pod in pods {
            let Some(Entry { object: pod, class: Some(class) }) = self.entries.get_mut(&pod) else { continue };
            if !self.classes.keeps_variants_apart {
                let current = self.classes.note_selected(class, id, &self.ledger.topology_counts);
                if current.id() != class.id() {
                    *class = current.clone();
                    if let Some(reclassified) = self.reclassified.as_mut().filter(|_| pod.is_waiting()) {
                        reclassified.push(pod.uid());
                    }
                }
            }
            if let Some(position) = pod.placement().and_then(|placement| self.ledger.position(placement.node)) {
                self.ledger.topology_counts.count_for(id, pod, &self.ledger.nodes[position], true);
            }
        }
    }

    fn insert(&mut self, mut object: Object) -> Result<(), UnknownObject> {
        let (uid, key) = (object.uid(), object.key().clone());
        if self.entries.contains_key(&uid) || self.get(&key).is_some() {
            return Err(UnknownObject(uid));
        }
        // A mirror is never told the counter, and a dry run on it must not reuse a uid.
        self.counters.last_uid = self.counters.last_uid.max(uid);
        let class = object.is_pod().then(|| self.join(&mut object));
        self.ledger.count(&object, class.as_ref(), true);
        if class.is_none() {
            self.index_other(&key, uid, Some(&object));
        }
        self.size += size_of(&object);
        self.entries.insert(uid, Entry { object, class });
        self.names.entry(key.kind).or_default().entry(key.namespace).or_default().insert(key.name, uid);
        Ok(())
    }

    fn remove(&mut self, uid: Uid) -> Result<Object, UnknownObject> {
        let Entry { object, class } = self.entries.remove(&uid).ok_or(UnknownObject(uid))?;
        self.size -= size_of(&object);
        let key = object.key();
        let names = self.names.get_mut(&key.kind).expect("an object is listed under its kind");
        if names.get_mut(&key.namespace).is_some_and(|it| it.remove(&key.name).is_some() && it.is_empty()) {
            names.remove(&key.namespace);
        }
        if names.is_empty() {
            self.names.remove(&key.kind);
        }
        self.ledger.count(&object, class.as_ref(), false);
        match class {
            Some(class) => self.leave(&class, uid),
            None => self.index_other(key, uid, None),
        }
        Ok(object)
    }

    /// Updates the indexes for an object that is not a pod. `object` is `None` if it has been removed.
    fn index_other(&mut self, key: &Key, uid: Uid, object: Option<&Object>) {
        self.settings.leave(key);
        if let Some(object) = object {
            self.settings.enter(object);
        }
        let charges_for_all = self.has_first_rules() && self.ledger.children.contains_key(&uid);
        let Ledger { budgets, effort, .. } = &mut self.ledger;
        // Version 1 of the rules charged for a look at every budget.
        let rescaled = budgets.note_owner(uid, object).map(|count| if charges_for_all { budgets.len() } else { count });
        effort.spend(object.map_or(0, Object::bytes) / BYTES_PARSED + rescaled.unwrap_or(0));
        if self.ledger.queues.set(key, object) {
            self.count_local_queue(key);
        }
        match key.kind.as_str() {
            kind::NODE => self.index_node(uid, object),
            kind::DISRUPTION_BUDGET => self.index_budget(key, object),
            kind::RESOURCE_QUOTA => {
                self.index_quota(key, object.and_then(|object| Quota::read(&object.body().to_value()).ok()));
            }
            kind::PRIORITY_CLASS => {
                let default = self.settings.default_class().map(|(name, class)| (name.clone(), class.priority.value));
                for (key, quota) in self.ledger.quotas.set_default_class(default) {
                    self.index_quota(&key, Some(quota));
                }
            }
            kind::NAMESPACE => {
                self.ledger.effort.spend(self.ledger.topology_counts.terms());
                let emptied = self.ledger.topology_counts.label_namespace(&key.name, object.map(Object::labels));
                emptied.into_iter().for_each(|id| self.count_matching(id));
            }
            kind::LEASE => {
                let node = leased_node(key).and_then(|name| self.node_named(name));
                if let Some(position) = node.and_then(|node| self.ledger.position(node.id())) {
                    self.ledger.nodes[position].leased = object.is_some();
                }
            }
            _ => {}
        }
    }

    fn index_budget(&mut self, key: &Key, object: Option<&Object>) {
        let Ledger { budgets, effort, .. } = &mut self.ledger;
        budgets.remove(key);
        let Some(Ok(Some(Setting::Budget(budget)))) = object.map(|it| Setting::read(key, it.body())) else { return };
        budgets.insert(key, budget.clone());
        if let Some(object) = object {
            budgets.note_status(object);
        }
        let Some(selector) = budget.selector else { return };
        for pod in self.classes.pods_matching(&key.namespace, &selector, effort) {
            budgets.count_for(key, &self.entries[&pod].object, true);
        }
    }

    /// Indexes a quota. Counting its pods is not charged, since only admins and controllers write quotas and priority
    /// classes.
    fn index_quota(&mut self, key: &Key, quota: Option<Quota>) {
        let counts_pods = quota.as_ref().is_some_and(|quota| !quota.pod_bounds.is_empty());
        self.ledger.quotas.set(key, quota);
        if !counts_pods {
            return;
        }
        for pod in self.classes.pods_matching(&key.namespace, &Selector::default(), &mut Effort::default()) {
            let Entry { object, class } = &self.entries[&pod];
            self.ledger.quotas.count_pod(object, class.as_ref().expect("a pod has a class"), Some(key), true);
        }
    }

    /// Counts the pods of a LocalQueue. That is not charged, since only admins write queues.
    fn count_local_queue(&mut self, key: &Key) {
        for pod in self.classes.pods_matching(&key.namespace, &Selector::default(), &mut Effort::default()) {
            let Entry { object, class } = &self.entries[&pod];
            let class = class.as_ref().expect("a pod has a class");
            self.ledger.queues.count_in_local(object, class, Some(&key.name), true);
        }
    }

    /// Builds the node anew from its pods, since its labels, taints and devices decide how they count.
    fn index_node(&mut self, uid: Uid, object: Option<&Object>) {
        let new = object.map(|object| Node::new(object, self.get(&node_lease(object.name())).is_some()));
        let position = self.ledger.position(uid);
        if let Some(position) = position {
            self.count_node_pods(position, false);
        }
        let Ledger { nodes, node_uids, effort, .. } = &mut self.ledger;
        let index = node_uids.partition_point(|other| *other < uid);
        if position.is_some() != object.is_some() {
            effort.spend((nodes.len() - index) / NODES_MOVED);
        }
        let replaced = index..index + usize::from(position.is_some());
        node_uids.splice(replaced.clone(), object.map(|_| uid));
        nodes.splice(replaced, new);
        if object.is_some() {
            self.count_node_pods(index, true);
        }
    }

    fn count_node_pods(&mut self, position: usize, is_there: bool) {
        let pods = self.ledger.pods_and_holders(self.ledger.node_uids[position]);
        let Ledger { nodes, topology_counts, effort, .. } = &mut self.ledger;
        effort.spend(topology_counts.topologies() + COUNTING * pods.len());
        let node = &mut nodes[position];
        topology_counts.count_node(node, is_there);
        for Entry { object, class } in pods.iter().map(|pod| &self.entries[pod]) {
            let class = class.as_ref().expect("a tenant is a pod");
            node.count(object, class, is_there);
            effort.spend(topology_counts.count_pod(object, class, node, is_there));
        }
    }
}
