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
    /// The client needs no answer up to this sequence number again.
    pub acknowledged: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// The store's own transactions have none, because it never sends one twice.
    pub id: Option<TransactionId>,
    pub author: Author,
    pub transaction: Transaction,
}

impl Command {
    /// A transaction of the store's own.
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
    /// The leader's size limit and disk. Replicas never look at their own.
    pub space: Space,
    pub commands: Arc<[Command]>,
}

impl Batch {
    /// An entry with no transaction, at which every member hashes its state.
    pub fn mark() -> Batch {
        Batch { time: Timestamp(0), space: Space::UNLIMITED, commands: Arc::default() }
    }

    pub fn is_mark(&self) -> bool {
        self.commands.is_empty()
    }
}

/// Raft's own log lines print entries, and those can hold Secrets.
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

/// Where a transaction stands in history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub revision: Revision,
    pub last_change: Revision,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Judged(Position, Vec<Verdict>),
    /// It was judged before. The journal has its verdicts.
    Repeated(Position),
    /// Too old to tell whether it was judged. It never will be again.
    Forgotten,
    /// An earlier transaction of its session has not come yet.
    Early {
        expected: u64,
    },
}
