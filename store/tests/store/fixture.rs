//! A store in a temporary folder, and the few words that the tests share.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use omega_cell::kind;
use omega_core::{Client, Config, Draft, Error, Group, JournalQuery, Key, Mirror, Object, Query, Revision, Uid};
use omega_store::{Retention, Store, StoreOptions};
use omega_wire::proto::store_client::StoreClient;
use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

pub const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct Cell {
    /// For the next start.
    pub options: StoreOptions,
    store: Option<Store>,
    /// Bound and never listening, so that no other test is given the port while the store is away.
    _port: TcpSocket,
    folder: TempDir,
}

impl Cell {
    pub async fn start() -> Cell {
        Cell::keeping(Retention::default()).await
    }

    pub async fn keeping(retention: Retention) -> Cell {
        let (folder, port) = (TempDir::new().unwrap(), TcpSocket::new_v4().unwrap());
        port.set_reuseaddr(true).unwrap();
        port.bind(ANY_PORT).unwrap();
        let mut options = StoreOptions::new(folder.path().join("data"), port.local_addr().unwrap());
        (options.retention, options.trim_interval) = (retention, POLL_INTERVAL);
        let mut cell = Cell { options, store: None, _port: port, folder };
        cell.resume().await;
        cell
    }

    pub async fn stop(&mut self) {
        soon(self.store.take().unwrap().stop()).await.unwrap();
    }

    pub async fn resume(&mut self) {
        self.store = Some(soon(Store::start(self.options.clone())).await.unwrap());
    }

    pub async fn restart(&mut self) {
        self.stop().await;
        self.resume().await;
    }

    /// Goes on from a copy of the running store's files, which lacks all that only a clean stop writes.
    pub async fn crash(&mut self) {
        self.options.folder = self.copy_as_after_a_crash();
        self.restart().await;
    }

    pub fn copy_as_after_a_crash(&self) -> PathBuf {
        let copy = self.options.folder.with_added_extension("copy");
        for (path, bytes) in files(&self.options.folder) {
            fs::create_dir_all(copy.join(&path).parent().unwrap()).unwrap();
            fs::write(copy.join(path), bytes).unwrap();
        }
        copy
    }

    pub fn credentials(&self) -> omega_wire::Config {
        serde_json::from_slice(&fs::read(self.options.folder.join("admin.conf")).unwrap()).unwrap()
    }

    pub async fn client(&self) -> Client {
        self.connect_with(&self.credentials()).await.unwrap()
    }

    pub async fn connect_with(&self, credentials: &omega_wire::Config) -> Result<Client, Error> {
        let path = self.folder.path().join("client.conf");
        fs::write(&path, serde_json::to_vec(credentials).unwrap()).unwrap();
        Client::connect(&Config::load(Some(&path))?).await
    }

    pub async fn rpc(&self) -> StoreClient<Channel> {
        let credentials = self.credentials();
        let tls = ClientTlsConfig::new()
            .domain_name(omega_wire::SERVER_NAME)
            .ca_certificate(Certificate::from_pem(credentials.authority))
            .identity(Identity::from_pem(credentials.certificate, credentials.key));
        let endpoint = Endpoint::from_shared(format!("https://{}", self.options.listen.unwrap())).unwrap();
        StoreClient::new(endpoint.tls_config(tls).unwrap().connect().await.unwrap())
    }
}

/// Keeps only the newest journal entry.
pub fn no_history() -> Retention {
    let mut retention = Retention::default();
    retention.bytes = 0;
    retention
}

/// Every file under a folder, in order, with its path from there. The ballast is left out, since it holds nothing.
pub fn files(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            found.extend(files(&entry.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes)));
        } else if name != Path::new("ballast") {
            found.push((name, fs::read(entry.path()).unwrap()));
        }
    }
    found.sort();
    found
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it did not happen in time")
}

pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    })
    .await;
}

pub fn note(name: &str, text: &str) -> Draft {
    Draft::new(Key::new("Note", "default", name), json!({"text": text}))
}

pub async fn create(client: &Client, draft: Draft) -> Uid {
    client.commit_group(Group::new().create(draft)).await.unwrap().created[0].uid
}

/// Every cell has the version of its rules from the start.
fn is_written_by_a_client(object: &Object) -> bool {
    object.key().kind != kind::RULES_VERSION
}

pub async fn everything(client: &Client) -> (Vec<Object>, Revision) {
    let (objects, revision) = client.list(Query::default()).await.unwrap();
    (objects.into_iter().filter(is_written_by_a_client).collect(), revision)
}

pub fn shown_by(mirror: &Mirror) -> (Vec<Object>, Revision) {
    (
        mirror.cell().objects().into_iter().filter(|object| is_written_by_a_client(object)).cloned().collect(),
        mirror.cell().revision(),
    )
}

/// The revisions of the chosen journal entries.
pub async fn revisions(client: &Client, query: JournalQuery) -> Result<Vec<u64>, Error> {
    let (mut journal, mut revisions) = (client.journal(query).await?, Vec::new());
    while let Some(entry) = journal.next().await? {
        revisions.push(entry.stamp().revision().0);
    }
    Ok(revisions)
}

pub async fn until_journal_starts_at(client: &Client, revision: u64) {
    until(async || revisions(client, JournalQuery::default().limit(1)).await.is_ok_and(|it| it == [revision])).await;
}
