//! What an image's index, manifest and configuration mean for this machine. Docker's have the same shape as OCI's.

use std::collections::BTreeSet;

use oci_spec::image::{ANNOTATION_REF_NAME, Arch, Descriptor, ImageConfiguration, ImageIndex, ImageManifest};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::Image;
use crate::digest::Digest;
use crate::error::Failure;

/// The size limit of an index, a manifest, a configuration or a token, each of which is held in memory.
pub const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
/// The size limit of a layer, both packed and unpacked.
pub const MAX_LAYER_BYTES: u64 = 128 << 30;
/// Docker builds no deeper image.
const MAX_LAYERS: usize = 128;

/// The digest and size of something to fetch from a source.
#[derive(Clone)]
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
}

#[derive(Clone)]
pub struct Layer {
    pub blob: Blob,
    /// The digest of the uncompressed tar archive, which is the same however the layer was compressed.
    pub diff_id: Digest,
}

pub enum Document {
    /// The index's entry for this machine.
    Index(Blob),
    Manifest(Manifest),
}

pub struct Manifest {
    pub config: Blob,
    layers: Vec<Blob>,
}

impl Document {
    pub fn read(json: &[u8]) -> Result<Document, Failure> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Shape {
            schema_version: u32,
            manifests: Option<IgnoredAny>,
        }

        let shape: Shape = parse("the manifest", json)?;
        if shape.schema_version != 2 {
            return Err(Failure::Unusable(format!("its manifest has schema {}, not 2", shape.schema_version)));
        }
        if shape.manifests.is_some() {
            let index: ImageIndex = parse("the index", json)?;
            return for_this_machine(&index.manifests().iter().collect::<Vec<_>>()).map(Document::Index);
        }
        let manifest: ImageManifest = parse("the manifest", json)?;
        if manifest.layers().len() > MAX_LAYERS {
            return Err(Failure::Unusable(format!("it has more than {MAX_LAYERS} layers")));
        }
        let layers = manifest.layers().iter().map(layer_blob).collect::<Result<_, _>>()?;
        Ok(Document::Manifest(Manifest { config: blob(manifest.config(), MAX_DOCUMENT_BYTES)?, layers }))
    }
}

impl Manifest {
    /// Reads the configuration. Returns the image, still without its layers' folders, and the layers to unpack. The
    /// layers are top first and each appears once, since a layer's higher copy hides all of the lower one.
    pub fn configure(&self, id: &Digest, json: &[u8]) -> Result<(Image, Vec<Layer>), Failure> {
        let file: ImageConfiguration = parse("the configuration", json)?;
        let (os, architecture) = (file.os().to_string(), file.architecture().to_string());
        // Some builders leave the OS and the architecture empty.
        if !(os.is_empty() || os == "linux") || !(architecture.is_empty() || *file.architecture() == Arch::default()) {
            return Err(other_platform(&format!("{os}/{architecture}")));
        }
        let diff_ids = file.rootfs().diff_ids();
        if diff_ids.len() != self.layers.len() {
            return Err(Failure::Unusable("its manifest and its configuration list different layers".into()));
        }
        let mut layers: Vec<Layer> = Vec::new();
        for (blob, diff_id) in self.layers.iter().zip(diff_ids).rev() {
            let diff_id = digest(diff_id)?;
            if layers.iter().all(|higher| higher.diff_id != diff_id) {
                layers.push(Layer { blob: blob.clone(), diff_id });
            }
        }
        let config = file.config().clone().unwrap_or_default();
        let image = Image {
            id: id.to_string(),
            layers: Vec::new(),
            entrypoint: config.entrypoint().clone().unwrap_or_default(),
            cmd: config.cmd().clone().unwrap_or_default(),
            env: config.env().clone().unwrap_or_default(),
            user: config.user().clone().unwrap_or_default(),
            working_dir: config.working_dir().clone().unwrap_or_default(),
            stop_signal: config.stop_signal().clone().unwrap_or_default(),
            volumes: volume_paths(config.volumes().as_deref().unwrap_or_default()),
        };
        if let Some(setting) = image.env.iter().find(|setting| setting.find('=').is_none_or(|at| at == 0)) {
            return Err(Failure::Unusable(format!("its environment has \"{setting}\", which is not NAME=VALUE")));
        }
        Ok((image, layers))
    }
}

/// Resolves each path against the root, as containerd does. The root itself cannot be a volume, and is left out.
fn volume_paths(written: &[String]) -> Vec<String> {
    let resolve = |path: &String| {
        let mut names = Vec::new();
        for name in path.split('/') {
            match name {
                "" | "." => {}
                ".." => names.truncate(names.len().saturating_sub(1)),
                _ => names.push(name),
            }
        }
        (!names.is_empty()).then(|| format!("/{}", names.join("/")))
    };
    Vec::from_iter(written.iter().filter_map(resolve).collect::<BTreeSet<_>>())
}

/// Returns the entry for a tag in a layout's `index.json`.
pub fn tagged(json: &[u8], tag: &str) -> Result<Blob, Failure> {
    let index: ImageIndex = parse("index.json", json)?;
    let has_tag = |entry: &&Descriptor| {
        entry.annotations().as_ref().and_then(|notes| notes.get(ANNOTATION_REF_NAME)).is_some_and(|name| name == tag)
    };
    let entries: Vec<_> = index.manifests().iter().filter(has_tag).collect();
    if entries.is_empty() {
        return Err(Failure::Missing("the tag was not found in the layout".into()));
    }
    for_this_machine(&entries)
}

fn for_this_machine(entries: &[&Descriptor]) -> Result<Blob, Failure> {
    // The variants are listed best first. Those that only some processors of the family can run are left out.
    let variants: &[&str] = match Arch::default() {
        Arch::ARM64 => &["v8", ""],
        Arch::ARM => &["v7", "v6", "v5", ""],
        _ => &["", "v1"],
    };
    let ours = variants.iter().map(|variant| Some(platform_name("linux", &Arch::default(), variant)));
    // An entry that names no platform is the last resort; its configuration will tell.
    let mut wanted = ours.chain([None]);
    if let Some(entry) = wanted.find_map(|name| entries.iter().find(|entry| platform(entry) == name)) {
        return blob(entry, MAX_DOCUMENT_BYTES);
    }
    // Attestations are listed as an unknown platform.
    let others = entries.iter().filter_map(|entry| platform(entry)).filter(|name| name != "unknown/unknown");
    let others = Vec::from_iter(others.collect::<BTreeSet<_>>()).join(", ");
    Err(other_platform(if others.is_empty() { "no platform" } else { &others }))
}

fn platform(entry: &Descriptor) -> Option<String> {
    let platform = entry.platform().as_ref()?;
    let variant = platform.variant().as_deref().unwrap_or_default();
    Some(platform_name(&platform.os().to_string(), platform.architecture(), variant))
}

fn platform_name(os: &str, architecture: &Arch, variant: &str) -> String {
    format!("{os}/{architecture}{}{variant}", if variant.is_empty() { "" } else { "/" })
}

fn other_platform(others: &str) -> Failure {
    Failure::Unusable(format!("this node is linux/{}, and the image is for {others}", Arch::default()))
}

fn layer_blob(descriptor: &Descriptor) -> Result<Blob, Failure> {
    let kind = descriptor.media_type().to_string();
    let is_layer = kind.starts_with("application/vnd.oci.image.layer.") || kind.contains(".docker.image.rootfs.");
    if !is_layer || kind.ends_with("+encrypted") {
        return Err(Failure::Unusable(format!("it holds {kind}, which is not a plain layer of a container image")));
    }
    blob(descriptor, MAX_LAYER_BYTES)
}

fn blob(descriptor: &Descriptor, max_bytes: u64) -> Result<Blob, Failure> {
    let (digest, size) = (digest(descriptor.digest().as_ref())?, descriptor.size());
    if size > max_bytes {
        return Err(Failure::Unusable(format!("{digest} has {size} bytes, over the limit of {max_bytes}")));
    }
    Ok(Blob { digest, size })
}

fn digest(text: &str) -> Result<Digest, Failure> {
    Digest::parse(text).ok_or_else(|| Failure::Unusable(format!("it names \"{text}\", which is not a SHA-256 digest")))
}

fn parse<T: DeserializeOwned>(what: &str, json: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(json).map_err(|error| Failure::Unusable(format!("{what} is not an image's: {error}")))
}
