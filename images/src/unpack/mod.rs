//! Turns a layer's blob into a folder for overlayfs.

mod archive;
mod compression;
pub mod inherit;
mod tree;

use std::io::{self, BufReader, Read};
use std::path::Path;

use rustix::io::Errno;
pub use tree::is_opaque;

use crate::digest::{Digest, Hashed};
use crate::documents::Layer;
use crate::error::Failure;

const BUFFER_BYTES: usize = 128 << 10;

/// Unpacks a layer into an empty folder, which nothing else may write to. After an error the folder must be discarded.
pub fn layer(blob: impl Read, layer: &Layer, folder: &Path) -> Result<(), Failure> {
    let mut blob = BufReader::with_capacity(BUFFER_BYTES, Hashed::new(blob));
    let unpacked = match extract(&mut blob, folder) {
        Err(UnpackError { error, .. }) if is_the_nodes_fault(&error) => return Err(Failure::Disk(error)),
        unpacked => unpacked,
    };
    // Damage usually shows first as a bad archive. Only the digest tells it from a layer that was built badly.
    io::copy(&mut blob, &mut io::sink()).map_err(Failure::Disk)?;
    layer.blob.digest.check("a layer", &blob.into_inner().digest())?;
    let diff_id = unpacked.map_err(|UnpackError { entry, error }| {
        let place = entry.map(|entry| format!(", at \"{entry}\"")).unwrap_or_default();
        Failure::Unusable(format!("the layer {} cannot be unpacked: {error}{place}", layer.blob.digest))
    })?;
    layer.diff_id.check("the archive in a layer", &diff_id)
}

fn extract(blob: impl io::BufRead, folder: &Path) -> Result<Digest, UnpackError> {
    let mut archive = Hashed::new(compression::decompress(blob)?);
    let tree = tree::Tree::new(folder)?;
    archive::read(BufReader::with_capacity(BUFFER_BYTES, &mut archive), |entry| tree.add(entry))?;
    Ok(archive.digest())
}

struct UnpackError {
    entry: Option<String>,
    error: io::Error,
}

impl From<io::Error> for UnpackError {
    fn from(error: io::Error) -> UnpackError {
        UnpackError { entry: None, error }
    }
}

fn is_the_nodes_fault(error: &io::Error) -> bool {
    const THE_LAYERS: [Errno; 7] =
        [Errno::NAMETOOLONG, Errno::NOENT, Errno::NOTDIR, Errno::INVAL, Errno::MLINK, Errno::RANGE, Errno::TOOBIG];
    Errno::from_io_error(error).is_some_and(|errno| !THE_LAYERS.contains(&errno))
}

fn bad(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}
