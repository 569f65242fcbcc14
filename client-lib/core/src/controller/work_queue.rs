//! The objects that one controller has to look at, now or at a set time.

use std::collections::{BTreeSet, VecDeque};

use foldhash::{HashMap, HashSet};
use omega_cell::{Timestamp, Uid};

#[derive(Default)]
pub(super) struct WorkQueue {
    /// The objects in the order of their arrival. An entry counts only while its object is in `due`.
    order: VecDeque<Uid>,
    due: HashSet<Uid>,
    alarms: BTreeSet<(Timestamp, Uid)>,
    alarm_of: HashMap<Uid, Timestamp>,
}

impl WorkQueue {
    pub(super) fn len(&self) -> usize {
        self.due.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.due.is_empty()
    }

    pub(super) fn push(&mut self, object: Uid) {
        if self.due.insert(object) {
            self.order.push_back(object);
        }
    }

    pub(super) fn push_front(&mut self, object: Uid) {
        self.due.insert(object);
        self.order.push_front(object);
    }

    pub(super) fn pop(&mut self) -> Option<Uid> {
        std::iter::from_fn(|| self.order.pop_front()).find(|object| self.due.remove(object))
    }

    /// Replaces the object's alarm.
    pub(super) fn set_alarm(&mut self, object: Uid, time: Option<Timestamp>) {
        if let Some(old) = self.alarm_of.remove(&object) {
            self.alarms.remove(&(old, object));
        }
        if let Some(time) = time {
            self.alarm_of.insert(object, time);
            self.alarms.insert((time, object));
        }
    }

    /// Sets the object's alarm, unless it has an earlier one.
    pub(super) fn wake_by(&mut self, object: Uid, time: Timestamp) {
        if self.alarm_of.get(&object).is_none_or(|set| time < *set) {
            self.set_alarm(object, Some(time));
        }
    }

    pub(super) fn next_alarm(&self) -> Option<Timestamp> {
        self.alarms.first().map(|(time, _)| *time)
    }

    /// Queues the objects whose alarms are due.
    pub(super) fn queue_due_alarms(&mut self, now: Timestamp) {
        while let Some(&(_, object)) = self.alarms.first().filter(|(time, _)| *time <= now) {
            self.set_alarm(object, None);
            self.push(object);
        }
    }
}
