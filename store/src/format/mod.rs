//! The bytes on disk. This is the only module that knows of bincode.
//!
//! Invariant: bytes that a release wrote decode in every later one. bincode has no field names, so the types in
//! [`stored`] never change; they only gain enum variants at the end.

mod pack;
pub mod peer;
pub mod stored;
#[cfg(test)]
mod tests;
mod unpack;

use std::io;

use bincode::config::{self, Configuration, Limit, LittleEndian, Varint};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use pack::{Packer, pack_changes, pack_entry, pack_log_id, pack_membership, pack_record, pack_session, pack_vote};
pub use unpack::{
    Interned, Unpacker, unpack_changes, unpack_entry, unpack_log_id, unpack_membership, unpack_record, unpack_session,
    unpack_vote,
};

/// Of the data folder, and the first byte of every value in it.
pub const FORMAT_VERSION: u32 = 1;

/// Without a limit, a damaged length would abort the process. RocksDB takes no value larger than this.
const MAX_DECODED_BYTES: usize = u32::MAX as usize;
const CONFIG: Configuration<LittleEndian, Varint, Limit<MAX_DECODED_BYTES>> = config::standard().with_limit();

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

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let Some((&version, bytes)) = bytes.split_first() else { return Err(corrupt("is empty")) };
    if !(1..=FORMAT_VERSION).contains(&version.into()) {
        return Err(corrupt(format!("has the unknown format {version}")));
    }
    match bincode::serde::decode_from_slice(bytes, CONFIG) {
        Ok((value, length)) if length == bytes.len() => Ok(value),
        Ok(_) => Err(corrupt("has bytes left over")),
        Err(error) => Err(corrupt(format!("does not decode: {error}"))),
    }
}

pub fn corrupt(problem: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("a stored value {problem}"))
}
