//! One scheduler's waiting pods.
//!
//! Invariant: each pod is in exactly one slot: in its class's queue, backing off until a time, or in a transaction in
//! flight.
//! A class that fits nowhere is blocked as a whole, so a round costs nothing for the pods that it cannot help.
//! A class that is paused is neither offered nor told of changes until its time has come.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;
use omega_cell::{ClassId, Events, Name, Pod, Refusal, Timestamp, Uid};

use super::stalls::{Cause, Stall};
use super::starvation::HoldCooldown;
use crate::retry::Backoff;

/// How many failed attempts are retried without backoff. Losing a race is routine, so the first retries come at once.
const IMMEDIATE_RETRIES: u32 = 3;
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(10), longest: Duration::from_secs(2) };

/// A pod's place in the queue: the highest priority first, and then the oldest.
pub(super) type Rank = (Reverse<i32>, Uid);
/// The classes, by the rank of their first pod.
pub(super) type Heads = BTreeMap<Rank, ClassId>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Slot {
    Queued,
    BackingOff(Timestamp),
    InFlight,
}

struct Waiter {
    /// The id that its class had when it was added. A plan that is undone can give the class another.
    class: ClassId,
    slot: Slot,
    failed_attempts: u32,
    lost_races: u32,
    /// The pod's creation time, until its first placement has been sent.
    untried_since: Option<Timestamp>,
    /// Whether room that the pod could have held has come free since it was last blocked.
    is_starving: bool,
}

struct ClassQueue {
    namespace: Name,
    priority: i32,
    pods: BTreeSet<Uid>,
    /// The number of the class's pods, including those that are backing off or in flight.
    waiters: usize,
    is_blocked: bool,
    /// While the class is blocked, the events of which one must happen before its pods can fit.
    waits_for: Events,
    is_paused: bool,
    /// The time at which the class is offered again, whatever has changed.
    reopens_at: Option<Timestamp>,
}

impl ClassQueue {
    /// Returns the rank of the class's first pod, or `None` if the class is empty or paused.
    fn head(&self) -> Option<Rank> {
        self.pods.first().filter(|_| !self.is_paused).map(|pod| (Reverse(self.priority), *pod))
    }
}

#[derive(Default)]
pub(super) struct Queue {
    waiters: HashMap<Uid, Waiter>,
    classes: HashMap<ClassId, ClassQueue>,
    /// The classes that rounds are offered, by namespace.
    open: BTreeMap<Name, Heads>,
    /// The classes that fit nowhere, like the unschedulable pods of Kubernetes.
    blocked: Heads,
    backing_off: BTreeSet<(Timestamp, Uid)>,
    reopenings: BTreeSet<(Timestamp, ClassId)>,
    stalls: BTreeMap<ClassId, Stall>,
    /// The store's last refusal of a pod, and how often in a row the store has given that refusal.
    refusals: HashMap<Uid, (Refusal, u32)>,
    pub(super) hold_cooldown: HoldCooldown,
    pub(super) domains: std::cell::RefCell<super::domains::DomainCache>,
}

impl Queue {
    /// Adds a pod, or moves it if its class has changed.
    pub(super) fn add(&mut self, pod: &Pod) {
        let (uid, class) = (pod.uid(), pod.class().id());
        let slot = match self.waiters.get(&uid) {
            Some(waiter) if waiter.class == class => return,
            Some(waiter) if waiter.slot == Slot::InFlight => Slot::InFlight,
            _ => Slot::Queued,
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
                waits_for: Events::ALL,
                is_paused: false,
                reopens_at: None,
            }
        };
        self.classes.entry(class).or_insert_with(new).waiters += 1;
        // `InFlight` is the one slot that is in no list, so the pod starts there and `move_to` lists it.
        self.waiters.insert(
            uid,
            Waiter {
                class,
                slot: Slot::InFlight,
                failed_attempts: 0,
                lost_races: 0,
                untried_since,
                is_starving: false,
            },
        );
        self.move_to(uid, slot);
    }

    /// Forgets the pod. Moving it to `InFlight` first takes it out of every list.
    pub(super) fn remove(&mut self, pod: Uid) {
        self.move_to(pod, Slot::InFlight);
        let Some(Waiter { class: id, .. }) = self.waiters.remove(&pod) else { return };
        let class = self.classes.get_mut(&id).expect("a waiter has a class");
        class.waiters -= 1;
        if class.waiters == 0 {
            self.set_reopening(id, None);
            self.stalls.remove(&id);
            self.classes.remove(&id);
        }
        if !self.refusals.is_empty() {
            self.refusals.remove(&pod);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    /// Marks the pod as part of a transaction in flight.
    pub(super) fn sent(&mut self, pod: Uid) {
        self.move_to(pod, Slot::InFlight);
    }

    /// Records an attempt to place the pod. Returns the pod's creation time if this is the first attempt.
    pub(super) fn note_first_attempt(&mut self, pod: Uid) -> Option<Timestamp> {
        self.waiters.get_mut(&pod)?.untried_since.take()
    }

    pub(super) fn is_in_flight(&self, pod: Uid) -> bool {
        self.waiters.get(&pod).is_some_and(|waiter| waiter.slot == Slot::InFlight)
    }

    /// Offers the pod again, and its class with it.
    pub(super) fn reopen(&mut self, pod: Uid) {
        self.move_to(pod, Slot::Queued);
        self.set_blocked(pod, false);
    }

    /// Records that the store refused the pod, and returns whether the pod is still queued.
    pub(super) fn lose(&mut self, pod: Uid, now: Timestamp) -> bool {
        self.back_off(pod, now);
        let Some(waiter) = self.waiters.get_mut(&pod) else { return false };
        waiter.lost_races = waiter.lost_races.saturating_add(1);
        true
    }

    pub(super) fn lost_races(&self, pod: Uid) -> u32 {
        self.waiters.get(&pod).map_or(0, |waiter| waiter.lost_races)
    }

    /// Requeues a pod that was refused or passed over, with a delay that grows each time.
    pub(super) fn back_off(&mut self, pod: Uid, now: Timestamp) {
        let Some(waiter) = self.waiters.get_mut(&pod) else { return };
        let earlier = waiter.failed_attempts.checked_sub(IMMEDIATE_RETRIES);
        waiter.failed_attempts = waiter.failed_attempts.saturating_add(1);
        match earlier {
            Some(earlier) => self.move_to(pod, Slot::BackingOff(now + BACKOFF.delay(earlier))),
            None => self.reopen(pod),
        }
    }

    /// Brings back the pods that have backed off until `now`.
    pub(super) fn flush_backoff(&mut self, now: Timestamp) {
        while let Some(&(_, pod)) = self.backing_off.first().filter(|(until, _)| *until <= now) {
            self.reopen(pod);
        }
        while let Some(&(_, id)) = self.reopenings.first().filter(|(time, _)| *time <= now) {
            self.set_reopening(id, None);
            self.edit_class(id, |class| (class.is_paused, class.is_blocked) = (false, false));
        }
    }

    pub(super) fn next_wake_time(&self) -> Option<Timestamp> {
        let backed_off = self.backing_off.first().map(|(until, _)| *until);
        backed_off.into_iter().chain(self.reopenings.first().map(|(time, _)| *time)).min()
    }

    /// Ends every wait, since their times mean nothing once the clock has been set back.
    pub(super) fn end_waits(&mut self) {
        self.flush_backoff(Timestamp(u64::MAX));
        self.stalls.values_mut().for_each(|stall| stall.until = Timestamp(0));
        self.hold_cooldown = HoldCooldown::default();
    }

    fn class_of(&self, pod: Uid) -> Option<ClassId> {
        self.waiters.get(&pod).map(|waiter| waiter.class)
    }

    fn set_reopening(&mut self, id: ClassId, time: Option<Timestamp>) {
        let class = self.classes.get_mut(&id).expect("a waiter has a class");
        if let Some(old) = std::mem::replace(&mut class.reopens_at, time) {
            self.reopenings.remove(&(old, id));
        }
        self.reopenings.extend(time.map(|time| (time, id)));
    }

    fn pause_class(&mut self, id: ClassId, until: Timestamp) {
        self.set_reopening(id, Some(until));
        self.edit_class(id, |class| class.is_paused = true);
    }

    /// Pauses the classes of a namespace that are open.
    pub(super) fn pause_namespace(&mut self, namespace: &Name, until: Timestamp) {
        let open = Vec::from_iter(self.open.get(namespace).into_iter().flat_map(Heads::values).copied());
        open.into_iter().for_each(|id| self.pause_class(id, until));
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
        if self.stalls.is_empty() { None } else { self.stalls.get(&self.class_of(pod)?) }
    }

    /// Marks the class of `stall.pod`, and with `is_paused` takes it out of the rounds until the stall's time.
    pub(super) fn stall(&mut self, stall: Stall, is_paused: bool) {
        let Some(id) = self.class_of(stall.pod) else { return };
        if is_paused {
            self.pause_class(id, stall.until);
        }
        self.stalls.insert(id, stall);
    }

    /// Offers the pod's class again when its stall is over, since the stall kept it from searching for victims.
    pub(super) fn reopen_after_stall(&mut self, pod: Uid) {
        if let Some((id, stall)) = self.class_of(pod).zip(self.stall_of(pod)) {
            self.set_reopening(id, Some(stall.until));
        }
    }

    pub(super) fn end_stall(&mut self, pod: Uid) {
        if !self.stalls.is_empty()
            && let Some(id) = self.class_of(pod)
        {
            self.stalls.remove(&id);
        }
    }

    /// Returns the stalled classes that a round at `now` is free to try again.
    pub(super) fn stalls_on_trial(&self, now: Timestamp) -> Vec<ClassId> {
        let is_open = |id: &ClassId| self.classes[id].head().is_some() && !self.classes[id].is_blocked;
        self.stalls.iter().filter(|(id, stall)| stall.until <= now && is_open(id)).map(|(id, _)| *id).collect()
    }

    /// Ends the stalls of those classes that were tried at `now`, and did not fit for some ordinary reason.
    pub(super) fn end_outdated_stalls(&mut self, tried: &[ClassId], now: Timestamp) {
        for id in tried {
            let has_not_failed_again = self.stalls.get(id).is_some_and(|stall| stall.until <= now);
            if has_not_failed_again && self.classes[id].is_blocked {
                self.stalls.remove(id);
            }
        }
    }

    pub(super) fn stall_count(&self) -> usize {
        self.stalls.len()
    }

    /// Returns a pod of each stalled class, with the cause.
    pub(super) fn stalls(&self) -> impl Iterator<Item = (Uid, &Cause)> {
        self.stalls.iter().map(|(id, stall)| {
            let still_waits = self.class_of(stall.pod) == Some(*id);
            let other = self.classes[id].pods.first().filter(|_| !still_waits);
            (other.copied().unwrap_or(stall.pod), &stall.cause)
        })
    }

    /// Sets the pod's class aside until a change could help it.
    pub(super) fn block(&mut self, pod: Uid) {
        self.set_starving(pod, false);
        self.move_to(pod, Slot::Queued);
        self.set_blocked(pod, true);
        self.set_waits_for(pod, Events::ALL);
    }

    /// Returns the events that the class of a blocked pod waits for.
    pub(super) fn waits_for(&self, pod: Uid) -> Events {
        self.class_of(pod).map_or(Events::ALL, |id| self.classes[&id].waits_for)
    }

    pub(super) fn set_waits_for(&mut self, pod: Uid, events: Events) {
        if let Some(class) = self.class_of(pod).and_then(|id| self.classes.get_mut(&id)) {
            class.waits_for = events;
        }
    }

    pub(super) fn set_starving(&mut self, pod: Uid, is_starving: bool) {
        if let Some(waiter) = self.waiters.get_mut(&pod) {
            waiter.is_starving = is_starving;
        }
    }

    pub(super) fn is_starving(&self, pod: Uid) -> bool {
        self.waiters.get(&pod).is_some_and(|waiter| waiter.is_starving)
    }

    fn set_blocked(&mut self, pod: Uid, is_blocked: bool) {
        if let Some(class) = self.class_of(pod) {
            self.edit_class(class, |class| class.is_blocked = is_blocked);
        }
    }

    fn move_to(&mut self, pod: Uid, slot: Slot) {
        let Some(waiter) = self.waiters.get_mut(&pod).filter(|waiter| waiter.slot != slot) else { return };
        let class = waiter.class;
        match std::mem::replace(&mut waiter.slot, slot) {
            Slot::Queued => self.edit_class(class, |class| {
                class.pods.remove(&pod);
            }),
            Slot::BackingOff(until) => {
                self.backing_off.remove(&(until, pod));
            }
            Slot::InFlight => {}
        }
        match slot {
            Slot::Queued => self.edit_class(class, |class| {
                class.pods.insert(pod);
            }),
            Slot::BackingOff(until) => {
                self.backing_off.insert((until, pod));
            }
            Slot::InFlight => {}
        }
    }

    /// Edits a class, and keeps it listed under its first pod among the open or the blocked classes.
    fn edit_class(&mut self, id: ClassId, edit: impl FnOnce(&mut ClassQueue)) {
        let class = self.classes.get_mut(&id).expect("a waiter has a class");
        let before = (class.head(), class.is_blocked);
        edit(class);
        // An empty class is told of no changes, so it must not stay blocked.
        class.is_blocked &= !class.pods.is_empty();
        let after = (class.head(), class.is_blocked);
        if before == after {
            return;
        }
        let open = self.open.entry(class.namespace.clone()).or_default();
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
            self.open.remove(&class.namespace);
        }
    }

    pub(super) fn open_classes(&self) -> &BTreeMap<Name, Heads> {
        &self.open
    }

    pub(super) fn pods_of(&self, id: ClassId) -> &BTreeSet<Uid> {
        &self.classes[&id].pods
    }

    /// Returns the first pod of each blocked class, in order.
    pub(super) fn blocked(&self) -> impl ExactSizeIterator<Item = Uid> {
        self.blocked.keys().map(|(_, pod)| *pod)
    }

    /// Returns all pods that are neither in flight nor paused, in order.
    pub(super) fn all(&self) -> Vec<Uid> {
        let unsent =
            self.waiters.iter().filter(|(_, it)| it.slot != Slot::InFlight && !self.classes[&it.class].is_paused);
        let mut ranks: Vec<Rank> = unsent.map(|(pod, it)| (Reverse(self.classes[&it.class].priority), *pod)).collect();
        ranks.sort_unstable();
        ranks.into_iter().map(|(_, pod)| pod).collect()
    }
}
