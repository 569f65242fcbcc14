//! A client that speaks gRPC itself, so that no check of the library's comes before the store's.

use omega_wire::{Config, SERVER_NAME, proto};
use tokio::runtime::Runtime;
use tonic::client::Grpc;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Request, Status};

use super::Cell;

/// The fields of `omega.v1.CommitRequest` that it needs, with the transaction as any bytes.
#[derive(prost::Message)]
struct CommitRequest {
    #[prost(uint64, tag = 1)]
    epoch: u64,
    #[prost(fixed64, tag = 2)]
    session: u64,
    #[prost(uint64, tag = 4)]
    sequence: u64,
    #[prost(bytes, tag = 7)]
    transaction: Vec<u8>,
}

pub struct Wire {
    rpc: Grpc<Channel>,
    sessions: u64,
    runtime: Runtime,
}

impl Wire {
    pub fn connect(cell: &Cell) -> Wire {
        let config: Config = serde_json::from_str(&cell.read("data/admin.conf")).unwrap();
        let tls = ClientTlsConfig::new()
            .domain_name(SERVER_NAME)
            .ca_certificate(Certificate::from_pem(config.authority))
            .identity(Identity::from_pem(config.certificate, config.key));
        let endpoint = Endpoint::from_shared(format!("https://{}", cell.address())).unwrap().tls_config(tls).unwrap();
        let runtime = Runtime::new().unwrap();
        Wire { rpc: Grpc::new(runtime.block_on(endpoint.connect()).unwrap()), sessions: 0, runtime }
    }

    /// Sends an encoded transaction. The error is the store's, or the first refusal.
    pub fn commit(&mut self, transaction: Vec<u8>) -> Result<(), String> {
        self.sessions += 1;
        let request = CommitRequest { epoch: 1, session: self.sessions, sequence: 1, transaction };
        let (requests, path) = (futures_util::stream::iter([request]), "/omega.v1.Store/Commit".parse().unwrap());
        let reply: Result<Option<proto::CommitReply>, Status> = self.runtime.block_on(async {
            self.rpc.ready().await.unwrap();
            let replies = self.rpc.streaming(Request::new(requests), path, tonic_prost::ProstCodec::default()).await?;
            replies.into_inner().message().await
        });
        let verdicts = reply.map_err(|status| format!("{:?}: {}", status.code(), status.message()))?.unwrap().verdicts;
        let refusal = verdicts.into_iter().find_map(|verdict| verdict.refusal);
        refusal.map_or(Ok(()), |refusal| Err(format!("{}: {}", refusal.rule, refusal.message)))
    }
}
