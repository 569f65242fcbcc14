//! Times a simulation on one core, from reading its files to its report.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use omega_sim::{Scenario, Simulator};
use serde_json::{Value, json};

#[derive(Args)]
pub struct Sim {
    /// The scenario, which must place all its jobs to be valid
    scenario: PathBuf,
    /// Replace one field of it
    #[arg(long, value_name = "FIELD=VALUE")]
    set: Vec<String>,
}

impl Sim {
    pub async fn run(&self) -> Result<Value> {
        let (start, (scenario, settings)) = (Instant::now(), (self.scenario.clone(), self.set.clone()));
        let (sender, outcome) = tokio::sync::oneshot::channel();
        // This is a thread and not a task, since the runtime would wait for a task after an interrupt.
        std::thread::spawn(move || {
            let scenario = Scenario::read(scenario, &Vec::from_iter(settings.iter().map(String::as_str)));
            drop(sender.send(scenario.and_then(|scenario| Simulator::new().threads(1).run(&scenario))));
        });
        let (report, seconds) = (outcome.await??, start.elapsed().as_secs_f64());
        let runs = || report.cases.iter().flat_map(|case| &case.runs);
        let pods: f64 = runs().map(|run| run.cell.pods_placed).sum();
        Ok(json!({
            "workload": "sim",
            "pods_placed": pods as u64,
            "simulated_seconds": runs().map(|run| run.seconds).sum::<f64>().round() as u64,
            "seconds": (seconds * 10.0).ceil() / 10.0,
            "per_second": (pods / seconds) as u64,
            "valid": runs().all(|run| run.cell.jobs_placed == run.cell.jobs),
        }))
    }
}
