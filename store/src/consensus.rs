//! Tracks which member leads, and provides the waits that make a read or a write safe.

use std::sync::Arc;
use std::time::Duration;

use omega_wire::LEADER_KEY;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::{Instant as _, RaftMetrics, ReadPolicy};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use crate::credentials::MemberIdentity;
use crate::format::peer::{Answer, Question};
use crate::peers::Peers;
use crate::raft::{ELECTION_TIMEOUT, HEARTBEAT, Membership, Raft, Types};

/// A call waits this long for a leader: longer than an election takes.
const LEADER_TIMEOUT: Duration = Duration::from_millis(1500);
/// A read waits this long for this member to catch up, and then goes to another member.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub struct Consensus {
    pub raft: Raft,
    pub peers: Arc<Peers>,
    /// The leader whose entries or heartbeat this member last accepted, and when.
    heard: Mutex<Option<(u64, Instant)>>,
}

fn no_leader() -> Status {
    Status::unavailable("it knows of no leader; a majority of the members must be running and reach each other")
}

impl Consensus {
    pub fn new(raft: Raft, peers: Arc<Peers>) -> Consensus {
        Consensus { raft, peers, heard: Mutex::default() }
    }

    /// Calls `read` with Raft's metrics. They must never be held across an await, or Raft could not publish new ones.
    pub fn metrics<T>(&self, read: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    pub fn membership(&self) -> Membership {
        self.metrics(|metrics| metrics.membership_config.membership().clone())
    }

    /// Records that this member has just accepted entries or a heartbeat from `leader`.
    pub fn record_leader_contact(&self, leader: u64) {
        *self.heard.lock() = Some((leader, Instant::now()));
    }

    /// Returns the term if this member leads, has applied all that earlier leaders committed, and was acknowledged by a
    /// majority at most `within` ago.
    fn term_led(&self, within: Duration) -> Option<u64> {
        self.metrics(|metrics| {
            let is_only_voter = metrics.membership_config.voter_ids().eq([metrics.id]);
            let is_backed = is_only_voter || metrics.last_quorum_acked.is_some_and(|at| at.elapsed() <= within);
            let is_current = metrics.last_applied.is_some_and(|applied| applied.leader_id.term == metrics.current_term);
            (metrics.state.is_leader() && is_backed && is_current).then_some(metrics.current_term)
        })
    }

    /// Returns the term if this member leads and no other member can have been elected yet.
    pub fn leading_term(&self) -> Option<u64> {
        self.term_led(ELECTION_TIMEOUT.end)
    }

    /// Whether this member was elected and has applied all that earlier leaders committed. It may have been cut off since.
    pub fn has_taken_over(&self) -> bool {
        self.term_led(Duration::MAX).is_some()
    }

    /// Whether that member has been removed. A lagging member does not list a new member either, but can tell the two
    /// cases apart: a new member joined after the last membership change that is known here.
    pub fn has_removed(&self, member_identity: MemberIdentity) -> bool {
        self.metrics(|metrics| {
            let (newest, committed) = (&metrics.membership_config, &metrics.committed_membership_config);
            committed.log_id().is_some_and(|since| since.index >= member_identity.joined)
                && [newest, committed].iter().all(|it| it.membership().get_node(&member_identity.member).is_none())
        })
    }

    fn other_leader(&self, within: Duration) -> Option<(u64, String)> {
        let (leader, _) = self.heard.lock().filter(|(_, at)| at.elapsed() <= within)?;
        self.metrics(|metrics| {
            let address = &metrics.membership_config.membership().get_node(&leader)?.addr;
            (metrics.current_leader == Some(leader)).then(|| (leader, address.clone()))
        })
    }

    /// Whether this member's state is still being kept up to date.
    pub fn has_recent_leader(&self) -> bool {
        self.term_led(LEADER_TIMEOUT).is_some()
            || self.heard.lock().is_some_and(|(_, at)| at.elapsed() <= LEADER_TIMEOUT)
    }

    /// Returns the term that this member leads, or else an error that names the leader. It waits out an election.
    pub async fn lead(&self) -> Result<u64, Status> {
        let deadline = Instant::now() + LEADER_TIMEOUT;
        while Instant::now() < deadline {
            if let Some(term) = self.leading_term() {
                return Ok(term);
            }
            // A leader that has missed a heartbeat may be dead, and its successor is worth waiting for.
            if let Some((leader, address)) = self.other_leader(HEARTBEAT * 3 / 2) {
                let mut status = Status::unavailable(format!("the leader is member {leader}, at {address}"));
                if let Ok(address) = address.parse() {
                    status.metadata_mut().insert(LEADER_KEY, address);
                }
                return Err(status);
            }
            sleep(POLL_INTERVAL).await;
        }
        Err(no_leader())
    }

    /// On the leader, returns a log index that covers all acknowledged writes, once a majority confirms the leadership.
    pub async fn read_index(&self) -> Option<u64> {
        let linearizer = timeout(LEADER_TIMEOUT, self.raft.get_read_linearizer(ReadPolicy::ReadIndex)).await;
        Some(linearizer.ok()?.ok()?.read_log_id().index())
    }

    /// Returns when this member has applied all that was acknowledged before the call, so that a read is linearizable.
    pub async fn catch_up(&self) -> Result<(), Status> {
        let deadline = Instant::now() + LEADER_TIMEOUT;
        let index = loop {
            let index = if self.raft.is_leader() { self.read_index().await } else { self.ask_read_index().await };
            match index {
                Some(index) => break index,
                None if Instant::now() < deadline => sleep(10 * POLL_INTERVAL).await,
                None => return Err(no_leader()),
            }
        };
        let wait = self.raft.wait(Some(CATCH_UP_TIMEOUT));
        let applied = wait.applied_index_at_least(Some(index), "a read").await;
        applied.map(drop).map_err(|_| Status::unavailable("it is still catching up with the other members"))
    }

    async fn ask_read_index(&self) -> Option<u64> {
        let (leader, address) = self.other_leader(ELECTION_TIMEOUT.end)?;
        match self.peers.ask(leader, &address, &Question::ReadIndex, ELECTION_TIMEOUT.end).await {
            Ok(Answer::ReadIndex(index)) => Some(index),
            _ => None,
        }
    }

    /// If this member leads, transfers the leadership to the most up-to-date voter, and waits until that voter leads.
    pub async fn hand_over(&self) {
        let successor = self.metrics(|metrics| {
            let (matched, heard) = (metrics.replication.as_ref()?, metrics.heartbeat.as_ref()?);
            let is_alive =
                |voter: &u64| heard.get(voter).copied().flatten().is_some_and(|at| at.elapsed() <= LEADER_TIMEOUT);
            let others = metrics.membership_config.voter_ids().filter(|voter| *voter != metrics.id && is_alive(voter));
            others.max_by_key(|voter| (matched.get(voter).copied().flatten(), heard.get(voter).copied().flatten()))
        });
        let Some(successor) = successor else { return };
        tracing::info!("handing the leadership over to member {successor}");
        drop(self.raft.trigger().transfer_leader(successor).await);
        let deadline = Instant::now() + LEADER_TIMEOUT;
        while self.other_leader(HEARTBEAT).is_none() && Instant::now() < deadline {
            sleep(POLL_INTERVAL).await;
        }
    }
}
