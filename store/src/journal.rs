//! The journal's table: one entry for each revision, without gaps, from the oldest kept to the newest.

use std::io::{self, Result};
use std::ops::RangeInclusive;
use std::time::Duration;

use omega_cell::{Record, Revision, Timestamp};
use rocksdb::{ColumnFamily, DB, WriteBatch};

use crate::database::write_unlogged;
use crate::format::{self, corrupt};

/// One read ends after this many entries or bytes, so that it holds little memory and no thread for long.
const MAX_PAGE_ENTRIES: usize = 1024;
const MAX_PAGE_BYTES: usize = 1 << 20;

/// How much history a store keeps. The newest entry always stays.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Retention {
    /// Older entries go.
    pub age: Duration,
    /// The oldest entries go while all together, uncompressed, take more than this.
    pub bytes: u64,
}

impl Default for Retention {
    fn default() -> Retention {
        Retention { age: Duration::from_secs(7 * 24 * 3600), bytes: 4 << 30 }
    }
}

/// Stands before each entry. Both numbers only grow, so a point in the journal can be found by halving.
struct Header {
    time: Timestamp,
    bytes_before: u64,
}

pub fn key(revision: Revision) -> [u8; 8] {
    revision.0.to_be_bytes()
}

pub fn encode_entry(bytes: &mut Vec<u8>, record: &Record, bytes_before: u64) {
    bytes.extend(record.stamp.time().0.to_be_bytes());
    bytes.extend(bytes_before.to_be_bytes());
    format::encode_into(bytes, &format::pack_record(record));
}

pub fn decode_entry(entry: &[u8]) -> Result<Record> {
    format::unpack_record(format::decode(split_entry(entry)?.1)?)
}

fn split_entry(entry: &[u8]) -> Result<(Header, &[u8])> {
    let split = || {
        let (time, rest) = entry.split_first_chunk()?;
        let (bytes_before, record) = rest.split_first_chunk()?;
        Some((
            Header { time: Timestamp(u64::from_be_bytes(*time)), bytes_before: u64::from_be_bytes(*bytes_before) },
            record,
        ))
    };
    split().ok_or_else(|| corrupt("is too short for a journal entry"))
}

pub struct Table<'a> {
    pub database: &'a DB,
    pub family: &'a ColumnFamily,
}

impl Table<'_> {
    /// `None` while the journal is empty.
    pub fn oldest(&self) -> Result<Option<Revision>> {
        let mut entries = self.database.raw_iterator_cf(self.family);
        entries.seek_to_first();
        entries.status().map_err(io::Error::other)?;
        Ok(entries.key().and_then(|key| key.try_into().ok()).map(|key| Revision(u64::from_be_bytes(key))))
    }

    /// Consecutive entries from one end of `range`. It is empty if the entry at that end is not there.
    pub fn page(&self, range: RangeInclusive<u64>, newest_first: bool) -> Result<Vec<Record>> {
        let mut entries = self.database.raw_iterator_cf(self.family);
        let (mut revisions, mut records, mut bytes) = (range, Vec::new(), 0);
        while let Some(revision) = if newest_first { revisions.next_back() } else { revisions.next() } {
            match (records.is_empty(), newest_first) {
                (true, _) => entries.seek(key(Revision(revision))),
                (false, true) => entries.prev(),
                (false, false) => entries.next(),
            }
            let Some((_, entry)) = entries.item().filter(|(found, _)| *found == key(Revision(revision))) else { break };
            records.push(decode_entry(entry)?);
            bytes += entry.len();
            if records.len() == MAX_PAGE_ENTRIES || bytes >= MAX_PAGE_BYTES {
                break;
            }
        }
        entries.status().map_err(io::Error::other)?;
        Ok(records)
    }

    fn header(&self, revision: u64) -> Result<Option<Header>> {
        let entry = self.database.get_pinned_cf(self.family, key(Revision(revision))).map_err(io::Error::other)?;
        entry.map(|entry| split_entry(&entry).map(|(header, _)| header)).transpose()
    }

    /// The first revision in `range` that is wanted, as all after it are; one past the end if there is none.
    fn first_where(&self, range: RangeInclusive<u64>, is_wanted: impl Fn(&Header) -> bool) -> Result<u64> {
        let (mut low, mut high) = (*range.start(), range.end() + 1);
        while low < high {
            let middle = low.midpoint(high);
            (low, high) =
                if self.header(middle)?.as_ref().is_some_and(&is_wanted) { (low, middle) } else { (middle + 1, high) };
        }
        Ok(low)
    }

    pub fn first_since(&self, range: RangeInclusive<u64>, time: Timestamp) -> Result<u64> {
        self.first_where(range, |header| header.time >= time)
    }

    /// Drops what is past the retention. This is the replica's own affair, and never enters the log.
    pub fn trim(&self, newest: Revision, now: Timestamp, retention: Retention) -> Result<()> {
        let (Some(oldest), Some(last)) = (self.oldest()?, self.header(newest.0)?) else { return Ok(()) };
        let is_kept = |header: &Header| {
            now.since(header.time) <= retention.age && last.bytes_before - header.bytes_before <= retention.bytes
        };
        let first_kept = Revision(self.first_where(oldest.0..=newest.0, is_kept)?).min(newest);
        if first_kept == oldest {
            return Ok(());
        }
        let mut batch = WriteBatch::default();
        batch.delete_range_cf(self.family, key(Revision(0)), key(first_kept));
        write_unlogged(self.database, batch)
    }
}
