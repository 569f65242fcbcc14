use std::path::Path;

use omega_cell::{Author, Draft, Group, Key, Revision, Role, Timestamp};
use openraft::StorageError;
use openraft::storage::RaftLogStorage;
use openraft::testing::log::{StoreBuilder, Suite};
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::command::Command;
use crate::database::Database;

fn open(folder: &Path) -> (LogStore, Arc<Replica>) {
    let log = LogStore::open(&folder.join("log"), true).unwrap();
    (log, Replica::load(Database::open(&folder.join("state"), true).unwrap()).unwrap())
}

struct Builder;

impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for Builder {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
        let folder = TempDir::new().unwrap();
        let (log, replica) = open(folder.path());
        Ok((folder, log, StateMachine::new(replica)))
    }
}

macro_rules! suite {
    ($($case:ident)*) => {$(
        #[tokio::test]
        async fn $case() {
            let (_folder, log, machine) = Builder.build().await.unwrap();
            Suite::<Types, LogStore, StateMachine, Builder, TempDir>::$case(log, machine).await.unwrap();
        }
    )*};
}

// openraft's storage suite, less two cases. `transfer_snapshot` needs a second member, and
// `get_initial_state_re_apply_committed` checks nothing in a log that does not save the commit index.
suite! {
    last_membership_in_log_initial last_membership_in_log last_membership_in_log_multi_step get_membership_initial
    get_membership_from_log_and_empty_sm get_membership_from_empty_log_and_sm
    get_membership_from_log_le_sm_last_applied get_membership_from_log_gt_sm_last_applied_1
    get_membership_from_log_gt_sm_last_applied_2 get_initial_state_without_init
    get_initial_state_membership_from_empty_log_and_sm get_initial_state_membership_from_sm_inlog_is_smaller
    get_initial_state_membership_from_log_insm_is_smaller get_initial_state_with_state
    get_initial_state_last_log_gt_sm get_initial_state_last_log_lt_sm get_initial_state_inverted_log_order
    get_initial_state_conflict_at_same_index get_initial_state_log_ids save_vote get_log_entries
    limited_get_log_entries leader_bounded_stream entries_stream try_get_log_entry log_reader_reads_new_entries
    initial_logs get_log_state get_log_id last_id_in_log last_applied_state purge_logs_upto_0 purge_logs_upto_5
    purge_logs_upto_20 delete_logs_after_11 delete_logs_after_5 delete_logs_after_0 delete_logs_after_none
    append_to_log snapshot_meta snapshot_meta_optional apply_single apply_multiple
}

async fn create(raft: &Raft, name: &str) {
    let transaction = Group::new().create(Draft::new(Key::new("Note", "default", name), json!({}))).into();
    let command = Command { id: None, author: Author::new(Role::Admin, "admin"), transaction };
    raft.client_write(Batch { time: Timestamp(1), commands: [command].into() }).await.unwrap();
}

/// Each run has a runtime of its own, since only its end is sure to close the databases.
#[test]
fn a_member_starts_again_after_its_log_was_purged() {
    let folder = TempDir::new().unwrap();
    // The second run finds a log with no entry at all, and the third one with a tail.
    for (run, (before_purge, after_purge, revision)) in
        [("a", None, 1), ("b", Some("c"), 3), ("d", None, 4)].into_iter().enumerate()
    {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let (mut log, replica) = open(folder.path());
            assert_eq!(log.get_log_state().await.unwrap().last_purged_log_id.is_some(), run > 0);
            let raft = start(log, replica.clone(), "here".into()).await.unwrap();
            create(&raft, before_purge).await;
            let applied = replica.applied().log_id;
            let wait = raft.wait(Some(Duration::from_secs(60)));
            wait.metrics(|metrics| metrics.last_applied == applied, "applies").await.unwrap();
            raft.trigger().snapshot().await.unwrap();
            wait.purged(applied, "purges").await.unwrap();
            if let Some(name) = after_purge {
                create(&raft, name).await;
            }
            raft.shutdown().await.unwrap();
            let cell = &replica.machine.read().cell;
            assert_eq!((cell.revision(), cell.objects().len()), (Revision(revision), revision as usize));
        });
    }
}
