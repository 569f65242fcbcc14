//! The controller runtime without its I/O: which objects need a pass, and when.
//!
//! Invariant: a controller has at most one transaction in flight, and makes no pass until the mirror shows its
//! outcome. That only saves wasted work; the guards on each group are what keep it right.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use omega_cell::{Author, CellState, Object, Operation, Revision, Role, Timestamp, Transaction, Uid, kind};

use super::Pass;
use super::samples::Samples;
use crate::engine::{Engine, Proposal};
use crate::feed::Update;
use crate::metrics::Load;
use crate::mirror::follow;
use crate::retry::Backoff;
use crate::usage::ContainerUsage;
use crate::{Controller, Delta, Receipt, Result, apply};

/// A transaction takes no further pass once it is this large.
const MAX_ROUND_OPERATIONS: usize = 4096;
const MAX_ROUND_BYTES: usize = 4 << 20;
/// Passes that write nothing take time too, in which the other controllers wait.
const MAX_ROUND_PASSES: usize = 4096;
/// For a refusal that no newer mirror will cure.
const RETRY: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(30) };

pub(crate) struct ControllerCore {
    cell: CellState,
    samples: Samples,
    workers: Vec<Worker>,
}

struct Worker {
    author: Author,
    controller: Box<dyn Controller>,
    /// First come, first served, each object once.
    due: VecDeque<Uid>,
    is_due: HashSet<Uid>,
    alarms: BTreeSet<(Timestamp, Uid)>,
    alarm_of: HashMap<Uid, Timestamp>,
    failures: HashMap<Uid, u32>,
    flight: Option<Flight>,
}

struct Flight {
    /// One for each group.
    objects: Vec<Uid>,
    answer: Option<Result<Receipt>>,
}

impl ControllerCore {
    pub(crate) fn new(controllers: Vec<Box<dyn Controller>>) -> Result<ControllerCore> {
        let worker = |controller: Box<dyn Controller>| {
            let author = Author::new(Role::Controller, controller.name());
            author.check()?;
            let (due, is_due, alarms, alarm_of, failures) = Default::default();
            Ok(Worker { author, controller, due, is_due, alarms, alarm_of, failures, flight: None })
        };
        Ok(ControllerCore {
            cell: CellState::default(),
            samples: Samples::default(),
            workers: controllers.into_iter().map(worker).collect::<Result<_>>()?,
        })
    }

    /// For a shell that answers [`Engine::wants_usage`].
    pub(crate) fn polling(mut self) -> ControllerCore {
        self.samples.are_polled = true;
        self
    }

    fn notice(&mut self, delta: &Delta) {
        let (cell, object) = (&self.cell, delta.object());
        for worker in &mut self.workers {
            worker.controller.affected_by(delta, cell).into_iter().for_each(|uid| worker.wake(uid));
        }
        let mut wake = |uid: Uid| {
            let Some(object) = cell.object(uid) else { return };
            self.workers.iter_mut().filter(|it| it.controller.handles(object)).for_each(|worker| worker.wake(uid));
        };
        wake(object.uid());
        [&delta.before, &delta.after].into_iter().flatten().filter_map(Object::owner).for_each(|owner| wake(owner.uid));
        if delta.after.is_none() {
            cell.children(object.uid()).all().for_each(&mut wake);
        }
        let annotations = |side: &Option<Object>| side.as_ref().map(|node| node.annotations().clone());
        if object.key().kind == kind::NODE && annotations(&delta.before) != annotations(&delta.after) {
            cell.pods_on(object.uid()).for_each(|pod| wake(pod.uid()));
        }
        if delta.after.is_none() {
            self.workers.iter_mut().for_each(|worker| worker.forget(object.uid()));
        }
    }
}

impl Worker {
    fn wake(&mut self, object: Uid) {
        if self.is_due.insert(object) {
            self.due.push_back(object);
        }
    }

    fn set_alarm(&mut self, object: Uid, time: Option<Timestamp>) {
        if let Some(old) = self.alarm_of.remove(&object) {
            self.alarms.remove(&(old, object));
        }
        self.alarm_of.extend(time.map(|time| (object, time)));
        self.alarms.extend(time.map(|time| (time, object)));
    }

    fn forget(&mut self, object: Uid) {
        self.set_alarm(object, None);
        self.failures.remove(&object);
    }

    fn land(&mut self, cell: &CellState, now: Timestamp) {
        let lands_at = |flight: &Flight| Some(flight.answer.as_ref()?.as_ref().map_or(Revision(0), |it| it.visible_at));
        let landed = self.flight.take_if(|flight| lands_at(flight).is_some_and(|at| at <= cell.revision()));
        let Some(Flight { objects, answer: Some(answer) }) = landed else { return };
        if let Err(error) = &answer {
            tracing::warn!(author = %self.author, %error, "trying again");
        }
        for (index, object) in objects.into_iter().enumerate().filter(|(_, object)| cell.object(*object).is_some()) {
            match answer.as_ref().ok().and_then(|receipt| receipt.verdicts.get(index)) {
                Some(Ok(_)) => {
                    self.failures.remove(&object);
                    self.wake(object);
                }
                Some(Err(refusal)) => {
                    let lost_a_race = apply::lost_a_race(refusal);
                    if !lost_a_race {
                        tracing::warn!(author = %self.author, %refusal, "refused");
                    }
                    self.retry(object, now, lost_a_race);
                }
                None => self.retry(object, now, false),
            }
        }
    }

    fn retry(&mut self, object: Uid, now: Timestamp, lost_a_race: bool) {
        let failures = self.failures.entry(object).or_default();
        let delay = if lost_a_race && *failures == 0 { Duration::ZERO } else { RETRY.delay(*failures) };
        *failures = failures.saturating_add(1);
        self.set_alarm(object, Some(now + delay));
    }

    fn awaits_usage(&self, samples: &Samples, now: Timestamp) -> bool {
        !self.due.is_empty() && self.controller.usage_period().is_some_and(|period| samples.are_stale(period, now))
    }

    fn step(&mut self, cell: &CellState, samples: &Samples, now: Timestamp) -> Option<Transaction> {
        self.land(cell, now);
        if self.flight.is_some() {
            return None;
        }
        while let Some(&(_, object)) = self.alarms.first().filter(|(time, _)| *time <= now) {
            self.set_alarm(object, None);
            self.wake(object);
        }
        if self.awaits_usage(samples, now) {
            return None;
        }
        let (mut objects, mut groups, mut operations, mut bytes) = (Vec::new(), Vec::new(), 0, 0);
        let mut turns = 0..MAX_ROUND_PASSES;
        while operations < MAX_ROUND_OPERATIONS
            && turns.next().is_some()
            && bytes < MAX_ROUND_BYTES
            && let Some(uid) = self.due.pop_front()
        {
            self.is_due.remove(&uid);
            let Some(object) = cell.object(uid).filter(|object| self.controller.handles(object)) else { continue };
            let mut pass = Pass::new(cell, object, now, samples, self.controller.usage_period());
            self.controller.reconcile(&mut pass);
            let (group, wake_at) = pass.finish();
            // A time that has passed would make the controller spin.
            self.set_alarm(uid, wake_at.map(|time| time.max(now + Duration::from_millis(1))));
            let Some(group) = group else { continue };
            operations += group.operations.len();
            bytes += group.operations.iter().map(Operation::bytes).sum::<usize>();
            objects.push(uid);
            groups.push(group);
        }
        self.flight = (!groups.is_empty()).then_some(Flight { objects, answer: None });
        self.flight.as_ref().map(|_| Transaction::new(cell.revision(), groups))
    }
}

impl Engine for ControllerCore {
    fn update(&mut self, updates: Vec<Update>) -> Result<()> {
        if updates.iter().any(Update::is_everything) {
            // After a restore, the revisions that the answers name may never come.
            let receipts =
                self.workers.iter_mut().filter_map(|worker| worker.flight.as_mut()?.answer.as_mut()?.as_mut().ok());
            receipts.for_each(|receipt| receipt.visible_at = Revision(0));
        }
        follow(&mut self.cell, updates)?.iter().for_each(|delta| self.notice(delta));
        Ok(())
    }

    fn answer(&mut self, ticket: u64, answer: Result<Receipt>) {
        if let Some(flight) = self.workers.get_mut(ticket as usize).and_then(|worker| worker.flight.as_mut()) {
            flight.answer = Some(answer);
        }
    }

    fn step(&mut self, now: Timestamp, _: &dyn Fn() -> Duration) -> Option<Vec<Proposal>> {
        let propose = |(worker, ticket): (&mut Worker, u64)| {
            let transaction = Arc::new(worker.step(&self.cell, &self.samples, now)?);
            Some(Proposal { ticket, author: worker.author.clone(), transaction })
        };
        let proposals = Vec::from_iter(self.workers.iter_mut().zip(0..).filter_map(propose));
        let has_more = |it: &Worker| it.flight.is_none() && !it.due.is_empty() && !it.awaits_usage(&self.samples, now);
        (!proposals.is_empty() || self.workers.iter().any(has_more)).then_some(proposals)
    }

    fn wants_usage(&self, now: Timestamp) -> bool {
        self.workers.iter().any(|worker| worker.awaits_usage(&self.samples, now))
    }

    fn set_usage(&mut self, samples: Vec<ContainerUsage>, now: Timestamp) {
        self.samples.replace(samples, now);
        if self.samples.are_polled {
            return;
        }
        // A test can give figures to a pod that had no source of any, and for which nobody has set an alarm.
        for worker in self.workers.iter_mut().filter(|worker| worker.controller.usage_period().is_some()) {
            for object in self.cell.objects() {
                if worker.controller.handles(object) {
                    worker.wake(object.uid());
                }
            }
        }
    }

    fn load(&self) -> Load {
        let queued = self.workers.iter().map(|worker| worker.due.len()).sum();
        Load { queued, is_active: true, revision: self.cell.revision() }
    }

    fn wake_at(&self) -> Option<Timestamp> {
        let idle = self.workers.iter().filter(|worker| worker.flight.is_none());
        idle.filter_map(|worker| worker.alarms.first()).map(|(time, _)| *time).min()
    }
}
