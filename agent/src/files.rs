//! Small JSON records that another process, or a later agent, reads whole or not at all, and their folders.

use std::fs::{self, DirEntry, File};
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

const RESERVED_BYTES: usize = 4096;

/// Returns a function that adds `path` to an error, since the operating system's message lacks it.
pub fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// The kind of failure that a written file must survive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Survive {
    ProcessCrash,
    PowerCut,
}

pub fn write_record(path: &Path, record: &impl Serialize, survive: Survive) -> io::Result<()> {
    write_file(path, &serde_json::to_vec(record)?, survive)
}

pub fn write_file(path: &Path, bytes: &[u8], survive: Survive) -> io::Result<()> {
    let write = || {
        let draft = path.with_extension("draft");
        let mut file = File::options().write(true).create(true).truncate(false).open(&draft)?;
        file.write_all(bytes)
            .and_then(|()| file.set_len(bytes.len() as u64))
            .inspect_err(|_| drop(fs::remove_file(&draft)))?;
        if survive == Survive::PowerCut {
            file.sync_all()?;
        }
        fs::rename(&draft, path)?;
        match path.parent() {
            Some(folder) if survive == Survive::PowerCut => File::open(folder)?.sync_all(),
            _ => Ok(()),
        }
    };
    write().map_err(at(path))
}

/// Allocates the disk space for a small record now, so that the record can be written on a full disk.
pub fn reserve_record(path: &Path) -> io::Result<()> {
    fs::write(path.with_extension("draft"), [b' '; RESERVED_BYTES]).map_err(at(path))
}

/// Removes a folder that nothing writes to any more, if it is there.
///
/// A pod can nest folders deeper than any stack or limit on descriptors, so the deeper ones are moved to the top.
pub fn remove_tree(top: impl AsRef<Path>) -> io::Result<()> {
    let top = top.as_ref();
    let is_gone = |entry: &DirEntry| match entry.file_type()?.is_dir() {
        true => Ok(fs::remove_dir(entry.path()).is_ok()),
        false => fs::remove_file(entry.path()).map(|()| true),
    };
    let remove = || {
        while let Err(error) = fs::remove_dir(top) {
            if error.kind() != io::ErrorKind::DirectoryNotEmpty {
                return if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) };
            }
            for entry in fs::read_dir(top)? {
                let entry = entry?;
                if !is_gone(&entry)? {
                    for inner in fs::read_dir(entry.path())? {
                        let inner = inner?;
                        if !is_gone(&inner)? {
                            fs::rename(inner.path(), top.join(format!("{:032x}", fastrand::u128(..))))?;
                        }
                    }
                    fs::remove_dir(entry.path())?;
                }
            }
        }
        Ok(())
    };
    remove().map_err(at(top))
}

pub fn read_record<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    match fs::read(path) {
        Ok(bytes) => serde_json::from_slice(&bytes).map_err(|error| at(path)(error.into())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(at(path)(error)),
    }
}

/// Returns, in order, the numbers of the entries of `folder` whose name is `prefix` followed by a number.
pub fn numbered(folder: &Path, prefix: &str) -> Vec<u64> {
    let names = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let mut numbers: Vec<u64> = names.filter_map(|name| name.to_str()?.strip_prefix(prefix)?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}

#[test]
fn a_tree_of_any_depth_is_removed_and_its_links_are_not_followed() {
    use rustix::fs::{Mode, OFlags, mkdirat, openat, symlinkat};

    let (folder, kept) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    fs::write(kept.path().join("file"), "").unwrap();
    let mut level = File::open(folder.path()).unwrap();
    for depth in 0..20_000 {
        if depth < 4 {
            symlinkat(kept.path(), &level, "link").unwrap();
        }
        mkdirat(&level, "d", Mode::RWXU).unwrap();
        level = openat(&level, "d", OFlags::CLOEXEC, Mode::empty()).unwrap().into();
    }
    drop(level);
    remove_tree(folder.path()).and_then(|()| remove_tree(folder.path())).unwrap();
    assert!(!folder.path().exists() && kept.path().join("file").exists());
}
