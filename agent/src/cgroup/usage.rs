//! What a cgroup uses.

use std::time::Duration;

use super::discover::number;
use super::{Cgroup, Controller, Version};
use crate::process;

impl Cgroup {
    /// Its memory, less the file cache that the kernel could take back at once.
    pub fn working_set(&self) -> Option<u64> {
        let (total, cache) = match self.version {
            Version::V1 => ("memory.usage_in_bytes", "total_inactive_file"),
            Version::V2 => ("memory.current", "inactive_file"),
        };
        let total = number(self.folder(Controller::Memory)?, total, 0)?;
        Some(total.saturating_sub(self.counter(Controller::Memory, "memory.stat", cache)?))
    }

    /// Only differences mean anything. Where the kernel keeps no sum, it is that of the processes, in clock ticks.
    pub fn cpu_time(&self) -> Duration {
        let of_v2 = self.counter(Controller::Cpu, "cpu.stat", "usage_usec").map(Duration::from_micros);
        let of_v1 = || self.all_paths().find_map(|path| number(path, "cpuacct.usage", 0)).map(Duration::from_nanos);
        of_v2.or_else(of_v1).unwrap_or_else(|| self.processes().into_iter().map(process::cpu_time).sum())
    }
}
