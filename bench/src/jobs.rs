//! Fills an empty cell through Jobs, as a user would: the clock runs from the start of `omega apply` until a watch shows
//! every pod placed.

use anyhow::{Result, ensure};
use clap::Args;
use omega_core::now;
use serde_json::{Value, json};

use super::cluster::DataFlag;
use super::load::{PODS_THAT_FIT_A_NODE, create_nodes, object_count, seconds_between, watch_placements};
use super::meter::{Meter, joined};
use crate::audit::audit;
use crate::note;

const PODS_OF_A_JOB: u64 = 15;

#[derive(Args)]
pub struct Jobs {
    /// Nodes of 32 CPUs, 128 GiB and 110 pods
    #[arg(long, default_value_t = 5000, value_parser = object_count())]
    nodes: u64,
    /// Jobs of 15 pods, each of 500m and 1 GiB
    #[arg(long, default_value_t = 2000, value_parser = object_count())]
    jobs: u64,
    /// Stop after this many seconds, and report what was placed
    #[arg(long, value_name = "SECONDS", default_value_t = 180)]
    limit: u32,
    #[command(flatten)]
    data: DataFlag,
}

fn manifest(number: u64) -> String {
    format!(
        "---
apiVersion: batch/v1
kind: Job
metadata: {{name: job-{number:05}}}
spec:
  parallelism: {PODS_OF_A_JOB}
  completions: {PODS_OF_A_JOB}
  template:
    spec:
      restartPolicy: Never
      containers:
      - {{name: main, image: none, resources: {{requests: {{cpu: 500m, memory: 1Gi}}}}}}
"
    )
}

impl Jobs {
    pub async fn run(&self) -> Result<Value> {
        let (cluster, client) = self.data.start_whole_cell().await?;
        let (pods, file) = (self.jobs * PODS_OF_A_JOB, cluster.cell_folder().with_file_name("jobs.yaml"));
        note(format!("placing {} Jobs on {} nodes", self.jobs, self.nodes));
        create_nodes(&client, self.nodes).await?;
        std::fs::write(&file, String::from_iter((0..self.jobs).map(manifest)))?;
        let (mut mirror, wanted) = (client.mirror().await?, pods.min(self.nodes * PODS_THAT_FIT_A_NODE));
        let (meter, started) = (Meter::read(&cluster)?, now());
        let apply = async {
            let output = cluster.command()?.args(["apply", "-f"]).arg(&file).output().await?;
            ensure!(output.status.success(), "`omega apply` failed: {}", String::from_utf8_lossy(&output.stderr));
            Ok(())
        };
        let ((), (placed, ended)) = tokio::try_join!(apply, watch_placements(&mut mirror, wanted, self.limit))?;
        let (cost, audit, seconds) = (meter.cost(&cluster)?, audit(&client).await?, seconds_between(started, ended));
        let own = json!({
            "peer": "omega",
            "workload": "jobs",
            "nodes": self.nodes,
            "pods": pods,
            "placed": placed,
            "seconds": seconds,
            "per_second": (placed as f64 / seconds).floor(),
            "valid": placed == wanted && audit.confirms(placed, true),
        });
        Ok(joined([own, json!(cost), json!(audit)]))
    }
}
