//! Keeps a watch open, resumes it where it broke, and starts over when it cannot.

use std::time::Duration;

use omega_cell::clock::Step;
use omega_cell::{Change, Object, Revision};
use omega_wire::proto::watch_request::Cursor;
use omega_wire::{decode_frame, proto};
use prost::Message;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::client::created;
use crate::link::{Link, rpc};
use crate::metrics::Outage;
use crate::retry::Backoff;
use crate::{Error, Result, clock};

/// How many decoded updates may wait to be applied. Beyond that the watch waits, and the store keeps its position.
const MAX_BUFFERED_UPDATES: usize = 16;
/// Monotonic clocks drift apart slowly, and a watch may stay open for weeks.
const CLOCK_REFRESH_INTERVAL: Duration = Duration::from_secs(60);

/// Brings a copy of the cell to a revision.
pub(crate) enum Update {
    /// Every object, whatever the copy held before.
    Everything(Revision, Vec<Object>),
    /// The changes of whole transactions, in order.
    Changes(Revision, Vec<Change>),
    /// Removals, and whole objects that replace their earlier versions.
    Replacements(Revision, Vec<Change>),
}

impl Update {
    pub(crate) fn is_everything(&self) -> bool {
        matches!(self, Update::Everything(..))
    }
}

/// What a watch delivers.
#[derive(Clone, Copy)]
pub(crate) enum Interest<'a> {
    /// Every change in the whole cell, for as long as the journal has the changes.
    EveryChange,
    /// The current state of the whole cell. A watcher that falls far behind skips ahead.
    ThePresent,
    /// The objects that the agent of this node needs.
    Node(&'a str),
}

/// A stream of updates from a watch that a background task keeps open.
pub(crate) struct Feed {
    /// The updates, each paired with its epoch.
    updates: mpsc::Receiver<Result<(u64, Update)>>,
    /// The epoch of the last update that was taken.
    pub(crate) epoch: u64,
    _task: AbortOnDropHandle<()>,
}

impl Feed {
    pub(crate) fn start(link: Link, interest: Interest) -> Feed {
        let (sender, updates) = mpsc::channel(MAX_BUFFERED_UPDATES);
        let node = if let Interest::Node(node) = interest { node.into() } else { String::new() };
        let may_start_again = matches!(interest, Interest::ThePresent);
        let watcher = Watcher {
            link: link.clone(),
            node,
            may_start_again,
            sender,
            cursor: None,
            failures: 0,
            outage: None,
            has_loaded: false,
        };
        let refresh_clock = async move {
            loop {
                tokio::time::sleep(CLOCK_REFRESH_INTERVAL).await;
                clock::ask(&link).await;
            }
        };
        let work = async {
            tokio::select! {
                () = watcher.run() => {}
                () = refresh_clock => {}
            }
        };
        Feed { updates, epoch: 0, _task: AbortOnDropHandle::new(tokio::spawn(work)) }
    }

    /// Waits for an update, and returns it with those that are queued behind it. Cancelling it loses nothing.
    pub(crate) async fn next(&mut self) -> Result<Vec<Update>> {
        let mut updates = Vec::new();
        if self.updates.recv_many(&mut updates, MAX_BUFFERED_UPDATES).await == 0 {
            return Err(Error::System("the watch has ended".into()));
        }
        let updates: Vec<(u64, Update)> = updates.into_iter().collect::<Result<_>>()?;
        self.epoch = updates.last().map_or(self.epoch, |(epoch, _)| *epoch);
        Ok(updates.into_iter().map(|(_, update)| update).collect())
    }
}

struct Watcher {
    link: Link,
    node: String,
    may_start_again: bool,
    sender: mpsc::Sender<Result<(u64, Update)>>,
    cursor: Option<Cursor>,
    failures: u32,
    outage: Option<Outage>,
    has_loaded: bool,
}

impl Watcher {
    async fn run(mut self) {
        loop {
            match self.watch().await {
                Ok(()) => return,
                Err(Error::OutOfRange(why)) if self.cursor.take().is_some() => {
                    tracing::info!("reading the cell again: {why}");
                }
                Err(error) if error.is_transient() && self.has_loaded => {
                    // The first failure may be only a member's, and the next attempt goes to another.
                    if self.failures == 1 {
                        tracing::warn!(%error, "waiting for the store");
                    }
                    self.outage.get_or_insert_with(Outage::begin);
                    Backoff::RECONNECT.sleep(self.failures).await;
                    self.failures = self.failures.saturating_add(1);
                }
                Err(error) => {
                    drop(self.sender.send(Err(error)).await);
                    return;
                }
            }
        }
    }

    /// Returns `Ok` when nobody wants the updates any more.
    async fn watch(&mut self) -> Result<()> {
        // A long-running program must learn of new members while the old ones can still announce them.
        let request = proto::WatchRequest {
            after: self.cursor,
            node: self.node.clone(),
            with_addresses: true,
            may_start_again: self.may_start_again,
        };
        let (mut replies, route) = self.link.call(rpc!(watch, request)).await?;
        let mut loading = self.cursor.is_none().then(Vec::new);
        loop {
            let reply = replies.message().await;
            let reply = route.check_epoch().and(reply).map_err(|status| route.error(status))?;
            let reply = reply.ok_or_else(|| route.error(tonic::Status::unavailable("it ended the watch")))?;
            self.outage = None;
            if std::mem::take(&mut self.failures) > 1 {
                tracing::info!("the store is back");
            }
            if !reply.addresses.is_empty() {
                self.link.learn(reply.addresses.iter().map(String::as_str));
                continue;
            }
            let mut changes = Vec::new();
            for frame in reply.frames {
                let frame = proto::Frame::decode(frame).map_err(|error| Error::Protocol(error.to_string()))?;
                changes.append(&mut decode_frame(frame)?);
            }
            // The clock is set first, so that whoever is woken by the update finds the new time.
            if (loading.is_none() || self.has_loaded) && changes.iter().any(|it| Step::of_change(it).is_some()) {
                clock::follow_step(&self.link).await;
            }
            let revision = Revision(reply.revision);
            let update = match loading.take() {
                Some(mut objects) => {
                    objects.extend(created(changes));
                    if reply.loading {
                        loading = Some(objects);
                        continue;
                    }
                    Update::Everything(revision, objects)
                }
                None if self.node.is_empty() => Update::Changes(revision, changes),
                None => Update::Replacements(revision, changes),
            };
            self.has_loaded = true;
            self.cursor = self.node.is_empty().then_some(Cursor { epoch: reply.epoch, revision: reply.revision });
            if self.sender.send(Ok((reply.epoch, update))).await.is_err() {
                return Ok(());
            }
        }
    }
}
