//! The runtimes with no shell around them, for `omega-sim`, which brings its own store and clock.

use std::time::Duration;

use omega_cell::{Author, CellState, Change, Draft, Outcome, Record, Revision, Role, Timestamp, scheduler_lease};

use crate::controller::ControllerCore;
use crate::engine::Engine;
pub use crate::engine::Proposal;
use crate::feed::Update;
pub use crate::scheduler::{DryRun, drop_fallbacks};
use crate::scheduler::{SchedulerCore, Seat};
use crate::testing::TestCell;
use crate::{Controller, Entry, Receipt, Result, Scheduler, SchedulerOptions};

/// A scheduler or a set of controllers, with its own copy of the cell.
pub struct Runtime(Box<dyn Engine>);

/// The lease of one of several instances that share a scheduler's jobs.
pub fn shared_seat(scheduler: &str, instance: usize) -> Draft {
    Seat { share: true, ..Seat::default() }.draft(&scheduler_lease(scheduler, &instance.to_string()))
}

/// The answer to the transaction that `cell` has just judged.
pub(crate) fn receipt(cell: &CellState, record: &Record) -> Receipt {
    let verdicts = record.outcomes.iter().map(Outcome::verdict).collect();
    Receipt { revision: cell.revision(), visible_at: cell.counters().last_change, verdicts, throttled: Vec::new() }
}

/// Returns the entry as the store keeps it.
pub fn record_of(entry: &Entry) -> &Record {
    &entry.0
}

/// Returns every transaction of a test, as the store would keep it.
pub fn records_of(cell: &TestCell) -> &[Record] {
    cell.records()
}

impl Runtime {
    /// Without a `seat`, it plans for all pods of that name.
    pub fn scheduler(
        name: &str,
        scheduler: Box<dyn Scheduler>,
        is_coarse: bool,
        seat: Option<&Draft>,
        seed: u64,
    ) -> Runtime {
        let (author, lease) = (Author::new(Role::Scheduler, name), seat.map(|seat| seat.key.clone()));
        let options = SchedulerOptions { share: seat.is_some(), coarse: is_coarse };
        Runtime(Box::new(SchedulerCore::new(author, scheduler, options, lease, seed)))
    }

    /// Fails for a controller with a bad name.
    pub fn controllers(controllers: Vec<Box<dyn Controller>>) -> Result<Runtime> {
        Ok(Runtime(Box::new(ControllerCore::new(controllers)?)))
    }

    /// Gives it its first copy.
    pub fn load(&mut self, cell: &CellState) {
        let everything = Update::Everything(cell.revision(), cell.objects().into_iter().cloned().collect());
        self.0.update(vec![everything]).expect("a mirror takes any cell");
    }

    /// `changes` must be all since the last call.
    pub fn follow(&mut self, revision: Revision, changes: Vec<Change>) {
        self.0.update(vec![Update::Changes(revision, changes)]).expect("the changes have no gaps");
    }

    /// `None` means that there is no work until news comes, or [`Runtime::wake_at`].
    pub fn step(&mut self, now: Timestamp) -> Option<Vec<Proposal>> {
        self.0.step(now, &|| Duration::ZERO)
    }

    /// `cell` has just judged the proposal as `record`.
    pub fn answer(&mut self, proposal: &Proposal, cell: &CellState, record: &Record) {
        self.0.answer(proposal.ticket, Ok(receipt(cell, record)));
    }

    /// When there will be work even without news.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.0.wake_at()
    }
}
