//! Hands each transaction's changes to the watchers.
//!
//! Invariant: no watcher holds memory or a writer. Watchers of the whole cell pull from one shared, bounded ring, and
//! from the journal when they fall behind it. A watcher of one node has a short queue, and is cut off when that fills.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use omega_cell::{CellState, Change, Effect, Key, Name, Record, Revision, Uid, kind};
use omega_wire::encode_frame;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{mpsc, watch};

const MAX_RING_BYTES: usize = 8 << 20;
/// One pull ends after this many bytes.
const MAX_PULL_BYTES: usize = 1 << 20;
const MAX_QUEUED_NODE_FRAMES: usize = 256;

pub type NodeFrames = mpsc::Receiver<(Revision, Bytes)>;
type NodeWatcher = mpsc::Sender<(Revision, Bytes)>;

pub struct Hub {
    ring: Mutex<Ring>,
    last_change: watch::Sender<Revision>,
    credentials_changed: watch::Sender<()>,
    node_watchers: Mutex<HashMap<Name, Vec<NodeWatcher>>>,
}

struct Ring {
    /// Every frame after `floor`.
    frames: VecDeque<(Revision, Frame)>,
    floor: Revision,
    bytes: usize,
    /// The newest transaction, which has no frame if it changed nothing.
    revision: Revision,
}

/// The encoded changes of a transaction.
#[derive(Clone)]
pub struct Frame {
    pub bytes: Bytes,
    /// The changes in runs that anybody sees whole or not at all: the first key of each, and its length.
    pub runs: Arc<[(Key, usize)]>,
}

impl Frame {
    fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.runs)
    }
}

/// `None` if the transaction changed nothing.
pub fn frame_of(record: &Record) -> Option<Frame> {
    record.effects().next()?;
    let mut runs: Vec<(Key, usize)> = Vec::new();
    for Effect { key, .. } in record.effects() {
        let is_alike = |first: &Key| {
            first.kind == key.kind
                && first.namespace == key.namespace
                && (!key.namespace.is_empty() || first.name == key.name)
        };
        match runs.last_mut() {
            Some((first, length)) if is_alike(first) => *length += 1,
            _ => runs.push((key.clone(), 1)),
        }
    }
    let frame = encode_frame(record.stamp.revision(), record.effects().map(|effect| &effect.change));
    Some(Frame { bytes: frame.encode_to_vec().into(), runs: runs.into() })
}

/// What one transaction has for the watchers.
pub struct News {
    revision: Revision,
    frame: Option<Frame>,
    node_frames: Vec<(Name, Bytes)>,
}

impl Hub {
    pub fn new(revision: Revision) -> Hub {
        let ring = Ring { frames: VecDeque::new(), floor: revision, bytes: 0, revision };
        let (credentials_changed, node_watchers) = Default::default();
        Hub { ring: Mutex::new(ring), last_change: watch::Sender::new(revision), credentials_changed, node_watchers }
    }

    /// The newest published transaction. The journal holds it.
    pub fn revision(&self) -> Revision {
        self.ring.lock().revision
    }

    /// `cell` must be as the transaction left it.
    pub fn prepare(&self, cell: &CellState, record: &Record) -> News {
        let (revision, watchers) = (record.stamp.revision(), self.node_watchers.lock());
        let mut touched: BTreeMap<Name, BTreeSet<Uid>> = BTreeMap::new();
        for effect in record.effects().take_while(|_| !watchers.is_empty()) {
            if let Some(node) = node_concerned(cell, effect).filter(|node| watchers.contains_key(node)) {
                touched.entry(node).or_default().insert(effect.change.uid());
            }
        }
        let frame = |uids: BTreeSet<Uid>| {
            // In order of uid, an object's removal comes before the one that takes its name.
            let as_change = |uid| cell.object(uid).cloned().map_or(Change::Remove(uid), Change::Create);
            let changes: Vec<Change> = uids.into_iter().map(as_change).collect();
            Bytes::from(encode_frame(revision, &changes).encode_to_vec())
        };
        let node_frames = touched.into_iter().map(|(node, uids)| (node, frame(uids))).collect();
        News { revision, frame: frame_of(record), node_frames }
    }

    pub fn publish(&self, all_news: Vec<News>) {
        let mut last_change = None;
        for News { revision, frame, node_frames } in all_news {
            last_change = frame.as_ref().map(|_| revision).or(last_change);
            // First, so that a revoked watcher is found out before it can be sent anything later.
            if frame.iter().flat_map(|frame| &*frame.runs).any(|(key, _)| key.kind == kind::CREDENTIAL) {
                self.credentials_changed.send_replace(());
            }
            self.ring.lock().push(revision, frame);
            for (node, frame) in node_frames {
                if let Some(watchers) = self.node_watchers.lock().get_mut(&node) {
                    watchers.retain(|watcher| watcher.try_send((revision, frame.clone())).is_ok());
                }
            }
        }
        if let Some(revision) = last_change {
            self.last_change.send_replace(revision);
        }
    }

    /// The state has moved on without frames. Whoever watches one node must list it again.
    pub fn jump_to(&self, revision: Revision) {
        self.credentials_changed.send_replace(());
        *self.ring.lock() = Ring { frames: VecDeque::new(), floor: revision, bytes: 0, revision };
        self.node_watchers.lock().clear();
        self.last_change.send_replace(revision);
    }

    /// Waits for a change after `cursor`, and returns frames with the revision that they reach. `None` means that the
    /// ring no longer goes back that far.
    pub async fn pull(&self, cursor: Revision) -> Option<(Vec<Frame>, Revision)> {
        self.last_change.subscribe().wait_for(|last_change| *last_change > cursor).await.ok()?;
        self.ring.lock().after(cursor)
    }

    /// The caller must hold the state still, so that its first list and these frames meet exactly.
    pub fn watch_node(&self, node: Name) -> NodeFrames {
        let (sender, frames) = mpsc::channel(MAX_QUEUED_NODE_FRAMES);
        self.node_watchers.lock().entry(node).or_default().push(sender);
        frames
    }

    pub fn watch_credentials(&self) -> watch::Receiver<()> {
        self.credentials_changed.subscribe()
    }

    pub fn forget_departed_watchers(&self) {
        self.node_watchers.lock().retain(|_, watchers| {
            watchers.retain(|watcher| !watcher.is_closed());
            !watchers.is_empty()
        });
    }
}

fn node_concerned(cell: &CellState, effect: &Effect) -> Option<Name> {
    if let Some(node) = omega_cell::node_named_by(&effect.key) {
        return Some(node.into());
    }
    if let Change::Create(removed) = &effect.undo {
        return Some(removed.placement()?.node_name.clone());
    }
    // A pod of a deleted node is no business of a new node with the same name.
    Some(cell.node(cell.object(effect.change.uid())?.placement()?.node)?.name().clone())
}

impl Ring {
    fn push(&mut self, revision: Revision, frame: Option<Frame>) {
        self.revision = revision;
        let Some(frame) = frame else { return };
        self.bytes += frame.size();
        self.frames.push_back((revision, frame));
        while let Some((dropped, frame)) = self.frames.pop_front_if(|_| self.bytes > MAX_RING_BYTES) {
            self.bytes -= frame.size();
            self.floor = dropped;
        }
    }

    fn after(&self, cursor: Revision) -> Option<(Vec<Frame>, Revision)> {
        if cursor < self.floor {
            return None;
        }
        let (mut frames, mut bytes) = (Vec::new(), 0);
        for (revision, frame) in self.frames.range(self.frames.partition_point(|(revision, _)| *revision <= cursor)..) {
            frames.push(frame.clone());
            bytes += frame.size();
            if bytes >= MAX_PULL_BYTES {
                return Some((frames, *revision));
            }
        }
        Some((frames, self.revision))
    }
}
