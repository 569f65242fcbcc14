//! Sends a log through the store.

use std::io;
use std::time::Duration;

use omega_core::logs::{LogCall, LogOptions, LogWriter};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::logs::{LogReader, MAX_LOG_BYTES};
use crate::run_folder::RunFolder;

/// How often a log is polled, which happens only while somebody follows it.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

pub async fn answer(call: LogCall, run: Result<RunFolder, String>) {
    let writer = call.answer();
    let outcome = match run {
        Ok(run) => send(run, &call.options, &writer).await.map_err(|error| format!("cannot read the log: {error}")),
        Err(why) => Err(why),
    };
    writer.finish(outcome).await;
}

async fn send(run: RunFolder, options: &LogOptions, writer: &LogWriter) -> io::Result<()> {
    let (folder, tail) = (run.clone(), options.tail_lines);
    let mut reader = spawn_blocking(move || LogReader::open(folder.path(), tail)).await??;
    let mut sent = 0;
    // Without the bound, a container that writes faster than the reader reads would be followed for ever.
    while options.follow || sent < MAX_LOG_BYTES {
        // This is checked before the read, so that the container's last output is not missed.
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
