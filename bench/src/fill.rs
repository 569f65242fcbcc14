//! Fills an empty cell. A pod counts as placed when a client's watch shows the committed placement.

use anyhow::{Context, Result};
use clap::Args;
use omega_core::{Client, JournalQuery, Timestamp, now};
use serde::Serialize;
use serde_json::{Value, json};

use super::afterwards;
use super::cluster::Cluster;
use super::load::{
    Common, PODS_THAT_FIT_A_NODE, Shape, create_nodes, create_pods, object_count, scheduler_count, seconds_between,
};
use super::meter::{Cost, Meter};
use super::spreading::Spreading;
use crate::audit::{Audit, audit};
use crate::note;

#[derive(Args)]
#[group(skip)]
pub struct Fill {
    /// Nodes of 32 CPUs, 128 GiB and 110 pods
    #[arg(long, default_value_t = 5000, value_parser = object_count())]
    nodes: u64,
    /// Pods of 500m and 1 GiB, submitted in groups of 100 [default: 30000, or 10000 for spread]
    #[arg(long, value_parser = object_count())]
    pods: Option<u64>,
    /// Submit all pods first, and time only the scheduling
    #[arg(long)]
    backlog: bool,
    /// Scheduler processes, which get the groups of pods in turn
    #[arg(long, default_value_t = 1, value_parser = scheduler_count())]
    schedulers: u16,
    /// Then kill everything, and time the store's start and a new scheduler's first placement
    #[arg(long, conflicts_with = "members")]
    restart: bool,
    /// Then time each step of the store by itself, on the same transactions
    #[arg(long, conflicts_with_all = ["members", "restart"], requires = "backlog")]
    limits: bool,
    #[command(flatten)]
    common: Common,
    /// Your own scheduler's command, after `--`, to run in place of a built-in one
    #[arg(last = true, value_name = "PROGRAM", conflicts_with_all = ["scheduler", "restart"])]
    program: Vec<String>,
}

#[derive(Serialize)]
struct Report {
    peer: &'static str,
    workload: &'static str,
    scheduler: String,
    schedulers: u16,
    nodes: u64,
    pods: u64,
    backlog: bool,
    singly: bool,
    members: u64,
    /// The number of elections after the first, which gave the store its leader.
    elections: u64,
    placed: u64,
    per_second: f64,
    seconds: f64,
    /// With a backlog, the time since the scheduler's process started, which includes connecting and reading the cell.
    seconds_with_startup: Option<f64>,
    #[serde(flatten)]
    cost: Cost,
    #[serde(flatten)]
    audit: Audit,
    #[serde(flatten)]
    spreading: Option<Spreading>,
    #[serde(flatten)]
    afterwards: Value,
    valid: bool,
    complete: bool,
}

impl Fill {
    pub fn of_backlog(nodes: u64, pods: u64, common: Common) -> Fill {
        Fill {
            nodes,
            pods: Some(pods),
            backlog: true,
            schedulers: 1,
            restart: false,
            limits: false,
            common,
            program: Vec::new(),
        }
    }

    pub async fn run(&self, shape: Shape) -> Result<Value> {
        let (mut cluster, client) = self.common.cluster.start().await?;
        let (first_term, is_spread) = (cluster.term()?, shape == Shape::Spread);
        let pods = self.pods.unwrap_or(if is_spread { 10_000 } else { 30_000 });
        let (nodes, policy) = (self.nodes, self.common.scheduler.name());
        let scheduler = if self.program.is_empty() { policy.into() } else { self.program.join(" ") };
        note(format!("placing {pods} pods on {nodes} nodes with {scheduler}"));
        create_nodes(&client, nodes).await?;
        let (names, wanted) = (self.common.scheduler_names(self.schedulers), pods.min(nodes * PODS_THAT_FIT_A_NODE));
        let submit = create_pods(&client, pods, shape, &names);
        let start_schedulers = async |cluster: &mut Cluster| {
            for name in &names {
                match self.program.is_empty() {
                    true => cluster.start_scheduler(policy, name, &[]).await?,
                    false => cluster.start_program(&self.program, name).await?,
                }
            }
            Ok(())
        };

        let (meter, launched, (placed, ended));
        if self.backlog {
            submit.await?;
            let mut mirror = client.mirror().await?;
            (meter, launched) = (Meter::read(&cluster)?, now());
            ((), (placed, ended)) =
                tokio::try_join!(start_schedulers(&mut cluster), self.common.watch(&mut mirror, wanted))?;
        } else {
            start_schedulers(&mut cluster).await?;
            let mut mirror = client.mirror().await?;
            (meter, launched) = (Meter::read(&cluster)?, now());
            ((), (placed, ended)) = tokio::try_join!(submit, self.common.watch(&mut mirror, wanted))?;
        }
        let cost = meter.cost(&cluster)?;
        let started = if self.backlog { first_round(&client, &names).await? } else { launched };
        let seconds_since = |start| seconds_between(start, ended);
        let audit = audit(&client).await?;
        let spreading = if is_spread { Some(Spreading::of(&client).await?) } else { None };
        let (complete, elections) = (placed == wanted, cluster.term()? - first_term);
        let afterwards = if self.restart {
            afterwards::restart(&mut cluster, &self.common, audit.placed).await?
        } else if self.limits {
            afterwards::limits(&mut cluster, placed, seconds_since(started)).await?
        } else {
            json!({})
        };
        Ok(serde_json::to_value(Report {
            peer: "omega",
            workload: if is_spread { "spread" } else { "fill" },
            scheduler,
            schedulers: self.schedulers,
            nodes: self.nodes,
            pods,
            backlog: self.backlog,
            singly: shape == Shape::Single,
            members: self.common.cluster.members,
            elections,
            placed,
            per_second: (placed as f64 / seconds_since(started)).floor(),
            seconds: seconds_since(started),
            seconds_with_startup: self.backlog.then(|| seconds_since(launched)),
            valid: audit.confirms(placed, complete) && spreading.as_ref().is_none_or(Spreading::is_kept),
            spreading,
            afterwards,
            cost,
            audit,
            complete,
        })?)
    }
}

/// Returns when the first of the schedulers began to plan its first transaction.
async fn first_round(client: &Client, schedulers: &[String]) -> Result<Timestamp> {
    let mut firsts = Vec::new();
    for scheduler in schedulers {
        let mut journal = client.journal(JournalQuery::default().author(scheduler)).await?;
        while let Some(entry) = journal.next().await? {
            if let Some(round) = entry.round() {
                firsts.push(round.time);
                break;
            }
        }
    }
    firsts.into_iter().min().context("no scheduler placed anything within the limit")
}
