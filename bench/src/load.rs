//! The nodes and pods that the workloads share, and the flags that go with them.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use clap::builder::{RangedI64ValueParser, RangedU64ValueParser};
use futures_util::{StreamExt, TryStreamExt, stream};
use omega_core::testing::{node, pod};
use omega_core::{Client, Draft, Group, Mirror, Object, Timestamp, limits, now};
use omega_schedulers::Policy;

use super::cluster::ClusterFlags;

const ZONES: u64 = 10;
pub const GROUP_SIZE: u64 = 100;
pub const PODS_THAT_FIT_A_NODE: u64 = 64;
pub const NODE_CPU_MILLIS: u64 = 32_000;
pub const POD_REQUESTS: &str = "cpu=500m memory=1Gi";
const SUBMISSIONS_IN_FLIGHT: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// All pods are alike.
    Plain,
    /// No two pods of a group share a node, and the group's counts in any two zones differ by at most one.
    Spread,
    /// Each pod comes in a transaction of its own, with a request that no other has.
    Single,
}

#[derive(Args)]
pub struct Common {
    /// The policy that places the pods
    #[arg(long, value_enum, default_value_t = Policy::Batch)]
    pub scheduler: Policy,
    /// Stop after this many seconds, and report what was placed
    #[arg(long, value_name = "SECONDS", default_value_t = 180)]
    pub limit: u32,
    #[command(flatten)]
    pub cluster: ClusterFlags,
}

impl Common {
    /// Returns the names of `count` schedulers. A lone scheduler has its policy's name.
    pub fn scheduler_names(&self, count: u16) -> Vec<String> {
        let policy = self.scheduler.name();
        if count == 1 { vec![policy.into()] } else { (0..count).map(|index| format!("{policy}-{index}")).collect() }
    }

    /// Waits for `wanted` placements or the time limit, and returns how many it saw and when it stopped.
    pub async fn watch(&self, mirror: &mut Mirror, wanted: u64) -> Result<(u64, Timestamp)> {
        watch_placements(mirror, wanted, self.limit).await
    }
}

pub async fn watch_placements(mirror: &mut Mirror, wanted: u64, limit_seconds: u32) -> Result<(u64, Timestamp)> {
    let (mut placed, deadline) = (0, tokio::time::Instant::now() + Duration::from_secs(limit_seconds.into()));
    let is_placed = |side: &Option<Object>| side.as_ref().is_some_and(|pod| pod.placement().is_some());
    while placed < wanted
        && let Ok(deltas) = tokio::time::timeout_at(deadline, mirror.changed()).await
    {
        placed += deltas?.iter().filter(|delta| !is_placed(&delta.before) && is_placed(&delta.after)).count() as u64;
    }
    Ok((placed, now()))
}

pub fn scheduler_count() -> RangedI64ValueParser<u16> {
    clap::value_parser!(u16).range(1..=256)
}

pub fn object_count() -> RangedU64ValueParser {
    (1..=limits::MAX_REPLICAS).into()
}

/// Returns the time between two timestamps. They are whole milliseconds, so one is added to keep a rate from being
/// rounded up.
pub fn seconds_between(start: Timestamp, end: Timestamp) -> f64 {
    (end.since(start).as_millis() + 1) as f64 / 1000.0
}

pub async fn create_nodes(client: &Client, count: u64) -> Result<()> {
    create(client, count, GROUP_SIZE, fake_node).await
}

pub fn fake_node(index: u64) -> Draft {
    node(&format!("node-{index:05} cpu={NODE_CPU_MILLIS}m memory=128Gi pods=110 zone=zone-{}", index % ZONES))
}

/// Creates pods in groups, which go to the schedulers in turn.
pub async fn create_pods(client: &Client, count: u64, shape: Shape, schedulers: &[String]) -> Result<()> {
    let of_group = |group: u64, settings: &str| {
        let scheduler = &schedulers[group as usize % schedulers.len()];
        pod(&format!("pod scheduler={scheduler} @group=group-{group:05} {settings}"))
    };
    let rules = if shape == Shape::Spread { "apart=node spread=zone" } else { "" };
    let groups = 0..count.div_ceil(GROUP_SIZE);
    let templates = Vec::from_iter(groups.map(|group| of_group(group, &format!("{POD_REQUESTS} {rules}"))));
    let draft = |index: u64| {
        let mut pod = match shape {
            Shape::Single => of_group(index / GROUP_SIZE, &format!("cpu=500m memory={}", (1 << 30) + index)),
            _ => templates[(index / GROUP_SIZE) as usize].clone(),
        };
        pod.key.name = format!("pod-{index:07}").into();
        pod
    };
    create(client, count, if shape == Shape::Single { 1 } else { GROUP_SIZE }, draft).await
}

/// Creates `count` objects, `at_once` of them in each transaction.
pub async fn create(client: &Client, count: u64, at_once: u64, draft: impl Fn(u64) -> Draft) -> Result<()> {
    let group = |first: u64| (first..count.min(first + at_once)).map(&draft).fold(Group::new(), Group::create);
    let commits = stream::iter((0..count).step_by(at_once as usize)).map(|first| client.commit_group(group(first)));
    Ok(commits.buffered(SUBMISSIONS_IN_FLIGHT).try_for_each(async |_| Ok(())).await?)
}
