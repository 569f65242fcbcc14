//! A private copy of the cell that follows the store.
//!
//! Invariant: between calls, the copy is exactly the cell at some revision. It never shows part of a transaction.

use foldhash::HashMap;
use omega_cell::{CellState, Change, Counters, Key, Object, Revision, Uid, UnknownObject};
use omega_wire::{encode_key, encode_transaction, proto};

use crate::feed::{Feed, Interest, Update};
use crate::{Client, Error, Result};
use crate::{Group, Query};

/// One change to one object, as its state before and after.
///
/// ```no_run
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// for delta in client.mirror().await?.changed().await? {
///     assert!(delta.before.is_some() || delta.after.is_some());
///     println!("{} {}", delta.object().key(), if delta.after.is_some() { "was written" } else { "is gone" });
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Delta {
    /// The object before the change, or `None` if it is new.
    pub before: Option<Object>,
    /// The object after the change, or `None` if it is gone.
    pub after: Option<Object>,
}

impl Delta {
    /// Makes a change, as for a test of [`Controller::affected_by`](crate::Controller::affected_by).
    pub fn new(before: Option<Object>, after: Option<Object>) -> Delta {
        Delta { before, after }
    }

    /// Returns the object as it was last seen.
    pub fn object(&self) -> &Object {
        self.after.as_ref().or(self.before.as_ref()).expect("a delta has a before or an after")
    }
}

/// A copy of the cell. It changes only inside [`Mirror::changed`], and rides out a store's restart.
///
/// ```no_run
/// use omega_client::testing::pod;
/// use omega_client::{Group, Key};
///
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// let mut mirror = client.mirror().await?;
/// mirror.reach(client.commit(Group::new().create(pod("a")).into()).await?.visible_at).await?;
/// while mirror.cell().get(&Key::pod("default", "a")).is_some_and(|pod| pod.is_waiting()) {
///     mirror.changed().await?;
/// }
/// # Ok(()) }
/// ```
pub struct Mirror {
    feed: Feed,
    cell: CellState,
}

impl Client {
    /// Returns a copy of the whole cell, as it is now.
    ///
    /// ```no_run
    /// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
    /// let revision = client.revision().await?;
    /// assert!(client.mirror().await?.cell().revision() >= revision);
    /// # Ok(()) }
    /// ```
    pub async fn mirror(&self) -> Result<Mirror> {
        Mirror::load(Feed::start(self.link.clone(), Interest::EveryChange)).await
    }
}

/// Returns a copy of one node, its lease and its pods. The node need not exist yet.
///
/// It also has the ConfigMaps, Secrets and claims that those pods name, while they may be running, and as far as
/// the credential may read them.
///
/// ```no_run
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// assert!(omega_core::watch_node(&client, "n1").await?.cell().nodes().len() <= 1);
/// # Ok(()) }
/// ```
pub async fn watch_node(client: &Client, node: &str) -> Result<Mirror> {
    Mirror::load(Feed::start(client.link.clone(), Interest::Node(node))).await
}

impl Mirror {
    async fn load(feed: Feed) -> Result<Mirror> {
        let mut mirror = Mirror { feed, cell: CellState::default() };
        mirror.changed().await?;
        Ok(mirror)
    }

    /// Returns the cell, at the revision that the mirror has reached.
    pub fn cell(&self) -> &CellState {
        &self.cell
    }

    /// Returns the epoch of the history that the mirror shows. A restore begins a new epoch.
    pub fn epoch(&self) -> u64 {
        self.feed.epoch
    }

    /// Waits for changes from the store, applies them, and returns them in order.
    ///
    /// The list is empty if only the revision moved. Cancelling the call loses nothing.
    pub async fn changed(&mut self) -> Result<Vec<Delta>> {
        let updates = self.feed.next().await?;
        self.cell.set_time(crate::now());
        follow(&mut self.cell, updates)
    }

    /// Follows the store until the mirror shows at least `revision`.
    pub async fn reach(&mut self, revision: Revision) -> Result<()> {
        while self.cell.revision() < revision {
            self.changed().await?;
        }
        Ok(())
    }
}

/// Returns the cell at `revision` or now, with stand-ins for the pods that a user may not see if `planned` is given.
///
/// `planned` are the pods and claims that the user means to create, whose rules the stand-ins must also reflect. With
/// `about`, the copy may lack whatever has no bearing on that object.
pub async fn list_with_stand_ins(
    client: &Client,
    revision: Option<Revision>,
    planned: Option<Group>,
    about: Option<&Key>,
) -> Result<CellState> {
    let request = proto::ListRequest {
        at: revision.map(|revision| revision.0),
        with_stand_ins: planned.is_some(),
        planned: planned.map(|group| encode_transaction(&group.into())),
        about: about.map(encode_key),
        ..Default::default()
    };
    let is_past = revision.is_some();
    let (objects, revision) = client.list(Query(request)).await?;
    let mut cell = CellState::default();
    // The time of a past revision is taken from the last write that its objects show.
    let last_write = || objects.iter().map(|it| it.spec_stamp().time().max(it.status_stamp().time())).max();
    cell.set_time(if is_past { last_write().unwrap_or_default() } else { crate::now() });
    follow(&mut cell, vec![Update::Everything(revision, objects)])?;
    Ok(cell)
}

/// Applies `updates` to a copy of the cell, and returns what changed.
pub(crate) fn follow(cell: &mut CellState, updates: Vec<Update>) -> Result<Vec<Delta>> {
    let mut follower = Follower { cell, deltas: Vec::new() };
    for update in updates {
        follower.update(update).map_err(|unknown| Error::Protocol(unknown.to_string()))?;
    }
    Ok(follower.deltas)
}

struct Follower<'a> {
    cell: &'a mut CellState,
    deltas: Vec<Delta>,
}

impl Follower<'_> {
    fn update(&mut self, update: Update) -> Result<(), UnknownObject> {
        let revision = match update {
            Update::Everything(revision, objects) => self.become_exactly(objects).map(|()| revision),
            Update::Changes(revision, changes) => {
                changes.into_iter().try_for_each(|change| self.change(change)).map(|()| revision)
            }
            Update::Replacements(revision, changes) => {
                changes.into_iter().try_for_each(|change| self.replace(change)).map(|()| revision)
            }
        }?;
        self.cell.set_counters(Counters { revision, ..self.cell.counters() });
        Ok(())
    }

    fn change(&mut self, change: Change) -> Result<(), UnknownObject> {
        let uid = change.uid();
        let before = self.cell.object(uid).cloned();
        self.cell.change(change)?;
        self.deltas.push(Delta { before, after: self.cell.object(uid).cloned() });
        Ok(())
    }

    fn replace(&mut self, change: Change) -> Result<(), UnknownObject> {
        match (self.cell.object(change.uid()).cloned(), change) {
            (Some(before), Change::Create(after)) if before == after => Ok(()),
            (Some(before), Change::Create(after)) => {
                self.cell.change(Change::Remove(after.uid()))?;
                self.cell.change(Change::Create(after.clone()))?;
                self.deltas.push(Delta { before: Some(before), after: Some(after) });
                Ok(())
            }
            (None, Change::Remove(_)) => Ok(()),
            (_, change) => self.change(change),
        }
    }

    /// Makes the cell hold exactly `objects`. It applies only the differences, so that readers of the deltas need no
    /// special case for a reload.
    fn become_exactly(&mut self, objects: Vec<Object>) -> Result<(), UnknownObject> {
        let held = self.cell.objects();
        if !held.is_empty() {
            let kept: HashMap<Uid, &Object> = objects.iter().map(|object| (object.uid(), object)).collect();
            let is_gone = |old: &&Object| kept.get(&old.uid()).is_none_or(|new| new.key() != old.key());
            let gone: Vec<Uid> = held.into_iter().filter(is_gone).map(Object::uid).collect();
            gone.into_iter().try_for_each(|uid| self.change(Change::Remove(uid)))?;
        }
        objects.into_iter().try_for_each(|object| self.replace(Change::Create(object)))
    }
}
