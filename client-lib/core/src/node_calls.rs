//! For an agent: the calls that the store relays to its node.

use omega_wire::proto::node_call::Request;
use omega_wire::proto::relay_output::Output;
use omega_wire::proto::{self, RelayInput, RelayOutput};
use omega_wire::{MAX_RELAYED_BYTES, RELAY_QUEUE};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Streaming};

use crate::Client;
use crate::exec::ExecCall;
use crate::forward::ForwardCall;
use crate::link::{Link, Route, rpc};
use crate::logs::LogCall;
use crate::relay::{self, Receiver, Sender};
use crate::retry::Backoff;

/// A request that the store relays to a node's agent.
pub enum NodeCall {
    /// It asks for a pod's output.
    Logs(LogCall),
    /// It runs a command in a pod.
    Exec(ExecCall),
    /// It connects to a port of a pod.
    Forward(ForwardCall),
}

/// Returns the calls for `node`.
pub fn serve(client: &Client, node: &str) -> NodeCalls {
    NodeCalls { link: client.link.clone(), node: node.into(), calls: None }
}

/// The calls for one node.
pub struct NodeCalls {
    link: Link,
    node: String,
    calls: Option<(Streaming<proto::NodeCall>, Route)>,
}

impl NodeCalls {
    /// Waits for a call, reconnecting for as long as it takes. The node is served only while this is awaited.
    pub async fn next(&mut self) -> NodeCall {
        let mut failures = 0;
        loop {
            if self.calls.is_none() {
                let request = proto::ServeCallsRequest { node: self.node.clone() };
                self.calls = self.link.call(rpc!(serve_calls, request)).await.ok();
            }
            if let Some((calls, route)) = &mut self.calls
                && let Ok(Some(proto::NodeCall { id, request })) = calls.message().await
            {
                let ticket = Ticket { id, route: route.clone() };
                match request {
                    Some(Request::Logs(request)) => return NodeCall::Logs(LogCall::new(request, ticket)),
                    Some(Request::Exec(request)) => return NodeCall::Exec(ExecCall::new(request, ticket)),
                    Some(Request::Forward(request)) => return NodeCall::Forward(ForwardCall::new(request, ticket)),
                    None => {
                        let problem = "the node's agent is too old for this; upgrade it".into();
                        ticket.answer().0.finish(Output::Error(problem).into()).await;
                        continue;
                    }
                }
            }
            self.calls = None;
            Backoff::RECONNECT.sleep(failures).await;
            failures = failures.saturating_add(1);
        }
    }
}

/// Identifies a relayed call, and the member at which its caller waits.
pub(crate) struct Ticket {
    id: u64,
    route: Route,
}

impl Ticket {
    pub(crate) fn answer(&self) -> (Sender<RelayOutput>, Receiver<RelayInput, RelayOutput>) {
        let (outgoing, outputs) = mpsc::channel(RELAY_QUEUE);
        drop(outgoing.try_send(RelayOutput::from(Output::Call(self.id))));
        // The inputs come from an untrusted caller, and a whole queue of them is held in memory, so their size is
        // limited.
        let mut rpc = self.route.rpc().max_decoding_message_size(2 * MAX_RELAYED_BYTES);
        let inputs = async move { rpc.answer_call(ReceiverStream::new(outputs)).await.map(Response::into_inner) };
        relay::start(outgoing, inputs)
    }
}
