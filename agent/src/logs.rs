//! A run's output on disk: numbered segments, of which only the newest few are kept.
//!
//! Segments are never renamed, so a reader needs no lock: one is complete once a later one exists.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::files::{at, numbered};

const MAX_SEGMENT_BYTES: usize = 4 << 20;
const MAX_SEGMENTS: u64 = 4;
pub const MAX_LOG_BYTES: usize = MAX_SEGMENT_BYTES * MAX_SEGMENTS as usize;
const MAX_CHUNK_BYTES: usize = 32 * 1024;
const PREFIX: &str = "log.";

fn segment_path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{PREFIX}{number}"))
}

/// Removes the log in `folder`, and returns whether there was one.
pub fn discard(folder: &Path) -> bool {
    numbered(folder, PREFIX).into_iter().filter(|number| fs::remove_file(segment_path(folder, *number)).is_ok()).count()
        > 0
}

pub fn bytes(folder: &Path) -> u64 {
    let segments =
        numbered(folder, PREFIX).into_iter().filter_map(|number| segment_path(folder, number).metadata().ok());
    segments.map(|segment| segment.len()).sum()
}

pub struct LogWriter {
    folder: PathBuf,
    file: File,
    number: u64,
    length: usize,
    max_segment_bytes: usize,
}

impl LogWriter {
    pub fn create(folder: &Path) -> io::Result<LogWriter> {
        let file = File::create(segment_path(folder, 0)).map_err(at(folder))?;
        Ok(LogWriter { folder: folder.into(), file, number: 0, length: 0, max_segment_bytes: MAX_SEGMENT_BYTES })
    }

    pub fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            if self.length == self.max_segment_bytes {
                self.rotate()?;
            }
            let (now, later) = bytes.split_at(bytes.len().min(self.max_segment_bytes - self.length));
            self.length += now.len();
            self.file.write_all(now)?;
            bytes = later;
        }
        Ok(())
    }

    fn rotate(&mut self) -> io::Result<()> {
        if let Some(oldest) = (self.number + 1).checked_sub(MAX_SEGMENTS) {
            let _ = fs::remove_file(segment_path(&self.folder, oldest));
        }
        self.file = File::create(segment_path(&self.folder, self.number + 1))?;
        (self.number, self.length) = (self.number + 1, 0);
        Ok(())
    }
}

pub struct LogReader {
    folder: PathBuf,
    segment: Option<(u64, File)>,
}

impl LogReader {
    /// Starts at the oldest output that is kept, or at the last `tail` lines.
    pub fn open(folder: &Path, tail: Option<u64>) -> io::Result<LogReader> {
        let segment = tail.map(|lines| seek_tail(folder, lines)).transpose()?.flatten();
        Ok(LogReader { folder: folder.into(), segment })
    }

    /// Returns the next chunk, which is empty when there is no more for now. A reader that rotation overtakes skips
    /// ahead.
    pub fn read(&mut self) -> io::Result<Vec<u8>> {
        loop {
            // The segments are listed before the read. Otherwise this one could grow, and be followed by another, in
            // between.
            let current = self.segment.as_ref().map(|(number, _)| *number);
            let next = numbered(&self.folder, PREFIX).into_iter().find(|number| Some(*number) > current);
            let mut chunk = Vec::new();
            if let Some((_, file)) = &mut self.segment {
                file.take(MAX_CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
            }
            let Some(next) = next.filter(|_| chunk.is_empty()) else { return Ok(chunk) };
            match File::open(segment_path(&self.folder, next)) {
                Ok(file) => self.segment = Some((next, file)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// Scans backwards for the start of the last `lines` lines. `None` means that there are no more than that.
fn seek_tail(folder: &Path, lines: u64) -> io::Result<Option<(u64, File)>> {
    let mut buffer = vec![0; MAX_CHUNK_BYTES];
    let mut boundaries = 0;
    for number in numbered(folder, PREFIX).into_iter().rev() {
        let Ok(mut file) = File::open(segment_path(folder, number)) else { break };
        let mut end = file.metadata()?.len();
        while end > 0 {
            let start = end.saturating_sub(MAX_CHUNK_BYTES as u64);
            let block = &mut buffer[..(end - start) as usize];
            file.read_exact_at(block, start)?;
            for (offset, byte) in block.iter().enumerate().rev() {
                // The very last byte ends a line, whether or not it is a newline.
                if *byte == b'\n' || boundaries == 0 {
                    if boundaries == lines {
                        file.seek(SeekFrom::Start(start + offset as u64 + 1))?;
                        return Ok(Some((number, file)));
                    }
                    boundaries += 1;
                }
            }
            end = start;
        }
    }
    Ok(None)
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn read_all(reader: &mut LogReader) -> String {
        let chunks = std::iter::repeat_with(|| reader.read().unwrap()).take_while(|chunk| !chunk.is_empty());
        String::from_utf8(chunks.flatten().collect()).unwrap()
    }

    fn four_byte_segments(folder: &Path) -> LogWriter {
        LogWriter { max_segment_bytes: 4, ..LogWriter::create(folder).unwrap() }
    }

    #[test]
    fn tail_counts_lines_across_segments() {
        for (written, tail, expected) in [
            ("one\ntwo\nthree\n", None, "one\ntwo\nthree\n"),
            ("one\ntwo\nthree\n", Some(2), "two\nthree\n"),
            ("one\ntwo\nthree", Some(1), "three"),
            ("one\ntwo\n", Some(0), ""),
            ("one\ntwo\n", Some(u64::MAX), "one\ntwo\n"),
            ("a\n\n\n", Some(2), "\n\n"),
            ("", Some(1), ""),
            ("aaaabbbbccccddddee", None, "bbbbccccddddee"),
        ] {
            let folder = tempfile::tempdir().unwrap();
            four_byte_segments(folder.path()).append(written.as_bytes()).unwrap();
            assert_eq!(read_all(&mut LogReader::open(folder.path(), tail).unwrap()), expected, "{written:?} {tail:?}");
        }
    }

    #[test]
    fn a_follower_crosses_rotations_and_skips_what_is_gone() {
        let folder = tempfile::tempdir().unwrap();
        let mut reader = LogReader::open(folder.path(), None).unwrap();
        assert_eq!(read_all(&mut reader), "");
        let mut writer = four_byte_segments(folder.path());
        for (written, expected) in [("aa", "aa"), ("aabb", "aabb"), ("bbccccddddeeeeffffg", "bbddddeeeeffffg")] {
            writer.append(written.as_bytes()).unwrap();
            assert_eq!(read_all(&mut reader), expected);
        }
        assert_eq!(numbered(folder.path(), PREFIX).len() as u64, MAX_SEGMENTS);
    }
}
