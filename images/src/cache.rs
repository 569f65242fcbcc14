//! The folder of cached images, and its index in memory.
//!
//! | Path | Holds |
//! |---|---|
//! | `layers/DIFF_ID/` | an unpacked layer; the one with an image's inherited folders is named by a hash of its id |
//! | `images/ID` | a [`Record`] as JSON, with paths relative to the folder |
//! | `names/HASH` | the id of the image whose name has this hash |
//! | `empty/` | the one layer of an image that has none |
//! | `tmp/` | whatever is being made or removed |
//!
//! Invariant: a file or layer enters the cache by a rename, after it is synced and after everything that it refers to.
//! Garbage collection writes no file, so that it works on a full disk.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};
use tokio::sync::OwnedMutexGuard;

use crate::digest::Digest;
use crate::login::Fingerprint;
use crate::unpack::inherit;
use crate::{Image, unpack};

const LAYERS: &str = "layers";
const IMAGES: &str = "images";
const NAMES: &str = "names";
const EMPTY: &str = "empty";
const TMP: &str = "tmp";
/// The limit for each image. A login that has been dropped from the list is checked with the registry again.
const MAX_ACCEPTED_LOGINS: usize = 256;

pub struct Cache {
    folder: PathBuf,
    /// This lock is taken, before `state`, to change images and names or to remove layers. It counts the removed
    /// layers.
    changing: Mutex<u64>,
    /// This lock is never held during I/O, because async threads take it.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    images: HashMap<Digest, Cached>,
    names: HashMap<Digest, Digest>,
    pins: HashMap<PathBuf, Weak<tokio::sync::Mutex<()>>>,
}

struct Cached {
    record: Arc<Record>,
    asked: Instant,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    #[serde(flatten)]
    pub image: Image,
    /// The logins with which a registry has served the image, oldest first. A record that lacks the list also lacks the
    /// image's volumes and inherited folders, so it is made again from the image's source.
    pub accepted: Option<Vec<Fingerprint>>,
}

impl Record {
    fn accept(&mut self, login: Option<&Fingerprint>) {
        let accepted = self.accepted.get_or_insert_default();
        if let Some(login) = login.filter(|login| !accepted.contains(login)) {
            accepted.drain(..accepted.len().saturating_sub(MAX_ACCEPTED_LOGINS - 1));
            accepted.push(login.clone());
        }
    }
}

/// What a pull has learned from an image's source.
#[derive(Clone)]
pub struct Provenance {
    pub names: Vec<String>,
    /// The login that was used, or `None` for a layout, which takes no logins.
    pub login: Option<Fingerprint>,
}

/// Keeps a layer from being collected while a pull depends on it.
#[derive(Clone)]
pub struct LayerPin {
    path: PathBuf,
    lock: Arc<tokio::sync::Mutex<()>>,
}

impl LayerPin {
    /// Waits until no other pull is fetching the layer.
    pub async fn lock_for_fetch(&self) -> OwnedMutexGuard<()> {
        self.lock.clone().lock_owned().await
    }
}

impl State {
    fn ask_for(&mut self, id: &Digest) -> Option<Arc<Record>> {
        let cached = self.images.get_mut(id)?;
        cached.asked = Instant::now();
        Some(cached.record.clone())
    }
}

impl Cache {
    pub fn open(folder: &Path) -> io::Result<Cache> {
        let folder = std::path::absolute(folder)?;
        fs::create_dir_all(&folder)?;
        // Layers hold set-user-ID programs, which the machine's other users must not reach.
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        for part in [LAYERS, IMAGES, NAMES, EMPTY, TMP] {
            DirBuilder::new().recursive(true).mode(0o700).create(folder.join(part))?;
        }
        fs::set_permissions(folder.join(EMPTY), Permissions::from_mode(0o755))?;
        for path in list(&folder.join(TMP))? {
            remove(&path)?;
        }

        let mut state = State::default();
        load(&folder.join(IMAGES), |id, json| {
            let mut record: Record = serde_json::from_slice(json).ok()?;
            record.image.layers = record.image.layers.iter().map(|layer| folder.join(layer)).collect();
            let whole = record.image.layers.iter().all(|layer| layer.is_dir());
            if !whole {
                return None;
            }
            state.images.insert(id, Cached { record: Arc::new(record), asked: Instant::now() });
            Some(())
        })?;
        load(&folder.join(NAMES), |name, text| {
            let id = Digest::parse(str::from_utf8(text).ok()?)?;
            if !state.images.contains_key(&id) {
                return None;
            }
            state.names.insert(name, id);
            Some(())
        })?;
        Ok(Cache { folder, changing: Mutex::new(0), state: Mutex::new(state) })
    }

    /// Returns the id of the image with this name. It does no I/O.
    pub fn id_of(&self, name: &str) -> Option<Digest> {
        self.state.lock().names.get(&Digest::of(name.as_bytes())).cloned()
    }

    /// Returns an image's record, and marks the image as recently used. It does no I/O.
    pub fn get(&self, id: &Digest) -> Option<Arc<Record>> {
        self.state.lock().ask_for(id)
    }

    /// Protects a layer from collection, whether or not it exists yet. It does no I/O.
    pub fn pin(&self, diff_id: &Digest) -> LayerPin {
        let path = self.folder.join(LAYERS).join(diff_id.hex());
        let pins = &mut self.state.lock().pins;
        pins.retain(|_, lock| lock.strong_count() > 0);
        let lock = pins.get(&path).and_then(Weak::upgrade).unwrap_or_default();
        pins.insert(path.clone(), Arc::downgrade(&lock));
        LayerPin { path, lock }
    }

    pub fn has(&self, layer: &LayerPin) -> bool {
        // A collection that began before the layer was pinned may be about to remove it.
        let _changing = self.changing.lock();
        layer.path.is_dir()
    }

    /// Creates a temporary folder to unpack a layer into.
    pub fn stage(&self) -> io::Result<TempDir> {
        TempDir::new_in(self.folder.join(TMP))
    }

    /// Syncs an unpacked layer, and moves it into the cache.
    pub fn keep(&self, mut staged: TempDir, layer: &LayerPin) -> io::Result<()> {
        // One `syncfs` is cheaper than syncing each file, which would commit the file system's journal each time.
        rustix::fs::syncfs(File::open(staged.path())?)?;
        fs::rename(staged.path(), &layer.path)?;
        staged.disable_cleanup(true);
        self.sync(LAYERS)
    }

    /// Records an image whose layers, top first, are all in the cache.
    pub fn add(
        &self,
        id: &Digest,
        mut image: Image,
        layers: &[LayerPin],
        provenance: &Provenance,
    ) -> io::Result<Image> {
        // overlayfs ignores the opaque mark on a layer's root, so the layers below such a layer are left out here.
        let shown = layers.iter().position(|layer| unpack::is_opaque(&layer.path)).map_or(layers.len(), |at| at + 1);
        image.layers = layers[..shown].iter().map(|layer| layer.path.clone()).collect();
        let inherited = self.inherited_layer(id, &image.layers)?;
        if let Some(layer) = &inherited {
            image.layers.insert(0, layer.path.clone());
        }
        if image.layers.is_empty() {
            image.layers.push(self.folder.join(EMPTY));
        }

        let _changing = self.changing.lock();
        let accepted = self.get(id).and_then(|known| known.accepted.clone());
        let mut record = Record { image: image.clone(), accepted };
        record.accept(provenance.login.as_ref());
        self.write_record(id, record)?;
        self.write_names(id, &provenance.names)?;
        Ok(image)
    }

    /// Makes the layer with the folders that the image's layers inherit from each other, if it needs one.
    fn inherited_layer(&self, id: &Digest, layers: &[PathBuf]) -> io::Result<Option<LayerPin>> {
        let folders = inherit::folders(layers)?;
        if folders.is_empty() {
            return Ok(None);
        }
        let layer = self.pin(&Digest::of(format!("the inherited folders of {id}").as_bytes()));
        let _fetch_guard = layer.lock.clone().blocking_lock_owned();
        if !self.has(&layer) {
            let staged = self.stage()?;
            inherit::make_layer(staged.path(), &layers[0], &folders)?;
            self.keep(staged, &layer)?;
        }
        Ok(Some(layer))
    }

    /// Adds names and a login to the image and returns it, if it is cached with a complete record.
    pub fn reuse(&self, id: &Digest, provenance: &Provenance) -> io::Result<Option<Image>> {
        let _changing = self.changing.lock();
        let Some(known) = self.get(id).filter(|known| known.accepted.is_some()) else { return Ok(None) };
        let mut record = Record::clone(&known);
        record.accept(provenance.login.as_ref());
        if record.accepted != known.accepted {
            self.write_record(id, record)?;
        }
        self.write_names(id, &provenance.names)?;
        Ok(Some(known.image.clone()))
    }

    fn write_record(&self, id: &Digest, record: Record) -> io::Result<()> {
        let mut stored = record.clone();
        let relative = record.image.layers.iter().filter_map(|layer| layer.strip_prefix(&self.folder).ok());
        stored.image.layers = relative.map(Path::to_owned).collect();
        self.write(IMAGES, id, &serde_json::to_vec(&stored)?)?;
        self.state.lock().images.insert(id.clone(), Cached { record: Arc::new(record), asked: Instant::now() });
        Ok(())
    }

    fn write_names(&self, id: &Digest, names: &[String]) -> io::Result<()> {
        for name in names.iter().map(|name| Digest::of(name.as_bytes())) {
            if self.state.lock().names.get(&name) != Some(id) {
                self.write(NAMES, &name, id.to_string().as_bytes())?;
                self.state.lock().names.insert(name, id.clone());
            }
        }
        Ok(())
    }

    pub fn collect(&self, in_use: &BTreeSet<String>, unused_for: Duration) -> io::Result<u64> {
        let mut taken = self.changing.lock();
        let (files, needed) = {
            let State { images, names, pins } = &mut *self.state.lock();
            let stale =
                |cached: &Cached| !in_use.contains(&cached.record.image.id) && cached.asked.elapsed() >= unused_for;
            let mut files = Vec::new();
            files.extend(images.extract_if(|_, cached| stale(cached)).map(|(id, _)| (IMAGES, id)));
            files.extend(names.extract_if(|_, id| !images.contains_key(id)).map(|(name, _)| (NAMES, name)));
            let pinned = pins.iter().filter(|(_, lock)| lock.strong_count() > 0).map(|(path, _)| path);
            let referenced = images.values().flat_map(|cached| &cached.record.image.layers);
            (files, referenced.chain(pinned).cloned().collect::<HashSet<_>>())
        };
        let mut freed = 0;
        for (part, key) in files {
            freed += remove(&self.folder.join(part).join(key.hex()))?;
        }
        let mut garbage = Vec::new();
        for layer in list(&self.folder.join(LAYERS))?.into_iter().filter(|layer| !needed.contains(layer)) {
            *taken += 1;
            let aside = self.folder.join(TMP).join(taken.to_string());
            fs::rename(layer, &aside)?;
            garbage.push(aside);
        }
        drop(taken);
        if !garbage.is_empty() {
            // Without this sync, a crash could bring a layer back with some of its files gone.
            self.sync(LAYERS)?;
        }
        for layer in garbage {
            freed += remove(&layer)?;
        }
        Ok(freed)
    }

    fn write(&self, part: &str, key: &Digest, content: &[u8]) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(self.folder.join(TMP))?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(self.folder.join(part).join(key.hex()))?;
        self.sync(part)
    }

    fn sync(&self, part: &str) -> io::Result<()> {
        File::open(self.folder.join(part))?.sync_all()
    }
}

/// Passes each file of `folder` to `accept`, and removes those that it rejects. The next pull makes them again.
fn load(folder: &Path, mut accept: impl FnMut(Digest, &[u8]) -> Option<()>) -> io::Result<()> {
    for path in list(folder)? {
        let key = path.file_name().and_then(|name| Digest::from_hex(name.to_str()?));
        let accepted = match key {
            Some(key) => accept(key, &fs::read(&path)?),
            None => None,
        };
        if accepted.is_none() {
            remove(&path)?;
        }
    }
    Ok(())
}

fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

/// Removes a tree without following links, and returns the bytes freed. Unpacking bounds the depth of the recursion.
fn remove(path: &Path) -> io::Result<u64> {
    let metadata = fs::symlink_metadata(path)?;
    // `blocks` counts units of 512 bytes. A file with another hard link frees nothing yet.
    let bytes = metadata.blocks() * 512;
    if !metadata.is_dir() {
        fs::remove_file(path)?;
        return Ok(if metadata.nlink() == 1 { bytes } else { 0 });
    }
    let inside = list(path)?.iter().map(|path| remove(path)).sum::<io::Result<u64>>()?;
    fs::remove_dir(path)?;
    Ok(inside + bytes)
}
