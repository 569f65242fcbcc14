//! How much the leader lets the cell grow.

use std::path::PathBuf;

use omega_cell::Space;

use crate::StoreOptions;

pub struct Gauge {
    folder: PathBuf,
    size_limit: u64,
    disk_reserve: u64,
    was_disk_full: bool,
}

impl Gauge {
    pub fn new(options: &StoreOptions) -> Gauge {
        let StoreOptions { folder, size_limit, disk_reserve, .. } = options.clone();
        Gauge { folder, size_limit, disk_reserve, was_disk_full: false }
    }

    /// A file system that does not tell its size counts as having room.
    pub fn read(&mut self) -> Space {
        let disk = rustix::fs::statvfs(&self.folder).ok().filter(|disk| disk.f_blocks > 0);
        let is_disk_full = disk.is_some_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < self.disk_reserve);
        match (std::mem::replace(&mut self.was_disk_full, is_disk_full), is_disk_full) {
            (false, true) => tracing::warn!("the disk is nearly full, so nothing is created until some is freed"),
            (true, false) => tracing::info!("the disk has room again"),
            _ => {}
        }
        if is_disk_full { Space::DiskFull } else { Space::UpTo(self.size_limit) }
    }
}
