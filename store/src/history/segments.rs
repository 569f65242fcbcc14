//! Indexes the journal in segments. Each segment has its statistics, and lists which entries have which terms.
//!
//! A row for each term would double the writes of a placement. A segment has a few rows however many terms it holds,
//! and a query reads one row for each term and segment. Entries past the last segment are read one by one.

use std::io::Result;
use std::ops::RangeInclusive;

use omega_cell::{Record, Stats};
use rocksdb::WriteBatch;

use super::filter::{Term, terms_of};
use super::{History, SEGMENT, key};
use crate::database::write_unlogged;
use crate::format;

/// A segment's terms are spread over this many rows, so that a row is a few kilobytes.
const BUCKETS: Term = 64;
/// One read ends after this many segments, so that it holds no thread for long.
const MAX_SEGMENTS_READ: usize = 256;

// These follow the segment's last revision in a row's key.
const FIRST_REVISION: [u8; 1] = [0];
const STATS: [u8; 1] = [1];
const POSTINGS: u8 = 2;

/// A sorted list of terms, each with the entries that have it, as offsets from the segment's first revision.
type Postings = Vec<(Term, Vec<u32>)>;

fn bucket(term: Term) -> u8 {
    (term % BUCKETS) as u8
}

/// The outcome of reading a part of a range of revisions.
pub enum Found<T> {
    /// The result so far, and the part of the range that is still unread.
    Part(T, RangeInclusive<u64>),
    /// The entry at this revision has left the journal.
    Trimmed(u64),
}

/// Returns what remains of `range` once everything from one end to `reached` has been read.
fn beyond(range: &RangeInclusive<u64>, reached: u64, newest_first: bool) -> RangeInclusive<u64> {
    if newest_first { *range.start()..=reached - 1 } else { reached + 1..=*range.end() }
}

impl History<'_> {
    /// Indexes the next segment if the journal has grown by `bytes` since the last one. Returns whether it did.
    pub fn add_segment(&self, newest: u64, bytes: u64) -> Result<bool> {
        let Some(oldest) = self.journal.oldest()? else { return Ok(false) };
        let first = self.last_revision(SEGMENT)?.map_or(0, |last| last + 1).max(oldest.0);
        let Some(last) = self.journal.end_of_bytes(first..=newest, bytes)? else { return Ok(false) };
        let (mut stats, mut pairs, mut next) = (Stats::default(), Vec::new(), first);
        while next <= last {
            let records = self.journal.page(next..=last, false)?;
            if records.is_empty() {
                return Ok(false);
            }
            for record in &records {
                stats.count(record);
                let offset = (next - first) as u32;
                pairs.extend(terms_of(record).into_iter().map(|term| (term, offset)));
                next += 1;
            }
        }

        pairs.sort_unstable();
        let mut buckets = vec![Postings::new(); BUCKETS as usize];
        for alike in pairs.chunk_by(|a, b| a.0 == b.0) {
            let term = alike[0].0;
            buckets[usize::from(bucket(term))].push((term, alike.iter().map(|(_, offset)| *offset).collect()));
        }
        let mut batch = WriteBatch::default();
        batch.put_cf(self.family, key(SEGMENT, last, &FIRST_REVISION), format::encode(&first));
        batch.put_cf(self.family, key(SEGMENT, last, &STATS), format::encode(&stats));
        for (bucket, postings) in (0..).zip(&buckets) {
            batch.put_cf(self.family, key(SEGMENT, last, &[POSTINGS, bucket]), format::encode(postings));
        }
        write_unlogged(self.journal.database, batch).map(|()| true)
    }

    fn segment_of(&self, revision: u64) -> Result<Option<RangeInclusive<u64>>> {
        let Some((last, first)) = self.first_from(SEGMENT, revision)? else { return Ok(None) };
        Ok(Some(format::decode(&first)?..=last).filter(|segment| segment.contains(&revision)))
    }

    /// Returns the revisions that have all `terms`, in order, or `None` if there are no terms or the segment was just
    /// trimmed.
    fn candidates(&self, segment: &RangeInclusive<u64>, terms: &[Term]) -> Result<Option<Vec<u64>>> {
        let mut common: Option<Vec<u32>> = None;
        for term in terms {
            let Some(row) = self.get(&key(SEGMENT, *segment.end(), &[POSTINGS, bucket(*term)]))? else {
                return Ok(None);
            };
            let postings: Postings = format::decode(&row)?;
            let mut offsets = postings.into_iter().find(|(it, _)| it == term).map(|(_, it)| it).unwrap_or_default();
            offsets.retain(|offset| common.as_ref().is_none_or(|common| common.binary_search(offset).is_ok()));
            if common.insert(offsets).is_empty() {
                break;
            }
        }
        Ok(common.map(|offsets| offsets.into_iter().map(|offset| segment.start() + u64::from(offset)).collect()))
    }

    /// Reads records from one end of `range`. The result includes every record that has all `terms` in the part that
    /// was read, and may include others.
    pub fn search(
        &self,
        terms: &[Term],
        mut range: RangeInclusive<u64>,
        newest_first: bool,
    ) -> Result<Found<Vec<Record>>> {
        for _ in 0..MAX_SEGMENTS_READ {
            if range.is_empty() {
                break;
            }
            let edge = if newest_first { *range.end() } else { *range.start() };
            let segment = self.segment_of(edge)?;
            let candidates = segment.as_ref().map(|segment| self.candidates(segment, terms)).transpose()?.flatten();
            let Some((segment, mut candidates)) = segment.zip(candidates) else {
                return Ok(found(self.journal.page(range.clone(), newest_first)?, edge, &range, newest_first));
            };
            candidates.retain(|revision| range.contains(revision));
            if newest_first {
                candidates.reverse();
            }
            if let Some(&nearest) = candidates.first() {
                return Ok(found(self.journal.read(candidates)?, nearest, &range, newest_first));
            }
            range = beyond(&range, if newest_first { *segment.start() } else { *segment.end() }, newest_first);
        }
        Ok(Found::Part(Vec::new(), range))
    }

    /// Adds the first part of `range` to `stats`.
    pub fn count(&self, mut stats: Stats, mut range: RangeInclusive<u64>) -> Result<Found<Stats>> {
        for _ in 0..MAX_SEGMENTS_READ {
            let (first, last) = (*range.start(), *range.end());
            if range.is_empty() {
                break;
            }
            let segment = self.segment_of(first)?.unwrap_or(0..=last);
            let is_whole = *segment.start() == first && *segment.end() <= last;
            if is_whole && let Some(row) = self.get(&key(SEGMENT, *segment.end(), &STATS))? {
                stats.add(&format::decode(&row)?);
                range = beyond(&range, *segment.end(), false);
                continue;
            }
            let records = self.journal.page(first..=last.min(*segment.end()), false)?;
            records.iter().for_each(|record| stats.count(record));
            return Ok(match records.len() as u64 {
                0 => Found::Trimmed(first),
                count => Found::Part(stats, first + count..=last),
            });
        }
        Ok(Found::Part(stats, range))
    }
}

fn found(records: Vec<Record>, wanted: u64, range: &RangeInclusive<u64>, newest_first: bool) -> Found<Vec<Record>> {
    match records.last().map(|record| record.stamp.revision().0) {
        Some(reached) => Found::Part(records, beyond(range, reached, newest_first)),
        None => Found::Trimmed(wanted),
    }
}
