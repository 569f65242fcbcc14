//! The gRPC server.

mod commit;
mod history;
mod list;
mod relay;
mod watch;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::BoxStream;
use omega_cell::limits::MAX_TRANSACTION_BYTES;
use omega_cell::{Author, Role, Uid};
use omega_wire::proto;
use omega_wire::proto::store_server::{Store, StoreServer};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Server, ServerTlsConfig};
use tonic::{Request, Response, Status, Streaming};

use self::relay::Relay;
use crate::StoreError;
use crate::credentials::identity_in;
use crate::leases::Leases;
use crate::proposer::Proposer;
use crate::replica::Replica;
use crate::standings::MAX_REPORT_BYTES;

/// A transaction, and the few fields around it.
const MAX_REQUEST_BYTES: usize = MAX_TRANSACTION_BYTES + 4096;
const MAX_STREAMS_PER_CONNECTION: u32 = 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A client that answers no ping loses its connection, and with it its watches.
const PING_INTERVAL: Duration = Duration::from_secs(30);

type Answers<T> = BoxStream<'static, Result<T, Status>>;
type Answer<T> = Result<Response<T>, Status>;

pub struct Service {
    cell_id: String,
    pub replica: Arc<Replica>,
    pub proposer: Proposer,
    pub leases: Mutex<Leases>,
    pub relay: Relay,
}

impl Service {
    pub fn new(cell_id: String, replica: Arc<Replica>, proposer: Proposer) -> Service {
        Service { cell_id, replica, proposer, leases: Mutex::default(), relay: Relay::default() }
    }
}

/// The future completes only if the server fails.
pub fn serve(
    service: Arc<Service>,
    tls: ServerTlsConfig,
    listener: TcpListener,
) -> Result<impl Future<Output = StoreError>, StoreError> {
    let store = StoreServer::from_arc(service).max_decoding_message_size(MAX_REQUEST_BYTES);
    let server = Server::builder()
        .tls_config(tls.timeout(HANDSHAKE_TIMEOUT))
        .map_err(|_| StoreError::failed("the certificates in credentials.json are damaged"))?
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .add_service(InterceptedService::new(store, authenticate))
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)));
    Ok(async { server.await.map_or_else(StoreError::failed, |()| StoreError::failed("its listener closed")) })
}

/// Lets in admins, the only clients that the cell's authority vouches for.
fn authenticate(mut request: Request<()>) -> Result<Request<()>, Status> {
    let identity = request.peer_certs().and_then(|chain| identity_in(chain.first()?));
    let identity = identity.ok_or_else(|| Status::unauthenticated("the certificate names no identity"))?;
    if identity.role != Role::Admin {
        return Err(Status::permission_denied("this store admits only admins"));
    }
    request.extensions_mut().insert(identity);
    Ok(request)
}

fn identity<T>(request: &Request<T>) -> Result<Author, Status> {
    request.extensions().get().cloned().ok_or_else(|| Status::unauthenticated("the call has no identity"))
}

/// Runs a read that may be long away from the threads that commit.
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

#[tonic::async_trait]
impl Store for Service {
    type CommitStream = Answers<proto::CommitReply>;
    type ListStream = Answers<proto::Frame>;
    type WatchStream = Answers<proto::WatchReply>;
    type JournalStream = Answers<proto::Record>;
    type LogsStream = Answers<proto::LogChunk>;
    type ServeLogsStream = Answers<proto::LogCall>;

    async fn hello(&self, request: Request<proto::HelloRequest>) -> Answer<proto::HelloReply> {
        Ok(Response::new(proto::HelloReply {
            cell_id: self.cell_id.clone(),
            epoch: self.replica.epoch,
            revision: self.replica.hub.revision().0,
            identity: identity(&request)?.name.to_string(),
        }))
    }

    async fn commit(&self, request: Request<Streaming<proto::CommitRequest>>) -> Answer<Self::CommitStream> {
        Ok(Response::new(commit::serve(self, identity(&request)?, request.into_inner())))
    }

    async fn list(&self, request: Request<proto::ListRequest>) -> Answer<Self::ListStream> {
        list::serve(&self.replica, request.into_inner()).await.map(Response::new)
    }

    async fn watch(&self, request: Request<proto::WatchRequest>) -> Answer<Self::WatchStream> {
        watch::serve(self.replica.clone(), request.into_inner()).await.map(Response::new)
    }

    async fn journal(&self, request: Request<proto::JournalRequest>) -> Answer<Self::JournalStream> {
        history::serve(self.replica.clone(), request.into_inner()).await.map(Response::new)
    }

    async fn keep_alive(&self, request: Request<proto::KeepAliveRequest>) -> Answer<proto::KeepAliveReply> {
        let proto::KeepAliveRequest { lease, report } = request.into_inner();
        let (cell, lease) = (&self.replica.machine.read().cell, Uid(lease));
        let held = self.leases.lock().renew(cell, lease, Instant::now());
        if report.len() > MAX_REPORT_BYTES {
            return Err(Status::invalid_argument("the report is past the limit of 64 KiB"));
        }
        if held && !report.is_empty() {
            self.replica.standings.lock().hear(cell, lease, report);
        }
        Ok(Response::new(proto::KeepAliveReply { held }))
    }

    async fn schedulers(&self, _: Request<proto::SchedulersRequest>) -> Answer<proto::SchedulersReply> {
        Ok(Response::new(self.replica.standings.lock().reply()))
    }

    async fn logs(&self, request: Request<proto::LogRequest>) -> Answer<Self::LogsStream> {
        let node = relay::node_with_logs(&self.replica.machine.read().cell, Uid(request.get_ref().pod))?;
        self.relay.ask(&node, request.into_inner()).map(Response::new)
    }

    async fn serve_logs(&self, request: Request<proto::ServeLogsRequest>) -> Answer<Self::ServeLogsStream> {
        Ok(Response::new(self.relay.register(request.into_inner().node.into())))
    }

    async fn answer_logs(&self, request: Request<Streaming<proto::LogChunk>>) -> Answer<proto::AnswerLogsReply> {
        self.relay.forward(request.into_inner()).await.map(|()| Response::new(proto::AnswerLogsReply {}))
    }
}
