//! SHA-256 digests, which name everything in an image.

use std::fmt;
use std::io::{self, Read};

use sha2::{Digest as _, Sha256};

use crate::error::Failure;

/// A digest, which is `sha256:` and 64 hex digits, and so is safe in a path and in a URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Digest(String);

const PREFIX: &str = "sha256:";

impl Digest {
    pub fn of(bytes: &[u8]) -> Digest {
        Digest::finish(Sha256::new_with_prefix(bytes))
    }

    fn finish(hasher: Sha256) -> Digest {
        Digest(format!("{PREFIX}{:x}", hasher.finalize()))
    }

    pub fn parse(text: &str) -> Option<Digest> {
        Digest::from_hex(text.strip_prefix(PREFIX)?)
    }

    pub fn from_hex(hex: &str) -> Option<Digest> {
        let valid = hex.len() == 64 && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        valid.then(|| Digest(format!("{PREFIX}{hex}")))
    }

    pub fn hex(&self) -> &str {
        &self.0[PREFIX.len()..]
    }

    pub fn check(&self, what: &str, found: &Digest) -> Result<(), Failure> {
        if self == found {
            return Ok(());
        }
        Err(Failure::Corrupt(format!("{what} is corrupt: its digest is {found}, not {self}")))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Hashes what is read through it.
pub struct Hashed<R> {
    inner: R,
    hasher: Sha256,
}

impl<R> Hashed<R> {
    pub fn new(inner: R) -> Hashed<R> {
        Hashed { inner, hasher: Sha256::new() }
    }

    pub fn digest(self) -> Digest {
        Digest::finish(self.hasher)
    }
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}
