//! Real files, with syncs that take simulated time, and a power cut that loses what was not synced.
//!
//! The state's database has no write-ahead log, so its files already are what a crash would leave. Only the
//! write-ahead log under the Raft log has an unsynced tail.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::network::Process;
use crate::raft::{LogStore, OnSynced, SYNCED_FILE, Syncer};

pub struct Disk {
    folder: PathBuf,
    /// The log's path within the folder. A run writes too little for RocksDB to begin a second log.
    write_ahead_log: PathBuf,
    synced_bytes: Mutex<u64>,
    /// Every write before this point has been reported as done. The last sync may also cover writes that have not.
    acknowledged_bytes: Mutex<u64>,
    /// No sync ends while this is set.
    pub is_stalled: watch::Sender<bool>,
}

impl Syncer for mpsc::UnboundedSender<OnSynced> {
    fn request(&self, on_synced: OnSynced) -> bool {
        self.send(on_synced).is_ok()
    }
}

/// Returns the size of every file, by its path within `folder`.
pub fn files_in(folder: &Path) -> io::Result<BTreeMap<PathBuf, u64>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (name, metadata) = (PathBuf::from(entry.file_name()), entry.metadata()?);
        if metadata.is_dir() {
            files.extend(files_in(&entry.path())?.into_iter().map(|(inner, bytes)| (name.join(inner), bytes)));
        } else {
            files.insert(name, metadata.len());
        }
    }
    Ok(files)
}

/// Copies a folder. Returns `false` if RocksDB's threads changed something meanwhile.
pub fn copy_at_one_moment(from: &Path, to: &Path) -> io::Result<bool> {
    let files = files_in(from)?;
    for name in files.keys() {
        fs::create_dir_all(to.join(name).parent().unwrap())?;
        fs::copy(from.join(name), to.join(name))?;
    }
    Ok(files == files_in(from)?)
}

impl Disk {
    /// Takes over the syncing of `log`, which has just been opened in `folder`.
    pub fn under(
        log: LogStore,
        folder: &Path,
        process: &Process,
        rng: Rng,
        acknowledges_early: bool,
    ) -> (Arc<Disk>, LogStore) {
        let is_it = |name: &PathBuf| name.starts_with("raft") && name.extension().is_some_and(|it| it == "log");
        let files = std::iter::repeat_with(|| files_in(folder)).take(100).find_map(Result::ok).unwrap();
        let disk = Arc::new(Disk {
            folder: folder.into(),
            write_ahead_log: files.into_keys().rfind(is_it).unwrap(),
            synced_bytes: Mutex::new(0),
            acknowledged_bytes: Mutex::new(0),
            is_stalled: watch::Sender::new(false),
        });
        let (syncer, mut requests) = mpsc::unbounded_channel::<OnSynced>();
        let (early, inbox) = mpsc::unbounded_channel();
        process.spawn(async move {
            while let Some(mut on_synced) = requests.recv().await {
                if acknowledges_early {
                    std::mem::replace(&mut on_synced, Box::new(drop))(Ok(()));
                }
                early.request(on_synced);
            }
        });
        process.spawn(disk.clone().sync_on_request(inbox, rng));
        (disk, log.synced_by(syncer))
    }

    /// Returns the path of the write-ahead log within the folder, and how many of its bytes have surely been
    /// acknowledged.
    pub fn write_ahead_log(&self) -> (&Path, u64) {
        (&self.write_ahead_log, *self.acknowledged_bytes.lock())
    }

    fn written_bytes(&self) -> u64 {
        fs::metadata(self.folder.join(&self.write_ahead_log)).unwrap().len()
    }

    async fn sync_on_request(self: Arc<Disk>, mut requests: mpsc::UnboundedReceiver<OnSynced>, mut rng: Rng) {
        let mut waiting = Vec::new();
        while requests.recv_many(&mut waiting, usize::MAX).await > 0 {
            let covered = self.written_bytes();
            let longest = if rng.u32(..50) == 0 { 150 } else { 10 };
            sleep(Duration::from_millis(rng.u64(1..=longest))).await;
            drop(self.is_stalled.subscribe().wait_for(|is_stalled| !is_stalled).await);
            *self.acknowledged_bytes.lock() = std::mem::replace(&mut *self.synced_bytes.lock(), covered);
            waiting.drain(..).for_each(|on_synced| on_synced(Ok(())));
        }
    }

    /// Copies to `remains` what a power cut would leave of the folder, and returns whether anything was lost. Of the
    /// unsynced bytes, `kept_percent` survive, which tears a record.
    pub fn cut_power(&self, remains: &Path, kept_percent: u64) -> bool {
        let is_copied = |_| {
            drop(fs::remove_dir_all(remains));
            copy_at_one_moment(&self.folder, remains).unwrap_or(false)
        };
        assert!((0..10_000).any(is_copied), "cannot copy {}", self.folder.display());
        let (synced, written) = (*self.synced_bytes.lock(), self.written_bytes());
        let kept = synced + (written - synced) * kept_percent / 100;
        File::options().write(true).open(remains.join(&self.write_ahead_log)).unwrap().set_len(kept).unwrap();
        // The `SYNCED` file is never synced itself, so the power cut may lose it too.
        if kept_percent == 0 {
            fs::write(remains.join("raft").join(SYNCED_FILE), []).unwrap();
        }
        kept < written
    }
}
