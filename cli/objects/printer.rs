//! Prints the objects of `omega get` as they arrive.

use anyhow::Result;
use omega_core::{CellState, Name, Object, Timestamp};

use super::columns::{Layout, Rows};
use super::status::to_json;
use crate::output::text::kind_and_name;
use crate::output::{self, Encoding, ListEncoder};

/// A longer table is printed in parts, and a later part may have wider columns.
const ROWS_AT_ONCE: usize = 10_000;
const ITEMS_AT_ONCE: usize = 64;

pub enum Form {
    Names,
    /// One object by itself.
    Single(Encoding),
    List(ListEncoder),
    /// A table for each kind. The objects of a kind must come one after another.
    Tables(Layout),
}

pub struct Printer<'a> {
    form: Form,
    cell: &'a CellState,
    now: Timestamp,
    /// The table that is being printed, with its kind.
    table: Option<(Name, Rows)>,
    count: usize,
}

pub fn name_line(object: &Object) -> String {
    kind_and_name(object.key()) + "\n"
}

impl<'a> Printer<'a> {
    pub fn new(form: Form, cell: &'a CellState, now: Timestamp) -> Printer<'a> {
        Printer { form, cell, now, table: None, count: 0 }
    }

    /// Prints more objects, and says whether anybody is still reading.
    pub fn add(&mut self, objects: &[Object]) -> Result<bool> {
        for part in objects.chunks(ITEMS_AT_ONCE) {
            let manifests = part.iter().map(|object| to_json(object, self.cell));
            let text: String = match &mut self.form {
                Form::Names => part.iter().map(name_line).collect(),
                Form::Single(encoding) => manifests.map(|manifest| encoding.encode(&manifest)).collect(),
                Form::List(encoder) => encoder.add(manifests),
                &mut Form::Tables(layout) => part.iter().map(|object| self.add_row(object, layout)).collect(),
            };
            self.count += part.len();
            if !output::stream(text)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns the text that is due with this row.
    fn add_row(&mut self, object: &Object, layout: Layout) -> String {
        let kind = &object.key().kind;
        let ended = self.table.take_if(|(other, _)| other != kind).map(|(_, mut rows)| rows.take() + "\n");
        let (_, rows) = self.table.get_or_insert_with(|| (kind.clone(), Rows::new(layout)));
        let full = (rows.pending() >= ROWS_AT_ONCE).then(|| rows.take());
        rows.add(None, object, self.cell, self.now);
        ended.or(full).unwrap_or_default()
    }

    /// Prints the rest, and returns how many objects there were.
    pub fn finish(self) -> Result<usize> {
        output::print(match self.form {
            Form::List(encoder) => encoder.finish(),
            _ => self.table.map(|(_, mut rows)| rows.take()).unwrap_or_default(),
        })?;
        Ok(self.count)
    }
}
