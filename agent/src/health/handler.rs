//! One probe or hook: by exec, HTTP, TCP or gRPC.

use std::error::Error;
use std::sync::LazyLock;

use tokio::io::{AsyncRead, AsyncReadExt};
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::Endpoint;

use crate::exec::{Exec, Streams};
use crate::run_folder::RunFolder;
use crate::workload::Handler;

const MAX_KEPT_OUTPUT_BYTES: usize = 256;
const MAX_REDIRECTS: usize = 10;
const SERVING: i32 = 1;

type Failure = Box<dyn Error + Send + Sync>;

/// The client for HTTP probes. As in Kubernetes, certificates are not checked, and a redirect to another host counts as
/// a success.
static HTTP: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| {
    let redirects = reqwest::redirect::Policy::custom(|attempt| match attempt.previous() {
        earlier if earlier.len() > MAX_REDIRECTS => attempt.error("too many redirects"),
        [first, ..] if first.host() == attempt.url().host() => attempt.follow(),
        _ => attempt.stop(),
    });
    let client = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).tls_danger_accept_invalid_certs(true);
    client.redirect(redirects).user_agent("omega-probe").build()
});

/// The messages of `grpc.health.v1`.
#[derive(prost::Message)]
pub struct HealthRequest {
    #[prost(string, tag = "1")]
    pub service: String,
}

#[derive(prost::Message)]
pub struct HealthReply {
    #[prost(int32, tag = "1")]
    pub status: i32,
}

/// Runs a probe or a hook once. It has no time limit of its own, and is safe to cancel.
pub async fn perform(handler: &Handler, run: &RunFolder) -> Result<(), String> {
    let outcome = match handler {
        Handler::Exec(words) => exec(words, run).await,
        Handler::Http { url, headers } => get(url, headers).await,
        Handler::Tcp { address } => tokio::net::TcpStream::connect(address).await.map(drop).map_err(Failure::from),
        Handler::Grpc { address, service } => ask_health(address, service).await,
        Handler::Sleep(time) => {
            tokio::time::sleep(*time).await;
            Ok(())
        }
    };
    // The outer errors only say that a request failed.
    outcome.map_err(|failure| {
        let causes = std::iter::successors(Some(&*failure as &dyn Error), |error| (*error).source());
        causes.last().map(ToString::to_string).unwrap_or_default()
    })
}

async fn exec(words: &[String], run: &RunFolder) -> Result<(), Failure> {
    let mut exec = Exec::start(run, words, Streams::Pipes { has_input: false })?;
    let (output, errors, mut said, mut complained) = (exec.output.take(), exec.errors.take(), Vec::new(), Vec::new());
    // A daemon that the command leaves behind may hold the pipes for good.
    let read = async {
        tokio::join!(keep_start(output, &mut said), keep_start(errors, &mut complained));
        std::future::pending().await
    };
    let code = tokio::select! {
        biased;
        never = read => never,
        code = exec.wait() => code?,
    };
    let words = String::from_utf8_lossy(&[said, complained].concat()).into_owned();
    if code == 0 { Ok(()) } else { Err(format!("the command exited with {code}. {words}").into()) }
}

async fn keep_start(stream: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) {
    let (Some(mut stream), mut buffer) = (stream, vec![0; 4096]) else { return };
    while let Ok(length @ 1..) = stream.read(&mut buffer).await {
        kept.extend(buffer[..length].iter().take(MAX_KEPT_OUTPUT_BYTES.saturating_sub(kept.len())));
    }
}

async fn get(url: &str, headers: &[(String, String)]) -> Result<(), Failure> {
    let request = HTTP.as_ref().map_err(ToString::to_string)?.get(url);
    let status =
        headers.iter().fold(request, |request, (name, value)| request.header(name, value)).send().await?.status();
    if status.is_success() || status.is_redirection() { Ok(()) } else { Err(format!("the answer was {status}").into()) }
}

async fn ask_health(address: &str, service: &str) -> Result<(), Failure> {
    let mut grpc = tonic::client::Grpc::new(Endpoint::from_shared(format!("http://{address}"))?.connect().await?);
    grpc.ready().await?;
    let (request, codec) =
        (tonic::Request::new(HealthRequest { service: service.into() }), tonic_prost::ProstCodec::default());
    let reply: tonic::Response<HealthReply> =
        grpc.unary(request, PathAndQuery::from_static("/grpc.health.v1.Health/Check"), codec).await?;
    if reply.get_ref().status == SERVING { Ok(()) } else { Err("the service says that it is not serving".into()) }
}
