//! The runtimes with no shell around them, for `omega-sim`, which brings its own store and clock, and for the Python
//! package.

use std::time::Duration;

use omega_cell::{Author, CellState, Change, Draft, Outcome, Record, Revision, Role, Timestamp, scheduler_lease};

use crate::controller::ControllerCore;
use crate::engine::Engine;
pub use crate::engine::Proposal;
use crate::feed::Update;
pub use crate::scheduler::{DryRun, GroupScope, ReachScope, WhatIfScope, drop_fallbacks, keeping_state};
use crate::scheduler::{LeaseSpec, SchedulerCore};
use crate::testing::TestCell;
use crate::{Controller, Entry, Receipt, Result, Scheduler, SchedulerOptions};

/// A scheduler or a set of controllers, with its own copy of the cell.
pub struct Runtime(Box<dyn Engine>);

/// Returns the lease of one of several instances that share a scheduler's jobs.
pub fn shared_seat(scheduler: &str, instance: usize) -> Draft {
    LeaseSpec { share: true, ..LeaseSpec::default() }.draft(&scheduler_lease(scheduler, &instance.to_string()))
}

/// Returns the answer to the transaction that `cell` has just judged.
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
    /// Creates a scheduler's runtime. Without a `lease_draft`, it plans for all pods that name the scheduler.
    pub fn scheduler(
        name: &str,
        scheduler: Box<dyn Scheduler>,
        is_coarse: bool,
        lease_draft: Option<&Draft>,
        seed: u64,
    ) -> Runtime {
        let (author, lease) =
            (Author::new(Role::Scheduler, name), lease_draft.map(|lease_draft| lease_draft.key.clone()));
        let options = SchedulerOptions { share: lease_draft.is_some(), coarse: is_coarse };
        let mut core = SchedulerCore::new(author, scheduler, options, lease, seed);
        core.writes_notes = false;
        Runtime(Box::new(core))
    }

    /// Creates a runtime for controllers. It fails if a controller has an invalid name.
    pub fn controllers(controllers: Vec<Box<dyn Controller>>) -> Result<Runtime> {
        Ok(Runtime(Box::new(ControllerCore::new(controllers)?)))
    }

    /// Gives the runtime its first copy of the cell.
    pub fn load(&mut self, cell: &CellState) {
        let everything = Update::Everything(cell.revision(), cell.objects().into_iter().cloned().collect());
        self.0.update(vec![everything]).expect("a mirror takes any cell");
    }

    /// Applies `changes`, which must be all the changes since the last call.
    pub fn follow(&mut self, revision: Revision, changes: Vec<Change>) {
        self.0.update(vec![Update::Changes(revision, changes)]).expect("the changes have no gaps");
    }

    /// Does a bounded piece of work. `None` means that there is no work until a change or an answer arrives, or until
    /// [`Runtime::wake_at`].
    pub fn step(&mut self, now: Timestamp) -> Option<Vec<Proposal>> {
        self.0.step(now, &|| Duration::ZERO)
    }

    /// Answers a proposal that `cell` has just judged, with `record` as the result.
    pub fn answer(&mut self, proposal: &Proposal, cell: &CellState, record: &Record) {
        self.0.answer(proposal.ticket, Ok(receipt(cell, record)));
    }

    /// Returns when there will be work even if nothing arrives.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.0.wake_at()
    }
}
