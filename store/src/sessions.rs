//! Remembers which transactions have been executed, so that sending one again changes nothing.
//!
//! Invariant: no id executes twice, even after its session has been dropped to bound the table. This is replicated
//! state, so it depends on the log alone.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use omega_cell::Revision;

use crate::command::{Position, Reply, TransactionId};

/// Every run of the command line opens a session. Beyond this many, the least recently used one is dropped.
const MAX_SESSIONS: usize = 65_536;
/// The limit on unacknowledged outcomes that one session keeps. It is twice what the client library has in flight.
const MAX_WINDOW: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Session {
    pub last_sequence: u64,
    /// The latest transactions, ending with `last_sequence`. It is never empty.
    pub window: VecDeque<Position>,
}

impl Session {
    fn last_used(&self) -> Revision {
        self.window.back().map_or(Revision(0), |position| position.revision)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Sessions {
    sessions: HashMap<u64, Session>,
    by_last_use: BTreeMap<Revision, u64>,
    /// A session that is not in the table and opened before this may have been dropped.
    horizon: Revision,
    capacity: usize,
}

impl Sessions {
    pub fn new(horizon: Revision, sessions: impl IntoIterator<Item = (u64, Session)>) -> Sessions {
        let sessions: HashMap<u64, Session> = sessions.into_iter().collect();
        let by_last_use = sessions.iter().map(|(number, session)| (session.last_used(), *number)).collect();
        Sessions { sessions, by_last_use, horizon, capacity: MAX_SESSIONS }
    }

    pub fn horizon(&self) -> Revision {
        self.horizon
    }

    pub fn get(&self, number: u64) -> Option<&Session> {
        self.sessions.get(&number)
    }

    /// Returns `Ok` if the transaction is its session's next, or else the reply that it gets instead of being executed.
    pub fn admit(&self, id: &TransactionId) -> Result<(), Reply> {
        let session = self.get(id.session);
        if session.is_none() && id.opened < self.horizon {
            return Err(Reply::Forgotten);
        }
        let last = session.map_or(0, |session| session.last_sequence);
        match last.checked_sub(id.sequence) {
            None if id.sequence == last + 1 => Ok(()),
            None => Err(Reply::Early { expected: last + 1 }),
            Some(age) => {
                let position = session.and_then(|session| session.window.iter().nth_back(usize::try_from(age).ok()?));
                Err(position.map_or(Reply::Forgotten, |position| Reply::Repeated(*position)))
            }
        }
    }

    /// Notes that an admitted transaction was executed. Returns the session that was dropped to make room.
    pub fn record(&mut self, id: &TransactionId, position: Position) -> Option<u64> {
        let session = self.sessions.entry(id.session).or_insert(Session { last_sequence: 0, window: VecDeque::new() });
        self.by_last_use.remove(&session.last_used());
        self.by_last_use.insert(position.revision, id.session);
        session.last_sequence = id.sequence;
        session.window.push_back(position);
        let unacknowledged = id.sequence.saturating_sub(id.acknowledged).clamp(1, MAX_WINDOW as u64) as usize;
        session.window.drain(..session.window.len().saturating_sub(unacknowledged));
        if self.sessions.len() <= self.capacity {
            return None;
        }
        let (last_used, dropped) = self.by_last_use.pop_first()?;
        self.sessions.remove(&dropped);
        self.horizon = last_used;
        Some(dropped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(session: u64, opened: u64, sequence: u64, acknowledged: u64) -> TransactionId {
        TransactionId { session, opened: Revision(opened), sequence, acknowledged }
    }

    fn at(revision: u64) -> Position {
        Position { revision: Revision(revision), last_change: Revision(revision) }
    }

    #[test]
    fn tells_new_from_repeated_early_and_forgotten() {
        let mut sessions = Sessions::new(Revision(0), []);
        for (sequence, acknowledged) in [(1, 0), (2, 0), (3, 1)] {
            assert_eq!(sessions.admit(&id(7, 0, sequence, acknowledged)), Ok(()));
            sessions.record(&id(7, 0, sequence, acknowledged), at(10 + sequence));
        }
        for (sequence, expected) in [
            (0, Err(Reply::Forgotten)),
            (1, Err(Reply::Forgotten)),
            (2, Err(Reply::Repeated(at(12)))),
            (3, Err(Reply::Repeated(at(13)))),
            (4, Ok(())),
            (5, Err(Reply::Early { expected: 4 })),
            (u64::MAX, Err(Reply::Early { expected: 4 })),
        ] {
            assert_eq!(sessions.admit(&id(7, 0, sequence, 0)), expected, "{sequence}");
        }
    }

    #[test]
    fn a_client_that_never_acknowledges_has_a_bounded_window() {
        let mut sessions = Sessions::new(Revision(0), []);
        (1..=1000).for_each(|sequence| _ = sessions.record(&id(7, 0, sequence, 0), at(sequence)));
        assert_eq!(sessions.get(7).unwrap().window.len(), MAX_WINDOW);
    }

    #[test]
    fn a_dropped_session_never_executes_again() {
        let mut sessions = Sessions { capacity: 2, ..Sessions::new(Revision(0), []) };
        assert_eq!(sessions.record(&id(1, 0, 1, 0), at(1)), None);
        assert_eq!(sessions.record(&id(2, 1, 1, 0), at(2)), None);
        assert_eq!(sessions.record(&id(1, 0, 2, 1), at(3)), None);
        assert_eq!(sessions.record(&id(3, 3, 1, 0), at(4)), Some(2));
        assert_eq!(sessions.admit(&id(2, 1, 1, 0)), Err(Reply::Forgotten));
        assert_eq!(sessions.admit(&id(1, 0, 3, 2)), Ok(()));
        assert_eq!(sessions.admit(&id(4, 4, 1, 0)), Ok(()));
    }
}
