use std::path::Path;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::*;
use crate::database::Database;

fn open(folder: &Path) -> (LogStore, Arc<Replica>) {
    let log = LogStore::open(&folder.join("log"), true).unwrap();
    (log, Replica::load(Database::open(&folder.join("state"), true).unwrap(), 1, Default::default()).unwrap())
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
