//! Measures the memory and CPU time that a cgroup uses.

use std::time::Duration;

use super::discover::number;
use super::{Cgroup, Controller, Version};
use crate::process;

impl Cgroup {
    /// Returns the cgroup's memory use, less the file cache that the kernel could take back at once.
    pub fn working_set(&self) -> Option<u64> {
        let (total, cache) = match self.version {
            Version::V1 => ("memory.usage_in_bytes", "total_inactive_file"),
            Version::V2 => ("memory.current", "inactive_file"),
        };
        let total = number(self.folder(Controller::Memory)?, total, 0)?;
        Some(total.saturating_sub(self.counter(Controller::Memory, "memory.stat", cache)?))
    }

    /// Returns the CPU time used so far. Only the difference between two readings is meaningful. Where the kernel keeps
    /// no total for the cgroup, this adds up its processes, to the precision of a clock tick.
    pub fn cpu_time(&self) -> Duration {
        let sum = match self.version {
            Version::V1 => {
                // `cpuacct` has a hierarchy named after it, or shares that of `cpu`. Trying every hierarchy would be
                // most of a reading's cost.
                let named = self.all_paths().filter(|path| path.to_string_lossy().contains("cpuacct"));
                let mut likely = named.chain(self.folder(Controller::Cpu));
                likely.find_map(|path| number(path, "cpuacct.usage", 0)).map(Duration::from_nanos)
            }
            Version::V2 => self.counter(Controller::Cpu, "cpu.stat", "usage_usec").map(Duration::from_micros),
        };
        sum.unwrap_or_else(|| self.processes().into_iter().map(process::cpu_time).sum())
    }
}
