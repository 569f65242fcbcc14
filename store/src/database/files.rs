//! Detects files that a RocksDB database has lost. Each such failure has the kind [`ErrorKind::InvalidData`].

use std::fs;
use std::io::{self, ErrorKind, Result};
use std::path::Path;

use rocksdb::DB;

fn missing(what: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("{what} is missing"))
}

/// Opens the database in `folder` with `open`, and checks that it has all its files, unless it is being created.
pub fn open_whole(
    folder: &Path,
    create: bool,
    open: impl FnOnce() -> std::result::Result<DB, rocksdb::Error>,
) -> Result<DB> {
    if !create {
        check_manifest(folder)?;
    }
    let database = open().map_err(|error| match error.kind() {
        rocksdb::ErrorKind::Corruption => io::Error::new(ErrorKind::InvalidData, error),
        _ => io::Error::other(error),
    })?;
    check_tables(&database)?;
    Ok(database)
}

/// Checks for `CURRENT` and the manifest, because RocksDB reports their loss like any other failure to read.
fn check_manifest(folder: &Path) -> Result<()> {
    let manifest = match fs::read(folder.join("CURRENT")) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Err(missing("the file CURRENT")),
        bytes => String::from_utf8_lossy(&bytes?).trim_matches(['\n', '\0']).to_owned(),
    };
    if folder.join(manifest).is_file() { Ok(()) } else { Err(missing("the MANIFEST file")) }
}

/// Checks that every table file exists, because RocksDB opens only the first few at the start.
fn check_tables(database: &DB) -> Result<()> {
    let tables = || database.live_files().map_err(io::Error::other);
    for table in tables()? {
        let name = table.name.trim_start_matches('/');
        // A compaction may have replaced the table since it was listed.
        if !database.path().join(name).try_exists()? && tables()?.iter().any(|live| live.name == table.name) {
            return Err(missing(&format!("the file {name}")));
        }
    }
    Ok(())
}

/// Checks that a write-ahead log exists. A database always has one, because RocksDB creates a new log at every start
/// before it deletes the last.
pub fn check_has_write_ahead_log(folder: &Path) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        if entry?.path().extension().is_some_and(|extension| extension == "log") {
            return Ok(());
        }
    }
    Err(missing("the *.log file"))
}
