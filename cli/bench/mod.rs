//! Benchmarks of the shipped code: real processes, with gRPC, TLS, Raft and fsync at their defaults.

mod fill;
mod meter;
mod rig;

use anyhow::{Result, bail};
use clap::Subcommand;
use omega_client::stop_signal;
use serde_json::Value;

use crate::output::text::plain;
use crate::output::{self, Encoding, Table};

#[derive(Subcommand)]
pub enum Bench {
    /// Fill a cell of fake nodes with pods, and count placements a second
    Fill(fill::Fill),
}

impl Bench {
    pub async fn run(self) -> Result<()> {
        let Bench::Fill(fill) = self;
        let stop = stop_signal()?;
        let report = tokio::select! {
            report = fill.run() => report?,
            () = stop => bail!("interrupted"),
        };
        output::print(show(&report, fill.output))?;
        if report["valid"] != true {
            bail!("the audit found a broken rule, so the run is invalid");
        }
        Ok(())
    }
}

fn show(report: &Value, encoding: Option<Encoding>) -> String {
    match encoding {
        // One line, so that runs can be appended to a file.
        Some(Encoding::Json) => format!("{report}\n"),
        Some(encoding) => encoding.encode(report),
        None => {
            let mut table = Table::default();
            report
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(field, value)| table.row([field.clone(), plain(value)]));
            table.take()
        }
    }
}
