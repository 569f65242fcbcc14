//! Passes a pod's output from its agent to a reader, so that agents need no open port. Nothing is kept.

use std::collections::hash_map::Entry;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::{StreamExt, stream};
use omega_cell::{CellState, Name, Uid};
use omega_wire::proto;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::Answers;
use crate::access::Grant;

/// Requests that an agent has not picked up.
const MAX_QUEUED_CALLS: usize = 64;
const MAX_BUFFERED_CHUNKS: usize = 4;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

type Chunks = mpsc::Receiver<Result<proto::LogChunk, Status>>;

#[derive(Default)]
pub struct Relay(Mutex<Switchboard>);

#[derive(Default)]
struct Switchboard {
    agents: HashMap<Name, mpsc::Sender<proto::LogCall>>,
    unanswered: HashMap<u64, (Name, oneshot::Sender<Chunks>)>,
    last_call: u64,
}

pub fn node_with_logs(cell: &CellState, pod: Option<Uid>) -> Result<Name, Status> {
    let pod = pod.and_then(|pod| cell.object(pod)).ok_or_else(|| Status::not_found("the pod no longer exists"))?;
    let no_logs = |why: String| Status::failed_precondition(format!("{} has no logs: {why}", pod.key()));
    let placement = pod.placement().ok_or_else(|| no_logs("it has not been placed".into()))?;
    match cell.node(placement.node) {
        None => Err(no_logs(format!("its node {} is gone", placement.node_name))),
        Some(node) if node.is_fake() => Err(no_logs(format!("its node {} is fake, so nothing runs", node.name()))),
        Some(node) => Ok(node.name().clone()),
    }
}

impl Relay {
    /// A later registration for the same node ends the earlier one.
    pub fn register(&self, node: Name) -> Answers<proto::LogCall> {
        let (sender, calls) = mpsc::channel(MAX_QUEUED_CALLS);
        self.0.lock().agents.insert(node, sender);
        ReceiverStream::new(calls).map(Ok).boxed()
    }

    pub fn ask(&self, node: &Name, request: proto::LogRequest) -> Result<Answers<proto::LogChunk>, Status> {
        let silent = Status::failed_precondition(format!("the agent of {node} does not answer; see `omega get nodes`"));
        let mut board = self.0.lock();
        board.last_call += 1;
        let (id, (on_answer, answered)) = (board.last_call, oneshot::channel());
        let call = proto::LogCall { id, request: Some(request) };
        if board.agents.get(node).is_none_or(|agent| agent.try_send(call).is_err()) {
            return Err(silent);
        }
        board.unanswered.insert(id, (node.clone(), on_answer));
        let chunks = async {
            match tokio::time::timeout(ANSWER_TIMEOUT, answered).await {
                Ok(Ok(chunks)) => ReceiverStream::new(chunks).boxed(),
                _ => stream::iter([Err(silent)]).boxed(),
            }
        };
        Ok(stream::once(chunks).flatten().boxed())
    }

    /// Returns when the agent has finished or the reader has gone.
    pub async fn forward(&self, grant: &Grant, mut chunks: Streaming<proto::LogChunk>) -> Result<(), Status> {
        let first = chunks.message().await?.unwrap_or_default();
        let on_answer = match self.0.lock().unanswered.entry(first.call) {
            Entry::Occupied(call) if grant.speaks_for_node(&call.get().0) => Some(call.remove().1),
            _ => None,
        };
        let (reader, relayed) = mpsc::channel(MAX_BUFFERED_CHUNKS);
        drop(on_answer.ok_or_else(|| Status::not_found("nobody waits for these logs"))?.send(relayed));
        let mut next = Some(first);
        let problem = loop {
            let Some(chunk) = next else { break "the agent went away before the end of the log".into() };
            let data = proto::LogChunk { data: chunk.data, ..Default::default() };
            let is_read = data.data.is_empty() || reader.send(Ok(data)).await.is_ok();
            if !is_read || chunk.last {
                break chunk.error;
            }
            next = tokio::select! {
                chunk = chunks.message() => chunk.ok().flatten(),
                () = reader.closed() => return Ok(()),
            };
        };
        if !problem.is_empty() {
            drop(reader.send(Err(Status::failed_precondition(problem))).await);
        }
        Ok(())
    }

    pub fn forget_departed(&self) {
        let mut board = self.0.lock();
        board.agents.retain(|_, agent| !agent.is_closed());
        board.unanswered.retain(|_, (_, reader)| !reader.is_closed());
    }
}
