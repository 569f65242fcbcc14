//! The agent's data folder: `agent.lock`, `agent.json`, and in `pods/KEY/` a pod's record, home and runs.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::AgentError;
use crate::cgroup::Cgroup;
use crate::files::{Survive, at, numbered, read_record, write_record};
use crate::pod::{PodKey, PodRecord};
use crate::run_folder::RunFolder;

const FORMAT: u32 = 1;
/// Records hold the pods' environments.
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
        let identity = read_record(&path.join("agent.json")).map_err(AgentError::DataFolder)?.unwrap_or_else(|| {
            Identity { format: FORMAT, id: format!("{:016x}", fastrand::u64(..)), cgroup_roots: Vec::new() }
        });
        if identity.format != FORMAT || !identity.id.chars().all(|each| each.is_ascii_hexdigit()) {
            return Err(unusable(io::Error::other("it was written by another version of Omega")));
        }
        let folder = DataFolder { path: path.canonicalize().map_err(unusable)?, identity, _lock: lock };
        folder.save_identity().map_err(AgentError::DataFolder)?;
        Ok(folder)
    }

    fn save_identity(&self) -> io::Result<()> {
        write_record(&self.path.join("agent.json"), &self.identity, Survive::PowerCut)
    }

    pub fn agent_id(&self) -> &str {
        &self.identity.id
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

    pub fn pods(&self) -> io::Result<Vec<PodKey>> {
        let folder = self.path.join("pods");
        let entries = fs::read_dir(&folder).map_err(at(&folder))?.flatten().filter(|entry| entry.path().is_dir());
        Ok(entries.filter_map(|entry| entry.file_name().into_string().ok()).map(PodKey).collect())
    }

    pub fn pod(&self, key: &PodKey) -> PodFolder {
        PodFolder(self.path.join("pods").join(&key.0))
    }
}

pub struct PodFolder(PathBuf);

impl PodFolder {
    pub fn home(&self) -> PathBuf {
        self.0.join("home")
    }

    pub fn has_record(&self) -> bool {
        self.0.join("pod.json").exists()
    }

    pub fn record(&self) -> io::Result<Option<PodRecord>> {
        read_record(&self.0.join("pod.json"))
    }

    pub fn save(&self, record: &PodRecord) -> io::Result<()> {
        fs::create_dir_all(self.home()).map_err(at(&self.0))?;
        write_record(&self.0.join("pod.json"), record, Survive::PowerCut)
    }

    pub fn attempts(&self, container: usize) -> Vec<u64> {
        numbered(&self.0, &format!("run-{container}-"))
    }

    pub fn run(&self, container: usize, attempt: u64) -> RunFolder {
        RunFolder(self.0.join(format!("run-{container}-{attempt}")))
    }

    /// The record goes first: one that outlived its runs would describe a pod that has yet to start.
    pub fn remove(&self) -> io::Result<()> {
        let absent_is_fine = |result: io::Result<()>| match result {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(at(&self.0)(error)),
            _ => Ok(()),
        };
        absent_is_fine(fs::remove_file(self.0.join("pod.json")))?;
        absent_is_fine(fs::remove_dir_all(&self.0))
    }
}
