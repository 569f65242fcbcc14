//! What goes into the Raft log, and what comes back from applying it.

use std::fmt;
use std::sync::Arc;

use omega_cell::{Author, Revision, Role, Space, Timestamp, Transaction, Verdict};

/// Names a transaction, so that a second copy of it can be told from a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionId {
    pub session: u64,
    /// A revision that the cell had reached before the session began.
    pub opened: Revision,
    pub sequence: u64,
    /// The client has the answers up to this sequence number, and will not ask for them again.
    pub acknowledged: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// The store's own transactions have no id, because the store never sends one twice.
    pub id: Option<TransactionId>,
    pub author: Author,
    pub transaction: Transaction,
}

impl Command {
    /// Wraps a transaction whose author is the store itself.
    pub fn of_store(transaction: Transaction) -> Command {
        Command { id: None, author: store_author(), transaction }
    }
}

pub fn store_author() -> Author {
    Author::new(Role::Store, "store")
}

/// One log entry: all the transactions that arrived while the entries before it were being synced.
#[derive(Clone, PartialEq, Eq)]
pub struct Batch {
    /// The cell's time, by the leader's clock. Replicas never read their own.
    pub time: Timestamp,
    /// The leader's size limit, or the fact that its disk is full. Replicas never use their own.
    pub space: Space,
    pub commands: Arc<[Command]>,
}

impl Batch {
    /// Returns a marker: an entry with no transaction, at which every member hashes its state.
    pub fn mark() -> Batch {
        Batch { time: Timestamp(0), space: Space::UNLIMITED, commands: Arc::default() }
    }

    pub fn is_marker(&self) -> bool {
        self.commands.is_empty()
    }
}

/// Prints only a count, because Raft logs entries, and entries can hold Secrets.
impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} transactions", self.commands.len())
    }
}

/// A transaction's revision, and the last revision up to it that changed anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub revision: Revision,
    pub last_change: Revision,
}

/// The result of applying one command.
#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Judged(Position, Vec<Verdict>),
    /// The transaction was executed before. The journal has its verdicts.
    Repeated(Position),
    /// The transaction is too old to tell whether it was executed. It will not be executed now or later.
    Forgotten,
    /// An earlier transaction of the same session has not arrived yet.
    Early {
        expected: u64,
    },
}
