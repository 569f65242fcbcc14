//! Operates the store: its members, their agreement, and backups.

use std::collections::BTreeMap;
use std::time::Duration;

use omega_cell::{Revision, Timestamp};
use omega_wire::proto;
use serde::Serialize;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::link::rpc;
use crate::{Client, Error, Result};

/// A change of members takes a few commits, and a hash reads the whole state.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(30);
const VERIFY_TIMEOUT: Duration = Duration::from_secs(150);

/// One process of the store, as another member found it just now.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StoreMember {
    /// Its number, which no other member ever gets.
    pub id: u64,
    /// Its `host:port`.
    pub address: String,
    /// False while it is a learner, which is still catching up.
    pub is_voter: bool,
    /// Whether it leads.
    pub is_leader: bool,
    /// How far it has applied, if it answered.
    pub revision: Option<Revision>,
    /// From [`verify`]: the hash of its state at that revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<String>,
    /// When its certificate expires, if it answered. It renews that by itself.
    #[serde(skip)]
    pub certificate_expires: Option<Timestamp>,
    /// Why it did not answer, or is refused.
    pub problem: Option<String>,
}

fn members(answer: proto::Members) -> Vec<StoreMember> {
    let unless_empty = |text: String| Some(text).filter(|text| !text.is_empty());
    let member = |it: proto::Member| StoreMember {
        revision: it.problem.is_empty().then_some(Revision(it.revision)),
        certificate_expires: (it.certificate_expires > 0).then_some(Timestamp(it.certificate_expires)),
        id: it.id,
        address: it.address,
        is_voter: it.is_voter,
        is_leader: it.is_leader,
        hash: unless_empty(it.hash),
        problem: unless_empty(it.problem),
    };
    answer.members.into_iter().map(member).collect()
}

/// Returns the store's members. It works without a leader.
pub async fn list(client: &Client) -> Result<Vec<StoreMember>> {
    Ok(members(client.link.call(rpc!(list_members, proto::ListMembersRequest {})).await?.0))
}

/// Has every member hash its state at one revision. The hashes are equal unless a member is damaged.
pub async fn verify(client: &Client) -> Result<Vec<StoreMember>> {
    Ok(members(client.link.call_within(VERIFY_TIMEOUT, rpc!(verify, proto::VerifyRequest {})).await?.0))
}

/// Adds a member. Returns its id, and the files for its data folder.
pub async fn add(client: &Client, address: &str) -> Result<(u64, BTreeMap<String, Vec<u8>>)> {
    let request = proto::AddMemberRequest { address: address.into() };
    let (added, _) = client.link.call_within(CHANGE_TIMEOUT, rpc!(add_member, request)).await?;
    Ok((added.id, added.files))
}

/// Removes a member from the store.
pub async fn remove(client: &Client, id: u64) -> Result<()> {
    client.link.call_within(CHANGE_TIMEOUT, rpc!(remove_member, proto::RemoveMemberRequest { id })).await.map(drop)
}

/// Writes a backup to `output`. With `may_be_stale` it needs no leader, and may lack the last commits.
pub async fn backup(client: &Client, may_be_stale: bool, mut output: impl AsyncWrite + Unpin) -> Result<()> {
    let (mut pieces, route) = client.link.call(rpc!(backup, proto::BackupRequest { may_be_stale })).await?;
    let unwritable = |error| Error::System(format!("cannot write the backup: {error}"));
    while let Some(piece) = pieces.message().await.map_err(|status| route.error(status))? {
        output.write_all(&piece.data).await.map_err(unwritable)?;
    }
    output.flush().await.map_err(unwritable)
}
