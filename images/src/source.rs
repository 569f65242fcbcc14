//! Where an image's bytes come from: a registry, or a layout on this machine.

use std::io;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use rustix::fs::OFlags;
use tokio::fs::{File, OpenOptions};
use tokio::io::AsyncReadExt;

use crate::digest::Digest;
use crate::documents::{self, MAX_DOCUMENT_BYTES};
use crate::error::Failure;
use crate::registry::{Download, Registry};

/// How long a source may take to send an answer, a whole document, or the next bytes of a layer.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const FILE_CHUNK_BYTES: usize = 256 << 10;

pub enum Source<'a> {
    Registry(Box<Registry<'a>>),
    Layout { folder: &'a Path, tag: &'a str },
}

/// The part of a registry's API that serves a digest.
#[derive(Clone, Copy)]
pub enum ContentKind {
    Manifests,
    Blobs,
}

impl Source<'_> {
    /// Returns the digest of the index or manifest `wanted`, or else of the one that the tag means now, and its bytes
    /// if they had to be read. Success shows that the source lets this caller read it.
    pub async fn resolve(&self, wanted: Option<&Digest>) -> Result<(Digest, Option<Vec<u8>>), Failure> {
        match (self, wanted) {
            (Source::Registry(registry), _) => {
                if let Some(digest) = registry.resolve(wanted).await? {
                    return Ok((digest, None));
                }
                let json = Body::Http(Box::new(registry.get_top(wanted).await?)).whole().await?;
                let digest = Digest::of(&json);
                wanted.map_or(Ok(()), |wanted| wanted.check("the manifest", &digest))?;
                Ok((digest, Some(json)))
            }
            (Source::Layout { .. }, Some(wanted)) => Ok((wanted.clone(), None)),
            (Source::Layout { folder, tag }, None) => {
                let json = with_stall_timeout(Body::file(&folder.join("index.json"))).await?.whole().await?;
                Ok((documents::tagged(&json, tag)?.digest, None))
            }
        }
    }

    pub async fn document(
        &self,
        content_kind: ContentKind,
        digest: &Digest,
        size: Option<u64>,
    ) -> Result<Vec<u8>, Failure> {
        let json = self.open(content_kind, digest, size).await?.whole().await?;
        let what = match content_kind {
            ContentKind::Manifests => "the manifest",
            ContentKind::Blobs => "the configuration",
        };
        digest.check(what, &Digest::of(&json))?;
        Ok(json)
    }

    /// Opens a manifest or a blob. The caller must check the digest.
    pub async fn open(
        &self,
        content_kind: ContentKind,
        digest: &Digest,
        size: Option<u64>,
    ) -> Result<Body<'_>, Failure> {
        match self {
            Source::Registry(registry) => Ok(Body::Http(Box::new(registry.get(content_kind, digest, size).await?))),
            Source::Layout { folder, .. } => {
                with_stall_timeout(Body::file(&folder.join("blobs/sha256").join(digest.hex()))).await
            }
        }
    }
}

pub enum Body<'a> {
    Http(Box<Download<'a>>),
    File(File),
}

impl<'a> Body<'a> {
    async fn file(path: &Path) -> Result<Body<'a>, Failure> {
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => Failure::Missing(format!("{} was not found on this node", path.display())),
            _ => Failure::Unreachable(format!("cannot read {}: {error}", path.display())),
        };
        if !tokio::fs::metadata(path).await.map_err(failed)?.is_file() {
            return Err(Failure::Unusable(format!("{} is not a regular file", path.display())));
        }
        // If the file has become a pipe since the check, opening it must not block a thread for ever.
        let flags = OFlags::NONBLOCK.bits().cast_signed();
        OpenOptions::new().read(true).custom_flags(flags).open(path).await.map(Body::File).map_err(failed)
    }

    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        match self {
            Body::Http(download) => download.chunk().await,
            Body::File(file) => {
                let mut chunk = Vec::with_capacity(FILE_CHUNK_BYTES);
                let read = with_stall_timeout(async { Ok(file.read_buf(&mut chunk).await) }).await?;
                let count = read.map_err(|error| Failure::Unreachable(format!("cannot read a file: {error}")))?;
                Ok((count > 0).then(|| chunk.into()))
            }
        }
    }

    async fn whole(mut self) -> Result<Vec<u8>, Failure> {
        let read = async {
            let mut bytes = Vec::new();
            while let Some(chunk) = self.chunk().await? {
                if (bytes.len() + chunk.len()) as u64 > MAX_DOCUMENT_BYTES {
                    let cause = format!("one of its documents is over the limit of {MAX_DOCUMENT_BYTES} bytes");
                    return Err(Failure::Unusable(cause));
                }
                bytes.extend_from_slice(&chunk);
            }
            Ok(bytes)
        };
        with_stall_timeout(read).await
    }
}

pub async fn with_stall_timeout<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    tokio::time::timeout(STALL_TIMEOUT, work).await.map_err(|_| Failure::Stalled)?
}
