//! Decides when the store ends a hold.
//!
//! Invariant: a hold ends only by a transaction, so every copy of the cell agrees on which holds there are.

use std::collections::{BTreeMap, BTreeSet};

use crate::class::HoldClaim;
use crate::limits::{MAX_HOLD_IDLE, MAX_SUCCESSOR_WAIT};
use crate::{CellState, Group, Key, Object, SuccessorHold, Timestamp, Uid};

/// Remembers since when each hold has been waiting in vain. The cell does not store that, so a new leader starts
/// these times afresh.
#[derive(Clone, Debug, Default)]
pub struct HoldTimers {
    /// For each pod or gang whose held room is all free, since when it has been.
    free_since: BTreeMap<Key, Timestamp>,
    /// For each hold for a successor, since when the pod that it replaces has been gone.
    gone_since: BTreeMap<Uid, Timestamp>,
}

impl HoldTimers {
    /// Looks at the cell, and returns the groups that the store commits to end the holds that are over.
    pub fn end_holds(&mut self, cell: &CellState, now: Timestamp) -> Vec<Group> {
        let holders = || cell.holders().filter_map(|holder| cell.pod_parts(holder.uid()));
        let claimant = |claim: Option<&HoldClaim>| claim.expect("a holder's class has its claim").claimant.clone();
        let (mut free, mut waiting) = (BTreeSet::new(), BTreeSet::new());
        for (holder, class) in holders() {
            let claimant = claimant(class.claim());
            if !waiting.contains(&claimant) && cell.is_held_room_free(holder, class) {
                free.insert(claimant);
            } else {
                free.remove(&claimant);
                waiting.insert(claimant);
            }
        }
        keep_times(&mut self.free_since, free, now);
        let successor_holds = || cell.ledger.successor_holds.all();
        let gone = successor_holds().filter(|hold| gone_at(cell, hold) <= now).map(|hold| hold.uid);
        keep_times(&mut self.gone_since, gone, now);

        let is_idle = |claimant| self.free_since.get(&claimant).is_some_and(|since| *since + MAX_HOLD_IDLE <= now);
        let over = holders().filter(|(holder, class)| cell.is_over(holder, now) || is_idle(claimant(class.claim())));
        let is_late = |hold| self.gone_since.get(hold).is_some_and(|since| *since + MAX_SUCCESSOR_WAIT <= now);
        let unused = successor_holds().filter(|hold| is_late(&hold.uid) || cell.node(hold.node).is_none());
        (over.map(|(holder, _)| Group::new().release(holder.uid())))
            .chain(unused.map(|hold| Group::new().delete(hold.uid)))
            .collect()
    }

    /// Returns when [`HoldTimers::end_holds`] must next look at a cell that has not changed since it last did.
    pub fn next_due(&self, cell: &CellState) -> Option<Timestamp> {
        let terms = cell.holders().filter_map(Object::hold).map(|hold| hold.until);
        let idle = self.free_since.values().map(|since| *since + MAX_HOLD_IDLE);
        let successors = cell.ledger.successor_holds.all().map(|hold| {
            self.gone_since.get(&hold.uid).map_or_else(|| gone_at(cell, hold), |since| *since + MAX_SUCCESSOR_WAIT)
        });
        terms.chain(idle).chain(successors).min()
    }
}

/// Returns a time by which the pod that a successor replaces counts as gone. That is the end of its grace period at the
/// latest, since its node may never confirm.
fn gone_at(cell: &CellState, hold: &SuccessorHold) -> Timestamp {
    let stop = cell.object(hold.predecessor_uid).filter(|pod| pod.may_be_running()).and_then(Object::stop);
    stop.map_or(Timestamp(0), |stop| stop.stamp.time() + stop.grace)
}

/// Keeps a time for exactly these keys. A new key gets `now`, and so does one whose time a step of the clock has put
/// in the future.
fn keep_times<K: Ord>(times: &mut BTreeMap<K, Timestamp>, keys: impl IntoIterator<Item = K>, now: Timestamp) {
    let with_time = |key: K| {
        let since = times.get(&key).map_or(now, |since| now.min(*since));
        (key, since)
    };
    *times = keys.into_iter().map(with_time).collect();
}
