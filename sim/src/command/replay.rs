//! `omega sim replay`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use omega_core::{Client, Config, Revision};
use omega_terminal::moment::{Moment, revisions};
use omega_terminal::usage::usage;

use super::present::{Common, Files, Format, print};
use super::words;
use crate::{History, Simulator};

#[derive(Args)]
pub struct Replay {
    /// What `omega txn export --for-replay` wrote [default: the journal of the live cell]
    file: Option<PathBuf>,
    /// Start at this revision or time of the live cell [default: the journal's start]
    #[arg(long, value_name = "REV|TIME", conflicts_with = "file")]
    since: Option<Moment>,
    /// End at this revision or time
    #[arg(long, value_name = "REV|TIME", conflicts_with_all = ["file", "decision"])]
    until: Option<Moment>,
    /// A policy for all schedulers, or some as in batch=best-fit,spot=random; repeat it to compare [default: batch, and service]
    #[arg(long)]
    policy: Vec<String>,
    /// A manifest with queues, which the replays use in place of the real objects of the same names
    #[arg(long, value_name = "FILE", conflicts_with = "decision")]
    queues: Option<PathBuf>,
    /// Only decide this transaction again, on the revision and with the seed that it was planned with
    #[arg(long, value_name = "REV", conflicts_with_all = ["seeds", "html", "plots", "jobs", "placements"])]
    decision: Option<u64>,
    /// Run each policy with the seeds from 1 to this
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    common: Common,
}

impl Replay {
    pub async fn run(self, simulator: &Simulator, config: Option<&Path>) -> Result<()> {
        let (decision, policies) = (self.decision.map(Revision), words(&self.policy));
        if decision.is_some() && (policies.len() > 1 || self.common.output == Some(Format::Csv)) {
            return Err(usage("--decision takes one --policy, and prints a table, JSON or YAML"));
        }
        self.files.check()?;
        let mut history = match &self.file {
            Some(file) => History::read(file)?,
            None => {
                let client = Client::connect(&Config::load(config)?).await?;
                let (first, last) =
                    revisions(&client, self.since, decision.map(Moment::Revision).or(self.until)).await?;
                History::of_cell(&client, first, last).await?
            }
        };
        if let Some(file) = &self.queues {
            history.set_queues(file)?;
        }
        if let Some(revision) = decision {
            let rerun = self
                .common
                .simulate(simulator, |simulator| simulator.rerun(&history, revision, policies.first().copied()))?;
            return print(self.common.output, || serde_json::json!(rerun), String::new, || rerun.to_string());
        }
        let variants = if policies.is_empty() { vec!["batch", "service"] } else { policies };
        let report = self
            .common
            .simulate(simulator, |simulator| self.files.prepare(simulator).replay(&history, &variants, self.seeds))?;
        self.files.present(&report, self.common.output)
    }
}
