//! Fills an empty cell. A pod counts as placed when a client's watch shows the committed placement.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use futures_util::{StreamExt, TryStreamExt, stream};
use omega_client::testing::{node, pod};
use omega_client::{Client, Draft, Group, JournalQuery, Mirror, Timestamp, limits, now};
use serde::Serialize;
use serde_json::Value;

use super::meter::{Cost, Meter};
use super::rig::Rig;
use crate::audit::{Audit, audit};
use crate::output::{self, Encoding};
use crate::serve::Policy;

const ZONES: u64 = 10;
const GROUP_SIZE: u64 = 100;
const PODS_THAT_FIT_A_NODE: u64 = 64;
const SUBMISSIONS_IN_FLIGHT: usize = 16;

#[derive(Args)]
pub struct Fill {
    /// Nodes of 32 CPUs, 128 GiB and 110 pods
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(1..=limits::MAX_REPLICAS as i64))]
    nodes: u32,
    /// Pods of 500m and 1 GiB, submitted in groups of 100
    #[arg(long, default_value_t = 30_000, value_parser = clap::value_parser!(u32).range(1..=limits::MAX_REPLICAS as i64))]
    pods: u32,
    /// Submit all pods first, and time only the scheduling
    #[arg(long)]
    backlog: bool,
    /// The scheduler that places them
    #[arg(long, value_enum, default_value_t = Policy::Batch)]
    scheduler: Policy,
    /// Stop after this many seconds, and report what was placed
    #[arg(long, value_name = "SECONDS", default_value_t = 180)]
    limit: u32,
    /// Where to make the store's temporary folder; it must be on a disk
    #[arg(long, value_name = "DIR", default_value = "/var/tmp")]
    data: PathBuf,
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Encoding>,
}

#[derive(Serialize)]
struct Report {
    peer: &'static str,
    workload: &'static str,
    scheduler: &'static str,
    nodes: u32,
    pods: u32,
    backlog: bool,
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
        let (mut rig, client) = Rig::start(&self.data).await?;
        let (nodes, pods, scheduler) = (u64::from(self.nodes), u64::from(self.pods), self.scheduler.name());
        output::note(format!("placing {pods} pods on {nodes} nodes with {scheduler}"));
        create(&client, nodes, |index| {
            node(&format!("node-{index:05} cpu=32 memory=128Gi pods=110 zone=zone-{}", index % ZONES))
        })
        .await?;
        let template = pod(&format!("pod scheduler={scheduler} cpu=500m memory=1Gi"));
        let submit = create(&client, pods, |index| {
            let mut pod = template.clone();
            pod.key.name = format!("pod-{index:07}").into();
            pod.labels = pod.labels.with("group", &format!("group-{:05}", index / GROUP_SIZE));
            pod
        });
        let (wanted, limit) = (pods.min(nodes * PODS_THAT_FIT_A_NODE), Duration::from_secs(self.limit.into()));
        let command = ["scheduler", scheduler];

        let (meter, launched, (placed, ended));
        if self.backlog {
            submit.await?;
            let mut mirror = client.mirror().await?;
            (meter, launched) = (Meter::read(&rig)?, now());
            ((), (placed, ended)) =
                tokio::try_join!(rig.spawn("scheduler", &command), watch(&mut mirror, wanted, limit))?;
        } else {
            rig.spawn("scheduler", &command).await?;
            let mut mirror = client.mirror().await?;
            (meter, launched) = (Meter::read(&rig)?, now());
            ((), (placed, ended)) = tokio::try_join!(submit, watch(&mut mirror, wanted, limit))?;
        }
        let cost = meter.cost(&rig)?;
        let started = if self.backlog { first_round(&client, scheduler).await? } else { launched };
        // Times are whole milliseconds, so one more keeps the rate from being rounded up.
        let seconds_since = |start| (ended.since(start).as_millis() + 1) as f64 / 1000.0;
        let audit = audit(&client).await?;
        let complete = placed == wanted;
        Ok(serde_json::to_value(Report {
            peer: "omega",
            workload: "fill",
            scheduler,
            nodes: self.nodes,
            pods: self.pods,
            backlog: self.backlog,
            placed,
            per_second: (placed as f64 / seconds_since(started)).floor(),
            seconds: seconds_since(started),
            seconds_with_startup: self.backlog.then(|| seconds_since(launched)),
            valid: audit.overcommitted_nodes == 0
                && if complete { audit.placed == placed } else { audit.placed >= placed },
            cost,
            audit,
            complete,
        })?)
    }
}

/// One transaction for each hundred objects.
async fn create(client: &Client, count: u64, draft: impl Fn(u64) -> Draft) -> Result<()> {
    let group = |first: u64| (first..count.min(first + GROUP_SIZE)).map(&draft).fold(Group::new(), Group::create);
    let commits = stream::iter((0..count).step_by(GROUP_SIZE as usize)).map(|first| client.commit_group(group(first)));
    Ok(commits.buffered(SUBMISSIONS_IN_FLIGHT).try_for_each(async |_| Ok(())).await?)
}

/// How many placements were seen, and when the last was, or the limit was reached.
async fn watch(mirror: &mut Mirror, wanted: u64, limit: Duration) -> Result<(u64, Timestamp)> {
    let (mut placed, deadline) = (0, tokio::time::Instant::now() + limit);
    while placed < wanted
        && let Ok(deltas) = tokio::time::timeout_at(deadline, mirror.changed()).await
    {
        placed += deltas?.iter().filter(|delta| delta.object().placement().is_some()).count() as u64;
    }
    Ok((placed, now()))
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
