//! Small JSON records that another process, or a later agent, reads whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Adds the path, which the operating system's message lacks.
pub fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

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
        let mut file = File::create(&draft)?;
        file.write_all(bytes).inspect_err(|_| drop(fs::remove_file(&draft)))?;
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

pub fn read_record<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    match fs::read(path) {
        Ok(bytes) => serde_json::from_slice(&bytes).map_err(|error| at(path)(error.into())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(at(path)(error)),
    }
}

/// The numbers, in order, of the entries of `folder` that are named `prefix` and a number.
pub fn numbered(folder: &Path, prefix: &str) -> Vec<u64> {
    let names = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let mut numbers: Vec<u64> = names.filter_map(|name| name.to_str()?.strip_prefix(prefix)?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}
