//! The rate of placements against the size of the cell.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use omega_schedulers::Policy;
use omega_sim::Plot;
use serde_json::{Value, json};

use super::cluster::ClusterFlags;
use super::fill::Fill;
use super::load::{Common, Shape, object_count};

const PODS_FOR_A_NODE: u64 = 20;
const POLICIES: [Policy; 2] = [Policy::Batch, Policy::Service];
const LIMIT_SECONDS: u32 = 600;

#[derive(Args)]
pub struct Scale {
    /// The sizes of the cells, each of which gets a backlog of 20 pods for a node
    #[arg(long, value_delimiter = ',', default_value = "1000,5000,10000,25000,50000", value_parser = object_count())]
    nodes: Vec<u64>,
    /// Draw the rates into this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Scale {
    pub async fn run(&self) -> Result<Value> {
        let mut sizes = Vec::new();
        for &nodes in &self.nodes {
            let pods = nodes * PODS_FOR_A_NODE;
            let mut size = json!({"nodes": nodes, "pods": pods});
            for scheduler in POLICIES {
                let common = Common { scheduler, limit: LIMIT_SECONDS, cluster: self.cluster.clone() };
                let report = Fill::of_backlog(nodes, pods, common).run(Shape::Plain).await?;
                ensure!(report["valid"] == true && report["complete"] == true, "a run is invalid: {report}");
                size[scheduler.name()] = report["per_second"].clone();
            }
            sizes.push(size);
        }
        if let Some(path) = &self.plot {
            std::fs::write(path, plot(&sizes).to_svg()).with_context(|| format!("cannot write {}", path.display()))?;
        }
        let members = self.cluster.members;
        Ok(json!({"peer": "omega", "workload": "scale", "members": members, "sizes": sizes, "valid": true}))
    }
}

fn plot(sizes: &[Value]) -> Plot {
    let line = |name: &str| {
        let points = sizes.iter().filter_map(|size| Some((size["nodes"].as_f64()?, size[name].as_f64()? / 1000.0)));
        (name.to_owned(), points.collect())
    };
    let lines = POLICIES.map(|policy| line(policy.name()));
    Plot::new("Thousands of placements a second", "nodes, with 20 pods for each", lines.into(), false)
}
