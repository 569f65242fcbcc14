//! A cell in memory, for testing schedulers and controllers with no server, no thread and no real time.
//!
//! It runs the same rules and the same runtimes as a live cell. Its methods panic on bad input, as a test should.

mod rival;
mod shorthand;

use std::sync::Arc;
use std::time::Duration;

use omega_cell::{
    Author, CellState, Change, Committed, Draft, Group, Key, Object, Outcome, Record, Refusal, Role, Timestamp,
    Transaction, Verdict, scheduler_lease,
};
use parking_lot::Mutex;

pub use self::shorthand::{node, pod};
use crate::controller::ControllerCore;
use crate::engine::{Engine, Proposal};
use crate::feed::Update;
use crate::scheduler::{Pulse, SchedulerCore, Seat, ShadowCore};
use crate::{Comparison, Controller, Entry, Receipt, Report, Scheduler, SchedulerOptions, apply, manifest};

/// A cell that has not come to rest after this many steps never will.
const MAX_STEPS: usize = 100_000;
/// 2030-01-01, so that tests that print a time print the same.
const START: Timestamp = Timestamp(1_893_456_000_000);

/// Names a scheduler or a set of controllers that was added to a [`TestCell`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member(usize);

struct Participant {
    engine: Box<dyn Engine>,
    /// How much of the journal it has seen.
    seen: usize,
    is_held_back: bool,
    is_stopped: bool,
    /// A scheduler's.
    pulse: Option<Arc<Mutex<Pulse>>>,
    lease: Option<Key>,
}

/// A store, its clients and a clock, all in one value.
///
/// ```
/// use omega_client::testing::TestCell;
/// use omega_client::{Plan, Scheduler};
///
/// struct FirstFit;
///
/// impl Scheduler for FirstFit {
///     fn schedule(&mut self, plan: &mut Plan) {
///         for pod in plan.ready() {
///             let first = plan.feasible(&pod).next().map(|node| node.id());
///             if let Some(node) = first {
///                 plan.place(&pod, node).expect("a feasible node");
///             }
///         }
///     }
/// }
///
/// let mut cell = TestCell::new();
/// cell.add_scheduler("first-fit", FirstFit);
/// cell.add_node("n1 cpu=4").add_pod("a cpu=3").add_pod("b cpu=3").settle();
/// assert_eq!(cell.node_of("a"), Some("n1"));
/// assert_eq!(cell.node_of("b"), None);
/// ```
pub struct TestCell {
    state: CellState,
    journal: Vec<Record>,
    now: Timestamp,
    seed: u64,
    participants: Vec<Participant>,
    first_scheduler: Option<String>,
    /// What the cell held before its journal began.
    origin: Option<CellState>,
    conflicts_to_force: usize,
}

impl Default for TestCell {
    fn default() -> TestCell {
        TestCell::new()
    }
}

impl TestCell {
    /// An empty cell.
    pub fn new() -> TestCell {
        TestCell::with_seed(0)
    }

    /// An empty cell whose schedulers draw other random numbers.
    pub fn with_seed(seed: u64) -> TestCell {
        let (state, journal, participants) = Default::default();
        TestCell {
            state,
            journal,
            now: START,
            seed,
            participants,
            first_scheduler: None,
            origin: None,
            conflicts_to_force: 0,
        }
    }

    /// A copy of a cell, such as a live one's mirror, to see what would happen in it from `now` on.
    pub fn copy_of(cell: &CellState, now: Timestamp) -> TestCell {
        TestCell { state: cell.clone(), origin: Some(cell.clone()), now, ..TestCell::new() }
    }

    fn add(&mut self, mut engine: impl Engine + 'static) -> Member {
        if let Some(origin) = &self.origin {
            let objects = origin.objects().into_iter().cloned().collect();
            engine
                .update(vec![Update::Everything(origin.revision(), objects)])
                .expect("an empty mirror takes any cell");
        }
        let engine = Box::new(engine);
        self.participants.push(Participant {
            engine,
            seen: 0,
            is_held_back: false,
            is_stopped: false,
            pulse: None,
            lease: None,
        });
        Member(self.participants.len() - 1)
    }

    fn next_seed(&self) -> u64 {
        self.seed.rotate_left(32) ^ self.participants.len() as u64
    }

    fn add_core(
        &mut self,
        name: &str,
        scheduler: impl Scheduler,
        options: SchedulerOptions,
        lease: Option<Key>,
    ) -> Member {
        self.first_scheduler.get_or_insert_with(|| name.into());
        let core = SchedulerCore::new(
            Author::new(Role::Scheduler, name),
            Box::new(scheduler),
            options,
            lease.clone(),
            self.next_seed(),
        );
        let (pulse, member) = (core.pulse.clone(), self.add(core));
        (self.participants[member.0].pulse, self.participants[member.0].lease) = (Some(pulse), lease);
        member
    }

    /// Adds a scheduler. The first one gets the pods of [`TestCell::add_pod`] that name none.
    ///
    /// It takes no lease, so several of one name all plan for every pod, and race.
    pub fn add_scheduler(&mut self, name: &str, scheduler: impl Scheduler) -> Member {
        self.add_core(name, scheduler, SchedulerOptions::default(), None)
    }

    /// Adds a scheduler that takes a lease, as in a live cell. So it stands by for an older instance, or shares.
    pub fn add_instance(&mut self, name: &str, scheduler: impl Scheduler, options: SchedulerOptions) -> Member {
        let lease = scheduler_lease(name, &self.participants.len().to_string());
        self.must(Group::new().create(Seat { share: options.share, ..Seat::default() }.draft(&lease)));
        self.add_core(name, scheduler, options, Some(lease))
    }

    /// Adds a shadow of the scheduler called `target`, as [`Client::start_shadow`](crate::Client::start_shadow) does.
    pub fn add_shadow(
        &mut self,
        target: &str,
        scheduler: impl Scheduler,
        report: impl FnMut(Comparison) + Send + 'static,
    ) -> Member {
        self.add(ShadowCore::new(target, Box::new(scheduler), Box::new(report), self.next_seed()))
    }

    /// Stops a member for good, and ends its lease.
    pub fn stop(&mut self, member: Member) -> &mut TestCell {
        self.participants[member.0].is_stopped = true;
        let lease = self.participants[member.0].lease.take().and_then(|lease| self.state.get(&lease).map(Object::uid));
        lease.into_iter().fold(self, |cell, lease| cell.must(Group::new().delete(lease)))
    }

    /// What a scheduler would report to `omega get schedulers`.
    #[track_caller]
    pub fn report(&self, scheduler: Member) -> Report {
        self.participants[scheduler.0].pulse.as_ref().expect("the member is a scheduler").lock().report.clone()
    }

    /// Makes the next placement lose a race: just before it commits, the scheduler `rival` fills its node.
    pub fn force_conflict(&mut self) -> &mut TestCell {
        self.conflicts_to_force += 1;
        self
    }

    /// Adds controllers that share a mirror.
    pub fn add_controllers(&mut self, controllers: Vec<Box<dyn Controller>>) -> Member {
        self.add(ControllerCore::new(controllers).expect("controllers with valid names"))
    }

    /// Adds a fake node, written as for [`node`].
    #[track_caller]
    pub fn add_node(&mut self, shorthand: &str) -> &mut TestCell {
        self.must(Group::new().create(node(shorthand)))
    }

    /// Adds a pod, written as for [`pod`].
    #[track_caller]
    pub fn add_pod(&mut self, shorthand: &str) -> &mut TestCell {
        let scheduler = self.first_scheduler.as_ref().map(|name| format!("scheduler={name}")).unwrap_or_default();
        let (name, settings) = shorthand.trim().split_once(' ').unwrap_or((shorthand.trim(), ""));
        self.must(Group::new().create(pod(&format!("{name} {scheduler} {settings}"))))
    }

    /// Creates or updates the objects of a manifest in YAML or JSON.
    #[track_caller]
    pub fn apply(&mut self, manifest: &str) -> &mut TestCell {
        let manifest =
            manifest::read("manifest", manifest.as_bytes(), "default").unwrap_or_else(|error| panic!("{error}"));
        let drafts: Vec<&Draft> = manifest.documents.iter().map(|document| &document.draft).collect();
        let parts = apply::plan(&drafts, |key| self.state.get(key)).unwrap_or_else(|error| panic!("{error}"));
        parts.into_iter().fold(self, |cell, part| cell.must(part.group))
    }

    /// Commits a group as an admin.
    pub fn commit(&mut self, group: Group) -> Result<Committed, Refusal> {
        self.commit_as(&Author::new(Role::Admin, "admin"), &group.into()).remove(0)
    }

    /// Commits a transaction as any author, such as a rival scheduler. There is one verdict for each group.
    pub fn commit_as(&mut self, author: &Author, transaction: &Transaction) -> Vec<Verdict> {
        self.judge(author, transaction).verdicts
    }

    #[track_caller]
    fn must(&mut self, group: Group) -> &mut TestCell {
        if let Err(refusal) = self.commit(group) {
            panic!("{refusal}");
        }
        self
    }

    /// Reports that a placed pod has succeeded, which frees its room.
    #[track_caller]
    pub fn finish(&mut self, pod: &str) -> &mut TestCell {
        let uid = self.object("Pod", pod).uid();
        self.must(Group::new().set_status(uid, serde_json::json!({"phase": "Succeeded"})))
    }

    fn judge(&mut self, author: &Author, transaction: &Transaction) -> Receipt {
        let record = self.state.apply(transaction, author, self.now);
        let verdicts: Vec<Verdict> = record.outcomes.iter().map(Outcome::verdict).collect();
        self.journal.push(record);
        Receipt { revision: self.state.revision(), visible_at: self.state.counters().last_change, verdicts }
    }

    /// Keeps news from a member, which goes on deciding on its stale mirror, or lets the news through again.
    pub fn hold_back(&mut self, member: Member, is_held_back: bool) {
        self.participants[member.0].catch_up(&self.journal);
        self.participants[member.0].is_held_back = is_held_back;
    }

    /// Lets every member decide on the same revision, and then commits their transactions in the order in which the
    /// members were added. So members that want the same room do race. Returns whether any had work.
    pub fn step(&mut self) -> bool {
        let mut decided: Vec<(usize, Vec<Proposal>)> = Vec::new();
        let ended_holds: Vec<Group> = self.state.end_holds(self.now).collect();
        if !ended_holds.is_empty() {
            self.judge(&Author::new(Role::Store, "store"), &Transaction::new(self.state.revision(), ended_holds));
        }
        for (index, participant) in self.participants.iter_mut().enumerate().filter(|(_, it)| !it.is_stopped) {
            participant.catch_up(&self.journal);
            decided.extend(participant.engine.step(self.now, &|| Duration::ZERO).map(|proposals| (index, proposals)));
        }
        let had_work = !decided.is_empty();
        for (index, proposals) in decided {
            for proposal in proposals {
                if self.conflicts_to_force > 0 && self.get_there_first(&proposal.transaction) {
                    self.conflicts_to_force -= 1;
                }
                let receipt = self.judge(&proposal.author, &proposal.transaction);
                self.participants[index].engine.answer(proposal.ticket, Ok(receipt));
            }
        }
        had_work
    }

    /// Steps until nobody has anything to do. The clock stands still.
    #[track_caller]
    pub fn settle(&mut self) -> &mut TestCell {
        assert!((0..MAX_STEPS).any(|_| !self.step()), "the cell does not come to rest in {MAX_STEPS} steps");
        self
    }

    /// Moves the clock on, settling at each moment for which somebody has set an alarm.
    #[track_caller]
    pub fn advance(&mut self, duration: Duration) -> &mut TestCell {
        let end = self.now + duration;
        while self.settle().now < end {
            let alarms = self.participants.iter().filter(|it| !it.is_stopped).filter_map(|it| it.engine.wake_at());
            let holds = self.state.holders().filter_map(|holder| holder.hold().map(|hold| hold.until));
            self.now = alarms.chain(holds).fold(end, Timestamp::min).max(self.now + Duration::from_millis(1));
        }
        self
    }

    /// The time.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// The store's state.
    pub fn state(&self) -> &CellState {
        &self.state
    }

    /// The object called `name` or `namespace/name`. It panics if there is none.
    #[track_caller]
    pub fn object(&self, kind: &str, name: &str) -> &Object {
        let default = if omega_cell::is_namespaced(kind) { "default" } else { "" };
        let (namespace, name) = name.split_once('/').unwrap_or((default, name));
        let key = Key::new(kind, namespace, name);
        self.state.get(&key).unwrap_or_else(|| panic!("there is no {key}"))
    }

    /// The name of the node that a pod was placed on.
    #[track_caller]
    pub fn node_of(&self, pod: &str) -> Option<&str> {
        self.object("Pod", pod).placement().map(|placement| placement.node_name.as_str())
    }

    /// Every transaction so far.
    pub fn journal(&self) -> Vec<Entry> {
        self.journal.iter().cloned().map(Entry).collect()
    }

    #[doc(hidden)]
    pub fn records(&self) -> &[Record] {
        &self.journal
    }

    /// Every refusal so far.
    pub fn refusals(&self) -> Vec<&Refusal> {
        self.journal.iter().flat_map(|record| &record.outcomes).filter_map(Outcome::refusal).collect()
    }
}

impl Participant {
    fn catch_up(&mut self, journal: &[Record]) {
        let news = &journal[self.seen..];
        let Some(last) = news.last().filter(|_| !self.is_held_back) else { return };
        let changes: Vec<Change> = news.iter().flat_map(Record::effects).map(|effect| effect.change.clone()).collect();
        self.engine.update(vec![Update::Changes(last.stamp.revision(), changes)]).expect("the journal has no gaps");
        self.seen = journal.len();
    }
}
