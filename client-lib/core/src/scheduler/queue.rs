//! One scheduler's waiting pods.
//!
//! Invariant: each is in exactly one slot: in its class's queue, backing off until a time, or in a transaction in flight.
//! A line that fits nowhere is blocked as a whole, so a round costs nothing for the pods that it cannot help.
//! A line that is paused is neither offered nor told of changes until its time has come.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;
use omega_cell::{ClassId, Name, Pod, Refusal, Timestamp, Uid};

use super::stalls::{Cause, Stall};
use super::starvation::Respite;
use crate::retry::Backoff;

/// Losing a race is routine, so the first retries come at once.
const FREE_SETBACKS: u32 = 3;
const REST: Backoff = Backoff { first: Duration::from_millis(10), longest: Duration::from_secs(2) };

/// The highest priority first, and then the oldest.
pub(super) type Rank = (Reverse<i32>, Uid);
/// Lines, by the rank of their first pod.
pub(super) type Heads = BTreeMap<Rank, ClassId>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Slot {
    ClassQueue,
    Resting(Timestamp),
    Flight,
}

struct Waiter {
    /// The id that its class had when it was added. A plan that is undone can give the class another.
    line: ClassId,
    slot: Slot,
    setbacks: u32,
    lost_races: u32,
    /// When it was created, until a placement of it has been sent.
    untried_since: Option<Timestamp>,
    /// Room that it could have waited for has come free since it was last blocked.
    is_starving: bool,
}

struct ClassQueue {
    namespace: Name,
    priority: i32,
    pods: BTreeSet<Uid>,
    /// Those that rest or are in flight too.
    waiters: usize,
    is_blocked: bool,
    is_paused: bool,
    /// At this time it is offered again, whatever has or has not changed.
    reopens_at: Option<Timestamp>,
}

impl ClassQueue {
    /// The rank under which it is listed, if it is.
    fn head(&self) -> Option<Rank> {
        self.pods.first().filter(|_| !self.is_paused).map(|pod| (Reverse(self.priority), *pod))
    }
}

#[derive(Default)]
pub(super) struct Queue {
    waiters: HashMap<Uid, Waiter>,
    lines: HashMap<ClassId, ClassQueue>,
    /// By namespace.
    open: BTreeMap<Name, Heads>,
    blocked: Heads,
    resting: BTreeSet<(Timestamp, Uid)>,
    reopenings: BTreeSet<(Timestamp, ClassId)>,
    stalls: BTreeMap<ClassId, Stall>,
    /// The store's last refusal of a pod, and how often in a row it has given it.
    refusals: HashMap<Uid, (Refusal, u32)>,
    pub(super) respite: Respite,
}

impl Queue {
    /// Adds a pod, or moves it if its class has changed.
    pub(super) fn add(&mut self, pod: &Pod) {
        let (uid, line) = (pod.uid(), pod.class().id());
        let slot = match self.waiters.get(&uid) {
            Some(waiter) if waiter.line == line => return,
            Some(waiter) if waiter.slot == Slot::Flight => Slot::Flight,
            _ => Slot::ClassQueue,
        };
        let untried_since = self.waiters.get(&uid).map_or(Some(pod.created().time()), |it| it.untried_since);
        self.remove(uid);
        let new = || {
            let (namespace, priority) = (pod.key().namespace.clone(), pod.priority().value);
            ClassQueue {
                namespace,
                priority,
                pods: BTreeSet::new(),
                waiters: 0,
                is_blocked: false,
                is_paused: false,
                reopens_at: None,
            }
        };
        self.lines.entry(line).or_insert_with(new).waiters += 1;
        self.waiters.insert(
            uid,
            Waiter { line, slot: Slot::Flight, setbacks: 0, lost_races: 0, untried_since, is_starving: false },
        );
        self.move_to(uid, slot);
    }

    pub(super) fn remove(&mut self, pod: Uid) {
        self.move_to(pod, Slot::Flight);
        let Some(Waiter { line: id, .. }) = self.waiters.remove(&pod) else { return };
        let line = self.lines.get_mut(&id).expect("a waiter has a line");
        line.waiters -= 1;
        if line.waiters == 0 {
            self.set_reopening(id, None);
            self.stalls.remove(&id);
            self.lines.remove(&id);
        }
        if !self.refusals.is_empty() {
            self.refusals.remove(&pod);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn sent(&mut self, pod: Uid) {
        self.move_to(pod, Slot::Flight);
    }

    /// When the pod was created, if this is the first placement of it.
    pub(super) fn try_first(&mut self, pod: Uid) -> Option<Timestamp> {
        self.waiters.get_mut(&pod)?.untried_since.take()
    }

    pub(super) fn is_in_flight(&self, pod: Uid) -> bool {
        self.waiters.get(&pod).is_some_and(|waiter| waiter.slot == Slot::Flight)
    }

    /// Offers the pod again, and its line with it.
    pub(super) fn reopen(&mut self, pod: Uid) {
        self.move_to(pod, Slot::ClassQueue);
        self.set_blocked(pod, false);
    }

    /// The store refused the pod. Says whether it still waits.
    pub(super) fn lose(&mut self, pod: Uid, now: Timestamp) -> bool {
        self.set_back(pod, now);
        self.waiters.get_mut(&pod).map(|waiter| waiter.lost_races = waiter.lost_races.saturating_add(1)).is_some()
    }

    pub(super) fn lost_races(&self, pod: Uid) -> u32 {
        self.waiters.get(&pod).map_or(0, |waiter| waiter.lost_races)
    }

    /// The pod was refused or passed over, and waits longer each time.
    pub(super) fn set_back(&mut self, pod: Uid, now: Timestamp) {
        let Some(waiter) = self.waiters.get_mut(&pod) else { return };
        let earlier = waiter.setbacks.checked_sub(FREE_SETBACKS);
        waiter.setbacks = waiter.setbacks.saturating_add(1);
        match earlier {
            Some(earlier) => self.move_to(pod, Slot::Resting(now + REST.delay(earlier))),
            None => self.reopen(pod),
        }
    }

    /// Brings back the pods that have rested until `now`.
    pub(super) fn flush_backoff(&mut self, now: Timestamp) {
        while let Some(&(_, pod)) = self.resting.first().filter(|(until, _)| *until <= now) {
            self.reopen(pod);
        }
        while let Some(&(_, id)) = self.reopenings.first().filter(|(time, _)| *time <= now) {
            self.set_reopening(id, None);
            self.edit_line(id, |line| (line.is_paused, line.is_blocked) = (false, false));
        }
    }

    pub(super) fn next_rousing(&self) -> Option<Timestamp> {
        let rested = self.resting.first().map(|(until, _)| *until);
        rested.into_iter().chain(self.reopenings.first().map(|(time, _)| *time)).min()
    }

    /// Ends every wait, since their times mean nothing once the clock has been set back.
    pub(super) fn end_waits(&mut self) {
        self.flush_backoff(Timestamp(u64::MAX));
        self.stalls.values_mut().for_each(|stall| stall.until = Timestamp(0));
        self.respite = Respite::default();
    }

    fn line_of(&self, pod: Uid) -> Option<ClassId> {
        self.waiters.get(&pod).map(|waiter| waiter.line)
    }

    fn set_reopening(&mut self, id: ClassId, time: Option<Timestamp>) {
        let line = self.lines.get_mut(&id).expect("a waiter has a line");
        if let Some(old) = std::mem::replace(&mut line.reopens_at, time) {
            self.reopenings.remove(&(old, id));
        }
        self.reopenings.extend(time.map(|time| (time, id)));
    }

    fn pause_line(&mut self, id: ClassId, until: Timestamp) {
        self.set_reopening(id, Some(until));
        self.edit_line(id, |line| line.is_paused = true);
    }

    /// Pauses the lines of a namespace that are open.
    pub(super) fn pause_namespace(&mut self, namespace: &Name, until: Timestamp) {
        let open = Vec::from_iter(self.open.get(namespace).into_iter().flat_map(Heads::values).copied());
        open.into_iter().for_each(|id| self.pause_line(id, until));
    }

    /// Notes a refusal of the pod by the store, and returns how often in a row it has been this very one.
    pub(super) fn count_refusal(&mut self, pod: Uid, refusal: &Refusal) -> u32 {
        if !self.waiters.contains_key(&pod) {
            return 0;
        }
        let earlier = self.refusals.remove(&pod).filter(|(last, _)| last == refusal).map_or(0, |(_, count)| count);
        let count = earlier.saturating_add(1);
        self.refusals.insert(pod, (refusal.clone(), count));
        count
    }

    pub(super) fn stall_of(&self, pod: Uid) -> Option<&Stall> {
        if self.stalls.is_empty() { None } else { self.stalls.get(&self.line_of(pod)?) }
    }

    /// Marks the line of `stall.pod`, and with `is_paused` takes it out of the rounds until the stall's time.
    pub(super) fn stall(&mut self, stall: Stall, is_paused: bool) {
        let Some(id) = self.line_of(stall.pod) else { return };
        if is_paused {
            self.pause_line(id, stall.until);
        }
        self.stalls.insert(id, stall);
    }

    /// The pod could not search for victims because of its stall, so it needs another round when that is over.
    pub(super) fn reopen_after_stall(&mut self, pod: Uid) {
        if let Some((id, stall)) = self.line_of(pod).zip(self.stall_of(pod)) {
            self.set_reopening(id, Some(stall.until));
        }
    }

    pub(super) fn end_stall(&mut self, pod: Uid) {
        if !self.stalls.is_empty()
            && let Some(id) = self.line_of(pod)
        {
            self.stalls.remove(&id);
        }
    }

    /// Returns the stalled lines that a round at `now` is free to try again.
    pub(super) fn stalls_on_trial(&self, now: Timestamp) -> Vec<ClassId> {
        let is_open = |id: &ClassId| self.lines[id].head().is_some() && !self.lines[id].is_blocked;
        self.stalls.iter().filter(|(id, stall)| stall.until <= now && is_open(id)).map(|(id, _)| *id).collect()
    }

    /// Ends the stalls of those lines that were tried at `now`, and did not fit for some ordinary reason.
    pub(super) fn end_outdated_stalls(&mut self, tried: &[ClassId], now: Timestamp) {
        for id in tried {
            let has_not_failed_again = self.stalls.get(id).is_some_and(|stall| stall.until <= now);
            if has_not_failed_again && self.lines[id].is_blocked {
                self.stalls.remove(id);
            }
        }
    }

    pub(super) fn stall_count(&self) -> usize {
        self.stalls.len()
    }

    /// Returns a pod of each stalled line, with the cause.
    pub(super) fn stalls(&self) -> impl Iterator<Item = (Uid, &Cause)> {
        self.stalls.iter().map(|(id, stall)| {
            let still_waits = self.line_of(stall.pod) == Some(*id);
            let other = self.lines[id].pods.first().filter(|_| !still_waits);
            (other.copied().unwrap_or(stall.pod), &stall.cause)
        })
    }

    /// Sets the pod's line aside.
    pub(super) fn block(&mut self, pod: Uid) {
        self.set_starving(pod, false);
        self.move_to(pod, Slot::ClassQueue);
        self.set_blocked(pod, true);
    }

    pub(super) fn set_starving(&mut self, pod: Uid, is_starving: bool) {
        self.waiters.get_mut(&pod).into_iter().for_each(|waiter| waiter.is_starving = is_starving);
    }

    pub(super) fn is_starving(&self, pod: Uid) -> bool {
        self.waiters.get(&pod).is_some_and(|waiter| waiter.is_starving)
    }

    fn set_blocked(&mut self, pod: Uid, is_blocked: bool) {
        if let Some(line) = self.line_of(pod) {
            self.edit_line(line, |line| line.is_blocked = is_blocked);
        }
    }

    fn move_to(&mut self, pod: Uid, slot: Slot) {
        let Some(waiter) = self.waiters.get_mut(&pod).filter(|waiter| waiter.slot != slot) else { return };
        let line = waiter.line;
        match std::mem::replace(&mut waiter.slot, slot) {
            Slot::ClassQueue => self.edit_line(line, |line| _ = line.pods.remove(&pod)),
            Slot::Resting(until) => _ = self.resting.remove(&(until, pod)),
            Slot::Flight => {}
        }
        match slot {
            Slot::ClassQueue => self.edit_line(line, |line| _ = line.pods.insert(pod)),
            Slot::Resting(until) => _ = self.resting.insert((until, pod)),
            Slot::Flight => {}
        }
    }

    /// Keeps the line listed under its first pod, among the open or the blocked.
    fn edit_line(&mut self, id: ClassId, edit: impl FnOnce(&mut ClassQueue)) {
        let line = self.lines.get_mut(&id).expect("a waiter has a line");
        let before = (line.head(), line.is_blocked);
        edit(line);
        // An empty line hears no news, so it must not stay blocked.
        line.is_blocked &= !line.pods.is_empty();
        let after = (line.head(), line.is_blocked);
        if before == after {
            return;
        }
        let open = self.open.entry(line.namespace.clone()).or_default();
        if let (Some(head), was_blocked) = before {
            if was_blocked {
                self.blocked.remove(&head)
            } else {
                open.remove(&head)
            };
        }
        if let (Some(head), is_blocked) = after {
            if is_blocked {
                self.blocked.insert(head, id)
            } else {
                open.insert(head, id)
            };
        }
        if open.is_empty() {
            self.open.remove(&line.namespace);
        }
    }

    pub(super) fn open_lines(&self) -> &BTreeMap<Name, Heads> {
        &self.open
    }

    pub(super) fn line(&self, line: ClassId) -> &BTreeSet<Uid> {
        &self.lines[&line].pods
    }

    /// The first pod of each blocked line, in order.
    pub(super) fn blocked(&self) -> impl ExactSizeIterator<Item = Uid> {
        self.blocked.keys().map(|(_, pod)| *pod)
    }

    /// All that are neither in flight nor paused, in order.
    pub(super) fn all(&self) -> Vec<Uid> {
        let grounded = self.waiters.iter().filter(|(_, it)| it.slot != Slot::Flight && !self.lines[&it.line].is_paused);
        let mut ranks: Vec<Rank> = grounded.map(|(pod, it)| (Reverse(self.lines[&it.line].priority), *pod)).collect();
        ranks.sort_unstable();
        ranks.into_iter().map(|(_, pod)| pod).collect()
    }
}
