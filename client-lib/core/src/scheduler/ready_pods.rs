//! Hands a round its pods, one at a time and in order, without walking the whole queue.
//!
//! It is a merge of sorted lists on two levels. Within a tenant, a `Merge` yields the pods of all classes by
//! precedence and age. Between tenants, a heap of `Turn`s picks the one that goes next.

use std::cmp::{Ordering, Reverse};
use std::collections::{BinaryHeap, VecDeque, btree_map, btree_set};
use std::iter::Peekable;
use std::ops::Range;

use foldhash::HashSet;
use omega_cell::limits::MAX_GANG;
use omega_cell::{CellState, Gang, Key, Name, Pod, Timestamp, Uid};

use super::queue::{Queue, QueueId, Rank};
use super::withholding::Withholding;
use crate::policy::{QueueStanding, Shares};

/// The limit on the pods of one round. It is large enough to spread the cost of a commit, and small enough that a round
/// takes about a millisecond.
const MAX_OFFERED: usize = 1024;

/// Merges one tenant's open classes. A class is started only when its first pod is due.
struct Merge<'a> {
    namespace: &'a Name,
    unstarted: Peekable<btree_map::Iter<'a, Rank, QueueId>>,
    started: Vec<btree_set::Iter<'a, Uid>>,
    due: BinaryHeap<Reverse<(Rank, usize)>>,
    /// The index in `started` of the class of the last pod.
    last: usize,
}

impl<'a> Merge<'a> {
    fn peek(&mut self, queue: &'a Queue) -> Option<Rank> {
        let due = self.due.peek().map(|Reverse((rank, _))| *rank);
        let Some((head, class)) = self.unstarted.next_if(|(head, _)| due.is_none_or(|due| **head < due)) else {
            return due;
        };
        let mut pods = queue.class(*class).pods.iter();
        pods.next();
        self.due.push(Reverse((*head, self.started.len())));
        self.started.push(pods);
        Some(*head)
    }

    /// Takes the pod that the preceding `peek` found.
    fn pop(&mut self) -> Option<Uid> {
        let Reverse(((precedence, pod), class)) = self.due.pop()?;
        self.due.extend(self.started[class].next().map(|following| Reverse(((precedence, *following), class))));
        self.last = class;
        Some(pod)
    }

    /// Yields no more pods of the class of the last one.
    fn drop_last_class(&mut self) {
        self.due.retain(|Reverse((_, class))| *class != self.last);
    }
}

/// A tenant's place in the order of turns. It goes by whether its next pod would borrow, that pod's precedence, the
/// shares of its queue, the caller's measure, and last the pod's age.
struct Turn {
    next: Rank,
    standing: QueueStanding,
    measure: f64,
    merge: usize,
}

impl Ord for Turn {
    fn cmp(&self, other: &Turn) -> Ordering {
        ((self.standing.is_borrowing, self.next.0).cmp(&(other.standing.is_borrowing, other.next.0)))
            .then_with(|| self.standing.compare_shares(&other.standing))
            .then(self.measure.total_cmp(&other.measure))
            .then(self.next.cmp(&other.next))
    }
}

impl PartialOrd for Turn {
    fn partial_cmp(&self, other: &Turn) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Turn {
    fn eq(&self, other: &Turn) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Turn {}

/// Which pods had been taken at some moment of a round.
pub(super) struct Mark {
    listed: VecDeque<Range<usize>>,
    offered: usize,
    set_aside: usize,
}

pub(super) struct ReadyPods<'a> {
    queue: &'a Queue,
    merges: Vec<Merge<'a>>,
    /// The indexes of the merges that have had a turn since they were measured, or were never measured.
    unmeasured: Vec<usize>,
    turns: BinaryHeap<Reverse<Turn>>,
    gangs: HashSet<Key>,
    /// The pods that have been offered so far. A gang's members are next to each other.
    pub(super) pods: Vec<Pod>,
    /// The single pods and gangs in `pods` that have only been listed, and so can still be taken.
    listed: VecDeque<Range<usize>>,
    /// The pods that the scheduler has found no room for, and keeps in its own plan.
    pub(super) set_aside: Vec<Uid>,
    shares: Shares,
    pub(super) withholding: Withholding<'a>,
}

impl<'a> ReadyPods<'a> {
    pub(super) fn new(queue: &'a Queue, now: Timestamp) -> ReadyPods<'a> {
        let merges: Vec<Merge> = (queue.open_classes().iter())
            .map(|((namespace, _), heads)| Merge {
                namespace,
                unstarted: heads.iter().peekable(),
                started: Vec::new(),
                due: BinaryHeap::new(),
                last: 0,
            })
            .collect();
        let unmeasured = (0..merges.len()).collect();
        let (turns, gangs, pods, listed, set_aside, shares) = Default::default();
        let withholding = Withholding::new(queue, now);
        ReadyPods { queue, merges, unmeasured, turns, gangs, pods, listed, set_aside, shares, withholding }
    }

    /// Takes the next pod, or all the waiting members of its gang. Those that have been listed come first.
    pub(super) fn take_next(&mut self, cell: &CellState, measure: &mut Measure) -> Option<Vec<Pod>> {
        while let Some(listed) = self.listed.pop_front() {
            let pods = still_waiting(cell, &self.pods[listed]);
            if !pods.is_empty() {
                return Some(pods);
            }
        }
        self.next(cell, measure).map(<[Pod]>::to_vec)
    }

    /// Takes a pod, or all the waiting members of its gang, out of turn.
    pub(super) fn take(&mut self, cell: &CellState, pod: Uid) -> Vec<Pod> {
        let position = self.listed.iter().position(|listed| self.pods[listed.clone()].iter().any(|it| it.uid() == pod));
        match position.and_then(|position| self.listed.remove(position)) {
            Some(listed) => still_waiting(cell, &self.pods[listed]),
            None => self.offer(cell, pod).to_vec(),
        }
    }

    pub(super) fn mark(&self) -> Mark {
        Mark { listed: self.listed.clone(), offered: self.pods.len(), set_aside: self.set_aside.len() }
    }

    /// Lets the pods that were taken since `mark` be taken again.
    pub(super) fn give_back(&mut self, Mark { listed, mut offered, set_aside }: Mark) {
        self.listed = listed;
        self.set_aside.truncate(set_aside);
        for pods in self.pods[offered..].chunk_by(are_one_gang) {
            self.listed.push_back(offered..offered + pods.len());
            offered += pods.len();
        }
    }

    /// Offers the next pod, or all the waiting members of its gang.
    fn next(&mut self, cell: &CellState, measure: &mut Measure) -> Option<&[Pod]> {
        let start = self.pods.len();
        while self.pods.len() == start {
            let pod = self.pop(cell, measure).filter(|_| start < MAX_OFFERED)?;
            self.offer(cell, pod);
            if let Some(merge) = self.unmeasured.last().filter(|_| self.withholding.withheld.last() == Some(&pod)) {
                self.merges[*merge].drop_last_class();
            }
        }
        Some(&self.pods[start..])
    }

    /// Offers a pod, or all the waiting members of its gang, unless they have been offered already or are withheld.
    fn offer(&mut self, cell: &CellState, pod: Uid) -> &[Pod] {
        let start = self.pods.len();
        if let Some(pod) = cell.pod(pod).filter(|pod| pod.is_waiting()) {
            let gang = cell.gang(pod.class()).filter(|gang| gang.lacking() > 0);
            let is_new = gang.is_none_or(|gang| !self.gangs.contains(gang.key()));
            if is_new && !self.withholding.withholds(cell, &self.shares, &pod) {
                self.gangs.extend(gang.map(|gang| gang.key().clone()));
                match gang {
                    None => self.pods.push(pod),
                    Some(gang) => self.pods.extend(members(cell, gang, &pod)),
                }
            }
        }
        &self.pods[start..]
    }

    fn pop(&mut self, cell: &CellState, measure: &mut Measure) -> Option<Uid> {
        let has_rivals = self.merges.len() > 1;
        for index in self.unmeasured.drain(..) {
            let merge = &mut self.merges[index];
            let Some(next) = merge.peek(self.queue) else { continue };
            let measure = if has_rivals { measure(&self.shares, merge.namespace) } else { 0.0 };
            let queued = (has_rivals && cell.has_queues()).then(|| cell.pod(next.1)).flatten();
            let standing = queued.map(|pod| self.shares.standing(cell, &pod)).unwrap_or_default();
            self.turns.push(Reverse(Turn { next, standing, measure, merge: index }));
        }
        let Reverse(Turn { merge, .. }) = self.turns.pop()?;
        self.unmeasured.push(merge);
        self.merges[merge].pop()
    }

    /// Offers the rest in a fair order, as if each pod were placed when it is offered.
    pub(super) fn finish(&mut self, cell: &CellState) {
        while let Some(count) = self.next(cell, &mut |shares, namespace| shares.of(cell, namespace)).map(<[Pod]>::len) {
            let listed = self.pods.len() - count..self.pods.len();
            self.pods[listed.clone()].iter().for_each(|pod| self.shares.assume(pod));
            self.listed.push_back(listed);
        }
    }
}

pub(super) fn are_one_gang(a: &Pod, b: &Pod) -> bool {
    a.class().gang().is_some() && a.class().gang() == b.class().gang()
}

pub(super) fn still_waiting(cell: &CellState, pods: &[Pod]) -> Vec<Pod> {
    pods.iter().filter(|pod| cell.object(pod.uid()).is_some_and(|it| it.is_waiting())).cloned().collect()
}

/// Returns a number that is lower for a namespace that should go sooner.
pub(super) type Measure<'m> = dyn FnMut(&Shares, &str) -> f64 + 'm;

/// Returns the waiting members of the gang that have the same scheduler as `pod`.
pub(super) fn members(cell: &CellState, gang: Gang, pod: &Pod) -> impl Iterator<Item = Pod> {
    let waiting = gang.waiting().filter_map(|member| cell.pod(member));
    let ours = waiting.filter(|member| member.template().scheduler() == pod.template().scheduler());
    // A gang may exceed the round's limit, since it can start only if enough members are offered together.
    ours.take(gang.lacking().clamp(MAX_OFFERED, MAX_GANG))
}
