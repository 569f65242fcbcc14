//! Relays a call between its caller and a node's agent, so that agents need no open port. Nothing is stored.
//!
//! Invariant: what an agent sends is read at once, so that no caller can hold up the agent's connection.

use std::collections::hash_map::Entry;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::{StreamExt, TryStreamExt, stream};
use omega_cell::Name;
use omega_wire::proto::node_call::Request;
use omega_wire::proto::relay_output::Output;
use omega_wire::proto::{NodeCall, RelayInput, RelayOutput};
use omega_wire::{MAX_RELAYED_BYTES, RELAY_QUEUE};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::Answers;
use crate::access::Grant;
use crate::clock::wall_time;

/// The limit on calls that an agent has not picked up.
const MAX_QUEUED_CALLS: usize = 64;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Relay(Arc<Mutex<RelayState>>);

#[derive(Default)]
struct RelayState {
    agents: HashMap<Name, mpsc::Sender<NodeCall>>,
    unanswered: HashMap<u64, Unanswered>,
    last_call: u64,
}

struct Unanswered {
    node: Name,
    inputs: Answers<RelayInput>,
    on_answer: oneshot::Sender<Answers<Output>>,
}

impl Relay {
    /// Registers a node's agent, and returns the calls for it. A later registration for the same node ends the earlier
    /// one.
    pub fn register(&self, node: Name) -> Answers<NodeCall> {
        let (sender, calls) = mpsc::channel(MAX_QUEUED_CALLS);
        self.0.lock().agents.insert(node, sender);
        ReceiverStream::new(calls).map(Ok).boxed()
    }

    /// Sends a call to a node's agent, and returns the agent's outputs, from `Call` to an exit code or an error. The
    /// agent gets `inputs` until they end or fail, or the outputs are dropped.
    pub fn ask(&self, node: &Name, request: Request, inputs: Answers<RelayInput>) -> Result<Answers<Output>, Status> {
        let silent = Status::failed_precondition(format!("the agent of {node} does not answer; see `omega get nodes`"));
        let (over, (on_answer, answered)) = (CancellationToken::new(), oneshot::channel());
        let inputs = inputs.take_while(|input| ready(input.is_ok())).take_until(over.clone().cancelled_owned()).boxed();
        let mut state = self.0.lock();
        // Ids follow the clock, so that a late answer to a call from before a restart is not taken for another call's.
        state.last_call = (state.last_call + 1).max(wall_time().0.saturating_mul(1000));
        let id = state.last_call;
        if state.agents.get(node).is_none_or(|agent| agent.try_send(NodeCall { id, request: Some(request) }).is_err()) {
            return Err(silent);
        }
        state.unanswered.insert(id, Unanswered { node: node.clone(), inputs, on_answer });
        let outputs = async {
            let answer = tokio::time::timeout(ANSWER_TIMEOUT, answered).await;
            answer.ok().and_then(Result::ok).ok_or(silent)
        };
        let on_drop = over.drop_guard();
        // The closure owns the guard, so dropping the outputs ends the inputs.
        let keep_guard = move |_: &Result<Output, Status>| {
            let _guard = &on_drop;
        };
        Ok(stream::once(outputs).try_flatten().inspect(keep_guard).boxed())
    }

    /// Hands an agent's outputs to the caller that waits for them, and returns that caller's inputs.
    pub async fn answer(
        &self,
        agent: &Grant,
        mut outputs: Answers<RelayOutput>,
    ) -> Result<Answers<RelayInput>, Status> {
        let Some(Output::Call(id)) = outputs.try_next().await?.and_then(|first| first.output) else {
            return Err(Status::invalid_argument("an answer must begin by naming its call"));
        };
        let Unanswered { node, inputs, on_answer } = match self.0.lock().unanswered.entry(id) {
            Entry::Occupied(call) if agent.speaks_for_node(&call.get().node) => call.remove(),
            _ => return Err(Status::not_found("nobody waits for this answer")),
        };
        let (queue, queued) = mpsc::channel(RELAY_QUEUE);
        drop(queue.try_send(Output::Call(id)));
        drop(on_answer.send(outputs_until_exit(queued, node)));
        tokio::spawn(forward_outputs(outputs, queue));
        Ok(inputs)
    }

    pub fn forget_departed(&self) {
        let mut state = self.0.lock();
        state.agents.retain(|_, agent| !agent.is_closed());
        state.unanswered.retain(|_, call| !call.on_answer.is_closed());
    }
}

/// Moves an agent's outputs into `queue`. Returns when the agent or the caller has gone, or when either has exceeded
/// the flow control window.
async fn forward_outputs(mut outputs: Answers<RelayOutput>, queue: mpsc::Sender<Output>) {
    loop {
        let next = tokio::select! {
            next = outputs.next() => next,
            () = queue.closed() => return,
        };
        let Some(Ok(RelayOutput { output: Some(output) })) = next else { return };
        let is_too_long = matches!(&output, Output::Stdout(it) | Output::Stderr(it) if it.len() > MAX_RELAYED_BYTES);
        if is_too_long || queue.try_send(output).is_err() {
            return;
        }
    }
}

fn outputs_until_exit(queued: mpsc::Receiver<Output>, node: Name) -> Answers<Output> {
    let next = async |open: Option<(mpsc::Receiver<Output>, Name)>| {
        let Some((mut queued, node)) = open else { return Ok(None) };
        match queued.recv().await {
            None => Err(Status::failed_precondition(format!("the agent of {node} went away before it had finished"))),
            Some(Output::Error(problem)) => Err(Status::failed_precondition(problem)),
            Some(last @ Output::ExitCode(_)) => Ok(Some((last, None))),
            Some(output) => Ok(Some((output, Some((queued, node))))),
        }
    };
    stream::try_unfold(Some((queued, node)), next).boxed()
}
