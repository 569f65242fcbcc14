//! Gives a folder that a layer only implies the attributes that it has in the layers below.
//!
//! overlayfs shows a folder as the highest layer has it, and a layer is shared by images with different layers below
//! it. So the image gets one more layer of its own, on top, which holds nothing but those folders.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{lgetxattr, llistxattr};
use rustix::io::Errno;

use super::archive::Attributes;
use super::tree::{is_implied, is_kept, is_opaque, set_attributes, type_of};

/// Linux's size limit for a list of attribute names, and for a value.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

/// A folder of the extra layer.
pub struct Folder {
    /// The path, relative to the root.
    path: PathBuf,
    /// The folder in another layer whose attributes this folder takes.
    model: PathBuf,
}

/// Returns the folders that the extra layer needs, parents first. For most images there are none.
pub fn folders(layers: &[PathBuf]) -> io::Result<Vec<Folder>> {
    let mut found = Vec::new();
    search(Path::new(""), layers, &mut found)?;
    Ok(found)
}

/// Searches below `path`, which merges the folders in `stack`, top first. Only a folder that at least two layers have
/// can need a change.
fn search(path: &Path, stack: &[PathBuf], found: &mut Vec<Folder>) -> io::Result<()> {
    let mut names = BTreeSet::new();
    for folder in &stack[..stack.len().saturating_sub(1)] {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                names.insert(entry.file_name());
            }
        }
    }
    for name in names {
        let copies = copies(stack, &name)?;
        let [top, _, ..] = &copies[..] else { continue };
        let model = first_explicit(&copies)?.unwrap_or(top);
        let merged = copies.iter().position(|copy| is_opaque(copy)).map_or(copies.len(), |at| at + 1);
        let (path, before) = (path.join(name), found.len());
        found.push(Folder { path: path.clone(), model: model.clone() });
        search(&path, &copies[..merged], found)?;
        let is_a_parent = found.len() > before + 1;
        if !is_a_parent && (model == top || have_same_attributes(model, top)?) {
            found.pop();
        }
    }
    Ok(())
}

/// Returns each layer's folder of this name, down to the first file or whiteout that hides the rest.
fn copies(stack: &[PathBuf], name: &OsStr) -> io::Result<Vec<PathBuf>> {
    let mut copies = Vec::new();
    for copy in stack.iter().map(|folder| folder.join(name)) {
        match type_of(&copy)? {
            Some(found) if found.is_dir() => copies.push(copy),
            Some(_) => break,
            None => {}
        }
    }
    Ok(copies)
}

fn first_explicit(copies: &[PathBuf]) -> io::Result<Option<&PathBuf>> {
    for copy in copies {
        if !is_implied(&fs::symlink_metadata(copy)?) {
            return Ok(Some(copy));
        }
    }
    Ok(None)
}

fn have_same_attributes(one: &Path, other: &Path) -> io::Result<bool> {
    let access = |path: &Path| fs::symlink_metadata(path).map(|it| (it.mode(), it.uid(), it.gid()));
    Ok(access(one)? == access(other)? && extended_attributes(one)? == extended_attributes(other)?)
}

fn extended_attributes(path: &Path) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let mut buffer = vec![0u8; MAX_ATTRIBUTE_BYTES];
    let length = match llistxattr(path, &mut buffer[..]) {
        Err(Errno::OPNOTSUPP) => 0,
        listed => listed?,
    };
    let names = buffer[..length].to_vec();
    let mut attributes = Vec::new();
    for name in names.split(|&byte| byte == 0).filter(|name| is_kept(name)) {
        let length = lgetxattr(path, OsStr::from_bytes(name), &mut buffer[..])?;
        attributes.push((name.to_vec(), buffer[..length].to_vec()));
    }
    Ok(attributes)
}

/// Makes the extra layer in the empty folder `root`, to lie on the layer `top`.
pub fn make_layer(root: &Path, top: &Path, folders: &[Folder]) -> io::Result<()> {
    for folder in folders {
        fs::create_dir(root.join(&folder.path))?;
    }
    // Making a folder changes its parent's time, so the attributes come afterwards.
    for folder in folders {
        copy_attributes(&folder.model, &root.join(&folder.path))?;
    }
    copy_attributes(top, root)
}

fn copy_attributes(from: &Path, to: &Path) -> io::Result<()> {
    let (metadata, extended) = (fs::symlink_metadata(from)?, extended_attributes(from)?);
    let attributes = Attributes {
        uid: metadata.uid(),
        gid: metadata.gid(),
        mode: metadata.mode() & 0o7777,
        mtime_seconds: metadata.mtime(),
        extended: extended.iter().map(|(name, value)| (&name[..], &value[..])).collect(),
    };
    set_attributes(to, &attributes)
}
