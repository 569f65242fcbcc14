//! Carries gRPC calls between the shipped clients and servers, in place of TLS, HTTP/2 and TCP.
//!
//! Invariant: as on a real connection, the messages of one call arrive in order, and a loss ends that call. Calls
//! overtake each other freely, and a message may arrive long after its sender gave up or died.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, stream};
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};

/// How long pings take to find that a connection is dead.
const SILENCE: Duration = Duration::from_secs(4);
const RETRANSMIT_INTERVAL: Duration = Duration::from_millis(40);
/// The host of every client. No partition cuts it off, so clients reach the members on both sides of one.
pub const CLIENTS: u64 = 0;

pub type Server = Arc<dyn Fn(Request<Body>) -> BoxFuture<'static, Response<Body>> + Send + Sync>;

thread_local! {
    /// The processes by data folder. The folder is new at every start, so a dead process cannot speak for its
    /// successor.
    static PROCESSES: RefCell<BTreeMap<PathBuf, Process>> = RefCell::default();
}

/// The share of messages, in thousandths, that are lost and that are late.
#[derive(Clone, Copy, Debug, Default)]
pub struct MessageFaults {
    pub lost: u32,
    pub late: u32,
}

pub struct Network {
    rng: Mutex<Rng>,
    pub message_faults: Mutex<MessageFaults>,
    /// The links that are cut. Nothing passes from the first host of a pair to the second.
    pub cuts: Mutex<BTreeSet<(u64, u64)>>,
    servers: Mutex<BTreeMap<String, (Process, Server)>>,
    pub seen: Mutex<BTreeSet<&'static str>>,
    pub refused_calls: Mutex<u64>,
}

/// One run of a program on a host.
#[derive(Clone)]
pub struct Process {
    network: Arc<Network>,
    host: u64,
    pub death: CancellationToken,
}

/// Returns a member's address, which is never really dialled.
pub fn address(member: u64) -> String {
    format!("member-{member}.invalid:7411")
}

impl Network {
    pub fn new(rng: Rng) -> Arc<Network> {
        Arc::new(Network {
            rng: Mutex::new(rng),
            message_faults: Mutex::default(),
            cuts: Mutex::default(),
            servers: Mutex::default(),
            seen: Mutex::default(),
            refused_calls: Mutex::default(),
        })
    }

    pub fn process(self: &Arc<Network>, host: u64) -> Process {
        Process { network: self.clone(), host, death: CancellationToken::new() }
    }

    /// Notes that a run has met this situation.
    pub fn see(&self, situation: &'static str) {
        self.seen.lock().insert(situation);
    }

    /// Breaks the reference cycle: servers hold channels, which hold the network.
    pub fn close(&self) {
        self.servers.lock().clear();
        PROCESSES.take();
    }

    fn happens(&self, thousandths: u32) -> bool {
        self.rng.lock().u32(..1000) < thousandths
    }

    /// Returns the error for a broken call, either at once or after the time that unanswered pings take.
    async fn broken(&self) -> Status {
        if self.happens(200) {
            sleep(SILENCE).await;
        }
        Status::unavailable("the connection broke")
    }

    async fn wait_for_link(&self, link: (u64, u64)) -> Result<(), Status> {
        let deadline = Instant::now() + SILENCE;
        while self.cuts.lock().contains(&link) {
            if Instant::now() > deadline {
                return Err(Status::unavailable("the connection timed out"));
            }
            sleep(RETRANSMIT_INTERVAL).await;
        }
        Ok(())
    }

    async fn travel(&self, sent: Instant) -> Result<(), Status> {
        let MessageFaults { lost, late } = *self.message_faults.lock();
        if self.happens(lost) {
            self.see("a lost message");
            return Err(self.broken().await);
        }
        let longest = if self.happens(late) { 900 } else { 4 };
        let delay = Duration::from_millis(self.rng.lock().u64(1..=longest));
        sleep_until(sent + delay).await;
        Ok(())
    }
}

impl Process {
    pub fn run_in(&self, folder: &Path) {
        PROCESSES.with_borrow_mut(|processes| processes.insert(folder.into(), self.clone()));
    }

    pub fn listen(&self, server: Server) {
        self.network.servers.lock().insert(address(self.host), (self.clone(), server));
    }

    pub fn connect(&self, address: &str) -> Channel {
        Channel { caller: self.clone(), address: address.into() }
    }

    /// Runs `task` until this process dies.
    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<Option<T>> {
        let death = self.death.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = death.cancelled() => None,
                result = task => Some(result),
            }
        })
    }

    /// Returns `body` as it arrives at the host `to`.
    fn send(&self, mut body: Body, to: u64) -> Body {
        let (wire, in_flight) = mpsc::unbounded_channel();
        self.spawn(async move {
            loop {
                let frame = tokio::select! {
                    biased;
                    () = wire.closed() => return,
                    frame = body.frame() => frame,
                };
                let is_last = frame.is_none();
                if wire.send((Instant::now(), frame)).is_err() || is_last {
                    return;
                }
            }
        });
        let link = (self.host, to);
        let arrivals =
            stream::try_unfold((self.network.clone(), in_flight), move |(network, mut in_flight)| async move {
                let Some((sent, frame)) = in_flight.recv().await else { return Err(network.broken().await) };
                let frame = frame.transpose()?;
                if frame.as_ref().is_some_and(|frame| frame.is_data()) {
                    network.travel(sent).await?;
                }
                network.wait_for_link(link).await?;
                Ok(frame.map(|frame| (frame, (network, in_flight))))
            });
        Body::new(StreamBody::new(futures_util::StreamExt::fuse(arrivals)))
    }

    async fn call(self, address: String, request: Request<Body>) -> Result<Response<Body>, Status> {
        let network = &self.network;
        let is_up = |(callee, _): &(Process, Server)| !callee.death.is_cancelled() && !self.death.is_cancelled();
        let Some((callee, server)) = network.servers.lock().get(&address).cloned().filter(is_up) else {
            *network.refused_calls.lock() += 1;
            // A caller that never pauses would otherwise stop the clock.
            sleep(Duration::from_millis(1)).await;
            return Err(Status::unavailable("connection refused"));
        };
        let is_snapshot = request.uri().path().ends_with("/Install");
        let (request, there, back) =
            (request.map(|body| self.send(body, callee.host)), (self.host, callee.host), (callee.host, self.host));
        let answerer = callee.clone();
        let answering = callee.spawn(async move {
            answerer.network.wait_for_link(there).await?;
            Ok::<_, Status>(server(request).await.map(|body| answerer.send(body, back.1)))
        });
        let Ok(Some(response)) = answering.await else { return Err(network.broken().await) };
        if is_snapshot && response.as_ref().is_ok_and(|it| Status::from_header_map(it.headers()).is_none()) {
            network.see("a snapshot");
        }
        network.wait_for_link(back).await.and(response)
    }
}

#[derive(Clone)]
pub struct Channel {
    caller: Process,
    address: String,
}

impl Channel {
    /// Returns a simulated channel for the member that runs in `folder`.
    pub fn in_place_of(_: tonic::transport::Channel, folder: &Path, address: &str) -> Channel {
        let caller = PROCESSES.with_borrow(|processes| processes.get(folder).cloned());
        caller.expect("in this crate's unit tests, only simulated members have peers").connect(address)
    }
}

impl tonic::codegen::Service<Request<Body>> for Channel {
    type Response = Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Response<Body>, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.caller.clone().call(self.address.clone(), request).boxed()
    }
}
