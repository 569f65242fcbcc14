//! Exports the whole state from a database, or imports one.
//!
//! Invariant: an archive that is being installed stays on the disk under a fixed name until all of it is flushed. So a
//! crash halfway only makes the next start install it again.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Result};

use omega_cell::{CellState, Counters, ResourceVersion, Uid};
use rocksdb::{DBRawIterator, Snapshot, WriteBatch};
use tempfile::{NamedTempFile, TempPath};

use super::{Applied, Database, JOURNAL, PROGRESS, ROWS, write_unlogged};
use crate::archive::{self, Section};
use crate::folder::Identity;
use crate::raft::{LeaderId, LogId, Membership, StoredMembership};
use crate::{format, rules};

const INSTALLING_FILE: &str = "installing.archive";
const SPOOL_PREFIX: &str = "receiving-";
const IMPORT_BATCH_BYTES: usize = 1 << 20;
/// A key that sorts after every real key.
const LAST_KEY: [u8; 64] = [u8::MAX; 64];
/// Uids serve as fencing numbers and name pods on their nodes, so a restored cell skips all the uids that the lost cell
/// may have given out after the backup.
const UIDS_SKIPPED_BY_A_RESTORE: u64 = 1 << 40;
/// The epoch of a restored cell is the time of the restore in milliseconds. No cell sustains this many changes in a
/// millisecond, so the lost cell never reached the resource versions that the restored cell begins with.
const CHANGES_PER_MILLISECOND: u64 = 1000;

/// A consistent view of the database at one moment.
pub struct View<'a> {
    database: &'a Database,
    snapshot: Snapshot<'a>,
}

fn visit_onwards(mut items: DBRawIterator, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
    while let Some((key, value)) = items.item() {
        visit(key, value)?;
        items.next();
    }
    items.status().map_err(io::Error::other)
}

impl View<'_> {
    /// Returns the format that a release must know to read this state.
    pub fn format(&self) -> Result<u32> {
        let progress = self.snapshot.get([PROGRESS]).map_err(io::Error::other)?;
        Ok(format::format_of_progress(&progress.unwrap_or_default()))
    }

    pub fn rows(&self, visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let mut rows = self.snapshot.raw_iterator();
        rows.seek_to_first();
        visit_onwards(rows, visit)
    }

    /// Calls `visit` with about `bytes` of the newest journal entries, oldest first.
    pub fn newest_journal(&self, bytes: u64, visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let (mut entries, mut left) = (self.snapshot.raw_iterator_cf(self.database.family(JOURNAL)), bytes);
        entries.seek_to_last();
        while let Some(entry) = entries.value().filter(|entry| bytes < u64::MAX && left > entry.len() as u64) {
            left -= entry.len() as u64;
            entries.prev();
        }
        if !entries.valid() || bytes == u64::MAX {
            entries.seek_to_first();
        }
        visit_onwards(entries, visit)
    }
}

impl Database {
    pub fn view(&self) -> View<'_> {
        View { database: self, snapshot: self.0.snapshot() }
    }

    /// Creates a temporary file for an archive that is being received.
    pub fn new_spool(&self) -> Result<NamedTempFile> {
        NamedTempFile::with_prefix_in(SPOOL_PREFIX, self.0.path())
    }

    /// Replaces everything with the contents of a checked and synced archive.
    pub fn install(&self, archive: TempPath) -> Result<()> {
        archive.persist(self.0.path().join(INSTALLING_FILE))?;
        File::open(self.0.path())?.sync_all()?;
        self.finish_installing()
    }

    fn finish_installing(&self) -> Result<()> {
        let path = self.0.path().join(INSTALLING_FILE);
        self.import(BufReader::new(File::open(&path)?))?;
        self.flush()?;
        fs::remove_file(path)?;
        File::open(self.0.path())?.sync_all()
    }

    /// Finishes an installation that a crash interrupted, and removes partly received archives.
    pub(super) fn recover(&self) -> Result<()> {
        for entry in fs::read_dir(self.0.path())? {
            let entry = entry?;
            if entry.file_name() == INSTALLING_FILE {
                self.finish_installing()?;
            } else if entry.file_name().to_string_lossy().starts_with(SPOOL_PREFIX) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    pub fn import(&self, input: impl Read) -> Result<()> {
        self.history().clear()?;
        let mut batch = WriteBatch::default();
        [ROWS, JOURNAL].into_iter().for_each(|name| batch.delete_range_cf(self.family(name), &[][..], &LAST_KEY[..]));
        archive::read(input, |section, key, value| {
            match section {
                Section::Row => batch.put(key, value),
                Section::Journal => batch.put_cf(self.family(JOURNAL), key, value),
                Section::File => {}
            }
            if batch.size_in_bytes() < IMPORT_BATCH_BYTES {
                Ok(())
            } else {
                write_unlogged(&self.0, std::mem::take(&mut batch))
            }
        })?;
        write_unlogged(&self.0, batch)
    }

    /// Begins an epoch with the state in this database, if `identity` is a founding member's. Returns that state.
    ///
    /// Every founder writes the same rows, as if they were the log's first entry. So no founder has to bootstrap the
    /// others, and a member that joins later always gets the state as a snapshot.
    pub fn found(&self, identity: &Identity) -> Result<CellState> {
        let (mut machine, applied, mut templates) = self.load()?;
        if identity.founders.is_empty() {
            return Ok(machine.cell);
        }
        let nodes = identity.founders.iter().map(|(id, address)| (*id, openraft::BasicNode::new(address)));
        let members = Membership::new(
            vec![identity.founders.keys().copied().collect()],
            nodes.collect::<std::collections::BTreeMap<_, _>>(),
        );
        let log_id = Some(LogId::new(LeaderId { term: 0, node_id: 0 }, 0));
        let applied = Applied {
            log_id,
            membership: StoredMembership::new(log_id, members.map_err(io::Error::other)?),
            ..applied
        };
        let counters = machine.cell.counters();
        if counters.revision.0 > 0 {
            let last_uid = Uid(counters.last_uid.0.saturating_add(UIDS_SKIPPED_BY_A_RESTORE));
            let unused = ResourceVersion(identity.epoch.saturating_mul(CHANGES_PER_MILLISECOND));
            let last_modified = counters.last_modified.max(unused);
            machine.cell.set_counters(Counters { last_uid, last_modified, ..counters });
        }
        machine.epoch = identity.epoch;
        let mut writer = self.begin(&mut templates);
        rules::begin_with(&mut machine.cell, identity.first_rules).iter().for_each(|effect| writer.note(effect));
        writer.commit(&machine, &applied)?;
        self.flush().map(|()| machine.cell)
    }
}
