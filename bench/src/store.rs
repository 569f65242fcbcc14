//! Measures the commit rate. Each writer updates its own ConfigMap by compare-and-swap, as fast as the store answers.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use futures_util::future::try_join_all;
use omega_core::{Client, Draft, Group, Key, Revision, Rule, Uid};
use serde::Serialize;
use serde_json::{Value, json};

use super::cluster::ClusterFlags;
use super::meter::{Cost, Meter, Percentiles, rounded_up};

const VALUE_BYTES: usize = 256;

#[derive(Args)]
pub struct Store {
    /// Writers, each with one compare-and-swap of 256 bytes in flight
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..=1024))]
    clients: u16,
    /// Connections, which the writers share
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    connections: u16,
    /// How long to write
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=600))]
    seconds: u32,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(Serialize)]
struct Report {
    peer: &'static str,
    workload: &'static str,
    members: u64,
    clients: u16,
    connections: u16,
    transactions: usize,
    per_second: f64,
    seconds: f64,
    #[serde(flatten)]
    times: Percentiles,
    #[serde(flatten)]
    cost: Cost,
    valid: bool,
}

struct Writer {
    client: Client,
    key: Key,
    uid: Uid,
    version: Revision,
    times: Vec<Duration>,
}

/// Returns a writer's object, whose value is the number of swaps so far.
fn draft(key: &Key, swaps: usize) -> Draft {
    Draft::new(key.clone(), json!({"data": {"value": format!("{swaps:0VALUE_BYTES$}")}}))
}

impl Writer {
    async fn new(client: Client, index: u16) -> Result<Writer> {
        let key = Key::new("ConfigMap", "default", format!("key-{index}"));
        client.commit_group(Group::new().create(draft(&key, 0))).await?;
        let object = client.get(&key).await?.context("a key has gone")?;
        Ok(Writer { client, key, uid: object.uid(), version: object.spec_stamp().revision(), times: Vec::new() })
    }

    fn swap(&self, version: Revision) -> Group {
        Group::new().if_spec_at(self.uid, version).update(self.uid, draft(&self.key, self.times.len() + 1))
    }

    async fn write_until(&mut self, end: Instant) -> Result<()> {
        while let Some(start) = Some(Instant::now()).filter(|now| *now < end) {
            let mut receipt = self.client.commit(self.swap(self.version).into()).await?;
            receipt.verdicts.pop().context("a swap has no verdict")??;
            self.version = receipt.revision;
            self.times.push(start.elapsed());
        }
        Ok(())
    }

    /// Whether a stale swap is refused, and the stored value counts all the accepted swaps.
    async fn audit(&self) -> Result<bool> {
        let stale = self.client.commit(self.swap(Revision(self.version.0 - 1)).into()).await?;
        let object = self.client.get(&self.key).await?.context("a key has gone")?;
        let is_refused = matches!(&stale.verdicts[..], [Err(refusal)] if refusal.rule() == Rule::Version);
        Ok(is_refused && *object.body() == draft(&self.key, self.times.len()).body)
    }
}

impl Store {
    pub async fn run(&self) -> Result<Value> {
        let (cluster, _) = self.cluster.start().await?;
        let config = cluster.config()?;
        let connections = try_join_all((0..self.connections).map(|_| Client::connect(&config))).await?;
        let writers = connections.iter().cycle().zip(0..self.clients);
        let mut writers = try_join_all(writers.map(|(client, index)| Writer::new(client.clone(), index))).await?;
        let (meter, start) = (Meter::read(&cluster)?, Instant::now());
        let end = start + Duration::from_secs(self.seconds.into());
        try_join_all(writers.iter_mut().map(|writer| writer.write_until(end))).await?;
        let (seconds, cost) = (start.elapsed().as_secs_f64(), meter.cost(&cluster)?);
        let valid = try_join_all(writers.iter().map(Writer::audit)).await?.into_iter().all(|is_sound| is_sound);
        let times = Vec::from_iter(writers.into_iter().flat_map(|writer| writer.times));
        Ok(json!(Report {
            peer: "omega",
            workload: "store",
            members: self.cluster.members,
            clients: self.clients,
            connections: self.connections,
            transactions: times.len(),
            per_second: (times.len() as f64 / seconds).floor(),
            seconds: rounded_up(seconds),
            times: Percentiles::of(times),
            cost,
            valid,
        }))
    }
}
