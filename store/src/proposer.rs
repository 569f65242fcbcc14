//! Group commit: puts all the transactions that are waiting into one log entry.
//!
//! There is no batching delay. An idle store proposes a transaction at once, and a busy one gathers whatever arrives
//! while the earlier entries are synced and applied.

use std::sync::Arc;
use std::time::Instant;

use omega_cell::limits::MAX_TRANSACTION_BYTES;
use openraft::impls::ProgressResponder;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use crate::clock::Timekeeper;
use crate::command::{Batch, Command, Reply};
use crate::metrics::{Counted, METRICS};
use crate::raft::Raft;
use crate::space::DiskMonitor;
use crate::throttle::{Permit, Throttle};

/// One entry is synced while the one before it is applied.
const MAX_ENTRIES_IN_FLIGHT: usize = 2;
/// An entry takes no further transaction once it is this large.
const MAX_ENTRY_BYTES: usize = 1 << 20;
const MAX_WAITING_TRANSACTIONS: usize = 4096;
/// The limit on transactions that are accepted and not yet answered. Beyond it, the store stops reading from its
/// clients.
const MAX_UNANSWERED_BYTES: usize = 4 * MAX_TRANSACTION_BYTES;

struct Proposal {
    command: Command,
    reply: oneshot::Sender<Reply>,
    bytes: OwnedSemaphorePermit,
    permit: Permit,
    taken_on: (Instant, Counted),
}

#[derive(Clone)]
pub struct Proposer {
    proposals: mpsc::Sender<Proposal>,
    unanswered_bytes: Arc<Semaphore>,
    pub throttle: Arc<Throttle>,
    pub disk_monitor: DiskMonitor,
    pub timekeeper: Arc<Timekeeper>,
}

impl Proposer {
    pub fn start(raft: Raft, disk_monitor: DiskMonitor, timekeeper: Arc<Timekeeper>) -> Proposer {
        let (proposals, inbox) = mpsc::channel(MAX_WAITING_TRANSACTIONS);
        tokio::spawn(propose_all(raft, disk_monitor.clone(), timekeeper.clone(), inbox));
        Proposer {
            proposals,
            unanswered_bytes: Arc::new(Semaphore::new(MAX_UNANSWERED_BYTES)),
            throttle: Arc::default(),
            disk_monitor,
            timekeeper,
        }
    }

    /// Queues a command behind the earlier ones. If the reply's sender is dropped, the command's outcome is unknown.
    pub async fn propose(&self, command: Command, bytes: usize) -> oneshot::Receiver<Reply> {
        let permit = self.throttle.admit(&command.author, bytes).await;
        self.propose_admitted(command, bytes, permit).await
    }

    /// Like [`Proposer::propose`], for a command that the throttle has already let through.
    pub async fn propose_admitted(&self, command: Command, bytes: usize, permit: Permit) -> oneshot::Receiver<Reply> {
        let (reply, replied) = oneshot::channel();
        let taken_on = (Instant::now(), Counted::new(&METRICS.queue_depth));
        let share = bytes.min(MAX_TRANSACTION_BYTES) as u32;
        if let Ok(bytes) = self.unanswered_bytes.clone().acquire_many_owned(share).await {
            drop(self.proposals.send(Proposal { command, reply, bytes, permit, taken_on }).await);
        }
        replied
    }
}

async fn propose_all(
    raft: Raft,
    disk_monitor: DiskMonitor,
    timekeeper: Arc<Timekeeper>,
    mut inbox: mpsc::Receiver<Proposal>,
) -> Option<()> {
    let in_flight = Arc::new(Semaphore::new(MAX_ENTRIES_IN_FLIGHT));
    loop {
        let slot = in_flight.clone().acquire_owned().await.ok()?;
        let (mut commands, mut waiting, mut entry_bytes) = (Vec::new(), Vec::new(), 0);
        let mut next = Some(inbox.recv().await?);
        while let Some(Proposal { command, reply, bytes, permit, taken_on }) = next {
            entry_bytes += bytes.num_permits();
            commands.push(command);
            waiting.push((reply, bytes, permit, taken_on));
            let has_room = entry_bytes < MAX_ENTRY_BYTES && commands.len() < MAX_WAITING_TRANSACTIONS;
            next = has_room.then(|| inbox.try_recv().ok()).flatten();
        }
        let (responder, written) = ProgressResponder::complete_only();
        let (time, no_step) = timekeeper.time_for_entry().await;
        let batch = Batch { time, space: disk_monitor.read(), commands: commands.into() };
        raft.client_write_ff(batch, Some(responder)).await.ok()?;
        drop(no_step);
        tokio::spawn(async move {
            let replies = written.await.ok().and_then(Result::ok).map(|response| response.data);
            drop(slot);
            let judged = Instant::now();
            for ((sender, _bytes, permit, taken_on), reply) in waiting.into_iter().zip(replies.unwrap_or_default()) {
                METRICS.commit_seconds.observe((judged - taken_on.0).as_secs_f64());
                if matches!(&reply, Reply::Judged(_, verdicts) if verdicts.iter().all(Result::is_err)) {
                    permit.count_refusal();
                }
                drop(sender.send(reply));
            }
        });
    }
}
