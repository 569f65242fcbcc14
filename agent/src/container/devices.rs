//! The node's devices, as runc wants them described.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use serde_json::{Value, json};

/// The container has its own of these.
const PRIVATE: [&str; 5] = ["/dev/console", "/dev/mqueue", "/dev/ptmx", "/dev/pts", "/dev/shm"];

/// The device at `path`, or all below it. Links are not followed.
pub fn at(path: &Path) -> Vec<Value> {
    let found = fs::symlink_metadata(path).ok().filter(|_| !PRIVATE.iter().any(|private| path == Path::new(private)));
    let Some(found) = found else { return Vec::new() };
    let kind = match found.file_type() {
        kind if kind.is_dir() => {
            return fs::read_dir(path).into_iter().flatten().flatten().flat_map(|it| at(&it.path())).collect();
        }
        kind if kind.is_char_device() => "c",
        kind if kind.is_block_device() => "b",
        _ => return Vec::new(),
    };
    vec![json!({
        "path": path.to_string_lossy(),
        "type": kind,
        "major": rustix::fs::major(found.rdev()),
        "minor": rustix::fs::minor(found.rdev()),
        "fileMode": found.mode() & 0o777,
        "uid": found.uid(),
        "gid": found.gid(),
    })]
}
