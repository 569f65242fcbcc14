use std::io::{self, Write};
use std::path::Path;

use futures_util::Stream;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{OptionalSend, StorageError};
use tempfile::TempDir;

use super::*;
use crate::database::Database;

fn open(folder: &Path) -> (LogStore, Arc<Replica>) {
    let log = LogStore::open(&folder.join("log"), true).unwrap();
    (log, Replica::load(Database::open(&folder.join("state"), true).unwrap(), 1, Default::default()).unwrap())
}

/// The store's state machine, with the one step that the network takes between two of them: it turns the pieces that
/// one sends into a file for the other. The suite hands a snapshot straight across.
struct Networked(StateMachine, Arc<Replica>);

impl RaftStateMachine<Types> for Networked {
    type SnapshotData = SnapshotPayload;
    type SnapshotBuilder = StateMachine;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        self.0.applied_state().await
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + OptionalSend,
    {
        self.0.apply(entries).await
    }

    async fn get_snapshot_builder(&mut self) -> StateMachine {
        self.0.get_snapshot_builder().await
    }

    async fn install_snapshot(
        &mut self,
        meta: &alias::SnapshotMetaOf<Types>,
        image: SnapshotPayload,
    ) -> io::Result<()> {
        let SnapshotPayload::Outgoing(mut pieces) = image else { return self.0.install_snapshot(meta, image).await };
        let mut spool = self.1.database.new_spool()?;
        while let Some(piece) = pieces.recv().await {
            spool.write_all(&piece?)?;
        }
        self.0.install_snapshot(meta, SnapshotPayload::Received(spool.into_temp_path())).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<alias::SnapshotOf<Types, SnapshotPayload>>> {
        self.0.get_current_snapshot().await
    }
}

struct Builder;

impl StoreBuilder<Types, LogStore, Networked, TempDir> for Builder {
    async fn build(&self) -> Result<(TempDir, LogStore, Networked), StorageError<Types>> {
        let folder = TempDir::new().unwrap();
        let (log, replica) = open(folder.path());
        Ok((folder, log, Networked(StateMachine::new(replica.clone()), replica)))
    }
}

/// Every case runs. `get_initial_state_re_apply_committed` returns before its assertions, as it does for any log that
/// does not save the commit index. This one does not: after a restart, a member learns that index from its leader.
#[tokio::test]
async fn the_whole_storage_suite_of_openraft_passes() {
    Suite::test_all(Builder).await.unwrap();
}
