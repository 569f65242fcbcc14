//! Rounds for chosen pods, on a cell that is the caller's and is left as it was.

use omega_cell::{Author, CellState, Effect, Group, Role, Stamp, Timestamp, Uid};

use super::plan::RoundInputs;
use super::queue::Queue;
use super::round;
use crate::Scheduler;

/// A series of trial rounds. Each decision shows in the cell to later ones, and all are undone when this is dropped.
pub struct DryRun<'a> {
    cell: &'a mut CellState,
    undo_log: Vec<Effect>,
    now: Timestamp,
    is_coarse: bool,
}

impl<'a> DryRun<'a> {
    /// Starts a dry run whose clock stands still at `now`.
    pub fn new(cell: &'a mut CellState, now: Timestamp, is_coarse: bool) -> DryRun<'a> {
        cell.set_time(now);
        DryRun { cell, undo_log: Vec::new(), now, is_coarse }
    }

    /// Returns the cell with the decisions so far.
    pub fn cell(&self) -> &CellState {
        self.cell
    }

    /// Runs a round for each seed, for as long as any of `pods` is worth offering to the scheduler called `name`.
    pub fn decide(
        &mut self,
        name: &str,
        scheduler: &mut dyn Scheduler,
        pods: &[Uid],
        mut seeds: impl Iterator<Item = u64>,
    ) -> Vec<Group> {
        let (mut queue, mut groups) = (Queue::default(), Vec::new());
        pods.iter()
            .filter_map(|pod| self.cell.pod(*pod))
            .filter(|pod| pod.is_waiting())
            .for_each(|pod| queue.add(self.cell, &pod));
        let stamp = Stamp::new(self.cell.revision().next(), self.now, Author::new(Role::Scheduler, name));
        while !queue.open_classes().is_empty()
            && let Some(seed) = seeds.next()
        {
            let inputs = RoundInputs {
                stamp: stamp.clone(),
                seed,
                is_coarse: self.is_coarse,
                changes: None,
                completed: &[],
                partition: Default::default(),
            };
            match round::run(scheduler, self.cell, &mut self.undo_log, &mut queue, inputs) {
                Ok(decided) => groups.extend(decided.groups),
                Err(panic) => std::panic::resume_unwind(panic),
            }
        }
        groups
    }
}

impl Drop for DryRun<'_> {
    fn drop(&mut self) {
        self.cell.undo(&mut self.undo_log, 0);
    }
}
