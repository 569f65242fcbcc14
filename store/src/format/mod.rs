//! The bytes on disk. This is the only module that knows of bincode.
//!
//! Invariant: bytes that a release wrote decode in every later one. bincode has no field names, so the types in
//! [`stored`] never change; they only gain enum variants at the end.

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
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use pack::{Packer, pack_changes, pack_entry, pack_log_id, pack_membership, pack_record, pack_session, pack_vote};
pub use unpack::{
    Interned, Unpacker, unpack_changes, unpack_entry, unpack_log_id, unpack_membership, unpack_record, unpack_session,
    unpack_vote,
};

/// Of the data folder, and the first byte of every value in it.
pub const FORMAT_VERSION: u32 = 1;

/// bincode's limit is a constant, so each decoding first uses up all of it that its input cannot account for.
const ALLOWANCE: usize = usize::MAX / 2;
/// bincode counts a number at its full width, and the widest can be written in one byte.
const COUNTED_PER_BYTE: usize = size_of::<u64>();
const CONFIG: Configuration<LittleEndian, Varint, Limit<ALLOWANCE>> = config::standard().with_limit();

/// Appends `value` to `bytes`.
pub fn encode_into(bytes: &mut Vec<u8>, value: &impl Serialize) {
    bytes.push(FORMAT_VERSION as u8);
    bincode::serde::encode_into_std_write(value, bytes, CONFIG).expect("stored types always encode");
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(&mut bytes, value);
    bytes
}

/// A damaged length is an error before it is allocated.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let Some((&version, bytes)) = bytes.split_first() else { return Err(corrupt("is empty")) };
    if !(1..=FORMAT_VERSION).contains(&version.into()) {
        return Err(corrupt(format!("has the unknown format {version}")));
    }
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
