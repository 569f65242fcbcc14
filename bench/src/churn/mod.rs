//! A nearly full cell in which pods end and arrive as fast as the schedulers place them.
//!
//! The benchmark plays the users and the agents: it keeps a fixed number of pods waiting, and ends random ones whenever
//! the cell is more than 90% full.

mod arrivals;
mod metrics;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use omega_core::list_schedulers;
use omega_core::testing::{FirstFit, pod};
use omega_core::{Author, Body, CellState, Client, Group, Mirror, Plan, Role, Scheduler, Transaction, kind};
use serde_json::{Value, json};
use tokio::time::timeout;

use self::arrivals::{Arrivals, LARGEST_POD, job_of};
use self::metrics::RunMetrics;
use super::load::{Common, NODE_CPU_MILLIS, create_nodes, object_count, scheduler_count};
use super::meter::{Meter, Percentiles, disk_bytes, joined, rounded_up, rss_mib};
use crate::note;

const FULL_PERCENT: u64 = 90;
const AUTHORS: usize = 16;
const SAMPLES: u32 = 10;
pub const SLOW: &str = "slow";
const SLOW_DECISION: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_millis(100);
const MAX_ENDS_AT_ONCE: usize = 5000;

#[derive(Args)]
pub struct Churn {
    /// Nodes of 32 CPUs, 128 GiB and 110 pods
    #[arg(long, default_value_t = 1000, value_parser = object_count())]
    nodes: u64,
    /// Scheduler processes, which get the jobs in turn
    #[arg(long, default_value_t = 1, value_parser = scheduler_count())]
    schedulers: u16,
    /// How many pods to keep waiting
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..=20_000))]
    waiting: u64,
    /// How long to measure, once the cell is full
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Add a scheduler that sleeps for 10 s in each decision, and always has pods
    #[arg(long)]
    slow: bool,
    /// Start the schedulers with --apart
    #[arg(long, conflicts_with = "scheduler")]
    apart: bool,
    #[command(flatten)]
    common: Common,
}

pub struct Slow;

impl Scheduler for Slow {
    fn schedule(&mut self, plan: &mut Plan) {
        if !plan.ready().is_empty() {
            std::thread::sleep(SLOW_DECISION);
            FirstFit.schedule(plan);
        }
    }
}

struct Driver {
    /// The clients that submit in turn, since the store rate-limits each author and a real cell has many.
    authors: VecDeque<Client>,
    mirror: Mirror,
    arrivals: Arrivals,
    metrics: RunMetrics,
    submitted: u64,
    most_waiting: u64,
    full_cpu: u64,
}

impl Driver {
    /// Returns the groups that end pods until the cell is no more than 90% full, and that refill the queue.
    fn next_groups(&mut self) -> Vec<Group> {
        let ending = |phase: &str| Body::from(json!({"phase": phase}));
        let (failed, succeeded) = (ending("Failed"), ending("Succeeded"));
        let end = |pod, status: &Body| Group::new().set_status(pod, status.clone());
        // A pod that was told to stop goes with its last report, and a `delete` after that would undo the group.
        let mut groups = Vec::from_iter(self.metrics.stopping.drain(..).map(|pod| end(pod, &failed)));
        let mut used = self.metrics.used_cpu;
        while used > self.full_cpu && !self.metrics.running.is_empty() && groups.len() < MAX_ENDS_AT_ONCE {
            let (pod, cpu) = self.metrics.running.swap_remove(fastrand::usize(..self.metrics.running.len()));
            if self.mirror.cell().object(pod).is_some_and(|pod| pod.is_active()) {
                groups.push(end(pod, &succeeded).delete(pod));
                used -= cpu;
            }
        }
        while self.submitted - self.metrics.placed < self.most_waiting {
            let job = self.arrivals.next_job();
            self.submitted += job.size() as u64;
            groups.push(job);
        }
        groups
    }

    /// Sends the next groups and follows the cell until they show, or waits briefly for a change if there are none.
    async fn step(&mut self) -> Result<()> {
        let (groups, mut due) = (self.next_groups(), self.mirror.cell().revision().next());
        if !groups.is_empty() {
            self.authors.rotate_left(1);
            due = self.authors[0].commit(Transaction::new(self.mirror.cell().revision(), groups)).await?.visible_at;
        }
        while self.mirror.cell().revision() < due
            && let Ok(deltas) = timeout(TIMEOUT, self.mirror.changed()).await
        {
            self.metrics.follow(&deltas?, self.mirror.cell());
        }
        Ok(())
    }

    /// Lets the waiting pods be placed, so that every run ends about equally full, with the fresh holes filled.
    async fn settle(&mut self) -> Result<()> {
        self.step().await?;
        while self.metrics.placed < self.submitted
            && let Ok(deltas) = timeout(10 * TIMEOUT, self.mirror.changed()).await
        {
            self.metrics.follow(&deltas?, self.mirror.cell());
        }
        Ok(())
    }
}

/// Returns the percentage of the free CPU that the largest ordinary pods could take. It falls as packing gets worse.
fn usable_percent(cell: &CellState) -> u64 {
    let (cpu, memory) = LARGEST_POD;
    let free = cell.nodes().iter().map(|node| node.free());
    let usable: u64 = free.clone().map(|free| (free.cpu / cpu).min(free.memory / memory).min(free.pods) * cpu).sum();
    usable * 100 / free.map(|free| free.cpu).sum::<u64>().max(1)
}

impl Churn {
    pub async fn run(&self) -> Result<Value> {
        let (mut cluster, client) = self.common.cluster.start().await?;
        let (policy, names) = (self.common.scheduler.name(), self.common.scheduler_names(self.schedulers));
        note(format!("churning on {} nodes with {} of {policy}", self.nodes, self.schedulers));
        create_nodes(&client, self.nodes).await?;
        for name in &names {
            cluster.start_scheduler(policy, name, self.apart.then_some("--apart").as_slice()).await?;
        }
        if self.slow {
            cluster.start_scheduler(SLOW, SLOW, &[]).await?;
        }
        let cell_cpu = self.nodes * NODE_CPU_MILLIS;
        let mut driver = Driver {
            mirror: client.mirror().await?,
            authors: (0..AUTHORS).map(|it| client.acting_as(Author::new(Role::Admin, format!("user-{it}")))).collect(),
            arrivals: Arrivals::new(names, self.nodes),
            metrics: RunMetrics::default(),
            submitted: 0,
            most_waiting: self.waiting,
            full_cpu: cell_cpu * FULL_PERCENT / 100,
        };
        let began = Instant::now();
        while driver.metrics.used_cpu < driver.full_cpu {
            ensure!(began.elapsed().as_secs() < self.common.limit.into(), "the cell did not fill within the limit");
            driver.step().await?;
        }

        let conflicts = async |driver: &Driver| -> Result<u64> {
            let standings = list_schedulers(&client, driver.mirror.cell()).await?;
            Ok(standings.iter().filter(|it| it.name != SLOW).map(|it| it.tally.conflicts).sum())
        };
        let (conflicts_before, placed_before) = (conflicts(&driver).await?, driver.metrics.placed);
        let (meter, began, mut samples) = (Meter::read(&cluster)?, Instant::now(), Vec::new());
        driver.metrics.forget_waits();
        for sample in 1..=SAMPLES {
            if self.slow {
                client.commit_group(job_of(pod(&format!("slow- scheduler={SLOW} cpu=1")), 10)).await?;
            }
            let (start, placed) = (Instant::now(), driver.metrics.placed);
            while began.elapsed() < Duration::from_secs(self.seconds.into()) * sample / SAMPLES {
                driver.step().await?;
            }
            samples.push(json!({
                "at_s": began.elapsed().as_secs(),
                "per_second": ((driver.metrics.placed - placed) as f64 / start.elapsed().as_secs_f64()) as u64,
                "cpu_percent": driver.metrics.used_cpu * 100 / cell_cpu,
                "rss_mib": rss_mib(&cluster)?,
                "disk_mib": disk_bytes(&cluster.cell_folder()) >> 20,
            }));
        }
        let (seconds, cost) = (began.elapsed().as_secs_f64(), meter.cost(&cluster)?);
        let (conflicts, placed) = (conflicts(&driver).await? - conflicts_before, driver.metrics.placed - placed_before);
        let waits = Percentiles::of(std::mem::take(&mut driver.metrics.waits));
        driver.settle().await?;
        let (usable_percent, metrics) = (usable_percent(driver.mirror.cell()), driver.metrics);
        let stopping = driver.mirror.cell().list(kind::POD).into_iter().filter(|pod| pod.stop().is_some());
        let left_behind = stopping.filter(|pod| !metrics.stopping.contains(&pod.uid())).count();
        let own = json!({
            "peer": "omega",
            "workload": "churn",
            "scheduler": policy,
            "schedulers": self.schedulers,
            "apart": self.apart,
            "members": self.common.cluster.members,
            "nodes": self.nodes,
            "placed": placed,
            "seconds": rounded_up(seconds),
            "per_second": (placed as f64 / seconds) as u64,
            "conflicts": conflicts,
            "conflicts_per_placement": rounded_up(conflicts as f64 / placed as f64),
            "usable_percent": usable_percent,
            "preempted": metrics.preempted,
            "slow_placed": self.slow.then_some(metrics.slow_placed),
            "samples": samples,
            "broken_rules": metrics.broken_rules,
            "left_behind": left_behind,
            "valid": metrics.broken_rules == 0 && left_behind == 0 && placed > 0,
        });
        Ok(joined([own, json!(waits), json!(cost)]))
    }
}
