//! A scheduler's private copy of the cell, for one round.

use std::cell::RefCell;

use foldhash::HashSet;
use omega_cell::{CellState, ClassId, Effect, Group, Node, Operation, Pod, Refusal, Stamp, Timestamp, Uid};

use super::queue::Queue;

/// The whole cell at one revision, with this scheduler's decisions that the store has yet to confirm.
///
/// A decision shows in the plan at once, so two pods cannot count on the same free core. It is judged by the same
/// rules as in the store, so only a race can undo it.
pub struct Plan<'a> {
    cell: &'a mut CellState,
    /// Takes the plan's decisions back out of the mirror.
    undo_log: &'a mut Vec<Effect>,
    queue: &'a Queue,
    offered: &'a [Pod],
    stamp: Stamp,
    random: RefCell<fastrand::Rng>,
    /// A search that found nothing is not repeated for the next pod of the class.
    fit_nowhere: RefCell<HashSet<ClassId>>,
    open_group: Option<Group>,
    decided: Decided,
}

/// What a round came to.
#[derive(Default)]
pub(super) struct Decided {
    pub(super) groups: Vec<Group>,
    pub(super) wake_at: Option<Timestamp>,
}

impl<'a> Plan<'a> {
    pub(super) fn new(
        cell: &'a mut CellState,
        undo_log: &'a mut Vec<Effect>,
        queue: &'a Queue,
        offered: &'a [Pod],
        stamp: Stamp,
        seed: u64,
    ) -> Plan<'a> {
        let (random, fit_nowhere) = (RefCell::new(fastrand::Rng::with_seed(seed)), RefCell::default());
        Plan {
            cell,
            undo_log,
            queue,
            offered,
            stamp,
            random,
            fit_nowhere,
            open_group: None,
            decided: Decided::default(),
        }
    }

    pub(super) fn finish(self) -> Decided {
        self.decided
    }

    /// The cell as it would be if all decisions so far were committed.
    pub fn cell(&self) -> &CellState {
        self.cell
    }

    /// The time at the start of the round.
    pub fn now(&self) -> Timestamp {
        self.stamp.time()
    }

    /// A number from 0 up to but not including `bound`, or 0 if `bound` is. The journal keeps the round's seed.
    pub fn random(&self, bound: usize) -> usize {
        self.random.borrow_mut().u64(..bound.max(1) as u64) as usize
    }

    /// The pods that are worth trying now, oldest first, and at most about a thousand: the rest come in later rounds.
    pub fn ready(&self) -> Vec<Pod> {
        self.offered.iter().filter(|pod| self.is_waiting(pod.uid())).cloned().collect()
    }

    /// All of this scheduler's pods that need a node, oldest first, those that fit nowhere too.
    pub fn waiting(&self) -> Vec<Pod> {
        self.queue.all().into_iter().filter_map(|uid| self.cell.pod(uid)).filter(|pod| pod.is_waiting()).collect()
    }

    fn is_waiting(&self, pod: Uid) -> bool {
        self.cell.object(pod).is_some_and(|pod| pod.is_waiting())
    }

    /// Whether the rules let `pod` go on `node`.
    pub fn fits(&self, pod: &Pod, node: &Node) -> bool {
        self.cell.fits(pod.class(), node)
    }

    /// The nodes that `pod` may go on, oldest first.
    pub fn feasible<'p>(&'p self, pod: &'p Pod) -> impl Iterator<Item = &'p Node> {
        self.search(pod, 0, 1)
    }

    /// The nodes that `pod` may go on, in a new random order at each call.
    ///
    /// Taking the first few keeps a decision's cost the same in a cell of any size, and keeps rivals apart.
    pub fn sample<'p>(&'p self, pod: &'p Pod) -> impl Iterator<Item = &'p Node> {
        let count = self.cell.nodes().len();
        // A stride that shares no factor with the count visits every node once.
        let stride = (self.random(count) + 1..).find(|stride| greatest_common_divisor(*stride, count.max(1)) == 1);
        self.search(pod, self.random(count), stride.unwrap_or(1))
    }

    fn search<'p>(&'p self, pod: &'p Pod, start: usize, stride: usize) -> impl Iterator<Item = &'p Node> {
        let (nodes, class) = (self.cell.nodes(), pod.class().id());
        let mut unvisited = if self.fit_nowhere.borrow().contains(&class) { 0 } else { nodes.len() };
        let (mut index, mut has_found) = (start, false);
        std::iter::from_fn(move || {
            while unvisited > 0 {
                let node = &nodes[index];
                unvisited -= 1;
                index += stride;
                while index >= nodes.len() {
                    index -= nodes.len();
                }
                if self.fits(pod, node) {
                    has_found = true;
                    return Some(node);
                }
            }
            if !has_found {
                self.fit_nowhere.borrow_mut().insert(class);
            }
            None
        })
    }

    /// Places `pod` on the node with this id, or says which rule forbids it.
    pub fn place(&mut self, pod: &Pod, node: Uid) -> Result<(), Refusal> {
        self.decide(Operation::Place { pod: pod.uid(), node })
    }

    fn decide(&mut self, operation: Operation) -> Result<(), Refusal> {
        self.cell.try_operations(std::slice::from_ref(&operation), &self.stamp, self.undo_log)?;
        match &mut self.open_group {
            Some(group) => group.operations.push(operation),
            None => self.decided.groups.push(Group::new().then(operation)),
        }
        Ok(())
    }

    /// Makes the decisions inside commit together or not at all. If `decide` fails, the plan is as it was before.
    pub fn group<T, E>(&mut self, decide: impl FnOnce(&mut Plan) -> Result<T, E>) -> Result<T, E> {
        let is_outermost = self.open_group.is_none();
        let (effects, operations) = (self.undo_log.len(), self.open_group.get_or_insert_default().operations.len());
        let outcome = decide(self);
        if outcome.is_err() {
            self.cell.undo(self.undo_log, effects);
            self.open_group.get_or_insert_default().operations.truncate(operations);
            self.fit_nowhere.get_mut().clear();
        }
        if is_outermost {
            self.decided.groups.extend(self.open_group.take().filter(|group| !group.is_empty()));
        }
        outcome
    }

    /// Asks for another round at this time, even if nothing changes. It holds until the next round.
    pub fn wake_at(&mut self, time: Timestamp) {
        self.decided.wake_at = Some(self.decided.wake_at.map_or(time, |earlier| earlier.min(time)));
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
