//! The data folder: its lock, its format version and its small files.
//!
//! The member's incarnation is written to `cell.json` last, so a folder without an incarnation never held an
//! acknowledged transaction.

use std::collections::BTreeMap;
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

pub const IDENTITY_FILE: &str = "cell.json";
pub const CREDENTIALS_FILE: &str = "credentials.json";
const PEERS_FILE: &str = "peers.json";
pub const ADMIN_FILE: &str = "admin.conf";
const LOCK_FILE: &str = "store.lock";
const LOG_FOLDER: &str = "raft";
const STATE_FOLDER: &str = "state";
const FIRST_MEMBER: u64 = 1;

/// Which member of which cell a folder belongs to.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub format: u32,
    pub id: String,
    pub epoch: u64,
    pub member: u64,
    /// The address at which the other members were told to find this one.
    pub address: Option<String>,
    /// The members that the epoch began with. It is empty on a member that joined later.
    pub founders: BTreeMap<u64, String>,
    /// A random number that is drawn when the databases are created. It changes if the member loses its data.
    pub incarnation: Option<u64>,
    /// The index of the log entry that added the member; zero for a founder.
    #[serde(default)]
    pub joined: u64,
    /// The version of the rules that the founders began with. After a restore, the version comes from the backup's
    /// state.
    #[serde(default)]
    pub first_rules: u32,
}

fn random_number() -> u64 {
    RandomState::new().hash_one(0)
}

impl Identity {
    /// Returns the identity of a new cell's first member. With no `founders`, the cell has one member, whose address is
    /// wherever it listens.
    pub fn of_new_cell(mut founders: BTreeMap<u64, String>) -> Identity {
        founders.entry(FIRST_MEMBER).or_default();
        let id = format!("{:016x}", random_number());
        Identity {
            format: FORMAT_VERSION,
            id,
            epoch: 1,
            member: FIRST_MEMBER,
            address: None,
            founders,
            incarnation: None,
            joined: 0,
            first_rules: 0,
        }
    }

    /// Returns a copy with a new incarnation.
    pub fn started(&self) -> Identity {
        Identity { incarnation: Some(random_number()), ..self.clone() }
    }
}

/// The only field that a later release's `cell.json` is sure to have.
#[derive(Deserialize)]
struct Version {
    format: u32,
}

/// A data folder that this process has locked.
pub struct Folder {
    path: PathBuf,
    _lock: File,
}

pub struct Contents {
    pub identity: Identity,
    pub credentials: Credentials,
    /// The incarnation of every member that this one has heard of, itself included.
    pub incarnations: BTreeMap<u64, u64>,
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

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads `cell.json`. Returns `None` if the folder holds no cell.
    pub fn identity(&self) -> Result<Option<Identity>, StoreError> {
        if let Some(Version { format: found }) = self.read(IDENTITY_FILE)?
            && found > FORMAT_VERSION
        {
            return Err(StoreError::NewerFormat { folder: self.path.clone(), found, supported: FORMAT_VERSION });
        }
        self.read(IDENTITY_FILE)
    }

    /// Writes the files that make this the folder of a new member.
    pub fn found(&self, identity: &Identity, credentials: &Credentials) -> Result<(), StoreError> {
        self.write(CREDENTIALS_FILE, credentials).and_then(|()| self.write(IDENTITY_FILE, identity))
    }

    /// Makes a cell of one member, with this version of the rules, unless the folder holds a cell.
    pub fn found_if_empty(&self, first_rules: u32) -> Result<(), StoreError> {
        if self.identity()?.is_some() {
            return Ok(());
        }
        if [LOG_FOLDER, STATE_FOLDER].iter().any(|name| self.path.join(name).exists()) {
            return Err(self.damaged(format!("it holds a log, and {IDENTITY_FILE} is missing")));
        }
        let identity = Identity { first_rules, ..Identity::of_new_cell(BTreeMap::new()) };
        self.found(&identity, &Credentials::generate(&identity.id).map_err(StoreError::failed)?)
    }

    pub fn open(&self) -> Result<Contents, StoreError> {
        let mut identity = self.identity()?.ok_or_else(|| self.damaged(format!("{IDENTITY_FILE} is missing")))?;
        let credentials =
            self.read(CREDENTIALS_FILE)?.ok_or_else(|| self.damaged(format!("{CREDENTIALS_FILE} is missing")))?;
        let (log, database) = self.open_databases(identity.incarnation.is_none())?;
        if identity.incarnation.is_none() {
            database.found(&identity).map_err(|error| self.damaged(error))?;
            identity = identity.started();
            self.write(IDENTITY_FILE, &identity)?;
        }
        let mut incarnations: BTreeMap<u64, u64> = self.read(PEERS_FILE)?.unwrap_or_default();
        incarnations.extend(identity.incarnation.map(|number| (identity.member, number)));
        Ok(Contents { identity, credentials, incarnations, log, database })
    }

    pub fn open_databases(&self, create: bool) -> Result<(LogStore, Database), StoreError> {
        let (log, state) = (self.path.join(LOG_FOLDER), self.path.join(STATE_FOLDER));
        for folder in [&log, &state] {
            if create {
                // Objects can hold secrets, and the folder around these may be anyone's to read.
                DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(StoreError::file(folder))?;
            } else if !folder.exists() {
                return Err(self.lost_data(format!("{} is missing", folder.display())));
            }
        }
        let failed = |folder: &Path, error: io::Error| match error.kind() {
            ErrorKind::InvalidData => self.lost_data(format!("in {}, {error}", folder.display())),
            _ => StoreError::file(folder)(error),
        };
        let log = LogStore::open(&log, create).map_err(|error| failed(&log, error))?;
        Ok((log, Database::open(&state, create).map_err(|error| failed(&state, error))?))
    }

    fn lost_data(&self, cause: String) -> StoreError {
        let member = self.identity().ok().flatten().map_or(FIRST_MEMBER, |identity| identity.member);
        self.damaged(format!("{cause}, so member {member} has lost its data"))
    }

    /// Saves the address at which the member listens from now on, unless it is given another.
    pub fn save_address(&self, address: &str) -> Result<(), StoreError> {
        let identity = self.identity()?.ok_or_else(|| self.damaged(format!("{IDENTITY_FILE} is missing")))?;
        self.write(IDENTITY_FILE, &Identity { address: Some(address.into()), ..identity })
    }

    /// Marks the folder as one that only a release which knows `format` may open.
    pub fn raise_format(&self, format: u32) -> Result<(), StoreError> {
        let identity = self.identity()?.ok_or_else(|| self.damaged(format!("{IDENTITY_FILE} is missing")))?;
        if identity.format >= format { Ok(()) } else { self.write(IDENTITY_FILE, &Identity { format, ..identity }) }
    }

    pub fn save_incarnations(&self, incarnations: &BTreeMap<u64, u64>) -> Result<(), StoreError> {
        self.write(PEERS_FILE, incarnations)
    }

    /// Returns the files that a backup needs besides the state.
    pub fn files(&self) -> Result<Vec<(&'static str, Vec<u8>)>, StoreError> {
        let read = |name| {
            fs::read(self.path.join(name)).map(|bytes| (name, bytes)).map_err(StoreError::file(&self.path.join(name)))
        };
        Ok(vec![read(IDENTITY_FILE)?, read(CREDENTIALS_FILE)?])
    }

    /// Returns the files that the folder of a new member starts with.
    pub fn files_for(
        &self,
        member: u64,
        address: String,
        joined: u64,
    ) -> Result<Vec<(&'static str, Vec<u8>)>, StoreError> {
        let own = self.identity()?.ok_or_else(|| self.damaged(format!("{IDENTITY_FILE} is missing")))?;
        let identity =
            Identity { member, address: Some(address), founders: BTreeMap::new(), incarnation: None, joined, ..own };
        let mut files = self.files()?;
        files[0].1 = as_json(&identity);
        Ok(files)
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

    pub fn write(&self, name: &str, value: &impl Serialize) -> Result<(), StoreError> {
        self.write_bytes(name, &as_json(value))
    }

    pub fn write_bytes(&self, name: &str, bytes: &[u8]) -> Result<(), StoreError> {
        write_file(&self.path, name, bytes)
    }
}

/// Writes `admin.conf`, and returns its path.
pub fn write_admin_config(folder: &Path, config: &omega_wire::Config) -> Result<PathBuf, StoreError> {
    write_file(folder, ADMIN_FILE, &as_json(config)).map(|()| folder.join(ADMIN_FILE))
}

fn as_json(value: &impl Serialize) -> Vec<u8> {
    (serde_json::to_string_pretty(value).expect("the folder's files are plain JSON") + "\n").into()
}

/// Writes a file atomically and durably, readable only by its owner. An unchanged file is not written again, so it
/// needs no space on a full disk.
fn write_file(folder: &Path, name: &str, bytes: &[u8]) -> Result<(), StoreError> {
    let (path, partial) = (folder.join(name), folder.join(format!("{name}.partial")));
    let write = || -> io::Result<()> {
        let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&partial, &path)?;
        File::open(folder)?.sync_all()
    };
    if fs::read(&path).is_ok_and(|old| old == bytes) { Ok(()) } else { write().map_err(StoreError::file(&path)) }
}
