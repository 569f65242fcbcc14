//! Keeps a pod from its scheduler while it is another's turn, so that every scheduler is fair without any code.
//!
//! Invariant: a scheduler that does not take its turn delays the others by a moment, and is then ignored for far longer.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;
use omega_cell::{CellState, Name, Object, Pod, Timestamp, Uid};

use super::ahead::ahead_of;
use super::queue::Queue;
use crate::Delta;
use crate::policy::{QueueStanding, Shares};

/// How long another's turn lasts. It covers a round and a commit many times over.
const MOMENT: Duration = Duration::from_millis(250);
/// After a turn that was not taken, the next comes this much later.
const PAUSE: Duration = Duration::from_secs(5);
/// How many of the least served tenants of other schedulers a round considers.
const RIVALS_CHECKED: usize = 8;
/// How many of the nodes that a rival's pod fits are compared with those of a pod.
const NODES_KEPT: usize = 64;

/// When the last turn of a tenant or a job began, unless it has been taken.
#[derive(Default)]
struct TurnTimer(Cell<Option<Timestamp>>);

impl TurnTimer {
    fn is_paused(&self, now: Timestamp) -> bool {
        self.0.get().is_some_and(|start| (start + MOMENT..start + PAUSE).contains(&now))
    }

    /// Returns the end of the turn, which begins now unless it is under way.
    fn give(&self, now: Timestamp) -> Timestamp {
        let start = self.0.get().filter(|start| (*start..*start + MOMENT).contains(&now)).unwrap_or(now);
        self.0.set(Some(start));
        start + MOMENT
    }
}

/// The waiting pods of one namespace under one other scheduler.
#[derive(Default)]
struct Rival {
    pods: BTreeSet<(Reverse<i32>, Uid)>,
    timer: TurnTimer,
}

/// What an instance remembers of those whose turn it may be.
#[derive(Default)]
pub(super) struct Others {
    /// The rivals, by namespace and scheduler.
    rivals: BTreeMap<(Name, Name), Rival>,
    /// The starving jobs that have had their quota and have not started.
    starving: RefCell<HashMap<Uid, TurnTimer>>,
}

impl Others {
    /// Follows a change. `scheduler` is this instance's own.
    pub(super) fn observe(&mut self, Delta { before, after }: &Delta, scheduler: &str) {
        let [left, joined] = [before, after].map(|side| side.as_ref().filter(|pod| pod.is_waiting()));
        let key = |pod: &Object| (pod.key().namespace.clone(), Name::from(pod.template().scheduler()));
        let rank = |pod: &Object| (Reverse(pod.priority().value), pod.uid());
        let is_foreign = |pod: &&Object| pod.template().scheduler() != scheduler;
        if let Some(pod) = left.filter(|_| joined.is_none() && !self.starving.get_mut().is_empty()) {
            self.starving.get_mut().remove(&pod.uid());
        }
        if let Some(pod) = left.filter(is_foreign)
            && let Some(rival) = self.rivals.get_mut(&key(pod))
        {
            rival.pods.remove(&rank(pod));
            if after.as_ref().is_some_and(|pod| pod.placement().is_some()) {
                rival.timer = TurnTimer::default();
            }
            if rival.pods.is_empty() {
                self.rivals.remove(&key(pod));
            }
        }
        if let Some(pod) = joined.filter(is_foreign) {
            self.rivals.entry(key(pod)).or_default().pods.insert(rank(pod));
        }
    }
}

/// A rival's pod that fits now, in room that is too little for all who wait.
struct Contest<'a> {
    pod: Pod,
    timer: &'a TurnTimer,
    standing: QueueStanding,
    share: f64,
    /// The indexes of some of the nodes that it fits.
    nodes: Vec<usize>,
}

/// Decides, during one round, which pods must wait for another's turn.
pub(super) struct Withholding<'a> {
    queue: &'a Queue,
    now: Timestamp,
    /// The contests and the fair share, which are found when the first pod is offered.
    contests: Option<(Vec<Contest<'a>>, f64)>,
    pub(super) withheld: Vec<Uid>,
    /// When the first of the turns that were given ends.
    pub(super) until: Option<Timestamp>,
}

impl<'a> Withholding<'a> {
    pub(super) fn new(queue: &'a Queue, now: Timestamp) -> Withholding<'a> {
        Withholding { queue, now, contests: None, withheld: Vec::new(), until: None }
    }

    /// Returns whether `pod` must wait, and records it if so.
    pub(super) fn withholds(&mut self, cell: &CellState, shares: &Shares, pod: &Pod) -> bool {
        let must_wait = self.waits_in_line(cell, shares, pod) || self.waits_for_a_rival(cell, shares, pod);
        self.withheld.extend(must_wait.then_some(pod.uid()));
        must_wait
    }

    fn note_turn(&mut self, end: Timestamp) {
        self.until = Some(self.until.map_or(end, |other| other.min(end)));
    }

    fn waits_in_line(&mut self, cell: &CellState, shares: &Shares, pod: &Pod) -> bool {
        let Some(ahead) = ahead_of(cell, shares, pod, self.now) else { return false };
        if !ahead.has_quota || ahead.pod.held_node().is_some() {
            return true;
        }
        // The job may lack something that never comes, such as a whole rack, so the quota is kept only for a moment.
        let mut timers = self.queue.others.starving.borrow_mut();
        let timer = timers.entry(ahead.pod.uid()).or_default();
        let end = (!timer.is_paused(self.now)).then(|| timer.give(self.now));
        end.inspect(|end| self.note_turn(*end)).is_some()
    }

    fn waits_for_a_rival(&mut self, cell: &CellState, shares: &Shares, pod: &Pod) -> bool {
        let (queue, now) = (self.queue, self.now);
        let (contests, fair_share) = self.contests.get_or_insert_with(|| find_contests(cell, shares, queue, now));
        if contests.is_empty() {
            return false;
        }
        let (standing, share) = (shares.standing(cell, pod), shares.of(cell, &pod.key().namespace));
        let is_less_served = |rival: &Contest| match (rival.standing.is_borrowing, standing.is_borrowing) {
            (theirs, ours) if theirs != ours => ours,
            _ if rival.pod.priority().value < pod.priority().value => false,
            _ => match rival.standing.compare_shares(&standing) {
                std::cmp::Ordering::Equal => rival.share < share && share >= *fair_share,
                order => order.is_lt(),
            },
        };
        let fits_the_same_room = |rival: &Contest| {
            let fits = [cell.fit(pod.class()), cell.fit(rival.pod.class())];
            rival.nodes.iter().any(|index| fits.iter().all(|fit| fit.on(&cell.nodes()[*index])))
        };
        let mut others = contests.iter().filter(|rival| rival.pod.key().namespace != pod.key().namespace);
        let end = others.find(|rival| is_less_served(rival) && fits_the_same_room(rival)).map(|it| it.timer.give(now));
        end.inspect(|end| self.note_turn(*end)).is_some()
    }
}

fn find_contests<'a>(cell: &CellState, shares: &Shares, queue: &'a Queue, now: Timestamp) -> (Vec<Contest<'a>>, f64) {
    let own = || queue.open_classes().keys().map(|(namespace, _)| namespace.as_str());
    let rivals = queue.others.rivals.iter().filter(|((namespace, scheduler), rival)| {
        own().any(|own| *namespace != own) && !rival.timer.is_paused(now) && !cell.is_paused(scheduler)
    });
    let mut rivals = Vec::from_iter(rivals.map(|((namespace, _), rival)| (shares.of(cell, namespace), rival)));
    rivals.sort_by(|a, b| a.0.total_cmp(&b.0));
    let contests = Vec::from_iter(rivals.into_iter().take(RIVALS_CHECKED).filter_map(|(share, rival)| {
        // The first pod may be one that fits nowhere, and the last is then the best guess.
        let mut ends = [rival.pods.first(), rival.pods.last()].into_iter().flatten().filter_map(|it| cell.pod(it.1));
        let (nodes, pod) =
            ends.find_map(|pod| Some((scarce_room(cell, &pod, rival.pods.len() + queue.len())?, pod)))?;
        Some(Contest { standing: shares.standing(cell, &pod), pod, timer: &rival.timer, share, nodes })
    }));
    if contests.is_empty() {
        return (contests, 0.0);
    }
    let namespaces = BTreeSet::from_iter(own().chain(contests.iter().map(|it| it.pod.key().namespace.as_str())));
    let fair_share = shares.fair_among(cell, namespaces.into_iter());
    (contests, fair_share)
}

/// Returns some of the nodes that `pod` fits, unless there are none or they have room for `wanted` such pods.
fn scarce_room(cell: &CellState, pod: &Pod, wanted: usize) -> Option<Vec<usize>> {
    let fit = cell.fit(pod.class());
    if fit.barrier().or_else(|| fit.quota_shortage()).is_some() {
        return None;
    }
    // The queue may run out before the nodes do.
    let is_queued = cell.queue_for(pod.class()).is_some();
    let (mut nodes, mut slots) = (Vec::new(), 0);
    for (index, node) in cell.nodes().iter().enumerate().filter(|(_, node)| fit.on(node)) {
        slots += pod.requests().iter().map(|(resource, asked)| node.free().get(resource) / asked).min().unwrap_or(1);
        nodes.extend((nodes.len() < NODES_KEPT).then_some(index));
        if slots >= wanted as u64 {
            return is_queued.then_some(nodes);
        }
    }
    Some(nodes).filter(|nodes| !nodes.is_empty())
}
