//! One scheduler's waiting pods.
//!
//! Invariant: each is in exactly one spot: in its class's line, resting until a time, or in a transaction in flight.
//! A line that fits nowhere is blocked as a whole, so a round costs nothing for the pods that it cannot help.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::time::Duration;

use foldhash::HashMap;
use omega_cell::{ClassId, Pod, Timestamp, Uid};

use crate::retry::Backoff;

/// Losing a race is routine, so the first retries come at once.
const FREE_SETBACKS: u32 = 3;
const REST: Backoff = Backoff { first: Duration::from_millis(10), longest: Duration::from_secs(2) };

#[derive(Clone, Copy, PartialEq, Eq)]
enum Spot {
    Line,
    Resting(Timestamp),
    Flight,
}

struct Waiter {
    class: ClassId,
    spot: Spot,
    setbacks: u32,
}

#[derive(Default)]
pub(super) struct Queue {
    waiters: HashMap<Uid, Waiter>,
    lines: HashMap<ClassId, BTreeSet<Uid>>,
    /// The first pod of each line that is not blocked.
    heads: BTreeMap<Uid, ClassId>,
    blocked: BTreeSet<ClassId>,
    resting: BTreeSet<(Timestamp, Uid)>,
}

impl Queue {
    /// Adds a pod, or moves it if its class has changed.
    pub(super) fn add(&mut self, pod: &Pod) {
        let (uid, class) = (pod.uid(), pod.class().id());
        match self.waiters.get_mut(&uid) {
            Some(waiter) if waiter.class == class || waiter.spot != Spot::Line => waiter.class = class,
            _ => {
                self.remove(uid);
                self.waiters.insert(uid, Waiter { class, spot: Spot::Line, setbacks: 0 });
                self.edit_line(class, |line| line.insert(uid));
            }
        }
    }

    pub(super) fn remove(&mut self, pod: Uid) {
        self.move_to(pod, Spot::Flight);
        self.waiters.remove(&pod);
    }

    pub(super) fn sent(&mut self, pod: Uid) {
        self.move_to(pod, Spot::Flight);
    }

    /// The pod was refused or passed over, and waits longer each time.
    pub(super) fn set_back(&mut self, pod: Uid, now: Timestamp) {
        let Some(waiter) = self.waiters.get_mut(&pod) else { return };
        let earlier = waiter.setbacks.checked_sub(FREE_SETBACKS);
        waiter.setbacks = waiter.setbacks.saturating_add(1);
        self.move_to(pod, earlier.map_or(Spot::Line, |earlier| Spot::Resting(now + REST.delay(earlier))));
    }

    /// Brings back the pods that have rested until `now`.
    pub(super) fn rouse(&mut self, now: Timestamp) {
        while let Some(&(_, pod)) = self.resting.first().filter(|(until, _)| *until <= now) {
            self.move_to(pod, Spot::Line);
        }
    }

    pub(super) fn next_rousing(&self) -> Option<Timestamp> {
        self.resting.first().map(|(until, _)| *until)
    }

    fn move_to(&mut self, pod: Uid, spot: Spot) {
        let Some(waiter) = self.waiters.get_mut(&pod).filter(|waiter| waiter.spot != spot) else { return };
        let class = waiter.class;
        match std::mem::replace(&mut waiter.spot, spot) {
            Spot::Line => self.edit_line(class, |line| line.remove(&pod)),
            Spot::Resting(until) => drop(self.resting.remove(&(until, pod))),
            Spot::Flight => {}
        }
        match spot {
            Spot::Line => self.edit_line(class, |line| line.insert(pod)),
            Spot::Resting(until) => drop(self.resting.insert((until, pod))),
            Spot::Flight => {}
        }
    }

    fn edit_line(&mut self, class: ClassId, edit: impl FnOnce(&mut BTreeSet<Uid>) -> bool) {
        let line = self.lines.entry(class).or_default();
        let before = line.first().copied();
        edit(line);
        let after = line.first().copied();
        if before != after && !self.blocked.contains(&class) {
            before.and_then(|head| self.heads.remove(&head));
            self.heads.extend(after.map(|head| (head, class)));
        }
        if after.is_none() {
            self.lines.remove(&class);
            self.blocked.remove(&class);
        }
    }

    fn head(&self, class: ClassId) -> Option<Uid> {
        self.lines.get(&class)?.first().copied()
    }

    pub(super) fn has_open_line(&self) -> bool {
        !self.heads.is_empty()
    }

    pub(super) fn has_blocked_line(&self) -> bool {
        !self.blocked.is_empty()
    }

    pub(super) fn block(&mut self, class: ClassId) {
        if let Some(head) = self.head(class) {
            self.heads.remove(&head);
            self.blocked.insert(class);
        }
    }

    /// Opens the blocked lines for whose first pod `has_hope`.
    pub(super) fn unblock(&mut self, mut has_hope: impl FnMut(Uid) -> bool) {
        let heads = self.blocked.iter().filter_map(|class| Some((self.head(*class)?, *class)));
        for (head, class) in heads.filter(|(head, _)| has_hope(*head)).collect::<Vec<_>>() {
            self.blocked.remove(&class);
            self.heads.insert(head, class);
        }
    }

    /// The first `count` pods of the open lines, merged in order.
    pub(super) fn first(&self, count: usize) -> Vec<Uid> {
        let mut lines: Vec<_> = self.heads.values().take(count).map(|class| self.lines[class].iter()).collect();
        let mut next: BinaryHeap<_> =
            lines.iter_mut().enumerate().filter_map(|(line, pods)| Some(Reverse((*pods.next()?, line)))).collect();
        let merged = std::iter::from_fn(|| {
            let Reverse((pod, line)) = next.pop()?;
            next.extend(lines[line].next().map(|following| Reverse((*following, line))));
            Some(pod)
        });
        merged.take(count).collect()
    }

    /// All that are not in flight, in order.
    pub(super) fn all(&self) -> Vec<Uid> {
        let mut pods: Vec<Uid> =
            self.waiters.iter().filter(|(_, waiter)| waiter.spot != Spot::Flight).map(|(pod, _)| *pod).collect();
        pods.sort_unstable();
        pods
    }
}
