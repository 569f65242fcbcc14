//! One pull, from a reference to an image in the cache.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, stream};
use tokio::sync::{Semaphore, mpsc};

use crate::cache::{Cache, Hold};
use crate::documents::{Blob, Document, Layer};
use crate::error::{Failure, blocking};
use crate::reference::Reference;
use crate::registry::{Clients, Registry};
use crate::source::{Body, Shelf, Source};
use crate::{Image, Login, unpack};

/// Pulls that are reading manifests. Counted apart from layers, so that checking a tag never waits for a download.
const MAX_LOOKUPS: usize = 16;
const MAX_DOWNLOADS: usize = 6;
/// Fewer, so that one large image leaves room for others.
const MAX_DOWNLOADS_PER_PULL: usize = 3;
/// Between the network and the thread that unpacks.
const MAX_QUEUED_CHUNKS: usize = 8;
const MAX_NESTED_INDEXES: usize = 4;

pub struct Puller {
    cache: Arc<Cache>,
    clients: Clients,
    lookups: Semaphore,
    downloads: Arc<Semaphore>,
}

impl Puller {
    pub fn new(cache: Arc<Cache>) -> Puller {
        let (lookups, downloads) = (Semaphore::new(MAX_LOOKUPS), Arc::new(Semaphore::new(MAX_DOWNLOADS)));
        Puller { cache, clients: Clients::default(), lookups, downloads }
    }

    pub async fn pull(&self, reference: &Reference, logins: &[Login]) -> Result<Image, Failure> {
        let remote = match reference {
            Reference::Layout { folder, tag } => {
                return self.pull_from(&Source::Layout { folder, tag }, reference).await;
            }
            Reference::Remote(remote) => remote,
        };
        let mut tried = 0;
        let mut missing = None;
        loop {
            let source = Source::Registry(Box::new(Registry::new(&self.clients, remote, logins.get(tried))?));
            tried += 1;
            match self.pull_from(&source, reference).await {
                // Some registries say that what a login may not read is not there.
                Err(failure @ Failure::Missing(_)) if tried < logins.len() => missing = Some(failure),
                Err(Failure::Refused(_)) if tried < logins.len() => {}
                // What a login that was let in has learned says more than another's refusal.
                Err(failure @ Failure::Refused(_)) => return Err(missing.unwrap_or(failure)),
                pulled => return pulled,
            }
        }
    }

    async fn pull_from(&self, source: &Source<'_>, reference: &Reference) -> Result<Image, Failure> {
        let lookup = self.lookups.acquire().await.expect("never closed");
        let (mut id, mut json) = source.top().await?;
        let names = reference.names(&id);
        for _ in 0..=MAX_NESTED_INDEXES {
            let document = Document::read(&json)?;
            if let Document::Index(entry) = &document {
                id = entry.digest.clone();
            }
            let (cache, known, as_names) = (self.cache.clone(), id.clone(), names.clone());
            if let Some(image) = blocking(move || cache.name(&known, &as_names).map_err(Failure::Disk)).await? {
                return Ok(image);
            }
            match document {
                Document::Index(entry) => json = source.document(Shelf::Manifests, &entry).await?,
                Document::Manifest(manifest) => {
                    let config = source.document(Shelf::Blobs, &manifest.config).await?;
                    let (image, layers) = manifest.configure(&id, &config)?;
                    drop((lookup, json, config));
                    let holds = self.layers(source, &layers).await?;
                    let cache = self.cache.clone();
                    return blocking(move || cache.add(&id, image, &holds, &names).map_err(Failure::Disk)).await;
                }
            }
        }
        Err(Failure::Unusable(format!("its indexes are nested more than {MAX_NESTED_INDEXES} deep")))
    }

    /// After a failure no more layers start, but those under way end: nothing is half-made when the error is seen, and
    /// the next try has less to fetch.
    async fn layers(&self, source: &Source<'_>, layers: &[Layer]) -> Result<Vec<Hold>, Failure> {
        let holds: Vec<Hold> = layers.iter().map(|layer| self.cache.hold(&layer.diff_id)).collect();
        let failed = &AtomicBool::new(false);
        let mut work = Vec::new();
        for (layer, hold) in layers.iter().zip(&holds) {
            work.push(async move {
                if failed.load(Ordering::Relaxed) {
                    return Ok(());
                }
                self.layer(source, layer, hold).await.inspect_err(|_| failed.store(true, Ordering::Relaxed))
            });
        }
        let outcomes: Vec<_> = stream::iter(work).buffer_unordered(MAX_DOWNLOADS_PER_PULL).collect().await;
        outcomes.into_iter().collect::<Result<(), _>>()?;
        Ok(holds)
    }

    /// Unpacks while it downloads, so the disk never holds a layer twice.
    async fn layer(&self, source: &Source<'_>, layer: &Layer, hold: &Hold) -> Result<(), Failure> {
        let turn = hold.turn().await;
        let (cache, held) = (self.cache.clone(), hold.clone());
        if blocking(move || Ok(cache.has(&held))).await? {
            return Ok(());
        }
        let download = self.downloads.clone().acquire_owned().await.expect("never closed");
        let body = source.open(Shelf::Blobs, &layer.blob).await?;
        let (sender, receiver) = mpsc::channel(MAX_QUEUED_CHUNKS);
        let (cache, held, wanted) = (self.cache.clone(), hold.clone(), layer.clone());
        // If the pull is cancelled, the thread sees the blob end early, and has tidied up before anyone takes its turn.
        let unpacked = blocking(move || {
            let _until_done = (turn, download);
            let folder = cache.stage().map_err(Failure::Disk)?;
            unpack::layer(Chunks { receiver, current: Bytes::new() }, &wanted, folder.path())?;
            cache.keep(folder, &held).map_err(Failure::Disk)
        });
        let fed = feed(body, &layer.blob, sender).await;
        unpacked.await.map_err(|failure| fed.err().unwrap_or(failure))
    }
}

async fn feed(mut body: Body, blob: &Blob, sender: mpsc::Sender<Bytes>) -> Result<(), Failure> {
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
