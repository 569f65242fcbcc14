//! The gRPC server.

mod auth;
mod calls;
mod claims;
mod commit;
mod history;
mod issue;
mod list;
mod listen;
mod members;
mod peer;
mod relay;
mod renewals;
mod surroundings;
mod watch;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use omega_cell::{Object, Uid};
use omega_wire::proto::store_server::Store;
use omega_wire::{EPOCH_KEY, TIME_KEY, proto};
use parking_lot::Mutex;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use self::auth::{bearer, object_of};
pub use self::listen::serve;
pub use self::peer::PeerService;
use self::relay::Relay;
use crate::StoreError;
use crate::access::{Call, Entry};
use crate::consensus::Consensus;
use crate::credentials::Credentials;
use crate::export;
use crate::folder::{Folder, write_admin_config};
use crate::leases::Leases;
use crate::proposer::Proposer;
use crate::replica::Replica;
use crate::setup::read_admin_config;

type Answers<T> = BoxStream<'static, Result<T, Status>>;
type Answer<T> = Result<Response<T>, Status>;

/// This member's view of the leadership. Long-lived streams watch it to know when they must end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LeaderStatus {
    pub has_leader: bool,
    pub is_leader: bool,
}

pub struct Service {
    cell_id: String,
    /// The address at which others reach this member while it has no peers.
    address: String,
    folder: Arc<Folder>,
    credentials: Credentials,
    pub replica: Arc<Replica>,
    pub consensus: Arc<Consensus>,
    pub proposer: Proposer,
    pub leases: Arc<Mutex<Leases>>,
    pub relay: Relay,
    pub leader_status: tokio::sync::watch::Sender<LeaderStatus>,
    /// The members' addresses, as last announced to the watchers.
    pub announced: tokio::sync::watch::Sender<Vec<String>>,
    changing_members: tokio::sync::Mutex<()>,
    /// Serialises changes of credentials, so that two admins cannot each revoke the other and leave no admin, or each
    /// give the same account a credential.
    changing_credentials: tokio::sync::Mutex<()>,
}

impl Service {
    pub fn new(
        cell_id: String,
        address: String,
        folder: Arc<Folder>,
        credentials: Credentials,
        replica: Arc<Replica>,
        consensus: Arc<Consensus>,
        proposer: Proposer,
    ) -> Service {
        let leader_status = tokio::sync::watch::Sender::new(LeaderStatus { has_leader: false, is_leader: false });
        Service {
            cell_id,
            address,
            folder,
            credentials,
            replica,
            consensus,
            proposer,
            leases: Arc::default(),
            relay: Relay::default(),
            leader_status,
            announced: Default::default(),
            changing_members: Default::default(),
            changing_credentials: Default::default(),
        }
    }

    /// Returns all members' addresses, with this member's first.
    pub fn client_addresses(&self) -> Vec<String> {
        let mut addresses = self.addresses();
        addresses.remove(&self.consensus.peers.own_id).into_iter().chain(addresses.into_values()).collect()
    }

    /// Returns the addresses to announce to clients. There are none for a member without peers, since its clients may
    /// reach it by another address than it knows.
    pub fn addresses_to_tell(&self) -> Vec<String> {
        Some(self.client_addresses()).filter(|all| all.len() > 1).unwrap_or_default()
    }

    /// Writes `admin.conf` with the current addresses. An existing file of this cell keeps its certificate, which may
    /// be a renewed one.
    pub fn write_admin_config(&self) -> Result<PathBuf, StoreError> {
        let there = read_admin_config(self.folder.path()).filter(|it| it.authority == self.credentials.authority());
        let mut config = there.unwrap_or_else(|| self.credentials.admin_config(Vec::new()));
        config.addresses = self.client_addresses();
        write_admin_config(self.folder.path(), &config)
    }

    fn reply<T>(&self, answer: T) -> Response<T> {
        let mut response = Response::new(answer);
        response.metadata_mut().insert(EPOCH_KEY, self.replica.epoch.into());
        if let Some(time) = self.replica.clock.time_for_clients() {
            response.metadata_mut().insert(TIME_KEY, time.0.into());
        }
        response
    }

    /// Ends `answers` with an error once `holds` returns false, so that the client goes to another member.
    fn while_true<T: Send + 'static>(&self, answers: Answers<T>, holds: fn(&LeaderStatus) -> bool) -> Answers<T> {
        // The caller has just checked the condition, so only later changes count.
        let mut leader_status = self.leader_status.subscribe();
        let ends = async move {
            while leader_status.changed().await.is_ok() && holds(&leader_status.borrow_and_update()) {}
            Err(Status::unavailable("it has lost its leader, or its leadership"))
        };
        // The `None` marks the end of `answers`. Without it the merged stream would go on waiting for `ends`.
        let answers = answers.map(Some).chain(stream::iter([None]));
        stream::select(answers, stream::once(ends).map(Some)).scan((), |(), item| std::future::ready(item)).boxed()
    }
}

/// Runs a possibly long read away from the threads that commit.
async fn read<T: Send + 'static>(
    replica: &Arc<Replica>,
    read: impl FnOnce(&Replica) -> io::Result<T> + Send + 'static,
) -> Result<T, Status> {
    let replica = replica.clone();
    match tokio::task::spawn_blocking(move || read(&replica)).await {
        Ok(outcome) => outcome.map_err(|error| Status::data_loss(format!("the store cannot read its data: {error}"))),
        Err(_) => Err(Status::unavailable("the store is stopping")),
    }
}

/// Every call must begin by admitting its caller.
#[tonic::async_trait]
impl Store for Service {
    type CommitStream = Answers<proto::CommitReply>;
    type ListStream = Answers<proto::Frame>;
    type WatchStream = Answers<proto::WatchReply>;
    type JournalStream = Answers<proto::Record>;
    type KeepAliveStream = Answers<proto::KeepAliveReply>;
    type LogsStream = Answers<proto::LogChunk>;
    type BackupStream = Answers<proto::BackupPiece>;
    type ExecStream = Answers<proto::RelayOutput>;
    type ForwardStream = Answers<proto::RelayOutput>;
    type UsageStream = Answers<proto::UsageReply>;
    type ServeCallsStream = Answers<proto::NodeCall>;
    type AnswerCallStream = Answers<proto::RelayInput>;

    async fn hello(&self, request: Request<proto::HelloRequest>) -> Answer<proto::HelloReply> {
        if !request.get_ref().may_be_stale {
            self.consensus.catch_up().await?;
        }
        let caller = self.admit(bearer(&request)?, Call::Hello).await?;
        Ok(self.reply(proto::HelloReply {
            cell_id: self.cell_id.clone(),
            epoch: self.replica.epoch,
            revision: self.replica.hub.revision().0,
            identity: caller.name(),
            role: caller.grant.role.to_string(),
            addresses: self.addresses_to_tell(),
        }))
    }

    async fn commit(&self, request: Request<Streaming<proto::CommitRequest>>) -> Answer<Self::CommitStream> {
        let caller = self.admit_to_leader(bearer(&request)?, Call::Commit).await?;
        Ok(self.reply(commit::serve(self, caller, request.into_inner())))
    }

    async fn list(&self, request: Request<proto::ListRequest>) -> Answer<Self::ListStream> {
        let proto::ListRequest { kind, namespace, .. } = request.get_ref();
        let caller = self.admit_reader(bearer(&request)?, Call::List { kind, namespace }).await?;
        let frames = list::serve(&self.replica, caller.grant.clone(), request.into_inner()).await?;
        Ok(self.reply(caller.until_revoked(frames)))
    }

    async fn watch(&self, request: Request<proto::WatchRequest>) -> Answer<Self::WatchStream> {
        let caller = self.admit_reader(bearer(&request)?, Call::Watch { node: &request.get_ref().node }).await?;
        let with_addresses = request.get_ref().with_addresses;
        let mut replies = watch::serve(self.replica.clone(), caller.grant.clone(), request.into_inner()).await?;
        if with_addresses {
            replies = stream::select(replies, watch::addresses(self.announced.subscribe())).boxed();
        }
        Ok(self.reply(self.while_true(caller.until_revoked(replies), |leader_status| leader_status.has_leader)))
    }

    async fn journal(&self, request: Request<proto::JournalRequest>) -> Answer<Self::JournalStream> {
        let caller = self.admit_reader(bearer(&request)?, Call::Journal).await?;
        let records = history::serve(self.replica.clone(), caller.grant.clone(), request.into_inner()).await?;
        Ok(self.reply(caller.until_revoked(records)))
    }

    async fn journal_span(&self, request: Request<proto::JournalSpanRequest>) -> Answer<proto::JournalSpanReply> {
        self.admit_reader(bearer(&request)?, Call::Journal).await?;
        history::describe(&self.replica, request.into_inner()).await.map(|answer| self.reply(answer))
    }

    async fn journal_stats(&self, request: Request<proto::JournalStatsRequest>) -> Answer<proto::JournalStatsReply> {
        self.admit_reader(bearer(&request)?, Call::Schedulers).await?;
        let stats = history::stats(&self.replica, request.into_inner()).await?;
        Ok(self.reply(proto::JournalStatsReply { json: serde_json::json!(stats).to_string() }))
    }

    async fn keep_alive(&self, request: Request<Streaming<proto::KeepAliveRequest>>) -> Answer<Self::KeepAliveStream> {
        let caller = self.admit_to_leader(bearer(&request)?, Call::KeepAlive(None)).await?;
        Ok(self.reply(renewals::serve(self, caller, request.into_inner())))
    }

    async fn schedulers(&self, request: Request<proto::SchedulersRequest>) -> Answer<proto::SchedulersReply> {
        self.admit_to_leader(bearer(&request)?, Call::Schedulers).await?;
        Ok(self.reply(self.replica.scheduler_stats.lock().reply()))
    }

    async fn logs(&self, request: Request<proto::LogRequest>) -> Answer<Self::LogsStream> {
        let (uid, removed_at) = (Uid(request.get_ref().pod), request.get_ref().removed_at);
        let mut pod = object_of(&self.replica, &self.consensus, uid).await?;
        let caller = self.admit_to_leader(bearer(&request)?, Call::Logs(pod.as_ref().map(Object::key))).await?;
        if let (None, Some(revision)) = (&pod, removed_at) {
            pod = history::removed_object(&self.replica, uid, revision).await?;
            caller.grant.check_call(Call::Logs(pod.as_ref().map(Object::key)))?;
        }
        Ok(self.reply(caller.until_revoked(calls::logs(self, pod, request.into_inner())?)))
    }

    async fn exec(&self, request: Request<Streaming<proto::RelayInput>>) -> Answer<Self::ExecStream> {
        let caller = self.admit_to_leader(bearer(&request)?, Call::Enter(Entry::Command, None)).await?;
        Ok(self.reply(calls::enter(self, caller, Entry::Command, request.into_inner())))
    }

    async fn forward(&self, request: Request<Streaming<proto::RelayInput>>) -> Answer<Self::ForwardStream> {
        let caller = self.admit_to_leader(bearer(&request)?, Call::Enter(Entry::Port, None)).await?;
        Ok(self.reply(calls::enter(self, caller, Entry::Port, request.into_inner())))
    }

    async fn usage(&self, request: Request<proto::UsageRequest>) -> Answer<Self::UsageStream> {
        let caller = self.admit_to_leader(bearer(&request)?, Call::Usage).await?;
        let (replica, grant) = (self.replica.clone(), caller.grant.clone());
        let nodes = match request.into_inner().node {
            all if all.is_empty() => replica.usage_reports.lock().nodes(),
            one => vec![one.into()],
        };
        // One node at a time, so that a large cell holds up neither commits nor renewals.
        let replies = nodes.into_iter().filter_map(move |node| {
            let cell = &replica.machine.read().cell;
            replica.usage_reports.lock().shown_to(&grant, cell, &node).map(Ok)
        });
        Ok(self.reply(caller.until_revoked(stream::iter(replies).boxed())))
    }

    async fn serve_calls(&self, request: Request<proto::ServeCallsRequest>) -> Answer<Self::ServeCallsStream> {
        let node = &request.get_ref().node;
        let caller = self.admit_to_leader(bearer(&request)?, Call::ServeCalls { node }).await?;
        let calls = caller.until_revoked(self.relay.register(node.into()));
        Ok(self.reply(self.while_true(calls, |leader_status| leader_status.is_leader)))
    }

    async fn answer_call(&self, request: Request<Streaming<proto::RelayOutput>>) -> Answer<Self::AnswerCallStream> {
        let caller = self.admit(bearer(&request)?, Call::Answer).await?;
        let outputs = caller.clone().until_revoked(request.into_inner().boxed());
        let inputs = self.relay.answer(&caller.grant, outputs).await?;
        Ok(self.reply(caller.until_revoked(inputs)))
    }

    async fn list_members(&self, request: Request<proto::ListMembersRequest>) -> Answer<proto::Members> {
        self.admit_without_leader(bearer(&request)?, Call::Members).await?;
        Ok(self.reply(proto::Members { members: self.members().await }))
    }

    async fn add_member(&self, request: Request<proto::AddMemberRequest>) -> Answer<proto::AddMemberReply> {
        self.admit_to_leader(bearer(&request)?, Call::Operate).await?;
        Service::add_member(self, request.into_inner().address).await.map(|answer| self.reply(answer))
    }

    async fn remove_member(&self, request: Request<proto::RemoveMemberRequest>) -> Answer<proto::RemoveMemberReply> {
        self.admit_to_leader(bearer(&request)?, Call::Operate).await?;
        Service::remove_member(self, request.get_ref().id).await.map(|()| self.reply(proto::RemoveMemberReply {}))
    }

    async fn verify(&self, request: Request<proto::VerifyRequest>) -> Answer<proto::Members> {
        self.admit_to_leader(bearer(&request)?, Call::Operate).await?;
        Service::verify(self).await.map(|members| self.reply(proto::Members { members }))
    }

    async fn issue_credential(
        &self,
        request: Request<proto::IssueCredentialRequest>,
    ) -> Answer<proto::IssuedCredential> {
        let caller = self.admit_to_leader(bearer(&request)?, Call::Operate).await?;
        self.issue(caller.grant.author(), request.into_inner()).await.map(|answer| self.reply(answer))
    }

    async fn renew_credential(
        &self,
        request: Request<proto::RenewCredentialRequest>,
    ) -> Answer<proto::IssuedCredential> {
        let caller = self.admit_to_leader(bearer(&request)?, Call::Operate).await?;
        self.renew(caller.grant.author(), request.into_inner()).await.map(|answer| self.reply(answer))
    }

    async fn revoke_credential(
        &self,
        request: Request<proto::RevokeCredentialRequest>,
    ) -> Answer<proto::RevokeCredentialReply> {
        let caller = self.admit_to_leader(bearer(&request)?, Call::Operate).await?;
        self.revoke(caller.grant.author(), request.into_inner()).await?;
        Ok(self.reply(proto::RevokeCredentialReply {}))
    }

    async fn pod_credential(&self, request: Request<proto::PodCredentialRequest>) -> Answer<proto::PodCredentialReply> {
        let caller = self.admit_reader(bearer(&request)?, Call::PodCredential(None)).await?;
        let config = self.certify_pod(&caller.grant, Uid(request.get_ref().pod))?;
        Ok(self.reply(proto::PodCredentialReply { config }))
    }

    async fn claims(&self, request: Request<proto::ClaimsRequest>) -> Answer<proto::ClaimsReply> {
        self.admit_reader(bearer(&request)?, Call::ServeCalls { node: &request.get_ref().node }).await?;
        Ok(self.reply(claims::serve(&self.replica, request.get_ref())))
    }

    async fn backup(&self, request: Request<proto::BackupRequest>) -> Answer<Self::BackupStream> {
        let caller = match request.get_ref().may_be_stale {
            true => self.admit_without_leader(bearer(&request)?, Call::Operate).await?,
            false => self.admit_reader(bearer(&request)?, Call::Operate).await?,
        };
        let unreadable =
            |error: &dyn std::error::Error| Status::data_loss(format!("the store cannot read its data: {error}"));
        let files = self.folder.files().map_err(|error| unreadable(&error))?;
        let pieces = export::backup(&self.replica, files).await.map_err(|error| unreadable(&error))?;
        let pieces = ReceiverStream::new(pieces)
            .map(move |piece| piece.map(|data| proto::BackupPiece { data }).map_err(|it| unreadable(&it)));
        Ok(self.reply(caller.until_revoked(pieces.boxed())))
    }
}
