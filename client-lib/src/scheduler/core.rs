//! The scheduler runtime without its I/O: what to offer, what is in flight, and what to do with the verdicts.
//!
//! Invariant: the cell is the mirror plus the decisions in flight, or, while news is applied, the mirror alone. So the
//! next round is planned while earlier ones commit, and a decision leaves the overlay only when the mirror shows its
//! outcome.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use omega_cell::limits::MAX_OPERATIONS;
use omega_cell::{
    Author, CellState, ClassId, Effect, Group, Object, Operation, Pod, Revision, Round, Stamp, Timestamp, Transaction,
    Uid, node_named_by,
};

use super::plan::Plan;
use super::queue::Queue;
use crate::engine::{Engine, Proposal};
use crate::feed::Update;
use crate::mirror::follow;
use crate::{Delta, Receipt, Result, Scheduler};

/// Large enough to spread the cost of a commit thin, small enough that a round takes about a millisecond.
const MAX_OFFERED: usize = 1024;
/// One is planned, one synced and one applied. More would only make the plan staler.
const MAX_IN_FLIGHT: usize = 3;

struct Flight {
    ticket: u64,
    transaction: Arc<Transaction>,
    /// The revision at which the mirror shows the outcome, once the store has answered.
    lands_at: Option<Revision>,
}

pub(crate) struct SchedulerCore {
    author: Author,
    scheduler: Box<dyn Scheduler>,
    cell: CellState,
    /// Undoes the decisions in flight. `None` while they are lifted off.
    overlay: Option<Vec<Effect>>,
    flights: VecDeque<Flight>,
    queue: Queue,
    /// Nodes on which a blocked pod might fit now.
    improved: BTreeSet<Uid>,
    wake_at: Option<Timestamp>,
    seeds: fastrand::Rng,
    last_ticket: u64,
}

fn placements(group: &Group) -> impl Iterator<Item = (Uid, Uid)> {
    group.operations.iter().filter_map(|operation| match operation {
        Operation::Place { pod, node } => Some((*pod, *node)),
        _ => None,
    })
}

impl SchedulerCore {
    pub(crate) fn new(author: Author, scheduler: Box<dyn Scheduler>, seed: u64) -> SchedulerCore {
        SchedulerCore {
            author,
            scheduler,
            cell: CellState::default(),
            overlay: None,
            flights: VecDeque::new(),
            queue: Queue::default(),
            improved: BTreeSet::new(),
            wake_at: None,
            seeds: fastrand::Rng::with_seed(seed),
            last_ticket: 0,
        }
    }

    fn lift_overlay(&mut self) {
        if let Some(mut effects) = self.overlay.take() {
            self.cell.undo(&mut effects, 0);
        }
    }

    fn lay_overlay(&mut self, stamp: &Stamp) -> Vec<Effect> {
        let mut effects = Vec::new();
        for group in self.flights.iter().flat_map(|flight| &flight.transaction.groups) {
            // A group that the mirror has, or that it makes illegal, has no place in the plan.
            if placements(group).all(|(pod, _)| self.cell.object(pod).is_some_and(Object::is_waiting)) {
                drop(self.cell.try_group(group, stamp, &mut effects));
            }
        }
        effects
    }

    fn is_ours(&self, object: &Object) -> bool {
        object.is_waiting() && self.author.name == object.template().scheduler()
    }

    fn notice(&mut self, delta: &Delta) {
        let object = delta.object();
        if let Some(node) = node_named_by(object.key()).and_then(|name| self.cell.node_named(name)) {
            self.improved.insert(node.id());
        }
        let room_taken = |side: &Option<Object>| Some(side.as_ref().filter(|pod| pod.is_active())?.placement()?.node);
        if let (Some(node), None) = (room_taken(&delta.before), room_taken(&delta.after)) {
            self.improved.insert(node);
        }
        if [&delta.before, &delta.after].into_iter().flatten().any(|side| self.is_ours(side)) {
            match self.cell.pod(object.uid()).filter(|pod| self.is_ours(pod)) {
                Some(pod) => self.queue.add(&pod),
                None => self.queue.remove(object.uid()),
            }
        }
    }

    /// Pods that still wait when the mirror shows their transaction's outcome have lost, and queue again.
    fn land_flights(&mut self, now: Timestamp) {
        let revision = self.cell.revision();
        while let Some(flight) = self.flights.pop_front_if(|flight| flight.lands_at.is_some_and(|at| at <= revision)) {
            self.lift_overlay();
            for (pod, node) in flight.transaction.groups.iter().flat_map(placements) {
                self.queue.set_back(pod, now);
                // The plan counted on this room being taken.
                if self.cell.object(pod).and_then(Object::placement).is_none_or(|placement| placement.node != node) {
                    self.improved.insert(node);
                }
            }
        }
    }

    fn wake_blocked(&mut self) {
        let cell = &self.cell;
        let improved: Vec<_> =
            std::mem::take(&mut self.improved).into_iter().filter_map(|uid| cell.node(uid)).collect();
        if !improved.is_empty() {
            let fits_now = |pod: Pod| improved.iter().any(|node| cell.fits(pod.class(), node));
            self.queue.unblock(|head| cell.pod(head).is_some_and(fits_now));
        }
    }

    /// Blocks the classes that fit nowhere. Pods that fit and were passed over rest, unless the scheduler got on.
    fn shelve_unplaced(&mut self, offered: &[Pod], made_progress: bool, now: Timestamp) {
        let mut fits_somewhere: HashMap<ClassId, bool> = HashMap::default();
        for pod in offered.iter().filter(|pod| self.cell.object(pod.uid()).is_some_and(Object::is_waiting)) {
            let search = || self.cell.nodes().iter().any(|node| self.cell.fits(pod.class(), node));
            if !*fits_somewhere.entry(pod.class().id()).or_insert_with(search) {
                self.queue.block(pod.class().id());
            } else if !made_progress {
                self.queue.set_back(pod.uid(), now);
            }
        }
    }

    fn launch(&mut self, groups: Vec<Group>, round: Round) -> Vec<Proposal> {
        let (mut groups, mut proposals) = (groups.into_iter().peekable(), Vec::new());
        while let Some(first) = groups.next() {
            let mut size = first.size();
            let mut has_room = |group: &Group| {
                size += group.size();
                size <= MAX_OPERATIONS
            };
            let rest = std::iter::from_fn(|| groups.next_if(&mut has_room));
            let mut transaction = Transaction::new(self.cell.revision(), [first].into_iter().chain(rest).collect());
            transaction.round = Some(round);
            self.last_ticket += 1;
            let (ticket, transaction) = (self.last_ticket, Arc::new(transaction));
            self.flights.push_back(Flight { ticket, transaction: transaction.clone(), lands_at: None });
            proposals.push(Proposal { ticket, author: self.author.clone(), transaction });
        }
        proposals
    }
}

impl Engine for SchedulerCore {
    fn update(&mut self, updates: Vec<Update>) -> Result<()> {
        self.lift_overlay();
        follow(&mut self.cell, updates)?.iter().for_each(|delta| self.notice(delta));
        Ok(())
    }

    fn answer(&mut self, ticket: u64, answer: Result<Receipt>) {
        let lands_at = match answer {
            Ok(receipt) => receipt.visible_at,
            Err(error) => {
                // If it was committed after all, the rules refuse the second placement.
                tracing::warn!("{}: a round is planned again: {error}", self.author);
                Revision(0)
            }
        };
        if let Some(flight) = self.flights.iter_mut().find(|flight| flight.ticket == ticket) {
            flight.lands_at = Some(lands_at);
        }
    }

    fn step(&mut self, now: Timestamp, stopwatch: &dyn Fn() -> Duration) -> Option<Vec<Proposal>> {
        self.land_flights(now);
        self.queue.rouse(now);
        let is_due = self.wake_at.is_some_and(|time| time <= now);
        let may_have_work =
            is_due || self.queue.has_open_line() || (self.queue.has_blocked_line() && !self.improved.is_empty());
        if !may_have_work {
            self.improved.clear();
            return None;
        }
        if self.flights.len() >= MAX_IN_FLIGHT {
            return None;
        }
        let stamp = Stamp::new(self.cell.revision().next(), now, self.author.clone());
        let mut overlay = self.overlay.take().unwrap_or_else(|| self.lay_overlay(&stamp));
        self.wake_blocked();
        let offered: Vec<Pod> =
            self.queue.first(MAX_OFFERED).into_iter().filter_map(|uid| self.cell.pod(uid)).collect();
        if offered.is_empty() && !is_due {
            self.overlay = Some(overlay);
            return None;
        }

        let seed = self.seeds.u64(..);
        let mut plan = Plan::new(&mut self.cell, &mut overlay, &self.queue, &offered, stamp, seed);
        self.scheduler.schedule(&mut plan);
        let decided = plan.finish();
        self.overlay = Some(overlay);
        // A time that has passed would make the scheduler spin.
        self.wake_at = decided.wake_at.map(|time| time.max(now + Duration::from_millis(1)));
        decided.groups.iter().flat_map(placements).for_each(|(pod, _)| self.queue.sent(pod));
        self.shelve_unplaced(&offered, !decided.groups.is_empty(), now);
        Some(self.launch(decided.groups, Round::new(seed, now, stopwatch())))
    }

    fn wake_at(&self) -> Option<Timestamp> {
        let can_plan = self.flights.len() < MAX_IN_FLIGHT;
        self.wake_at.into_iter().chain(self.queue.next_rousing()).min().filter(|_| can_plan)
    }
}
