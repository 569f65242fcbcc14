//! A scheduler's private copy of the cell, for one round: what it shows.

use std::cell::{Cell, RefCell};

use foldhash::{HashMap, HashSet};
use omega_cell::{Body, CellState, ClassId, Effect, Group, Node, Pod, Refusal, Stamp, Timestamp, Uid, Verdict};

use super::in_flight::Completed;
use super::notes::Notes;
use super::partition::NodePartition;
use super::preempt::VictimCost;
use super::queue::Queue;
use super::reach::Reach;
use super::ready_pods::{ReadyPods, still_waiting};
use super::stalls::Failure;
use crate::{Delta, WhyNot};

/// The whole cell at one revision, with this scheduler's decisions that the store has yet to confirm.
///
/// A decision shows in the plan at once, so two pods cannot count on the same free core. It is judged by the same
/// rules as in the store, so only a race can undo it.
///
/// ```
/// use omega_client::Rule;
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1 cpu=4").add_pod("a cpu=3").add_pod("b cpu=3");
/// cell.round("mine", |plan| {
///     let [a, b] = &plan.ready()[..] else { panic!("two pods are ready") };
///     let n1 = plan.feasible(a).next().unwrap().id();
///     plan.place(a, n1).unwrap();
///
///     // The plan shows its own decisions.
///     assert_eq!(plan.cell().node(n1).unwrap().free().cpu, 1000);
///     assert!(!plan.fits(b, plan.cell().node(n1).unwrap()));
///     assert_eq!(plan.place(b, n1).unwrap_err().rule(), Rule::Capacity);
///     assert_eq!(plan.waiting().len(), 1);
///
///     assert!(plan.now() >= b.created().time() && plan.random(6) < 6);
/// });
/// assert_eq!((cell.node_of("a"), cell.node_of("b")), (Some("n1"), None));
/// ```
pub struct Plan<'a> {
    pub(super) cell: &'a mut CellState,
    /// The log that undoes the plan's decisions in the mirror.
    pub(super) undo_log: &'a mut Vec<Effect>,
    pub(super) queue: &'a Queue,
    pub(super) inputs: RoundInputs<'a>,
    pub(super) ready_pods: RefCell<ReadyPods<'a>>,
    random: RefCell<fastrand::Rng>,
    /// The classes for which a search found no node, so that it is not repeated for the next pod. Each has the length
    /// of the undo log at that time, since a later placement can make a node feasible for a pod with an affinity or a
    /// spread.
    pub(super) fit_nowhere: RefCell<HashMap<SearchKey, usize>>,
    /// The same record for searches for victims, with the reason why each failed.
    pub(super) preempt_nowhere: HashMap<SearchKey, (usize, WhyNot)>,
    pub(super) reach: Reach,
    /// How often [`Plan::within`] has been called.
    pub(super) reaches_made: usize,
    /// Whether the cached domains have been compared with the nodes, which do not change during a round.
    pub(super) has_checked_domains: Cell<bool>,
    pub(super) victim_cost: Option<Box<VictimCost>>,
    pub(super) open_group: Option<Group>,
    pub(super) decided: Decided,
}

/// Identifies a search by the class that it is for and the number of its reach.
type SearchKey = (ClassId, usize);

/// The inputs of a round besides the cell and the queue.
pub(super) struct RoundInputs<'a> {
    pub(super) stamp: Stamp,
    pub(super) seed: u64,
    pub(super) is_coarse: bool,
    pub(super) changes: Option<&'a [Delta]>,
    pub(super) completed: &'a [Completed],
    pub(super) partition: NodePartition,
}

/// The results of a round.
#[derive(Default)]
pub(super) struct Decided {
    pub(super) groups: Vec<Group>,
    pub(super) wake_at: Option<Timestamp>,
    pub(super) wakes_on_change: bool,
    /// The last placement that was refused, for each pod.
    pub(super) refusals: HashMap<Uid, Refusal>,
    /// The groups that were dropped because no transaction could hold them.
    pub(super) oversized: Vec<Failure>,
    /// Pods for which no victims were sought, because the last such search produced a group that was too large.
    pub(super) put_off: Vec<Uid>,
    /// The pods that the scheduler has left waiting on purpose.
    pub(super) deferred: HashSet<Uid>,
    pub(super) notes: Notes,
    pub(super) state: Option<Body>,
    /// Whether [`Plan::preempt`] has chosen any victims.
    pub(super) has_searched: bool,
}

impl<'a> Plan<'a> {
    pub(super) fn new(
        cell: &'a mut CellState,
        undo_log: &'a mut Vec<Effect>,
        queue: &'a Queue,
        inputs: RoundInputs<'a>,
    ) -> Plan<'a> {
        let (ready_pods, random) =
            (ReadyPods::new(queue, inputs.stamp.time()).into(), fastrand::Rng::with_seed(inputs.seed).into());
        // A scheduler that goes by `waiting` would give a dropped gang the same room again, and so starve the pods behind it.
        let dropped = queue.dropped.values().flat_map(HashMap::keys);
        let fit_nowhere = RefCell::new(dropped.map(|class| ((*class, 0), undo_log.len())).collect());
        Plan {
            reach: Reach::whole_cell(cell.nodes().len()),
            reaches_made: 0,
            has_checked_domains: Cell::new(false),
            cell,
            undo_log,
            queue,
            inputs,
            ready_pods,
            random,
            fit_nowhere,
            preempt_nowhere: HashMap::default(),
            victim_cost: None,
            open_group: None,
            decided: Decided::default(),
        }
    }

    /// Returns the pods that were offered, and what was decided.
    pub(super) fn finish(self) -> (Vec<Pod>, Decided) {
        (self.ready_pods.into_inner().pods, self.decided)
    }

    /// Returns the cell as it would be if all decisions so far were committed.
    pub fn cell(&self) -> &CellState {
        self.cell
    }

    /// Returns the time at the start of the round.
    pub fn now(&self) -> Timestamp {
        self.inputs.stamp.time()
    }

    /// Returns a random number from 0 up to but not including `bound`, or 0 if `bound` is. The journal keeps the
    /// round's seed.
    pub fn random(&self, bound: usize) -> usize {
        self.random.borrow_mut().u64(..bound.max(1) as u64) as usize
    }

    /// Returns the pods that are worth trying now, in a fair order, and gangs whole.
    ///
    /// Pods within their queue's nominal quota come first, then the highest priority, then the namespace that has the
    /// least for its weight, and then the oldest. There are at most about a thousand; the rest come in later rounds.
    ///
    /// A pod is left out while it is another's turn: behind the head of a `StrictFIFO` queue, behind a large job that
    /// starves in its quota, or for a moment while another scheduler has a less served tenant that fits the same room.
    pub fn ready(&self) -> Vec<Pod> {
        let mut ready_pods = self.ready_pods.borrow_mut();
        ready_pods.finish(self.cell);
        still_waiting(self.cell, &ready_pods.pods)
    }

    /// Returns the next of the ready pods, or all the waiting members of its gang, with namespaces taking turns.
    ///
    /// Among the pods of the highest priority, the namespace with the lowest `measure` goes first. A namespace is
    /// measured again after each turn, and a long queue in one cannot hide the pods of another. After a call of
    /// [`Plan::ready`], the pods of that list that still wait come in its order.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1 cpu=4").add_pod("rich/a cpu=3 node=n1").add_pod("rich/b cpu=1").add_pod("poor/c cpu=1");
    /// let first = cell.round("mine", |plan| plan.next_ready(|cell, namespace| cell.used_by(namespace).cpu as f64));
    /// assert_eq!(first.unwrap()[0].name(), "c");
    /// ```
    pub fn next_ready(&self, mut measure: impl FnMut(&CellState, &str) -> f64) -> Option<Vec<Pod>> {
        self.ready_pods.borrow_mut().take_next(self.cell, &mut |_, namespace| measure(self.cell, namespace))
    }

    /// Returns all of this scheduler's pods that need a node, by priority and age. That includes those that fit nowhere,
    /// and those that wait for another's turn.
    ///
    /// It leaves out those that the runtime has paused: their namespace is throttled, or their last groups failed in
    /// a way that would repeat.
    pub fn waiting(&self) -> Vec<Pod> {
        self.queue.all().into_iter().filter_map(|uid| self.cell.pod(uid)).filter(|pod| pod.is_waiting()).collect()
    }

    /// Returns how often the store has refused this pod. A scheduler that scores as its rivals do can use it to choose
    /// another node.
    pub fn lost_races(&self, pod: &Pod) -> u32 {
        self.queue.lost_races(pod.uid())
    }

    /// Returns this instance's part of the nodes, which are divided evenly among all the instances that schedule now.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1").add_pod("a").round("mine", |plan| {
    ///     let own = plan.partition();
    ///     for pod in plan.ready() {
    ///         let Some(node) = plan.feasible(&pod).max_by_key(|node| own.contains(node)) else { continue };
    ///         plan.place(&pod, node.id()).expect("a feasible node");
    ///     }
    /// });
    /// assert_eq!(cell.node_of("a"), Some("n1"));
    /// ```
    pub fn partition(&self) -> NodePartition {
        self.inputs.partition
    }

    /// Returns what others changed since the last round, in order, if that round called [`Plan::wake_on_change`].
    ///
    /// It includes this scheduler's own commits. `None` means that there is no such list, or that it grew past
    /// 65,536: read [`Plan::cell`] afresh. A scheduler that has fallen far behind gets one change for each object.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    /// use omega_client::{Name, Plan, Scheduler};
    ///
    /// /// Keeps the names of the nodes without listing them at each round.
    /// struct Watcher(Vec<Name>);
    ///
    /// impl Scheduler for Watcher {
    ///     fn schedule(&mut self, plan: &mut Plan) {
    ///         match plan.changes() {
    ///             None => self.0 = plan.cell().nodes().iter().map(|node| node.name().clone()).collect(),
    ///             Some(changes) => {
    ///                 for change in changes.iter().filter(|change| change.object().key().kind == "Node") {
    ///                     self.0.retain(|name| name != change.object().name());
    ///                     self.0.extend(change.after.as_ref().map(|node| node.name().clone()));
    ///                 }
    ///             }
    ///         }
    ///         assert_eq!(self.0.len(), plan.cell().nodes().len());
    ///         plan.wake_on_change();
    ///     }
    /// }
    ///
    /// let mut cell = TestCell::new();
    /// let watcher = cell.add_scheduler("watcher", Watcher(Vec::new()));
    /// cell.add_pod("huge cpu=99").settle().add_node("n1").settle().delete("Node", "n1").settle();
    /// assert_eq!(cell.report(watcher).rounds, 3);
    /// ```
    pub fn changes(&self) -> Option<&'a [Delta]> {
        self.inputs.changes
    }

    /// Returns the store's answers since the last round: each pod that was placed, evicted or held, with its group's
    /// verdict.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    /// use omega_client::{Plan, Scheduler};
    ///
    /// /// Gives a pod up once it has lost a race.
    /// struct Meek;
    ///
    /// impl Scheduler for Meek {
    ///     fn schedule(&mut self, plan: &mut Plan) {
    ///         for (pod, _) in plan.verdicts().filter(|(_, verdict)| verdict.is_err()) {
    ///             assert_eq!(plan.lost_races(&plan.cell().pod(pod).unwrap()), 1);
    ///         }
    ///         for pod in plan.ready() {
    ///             let node = plan.feasible(&pod).next().map(|node| node.id());
    ///             if let Some(node) = node.filter(|_| plan.lost_races(&pod) == 0) {
    ///                 plan.place(&pod, node).expect("a feasible node");
    ///             }
    ///         }
    ///     }
    /// }
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_scheduler("meek", Meek);
    /// cell.add_node("n1 cpu=1").add_node("n2 cpu=1").add_pod("a cpu=1").force_conflict().settle();
    /// assert_eq!(cell.node_of("a"), None);
    /// ```
    pub fn verdicts(&self) -> impl Iterator<Item = (Uid, &'a Verdict)> + use<'a> {
        self.inputs.completed.iter().flat_map(Completed::verdicts)
    }

    /// Asks for another round at this time, even if nothing changes. The request lasts until the next round.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use omega_client::testing::TestCell;
    /// use omega_client::{Plan, Scheduler};
    ///
    /// struct Hourly;
    ///
    /// impl Scheduler for Hourly {
    ///     fn schedule(&mut self, plan: &mut Plan) {
    ///         plan.wake_at(plan.now() + Duration::from_secs(3600));
    ///     }
    /// }
    ///
    /// let mut cell = TestCell::new();
    /// let hourly = cell.add_scheduler("hourly", Hourly);
    /// cell.add_pod("a").advance(Duration::from_secs(2 * 3600));
    /// assert_eq!(cell.report(hourly).rounds, 3);
    /// ```
    pub fn wake_at(&mut self, time: Timestamp) {
        self.decided.wake_at = Some(self.decided.wake_at.map_or(time, |earlier| earlier.min(time)));
    }

    /// Asks for another round as soon as anything in the cell changes. The request lasts until the next round.
    pub fn wake_on_change(&mut self) {
        self.decided.wakes_on_change = true;
    }

    /// Whether the rules let `pod` go on `node`, and the node is in [reach](Plan::within).
    pub fn fits(&self, pod: &Pod, node: &Node) -> bool {
        self.reaches(node) && self.cell.fits(pod.class(), node)
    }

    /// Returns the nodes that `pod` may go on, oldest first.
    ///
    /// Once the pod has lost a race they start at a random node, so that rivals break their ties differently. There are
    /// none for a gang that an earlier round could place only in part, until it is [ready](Plan::ready) again.
    pub fn feasible<'p>(&'p self, pod: &'p Pod) -> impl Iterator<Item = &'p Node> {
        let count = self.reach.len();
        let start = if self.lost_races(pod) > 0 { self.random(count) } else { 0 };
        self.search(pod, Walk { count, left: count, next: start, stride: 1 })
    }

    /// Returns the nodes that `pod` may go on, in a new random order at each call.
    ///
    /// Taking the first few keeps a decision's cost the same in a cell of any size, and keeps rivals apart.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1 cpu=1").add_node("n2 cpu=4").add_node("n3 cpu=4").add_pod("a cpu=2");
    /// let name = cell.round("mine", |plan| plan.sample(&plan.ready()[0]).next().unwrap().name().clone());
    /// assert!(name == "n2" || name == "n3");
    /// ```
    pub fn sample<'p>(&'p self, pod: &'p Pod) -> impl Iterator<Item = &'p Node> {
        self.search(pod, self.random_walk())
    }

    pub(super) fn random_walk(&self) -> Walk {
        let count = self.reach.len();
        // A stride that shares no factor with the count visits every node once: with 6 nodes, a stride of 5 from node 2
        // gives 2, 1, 0, 5, 4, 3.
        let stride = (self.random(count) + 1..).find(|stride| greatest_common_divisor(*stride, count.max(1)) == 1);
        Walk { count, left: count, next: self.random(count), stride: stride.unwrap_or(1) }
    }

    pub(super) fn search_key(&self, pod: &Pod) -> SearchKey {
        (pod.class().id(), self.reach.number)
    }

    /// Whether a search that failed when the undo log was `then` long would fail again.
    pub(super) fn is_still_hopeless(&self, pod: &Pod, then: Option<&usize>) -> bool {
        then.is_some_and(|then| *then == self.undo_log.len() || !self.cell.fit(pod.class()).has_neighbours())
    }

    fn search<'p>(&'p self, pod: &'p Pod, mut walk: Walk) -> impl Iterator<Item = &'p Node> {
        let (nodes, key, fit) = (self.cell.nodes(), self.search_key(pod), self.cell.fit(pod.class()));
        if fit.barrier().is_some() || self.is_still_hopeless(pod, self.fit_nowhere.borrow().get(&key)) {
            walk.left = 0;
        }
        let mut has_found = false;
        std::iter::from_fn(move || {
            let found = walk.by_ref().map(|position| &nodes[self.reach.index_at(position)]).find(|node| fit.on(node));
            has_found |= found.is_some();
            if !has_found {
                self.fit_nowhere.borrow_mut().insert(key, self.undo_log.len());
            }
            found
        })
    }
}

/// An iterator that visits every position in a reach once, from a starting point and with a fixed stride.
pub(super) struct Walk {
    count: usize,
    left: usize,
    next: usize,
    stride: usize,
}

impl Iterator for Walk {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.left = self.left.checked_sub(1)?;
        let position = self.next;
        self.next += self.stride;
        while self.next >= self.count {
            self.next -= self.count;
        }
        Some(position)
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
