//! Decides when the jobs of `batch` start: it orders the queue, keeps room for those at the head, and backfills.
//!
//! A job is a pod, or a gang that has yet to reach its minimum. Like pods wait in one queue of the runtime, of which a
//! round looks only at the first.
//!
//! Invariant: a round looks at the queues that a change may have helped, and at a bounded number of the others, taken
//! over several rounds.

mod backfill;
mod heads;
mod profile;
mod rank;
mod reservation;
mod run_times;
mod search;
mod turns;

use std::time::Duration;

use omega_core::collections::HashSet;
use omega_core::policy::{Shares, is_endless};
use omega_core::{CellState, Object, Plan, Pod, PodQueue, Resources, Timestamp, Uid};

use self::backfill::Backfill;
use self::heads::{Heads, PUBLISH_INTERVAL, foreign_reservations};
use self::rank::{Backlog, Patience, Rank};
use self::run_times::{Declared, Prediction, RunTimes};
use self::turns::{Job, Turns};
use super::fair_shares;

/// How many of the queues that could not start are looked at in every round: those that came first the last time.
const SHORTLIST: usize = 256;
/// A round starts at most this many pods, or one job of each queue that it looks at, so that decisions reach the store
/// soon.
const PODS_IN_A_ROUND: usize = 1024;
/// At least this many ready pods are a burst. Taking a burst by size would leave the large pods only crumbs.
const BURST: usize = 64;
/// A gang's size is judged from about this many of its members.
const MEMBERS_MEASURED: usize = 8;
/// The sum of the nodes' resources only ranks jobs, so it may be this old.
const CAPACITY_LASTS: Duration = Duration::from_secs(10);

/// Starts a job now if it can, and returns whether it did.
pub trait Start: FnMut(&mut Plan, &[Pod]) -> bool {}

impl<T: FnMut(&mut Plan, &[Pod]) -> bool> Start for T {}

/// What planning remembers between rounds.
#[derive(Clone, Debug, Default)]
pub struct Planner {
    run_times: RunTimes,
    patience: Patience,
    heads: Heads,
    /// A pod of each queue on the shortlist.
    shortlist: Vec<Uid>,
    /// How many queues may be looked at besides the ready ones. Each round adds to it, and a survey of all uses it up.
    credit: usize,
    /// Whether the last survey found room for all the ready pods together.
    has_room_for_all: bool,
    /// Whether those were many. They then go by age, behind the jobs that cannot start.
    is_burst: bool,
    /// The sum of the nodes' resources, with the number of nodes and the time at which it was taken.
    capacity: (Shares, usize, Timestamp),
}

/// How large and how long the next job of a queue is.
struct Measured<'a> {
    queue: PodQueue<'a>,
    pod: Uid,
    id: Uid,
    priority: i32,
    /// The fraction of the cell that one pod takes, and that the job takes.
    pod_size: f64,
    size: f64,
    run_s: Option<f64>,
    waited_s: f64,
}

impl Planner {
    pub fn decide(&mut self, plan: &mut Plan, mut start: impl Start) {
        self.learn(plan);
        self.credit += SHORTLIST;
        let surveys = self.credit >= plan.queue_count();
        if surveys {
            self.credit = 0;
        }
        self.heads.begin_round(plan.now(), surveys);
        let are_all_ready = plan.ready_queue_count() == plan.queue_count();
        if surveys {
            let is_burst = || plan.ready_queues().map(|queue| queue.count()).sum::<usize>() >= BURST;
            self.has_room_for_all =
                (are_all_ready || is_burst()) && (plan.queue_count() <= 1 || has_room_for_all(plan));
            self.is_burst = self.has_room_for_all && is_burst();
        }
        if are_all_ready && self.has_room_for_all && foreign_reservations(plan, &self.run_times).is_empty() {
            self.start_by_age(plan, start);
        } else {
            self.start_by_rank(plan, surveys, &mut start);
        }
    }

    fn learn(&mut self, plan: &Plan) {
        let mut last = None;
        for (pod, ran) in plan.ended().filter(|(pod, _)| !is_endless(pod)) {
            // Pods that started and ended together, as a gang does, are one run.
            let run = Some((&pod.key().namespace, pod.requests(), pod.placement().map(|it| it.stamp.time()), ran));
            if std::mem::replace(&mut last, run) != run {
                self.run_times.learn(&pod.key().namespace, Declared::of(pod), ran.as_secs_f64());
            }
        }
    }

    /// Returns the possible run times of a pod, or `None` if it never ends.
    fn predict(&self, pod: &Object) -> Option<Prediction<'_>> {
        (!is_endless(pod)).then(|| self.run_times.predict(&pod.key().namespace, Declared::of(pod)))
    }

    /// Decides a round in which no job competes with another. Going by size would only make the packing worse.
    fn start_by_age(&mut self, plan: &mut Plan, mut start: impl Start) {
        let mut shares = fair_shares();
        self.shortlist.clear();
        while let Some(pods) = plan.next_ready(&mut shares) {
            if !start(plan, &pods) {
                pods.iter().for_each(|pod| plan.set_aside(pod));
                plan.wake_at(plan.now() + PUBLISH_INTERVAL);
                self.shortlist.extend((self.shortlist.len() < SHORTLIST).then_some(pods[0].uid()));
                self.has_room_for_all = false;
            }
        }
    }

    fn start_by_rank(&mut self, plan: &mut Plan, surveys: bool, start: &mut impl Start) {
        let measured = self.measure_queues(plan, surveys);
        let mut pods_left = PODS_IN_A_ROUND.max(measured.len());
        // A gang with several sorts of members is in several queues, and is tried if any of them is not blocked.
        let unblocked = HashSet::from_iter(measured.iter().filter(|it| !it.queue.is_blocked()).map(|it| it.id));
        let mut turns = Turns::new(plan.cell(), measured.into_iter().map(|it| self.rank(it)));
        let (mut backfill, mut shortlist, mut seen) = (Backfill::new(plan, self), Vec::new(), HashSet::default());
        while let Some(job) = turns.next(plan.cell()) {
            let is_new = seen.insert(job.id);
            let is_waiting = plan.cell().object(job.pod).is_some_and(Object::is_waiting);
            let mut has_started = !is_waiting;
            if is_waiting && pods_left > 0 && (!job.queue.is_blocked() || unblocked.contains(&job.id)) {
                let pods = plan.offer(job.pod);
                // It is another's turn, or the gang has been tried already.
                if pods.is_empty() {
                    continue;
                }
                has_started = backfill.try_start(plan, &pods, start);
                pods_left = pods_left.saturating_sub(if has_started { pods.len() } else { 0 });
            }
            if has_started {
                let mut later = job.queue.after(job.pod);
                let next = later.find(|pod| plan.cell().object(*pod).is_some_and(Object::is_waiting));
                let planner = backfill.planner();
                if let Some(measured) = next.and_then(|pod| planner.measure(plan, job.queue, pod)) {
                    turns.follow_with(planner.rank(measured));
                }
                continue;
            }
            shortlist.extend((shortlist.len() < SHORTLIST).then_some(job.pod));
            if is_new {
                backfill.keep_room_for(job);
            }
        }
        // The ready jobs that were left out cause another round, which knows better who waits.
        if pods_left > 0 {
            backfill.finish(plan);
        } else {
            plan.wake_at(plan.now());
        }
        self.shortlist = shortlist;
    }

    /// Measures the first job of each queue that this round looks at. A survey also brings the patience up to date.
    fn measure_queues<'a>(&mut self, plan: &Plan<'a>, surveys: bool) -> Vec<Measured<'a>> {
        let (cell, now) = (plan.cell(), plan.now());
        let (_, nodes, time) = self.capacity;
        if nodes != cell.nodes().len() || !(time..time + CAPACITY_LASTS).contains(&now) {
            self.capacity = (Shares::default(), cell.nodes().len(), now);
        }
        let mut queues = Vec::from_iter(plan.ready_queues());
        if surveys {
            queues.extend(plan.idle_queues());
        } else {
            // A pod that gets a hold moves to another queue, and the next pod of its old one is not on the shortlist.
            let listed = self.shortlist.iter().copied().chain(cell.holders().map(Object::uid));
            queues.extend(listed.filter_map(|pod| plan.queue_of(pod)).filter(|queue| !queue.is_ready()));
            queues.sort_unstable_by_key(PodQueue::first);
            queues.dedup_by_key(|queue| queue.first());
        }
        let measured = Vec::from_iter(queues.into_iter().filter_map(|queue| self.measure(plan, queue, queue.first())));
        if surveys {
            let work = measured.iter().map(|it| it.queue.count() as f64 * it.pod_size * it.run_s.unwrap_or_default());
            let longest_wait_s = measured.iter().map(|it| it.waited_s).fold(0.0, f64::max);
            let backlog = Backlog { length_s: work.sum(), longest_wait_s };
            self.patience.update(now.since(Timestamp(0)).as_secs_f64(), self.run_times.long_run_s(), backlog);
        }
        measured
    }

    fn measure<'a>(&self, plan: &Plan, queue: PodQueue<'a>, uid: Uid) -> Option<Measured<'a>> {
        let cell = plan.cell();
        let size_of = |pod: &Object| self.capacity.0.fraction(cell, pod.requests());
        let (pod, class) = cell.pod_parts(uid)?;
        let (pod_size, mut size, mut oldest) = (size_of(pod), size_of(pod), pod);
        if let Some(gang) = cell.gang(class).filter(|gang| gang.lacking() > 0) {
            let members = gang.waiting().step_by(gang.waiting().len().div_ceil(MEMBERS_MEASURED).max(1));
            let members = Vec::from_iter(members.filter_map(|member| cell.object(member)));
            let mean = members.iter().map(|member| size_of(member)).sum::<f64>() / members.len().max(1) as f64;
            size = mean * gang.lacking().min(gang.waiting().len()) as f64;
            oldest = members.first().unwrap_or(&pod);
        }
        let (priority, run_s) = (pod.priority().value, self.predict(pod).map(|prediction| prediction.mean()));
        // A strict queue's jobs are offered only by age, which is how jobs without a run time rank.
        let is_strict = || cell.pod(uid).is_some_and(|pod| self.capacity.0.standing(cell, &pod).is_strict);
        let (run_s, waited_s) = (run_s.filter(|_| !(cell.has_queues() && is_strict())), waited_s(plan, oldest));
        Some(Measured { queue, pod: uid, id: oldest.uid(), priority, pod_size, size, run_s, waited_s })
    }

    fn rank<'a>(&self, measured: Measured<'a>) -> Job<'a> {
        let Measured { queue, pod, id, priority, size, run_s, waited_s, .. } = measured;
        let run_s = run_s.filter(|_| !self.is_burst || queue.is_blocked());
        let rank = Rank::of(size, run_s, waited_s, self.patience.seconds());
        Job { queue, pod, id, priority, rank, is_pinned: self.heads.pinned() == Some(id) }
    }
}

fn waited_s(plan: &Plan, pod: &Object) -> f64 {
    plan.now().since(plan.cell().not_in_future(pod.created().time(), plan.now())).as_secs_f64()
}

/// Whether the free room of all nodes together covers the requests of all the ready pods.
fn has_room_for_all(plan: &Plan) -> bool {
    let (cell, mut lacking): (&CellState, _) = (plan.cell(), Resources::default());
    for queue in plan.ready_queues() {
        for (resource, amount) in cell.object(queue.first()).into_iter().flat_map(|pod| pod.requests().iter()) {
            lacking.set(resource, lacking.get(resource).saturating_add(amount.saturating_mul(queue.count() as u64)));
        }
    }
    cell.nodes().iter().any(|node| {
        lacking.subtract(node.free());
        lacking.iter().all(|(_, amount)| amount == 0)
    })
}
