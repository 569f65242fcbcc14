//! The supervisor's own mounts: a container's root, and parts of volumes.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fchmod, fstat, mkdirat, openat2};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_bind_recursive, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::{Mount, Plan};
use crate::files::at;

pub const ROOT: &str = "root";
pub const UPPER: &str = "upper";
pub const WORK: &str = "work";

/// Returns a path that names a folder by its descriptor. A mount's options must fit in one page, and have no quoting
/// that can be trusted.
fn named(descriptor: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}

#[allow(unsafe_code)]
fn leave_the_agents_mounts() -> io::Result<()> {
    // SAFETY: only unsharing the table of descriptors could break anything, and this does not.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

/// Mounts the image's layers as an overlay, and returns the container's root folder.
pub fn mount_root(folder: &Path, layers: &[PathBuf]) -> io::Result<File> {
    leave_the_agents_mounts()?;
    let [root, upper, work] = [ROOT, UPPER, WORK].map(|name| folder.join(name));
    for made in [&root, &upper, &work] {
        fs::create_dir(made)
            .and_then(|()| fs::set_permissions(made, Permissions::from_mode(0o755)))
            .map_err(at(made))?;
    }
    let open = |path: &PathBuf| File::open(path).map_err(at(path));
    let (lower, upper, work) = (layers.iter().map(open).collect::<io::Result<Vec<_>>>()?, open(&upper)?, open(&work)?);
    let lower_names = Vec::from_iter(lower.iter().map(named)).join(":");
    let options = format!("lowerdir={lower_names},upperdir={},workdir={},index=off", named(&upper), named(&work));
    let attempt = |options: String| -> io::Result<()> {
        Ok(mount("overlay", &root, "overlay", MountFlags::NODEV, CString::new(options)?.as_c_str())?)
    };
    // With `volatile`, unmounting skips the sync of data that is thrown away, which would wait for the whole file
    // system.
    attempt(format!("{options},volatile")).or_else(|_| attempt(options)).map_err(|error| {
        let remedy = "the agent's data folder must be on a file system that overlayfs can write to, such as ext4";
        io::Error::other(format!("cannot mount the image: {error}; {remedy}"))
    })?;
    open(&root)
}

/// Covers `files` for this supervisor and its runc.
///
/// runc turns on every controller in every cgroup above a container's, for good. In one that holds processes, such as
/// a shell's, that makes the whole subtree threaded, and no process can join it any more.
pub fn hide(files: &[PathBuf]) -> io::Result<()> {
    files.iter().try_for_each(|file| mount_bind("/dev/null", file).map_err(|error| at(file)(error.into())))
}

/// Returns the container's mounts, with sources that no pod can redirect before runc mounts them.
pub fn pin(folder: &Path, plan: &Plan, root: &File) -> io::Result<Vec<Mount>> {
    let mut mounts = Vec::new();
    let hostname = format!("{}\n", plan.hostname);
    for (name, text) in [("hosts", &plan.hosts), ("hostname", &hostname), ("resolv.conf", &plan.resolver)] {
        let (source, destination) = (folder.join(name), Path::new("/etc").join(name));
        fs::write(&source, text).and_then(|()| fs::set_permissions(&source, Permissions::from_mode(0o644)))?;
        let is_read_only = plan.security.has_read_only_root;
        let is_replaced = plan.mounts.iter().any(|mount| mount.destination == destination);
        mounts.extend((!is_replaced).then_some(Mount::whole(source, destination, is_read_only)));
    }
    for (index, mut mount) in plan.mounts.iter().cloned().enumerate() {
        if !mount.sub_path.as_os_str().is_empty() {
            let pinned = folder.join(format!("part-{index}"));
            let bound = File::open(&mount.source)
                .and_then(|it| bind_part(&it, &mount.sub_path, ResolveFlags::BENEATH, &pinned));
            bound.map_err(|error| match Errno::from_io_error(&error) {
                Some(Errno::XDEV) => io::Error::other(format!("subPath {:?} leads out of its volume", mount.sub_path)),
                _ => io::Error::other(format!("cannot mount subPath {:?}: {error}", mount.sub_path)),
            })?;
            mount.source = pinned;
        }
        mounts.push(mount);
    }
    // runc makes only the root's own mount read-only, so a part of it that is mounted again stays writable.
    for (index, volume) in plan.image_volumes.iter().enumerate() {
        let source = folder.join(format!("image-volume-{index}"));
        bind_part(root, volume.strip_prefix("/").unwrap_or(volume), ResolveFlags::IN_ROOT, &source)
            .map_err(|error| io::Error::other(format!("cannot mount the image's volume {volume:?}: {error}")))?;
        mounts.push(Mount::whole(source, volume.clone(), false));
    }
    Ok(mounts)
}

fn bind_part(volume: &File, path: &Path, confinement: ResolveFlags, target: &Path) -> io::Result<()> {
    let part = open_or_make(volume, path, confinement)?;
    match FileType::from_raw_mode(fstat(&part)?.st_mode) {
        FileType::Directory => fs::create_dir(target)?,
        _ => drop(File::create(target)?),
    }
    Ok(mount_bind_recursive(named(&part), target)?)
}

/// Opens `path` in `volume`, and makes missing folders with the volume's own mode. `confinement` has the kernel keep
/// every step inside `volume`.
fn open_or_make(volume: &File, path: &Path, confinement: ResolveFlags) -> io::Result<OwnedFd> {
    let open = |path: &Path, flags: OFlags| {
        openat2(volume, path, flags | OFlags::CLOEXEC, Mode::empty(), confinement | ResolveFlags::NO_MAGICLINKS)
    };
    let (mode, mut reached) = (Mode::from_raw_mode(fstat(volume)?.st_mode), PathBuf::from("."));
    for name in path {
        let made = mkdirat(open(&reached, OFlags::PATH)?, name, mode);
        reached.push(name);
        if made.is_ok() {
            fchmod(open(&reached, OFlags::DIRECTORY | OFlags::NOFOLLOW)?, mode)?;
        }
    }
    Ok(open(&reached, OFlags::PATH)?)
}
