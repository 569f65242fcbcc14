//! Runs the runtime of a live cell, which follows the store in a mirror and plans while earlier rounds commit.

use std::collections::VecDeque;
use std::time::Duration;

use omega_core::runtime::{Proposal, Runtime, shared_seat};

use super::job_queue::{DecisionTime, PolicyRunner};
use super::metrics::Origin;
use super::run_state::RunState;
use super::{Actor, Conflicts};
use crate::{Result, objects};

/// When nothing else can happen any more, a scheduler that only asks to be woken gets this long to place something.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// The garbage collector does not run: it has nothing to collect, and would take the pods of generated jobs for
/// orphans.
const COLLECTOR: &str = "garbage-collector";
const LENDING: &str = "lending";

pub struct Rounds {
    runtime: Runtime,
    /// How long a round takes. Controllers take no time.
    decision_time: DecisionTime,
    inbox: usize,
    view: usize,
    busy_until: Duration,
    has_changes: bool,
    /// The transactions in flight, each with the time at which it reaches the store.
    in_flight: VecDeque<(Duration, Proposal)>,
}

impl Rounds {
    fn new(state: &mut RunState, mut runtime: Runtime, decision_time: DecisionTime) -> Rounds {
        runtime.load(&state.cell);
        let (inbox, view) = (state.inboxes.len(), state.views.len());
        state.inboxes.push(Vec::new());
        state.views.push(None);
        Rounds {
            runtime,
            decision_time,
            inbox,
            view,
            busy_until: Duration::ZERO,
            has_changes: true,
            in_flight: VecDeque::new(),
        }
    }

    /// Creates one instance of a scheduler. Several instances divide the jobs, as with `--share`.
    pub fn scheduler(state: &mut RunState, index: usize, instance: usize, mut runner: PolicyRunner) -> Rounds {
        let config = &state.design.schedulers[index];
        let lease = (config.instances > 1).then(|| shared_seat(&config.name, instance));
        if let Some(lease) = &lease {
            state.write(vec![omega_cell::Group::new().create(lease.clone())], Origin::Alone);
        }
        let is_coarse = state.design.conflicts == Conflicts::Coarse;
        Rounds::new(
            state,
            Runtime::scheduler(&config.name, runner.policy, is_coarse, lease.as_ref(), runner.rng.u64(..)),
            runner.decision_time,
        )
    }

    /// Creates the controllers. `may_lend` must be false if the simulation's own agents lend resources.
    pub fn controllers(state: &mut RunState, may_lend: bool) -> Result<Rounds> {
        let is_wanted = |name: &str| name != COLLECTOR && (may_lend || name != LENDING);
        let controllers = omega_controllers::all().into_iter().filter(|controller| is_wanted(controller.name()));
        Ok(Rounds::new(state, Runtime::controllers(controllers.collect())?, DecisionTime::default()))
    }

    fn alarm(&self, state: &RunState) -> Option<Duration> {
        let alarm = self.runtime.wake_at().map(|clock| state.time_of(clock));
        alarm.filter(|alarm| !state.is_drained() || *alarm <= state.changed_at + IDLE_TIMEOUT)
    }

    fn send(&mut self, state: &mut RunState, proposals: Vec<Proposal>) {
        let pods = Vec::from_iter(proposals.iter().flat_map(|it| objects::placed_by(&it.transaction.groups)));
        let mut jobs = Vec::from_iter(pods.iter().filter_map(|pod| state.metrics.job_of(*pod)));
        jobs.sort_unstable();
        jobs.dedup();
        jobs.iter().for_each(|job| state.metrics.tried(*job, state.now));
        let time = self.decision_time.time_for(jobs.len(), pods.len());
        if !jobs.is_empty() {
            state.metrics.was_busy(&proposals[0].author.name, state.clip(time));
        }
        self.busy_until = state.now + time;
        self.in_flight.extend(proposals.into_iter().map(|it| (self.busy_until + state.design.commit_latency, it)));
    }
}

impl Actor for Rounds {
    fn act(&mut self, state: &mut RunState) -> bool {
        let now = state.now;
        let is_due =
            self.has_changes || !state.inboxes[self.inbox].is_empty() || self.alarm(state).is_some_and(|it| it <= now);
        if let Some((_, proposal)) = self.in_flight.pop_front_if(|(arrival, _)| *arrival <= now) {
            let record = state.commit_for(self.view, &proposal.author, proposal.transaction.groups.clone());
            self.runtime.answer(&proposal, &state.cell, &record);
            self.has_changes = true;
        } else if is_due && self.busy_until <= now {
            self.runtime.follow(state.cell.revision(), std::mem::take(&mut state.inboxes[self.inbox]));
            let proposals = self.runtime.step(state.clock());
            self.has_changes = proposals.is_some();
            if let Some(proposals) = proposals {
                self.send(state, proposals);
            }
        } else {
            return false;
        }
        state.views[self.view] = self.in_flight.front().map(|(_, proposal)| proposal.transaction.planned_on);
        true
    }

    fn wake_at(&self, state: &RunState) -> Option<Duration> {
        let turn = if self.busy_until > state.now { Some(self.busy_until) } else { self.alarm(state) };
        turn.into_iter().chain(self.in_flight.front().map(|(arrival, _)| *arrival)).min()
    }
}
