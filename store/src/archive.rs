//! Writes and reads a store's rows as one checksummed stream of bytes. Snapshots and backups both use this format.
//!
//! Invariant: memory use does not depend on the archive's size, and a damaged length field never allocates more than
//! the input holds.

use std::io::{self, ErrorKind, Read, Result, Write};

use crate::format::FORMAT_VERSION;

const MAGIC: &[u8; 14] = b"omega-archive\n";
const END: u8 = 0;

/// The kind of an item in an archive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    /// A small file of the data folder, keyed by its name. Only backups contain files.
    File = 1,
    Row = 2,
    Journal = 3,
}

pub fn damaged(problem: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, problem.into())
}

pub struct ArchiveWriter<W> {
    output: W,
    hasher: blake3::Hasher,
}

impl<W: Write> ArchiveWriter<W> {
    /// Writes the header. `format` is the data format that a reader must know.
    pub fn new(output: W, format: u32) -> Result<ArchiveWriter<W>> {
        let mut writer = ArchiveWriter { output, hasher: blake3::Hasher::new() };
        writer.write(&[MAGIC, &format.to_be_bytes()]).map(|()| writer)
    }

    fn write(&mut self, parts: &[&[u8]]) -> Result<()> {
        parts.iter().try_for_each(|part| {
            self.hasher.update(part);
            self.output.write_all(part)
        })
    }

    pub fn add(&mut self, section: Section, key: &[u8], value: &[u8]) -> Result<()> {
        let length = |bytes: &[u8]| u32::try_from(bytes.len()).map(u32::to_be_bytes).map_err(io::Error::other);
        self.write(&[&[section as u8], &length(key)?, &length(value)?, key, value])
    }

    /// Ends the archive and returns its checksum, which is equal for equal contents.
    pub fn finish(mut self) -> Result<blake3::Hash> {
        self.write(&[&[END]])?;
        self.output.write_all(self.hasher.finalize().as_bytes())?;
        self.output.flush().map(|()| self.hasher.finalize())
    }
}

struct Reader<R> {
    input: R,
    hasher: blake3::Hasher,
}

impl<R: Read> Reader<R> {
    fn read_into(&mut self, bytes: &mut Vec<u8>, length: usize) -> Result<()> {
        bytes.clear();
        if (&mut self.input).take(length as u64).read_to_end(bytes)? < length {
            return Err(damaged("it is cut short"));
        }
        self.hasher.update(bytes);
        Ok(())
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = Vec::with_capacity(N);
        self.read_into(&mut bytes, N).map(|()| bytes.try_into().expect("that many were read"))
    }
}

/// Calls `visit` with each item. The checksum is verified only at the end, so [`check`] an archive first.
pub fn read(input: impl Read, mut visit: impl FnMut(Section, &[u8], &[u8]) -> Result<()>) -> Result<()> {
    let mut reader = Reader { input, hasher: blake3::Hasher::new() };
    if reader.array().ok().as_ref() != Some(MAGIC) {
        return Err(damaged("it is not an Omega backup"));
    }
    let version = u32::from_be_bytes(reader.array()?);
    if version > FORMAT_VERSION {
        return Err(damaged(format!("it has data format {version}, and this release reads up to {FORMAT_VERSION}")));
    }
    let (mut key, mut value) = (Vec::new(), Vec::new());
    loop {
        let [tag] = reader.array()?;
        if tag == END {
            break;
        }
        let section = [Section::File, Section::Row, Section::Journal].into_iter().find(|it| *it as u8 == tag);
        let section = section.ok_or_else(|| damaged("it has been altered"))?;
        let [key_length, value_length] = [reader.array()?, reader.array()?].map(|it| u32::from_be_bytes(it) as usize);
        reader.read_into(&mut key, key_length)?;
        reader.read_into(&mut value, value_length)?;
        visit(section, &key, &value)?;
    }
    let expected = reader.hasher.finalize();
    if expected != reader.array::<32>()? || reader.input.read(&mut [0])? > 0 {
        return Err(damaged("its checksum is wrong, so it has been altered"));
    }
    Ok(())
}

/// Checks that the archive is complete and unaltered.
pub fn check(input: impl Read) -> Result<()> {
    read(input, |_, _, _| Ok(()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut writer = ArchiveWriter::new(&mut bytes, 1).unwrap();
        writer.add(Section::Row, b"k", b"value").and(writer.add(Section::Journal, b"", b"")).unwrap();
        writer.finish().unwrap();
        bytes
    }

    #[test]
    fn the_layout_is_fixed_and_reads_back() {
        let (bytes, mut items) = (sample(), Vec::new());
        let expected = b"omega-archive\n\0\0\0\x01\x02\0\0\0\x01\0\0\0\x05kvalue\x03\0\0\0\0\0\0\0\0\0";
        assert_eq!(bytes, [expected, &blake3::hash(expected).as_bytes()[..]].concat());
        read(&bytes[..], |section, key, value| {
            items.push((section, key.to_vec(), value.to_vec()));
            Ok(())
        })
        .unwrap();
        assert_eq!(items, [(Section::Row, b"k".into(), b"value".into()), (Section::Journal, vec![], vec![])]);
    }

    #[test]
    fn every_cut_addition_and_changed_bit_is_found() {
        let bytes = sample();
        assert!((0..bytes.len()).all(|length| check(&bytes[..length]).is_err()));
        assert!(check(&[&bytes[..], &[0]].concat()[..]).is_err());
        for bit in 0..bytes.len() * 8 {
            let mut altered = bytes.clone();
            altered[bit / 8] ^= 1 << (bit % 8);
            assert!(check(&altered[..]).is_err(), "bit {bit}");
        }
    }
}
