//! The copies of the cell that pages are drawn from: one that follows the store, and a few of the past.
//!
//! Invariant: a console that nobody looks at holds none.

use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use omega_core::{CellState, Client, Error, Key, Mirror, Object, Result, Revision, Timestamp};
use omega_inspect::why::Occupancy;
use omega_inspect::why::cell_with_stand_ins;
use omega_inspect::why::needs_stand_ins;
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

const MAX_PAST_CELLS: usize = 3;
const IDLE_TIME: Duration = Duration::from_secs(120);

type MirrorRequest = oneshot::Sender<Result<OwnedMutexGuard<Mirror>>>;
/// The cached past cells, the most recently used last. After a restore a revision has another time, and so is another
/// key.
type Past = Arc<Mutex<VecDeque<((Revision, Timestamp), Arc<CellState>)>>>;

/// A copy of the cell. The live one is not updated while it is held.
pub enum Cell {
    Live(OwnedMutexGuard<Mirror>),
    Copy(Arc<CellState>),
}

impl Deref for Cell {
    type Target = CellState;

    fn deref(&self) -> &CellState {
        match self {
            Cell::Live(mirror) => mirror.cell(),
            Cell::Copy(cell) => cell,
        }
    }
}

pub struct Cells {
    client: Client,
    mirror_requests: mpsc::Sender<MirrorRequest>,
    past: Past,
    /// For a user, the present cell with stand-ins for the pods of namespaces that the user may not see.
    occupancy: Arc<Mutex<Option<Occupancy>>>,
    expiry: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Cells {
    pub fn new(client: Client) -> Cells {
        let (mirror_requests, requests) = mpsc::channel(1);
        tokio::spawn(keep(client.clone(), requests));
        Cells { client, mirror_requests, past: Past::default(), occupancy: Arc::default(), expiry: Mutex::default() }
    }

    pub async fn live(&self) -> Result<Cell> {
        let (reply, granted) = oneshot::channel();
        drop(self.mirror_requests.send(reply).await);
        granted.await.map_err(|_| Error::System("the console's copy of the cell is gone".into()))?.map(Cell::Live)
    }

    /// Returns the cell at a past revision. Only one is read at a time, so the requests of one page share it, and those
    /// of a dragged slider are cancelled while they wait.
    pub async fn past(&self, revision: Revision, time: Timestamp) -> Result<Cell> {
        let mut cells = self.past.lock().await;
        let cell = match cells.iter().position(|(key, _)| *key == (revision, time)).and_then(|it| cells.remove(it)) {
            Some((_, cell)) => cell,
            None => Arc::new(cell_with_stand_ins(&self.client, Some(revision), &[]).await?),
        };
        if cells.len() == MAX_PAST_CELLS {
            cells.pop_front();
        }
        cells.push_back(((revision, time), cell.clone()));
        self.put_off_expiry().await;
        Ok(Cell::Copy(cell))
    }

    /// Returns the present cell with every node as full as it really is. A user's copy may be a little older than
    /// `newest`, unless it would then lack `subject`, or have a `subject` that is gone.
    pub async fn occupied(&self, newest: Revision, subject: Option<&Key>) -> Result<Cell> {
        let live = self.live().await?;
        if !needs_stand_ins(&self.client) {
            return Ok(live);
        }
        let subject = subject.map(|key| (key, live.get(key).map(Object::uid)));
        drop(live);
        let mut kept = self.occupancy.lock().await;
        let will_do = |kept: &Occupancy| {
            !kept.is_due(newest) && subject.is_none_or(|(key, uid)| kept.cell().get(key).map(Object::uid) == uid)
        };
        let occupancy = match kept.take().filter(will_do) {
            Some(occupancy) => occupancy,
            None => Occupancy::read(&self.client).await?,
        };
        let cell = kept.insert(occupancy).cell().clone();
        self.put_off_expiry().await;
        Ok(Cell::Copy(cell))
    }

    async fn put_off_expiry(&self) {
        let (past, occupancy) = (self.past.clone(), self.occupancy.clone());
        let expiry = tokio::spawn(async move {
            tokio::time::sleep(IDLE_TIME).await;
            discard(std::mem::take(&mut *past.lock().await));
            discard(occupancy.lock().await.take());
        });
        *self.expiry.lock().await = Some(AbortOnDropHandle::new(expiry));
    }
}

/// Drops cells on a blocking thread, since freeing a large cell takes too long for a thread of the runtime.
fn discard(cells: impl Send + 'static) {
    tokio::task::spawn_blocking(move || drop(cells));
}

/// Builds a mirror when one is requested, and drops it when it has been idle.
async fn keep(client: Client, mut requests: mpsc::Receiver<MirrorRequest>) {
    while let Some(first) = requests.recv().await {
        let (client, runtime) = (client.clone(), tokio::runtime::Handle::current());
        // Building a large cell takes too long for a thread of the runtime.
        match tokio::task::spawn_blocking(move || runtime.block_on(client.mirror())).await {
            Ok(Ok(mirror)) => {
                let mirror = Arc::new(Mutex::new(mirror));
                follow(&mirror, first, &mut requests).await;
                discard(mirror);
            }
            Ok(Err(error)) => drop(first.send(Err(error))),
            Err(_) => {}
        }
    }
}

/// Follows the store between requests for the mirror, until it is not wanted or the watch has failed for good.
async fn follow(mirror: &Arc<Mutex<Mirror>>, mut reply: MirrorRequest, requests: &mut mpsc::Receiver<MirrorRequest>) {
    loop {
        drop(reply.send(Ok(mirror.clone().lock_owned().await)));
        let (mut mirror, idle_at) = (mirror.lock().await, Instant::now() + IDLE_TIME);
        reply = loop {
            tokio::select! {
                changed = mirror.changed() => if changed.is_err() { return },
                request = requests.recv() => match request {
                    Some(reply) => break reply,
                    None => return,
                },
                () = sleep_until(idle_at) => return,
            }
        };
    }
}
