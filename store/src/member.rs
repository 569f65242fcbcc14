//! Starts and stops one member: its folder, Raft, the server and the upkeep between them.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use omega_cell::limits::MAX_OPERATIONS;
use omega_cell::{Author, Group, Role, Transaction};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

use crate::command::Command;
use crate::folder::{Contents, Folder};
use crate::proposer::{Proposer, now};
use crate::raft::{self, LogStore, Raft};
use crate::replica::Replica;
use crate::server::{self, Service};
use crate::{Retention, StoreError};

const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

/// How to run a store.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoreOptions {
    /// The data folder. A cell is made there if it holds none.
    pub folder: PathBuf,
    /// Where to serve clients. With port 0 the system chooses.
    pub listen: SocketAddr,
    /// How much of the journal to keep.
    pub retention: Retention,
    /// How often the journal is cut back to that.
    pub trim_interval: Duration,
}

impl StoreOptions {
    /// The defaults, for this folder and address.
    pub fn new(folder: impl Into<PathBuf>, listen: SocketAddr) -> StoreOptions {
        let trim_interval = Duration::from_secs(30);
        StoreOptions { folder: folder.into(), listen, retention: Retention::default(), trim_interval }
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
        drop(self.handle.take().map(JoinHandle::join));
    }
}

struct Serving {
    address: SocketAddr,
    admin_config: PathBuf,
}

impl Store {
    /// Returns once the store has recovered all that it ever acknowledged, serves it, and has written `admin.conf`.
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

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.serving.address
    }

    /// The file that lets an admin in.
    pub fn admin_config(&self) -> &Path {
        &self.serving.admin_config
    }

    /// Completes only if the store fails, as it does when its disk does. Do not call [`Store::stop`] after that.
    pub async fn failed(&mut self) -> StoreError {
        failure(&mut self.ended).await
    }

    /// Closes every connection, flushes the state and releases the folder.
    pub async fn stop(self) -> Result<(), StoreError> {
        self.thread.stop.cancel();
        self.ended.await.unwrap_or_else(|_| Err(StoreError::failed("it panicked")))
    }
}

async fn failure(ended: &mut oneshot::Receiver<Result<(), StoreError>>) -> StoreError {
    ended.await.ok().and_then(Result::err).unwrap_or_else(|| StoreError::failed("it panicked"))
}

/// The store has a runtime of its own, so that no client in the same process can starve it, and so that dropping that
/// runtime ends every connection.
fn run(options: &StoreOptions, on_ready: oneshot::Sender<Serving>, stop: &CancellationToken) -> Result<(), StoreError> {
    let folder = Folder::lock(&options.folder)?;
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_name("store").enable_all().build();
    let runtime = runtime.map_err(StoreError::failed)?;
    let listener = runtime.block_on(TcpListener::bind(options.listen)).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => StoreError::AddressInUse(options.listen),
        _ => StoreError::Listen(options.listen, error),
    })?;
    let address = listener.local_addr().map_err(|error| StoreError::Listen(options.listen, error))?;
    let Contents { cell_id, credentials, log, database } = folder.open()?;
    let replica = Replica::load(database).map_err(|error| folder.damaged(error))?;

    let served = runtime.block_on(async {
        let raft = raft::start(log.clone(), replica.clone(), reachable(address).to_string()).await?;
        let service = Arc::new(Service::new(cell_id, replica.clone(), Proposer::start(raft.clone())));
        let server = server::serve(service.clone(), credentials.server_tls(), listener)?;
        let admin_config = folder.write_admin_config(&credentials.admin_config(reachable(address).to_string()))?;
        drop(on_ready.send(Serving { address, admin_config }));
        tokio::select! {
            () = stop.cancelled() => raft.shutdown().await.map_err(StoreError::failed),
            error = server => Err(error),
            error = raft::failure(&raft) => Err(error),
            error = sweep(&service, &raft, &log) => Err(error),
            error = trim(&replica, options) => Err(error),
        }
    });
    drop(runtime);
    served?;
    replica.database.flush().map_err(StoreError::failed)
}

/// An address on which a client on this machine finds a listener.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}

/// Ends the leases and holds that have run out, and keeps the log short.
async fn sweep(service: &Service, raft: &Raft, log: &LogStore) -> StoreError {
    let mut ticks = interval(SWEEP_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        service.replica.hub.forget_departed_watchers();
        service.relay.forget_departed();
        if log.has_grown()
            && let Err(error) = raft.trigger().snapshot().await
        {
            return StoreError::failed(error);
        }
        let transaction = {
            let cell = &service.replica.machine.read().cell;
            service.replica.standings.lock().forget_ended_leases(cell);
            let expired = service.leases.lock().sweep(cell, Instant::now());
            let groups = expired.into_iter().map(|lease| Group::new().delete(lease)).chain(cell.end_holds(now()));
            Transaction::new(cell.revision(), groups.take(MAX_OPERATIONS).collect())
        };
        if !transaction.groups.is_empty() {
            let command = Command { id: None, author: Author::new(Role::Store, "store"), transaction };
            // If this is lost, the next sweep finds the same.
            drop(service.proposer.propose(command, 0).await.await);
        }
    }
}

async fn trim(replica: &Arc<Replica>, options: &StoreOptions) -> StoreError {
    loop {
        tokio::time::sleep(options.trim_interval).await;
        let (replica, retention) = (replica.clone(), options.retention);
        let trim = move || replica.database.journal().trim(replica.hub.revision(), now(), retention);
        if let Err(error) = tokio::task::spawn_blocking(trim).await.unwrap_or_else(|panic| Err(panic.into())) {
            return StoreError::failed(error);
        }
    }
}
