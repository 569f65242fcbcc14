//! Lets a program run whose file asks for capabilities that its container lacks, such as a `ping` with `NET_RAW`.
//!
//! The kernel refuses to execute such a file. So the container gets a copy that asks only for what it may have, and
//! the program goes on without the rest, as `ping` does with an ICMP socket.
//!
//! Invariant: capabilities are only ever taken from a file, and only in the container's own root.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, XattrFlags, fgetxattr, fsetxattr, lgetxattr, lsetxattr, openat2};

const CAPABILITIES: &str = "security.capability";
/// On a layer's top folder, this lists its files that have capabilities, so that each layer is searched only once.
const LISTING: &str = "trusted.omega.files-with-capabilities";
/// The kernel's limit for an attribute.
const MAX_LISTING_BYTES: usize = 64 << 10;

/// The attribute is made of little-endian words: flags, then a permitted and an inheritable set for each 32 bits.
const MAX_ATTRIBUTE_BYTES: usize = 24;
const PERMITTED_OFFSETS: [usize; 2] = [4, 12];
const EFFECTIVE_FLAG: u8 = 1;

/// Restricts the files in `root` to the capabilities in the bit mask `allowed`. A file that cannot be changed is left
/// as it is.
pub fn restrict(root: &File, layers: &[PathBuf], allowed: u64) {
    for layer in layers {
        for path in listing(layer).split(|byte| *byte == 0).filter(|path| !path.is_empty()) {
            let _ = restrict_file(root, OsStr::from_bytes(path), allowed);
        }
    }
}

fn restrict_file(root: &File, path: &OsStr, allowed: u64) -> rustix::io::Result<()> {
    // A higher layer may have put a link or a FIFO in its place.
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    let file = openat2(root, path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty(), resolve)?;
    let mut attribute = [0; MAX_ATTRIBUTE_BYTES];
    let length = fgetxattr(&file, CAPABILITIES, &mut attribute)?;
    match restricted(&attribute[..length], allowed) {
        Some(attribute) => fsetxattr(&file, CAPABILITIES, &attribute, XattrFlags::empty()),
        None => Ok(()),
    }
}

/// Returns the attribute with only the allowed capabilities, or `None` if the file can be executed as it is.
fn restricted(attribute: &[u8], allowed: u64) -> Option<Vec<u8>> {
    let mut result = attribute.to_vec();
    for (offset, mask) in PERMITTED_OFFSETS.into_iter().zip(allowed.to_le_bytes().chunks(4)) {
        result.iter_mut().skip(offset).zip(mask).for_each(|(byte, mask)| *byte &= mask);
    }
    (attribute.first()? & EFFECTIVE_FLAG != 0 && result != attribute).then_some(result)
}

/// Returns the paths of the layer's files that have capabilities, with a zero byte after each.
fn listing(layer: &Path) -> Vec<u8> {
    let mut kept = vec![0; MAX_LISTING_BYTES];
    if let Ok(length) = lgetxattr(layer, LISTING, &mut kept[..]) {
        kept.truncate(length);
        return kept;
    }
    let found = search(layer);
    // If the listing cannot be stored, the next container searches again.
    let _ = lsetxattr(layer, LISTING, &found, XattrFlags::empty());
    found
}

fn search(layer: &Path) -> Vec<u8> {
    let mut found = Vec::new();
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(layer.join(&folder)).into_iter().flatten().flatten() {
            let Ok(kind) = entry.file_type() else { continue };
            let path = folder.join(entry.file_name());
            if kind.is_dir() {
                folders.push(path);
            } else if kind.is_file() && lgetxattr(entry.path(), CAPABILITIES, &mut [0u8; MAX_ATTRIBUTE_BYTES]).is_ok() {
                found.extend(path.as_os_str().as_bytes());
                found.push(0);
            }
        }
    }
    found
}

#[test]
fn only_a_file_that_could_not_be_executed_is_changed() {
    let attribute = |flag: u32, permitted: u64| {
        [0x0200_0000 | flag, permitted as u32, 7, (permitted >> 32) as u32, 7].map(u32::to_le_bytes).concat()
    };
    let (bind, raw, bpf) = (1 << 10, 1 << 13, 1 << 39);
    for (flag, permitted, allowed, expected) in [
        (1, raw, bind, Some(0)),
        (1, raw | bind | bpf, bind, Some(bind)),
        (1, raw | bpf, bpf, Some(bpf)),
        (1, raw, raw | bind, None),
        (0, raw, bind, None),
    ] {
        assert_eq!(restricted(&attribute(flag, permitted), allowed), expected.map(|kept| attribute(flag, kept)));
    }
}
