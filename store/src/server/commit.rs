//! Takes one session's transactions into the log, and answers them in the order that they came.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use omega_cell::{Group, Name, Outcome, Revision, Transaction, Verdict};
use omega_wire::{decode_author, decode_transaction, encode_verdict, proto};
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status, Streaming};

use super::auth::Caller;
use super::{Answers, Service, read};
use crate::access::{Denied, Grant};
use crate::command::{Command, Position, Reply, TransactionId};
use crate::consensus::Consensus;
use crate::proposer::Proposer;
use crate::replica::Replica;
use crate::throttle::{Payers, Shares, shares};

/// The limit for one stream. Beyond it, the store reads no more from that client until the client takes its answers.
const MAX_UNANSWERED: usize = 128;

pub fn serve(
    service: &Service,
    caller: Caller,
    mut requests: Streaming<proto::CommitRequest>,
) -> Answers<proto::CommitReply> {
    let (unanswered, in_order) = mpsc::channel(MAX_UNANSWERED);
    let (proposer, replica, consensus) = (service.proposer.clone(), service.replica.clone(), service.consensus.clone());
    let mut admission = Admission { caller, replica: replica.clone(), consensus: consensus.clone() };
    tokio::spawn(async move {
        while let Some(request) = requests.next().await {
            let proposed = match admission.admit(request).await {
                Ok((command, bytes)) => Ok(propose(&proposer, &admission.replica, command, bytes).await),
                Err(status) => Err(status),
            };
            let is_last = proposed.is_err();
            if unanswered.send(proposed).await.is_err() || is_last {
                break;
            }
        }
    });
    ReceiverStream::new(in_order).then(move |proposed| answer(replica.clone(), consensus.clone(), proposed)).boxed()
}

/// A command on its way into the log.
struct Proposed {
    reply: oneshot::Receiver<Reply>,
    payers: Payers,
}

/// Waits until the throttle lets the command through, and queues it.
async fn propose(proposer: &Proposer, replica: &Replica, command: Command, bytes: usize) -> Proposed {
    let shares = match proposer.throttle.charges_tenants(&command.author) {
        true => shares(&command.transaction, bytes, &replica.machine.read().cell),
        false => Shares::new(),
    };
    let permit = proposer.throttle.admit_shared(&command.author, bytes, shares).await;
    Proposed { payers: permit.payers.clone(), reply: proposer.propose_admitted(command, bytes, permit).await }
}

/// Rewrites tonic's error for a message that is too long, since that status code means something else in this API.
fn past_the_limit(status: Status) -> Status {
    match status.code() {
        Code::OutOfRange => Status::invalid_argument("the transaction is past the limit of 16 MiB; send it in parts"),
        _ => status,
    }
}

struct Admission {
    caller: Caller,
    replica: Arc<Replica>,
    consensus: Arc<Consensus>,
}

impl Admission {
    /// Checks a request, and returns its command and size if it may enter the log.
    async fn admit(&mut self, request: Result<proto::CommitRequest, Status>) -> Result<(Command, usize), Status> {
        let request = request.map_err(past_the_limit)?;
        self.caller.check()?;
        let (command, bytes) = admit(request, &self.caller.grant, self.replica.epoch)?;
        if self.authorise(&command.transaction).is_err() || self.is_too_new(&command.transaction) {
            // The client may have read from a member that has applied more than this one.
            self.consensus.catch_up().await?;
            self.authorise(&command.transaction)?;
            if self.is_too_new(&command.transaction) {
                return Err(Status::invalid_argument(
                    "finalizers, several owners and guards by resourceVersion need version 2 of the rules; \
                    upgrade every member of the store",
                ));
            }
        }
        Ok((command, bytes))
    }

    /// Whether the cell may have a member of the previous release, which could not read the transaction from the log.
    fn is_too_new(&self, transaction: &Transaction) -> bool {
        transaction.groups.iter().any(Group::needs_second_rules)
            && self.replica.machine.read().cell.rules_version() == 1
    }

    /// Checks the caller's rights. The cell is locked only if the check needs it, and placements do not.
    fn authorise(&self, transaction: &Transaction) -> Result<(), Denied> {
        let machine = OnceCell::new();
        self.caller.grant.check_transaction(transaction, &|| &machine.get_or_init(|| self.replica.machine.read()).cell)
    }
}

/// Decodes a request, and makes the checks that do not need the cell.
fn admit(request: proto::CommitRequest, grant: &Grant, epoch: u64) -> Result<(Command, usize), Status> {
    if request.epoch != epoch {
        let problem = format!("the transaction is from epoch {}, and the cell is in epoch {epoch}", request.epoch);
        return Err(Status::failed_precondition(problem));
    }
    let bytes = request.encoded_len();
    let author = request.author.map_or_else(|| grant.author(), decode_author);
    grant.check_author(&author)?;
    author.check().map_err(|invalid| Status::invalid_argument(invalid.to_string()))?;
    let transaction = decode_transaction(request.transaction.unwrap_or_default())
        .map_err(|malformed| Status::invalid_argument(malformed.to_string()))?;
    transaction.check().map_err(|invalid| Status::invalid_argument(invalid.to_string()))?;
    let id = TransactionId {
        session: request.session,
        opened: Revision(request.session_opened),
        sequence: request.sequence,
        acknowledged: request.acknowledged,
    };
    Ok((Command { id: Some(id), author, transaction }, bytes))
}

async fn answer(
    replica: Arc<Replica>,
    consensus: Arc<Consensus>,
    proposed: Result<Proposed, Status>,
) -> Result<proto::CommitReply, Status> {
    let Proposed { reply, payers } = proposed?;
    let throttled = |(namespace, wait): (&Name, Duration)| proto::commit_reply::Throttled {
        namespace: namespace.to_string(),
        wait_ms: wait.as_millis() as u64 + 1,
    };
    let judged = |position: Position, verdicts: &[Verdict]| proto::CommitReply {
        outcome_unknown: false,
        revision: position.revision.0,
        last_change: position.last_change.0,
        verdicts: verdicts.iter().map(encode_verdict).collect(),
        throttled: payers.throttled().map(throttled).collect(),
    };
    let forgotten = proto::CommitReply { outcome_unknown: true, ..Default::default() };
    let Ok(reply) = reply.await else {
        // The next leader may still commit the transaction, and will then recognise its id.
        return Err(consensus.lead().await.err().unwrap_or(Status::unavailable("its leadership was interrupted")));
    };
    match reply {
        Reply::Judged(position, verdicts) => Ok(judged(position, &verdicts)),
        Reply::Repeated(position) => {
            let revision = position.revision.0;
            let first = read(&replica, move |replica| replica.database.journal().page(revision..=revision, false));
            // An error would end the stream, and so tell the client that the transactions behind this one were not
            // executed.
            let first = first.await.inspect_err(|status| tracing::warn!("{}", status.message())).unwrap_or_default();
            Ok(first.first().map_or(forgotten, |record| {
                judged(position, &record.outcomes.iter().map(Outcome::verdict).collect::<Vec<_>>())
            }))
        }
        Reply::Forgotten => Ok(forgotten),
        Reply::Early { expected } => Err(Status::aborted(format!("the session's next sequence number is {expected}"))),
    }
}
