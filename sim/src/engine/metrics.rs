//! Computes a run's figures from the journal's records, so that a real cell's history is measured in the same way.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use omega_cell::{
    CellState, Change, Effect, Key, Name, Object, Operation, Outcome, Record, Role, StopReason, Uid, kind,
};
use omega_inspect::why::Explainer;

use super::gauge::{Gauge, Timeline, amounts};
use super::lifetimes::Lifetimes;
use crate::report::{Ending, Totals};
use crate::simulator::Details;
use crate::{Figures, JobOutcome, Placement, Run, Sample, TenantFigures, Unplaced};

const MAX_PLACEMENTS_KEPT: usize = 1_000_000;
/// The limit on explanations of unplaced jobs, each of which costs a pass over the nodes.
const MAX_UNPLACED_EXPLAINED: usize = 10;

/// An index among the jobs of a run.
pub type JobId = usize;

/// Where the pods that one transaction creates come from, which decides how they are grouped into jobs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The pods are one job, from the input with this index.
    Input(usize),
    /// The pods replace lost pods of the input with this index. They count as pods, and not as a job.
    Restart(usize),
    /// The pods with the same owner are one job.
    Controller,
    /// A controller made the pods to replace evicted ones. They count as pods, and not as a job.
    Replacement,
    /// Each pod is a job by itself.
    Alone,
    /// The pods were running before the start, and do not count as a job.
    Preexisting,
}

impl Origin {
    pub fn input(self) -> Option<usize> {
        match self {
            Origin::Input(index) | Origin::Restart(index) => Some(index),
            _ => None,
        }
    }

    pub fn is_job(self) -> bool {
        !matches!(self, Origin::Restart(_) | Origin::Replacement | Origin::Preexisting)
    }
}

/// Something that a transaction did to pods, and that the engine must react to.
pub enum PodEvent {
    Arrived(JobId, Vec<Uid>),
    Placed(JobId, Vec<Uid>),
    Evicted(Uid),
}

pub struct JobRecord {
    pub origin: Origin,
    pub scheduler: usize,
    /// The job's index in [`Lifetimes`], or `None` if its pods replace those of earlier jobs.
    lifetime: Option<usize>,
    tenant: usize,
    arrival: Duration,
    is_tried: bool,
    unplaced: usize,
    /// Whether one of the job's pods was removed before it was placed.
    is_withdrawn: bool,
}

struct PodRecord {
    job: u32,
    is_running: bool,
    requests: [f64; 3],
}

#[derive(Default)]
struct Account {
    name: Name,
    totals: Totals,
    usage: Gauge<3>,
    /// For each namespace, an index into `RunMetrics::tenants`.
    tenants: BTreeMap<Name, usize>,
}

#[derive(Default)]
pub struct RunMetrics {
    /// The run's schedulers in order, and then any other scheduler that a pod names.
    accounts: Vec<Account>,
    schedulers: usize,
    pub jobs: Vec<JobRecord>,
    pub lifetimes: Lifetimes,
    pods: HashMap<Uid, PodRecord>,
    /// For each pair of scheduler and namespace, how many pods wait and how many run.
    tenants: Vec<Gauge<2>>,
    nodes: HashMap<Uid, [f64; 3]>,
    capacity: Gauge<3>,
    timeline: Timeline,
    placements: Option<Vec<Placement>>,
    keeps_jobs: bool,
    unplaced: Vec<Unplaced>,
    /// How many running pods have ended and freed their resources.
    pub releases: u64,
}

impl RunMetrics {
    /// Starts to measure `cell`. The pods that it has already placed use resources, but do not count as jobs.
    pub fn new<'a>(schedulers: impl Iterator<Item = &'a str>, cell: &CellState) -> RunMetrics {
        let accounts = Vec::from_iter(schedulers.map(|name| Account { name: name.into(), ..Account::default() }));
        let mut metrics = RunMetrics { schedulers: accounts.len(), accounts, ..RunMetrics::default() };
        cell.nodes().iter().for_each(|node| metrics.measure_node(cell, node.id(), Duration::ZERO));
        for pod in cell.list(kind::POD).into_iter().filter(|pod| pod.is_active()) {
            let origin = if pod.is_waiting() { Origin::Alone } else { Origin::Preexisting };
            let job = metrics.open_job(pod, origin, Duration::ZERO);
            metrics.add_pod(pod, job, Duration::ZERO);
            if !pod.is_waiting() {
                metrics.start_pod(pod.uid(), Duration::ZERO);
            }
        }
        metrics
    }

    pub fn keep(&mut self, details: Details) {
        (self.placements, self.keeps_jobs) = (details.placements.then(Vec::new), details.jobs);
    }

    pub fn job_of(&self, pod: Uid) -> Option<JobId> {
        self.pods.get(&pod).map(|pod| pod.job as usize)
    }

    pub fn pods(&self) -> usize {
        self.pods.len()
    }

    /// Returns the largest share of any of the cell's resources that this scheduler's pods take.
    pub fn dominant_share(&self, scheduler: usize) -> f64 {
        let shares =
            self.accounts[scheduler].usage.levels.iter().zip(self.capacity.levels).map(|(used, all)| used / all);
        shares.fold(0.0, f64::max)
    }

    /// Records that an attempt on the job began at `start`. Only the first attempt counts.
    pub fn tried(&mut self, job: JobId, start: Duration) {
        let job = &mut self.jobs[job];
        if !std::mem::replace(&mut job.is_tried, true) && job.origin.is_job() {
            self.accounts[job.scheduler].totals.waits.push(start.saturating_sub(job.arrival).as_secs_f64());
        }
    }

    pub fn was_busy(&mut self, scheduler: &str, time: Duration) {
        let account = self.account(scheduler);
        self.accounts[account].totals.busy_seconds += time.as_secs_f64();
    }

    pub fn abandon(&mut self, job: JobId, pod: &Key, pods: usize, reason: String) {
        let account = &mut self.accounts[self.jobs[job].scheduler];
        account.totals.abandoned += f64::from(self.jobs[job].origin.is_job());
        if self.unplaced.len() < MAX_UNPLACED_EXPLAINED {
            self.unplaced.push(Unplaced { pod: pod.clone(), pods, scheduler: account.name.to_string(), reason });
        }
    }

    /// Counts a transaction, and returns what it did to pods. `cell` must be as the transaction left it.
    pub fn observe(&mut self, record: &Record, cell: &CellState, origin: Origin, now: Duration) -> Vec<PodEvent> {
        self.sample(now);
        if record.stamp.author().role == Role::Scheduler {
            self.count_conflicts(record);
        }
        let (mut events, mut last_owner) = (Vec::new(), None);
        for Effect { key, change, undo, .. } in record.effects() {
            match change {
                _ if key.kind == kind::NODE => self.measure_node(cell, change.uid(), now),
                _ if key.kind != kind::POD => {}
                Change::Create(pod) => {
                    let owner = pod.owner().map(|owner| owner.uid);
                    let is_alike = match origin {
                        Origin::Controller => owner.is_some() && std::mem::replace(&mut last_owner, owner) == owner,
                        _ => origin.input().is_some(),
                    };
                    self.count_arrival(pod, origin, is_alike, &mut events, now);
                }
                Change::Placement(pod, Some(placement)) => {
                    let Some(job) = self.start_pod(*pod, now) else { continue };
                    if let Some(kept) = self.placements.as_mut().filter(|kept| kept.len() < MAX_PLACEMENTS_KEPT) {
                        kept.push(Placement {
                            seconds: now.as_secs_f64(),
                            pod: key.clone(),
                            node: placement.node_name.clone(),
                        });
                    }
                    match events.last_mut() {
                        Some(PodEvent::Placed(last, pods)) if *last == job => pods.push(*pod),
                        _ => events.push(PodEvent::Placed(job, vec![*pod])),
                    }
                }
                Change::Marks(pod, marks) if let Some(stop) = &marks.stop => {
                    let is_new = matches!(undo, Change::Marks(_, before) if before.stop.is_none());
                    if let Some(job) = self.job_of(*pod).filter(|_| is_new && stop.beneficiary.is_some()) {
                        let author = self.account(&record.stamp.author().name);
                        self.accounts[author].totals.preemptions += 1.0;
                        self.accounts[self.jobs[job].scheduler].totals.preempted += 1.0;
                    }
                    if is_new && stop.reason != StopReason::Deleted {
                        self.lifetimes.evict(*pod, now);
                        events.push(PodEvent::Evicted(*pod));
                    }
                    self.end_pod(*pod, now);
                }
                Change::Remove(pod) => self.end_pod(*pod, now),
                Change::Status(pod, _) if !cell.object(*pod).is_some_and(Object::is_active) => {
                    self.lifetimes.finish(*pod, now);
                    self.end_pod(*pod, now);
                }
                _ => {}
            }
        }
        events
    }

    /// Counts a new pod. If it `is_alike`, it joins the last job that has arrived in `events`.
    fn count_arrival(
        &mut self,
        pod: &Object,
        origin: Origin,
        is_alike: bool,
        events: &mut Vec<PodEvent>,
        now: Duration,
    ) {
        let is_replacement = self.lifetimes.add_as_replacement(pod, origin);
        let origin = if is_replacement && origin == Origin::Controller { Origin::Replacement } else { origin };
        let earlier = events.iter_mut().rev().find_map(|it| match it {
            PodEvent::Arrived(job, pods) => Some((*job, pods)),
            _ => None,
        });
        match earlier.filter(|(job, _)| is_alike && self.jobs[*job].origin == origin) {
            Some((job, pods)) => {
                pods.push(pod.uid());
                self.add_pod(pod, job, now);
            }
            None => {
                let job = self.open_job(pod, origin, now);
                events.push(PodEvent::Arrived(job, vec![pod.uid()]));
                self.add_pod(pod, job, now);
            }
        }
    }

    /// Counts commits and conflicts. As in the Omega paper, an attempt on a job is conflicted if any part of it is
    /// refused.
    fn count_conflicts(&mut self, record: &Record) {
        let mut jobs = BTreeMap::<JobId, bool>::new();
        for outcome in &record.outcomes {
            let mut note = |pod: &Uid, is_refused| {
                if let Some(job) = self.job_of(*pod) {
                    *jobs.entry(job).or_default() |= is_refused;
                }
            };
            match outcome {
                Outcome::Committed(effects) => effects.iter().for_each(|effect| {
                    if let Change::Placement(pod, _) = &effect.change {
                        note(pod, false);
                    }
                }),
                Outcome::Refused(attempts, _) => attempts.iter().for_each(|attempt| {
                    if let Operation::Place { pod, .. } = &attempt.operation {
                        note(pod, true);
                    }
                }),
            }
        }
        for (job, is_refused) in jobs {
            let totals = &mut self.accounts[self.jobs[job].scheduler].totals;
            if is_refused {
                totals.conflicts += 1.0;
            } else {
                totals.commits += 1.0;
            }
        }
    }

    fn account(&mut self, scheduler: &str) -> usize {
        self.accounts.iter().position(|account| account.name == scheduler).unwrap_or_else(|| {
            self.accounts.push(Account { name: scheduler.into(), ..Account::default() });
            self.accounts.len() - 1
        })
    }

    /// Replaces the node's part of the capacity. The last argument of `shift` is 1 to add amounts, and -1 to subtract
    /// them.
    fn measure_node(&mut self, cell: &CellState, node: Uid, now: Duration) {
        if let Some(old) = self.nodes.remove(&node) {
            self.capacity.shift(now, old, -1.0);
        }
        if let Some(new) = cell.node(node).map(|node| amounts(node.allocatable())) {
            self.nodes.insert(node, new);
            self.capacity.shift(now, new, 1.0);
        }
    }

    fn open_job(&mut self, pod: &Object, origin: Origin, now: Duration) -> JobId {
        let scheduler = self.account(pod.template().scheduler());
        let account = &mut self.accounts[scheduler];
        let tenant = *account.tenants.entry(pod.key().namespace.clone()).or_insert(self.tenants.len());
        self.tenants.resize_with(self.tenants.len().max(tenant + 1), Gauge::default);
        account.totals.jobs += f64::from(origin.is_job());
        let is_new = !matches!(origin, Origin::Restart(_) | Origin::Replacement);
        self.jobs.push(JobRecord {
            origin,
            scheduler,
            lifetime: is_new.then(|| self.lifetimes.open(pod, origin, scheduler, now)),
            tenant,
            arrival: now,
            is_tried: false,
            unplaced: 0,
            is_withdrawn: false,
        });
        self.jobs.len() - 1
    }

    fn add_pod(&mut self, pod: &Object, job: JobId, now: Duration) {
        self.pods
            .insert(pod.uid(), PodRecord { job: job as u32, is_running: false, requests: amounts(pod.requests()) });
        if let Some(lifetime) = self.jobs[job].lifetime {
            self.lifetimes.add(pod, lifetime);
        }
        self.jobs[job].unplaced += 1;
        self.tenants[self.jobs[job].tenant].shift(now, [1.0, 0.0], 1.0);
    }

    fn start_pod(&mut self, pod: Uid, now: Duration) -> Option<JobId> {
        self.lifetimes.place(pod, now);
        let pod = self.pods.get_mut(&pod)?;
        let job = &mut self.jobs[pod.job as usize];
        let account = &mut self.accounts[job.scheduler];
        pod.is_running = true;
        job.unplaced -= 1;
        // One pod fewer waits, and one more runs.
        self.tenants[job.tenant].shift(now, [-1.0, 1.0], 1.0);
        account.usage.shift(now, pod.requests, 1.0);
        account.totals.pods_placed += f64::from(job.origin != Origin::Preexisting);
        if job.unplaced == 0 && !job.is_withdrawn && job.origin.is_job() {
            account.totals.starts.push(now.saturating_sub(job.arrival).as_secs_f64());
        }
        Some(pod.job as usize)
    }

    fn end_pod(&mut self, pod: Uid, now: Duration) {
        self.lifetimes.withdraw(pod, now);
        let Some(pod) = self.pods.remove(&pod) else { return };
        let job = &mut self.jobs[pod.job as usize];
        self.tenants[job.tenant].shift(now, [!pod.is_running, pod.is_running].map(f64::from), -1.0);
        if pod.is_running {
            self.accounts[job.scheduler].usage.shift(now, pod.requests, -1.0);
            self.releases += 1;
        } else {
            job.unplaced -= 1;
            job.is_withdrawn = true;
        }
    }

    fn sample(&mut self, now: Duration) {
        let RunMetrics { accounts, tenants, capacity, timeline, .. } = self;
        timeline.extend(now, |seconds| Sample {
            seconds,
            cpu_utilisation: accounts.iter().map(|it| it.usage.levels[0]).sum::<f64>() / capacity.levels[0].max(1.0),
            waiting_pods: tenants.iter().map(|tenant| tenant.levels[0]).sum(),
        });
    }

    /// Records why the oldest unplaced jobs still wait.
    fn explain_waiting(&mut self, cell: &CellState) {
        let mut waiting = BTreeMap::<JobId, Uid>::new();
        for (uid, pod) in self.pods.iter().filter(|(_, pod)| !pod.is_running) {
            waiting.entry(pod.job as usize).and_modify(|first| *first = (*first).min(*uid)).or_insert(*uid);
        }
        let mut explainer = Explainer::new(cell);
        for (job, pod) in waiting.into_iter().take(MAX_UNPLACED_EXPLAINED - self.unplaced.len()) {
            let (Some(object), Some(mut why), job) = (cell.object(pod), explainer.waiting(pod), &self.jobs[job]) else {
                continue;
            };
            // A simulated scheduler runs without a lease, so this reason does not apply.
            why.reasons.retain(|reason| reason.code != "NoScheduler");
            let reason = match job.scheduler < self.schedulers {
                true if why.prospects.fitting > 0 => "it fits, and was still in the queue at the end".into(),
                true => why.to_string(),
                false => "the scenario has no scheduler of that name".into(),
            };
            let scheduler = self.accounts[job.scheduler].name.to_string();
            self.unplaced.push(Unplaced { pod: object.key().clone(), pods: job.unplaced, scheduler, reason });
        }
    }

    /// Returns the run's figures. `threads` gives the number of threads of the scheduler with an index.
    pub fn close(mut self, cell: &CellState, seed: u64, ending: Ending, threads: impl Fn(usize) -> usize) -> Run {
        let end = ending.time();
        self.sample(end);
        self.explain_waiting(cell);
        let lifetimes = self.lifetimes.close(end);
        let kept = lifetimes.iter().filter(|job| self.keeps_jobs && job.origin.is_job());
        let jobs = kept.map(|job| JobOutcome::of(job, self.accounts[job.scheduler].name.clone())).collect();
        let (capacity, mut whole, mut schedulers) = (self.capacity.areas(end), Totals::default(), BTreeMap::new());
        let mut whole_usage = [0.0; 3];
        for (index, mut account) in self.accounts.into_iter().enumerate() {
            let usage = account.usage.areas(end);
            whole_usage.iter_mut().zip(usage).for_each(|(sum, part)| *sum += part);
            if index >= self.schedulers && account.totals.jobs == 0.0 {
                continue;
            }
            account.totals.tenants = account.tenants.values().map(|tenant| self.tenants[*tenant].areas(end)).collect();
            whole.add(&account.totals);
            let outcomes = TenantFigures::of(lifetimes.iter().filter(|job| job.scheduler == index), ending);
            let figures = Figures::of(account.totals, outcomes, usage, capacity, end, threads(index));
            schedulers.insert(account.name.to_string(), figures);
        }
        Run {
            seed,
            seconds: end.as_secs_f64(),
            cell: Figures::of(whole, TenantFigures::of(lifetimes.iter(), ending), whole_usage, capacity, end, 1),
            tenants: TenantFigures::by_tenant(&lifetimes, ending),
            jobs,
            schedulers,
            unplaced: self.unplaced,
            warnings: Vec::new(),
            withdrawn: self.jobs.iter().filter(|job| job.is_withdrawn).count(),
            timeline: self.timeline.samples,
            placements: self.placements,
        }
    }
}
