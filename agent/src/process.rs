//! Processes: what one is started with, and what `/proc` says about those that no cgroup lists.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

use crate::files::numbered;

/// Positions in `/proc/PID/stat`, counted from the field after the command's name.
const STATE_FIELD: usize = 0;
const PARENT_FIELD: usize = 1;
const GROUP_FIELD: usize = 2;
const TIME_FIELDS: Range<usize> = 11..15;
const START_TIME_FIELD: usize = 19;

/// The command of a container, with its environment and its folder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub working_dir: PathBuf,
}

/// Identifies one process for good, which a pid alone does not, since pids are reused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessId {
    pid: i32,
    start_ticks: u64,
    boot: String,
}

impl ProcessId {
    pub fn of(pid: Pid) -> Option<ProcessId> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        Some(ProcessId { pid: pid.as_raw_pid(), start_ticks: stat_field(pid, START_TIME_FIELD)?, boot })
    }

    /// Returns the pid, if it still belongs to the same process.
    pub fn current(&self) -> Option<Pid> {
        Pid::from_raw(self.pid.max(0)).filter(|pid| ProcessId::of(*pid).as_ref() == Some(self))
    }
}

/// Kills a process group, and says whether any of it is still dying.
pub fn kill_group(leader: Pid) -> bool {
    let is_member = |pid: &Pid| stat_field(*pid, GROUP_FIELD) == Some(leader.as_raw_pid());
    let is_alive = |pid: Pid| stat_field(pid, STATE_FIELD).is_some_and(|state: char| state != 'Z');
    kill_process_group(leader, Signal::KILL).is_ok() && all().filter(is_member).any(is_alive)
}

pub fn children_of(parent: Pid) -> Vec<Pid> {
    all().filter(|pid| stat_field(*pid, PARENT_FIELD) == Some(parent.as_raw_pid())).collect()
}

/// Returns the CPU time of a process and of the children that it has reaped.
pub fn cpu_time(pid: Pid) -> Duration {
    let ticks: u64 = TIME_FIELDS.filter_map(|field| stat_field::<u64>(pid, field)).sum();
    Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
}

/// Returns the exit code as a shell reports it, which is 128 plus the signal for a process that was killed.
pub fn exit_code(code: Option<i32>, signal: Option<i32>) -> i32 {
    code.unwrap_or(128 + signal.unwrap_or(libc::SIGKILL))
}

fn all() -> impl Iterator<Item = Pid> {
    numbered("/proc".as_ref(), "").into_iter().filter_map(|pid| Pid::from_raw(pid.try_into().ok()?))
}

pub fn stat_field<T: std::str::FromStr>(pid: Pid, field: usize) -> Option<T> {
    let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    // The name may hold anything, brackets and spaces too.
    String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(field)?.parse().ok()
}
