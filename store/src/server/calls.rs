//! The calls that a node's agent answers: for logs, for a command, and for what is used.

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

use super::gate::{Caller, object_of};
use super::{Answers, Service};
use crate::access::{Call, Grant};

const MAX_COMMAND_BYTES: usize = 256 << 10;

fn gone() -> Status {
    Status::not_found("the pod no longer exists")
}

/// The node whose agent has the pod, or why there is none.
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
    // A reader of logs sends nothing, so the store says for it what has been taken.
    let (taken, inputs) = mpsc::channel(RELAY_QUEUE);
    let outputs = service.relay.ask(&node, Request::Logs(request), ReceiverStream::new(inputs).boxed())?;
    let as_chunk = move |output| {
        let Output::Stdout(data) = output else { return ready(Ok(None)) };
        drop(taken.try_send(Ok(RelayInput::TAKEN)));
        ready(Ok(Some(proto::LogChunk { data: data.into() })))
    };
    Ok(outputs.try_filter_map(as_chunk).boxed())
}

pub fn exec(service: &Service, caller: Caller, inputs: Streaming<RelayInput>) -> Answers<RelayOutput> {
    // Each direction ends by itself, since a caller that reads nothing could otherwise go on typing once it is revoked.
    // A member without a leader would not hear of that.
    let mut inputs = service.while_it_holds(caller.clone().escort(inputs.boxed()), |touch| touch.has_leader);
    let (replica, consensus, relay) = (service.replica.clone(), service.consensus.clone(), service.relay.clone());
    let (grant, who) = (caller.grant.clone(), caller.name());
    let outputs = async move {
        let Some(Input::Start(request)) = inputs.try_next().await?.and_then(|first| first.input) else {
            return Err(Status::invalid_argument("the call must begin by naming its command"));
        };
        let pod = object_of(&replica, &consensus, Uid(request.pod)).await?.ok_or_else(gone)?;
        grant.check_call(Call::Exec(Some(&pod)))?;
        check_command(&request).map_err(Status::invalid_argument)?;
        let node = match node_of(&pod, &replica.machine.read().cell) {
            Ok(_) if !pod.may_be_running() => Err("it has ended".into()),
            node => node,
        };
        let node = node.map_err(|why| Status::failed_precondition(format!("{} runs no commands: {why}", pod.key())))?;
        // Not the command, whose arguments may be secret.
        tracing::info!(caller = %who, pod = %pod.key(), "exec");
        relay.ask(&node, Request::Exec(request), inputs)
    };
    let outputs = stream::once(outputs).try_flatten().map_ok(RelayOutput::from).boxed();
    service.while_it_holds(caller.escort(outputs), |touch| touch.has_leader)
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

/// The error says why the node has no figures.
pub async fn usage(service: &Service, grant: &Grant, request: proto::UsageRequest) -> Result<proto::NodeUsage, Status> {
    let node = match service.replica.machine.read().cell.node_named(&request.node) {
        None => return Err(Status::not_found("the node no longer exists")),
        Some(node) if node.is_fake() => return Err(Status::failed_precondition("the node is fake, so nothing runs")),
        Some(node) => node.name().clone(),
    };
    let mut outputs = service.relay.ask(&node, Request::Usage(request), stream::pending().boxed())?;
    let (_call, last) = (outputs.try_next().await?, outputs.try_next().await?);
    let Some(Output::Usage(mut usage)) = last else {
        return Err(Status::failed_precondition(format!("the agent of {node} has sent no figures")));
    };
    let cell = &service.replica.machine.read().cell;
    let is_shown = |pod: &Object| grant.sees_key(pod.key()) && pod.placement().is_some_and(|it| it.node_name == node);
    usage.containers.retain(|container| cell.object(Uid(container.pod)).is_some_and(is_shown));
    Ok(usage)
}
