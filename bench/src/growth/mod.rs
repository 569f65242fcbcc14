//! Runs what users do at two sizes, through the command line against `omega up`, and compares the costs.
//!
//! Meanwhile a bystander in another namespace runs Jobs of one pod, and the longest that one took is reported.

mod loads;
mod manifests;
mod session;

use anyhow::Result;
use clap::Args;
use clap::builder::PossibleValuesParser;
use omega_api::text::plain;
use omega_inspect::display::Table;
use serde_json::{Value, json};

use self::loads::{LOADS, Load};
use self::manifests::Shapes;
use self::session::Session;
use crate::cluster::DataFlag;
use crate::note;

const FACTOR: usize = 10;
/// A shorter time counts as this in a ratio, so that the clock's ticks do not decide it.
const LEAST_CPU_SECONDS: f64 = 0.1;

#[derive(Args)]
pub struct Growth {
    /// Run only these loads
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = PossibleValuesParser::new(LOADS.map(|it| it.name)))]
    only: Vec<String>,
    /// Draw the pods' requests, labels and templates from this seed
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Run each load at this percentage of its usual sizes
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    percent: u16,
    /// Give up on a load after this many seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    limit: u32,
    #[command(flatten)]
    data: DataFlag,
}

impl Growth {
    pub async fn run(&self) -> Result<Value> {
        let mut rows = Vec::new();
        for load in LOADS.iter().filter(|load| self.only.is_empty() || self.only.iter().any(|it| it == load.name)) {
            let size = (load.size * usize::from(self.percent) / 100).max(1);
            note(format!("{}, at {size} and {}", load.name, FACTOR * size));
            let (small, large) = (self.measure(load, size).await?, self.measure(load, FACTOR * size).await?);
            let ratio = large.cpu_s.max(LEAST_CPU_SECONDS) / small.cpu_s.max(LEAST_CPU_SECONDS);
            rows.push(
                json!({"load": load.name, "ratio": (10.0 * ratio).round() / 10.0, "small": small, "large": large}),
            );
        }
        let valid = rows.iter().all(|row| row["small"]["is_done"] == true && row["large"]["is_done"] == true);
        Ok(json!({"workload": "growth", "seed": self.seed, "loads": rows, "valid": valid}))
    }

    async fn measure(&self, load: &Load, size: usize) -> Result<session::Figures> {
        let case = (load.case)(&Shapes::new(self.seed), size);
        Session::start(&self.data, self.limit).await?.measure(case, size).await
    }
}

/// Returns a row for each load. The figures after the ratio are those of the larger size.
pub fn table(loads: &[Value]) -> String {
    let fields = ["seconds", "bystander_s", "server_mib", "counted_mib", "command_mib", "journal_mib", "is_done"];
    let mut table = Table::default();
    table.row(["load", "n", "cpu_s", "at_10n", "ratio"].into_iter().chain(fields).map(str::to_uppercase));
    for row in loads {
        let (small, large) = (&row["small"], &row["large"]);
        let costs = [&row["load"], &small["size"], &small["cpu_s"], &large["cpu_s"], &row["ratio"]];
        table.row(costs.into_iter().chain(fields.map(|field| &large[field])).map(plain));
    }
    table.take()
}
