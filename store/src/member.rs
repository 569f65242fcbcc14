//! Starts and stops one member: its folder, Raft, the server and the background maintenance.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use openraft::async_runtime::watch::WatchReceiver;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::clock::Timekeeper;
use crate::consensus::Consensus;
use crate::folder::{Contents, Folder, IDENTITY_FILE, Identity};
use crate::member_certificate::MemberCertificate;
use crate::peers::Peers;
use crate::proposer::Proposer;
use crate::raft::{self, Network};
use crate::replica::Replica;
use crate::server::{self, Service};
use crate::setup::{check_address, check_is_not_of_init};
use crate::space::{DiskMonitor, is_for_lack_of_space};
use crate::{Retention, StoreError, maintenance, rules};

const DEFAULT_ADDRESS: &str = "127.0.0.1:7411";
/// The least time between two restarts that a full disk forces.
const RESTART_INTERVAL: Duration = Duration::from_secs(1);
const ROOM_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How to run a store.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoreOptions {
    /// The data folder. A cell is made there if it holds none.
    pub folder: PathBuf,
    /// Where to serve clients and members. With port 0 the system chooses. The default is the address that the member
    /// was given when it got peers, or else port 7411 on loopback.
    pub listen: Option<SocketAddr>,
    /// The address at which others reach a store that has no peers yet, if it differs from `listen`.
    pub advertise: Option<String>,
    /// How long each certificate of the member lasts. The member renews its certificate after a third of that time.
    pub certificate_validity: Duration,
    /// The state is flushed after this many log entries, or 64 MiB of them. This bounds the replay after a crash.
    pub entries_between_flushes: u64,
    /// How much of the journal to keep.
    pub retention: Retention,
    /// How often the journal is trimmed to `retention`.
    pub trim_interval: Duration,
    /// The journal is indexed this many bytes at a time. Each query reads all of the part that is not indexed yet.
    pub index_segment_bytes: u64,
    /// While this member leads, nothing is created that would take all objects together past this many bytes.
    pub size_limit: u64,
    /// While this member leads, nothing is created if its disk has fewer than this many bytes free. The reserve is left
    /// for the log, for statuses and for deletions. Half of it is held in a ballast file, which is deleted if other
    /// programs fill the disk.
    pub disk_reserve: u64,
    /// The newest version of the rules that the member knows. Tests set it to imitate another release.
    #[doc(hidden)]
    pub rules_version: u32,
}

impl StoreOptions {
    /// Returns the default options for this folder and address.
    pub fn new(folder: impl Into<PathBuf>, listen: impl Into<Option<SocketAddr>>) -> StoreOptions {
        StoreOptions {
            folder: folder.into(),
            listen: listen.into(),
            advertise: None,
            certificate_validity: Duration::from_secs(90 * 24 * 3600),
            entries_between_flushes: 20_000,
            retention: Retention::default(),
            trim_interval: Duration::from_secs(30),
            index_segment_bytes: 1 << 20,
            size_limit: crate::memory::default_size_limit(),
            disk_reserve: 256 << 20,
            rules_version: omega_cell::RULES_VERSION,
        }
    }
}

/// A running store. Dropping it stops it, and blocks until it has.
pub struct Store {
    serving: Serving,
    thread: StoreThread,
    ended: oneshot::Receiver<Result<(), StoreError>>,
}

struct StoreThread {
    stop: CancellationToken,
    handle: Option<JoinHandle<()>>,
}

/// Waits for the thread, because RocksDB aborts a process that exits while a database is still closing.
impl Drop for StoreThread {
    fn drop(&mut self) {
        self.stop.cancel();
        if let Some(handle) = self.handle.take() {
            drop(handle.join());
        }
    }
}

struct Serving {
    address: SocketAddr,
    admin_config: PathBuf,
}

impl Store {
    /// Starts a store, and returns once it listens and has written `admin.conf`. A store with one member has by then
    /// recovered all that it ever acknowledged. A member with peers does not wait for them.
    pub async fn start(options: StoreOptions) -> Result<Store, StoreError> {
        let (on_ready, ready) = oneshot::channel();
        let (on_end, mut ended) = oneshot::channel();
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let builder = std::thread::Builder::new().name("store".into());
        let handle = builder.spawn(move || drop(on_end.send(run(&options, on_ready, &stopped))));
        let thread = StoreThread { stop, handle: Some(handle.map_err(StoreError::failed)?) };
        match ready.await {
            Ok(serving) => Ok(Store { serving, thread, ended }),
            Err(_) => Err(failure(&mut ended).await),
        }
    }

    /// Returns the address on which the store listens.
    pub fn address(&self) -> SocketAddr {
        self.serving.address
    }

    /// Returns the path of `admin.conf`.
    pub fn admin_config(&self) -> &Path {
        &self.serving.admin_config
    }

    /// Completes only if the store fails, as it does when its disk breaks. Do not call [`Store::stop`] after that.
    pub async fn failed(&mut self) -> StoreError {
        failure(&mut self.ended).await
    }

    /// Hands the leadership over, closes every connection, flushes the state and releases the folder.
    pub async fn stop(self) -> Result<(), StoreError> {
        self.thread.stop.cancel();
        self.ended.await.unwrap_or_else(|_| Err(StoreError::failed("it panicked")))
    }
}

async fn failure(ended: &mut oneshot::Receiver<Result<(), StoreError>>) -> StoreError {
    ended.await.ok().and_then(Result::err).unwrap_or_else(|| StoreError::failed("it panicked"))
}

/// Runs the member until it stops. After a write has failed for lack of space, only the disk says what is durable. So
/// the member restarts from the disk, as it would after a crash, as soon as there is space.
fn run(options: &StoreOptions, on_ready: oneshot::Sender<Serving>, stop: &CancellationToken) -> Result<(), StoreError> {
    if let Some(address) = &options.advertise {
        check_address(address, []).map_err(StoreError::Refused)?;
    }
    check_is_not_of_init(&options.folder)?;
    let folder = Arc::new(Folder::lock(&options.folder)?);
    let (disk_monitor, mut start) =
        (DiskMonitor::new(options), Start { on_ready: Some(on_ready), listen: options.listen });
    let mut earliest_restart = Instant::now();
    loop {
        let error = match serve(options, &folder, &disk_monitor, &mut start, stop) {
            Err(error) if is_for_lack_of_space(&error) => error,
            ended => return ended,
        };
        if !disk_monitor.give_up_ballast() && start.on_ready.is_some() {
            return Err(error);
        }
        tracing::warn!("{error}; this member starts again once its disk has room");
        let must_wait =
            || Instant::now() < earliest_restart || (start.on_ready.is_none() && disk_monitor.is_exhausted());
        while must_wait() && !stop.is_cancelled() {
            std::thread::sleep(ROOM_POLL_INTERVAL);
        }
        if stop.is_cancelled() {
            return Ok(());
        }
        earliest_restart = Instant::now() + RESTART_INTERVAL;
    }
}

/// The state that is kept across restarts of a member within one process.
struct Start {
    /// Reports the first successful start, and is `None` afterwards.
    on_ready: Option<oneshot::Sender<Serving>>,
    listen: Option<SocketAddr>,
}

/// Runs the member once. The store has a runtime of its own, so that no client in the same process can starve it, and
/// so that dropping that runtime ends every connection.
fn serve(
    options: &StoreOptions,
    folder: &Arc<Folder>,
    disk_monitor: &DiskMonitor,
    start: &mut Start,
    stop: &CancellationToken,
) -> Result<(), StoreError> {
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_name("store").enable_all().build();
    let runtime = runtime.map_err(StoreError::failed)?;
    let listener = runtime.block_on(listen(start.listen, folder.identity()?))?;
    let address = listener.local_addr().map_err(StoreError::failed)?;
    start.listen = Some(address);
    folder.found_if_empty(options.rules_version)?;
    let Contents { identity, credentials, incarnations, log, database } = folder.open()?;
    let replica = Replica::load(database, identity.epoch, options.retention).map_err(|error| folder.damaged(error))?;
    replica.keep_format_of(folder.clone()).map_err(StoreError::failed)?;
    rules::check_at_start(&replica, options)?;
    replica.clock.resume(folder);
    disk_monitor.check();

    let served = runtime.block_on(async {
        let certificate = MemberCertificate::new(&credentials, &identity, options.certificate_validity)?;
        let Identity { id, epoch, member, .. } = identity;
        let peers = Arc::new(Peers::new(member, id.clone(), epoch, certificate, folder.clone(), incarnations));
        let raft =
            raft::start(raft::config(), member, log.clone(), Network::new(peers.clone()), replica.clone()).await?;
        let consensus = Arc::new(Consensus::new(raft.clone(), peers));
        let advertised = advertised(options, identity.address, address, &consensus)?;
        let timekeeper = Timekeeper::new(consensus.clone(), replica.clone());
        let proposer = Proposer::start(raft.clone(), disk_monitor.clone(), timekeeper.clone());
        let service = Arc::new(Service::new(
            id,
            advertised,
            folder.clone(),
            credentials,
            replica.clone(),
            consensus.clone(),
            proposer,
        ));
        // A member without peers leads already. Its first client should find the newest rules in force and the clock
        // running.
        rules::raise(&service).await;
        stop.run_until_cancelled(timekeeper.start()).await;
        let server = server::serve(service.clone(), listener);
        if start.on_ready.is_some() {
            let serving = Serving { address, admin_config: service.write_admin_config()? };
            if let Some(on_ready) = start.on_ready.take() {
                drop(on_ready.send(serving));
            }
        }
        let leave = async {
            stop.cancelled().await;
            consensus.hand_over().await;
        };
        tokio::select! {
            () = leave => raft.shutdown().await.map_err(StoreError::failed),
            never = log_elections(&consensus) => never,
            never = rules::raise_when_all_know(&service) => Err(never),
            never = replica.clock.keep_saving(folder) => Err(never),
            error = server => Err(error),
            error = raft::failure(&raft) => Err(error),
            error = maintenance::run(&service, &log, options) => Err(error),
        }
    });
    // The error is logged now, because dropping the runtime waits for its blocking tasks, and one of them may be stuck.
    if let Some(error) = served.as_ref().err().filter(|it| start.on_ready.is_none() && !is_for_lack_of_space(it)) {
        tracing::error!("this member stops: {error}");
    }
    drop(runtime);
    served?;
    replica.database.flush().map_err(StoreError::failed)
}

/// Returns the address at which others reach this member while it has no peers. With peers, its address is part of the
/// membership.
fn advertised(
    options: &StoreOptions,
    given: Option<String>,
    listening: SocketAddr,
    consensus: &Consensus,
) -> Result<String, StoreError> {
    let member = consensus.peers.own_id;
    let is_alone = consensus.membership().nodes().map(|(id, _)| *id).eq([member]);
    match (&options.advertise, given) {
        (Some(asked), Some(given)) if !is_alone && *asked != given => Err(StoreError::Refused(format!(
            "member {member} is known to the others as {given}; leave out --advertise, or replace it with `omega member`"
        ))),
        (Some(asked), _) => Ok(asked.clone()),
        (None, Some(given)) if options.listen.is_none() || listening.ip().is_unspecified() => Ok(given),
        (None, _) => Ok(reachable(listening).to_string()),
    }
}

/// Logs each change of leader. It never returns.
async fn log_elections(consensus: &Consensus) -> Result<(), StoreError> {
    let (mut metrics, mut logged) = (consensus.raft.server_metrics(), None);
    loop {
        let seen = {
            let now = metrics.borrow_watched();
            let has_peers = now.membership_config.nodes().count() > 1;
            now.current_leader.filter(|_| has_peers).map(|leader| (leader, now.vote.leader_id.term))
        };
        if let Some((leader, term)) = seen.filter(|_| seen != logged) {
            tracing::info!("member {leader} leads in term {term}");
            logged = seen;
        }
        if metrics.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}

async fn listen(asked: Option<SocketAddr>, identity: Option<Identity>) -> Result<TcpListener, StoreError> {
    let given = identity.and_then(|identity| identity.address).unwrap_or(DEFAULT_ADDRESS.into());
    let address = asked.or_else(|| given.to_socket_addrs().ok()?.next()).ok_or_else(|| {
        StoreError::Refused(format!("cannot resolve {given}, the address in {IDENTITY_FILE}; give one with --listen"))
    })?;
    TcpListener::bind(address).await.map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => StoreError::AddressInUse(address),
        _ => StoreError::Listen(address, error),
    })
}

/// Returns an address at which a client on this machine reaches a listener on `address`.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}
