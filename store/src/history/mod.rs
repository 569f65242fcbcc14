//! Speeds up queries of the journal with an index of its entries, their statistics, and copies of past states.
//!
//! Invariant: the history is derived, local to each member, and written after the commits. A query gets the same answer
//! without it, only more slowly. So it is in no backup, and a release that changes its layout just builds it again.

mod filter;
mod past;
mod segments;
mod timeline;

use std::io::{self, Result};

use omega_cell::Revision;
use rocksdb::{ColumnFamily, WriteBatch};

pub use self::filter::Filter;
pub use self::past::{Replay, Scope};
pub use self::segments::Found;
pub use self::timeline::Timeline;
use crate::database::write_unlogged;
use crate::journal;

/// The version of the layout. Raise it whenever a row's key or value, a term or a statistic changes its meaning.
const LAYOUT: [u8; 1] = [1];

// These are the first byte of a row's key. Except after `VERSION`, a revision follows.
const VERSION: u8 = 0;
const SEGMENT: u8 = 1;
const COPY: u8 = 2;
const COPY_PAGE: u8 = 3;

pub struct History<'a> {
    pub journal: journal::Table<'a>,
    pub family: &'a ColumnFamily,
}

fn key(table: u8, revision: u64, rest: &[u8]) -> Vec<u8> {
    [&[table][..], &revision.to_be_bytes(), rest].concat()
}

fn revision_in(table: u8, key: &[u8]) -> Option<u64> {
    key.strip_prefix(&[table])?.first_chunk().copied().map(u64::from_be_bytes)
}

impl History<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<rocksdb::DBPinnableSlice<'_>>> {
        self.journal.database.get_pinned_cf(self.family, key).map_err(io::Error::other)
    }

    /// Returns the revision and the value of the first row of `table` at or after `revision`.
    fn first_from(&self, table: u8, revision: u64) -> Result<Option<(u64, Vec<u8>)>> {
        let mut rows = self.journal.database.raw_iterator_cf(self.family);
        rows.seek(key(table, revision, &[]));
        rows.status().map_err(io::Error::other)?;
        Ok(rows.item().and_then(|(key, value)| Some((revision_in(table, key)?, value.to_vec()))))
    }

    fn last_revision(&self, table: u8) -> Result<Option<u64>> {
        self.last_until(table, u64::MAX)
    }

    /// Returns the revision of the last row of `table` whose key is at most that of `revision` with no suffix.
    fn last_until(&self, table: u8, revision: u64) -> Result<Option<u64>> {
        let mut rows = self.journal.database.raw_iterator_cf(self.family);
        rows.seek_for_prev(key(table, revision, &[]));
        rows.status().map_err(io::Error::other)?;
        Ok(rows.key().and_then(|key| revision_in(table, key)))
    }

    /// Clears the history if another release wrote it in a different layout.
    pub fn adopt(&self) -> Result<()> {
        if self.get(&[VERSION])?.is_some_and(|layout| *layout == LAYOUT) { Ok(()) } else { self.clear() }
    }

    pub fn clear(&self) -> Result<()> {
        let mut batch = WriteBatch::default();
        batch.delete_range_cf(self.family, [VERSION], [u8::MAX]);
        batch.put_cf(self.family, [VERSION], LAYOUT);
        write_unlogged(self.journal.database, batch)
    }

    /// Drops the rows that only describe entries which have left the journal.
    pub fn trim(&self) -> Result<()> {
        let Some(Revision(oldest)) = self.journal.oldest()? else { return Ok(()) };
        let mut batch = WriteBatch::default();
        for table in [SEGMENT, COPY, COPY_PAGE] {
            if self.first_from(table, 0)?.is_some_and(|(revision, _)| revision < oldest) {
                batch.delete_range_cf(self.family, key(table, 0, &[]), key(table, oldest, &[]));
            }
        }
        if batch.is_empty() { Ok(()) } else { write_unlogged(self.journal.database, batch) }
    }
}
