//! `omega sim`.

mod packing;
mod present;
mod replay;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, Subcommand};
use omega_sim::Scenario;

use self::present::{Common, Files};

const PAPER_PAGE: &str = "omega-paper.html";

#[derive(Subcommand)]
pub enum Sim {
    /// Run a scenario, and report how each scheduler fared
    Run {
        /// A YAML file with nodes, schedulers and workloads
        scenario: PathBuf,
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Compare seven architectures as the Omega paper does, and draw the curves into omega-paper.html
    Paper {
        /// Only print the scenario, to start one of your own from
        #[arg(long, exclusive = true)]
        print: bool,
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Measure how much of a cell's GPUs a policy allocates
    Pack(packing::Pack),
    /// Find the fewest machines on which a policy can place a workload
    Compact(packing::Compact),
    /// Run a cell's history under other policies, or make one past decision again
    Replay(replay::Replay),
}

#[derive(Args)]
pub struct RunFlags {
    /// Replace one field of the scenario, such as schedulers[0].policy=best-fit
    #[arg(long, value_name = "FIELD=VALUE")]
    set: Vec<String>,
    /// Run each case with the seeds from 1 to this [default: the scenario's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    seeds: Option<u64>,
    /// Run only these variants
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    only: Vec<String>,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    common: Common,
}

pub fn words(texts: &[String]) -> Vec<&str> {
    texts.iter().map(String::as_str).collect()
}

impl Sim {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        match self {
            Sim::Run { scenario, flags } => flags.run(|settings| Scenario::read(&scenario, settings)),
            Sim::Paper { print: true, .. } => crate::output::print(Scenario::PAPER),
            Sim::Paper { mut flags, .. } => {
                flags.files.default_to(PAPER_PAGE);
                flags.run(|settings| Scenario::parse("paper.yaml", Scenario::PAPER, settings))
            }
            Sim::Pack(pack) => pack.run(),
            Sim::Compact(compact) => compact.run(),
            Sim::Replay(replay) => replay.run(config).await,
        }
    }
}

impl RunFlags {
    fn run(mut self, read: impl FnOnce(&[&str]) -> omega_sim::Result<Scenario>) -> Result<()> {
        self.set.extend(self.seeds.map(|seeds| format!("seeds={seeds}")));
        let mut scenario = read(&words(&self.set))?;
        if !self.only.is_empty() {
            scenario = scenario.only(&words(&self.only))?;
        }
        self.files.check()?;
        let report = self.common.simulate(|simulator| self.files.prepare(simulator).run(&scenario))?;
        self.files.present(&report, self.common.output)
    }
}
