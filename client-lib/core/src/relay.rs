//! One end of a call that the store relays between a caller and an agent.
//!
//! Invariant: what arrives is read at once, however slow its user is. The sender is slowed only by its flow-control
//! window.

use std::sync::Arc;

use omega_wire::proto::relay_input::Input;
use omega_wire::proto::{RelayInput, RelayOutput};
use omega_wire::{MAX_RELAYED_BYTES, RELAY_QUEUE, RELAY_WINDOW, Relayed};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::link::{Link, Route, Rpc};
use crate::{CancellationToken, Error, Result};

/// The sending half of a relayed call. The call ends when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Sender<Out> {
    outgoing: mpsc::Sender<Out>,
    room: Arc<Semaphore>,
    over: CancellationToken,
}

pub(crate) struct Receiver<In, Out> {
    arrived: mpsc::Receiver<Result<In, Status>>,
    outgoing: mpsc::WeakSender<Out>,
}

/// Opens the caller's end of a call, and returns when the pod's agent has taken the call.
pub(crate) async fn call(
    link: &Link,
    first: Input,
) -> Result<(Sender<RelayInput>, Receiver<RelayOutput, RelayInput>, Route)> {
    let is_command = matches!(first, Input::Start(_));
    // Opening may be tried more than once, so the request is sent only afterwards.
    let open = |mut rpc: Rpc| async move {
        let (outgoing, inputs) = mpsc::channel::<RelayInput>(RELAY_QUEUE);
        let inputs = ReceiverStream::new(inputs);
        let answer = if is_command { rpc.exec(inputs).await } else { rpc.forward(inputs).await };
        answer.map(|answer| answer.map(|outputs| (outgoing, outputs)))
    };
    let ((outgoing, mut outputs), route) = link.call(open).await?;
    drop(outgoing.try_send(first.into()));
    outputs.message().await.map_err(|status| route.error(status))?;
    let (sender, outputs) = start(outgoing, std::future::ready(Ok(outputs)));
    Ok((sender, outputs, route))
}

/// Starts relaying. `outgoing` feeds the call's requests, and `incoming` completes with its replies.
pub(crate) fn start<In: Relayed, Out: Relayed>(
    outgoing: mpsc::Sender<Out>,
    incoming: impl Future<Output = Result<Streaming<In>, Status>> + Send + 'static,
) -> (Sender<Out>, Receiver<In, Out>) {
    let (arrivals, arrived) = mpsc::channel(RELAY_QUEUE);
    let receiver = Receiver { arrived, outgoing: outgoing.downgrade() };
    let sender = Sender { outgoing, room: Arc::new(Semaphore::new(RELAY_WINDOW)), over: CancellationToken::new() };
    let (room, over) = (sender.room.clone(), sender.over.clone());
    tokio::spawn(async move {
        let _on_return = over.drop_guard();
        if let Err(status) = receive_all(incoming, &arrivals, &room).await {
            drop(arrivals.try_send(Err(status)));
        }
    });
    (sender, receiver)
}

async fn receive_all<In: Relayed>(
    incoming: impl Future<Output = Result<Streaming<In>, Status>>,
    arrivals: &mpsc::Sender<Result<In, Status>>,
    room: &Semaphore,
) -> Result<(), Status> {
    let mut incoming = incoming.await?;
    while let Some(message) = incoming.message().await? {
        if message == In::TAKEN {
            room.add_permits(1);
        } else if let Err(mpsc::error::TrySendError::Full(_)) = arrivals.try_send(Ok(message)) {
            // The other end does not keep to its window.
            break;
        }
    }
    Ok(())
}

impl<Out: Relayed> Sender<Out> {
    /// Sends a message, and waits while the window is full. It fails once the other end has gone.
    pub(crate) async fn send(&self, message: Out) -> Result<()> {
        let send = async {
            let permit = self.room.acquire().await.ok()?;
            self.outgoing.send(message).await.ok().map(|()| permit.forget())
        };
        let sent = self.over.run_until_cancelled(send).await.flatten();
        sent.ok_or_else(|| Error::Rejected("the other end has gone".into()))
    }

    pub(crate) async fn send_bytes(&self, bytes: &[u8], message: fn(Vec<u8>) -> Out) -> Result<()> {
        for part in bytes.chunks(MAX_RELAYED_BYTES) {
            self.send(message(part.to_vec())).await?;
        }
        Ok(())
    }

    /// Sends the last message, which needs no room in the window.
    pub(crate) async fn finish(self, last: Out) {
        drop(self.over.run_until_cancelled(self.outgoing.send(last)).await);
    }

    pub(crate) async fn closed(&self) {
        self.over.cancelled().await;
    }
}

impl<In, Out: Relayed> Receiver<In, Out> {
    /// Waits for the next message, and returns `None` when the call is over. It is safe to cancel.
    pub(crate) async fn next(&mut self) -> Option<Result<In, Status>> {
        let message = self.arrived.recv().await?;
        if let Some(outgoing) = self.outgoing.upgrade() {
            drop(outgoing.try_send(Out::TAKEN));
        }
        Some(message)
    }
}
