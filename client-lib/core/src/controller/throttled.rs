//! The objects that wait because their namespace has used up its allowance of writes.
//!
//! A session's transactions are judged in order, so one that the store made wait would hold up every namespace behind
//! it. The store therefore tells its client first, and the runtime keeps that namespace's work back.

use std::collections::BTreeMap;

use foldhash::HashSet;
use omega_cell::{Name, Object, Timestamp, Uid};

/// How many bytes of status writes may report throttling during one wait, since those writes use the allowance too.
const REPORT_BYTES: usize = 256 << 10;
/// A report counts for at least this much, which bounds their number.
const MIN_REPORT_BYTES: usize = 4 << 10;

struct Wait {
    until: Timestamp,
    /// The waiting objects, in the order in which they were due.
    objects: Vec<Uid>,
    report_bytes_left: usize,
}

#[derive(Default)]
pub(super) struct Throttled {
    waits: BTreeMap<Name, Wait>,
    parked: HashSet<Uid>,
    /// The objects that have waited, and have had no pass since.
    released: HashSet<Uid>,
}

impl Throttled {
    pub(super) fn len(&self) -> usize {
        self.parked.len()
    }

    /// Makes the namespace's objects wait until this time.
    pub(super) fn hold_back(&mut self, namespace: Name, until: Timestamp) {
        let new = || Wait { until, objects: Vec::new(), report_bytes_left: REPORT_BYTES };
        self.waits.entry(namespace).or_insert_with(new).until = until;
    }

    /// Whether the object's namespace has to wait.
    pub(super) fn covers(&self, object: &Object) -> bool {
        self.waits.contains_key(&object.key().namespace)
    }

    /// Keeps the object until its namespace may write again. Returns `false` if it was kept already.
    pub(super) fn park(&mut self, object: &Object) -> bool {
        let Some(wait) = self.waits.get_mut(&object.key().namespace) else { return false };
        let is_new = self.parked.insert(object.uid());
        if is_new {
            wait.objects.push(object.uid());
        }
        is_new
    }

    /// Returns whether the object's status may still be written in this wait, and counts it if so.
    pub(super) fn allow_report(&mut self, object: &Object) -> bool {
        let wait = self.waits.get_mut(&object.key().namespace).filter(|wait| wait.report_bytes_left > 0);
        let Some(wait) = wait else { return false };
        let bytes = object.status().json().len().max(MIN_REPORT_BYTES);
        wait.report_bytes_left = wait.report_bytes_left.saturating_sub(bytes);
        true
    }

    /// Returns the objects whose wait is over.
    pub(super) fn release(&mut self, now: Timestamp) -> Vec<Uid> {
        let over = self.waits.extract_if(.., |_, wait| wait.until <= now);
        let objects = Vec::from_iter(over.flat_map(|(_, wait)| wait.objects));
        for object in &objects {
            self.parked.remove(object);
            self.released.insert(*object);
        }
        objects
    }

    /// Returns whether the object has just come out of a wait. It returns `true` only once for each wait.
    pub(super) fn take_released(&mut self, object: Uid) -> bool {
        !self.released.is_empty() && self.released.remove(&object)
    }

    pub(super) fn next_release(&self) -> Option<Timestamp> {
        self.waits.values().map(|wait| wait.until).min()
    }
}
