//! Records how far the log has been synced, so that a starting member notices if acknowledged writes are gone.
//!
//! RocksDB cannot tell a missing or truncated write-ahead log from one to which no more was written. So after each
//! sync, and before anything is acknowledged, the sequence number of the last synced write goes into a file of its own.
//!
//! Invariant: the file is never ahead of what is durable, so it needs no sync. It is exact after a crash of the process.
//! After a power cut it may be some seconds behind, and only a loss of older writes is noticed.

use std::fs::File;
use std::io::{self, ErrorKind, Result};
use std::os::unix::fs::FileExt;
use std::path::Path;

pub const SYNCED_FILE: &str = "SYNCED";

pub struct SyncedMark(File);

impl SyncedMark {
    /// Opens the file. Fails with [`ErrorKind::InvalidData`] if the log in `folder` had been synced beyond the sequence
    /// number `found`.
    pub fn open(folder: &Path, found: u64) -> Result<SyncedMark> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(folder.join(SYNCED_FILE))?;
        let mark = SyncedMark(file);
        match mark.read()? {
            Some(synced) if synced > found => Err(io::Error::new(
                ErrorKind::InvalidData,
                "the end of its log is gone, with writes that it acknowledged",
            )),
            _ => Ok(mark),
        }
    }

    /// Returns the recorded sequence number, or `None` if the file is new or a power cut has garbled it.
    fn read(&self) -> Result<Option<u64>> {
        let mut words = [[0; 8]; 2];
        match self.0.read_exact_at(words.as_flattened_mut(), 0) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
            outcome => outcome?,
        }
        let [sequence, inverse] = words.map(u64::from_be_bytes);
        Ok((sequence == !inverse).then_some(sequence))
    }

    /// Records a synced sequence number. A failure, as on a full disk, is ignored: the file then stays behind, which is
    /// safe.
    pub fn record(&self, sequence: u64) {
        drop(self.0.write_all_at([sequence, !sequence].map(u64::to_be_bytes).as_flattened(), 0));
    }
}
