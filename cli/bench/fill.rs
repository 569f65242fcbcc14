//! Fills an empty cell. A pod counts as placed when a client's watch shows the committed placement.

use anyhow::{Result, bail};
use clap::Args;
use omega_client::{Client, JournalQuery, Timestamp, now};
use serde::Serialize;
use serde_json::Value;

use super::load::{Common, PODS_THAT_FIT_A_NODE, create_nodes, create_pods, object_count, seconds_between};
use super::meter::{Cost, Meter};
use super::rig::Rig;
use crate::audit::{Audit, audit};
use crate::output;

#[derive(Args)]
pub struct Fill {
    /// Nodes of 32 CPUs, 128 GiB and 110 pods
    #[arg(long, default_value_t = 5000, value_parser = object_count())]
    nodes: u64,
    /// Pods of 500m and 1 GiB, submitted in groups of 100
    #[arg(long, default_value_t = 30_000, value_parser = object_count())]
    pods: u64,
    /// Submit all pods first, and time only the scheduling
    #[arg(long)]
    backlog: bool,
    /// Processes of the store
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=9))]
    members: u64,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Serialize)]
struct Report {
    peer: &'static str,
    workload: &'static str,
    scheduler: &'static str,
    nodes: u64,
    pods: u64,
    backlog: bool,
    members: u64,
    /// After the first, which gave the store its leader.
    elections: u64,
    placed: u64,
    per_second: f64,
    seconds: f64,
    /// With a backlog: from starting the scheduler's process, so with its connecting and reading the cell.
    seconds_with_startup: Option<f64>,
    #[serde(flatten)]
    cost: Cost,
    #[serde(flatten)]
    audit: Audit,
    valid: bool,
    complete: bool,
}

impl Fill {
    pub async fn run(&self) -> Result<Value> {
        let (mut rig, client) = Rig::start(&self.common.data, self.members).await?;
        let first_term = rig.term()?;
        let (nodes, pods, scheduler) = (self.nodes, self.pods, self.common.scheduler.name());
        output::note(format!("placing {pods} pods on {nodes} nodes with {scheduler}"));
        create_nodes(&client, nodes).await?;
        let (names, wanted) = ([scheduler.into()], pods.min(nodes * PODS_THAT_FIT_A_NODE));
        let submit = create_pods(&client, pods, &names);
        let command = ["scheduler", scheduler];

        let (meter, launched, (placed, ended));
        if self.backlog {
            submit.await?;
            let mut mirror = client.mirror().await?;
            (meter, launched) = (Meter::read(&rig)?, now());
            ((), (placed, ended)) =
                tokio::try_join!(rig.spawn("scheduler", &command), self.common.watch(&mut mirror, wanted))?;
        } else {
            rig.spawn("scheduler", &command).await?;
            let mut mirror = client.mirror().await?;
            (meter, launched) = (Meter::read(&rig)?, now());
            ((), (placed, ended)) = tokio::try_join!(submit, self.common.watch(&mut mirror, wanted))?;
        }
        let cost = meter.cost(&rig)?;
        let started = if self.backlog { first_round(&client, scheduler).await? } else { launched };
        let seconds_since = |start| seconds_between(start, ended);
        let audit = audit(&client).await?;
        let complete = placed == wanted;
        Ok(serde_json::to_value(Report {
            peer: "omega",
            workload: "fill",
            scheduler,
            nodes: self.nodes,
            pods: self.pods,
            backlog: self.backlog,
            members: self.members,
            elections: rig.term()? - first_term,
            placed,
            per_second: (placed as f64 / seconds_since(started)).floor(),
            seconds: seconds_since(started),
            seconds_with_startup: self.backlog.then(|| seconds_since(launched)),
            valid: audit.confirms(placed, complete),
            cost,
            audit,
            complete,
        })?)
    }
}

/// When the scheduler began to plan its first transaction.
async fn first_round(client: &Client, scheduler: &str) -> Result<Timestamp> {
    let mut journal = client.journal(JournalQuery::default().author(scheduler)).await?;
    while let Some(entry) = journal.next().await? {
        if let Some(round) = entry.round() {
            return Ok(round.time);
        }
    }
    bail!("the scheduler placed nothing within the limit")
}
