//! Hands a round its pods, one at a time and in order, without walking the whole queue.
//!
//! It is a merge of sorted lists on two levels. Within a namespace, a `Merge` yields the pods of all classes by
//! precedence and age. Between namespaces, a heap of `Turn`s picks the one that goes next.

use std::cmp::{Ordering, Reverse};
use std::collections::{BinaryHeap, btree_map, btree_set};
use std::iter::Peekable;

use foldhash::HashSet;
use omega_cell::limits::MAX_GANG;
use omega_cell::{CellState, Gang, Key, Name, Pod, Uid};

use super::queue::{Queue, QueueId, Rank};

/// The limit on the pods of one round. It is large enough to spread the cost of a commit, and small enough that a round
/// takes about a millisecond.
const MAX_OFFERED: usize = 1024;

/// Merges one namespace's open classes. A class is started only when its first pod is due.
struct Merge<'a> {
    namespace: &'a Name,
    unstarted: Peekable<btree_map::Iter<'a, Rank, QueueId>>,
    started: Vec<btree_set::Iter<'a, Uid>>,
    due: BinaryHeap<Reverse<(Rank, usize)>>,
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
        Some(pod)
    }
}

/// A namespace's place in the order of turns: by the precedence of its next pod, then by the caller's measure, then by
/// that pod's age.
struct Turn {
    next: Rank,
    measure: f64,
    merge: usize,
}

impl Ord for Turn {
    fn cmp(&self, other: &Turn) -> Ordering {
        self.next.0.cmp(&other.next.0).then(self.measure.total_cmp(&other.measure)).then(self.next.cmp(&other.next))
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

pub(super) struct ReadyPods<'a> {
    queue: &'a Queue,
    merges: Vec<Merge<'a>>,
    /// The indexes of the merges that have had a turn since they were measured, or were never measured.
    unmeasured: Vec<usize>,
    turns: BinaryHeap<Reverse<Turn>>,
    gangs: HashSet<Key>,
    /// The pods that have been offered so far. A gang's members are next to each other.
    pub(super) pods: Vec<Pod>,
    /// The pods that the scheduler has found no room for, and keeps in its own plan.
    pub(super) set_aside: Vec<Uid>,
}

impl<'a> ReadyPods<'a> {
    pub(super) fn new(queue: &'a Queue) -> ReadyPods<'a> {
        let merges: Vec<Merge> = (queue.open_classes().iter())
            .map(|(namespace, heads)| Merge {
                namespace,
                unstarted: heads.iter().peekable(),
                started: Vec::new(),
                due: BinaryHeap::new(),
            })
            .collect();
        let unmeasured = (0..merges.len()).collect();
        let (pods, set_aside) = (Vec::new(), Vec::new());
        ReadyPods { queue, merges, unmeasured, turns: BinaryHeap::new(), gangs: HashSet::default(), pods, set_aside }
    }

    /// Returns the next pod, or all the waiting members of its gang.
    pub(super) fn next(&mut self, cell: &CellState, measure: &mut dyn FnMut(&str) -> f64) -> Option<&[Pod]> {
        let start = self.pods.len();
        while self.pods.len() == start {
            let pod = self.pop(measure).filter(|_| start < MAX_OFFERED)?;
            self.offer(cell, pod);
        }
        Some(&self.pods[start..])
    }

    /// Offers a pod, or all the waiting members of its gang unless they have been offered already.
    pub(super) fn offer(&mut self, cell: &CellState, pod: Uid) -> &[Pod] {
        let start = self.pods.len();
        if let Some(pod) = cell.pod(pod).filter(|pod| pod.is_waiting()) {
            match cell.gang(pod.class()).filter(|gang| gang.lacking() > 0) {
                None => self.pods.push(pod),
                Some(gang) if self.gangs.insert(gang.key().clone()) => self.pods.extend(members(cell, gang, &pod)),
                Some(_) => {}
            }
        }
        &self.pods[start..]
    }

    fn pop(&mut self, measure: &mut dyn FnMut(&str) -> f64) -> Option<Uid> {
        let has_rivals = self.merges.len() > 1;
        for index in self.unmeasured.drain(..) {
            let merge = &mut self.merges[index];
            let Some(next) = merge.peek(self.queue) else { continue };
            let measure = if has_rivals { measure(merge.namespace) } else { 0.0 };
            self.turns.push(Reverse(Turn { next, measure, merge: index }));
        }
        let Reverse(Turn { merge, .. }) = self.turns.pop()?;
        self.unmeasured.push(merge);
        self.merges[merge].pop()
    }

    /// Offers the rest by priority and age.
    pub(super) fn finish(&mut self, cell: &CellState) {
        while self.next(cell, &mut |_| 0.0).is_some() {}
    }
}

/// Returns the waiting members of the gang that have the same scheduler as `pod`.
pub(super) fn members(cell: &CellState, gang: Gang, pod: &Pod) -> impl Iterator<Item = Pod> {
    let waiting = gang.waiting().filter_map(|member| cell.pod(member));
    let ours = waiting.filter(|member| member.template().scheduler() == pod.template().scheduler());
    // A gang may exceed the round's limit, since it can start only if enough members are offered together.
    ours.take(gang.lacking().clamp(MAX_OFFERED, MAX_GANG))
}
