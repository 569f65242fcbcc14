//! Reads the entries of a tar archive within bounds.

use std::cell::RefCell;
use std::io::{self, Read};

use tar::{Archive, EntryType, Header};

use super::{UnpackError, bad};
use crate::documents::MAX_LAYER_BYTES;

const BLOCK_BYTES: usize = 512;
/// The size limit of one entry's names and attributes, which are held in memory.
const MAX_HEADER_BYTES: usize = 1 << 20;
const MAX_ENTRIES: usize = 4_000_000;

pub struct Entry<'a> {
    pub path: &'a [u8],
    pub kind: Kind<'a>,
    pub attributes: Attributes<'a>,
}

pub enum Kind<'a> {
    File(&'a mut dyn Read),
    Folder,
    Symlink(&'a [u8]),
    HardLink(&'a [u8]),
    Pipe,
    Device,
}

pub struct Attributes<'a> {
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
    pub mtime_seconds: i64,
    pub extended: Vec<Record<'a>>,
}

/// A name and its value.
type Record<'a> = (&'a [u8], &'a [u8]);

/// Calls `each` with every entry. It reads `source` to its end, even past the end of the archive.
pub fn read(source: impl Read, mut each: impl FnMut(Entry) -> io::Result<()>) -> Result<(), UnpackError> {
    let headers = RefCell::new(None);
    let mut archive = Archive::new(HeaderRecorder { source, position: 0, headers: &headers });
    let mut entries = archive.entries()?;
    let mut content_bytes = 0u64;
    for count in 0.. {
        headers.replace(Some(Vec::new()));
        let next = entries.next();
        let raw = headers.take().unwrap_or_default();
        let Some(mut entry) = next.transpose()? else { break };
        // A sparse file is larger than what is read of it.
        content_bytes = content_bytes.saturating_add(entry.size());
        if count == MAX_ENTRIES || content_bytes > MAX_LAYER_BYTES {
            return Err(too_large().into());
        }
        let path = entry.path_bytes().into_owned();
        visit(&mut entry, &path, &raw, &mut each)
            .map_err(|error| UnpackError { entry: Some(String::from_utf8_lossy(&path).into()), error })?;
    }
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    Ok(())
}

fn visit(
    entry: &mut tar::Entry<impl Read>,
    path: &[u8],
    raw: &[u8],
    each: &mut impl FnMut(Entry) -> io::Result<()>,
) -> io::Result<()> {
    let records = pax_records(raw).ok_or_else(|| bad("an extended header is malformed"))?;
    if records.iter().any(|(name, _)| name.starts_with(b"GNU.sparse.")) {
        return Err(bad("sparse files in the PAX format are not supported"));
    }
    let header = entry.header().clone();
    let id = |field: &[u8], value| u32::try_from(or_zero(field, value)?).map_err(|_| bad("an owner is out of range"));
    let fields = header.as_old();
    let attributes = Attributes {
        uid: id(&fields.uid, header.uid())?,
        gid: id(&fields.gid, header.gid())?,
        mode: or_zero(&fields.mode, header.mode())? & 0o7777,
        mtime_seconds: or_zero(&fields.mtime, header.mtime())?.cast_signed(),
        extended: records.iter().filter_map(|(name, it)| Some((name.strip_prefix(b"SCHILY.xattr.")?, *it))).collect(),
    };
    let target = entry.link_name_bytes().unwrap_or_default().into_owned();
    let size = entry.size();
    let mut content = entry.take(size);
    let kind = match header.entry_type() {
        EntryType::Directory => Some(Kind::Folder),
        EntryType::Regular if path.ends_with(b"/") => Some(Kind::Folder),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => Some(Kind::File(&mut content)),
        EntryType::Symlink => Some(Kind::Symlink(&target)),
        EntryType::Link => Some(Kind::HardLink(&target)),
        EntryType::Fifo => Some(Kind::Pipe),
        EntryType::Char | EntryType::Block => Some(Kind::Device),
        EntryType::XGlobalHeader => None,
        other => return Err(bad(format!("an entry has the unknown type {}", other.as_byte()))),
    };
    if let Some(kind) = kind {
        each(Entry { path, kind, attributes })?;
    }
    // What is left unread would count as the next entry's headers.
    io::copy(&mut content, &mut io::sink())?;
    if content.limit() > 0 { Err(bad("the archive ends inside a file")) } else { Ok(()) }
}

fn or_zero<T: Default>(field: &[u8], parsed: io::Result<T>) -> io::Result<T> {
    if field.iter().all(|byte| matches!(byte, 0 | b' ')) { Ok(T::default()) } else { parsed }
}

fn too_large() -> io::Error {
    bad(format!("it has more than {MAX_ENTRIES} entries or {} GiB", MAX_LAYER_BYTES >> 30))
}

/// Returns the PAX records among an entry's raw headers. The `tar` crate splits them at every newline, which loses a
/// file capability that has that byte in it.
fn pax_records(raw: &[u8]) -> Option<Vec<Record<'_>>> {
    // The raw headers start with the padding of the previous entry.
    let mut blocks = &raw[raw.len() % BLOCK_BYTES..];
    let mut text = loop {
        let (header, rest) = blocks.split_at_checked(BLOCK_BYTES)?;
        let header = Header::from_byte_slice(header);
        let size = || usize::try_from(header.entry_size().ok()?).ok();
        match header.entry_type() {
            EntryType::XHeader => break rest.get(..size()?)?,
            EntryType::GNULongName | EntryType::GNULongLink => {
                blocks = rest.get(size()?.checked_next_multiple_of(BLOCK_BYTES)?..)?;
            }
            _ => return Some(Vec::new()),
        }
    };
    let mut records = Vec::new();
    while !text.is_empty() {
        let space = text.iter().position(|&byte| byte == b' ')?;
        let (record, rest) = text.split_at_checked(str::from_utf8(&text[..space]).ok()?.parse().ok()?)?;
        let record = record.get(space + 1..)?.strip_suffix(b"\n")?;
        let equals = record.iter().position(|&byte| byte == b'=')?;
        records.push((&record[..equals], &record[equals + 1..]));
        text = rest;
    }
    Some(records)
}

/// A reader under the `tar` crate that records and limits headers, which the crate would read into memory at any size.
struct HeaderRecorder<'a, R> {
    source: R,
    position: u64,
    /// The bytes read so far while the crate looks for the next entry, and `None` at other times.
    headers: &'a RefCell<Option<Vec<u8>>>,
}

impl<R: Read> Read for HeaderRecorder<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = self.source.read(buffer)?;
        if let Some(headers) = &mut *self.headers.borrow_mut() {
            if count == 0 {
                // Some builders do not pad the last file.
                let padding = self.position.next_multiple_of(BLOCK_BYTES as u64) - self.position;
                count = buffer.len().min(padding as usize);
                buffer[..count].fill(0);
            }
            if headers.len() + count > MAX_HEADER_BYTES {
                return Err(bad(format!("an entry's headers have more than {MAX_HEADER_BYTES} bytes")));
            }
            headers.extend_from_slice(&buffer[..count]);
        }
        self.position += count as u64;
        if self.position > MAX_LAYER_BYTES { Err(too_large()) } else { Ok(count) }
    }
}
