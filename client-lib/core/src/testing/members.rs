//! The schedulers and controllers of a test cell.

use std::sync::{Arc, mpsc};

use omega_cell::{Author, Change, Group, Key, Object, Record, Role, scheduler_lease};
use parking_lot::Mutex;

use super::TestCell;
use crate::controller::ControllerCore;
use crate::engine::Engine;
use crate::feed::Update;
use crate::scheduler::{Heartbeat, LeaseSpec, SchedulerCore, ShadowCore};
use crate::usage::ContainerUsage;
use crate::{Comparison, Controller, Plan, Report, Scheduler, SchedulerOptions, Use};

/// Names a scheduler or a set of controllers that was added to a [`TestCell`].
///
/// ```
/// use omega_client::testing::{FirstFit, Member, TestCell};
///
/// let mut cell = TestCell::new();
/// let first_fit: Member = cell.add_scheduler("first-fit", FirstFit);
/// cell.add_node("n1").add_pod("a").settle();
/// assert_eq!(cell.report(first_fit).store.commits, 1);
/// assert_eq!(cell.stop(first_fit).add_pod("b").settle().node_of("b"), None);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member(usize);

pub(super) struct Participant {
    pub(super) engine: Box<dyn Engine>,
    /// How much of the journal it has seen.
    seen: usize,
    is_held_back: bool,
    pub(super) is_stopped: bool,
    /// The heartbeat, if the participant is a scheduler.
    heartbeat: Option<Arc<Mutex<Heartbeat>>>,
    lease: Option<Key>,
}

struct Once<F>(Option<F>);

impl<F: FnOnce(&mut Plan) + Send + 'static> Scheduler for Once<F> {
    fn schedule(&mut self, plan: &mut Plan) {
        if let Some(decide) = self.0.take() {
            decide(plan);
        }
    }
}

impl TestCell {
    fn add(&mut self, mut engine: impl Engine + 'static) -> Member {
        if let Some(origin) = &self.origin {
            let objects = origin.objects().into_iter().cloned().collect();
            engine
                .update(vec![Update::Everything(origin.revision(), objects)])
                .expect("an empty mirror takes any cell");
        }
        engine.set_usage(self.usage.clone(), self.now);
        let engine = Box::new(engine);
        self.participants.push(Participant {
            engine,
            seen: 0,
            is_held_back: false,
            is_stopped: false,
            heartbeat: None,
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
        if self.first_scheduler.is_none() {
            self.first_scheduler = Some(name.into());
            self.hand_unclaimed_to(name);
        }
        let core = SchedulerCore::new(
            Author::new(Role::Scheduler, name),
            Box::new(scheduler),
            options,
            lease.clone(),
            self.next_seed(),
        );
        let (heartbeat, member) = (core.heartbeat.clone(), self.add(core));
        (self.participants[member.0].heartbeat, self.participants[member.0].lease) = (Some(heartbeat), lease);
        member
    }

    /// Adds a scheduler. The first one gets the pods of [`TestCell::add_pod`] that name none.
    ///
    /// It takes no lease, so several of one name all plan for every pod, and race.
    pub fn add_scheduler(&mut self, name: &str, scheduler: impl Scheduler) -> Member {
        self.add_core(name, scheduler, SchedulerOptions::default(), None)
    }

    /// Adds a scheduler that takes a lease, as in a live cell. So it stands by for an older instance, or shares.
    ///
    /// ```
    /// use omega_client::SchedulerOptions;
    /// use omega_client::testing::{FirstFit, TestCell};
    ///
    /// let mut cell = TestCell::new();
    /// let [active, standby] = [(); 2].map(|()| cell.add_instance("mine", FirstFit, SchedulerOptions::default()));
    /// cell.add_node("n1").add_pod("a").settle().stop(active).add_pod("b").settle();
    /// assert_eq!([active, standby].map(|instance| cell.report(instance).store.commits), [1, 1]);
    /// ```
    pub fn add_instance(&mut self, name: &str, scheduler: impl Scheduler, options: SchedulerOptions) -> Member {
        let lease = scheduler_lease(name, &self.participants.len().to_string());
        self.must(Group::new().create(LeaseSpec { share: options.share, ..LeaseSpec::default() }.draft(&lease)));
        self.add_core(name, scheduler, options, Some(lease))
    }

    /// Adds a shadow of the scheduler called `target`, as [`Client::start_shadow`](crate::Client::start_shadow) does.
    ///
    /// ```
    /// use omega_client::testing::{FirstFit, TestCell};
    ///
    /// let (mut cell, (sender, differences)) = (TestCell::new(), std::sync::mpsc::channel());
    /// cell.add_scheduler("mine", FirstFit);
    /// cell.add_shadow("mine", FirstFit, move |comparison| sender.send(comparison.differs()).unwrap());
    /// cell.add_node("n1").add_pod("a").settle();
    /// assert_eq!(differences.try_recv(), Ok(false));
    /// ```
    pub fn add_shadow(
        &mut self,
        target: &str,
        scheduler: impl Scheduler,
        report: impl FnMut(Comparison) + Send + 'static,
    ) -> Member {
        self.add(ShadowCore::new(target, Box::new(scheduler), Box::new(report), self.next_seed()))
    }

    /// Takes one [`TestCell::step`] with `decide` as the scheduler `name`, and returns what that returns.
    ///
    /// It tests a part of a scheduler by itself. It panics if no pod waits for `name`, since there is no round then.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_pod("low").add_pod("high priority=9");
    /// assert_eq!(cell.round("mine", |plan| plan.ready())[0].name(), "high");
    /// ```
    #[track_caller]
    pub fn round<T: Send + 'static>(&mut self, name: &str, decide: impl FnOnce(&mut Plan) -> T + Send + 'static) -> T {
        let (sender, outcome) = mpsc::sync_channel(1);
        let member = self.add_scheduler(name, Once(Some(move |plan: &mut Plan| drop(sender.send(decide(plan))))));
        self.step();
        self.stop(member);
        let Ok(outcome) = outcome.try_recv() else { panic!("{name} had no round, since it is paused") };
        outcome
    }

    /// Stops a member for good, and ends its lease.
    pub fn stop(&mut self, member: Member) -> &mut TestCell {
        self.participants[member.0].is_stopped = true;
        let lease = self.participants[member.0].lease.take().and_then(|lease| self.state.get(&lease).map(Object::uid));
        if let Some(lease) = lease {
            self.must(Group::new().delete(lease));
        }
        self
    }

    /// Returns what a scheduler would report to `omega get schedulers`.
    #[track_caller]
    pub fn report(&self, scheduler: Member) -> Report {
        self.participants[scheduler.0].heartbeat.as_ref().expect("the member is a scheduler").lock().report.clone()
    }

    /// Adds controllers that share a mirror.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    /// use omega_client::{Controller, Object, Pass};
    ///
    /// struct Tidy;
    ///
    /// impl Controller for Tidy {
    ///     fn name(&self) -> &str { "tidy" }
    ///     fn handles(&self, object: &Object) -> bool { object.phase().is_finished() }
    ///     fn reconcile(&mut self, pass: &mut Pass) { pass.delete(pass.object().uid()); }
    /// }
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_controllers(vec![Box::new(Tidy)]);
    /// cell.add_node("n1").add_pod("a node=n1").finish("a").settle();
    /// assert!(cell.state().list("Pod").is_empty());
    /// ```
    pub fn add_controllers(&mut self, controllers: Vec<Box<dyn Controller>>) -> Member {
        self.add(ControllerCore::new(controllers).expect("controllers with valid names"))
    }

    /// Adds controllers whose panics are contained as in a live cell, and do not fail the test.
    pub fn add_controllers_surviving_panics(&mut self, controllers: Vec<Box<dyn Controller>>) -> Member {
        self.add(ControllerCore::new(controllers).expect("controllers with valid names").surviving_panics())
    }

    /// Sets what a pod's container uses from now on, for [`Pass::usage`](crate::Pass::usage).
    #[track_caller]
    pub fn set_usage(&mut self, pod: &str, container: &str, used: Use) -> &mut TestCell {
        let (pod, Use { cpu_millis, memory_bytes, .. }) = (self.object("Pod", pod).uid(), used);
        self.usage.retain(|sample| sample.pod != pod || sample.container != container);
        self.usage.push(ContainerUsage { pod, container: container.into(), cpu_millis, memory_bytes });
        self.participants.iter_mut().for_each(|member| member.engine.set_usage(self.usage.clone(), self.now));
        self
    }

    /// Stops sending changes to a member, which goes on deciding on its stale mirror, or sends them again.
    ///
    /// ```
    /// use omega_client::testing::{FirstFit, TestCell};
    ///
    /// let mut cell = TestCell::new();
    /// let stale = cell.add_scheduler("stale", FirstFit);
    /// cell.add_node("n1 cpu=1").add_pod("a cpu=1").hold_back(stale, true);
    /// cell.add_pod("unseen cpu=1 node=n1").settle();
    /// assert_eq!(cell.refusals().len(), 1);
    /// ```
    pub fn hold_back(&mut self, member: Member, is_held_back: bool) {
        self.participants[member.0].catch_up(&self.journal);
        self.participants[member.0].is_held_back = is_held_back;
    }
}

impl Participant {
    pub(super) fn catch_up(&mut self, journal: &[Record]) {
        let unseen = &journal[self.seen..];
        let Some(last) = unseen.last().filter(|_| !self.is_held_back) else { return };
        let changes: Vec<Change> =
            unseen.iter().flat_map(Record::effects).map(|effect| effect.change.clone()).collect();
        self.engine.update(vec![Update::Changes(last.stamp.revision(), changes)]).expect("the journal has no gaps");
        self.seen = journal.len();
    }
}
