//! What agents cost the store while nothing happens. Each simulated agent keeps the same calls open as a real one.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use futures_util::{StreamExt, TryStreamExt, stream};
use omega_agent::LEASE_TERM;
use omega_core::hold_node_lease;
use omega_core::node_calls;
use omega_core::node_calls::NodeCalls;
use omega_core::usage::NodeUsage;
use omega_core::watch_node;
use omega_core::{Client, Config, FAKE_ANNOTATION, Group, Lease, Mirror};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::cluster::ClusterFlags;
use super::load::fake_node;
use super::meter::{Meter, joined, rounded_up};
use crate::note;

const JOINING_AT_ONCE: usize = 16;

#[derive(Args)]
pub struct Idle {
    /// Nodes, each with a connection, a lease and a watch of its own
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    agents: u64,
    /// How long to measure
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    #[command(flatten)]
    cluster: ClusterFlags,
}

async fn join(config: &Config, index: u64) -> Result<(Mirror, Lease, NodeCalls)> {
    let (client, mut node) = (Client::connect(config).await?, fake_node(index));
    node.annotations = node.annotations.without(FAKE_ANNOTATION);
    let name = node.key.name.clone();
    let (_, usage) = watch::channel(Some(NodeUsage { cpu_millis: 10, memory_bytes: 1 << 30, containers: Vec::new() }));
    let (mirror, lease) =
        (watch_node(&client, &name).await?, hold_node_lease(&client, &name, &name, LEASE_TERM, usage).await?);
    client.commit_group(Group::new().create(node)).await?;
    Ok((mirror, lease, node_calls::serve(&client, &name)))
}

impl Idle {
    pub async fn run(&self) -> Result<Value> {
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
        let (cluster, client) = self.cluster.start().await?;
        note(format!("connecting {} agents", self.agents));
        let config = cluster.config()?;
        let joining = stream::iter(0..self.agents).map(|index| join(&config, index)).buffer_unordered(JOINING_AT_ONCE);
        let agents: Vec<_> = joining.try_collect().await.context("an agent could not join; see `ulimit -Hn`")?;

        let (before, meter, start) = (client.revision().await?, Meter::read(&cluster)?, Instant::now());
        tokio::time::sleep(Duration::from_secs(self.seconds.into())).await;
        let (cost, seconds, after) = (meter.cost(&cluster)?, start.elapsed().as_secs_f64(), client.revision().await?);
        let ready = client.mirror().await?.cell().nodes().iter().filter(|node| node.is_ready()).count();
        let own = json!({
            "peer": "omega",
            "workload": "idle",
            "members": self.cluster.members,
            "agents": self.agents,
            "seconds": rounded_up(seconds),
            "store_cores": rounded_up(cost.server_cpu_s / seconds),
            "log_writes": after.0 - before.0,
            "valid": ready == agents.len(),
        });
        Ok(joined([own, json!(cost)]))
    }
}
