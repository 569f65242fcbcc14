//! The rows of a CSV file, whose fields are found by the names in its header.

use std::borrow::Cow;
use std::time::Duration;

use csv::{ReaderBuilder, StringRecord, Trim};
use omega_cell::quoted;

use super::{Text, line_at};
use crate::scenario::MAX_SECONDS;
use crate::{Error, Result};

/// Spreadsheets save with any of these.
const SEPARATORS: [u8; 3] = [b',', b';', b'\t'];
/// The header must be among this many rows, of which the earlier ones are a title.
const MAX_HEADER_ROW: usize = 20;

pub struct Row<'a> {
    text: &'a Text,
    separator: u8,
    header: &'a StringRecord,
    record: &'a StringRecord,
}

/// Returns the rows that are not empty.
fn records(text: &Text, separator: u8) -> impl Iterator<Item = csv::Result<StringRecord>> {
    let mut builder = ReaderBuilder::new();
    let reader = builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    let records = reader.from_reader(text.content.as_bytes()).into_records();
    records.filter(|record| !record.as_ref().is_ok_and(|record| record.iter().all(str::is_empty)))
}

fn position(header: &StringRecord, column: &str) -> Option<usize> {
    header.iter().position(|name| name.eq_ignore_ascii_case(column))
}

/// Returns the separator and the row that give the most of the `required` names, the earliest of equals.
fn find_header(text: &Text, required: &[&str]) -> (u8, usize) {
    let candidates = SEPARATORS.into_iter().flat_map(|separator| {
        (records(text, separator).take(MAX_HEADER_ROW).enumerate()).map(move |(row, record)| {
            let missing = required.iter().filter(|name| !record.as_ref().is_ok_and(|it| position(it, name).is_some()));
            (missing.count(), separator, row)
        })
    });
    candidates.min_by_key(|(missing, ..)| *missing).map_or((b',', 0), |(_, separator, row)| (separator, row))
}

/// Parses each row. The `required` columns must exist, and any others may.
pub fn read<T>(text: &Text, required: &[&str], mut parse: impl FnMut(&Row) -> Result<T>) -> Result<Vec<T>> {
    let (separator, title_rows) = find_header(text, required);
    let (mut header, mut rows) = (None, Vec::new());
    for record in records(text, separator).skip(title_rows) {
        let record = record.map_err(|error| Error::at(&text.file, 0, "", error.to_string(), "save it as CSV"))?;
        let Some(header) = &header else {
            Row { text, separator, header: &record, record: &record }.check_header(required)?;
            header = Some(record);
            continue;
        };
        let row = Row { text, separator, header, record: &record };
        // Empty fields at the end of a row say nothing, so they may be more or fewer than the header's.
        let width = |record: &StringRecord| record.len() - record.iter().rev().take_while(|it| it.is_empty()).count();
        if record.len() < width(header) || width(&record) > header.len() {
            let problem = format!("the row has {} fields, and the header has {}", record.len(), header.len());
            return Err(row.error(header.get(record.len()).unwrap_or_default(), problem, "give one for each column"));
        }
        rows.push(parse(&row)?);
    }
    text.unless_empty(rows)
}

impl Row<'_> {
    fn check_header(&self, required: &[&str]) -> Result<()> {
        if let Some(missing) = required.iter().find(|name| position(self.header, name).is_none()) {
            let remedy = format!("the header must name {}", required.join(", "));
            return Err(self.error(missing, "there is no such column", remedy));
        }
        let mut names = Vec::from_iter(self.columns());
        names.sort_unstable();
        match names.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(self.error(&pair[0], "two columns have this name", "remove one")),
            None => Ok(()),
        }
    }

    /// Returns the names in the header, in lower case.
    pub fn columns(&self) -> impl Iterator<Item = String> {
        self.header.iter().filter(|name| !name.is_empty()).map(str::to_lowercase)
    }

    pub fn error(&self, field: &str, problem: impl AsRef<str>, remedy: impl AsRef<str>) -> Error {
        // A record's position is before the blank lines that lead up to it.
        let (bytes, start) = (self.text.content.as_bytes(), self.record.position().map_or(0, |it| it.byte() as usize));
        let blank = bytes[start..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        Error::at(&self.text.file, line_at(bytes, start + blank), field, problem, remedy)
    }

    /// Returns the field in this column, or an empty string if there is no such column.
    pub fn text(&self, column: &str) -> &str {
        position(self.header, column).and_then(|index| self.record.get(index)).unwrap_or_default()
    }

    /// Returns the field with a decimal point. Where fields are not separated by commas, a number may have a decimal
    /// comma. Semicolons come from the locales that also separate thousands with points.
    pub fn decimal(&self, column: &str) -> Result<Cow<'_, str>> {
        let (text, marks) = (self.text(column), if self.separator == b';' { &[',', '.'][..] } else { &[','] });
        let Some((whole, rest)) = text.split_once(marks) else { return Ok(text.into()) };
        let decimals = rest.bytes().take_while(u8::is_ascii_digit).count();
        let could_be_thousands = decimals == 3 && (1..=3).contains(&whole.len()) && whole != "0";
        if self.separator == b',' || could_be_thousands {
            let remedy = "write no separator of thousands, and a decimal point with fewer or more than three digits";
            return Err(self.error(column, format!("{} could mean two things", quoted(text)), remedy));
        }
        Ok(format!("{whole}.{rest}").into())
    }

    pub fn number(&self, column: &str, most: f64) -> Result<f64> {
        let text = self.text(column);
        let number = self.decimal(column)?.parse().ok().filter(|number| (0.0..=most).contains(number));
        number.ok_or_else(|| {
            self.error(column, format!("{} is no number in range", quoted(text)), format!("write one from 0 to {most}"))
        })
    }

    pub fn whole(&self, column: &str, most: u64) -> Result<u64> {
        match self.number(column, most as f64)? {
            number if number.fract() == 0.0 => Ok(number as u64),
            number => Err(self.error(column, format!("{number} has a fraction"), "write a whole number")),
        }
    }

    pub fn seconds(&self, column: &str) -> Result<Duration> {
        self.number(column, MAX_SECONDS).map(Duration::from_secs_f64)
    }

    pub fn optional_seconds(&self, column: &str) -> Result<Option<Duration>> {
        (!self.text(column).is_empty()).then(|| self.seconds(column)).transpose()
    }
}
