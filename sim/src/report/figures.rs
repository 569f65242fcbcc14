//! What is measured of one scheduler, or of the whole cell.

use std::time::Duration;

use serde::Serialize;

use super::TenantFigures;

/// What a run adds up as it goes.
#[derive(Default)]
pub struct Totals {
    pub jobs: f64,
    pub abandoned: f64,
    pub pods_placed: f64,
    /// For each job, the seconds until its first attempt. `starts` has the seconds until its last pod was placed.
    pub waits: Vec<f64>,
    pub starts: Vec<f64>,
    pub busy_seconds: f64,
    pub commits: f64,
    pub conflicts: f64,
    pub preemptions: f64,
    pub preempted: f64,
    /// For each party between which fairness is measured, the seconds that its pods waited and the seconds that they
    /// ran.
    pub tenants: Vec<[f64; 2]>,
}

impl Totals {
    /// Adds one scheduler's totals to the cell's. All the tenants of `part` become one tenant.
    pub fn add(&mut self, part: &Totals) {
        self.jobs += part.jobs;
        self.abandoned += part.abandoned;
        self.pods_placed += part.pods_placed;
        self.waits.extend(&part.waits);
        self.starts.extend(&part.starts);
        self.busy_seconds += part.busy_seconds;
        self.commits += part.commits;
        self.conflicts += part.conflicts;
        self.preemptions += part.preemptions;
        self.preempted += part.preempted;
        self.tenants.push([0, 1].map(|side| part.tenants.iter().map(|tenant| tenant[side]).sum()));
    }
}

figures! {
    /// One scheduler's results, in one run or as the mean of several. A figure that could not be measured, such as the
    /// mean wait when there was no job, is NaN, and null in JSON.
    Figures {
        /// Jobs that arrived.
        jobs,
        /// Jobs whose pods were all placed.
        jobs_placed,
        /// Jobs that were given up.
        jobs_abandoned,
        /// Placements, including those of restarted pods.
        pods_placed,
        /// The mean time from a job's arrival to the start of the first attempt that found room for any of its pods, over
        /// the jobs that had such an attempt.
        wait_mean_s,
        /// The 90th percentile of that wait.
        wait_p90_s,
        /// The mean time from a job's arrival to the placement of its last pod, over the jobs that were placed.
        start_mean_s,
        /// The longest time from a job's arrival to the placement of its last pod.
        start_max_s,
        /// Jobs whose pods all ran to their end.
        jobs_finished,
        /// The mean time from a job's first arrival to the end of its last pod.
        ///
        /// If the run was cut off, an unfinished job counts with the earliest end that it could still have had. If the run
        /// ended because nothing more could happen, such a job makes this figure infinite, unless it would not fit
        /// even in an empty cell. A job that is not known to have an end is left out.
        completion_mean_s,
        /// The mean bounded slowdown, over the same jobs: the completion time divided by the run time or by 10 seconds,
        /// whichever is longer, and at least 1.
        slowdown_mean,
        /// The time from the first arrival to the last end, over the same jobs.
        makespan_s,
        /// Pods that were evicted for any reason, or lost with their nodes.
        evictions,
        /// The seconds that those pods had run, added up.
        lost_s,
        /// Of the CPU that running pods asked for over time, the part that went to those pods.
        lost_work,
        /// The fraction of the time that an instance spent on decisions that placed anything.
        busyness,
        /// Attempts on a job that were committed whole.
        commits,
        /// Attempts of which any part was refused.
        conflicts,
        /// Conflicts for each commit.
        conflict_fraction,
        /// The fraction of the cell's CPU that the scheduler's pods requested, over the whole run.
        cpu_utilisation,
        /// The same fraction for memory.
        memory_utilisation,
        /// The same fraction for GPUs.
        gpu_utilisation,
        /// Pods that the scheduler evicted to make room.
        preemptions,
        /// The scheduler's own pods that were evicted to make room.
        preempted,
        /// Jain's index, between the scheduler's namespaces, of the fraction of their pods' time that was spent running and
        /// not waiting. 1 is perfectly fair. For the whole cell, the index is between the schedulers.
        fairness,
        /// The fraction of the cell's CPU that was in use. This figure and the following ones exist only for the whole
        /// cell, and only if usage is simulated.
        cpu_usage,
        /// Of the CPU that running pods asked for over time, the part that lay beyond their nodes' capacity.
        reclaimed_work,
        /// Overcommit pods that their nodes evicted.
        borrowers_evicted,
        /// Production pods that their nodes evicted.
        production_evicted,
        /// The fraction of the readings at which a node's pods wanted more CPU than the node has.
        cpu_overruns,
        /// The same fraction for memory.
        memory_overruns,
        /// How often a node's reservations were written to the store.
        reports_per_node_hour,
    }
}

/// Returns the mean of the values that are not NaN.
pub fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (count, sum) =
        values.filter(|value| !value.is_nan()).fold((0.0, 0.0), |(count, sum), it| (count + 1.0, sum + it));
    sum / count
}

/// Returns the value at the fraction `part` of the sorted values, with the rank rounded down.
pub fn percentile(values: &mut [f64], part: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get((part * (values.len() as f64 - 1.0)) as usize).copied().unwrap_or(f64::NAN)
}

fn conflict_fraction(commits: f64, conflicts: f64) -> f64 {
    if commits > 0.0 { conflicts / commits } else { conflicts }
}

fn jain(tenants: &[[f64; 2]]) -> f64 {
    let served = || tenants.iter().map(|[waited, ran]| ran / (waited + ran));
    mean(served()).powi(2) / mean(served().map(|part| part * part))
}

impl Figures {
    /// Returns the mean of each figure, except that the conflict fraction is that of all the runs together.
    pub(crate) fn mean(runs: &[Figures]) -> Figures {
        let means = Figures::mean_of_each(runs);
        Figures { conflict_fraction: conflict_fraction(means.commits, means.conflicts), ..means }
    }

    /// Computes the figures. `usage` and `capacity` are CPU, memory and GPUs, each integrated over seconds.
    pub(crate) fn of(
        mut totals: Totals,
        outcomes: TenantFigures,
        usage: [f64; 3],
        capacity: [f64; 3],
        end: Duration,
        threads: usize,
    ) -> Figures {
        Figures {
            jobs: totals.jobs,
            jobs_placed: totals.starts.len() as f64,
            jobs_abandoned: totals.abandoned,
            pods_placed: totals.pods_placed,
            wait_mean_s: mean(totals.waits.iter().copied()),
            wait_p90_s: percentile(&mut totals.waits, 0.9),
            start_mean_s: mean(totals.starts.iter().copied()),
            start_max_s: percentile(&mut totals.starts, 1.0),
            jobs_finished: outcomes.jobs_finished,
            completion_mean_s: outcomes.completion_mean_s,
            slowdown_mean: outcomes.slowdown_mean,
            makespan_s: outcomes.makespan_s,
            evictions: outcomes.evictions,
            lost_s: outcomes.lost_s,
            lost_work: outcomes.lost_work,
            busyness: totals.busy_seconds / end.as_secs_f64() / threads as f64,
            commits: totals.commits,
            conflicts: totals.conflicts,
            conflict_fraction: conflict_fraction(totals.commits, totals.conflicts),
            cpu_utilisation: usage[0] / capacity[0],
            memory_utilisation: usage[1] / capacity[1],
            gpu_utilisation: usage[2] / capacity[2],
            preemptions: totals.preemptions,
            preempted: totals.preempted,
            fairness: jain(&totals.tenants),
            cpu_usage: f64::NAN,
            reclaimed_work: f64::NAN,
            borrowers_evicted: f64::NAN,
            production_evicted: f64::NAN,
            cpu_overruns: f64::NAN,
            memory_overruns: f64::NAN,
            reports_per_node_hour: f64::NAN,
        }
    }
}
