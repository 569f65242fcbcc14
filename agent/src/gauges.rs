//! How much of this machine is left, and whether that is less than the reserve.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use omega_core::Resources;

use crate::cgroup::Cgroup;
use crate::decide::Shortage;

const DEFAULT_MEMORY_RESERVE: u64 = 256 << 20;
const DEFAULT_DISK_RESERVE: u64 = 1 << 30;
/// Positions in the first line of `/proc/stat`: all but idle time, waiting for the disk, and time that a hypervisor
/// took.
const BUSY_FIELDS: [usize; 5] = [1, 2, 3, 6, 7];

/// Returns the resources to keep for the system: what was `asked` for, or else defaults of at most a tenth of
/// `capacity`.
pub fn reserve(asked: &Resources, capacity: &Resources) -> Resources {
    let defaults = [(Shortage::Memory, DEFAULT_MEMORY_RESERVE), (Shortage::Disk, DEFAULT_DISK_RESERVE)];
    let mut reserve: Resources =
        defaults.into_iter().map(|(it, bytes)| (it.resource(), bytes.min(capacity.get(it.resource()) / 10))).collect();
    asked.iter().for_each(|(resource, amount)| reserve.set(resource, amount));
    reserve
}

/// Tells whether the machine is short of memory or disk.
pub struct Gauges {
    pub reserve: Resources,
    /// The bytes of memory that all pods together may use.
    pub pods_memory: u64,
    pub pods: Option<Cgroup>,
    pub folder: PathBuf,
}

impl Gauges {
    pub fn shortage(&self) -> Option<Shortage> {
        let is_under =
            |left: Option<u64>, it: Shortage| left.is_some_and(|left| left < self.reserve.get(it.resource()));
        let are_pods_over =
            self.pods.as_ref().and_then(Cgroup::working_set).is_some_and(|used| used > self.pods_memory);
        if are_pods_over || is_under(memory_bytes("MemAvailable:"), Shortage::Memory) {
            return Some(Shortage::Memory);
        }
        is_under(free_disk_bytes(&self.folder), Shortage::Disk).then_some(Shortage::Disk)
    }
}

fn free_disk_bytes(folder: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(folder).ok().filter(|disk| disk.f_blocks > 0)?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

fn memory_bytes(field: &str) -> Option<u64> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    text.lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse::<u64>().ok())
        .map(|it| it << 10)
}

pub fn memory_in_use() -> u64 {
    memory_bytes("MemTotal:").zip(memory_bytes("MemAvailable:")).map_or(0, |(all, left)| all.saturating_sub(left))
}

/// Returns the CPU time that the whole machine has used since it started.
pub fn cpu_time() -> Duration {
    let text = fs::read_to_string("/proc/stat").unwrap_or_default();
    let words = Vec::from_iter(text.lines().next().unwrap_or_default().split_whitespace());
    let ticks: u64 = BUSY_FIELDS.iter().filter_map(|field| words.get(*field)?.parse::<u64>().ok()).sum();
    Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
}
