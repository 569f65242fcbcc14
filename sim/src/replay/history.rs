//! A stretch of a cell's journal, with the cell as it was just before.
//!
//! An export is lines of JSON. The first lines have `format`, the revisions `before` and `last`, and `objects`, which
//! is a page of the cell at `before`. Each later line has a transaction in `record`. Both `objects` and `record` are
//! messages of the API, in base64.

use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use omega_cell::{CellState, Change, Counters, Record, Revision, Timestamp};
use omega_core::runtime::record_of;
use omega_core::{Client, Entry, JournalQuery};
use omega_wire::{decode_frame, decode_record, encode_frame, encode_record};
use prost::Message;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::trace::Text;
use crate::{Error, Result};

const MAX_RECORDS: usize = 5_000_000;
const FORMAT: u64 = 1;
const OBJECTS_IN_A_LINE: usize = 1000;
const REMEDY: &str = "make the file with `omega txn export --for-replay`";

/// What happened in a cell between two revisions.
pub struct History {
    pub(super) base: CellState,
    pub(super) records: Vec<Record>,
    /// The objects that replays have in place of the real ones.
    pub(super) queues: Vec<omega_cell::Draft>,
}

#[derive(Deserialize)]
struct Line {
    format: Option<u64>,
    before: Option<u64>,
    last: Option<u64>,
    objects: Option<String>,
    record: Option<String>,
}

/// Applies the next record of a history to `cell`.
pub fn follow(cell: &mut CellState, record: &Record) -> Result<()> {
    let revision = record.stamp.revision();
    if revision != cell.revision().next() {
        let problem = format!("the history goes from revision {} to {revision}", cell.revision());
        return Err(Error(format!("{problem}; read all of it, with a credential that sees the whole cell")));
    }
    let changed = record.effects().try_for_each(|effect| cell.change(effect.change.clone()).map(drop));
    changed.map_err(|error| {
        Error(format!("at revision {revision}, {error}; use a credential that sees the whole cell"))
    })?;
    cell.set_counters(Counters { revision, ..cell.counters() });
    Ok(())
}

fn decode<M: Message + Default, T, E: ToString>(text: &str, convert: fn(M) -> Result<T, E>) -> Result<T, String> {
    let bytes = BASE64_STANDARD.decode(text).map_err(|error| error.to_string())?;
    convert(M::decode(&*bytes).map_err(|error| error.to_string())?).map_err(|error| error.to_string())
}

impl History {
    /// Makes replays use the queues of a manifest file throughout, in place of the real objects of the same names.
    pub fn set_queues(&mut self, file: impl AsRef<Path>) -> Result<()> {
        self.queues = crate::objects::read_queues(&Text::read(file.as_ref())?, &mut Vec::new())?;
        Ok(())
    }

    /// Reads a live cell's journal from `first` to `last`.
    pub async fn of_cell(client: &Client, first: Revision, last: Revision) -> Result<History> {
        if last.0.saturating_sub(first.0) >= MAX_RECORDS as u64 {
            return Err(Error(format!("that is more than {MAX_RECORDS} transactions; choose a shorter time")));
        }
        let mut history = History {
            base: client.cell_at(Revision(first.0.saturating_sub(1))).await?,
            records: Vec::new(),
            queues: Vec::new(),
        };
        if first <= last {
            let mut journal = client.journal(JournalQuery::default().first(first).last(last)).await?;
            while let Some(entry) = journal.next().await? {
                history.records.push(record_of(&entry).clone());
            }
        }
        Ok(history)
    }

    /// Reads what `omega txn export --for-replay` wrote, plain or gzipped.
    pub fn read(path: impl AsRef<Path>) -> Result<History> {
        let (text, mut base, mut records) = (Text::read(path.as_ref())?, None::<CellState>, Vec::new());
        let mut expected = 0;
        for (number, line) in text.lines() {
            let error = |field: &str, problem: String| Error::at(&text.file, number, field, problem, REMEDY);
            match (
                serde_json::from_str(line).map_err(|problem| error("", format!("this is no entry: {problem}")))?,
                &mut base,
            ) {
                (Line { format: Some(format), .. }, _) if format > FORMAT => {
                    return Err(Error::at(&text.file, number, "format", "a newer release wrote this", "use that one"));
                }
                (Line { before: Some(before), last: Some(last), objects: Some(objects), .. }, base)
                    if records.is_empty() =>
                {
                    expected = last.saturating_sub(before);
                    let cell = base.get_or_insert_default();
                    for change in decode(&objects, decode_frame).map_err(|problem| error("objects", problem))? {
                        cell.change(change).map_err(|problem| error("objects", problem.to_string()))?;
                    }
                    cell.set_counters(Counters { revision: Revision(before), ..cell.counters() });
                }
                (Line { record: Some(record), .. }, Some(_)) => {
                    records.push(decode(&record, decode_record).map_err(|problem| error("record", problem))?);
                }
                _ => return Err(error("record", "this line lacks what a replay needs".into())),
            }
        }
        if records.len() as u64 != expected {
            return Err(Error::at(
                &text.file,
                0,
                "",
                format!("it has {} of its {expected} transactions", records.len()),
                REMEDY,
            ));
        }
        Ok(History {
            base: base.ok_or_else(|| Error::at(&text.file, 0, "", "it is empty", REMEDY))?,
            records,
            queues: Vec::new(),
        })
    }

    /// Returns the first lines of an export.
    #[doc(hidden)]
    pub fn export_base(cell: &CellState, last: Revision) -> Vec<Value> {
        let changes = Vec::from_iter(cell.objects().into_iter().cloned().map(Change::Create));
        let pages = changes.chunks(OBJECTS_IN_A_LINE).chain(changes.is_empty().then_some(&[][..]));
        let objects = |page| BASE64_STANDARD.encode(encode_frame(cell.revision(), page).encode_to_vec());
        pages
            .map(|page| json!({"format": FORMAT, "before": cell.revision(), "last": last, "objects": objects(page)}))
            .collect()
    }

    /// Returns the `record` field of a transaction's line in an export.
    #[doc(hidden)]
    pub fn export_record(entry: Entry) -> String {
        BASE64_STANDARD.encode(encode_record(record_of(&entry)).encode_to_vec())
    }

    pub(super) fn start(&self) -> Timestamp {
        self.records.first().map_or(Timestamp(0), |first| first.stamp.time())
    }

    pub(super) fn time_of(&self, record: &Record) -> Duration {
        record.stamp.time().since(self.start())
    }
}
