//! Raft's calls to other members, over gRPC.

use std::collections::BTreeMap;
use std::future::{poll_fn, ready};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use omega_wire::peer::Envelope;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, StreamAppendError, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{AnyError, BasicNode, OptionalSend, RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::unanswered::Unanswered;
use super::{LogId, SnapshotPayload, Types};
use crate::format::peer::{Answer, Append, Appended, Candidacy, Heading, Question};
use crate::format::{pack_log_id, pack_membership, pack_vote, unpack_log_id, unpack_vote};
use crate::peers::{Connection, Peers, open, rpc, seal};

/// The limit on requests of one stream that the connection has not yet taken.
const MAX_QUEUED_APPENDS: usize = 16;
const VOTE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Network {
    peers: Arc<Peers>,
    /// The last committed entry that each member has acknowledged. A member that later lacks that entry has lost data.
    acknowledged: Arc<Mutex<BTreeMap<u64, LogId>>>,
}

impl Network {
    pub fn new(peers: Arc<Peers>) -> Network {
        Network { peers, acknowledged: Arc::default() }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = RaftClient;

    /// Creates a client for one member. Raft asks for one client for entries and another for heartbeats, so a heartbeat
    /// never queues behind a large entry.
    async fn new_client(&mut self, member: u64, node: &BasicNode) -> RaftClient {
        RaftClient {
            network: self.clone(),
            member,
            address: node.addr.clone(),
            connection: self.peers.connect(&node.addr),
        }
    }
}

/// Sends Raft's requests to one other member.
pub struct RaftClient {
    network: Network,
    member: u64,
    address: String,
    connection: Connection,
}

impl RaftClient {
    fn failed(&self, status: &Status) -> Unreachable<Types> {
        self.network.peers.note(self.member, &self.address, Some(status));
        Unreachable::new(&AnyError::error(status.message()))
    }

    async fn ask(&self, question: Question) -> Result<Answer, RPCError<Types>> {
        let answer = self.network.peers.ask(self.member, &self.address, &question, VOTE_TIMEOUT).await;
        answer.map_err(|status| self.failed(&status).into())
    }

    async fn request_vote(&self, question: Question) -> Result<VoteResponse<Types>, RPCError<Types>> {
        match self.ask(question).await? {
            Answer::Vote { vote, is_granted, last } => {
                Ok(VoteResponse::new(unpack_vote(vote), last.map(unpack_log_id), is_granted))
            }
            Answer::NoMember => {
                let peers = &self.network.peers;
                let reason =
                    format!("member {} has been removed from its cell; its data folder can be deleted", peers.own_id);
                peers.stop_reason.send_replace(Some(reason));
                Err(Unreachable::new(&AnyError::error("this member has been removed")).into())
            }
            _ => Err(self.failed(&Status::internal("it answers another question")).into()),
        }
    }

    /// Decodes and checks the answer to an append. `known` is what the member had acknowledged before this call began.
    fn check_answer(
        &self,
        answer: Result<Envelope, Status>,
        known: Option<LogId>,
    ) -> Result<StreamAppendResult<Types>, Status> {
        let answer = answer?;
        if answer.introduction.is_some() {
            self.network.peers.recognise(answer.introduction.as_ref())?;
        }
        let result = open::<Appended>(&answer)?.unpack();
        match (&result, known) {
            // openraft would stop the leader if it saw this conflict.
            (Err(StreamAppendError::Conflict(lacking)), Some(known))
                if lacking.index <= known.index && lacking.leader_id <= known.leader_id =>
            {
                let problem =
                    "it has lost entries that it had acknowledged, as an old copy of its folder would; remove it";
                return Err(Status::failed_precondition(problem));
            }
            _ => self.network.peers.note(self.member, &self.address, None),
        }
        Ok(result)
    }

    async fn append(
        &self,
        mut requests: impl Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    ) -> Result<BoxStream<'_, Result<StreamAppendResult<Types>, RPCError<Types>>>, Status> {
        // Raft's backoff after a failure happens inside this stream. A call that failed without polling the stream
        // would be repeated at once.
        let Some(first) = requests.next().await else { return Ok(stream::empty().boxed()) };
        let (mut introduction, known) = (Some(self.network.peers.introduction(self.member)), self.known());
        let (committed, unanswered) = (Arc::new(Mutex::new(None)), Arc::new(Mutex::new(Unanswered::default())));
        let (seen, sent) = (committed.clone(), unanswered.clone());
        let envelopes = stream::iter([first]).chain(requests).map(move |request| {
            *seen.lock() = request.leader_commit;
            sent.lock().note_request(&request);
            seal(introduction.take(), &Append::pack(&request))
        });
        // Raft's stream reads the log when it is polled, so it must end with this call and not live on in the connection.
        let (sender, queued) = mpsc::channel(MAX_QUEUED_APPENDS);
        let feed = async move {
            let mut envelopes = pin!(envelopes);
            while let Some(envelope) = envelopes.next().await
                && sender.send(envelope).await.is_ok()
            {}
        };
        // `feed` has no task of its own, so no request is made between the check of an answer and Raft's use of that
        // answer.
        let mut feed = feed.boxed().fuse();
        let mut client = rpc(self.network.peers.channel(&self.connection)?);
        let mut call = pin!(client.append(ReceiverStream::new(queued)));
        let mut answers = poll_fn(|context| {
            _ = feed.poll_unpin(context);
            call.poll_unpin(context)
        })
        .await?
        .into_inner();
        let answers = stream::poll_fn(move |context| {
            _ = feed.poll_unpin(context);
            answers.poll_next_unpin(context)
        });
        let check_answer = move |answer| {
            let result = self.check_answer(answer, known).map_err(|status| self.failed(&status))?;
            if let (Ok(Some(matched)), Some(committed)) = (&result, *committed.lock()) {
                let safe = (*matched).min(committed);
                self.network
                    .acknowledged
                    .lock()
                    .entry(self.member)
                    .and_modify(|it| *it = safe.max(*it))
                    .or_insert(safe);
            }
            Ok(unanswered.lock().note_answer(&result).then_some(result))
        };
        Ok(answers.map(check_answer).filter_map(|judged| ready(judged.transpose())).boxed())
    }

    fn known(&self) -> Option<LogId> {
        self.network.acknowledged.lock().get(&self.member).copied()
    }

    async fn send_snapshot(
        &self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, SnapshotPayload>,
    ) -> Result<VoteOf<Types>, Status> {
        let (SnapshotPayload::Outgoing(pieces), meta) = (snapshot.snapshot, snapshot.meta) else {
            return Err(Status::internal("the snapshot is not one to send"));
        };
        let members = &meta.last_membership;
        let heading = Heading {
            vote: pack_vote(&vote),
            applied: meta.last_log_id.as_ref().map(pack_log_id),
            membership: (members.log_id().as_ref().map(pack_log_id), pack_membership(members.membership())),
        };
        let heading = seal(Some(self.network.peers.introduction(self.member)), &heading);
        // If the reading fails, the archive lacks its checksum and is refused.
        let pieces = ReceiverStream::new(pieces)
            .filter_map(async |piece| Some(Envelope { introduction: None, content: piece.ok()? }));
        tracing::info!("sending member {} a snapshot", self.member);
        let answer = rpc(self.network.peers.channel(&self.connection)?)
            .install(stream::iter([heading]).chain(pieces))
            .await?
            .into_inner();
        match self.network.peers.recognise(answer.introduction.as_ref()).and_then(|_| open(&answer))? {
            Answer::Installed(vote) => Ok(unpack_vote(vote)),
            _ => Err(Status::internal("it answers another question")),
        }
    }
}

impl RaftNetworkV2<Types> for RaftClient {
    type SnapshotData = SnapshotPayload;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let mut answers = self.append(stream::iter([request])).await.map_err(|status| self.failed(&status))?;
        Ok(match answers.next().await.ok_or_else(|| self.failed(&Status::unavailable("it closed the stream")))?? {
            Ok(_) => AppendEntriesResponse::Success,
            Err(StreamAppendError::Conflict(_)) => AppendEntriesResponse::Conflict,
            Err(StreamAppendError::HigherVote(vote)) => AppendEntriesResponse::HigherVote(vote),
        })
    }

    /// Sends pipelined appends. There is no deadline, since a sync may take long; pings end a connection that is dead.
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<StreamAppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + OptionalSend + Unpin + 'static,
    {
        let client = &*self;
        async move { client.append(requests).await.map_err(|status| client.failed(&status).into()) }.boxed()
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.request_vote(Question::Vote(Candidacy::pack(&request))).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.request_vote(Question::PreVote(Candidacy::pack(&request))).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (vote, last) = (pack_vote(request.from_leader()), request.last_log_id().map(pack_log_id));
        self.ask(Question::HandOver { vote, to: *request.to_node_id(), last }).await.map(|_| Ok(()))
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, SnapshotPayload>,
        cancel: impl Future<Output = ReplicationClosed> + OptionalSend + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = self.send_snapshot(vote, snapshot) => sent.map(SnapshotResponse::new).map_err(|status| self.failed(&status).into()),
        }
    }
}
