//! Submits pods one at a time, and times each until a client's watch shows it placed, or running.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use omega_core::testing::pod;
use omega_core::{Client, Draft, Group, Object, Phase};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{interval, timeout};

use super::cluster::{AGENT, Cluster};
use super::load::{Common, POD_REQUESTS, create_nodes, object_count};
use super::meter::{Cost, Meter, Percentiles};
use crate::audit::{Audit, audit};
use crate::note;

#[derive(Args)]
pub struct Latency {
    /// Nodes of 32 CPUs, 128 GiB and 110 pods
    #[arg(long, default_value_t = 5000, value_parser = object_count())]
    nodes: u64,
    #[command(flatten)]
    paced: Paced,
}

#[derive(Args)]
pub struct Paced {
    /// Pods, each of which is submitted once the last has arrived
    #[arg(long, default_value_t = 500, value_parser = object_count())]
    pods: u64,
    /// Pods a second, at most
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    rate: u32,
    #[command(flatten)]
    common: Common,
}

#[derive(Serialize)]
struct Report {
    peer: &'static str,
    workload: &'static str,
    scheduler: &'static str,
    members: u64,
    nodes: usize,
    pods: u64,
    placed: u64,
    #[serde(flatten)]
    times: Percentiles,
    #[serde(flatten)]
    cost: Cost,
    #[serde(flatten)]
    audit: Audit,
    valid: bool,
    complete: bool,
}

impl Latency {
    pub async fn run(&self) -> Result<Value> {
        let (mut cluster, client) = self.paced.common.cluster.start().await?;
        create_nodes(&client, self.nodes).await?;
        let model = pod(&format!("pod scheduler={} {POD_REQUESTS}", self.paced.common.scheduler.name()));
        Ok(json!(self.paced.time(&mut cluster, &client, model, |pod| pod.placement().is_some()).await?))
    }
}

impl Paced {
    /// Times the start of pods that are host processes, each of which sleeps for a second.
    pub async fn run_processes(&self) -> Result<Value> {
        let (mut cluster, client) = self.common.cluster.start().await?;
        cluster.spawn(AGENT, &["agent", "--data", "agent", "--name", "bench", "--stop-pods"]).await?;
        let resources = json!({"requests": {"cpu": "10m"}, "limits": {"memory": "16Mi"}});
        let containers = json!([{"name": "main", "command": ["sleep", "1"], "resources": resources}]);
        let (mut model, scheduler) = (pod("pod"), self.common.scheduler.name());
        let spec = json!({"schedulerName": scheduler, "restartPolicy": "Never", "containers": containers});
        model.body = json!({"apiVersion": "v1", "spec": spec}).into();
        let has_started = |pod: &Object| matches!(pod.phase(), Phase::Running | Phase::Succeeded);
        let report = self.time(&mut cluster, &client, model, has_started).await?;
        // The audit counts no pod that has ended.
        Ok(json!(Report { workload: "start", valid: report.audit.overcommitted_nodes == 0, ..report }))
    }

    async fn time(
        &self,
        cluster: &mut Cluster,
        client: &Client,
        model: Draft,
        is_there: fn(&Object) -> bool,
    ) -> Result<Report> {
        let (scheduler, limit) = (self.common.scheduler.name(), Duration::from_secs(self.common.limit.into()));
        note(format!("submitting {} pods at {} a second", self.pods, self.rate));
        cluster.start_scheduler(scheduler, scheduler, &[]).await?;
        let (mut mirror, mut pace) = (client.mirror().await?, interval(Duration::from_secs(1) / self.rate));
        let (meter, began, mut times) = (Meter::read(cluster)?, Instant::now(), Vec::new());
        for index in (0..self.pods).take_while(|_| began.elapsed() < limit) {
            let mut pod = model.clone();
            pod.key.name = format!("pod-{index:07}").into();
            pace.tick().await;
            let (key, start) = (pod.key.clone(), Instant::now());
            let arrival = async {
                while !mirror.cell().get(&key).is_some_and(is_there) {
                    mirror.changed().await?;
                }
                Ok(start.elapsed())
            };
            let both = async { tokio::try_join!(client.commit_group(Group::new().create(pod)), arrival) };
            let late = || format!("{key} got nowhere within the limit; is there room for it?");
            times.push(timeout(limit, both).await.with_context(late)??.1);
        }
        let (cost, audit, placed) = (meter.cost(cluster)?, audit(client).await?, times.len() as u64);
        Ok(Report {
            peer: "omega",
            workload: "latency",
            scheduler,
            members: self.common.cluster.members,
            nodes: audit.nodes,
            pods: self.pods,
            placed,
            times: Percentiles::of(times),
            valid: audit.confirms(placed, true),
            cost,
            audit,
            complete: placed == self.pods,
        })
    }
}
