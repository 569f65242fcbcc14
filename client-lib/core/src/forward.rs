//! A TCP connection to a pod's port, relayed by the store: the caller's end and the agent's.
//!
//! It reuses the messages of `exec`. `Stdin` carries bytes to the pod and `Stdout` bytes from it. `CloseStdin` and
//! `CloseStdout` each close one direction, and `ExitCode` ends the call.

use std::io;

use omega_cell::Uid;
use omega_wire::proto::relay_input::Input;
use omega_wire::proto::relay_output::Output;
use omega_wire::{MAX_RELAYED_BYTES, Relayed, proto};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::ReadHalf;

use crate::node_calls::Ticket;
use crate::relay::{self, Sender};
use crate::{Client, Error, Result};

/// Joins `local` to a port of the pod, until both have closed their sides or one has gone.
pub async fn connect(client: &Client, pod: Uid, port: u16, mut local: TcpStream) -> Result<()> {
    let request = proto::ForwardRequest { pod: pod.0, port: port.into() };
    let (sender, mut outputs, route) = relay::call(&client.link, Input::Forward(request)).await?;
    let (from_local, mut to_local) = local.split();
    let receive = async {
        loop {
            let output = outputs.next().await.transpose().map_err(|status| route.error(status))?;
            let written = match output.and_then(|output| output.output) {
                Some(Output::Stdout(bytes)) => to_local.write_all(&bytes).await,
                Some(Output::CloseStdout(_)) => to_local.shutdown().await,
                Some(Output::ExitCode(_)) => return Ok(()),
                _ => return Err(Error::Protocol("it has neither data nor an end".into())),
            };
            if written.is_err() {
                return Ok(());
            }
        }
    };
    let send = send_all(from_local, &sender, |bytes| Input::Stdin(bytes).into(), Input::CloseStdin(true).into());
    tokio::select! {
        outcome = receive => outcome,
        Err(_) = send => Ok(()),
    }
}

/// Sends all that `from` yields, and then `close`. It fails only if reading fails. If the other end has gone, the
/// receiving half reports why.
async fn send_all<Out: Relayed>(
    mut from: ReadHalf<'_>,
    to: &Sender<Out>,
    data: fn(Vec<u8>) -> Out,
    close: Out,
) -> io::Result<()> {
    let mut buffer = vec![0; MAX_RELAYED_BYTES];
    while let length @ 1.. = from.read(&mut buffer).await? {
        if to.send_bytes(&buffer[..length], data).await.is_err() {
            return Ok(());
        }
    }
    drop(to.send(close).await);
    Ok(())
}

/// A request for a connection to a pod's port, as the agent receives it.
pub struct ForwardCall {
    /// The pod to connect to.
    pub pod: Uid,
    /// The port in that pod.
    pub port: u16,
    ticket: Ticket,
}

impl ForwardCall {
    pub(crate) fn new(request: proto::ForwardRequest, ticket: Ticket) -> ForwardCall {
        ForwardCall { pod: Uid(request.pod), port: request.port.try_into().unwrap_or(0), ticket }
    }

    /// Joins the caller to the connection that `connect` gives, or tells it why there is none.
    pub async fn answer(self, connect: impl Future<Output = Result<TcpStream, String>>) {
        let (sender, mut inputs) = self.ticket.answer();
        let converse = async {
            let mut connection = connect.await?;
            let (from_pod, mut to_pod) = connection.split();
            let receive = async {
                while let Some(Input::Stdin(bytes)) = inputs.next().await.and_then(|input| input.ok()?.input) {
                    // A pod that has stopped reading may still have an answer on its way.
                    drop(to_pod.write_all(&bytes).await);
                }
                drop(to_pod.shutdown().await);
                Ok(())
            };
            let send = send_all(from_pod, &sender, |it| Output::Stdout(it).into(), Output::CloseStdout(true).into());
            tokio::try_join!(receive, send).map_err(|error| format!("the connection to the pod broke: {error}"))
        };
        let last = tokio::select! {
            outcome = converse => outcome.map_or_else(Output::Error, |_| Output::ExitCode(0)),
            () = sender.closed() => return,
        };
        sender.finish(last.into()).await;
    }
}
