//! Feeds committed entries to the replica. A snapshot is a flush of its database, after which the log may be purged.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::{OptionalSend, RaftSnapshotBuilder, Snapshot, SnapshotMeta};
use parking_lot::Mutex;

use super::{LogId, StoredMembership, Types};
use crate::replica::Replica;

/// Stands for the state in this member's own database.
pub struct Flushed;

#[derive(Clone)]
pub struct StateMachine {
    replica: Arc<Replica>,
    flushed: Arc<Mutex<SnapshotMetaOf<Types>>>,
}

fn position(replica: &Replica) -> SnapshotMetaOf<Types> {
    let applied = replica.applied();
    SnapshotMeta { last_log_id: applied.log_id, last_membership: applied.membership }
}

impl StateMachine {
    /// What a replica has just loaded came from the disk, so it counts as flushed.
    pub fn new(replica: Arc<Replica>) -> StateMachine {
        StateMachine { flushed: Arc::new(Mutex::new(position(&replica))), replica }
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Flushed;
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
            let replies = self.replica.apply(entry)?;
            if let Some(responder) = responder {
                responder.send(replies);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> StateMachine {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, _: Flushed) -> io::Result<()> {
        Err(io::Error::other("the log has been purged beyond the state, and there is no other member to ask"))
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Flushed>>> {
        let meta = self.flushed.lock().clone();
        Ok(meta.last_log_id.map(|_| Snapshot { meta, snapshot: Flushed }))
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = Flushed;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Flushed>> {
        let replica = self.replica.clone();
        // The position is read first: the flush then covers at least that much.
        let flush = move || Ok((position(&replica), replica.database.flush()?));
        let flushed: io::Result<_> = tokio::task::spawn_blocking(flush).await?;
        let (meta, ()) = flushed?;
        *self.flushed.lock() = meta.clone();
        Ok(Snapshot { meta, snapshot: Flushed })
    }
}
