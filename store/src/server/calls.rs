//! The calls that a node's agent answers: for logs, for a command, and for a connection.

use std::future::ready;

use futures_util::{StreamExt, TryStreamExt, stream};
use omega_cell::{CellState, Name, Object, Uid};
use omega_wire::proto::node_call::Request;
use omega_wire::proto::relay_input::Input;
use omega_wire::proto::relay_output::Output;
use omega_wire::proto::{self, RelayInput, RelayOutput};
use omega_wire::{RELAY_QUEUE, Relayed};
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::auth::{Caller, object_of};
use super::{Answers, Service};
use crate::access::{Call, Entry};

const MAX_COMMAND_BYTES: usize = 256 << 10;

fn gone() -> Status {
    Status::not_found("the pod no longer exists")
}

/// Returns the node whose agent has the pod, or the reason why there is none.
fn node_of(pod: &Object, cell: &CellState) -> Result<Name, String> {
    let placement = pod.placement().ok_or("it has not been placed")?;
    match cell.node(placement.node) {
        None => Err(format!("its node {} is gone", placement.node_name)),
        Some(node) if node.is_fake() => Err(format!("its node {} is fake, so nothing runs", node.name())),
        Some(node) => Ok(node.name().clone()),
    }
}

pub fn logs(
    service: &Service,
    pod: Option<Object>,
    request: proto::LogRequest,
) -> Result<Answers<proto::LogChunk>, Status> {
    let pod = pod.ok_or_else(gone)?;
    let node = node_of(&pod, &service.replica.machine.read().cell)
        .map_err(|why| Status::failed_precondition(format!("{} has no logs: {why}", pod.key())))?;
    // A client that reads logs sends nothing, so the store acknowledges each chunk on its behalf.
    let (taken, inputs) = mpsc::channel(RELAY_QUEUE);
    let outputs = service.relay.ask(&node, Request::Logs(request), ReceiverStream::new(inputs).boxed())?;
    let as_chunk = move |output| {
        let Output::Stdout(data) = output else { return ready(Ok(None)) };
        drop(taken.try_send(Ok(RelayInput::TAKEN)));
        ready(Ok(Some(proto::LogChunk { data: data.into() })))
    };
    Ok(outputs.try_filter_map(as_chunk).boxed())
}

/// Relays an `exec` or a port forward between the caller and the pod's agent.
pub fn enter(service: &Service, caller: Caller, entry: Entry, inputs: Streaming<RelayInput>) -> Answers<RelayOutput> {
    // Each direction is ended separately, since a caller that reads nothing could otherwise go on typing after its
    // credential is revoked. Both also end when this member has no leader, since it would not learn of a revocation.
    let mut inputs =
        service.while_true(caller.clone().until_revoked(inputs.boxed()), |leader_status| leader_status.has_leader);
    let (replica, consensus, relay) = (service.replica.clone(), service.consensus.clone(), service.relay.clone());
    let (grant, who) = (caller.grant.clone(), caller.name());
    let outputs = async move {
        let (pod, checked, request) = match (entry, inputs.try_next().await?.and_then(|first| first.input)) {
            (Entry::Command, Some(Input::Start(it))) => (it.pod, check_command(&it), Request::Exec(it)),
            (Entry::Port, Some(Input::Forward(it))) => (it.pod, check_port(it.port), Request::Forward(it)),
            _ => return Err(Status::invalid_argument("the call must begin by naming its command or its port")),
        };
        let pod = object_of(&replica, &consensus, Uid(pod)).await?.ok_or_else(gone)?;
        grant.check_call(Call::Enter(entry, Some(&pod)))?;
        checked.map_err(Status::invalid_argument)?;
        let node = match node_of(&pod, &replica.machine.read().cell) {
            Ok(_) if !pod.may_be_running() => Err("it has ended".into()),
            node => node,
        };
        let refuse = |why| Status::failed_precondition(format!("cannot {} {}: {why}", entry.deed(), pod.key()));
        let node = node.map_err(refuse)?;
        match &request {
            Request::Forward(it) => tracing::info!(caller = %who, pod = %pod.key(), port = it.port, "port-forward"),
            // The command is not logged, because its arguments may be secret.
            _ => tracing::info!(caller = %who, pod = %pod.key(), "exec"),
        }
        relay.ask(&node, request, inputs)
    };
    let outputs = stream::once(outputs).try_flatten().map_ok(RelayOutput::from).boxed();
    service.while_true(caller.until_revoked(outputs), |leader_status| leader_status.has_leader)
}

fn check_port(port: u32) -> Result<(), &'static str> {
    if matches!(u16::try_from(port), Ok(1..)) { Ok(()) } else { Err("a port is a number from 1 to 65535") }
}

fn check_command(request: &proto::ExecRequest) -> Result<(), &'static str> {
    match &request.command {
        words if words.first().is_none_or(String::is_empty) => Err("the command is empty; name a program"),
        words if words.iter().any(|word| word.contains('\0')) => Err("the command has a NUL byte; leave that out"),
        _ if request.encoded_len() > MAX_COMMAND_BYTES => {
            Err("the command is past the limit of 256 KiB; send long text to its standard input")
        }
        _ => Ok(()),
    }
}
