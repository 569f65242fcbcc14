//! The rows of a CSV file, whose fields are found by the names in its first line.

use std::time::Duration;

use csv::{ReaderBuilder, StringRecord, Trim};
use omega_cell::quoted;

use super::{Text, line_at};
use crate::scenario::MAX_SECONDS;
use crate::{Error, Result};

pub struct Row<'a> {
    text: &'a Text,
    header: &'a StringRecord,
    record: &'a StringRecord,
}

/// Parses each row. The `required` columns must exist, and any others may.
pub fn read<T>(text: &Text, required: &[&str], mut parse: impl FnMut(&Row) -> Result<T>) -> Result<Vec<T>> {
    let reader =
        ReaderBuilder::new().has_headers(false).flexible(true).trim(Trim::All).from_reader(text.content.as_bytes());
    let (mut header, mut rows) = (None, Vec::new());
    for record in reader.into_records() {
        let record = record.map_err(|error| Error::at(&text.file, 0, "", error.to_string(), "save it as CSV"))?;
        if record.iter().all(str::is_empty) {
            continue;
        }
        let Some(header) = &header else {
            Row { text, header: &record, record: &record }.check_header(required)?;
            header = Some(record);
            continue;
        };
        let row = Row { text, header, record: &record };
        if record.len() != header.len() {
            let problem = format!("the row has {} fields, and the first line has {}", record.len(), header.len());
            return Err(row.error(header.get(record.len()).unwrap_or_default(), problem, "give one for each column"));
        }
        rows.push(parse(&row)?);
    }
    text.unless_empty(rows)
}

impl Row<'_> {
    fn check_header(&self, required: &[&str]) -> Result<()> {
        if let Some(missing) = required.iter().find(|name| !self.has(name)) {
            return Err(self.error(
                missing,
                "there is no such column",
                format!("the first line must name {}", required.join(", ")),
            ));
        }
        let mut names: Vec<&str> = self.header.iter().filter(|name| !name.is_empty()).collect();
        names.sort_unstable();
        match names.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(self.error(pair[0], "two columns have this name", "remove one")),
            None => Ok(()),
        }
    }

    pub fn error(&self, field: &str, problem: impl AsRef<str>, remedy: impl AsRef<str>) -> Error {
        // A record's position is before the blank lines that lead up to it.
        let (bytes, start) = (self.text.content.as_bytes(), self.record.position().map_or(0, |it| it.byte() as usize));
        let blank = bytes[start..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        Error::at(&self.text.file, line_at(bytes, start + blank), field, problem, remedy)
    }

    fn has(&self, column: &str) -> bool {
        self.header.iter().any(|name| name == column)
    }

    /// Returns the field in this column, or an empty string if there is no such column.
    pub fn text(&self, column: &str) -> &str {
        self.header.iter().position(|name| name == column).and_then(|index| self.record.get(index)).unwrap_or_default()
    }

    pub fn number(&self, column: &str, most: f64) -> Result<f64> {
        let text = self.text(column);
        let number = text.parse().ok().filter(|number| (0.0..=most).contains(number));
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
