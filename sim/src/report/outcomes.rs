//! How long jobs took and what they lost: for each job, for each tenant, and in sum.

use std::collections::BTreeMap;
use std::time::Duration;

use omega_cell::Name;
use serde::Serialize;

use super::figures::{mean, percentile};
use crate::engine::Lifetime;

/// A job that is shorter than this many seconds counts as this long in its slowdown, or it would swamp the mean.
const SLOWDOWN_FLOOR: f64 = 10.0;

/// What became of one job. Times are seconds from the start of the run.
///
/// ```
/// use omega_sim::{Scenario, Simulator};
///
/// let scenario = Scenario::parse("inline.yaml", "
///     commitLatency: 0
///     nodes: [{resources: {cpu: 1}}]
///     schedulers: [{name: easy, perPod: 0}]
///     workloads: [{synthetic: {jobs: 2, gap: 10s, duration: 1m, limit: 1h, requests: {cpu: 1}}}]
/// ", &[])?;
/// let report = Simulator::new().with_jobs().run(&scenario)?;
/// let second = &report.cases[0].runs[0].jobs[1];
/// assert_eq!((second.arrival, second.start, second.end), (20.0, Some(70.0), Some(130.0)));
/// assert_eq!(report.cases[0].tenants["default"].completion_mean_s, 85.0);
/// assert!(report.jobs_to_csv().starts_with("id,tenant,arrival,start,end,evictions,lost_seconds"));
/// # Ok::<(), omega_sim::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct JobOutcome {
    /// The job's number or name in its trace, or else the name of its pods.
    pub id: Name,
    /// The namespace.
    pub tenant: Name,
    /// The scheduler that its pods name.
    pub scheduler: Name,
    /// When it first arrived.
    pub arrival: f64,
    /// When all its pods had first been placed.
    pub start: Option<f64>,
    /// When its last pod finished.
    pub end: Option<f64>,
    /// How often one of its pods was evicted or lost its node.
    pub evictions: u64,
    /// The seconds that those pods had run, added up.
    pub lost_seconds: f64,
}

impl JobOutcome {
    pub(crate) fn of(job: &Lifetime, scheduler: Name) -> JobOutcome {
        JobOutcome {
            id: job.id.clone(),
            tenant: job.tenant.clone(),
            scheduler,
            arrival: job.arrival.as_secs_f64(),
            start: job.start.map(|time| time.as_secs_f64()),
            end: job.end.map(|time| time.as_secs_f64()),
            evictions: job.evictions,
            lost_seconds: job.lost_seconds,
        }
    }
}

figures! {
    /// One namespace's results under all schedulers. Each is defined as in [`Figures`](crate::Figures), and
    /// [`JobOutcome`] has an example.
    TenantFigures {
        /// Jobs that arrived.
        jobs,
        /// Jobs whose pods all ran to their end.
        jobs_finished,
        /// The mean time from a job's arrival to the placement of its last pod, over the jobs that were placed.
        start_mean_s,
        /// The longest such time.
        start_max_s,
        /// The mean time from a job's first arrival to its end.
        completion_mean_s,
        /// The mean bounded slowdown.
        slowdown_mean,
        /// The time from the first arrival to the last end.
        makespan_s,
        /// Pods that were evicted for any reason, or lost with their nodes.
        evictions,
        /// The seconds that those pods had run, added up.
        lost_s,
        /// The part of the tenant's work that those pods had done.
        lost_work,
        /// The tenant's work: the cores that its pods requested, multiplied by the hours that they ran.
        cpu_hours,
    }
}

/// How a run ended, which decides what an unfinished job counts as.
#[derive(Clone, Copy)]
pub enum Ending {
    /// The run was stopped at this time, so each unfinished job counts with the earliest end that it could still have.
    CutOff(Duration),
    /// Nothing more could happen after this time, so an unfinished job takes for ever.
    Settled(Duration),
}

impl Ending {
    pub fn time(self) -> Duration {
        let (Ending::CutOff(time) | Ending::Settled(time)) = self;
        time
    }

    /// Returns the second that counts as the job's end, or `None` for a job that is not known to have one.
    fn end_of(self, job: &Lifetime) -> Option<f64> {
        let end = job.earliest_end(self.time())?.as_secs_f64();
        Some(if job.end.is_none() && matches!(self, Ending::Settled(_)) { f64::INFINITY } else { end })
    }
}

impl TenantFigures {
    /// Computes the figures of any set of jobs.
    pub(crate) fn of<'a>(all: impl Iterator<Item = &'a Lifetime> + Clone, ending: Ending) -> TenantFigures {
        let jobs = all.clone().filter(|job| job.origin.is_job());
        let mut starts = Vec::from_iter(jobs.clone().filter_map(|job| Some((job.start? - job.arrival).as_secs_f64())));
        let ends = jobs.clone().filter_map(|job| Some((job, ending.end_of(job)?)));
        let completions = ends.clone().map(|(job, end)| (job, end - job.arrival.as_secs_f64()));
        let slowdown = |(job, completion): (&Lifetime, f64)| {
            (completion / job.run_time.unwrap_or_default().as_secs_f64().max(SLOWDOWN_FLOOR)).max(1.0)
        };
        let first_arrival = ends.clone().map(|(job, _)| job.arrival.as_secs_f64()).fold(f64::NAN, f64::min);
        let sum = |amount: fn(&Lifetime) -> f64| all.clone().map(amount).fold(0.0, |sum, part| sum + part);
        TenantFigures {
            jobs: jobs.clone().count() as f64,
            jobs_finished: jobs.filter(|job| job.end.is_some()).count() as f64,
            start_mean_s: mean(starts.iter().copied()),
            start_max_s: percentile(&mut starts, 1.0),
            completion_mean_s: mean(completions.clone().map(|(_, completion)| completion)),
            slowdown_mean: mean(completions.map(slowdown)),
            makespan_s: ends.map(|(_, end)| end).fold(f64::NAN, f64::max) - first_arrival,
            evictions: sum(|job| job.evictions as f64),
            lost_s: sum(|job| job.lost_seconds),
            lost_work: sum(|job| job.lost_cpu) / sum(|job| job.used_cpu),
            cpu_hours: sum(|job| job.used_cpu) / 1000.0 / 3600.0,
        }
    }

    /// Computes the figures of each namespace that had a job.
    pub(crate) fn by_tenant(jobs: &[Lifetime], ending: Ending) -> BTreeMap<String, TenantFigures> {
        let mut tenants = BTreeMap::<&str, Vec<&Lifetime>>::new();
        jobs.iter().for_each(|job| tenants.entry(&job.tenant).or_default().push(job));
        let figures = tenants.into_iter().map(|(name, jobs)| (name.into(), Self::of(jobs.into_iter(), ending)));
        figures.filter(|(_, figures)| figures.jobs > 0.0).collect()
    }
}
