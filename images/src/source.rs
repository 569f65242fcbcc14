//! Where an image's bytes come from: a registry, or a layout on this machine.

use std::io;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use rustix::fs::OFlags;
use tokio::fs::{File, OpenOptions};
use tokio::io::AsyncReadExt;

use crate::digest::Digest;
use crate::documents::{self, Blob, MAX_DOCUMENT_BYTES};
use crate::error::Failure;
use crate::registry::{self, Registry};

/// How long a source may take over a whole document, or over the next bytes of a layer.
const PATIENCE: Duration = Duration::from_secs(60);
const FILE_CHUNK_BYTES: usize = 256 << 10;

pub enum Source<'a> {
    Registry(Box<Registry<'a>>),
    Layout { folder: &'a Path, tag: &'a str },
}

#[derive(Clone, Copy)]
pub enum Shelf {
    Manifests,
    Blobs,
}

impl Source<'_> {
    /// The index or manifest that the reference means now.
    pub async fn top(&self) -> Result<(Digest, Vec<u8>), Failure> {
        match self {
            Source::Registry(registry) => {
                let json = patiently(async { registry.top().await?.whole(MAX_DOCUMENT_BYTES).await }).await?;
                let digest = Digest::of(&json);
                if let Some(promised) = &registry.remote.digest {
                    promised.check("the manifest", &digest)?;
                }
                Ok((digest, json))
            }
            Source::Layout { folder, tag } => {
                let index = folder.join("index.json");
                let json = patiently(async { Body::file(&index).await?.whole(MAX_DOCUMENT_BYTES).await }).await?;
                let blob = documents::tagged(&json, tag)?;
                Ok((blob.digest.clone(), self.document(Shelf::Manifests, &blob).await?))
            }
        }
    }

    pub async fn document(&self, shelf: Shelf, blob: &Blob) -> Result<Vec<u8>, Failure> {
        let json = patiently(async { self.open(shelf, blob).await?.whole(MAX_DOCUMENT_BYTES).await }).await?;
        let what = match shelf {
            Shelf::Manifests => "the manifest",
            Shelf::Blobs => "the configuration",
        };
        blob.digest.check(what, &Digest::of(&json))?;
        Ok(json)
    }

    /// The caller checks the digest.
    pub async fn open(&self, shelf: Shelf, blob: &Blob) -> Result<Body, Failure> {
        match self {
            Source::Registry(registry) => patiently(registry.get(shelf, &blob.digest.to_string())).await,
            Source::Layout { folder, .. } => {
                patiently(Body::file(&folder.join("blobs/sha256").join(blob.digest.hex()))).await
            }
        }
    }
}

pub enum Body {
    Http(Box<reqwest::Response>),
    File(File),
}

impl Body {
    async fn file(path: &Path) -> Result<Body, Failure> {
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => Failure::Missing(format!("{} was not found on this node", path.display())),
            _ => Failure::Unreachable(format!("cannot read {}: {error}", path.display())),
        };
        if !tokio::fs::metadata(path).await.map_err(failed)?.is_file() {
            return Err(Failure::Unusable(format!("{} is not a regular file", path.display())));
        }
        // Should it have become a pipe since, opening it must not hold a thread for good.
        let flags = OFlags::NONBLOCK.bits().cast_signed();
        OpenOptions::new().read(true).custom_flags(flags).open(path).await.map(Body::File).map_err(failed)
    }

    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        let next = async {
            match self {
                Body::Http(response) => response.chunk().await.map_err(registry::broken),
                Body::File(file) => {
                    let mut chunk = Vec::with_capacity(FILE_CHUNK_BYTES);
                    let read = file.read_buf(&mut chunk).await;
                    let count = read.map_err(|error| Failure::Unreachable(format!("cannot read a file: {error}")))?;
                    Ok((count > 0).then(|| chunk.into()))
                }
            }
        };
        patiently(next).await
    }

    pub async fn whole(mut self, max_bytes: u64) -> Result<Vec<u8>, Failure> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if (bytes.len() + chunk.len()) as u64 > max_bytes {
                return Err(Failure::Unusable(format!("one of its documents is over the limit of {max_bytes} bytes")));
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }
}

async fn patiently<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let stalled = |_| Failure::Unreachable(format!("the transfer stalled for {} s", PATIENCE.as_secs()));
    tokio::time::timeout(PATIENCE, work).await.map_err(stalled)?
}
