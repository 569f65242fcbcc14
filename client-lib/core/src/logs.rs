//! A pod's output, relayed by the store from its agent: the reader's end and the agent's.

use omega_cell::{Revision, Uid};
use omega_wire::proto;
use omega_wire::proto::relay_output::Output;
use tonic::Streaming;

use crate::link::{Route, rpc};
use crate::node_calls::Ticket;
use crate::relay::Sender;
use crate::{Client, Result};

/// Which of a pod's output to read.
///
/// ```
/// use omega_core::logs::LogOptions;
///
/// let mut options = LogOptions::default();
/// options.tail_lines = Some(10);
/// assert!(!options.follow);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogOptions {
    /// The container, which may be left out if the pod has only one.
    pub container: Option<String>,
    /// Whether to keep reading until the container ends.
    pub follow: bool,
    /// Whether to read the run before the last restart.
    pub previous: bool,
    /// Start this many lines before the end.
    pub tail_lines: Option<u64>,
    /// For an evicted pod that no longer exists: the revision that removed it.
    pub removed_at: Option<Revision>,
}

/// Reads a pod's output.
///
/// ```no_run
/// use omega_client::Key;
/// use omega_core::logs::LogOptions;
///
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// let hello = client.get(&Key::pod("default", "hello")).await?.unwrap();
/// assert!(omega_core::logs::read(&client, hello.uid(), LogOptions::default()).await?.next().await?.is_some());
/// # Ok(()) }
/// ```
pub async fn read(client: &Client, pod: Uid, options: LogOptions) -> Result<LogStream> {
    let LogOptions { container, follow, previous, tail_lines, removed_at } = options;
    let removed_at = removed_at.map(|revision| revision.0);
    let container = container.unwrap_or_default();
    let request = proto::LogRequest { pod: pod.0, container, follow, previous, tail_lines, removed_at };
    client.link.call(rpc!(logs, request)).await.map(|(chunks, route)| LogStream { chunks, route })
}

/// A pod's output, as it arrives.
///
/// ```no_run
/// use omega_core::logs::LogOptions;
///
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// # let hello = omega_client::Uid(1);
/// let (mut stream, mut output) = (omega_core::logs::read(&client, hello, LogOptions::default()).await?, Vec::new());
/// while let Some(bytes) = stream.next().await? {
///     output.extend(bytes);
/// }
/// assert!(output.starts_with(b"hello"));
/// # Ok(()) }
/// ```
pub struct LogStream {
    route: Route,
    chunks: Streaming<proto::LogChunk>,
}

impl LogStream {
    /// Returns the next bytes, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(self.chunks.message().await.map_err(|status| self.route.error(status))?.map(|chunk| chunk.data.into()))
    }
}

/// A request for a pod's output, as the agent receives it.
pub struct LogCall {
    /// The pod whose output it is.
    pub pod: Uid,
    /// Which part of the output is wanted.
    pub options: LogOptions,
    ticket: Ticket,
}

impl LogCall {
    pub(crate) fn new(request: proto::LogRequest, ticket: Ticket) -> LogCall {
        let proto::LogRequest { pod, container, follow, previous, tail_lines, .. } = request;
        let container = Some(container).filter(|name| !name.is_empty());
        LogCall {
            pod: Uid(pod),
            options: LogOptions { container, follow, previous, tail_lines, removed_at: None },
            ticket,
        }
    }

    /// Accepts the call, and returns the writer for the pod's output.
    pub fn answer(&self) -> LogWriter {
        LogWriter(self.ticket.answer().0)
    }
}

/// The agent's end of one answer. Unless it is finished, the reader is told that the output was cut short.
pub struct LogWriter(Sender<proto::RelayOutput>);

impl LogWriter {
    /// Sends bytes, and waits if the reader is slow. It fails once the reader has gone.
    pub async fn write(&self, bytes: &[u8]) -> Result<()> {
        self.0.send_bytes(bytes, |part| Output::Stdout(part).into()).await
    }

    /// Completes when the reader has gone.
    pub async fn closed(&self) {
        self.0.closed().await;
    }

    /// Ends the answer, with a message for the reader if it failed.
    pub async fn finish(self, outcome: Result<(), String>) {
        self.0.finish(outcome.map_or_else(Output::Error, |()| Output::ExitCode(0)).into()).await;
    }
}
