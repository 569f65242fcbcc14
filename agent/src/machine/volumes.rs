//! Makes a pod's volumes. Each is a folder on the disk, or a tmpfs.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use omega_api::model::Volume;
use omega_core::Object;
use rustix::fs::{AtFlags, Dir, Gid, Mode, OFlags, ResolveFlags, chownat, fchmod, fchown, fstat, openat, openat2};
use rustix::io::Errno;

use super::claim_folders;
use super::data_folder::PodFolder;
use crate::container::Mount;
use crate::files::{at, numbered, remove_tree};
use crate::node::machine_memory_bytes;
use crate::workload::{Files, Reader, relative_path};

/// The link to the present files, which is swapped in one step. Programs that reload their settings watch for it.
const DATA: &str = "..data";
const VERSION_PREFIX: &str = "..v";
const MAX_DEPTH: usize = 128;
/// The modes of a volume that pods write, and of one that only the agent writes.
pub const WRITABLE: u32 = 0o777;
const READABLE: u32 = 0o755;

/// Makes or updates a volume, and returns the path of its folder or file, ready to be mounted.
pub fn prepare(reader: Reader, pod: &PodFolder, index: usize, volume: &Volume) -> Result<PathBuf, String> {
    let group = reader.workload.spec.security_context.fs_group;
    let adopt = |path: PathBuf| {
        claim_folders::keep_if_adopted(pod.claims(), &path).map(|()| path).map_err(|error| error.to_string())
    };
    let path = match (&volume.host_path, &volume.persistent_volume_claim) {
        (Some(host), _) => {
            let kind = if host.kind.is_empty() && !host.path.exists() { "DirectoryOrCreate" } else { &host.kind };
            let checked = check_host_path(&host.path, kind).map_err(|it| at(&host.path)(it).to_string());
            return checked.and_then(|()| adopt(host.path.clone()));
        }
        (_, Some(claim)) => match reader.claim_with_volume(&claim.claim_name).and_then(Object::volume_source) {
            // An admin's data keeps its owners and modes, whatever the pod's `fsGroup` is.
            Some(source) => {
                return persistent_volume(&source.volume_name, source.path.as_ref(), &source.path_type).and_then(adopt);
            }
            None => claim_folder(reader, pod, index, &claim.claim_name)?,
        },
        _ if volume.is_in_memory() => {
            let node_bytes = machine_memory_bytes();
            let (bytes, mode) = match volume.holds_files() {
                true => (node_bytes, READABLE),
                false => (reader.workload.memory_volume_bytes(volume, node_bytes), WRITABLE),
            };
            pod.memory_volume(&index.to_string(), bytes, mode).map_err(|error| error.to_string())?
        }
        _ => pod.volumes().join(index.to_string()),
    };
    let made = match volume.holds_files() {
        true => project(&path, &reader.files(volume)?, group),
        false => make_writable(&path, group),
    };
    made.map_err(|error| at(&path)(error).to_string()).map(|()| path)
}

/// Checks the path of a PersistentVolume. A missing path is made only if `kind` says so, since an empty folder would
/// hide that a disk is not mounted.
fn persistent_volume(name: &str, path: &Path, kind: &str) -> Result<PathBuf, String> {
    let is_disk = kind.is_empty() && fs::metadata(path).is_ok_and(|found| found.file_type().is_block_device());
    let problem = match check_host_path(path, kind) {
        Ok(()) if is_disk => "it is a block device, and Omega mounts no file system".into(),
        Ok(()) => return Ok(path.into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => "it does not exist on this node".into(),
        Err(error) => error.to_string(),
    };
    let remedy = "an admin must make or mount it there, or replace the volume";
    Err(format!("the PersistentVolume {name} has the path {}, but {problem}; {remedy}", path.display()))
}

/// Whether the volume is a claim that the pod, or the claim's own access, makes read-only.
pub fn is_claimed_read_only(reader: Reader, volume: &Volume) -> bool {
    let claim = volume.persistent_volume_claim.as_ref();
    claim.is_some_and(|claim| claim.read_only || reader.is_read_only_claim(&claim.claim_name))
}

/// Checks that a `subPath` in a read-only claim exists. A missing one would otherwise be made, which is a write.
pub fn check_sub_path(reader: Reader, volume: &Volume, source: &Path, sub_path: &Path) -> Result<(), String> {
    let claim = volume.persistent_volume_claim.as_ref();
    if sub_path.as_os_str().is_empty() || !claim.is_some_and(|claim| reader.is_read_only_claim(&claim.claim_name)) {
        return Ok(());
    }
    let (top, flags) = (File::open(source).map_err(|it| at(source)(it).to_string())?, OFlags::PATH | OFlags::CLOEXEC);
    let problem = match openat2(top, sub_path, flags, Mode::empty(), ResolveFlags::BENEATH) {
        Ok(_) => return Ok(()),
        Err(Errno::NOENT) => "does not exist, and the claim is read-only".into(),
        Err(Errno::XDEV) => "leads out of its volume".into(),
        Err(error) => format!("cannot be opened: {error}"),
    };
    Err(format!("volume {}: subPath {sub_path:?} {problem}; name a path that the volume has", volume.name))
}

/// Returns the folder of the claim `name`. A link remembers it, so that the pod keeps it when the claim is deleted or
/// made anew.
fn claim_folder(reader: Reader, pod: &PodFolder, index: usize, name: &str) -> Result<PathBuf, String> {
    let volumes = pod.volumes();
    let link = volumes.join(index.to_string());
    fs::read_link(&link).or_else(|_| {
        let claim = reader.claim_with_folder(name)?;
        let folder = claim_folders::register(pod.claims(), claim, reader.inputs.epoch).map_err(|it| it.to_string())?;
        let linked = fs::create_dir_all(&volumes).and_then(|()| symlink(&folder, &link));
        linked.map(|()| folder).map_err(|error| at(&link)(error).to_string())
    })
}

/// Makes the mount point for `inner` in `outer`, which runc cannot do in a volume that it has mounted read-only.
/// `outer` must hold projected files.
pub fn make_mount_point(outer: &Mount, inner: &Mount) -> io::Result<()> {
    let below = inner.destination.strip_prefix(&outer.destination).ok().and_then(Path::to_str);
    let Some(point) = below.and_then(|it| relative_path(it).ok()).map(|it| outer.source.join(&outer.sub_path).join(it))
    else {
        return Ok(());
    };
    let source = inner.source.join(&inner.sub_path).components().collect::<PathBuf>();
    match point.parent() {
        _ if point.exists() => Ok(()),
        Some(parent) if source.exists() && !source.is_dir() => {
            fs::create_dir_all(parent).and_then(|()| fs::write(&point, ""))
        }
        _ => fs::create_dir_all(&point),
    }
}

fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    // The folder is made under another name first, so that a crash cannot leave it with the wrong mode.
    let draft = path.with_extension("draft");
    DirBuilder::new().recursive(true).mode(0o700).create(&draft)?;
    fs::set_permissions(&draft, Permissions::from_mode(mode))?;
    fs::rename(draft, path)
}

pub fn make_writable(path: &Path, group: Option<u32>) -> io::Result<()> {
    make_folder(path, WRITABLE)?;
    match group.filter(|group| *group != u32::MAX) {
        Some(group) if fs::metadata(path)?.gid() != group => {
            change_group(&File::open(path)?, Gid::from_raw(group), MAX_DEPTH)
        }
        _ => Ok(()),
    }
}

/// Gives `file` and all below it to `group`. It goes by descriptors and never through a link, since a pod may be
/// changing the folder meanwhile. The top folder comes last, because its group shows that the work is done.
fn change_group(file: &File, group: Gid, depth: usize) -> io::Result<()> {
    let is_folder = file.metadata()?.is_dir();
    for entry in (is_folder && depth > 0).then(|| Dir::read_from(file)).transpose()?.into_iter().flatten() {
        let (entry, flags) = (entry?, OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC);
        if ![c".", c".."].contains(&entry.file_name()) {
            match openat(file, entry.file_name(), flags, Mode::empty()) {
                Ok(inner) => change_group(&inner.into(), group, depth - 1)?,
                Err(_) => _ = chownat(file, entry.file_name(), None, Some(group), AtFlags::SYMLINK_NOFOLLOW),
            }
        }
    }
    fchown(file, None, Some(group))?;
    Ok(fchmod(file, Mode::from_raw_mode(fstat(file)?.st_mode | if is_folder { 0o2770 } else { 0o660 }))?)
}

fn check_host_path(path: &Path, kind: &str) -> io::Result<()> {
    if !path.is_absolute() {
        return Err(io::Error::other("a hostPath must be absolute"));
    }
    match kind {
        "DirectoryOrCreate" if !path.exists() => DirBuilder::new().recursive(true).mode(0o755).create(path)?,
        "FileOrCreate" if !path.exists() => drop(File::create_new(path)?),
        _ => {}
    }
    let found = fs::metadata(path)?.file_type();
    let is_right = match kind {
        "Directory" | "DirectoryOrCreate" => found.is_dir(),
        "File" | "FileOrCreate" => found.is_file(),
        "Socket" => found.is_socket(),
        "CharDevice" => found.is_char_device(),
        "BlockDevice" => found.is_block_device(),
        other => other.is_empty(),
    };
    if is_right { Ok(()) } else { Err(io::Error::other(format!("it is not of the type {kind:?}"))) }
}

/// Makes `folder` show `files`, all changing at once. Pods can only read it.
fn project(folder: &Path, files: &Files, group: Option<u32>) -> io::Result<()> {
    make_folder(folder, READABLE)?;
    let (data, listing) = (folder.join(DATA), folder.with_extension("listing"));
    let tops = Vec::from_iter(files.keys().filter_map(|path| path.iter().next()));
    let summary = format!("{:?}", Vec::from_iter(files.iter().map(|(path, (_, mode))| (path, mode))));
    let is_there =
        |(path, (content, _)): (&PathBuf, &(Vec<u8>, u32))| fs::read(folder.join(path)).is_ok_and(|it| it == *content);
    if fs::read_to_string(&listing).is_ok_and(|known| known == summary) && files.iter().all(is_there) {
        return Ok(());
    }
    let version = format!("{VERSION_PREFIX}{}", numbered(folder, VERSION_PREFIX).last().map_or(0, |last| last + 1));
    if let Err(error) = write_files(&folder.join(&version), files, group) {
        drop(remove_tree(folder.join(&version)));
        return Err(error);
    }
    let next = folder.join("..next");
    drop(fs::remove_file(&next));
    symlink(&version, &next).and_then(|()| fs::rename(&next, &data))?;
    for top in tops.iter().filter(|top| folder.join(top).symlink_metadata().is_err()) {
        symlink(Path::new(DATA).join(top), folder.join(top))?;
    }
    for entry in fs::read_dir(folder)?.flatten() {
        let name = entry.file_name();
        // Whatever is neither a link nor a version is a mount point.
        if entry.file_type()?.is_symlink() && name != DATA && !tops.contains(&&*name) {
            fs::remove_file(entry.path())?;
        } else if name.as_encoded_bytes().starts_with(VERSION_PREFIX.as_bytes()) && name != *version {
            remove_tree(entry.path())?;
        }
    }
    fs::write(listing, summary)
}

fn write_files(folder: &Path, files: &Files, group: Option<u32>) -> io::Result<()> {
    let open_up = |path: &Path| fs::set_permissions(path, Permissions::from_mode(0o755));
    fs::create_dir(folder).and_then(|()| open_up(folder))?;
    for (path, (content, mode)) in files {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        path.ancestors().skip(1).take_while(|parent| *parent != folder).try_for_each(open_up)?;
        fs::write(&path, content)?;
        chown(&path, None, group)?;
        fs::set_permissions(&path, Permissions::from_mode(if group.is_some() { mode | 0o440 } else { *mode }))?;
    }
    Ok(())
}

/// Returns the disk space that the files below `path` take.
pub fn disk_bytes(path: &Path) -> u64 {
    fn below(path: &Path, depth: usize) -> u64 {
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        let sized = entries.filter_map(|entry| Some((entry.metadata().ok()?, entry.path())));
        sized
            .map(|(it, path)| match it.is_dir() {
                true => it.blocks() * 512 + depth.checked_sub(1).map_or(0, |depth| below(&path, depth)),
                // Each name of a file has its share, so that hard links count once.
                false => it.blocks() * 512 / it.nlink().max(1),
            })
            .sum()
    }
    below(path, MAX_DEPTH)
}
