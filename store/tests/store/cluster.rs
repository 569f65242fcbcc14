//! Several members in this process.

use std::collections::BTreeMap;
use std::path::PathBuf;

use omega_core::members;
use omega_core::members::StoreMember;
use omega_core::{Client, Config};
use omega_store::{NewFolder, Store, StoreOptions};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::fixture::{ANY_PORT, create, no_history, note, soon, until};

pub struct Cluster {
    pub stores: BTreeMap<u64, Store>,
    pub addresses: BTreeMap<u64, String>,
    /// Makes members keep next to no log and journal.
    pub is_forgetful: bool,
    /// Bound and never listening, so that no other test is given a port while its member is away.
    ports: Vec<TcpSocket>,
    pub folder: TempDir,
}

impl Cluster {
    /// Made by `init`, and not started.
    pub fn of(members: u64) -> Cluster {
        let (stores, addresses, ports) = Default::default();
        let mut cluster = Cluster { stores, addresses, is_forgetful: false, ports, folder: TempDir::new().unwrap() };
        cluster.addresses = (1..=members).map(|id| (id, cluster.new_address())).collect();
        omega_store::init(&Vec::from_iter(cluster.addresses.values().cloned()), &cluster.folder.path().join("cell"))
            .unwrap();
        cluster
    }

    pub async fn started(mut self) -> Cluster {
        for id in Vec::from_iter(self.addresses.keys().copied()) {
            self.start(id).await;
        }
        self
    }

    pub fn new_address(&mut self) -> String {
        let port = TcpSocket::new_v4().unwrap();
        port.set_reuseaddr(true).and_then(|()| port.bind(ANY_PORT)).unwrap();
        let address = port.local_addr().unwrap().to_string();
        self.ports.push(port);
        address
    }

    pub fn data(&self, id: u64) -> PathBuf {
        self.folder.path().join(format!("cell/store-{id}"))
    }

    pub fn options(&self, id: u64) -> StoreOptions {
        let mut options = StoreOptions::new(self.data(id), None);
        if self.is_forgetful {
            (options.entries_between_flushes, options.retention) = (10, no_history());
            options.trim_interval = std::time::Duration::from_millis(20);
        }
        options
    }

    pub async fn start(&mut self, id: u64) {
        self.stores.insert(id, soon(Store::start(self.options(id))).await.unwrap());
    }

    pub async fn stop(&mut self, id: u64) {
        soon(self.stores.remove(&id).unwrap().stop()).await.unwrap();
    }

    /// Adds a member and makes its folder, without starting it.
    pub async fn add(&mut self, client: &Client) -> u64 {
        let address = self.new_address();
        let (id, files) = members::add(client, &address).await.unwrap();
        NewFolder::at(&self.data(id)).unwrap().join(&files).unwrap();
        self.addresses.insert(id, address);
        id
    }

    pub async fn client(&self) -> Client {
        self.client_of(&Vec::from_iter(self.addresses.keys().copied())).await
    }

    /// It tries these members first, in order.
    pub async fn client_of(&self, members: &[u64]) -> Client {
        let (all, path) = (self.folder.path().join("cell/admin.conf"), self.folder.path().join("client.conf"));
        let mut config: omega_wire::Config = serde_json::from_slice(&std::fs::read(all).unwrap()).unwrap();
        config.addresses = members.iter().map(|id| self.addresses[id].clone()).collect();
        std::fs::write(&path, serde_json::to_vec(&config).unwrap()).unwrap();
        Client::connect(&Config::load(Some(&path)).unwrap()).await.unwrap()
    }

    /// The leader, and then the others.
    pub async fn by_role(&self) -> Vec<u64> {
        let mut members = members_once(&self.client().await, |all| all.iter().any(|it| it.is_leader)).await;
        members.sort_by_key(|member| !member.is_leader);
        members.iter().map(|member| member.id).collect()
    }
}

pub async fn members_once(client: &Client, holds: impl Fn(&[StoreMember]) -> bool) -> Vec<StoreMember> {
    let mut members = Vec::new();
    until(async || {
        members = members::list(client).await.unwrap_or_default();
        !members.is_empty() && holds(&members)
    })
    .await;
    members
}

/// Waits until all members are voters at one revision, and checks that their states are the same.
pub async fn assert_agreed(client: &Client, count: usize) {
    let is_level = |all: &[StoreMember]| {
        all.iter().all(|it| it.is_voter && it.revision.is_some() && it.revision == all[0].revision)
    };
    members_once(client, |all| all.len() == count && is_level(all)).await;
    let hashes: Vec<_> =
        members::verify(client).await.unwrap().into_iter().map(|member| member.hash.ok_or(member.problem)).collect();
    assert!(hashes[0].is_ok() && hashes == vec![hashes[0].clone(); count], "{hashes:?}");
}

/// One transaction, and so one log entry, for each.
pub async fn write_notes(client: &Client, prefix: &str, count: usize) {
    for index in 0..count {
        create(client, note(&format!("{prefix}{index}"), "")).await;
    }
}
