//! The data folder: its lock, its format version and its small files.
//!
//! `cell.json` is written last, so a folder without it never held an acknowledged transaction.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::StoreError;
use crate::credentials::Credentials;
use crate::database::Database;
use crate::format::FORMAT_VERSION;
use crate::raft::LogStore;

const IDENTITY_FILE: &str = "cell.json";
const CREDENTIALS_FILE: &str = "credentials.json";
const ADMIN_FILE: &str = "admin.conf";
const LOCK_FILE: &str = "store.lock";
const LOG_FOLDER: &str = "raft";
const STATE_FOLDER: &str = "state";

#[derive(Serialize, Deserialize)]
struct CellFile {
    format: u32,
    id: String,
}

/// All that is sure to be in a later release's `cell.json`.
#[derive(Deserialize)]
struct Version {
    format: u32,
}

/// A data folder that this process holds.
pub struct Folder {
    path: PathBuf,
    _lock: File,
}

pub struct Contents {
    pub cell_id: String,
    pub credentials: Credentials,
    pub log: LogStore,
    pub database: Database,
}

impl Folder {
    pub fn lock(path: &Path) -> Result<Folder, StoreError> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(StoreError::file(path))?;
        let lock_path = path.join(LOCK_FILE);
        let lock =
            OpenOptions::new().create(true).append(true).open(&lock_path).map_err(StoreError::file(&lock_path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Folder { path: path.into(), _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(StoreError::FolderInUse(path.into())),
            Err(TryLockError::Error(cause)) => Err(StoreError::File { path: lock_path, cause }),
        }
    }

    /// Opens the cell in this folder, or makes one.
    pub fn open(&self) -> Result<Contents, StoreError> {
        if let Some(Version { format: found }) = self.read(IDENTITY_FILE)?
            && found > FORMAT_VERSION
        {
            return Err(StoreError::NewerFormat { folder: self.path.clone(), found, supported: FORMAT_VERSION });
        }
        let Some(cell) = self.read::<CellFile>(IDENTITY_FILE)? else { return self.create() };
        let credentials =
            self.read(CREDENTIALS_FILE)?.ok_or_else(|| self.damaged(format!("{CREDENTIALS_FILE} is missing")))?;
        let (log, database) = self.open_databases(false)?;
        Ok(Contents { cell_id: cell.id, credentials, log, database })
    }

    fn create(&self) -> Result<Contents, StoreError> {
        let (log, database) = self.open_databases(true)?;
        if !log.is_blank().map_err(|error| self.damaged(error))? {
            return Err(self.damaged(format!("it holds a log, and {IDENTITY_FILE} is missing")));
        }
        let cell_id = format!("{:016x}", RandomState::new().hash_one(&self.path));
        let credentials = Credentials::generate(&cell_id).map_err(StoreError::failed)?;
        self.write(CREDENTIALS_FILE, &credentials)?;
        self.write(IDENTITY_FILE, &CellFile { format: FORMAT_VERSION, id: cell_id.clone() })?;
        Ok(Contents { cell_id, credentials, log, database })
    }

    fn open_databases(&self, create: bool) -> Result<(LogStore, Database), StoreError> {
        let (log, state) = (self.path.join(LOG_FOLDER), self.path.join(STATE_FOLDER));
        for folder in [&log, &state] {
            if create {
                // Objects can hold secrets, and the folder around these may be anyone's to read.
                DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(StoreError::file(folder))?;
            } else if !folder.exists() {
                return Err(self.damaged(format!("{} is missing", folder.display())));
            }
        }
        let log = LogStore::open(&log, create).map_err(StoreError::file(&log))?;
        Ok((log, Database::open(&state, create).map_err(StoreError::file(&state))?))
    }

    /// Writes the file that lets an admin in, and returns its path.
    pub fn write_admin_config(&self, config: &omega_wire::Config) -> Result<PathBuf, StoreError> {
        self.write(ADMIN_FILE, config).map(|()| self.path.join(ADMIN_FILE))
    }

    pub fn damaged(&self, problem: impl ToString) -> StoreError {
        StoreError::Damaged { folder: self.path.clone(), problem: problem.to_string() }
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StoreError> {
        let path = self.path.join(name);
        match fs::read(&path) {
            Ok(bytes) => {
                serde_json::from_slice(&bytes).map_err(|_| self.damaged(format!("{name} is unreadable"))).map(Some)
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(StoreError::File { path, cause }),
        }
    }

    /// Whole or not at all, durably, and for its owner's eyes only.
    fn write(&self, name: &str, value: &impl Serialize) -> Result<(), StoreError> {
        let (path, partial) = (self.path.join(name), self.path.join(format!("{name}.partial")));
        let write = || -> io::Result<()> {
            let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
            file.write_all((serde_json::to_string_pretty(value)? + "\n").as_bytes())?;
            file.sync_all()?;
            fs::rename(&partial, &path)?;
            File::open(&self.path)?.sync_all()
        };
        write().map_err(StoreError::file(&path))
    }
}
