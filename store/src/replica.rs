//! One member's copy of the cell: in memory, on disk, and on its way to the watchers.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use foldhash::HashSet;
use futures_util::future::{BoxFuture, FutureExt, Shared};
use omega_cell::{Digest, Revision, Timestamp};
use openraft::EntryPayload;
use parking_lot::{Mutex, RwLock};
use tempfile::TempPath;
use tokio::task::JoinHandle;

use crate::Retention;
use crate::command::Reply;
use crate::database::{Applied, Database, View};
use crate::hub::Hub;
use crate::machine::Machine;
use crate::proposer::now;
use crate::raft::{Entry, StoredMembership};
use crate::rules::KnownRules;
use crate::standings::Standings;

pub struct Replica {
    /// Held for writing until an entry is in the database and published, so a reader is never ahead of either.
    pub machine: RwLock<Machine>,
    pub database: Database,
    pub hub: Hub,
    pub epoch: u64,
    pub rules: KnownRules,
    pub standings: Mutex<Standings>,
    written: Mutex<(Applied, HashSet<Digest>)>,
    /// Held for writing while a snapshot replaces the database.
    whole: RwLock<()>,
    /// By the index of their mark in the log.
    hashes: Mutex<VecDeque<(u64, Hashing)>>,
}

type Hashing = Shared<BoxFuture<'static, Result<(Revision, blake3::Hash), String>>>;

/// Enough for operators who verify at the same moment.
const MAX_KEPT_HASHES: usize = 8;

impl Replica {
    /// A member that has yet to get its first snapshot knows the `epoch` only from its folder.
    pub fn load(database: Database, epoch: u64) -> io::Result<Arc<Replica>> {
        let (machine, applied, templates) = database.load()?;
        let hub = Hub::new(machine.cell.revision());
        Ok(Arc::new(Replica {
            machine: RwLock::new(machine),
            database,
            hub,
            epoch,
            rules: KnownRules::default(),
            standings: Mutex::new(Standings::new(now())),
            written: Mutex::new((applied, templates)),
            whole: RwLock::default(),
            hashes: Mutex::default(),
        }))
    }

    pub fn applied(&self) -> Applied {
        self.written.lock().0.clone()
    }

    /// The database as it is between two entries, with how far it has come.
    pub fn view(&self) -> (Applied, View<'_>) {
        let (_whole, written) = (self.whole.read(), self.written.lock());
        (written.0.clone(), self.database.view())
    }

    /// Makes the state durable, at least as far as the result says.
    pub fn flush(&self) -> io::Result<Applied> {
        let (_whole, applied) = (self.whole.read(), self.applied());
        self.database.flush().map(|()| applied)
    }

    pub fn trim_journal(&self, now: Timestamp, retention: Retention) -> io::Result<()> {
        let _whole = self.whole.read();
        self.database.journal().trim(self.hub.revision(), now, retention)
    }

    /// Replaces the state with a snapshot's. Watchers go on from the journal that came with it, or start again.
    pub fn install(&self, archive: TempPath) -> io::Result<()> {
        let _whole = self.whole.write();
        self.database.install(archive)?;
        let (loaded, applied, templates) = self.database.load()?;
        self.rules.check(&loaded.cell)?;
        tracing::info!("installed a snapshot of revision {}", loaded.cell.revision());
        let mut machine = self.machine.write();
        *self.written.lock() = (applied, templates);
        self.hub.jump_to(loaded.cell.revision());
        *machine = loaded;
        Ok(())
    }

    pub fn remember_hash(&self, index: u64, hashing: JoinHandle<io::Result<blake3::Hash>>) {
        let revision = self.hub.revision();
        let hashed = async move {
            Ok((revision, hashing.await.map_err(io::Error::other).flatten().map_err(|it| it.to_string())?))
        };
        let mut hashes = self.hashes.lock();
        hashes.push_front((index, hashed.boxed().shared()));
        hashes.truncate(MAX_KEPT_HASHES);
    }

    /// The mark at `index` must have been applied.
    pub async fn hash_at(&self, index: u64) -> Result<(Revision, blake3::Hash), String> {
        let hashing = self.hashes.lock().iter().find(|(mark, _)| *mark == index).map(|(_, hashing)| hashing.clone());
        hashing.ok_or("it got past that revision by a snapshot; try again")?.await
    }

    pub fn apply(&self, entry: Entry) -> io::Result<Vec<Reply>> {
        let mut machine = self.machine.write();
        let (applied, templates) = &mut *self.written.lock();
        let mut writer = self.database.begin(templates);
        let (mut replies, mut news) = (Vec::new(), Vec::new());
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(members) => {
                applied.membership = StoredMembership::new(Some(entry.log_id), members)
            }
            EntryPayload::Normal(batch) => {
                for command in batch.commands.iter() {
                    let (reply, executed) = machine.execute(command, batch.time, batch.space);
                    self.rules.check(&machine.cell)?;
                    replies.push(reply);
                    if let Some(executed) = executed {
                        self.standings.lock().count(&executed.record);
                        writer.add(&machine, &executed, applied);
                        news.push(self.hub.prepare(&machine.cell, &executed.record));
                    }
                }
            }
        }
        applied.log_id = Some(entry.log_id);
        writer.commit(&machine, applied)?;
        self.hub.publish(news);
        Ok(replies)
    }
}
