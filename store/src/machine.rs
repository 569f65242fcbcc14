//! The replicated state, and the one function that advances it. It does no I/O.

use omega_cell::limits::MAX_EFFORT;
use omega_cell::{CellState, Outcome, Record, Space, Timestamp};

use crate::command::{Command, Position, Reply};
use crate::sessions::Sessions;

pub struct Machine {
    pub cell: CellState,
    pub sessions: Sessions,
    /// The epoch that this state belongs to. Only a restore changes it.
    pub epoch: u64,
}

/// What executing a command changed.
pub struct Executed {
    pub record: Record,
    /// The command's own session, and any session that was dropped to make room for it.
    pub sessions: [Option<u64>; 2],
}

impl Machine {
    /// Applies the command's transaction, unless its session does not admit it. `space` is the leader's decision on how
    /// far the cell may grow, and `MAX_EFFORT` limits the transaction's steps of work.
    pub fn execute(&mut self, command: &Command, time: Timestamp, space: Space) -> (Reply, Option<Executed>) {
        // All members must reach the same verdict, so they judge by the cell's version of the rules, not the newest.
        self.cell.judge_as_member();
        if let Some(Err(reply)) = command.id.map(|id| self.sessions.admit(&id)) {
            return (reply, None);
        }
        let record = self.cell.apply_within(MAX_EFFORT, space, &command.transaction, &command.author, time);
        let position = Position { revision: self.cell.revision(), last_change: self.cell.counters().last_change };
        let dropped = command.id.and_then(|id| self.sessions.record(&id, position));
        let reply = Reply::Judged(position, record.outcomes.iter().map(Outcome::verdict).collect());
        (reply, Some(Executed { record, sessions: [command.id.map(|id| id.session), dropped] }))
    }
}
