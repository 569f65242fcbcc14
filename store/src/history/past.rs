//! Computes past objects by starting from another state, and undoing or redoing the journal's entries in between.
//!
//! The starting state is the present, or one of the copies that are saved so that there are never many entries to
//! replay.

use std::collections::BTreeMap;
use std::io::{self, Result};

use foldhash::HashMap;
use omega_cell::{CellState, Change, Key, Name, Object, Record, Uid, is_namespaced};
use rocksdb::WriteBatch;

use super::filter::{Term, terms_of_key};
use super::{COPY, COPY_PAGE, History, key};
use crate::database::write_unlogged;
use crate::format::{self, corrupt};

/// A copy is made when the journal has grown by this many segments, and by `JOURNAL_FOR_A_COPY` times the last copy's
/// size. So copies take at most a quarter as much space as the journal, while the cell does not grow.
const SEGMENTS_BETWEEN_COPIES: u64 = 16;
const JOURNAL_FOR_A_COPY: u64 = 4;
const MAX_PAGE_OBJECTS: usize = 1024;
const MAX_PAGE_BYTES: usize = 4 << 20;

/// Selects objects by their keys. An empty field matches everything, and the kind's case does not matter.
#[derive(Clone, Default)]
pub struct Scope {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Scope {
    fn has_kind(&self, kind: &str) -> bool {
        self.kind.is_empty() || kind.eq_ignore_ascii_case(&self.kind)
    }

    pub fn has(&self, key: &Key) -> bool {
        self.has_kind(&key.kind)
            && (self.namespace.is_empty() || key.namespace == *self.namespace)
            && (self.name.is_empty() || key.name == *self.name)
    }

    /// Returns the objects in this scope and possibly others, in no order. It runs while commits wait, so it looks
    /// inside no object.
    pub fn pick(&self, cell: &CellState) -> Vec<Object> {
        let mut objects = Vec::new();
        for kind in cell.kinds().into_iter().filter(|kind| self.has_kind(kind)) {
            let is_whole_key =
                !self.name.is_empty() && !(self.namespace.is_empty() && (is_namespaced(kind) || kind.contains('.')));
            if is_whole_key {
                objects.extend(cell.get(&Key::new(kind, &self.namespace, &self.name)).cloned());
            } else if !self.namespace.is_empty() {
                objects.extend(cell.unordered_in(kind, &self.namespace).cloned());
            } else {
                objects.extend(cell.unordered(kind).cloned());
            }
        }
        objects
    }

    /// Whether the index finds few enough entries that reading a copy would take longer.
    pub fn is_narrow(&self) -> bool {
        !self.name.is_empty()
    }

    pub fn terms(&self) -> Vec<Term> {
        terms_of_key(&self.kind, &self.namespace, &self.name).collect()
    }
}

/// A set of objects that journal records move backwards or forwards in time.
pub struct Replay {
    scope: Scope,
    objects: HashMap<Uid, Object>,
}

impl Replay {
    pub fn new(scope: Scope, objects: Vec<Object>) -> Replay {
        let objects = objects.into_iter().filter(|it| scope.has(it.key())).map(|it| (it.uid(), it)).collect();
        Replay { scope, objects }
    }

    /// Undoes a record. Records must come newest first.
    pub fn undo(&mut self, record: &Record) -> Result<()> {
        let mut effects = record.outcomes.iter().flat_map(|outcome| outcome.effects()).rev();
        effects.try_for_each(|effect| self.write(record, &effect.key, &effect.undo))
    }

    /// Applies a record again. Records must come oldest first.
    pub fn redo(&mut self, record: &Record) -> Result<()> {
        record.effects().try_for_each(|effect| self.write(record, &effect.key, &effect.change))
    }

    fn write(&mut self, record: &Record, key: &Key, change: &Change) -> Result<()> {
        let fits = !self.scope.has(key)
            || match (change.clone(), self.objects.get_mut(&change.uid())) {
                (Change::Create(object), _) => self.objects.insert(object.uid(), object).is_none(),
                (Change::Remove(uid), _) => self.objects.remove(&uid).is_some(),
                (part, object) => object.map(|object| object.parts_mut().write(part)).is_some(),
            };
        if fits {
            Ok(())
        } else {
            Err(corrupt(format!("of revision {} does not fit the state", record.stamp.revision())))
        }
    }

    pub fn finish(self) -> Vec<Object> {
        self.objects.into_values().collect()
    }
}

impl History<'_> {
    pub fn is_copy_due(&self, newest: u64, segment_bytes: u64) -> Result<bool> {
        let Some(oldest) = self.journal.oldest()? else { return Ok(false) };
        let last = self.last_revision(COPY)?.unwrap_or(0);
        let size: u64 = self.get(&key(COPY, last, &[]))?.map_or(Ok(0), |row| format::decode(&row))?;
        let spacing = segment_bytes.saturating_mul(SEGMENTS_BETWEEN_COPIES).max(size * JOURNAL_FOR_A_COPY);
        Ok(self.journal.end_of_bytes((last + 1).max(oldest.0)..=newest, spacing)?.is_some())
    }

    /// Saves a copy of the state at `revision`. Readers find the copy only once its last row is written.
    pub fn add_copy(&self, revision: u64, mut objects: Vec<Object>) -> Result<()> {
        objects.sort_unstable_by_key(Object::uid);
        let (mut by_kind, mut size) = (BTreeMap::<Name, Vec<Object>>::new(), 0);
        objects.into_iter().for_each(|object| by_kind.entry(object.key().kind.clone()).or_default().push(object));
        let put = |key: Vec<u8>, value: &[u8]| {
            let mut batch = WriteBatch::default();
            batch.put_cf(self.family, key, value);
            write_unlogged(self.journal.database, batch)
        };
        for (kind, objects) in by_kind {
            for (number, page) in (0u32..).zip(crate::paging::pages(objects, MAX_PAGE_OBJECTS, MAX_PAGE_BYTES)) {
                let bytes = format::encode(&format::pack_changes(&page));
                size += bytes.len() as u64;
                put(key(COPY_PAGE, revision, &[kind.as_bytes(), &number.to_be_bytes()].concat()), &bytes)?;
            }
        }
        put(key(COPY, revision, &[]), &format::encode(&size))
    }

    /// Returns the revision of the last copy before `revision`, if that copy is nearer than the next one, measured in
    /// bytes of the journal. If there is no next copy, `newest` takes its place.
    pub fn nearer_earlier_copy(&self, revision: u64, newest: u64) -> Result<Option<u64>> {
        let Some(earlier) = self.last_until(COPY, revision)? else { return Ok(None) };
        let later = self.first_from(COPY, revision)?.map_or(newest, |(later, _)| later);
        let ways = self.journal.bytes_between(earlier, revision)?.zip(self.journal.bytes_between(revision, later)?);
        Ok(ways.filter(|(forward, back)| forward < back).map(|_| earlier))
    }

    /// Returns the first copy at or after `revision`, as its own revision and at least the objects of `scope`.
    pub fn copy_from(&self, revision: u64, scope: &Scope) -> Result<Option<(u64, Vec<Object>)>> {
        let Some((revision, _)) = self.first_from(COPY, revision)? else { return Ok(None) };
        let (prefix, mut objects) = (key(COPY_PAGE, revision, &[]), Vec::new());
        let mut rows = self.journal.database.raw_iterator_cf(self.family);
        rows.seek(&prefix);
        while let Some((rest, page)) = rows.item().and_then(|(key, page)| Some((key.strip_prefix(&*prefix)?, page))) {
            let kind = rest.split_last_chunk::<4>().and_then(|(kind, _)| str::from_utf8(kind).ok());
            if scope.has_kind(kind.ok_or_else(|| corrupt("names no kind"))?) {
                let changes = format::unpack_changes(format::decode(page)?)?.into_iter();
                objects.extend(changes.filter_map(|it| if let Change::Create(it) = it { Some(it) } else { None }));
            }
            rows.next();
        }
        rows.status().map_err(io::Error::other)?;
        // The copy may have been trimmed or cleared between the two reads.
        Ok(self.get(&key(COPY, revision, &[]))?.map(|_| (revision, objects)))
    }
}
