//! `omega bench`.

use anyhow::{Result, bail};
use clap::Args;
use omega_bench::Workload;

use crate::output::{self, Encoding};

#[derive(Args)]
pub struct Bench {
    #[command(subcommand)]
    pub workload: Workload,
    /// Print in this form instead of a table
    #[arg(short, long, value_name = "FORMAT", global = true)]
    output: Option<Encoding>,
}

impl Bench {
    pub async fn run(self) -> Result<()> {
        let report = self.workload.run().await?;
        output::print(match self.output {
            // A report is one line, so that runs can be appended to a file.
            Some(Encoding::Json) => format!("{report}\n"),
            Some(encoding) => encoding.encode(&report),
            None => omega_bench::as_text(&report),
        })?;
        if report["valid"] != true {
            bail!("the run is invalid: its audit found a broken rule, or work left undone");
        }
        Ok(())
    }
}
