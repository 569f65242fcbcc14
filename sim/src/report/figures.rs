//! What is measured of one scheduler, or of the whole cell.

use std::time::Duration;

use serde::Serialize;

/// What a run adds up as it goes.
#[derive(Default)]
pub struct Totals {
    pub jobs: f64,
    pub abandoned: f64,
    pub pods_placed: f64,
    /// In seconds, for each job: until its first attempt, and until its last pod was placed.
    pub waits: Vec<f64>,
    pub starts: Vec<f64>,
    pub busy_seconds: f64,
    pub commits: f64,
    pub conflicts: f64,
    pub preemptions: f64,
    pub preempted: f64,
    /// For each of those between whom fairness is measured: the seconds that its pods waited, and that they ran.
    pub tenants: Vec<[f64; 2]>,
}

impl Totals {
    /// All the tenants of `part` become one.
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

macro_rules! figures {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// How one scheduler fared, in one run or as the mean of several. What could not be measured, such as the wait
        /// of no job, is NaN, and null in JSON.
        #[derive(Clone, Copy, Debug, Serialize)]
        #[non_exhaustive]
        pub struct Figures {
            $($(#[$doc])* pub $name: f64,)*
        }

        impl Figures {
            pub(crate) fn named(&self) -> Vec<(&'static str, f64)> {
                vec![$((stringify!($name), self.$name),)*]
            }

            /// The conflict fraction is that of all the runs together.
            pub(crate) fn mean(runs: &[Figures]) -> Figures {
                let means = Figures { $($name: mean(runs.iter().map(|run| run.$name)),)* };
                Figures { conflict_fraction: conflict_fraction(means.commits, means.conflicts), ..means }
            }
        }
    };
}

figures! {
    /// Jobs that arrived.
    jobs,
    /// Those whose every pod was placed.
    jobs_placed,
    /// Those that were given up.
    jobs_abandoned,
    /// Placements, those of restarted pods too.
    pods_placed,
    /// From a job's arrival to the start of the first attempt that found room for any of it, over the jobs that had one.
    wait_mean_s,
    /// The 90th percentile of that.
    wait_p90_s,
    /// From a job's arrival to the placement of its last pod, over the jobs that were placed.
    start_mean_s,
    /// The longest of those.
    start_max_s,
    /// The part of the time that an instance spent on decisions that placed anything.
    busyness,
    /// Attempts on a job that were committed whole.
    commits,
    /// Attempts of which any part was refused.
    conflicts,
    /// Conflicts for each commit.
    conflict_fraction,
    /// The part of the cell's CPU that its pods asked for, over the whole time.
    cpu_utilisation,
    /// Likewise of memory.
    memory_utilisation,
    /// Likewise of GPUs.
    gpu_utilisation,
    /// Pods that it evicted to make room.
    preemptions,
    /// Its own pods that were so evicted.
    preempted,
    /// Jain's index, between its namespaces, of the part of their pods' time that they ran and did not wait. 1 is even.
    /// For the whole cell it is between the schedulers.
    fairness,
    /// The part of the cell's CPU that was in use. This and the rest are only of the whole cell, where usage is read.
    cpu_usage,
    /// Of the CPU that running pods asked for over time, the part that lay beyond their nodes' capacity.
    reclaimed_work,
    /// The part of it that went to pods which their nodes later evicted.
    lost_work,
    /// Borrowers that their nodes evicted.
    borrowers_evicted,
    /// Production pods that their nodes evicted.
    production_evicted,
    /// The part of the readings at which a node's pods wanted more CPU than it has.
    cpu_overruns,
    /// Likewise of memory.
    memory_overruns,
    /// How often a node's reservations were written to the store.
    reports_per_node_hour,
}

/// Of those that are numbers.
pub fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (count, sum) =
        values.filter(|value| !value.is_nan()).fold((0.0, 0.0), |(count, sum), it| (count + 1.0, sum + it));
    sum / count
}

/// The value of that rank among the sorted ones, with the rank rounded down.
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
    /// `usage` and `capacity` are of CPU, memory and GPUs, times seconds.
    pub(crate) fn of(
        mut totals: Totals,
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
            lost_work: f64::NAN,
            borrowers_evicted: f64::NAN,
            production_evicted: f64::NAN,
            cpu_overruns: f64::NAN,
            memory_overruns: f64::NAN,
            reports_per_node_hour: f64::NAN,
        }
    }
}
