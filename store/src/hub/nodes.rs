//! Serves the watchers of single nodes. They get the node, its lease, its pods, the objects that those pods name, and
//! the cell's network.
//!
//! Invariant: only watched nodes are indexed. A transaction costs one lookup for each object that it wrote, and one for
//! each object named by a pod that it started or ended.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use foldhash::HashMap;
use omega_cell::{CellState, Change, Effect, Key, Name, Object, Record, Revision, Uid, kind, node_lease};
use omega_wire::encode_frame;
use prost::Message;
use tokio::sync::mpsc;

use crate::access::SHOWN_TO_ALL_NODES;

const MAX_QUEUED_UPDATES: usize = 256;
/// The limit on the objects that pods name, in one update. Beyond it the watchers are cut off, and list the node again
/// in pages.
const MAX_USED_BYTES: usize = 4 << 20;

/// What one transaction changed for one node. A watcher applies it whole.
#[derive(Clone)]
pub struct NodeUpdate {
    pub revision: Revision,
    /// The changes of the network and of objects that the node's pods name. Each has its own frame, since not every
    /// watcher may see all of them.
    pub used: Vec<(Key, Bytes)>,
    /// The frame of the node, its lease and its pods.
    pub own: Option<Bytes>,
}

/// The objects that a watch of one node begins with, and the updates that follow.
pub struct NodeWatch {
    pub own: Vec<Object>,
    pub used: Vec<Object>,
    pub updates: mpsc::Receiver<NodeUpdate>,
}

#[derive(Default)]
pub struct WatchedNodes {
    nodes: HashMap<Name, Watched>,
    /// For each key, the nodes whose pods name it. The object need not exist.
    users: HashMap<Key, BTreeSet<Name>>,
}

#[derive(Default)]
struct Watched {
    watchers: Vec<mpsc::Sender<NodeUpdate>>,
    /// The node's pods that may be running and that name an object.
    pods: HashMap<Uid, Object>,
    used: HashMap<Key, Use>,
}

#[derive(Default)]
struct Use {
    pods: usize,
    /// The object that the watchers have under this key.
    shown: Option<Uid>,
}

/// What a transaction wrote that concerns one node.
#[derive(Default)]
struct Touched {
    own: BTreeSet<Uid>,
    used: BTreeSet<Key>,
    is_deleted: bool,
}

impl WatchedNodes {
    pub fn watch(&mut self, cell: &CellState, name: Name) -> NodeWatch {
        let node = cell.get(&Key::node(&name));
        let pods = || node.into_iter().flat_map(|node| cell.pods_on(node.uid()));
        let own = node.into_iter().chain(cell.get(&node_lease(&name))).chain(pods()).cloned().collect();
        // For a node that is watched already, this finds nothing new.
        self.follow(cell, &name, pods().map(Object::uid), &BTreeSet::new());
        let watched = self.nodes.entry(name).or_default();
        let shown: BTreeSet<Uid> = watched.used.values().filter_map(|it| it.shown).collect();
        let (sender, updates) = mpsc::channel(MAX_QUEUED_UPDATES);
        watched.watchers.push(sender);
        let network = SHOWN_TO_ALL_NODES.into_iter().flat_map(|kind| cell.list(kind));
        let used = shown.into_iter().filter_map(|uid| cell.object(uid)).chain(network).cloned().collect();
        NodeWatch { own, used, updates }
    }

    /// Returns an update for each watched node that the transaction concerns, or `None` for a node whose update would
    /// be too large. `cell` must be as the transaction left it.
    pub fn prepare(&mut self, cell: &CellState, record: &Record) -> Vec<(Name, Option<NodeUpdate>)> {
        let (revision, mut updates) = (record.stamp.revision(), Vec::new());
        let encode = |changes: &[Change]| Bytes::from(encode_frame(revision, changes).encode_to_vec());
        // Thousands of nodes may use one ConfigMap.
        let mut encoded: HashMap<Uid, Bytes> = HashMap::default();
        // In order of uid, an object's removal comes before the one that takes its name.
        let as_change = |uid| cell.object(uid).cloned().map_or(Change::Remove(uid), Change::Create);
        let (touched, network) = self.touched_by(cell, record);
        for (node, Touched { own, used, is_deleted }) in touched {
            let mut pods = own.clone();
            if is_deleted {
                pods.extend(self.nodes[&node].pods.keys());
            }
            let mut changes = self.follow(cell, &node, pods.into_iter(), &used);
            changes.extend(network.iter().map(|(uid, key)| (key.clone(), as_change(*uid))));
            let bytes = changes.iter().map(|(_, it)| if let Change::Create(it) = it { it.bytes() } else { 0 });
            if bytes.sum::<usize>() > MAX_USED_BYTES {
                updates.push((node, None));
                continue;
            }
            let frame = |(key, change): (Key, Change)| match change {
                Change::Create(_) => (key, encoded.entry(change.uid()).or_insert_with(|| encode(&[change])).clone()),
                _ => (key, encode(&[change])),
            };
            let used = changes.into_iter().map(frame).collect();
            let own = (!own.is_empty()).then(|| encode(&Vec::from_iter(own.into_iter().map(as_change))));
            updates.push((node, Some(NodeUpdate { revision, used, own })));
        }
        updates
    }

    /// Returns what the transaction wrote for each watched node, and the network objects, which concern all nodes.
    fn touched_by(&self, cell: &CellState, record: &Record) -> (BTreeMap<Name, Touched>, BTreeMap<Uid, Key>) {
        let (mut touched, mut network) = (BTreeMap::<Name, Touched>::new(), BTreeMap::new());
        if self.nodes.is_empty() {
            return (touched, network);
        }
        for effect in record.effects() {
            if let Some(node) = node_concerned(cell, effect).filter(|node| self.nodes.contains_key(node)) {
                let touched = touched.entry(node).or_default();
                touched.own.insert(effect.change.uid());
                touched.is_deleted |= effect.key.kind == kind::NODE && matches!(effect.change, Change::Remove(_));
            } else if SHOWN_TO_ALL_NODES.contains(&effect.key.kind.as_str()) {
                network.insert(effect.change.uid(), effect.key.clone());
            } else if effect.key.kind != kind::POD {
                for node in self.users.get(&effect.key).into_iter().flatten() {
                    touched.entry(node.clone()).or_default().used.insert(effect.key.clone());
                }
            }
        }
        if !network.is_empty() {
            for node in self.nodes.keys() {
                touched.entry(node.clone()).or_default();
            }
        }
        (touched, network)
    }

    /// Updates the node's index for the current state of `pods`, and for the objects that were `written`. Returns the
    /// changes that the watchers have yet to get.
    fn follow(
        &mut self,
        cell: &CellState,
        node: &Name,
        pods: impl Iterator<Item = Uid>,
        written: &BTreeSet<Key>,
    ) -> Vec<(Key, Change)> {
        let (watched, mut keys) = (self.nodes.entry(node.clone()).or_default(), written.clone());
        pods.for_each(|pod| watched.count(cell, pod, &mut keys));
        let mut changes = Vec::new();
        for key in keys {
            let Some(used) = watched.used.get_mut(&key) else { continue };
            let object = cell.get(&key).filter(|_| used.pods > 0);
            let (before, after) = (used.shown, object.map(Object::uid));
            used.shown = after;
            if let Some(uid) = before
                && before != after
            {
                changes.push((key.clone(), Change::Remove(uid)));
            }
            if let Some(object) = object
                && (before != after || written.contains(&key))
            {
                changes.push((key.clone(), Change::Create(object.clone())));
            }
            if used.pods > 0 {
                self.users.entry(key).or_default().insert(node.clone());
            } else {
                watched.used.remove(&key);
                release(&mut self.users, &key, node);
            }
        }
        changes
    }

    /// Sends an update to a node's watchers. It cuts off those whose queue is full, and all of them if `update` is
    /// `None`.
    pub fn send(&mut self, node: &Name, update: Option<&NodeUpdate>) {
        if let Some(watched) = self.nodes.get_mut(node) {
            watched.watchers.retain(|watcher| update.is_some_and(|update| watcher.try_send(update.clone()).is_ok()));
        }
    }

    pub fn forget_departed(&mut self) {
        self.nodes.retain(|node, watched| {
            watched.watchers.retain(|watcher| !watcher.is_closed());
            if watched.watchers.is_empty() {
                watched.used.keys().for_each(|key| release(&mut self.users, key, node));
            }
            !watched.watchers.is_empty()
        });
    }
}

impl Watched {
    /// If the pod has started or ended, updates the use counts of the objects that it names, and adds them to `keys`.
    fn count(&mut self, cell: &CellState, uid: Uid, keys: &mut BTreeSet<Key>) {
        let has_node = |pod: &Object| pod.placement().is_some_and(|at| cell.node(at.node).is_some());
        let user = cell.object(uid).filter(|pod| pod.objects_used().next().is_some());
        // A placed pod's spec cannot change.
        match user.filter(|pod| pod.may_be_running() && has_node(pod)) {
            Some(_) if self.pods.contains_key(&uid) => {}
            Some(pod) => {
                pod.objects_used().for_each(|key| self.used.entry(key).or_default().pods += 1);
                keys.extend(pod.objects_used());
                self.pods.insert(uid, pod.clone());
            }
            None => {
                let Some(pod) = self.pods.remove(&uid) else { return };
                pod.objects_used().for_each(|key| self.used.entry(key).or_default().pods -= 1);
                keys.extend(pod.objects_used());
            }
        }
    }
}

fn release(users: &mut HashMap<Key, BTreeSet<Name>>, key: &Key, node: &Name) {
    if users.get_mut(key).is_some_and(|nodes| nodes.remove(node) && nodes.is_empty()) {
        users.remove(key);
    }
}

fn node_concerned(cell: &CellState, effect: &Effect) -> Option<Name> {
    if let Some(node) = omega_cell::node_named_by(&effect.key) {
        return Some(node.into());
    }
    if let Change::Create(removed) = &effect.undo {
        return Some(removed.placement()?.node_name.clone());
    }
    // A pod of a deleted node does not concern a new node with the same name.
    Some(cell.node(cell.object(effect.change.uid())?.placement()?.node)?.name().clone())
}
