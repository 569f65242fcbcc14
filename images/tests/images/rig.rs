//! A cache and a registry for one test.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use omega_images::testing::{Registry, TestImage, TestLayer};
use omega_images::{Image, Images, PullError, PullPolicy};
use serde_json::{Map, Value};
use tempfile::TempDir;

const SETTINGS: &str = "certs.d";

pub struct Rig {
    pub images: Images,
    pub registry: Registry,
    pub cache: PathBuf,
    pub scratch: TempDir,
}

impl Rig {
    /// `None` if the test has to be skipped.
    pub fn new() -> Option<Rig> {
        if !rustix::process::geteuid().is_root() {
            return skip("unpacking needs root");
        }
        Some(Rig::without_unpacking())
    }

    pub fn without_unpacking() -> Rig {
        let scratch = tempfile::tempdir().unwrap();
        let cache = scratch.path().join("cache");
        let images = Images::open_with_settings(&cache, &scratch.path().join(SETTINGS)).unwrap();
        Rig { images, registry: Registry::start(None), cache, scratch }
    }

    /// Opens the cache again, as a restarted agent does.
    pub fn restart(&mut self) {
        self.images = Images::open_with_settings(&self.cache, &self.scratch.path().join(SETTINGS)).unwrap();
    }

    /// Writes a file of the settings for a registry, and returns its path.
    pub fn configure(&self, host: &str, file: &str, text: &str) -> PathBuf {
        let folder = self.scratch.path().join(SETTINGS).join(host);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(file), text).unwrap();
        folder.join(file)
    }

    /// Restarts with the cache as release 0538524 wrote it, which knew no logins, volumes or inherited folders.
    pub fn restart_with_old_cache(&mut self) {
        for path in fs::read_dir(self.cache.join("images")).unwrap().map(|entry| entry.unwrap().path()) {
            let mut record: Map<String, Value> = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
            record.retain(|key, _| key != "accepted" && key != "volumes");
            let top = self.cache.join(record["layers"][0].as_str().unwrap());
            if walk(&top).iter().all(|path| top.join(path).is_dir()) {
                fs::remove_dir_all(top).unwrap();
                record["layers"].as_array_mut().unwrap().remove(0);
            }
            fs::write(path, Value::from(record).to_string()).unwrap();
        }
        self.restart();
    }

    pub async fn get(&self, reference: &str) -> Result<Image, PullError> {
        self.images.ensure(reference, None, &[]).await
    }

    pub async fn cached(&self, reference: &str) -> Option<Image> {
        self.images.ensure(reference, Some(PullPolicy::Never), &[]).await.ok()
    }

    pub async fn pull(&self, image: &TestImage) -> Result<Image, PullError> {
        self.get(&self.registry.push("app", "latest", image)).await
    }

    /// The folder that the layer becomes.
    pub async fn unpack(&self, layer: TestLayer) -> Result<PathBuf, PullError> {
        Ok(self.pull(&TestImage::default().with_layer(layer)).await?.layers.remove(0))
    }

    pub fn count(&self, part: &str) -> usize {
        fs::read_dir(self.cache.join(part)).unwrap().count()
    }

    #[track_caller]
    pub fn assert_empty(&self) {
        assert_eq!(["tmp", "layers", "images", "names"].map(|part| self.count(part)), [0; 4]);
    }

    /// Starts a pull whose layer stalls, and waits until it has begun to unpack.
    pub async fn begin(&self, reference: &str) -> tokio::task::JoinHandle<Result<Image, PullError>> {
        let (images, reference) = (self.images.clone(), reference.to_owned());
        let pull = tokio::spawn(async move { images.ensure(&reference, None, &[]).await });
        let unpacking = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().path().join("big").exists();
        until("a layer is being unpacked", || fs::read_dir(self.cache.join("tmp")).unwrap().any(unpacking)).await;
        pull
    }
}

pub fn small(content: &str) -> TestImage {
    TestImage::default().with_file("file", content)
}

/// Adds the layer that `Rig::begin` waits for, and gives its digest.
pub fn with_big_layer(image: TestImage) -> (TestImage, String) {
    let image = image.with_file("big", &"x".repeat(1 << 20));
    let digest = image.parts().pop().unwrap();
    (image, digest)
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, PullError>, words: &str, may_pass: bool) {
    let error = outcome.expect_err(words);
    assert!(error.message.contains(words), "no {words:?} in {error:?}");
    assert_eq!((error.reason, error.may_pass), ("ErrImagePull", may_pass), "{error:?}");
}

pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

pub fn skip<T>(why: &str) -> Option<T> {
    omega_skip::skip(why);
    None
}

/// A file system in a mount namespace of its own, which ends with the test however that ends.
pub struct Mount {
    holder: Child,
    pub path: PathBuf,
}

impl Mount {
    /// `None` if the test has to be skipped.
    pub fn new(kind: &str, options: &str, at: &Path) -> Option<Mount> {
        if !Command::new("unshare").args(["-m", "true"]).output().is_ok_and(|output| output.status.success()) {
            return skip("unshare cannot make a mount namespace");
        }
        fs::create_dir(at).unwrap();
        let mut holder = Command::new("unshare")
            .args(["-m", "sh", "-c", r#"mount -t "$0" -o "$1" none "$2" && echo mounted && read end"#, kind, options])
            .arg(at)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let said = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        let mount = Mount { path: format!("/proc/{}/root{}", holder.id(), at.display()).into(), holder };
        assert!(said.is_some(), "cannot mount {kind} with {options}");
        Some(mount)
    }

    /// What a container would see.
    pub fn overlay(rig: &Rig, image: &Image) -> Option<Mount> {
        let lower: Vec<_> = image.layers.iter().map(|layer| layer.to_str().unwrap()).collect();
        Mount::new("overlay", &format!("lowerdir={}", lower.join(":")), &rig.scratch.path().join("merged"))
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        drop(self.holder.stdin.take());
        self.holder.wait().unwrap();
    }
}

/// Every path under a folder, in order.
pub fn walk(folder: &Path) -> Vec<String> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.file_type().unwrap().is_dir() {
            paths.extend(walk(&entry.path()).iter().map(|path| format!("{name}/{path}")));
        }
        paths.push(name);
    }
    paths.sort();
    paths
}
