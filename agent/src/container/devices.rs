//! The node's devices, as runc wants them described.

use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// These devices of the node are never passed on, since a container has its own.
const PRIVATE: [&str; 5] = ["/dev/console", "/dev/mqueue", "/dev/ptmx", "/dev/pts", "/dev/shm"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DeviceKind {
    #[serde(rename = "c", alias = "u")]
    Character,
    #[serde(rename = "b")]
    Block,
}

pub struct Device {
    pub kind: DeviceKind,
    pub major: u32,
    pub minor: u32,
    pub mode: u32,
}

impl Device {
    /// Returns `None` for a file that is not a device node.
    pub fn of(file: &Metadata) -> Option<Device> {
        let kind = match file.file_type() {
            kind if kind.is_char_device() => DeviceKind::Character,
            kind if kind.is_block_device() => DeviceKind::Block,
            _ => return None,
        };
        let (major, minor) = (rustix::fs::major(file.rdev()), rustix::fs::minor(file.rdev()));
        Some(Device { kind, major, minor, mode: file.mode() & 0o777 })
    }
}

/// Returns the OCI entries for the device at `path`, or for all devices below it. Links are not followed.
pub fn at(path: &Path) -> Vec<Value> {
    let found = fs::symlink_metadata(path).ok().filter(|_| !PRIVATE.iter().any(|private| path == Path::new(private)));
    let Some(found) = found else { return Vec::new() };
    if found.is_dir() {
        return fs::read_dir(path).into_iter().flatten().flatten().flat_map(|it| at(&it.path())).collect();
    }
    let Some(device) = Device::of(&found) else { return Vec::new() };
    vec![json!({
        "path": path.to_string_lossy(),
        "type": device.kind,
        "major": device.major,
        "minor": device.minor,
        "fileMode": device.mode,
        "uid": found.uid(),
        "gid": found.gid(),
    })]
}
