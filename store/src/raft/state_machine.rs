//! Feeds committed entries to the replica.
//!
//! To Raft, building a snapshot is a flush of the replica's database, after which the log may be purged. What is sent
//! to another member is read from that database as it stands.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::{EntryPayload, OptionalSend, RaftSnapshotBuilder, Snapshot, SnapshotMeta};
use tempfile::TempPath;
use tokio::runtime::{Handle, RuntimeFlavor};

use super::{Entry, LogId, StoredMembership, Types};
use crate::command::Reply;
use crate::database::Applied;
use crate::export::{self, Pieces};
use crate::kill_point;
use crate::replica::Replica;

/// How much of the journal a snapshot carries. It is enough for resends and for watchers that come from another member,
/// and more would only burden a slow link.
const SNAPSHOT_JOURNAL_BYTES: u64 = 64 << 20;
/// An entry with more operations than this is applied without holding up the tasks that answer heartbeats.
const MAX_INLINE_OPERATIONS: usize = 256;

/// The data of a snapshot, as Raft passes it around.
pub enum SnapshotPayload {
    /// Stands for the state in this member's own database.
    Flushed,
    Outgoing(Pieces),
    /// An archive that has been checked and synced.
    Received(TempPath),
}

#[derive(Clone)]
pub struct StateMachine {
    replica: Arc<Replica>,
}

fn meta_of(applied: Applied) -> SnapshotMetaOf<Types> {
    SnapshotMeta { last_log_id: applied.log_id, last_membership: applied.membership }
}

impl StateMachine {
    pub fn new(replica: Arc<Replica>) -> StateMachine {
        StateMachine { replica }
    }

    async fn apply_entry(&self, entry: Entry) -> io::Result<Vec<Reply>> {
        let EntryPayload::Normal(batch) = &entry.payload else { return self.replica.apply(entry) };
        let _step = kill_point::during("apply");
        let (index, is_marker) = (entry.log_id.index, batch.is_marker());
        let groups = batch.commands.iter().flat_map(|command| &command.transaction.groups);
        let is_large = groups.map(|group| group.size()).sum::<usize>() > MAX_INLINE_OPERATIONS;
        let replies = if is_large && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread {
            tokio::task::block_in_place(|| self.replica.apply(entry))
        } else {
            self.replica.apply(entry)
        }?;
        if is_marker {
            self.replica.remember_hash(index, export::hash(&self.replica).await?);
        }
        Ok(replies)
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotPayload;
    type SnapshotBuilder = StateMachine;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let applied = self.replica.applied();
        Ok((applied.log_id, applied.membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + OptionalSend,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let replies = self.apply_entry(entry).await?;
            if let Some(responder) = responder {
                responder.send(replies);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> StateMachine {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, image: SnapshotPayload) -> io::Result<()> {
        let SnapshotPayload::Received(archive) = image else {
            return Err(io::Error::other("the log has been purged beyond the state"));
        };
        let (replica, _step) = (self.replica.clone(), kill_point::during("install"));
        tokio::task::spawn_blocking(move || replica.install(archive)).await?
    }

    /// Exports the current state. At the start Raft assumes that this state is flushed, which is true, since it has
    /// just been read from the disk.
    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, SnapshotPayload>>> {
        let (applied, pieces) = export::snapshot(&self.replica, SNAPSHOT_JOURNAL_BYTES).await?;
        Ok(applied.log_id.map(|_| Snapshot { meta: meta_of(applied), snapshot: SnapshotPayload::Outgoing(pieces) }))
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = SnapshotPayload;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, SnapshotPayload>> {
        let (replica, _step) = (self.replica.clone(), kill_point::during("snapshot"));
        let applied = tokio::task::spawn_blocking(move || replica.flush()).await??;
        Ok(Snapshot { meta: meta_of(applied), snapshot: SnapshotPayload::Flushed })
    }
}
