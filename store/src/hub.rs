//! Hands each transaction's changes to the watchers.
//!
//! Invariant: no watcher can hold on to memory or block a writer. Watchers of the whole cell pull from one shared,
//! bounded ring, and from the journal when they fall behind the ring. A watcher of one node has a short queue, and is
//! cut off when that queue fills.

mod nodes;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use omega_cell::{CellState, Effect, Key, Name, Record, Revision, kind};
use omega_wire::encode_frame;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::watch;
use tokio::time::timeout;

use self::nodes::WatchedNodes;
pub use self::nodes::{NodeUpdate, NodeWatch};
use crate::access::names_a_beneficiary;

const MAX_RING_BYTES: usize = 8 << 20;
/// One pull ends after this many bytes.
const MAX_PULL_BYTES: usize = 1 << 20;
/// A revision that changed nothing waits this long for one that changes something, so that a storm of refusals does not
/// wake the watchers often. It must be delivered in the end, since a client may be waiting to reach it.
const QUIET_REVISION_DELAY: Duration = Duration::from_millis(100);

pub struct Hub {
    ring: Mutex<Ring>,
    progress: watch::Sender<Progress>,
    credentials_changed: watch::Sender<()>,
    nodes: Mutex<WatchedNodes>,
}

struct Progress {
    revision: Revision,
    last_change: Revision,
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
    /// The changes, divided into runs that any watcher sees entirely or not at all. Each run is its first key and its
    /// length.
    pub runs: Arc<[(Key, usize)]>,
    /// Whether the frame names the beneficiary of a preemption, which not every watcher of the victim may see.
    pub names_a_beneficiary: bool,
}

impl Frame {
    fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.runs)
    }
}

/// Encodes a transaction's changes. Returns `None` if the transaction changed nothing.
pub fn frame_of(record: &Record) -> Option<Frame> {
    record.effects().next()?;
    let mut runs: Vec<(Key, usize)> = Vec::new();
    for Effect { key, .. } in record.effects() {
        // Access is granted by kind and namespace. An object without a namespace, such as a lease, can also be visible
        // by its name, so it shares a run only with itself.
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
    let names_a_beneficiary = record.effects().any(|effect| names_a_beneficiary(&effect.change));
    Some(Frame { bytes: frame.encode_to_vec().into(), runs: runs.into(), names_a_beneficiary })
}

/// The messages for the watchers about one transaction, ready to be published.
pub struct WatchUpdate {
    revision: Revision,
    /// `None` if the transaction changed nothing.
    frame: Option<Frame>,
    /// The update for each watched node. `None` stands for one that is too large, and cuts off that node's watchers.
    node_updates: Vec<(Name, Option<NodeUpdate>)>,
}

impl Hub {
    pub fn new(revision: Revision) -> Hub {
        let ring = Ring { frames: VecDeque::new(), floor: revision, bytes: 0, revision };
        let progress = watch::Sender::new(Progress { revision, last_change: revision });
        Hub { ring: Mutex::new(ring), progress, credentials_changed: watch::Sender::default(), nodes: Mutex::default() }
    }

    /// Returns the revision of the newest published transaction, which is already in the journal.
    pub fn revision(&self) -> Revision {
        self.ring.lock().revision
    }

    /// Encodes a transaction for the watchers. `cell` must be as the transaction left it.
    pub fn prepare(&self, cell: &CellState, record: &Record) -> WatchUpdate {
        let node_updates = self.nodes.lock().prepare(cell, record);
        WatchUpdate { revision: record.stamp.revision(), frame: frame_of(record), node_updates }
    }

    pub fn publish(&self, updates: Vec<WatchUpdate>) {
        let Some(revision) = updates.last().map(|update| update.revision) else { return };
        let mut last_change = None;
        for WatchUpdate { revision, frame, node_updates } in updates {
            if frame.is_some() {
                last_change = Some(revision);
            }
            // This comes first, so that a revoked watcher is detected before it can be sent anything later.
            if frame.iter().flat_map(|frame| &*frame.runs).any(|(key, _)| key.kind == kind::CREDENTIAL) {
                self.credentials_changed.send_replace(());
            }
            self.ring.lock().push(revision, frame);
            for (node, update) in node_updates {
                self.nodes.lock().send(&node, update.as_ref());
            }
        }
        self.progress.send_modify(|it| *it = Progress { revision, last_change: last_change.unwrap_or(it.last_change) });
    }

    /// Moves to `revision` without frames, as after a snapshot. Watchers of single nodes must list their nodes again.
    pub fn jump_to(&self, revision: Revision) {
        self.credentials_changed.send_replace(());
        *self.ring.lock() = Ring { frames: VecDeque::new(), floor: revision, bytes: 0, revision };
        *self.nodes.lock() = WatchedNodes::default();
        self.progress.send_replace(Progress { revision, last_change: revision });
    }

    /// Waits for a revision after `cursor`, and returns frames with the revision that they reach. Returns `None` if the
    /// ring no longer goes back that far.
    pub async fn pull(&self, cursor: Revision) -> Option<(Vec<Frame>, Revision)> {
        let mut progress = self.progress.subscribe();
        progress.wait_for(|it| it.revision > cursor).await.ok()?;
        _ = timeout(QUIET_REVISION_DELAY, progress.wait_for(|it| it.last_change > cursor)).await;
        self.ring.lock().after(cursor)
    }

    /// Starts a watch of one node. The caller must hold the state's lock, so that the updates begin exactly where the
    /// first list ends.
    pub fn watch_node(&self, cell: &CellState, node: Name) -> NodeWatch {
        self.nodes.lock().watch(cell, node)
    }

    pub fn watch_credentials(&self) -> watch::Receiver<()> {
        self.credentials_changed.subscribe()
    }

    pub fn forget_departed_watchers(&self) {
        self.nodes.lock().forget_departed();
    }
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
