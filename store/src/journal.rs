//! The journal's table: one entry for each revision, without gaps, from the oldest kept to the newest.

use std::fmt;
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
    /// An entry is dropped once the cell has run for this long after it. Steps of the cell's time do not count.
    pub age: Duration,
    /// The oldest entries are dropped while the uncompressed journal is larger than this.
    pub bytes: u64,
}

impl Default for Retention {
    fn default() -> Retention {
        Retention { age: Duration::from_secs(7 * 24 * 3600), bytes: 4 << 30 }
    }
}

/// The range of entries that a journal holds. While it is empty, `oldest` is past `newest`.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub oldest: u64,
    pub newest: u64,
    pub oldest_time: Timestamp,
    pub newest_time: Timestamp,
    pub bytes: u64,
}

impl Span {
    pub fn range(&self) -> RangeInclusive<u64> {
        self.oldest..=self.newest
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [since, until] = [self.oldest_time, self.newest_time].map(omega_cell::format_time);
        match self.range().is_empty() {
            true => f.write_str("is empty"),
            false => write!(f, "holds revisions {} to {}, from {since} to {until}", self.oldest, self.newest),
        }
    }
}

/// The prefix of each entry. `bytes_before` only grows, and so does `time` between two steps of the cell's time, so a
/// binary search can find a point in the journal.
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

/// Returns `entry` with its record replaced by `record`.
pub fn with_record(entry: &[u8], record: &Record) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(entry.len());
    encode_entry(&mut bytes, record, split_entry(entry)?.0.bytes_before);
    Ok(bytes)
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
    /// Returns the oldest revision, or `None` while the journal is empty.
    pub fn oldest(&self) -> Result<Option<Revision>> {
        let mut entries = self.database.raw_iterator_cf(self.family);
        entries.seek_to_first();
        entries.status().map_err(io::Error::other)?;
        Ok(entries.key().and_then(|key| key.try_into().ok()).map(|key| Revision(u64::from_be_bytes(key))))
    }

    /// Returns consecutive entries from one end of `range`. The result is empty if the entry at that end is missing.
    pub fn page(&self, range: RangeInclusive<u64>, newest_first: bool) -> Result<Vec<Record>> {
        if newest_first { self.read(range.rev()) } else { self.read(range) }
    }

    /// Reads these entries in order, until one is missing or a page is full.
    pub fn read(&self, revisions: impl IntoIterator<Item = u64>) -> Result<Vec<Record>> {
        let mut entries = self.database.raw_iterator_cf(self.family);
        let (mut records, mut bytes, mut last) = (Vec::new(), 0, None);
        for revision in revisions {
            match last.replace(revision) {
                Some(last) if last + 1 == revision => entries.next(),
                Some(last) if last == revision + 1 => entries.prev(),
                _ => entries.seek(key(Revision(revision))),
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

    /// Returns the first wanted revision in `range`, or one past the end if there is none. Every revision after a
    /// wanted one must be wanted too.
    fn first_where(&self, range: RangeInclusive<u64>, is_wanted: impl Fn(&Header) -> bool) -> Result<u64> {
        let (mut low, mut high) = (*range.start(), range.end() + 1);
        while low < high {
            let middle = low.midpoint(high);
            if self.header(middle)?.as_ref().is_some_and(&is_wanted) {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        Ok(low)
    }

    /// Returns the first revision in `range` at or after `time`. No step of the cell's time may lie inside `range`.
    pub fn first_since(&self, range: RangeInclusive<u64>, time: Timestamp) -> Result<u64> {
        self.first_where(range, |header| header.time >= time)
    }

    /// Returns the bytes from the start of entry `first` to the start of entry `last`, or `None` unless both exist.
    pub fn bytes_between(&self, first: u64, last: u64) -> Result<Option<u64>> {
        let ends = self.header(first)?.zip(self.header(last)?);
        Ok(ends.map(|(first, last)| last.bytes_before.saturating_sub(first.bytes_before)))
    }

    /// Returns the entry with which `range` reaches a size of `bytes`, provided that another entry follows it.
    pub fn end_of_bytes(&self, range: RangeInclusive<u64>, bytes: u64) -> Result<Option<u64>> {
        let (Some(first), Some(last)) = (self.header(*range.start())?, self.header(*range.end())?) else {
            return Ok(None);
        };
        let is_past = |header: &Header| header.bytes_before >= first.bytes_before.saturating_add(bytes.max(1));
        is_past(&last).then(|| Ok(self.first_where(range, is_past)? - 1)).transpose()
    }

    pub fn span(&self, newest: Revision) -> Result<Span> {
        let mut entries = self.database.raw_iterator_cf(self.family);
        let mut span = Span { oldest: newest.0 + 1, newest: newest.0, ..Span::default() };
        entries.seek_for_prev(key(newest));
        if let Some(entry) = entries.value() {
            let last = split_entry(entry)?.0;
            (span.newest_time, span.bytes) = (last.time, last.bytes_before + entry.len() as u64);
            entries.seek_to_first();
        }
        if let Some((oldest, entry)) = entries.item() {
            let first = split_entry(entry)?.0;
            span.oldest = oldest.try_into().map(u64::from_be_bytes).map_err(corrupt)?;
            (span.oldest_time, span.bytes) = (first.time, span.bytes - first.bytes_before);
        }
        entries.status().map(|()| span).map_err(io::Error::other)
    }

    /// Drops the entries before `first_young`, and those that do not fit in `max_bytes`. Each replica trims by itself,
    /// without a log entry.
    pub fn trim(&self, newest: Revision, first_young: Revision, max_bytes: u64) -> Result<()> {
        let (Some(oldest), Some(last)) = (self.oldest()?, self.header(newest.0)?) else { return Ok(()) };
        let fits = |header: &Header| last.bytes_before - header.bytes_before <= max_bytes;
        let first_kept = Revision(self.first_where(oldest.0..=newest.0, fits)?).max(first_young).min(newest);
        if first_kept == oldest {
            return Ok(());
        }
        let mut batch = WriteBatch::default();
        batch.delete_range_cf(self.family, key(Revision(0)), key(first_kept));
        write_unlogged(self.database, batch)
    }
}
