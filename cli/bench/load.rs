//! The nodes and pods that the workloads share, and the flags that go with them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use clap::builder::RangedU64ValueParser;
use futures_util::{StreamExt, TryStreamExt, stream};
use omega_client::testing::{node, pod};
use omega_client::{Client, Draft, Group, Mirror, Timestamp, limits, now};

use crate::output::Encoding;
use crate::serve::Policy;

const ZONES: u64 = 10;
const GROUP_SIZE: u64 = 100;
pub const PODS_THAT_FIT_A_NODE: u64 = 64;
const SUBMISSIONS_IN_FLIGHT: usize = 16;

#[derive(Args)]
pub struct Common {
    /// The policy that places the pods
    #[arg(long, value_enum, default_value_t = Policy::Batch)]
    pub scheduler: Policy,
    /// Stop after this many seconds, and report what was placed
    #[arg(long, value_name = "SECONDS", default_value_t = 180)]
    limit: u32,
    /// Where to make the store's temporary folder; it must be on a disk
    #[arg(long, value_name = "DIR", default_value = "/var/tmp")]
    pub data: PathBuf,
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Encoding>,
}

impl Common {
    /// How many placements were seen, and when the last was, or the limit was reached.
    pub async fn watch(&self, mirror: &mut Mirror, wanted: u64) -> Result<(u64, Timestamp)> {
        let (mut placed, deadline) = (0, tokio::time::Instant::now() + Duration::from_secs(self.limit.into()));
        while placed < wanted
            && let Ok(deltas) = tokio::time::timeout_at(deadline, mirror.changed()).await
        {
            placed += deltas?.iter().filter(|delta| delta.object().placement().is_some()).count() as u64;
        }
        Ok((placed, now()))
    }
}

pub fn object_count() -> RangedU64ValueParser {
    (1..=limits::MAX_REPLICAS).into()
}

/// Times are whole milliseconds, so one more keeps a rate from being rounded up.
pub fn seconds_between(start: Timestamp, end: Timestamp) -> f64 {
    (end.since(start).as_millis() + 1) as f64 / 1000.0
}

pub async fn create_nodes(client: &Client, count: u64) -> Result<()> {
    create(client, count, |index| {
        node(&format!("node-{index:05} cpu=32 memory=128Gi pods=110 zone=zone-{}", index % ZONES))
    })
    .await
}

/// The groups go to the schedulers in turn.
pub async fn create_pods(client: &Client, count: u64, schedulers: &[String]) -> Result<()> {
    let templates: Vec<Draft> =
        schedulers.iter().map(|name| pod(&format!("pod scheduler={name} cpu=500m memory=1Gi"))).collect();
    let draft = |index: u64| {
        let group = index / GROUP_SIZE;
        let mut pod = templates[group as usize % templates.len()].clone();
        pod.key.name = format!("pod-{index:07}").into();
        pod.labels = pod.labels.with("group", &format!("group-{group:05}"));
        pod
    };
    create(client, count, draft).await
}

/// One transaction for each hundred objects.
async fn create(client: &Client, count: u64, draft: impl Fn(u64) -> Draft) -> Result<()> {
    let group = |first: u64| (first..count.min(first + GROUP_SIZE)).map(&draft).fold(Group::new(), Group::create);
    let commits = stream::iter((0..count).step_by(GROUP_SIZE as usize)).map(|first| client.commit_group(group(first)));
    Ok(commits.buffered(SUBMISSIONS_IN_FLIGHT).try_for_each(async |_| Ok(())).await?)
}
