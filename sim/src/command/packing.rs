//! `omega sim pack` and `compact`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use omega_terminal::output::Table;
use serde::Serialize;
use serde_json::{Value, json};

use super::present::{Common, check_folder_of, print, write};
use crate::{Compaction, Packing, PackingInput, Simulator};

#[derive(Args)]
struct Lists {
    /// A CSV file with the columns sn, cpu_milli, memory_mib, gpu and model
    #[arg(long, value_name = "FILE")]
    nodes: PathBuf,
    /// A CSV file with the columns name, cpu_milli, memory_mib, num_gpu, gpu_milli and, if you like, gpu_spec
    #[arg(long, value_name = "FILE")]
    pods: PathBuf,
    /// One or more policies, such as batch, service, random, first-fit, best-fit and fgd
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "batch")]
    policy: Vec<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct Pack {
    #[command(flatten)]
    lists: Lists,
    /// Take the mean of the seeds from 1 to this
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// Also draw what stays unallocated as the cell fills, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

#[derive(Args)]
pub struct Compact {
    #[command(flatten)]
    lists: Lists,
    /// Take the 90th percentile of the seeds from 1 to this
    #[arg(long, value_name = "N", default_value_t = 11, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
}

impl Lists {
    fn measure<T>(
        &self,
        simulator: &Simulator,
        measure: impl Fn(&Simulator, &PackingInput, &str) -> crate::Result<T>,
    ) -> Result<Vec<T>> {
        self.policy.iter().try_for_each(|policy| simulator.check_policy(policy))?;
        let input = PackingInput::read(&self.nodes, &self.pods)?;
        self.policy
            .iter()
            .map(|policy| self.common.simulate(simulator, |simulator| measure(&simulator, &input, policy)))
            .collect()
    }
}

/// Returns the first policy's figures, with those of any other policies under `others`.
fn to_json<T: Serialize>(results: &[T]) -> Value {
    let mut first = json!(results[0]);
    first["others"] = json!(results[1..]);
    first
}

impl Pack {
    pub fn run(self, simulator: &Simulator) -> Result<()> {
        if let Some(file) = &self.plot {
            check_folder_of(file)?;
        }
        let packings =
            self.lists.measure(simulator, |simulator, input, policy| simulator.pack(input, policy, self.seeds))?;
        let table = || {
            let (mut table, percent) =
                (Table::default(), |it: f64| if it.is_nan() { "-".into() } else { format!("{it:.2}%") });
            table.row(["POLICY", "AT-100%", "AT-130%", "DEVIATION"]);
            for it in &packings {
                let figures =
                    [it.by_arrived_percent[100], it.gpu_allocation_percent, it.standard_deviation].map(percent);
                table.row([&it.policy].into_iter().chain(&figures));
            }
            table.take()
        };
        print(self.lists.common.output, || to_json(&packings), || Packing::to_csv(&packings), table)?;
        if let Some(file) = &self.plot {
            write(file, &Packing::plot(&packings).to_svg())?;
        }
        Ok(())
    }
}

impl Compact {
    pub fn run(self, simulator: &Simulator) -> Result<()> {
        let results =
            self.lists.measure(simulator, |simulator, input, policy| simulator.compact(input, policy, self.seeds))?;
        let table = || {
            let mut table = Table::default();
            table.row(["POLICY", "MACHINES", "MEAN", "AGAINST-FIRST"]);
            for it in &results {
                let change = 100.0 * (it.machines as f64 / results[0].machines as f64 - 1.0);
                table.row([
                    it.policy.clone(),
                    it.machines.to_string(),
                    format!("{:.1}", it.mean_machines),
                    format!("{change:+.1}%"),
                ]);
            }
            table.take()
        };
        print(self.lists.common.output, || to_json(&results), || Compaction::to_csv(&results), table)
    }
}
