//! Answers the other members.

use std::fs::File;
use std::io::{self, BufReader};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use omega_wire::peer::Envelope;
use omega_wire::peer::peer_server::Peer;
use openraft::raft::{TransferLeaderRequest, VoteResponse};
use openraft::{Snapshot, SnapshotMeta};
use tempfile::TempPath;
use tokio::io::AsyncWriteExt;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer as Reply, Answers, Service};
use crate::archive;
use crate::consensus::Consensus;
use crate::credentials::MemberIdentity;
use crate::format::peer::{Answer, Append, Appended, Heading, Question};
use crate::format::{pack_log_id, pack_vote, unpack_log_id, unpack_membership, unpack_vote};
use crate::peers::{open, seal};
use crate::raft::{SnapshotPayload, StoredMembership, Types};

/// How long a member gets to apply a marker and hash its state.
pub const HASH_TIMEOUT: Duration = Duration::from_secs(120);

pub struct PeerService(pub Arc<Service>);

fn stopping(_: impl std::error::Error) -> Status {
    Status::unavailable("it is stopping")
}

fn vote_answer(response: VoteResponse<Types>) -> Answer {
    let last = response.last_log_id.as_ref().map(pack_log_id);
    Answer::Vote { vote: pack_vote(&response.vote), is_granted: response.vote_granted, last }
}

impl Service {
    pub(super) async fn answer(&self, question: Question) -> Result<Answer, Status> {
        let raft = &self.consensus.raft;
        Ok(match question {
            Question::Vote(candidacy) => vote_answer(raft.vote(candidacy.unpack()).await.map_err(stopping)?),
            Question::PreVote(candidacy) => vote_answer(raft.pre_vote(candidacy.unpack()).await.map_err(stopping)?),
            Question::HandOver { vote, to, last } => {
                let request = TransferLeaderRequest::new(unpack_vote(vote), to, last.map(unpack_log_id));
                // If the transfer is declined, an ordinary election follows.
                drop(raft.handle_transfer_leader(request).await.map_err(stopping)?);
                Answer::Done
            }
            Question::ReadIndex => {
                Answer::ReadIndex(self.consensus.read_index().await.ok_or(Status::unavailable("it does not lead"))?)
            }
            Question::Standing => Answer::Standing {
                revision: self.replica.hub.revision().0,
                is_leading: self.consensus.leading_term().is_some(),
            },
            Question::Rules => Answer::Rules(self.replica.rules.newest()),
            Question::Clocks => Answer::Clocks(self.replica.clock.report()),
            Question::Hash(index) => {
                raft.wait(Some(HASH_TIMEOUT)).applied_index_at_least(Some(index), "a hash").await.map_err(stopping)?;
                let (revision, hash) = self.replica.hash_at(index).await.map_err(Status::unavailable)?;
                Answer::Hash { revision: revision.0, hash: hash.into() }
            }
        })
    }

    /// Receives a snapshot's archive into a file. None of it is used unless all of it has arrived unaltered.
    async fn receive(&self, mut pieces: Streaming<Envelope>) -> Result<TempPath, Status> {
        let unwritable = |error: io::Error| Status::unavailable(format!("it cannot store the snapshot: {error}"));
        let (file, path) = self.replica.database.new_spool().map_err(unwritable)?.into_parts();
        let mut file = tokio::fs::File::from_std(file);
        while let Some(piece) = pieces.message().await? {
            file.write_all(&piece.content).await.map_err(unwritable)?;
        }
        file.flush().await.and(file.sync_all().await).map_err(unwritable)?;
        let check = move || archive::check(BufReader::new(File::open(&path)?)).map(|()| path);
        tokio::task::spawn_blocking(check).await.map_err(stopping)?.map_err(unwritable)
    }
}

/// Returns the member in the caller's certificate. It is `None` only in the simulation, which has no TLS.
fn member_identity<T>(request: &Request<T>) -> Option<MemberIdentity> {
    request.extensions().get().copied()
}

/// Returns the caller's id, which must be the one in its certificate.
fn identify(consensus: &Consensus, member_identity: Option<MemberIdentity>, first: &Envelope) -> Result<u64, Status> {
    let introduction = first.introduction.as_ref();
    if member_identity.zip(introduction).is_some_and(|(member_identity, said)| {
        (member_identity.member, member_identity.epoch) != (said.from, said.epoch)
    }) {
        return Err(Status::permission_denied("the certificate is another member's"));
    }
    consensus.peers.recognise(introduction)
}

fn check_is_member(consensus: &Consensus, member_identity: Option<MemberIdentity>) -> Result<(), Status> {
    match member_identity.filter(|member_identity| consensus.has_removed(*member_identity)) {
        Some(MemberIdentity { member, .. }) => {
            Err(Status::permission_denied(format!("member {member} has been removed")))
        }
        None => Ok(()),
    }
}

async fn first_of(envelopes: &mut Streaming<Envelope>) -> Result<Envelope, Status> {
    envelopes.message().await?.ok_or_else(|| Status::invalid_argument("the call is empty"))
}

#[tonic::async_trait]
impl Peer for PeerService {
    type AppendStream = Answers<Envelope>;

    async fn append(&self, request: Request<Streaming<Envelope>>) -> Reply<Self::AppendStream> {
        let (consensus, member_identity, mut envelopes) =
            (self.0.consensus.clone(), member_identity(&request), request.into_inner());
        // Answering only after the first envelope would cost each call a round trip, so the check is inside the stream.
        let serve = async move {
            let Some(first) = envelopes.message().await? else { return Ok(stream::empty().boxed()) };
            let leader = identify(&consensus, member_identity, &first)?;
            check_is_member(&consensus, member_identity)?;
            let judge = consensus.clone();
            let unpack = move |envelope: Result<Envelope, Status>| {
                open::<Append>(&check_is_member(&judge, member_identity).and(envelope).ok()?).ok()?.unpack().ok()
            };
            let requests =
                stream::iter([Ok(first)]).chain(envelopes).scan((), move |(), it| std::future::ready(unpack(it)));
            let mut introduction = Some(consensus.peers.introduction(leader));
            let answers = consensus.raft.stream_append(requests).map(move |result| {
                let result = result.map_err(stopping)?;
                if !matches!(result, Err(openraft::raft::StreamAppendError::HigherVote(_))) {
                    consensus.record_leader_contact(leader);
                }
                Ok(seal(introduction.take(), &Appended::pack(&result)))
            });
            Ok::<_, Status>(answers.boxed())
        };
        Ok(Response::new(futures_util::TryStreamExt::try_flatten(stream::once(serve)).boxed()))
    }

    async fn ask(&self, request: Request<Envelope>) -> Reply<Envelope> {
        let (consensus, member_identity) = (&self.0.consensus, member_identity(&request));
        let (asker, question) = (identify(consensus, member_identity, request.get_ref())?, open(request.get_ref())?);
        let answer = match check_is_member(consensus, member_identity) {
            Ok(()) => self.0.answer(question).await?,
            Err(_) if matches!(question, Question::PreVote(_)) => Answer::NoMember,
            Err(removed) => return Err(removed),
        };
        Ok(Response::new(seal(Some(consensus.peers.introduction(asker)), &answer)))
    }

    async fn install(&self, request: Request<Streaming<Envelope>>) -> Reply<Envelope> {
        let (consensus, member_identity, mut envelopes) =
            (&self.0.consensus, member_identity(&request), request.into_inner());
        let first = first_of(&mut envelopes).await?;
        let leader = identify(consensus, member_identity, &first)?;
        check_is_member(consensus, member_identity)?;
        let Heading { vote, applied, membership: (since, membership) } = open(&first)?;
        let membership = unpack_membership(membership).map_err(|error| Status::invalid_argument(error.to_string()))?;
        let last_membership = StoredMembership::new(since.map(unpack_log_id), membership);
        let meta = SnapshotMeta { last_log_id: applied.map(unpack_log_id), last_membership };
        let snapshot = Snapshot { meta, snapshot: SnapshotPayload::Received(self.0.receive(envelopes).await?) };
        let installed = consensus.raft.install_full_snapshot(unpack_vote(vote), snapshot).await.map_err(stopping)?;
        Ok(Response::new(seal(
            Some(consensus.peers.introduction(leader)),
            &Answer::Installed(pack_vote(&installed.vote)),
        )))
    }
}
