//! Binds openraft to the store. No type of openraft is visible outside this crate.

mod log;
mod network;
mod purge;
mod state_machine;
mod synced;
#[cfg(test)]
mod tests;
mod unanswered;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use openraft::network::NetSnapshot;
use openraft::storage::RaftLogStorage;
use openraft::type_config::alias;
use openraft::{BasicNode, Config, RaftNetworkFactory, SnapshotPolicy};

pub use self::log::LogStore;
#[cfg(test)]
pub use self::log::{OnSynced, Syncer};
pub use self::network::Network;
pub use self::purge::Flushes;
pub use self::state_machine::SnapshotPayload;
use self::state_machine::StateMachine;
#[cfg(test)]
pub use self::synced::SYNCED_FILE;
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
pub type Vote = alias::VoteOf<Types>;

pub const HEARTBEAT: Duration = Duration::from_millis(100);
/// A follower starts an election after the end of this range, which is the leader's lease, plus a random time from the
/// range. That is 750 to 900 ms of silence: seven heartbeats, of which a busy machine may fail to send some.
pub const ELECTION_TIMEOUT: Range<Duration> = Duration::from_millis(300)..Duration::from_millis(450);

pub fn config() -> Config {
    let millis = |duration: Duration| duration.as_millis() as u64;
    Config {
        heartbeat_interval: millis(HEARTBEAT),
        election_timeout_min: millis(ELECTION_TIMEOUT.start),
        election_timeout_max: millis(ELECTION_TIMEOUT.end),
        // A member that was cut off, or has just started, does not unseat a leader that the others follow.
        enable_pre_vote: Some(true),
        // A leader that can send and not receive falls silent, so that the others elect another.
        quorum_loss_probe_interval: Some(millis(3 * ELECTION_TIMEOUT.end)),
        // With the default, a restarted leader resumes its old term and reuses log ids, which loses acknowledged writes.
        enable_leader_restore: Some(false),
        backoff: "20ms 40ms ...200ms".into(),
        // The maintenance loop decides when to flush and what to purge, since it knows which members are catching up.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    }
}

/// Starts Raft. On the only voter of a cell, it returns once the member leads and has applied its whole log. On any
/// other member it returns at once.
pub async fn start<N>(
    config: Config,
    member: u64,
    log: impl RaftLogStorage<Types>,
    network: N,
    replica: Arc<Replica>,
) -> Result<Raft, StoreError>
where
    N: RaftNetworkFactory<Types>,
    N::Network: NetSnapshot<Types, SnapshotData = SnapshotPayload>,
{
    let config = Arc::new(config.validate().map_err(StoreError::failed)?);
    let raft = Raft::new(member, config, network, log, StateMachine::new(replica)).await.map_err(StoreError::failed)?;
    let is_only_voter =
        move |state: &openraft::RaftState<Types>| state.membership_state.effective().voter_ids().eq([member]);
    if !raft.with_raft_state(is_only_voter).await.map_err(StoreError::failed)? {
        return Ok(raft);
    }
    raft.trigger().elect(false).await.map_err(StoreError::failed)?;
    // A long replay is no fault, so only a failure ends this wait.
    let leads = |metrics: &openraft::RaftMetrics<Types>| {
        let own_term_applied =
            metrics.last_applied.is_some_and(|applied| applied.leader_id.term == metrics.current_term);
        metrics.running_state.is_err() || (metrics.state.is_leader() && own_term_applied)
    };
    let metrics = raft.wait(Some(Duration::from_secs(u32::MAX.into()))).metrics(leads, "leads").await;
    metrics.map_err(StoreError::failed)?.running_state.map_err(StoreError::failed)?;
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
