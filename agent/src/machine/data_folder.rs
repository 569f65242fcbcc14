//! The agent's data folder: `agent.lock`, `agent.json`, `gpus.json`, `images/`, `network/`, `claims/`, and in
//! `pods/KEY/` a pod's record, home, volumes and runs. What must not reach the disk is elsewhere: the pods' credentials
//! in the machine's shared memory, and the mounts of their volumes in `/run`.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::tmpfs;
use super::volumes::disk_bytes;
use crate::cgroup::Cgroup;
use crate::container::writes_of;
use crate::files::{Survive, at, numbered, read_record, remove_tree, write_record};
use crate::network::Namespaces;
use crate::pod::{PodKey, PodRecord};
use crate::run_folder::RunFolder;
use crate::workload::{StorageLimit, StoragePart, StorageUse, Workload};
use crate::{AgentError, logs};

const SHARED_MEMORY: &str = "/dev/shm";
/// Where volumes in memory are mounted. The shared memory will not do, since systemd removes all that a user owns there
/// when that user logs out.
const MOUNTS: &str = "/run";
const FORMAT: u32 = 2;
/// The mode of the agent's folders, which are private because records hold the pods' environments.
const PRIVATE: u32 = 0o700;

pub struct DataFolder {
    path: PathBuf,
    identity: Identity,
    _lock: File,
}

#[derive(Serialize, Deserialize)]
struct Identity {
    format: u32,
    /// Tells this agent from others, on its machine and in its cell, across restarts.
    id: String,
    /// Every cgroup that may hold pods. An agent that is restarted from another cgroup adds one.
    cgroup_roots: Vec<Cgroup>,
    /// The id of the cell that the agent last followed, and that cell's epoch.
    #[serde(default)]
    epoch: Option<(String, u64)>,
}

impl DataFolder {
    pub fn open(path: &Path) -> Result<DataFolder, AgentError> {
        let unusable = |error| AgentError::DataFolder(at(path)(error));
        DirBuilder::new().recursive(true).mode(PRIVATE).create(path.join("pods")).map_err(unusable)?;
        let lock = File::create(path.join("agent.lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => AgentError::DataFolderInUse(path.into()),
            TryLockError::Error(error) => unusable(error),
        })?;
        let identity =
            read_record(&path.join("agent.json")).map_err(AgentError::DataFolder)?.unwrap_or_else(|| Identity {
                format: FORMAT,
                id: format!("{:016x}", fastrand::u64(..)),
                cgroup_roots: Vec::new(),
                epoch: None,
            });
        if identity.format != FORMAT || !identity.id.chars().all(|each| each.is_ascii_hexdigit()) {
            return Err(unusable(io::Error::other("it was written by another version of Omega")));
        }
        let folder = DataFolder { path: path.canonicalize().map_err(unusable)?, identity, _lock: lock };
        folder.save_identity().map_err(AgentError::DataFolder)?;
        Ok(folder)
    }

    pub fn open_existing(path: &Path) -> Result<DataFolder, AgentError> {
        if !path.join("agent.json").try_exists().map_err(|error| AgentError::DataFolder(at(path)(error)))? {
            let problem = "no agent has used it; that of `omega up` is the folder `agent` in the cell's";
            return Err(AgentError::DataFolder(at(path)(io::Error::other(problem))));
        }
        DataFolder::open(path)
    }

    fn save_identity(&self) -> io::Result<()> {
        write_record(&self.path.join("agent.json"), &self.identity, Survive::PowerCut)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn agent_id(&self) -> &str {
        &self.identity.id
    }

    /// Returns the name of the agent's cgroup and scope, and of the holder of its lease.
    pub fn agent_name(&self) -> String {
        format!("omega-{}", self.identity.id)
    }

    pub fn cgroup_roots(&self) -> &[Cgroup] {
        &self.identity.cgroup_roots
    }

    /// Adds the root in use, and drops those that no longer exist.
    pub fn note_cgroup_root(&mut self, root: Option<&Cgroup>) -> io::Result<()> {
        self.identity.cgroup_roots.retain(|known| Some(known) != root && known.paths().any(Path::exists));
        self.identity.cgroup_roots.extend(root.cloned());
        self.save_identity()
    }

    pub fn epoch(&self) -> Option<&(String, u64)> {
        self.identity.epoch.as_ref()
    }

    pub fn note_epoch(&mut self, cell: &str, epoch: u64) -> io::Result<()> {
        self.identity.epoch = Some((cell.into(), epoch));
        self.save_identity()
    }

    pub fn pods(&self) -> io::Result<Vec<PodKey>> {
        let folder = self.path.join("pods");
        let entries = fs::read_dir(&folder).map_err(at(&folder))?.flatten().filter(|entry| entry.path().is_dir());
        Ok(entries.filter_map(|entry| entry.file_name().into_string().ok()).map(PodKey).collect())
    }

    pub fn pod(&self, key: &PodKey) -> PodFolder {
        let (path, cell) = (self.path.join("pods").join(&key.0), key.0.split('-').next().unwrap_or_default());
        let [memory, mounts] = self.memory_folders().map(|folder| folder.join(&key.0));
        PodFolder { path, memory, mounts, claims: self.claims().join(cell) }
    }

    pub fn claims(&self) -> PathBuf {
        self.path.join("claims")
    }

    pub fn images(&self) -> PathBuf {
        self.path.join("images")
    }

    pub fn network(&self) -> PathBuf {
        self.path.join("network")
    }

    pub fn namespaces(&self) -> Namespaces {
        Namespaces::of(&self.identity.id, self.network())
    }

    /// Returns the folder of the pods' credentials, and that of their volumes in memory.
    pub fn memory_folders(&self) -> [PathBuf; 2] {
        let name = self.agent_name();
        [Path::new(SHARED_MEMORY).join(&name), Path::new(MOUNTS).join(name + "-volumes")]
    }
}

pub struct PodFolder {
    path: PathBuf,
    memory: PathBuf,
    mounts: PathBuf,
    claims: PathBuf,
}

impl PodFolder {
    pub fn memory(&self) -> &Path {
        &self.memory
    }

    pub fn claims(&self) -> &Path {
        &self.claims
    }

    /// Returns the folder that holds the pod's volumes on disk.
    pub fn volumes(&self) -> PathBuf {
        self.path.join("volumes")
    }

    /// Returns the path of a volume in memory. A pod that was started when volumes were plain folders of the shared
    /// memory keeps those.
    fn memory_volume_path(&self, name: &str) -> PathBuf {
        Some(self.memory.join(name)).filter(|plain| plain.exists()).unwrap_or_else(|| self.mounts.join(name))
    }

    /// Returns the path of one of the pod's volumes in memory, and mounts the volume if necessary.
    pub fn memory_volume(&self, name: &str, bytes: u64, mode: u32) -> io::Result<PathBuf> {
        let path = self.memory_volume_path(name);
        if path.starts_with(&self.mounts) { tmpfs::ensure(&path, bytes, mode) } else { self.make_memory() }?;
        Ok(path)
    }

    /// Makes the pod's folder in the shared memory.
    pub fn make_memory(&self) -> io::Result<()> {
        let (mut builder, agents) = (DirBuilder::new(), self.memory.parent().unwrap_or(&self.memory));
        builder.recursive(true).mode(PRIVATE).create(agents).map_err(at(agents))?;
        // Anybody can make a folder in the shared memory, so its owner and mode are checked.
        let found = fs::symlink_metadata(agents)?;
        if !found.is_dir() || found.uid() != rustix::process::geteuid().as_raw() || found.mode() & 0o077 != 0 {
            return Err(at(agents)(io::Error::other("it is not the agent's own; remove it")));
        }
        builder.create(&self.memory).map_err(at(&self.memory))
    }

    /// Removes the pod's volumes and its credential. Its record and its logs stay.
    pub fn discard_volumes(&self) -> io::Result<()> {
        if self.memory.exists() {
            self.make_memory().and_then(|()| remove_tree(&self.memory))?;
        }
        tmpfs::remove_all(&self.mounts)?;
        remove_tree(self.volumes())
    }

    pub fn runs(&self) -> impl Iterator<Item = RunFolder> {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"run-")).map(|it| RunFolder(it.path()))
    }

    /// Returns the disk space that evicting the pod would free.
    pub fn written_bytes(&self) -> u64 {
        let of_runs = self.runs().map(|run| writes_of(run.path()));
        of_runs.chain([self.home(), self.volumes()]).map(|path| disk_bytes(&path)).sum()
    }

    /// Measures the pod's storage, reading each file's size once. A folder to which no limit applies is not walked, and
    /// counts as empty.
    pub fn storage_use(&self, workload: &Workload, limits: &[StorageLimit]) -> StorageUse {
        let is_limited = |part| limits.iter().any(|limit| limit.part == part);
        let is_pod_limited = is_limited(StoragePart::Pod);
        let volumes = workload.spec.volumes.iter().enumerate().map(|(index, volume)| {
            let matters = is_limited(StoragePart::Volume(index)) || (is_pod_limited && !volume.is_in_memory());
            let name = index.to_string();
            let path = if volume.is_in_memory() { self.memory_volume_path(&name) } else { self.volumes().join(name) };
            if matters { disk_bytes(&path) } else { 0 }
        });
        let mut counted =
            StorageUse { volumes: volumes.collect(), containers: vec![0; workload.containers.len()], rest: 0 };
        // If any container has a limit, so has its pod.
        if is_pod_limited {
            counted.rest = disk_bytes(&self.home());
            for (index, bytes) in counted.containers.iter_mut().enumerate() {
                let runs = self.attempts(index).into_iter().map(|attempt| self.run(index, attempt));
                let mut newest_first =
                    runs.rev().map(|run| disk_bytes(&writes_of(run.path())) + logs::bytes(run.path()));
                *bytes = newest_first.next().unwrap_or_default();
                counted.rest += newest_first.sum::<u64>();
            }
        }
        counted
    }

    /// Removes the home folder and the logs of a finished pod, and returns whether there were any.
    pub fn discard_home_and_logs(&self) -> bool {
        let had_home = self.home().exists() && remove_tree(self.home()).is_ok();
        self.runs().filter(|run| logs::discard(run.path())).count() > 0 || had_home
    }

    pub fn home(&self) -> PathBuf {
        self.path.join("home")
    }

    pub fn has_record(&self) -> bool {
        self.path.join("pod.json").exists()
    }

    pub fn record(&self) -> io::Result<Option<PodRecord>> {
        read_record(&self.path.join("pod.json"))
    }

    /// Whether the pod's record is not even JSON. A record that is JSON and cannot be read may be from another version.
    pub fn is_damaged(&self) -> bool {
        fs::read(self.path.join("pod.json")).is_ok_and(|bytes| serde_json::from_slice::<IgnoredAny>(&bytes).is_err())
    }

    pub fn save(&self, record: &PodRecord) -> io::Result<()> {
        fs::create_dir_all(self.home()).map_err(at(&self.path))?;
        write_record(&self.path.join("pod.json"), record, Survive::PowerCut)
    }

    pub fn attempts(&self, container: usize) -> Vec<u64> {
        numbered(&self.path, &format!("run-{container}-"))
    }

    pub fn run(&self, container: usize, attempt: u64) -> RunFolder {
        RunFolder(self.path.join(format!("run-{container}-{attempt}")))
    }

    /// Removes the pod's folder. The record goes first, because a record without its runs would describe a pod that has
    /// yet to start.
    pub fn remove(&self) -> io::Result<()> {
        self.discard_volumes()?;
        match fs::remove_file(self.path.join("pod.json")) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(at(&self.path)(error)),
            _ => remove_tree(&self.path),
        }
    }
}
