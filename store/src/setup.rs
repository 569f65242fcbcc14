//! Makes data folders: for a new cell, for a member that joins one, and from a backup.
//!
//! Invariant: a folder appears complete or not at all, and a folder that is not empty is never overwritten.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use omega_cell::{CellState, Name, RULES_VERSION, Revision, Role, Timestamp, kind};
use omega_wire::{Config, FOUNDER};
use serde::de::DeserializeOwned;

use crate::StoreError;
use crate::access::{Certificate, Credential, credential_key};
use crate::archive::{self, Section};
use crate::clock::wall_time;
use crate::credentials::Credentials;
use crate::folder::{ADMIN_FILE, CREDENTIALS_FILE, Folder, IDENTITY_FILE, Identity};

/// More voters only make every commit slower.
pub(crate) const MAX_MEMBERS: usize = 9;

/// A recovery certificate cannot be revoked, so it expires soon.
const RECOVERY_VALIDITY: Duration = Duration::from_secs(15 * 60);

/// Checks that other members and clients could connect to `address`, and that it is not among those `taken`.
pub(crate) fn check_address<'a>(address: &str, taken: impl IntoIterator<Item = &'a String>) -> Result<(), String> {
    let is_host = |host: &str| {
        let is_spelt =
            !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_[]:".contains(&byte));
        is_spelt && !matches!(host, "0.0.0.0" | "[::]") && (host.starts_with('[') || !host.contains(':'))
    };
    let is_loopback = |address: &str| ["127.", "localhost:", "[::1]"].iter().any(|start| address.starts_with(start));
    if !address
        .rsplit_once(':')
        .is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0))
    {
        return Err(format!("{address:?} is not an address that others could reach; write it like 10.0.0.1:7411"));
    }
    taken.into_iter().try_for_each(|other| match other {
        _ if other == address => Err(format!("two members cannot both be at {address}")),
        _ if is_loopback(other) != is_loopback(address) => Err(format!(
            "members at {other} and {address} could not reach each other, since only one is on loopback; start a store \
             with --listen or --advertise to give it an address for other machines"
        )),
        _ => Ok(()),
    })
}

/// A folder that is filled under a temporary name, and then renamed into place.
pub struct NewFolder {
    partial: tempfile::TempDir,
    path: PathBuf,
}

impl NewFolder {
    /// Prepares a folder for `path`. Fails if there is anything at `path` but an empty folder.
    pub fn at(path: &Path) -> Result<NewFolder, StoreError> {
        match fs::read_dir(path).map(|mut entries| entries.next().is_some()) {
            Ok(true) => return Err(StoreError::NotEmpty(path.into())),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(StoreError::file(path)(error)),
            _ => {}
        }
        let parent =
            std::path::absolute(path).map_err(StoreError::file(path))?.parent().map_or("/".into(), PathBuf::from);
        let partial =
            fs::create_dir_all(&parent).and_then(|()| tempfile::TempDir::with_prefix_in(".omega-partial-", &parent));
        Ok(NewFolder { partial: partial.map_err(StoreError::file(&parent))?, path: path.into() })
    }

    /// Creates the folder of a member that has just been added, from the files that the leader returned for it.
    pub fn join(self, files: &BTreeMap<String, Vec<u8>>) -> Result<(), StoreError> {
        let folder = Folder::lock(self.partial.path())?;
        for name in [CREDENTIALS_FILE, IDENTITY_FILE] {
            folder.write_bytes(name, files.get(name).ok_or_else(|| folder.damaged(format!("{name} is missing")))?)?;
        }
        drop(folder);
        self.finish()
    }

    fn finish(self) -> Result<(), StoreError> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let moved = fs::set_permissions(&self.partial, private).and_then(|()| fs::rename(&self.partial, &self.path));
        let synced =
            moved.and_then(|()| File::open(self.partial.path().parent().unwrap_or(Path::new("/")))?.sync_all());
        synced.map_err(StoreError::file(&self.path))
    }
}

/// Makes a cell of several members: `admin.conf`, and a data folder `store-N` for each address, counted from 1.
pub fn init(addresses: &[String], out: &Path) -> Result<Vec<PathBuf>, StoreError> {
    if !(1..=MAX_MEMBERS).contains(&addresses.len()) {
        return Err(StoreError::Refused(format!(
            "a cell has from 1 to {MAX_MEMBERS} members; three or five are usual"
        )));
    }
    (0..addresses.len())
        .try_for_each(|index| check_address(&addresses[index], &addresses[..index]))
        .map_err(StoreError::Refused)?;
    let (new, founders): (_, BTreeMap<u64, String>) =
        (NewFolder::at(out)?, (1..).zip(addresses.iter().cloned()).collect());
    let identity = Identity { first_rules: RULES_VERSION, ..Identity::of_new_cell(founders.clone()) };
    let credentials = Credentials::generate(&identity.id).map_err(StoreError::failed)?;
    let name = |member: &u64| format!("store-{member}");
    for (member, address) in &founders {
        let identity = Identity { member: *member, address: Some(address.clone()), ..identity.clone() };
        let folder = Folder::lock(&new.partial.path().join(name(member)))?;
        folder.found(&identity, &credentials)?;
        // The first start would write the same state. Writing it now makes an older release refuse the folder, where it
        // would otherwise begin with older rules.
        folder.open_databases(true)?.1.found(&identity).map_err(StoreError::file(folder.path()))?;
    }
    crate::folder::write_admin_config(new.partial.path(), &credentials.admin_config(addresses.to_vec()))?;
    new.finish().map(|()| founders.keys().map(|member| out.join(name(member))).collect())
}

/// Refuses the folder that `init` made around the members' folders. A store would create a new cell there, and
/// overwrite their `admin.conf`.
pub(crate) fn check_is_not_of_init(path: &Path) -> Result<(), StoreError> {
    let mut members = (1..=MAX_MEMBERS).map(|member| path.join(format!("store-{member}")));
    match members.find(|folder| folder.join(IDENTITY_FILE).exists()) {
        Some(folder) if !path.join(IDENTITY_FILE).exists() => Err(StoreError::Refused(format!(
            "{} holds the data folders of members, and is not one itself; try --data {}",
            path.display(),
            folder.display()
        ))),
        _ => Ok(()),
    }
}

/// Reads a file of a folder whose store may be running.
fn peek<T: DeserializeOwned>(folder: &Path, name: &str) -> Result<T, StoreError> {
    let path = folder.join(name);
    let bytes = fs::read(&path).map_err(StoreError::file(&path))?;
    let unreadable = |_| StoreError::Damaged { folder: folder.into(), problem: format!("{name} is unreadable") };
    serde_json::from_slice(&bytes).map_err(unreadable)
}

pub(crate) fn read_admin_config(folder: &Path) -> Option<Config> {
    peek(folder, ADMIN_FILE).ok()
}

/// Returns the text of a configuration that makes whoever has a member's folder an admin for a short while, and its
/// expiry.
pub fn recover(folder: &Path) -> Result<(String, Timestamp), StoreError> {
    let refuse = |problem: &str| StoreError::Refused(format!("{} {problem}", folder.display()));
    check_is_not_of_init(folder)?;
    if !folder.join(IDENTITY_FILE).try_exists().map_err(StoreError::file(folder))? {
        return Err(refuse("is not a member's data folder; give --data as for `omega store`"));
    }
    let (identity, credentials): (Identity, Credentials) =
        (peek(folder, IDENTITY_FILE)?, peek(folder, CREDENTIALS_FILE)?);
    let addresses = read_admin_config(folder).map(|config| config.addresses);
    let addresses = addresses.ok_or_else(|| refuse("does not say where its store listens; start that first"))?;
    let expires = Certificate::expiry(wall_time(), RECOVERY_VALIDITY).map_err(StoreError::failed)?;
    let config = credentials.recovery_config(&identity, expires, addresses).map_err(StoreError::failed)?;
    Ok((serde_json::to_string_pretty(&config).map_err(StoreError::failed)? + "\n", expires))
}

/// What a restore made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Restored {
    pub revision: Revision,
    /// When that revision was committed.
    pub time: Timestamp,
    pub objects: usize,
    pub epoch: u64,
    /// The credentials that are valid in the restored cell, sorted by name. Any of them may have been revoked after the
    /// backup was taken.
    pub credentials: Vec<RestoredCredential>,
}

/// A credential that lets its holder into a restored cell.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RestoredCredential {
    pub name: Name,
    pub role: Role,
    /// How many of its certificates have not expired.
    pub certificates: usize,
    /// `NAMESPACE/ACCOUNT`, if it is for the pods of that account.
    pub service_account: Option<String>,
}

fn valid_credentials(cell: &CellState, now: Timestamp) -> Vec<RestoredCredential> {
    let mut names: BTreeSet<Name> = cell.list(kind::CREDENTIAL).iter().map(|object| object.name().clone()).collect();
    names.insert(FOUNDER.into());
    let if_valid = |name: Name| {
        let Credential { grant, certificates, service_account } =
            Credential::named(&name, cell.get(&credential_key(&name)))?;
        let certificates = certificates.iter().filter(|certificate| certificate.expires > now).count();
        let is_valid = certificates > 0 || service_account.is_some();
        is_valid.then_some(RestoredCredential { name, role: grant.role, certificates, service_account })
    };
    names.into_iter().filter_map(if_valid).collect()
}

/// Reads a whole backup, and checks that it is complete and unaltered.
pub fn check_backup(backup: &Path) -> Result<(), StoreError> {
    read_backup(backup, archive::check)
}

fn read_backup<T>(backup: &Path, read: impl FnOnce(BufReader<File>) -> io::Result<T>) -> Result<T, StoreError> {
    File::open(backup).and_then(|file| read(BufReader::new(file))).map_err(|error| match error.kind() {
        ErrorKind::InvalidData => StoreError::BadBackup { path: backup.into(), problem: error.to_string() },
        _ => StoreError::file(backup)(error),
    })
}

/// Makes the data folder of a cell with one member from a backup. It keeps the cell's credentials, in a new epoch.
pub fn restore(backup: &Path, path: &Path) -> Result<Restored, StoreError> {
    check_backup(backup)?;
    let new = NewFolder::at(path)?;
    let (folder, mut files) = (Folder::lock(new.partial.path())?, BTreeMap::new());
    read_backup(backup, |input| {
        archive::read(input, |section, name, bytes| {
            let known = [IDENTITY_FILE, CREDENTIALS_FILE]
                .into_iter()
                .find(|it| section == Section::File && it.as_bytes() == name);
            files.extend(known.map(|name| (name, bytes.to_vec())));
            Ok(())
        })
    })?;
    let lacking =
        || StoreError::BadBackup { path: backup.into(), problem: "it does not say which cell it is of".into() };
    let old: Identity = files.get(IDENTITY_FILE).and_then(|it| serde_json::from_slice(it).ok()).ok_or_else(lacking)?;
    let credentials = files.get(CREDENTIALS_FILE).and_then(|it| serde_json::from_slice(it).ok()).ok_or_else(lacking)?;
    // The epoch comes from the clock, so that two restores of one backup get different epochs.
    let identity = Identity {
        id: old.id,
        epoch: wall_time().0.max(old.epoch.saturating_add(1)),
        ..Identity::of_new_cell(BTreeMap::new())
    };
    let (log, database) = folder.open_databases(true)?;
    let cell = read_backup(backup, |input| database.import(input).and_then(|()| database.found(&identity)))?;
    drop((log, database));
    folder.found(&identity.started(), &credentials)?;
    drop(folder);
    let restored = Restored {
        revision: cell.revision(),
        time: cell.counters().time,
        // The objects that the store itself created are not counted.
        objects: cell.objects().iter().filter(|object| object.created().author().role != Role::Store).count(),
        epoch: identity.epoch,
        credentials: valid_credentials(&cell, wall_time()),
    };
    new.finish().map(|()| restored)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_must_be_one_that_the_others_can_use() {
        let taken = ["10.0.0.1:7411".to_owned()];
        for address in ["10.0.0.2:7411", "store-2.example.com:1", "[fd00::2]:7411"] {
            assert_eq!(check_address(address, &taken), Ok(()));
        }
        for address in [
            "",
            "10.0.0.2",
            ":7411",
            "0.0.0.0:7411",
            "a:0",
            "a:65536",
            "a b:1",
            "a/b:1",
            "fd00::2:7411",
            "10.0.0.1:7411",
            "127.0.0.1:1",
        ] {
            assert!(check_address(address, &taken).is_err(), "{address}");
        }
    }
}
