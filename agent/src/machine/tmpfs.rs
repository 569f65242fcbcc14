//! A tmpfs for each volume in memory, so that a pod which fills one takes no space from another.

use std::ffi::CString;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

use crate::files::{at, remove_tree};

/// Mounts a tmpfs at `path`, unless one is there. The folders above it are made for the agent alone.
pub fn ensure(path: &Path, bytes: u64, mode: u32) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(at(path))?;
    if fs::metadata(path)?.dev() != fs::metadata(path.join(".."))?.dev() {
        return Ok(());
    }
    // To the kernel, a size of 0 means no limit.
    let options = CString::new(format!("size={},mode={mode:o}", bytes.max(1)))?;
    mount("tmpfs", path, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, options.as_c_str())
        .map_err(|error| io::Error::other(format!("cannot mount a tmpfs at {}: {error}", path.display())))
}

/// Removes `folder` with each tmpfs in it. That also removes the copies of those mounts that supervisors have.
pub fn remove_all(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        // This fails for what is not a mount.
        _ = unmount(entry.path(), UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
    }
    remove_tree(folder)
}
