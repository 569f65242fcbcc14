//! The objects that one controller has to look at, now or at a set time. Namespaces take turns, so that
//! one with much work delays the others by one pass each.

use std::collections::{BTreeSet, VecDeque};

use foldhash::{HashMap, HashSet};
use omega_cell::{CellState, Name, Timestamp, Uid};

#[derive(Default)]
pub(super) struct WorkQueue {
    /// The objects that go before all others. Here and in the next two fields, an entry counts only while its object is
    /// in `due`.
    urgent: Vec<Uid>,
    /// The objects whose namespaces have yet to be looked up.
    arrivals: Vec<Uid>,
    /// The objects of each namespace, in the order of their arrival.
    by_namespace: HashMap<Name, VecDeque<Uid>>,
    /// The keys of `by_namespace`, in the order of their turns.
    turns: VecDeque<Name>,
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
            self.arrivals.push(object);
        }
    }

    pub(super) fn push_front(&mut self, object: Uid) {
        self.due.insert(object);
        self.urgent.push(object);
    }

    pub(super) fn pop(&mut self, cell: &CellState) -> Option<Uid> {
        for object in self.arrivals.drain(..) {
            let namespace = cell.object(object).map(|it| it.key().namespace.clone()).unwrap_or_default();
            let objects = self.by_namespace.entry(namespace.clone()).or_default();
            self.turns.extend(objects.is_empty().then_some(namespace));
            objects.push_back(object);
        }
        loop {
            let object = self.urgent.pop().or_else(|| self.take_turn())?;
            if self.due.remove(&object) {
                return Some(object);
            }
        }
    }

    fn take_turn(&mut self) -> Option<Uid> {
        let namespace = self.turns.pop_front()?;
        let objects = self.by_namespace.get_mut(&namespace)?;
        let object = objects.pop_front();
        if objects.is_empty() {
            self.by_namespace.remove(&namespace);
        } else {
            self.turns.push_back(namespace);
        }
        object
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

#[test]
fn namespaces_take_turns() {
    let (mut cell, mut queue) = (crate::testing::TestCell::new(), WorkQueue::default());
    for pod in ["busy/a", "busy/b", "busy/c", "quiet/d", "busy/a2"] {
        queue.push(cell.add_pod(pod).pod(pod).uid());
    }
    queue.push_front(cell.pod("busy/c").uid());
    let order =
        std::iter::from_fn(|| queue.pop(cell.state())).map(|pod| cell.state().object(pod).unwrap().name().as_str());
    assert_eq!(Vec::from_iter(order), ["c", "a", "d", "b", "a2"]);
}
