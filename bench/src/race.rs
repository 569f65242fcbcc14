//! Schedulers of different names race for a cell that is too small for their pods.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use omega_core::list_schedulers;
use omega_core::{Client, Standing, now};
use serde::Serialize;
use serde_json::Value;

use super::load::{
    Common, PODS_THAT_FIT_A_NODE, Shape, create_nodes, create_pods, object_count, scheduler_count, seconds_between,
};
use super::meter::{Cost, Meter};
use crate::audit::{Audit, audit};
use crate::note;

/// The race is over when the store has judged nothing for this long.
const QUIET: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct Race {
    /// Scheduler processes, which get the groups of pods in turn
    #[arg(long, default_value_t = 2, value_parser = scheduler_count())]
    schedulers: u16,
    /// Nodes of 32 CPUs, 128 GiB and 110 pods
    #[arg(long, default_value_t = 100, value_parser = object_count())]
    nodes: u64,
    /// Pods of 500m and 1 GiB, submitted in groups of 100 [default: twice as many as fit]
    #[arg(long, value_parser = object_count())]
    pods: Option<u64>,
    /// Submit all pods first and the nodes last, so that every scheduler reaches for the same room at once
    #[arg(long)]
    backlog: bool,
    /// Start the schedulers with the coarse conflict test
    #[arg(long)]
    coarse: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Serialize)]
struct Report {
    peer: &'static str,
    workload: &'static str,
    scheduler: &'static str,
    schedulers: u16,
    members: u64,
    nodes: u64,
    pods: u64,
    backlog: bool,
    coarse: bool,
    pods_that_fit: u64,
    placed: u64,
    exactly_full: bool,
    /// The time until the last placement.
    seconds: f64,
    #[serde(flatten)]
    total: Score,
    by_scheduler: Vec<Score>,
    #[serde(flatten)]
    cost: Cost,
    #[serde(flatten)]
    audit: Audit,
    valid: bool,
    complete: bool,
}

#[derive(Serialize)]
struct Score {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    commits: u64,
    conflicts: u64,
    /// The number of refused groups for each committed one, or `None` if there were refusals and no commit.
    conflict_fraction: Option<f64>,
}

impl Score {
    fn of<'a>(name: Option<&String>, standings: impl Iterator<Item = &'a Standing>) -> Score {
        let (commits, conflicts) =
            standings.fold((0, 0), |sum, it| (sum.0 + it.tally.commits, sum.1 + it.tally.conflicts));
        let fraction = (commits > 0).then(|| (conflicts as f64 / commits as f64 * 1e4).round() / 1e4);
        Score {
            name: name.cloned(),
            commits,
            conflicts,
            conflict_fraction: fraction.or((conflicts == 0).then_some(0.0)),
        }
    }
}

impl Race {
    pub async fn run(&self) -> Result<Value> {
        let (mut cluster, client) = self.common.cluster.start().await?;
        let (policy, pods_that_fit) = (self.common.scheduler.name(), self.nodes * PODS_THAT_FIT_A_NODE);
        let pods = self.pods.unwrap_or(2 * pods_that_fit);
        note(format!("{} schedulers race with {pods} pods for {pods_that_fit} places", self.schedulers));
        let names = self.common.scheduler_names(self.schedulers);
        for name in &names {
            cluster.start_scheduler(policy, name, self.coarse.then_some("--coarse").as_slice()).await?;
        }
        let submit = async |is_pods| {
            if is_pods {
                create_pods(&client, pods, Shape::Plain, &names).await
            } else {
                create_nodes(&client, self.nodes).await
            }
        };
        submit(self.backlog).await?;
        let (mut mirror, wanted) = (client.mirror().await?, pods.min(pods_that_fit));
        let (meter, started) = (Meter::read(&cluster)?, now());
        let ((), (placed, ended)) = tokio::try_join!(submit(!self.backlog), self.common.watch(&mut mirror, wanted))?;
        let complete = placed >= wanted;
        if complete {
            await_quiet(&client).await?;
        }

        let (cost, audit, standings) =
            (meter.cost(&cluster)?, audit(&client).await?, list_schedulers(&client, mirror.cell()).await?);
        let score = |name: &String| Score::of(Some(name), standings.iter().filter(|it| it.name == name.as_str()));
        Ok(serde_json::to_value(Report {
            peer: "omega",
            workload: "race",
            scheduler: policy,
            schedulers: self.schedulers,
            members: self.common.cluster.members,
            nodes: self.nodes,
            pods,
            backlog: self.backlog,
            coarse: self.coarse,
            pods_that_fit,
            placed,
            exactly_full: audit.placed == pods_that_fit && audit.overcommitted_nodes == 0,
            seconds: seconds_between(started, ended),
            total: Score::of(None, standings.iter()),
            by_scheduler: names.iter().map(score).collect(),
            valid: audit.confirms(placed, complete),
            cost,
            audit,
            complete,
        })?)
    }
}

/// Waits until the revision stops rising. Transactions that were in flight when the cell filled up still count, and
/// must not get in.
async fn await_quiet(client: &Client) -> Result<()> {
    let mut seen = None;
    while seen.replace(client.revision().await?) != seen {
        tokio::time::sleep(QUIET).await;
    }
    Ok(())
}
