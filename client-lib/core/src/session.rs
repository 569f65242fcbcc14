//! Sends one author's transactions in order, and again under the same ids after a broken connection.
//!
//! Invariant: a transaction changes its id only if the store cannot have executed it under the old one.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use omega_cell::limits::MAX_TRANSACTION_BYTES;
use omega_cell::{Author, Invalid, Name, Revision, Transaction, Verdict};
use omega_wire::{decode_verdict, encode_author, encode_transaction, proto};
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::link::Link;
use crate::retry::Backoff;
use crate::{Error, Result};

/// The limit on transactions that are sent and unanswered. The store remembers the outcomes of more than this for each
/// session.
const MAX_IN_FLIGHT: usize = 64;
/// The limit on transactions that are submitted and not yet sent. Beyond it, `submit` waits.
const MAX_QUEUED: usize = 64;
/// How long transactions wait for a store to come back.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A leader that answers nothing for this long may be frozen or cut off, and the others may have a new one.
const STALL: Backoff = Backoff { first: Duration::from_millis(1500), longest: Duration::from_secs(12) };

/// The store's answer to a transaction.
///
/// ```no_run
/// use omega_client::Group;
/// use omega_client::testing::pod;
///
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// let receipt = client.commit(Group::new().create(pod("a")).into()).await?;
/// assert!(receipt.verdicts.len() == 1 && receipt.visible_at <= receipt.revision);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Receipt {
    /// The transaction's place in the cell's history.
    pub revision: Revision,
    /// A mirror at this revision shows all that the transaction did, and all that it lost to.
    pub visible_at: Revision,
    /// The verdict on each group.
    pub verdicts: Vec<Verdict>,
    /// The namespaces that this author should not write to for so long, since they are over their allowance.
    pub(crate) throttled: Vec<(Name, Duration)>,
}

/// A transaction on its way. Await it for the receipt; dropping it does not cancel the transaction.
///
/// ```no_run
/// use omega_client::testing::pod;
/// use omega_client::{Group, Pending, Transaction};
///
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// let pending: Pending = client.submit(Transaction::from(Group::new().create(pod("a")))).await;
/// assert!(pending.await?.verdicts[0].is_ok());
/// # Ok(()) }
/// ```
pub struct Pending(oneshot::Receiver<Result<Receipt>>);

impl Future for Pending {
    type Output = Result<Receipt>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Receipt>> {
        let stopped = |_| Err(Error::OutcomeUnknown("the program is shutting down".into()));
        Pin::new(&mut self.0).poll(context).map(|answer| answer.unwrap_or_else(stopped))
    }
}

struct Submission {
    transaction: Arc<Transaction>,
    answer: oneshot::Sender<Result<Receipt>>,
    /// Whether a stream broke after carrying the transaction, so that the store may have executed it.
    in_doubt: bool,
    submitted: Instant,
}

impl Submission {
    fn finish(self, answer: Result<Receipt>) {
        // The caller may have stopped listening.
        drop(self.answer.send(answer));
    }
}

pub(crate) struct Session(mpsc::Sender<Submission>);

impl Session {
    pub(crate) fn start(link: Link, author: Option<&Author>) -> Session {
        let (sender, inbox) = mpsc::channel(MAX_QUEUED);
        let author = author.map(encode_author);
        tokio::spawn(
            Sender { link, author, inbox, id: None, answered: 0, unanswered: VecDeque::new(), stalls: 0 }.run(),
        );
        Session(sender)
    }

    pub(crate) async fn submit(&self, transaction: Arc<Transaction>) -> Pending {
        let (answer, pending) = oneshot::channel();
        // If the sender is gone, dropping the submission tells the caller.
        drop(self.0.send(Submission { transaction, answer, in_doubt: false, submitted: Instant::now() }).await);
        Pending(pending)
    }
}

/// Returns a number from the system's entropy. `fastrand` seeds itself from the clock, which processes that start
/// together share.
pub(crate) fn random_number() -> u64 {
    RandomState::new().hash_one(0)
}

#[derive(Clone, Copy)]
struct SessionId {
    epoch: u64,
    number: u64,
    opened: u64,
}

struct Sender {
    link: Link,
    author: Option<proto::Author>,
    inbox: mpsc::Receiver<Submission>,
    id: Option<SessionId>,
    /// The sequence number of the last transaction that got its answer.
    answered: u64,
    unanswered: VecDeque<Submission>,
    stalls: u32,
}

impl Sender {
    async fn run(mut self) {
        let (mut failures, mut failing_since) = (0, Instant::now());
        loop {
            if self.unanswered.is_empty() {
                let Some(submission) = self.inbox.recv().await else { return };
                self.unanswered.push_back(submission);
                failures = 0;
            }
            let answered_before = self.answered;
            let Err(error) = self.stream().await else { continue };
            if failures == 0 || self.answered != answered_before {
                (failures, failing_since) = (0, Instant::now());
            }
            if !error.is_transient() {
                self.reject_oldest(error);
            } else if failing_since.elapsed() > RECONNECT_TIMEOUT {
                self.abandon(&error.to_string());
                self.unanswered.drain(..).for_each(|submission| submission.finish(Err(error.clone())));
            } else {
                Backoff::RECONNECT.sleep(failures).await;
                failures += 1;
            }
        }
    }

    /// Fails the oldest transaction. The store answers in order and stops at a request that it rejects, so the oldest
    /// is the rejected one.
    fn reject_oldest(&mut self, error: Error) {
        if let Some(oldest) = self.unanswered.pop_front_if(|oldest| !oldest.in_doubt) {
            oldest.finish(Err(error.clone()));
        }
        self.abandon(&error.to_string());
    }

    /// Ends the session. Transactions that are in doubt fail, and the rest are sent in the next session.
    fn abandon(&mut self, why: &str) {
        while let Some(doubtful) = self.unanswered.pop_front_if(|oldest| oldest.in_doubt) {
            doubtful.finish(Err(Error::OutcomeUnknown(why.into())));
        }
        (self.id, self.answered) = (None, 0);
    }

    async fn session_id(&mut self) -> Result<SessionId> {
        if let Some(id) = self.id {
            return Ok(id);
        }
        let hello = self.link.hello(false).await?;
        Ok(*self.id.insert(SessionId { epoch: hello.epoch, number: random_number(), opened: hello.revision }))
    }

    /// Serves one stream until it ends.
    async fn stream(&mut self) -> Result<()> {
        let id = self.session_id().await?;
        let mut requests = mpsc::channel(1).0;
        let open = |mut rpc: crate::link::Rpc| {
            let outgoing;
            (requests, outgoing) = mpsc::channel(MAX_IN_FLIGHT);
            async move { rpc.commit(ReceiverStream::new(outgoing)).await }
        };
        let (mut replies, route) = self.link.call(open).await?;
        for submission in std::mem::take(&mut self.unanswered) {
            self.send(id, submission, &requests);
        }
        let (mut is_open, mut last_progress) = (true, Instant::now());
        let status = loop {
            if !is_open && self.unanswered.is_empty() {
                return Ok(());
            }
            let (is_waiting, stalled_at) = (!self.unanswered.is_empty(), last_progress + STALL.delay(self.stalls));
            let answered_before = self.answered;
            tokio::select! {
                () = async { tokio::time::sleep_until(stalled_at).await }, if is_waiting && self.link.member_count() > 1 => {
                    self.stalls += 1;
                    break Status::unavailable("it does not answer");
                }
                submission = self.inbox.recv(), if is_open && self.unanswered.len() < MAX_IN_FLIGHT => match submission {
                    Some(submission) if let Err(superseded) = route.check_epoch() => {
                        self.unanswered.push_back(submission);
                        break superseded;
                    }
                    Some(submission) => self.send(id, submission, &requests),
                    None => is_open = false,
                },
                reply = replies.message() => match reply {
                    // For a resend this may mean only that its verdicts are gone, while those behind it execute.
                    Ok(Some(reply)) if reply.outcome_unknown && !self.is_resending() => {
                        self.abandon("the store no longer remembers this session");
                        return Ok(());
                    }
                    Ok(Some(reply)) => self.answer_oldest(reply),
                    Ok(None) => break Status::unavailable("it closed the stream"),
                    Err(status) => break status,
                },
            }
            if !is_waiting || self.answered != answered_before {
                (last_progress, self.stalls) = (Instant::now(), 0);
            }
        };
        let error = route.error(status);
        if error.is_transient() {
            self.unanswered.iter_mut().for_each(|submission| submission.in_doubt = true);
        }
        Err(error)
    }

    fn send(&mut self, id: SessionId, submission: Submission, requests: &mpsc::Sender<proto::CommitRequest>) {
        let transaction = match encode_within_limits(&submission.transaction) {
            Ok(transaction) => transaction,
            Err(invalid) => return submission.finish(Err(invalid.into())),
        };
        self.unanswered.push_back(submission);
        // There is room for all that can be unanswered. If the stream is broken, its other half says so.
        drop(requests.try_send(proto::CommitRequest {
            epoch: id.epoch,
            session: id.number,
            session_opened: id.opened,
            sequence: self.answered + self.unanswered.len() as u64,
            acknowledged: self.answered,
            author: self.author.clone(),
            transaction: Some(transaction),
        }));
    }

    fn is_resending(&self) -> bool {
        self.unanswered.front().is_some_and(|oldest| oldest.in_doubt)
    }

    fn answer_oldest(&mut self, reply: proto::CommitReply) {
        let Some(oldest) = self.unanswered.pop_front() else { return };
        self.answered += 1;
        crate::metrics::METRICS.commit_seconds.observe(oldest.submitted.elapsed().as_secs_f64());
        if reply.outcome_unknown {
            return oldest.finish(Err(Error::OutcomeUnknown("the store no longer has its verdicts".into())));
        }
        let verdicts: Result<Vec<Verdict>, _> = reply.verdicts.into_iter().map(decode_verdict).collect();
        let (revision, visible_at) = (Revision(reply.revision), Revision(reply.last_change));
        let wait = |it: proto::commit_reply::Throttled| (it.namespace.into(), Duration::from_millis(it.wait_ms));
        let throttled = reply.throttled.into_iter().map(wait).collect();
        let receipt = verdicts.map(|verdicts| Receipt { revision, visible_at, verdicts, throttled });
        oldest.finish(receipt.map_err(Error::from));
    }
}

fn encode_within_limits(transaction: &Transaction) -> Result<proto::Transaction, Invalid> {
    transaction.check()?;
    let encoded = encode_transaction(transaction);
    let bytes = encoded.encoded_len();
    if bytes > MAX_TRANSACTION_BYTES {
        let problem = format!("the transaction takes {bytes} bytes, and the limit is {MAX_TRANSACTION_BYTES} (16 MiB)");
        return Err(Invalid::new(problem, "send it in parts"));
    }
    Ok(encoded)
}
