//! Readers of published traces, and of plain tables of jobs.
//!
//! Invariant: gzip, CRLF, a byte-order mark, blank lines, a title, the separator, and the order and case of columns
//! change nothing, and a bad row is an error with its file, line and field.

pub mod alibaba;
pub mod jobs;
pub mod openb;
mod rows;
pub mod swf;

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

use crate::{Error, Result};

/// The limit on a file's size after decompression.
pub const MAX_FILE_BYTES: u64 = 1 << 30;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub struct Text {
    pub file: String,
    pub content: String,
}

impl Text {
    pub fn read(path: &Path) -> Result<Text> {
        let file = path.to_string_lossy().into_owned();
        let unreadable = |error| Error::at(&file, 0, "", format!("cannot be read: {error}"), "check the file");
        let (mut input, mut bytes) = (BufReader::new(File::open(path).map_err(unreadable)?), Vec::new());
        let is_gzip = input.fill_buf().map_err(unreadable)?.starts_with(&GZIP_MAGIC);
        let input: Box<dyn Read> = if is_gzip { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
        input.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::at(&file, 0, "", "it is larger than the limit of 1 GiB", "use a part of it"));
        }
        let mut content = String::from_utf8(bytes).map_err(|error| {
            let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
            Error::at(&file, line, "", "this is not UTF-8", "save the file as UTF-8")
        })?;
        if content.starts_with('\u{feff}') {
            content.remove(0);
        }
        Ok(Text { file, content })
    }

    /// Returns the lines that are not blank, with their numbers.
    pub fn lines(&self) -> impl Iterator<Item = (usize, &str)> {
        (1..).zip(self.content.lines().map(str::trim)).filter(|(_, line)| !line.is_empty())
    }

    fn unless_empty<T>(&self, rows: Vec<T>) -> Result<Vec<T>> {
        if rows.is_empty() { Err(Error::at(&self.file, 0, "", "it has no rows", "check the file")) } else { Ok(rows) }
    }
}

fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes[..offset].iter().filter(|byte| **byte == b'\n').count()
}
