//! What all schedulers that take one job at a time share: a queue with retries, and a way to run a policy on a job.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashSet;
use omega_cell::{Author, CellState, Draft, Group, Object, Revision, Role, Uid};
use omega_core::Scheduler;
use omega_core::runtime::{DryRun, keeping_state};

use super::metrics::JobId;
use super::run_state::RunState;
use super::{Commits, Design, Queueing, SchedulerConfig};
use crate::objects::{self, EPOCH};
use crate::policies::{Baseline, first_fit};

/// How long decisions take.
#[derive(Clone, Copy, Default)]
pub struct DecisionTime {
    per_job: Duration,
    per_pod: Duration,
}

impl DecisionTime {
    pub fn time_for(self, jobs: usize, pods: usize) -> Duration {
        self.per_job * jobs as u32 + self.per_pod * pods as u32
    }
}

/// An instance of a policy, with its decision time and its random number generator.
pub struct PolicyRunner {
    pub policy: Box<dyn Scheduler>,
    pub decision_time: DecisionTime,
    pub rng: fastrand::Rng,
}

impl PolicyRunner {
    pub fn new(config: &SchedulerConfig, policy: Box<dyn Scheduler>, seed: u64) -> PolicyRunner {
        PolicyRunner {
            // Only a scheduler that works in rounds writes its state to the cell.
            policy: if config.queueing == Queueing::Rounds { policy } else { keeping_state(policy) },
            decision_time: DecisionTime { per_job: config.per_job, per_pod: config.per_pod },
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// Plans one job, and returns its groups. With gang commits they are merged into one.
    pub fn decide(&mut self, dry_run: &mut DryRun, design: &Design, queued: &QueuedJob) -> Vec<Group> {
        let (name, seeds) = (&design.schedulers[queued.scheduler].name, std::iter::repeat_with(|| self.rng.u64(..)));
        let groups = dry_run.decide(name, &mut *self.policy, &queued.pods, seeds);
        if design.commits == Commits::Incremental || groups.len() < 2 {
            return groups;
        }
        let mut whole = groups.into_iter().flat_map(|group| group.operations).fold(Group::new(), Group::then);
        omega_core::runtime::drop_fallbacks(&mut whole);
        vec![whole]
    }
}

/// A job in a queue, with those of its pods that still wait.
#[derive(Clone)]
pub struct QueuedJob {
    pub job: JobId,
    pub scheduler: usize,
    pub pods: Vec<Uid>,
    attempts: u64,
    has_placed: bool,
}

impl QueuedJob {
    pub fn author(&self, design: &Design) -> Author {
        Author::new(Role::Scheduler, &*design.schedulers[self.scheduler].name)
    }

    /// Removes the pods that `groups` place.
    pub fn remove_placed(&mut self, groups: &[Group]) {
        let placed: HashSet<Uid> = objects::placed_by(groups).collect();
        self.pods.retain(|pod| !placed.contains(pod));
        self.has_placed |= !placed.is_empty();
    }

    /// Removes the pods that no longer wait, and returns whether any are left.
    pub fn refresh(&mut self, state: &RunState) -> bool {
        let before = self.pods.len();
        self.pods.retain(|pod| state.cell.object(*pod).is_some_and(Object::is_waiting));
        self.has_placed |= self.pods.len() < before;
        !self.pods.is_empty()
    }
}

/// A first-in, first-out queue of jobs, with the failed jobs that wait for a retry.
pub struct JobQueue {
    mailbox: usize,
    pub queue: VecDeque<QueuedJob>,
    retries: VecDeque<(Duration, QueuedJob)>,
    /// Failed jobs that only a change of the cell can help, each with the last change that it saw and the time when its
    /// retry is due.
    parked: Vec<(Revision, Duration, QueuedJob)>,
}

impl JobQueue {
    /// Creates a queue that gets the new jobs of these schedulers, in turn with their other queues.
    pub fn new(state: &mut RunState, schedulers: impl IntoIterator<Item = usize>) -> JobQueue {
        let mailbox = state.mailboxes.len();
        state.mailboxes.push(Vec::new());
        schedulers.into_iter().for_each(|scheduler| state.routes[scheduler].push_back(mailbox));
        JobQueue { mailbox, queue: VecDeque::new(), retries: VecDeque::new(), parked: Vec::new() }
    }

    /// Queues the jobs that are new or due for a retry, and returns whether there were any.
    pub fn collect(&mut self, state: &mut RunState) -> bool {
        let (before, last_change) = (self.queue.len(), state.cell.counters().last_change);
        if self.parked.first().is_some_and(|(seen, ..)| *seen < last_change) {
            self.retries.extend(self.parked.drain(..).map(|(_, due, queued)| (due, queued)));
            self.retries.make_contiguous().sort_by_key(|(due, _)| *due);
        }
        while let Some((_, queued)) = self.retries.pop_front_if(|(due, _)| *due <= state.now) {
            self.queue.push_back(queued);
        }
        for (job, pods) in std::mem::take(&mut state.mailboxes[self.mailbox]) {
            let scheduler = state.metrics.jobs[job].scheduler;
            self.queue.push_back(QueuedJob { job, scheduler, pods, attempts: 0, has_placed: false });
        }
        self.queue.len() > before
    }

    pub fn next_retry(&self) -> Option<Duration> {
        self.retries.front().map(|(due, _)| *due)
    }

    /// Counts an attempt that left pods unplaced. Returns the job, or `None` if it is now abandoned.
    pub fn count_failed_attempt(state: &mut RunState, mut queued: QueuedJob) -> Option<QueuedJob> {
        queued.attempts += 1;
        let Design { max_attempts, max_attempts_without_a_pod, .. } = *state.design;
        let reason = if queued.attempts == 1 && !queued.has_placed && never_fits(state, &queued) {
            "it would not fit even if no other job ran".into()
        } else if queued.attempts >= max_attempts
            || (!queued.has_placed && queued.attempts >= max_attempts_without_a_pod)
        {
            format!("it was abandoned after {} attempts", queued.attempts)
        } else {
            return Some(queued);
        };
        let first = state.cell.object(queued.pods[0])?.key().clone();
        state.metrics.abandon(queued.job, &first, queued.pods.len(), reason);
        state.write(objects::removal(queued.pods), super::Origin::Alone);
        None
    }

    /// Schedules a retry after a failed attempt. `seen` is the cell's last change as the attempt saw it.
    pub fn retry(&mut self, state: &mut RunState, queued: QueuedJob, seen: Revision) {
        let Some(queued) = JobQueue::count_failed_attempt(state, queued) else { return };
        let (design, due) = (state.design, state.now + state.design.retry_after);
        // If the number of attempts is limited, even hopeless ones must be made, so that they count.
        let is_counted = design.max_attempts.min(design.max_attempts_without_a_pod) < u64::MAX && !state.is_drained();
        if seen == state.cell.counters().last_change && !is_counted {
            self.parked.push((seen, due, queued));
        } else {
            self.retries.push_back((due, queued));
        }
    }
}

/// Whether the job would not fit even in the initial cell. This is known only for generated jobs, and only without
/// manifests, which might add nodes.
fn never_fits(state: &mut RunState, queued: &QueuedJob) -> bool {
    let Some(job) = state.job(state.metrics.jobs[queued.job].origin).filter(|_| !state.has_controllers) else {
        return false;
    };
    let Some(pod) = state.cell.pod(queued.pods[0]) else { return false };
    let mut draft = job.pod.clone();
    // A partition's node selector is in the pod, and not in the job's template.
    draft.body = pod.body().clone();
    !fits_alone(&mut state.initial_cell, &draft, job.pods_needed_at_once())
}

/// Whether `count` copies of `pod` can start in `cell`, which is left without them.
pub fn fits_alone(cell: &mut CellState, pod: &Draft, count: usize) -> bool {
    let Ok(pods) = objects::create(cell, objects::replicas(pod, count)) else { return true };
    let name = cell.object(pods[0]).map(|pod| pod.template().scheduler().to_owned()).unwrap_or_default();
    let groups = DryRun::new(cell, EPOCH, false).decide(&name, &mut Baseline(first_fit), &pods, 0..);
    objects::apply(cell, &objects::operator(), objects::removal(pods), EPOCH);
    objects::placed_by(&groups).next().is_some()
}
