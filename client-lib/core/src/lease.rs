//! Leases: objects that exist for as long as their holder keeps saying that it is alive.

use std::time::Duration;

use omega_cell::{Draft, Group, Key, Object, Uid, node_lease};
use omega_wire::proto::{self, KeepAliveRequest as Renewal};
use serde_json::json;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Response, Status, Streaming};

use crate::link::{Link, Route, Rpc};
use crate::usage::NodeUsage;
use crate::{Client, Error, Result};

/// This many renewals for each term let two in a row be lost without losing the lease.
const RENEWALS_PER_TERM: u32 = 4;
const SHORTEST_ATTEMPT: Duration = Duration::from_secs(1);

/// A function that returns the content of the next renewal.
trait RenewalSource: Fn() -> Renewal + Send + 'static {}

impl<F: Fn() -> Renewal + Send + 'static> RenewalSource for F {}

/// A lease that is renewed in the background. Dropping it lets it run out; [`Lease::release`] ends it at once.
///
/// ```no_run
/// use std::time::Duration;
///
/// use omega_client::{Key, kind, stop_signal};
///
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// let lease = client.hold_lease(Key::new(kind::LEASE, "", "backup"), "host-1", Duration::from_secs(10)).await?;
/// tokio::select! {
///     () = lease.lost() => eprintln!("the lease {} is over", lease.uid()),
///     () = stop_signal()? => lease.release().await?,
/// }
/// # Ok(()) }
/// ```
pub struct Lease {
    client: Client,
    uid: Uid,
    lost: CancellationToken,
    /// The earliest time at which the store could end the lease.
    safe_until: watch::Receiver<Instant>,
    _renewals: AbortOnDropHandle<()>,
}

impl Client {
    /// Takes the lease `key` (of the kind `Lease`, with no namespace) for `holder`.
    ///
    /// A lease that has the same holder already, as after a crash, is taken over. If another holds it, the error is a
    /// refusal under the rule `exists`. The term is rounded down to whole seconds, and is at least one.
    ///
    /// ```no_run
    /// use std::time::Duration;
    ///
    /// use omega_client::{Key, kind};
    ///
    /// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
    /// let (key, term) = (Key::new(kind::LEASE, "", "backup"), Duration::from_secs(10));
    /// let lease = client.hold_lease(key.clone(), "host-1", term).await?;
    /// assert!(client.hold_lease(key, "host-2", term).await.is_err());
    /// # Ok(()) }
    /// ```
    pub async fn hold_lease(&self, key: Key, holder: &str, term: Duration) -> Result<Lease> {
        self.hold_with_renewals(key, holder, term, Default::default).await
    }

    async fn hold_with_renewals(
        &self,
        key: Key,
        holder: &str,
        term: Duration,
        next_renewal: impl RenewalSource,
    ) -> Result<Lease> {
        let term = Duration::from_secs(term.as_secs().max(1));
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": term.as_secs()});
        let ours = self.get(&key).await?.filter(|lease| is_held_by(lease, holder));
        let group = match ours {
            Some(lease) => Group::new().delete(lease.uid()),
            None => Group::new(),
        };
        let draft = Draft::new(key, json!({"apiVersion": "coordination.k8s.io/v1", "spec": spec}));
        self.take_with_renewals(group.create(draft), term, next_renewal).await
    }

    /// Commits a group whose last creation is a lease. Each renewal carries a `report`.
    pub(crate) async fn take_lease(
        &self,
        group: Group,
        term: Duration,
        report: impl Fn() -> String + Send + 'static,
    ) -> Result<Lease> {
        self.take_with_renewals(group, term, move || Renewal { report: report(), ..Default::default() }).await
    }

    async fn take_with_renewals(
        &self,
        group: Group,
        term: Duration,
        next_renewal: impl RenewalSource,
    ) -> Result<Lease> {
        let (confirmed, safe_until) = watch::channel(Instant::now() + term);
        let created = self.commit_group(group).await?.created.pop();
        let uid = created.ok_or_else(|| Error::Protocol("it names no lease".into()))?.uid;
        let lost = CancellationToken::new();
        let renewals = tokio::spawn(renew(self.link.clone(), uid, term, lost.clone(), confirmed, next_renewal));
        Ok(Lease { client: self.clone(), uid, lost, safe_until, _renewals: AbortOnDropHandle::new(renewals) })
    }
}

/// Takes a node's lease for its agent. Each renewal carries the latest `usage`.
pub async fn hold_node_lease(
    client: &Client,
    node: &str,
    holder: &str,
    term: Duration,
    usage: watch::Receiver<Option<NodeUsage>>,
) -> Result<Lease> {
    let next_renewal = move || Renewal { usage: usage.borrow().as_ref().map(NodeUsage::encode), ..Default::default() };
    client.hold_with_renewals(node_lease(node), holder, term, next_renewal).await
}

pub(crate) fn is_held_by(lease: &Object, holder: &str) -> bool {
    lease.body().to_value()["spec"]["holderIdentity"] == holder
}

async fn renew(
    link: Link,
    lease: Uid,
    term: Duration,
    lost: CancellationToken,
    safe_until: watch::Sender<Instant>,
    next_renewal: impl RenewalSource,
) {
    let (interval, mut stream) = (term / RENEWALS_PER_TERM, None);
    loop {
        tokio::time::sleep(interval).await;
        let (sent, request) = (Instant::now(), Renewal { lease: lease.0, ..next_renewal() });
        match renew_once(&link, &mut stream, request, interval.max(SHORTEST_ATTEMPT)).await {
            Ok(true) => {
                safe_until.send_replace(sent + term);
            }
            Ok(false) => return lost.cancel(),
            // No answer does not mean that the lease is lost: a store that comes back gives every lease a full term.
            Err(_) => {}
        }
    }
}

/// A stream of renewals to the leader, with at most one unanswered.
struct RenewalStream {
    requests: mpsc::Sender<Renewal>,
    replies: Streaming<proto::KeepAliveReply>,
}

impl RenewalStream {
    async fn ask(&mut self, request: Renewal) -> Result<bool, Status> {
        // If the stream is broken, its other half says why.
        drop(self.requests.try_send(request));
        Ok(self.replies.message().await?.ok_or_else(|| Status::unavailable("it closed the stream"))?.held)
    }
}

/// Renews the lease, and returns whether it is still held. It opens a new stream if there is none, or if the open one
/// fails.
async fn renew_once(
    link: &Link,
    open: &mut Option<(RenewalStream, Route)>,
    request: Renewal,
    patience: Duration,
) -> Result<bool> {
    if let Some((stream, route)) = open {
        let answer = timeout(patience, stream.ask(request.clone())).await;
        match route.check_epoch().and(answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("it does not answer")))) {
            Ok(held) => return Ok(held),
            Err(status) => drop(route.error(status)),
        }
    }
    *open = None;
    let begin = |mut rpc: Rpc| {
        let ((requests, outgoing), request) = (mpsc::channel(1), request.clone());
        async move {
            let (metadata, replies, extensions) = rpc.keep_alive(ReceiverStream::new(outgoing)).await?.into_parts();
            let mut stream = RenewalStream { requests, replies };
            Ok(Response::from_parts(metadata, (stream.ask(request).await?, stream), extensions))
        }
    };
    let ((held, stream), route) = link.call_within(patience, begin).await?;
    *open = Some((stream, route));
    Ok(held)
}

impl Lease {
    /// Returns the lease object's uid. Each later holder's is higher, so it can serve as a fencing number.
    pub fn uid(&self) -> Uid {
        self.uid
    }

    /// Completes when the store has said that the lease is over. It stays pending while the store is away.
    pub async fn lost(&self) {
        self.lost.cancelled().await;
    }

    /// Completes when the lease is over, or could be.
    pub(crate) async fn in_doubt(&self) {
        let unconfirmed = async {
            loop {
                let safe_until = *self.safe_until.borrow();
                if safe_until <= Instant::now() {
                    return;
                }
                tokio::time::sleep_until(safe_until).await;
            }
        };
        self.lost.run_until_cancelled(unconfirmed).await;
    }

    /// Ends the lease now.
    pub async fn release(self) -> Result<()> {
        // A refusal means that it has ended already.
        self.client.commit(Group::new().delete(self.uid).into()).await.map(drop)
    }
}
