//! Answers the requests for logs that the store relays.

use std::io;
use std::time::Duration;

use omega_client::{LogCall, LogCalls, LogOptions, LogWriter};
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

use crate::logs::{LogReader, MAX_LOG_BYTES};
use crate::run_folder::RunFolder;

const MAX_QUEUED_CALLS: usize = 16;
const MAX_READERS: usize = 128;
/// Paid only while somebody follows a log.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

pub struct LogServer {
    calls: mpsc::Receiver<LogCall>,
    readers: JoinSet<()>,
    _listener: JoinSet<()>,
}

impl LogServer {
    pub fn start(mut source: LogCalls) -> LogServer {
        let (sender, calls) = mpsc::channel(MAX_QUEUED_CALLS);
        let mut listener = JoinSet::new();
        listener.spawn(async move { while sender.send(source.next().await).await.is_ok() {} });
        LogServer { calls, readers: JoinSet::new(), _listener: listener }
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> Option<LogCall> {
        self.calls.recv().await
    }

    pub fn answer(&mut self, call: LogCall, mut run: Result<RunFolder, String>) {
        while self.readers.try_join_next().is_some() {}
        if self.readers.len() >= MAX_READERS {
            run = Err(format!("the node already serves its limit of {MAX_READERS} log readers; try again later"));
        }
        self.readers.spawn(async move {
            let writer = call.answer();
            let outcome = match run {
                Ok(run) => {
                    send(run, &call.options, &writer).await.map_err(|error| format!("cannot read the log: {error}"))
                }
                Err(why) => Err(why),
            };
            writer.finish(outcome).await;
        });
    }
}

async fn send(run: RunFolder, options: &LogOptions, writer: &LogWriter) -> io::Result<()> {
    let (folder, tail) = (run.clone(), options.tail_lines);
    let mut reader = spawn_blocking(move || LogReader::open(folder.path(), tail)).await??;
    let mut sent = 0;
    // Without the bound, a container that writes faster than the reader reads would be followed for ever.
    while options.follow || sent < MAX_LOG_BYTES {
        // Asked before the read, so that the container's last words are not missed.
        let more_may_come = options.follow && run.control()?.is_some();
        let chunk;
        (chunk, reader) = spawn_blocking(move || (reader.read(), reader)).await?;
        let chunk = chunk?;
        sent = sent.saturating_add(chunk.len());
        let is_over = match chunk.is_empty() {
            true => !more_may_come || timeout(FOLLOW_INTERVAL, writer.closed()).await.is_ok(),
            false => writer.write(&chunk).await.is_err(),
        };
        if is_over {
            break;
        }
    }
    Ok(())
}
