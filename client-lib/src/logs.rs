//! A pod's output, relayed by the store from its agent: the reader's end and the agent's.

use bytes::Bytes;
use omega_cell::Uid;
use omega_wire::proto;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::link::{Link, Route, rpc};
use crate::retry::Backoff;
use crate::{Client, Error, Result};

const MAX_CHUNK_BYTES: usize = 64 << 10;
/// Written and not yet sent. Beyond it the writer waits for the reader.
const MAX_BUFFERED_CHUNKS: usize = 4;

/// Which of a pod's output to read.
///
/// ```
/// use omega_client::LogOptions;
///
/// let mut options = LogOptions::default();
/// options.tail_lines = Some(10);
/// assert!(!options.follow);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogOptions {
    /// May be left out if the pod has one container.
    pub container: Option<String>,
    /// Go on until the container ends.
    pub follow: bool,
    /// The run before the last restart.
    pub previous: bool,
    /// Start this many lines before the end.
    pub tail_lines: Option<u64>,
}

impl Client {
    /// Reads a pod's output.
    ///
    /// ```no_run
    /// use omega_client::{Key, LogOptions};
    ///
    /// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
    /// let hello = client.get(&Key::pod("default", "hello")).await?.unwrap();
    /// assert!(client.logs(hello.uid(), LogOptions::default()).await?.next().await?.is_some());
    /// # Ok(()) }
    /// ```
    pub async fn logs(&self, pod: Uid, options: LogOptions) -> Result<LogStream> {
        let LogOptions { container, follow, previous, tail_lines } = options;
        let container = container.unwrap_or_default();
        let request = proto::LogRequest { pod: pod.0, container, follow, previous, tail_lines };
        self.link.call(rpc!(logs, request)).await.map(|(chunks, route)| LogStream { chunks, route })
    }

    /// For an agent: the requests for the output of `node`'s pods.
    ///
    /// ```no_run
    /// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
    /// let call = client.serve_logs("n1").next().await;
    /// call.answer().finish(Err("this node keeps no logs".into())).await;
    /// # Ok(()) }
    /// ```
    pub fn serve_logs(&self, node: &str) -> LogCalls {
        LogCalls { link: self.link.clone(), node: node.into(), calls: None }
    }
}

/// A pod's output, as it arrives.
///
/// ```no_run
/// use omega_client::LogOptions;
///
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// # let hello = omega_client::Uid(1);
/// let (mut stream, mut output) = (client.logs(hello, LogOptions::default()).await?, Vec::new());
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
    /// The next bytes, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(self.chunks.message().await.map_err(|status| self.route.error(status))?.map(|chunk| chunk.data.into()))
    }
}

/// The requests for one node's logs.
///
/// ```no_run
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// let mut calls = client.serve_logs("n1");
/// loop {
///     calls.next().await.answer().finish(Ok(())).await;
/// }
/// # Ok(()) }
/// ```
pub struct LogCalls {
    link: Link,
    node: String,
    calls: Option<(Streaming<proto::LogCall>, Route)>,
}

impl LogCalls {
    /// Waits for a request, reconnecting for as long as it takes. The node is served only while this is awaited.
    pub async fn next(&mut self) -> LogCall {
        let mut failures = 0;
        loop {
            if self.calls.is_none() {
                let request = proto::ServeLogsRequest { node: self.node.clone() };
                self.calls = self.link.call(rpc!(serve_logs, request)).await.ok();
            }
            if let Some((calls, route)) = &mut self.calls
                && let Ok(Some(proto::LogCall { id, request: Some(request) })) = calls.message().await
            {
                let proto::LogRequest { pod, container, follow, previous, tail_lines } = request;
                let container = Some(container).filter(|name| !name.is_empty());
                let options = LogOptions { container, follow, previous, tail_lines };
                return LogCall { pod: Uid(pod), options, id, route: route.clone() };
            }
            self.calls = None;
            Backoff::RECONNECT.sleep(failures).await;
            failures = failures.saturating_add(1);
        }
    }
}

/// Somebody wants a pod's output.
///
/// ```no_run
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// let call = client.serve_logs("n1").next().await;
/// let writer = call.answer();
/// writer.write(format!("the output of pod {}\n", call.pod).as_bytes()).await?;
/// writer.finish(Ok(())).await;
/// # Ok(()) }
/// ```
pub struct LogCall {
    /// The pod.
    pub pod: Uid,
    /// Which of its output.
    pub options: LogOptions,
    id: u64,
    route: Route,
}

impl LogCall {
    /// Starts the answer.
    pub fn answer(&self) -> LogWriter {
        let (chunks, outgoing) = mpsc::channel(MAX_BUFFERED_CHUNKS);
        drop(chunks.try_send(proto::LogChunk { call: self.id, ..Default::default() }));
        let (mut rpc, reader_gone) = (self.route.rpc(), crate::CancellationToken::new());
        let on_return = reader_gone.clone().drop_guard();
        tokio::spawn(async move {
            // However the call ends, there is nobody to write to afterwards.
            let _: Result<_, Status> = rpc.answer_logs(ReceiverStream::new(outgoing)).await;
            drop(on_return);
        });
        LogWriter { chunks, reader_gone }
    }
}

/// The agent's end of one answer. Unless it is finished, the reader is told that the output was cut short.
///
/// ```no_run
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// let call = client.serve_logs("n1").next().await;
/// let writer = call.answer();
/// writer.write(b"hello\n").await?;
/// if call.options.follow {
///     writer.closed().await;
/// }
/// writer.finish(Ok(())).await;
/// # Ok(()) }
/// ```
pub struct LogWriter {
    chunks: mpsc::Sender<proto::LogChunk>,
    reader_gone: crate::CancellationToken,
}

impl LogWriter {
    /// Sends bytes, and waits if the reader is slow. It fails once the reader has gone.
    pub async fn write(&self, bytes: &[u8]) -> Result<()> {
        for part in bytes.chunks(MAX_CHUNK_BYTES) {
            self.send(proto::LogChunk { data: Bytes::copy_from_slice(part), ..Default::default() }).await?;
        }
        Ok(())
    }

    /// Completes when the reader has gone.
    pub async fn closed(&self) {
        self.reader_gone.cancelled().await;
    }

    /// Ends the answer, with a message for the reader if it failed.
    pub async fn finish(self, outcome: Result<(), String>) {
        drop(
            self.send(proto::LogChunk { last: true, error: outcome.err().unwrap_or_default(), ..Default::default() })
                .await,
        );
    }

    async fn send(&self, chunk: proto::LogChunk) -> Result<()> {
        match self.reader_gone.run_until_cancelled(self.chunks.send(chunk)).await {
            Some(Ok(())) => Ok(()),
            _ => Err(Error::Rejected("the reader has gone".into())),
        }
    }
}
