//! Control groups, v1 and v2, driven through their files.
//!
//! Invariant: nothing is created outside the scope that systemd has delegated to the agent, or without one, outside
//! the cgroup that the agent started in.

mod discover;
mod memory_watch;
mod scope;
mod tree;
mod usage;

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

pub use memory_watch::MemoryWatch;
pub use tree::CgroupTree;

use crate::files::at;

/// How many levels of a run's cgroup path the agent makes: its own cgroup, the pod's and the run's.
const RUN_DEPTH: usize = 3;
/// The path at which runc expects the v2 hierarchy to be mounted.
const RUNC_MOUNT: &str = "/sys/fs/cgroup";
const CPU_PERIOD_MICROS: u64 = 100_000;
/// The kernel refuses a quota under 1 ms, so the smallest CPU limit is 10m.
const MIN_CPU_QUOTA_MICROS: u64 = 1_000;
/// This quota is far above any machine's CPUs, and below what overflows the kernel's own arithmetic.
const MAX_CPU_QUOTA_MICROS: u64 = 1 << 40;
/// The largest value that `pids.max` takes.
const MAX_PROCESSES: u64 = 1 << 22;
const USUAL_FILE_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Version {
    V1,
    V2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Controller {
    Cpu,
    Memory,
    Pids,
}

impl Controller {
    pub const ALL: [Controller; 3] = [Controller::Cpu, Controller::Memory, Controller::Pids];

    pub fn name(self) -> &'static str {
        match self {
            Controller::Cpu => "cpu",
            Controller::Memory => "memory",
            Controller::Pids => "pids",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Sets the weight, which matters only when CPUs are contended.
    pub cpu_request_millis: u64,
    pub cpu_limit_millis: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub processes: Option<u64>,
}

/// One cgroup: a single folder on v2, and one in each hierarchy on v1.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cgroup {
    version: Version,
    folders: Vec<Folder>,
    /// The cgroup's folders in the other hierarchies of v1. runc makes these, and the agent only reads and removes
    /// them.
    others: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Folder {
    path: PathBuf,
    controllers: Vec<Controller>,
}

impl Cgroup {
    pub fn child(&self, name: &str) -> Cgroup {
        let below = |folder: &Folder| Folder { path: folder.path.join(name), controllers: folder.controllers.clone() };
        let others = self.others.iter().map(|path| path.join(name)).collect();
        Cgroup { version: self.version, folders: self.folders.iter().map(below).collect(), others }
    }

    pub fn parent(&self) -> Cgroup {
        let mut parent = self.clone();
        for path in parent.folders.iter_mut().map(|folder| &mut folder.path).chain(&mut parent.others) {
            path.pop();
        }
        parent
    }

    pub fn is_unified(&self) -> bool {
        self.version == Version::V2
    }

    /// Returns the `cgroupsPath` for a run's cgroup. On v1 it is relative, since runc puts a relative path below its
    /// caller's cgroup in every hierarchy.
    pub fn path_for_runc(&self) -> PathBuf {
        let path = self.paths().next().unwrap_or(Path::new(""));
        match self.version {
            Version::V1 => path.iter().skip(path.iter().count().saturating_sub(RUN_DEPTH)).collect(),
            Version::V2 => Path::new("/").join(path.strip_prefix(RUNC_MOUNT).unwrap_or(path)),
        }
    }

    /// Returns the `cgroup.subtree_control` files above the agent's cgroup, given a run's. They exist only on v2.
    pub fn foreign_controls(&self) -> Vec<PathBuf> {
        let above = self.paths().filter(|_| self.is_unified()).flat_map(|path| path.ancestors().skip(RUN_DEPTH));
        above.map(|folder| folder.join("cgroup.subtree_control")).take_while(|file| file.exists()).collect()
    }

    pub fn all_paths(&self) -> impl Iterator<Item = &Path> {
        self.paths().chain(self.others.iter().map(PathBuf::as_path))
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.folders.iter().map(|folder| folder.path.as_path())
    }

    fn folder(&self, controller: Controller) -> Option<&Path> {
        let found = self.folders.iter().find(|folder| folder.controllers.contains(&controller));
        found.map(|folder| folder.path.as_path())
    }

    pub fn create(&self) -> io::Result<()> {
        self.paths().try_for_each(create_folder)
    }

    /// Creates a cgroup that holds other cgroups. On v2 they get only the controllers that it hands down.
    pub fn create_parent(&self) -> io::Result<()> {
        self.create()?;
        match self.version {
            Version::V1 => Ok(()),
            Version::V2 => self.folders.iter().try_for_each(|folder| hand_down(&folder.path, '+', &folder.controllers)),
        }
    }

    /// Applies the limits whose controllers this cgroup has.
    pub fn limit(&self, limits: &Limits) -> io::Result<()> {
        if let Some(folder) = self.folder(Controller::Cpu) {
            for (file, value) in cpu_settings(self.version, limits) {
                write(folder, file, value)?;
            }
        }
        if let (Some(folder), Some(bytes)) = (self.folder(Controller::Memory), limits.memory_bytes) {
            // The swap files are absent when the kernel does not account for swap.
            match self.version {
                Version::V1 => {
                    write(folder, "memory.limit_in_bytes", bytes)?;
                    write_if_present(folder, "memory.memsw.limit_in_bytes", bytes)?;
                    write_if_present(folder, "memory.swappiness", 0)?;
                }
                Version::V2 => {
                    write(folder, "memory.max", bytes)?;
                    write_if_present(folder, "memory.swap.max", 0)?;
                }
            }
        }
        if let (Some(folder), Some(processes)) = (self.folder(Controller::Pids), limits.processes) {
            write(folder, "pids.max", processes.min(MAX_PROCESSES))?;
        }
        Ok(())
    }

    /// Opens the files to which a single-threaded process writes `0` to join this cgroup.
    pub fn join_files(&self) -> io::Result<Vec<File>> {
        // Moving a thread avoids the machine-wide lock that moving a process takes.
        let name = if self.version == Version::V1 { "tasks" } else { "cgroup.procs" };
        self.paths().map(|folder| open_to_write(&folder.join(name))).collect()
    }

    /// Returns the `cgroup.procs` file of every hierarchy, open for writing.
    fn process_lists(&self) -> io::Result<Vec<File>> {
        self.all_paths().map(|folder| open_to_write(&folder.join("cgroup.procs"))).collect()
    }

    /// Moves this process here, in every hierarchy.
    pub fn enter(&self) -> io::Result<()> {
        // The kernel reads the process id 0 as the writer itself.
        self.all_paths().try_for_each(|folder| write(folder, "cgroup.procs", 0))
    }

    pub fn processes(&self) -> Vec<Pid> {
        let mut processes: Vec<Pid> = self.paths().flat_map(processes_in).collect();
        processes.sort_by_key(|pid| pid.as_raw_nonzero());
        processes.dedup();
        processes
    }

    /// Sends SIGKILL to every process. Repeat it until [`Cgroup::processes`] is empty.
    pub fn kill(&self) {
        if self.version == Version::V2 && self.paths().all(|folder| write(folder, "cgroup.kill", 1).is_ok()) {
            return;
        }
        // Forbidding forks stops a process from outrunning the list. The freezer would too, but a crash between
        // freeze and thaw leaves processes that not even SIGKILL ends.
        if let Some(folder) = self.folder(Controller::Pids) {
            let _ = write(folder, "pids.max", 0);
        }
        for pid in self.processes() {
            let _ = kill_process(pid, Signal::KILL);
        }
    }

    /// Whether the kernel has killed any process in this cgroup for memory. Removing the cgroup loses that count.
    pub fn had_memory_kill(&self) -> bool {
        let file = if self.version == Version::V1 { "memory.oom_control" } else { "memory.events" };
        self.counter(Controller::Memory, file, "oom_kill").is_some_and(|kills| kills > 0)
    }

    /// Reads one line of a file of `key value` lines.
    pub fn counter(&self, controller: Controller, file: &str, key: &str) -> Option<u64> {
        let text = read(self.folder(controller)?, file)?;
        text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
    }

    /// Removes the cgroup, which fails while it holds a process or another cgroup. It succeeds if the cgroup is already
    /// gone.
    pub fn remove(&self) -> io::Result<()> {
        let remove = |folder: &Path| match fs::remove_dir(folder) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(at(folder)(error)),
            _ => Ok(()),
        };
        self.all_paths().map(remove).fold(Ok(()), Result::and)
    }
}

fn cpu_settings(version: Version, limits: &Limits) -> Vec<(&'static str, String)> {
    let request = limits.cpu_request_millis;
    let quota = limits.cpu_limit_millis.map(|millis| {
        millis.saturating_mul(CPU_PERIOD_MICROS / 1000).clamp(MIN_CPU_QUOTA_MICROS, MAX_CPU_QUOTA_MICROS)
    });
    // On both versions a request of one core gets the kernel's default weight.
    let mut settings = vec![match version {
        Version::V1 => ("cpu.shares", (request.saturating_mul(1024) / 1000).clamp(2, 262_144).to_string()),
        Version::V2 => ("cpu.weight", (request / 10).clamp(1, 10_000).to_string()),
    }];
    match (version, quota) {
        (_, None) => {}
        (Version::V1, Some(quota)) => settings
            .extend([("cpu.cfs_period_us", CPU_PERIOD_MICROS.to_string()), ("cpu.cfs_quota_us", quota.to_string())]),
        (Version::V2, Some(quota)) => settings.push(("cpu.max", format!("{quota} {CPU_PERIOD_MICROS}"))),
    }
    settings
}

fn processes_in(folder: &Path) -> Vec<Pid> {
    let text = read(folder, "cgroup.procs").unwrap_or_default();
    text.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)).collect()
}

/// Gives (`+`) controllers to the children of a v2 cgroup, or takes them back (`-`).
fn hand_down(folder: &Path, sign: char, controllers: &[Controller]) -> io::Result<()> {
    let words: Vec<String> = controllers.iter().map(|controller| format!("{sign}{}", controller.name())).collect();
    if words.is_empty() { Ok(()) } else { write(folder, "cgroup.subtree_control", words.join(" ")) }
}

fn create_folder(folder: &Path) -> io::Result<()> {
    match fs::create_dir(folder) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(at(folder)(error)),
        _ => Ok(()),
    }
}

/// Reads a cgroup's file. These files claim to be empty, so `fs::read_to_string` would read them in many small steps.
/// `take` avoids the call that asks for the size.
fn read(folder: &Path, file: &str) -> Option<String> {
    let mut text = String::with_capacity(USUAL_FILE_BYTES);
    File::open(folder.join(file)).ok()?.take(u64::MAX).read_to_string(&mut text).ok()?;
    Some(text)
}

fn open_to_write(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).open(path).map_err(at(path))
}

fn write(folder: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    let path = folder.join(file);
    open_to_write(&path)?.write_all(value.to_string().as_bytes()).map_err(at(&path))
}

fn write_if_present(folder: &Path, file: &str, value: u64) -> io::Result<()> {
    if folder.join(file).exists() { write(folder, file, value) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::Version::{V1, V2};
    use super::*;

    #[test]
    fn cpu_settings_stay_in_the_kernels_ranges() {
        for (version, request, limit, expected) in [
            (V1, 1000, None, "cpu.shares=1024"),
            (V1, 0, Some(1), "cpu.shares=2, cpu.cfs_period_us=100000, cpu.cfs_quota_us=1000"),
            (V2, 1000, Some(2500), "cpu.weight=100, cpu.max=250000 100000"),
            (V2, 0, None, "cpu.weight=1"),
            (V2, u64::MAX, Some(u64::MAX), "cpu.weight=10000, cpu.max=1099511627776 100000"),
        ] {
            let limits = Limits { cpu_request_millis: request, cpu_limit_millis: limit, ..Limits::default() };
            let settings = cpu_settings(version, &limits);
            let settings: Vec<String> = settings.iter().map(|(file, value)| format!("{file}={value}")).collect();
            assert_eq!(settings.join(", "), expected);
        }
    }
}
