//! The bytes on disk. This is the only module that knows of bincode.
//!
//! Invariant: bytes that a release wrote decode in every later one. bincode has no field names, so the types in
//! [`stored`] never change; they only gain enum variants at the end.
//!
//! Invariant: while version 1 of the rules is in force, a member writes and sends only what format 1 has, since a
//! member of the previous release may have to read it.

#[cfg(test)]
mod coverage;
#[cfg(test)]
mod folders;
mod pack;
pub mod peer;
pub mod stored;
#[cfg(test)]
mod tests;
mod unpack;

use std::io;

use bincode::config::{self, Configuration, Limit, LittleEndian, Varint};
use bincode::de::read::{Reader, SliceReader};
use bincode::de::{BorrowDecode, Decoder, DecoderImpl};
use bincode::error::DecodeError;
use bincode::serde::BorrowCompat;
use omega_cell::CellState;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use pack::{Packer, pack_changes, pack_entry, pack_log_id, pack_membership, pack_record, pack_session, pack_vote};
pub use unpack::{
    Interned, Unpacker, unpack_changes, unpack_entry, unpack_log_id, unpack_membership, unpack_record, unpack_session,
    unpack_vote,
};

/// The newest format of the data folder and of archives.
pub const FORMAT_VERSION: u32 = 2;

/// The first byte of a value. It does not rise with the format, so that members of two releases understand each other.
const PLAIN: u8 = 1;
/// The first byte of a row that is followed by an extension. A row is no enum, so it cannot gain a variant.
const EXTENDED: u8 = 2;

/// Returns the oldest format that can hold all that a member with this state writes.
pub fn format_for(cell: &CellState) -> u32 {
    if cell.rules_version() == 1 && cell.counters().last_modified.0 == 0 { 1 } else { FORMAT_VERSION }
}

/// Returns the format of a state, given its progress row.
pub fn format_of_progress(row: &[u8]) -> u32 {
    if row.first() == Some(&EXTENDED) { FORMAT_VERSION } else { 1 }
}

/// bincode's size limit is a constant. To make it follow the input's length, each decoding first uses up the part of
/// this limit that the input is too short to need.
const ALLOWANCE: usize = usize::MAX / 2;
/// bincode counts a number at its full width, and the widest can be written in one byte.
const COUNTED_PER_BYTE: usize = size_of::<u64>();
const CONFIG: Configuration<LittleEndian, Varint, Limit<ALLOWANCE>> = config::standard().with_limit();

/// Appends `value` to `bytes`.
pub fn encode_into(bytes: &mut Vec<u8>, value: &impl Serialize) {
    encode_extended_into(bytes, value, None::<&()>);
}

/// Appends a row to `bytes`, followed by its format 2 extension if it has one.
pub fn encode_extended_into(bytes: &mut Vec<u8>, row: &impl Serialize, extension: Option<&impl Serialize>) {
    bytes.push(if extension.is_some() { EXTENDED } else { PLAIN });
    let written = match extension {
        Some(extension) => bincode::serde::encode_into_std_write((row, extension), bytes, CONFIG),
        None => bincode::serde::encode_into_std_write(row, bytes, CONFIG),
    };
    written.expect("stored types always encode");
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(&mut bytes, value);
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    match bytes.split_first() {
        None => Err(corrupt("is empty")),
        Some((&PLAIN, bytes)) => decode_contents(bytes),
        Some((version, _)) => Err(corrupt(format!("has the unknown format {version}"))),
    }
}

/// Reads a row, and its extension if it has one.
pub fn decode_extended<T: DeserializeOwned, E: DeserializeOwned>(bytes: &[u8]) -> io::Result<(T, Option<E>)> {
    match bytes.split_first() {
        Some((&EXTENDED, bytes)) => decode_contents(bytes).map(|(row, extension)| (row, Some(extension))),
        _ => decode(bytes).map(|row| (row, None)),
    }
}

/// Decodes a value without its first byte. A damaged length field is an error, and allocates nothing.
fn decode_contents<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let mut decoder = DecoderImpl::new(SliceReader::new(bytes), CONFIG, ());
    let unaccounted = ALLOWANCE.saturating_sub(bytes.len().saturating_mul(COUNTED_PER_BYTE));
    match decoder.claim_bytes_read(unaccounted).and_then(|()| BorrowCompat::borrow_decode(&mut decoder)) {
        Ok(_) if decoder.reader().peek_read(1).is_some() => Err(corrupt("has bytes left over")),
        Ok(BorrowCompat(value)) => Ok(value),
        Err(DecodeError::LimitExceeded) => Err(corrupt("does not decode: it is shorter than it says")),
        Err(error) => Err(corrupt(format!("does not decode: {error}"))),
    }
}

pub fn corrupt(problem: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("a stored value {problem}"))
}
