//! Accepts connections, and hands their calls to the two services.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use omega_cell::limits::MAX_TRANSACTION_BYTES;
use omega_wire::peer::peer_server::PeerServer;
use omega_wire::proto::store_server::StoreServer;
use tokio::net::TcpListener;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use super::auth::{admit_members, check_epoch};
use super::{PeerService, Service};
use crate::StoreError;
use crate::peers::MAX_MESSAGE_BYTES;

/// This is enough for a transaction and the few fields around it.
const MAX_REQUEST_BYTES: usize = MAX_TRANSACTION_BYTES + 4096;
const MAX_STREAMS_PER_CONNECTION: u32 = 1024;
/// Further connections wait in the listener's backlog.
const MAX_HANDSHAKES: usize = 16_384;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A client that answers no ping loses its connection, and with it its watches.
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// Heartbeats that time out reset their streams, and HTTP/2 takes many such resets for an attack.
const MAX_PENDING_RESETS: usize = 1024;

/// Serves clients and members. Completes only if the server fails.
pub async fn serve(service: Arc<Service>, listener: TcpListener) -> StoreError {
    let (peers, epoch) = (service.consensus.peers.clone(), service.replica.epoch);
    // The handshake is done here, because tonic's own TLS would never replace its first certificate.
    let shake_hands = move |connection: std::io::Result<_>| {
        let tls = peers.certificate.current();
        tokio::spawn(async move { tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.serving.accept(connection?)).await? })
    };
    let handshakes = TcpIncoming::from(listener).with_nodelay(Some(true)).map(shake_hands);
    let connections = handshakes.buffer_unordered(MAX_HANDSHAKES).filter_map(|shaken| {
        let connection = shaken.ok().map(|it| it.inspect_err(|error| tracing::debug!("a connection failed: {error}")));
        std::future::ready(connection.filter(Result::is_ok))
    });
    let peer = PeerServer::new(PeerService(service.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let store = StoreServer::from_arc(service).max_decoding_message_size(MAX_REQUEST_BYTES);
    let server = Server::builder()
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_max_pending_accept_reset_streams(Some(MAX_PENDING_RESETS))
        .add_service(InterceptedService::new(store, move |request| check_epoch(request, epoch)))
        .add_service(InterceptedService::new(peer, admit_members))
        .serve_with_incoming(connections);
    server.await.map_or_else(StoreError::failed, |()| StoreError::failed("its listener closed"))
}
