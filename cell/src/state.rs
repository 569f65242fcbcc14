//! The cell's objects and the indexes derived from them.
//!
//! Invariant: every index is a function of the objects alone, whatever order they came in. [`CellState::change`] is
//! the only writer, and it returns the change that undoes it.

use std::collections::BTreeSet;
use std::mem::replace;
use std::sync::Arc;

use foldhash::HashMap;

use crate::children::NO_CHILDREN;
use crate::class::Classes;
use crate::node::leased_node;
use crate::{
    Change, Children, Class, Digest, Key, Name, Node, Object, Pod, Resources, Revision, Timestamp, Uid, kind,
    node_lease,
};

/// What the store keeps beside the objects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub revision: Revision,
    /// The time of that revision. It never goes back.
    pub time: Timestamp,
    pub last_uid: Uid,
    /// The last revision that was more than refusals.
    pub last_change: Revision,
}

/// A change names an object that this copy lacks, or creates one that it has: the copy has missed something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a change to object {0} does not fit this copy of the cell")]
pub struct UnknownObject(pub Uid);

#[derive(Clone, Debug)]
struct Entry {
    object: Object,
    class: Option<Arc<Class>>,
}

/// A whole cell at one revision.
#[derive(Clone, Debug, Default)]
pub struct CellState {
    pub(crate) counters: Counters,
    // The order of these hash maps differs from process to process, so whatever walks one sorts the result.
    entries: HashMap<Uid, Entry>,
    names: HashMap<Name, HashMap<(Name, Name), Uid>>,
    classes: Classes,
    ledger: Ledger,
}

/// Who is where. A node's pods are listed even while the node is missing, so that undoing its removal finds them.
#[derive(Clone, Debug, Default)]
struct Ledger {
    /// Dense and in order of uid, so that every copy of the cell walks them alike.
    nodes: Vec<Node>,
    /// The same order, apart so that a search stays in the processor's cache.
    node_uids: Vec<Uid>,
    pods_on: HashMap<Uid, BTreeSet<Uid>>,
    children: HashMap<Uid, Children>,
}

impl Ledger {
    fn node_mut(&mut self, uid: Uid) -> Option<&mut Node> {
        self.node_uids.binary_search(&uid).ok().map(|index| &mut self.nodes[index])
    }

    fn enter(&mut self, object: &Object) {
        if let Some(owner) = object.owner() {
            self.children.entry(owner.uid).or_default().insert(object);
        }
        let Some(placement) = object.placement() else { return };
        self.pods_on.entry(placement.node).or_default().insert(object.uid());
        if let Some(node) = self.node_mut(placement.node).filter(|_| object.is_active()) {
            node.take(object.requests());
        }
    }

    fn leave(&mut self, object: &Object) {
        if let Some(owner) = object.owner() {
            let children = self.children.get_mut(&owner.uid).expect("a child is listed under its owner");
            children.remove(object);
            if children.is_empty() {
                self.children.remove(&owner.uid);
            }
        }
        let Some(placement) = object.placement() else { return };
        let pods = self.pods_on.get_mut(&placement.node).expect("a placed pod is listed under its node");
        pods.remove(&object.uid());
        if pods.is_empty() {
            self.pods_on.remove(&placement.node);
        }
        if let Some(node) = self.node_mut(placement.node).filter(|_| object.is_active()) {
            node.release(object.requests());
        }
    }
}

impl CellState {
    /// The revision that this copy shows.
    pub fn revision(&self) -> Revision {
        self.counters.revision
    }

    /// The object with this uid.
    pub fn object(&self, uid: Uid) -> Option<&Object> {
        self.entries.get(&uid).map(|entry| &entry.object)
    }

    /// The object with this key.
    pub fn get(&self, key: &Key) -> Option<&Object> {
        self.object(*self.names.get(&key.kind)?.get(&(key.namespace.clone(), key.name.clone()))?)
    }

    /// The objects of one kind, oldest first.
    pub fn list(&self, kind: &str) -> Vec<&Object> {
        let mut uids: Vec<Uid> = self.names.get(kind).into_iter().flat_map(HashMap::values).copied().collect();
        uids.sort_unstable();
        uids.into_iter().filter_map(|uid| self.object(uid)).collect()
    }

    /// Every object, oldest first.
    pub fn objects(&self) -> Vec<&Object> {
        let mut objects: Vec<(Uid, &Object)> = self.entries.iter().map(|(uid, entry)| (*uid, &entry.object)).collect();
        objects.sort_unstable_by_key(|(uid, _)| *uid);
        objects.into_iter().map(|(_, object)| object).collect()
    }

    /// The kinds of which there are objects, in order.
    pub fn kinds(&self) -> Vec<&Name> {
        let mut kinds: Vec<&Name> = self.names.keys().collect();
        kinds.sort_unstable();
        kinds
    }

    /// The pod with this uid.
    pub fn pod(&self, uid: Uid) -> Option<Pod> {
        self.pod_parts(uid).map(|(object, class)| Pod { object: object.clone(), class: class.clone() })
    }

    pub(crate) fn pod_parts(&self, uid: Uid) -> Option<(&Object, &Arc<Class>)> {
        let entry = self.entries.get(&uid)?;
        Some((&entry.object, entry.class.as_ref()?))
    }

    /// Every node, oldest first.
    pub fn nodes(&self) -> &[Node] {
        &self.ledger.nodes
    }

    /// The node with this uid.
    pub fn node(&self, uid: Uid) -> Option<&Node> {
        self.ledger.node_uids.binary_search(&uid).ok().map(|index| &self.ledger.nodes[index])
    }

    /// The node with this name.
    pub fn node_named(&self, name: &str) -> Option<&Node> {
        self.node(self.get(&Key::node(name))?.uid())
    }

    /// The pods that were placed on a node, oldest first, the stopping and finished ones too.
    pub fn pods_on(&self, node: Uid) -> impl Iterator<Item = &Object> {
        self.ledger.pods_on.get(&node).into_iter().flatten().filter_map(|pod| self.object(*pod))
    }

    /// The objects that name this owner, whether or not it still exists.
    pub fn children(&self, owner: Uid) -> &Children {
        self.ledger.children.get(&owner).unwrap_or(&NO_CHILDREN)
    }
}

/// For the store and for mirrors.
#[doc(hidden)]
impl CellState {
    pub fn counters(&self) -> Counters {
        self.counters
    }

    pub fn set_counters(&mut self, counters: Counters) {
        self.counters = counters;
    }

    pub fn has_template(&self, digest: &Digest) -> bool {
        self.classes.has_template(digest)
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

    fn edit(&mut self, part: Change) -> Result<Change, UnknownObject> {
        let uid = part.uid();
        let entry = self.entries.get_mut(&uid).ok_or(UnknownObject(uid))?;
        self.ledger.leave(&entry.object);
        let undo = entry.object.parts_mut().write(part);
        if let (Change::Spec(..), Some(class)) = (&undo, &mut entry.class) {
            // Joining first keeps the class's id when the pod stays in it.
            let left = replace(class, self.classes.join(&mut entry.object));
            self.classes.leave(&left);
        }
        self.ledger.enter(&entry.object);
        if entry.class.is_none()
            && let Some(node) = self.ledger.node_mut(uid)
        {
            *node = Node::new(&entry.object, node.leased, node.used().clone());
        }
        Ok(undo)
    }

    fn insert(&mut self, mut object: Object) -> Result<(), UnknownObject> {
        let (uid, key) = (object.uid(), object.key().clone());
        if self.entries.contains_key(&uid) || self.get(&key).is_some() {
            return Err(UnknownObject(uid));
        }
        // A mirror is never told the counter, and a rehearsal on it must not reuse a uid.
        self.counters.last_uid = self.counters.last_uid.max(uid);
        let class = object.is_pod().then(|| self.classes.join(&mut object));
        self.ledger.enter(&object);
        if key.kind == kind::NODE {
            let mut used = Resources::default();
            self.pods_on(uid).filter(|pod| pod.is_active()).for_each(|pod| used.add(pod.requests()));
            let node = Node::new(&object, self.get(&node_lease(&key.name)).is_some(), used);
            let index = self.ledger.node_uids.partition_point(|other| *other < uid);
            self.ledger.node_uids.insert(index, uid);
            self.ledger.nodes.insert(index, node);
        }
        self.set_leased(&key, true);
        self.entries.insert(uid, Entry { object, class });
        self.names.entry(key.kind).or_default().insert((key.namespace, key.name), uid);
        Ok(())
    }

    fn remove(&mut self, uid: Uid) -> Result<Object, UnknownObject> {
        let Entry { object, class } = self.entries.remove(&uid).ok_or(UnknownObject(uid))?;
        let key = object.key();
        let names = self.names.get_mut(&key.kind).expect("an object is listed under its kind");
        names.remove(&(key.namespace.clone(), key.name.clone()));
        if names.is_empty() {
            self.names.remove(&key.kind);
        }
        self.ledger.leave(&object);
        self.set_leased(key, false);
        if let Some(class) = class {
            self.classes.leave(&class);
        } else if let Ok(index) = self.ledger.node_uids.binary_search(&uid) {
            self.ledger.node_uids.remove(index);
            self.ledger.nodes.remove(index);
        }
        Ok(object)
    }

    fn set_leased(&mut self, lease: &Key, leased: bool) {
        let uid = leased_node(lease).and_then(|name| self.node_named(name)).map(Node::id);
        if let Some(node) = uid.and_then(|uid| self.ledger.node_mut(uid)) {
            node.leased = leased;
        }
    }
}
