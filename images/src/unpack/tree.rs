//! Writes a layer's entries into its folder.
//!
//! Invariant: every path given to the kernel is the root, then real folders, then one name that is not followed. Links
//! on the way are resolved here, as if the root were `/`. Nothing else writes to the tree, so what was checked holds.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, FileType, Metadata, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, Timespec, Timestamps, XattrFlags, lgetxattr, lsetxattr, mknodat, utimensat};
use rustix::io::Errno;

use super::archive::{Attributes, Entry, Kind};
use super::{BUFFER_BYTES, bad};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE_WHITEOUT: &[u8] = b".wh..wh..opq";
const OPAQUE_ATTRIBUTE: &str = "trusted.overlay.opaque";
const CAPABILITIES: &[u8] = b"security.capability";
/// The limit on symbolic links in one path, which is the same as Linux's.
const MAX_LINKS: usize = 40;
/// The depth is limited because removing a tree takes a stack frame and a descriptor for each level.
const MAX_DEPTH: usize = 256;

pub struct Tree<'a> {
    root: &'a Path,
}

impl<'a> Tree<'a> {
    pub fn new(root: &'a Path) -> io::Result<Tree<'a>> {
        fs::set_permissions(root, Permissions::from_mode(0o755))?;
        Ok(Tree { root })
    }

    pub fn add(&self, entry: Entry) -> io::Result<()> {
        let Entry { path, kind, attributes } = entry;
        let Some((folder, name)) = self.locate(path)? else {
            return match kind {
                Kind::Folder => set_attributes(self.root, &attributes),
                _ => Err(bad("the root is not a folder")),
            };
        };
        if name.as_bytes() == OPAQUE_WHITEOUT {
            return make_opaque(&folder);
        }
        keeping_mtime(&folder, || match name.as_bytes().strip_prefix(WHITEOUT) {
            Some(b"" | b"." | b"..") => Err(bad("a whiteout names no file")),
            Some(hidden) => white_out(&folder.join(OsStr::from_bytes(hidden))),
            None => self.make(&folder.join(name), kind, &attributes),
        })
    }

    fn make(&self, path: &Path, kind: Kind, attributes: &Attributes) -> io::Result<()> {
        match kind {
            // The runtime provides a container's devices. Besides, device 0:0 would pass for a whiteout.
            Kind::Device => return Ok(()),
            Kind::Folder => make_folder(path)?,
            Kind::File(content) => {
                clear(path)?;
                let mut file = BufWriter::with_capacity(BUFFER_BYTES, File::create_new(path)?);
                io::copy(content, &mut file)?;
                file.flush()?;
            }
            Kind::Pipe => {
                clear(path)?;
                mknodat(CWD, path, rustix::fs::FileType::Fifo, Mode::empty(), 0)?;
            }
            Kind::Symlink(target) => {
                clear(path)?;
                symlink(OsStr::from_bytes(target), path)?;
                // No mode is set, because setting one would follow the link.
                lchown(path, Some(attributes.uid), Some(attributes.gid))?;
                return set_mtime(path, attributes.mtime_seconds, 0);
            }
            Kind::HardLink(target) => return self.link(path, target),
        }
        set_attributes(path, attributes)
    }

    fn link(&self, path: &Path, target: &[u8]) -> io::Result<()> {
        let target = self.locate(target)?.map_or(self.root.to_owned(), |(folder, name)| folder.join(name));
        if type_of(&target)?.is_none_or(|found| found.is_dir() || found.is_char_device()) {
            return Err(bad("a hard link names no file in its own layer"));
        }
        if target == path {
            return Ok(());
        }
        clear(path)?;
        // If the target is a symbolic link, this links to the link itself.
        fs::hard_link(target, path)
    }

    /// Returns the real folder that a path lies in, creating it if need be, and the path's last name. Returns `None`
    /// for the root.
    fn locate<'p>(&self, path: &'p [u8]) -> io::Result<Option<(PathBuf, &'p OsStr)>> {
        if names(path).any(|name| name == "..") {
            return Err(bad("a path has \"..\" in it"));
        }
        let mut backwards = names(path).rev();
        let Some(last) = backwards.next() else { return Ok(None) };
        let mut ahead: Vec<OsString> = backwards.map(OsStr::to_owned).collect();
        let (mut folder, mut depth, mut links) = (self.root.to_owned(), 0, 0);
        while let Some(name) = ahead.pop() {
            if name == ".." {
                if depth > 0 {
                    folder.pop();
                    depth -= 1;
                }
                continue;
            }
            let next = folder.join(name);
            match type_of(&next)? {
                Some(found) if found.is_symlink() => {
                    links += 1;
                    if links > MAX_LINKS {
                        return Err(bad(format!("a path leads through more than {MAX_LINKS} links")));
                    }
                    let target = fs::read_link(&next)?;
                    if target.is_absolute() {
                        (folder, depth) = (self.root.to_owned(), 0);
                    }
                    ahead.extend(names(target.as_os_str().as_bytes()).rev().map(OsStr::to_owned));
                    continue;
                }
                Some(found) if found.is_dir() => {}
                Some(found) if !found.is_char_device() => return Err(bad("a path leads through a file")),
                _ => keeping_mtime(&folder, || make_folder(&next))?,
            }
            (folder, depth) = (next, depth + 1);
            if depth > MAX_DEPTH {
                return Err(bad(format!("a path is more than {MAX_DEPTH} folders deep")));
            }
        }
        Ok(Some((folder, last)))
    }
}

fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &OsStr> {
    path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b".")).map(OsStr::from_bytes)
}

pub fn type_of(path: &Path) -> io::Result<Option<FileType>> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        found => Ok(Some(found?.file_type())),
    }
}

/// Removes whatever is at `path`, because a later entry replaces an earlier one of the same name.
fn clear(path: &Path) -> io::Result<()> {
    match type_of(path)? {
        Some(found) if found.is_dir() => fs::remove_dir_all(path),
        Some(_) => fs::remove_file(path),
        None => Ok(()),
    }
}

fn make_folder(path: &Path) -> io::Result<()> {
    let before = type_of(path)?;
    if before.is_some_and(|found| found.is_dir()) {
        return Ok(());
    }
    clear(path)?;
    fs::create_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))?;
    // The entry that was here, usually a whiteout, hid the lower layers' folder, so the new folder must hide it too.
    if before.is_some() { make_opaque(path) } else { Ok(()) }
}

/// Hides what the lower layers have at `path`, and nothing of this one.
fn white_out(path: &Path) -> io::Result<()> {
    match type_of(path)? {
        None => Ok(mknodat(CWD, path, rustix::fs::FileType::CharacterDevice, Mode::empty(), 0)?),
        Some(found) if found.is_dir() => make_opaque(path),
        Some(_) => Ok(()),
    }
}

fn make_opaque(folder: &Path) -> io::Result<()> {
    Ok(lsetxattr(folder, OPAQUE_ATTRIBUTE, b"y", XattrFlags::empty())?)
}

pub fn is_opaque(folder: &Path) -> bool {
    lgetxattr(folder, OPAQUE_ATTRIBUTE, &mut [0u8; 1]).is_ok()
}

/// Whether a folder was made only because of a path through it. An entry's time is in whole seconds, while such a
/// folder keeps the exact time at which it was made.
pub fn is_implied(folder: &Metadata) -> bool {
    folder.mtime_nsec() != 0
}

/// Sets the attributes of anything but a symbolic link. The owner comes first, since changing it clears set-user-ID
/// bits and capabilities.
pub fn set_attributes(path: &Path, attributes: &Attributes) -> io::Result<()> {
    lchown(path, Some(attributes.uid), Some(attributes.gid))?;
    fs::set_permissions(path, Permissions::from_mode(attributes.mode))?;
    for &(name, value) in attributes.extended.iter().filter(|(name, _)| is_kept(name)) {
        match lsetxattr(path, name, value, XattrFlags::empty()) {
            // Some file systems and kinds of file cannot store these attributes, and only capabilities are essential.
            Err(Errno::OPNOTSUPP | Errno::PERM) if name != CAPABILITIES => {}
            set => set?,
        }
    }
    set_mtime(path, attributes.mtime_seconds, 0)
}

/// Whether an extended attribute is kept. The others would influence overlayfs or the node's security modules.
pub fn is_kept(name: &[u8]) -> bool {
    let is_users = name.starts_with(b"user.") && !name.starts_with(b"user.overlay.");
    is_users || name == CAPABILITIES || name == b"system.posix_acl_access"
}

fn keeping_mtime(folder: &Path, change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let before = fs::symlink_metadata(folder)?;
    change()?;
    set_mtime(folder, before.mtime(), before.mtime_nsec())
}

fn set_mtime(path: &Path, seconds: i64, nanoseconds: i64) -> io::Result<()> {
    let time = Timespec { tv_sec: seconds, tv_nsec: nanoseconds };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
