//! One scheduler's waiting pods.
//!
//! Invariant: each pod is in exactly one slot: in its class's queue, backing off until a time, or in a transaction in
//! flight.
//! A class that fits nowhere is blocked as a whole, so a round costs nothing for the pods that it cannot help.
//! Pods of one class that state different estimates count as different classes here, so that a policy can order them.
//! Queued gangs of one shape count as one class, so that many waiting Jobs cost a round no more than one.
//! A class that is paused is neither offered nor told of changes until its time has come.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;
use omega_cell::{CellState, ClassId, Events, GangShape, Key, Name, Object, Pod, Refusal, Revision, Timestamp, Uid};

use super::ended::EndedPods;
use super::jobs::ServiceLog;
use super::notes::Notes;
use super::pod_queue::Urgency;
use super::stalls::{Cause, Stall};
use super::starvation::HoldCooldown;
use super::state::StateWriter;
use super::withholding::Others;
use crate::retry::Backoff;
use crate::samples::Samples;

/// How many failed attempts are retried without backoff. Losing a race is routine, so the first retries come at once.
const IMMEDIATE_RETRIES: u32 = 3;
/// A larger gang keeps its own class, since finding its shape costs a look at all members whenever one changes.
const MAX_SHAPED_GANG: usize = 256;
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(10), longest: Duration::from_secs(2) };

/// Which pods go before which: the highest priority, and then the most urgent.
pub(super) type Precedence = (Reverse<i32>, Urgency);
/// A pod's place in the queue: by precedence, and then the oldest first.
pub(super) type Rank = (Precedence, Uid);
/// A class, and the estimate that its pods state.
pub(super) type QueueId = (Likeness, Option<Duration>);
/// A namespace, and the LocalQueue that its pods name.
pub(super) type Tenant = (Name, Option<Name>);
/// The classes, by the rank of their first pod.
pub(super) type Heads = BTreeMap<Rank, QueueId>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Likeness {
    Pods(ClassId),
    Gangs(GangShape),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Slot {
    Queued,
    BackingOff(Timestamp),
    InFlight,
}

/// Whether rounds are offered a class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Open,
    /// It fits nowhere. If it starves, it is offered so that it can hold room.
    Blocked,
    /// It fits nowhere, and its scheduler decides by itself when to hold room for it.
    SetAside,
    /// Its scheduler has left it waiting on purpose.
    Deferred,
}

struct Waiter {
    /// The id that its class had when it was added. A plan that is undone can give the class another.
    class: QueueId,
    slot: Slot,
    failed_attempts: u32,
    lost_races: u32,
    /// The pod's creation time, until its first placement has been sent.
    untried_since: Option<Timestamp>,
    /// Whether room that the pod could have held has come free since it was last blocked.
    is_starving: bool,
}

pub(super) struct ClassQueue {
    pub(super) tenant: Tenant,
    priority: i32,
    pub(super) urgency: Urgency,
    pub(super) pods: BTreeSet<Uid>,
    /// The number of the class's pods, including those that are backing off or in flight.
    waiters: usize,
    pub(super) state: State,
    /// While the class is blocked, the events of which one must happen before its pods can fit.
    waits_for: Events,
    is_paused: bool,
    /// The time at which the class is offered again, whatever has changed.
    reopens_at: Option<Timestamp>,
}

impl ClassQueue {
    /// Returns the rank of the class's first pod, or `None` if the class is empty or paused.
    fn head(&self) -> Option<Rank> {
        self.pods.first().filter(|_| !self.is_paused).map(|pod| (self.precedence(), *pod))
    }

    fn precedence(&self) -> Precedence {
        (Reverse(self.priority), self.urgency)
    }
}

#[derive(Default)]
pub(super) struct Queue {
    waiters: HashMap<Uid, Waiter>,
    classes: HashMap<QueueId, ClassQueue>,
    /// The classes that rounds are offered, by tenant.
    open: BTreeMap<Tenant, Heads>,
    /// The classes that fit nowhere, like the unschedulable pods of Kubernetes.
    blocked: Heads,
    deferred: Heads,
    backing_off: BTreeSet<(Timestamp, Uid)>,
    reopenings: BTreeSet<(Timestamp, QueueId)>,
    stalls: BTreeMap<QueueId, Stall>,
    /// The store's last refusal of a pod, and how often in a row the store has given that refusal.
    refusals: HashMap<Uid, (Refusal, u32)>,
    pub(super) hold_cooldown: HoldCooldown,
    /// Whether the scheduler has ever set a class aside. It then needs a round whenever room changes.
    has_set_aside: bool,
    /// Whether the cell has ever had a queue. Only then can some gangs share the class of their shape.
    has_had_queues: bool,
    /// The revision at which a pod was last seen to leave its node while another waited.
    pub(super) room_freed_at: Revision,
    pub(super) ended: EndedPods,
    pub(super) samples: Samples,
    pub(super) service: ServiceLog,
    pub(super) state: StateWriter,
    pub(super) notes: Notes,
    /// How often the notes have changed.
    pub(super) note_changes: u64,
    pub(super) others: Others,
    /// Whether some deferred pods wait for another's turn, which may end with any placement.
    pub(super) has_withheld: bool,
    /// The gangs that a round has placed in part, and so dropped, each with a member of each of its classes.
    pub(super) dropped: HashMap<Key, HashMap<ClassId, Uid>>,
    pub(super) domains: std::cell::RefCell<super::domains::DomainCache>,
}

impl Queue {
    /// Adds a pod, or moves it if its class has changed.
    pub(super) fn add(&mut self, cell: &CellState, pod: &Pod) {
        self.add_as(cell, pod, Likeness::Pods(pod.class().id()));
    }

    /// Moves the gang of each `changed` object to the class of its shape, or back to its own class if it has no shape now.
    pub(super) fn regroup<'o>(&mut self, cell: &CellState, changed: impl Iterator<Item = &'o Object>) {
        self.has_had_queues |= cell.has_queues();
        if self.has_had_queues {
            BTreeSet::from_iter(changed.filter_map(Object::gang_key)).iter().for_each(|it| self.regroup_gang(cell, it));
        }
    }

    fn regroup_gang(&mut self, cell: &CellState, gang: &Key) {
        let members = cell.gang_named(gang).waiting();
        let has_shape = |pod| matches!(self.class_of(pod), Some((Likeness::Gangs(_), _)));
        if members.len() > MAX_SHAPED_GANG && !cell.gang_named(gang).waiting().take(MAX_SHAPED_GANG).any(has_shape) {
            return;
        }
        let shape = cell.gang_shape(gang).filter(|_| members.len() <= MAX_SHAPED_GANG);
        for pod in members.filter_map(|member| cell.pod(member)) {
            let (uid, likeness) = (pod.uid(), shape.map_or(Likeness::Pods(pod.class().id()), Likeness::Gangs));
            if self.class_of(uid).is_some_and(|(old, _)| old != likeness) {
                self.add_as(cell, &pod, likeness);
                // If the class is blocked, that was decided for a younger gang, and this one may start where that could not.
                if self.class_with(uid).is_some_and(|class| class.pods.first() == Some(&uid)) {
                    self.set_state(uid, State::Open);
                }
            }
        }
    }

    fn add_as(&mut self, cell: &CellState, pod: &Pod, likeness: Likeness) {
        let (uid, class) = (pod.uid(), (likeness, pod.estimate()));
        let slot = match self.waiters.get(&uid) {
            Some(waiter) if waiter.class == class => return,
            Some(waiter) if waiter.slot == Slot::InFlight => Slot::InFlight,
            _ => Slot::Queued,
        };
        let untried_since = self.waiters.get(&uid).map_or(Some(pod.created().time()), |it| it.untried_since);
        self.remove(uid);
        let new = || ClassQueue {
            tenant: (pod.key().namespace.clone(), pod.class().queue_name().cloned()),
            priority: pod.priority().value,
            urgency: Urgency::of(cell, pod),
            pods: BTreeSet::new(),
            waiters: 0,
            state: State::Open,
            waits_for: Events::ALL,
            is_paused: false,
            reopens_at: None,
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
        if pod.class().gang().is_some() {
            self.update_urgency(cell, pod);
        }
    }

    pub(super) fn update_urgency(&mut self, cell: &CellState, pod: &Pod) {
        if let Some(id) = self.class_of(pod.uid()) {
            self.edit_class(id, |class| class.urgency = Urgency::of(cell, pod));
        }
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
        self.note_changes += u64::from(self.notes.remove(&pod).is_some());
    }

    /// Replaces the notes on the pods that were `offered` with those of the round, and sets their alarms.
    pub(super) fn renew_notes(&mut self, offered: &[Pod], notes: Notes, now: Timestamp) {
        if !self.notes.is_empty() {
            for pod in offered.iter().map(|pod| pod.uid()).filter(|pod| !notes.contains_key(pod)) {
                self.note_changes += u64::from(self.notes.remove(&pod).is_some());
            }
        }
        let mut alarms = BTreeMap::<QueueId, Timestamp>::new();
        for (pod, note) in notes {
            let Some(id) = self.class_of(pod) else { continue };
            // A time that has passed would make the scheduler spin.
            if let Some(until) = note.until.map(|until| until.max(now + BACKOFF.first)) {
                alarms.entry(id).and_modify(|alarm| *alarm = until.min(*alarm)).or_insert(until);
            }
            self.note_changes += u64::from(self.notes.insert(pod, note.clone()) != Some(note));
        }
        alarms.into_iter().for_each(|(id, until)| self.set_reopening(id, Some(until)));
    }

    pub(super) fn note_dropped(&mut self, cell: &CellState, gang: &Key) {
        let members = cell.gang_named(gang).waiting().filter(|pod| self.waiters.contains_key(pod));
        let classes = members.filter_map(|pod| Some((cell.pod_parts(pod)?.1.id(), pod))).collect();
        self.dropped.insert(gang.clone(), classes);
    }

    /// Forgets the dropped gangs that have gone or are worth trying again. A gang is worth trying again as soon as any one
    /// of its classes is no longer blocked.
    pub(super) fn review_dropped(&mut self) {
        let mut dropped = std::mem::take(&mut self.dropped);
        let is_stuck = |pod| match self.waiters.get(&pod) {
            Some(Waiter { slot: Slot::Queued, class, .. }) => self.classes[class].state == State::Blocked,
            waiter => waiter.is_some_and(|waiter| waiter.slot != Slot::InFlight),
        };
        dropped.retain(|_, classes| !classes.is_empty() && classes.values().copied().all(is_stuck));
        self.dropped = dropped;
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
        self.set_state(pod, State::Open);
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
            self.edit_class(id, |class| (class.is_paused, class.state) = (false, State::Open));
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

    fn class_of(&self, pod: Uid) -> Option<QueueId> {
        self.waiters.get(&pod).map(|waiter| waiter.class)
    }

    fn set_reopening(&mut self, id: QueueId, time: Option<Timestamp>) {
        let class = self.classes.get_mut(&id).expect("a waiter has a class");
        if let Some(old) = std::mem::replace(&mut class.reopens_at, time) {
            self.reopenings.remove(&(old, id));
        }
        self.reopenings.extend(time.map(|time| (time, id)));
    }

    fn pause_class(&mut self, id: QueueId, until: Timestamp) {
        self.set_reopening(id, Some(until));
        self.edit_class(id, |class| class.is_paused = true);
    }

    /// Pauses the classes of a namespace that are open.
    pub(super) fn pause_namespace(&mut self, namespace: &Name, until: Timestamp) {
        let tenants = self.open.range((namespace.clone(), None)..).take_while(|((own, _), _)| own == namespace);
        let open = Vec::from_iter(tenants.flat_map(|(_, heads)| heads.values()).copied());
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
    pub(super) fn stalls_on_trial(&self, now: Timestamp) -> Vec<QueueId> {
        let is_open = |id: &QueueId| self.classes[id].head().is_some() && self.classes[id].state == State::Open;
        self.stalls.iter().filter(|(id, stall)| stall.until <= now && is_open(id)).map(|(id, _)| *id).collect()
    }

    /// Ends the stalls of those classes that were tried at `now`, and did not fit for some ordinary reason.
    pub(super) fn end_outdated_stalls(&mut self, tried: &[QueueId], now: Timestamp) {
        for id in tried {
            let has_not_failed_again = self.stalls.get(id).is_some_and(|stall| stall.until <= now);
            if has_not_failed_again && self.classes[id].state != State::Open {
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

    /// Takes the pod's class out of the rounds until a change could help it.
    pub(super) fn block(&mut self, pod: Uid, state: State) {
        self.has_set_aside |= state == State::SetAside;
        self.set_starving(pod, false);
        if !self.is_in_flight(pod) {
            self.move_to(pod, Slot::Queued);
        }
        self.set_state(pod, state);
        self.set_waits_for(pod, Events::ALL);
    }

    pub(super) fn reopen_deferred(&mut self) {
        self.has_withheld = false;
        while let Some((_, id)) = self.deferred.first_key_value() {
            self.edit_class(*id, |class| class.state = State::Open);
        }
    }

    /// Whether pods wait for which the scheduler has a plan of its own.
    pub(super) fn has_planned(&self) -> bool {
        !self.deferred.is_empty() || (self.has_set_aside && !self.blocked.is_empty())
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

    fn set_state(&mut self, pod: Uid, state: State) {
        if let Some(class) = self.class_of(pod) {
            self.edit_class(class, |class| class.state = state);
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

    /// Edits a class, and keeps it listed under its first pod among the classes of its state.
    fn edit_class(&mut self, id: QueueId, edit: impl FnOnce(&mut ClassQueue)) {
        let class = self.classes.get_mut(&id).expect("a waiter has a class");
        let before = (class.head(), class.state);
        edit(class);
        // An empty class is told of no changes, so it must not stay blocked.
        if class.pods.is_empty() {
            class.state = State::Open;
        }
        let after = (class.head(), class.state);
        if before == after {
            return;
        }
        let open = self.open.entry(class.tenant.clone()).or_default();
        for ((head, state), is_listed) in [(before, false), (after, true)] {
            let heads = match state {
                State::Open => &mut *open,
                State::Blocked | State::SetAside => &mut self.blocked,
                State::Deferred => &mut self.deferred,
            };
            match head {
                Some(head) if is_listed => heads.insert(head, id),
                Some(head) => heads.remove(&head),
                None => None,
            };
        }
        if open.is_empty() {
            self.open.remove(&class.tenant);
        }
    }

    pub(super) fn open_classes(&self) -> &BTreeMap<Tenant, Heads> {
        &self.open
    }

    pub(super) fn class(&self, id: QueueId) -> &ClassQueue {
        &self.classes[&id]
    }

    /// Returns the class in which the pod stands in line, unless it is paused.
    pub(super) fn class_with(&self, pod: Uid) -> Option<&ClassQueue> {
        let waiter = self.waiters.get(&pod).filter(|waiter| waiter.slot == Slot::Queued)?;
        Some(self.class(waiter.class)).filter(|class| !class.is_paused)
    }

    /// Returns the lists of the classes that are blocked and that are deferred.
    pub(super) fn idle_classes(&self) -> [&Heads; 2] {
        [&self.blocked, &self.deferred]
    }

    /// Returns the first pod of each blocked class, in order.
    pub(super) fn blocked(&self) -> impl ExactSizeIterator<Item = Uid> {
        self.blocked.keys().map(|(_, pod)| *pod)
    }

    /// Returns the first pod of each deferred class, in order.
    pub(super) fn deferred(&self) -> impl Iterator<Item = Uid> {
        self.deferred.keys().map(|(_, pod)| *pod)
    }

    /// Returns all pods that are neither in flight nor paused, in order.
    pub(super) fn all(&self) -> Vec<Uid> {
        let unsent =
            self.waiters.iter().filter(|(_, it)| it.slot != Slot::InFlight && !self.classes[&it.class].is_paused);
        let mut ranks: Vec<Rank> = unsent.map(|(pod, it)| (self.class(it.class).precedence(), *pod)).collect();
        ranks.sort_unstable();
        ranks.into_iter().map(|(_, pod)| pod).collect()
    }
}
