//! The controller runtime without its I/O: one mirror, and which of its changes concern which controller.

use std::sync::Arc;
use std::time::Duration;

use omega_cell::{CellState, Object, Timestamp, Uid, kind};

use super::conditions;
use super::worker::Worker;
use crate::engine::{ClockWatch, Engine, Proposal};
use crate::feed::Update;
use crate::metrics::Load;
use crate::mirror::follow;
use crate::samples::Samples;
use crate::usage::ContainerUsage;
use crate::{Controller, Delta, Receipt, Result};

/// The kinds that bound what may be created in their namespace.
const LIMITS: [&str; 2] = [kind::RESOURCE_QUOTA, kind::LIMIT_RANGE];

pub(crate) struct ControllerCore {
    cell: CellState,
    samples: Samples,
    workers: Vec<Worker>,
    clock: ClockWatch,
}

impl ControllerCore {
    pub(crate) fn new(controllers: Vec<Box<dyn Controller>>) -> Result<ControllerCore> {
        Ok(ControllerCore {
            cell: CellState::default(),
            samples: Samples::default(),
            workers: controllers.into_iter().map(Worker::new).collect::<Result<_>>()?,
            clock: ClockWatch::default(),
        })
    }

    /// Marks the usage samples as polled, for a caller that answers [`Engine::wants_usage`].
    pub(crate) fn polling(mut self) -> ControllerCore {
        self.samples.are_polled = true;
        self
    }

    /// Makes a panic in a controller cost only that call. Without this, it reaches the caller.
    pub(crate) fn surviving_panics(mut self) -> ControllerCore {
        self.workers.iter_mut().for_each(|worker| worker.controller.survives_panics = true);
        self
    }

    /// Queues the objects that `delta` concerns, for each controller that handles them.
    fn observe(&mut self, delta: &Delta) {
        let (cell, object) = (&self.cell, delta.object());
        // A controller that has reported on an object must withdraw the report, even if it no longer handles it.
        let reporters = conditions::reporters(object);
        for worker in &mut self.workers {
            worker.controller.affected_by(delta, cell).into_iter().for_each(|uid| worker.queue.push(uid));
            if reporters.iter().any(|reporter| worker.author.name == reporter.as_str()) {
                worker.queue.push(object.uid());
            }
        }
        let mut wake = |uid: Uid| {
            let Some(object) = cell.object(uid) else { return };
            for worker in &mut self.workers {
                if worker.controller.handles(object) {
                    worker.queue.push(uid);
                }
            }
        };
        wake(object.uid());
        [&delta.before, &delta.after].into_iter().flatten().flat_map(Object::owners).for_each(|owner| wake(owner.uid));
        if delta.after.is_none() {
            cell.children(object.uid()).all().chain(cell.dependents(object.uid())).for_each(&mut wake);
        }
        let annotations = |side: &Option<Object>| side.as_ref().map(|node| node.annotations().clone());
        if object.key().kind == kind::NODE && annotations(&delta.before) != annotations(&delta.after) {
            cell.pods_on(object.uid()).for_each(|pod| wake(pod.uid()));
        }
        if delta.after.is_none() {
            self.workers.iter_mut().for_each(|worker| worker.forget(object.uid()));
        }
        self.observe_quota_room(delta);
    }

    /// Wakes the objects that a quota or a limit has refused, if this change could let them proceed.
    fn observe_quota_room(&mut self, delta: &Delta) {
        let (key, before, after) = (delta.object().key(), delta.before.as_ref(), delta.after.as_ref());
        let is_edited = before.map(Object::spec_stamp) != after.map(Object::spec_stamp);
        let is_new_limit = is_edited && LIMITS.contains(&key.kind.as_str());
        let counts_no_more = after.is_none_or(|after| after.phase().is_finished() || after.stop().is_some());
        if is_new_limit || counts_no_more {
            self.workers.iter_mut().for_each(|worker| worker.note_limits_relaxed(&key.namespace, is_new_limit));
        }
    }
}

impl Engine for ControllerCore {
    fn update(&mut self, updates: Vec<Update>) -> Result<()> {
        if updates.iter().any(Update::is_everything) {
            self.workers.iter_mut().for_each(Worker::forget_revisions);
        }
        follow(&mut self.cell, updates)?.iter().for_each(|delta| self.observe(delta));
        Ok(())
    }

    fn answer(&mut self, ticket: u64, answer: Result<Receipt>) {
        if let Some(worker) = self.workers.get_mut(ticket as usize) {
            worker.answer(answer);
        }
    }

    fn step(&mut self, now: Timestamp, stopwatch: &dyn Fn() -> Duration) -> Option<Vec<Proposal>> {
        if self.clock.has_gone_back(now) {
            self.workers.iter_mut().for_each(|worker| worker.start_over(&self.cell));
        }
        let propose = |(worker, ticket): (&mut Worker, u64)| {
            let transaction = Arc::new(worker.step(&mut self.cell, &self.samples, now, stopwatch)?);
            Some(Proposal { ticket, author: worker.author.clone(), transaction })
        };
        let proposals = Vec::from_iter(self.workers.iter_mut().zip(0..).filter_map(propose));
        let has_more = self.workers.iter().any(|worker| worker.has_work(&self.samples, now));
        (!proposals.is_empty() || has_more).then_some(proposals)
    }

    fn wants_usage(&self, now: Timestamp) -> bool {
        self.workers.iter().any(|worker| worker.awaits_usage(&self.samples, now))
    }

    fn set_usage(&mut self, samples: Vec<ContainerUsage>, now: Timestamp) {
        self.samples.replace(samples, now);
        if self.samples.are_polled {
            return;
        }
        // A test can give figures to a pod that had no source of any, and for which no wake-up time is set.
        for worker in self.workers.iter_mut().filter(|worker| worker.reads_usage()) {
            worker.queue_all(&self.cell);
        }
    }

    fn load(&self) -> Load {
        Load {
            queued: self.workers.iter().map(Worker::queued).sum(),
            stalled: self.workers.iter().map(Worker::stalled).sum(),
            is_active: true,
            revision: self.cell.revision(),
        }
    }

    fn wake_at(&self) -> Option<Timestamp> {
        self.workers.iter().filter_map(Worker::wake_at).min()
    }
}
