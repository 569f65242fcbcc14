//! Lists, adds and removes members, and compares their states.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use omega_wire::proto;
use openraft::{BasicNode, ChangeMembers};
use tonic::Status;

use super::Service;
use super::peer::HASH_TIMEOUT;
use crate::command::Batch;
use crate::format::peer::{Answer, Question};
use crate::peers::describe;
use crate::setup::{MAX_MEMBERS, check_address};

const STATUS_TIMEOUT: Duration = Duration::from_secs(1);
const CHANGE_TIMEOUT: Duration = Duration::from_secs(8);

impl Service {
    /// Returns the members' addresses by id. The address of a member without peers is wherever it listens now.
    pub fn addresses(&self) -> BTreeMap<u64, String> {
        let all: BTreeMap<u64, String> =
            self.consensus.membership().nodes().map(|(id, node)| (*id, node.addr.clone())).collect();
        if all.len() > 1 { all } else { BTreeMap::from([(self.consensus.peers.own_id, self.address.clone())]) }
    }

    async fn ask_all(&self, question: impl Fn() -> Question, timeout: Duration) -> Vec<proto::Member> {
        let (peers, voters) = (&self.consensus.peers, self.consensus.membership().voter_ids().collect::<BTreeSet<_>>());
        let ask = async |(id, address): (u64, String)| {
            let answer = if id == peers.own_id {
                self.answer(question()).await
            } else {
                peers.ask(id, &address, &question(), timeout).await
            };
            let mut member = proto::Member { id, address, is_voter: voters.contains(&id), ..Default::default() };
            member.certificate_expires = peers.certificate_expiry(id).filter(|_| answer.is_ok()).map_or(0, |it| it.0);
            match answer {
                Ok(Answer::Standing { revision, is_leading }) => {
                    (member.revision, member.is_leader) = (revision, is_leading)
                }
                Ok(Answer::Hash { revision, hash }) => {
                    (member.revision, member.hash) = (revision, blake3::Hash::from(hash).to_string())
                }
                Ok(_) => member.problem = "it answers another question".into(),
                Err(status) => member.problem = describe(&status),
            }
            member
        };
        join_all(self.addresses().into_iter().map(ask)).await
    }

    /// Returns the status of every member. It needs no leader, since this is how an operator sees that there is none.
    pub(super) async fn members(&self) -> Vec<proto::Member> {
        let mut members = self.ask_all(|| Question::Standing, STATUS_TIMEOUT).await;
        let leader_knows =
            |member: &&mut proto::Member| member.problem.is_empty() && self.consensus.leading_term().is_some();
        for member in members.iter_mut().filter(leader_knows) {
            let error = self.consensus.peers.last_error(member.id).filter(|error| error.is_permanent);
            member.problem = error.map(|error| error.description).unwrap_or_default();
        }
        members
    }

    /// Returns every member's hash of its state. All hash as they apply one marker in the log, so all hash the same
    /// revision.
    pub(super) async fn verify(&self) -> Result<Vec<proto::Member>, Status> {
        self.consensus.lead().await?;
        let marked = changed(self.consensus.raft.client_write(Batch::mark())).await?;
        Ok(self.ask_all(|| Question::Hash(marked.log_id.index), HASH_TIMEOUT).await)
    }

    /// Adds a member. It has no vote until it has caught up, so adding it never puts the majority at risk.
    pub(super) async fn add_member(&self, address: String) -> Result<proto::AddMemberReply, Status> {
        let _one_at_a_time = self.changing_members.lock().await;
        self.consensus.lead().await?;
        let (raft, addresses) = (&self.consensus.raft, self.addresses());
        check_address(&address, addresses.values()).map_err(Status::invalid_argument)?;
        if addresses.len() >= MAX_MEMBERS {
            return Err(Status::failed_precondition(format!(
                "a cell has at most {MAX_MEMBERS} members; remove one first"
            )));
        }
        let id = addresses.keys().copied().fold(self.consensus.peers.highest_id(), u64::max) + 1;
        if addresses.len() == 1 {
            self.folder.save_address(&self.address).map_err(|error| Status::internal(error.to_string()))?;
            // Changing an address is safe only here: with one member, there is no other that could take the address for
            // somebody else's.
            let own = addresses.iter().map(|(id, address)| (*id, BasicNode::new(address))).collect();
            changed(raft.change_membership(ChangeMembers::SetNodes(own), true)).await?;
            raft.runtime_config().tick(true);
        }
        let joined = changed(raft.add_learner(id, BasicNode::new(&address), false)).await?.log_id.index;
        let files = self.folder.files_for(id, address, joined).map_err(|error| Status::internal(error.to_string()))?;
        Ok(proto::AddMemberReply { id, files: files.into_iter().map(|(name, bytes)| (name.into(), bytes)).collect() })
    }

    pub(super) async fn remove_member(&self, id: u64) -> Result<(), Status> {
        let _one_at_a_time = self.changing_members.lock().await;
        self.consensus.lead().await?;
        let members = self.members().await;
        let Some(member) = members.iter().find(|member| member.id == id) else {
            return Err(Status::not_found(format!("there is no member {id}; see `omega member list`")));
        };
        let left: Vec<_> = members.iter().filter(|member| member.is_voter && member.id != id).collect();
        let healthy = left.iter().filter(|member| member.problem.is_empty()).count();
        if member.is_voter && healthy <= left.len() / 2 {
            let problem = format!(
                "without member {id}, {healthy} of {} voters would be working, which is no majority",
                left.len()
            );
            return Err(Status::failed_precondition(format!(
                "{problem}; first remove those that are down, or add another"
            )));
        }
        if id == self.consensus.peers.own_id {
            // The next leader removes this member, so the cell is never without a leader.
            self.consensus.hand_over().await;
            self.consensus.lead().await?;
            return Err(Status::unavailable("no other member took the leadership over"));
        }
        let change = if member.is_voter {
            ChangeMembers::RemoveVoters([id].into())
        } else {
            ChangeMembers::RemoveNodes([id].into())
        };
        changed(self.consensus.raft.change_membership(change, false)).await?;
        self.consensus.peers.retire(id)
    }

    /// On the leader, promotes learners that have caught up, and finishes a membership change that a crash interrupted.
    pub async fn reconcile_members(&self) {
        let Ok(_one_at_a_time) = self.changing_members.try_lock() else { return };
        let (caught_up, is_joint) = self.consensus.metrics(|metrics| {
            let (members, committed) =
                (metrics.membership_config.membership(), metrics.local_committed.map_or(0, |it| it.index));
            let matched = |learner: &u64| metrics.replication.as_ref()?.get(learner).copied()?;
            let is_close = |learner: &u64| matched(learner).is_some_and(|it| it.index + MAX_PROMOTION_LAG >= committed);
            (members.learner_ids().filter(is_close).collect::<BTreeSet<_>>(), members.get_joint_config().len() > 1)
        });
        let is_reachable = |learner: &u64| self.consensus.peers.last_error(*learner).is_none();
        let promoted: BTreeSet<u64> =
            caught_up.into_iter().filter(|learner| !is_joint && is_reachable(learner)).collect();
        if is_joint || !promoted.is_empty() {
            match changed(self.consensus.raft.change_membership(ChangeMembers::AddVoterIds(promoted), false)).await {
                Ok(_) => {
                    tracing::info!("the voters are now {:?}", Vec::from_iter(self.consensus.membership().voter_ids()))
                }
                Err(status) => tracing::debug!("the members could not be changed yet: {}", status.message()),
            }
        }
    }
}

/// A learner is promoted when it is at most this many log entries behind, since it is never exactly level in a busy
/// cell.
const MAX_PROMOTION_LAG: u64 = 64;

async fn changed<T, E: std::error::Error>(change: impl Future<Output = Result<T, E>>) -> Result<T, Status> {
    let unsure =
        |why: String| Status::failed_precondition(format!("{why}; `omega member list` shows how things stand"));
    let outcome = tokio::time::timeout(CHANGE_TIMEOUT, change).await;
    outcome
        .map_err(|_| unsure("no majority of the members has answered".into()))?
        .map_err(|error| unsure(error.to_string()))
}
