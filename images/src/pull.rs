//! One pull, from a reference to an image in the cache.

use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, stream};
use tokio::sync::{Semaphore, mpsc};

use crate::cache::{Cache, LayerPin, Provenance};
use crate::digest::Digest;
use crate::documents::{Blob, Document, Layer};
use crate::error::{Failure, blocking};
use crate::login::Fingerprint;
use crate::reference::Reference;
use crate::registry::{Network, Registry};
use crate::source::{Body, ContentKind, Source};
use crate::{Image, Login, hosts, unpack};

/// The limit on pulls that are reading manifests. They are counted apart from layers, so that checking a tag never
/// waits for a download.
const MAX_LOOKUPS: usize = 16;
const MAX_DOWNLOADS: usize = 6;
/// This is below `MAX_DOWNLOADS`, so that one large image leaves room for others.
const MAX_DOWNLOADS_PER_PULL: usize = 3;
/// The limit on chunks between the network and the thread that unpacks.
const MAX_QUEUED_CHUNKS: usize = 8;
const MAX_NESTED_INDEXES: usize = 4;

pub struct Puller {
    cache: Arc<Cache>,
    /// The folder of settings for each registry.
    settings: PathBuf,
    network: Network,
    lookups: Semaphore,
    downloads: Arc<Semaphore>,
}

impl Puller {
    pub fn new(cache: Arc<Cache>, settings: PathBuf) -> Puller {
        let (lookups, downloads) = (Semaphore::new(MAX_LOOKUPS), Arc::new(Semaphore::new(MAX_DOWNLOADS)));
        Puller { cache, settings, network: Network::default(), lookups, downloads }
    }

    /// Pulls an image. With `pinned`, it pulls that image from the reference's repository, whatever the tag names now.
    pub async fn pull(
        &self,
        reference: &Reference,
        pinned: Option<&Digest>,
        logins: &[Login],
    ) -> Result<Image, Failure> {
        // A pinned pull says nothing about the tag.
        let names = if pinned.is_some() { Vec::new() } else { vec![reference.name()] };
        let remote = match reference {
            Reference::Layout { folder, tag } => {
                let provenance = Provenance { names, login: None };
                return self.pull_from(&Source::Layout { folder, tag }, reference, pinned, provenance).await;
            }
            Reference::Remote(remote) => remote,
        };
        let (settings, host) = (self.settings.clone(), remote.host.clone());
        let endpoints = blocking(move || hosts::endpoints(&settings, &host)).await?;
        let mut tried = 0;
        let mut missing = None;
        loop {
            let login = logins.get(tried);
            tried += 1;
            let source = Source::Registry(Box::new(Registry::new(&self.network, &endpoints, remote, login)));
            let provenance = Provenance { names: names.clone(), login: Some(Fingerprint::new(remote, login)) };
            match self.pull_from(&source, reference, pinned.or(remote.digest.as_ref()), provenance).await {
                // Some registries say that what a login may not read is not there.
                Err(failure @ Failure::Missing(_)) if tried < logins.len() => missing = Some(failure),
                Err(Failure::Refused(_)) if tried < logins.len() => {}
                // A "not found" for a login that was accepted says more than another login's refusal.
                Err(failure @ Failure::Refused(_)) => return Err(missing.unwrap_or(failure)),
                pulled => return pulled,
            }
        }
    }

    async fn pull_from(
        &self,
        source: &Source<'_>,
        reference: &Reference,
        wanted: Option<&Digest>,
        mut provenance: Provenance,
    ) -> Result<Image, Failure> {
        let lookup = self.lookups.acquire().await.expect("never closed");
        let (mut id, mut fetched) = source.resolve(wanted).await?;
        for _ in 0..=MAX_NESTED_INDEXES {
            // Any registry can state the digest of another registry's private image. So a bare digest is trusted only
            // in a repository that has served it before. Any other repository has to send the manifest itself.
            let name = reference.name_at(&id);
            let known = name.as_ref().and_then(|name| self.cache.id_of(name));
            provenance.names.extend(name);
            if let Some(known) = known
                && let Some(image) = self.reuse(&known, &provenance).await?
            {
                return Ok(image);
            }
            let json = match fetched.take() {
                Some(json) => json,
                None => source.document(ContentKind::Manifests, &id, None).await?,
            };
            match Document::read(&json)? {
                Document::Index(entry) => id = entry.digest,
                Document::Manifest(manifest) => {
                    if let Some(image) = self.reuse(&id, &provenance).await? {
                        return Ok(image);
                    }
                    let Blob { digest, size } = &manifest.config;
                    let config = source.document(ContentKind::Blobs, digest, Some(*size)).await?;
                    let (image, layers) = manifest.configure(&id, &config)?;
                    drop((lookup, json, config));
                    let pins = self.layers(source, &layers).await?;
                    let cache = self.cache.clone();
                    return blocking(move || cache.add(&id, image, &pins, &provenance).map_err(Failure::Disk)).await;
                }
            }
        }
        Err(Failure::Unusable(format!("its indexes are nested more than {MAX_NESTED_INDEXES} deep")))
    }

    async fn reuse(&self, id: &Digest, provenance: &Provenance) -> Result<Option<Image>, Failure> {
        let (cache, id, provenance) = (self.cache.clone(), id.clone(), provenance.clone());
        blocking(move || cache.reuse(&id, &provenance).map_err(Failure::Disk)).await
    }

    /// Fetches the missing layers. After a failure no more layers start, but those under way finish. So nothing is
    /// half-made when the error is seen, and the next try has less to fetch.
    async fn layers(&self, source: &Source<'_>, layers: &[Layer]) -> Result<Vec<LayerPin>, Failure> {
        let pins: Vec<LayerPin> = layers.iter().map(|layer| self.cache.pin(&layer.diff_id)).collect();
        let failed = &AtomicBool::new(false);
        let mut work = Vec::new();
        for (layer, pin) in layers.iter().zip(&pins) {
            work.push(async move {
                if failed.load(Ordering::Relaxed) {
                    return Ok(());
                }
                self.layer(source, layer, pin).await.inspect_err(|_| failed.store(true, Ordering::Relaxed))
            });
        }
        let outcomes: Vec<_> = stream::iter(work).buffer_unordered(MAX_DOWNLOADS_PER_PULL).collect().await;
        outcomes.into_iter().collect::<Result<(), _>>()?;
        Ok(pins)
    }

    /// Fetches one layer unless it is cached. It unpacks while it downloads, so the disk never holds a layer twice.
    async fn layer(&self, source: &Source<'_>, layer: &Layer, pin: &LayerPin) -> Result<(), Failure> {
        let fetch_guard = pin.lock_for_fetch().await;
        let (cache, pinned_layer) = (self.cache.clone(), pin.clone());
        if blocking(move || Ok(cache.has(&pinned_layer))).await? {
            return Ok(());
        }
        let download = self.downloads.clone().acquire_owned().await.expect("never closed");
        let body = source.open(ContentKind::Blobs, &layer.blob.digest, Some(layer.blob.size)).await?;
        let (sender, receiver) = mpsc::channel(MAX_QUEUED_CHUNKS);
        let (cache, pinned_layer, wanted) = (self.cache.clone(), pin.clone(), layer.clone());
        // If the pull is cancelled, the thread sees the blob end early, and cleans up before another pull can lock the
        // layer.
        let unpacked = blocking(move || {
            let _until_done = (fetch_guard, download);
            let folder = cache.stage().map_err(Failure::Disk)?;
            unpack::layer(Chunks { receiver, current: Bytes::new() }, &wanted, folder.path())?;
            cache.keep(folder, &pinned_layer).map_err(Failure::Disk)
        });
        let fed = feed(body, &layer.blob, sender).await;
        unpacked.await.map_err(|failure| fed.err().unwrap_or(failure))
    }
}

async fn feed(mut body: Body<'_>, blob: &Blob, sender: mpsc::Sender<Bytes>) -> Result<(), Failure> {
    let Blob { digest, size } = blob;
    let mut left = *size;
    while let Some(chunk) = body.chunk().await? {
        left = left
            .checked_sub(chunk.len() as u64)
            .ok_or_else(|| Failure::Corrupt(format!("the layer {digest} is corrupt: it has over {size} bytes")))?;
        if sender.send(chunk).await.is_err() {
            break;
        }
    }
    Ok(())
}

struct Chunks {
    receiver: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(chunk) = self.receiver.blocking_recv() else { return Ok(0) };
            self.current = chunk;
        }
        let count = buffer.len().min(self.current.len());
        self.current.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}
