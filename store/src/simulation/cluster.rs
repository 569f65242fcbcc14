//! Starts, stops and crashes members, which are put together as `member.rs` does it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use omega_cell::Timestamp;
use omega_wire::peer::peer_server::PeerServer;
use omega_wire::proto::store_server::StoreServer;
use parking_lot::Mutex;
use tempfile::TempDir;
use tonic::codegen::Service as _;

use super::clocks::Clocks;
use super::damage::Damage;
use super::disk::{Disk, copy_at_one_moment};
use super::network::{Network, Process, Server, address};
use crate::clock::Timekeeper;
use crate::consensus::Consensus;
use crate::credentials::Bearer;
use crate::folder::{Contents, Folder};
use crate::member_certificate::MemberCertificate;
use crate::peers::Peers;
use crate::proposer::Proposer;
use crate::replica::Replica;
use crate::server::{PeerService, Service};
use crate::space::DiskMonitor;
use crate::{StoreError, StoreOptions, maintenance, raft};

/// A fault put into the store on purpose, to show that the checks see it.
#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    AcknowledgesBeforeTheSync,
    /// The member runs with openraft's default for `enable_leader_restore`.
    RestartedLeaderResumesItsTerm,
}

struct Running {
    process: Process,
    disk: Arc<Disk>,
    service: Arc<Service>,
}

pub struct Cluster {
    pub network: Arc<Network>,
    pub size: u64,
    /// Why members stopped, or would not start, of their own accord.
    pub failures: Arc<Mutex<Vec<String>>>,
    pub unnoticed_damage: Vec<String>,
    pub clocks: Arc<Clocks>,
    flaw: Option<Flaw>,
    rng: Rng,
    entries_between_flushes: u64,
    running: BTreeMap<u64, Running>,
    folders: BTreeMap<u64, PathBuf>,
    root: PathBuf,
}

/// Creates a temporary folder, in memory if the system offers that, since real syncs would take most of a run's time.
pub fn scratch_folder() -> TempDir {
    TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap()
}

/// Returns a member's gRPC services. Without TLS there is no certificate, so every client is an admin.
fn server(service: Arc<Service>) -> Server {
    let (peer, store) = (PeerServer::new(PeerService(service.clone())), StoreServer::from_arc(service));
    Arc::new(move |mut request| {
        request.extensions_mut().insert(Bearer::Founder);
        let is_from_peer = request.uri().path().starts_with("/omega.peer.");
        let response = if is_from_peer { peer.clone().call(request) } else { store.clone().call(request) };
        response.map(|Ok(response)| response).boxed()
    })
}

impl Cluster {
    pub async fn start(root: PathBuf, size: u64, flaw: Option<Flaw>, mut rng: Rng) -> Cluster {
        let folders = crate::init(&Vec::from_iter((1..=size).map(address)), &root.join("cell")).unwrap();
        let mut cluster = Cluster {
            network: Network::new(rng.fork()),
            size,
            failures: Arc::default(),
            unnoticed_damage: Vec::new(),
            clocks: Clocks::new(size),
            flaw,
            // With a small number, a member that was down needs a snapshot. With a large one, it replays a long log.
            entries_between_flushes: rng.choice([2, 5, 10_000]).unwrap(),
            rng,
            running: BTreeMap::new(),
            folders: (1..).zip(folders).collect(),
            root,
        };
        cluster.start_all().await;
        cluster
    }

    pub async fn start_all(&mut self) {
        for member in 1..=self.size {
            self.start_member(member).await;
        }
    }

    pub async fn start_member(&mut self, member: u64) {
        if !self.running.contains_key(&member) {
            match self.assemble(member).await {
                Ok(running) => drop(self.running.insert(member, running)),
                Err(error) => self.failures.lock().push(format!("member {member} does not start: {error}")),
            }
        }
    }

    async fn assemble(&mut self, member: u64) -> Result<Running, StoreError> {
        let (path, process) = (&self.folders[&member], self.network.process(member));
        process.run_in(path);
        let folder = Arc::new(Folder::lock(path)?);
        let Contents { identity, credentials, incarnations, log, database } = folder.open()?;
        let acknowledges_early = self.flaw == Some(Flaw::AcknowledgesBeforeTheSync);
        let (disk, log) = Disk::under(log, path, &process, self.rng.fork(), acknowledges_early);
        let replica =
            Replica::load(database, identity.epoch, Default::default()).map_err(|error| folder.damaged(error))?;
        let clocks = self.clocks.clone();
        replica.clock.simulated_wall.get_or_init(|| Box::new(move || clocks.wall(member)));
        let tls = MemberCertificate::new(&credentials, &identity, StoreOptions::new(path, None).certificate_validity)?;
        let peers =
            Arc::new(Peers::new(member, identity.id.clone(), identity.epoch, tls, folder.clone(), incarnations));
        let mut config = raft::config();
        if self.flaw == Some(Flaw::RestartedLeaderResumesItsTerm) {
            config.enable_leader_restore = None;
        }
        let raft_network = raft::Network::new(peers.clone());
        let raft = raft::start(config, member, log.clone(), raft_network, replica.clone()).await?;
        let consensus = Arc::new(Consensus::new(raft.clone(), peers));
        let options = StoreOptions {
            entries_between_flushes: self.entries_between_flushes,
            disk_reserve: 0,
            trim_interval: Duration::from_secs(2),
            ..StoreOptions::new(path, None)
        };
        let proposer = Proposer::start(
            raft.clone(),
            DiskMonitor::new(&options),
            Timekeeper::new(consensus.clone(), replica.clone()),
        );
        let service =
            Arc::new(Service::new(identity.id, address(member), folder, credentials, replica, consensus, proposer));
        process.listen(server(service.clone()));

        let (kept, failures) = (service.clone(), self.failures.clone());
        process.spawn(async move {
            let error = tokio::select! {
                error = raft::failure(&raft) => error,
                error = maintenance::run(&kept, &log, &options) => error,
            };
            failures.lock().push(format!("member {member} stopped: {error}"));
        });
        Ok(Running { process, disk, service })
    }

    /// Returns the member with the highest term among those that believe that they lead.
    pub fn leader(&self) -> Option<u64> {
        let term =
            |running: &Running| running.service.consensus.metrics(|it| it.state.is_leader().then_some(it.current_term));
        self.running.iter().filter_map(|(member, running)| Some((term(running)?, *member))).max().map(|it| it.1)
    }

    pub fn stall_disk(&self, member: u64, is_stalled: bool) {
        if let Some(running) = self.running.get(&member) {
            running.disk.is_stalled.send_replace(is_stalled);
        }
    }

    /// Crashes a member. The dead process keeps its folder, and the member later restarts from a copy of what was
    /// durable.
    pub fn crash(&mut self, member: u64, kept_percent: u64) {
        let Some(Running { process, disk, service }) = self.running.remove(&member) else { return };
        process.death.cancel();
        let remains = self.root.join(format!("{member}-{:x}", self.rng.u64(..)));
        // Otherwise the member would notice what this flaw loses, and the checks would not be put to the test.
        let kept_percent = if self.flaw == Some(Flaw::AcknowledgesBeforeTheSync) { 0 } else { kept_percent };
        if disk.cut_power(&remains, kept_percent) {
            self.network.see("a crash that loses writes");
        }
        self.folders.insert(member, remains);
        tokio::spawn(async move { drop(service.consensus.raft.shutdown().await) });
    }

    /// Kills the member and damages its folder. If it refuses to start, as it should, the damage is repaired.
    pub async fn damage(&mut self, member: u64, damage: Damage) {
        let Some(disk) = self.running.get(&member).map(|running| running.disk.clone()) else { return };
        self.crash(member, 100);
        let (intact, damaged) = (self.folders[&member].clone(), self.folders[&member].with_extension("damaged"));
        copy_at_one_moment(&intact, &damaged).unwrap();
        let must_be_noticed = damage.inflict(&damaged, &disk, &mut self.rng);
        self.folders.insert(member, damaged);
        match self.assemble(member).await {
            Ok(running) => {
                self.unnoticed_damage
                    .extend(must_be_noticed.then(|| format!("member {member} starts after {damage:?}")));
                self.running.insert(member, running);
                return;
            }
            Err(StoreError::Damaged { .. }) => self.network.see("a damaged folder"),
            Err(error) => {
                self.unnoticed_damage.push(format!("member {member} names no remedy for {damage:?}: {error}"))
            }
        }
        self.folders.insert(member, intact);
        self.start_member(member).await;
    }

    /// Returns the cell's time at each running member.
    pub fn times(&self) -> Vec<Option<Timestamp>> {
        self.running.values().map(|running| running.service.replica.clock.known_time()).collect()
    }

    pub async fn hand_over(&self, member: u64) {
        if let Some(running) = self.running.get(&member) {
            running.service.consensus.hand_over().await;
        }
    }

    pub async fn heal(&mut self) {
        self.network.cuts.lock().clear();
        self.clocks.shift(1..=self.size, 0);
        *self.network.message_faults.lock() = Default::default();
        (1..=self.size).for_each(|member| self.stall_disk(member, false));
        self.start_all().await;
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.network.close();
    }
}
