//! Reads a replica's database at one moment, on a thread of its own, while commits go on.

use std::io::{self, BufWriter, Result, Write};
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};

use crate::archive::{ArchiveWriter, Section};
use crate::backup;
use crate::database::{Applied, View};
use crate::replica::Replica;

const PIECE_BYTES: usize = 256 << 10;
/// With this many pieces buffered, reading waits for the receiver.
const MAX_BUFFERED_PIECES: usize = 4;

/// The pieces of an archive, as it is being written. The archive is complete only if its checksum arrives.
pub type Pieces = mpsc::Receiver<Result<Bytes>>;

/// Runs `read` on a view of the database, on a blocking thread. Returns as soon as the view has been taken, with the
/// view's log position and a handle for the result.
async fn with_view<T: Send + 'static>(
    replica: &Arc<Replica>,
    read: impl FnOnce(View) -> T + Send + 'static,
) -> Result<(Applied, tokio::task::JoinHandle<T>)> {
    let (replica, (on_view, viewed)) = (replica.clone(), oneshot::channel());
    let reading = tokio::task::spawn_blocking(move || {
        let (applied, view) = replica.view();
        drop(on_view.send(applied));
        read(view)
    });
    Ok((viewed.await.map_err(io::Error::other)?, reading))
}

/// Exports the current state, with up to `journal_bytes` of the newest journal entries.
pub async fn snapshot(replica: &Arc<Replica>, journal_bytes: u64) -> Result<(Applied, Pieces)> {
    export(replica, move |view, archive| {
        view.rows(|key, value| archive.add(Section::Row, key, value))?;
        view.newest_journal(journal_bytes, |key, value| archive.add(Section::Journal, key, value))
    })
    .await
}

/// Exports `files`, the state and the whole journal, without the old values of Secrets.
pub async fn backup(replica: &Arc<Replica>, files: Vec<(&'static str, Vec<u8>)>) -> Result<Pieces> {
    let exported = export(replica, move |view, archive| {
        files.iter().try_for_each(|(name, bytes)| archive.add(Section::File, name.as_bytes(), bytes))?;
        view.rows(|key, value| archive.add(Section::Row, key, &backup::row(key, value)?))?;
        view.newest_journal(u64::MAX, |key, value| archive.add(Section::Journal, key, &backup::journal_entry(value)?))
    });
    Ok(exported.await?.1)
}

async fn export(
    replica: &Arc<Replica>,
    fill: impl FnOnce(&View, &mut ArchiveWriter<BufWriter<Sender>>) -> Result<()> + Send + 'static,
) -> Result<(Applied, Pieces)> {
    let (sender, pieces) = mpsc::channel(MAX_BUFFERED_PIECES);
    let write = move |view: View| {
        let write = || {
            let mut archive =
                ArchiveWriter::new(BufWriter::with_capacity(PIECE_BYTES, Sender(&sender)), view.format()?)?;
            fill(&view, &mut archive)?;
            archive.finish()
        };
        if let Err(error) = write() {
            drop(sender.blocking_send(Err(error)));
        }
    };
    Ok((with_view(replica, write).await?.0, pieces))
}

/// Starts to hash every row. Members that have applied the same entries must get the same hash.
pub async fn hash(replica: &Arc<Replica>) -> Result<tokio::task::JoinHandle<Result<blake3::Hash>>> {
    let hash = |view: View| {
        let mut archive = ArchiveWriter::new(io::sink(), view.format()?)?;
        view.rows(|key, value| archive.add(Section::Row, key, value))?;
        archive.finish()
    };
    Ok(with_view(replica, hash).await?.1)
}

struct Sender<'a>(&'a mpsc::Sender<Result<Bytes>>);

impl Write for Sender<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE_BYTES)];
        let sent = self.0.blocking_send(Ok(Bytes::copy_from_slice(piece)));
        sent.map(|()| piece.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}
