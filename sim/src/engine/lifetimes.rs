//! Follows each job from its first arrival to its end, through the evictions and restarts of its pods.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use omega_cell::{FAKE_DURATION_ANNOTATION, Name, Object, Uid, parse_duration};

use super::Job;
use super::metrics::Origin;

/// What a pod has in common with the pod that replaces it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Lineage {
    Input(usize),
    Owner(Uid),
}

impl Lineage {
    fn of(pod: &Object, origin: Origin) -> Option<Lineage> {
        match origin {
            Origin::Controller | Origin::Replacement => pod.owner().map(|owner| Lineage::Owner(owner.uid)),
            _ => origin.input().map(Lineage::Input),
        }
    }
}

/// All that has happened to one job.
pub struct Lifetime {
    pub origin: Origin,
    pub id: Name,
    pub tenant: Name,
    pub scheduler: usize,
    pub arrival: Duration,
    /// When all of the job's pods had first been placed.
    pub start: Option<Duration>,
    pub end: Option<Duration>,
    pub evictions: u64,
    /// The seconds that its pods had run when they were evicted, added up.
    pub lost_seconds: f64,
    /// The same seconds, each multiplied by the pod's CPU request.
    pub lost_cpu: f64,
    /// The CPU that its pods requested, multiplied by the seconds that they ran.
    pub used_cpu: f64,
    /// How long the job takes without waits and evictions. It is `None` while that is unknown, or if it has no end.
    pub run_time: Option<Duration>,
    /// The pods that have yet to finish, including those that wait for a replacement.
    unfinished: usize,
    running: usize,
    last_placement: Duration,
}

impl Lifetime {
    /// Returns when the job ended. For an unfinished job it returns the earliest time after `now` at which it could
    /// end, or `None` if its run time is unknown.
    pub fn earliest_end(&self, now: Duration) -> Option<Duration> {
        let last_start = if self.running == self.unfinished { self.last_placement } else { now };
        self.end.or_else(|| Some(now.max(last_start.saturating_add(self.run_time?))))
    }
}

struct PodRun {
    job: usize,
    lineage: Option<Lineage>,
    cpu: f64,
    placed: Option<Duration>,
}

#[derive(Default)]
pub struct Lifetimes {
    jobs: Vec<Lifetime>,
    pods: HashMap<Uid, PodRun>,
    /// The job of each evicted pod that has yet to be replaced, the earliest first.
    unreplaced: HashMap<Lineage, VecDeque<usize>>,
}

impl Lifetimes {
    /// Starts a job whose first pod is `pod`, and returns its index.
    pub fn open(&mut self, pod: &Object, origin: Origin, scheduler: usize, now: Duration) -> usize {
        let stated = pod.annotations().get(FAKE_DURATION_ANNOTATION).filter(|_| origin == Origin::Controller);
        self.jobs.push(Lifetime {
            origin,
            id: pod.name().clone(),
            tenant: pod.key().namespace.clone(),
            scheduler,
            arrival: now,
            start: None,
            end: None,
            evictions: 0,
            lost_seconds: 0.0,
            lost_cpu: 0.0,
            used_cpu: 0.0,
            run_time: stated.and_then(parse_duration),
            unfinished: 0,
            running: 0,
            last_placement: now,
        });
        self.jobs.len() - 1
    }

    /// Records what the input says about the job of a new pod.
    pub fn describe(&mut self, pod: Uid, input: &Job) {
        if let Some(pod) = self.pods.get(&pod) {
            let job = &mut self.jobs[pod.job];
            (job.id, job.run_time) = (input.id.clone(), input.duration);
        }
    }

    pub fn add(&mut self, pod: &Object, job: usize) {
        self.jobs[job].unfinished += 1;
        self.follow(pod, job);
    }

    /// Adds the pod to the job of an evicted pod that it replaces, and returns whether there is one.
    pub fn add_as_replacement(&mut self, pod: &Object, origin: Origin) -> bool {
        let job = Lineage::of(pod, origin).and_then(|lineage| self.unreplaced.get_mut(&lineage)?.pop_front());
        job.map(|job| self.follow(pod, job)).is_some()
    }

    fn follow(&mut self, pod: &Object, job: usize) {
        let lineage = Lineage::of(pod, self.jobs[job].origin);
        self.pods.insert(pod.uid(), PodRun { job, lineage, cpu: pod.requests().cpu as f64, placed: None });
    }

    pub fn place(&mut self, pod: Uid, now: Duration) {
        let Some(pod) = self.pods.get_mut(&pod) else { return };
        let job = &mut self.jobs[pod.job];
        (pod.placed, job.last_placement) = (Some(now), now);
        job.running += 1;
        if job.running == job.unfinished {
            job.start.get_or_insert(now);
        }
    }

    /// Records that the pod is gone, and returns it with the time that it ran. Unless it is replaced, its job never
    /// finishes.
    fn take(&mut self, pod: Uid, now: Duration) -> Option<(PodRun, Duration)> {
        let pod = self.pods.remove(&pod)?;
        let (job, ran) = (&mut self.jobs[pod.job], pod.placed.map_or(Duration::ZERO, |it| now.saturating_sub(it)));
        job.running -= usize::from(pod.placed.is_some());
        job.used_cpu += pod.cpu * ran.as_secs_f64();
        Some((pod, ran))
    }

    pub fn withdraw(&mut self, pod: Uid, now: Duration) {
        self.take(pod, now);
    }

    pub fn finish(&mut self, pod: Uid, now: Duration) {
        let Some((pod, ran)) = self.take(pod, now) else { return };
        let job = &mut self.jobs[pod.job];
        job.unfinished -= 1;
        // An input states the time at full speed, and the pod may have run slower.
        if job.origin.input().is_none() || job.run_time.is_none() {
            job.run_time = job.run_time.max(Some(ran));
        }
        if job.unfinished == 0 {
            job.end = Some(now);
        }
    }

    /// Records that the pod was evicted for any reason, or lost with its node.
    pub fn evict(&mut self, pod: Uid, now: Duration) {
        let Some((pod, ran)) = self.take(pod, now) else { return };
        let job = &mut self.jobs[pod.job];
        job.evictions += u64::from(pod.placed.is_some());
        job.lost_seconds += ran.as_secs_f64();
        job.lost_cpu += pod.cpu * ran.as_secs_f64();
        if let Some(lineage) = pod.lineage {
            self.unreplaced.entry(lineage).or_default().push_back(pod.job);
        }
    }

    /// Records that a pod of this input, which has just been evicted, keeps the work of so long.
    pub fn keep_work(&mut self, input: usize, pod: &Object, kept: Duration) {
        if let Some(job) = self.unreplaced.get(&Lineage::Input(input)).and_then(VecDeque::back) {
            let (job, seconds) = (&mut self.jobs[*job], kept.as_secs_f64());
            job.lost_seconds = (job.lost_seconds - seconds).max(0.0);
            job.lost_cpu = (job.lost_cpu - pod.requests().cpu as f64 * seconds).max(0.0);
        }
    }

    /// Leaves the unfinished jobs whose inputs are `impossible` out of the completion times, since no policy is to blame
    /// for them.
    pub fn excuse(&mut self, mut impossible: impl FnMut(usize) -> bool) {
        for job in self.jobs.iter_mut().filter(|job| job.start.is_none() && job.run_time.is_some()) {
            job.run_time.take_if(|_| job.origin.input().is_some_and(&mut impossible));
        }
    }

    /// Returns the jobs in order of arrival, with the work of the pods that still run at `end`.
    pub fn close(mut self, end: Duration) -> Vec<Lifetime> {
        // The order of a sum can change its last digit, and a run must give the same bytes every time.
        let mut pods = Vec::from_iter(self.pods);
        pods.sort_unstable_by_key(|(uid, _)| *uid);
        for (_, pod) in pods {
            self.jobs[pod.job].used_cpu += pod.cpu * end.saturating_sub(pod.placed.unwrap_or(end)).as_secs_f64();
        }
        self.jobs
    }
}
