//! What schedulers and controllers have in common: a core without I/O, and the shell that connects one to a store.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use omega_cell::{Author, Timestamp, Transaction};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::feed::{Feed, Interest, Update};
use crate::metrics::{Load, PartMetrics};
use crate::usage;
use crate::usage::ContainerUsage;
use crate::{Client, Error, Receipt, Result, now};

const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(2);
/// Alarms go by the wall clock, which may be set while the shell sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);
const MAX_PANIC_BYTES: usize = 1024;

/// What a caught panic carries.
pub(crate) type Panic = Box<dyn Any + Send>;

/// Returns the start of the panic's message.
pub(crate) fn panic_message(panic: &Panic) -> String {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let message = formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    message[..message.floor_char_boundary(MAX_PANIC_BYTES)].into()
}

/// Notices when the clock is set back, which would make every alarm late by as much.
#[derive(Default)]
pub(crate) struct ClockWatch {
    latest: Timestamp,
}

impl ClockWatch {
    /// Alarms that are no later than this are not worth a look at every object.
    const TOLERANCE: Duration = Duration::from_secs(1);

    pub(crate) fn has_gone_back(&mut self, now: Timestamp) -> bool {
        let has_gone_back = self.latest.since(now) > ClockWatch::TOLERANCE;
        self.latest = if has_gone_back { now } else { self.latest.max(now) };
        has_gone_back
    }
}

/// A transaction that a core wants committed.
pub struct Proposal {
    /// Identifies the proposal when its answer comes back.
    pub(crate) ticket: u64,
    /// The author that sends the transaction.
    pub author: Author,
    /// The transaction to send.
    pub transaction: Arc<Transaction>,
}

/// A runtime without I/O. It takes the cell's changes and the time, and returns what to commit. The live shell and the
/// test cell both drive it.
pub(crate) trait Engine: Send {
    fn update(&mut self, updates: Vec<Update>) -> Result<()>;

    fn answer(&mut self, ticket: u64, answer: Result<Receipt>);

    /// Does a bounded piece of work. `None` means that there is none until an update or an answer arrives, or until
    /// [`Engine::wake_at`].
    fn step(&mut self, now: Timestamp, stopwatch: &dyn Fn() -> Duration) -> Option<Vec<Proposal>>;

    /// Returns when there will be work even if nothing arrives.
    fn wake_at(&self) -> Option<Timestamp>;

    fn load(&self) -> Load;

    /// Returns how long a step may take before the time starts to count towards being stuck.
    fn round_time(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether it has work that waits for [`Engine::set_usage`].
    fn wants_usage(&self, _now: Timestamp) -> bool {
        false
    }

    /// Replaces the engine's usage samples with the latest ones of the whole cell.
    fn set_usage(&mut self, _samples: Vec<ContainerUsage>, _now: Timestamp) {}
}

/// A scheduler, or a set of controllers, at work on a thread of its own. Dropping it stops it.
///
/// ```no_run
/// use omega_client::stop_signal;
/// use omega_client::testing::FirstFit;
///
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// let mut running = client.start_scheduler("first-fit", FirstFit).await?;
/// tokio::select! {
///     error = running.failed() => return Err(error),
///     () = stop_signal()? => running.stop().await,
/// }
/// # Ok(()) }
/// ```
pub struct Running {
    ended: oneshot::Receiver<Result<()>>,
    stop: CancellationToken,
    /// A task that cleans up in the cell once the engine is stopped.
    companion: Option<JoinHandle<()>>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

impl Running {
    /// Runs `work` alongside the engine, and passes it the token that stops both.
    pub(crate) fn with_companion<F: Future<Output = ()> + Send + 'static>(
        mut self,
        work: impl FnOnce(CancellationToken) -> F,
    ) -> Running {
        self.companion = Some(tokio::spawn(work(self.stop.clone())));
        self
    }

    /// Stops the engine. Waits until a scheduler has handed over to its standby, or for two seconds if the store is
    /// unreachable.
    pub async fn stop(mut self) {
        self.stop.cancel();
        if let Some(companion) = self.companion.take() {
            drop(tokio::time::timeout(HAND_OVER_TIMEOUT, companion).await);
        }
    }

    /// Completes only if the engine cannot go on. It does not complete for an unreachable store, which the engine waits
    /// for.
    pub async fn failed(&mut self) -> Error {
        let ended = (&mut self.ended).await;
        ended.ok().and_then(Result::err).unwrap_or_else(|| Error::System("it panicked".into()))
    }
}

/// Starts `engine` on its own thread, and returns once the cell has been read for it.
pub(crate) async fn start(client: &Client, name: &str, mut engine: impl Engine + 'static) -> Result<Running> {
    let mut feed = Feed::start(client.link.clone(), Interest::ThePresent);
    let first = feed.next().await?;
    let (client, runtime, stop) = (client.clone(), tokio::runtime::Handle::current(), CancellationToken::new());
    let ((on_end, ended), stopped) = (oneshot::channel(), stop.clone());
    let metrics = PartMetrics::new(name);
    // A decision may take long, and must not hold up the tasks that read and write the connection.
    let work = move || {
        let driven = engine.update(first).and_then(|()| {
            runtime.block_on(stopped.run_until_cancelled(drive(&client, feed, &mut engine, &metrics))).unwrap_or(Ok(()))
        });
        drop(on_end.send(driven));
    };
    std::thread::Builder::new().name(name.into()).spawn(work).map_err(|error| Error::System(error.to_string()))?;
    Ok(Running { ended, stop, companion: None })
}

async fn drive(client: &Client, mut feed: Feed, engine: &mut impl Engine, metrics: &PartMetrics) -> Result<()> {
    let mut sessions: Vec<(Author, Client)> = Vec::new();
    let (mut pending, mut polls) = (FuturesUnordered::new(), FuturesUnordered::new());
    loop {
        let (started, time) = (Instant::now(), now());
        metrics.begin_step(time + engine.round_time());
        let proposals = engine.step(time, &|| started.elapsed());
        let is_busy = proposals.is_some();
        metrics.end_step(is_busy.then(|| started.elapsed()), &engine.load());
        for Proposal { ticket, author, transaction } in proposals.into_iter().flatten() {
            let known = sessions.iter().position(|(known, _)| *known == author).unwrap_or_else(|| {
                sessions.push((author.clone(), client.acting_as(author)));
                sessions.len() - 1
            });
            let count = |answer: &Result<Receipt>| {
                if let Ok(receipt) = answer {
                    metrics.count(&receipt.verdicts);
                }
            };
            pending.push(sessions[known].1.submit(transaction).await.inspect(count).map(move |it| (ticket, it)));
        }
        if polls.is_empty() && engine.wants_usage(time) {
            polls.push(poll_usage(client));
        }
        if is_busy {
            // Lets the stop be seen between steps.
            tokio::task::yield_now().await;
        } else {
            let alarm = engine.wake_at().map(|time| time.since(now()).min(LONGEST_SLEEP));
            tokio::select! {
                Some((ticket, answer)) = pending.next() => engine.answer(ticket, answer),
                Some(samples) = polls.next() => engine.set_usage(samples, now()),
                updates = feed.next() => engine.update(updates?)?,
                () = async { tokio::time::sleep(alarm.unwrap_or_default()).await }, if alarm.is_some() => {}
            }
        }
        while let Some(Some((ticket, answer))) = pending.next().now_or_never() {
            engine.answer(ticket, answer);
        }
        if let Some(Some(samples)) = polls.next().now_or_never() {
            engine.set_usage(samples, now());
        }
        if let Some(updates) = feed.next().now_or_never() {
            engine.update(updates?)?;
        }
    }
}

/// Fetches the usage samples. After a failure it returns none, since no controller should act on old ones.
async fn poll_usage(client: &Client) -> Vec<ContainerUsage> {
    usage::of_containers(client)
        .await
        .inspect_err(|error| tracing::warn!(%error, "cannot read the pods' usage"))
        .unwrap_or_default()
}
