//! A scheduler's pods as jobs, with the service that each has had.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use omega_cell::{Key, Name, Object, Pod, Timestamp, Uid};

use super::Plan;
use crate::{Delta, Use};

/// A job that has had no pod for this long is forgotten.
const FORGET_AFTER: Duration = Duration::from_secs(600);

/// The pods of one owner, or else of one gang, or else a single pod. [`Plan::jobs`] has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Job {
    /// The key of the owner, the gang or the pod.
    pub key: Key,
    /// The highest priority of its pods.
    pub priority: i32,
    /// When its first pod was created.
    pub arrived: Timestamp,
    /// The longest limit on its pods' run time, if all have one.
    pub limit: Option<Duration>,
    /// How long its pods have run, added up. It includes pods that have ended or been evicted since this instance
    /// first asked for its jobs.
    pub attained: Duration,
    /// Its pods that need a node, the oldest first.
    pub waiting: Vec<Pod>,
    /// Its pods that take room.
    pub running: Vec<Pod>,
}

impl Job {
    /// Returns its namespace.
    pub fn tenant(&self) -> &Name {
        &self.key.namespace
    }
}

/// The owner's uid tells a job from an earlier one of the same name.
type JobId = (Key, Option<Uid>);

fn job_of(pod: &Object) -> JobId {
    match pod.owner() {
        Some(owner) => (Key::new(&owner.kind, &pod.key().namespace, &owner.name), Some(owner.uid)),
        None => (pod.gang_key().unwrap_or_else(|| pod.key().clone()), None),
    }
}

struct Past {
    arrived: Timestamp,
    attained: Duration,
    last_seen: Timestamp,
}

/// What each job's earlier pods have had. It records nothing until the scheduler asks for its jobs.
#[derive(Default)]
pub(super) struct ServiceLog {
    past: RefCell<Option<BTreeMap<JobId, Past>>>,
    /// The pods that have stopped since the clock was last read.
    stopped: Vec<Object>,
}

impl ServiceLog {
    pub(super) fn observe(&mut self, Delta { before, after }: &Delta, scheduler: &str) {
        if self.past.get_mut().is_none() {
            return;
        }
        let has_stopped =
            before.as_ref().is_some_and(Object::is_active) && !after.as_ref().is_some_and(Object::is_active);
        let pod = after.as_ref().or(before.as_ref()).filter(|pod| has_stopped && pod.placement().is_some());
        self.stopped.extend(pod.filter(|pod| pod.template().scheduler() == scheduler).cloned());
    }

    pub(super) fn set_time(&mut self, now: Timestamp) {
        let Some(past) = self.past.get_mut() else { return };
        for pod in self.stopped.drain(..) {
            let finished = pod.phase().is_finished().then(|| pod.status_stamp().time());
            let (id, end) = (job_of(&pod), pod.stop().map(|stop| stop.stamp.time()).or(finished).unwrap_or(now));
            // A later pod with the name of one that has finished is other work.
            if id.0 == *pod.key() && pod.stop().is_none() && finished.is_some() {
                past.remove(&id);
                continue;
            }
            let new = Past { arrived: pod.created().time(), attained: Duration::ZERO, last_seen: now };
            let job = past.entry(id).or_insert(new);
            (job.attained, job.last_seen) = (job.attained + ran(&pod, end), now);
        }
    }
}

fn ran(pod: &Object, until: Timestamp) -> Duration {
    pod.placement().map_or(Duration::ZERO, |placement| until.since(placement.stamp.time()))
}

impl Plan<'_> {
    /// Returns what a running pod was last measured to use. It is `None` without a sample, and on real nodes there are
    /// samples only if the scheduler has a [`usage_period`](crate::Scheduler::usage_period).
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use omega_client::testing::TestCell;
    /// use omega_client::{Node, Plan, Scheduler, Use};
    ///
    /// struct Quietest;
    ///
    /// impl Scheduler for Quietest {
    ///     fn schedule(&mut self, plan: &mut Plan) {
    ///         for pod in plan.ready() {
    ///             let used = |node: Uid| plan.cell().pods_on(node).filter_map(|it| plan.usage(it));
    ///             let load = |node: &Uid| used(*node).map(|it| it.cpu_millis).sum::<u64>();
    ///             let Some(node) = plan.feasible(&pod).map(Node::id).min_by_key(load) else { continue };
    ///             plan.place(&pod, node).expect("a feasible node");
    ///         }
    ///     }
    ///
    ///     fn usage_period(&self) -> Option<Duration> {
    ///         Some(Duration::from_secs(30))
    ///     }
    /// }
    ///
    /// # use omega_client::Uid;
    /// let mut cell = TestCell::new();
    /// cell.add_scheduler("quietest", Quietest);
    /// cell.add_node("n1").add_node("n2").add_pod("busy node=n1").set_usage("busy", "main", Use::new(900, 0));
    /// assert_eq!(cell.add_pod("a").settle().node_of("a"), Some("n2"));
    /// ```
    pub fn usage(&self, pod: &Object) -> Option<Use> {
        self.queue.samples.get(self.cell(), pod, None, self.now())
    }

    /// Returns this scheduler's waiting and running jobs, the oldest first. It looks at every pod that runs in the cell.
    ///
    /// Sort them to get an order of your own. That order passes over the [turns](Plan::ready) between tenants, unless
    /// you take each job's pods from [`Plan::offer`].
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1").add_gang("lab/g", 1).add_pod("lab/a gang=g scheduler=mine node=n1");
    /// let jobs = cell.advance(Duration::from_secs(60)).add_pod("lab/b gang=g").round("mine", |plan| plan.jobs());
    /// let [job] = &jobs[..] else { panic!("the gang is one job") };
    /// assert_eq!((job.tenant().as_str(), job.attained.as_secs(), job.running.len(), job.waiting.len()), ("lab", 60, 1, 1));
    /// ```
    pub fn jobs(&self) -> Vec<Job> {
        let (cell, now) = (self.cell(), self.now());
        let placed = cell.nodes().iter().flat_map(|node| cell.pods_on(node.id()));
        let running = placed.filter(|pod| pod.is_active() && self.scheduler() == pod.template().scheduler());
        let mut jobs = BTreeMap::<JobId, Job>::new();
        for pod in running.filter_map(|pod| cell.pod(pod.uid())).chain(self.waiting()) {
            let (priority, arrived, limit) = (pod.priority().value, pod.created().time(), pod.template().limit());
            let job = jobs.entry(job_of(&pod)).or_insert_with_key(|(key, _)| {
                let (attained, waiting, running) = Default::default();
                Job { key: key.clone(), priority, arrived, limit, attained, waiting, running }
            });
            (job.priority, job.arrived) = (job.priority.max(priority), job.arrived.min(arrived));
            job.limit = job.limit.zip(limit).map(|(one, other)| one.max(other));
            job.attained += ran(&pod, now);
            if pod.is_waiting() { &mut job.waiting } else { &mut job.running }.push(pod);
        }
        self.queue.service.past.borrow_mut().get_or_insert_default().retain(|id, past| {
            if let Some(job) = jobs.get_mut(id) {
                (job.attained, job.arrived) = (job.attained + past.attained, job.arrived.min(past.arrived));
                past.last_seen = now;
            }
            now.since(past.last_seen) < FORGET_AFTER
        });
        let mut jobs = Vec::from_iter(jobs.into_values());
        jobs.sort_by_key(|job| job.arrived);
        jobs
    }
}
