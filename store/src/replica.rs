//! One member's copy of the cell: in memory, on disk, and on its way to the watchers.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, OnceLock};
use std::thread::available_parallelism;

use foldhash::HashSet;
use futures_util::future::{BoxFuture, FutureExt, Shared};
use omega_cell::{CellState, Digest, Object, Revision};
use openraft::EntryPayload;
use parking_lot::{Mutex, RwLock};
use tempfile::TempPath;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use crate::Retention;
use crate::clock::Clock;
use crate::command::Reply;
use crate::database::{Applied, Database, View};
use crate::folder::Folder;
use crate::format::format_for;
use crate::history::{Scope, Timeline};
use crate::hub::Hub;
use crate::machine::Machine;
use crate::metrics::Cursors;
use crate::raft::{Entry, StoredMembership};
use crate::rules::KnownRules;
use crate::scheduler_stats::SchedulerStats;
use crate::usage_reports::UsageReports;

pub struct Replica {
    /// The write lock is held until an entry is in the database and published, so a reader is never ahead of either.
    pub machine: RwLock<Machine>,
    pub database: Database,
    pub hub: Hub,
    pub clock: Clock,
    pub epoch: u64,
    pub rules: KnownRules,
    pub retention: Retention,
    pub scheduler_stats: Mutex<SchedulerStats>,
    pub usage_reports: Mutex<UsageReports>,
    pub cursors: Cursors,
    pub journal_readers: Arc<Semaphore>,
    pub past_state_readers: Semaphore,
    written: Mutex<(Applied, HashSet<Digest>)>,
    /// The folder that the database is in, and the format that it is known to be marked with.
    folder: OnceLock<(Arc<Folder>, Mutex<u32>)>,
    /// The write lock is held while a snapshot replaces the database.
    installing: RwLock<()>,
    /// The latest hashes of the state, by the index of their marker in the log.
    hashes: Mutex<VecDeque<(u64, Hashing)>>,
}

type Hashing = Shared<BoxFuture<'static, Result<(Revision, blake3::Hash), String>>>;

/// This is enough for several operators who run `verify` at the same moment.
const MAX_KEPT_HASHES: usize = 8;
/// The limit on concurrent reads of a past state, each of which may hold a whole cell in memory.
const MAX_PAST_STATE_READERS: usize = 4;

impl Replica {
    /// Loads the state from `database`. `epoch` comes from the data folder, because a member that has yet to get its
    /// first snapshot has no epoch in its database.
    pub fn load(database: Database, epoch: u64, retention: Retention) -> io::Result<Arc<Replica>> {
        let (machine, applied, templates) = database.load()?;
        let hub = Hub::new(machine.cell.revision());
        let clock = Clock::new(&machine.cell);
        Ok(Arc::new(Replica {
            machine: RwLock::new(machine),
            database,
            hub,
            epoch,
            rules: KnownRules::default(),
            retention,
            usage_reports: Mutex::default(),
            scheduler_stats: Mutex::new(SchedulerStats::new(clock.start_time())),
            clock,
            cursors: Cursors::default(),
            // Half of the cores are left for commits.
            journal_readers: Arc::new(Semaphore::new(available_parallelism().map_or(1, |it| it.get().div_ceil(2)))),
            past_state_readers: Semaphore::new(MAX_PAST_STATE_READERS),
            written: Mutex::new((applied, templates)),
            folder: OnceLock::new(),
            installing: RwLock::default(),
            hashes: Mutex::default(),
        }))
    }

    /// From now on, raises the format recorded in `folder` before the state needs a newer one. An older release then
    /// reports that the folder is newer, and not that it is damaged.
    pub fn keep_format_of(&self, folder: Arc<Folder>) -> io::Result<()> {
        self.folder.get_or_init(|| (folder, Mutex::new(1)));
        self.mark_format(&self.machine.read().cell)
    }

    fn mark_format(&self, cell: &CellState) -> io::Result<()> {
        let Some((folder, marked)) = self.folder.get() else { return Ok(()) };
        let (mut marked, needed) = (marked.lock(), format_for(cell));
        if *marked < needed {
            folder.raise_format(needed).map_err(io::Error::other)?;
            *marked = needed;
        }
        Ok(())
    }

    pub fn applied(&self) -> Applied {
        self.written.lock().0.clone()
    }

    /// Returns a view of the database between two entries, with its log position.
    pub fn view(&self) -> (Applied, View<'_>) {
        let (_installing, written) = (self.installing.read(), self.written.lock());
        (written.0.clone(), self.database.view())
    }

    /// Makes the state durable, at least up to the returned log position.
    pub fn flush(&self) -> io::Result<Applied> {
        let (_installing, applied) = (self.installing.read(), self.applied());
        self.database.flush().map(|()| applied)
    }

    pub fn timeline(&self) -> io::Result<Timeline<'_>> {
        let (newest, last_step, now) = {
            let cell = &self.machine.read().cell;
            (cell.revision(), cell.last_clock_step(), self.clock.known_time().unwrap_or(cell.counters().time))
        };
        Timeline::read(self.database.journal(), newest, last_step, now)
    }

    pub fn trim_journal(&self) -> io::Result<()> {
        let _installing = self.installing.read();
        let first_young = self.timeline()?.first_within(self.retention.age)?;
        self.database.journal().trim(self.hub.revision(), Revision(first_young), self.retention.bytes)?;
        self.database.history().trim()
    }

    /// Adds the next copy and segment to the history if they are due. Returns whether it added a segment.
    pub fn extend_history(&self, segment_bytes: u64) -> io::Result<bool> {
        let (_installing, history, newest) = (self.installing.read(), self.database.history(), self.hub.revision().0);
        if history.is_copy_due(newest, segment_bytes)? {
            let (revision, objects) = self.pick(&Scope::default());
            history.add_copy(revision, objects)?;
        }
        history.add_segment(newest, segment_bytes)
    }

    /// Returns the present revision, and at least the objects of `scope`.
    pub fn pick(&self, scope: &Scope) -> (u64, Vec<Object>) {
        let cell = &self.machine.read().cell;
        (cell.revision().0, scope.pick(cell))
    }

    /// Replaces the state with a snapshot's. Watchers continue from the snapshot's journal, or start again.
    pub fn install(&self, archive: TempPath) -> io::Result<()> {
        let _installing = self.installing.write();
        self.database.install(archive)?;
        let (loaded, applied, templates) = self.database.load()?;
        self.rules.check(&loaded.cell)?;
        self.mark_format(&loaded.cell)?;
        tracing::info!("installed a snapshot of revision {}", loaded.cell.revision());
        let mut machine = self.machine.write();
        *self.written.lock() = (applied, templates);
        self.hub.jump_to(loaded.cell.revision());
        self.clock.follow(&loaded.cell);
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

    /// Returns the hash of the state at the marker with this log index. The marker must have been applied.
    pub async fn hash_at(&self, index: u64) -> Result<(Revision, blake3::Hash), String> {
        let hashing = self.hashes.lock().iter().find(|(mark, _)| *mark == index).map(|(_, hashing)| hashing.clone());
        hashing.ok_or("it got past that revision by a snapshot; try again")?.await
    }

    pub fn apply(&self, entry: Entry) -> io::Result<Vec<Reply>> {
        let mut machine = self.machine.write();
        let (applied, templates) = &mut *self.written.lock();
        let mut writer = self.database.begin(templates);
        let (mut replies, mut watch_updates) = (Vec::new(), Vec::new());
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(members) => {
                applied.membership = StoredMembership::new(Some(entry.log_id), members)
            }
            EntryPayload::Normal(batch) => {
                self.scheduler_stats.lock().since = self.clock.start_time();
                for command in batch.commands.iter() {
                    let (reply, executed) = machine.execute(command, batch.time, batch.space);
                    self.rules.check(&machine.cell)?;
                    replies.push(reply);
                    if let Some(executed) = executed {
                        self.scheduler_stats.lock().count(&executed.record);
                        writer.add(&executed, applied);
                        watch_updates.push(self.hub.prepare(&machine.cell, &executed.record));
                    }
                }
            }
        }
        applied.log_id = Some(entry.log_id);
        self.mark_format(&machine.cell)?;
        writer.commit(&machine, applied)?;
        self.clock.follow(&machine.cell);
        self.hub.publish(watch_updates);
        Ok(replies)
    }
}
