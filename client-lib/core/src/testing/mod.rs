//! A cell in memory, for testing schedulers and controllers with no server, no thread and no real time.

mod members;
mod objects;
mod queues;
mod ready;
mod rival;
mod shorthand;
mod steps;
mod store_limits;

use omega_cell::{
    Author, CellState, HoldTimers, Key, Object, Outcome, Pod, Record, Refusal, Timestamp, Transaction, Uid,
};

pub use self::members::Member;
use self::members::Participant;
pub use self::ready::{Finding, Flaw, ReadyCheck};
pub use self::rival::FirstFit;
pub use self::shorthand::{node, pod};
use self::store_limits::StoreLimits;
use crate::usage::ContainerUsage;
use crate::{Entry, Receipt};

/// The time at which a test cell starts. It is fixed at 2030-01-01, so that tests always print the same times.
const START: Timestamp = Timestamp(1_893_456_000_000);

/// A store, its clients and a clock, all in one value.
///
/// ```
/// use omega_client::testing::{FirstFit, TestCell};
///
/// let mut cell = TestCell::new();
/// cell.add_scheduler("first-fit", FirstFit);
/// cell.add_node("n1 cpu=4").add_pod("a cpu=3").add_pod("b cpu=3").settle();
/// assert_eq!((cell.node_of("a"), cell.node_of("b")), (Some("n1"), None));
///
/// cell.finish("a").settle();
/// assert!(cell.pod("b").placement().is_some());
/// assert_eq!(cell.state().node(cell.object("Node", "n1").uid()).unwrap().free().cpu, 1000);
/// assert_eq!(cell.journal().last().unwrap().stamp().author().name, "first-fit");
/// ```
pub struct TestCell {
    state: CellState,
    journal: Vec<Record>,
    now: Timestamp,
    seed: u64,
    participants: Vec<Participant>,
    first_scheduler: Option<String>,
    /// The pods that named no scheduler and were added before the first scheduler.
    unclaimed: Vec<Uid>,
    /// What the cell held before its journal began.
    origin: Option<CellState>,
    conflicts_to_force: usize,
    usage: Vec<ContainerUsage>,
    limits: StoreLimits,
    hold_timers: HoldTimers,
}

impl Default for TestCell {
    fn default() -> TestCell {
        TestCell::new()
    }
}

impl TestCell {
    /// Returns an empty cell.
    pub fn new() -> TestCell {
        TestCell::with_seed(0)
    }

    /// Returns an empty cell whose schedulers draw other random numbers.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let draw = |seed| TestCell::with_seed(seed).add_pod("a").round("mine", |plan| plan.random(1 << 30));
    /// assert!(draw(1) == draw(1) && draw(1) != draw(2));
    /// ```
    pub fn with_seed(seed: u64) -> TestCell {
        TestCell {
            state: CellState::default(),
            journal: Vec::new(),
            now: START,
            seed,
            participants: Vec::new(),
            first_scheduler: None,
            unclaimed: Vec::new(),
            origin: None,
            conflicts_to_force: 0,
            hold_timers: HoldTimers::default(),
            usage: Vec::new(),
            limits: StoreLimits::default(),
        }
    }

    /// Returns a copy of a cell, such as a live one's mirror, to see what would happen in it from `now` on.
    ///
    /// ```
    /// use omega_client::now;
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// let mut copy = TestCell::copy_of(cell.add_node("n1").state(), now());
    /// assert_eq!((copy.add_node("n2").state().nodes().len(), cell.state().nodes().len()), (2, 1));
    /// ```
    pub fn copy_of(cell: &CellState, now: Timestamp) -> TestCell {
        TestCell { state: cell.clone(), origin: Some(cell.clone()), now, ..TestCell::new() }
    }

    fn judge(&mut self, author: &Author, transaction: &Transaction) -> Receipt {
        let author = &self.limits.author_of(author, transaction);
        let record = self.state.apply_within(self.limits.steps, self.limits.space, transaction, author, self.now);
        let receipt =
            Receipt { throttled: self.limits.waits(self.now), ..crate::runtime::receipt(&self.state, &record) };
        self.journal.push(record);
        receipt
    }

    /// Returns the cell's time.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Returns the store's state.
    pub fn state(&self) -> &CellState {
        &self.state
    }

    /// Returns the object called `name` or `namespace/name`. It panics if there is none.
    #[track_caller]
    pub fn object(&self, kind: &str, name: &str) -> &Object {
        let key = key_of(kind, name);
        self.state.get(&key).unwrap_or_else(|| panic!("there is no {key}"))
    }

    /// Returns the name of the node that a pod was placed on.
    #[track_caller]
    pub fn node_of(&self, pod: &str) -> Option<&str> {
        self.object("Pod", pod).placement().map(|placement| placement.node_name.as_str())
    }

    /// Returns the pod called `name` or `namespace/name`. It panics if there is none.
    #[track_caller]
    pub fn pod(&self, name: &str) -> Pod {
        self.state.pod(self.object("Pod", name).uid()).expect("a pod has a class")
    }

    /// Returns every transaction so far.
    pub fn journal(&self) -> Vec<Entry> {
        self.journal.iter().cloned().map(Entry).collect()
    }

    pub(crate) fn records(&self) -> &[Record] {
        &self.journal
    }

    /// Returns every refusal so far.
    pub fn refusals(&self) -> Vec<&Refusal> {
        self.journal.iter().flat_map(|record| &record.outcomes).filter_map(Outcome::refusal).collect()
    }
}

fn key_of(kind: &str, name: &str) -> Key {
    let default = if omega_cell::is_namespaced(kind) { "default" } else { "" };
    let (namespace, name) = name.split_once('/').unwrap_or((default, name));
    Key::new(kind, namespace, name)
}
