//! Binds openraft to the store. Its types go no further than this crate.

mod log;
mod network;
mod state_machine;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use openraft::type_config::alias;
use openraft::{BasicNode, Config, ReadPolicy, SnapshotPolicy};

pub use self::log::LogStore;
use self::state_machine::StateMachine;
use crate::StoreError;
use crate::command::{Batch, Reply};
use crate::replica::Replica;

openraft::declare_raft_types!(pub Types: D = Batch, R = Vec<Reply>);

pub type Raft = openraft::Raft<Types, StateMachine>;
pub type Entry = alias::EntryOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type LeaderId = alias::LeaderIdOf<Types>;
pub type Membership = openraft::Membership<u64, BasicNode>;
pub type StoredMembership = alias::StoredMembershipOf<Types>;

const FIRST_MEMBER: u64 = 1;
/// With [`LogStore::has_grown`], this bounds the log, and the replay after a crash.
const ENTRIES_BETWEEN_FLUSHES: u64 = 20_000;

fn config() -> Config {
    Config {
        heartbeat_interval: 100,
        election_timeout_min: 500,
        election_timeout_max: 1000,
        // Ticks drive only heartbeats and elections. The only member needs neither, and would wake 50 times a second.
        enable_tick: false,
        // With the default, a restarted leader resumes its old term and reuses log ids, which loses acknowledged writes.
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_BETWEEN_FLUSHES),
        // The only member has no follower to keep entries for.
        max_in_snapshot_log_to_keep: 0,
        ..Config::default()
    }
}

/// Returns once this member leads and has applied all that its log holds.
pub async fn start(log: LogStore, replica: Arc<Replica>, address: String) -> Result<Raft, StoreError> {
    let config = Arc::new(config().validate().map_err(StoreError::failed)?);
    let raft = Raft::new(FIRST_MEMBER, config, network::NoPeers, log, StateMachine::new(replica));
    let raft = raft.await.map_err(StoreError::failed)?;
    if raft.is_initialized().await.map_err(StoreError::failed)? {
        // The only voter has nobody to wait for.
        raft.trigger().elect(false).await.map_err(StoreError::failed)?;
    } else {
        raft.initialize(BTreeMap::from([(FIRST_MEMBER, BasicNode::new(address))])).await.map_err(StoreError::failed)?;
    }
    // A long replay is no fault, so only a failure ends this wait.
    let leads = |metrics: &openraft::RaftMetrics<Types>| {
        let own_term_applied =
            metrics.last_applied.is_some_and(|applied| applied.leader_id.term == metrics.current_term);
        metrics.running_state.is_err() || (metrics.state.is_leader() && own_term_applied)
    };
    let metrics = raft.wait(Some(Duration::from_secs(u32::MAX.into()))).metrics(leads, "leads").await;
    metrics.map_err(StoreError::failed)?.running_state.map_err(StoreError::failed)?;
    raft.ensure_linearizable(ReadPolicy::ReadIndex).await.map_err(StoreError::failed)?;
    Ok(raft)
}

/// Completes if Raft stops, as it does when the disk fails.
pub async fn failure(raft: &Raft) -> StoreError {
    let forever = Some(Duration::from_secs(u32::MAX.into()));
    match raft.wait(forever).metrics(|metrics| metrics.running_state.is_err(), "fails").await {
        Ok(metrics) => {
            StoreError::failed(metrics.running_state.map_or_else(|fatal| fatal.to_string(), |()| String::new()))
        }
        Err(error) => StoreError::failed(error),
    }
}
