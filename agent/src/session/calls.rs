//! Answers the calls that the store relays: for logs, for a command, and for a connection.

use omega_core::node_calls::{NodeCall, NodeCalls};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::assigned::Assigned;
use super::{exec_calls, forward_calls, log_calls};
use crate::machine::Machine;

const MAX_QUEUED_CALLS: usize = 16;
const MAX_OPEN_CALLS: usize = 128;

pub struct CallServer {
    calls: mpsc::Receiver<NodeCall>,
    open: JoinSet<()>,
    _listener: JoinSet<()>,
}

impl CallServer {
    pub fn start(mut source: NodeCalls) -> CallServer {
        let (sender, calls) = mpsc::channel(MAX_QUEUED_CALLS);
        let mut listener = JoinSet::new();
        listener.spawn(async move { while sender.send(source.next().await).await.is_ok() {} });
        CallServer { calls, open: JoinSet::new(), _listener: listener }
    }

    /// Waits for the next call. It is safe to cancel.
    pub async fn next(&mut self) -> Option<NodeCall> {
        self.calls.recv().await
    }

    pub fn answer(&mut self, call: NodeCall, machine: &Machine, assigned: &Assigned) {
        while self.open.try_join_next().is_some() {}
        let within_limit = match self.open.len() < MAX_OPEN_CALLS {
            true => Ok(()),
            false => Err(format!(
                "the node already serves its limit of {MAX_OPEN_CALLS} logs, commands and connections; try again later"
            )),
        };
        match call {
            NodeCall::Logs(call) => {
                let run =
                    machine.find_run(&assigned.key(call.pod), call.options.container.as_deref(), call.options.previous);
                self.open.spawn(log_calls::answer(call, within_limit.and(run)));
            }
            NodeCall::Exec(call) => {
                let run = machine.find_running(&assigned.key(call.pod), call.options.container.as_deref());
                self.open.spawn(exec_calls::answer(call, within_limit.and(run)));
            }
            NodeCall::Forward(call) => {
                let (network, port) = (within_limit.and(machine.network_of(&assigned.key(call.pod))), call.port);
                self.open.spawn(call.answer(async move { forward_calls::connect(network?, port).await }));
            }
        }
    }
}
