//! A scheduler with one thread that takes one job at a time, like the schedulers of the Omega study.

use std::time::Duration;

use omega_cell::{Group, Revision};
use omega_core::runtime::DryRun;

use super::job_queue::{JobQueue, PolicyRunner, QueuedJob};
use super::run_state::RunState;
use super::{Actor, Conflicts, Queueing};

pub struct SerialScheduler {
    jobs: JobQueue,
    /// The policy, or in a monolith one policy for each scheduler.
    runners: Vec<PolicyRunner>,
    /// A monolith decides on the live cell at the end of its decision time, and not on a copy from the beginning.
    is_monolith: bool,
    view: usize,
    attempt: Option<Attempt>,
    /// The cell's last change at the time when a strict queue's first job did not fit.
    blocked_on: Option<Revision>,
}

struct Attempt {
    queued: QueuedJob,
    start: Duration,
    time: Duration,
    /// The planned groups, with the cell's last change as the plan saw it.
    decision: Option<(Vec<Group>, Revision)>,
}

impl SerialScheduler {
    pub fn monolith(state: &mut RunState, runners: Vec<PolicyRunner>) -> SerialScheduler {
        let jobs = JobQueue::new(state, 0..runners.len());
        SerialScheduler { is_monolith: true, ..SerialScheduler::new(state, jobs, runners) }
    }

    pub fn parallel(state: &mut RunState, scheduler: usize, runner: PolicyRunner) -> SerialScheduler {
        let jobs = JobQueue::new(state, [scheduler]);
        SerialScheduler::new(state, jobs, vec![runner])
    }

    fn new(state: &mut RunState, jobs: JobQueue, runners: Vec<PolicyRunner>) -> SerialScheduler {
        state.views.push(None);
        SerialScheduler {
            jobs,
            runners,
            is_monolith: false,
            view: state.views.len() - 1,
            attempt: None,
            blocked_on: None,
        }
    }

    fn runner(&mut self, queued: &QueuedJob) -> &mut PolicyRunner {
        &mut self.runners[if self.is_monolith { queued.scheduler } else { 0 }]
    }

    fn decide(&mut self, state: &mut RunState, queued: &QueuedJob) -> (Vec<Group>, Revision) {
        let (design, clock, seen) = (state.design, state.clock(), state.cell.counters().last_change);
        state.views[self.view] = Some(state.cell.revision());
        let mut dry_run = DryRun::new(&mut state.cell, clock, design.conflicts == Conflicts::Coarse);
        (self.runner(queued).decide(&mut dry_run, design, queued), seen)
    }

    fn begin(&mut self, state: &mut RunState) -> bool {
        if self.blocked_on == Some(state.cell.counters().last_change) {
            return false;
        }
        let Some(mut queued) = self.jobs.queue.pop_front() else { return false };
        if queued.refresh(state) {
            let time = self.runner(&queued).decision_time.time_for(1, queued.pods.len());
            let decision = (!self.is_monolith).then(|| self.decide(state, &queued));
            self.attempt = Some(Attempt { queued, start: state.now, time, decision });
        }
        true
    }

    fn conclude(&mut self, state: &mut RunState, Attempt { mut queued, start, time, decision }: Attempt) {
        let (groups, seen) = decision.unwrap_or_else(|| self.decide(state, &queued));
        let (author, is_empty) = (queued.author(state.design), groups.is_empty());
        if !is_empty {
            state.metrics.tried(queued.job, start);
            state.metrics.was_busy(&author.name, time);
            state.commit_for(self.view, &author, groups);
        }
        state.views[self.view] = None;
        if !queued.refresh(state) {
            return;
        }
        if state.design.schedulers[queued.scheduler].queueing == Queueing::Strict {
            let remaining = JobQueue::count_failed_attempt(state, queued);
            self.blocked_on = (is_empty && remaining.is_some()).then_some(seen);
            if let Some(queued) = remaining {
                self.jobs.queue.push_front(queued);
            }
        } else {
            self.jobs.retry(state, queued, seen);
        }
    }
}

impl Attempt {
    fn end(&self, state: &RunState) -> Duration {
        let has_nothing = self.decision.as_ref().is_some_and(|(groups, _)| groups.is_empty());
        self.start + self.time + if has_nothing { Duration::ZERO } else { state.design.commit_latency }
    }
}

impl Actor for SerialScheduler {
    fn act(&mut self, state: &mut RunState) -> bool {
        self.jobs.collect(state);
        match self.attempt.take_if(|attempt| attempt.end(state) <= state.now) {
            Some(attempt) => self.conclude(state, attempt),
            None => return self.attempt.is_none() && self.begin(state),
        }
        true
    }

    fn wake_at(&self, state: &RunState) -> Option<Duration> {
        self.attempt.iter().map(|attempt| attempt.end(state)).chain(self.jobs.next_retry()).min()
    }
}
