//! What a faulty disk or a careless operator does to the folder of a member that is down.

use std::fs;
use std::path::Path;

use fastrand::Rng;

use super::disk::{Disk, files_in};

const PAGE_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub enum Damage {
    /// A random file of either database is deleted.
    LostFile,
    LostLog,
    /// The write-ahead log ends early.
    CutLog,
    /// The write-ahead log keeps its length, and up to a page at its end reads as zeros.
    ZeroedTail,
}

impl Damage {
    /// Damages `folder`, a copy of the one on `disk`. Returns whether acknowledged writes were certainly lost.
    pub fn inflict(self, folder: &Path, disk: &Disk, rng: &mut Rng) -> bool {
        let (log, acknowledged_bytes) = disk.write_ahead_log();
        let whole = fs::read(folder.join(log)).unwrap();
        let mut left = whole.clone();
        match self {
            Damage::LostFile => {
                let in_databases = files_in(folder).unwrap().into_keys().filter(|path| path.iter().count() > 1);
                let lost = rng.choice(Vec::from_iter(in_databases)).unwrap();
                fs::remove_file(folder.join(&lost)).unwrap();
                return lost == log || lost.ends_with("CURRENT");
            }
            Damage::LostLog => {
                fs::remove_file(folder.join(log)).unwrap();
                return true;
            }
            Damage::CutLog => left.truncate(rng.usize(..=whole.len())),
            Damage::ZeroedTail => left[whole.len().saturating_sub(rng.usize(1..=PAGE_BYTES))..].fill(0),
        }
        fs::write(folder.join(log), &left).unwrap();
        !left.starts_with(&whole[..acknowledged_bytes as usize])
    }
}
