//! An image in memory.

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::{env, fs};

use oci_spec::image::{ANNOTATION_REF_NAME, Arch};
use serde_json::{Map, Value, json};

use super::{TestLayer, digest};

pub(super) const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const NOBODY: u32 = 65534;
/// The folders of the busybox image, with their modes and owners.
const FOLDERS: [(&str, u32, u32); 5] =
    [("bin", 0o755, 0), ("etc", 0o755, 0), ("home", 0o755, NOBODY), ("root", 0o700, 0), ("tmp", 0o1777, 0)];

/// An image for tests. By default it has no layers and no settings, and is for this machine.
#[derive(Clone, Default)]
pub struct TestImage {
    /// The layers, bottom first, each with its diff id.
    layers: Vec<(Blob, String)>,
    config: Map<String, Value>,
    architecture: Arch,
}

#[derive(Clone)]
pub(super) struct Blob {
    pub digest: String,
    pub bytes: Arc<[u8]>,
}

impl Blob {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Blob {
        let bytes = bytes.into();
        Blob { digest: digest(&bytes), bytes: bytes.into() }
    }

    pub fn descriptor(&self, media_type: &str) -> Value {
        json!({"mediaType": media_type, "digest": self.digest, "size": self.bytes.len()})
    }
}

impl TestImage {
    /// Returns an image with one layer, which has the static busybox from `PATH` and its applets in `/bin`, the users
    /// root and nobody, and `/tmp`.
    pub fn busybox() -> Result<TestImage, String> {
        static IMAGE: OnceLock<Result<TestImage, String>> = OnceLock::new();
        let make = || Ok(TestImage::default().with_layer(busybox()?).with_config(json!({"Env": ["PATH=/bin"]})));
        IMAGE.get_or_init(make).clone()
    }

    /// Adds a layer with this file, of mode 0755.
    pub fn with_file(self, path: &str, content: &str) -> TestImage {
        let path = path.trim_start_matches('/');
        // The highest layer that has a folder decides its mode.
        let layer = match FOLDERS.iter().find(|(folder, ..)| Path::new(path).starts_with(folder)) {
            Some(&(folder, mode, owner)) => TestLayer::default().owner(owner).folder(folder, mode).owner(0),
            None => TestLayer::default(),
        };
        self.with_layer(layer.file(path, 0o755, content))
    }

    pub fn with_layer(mut self, layer: TestLayer) -> TestImage {
        let blob = Blob::new(layer.tar());
        self.layers.push((blob.clone(), blob.digest));
        self
    }

    /// Adds a layer that is stored as `blob` and is said to unpack to `tar`.
    pub fn with_blob(mut self, blob: &[u8], tar: &[u8]) -> TestImage {
        self.layers.push((Blob::new(blob), digest(tar)));
        self
    }

    /// Replaces these fields of the OCI `config` object, such as `Cmd` or `Env`.
    pub fn with_config(mut self, config: Value) -> TestImage {
        let Value::Object(fields) = config else { panic!("{config} is not an object") };
        self.config.extend(fields);
        self
    }

    pub fn with_architecture(self, architecture: &str) -> TestImage {
        TestImage { architecture: architecture.into(), ..self }
    }

    pub fn id(&self) -> String {
        self.manifest().digest
    }

    /// Returns the digests of the image's configuration and then of its layers, bottom first.
    pub fn parts(&self) -> Vec<String> {
        self.blobs().into_iter().map(|blob| blob.digest).collect()
    }

    /// Adds the image to the layout in `folder`, which is made if need be, and returns the reference.
    pub fn write_layout(&self, folder: &Path, tag: &str) -> String {
        let folder = std::path::absolute(folder).expect("a folder's path");
        let write = |path: &str, bytes: &[u8]| fs::write(folder.join(path), bytes).expect("writing a layout");
        fs::create_dir_all(folder.join("blobs/sha256")).expect("making a layout");
        let manifest = self.manifest();
        for blob in self.blobs().iter().chain([&manifest]) {
            write(&format!("blobs/{}", blob.digest.replace(':', "/")), &blob.bytes);
        }
        let old: Value =
            serde_json::from_slice(&fs::read(folder.join("index.json")).unwrap_or_default()).unwrap_or_default();
        let mut entries = old["manifests"].as_array().cloned().unwrap_or_default();
        entries.retain(|entry| entry["annotations"][ANNOTATION_REF_NAME] != tag);
        let mut entry = manifest.descriptor(MANIFEST_TYPE);
        entry["annotations"][ANNOTATION_REF_NAME] = tag.into();
        entries.push(entry);
        write("oci-layout", br#"{"imageLayoutVersion": "1.0.0"}"#);
        write("index.json", json!({"schemaVersion": 2, "manifests": entries}).to_string().as_bytes());
        format!("oci:{}:{tag}", folder.display())
    }

    pub(super) fn platform(&self) -> Value {
        json!({"os": "linux", "architecture": self.architecture.to_string()})
    }

    fn configuration(&self) -> Blob {
        let diff_ids: Vec<_> = self.layers.iter().map(|(_, diff_id)| diff_id).collect();
        let mut file = self.platform();
        file["config"] = self.config.clone().into();
        file["rootfs"] = json!({"type": "layers", "diff_ids": diff_ids});
        Blob::new(file.to_string())
    }

    pub(super) fn blobs(&self) -> Vec<Blob> {
        [self.configuration()].into_iter().chain(self.layers.iter().map(|(blob, _)| blob.clone())).collect()
    }

    pub(super) fn manifest(&self) -> Blob {
        let config = self.configuration().descriptor("application/vnd.oci.image.config.v1+json");
        let layers: Vec<_> =
            self.layers.iter().map(|(blob, _)| blob.descriptor("application/vnd.oci.image.layer.v1.tar")).collect();
        let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": layers});
        Blob::new(manifest.to_string())
    }
}

fn busybox() -> Result<TestLayer, String> {
    const REMEDY: &str = "install busybox-static";
    let path = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join("busybox"))
        .find(|path| path.is_file())
        .ok_or(format!("there is no busybox on PATH; {REMEDY}"))?;
    let failed = |error: std::io::Error| format!("cannot use {}: {error}; {REMEDY}", path.display());
    let program = fs::read(&path).map_err(failed)?;
    // A dynamic program names its loader on its first page.
    if program.windows(4).take(4096).any(|bytes| bytes == b"/ld-") {
        return Err(format!("{} is not static; {REMEDY}", path.display()));
    }
    let applets = Command::new(&path).arg("--list").output().map_err(failed)?.stdout;

    let mut layer = TestLayer::default();
    for (folder, mode, owner) in FOLDERS {
        layer = layer.owner(owner).folder(folder, mode);
    }
    layer = layer
        .owner(0)
        .file("bin/busybox", 0o755, program)
        .file("etc/passwd", 0o644, "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/home:/bin/false\n")
        .file("etc/group", 0o644, "root:x:0:\nnobody:x:65534:\n");
    for applet in String::from_utf8_lossy(&applets).lines().filter(|&applet| applet != "busybox") {
        layer = layer.symlink(&format!("bin/{applet}"), "busybox");
    }
    Ok(layer)
}
