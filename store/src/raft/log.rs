//! The Raft log in RocksDB.
//!
//! Invariant: writes reach the write-ahead log in the order that Raft made them, and a write is reported as done only
//! after a sync that began later. Syncs run on a thread of their own, so one sync covers all the writes that came
//! during the previous one.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io::{self, Result};
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};

use crossbeam::channel;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::VoteOf;
use openraft::{LogState, OptionalSend, RaftLogReader};
use parking_lot::Mutex;
use rocksdb::{DB, WriteBatch};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::synced::SyncedMark;
use super::{Entry, LogId, Types};
use crate::format::{self, pack_log_id, unpack_log_id};
use crate::{database, kill_point};

// Entries sort after the other two keys.
const VOTE: [u8; 1] = [1];
const PURGED: [u8; 1] = [2];
const ENTRY: u8 = 3;

/// The newest entries stay decoded, so that applying them reads nothing back.
const MAX_CACHED_ENTRIES: usize = 8;
/// One read ends after this many bytes, but always returns at least one entry.
const MAX_READ_BYTES: usize = 2 << 20;
/// Raft has far fewer writes than this in flight.
const MAX_AWAITING_SYNC: usize = 1024;
const BYTES_BETWEEN_FLUSHES: u64 = 64 << 20;

pub type OnSynced = Box<dyn FnOnce(Result<()>) + Send>;

pub trait Syncer: Send + Sync {
    /// Calls `on_synced`, in the order of the requests, once all that has been written so far is durable. Returns
    /// `false` if the syncer has stopped.
    fn request(&self, on_synced: OnSynced) -> bool;
}

#[derive(Clone)]
pub struct LogStore(Arc<Shared>);

struct Shared {
    database: Arc<DB>,
    newest: Mutex<VecDeque<Entry>>,
    appended_bytes: AtomicU64,
    syncer: Box<dyn Syncer>,
    mark: Arc<SyncedMark>,
}

struct SyncThread(Option<(channel::Sender<OnSynced>, JoinHandle<()>)>);

impl Syncer for SyncThread {
    fn request(&self, on_synced: OnSynced) -> bool {
        self.0.as_ref().is_some_and(|(requests, _)| requests.send(on_synced).is_ok())
    }
}

/// Waits for the thread, so that the database is closed when the last handle goes.
impl Drop for SyncThread {
    fn drop(&mut self) {
        if let Some((requests, thread)) = self.0.take() {
            drop(requests);
            drop(thread.join());
        }
    }
}

fn sync_on_request(database: &DB, requests: &channel::Receiver<OnSynced>) {
    while let Ok(first) = requests.recv() {
        let waiting: Vec<OnSynced> = [first].into_iter().chain(requests.try_iter()).collect();
        let outcome = crate::metrics::METRICS.fsync_seconds.observe_closure_duration(|| database.flush_wal(true));
        waiting.into_iter().for_each(|on_synced| on_synced(outcome.clone().map_err(io::Error::other)));
    }
}

fn entry_key(index: u64) -> [u8; 9] {
    let mut key = [ENTRY; 9];
    key[1..].copy_from_slice(&index.to_be_bytes());
    key
}

fn decode_entry(bytes: &[u8]) -> Result<Entry> {
    format::unpack_entry(format::decode(bytes)?)
}

impl LogStore {
    /// Opens the log. Fails with [`io::ErrorKind::InvalidData`] if the log has lost writes.
    pub fn open(path: &Path, create: bool) -> Result<LogStore> {
        let mut options = database::options(create);
        // A crash can tear only the unsynced tail. Damage before it must stop the start, not cut the log short.
        options.set_wal_recovery_mode(rocksdb::DBRecoveryMode::TolerateCorruptedTailRecords);
        // This option covers the write-ahead logs that have been closed. [`SyncedMark`] covers the one that is being
        // written.
        options.set_track_and_verify_wals_in_manifest(true);
        if !create {
            database::check_has_write_ahead_log(path)?;
        }
        let database = Arc::new(database::open_whole(path, create, || DB::open(&options, path))?);
        let mark = Arc::new(SyncedMark::open(path, database.latest_sequence_number())?);
        let (requests, inbox) = channel::bounded(MAX_AWAITING_SYNC);
        let synced = database.clone();
        let thread = thread::Builder::new().name("log-sync".into()).spawn(move || sync_on_request(&synced, &inbox))?;
        Ok(LogStore::new(database, mark, Box::new(SyncThread(Some((requests, thread))))))
    }

    fn new(database: Arc<DB>, mark: Arc<SyncedMark>, syncer: Box<dyn Syncer>) -> LogStore {
        LogStore(Arc::new(Shared {
            database,
            newest: Mutex::default(),
            appended_bytes: AtomicU64::new(0),
            syncer,
            mark,
        }))
    }

    #[cfg(test)]
    pub fn synced_by(self, syncer: impl Syncer + 'static) -> LogStore {
        LogStore::new(self.0.database.clone(), self.0.mark.clone(), Box::new(syncer))
    }

    /// Whether enough has been appended, since this last returned `true`, that the state should be flushed and the log
    /// purged.
    pub fn has_grown(&self) -> bool {
        let reset = |bytes| (bytes >= BYTES_BETWEEN_FLUSHES).then_some(0);
        self.0.appended_bytes.try_update(Ordering::Relaxed, Ordering::Relaxed, reset).is_ok()
    }

    fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.0.database.get_pinned(key).map_err(io::Error::other)?.map(|bytes| format::decode(&bytes)).transpose()
    }

    fn write(&self, batch: WriteBatch, on_synced: OnSynced) -> Result<()> {
        self.0.database.write(batch).map_err(io::Error::other)?;
        let (mark, sequence) = (self.0.mark.clone(), self.0.database.latest_sequence_number());
        let sent = self.0.syncer.request(Box::new(move |outcome| {
            on_synced(outcome.inspect(|()| mark.record(sequence)));
        }));
        if sent { Ok(()) } else { Err(io::Error::other("the thread that syncs the log has ended")) }
    }

    async fn write_durably(&self, batch: WriteBatch) -> Result<()> {
        let (sender, synced) = oneshot::channel();
        self.write(batch, Box::new(|outcome| drop(sender.send(outcome))))?;
        synced.await.map_err(io::Error::other)?
    }

    fn read(&self, start: u64, end: u64, max_bytes: usize) -> Result<Vec<Entry>> {
        {
            let newest = self.0.newest.lock();
            if newest.front().is_some_and(|entry| entry.log_id.index <= start) {
                return Ok(newest.iter().filter(|entry| (start..end).contains(&entry.log_id.index)).cloned().collect());
            }
        }
        let (mut entries, mut bytes) = (Vec::new(), 0);
        let mut rows = self.0.database.raw_iterator();
        rows.seek(entry_key(start));
        while let Some((_, value)) = rows.item().filter(|(key, _)| **key < entry_key(end)[..] && bytes < max_bytes) {
            entries.push(decode_entry(value)?);
            bytes += value.len();
            rows.next();
        }
        rows.status().map_err(io::Error::other)?;
        Ok(entries)
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + OptionalSend,
    {
        let index = |bound: Bound<&u64>, if_included: u64, if_open: u64| match bound {
            Bound::Included(index) => index.saturating_add(if_included),
            Bound::Excluded(index) => index.saturating_add(1 - if_included),
            Bound::Unbounded => if_open,
        };
        self.read(index(range.start_bound(), 0, 0), index(range.end_bound(), 1, u64::MAX), usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> Result<Vec<Entry>> {
        self.read(start, end, MAX_READ_BYTES)
    }

    async fn read_vote(&mut self) -> Result<Option<VoteOf<Types>>> {
        Ok(self.get(&VOTE)?.map(format::unpack_vote))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = LogStore;

    async fn get_log_state(&mut self) -> Result<LogState<Types>> {
        let last_purged_log_id = self.get(&PURGED)?.map(unpack_log_id);
        let mut rows = self.0.database.raw_iterator();
        rows.seek_to_last();
        rows.status().map_err(io::Error::other)?;
        let last = rows.item().filter(|(key, _)| key.first() == Some(&ENTRY)).map(|(_, value)| decode_entry(value));
        Ok(LogState {
            last_purged_log_id,
            last_log_id: last.transpose()?.map(|entry| entry.log_id).or(last_purged_log_id),
        })
    }

    async fn get_log_reader(&mut self) -> LogStore {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> Result<()> {
        let mut batch = WriteBatch::default();
        batch.put(VOTE, format::encode(&format::pack_vote(vote)));
        self.write_durably(batch).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> Result<()>
    where
        I: IntoIterator<Item = Entry> + OptionalSend,
        I::IntoIter: OptionalSend,
    {
        let mut batch = WriteBatch::default();
        for entry in entries {
            batch.put(entry_key(entry.log_id.index), format::encode(&format::pack_entry(&entry)));
            let mut newest = self.0.newest.lock();
            if newest.back().is_some_and(|last| last.log_id.index + 1 != entry.log_id.index) {
                newest.clear();
            } else if newest.len() == MAX_CACHED_ENTRIES {
                newest.pop_front();
            }
            newest.push_back(entry);
        }
        self.0.appended_bytes.fetch_add(batch.size_in_bytes() as u64, Ordering::Relaxed);
        self.write(batch, Box::new(|outcome| flushed.io_completed(outcome)))
    }

    async fn truncate_after(&mut self, last_kept: Option<LogId>) -> Result<()> {
        let first_dropped = last_kept.map_or(0, |log_id| log_id.index + 1);
        self.0.newest.lock().retain(|entry| entry.log_id.index < first_dropped);
        let mut batch = WriteBatch::default();
        batch.delete_range(entry_key(first_dropped), entry_key(u64::MAX));
        self.write_durably(batch).await
    }

    async fn purge(&mut self, last_dropped: LogId) -> Result<()> {
        let _step = kill_point::during("purge");
        self.0.newest.lock().retain(|entry| entry.log_id.index > last_dropped.index);
        let mut batch = WriteBatch::default();
        batch.put(PURGED, format::encode(&pack_log_id(&last_dropped)));
        batch.delete_range(entry_key(0), entry_key(last_dropped.index + 1));
        self.write_durably(batch).await
    }
}
