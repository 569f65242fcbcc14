//! Limits how much the leader lets the cell grow, and keeps a ballast file that each member deletes when its disk is
//! full.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use omega_cell::Space;
use rustix::fs::{FallocateFlags, fallocate, statvfs};
use rustix::io::Errno;

use crate::{StoreError, StoreOptions};

const BALLAST_FILE: &str = "ballast";
/// This is about the size of one flush. The ballast is deleted no sooner, because whatever is filling the disk would
/// take that space too.
const EXHAUSTED_BELOW: u64 = 16 << 20;

/// Watches the free space on this member's disk, and manages the ballast file.
#[derive(Clone)]
pub struct DiskMonitor(Arc<Shared>);

struct Shared {
    folder: PathBuf,
    size_limit: u64,
    disk_reserve: u64,
    is_disk_full: AtomicBool,
    can_hold_ballast: AtomicBool,
}

impl DiskMonitor {
    pub fn new(options: &StoreOptions) -> DiskMonitor {
        let StoreOptions { folder, size_limit, disk_reserve, .. } = options.clone();
        DiskMonitor(Arc::new(Shared {
            folder,
            size_limit,
            disk_reserve,
            is_disk_full: AtomicBool::new(false),
            can_hold_ballast: AtomicBool::new(true),
        }))
    }

    /// Returns the space that the cell may use, as of the last check.
    pub fn read(&self) -> Space {
        if self.0.is_disk_full.load(Ordering::Relaxed) { Space::DiskFull } else { Space::UpTo(self.0.size_limit) }
    }

    /// Measures the free space, and creates or deletes the ballast, which counts as part of the reserve.
    pub fn check(&self) {
        let Some(free) = self.free_bytes() else { return };
        let held = fs::metadata(self.ballast()).map_or(0, |file| file.len().min(file.blocks() * 512));
        let (is_disk_full, wanted) = (free.saturating_add(held) < self.0.disk_reserve, self.0.disk_reserve / 2);
        match (self.0.is_disk_full.swap(is_disk_full, Ordering::Relaxed), is_disk_full) {
            (false, true) => tracing::warn!("the disk is nearly full, so nothing is created while this member leads"),
            (true, false) => tracing::info!("the disk has room again"),
            _ => {}
        }
        if free < EXHAUSTED_BELOW {
            self.give_up_ballast();
        } else if !is_disk_full && held < wanted && self.0.can_hold_ballast.load(Ordering::Relaxed) {
            self.take_ballast(wanted);
        }
    }

    fn take_ballast(&self, bytes: u64) {
        let allocate = |file| Ok(fallocate(file, FallocateFlags::empty(), 0, bytes)?);
        let Err(error) = File::create(self.ballast()).and_then(allocate) else { return };
        drop(fs::remove_file(self.ballast()));
        if error.kind() != io::ErrorKind::StorageFull {
            tracing::warn!("cannot set room aside for a full disk in {}: {error}", self.ballast().display());
            self.0.can_hold_ballast.store(false, Ordering::Relaxed);
        }
    }

    /// Deletes the ballast, and returns whether there was one.
    pub fn give_up_ballast(&self) -> bool {
        let was_held = fs::remove_file(self.ballast()).is_ok();
        if was_held {
            tracing::warn!("the disk is full, so this member goes on in the room that it had set aside");
        }
        was_held
    }

    pub fn is_exhausted(&self) -> bool {
        self.free_bytes().is_some_and(|free| free < EXHAUSTED_BELOW)
    }

    fn ballast(&self) -> PathBuf {
        self.0.folder.join(BALLAST_FILE)
    }

    /// Returns the free bytes, or `None` if the file system does not report its size. Such a disk never counts as full.
    fn free_bytes(&self) -> Option<u64> {
        let disk = statvfs(&self.0.folder).ok().filter(|disk| disk.f_blocks > 0)?;
        Some(disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}

pub fn is_for_lack_of_space(error: &StoreError) -> bool {
    match error {
        StoreError::File { cause, .. } if cause.raw_os_error().is_some() => cause.kind() == io::ErrorKind::StorageFull,
        StoreError::File { cause, .. } => rocksdb_lacked_space(&cause.to_string()),
        StoreError::Failed(cause) | StoreError::Damaged { problem: cause, .. } => rocksdb_lacked_space(cause),
        _ => false,
    }
}

/// Whether a RocksDB error means that the disk is full. RocksDB's C interface has no error codes, only a string that
/// includes the system's message. Checking the disk afterwards does not work either, since a failed compaction frees
/// what it had written.
fn rocksdb_lacked_space(message: &str) -> bool {
    let system_error = io::Error::from(Errno::NOSPC).to_string();
    message.contains(system_error.split(" (").next().unwrap_or(&system_error))
}
