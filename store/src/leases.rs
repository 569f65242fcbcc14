//! Tracks when each lease expires. Renewals live only here, in the leader's memory; only grant and expiry are
//! transactions.
//!
//! Invariant: a lease ends only after this store has watched a whole term of silence. So a store that has just
//! become the leader, or was suspended, gives every lease a full term.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use omega_cell::{CellState, Object, Uid, kind};

/// The term of a lease that names none.
const DEFAULT_TERM: Duration = Duration::from_secs(15);
const MAX_TERM: Duration = Duration::from_secs(24 * 3600);
/// A longer gap between two sweeps means that the store was not listening.
const MAX_SWEEP_GAP: Duration = Duration::from_secs(3);

struct Term {
    length: Duration,
    /// The time of the last renewal. It is `None` once the lease's expiry has been decided, so that no later renewal
    /// succeeds.
    renewed: Option<Instant>,
}

#[derive(Default)]
pub struct Leases {
    terms: HashMap<Uid, Term>,
    last_sweep: Option<Instant>,
    raft_term: u64,
}

impl Leases {
    /// Returns the leases for this Raft term. Renewals from an earlier term are forgotten, since later ones may have
    /// gone to another leader.
    pub fn of_term(&mut self, raft_term: u64) -> &mut Leases {
        if self.raft_term != raft_term {
            *self = Leases { raft_term, ..Leases::default() };
        }
        self
    }

    fn term(&mut self, lease: &Object, now: Instant) -> &mut Term {
        self.terms.entry(lease.uid()).or_insert_with(|| {
            let seconds = lease.body().to_value()["spec"]["leaseDurationSeconds"].as_u64();
            Term { length: seconds.map_or(DEFAULT_TERM, Duration::from_secs).min(MAX_TERM), renewed: Some(now) }
        })
    }

    /// Renews a lease, and returns whether it is still held.
    pub fn renew(&mut self, cell: &CellState, lease: Uid, now: Instant) -> bool {
        let Some(lease) = cell.object(lease).filter(|object| object.key().kind == kind::LEASE) else { return false };
        let Some(renewed) = &mut self.term(lease, now).renewed else { return false };
        *renewed = now;
        true
    }

    /// Returns the leases that have expired and are still in the cell.
    pub fn sweep(&mut self, cell: &CellState, now: Instant) -> Vec<Uid> {
        let was_listening = self.last_sweep.replace(now).is_some_and(|last| now - last <= MAX_SWEEP_GAP);
        self.terms.retain(|uid, _| cell.object(*uid).is_some());
        let has_run_out = |lease: &&Object| {
            let term = self.term(lease, now);
            let renewed = term.renewed.map(|renewed| if was_listening { renewed } else { now });
            term.renewed = renewed.filter(|renewed| now - *renewed <= term.length);
            term.renewed.is_none()
        };
        cell.list(kind::LEASE).into_iter().filter(has_run_out).map(Object::uid).collect()
    }
}

#[cfg(test)]
mod tests {
    use omega_cell::{Author, Draft, Group, Role, Timestamp, node_lease};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lease_ends_after_a_term_of_silence_that_the_store_witnessed() {
        let mut cell = CellState::default();
        let lease = Draft::new(node_lease("n1"), json!({"spec": {"leaseDurationSeconds": 4}}));
        cell.apply(&Group::new().create(lease).into(), &Author::new(Role::Agent, "n1"), Timestamp(0));
        let (mut leases, start) = (Leases::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);

        assert_eq!(leases.sweep(&cell, at(0)), []);
        assert_eq!(leases.sweep(&cell, at(3)), []);
        assert!(leases.renew(&cell, Uid(1), at(3)));
        assert_eq!(leases.sweep(&cell, at(6)), []);
        assert_eq!(leases.sweep(&cell, at(600)), [], "the store was suspended");
        assert_eq!(leases.sweep(&cell, at(603)), []);
        assert_eq!(leases.sweep(&cell, at(605)), [Uid(1)]);
        assert!(!leases.renew(&cell, Uid(1), at(605)));
        assert!(!leases.renew(&cell, Uid(2), at(605)));
    }
}
