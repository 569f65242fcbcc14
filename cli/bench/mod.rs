//! Benchmarks of the shipped code: real processes, with gRPC, TLS, Raft and fsync at their defaults.

mod failover;
mod fill;
mod journal;
mod load;
mod meter;
mod race;
mod rig;
mod sim;

use anyhow::{Result, bail};
use clap::Subcommand;
use futures_util::FutureExt;
use omega_client::stop_signal;
use serde_json::Value;

use crate::output::text::plain;
use crate::output::{self, Encoding, Table};

#[derive(Subcommand)]
pub enum Bench {
    /// Fill a cell of fake nodes with pods, and count placements a second
    Fill(fill::Fill),
    /// Let several schedulers race for a cell that is too small, and count their conflicts
    Race(race::Race),
    /// Kill the leader of three members under writes, then stop the next in good order, and time both pauses
    Failover(failover::Failover),
    /// Fill a journal, and time questions to it and to the console
    Journal(journal::Journal),
    /// Time a simulation on one core
    Sim(sim::Sim),
}

impl Bench {
    pub async fn run(self) -> Result<()> {
        let (run, encoding) = match &self {
            Bench::Fill(fill) => (fill.run().boxed_local(), fill.common.output),
            Bench::Race(race) => (race.run().boxed_local(), race.common.output),
            Bench::Failover(failover) => (failover.run().boxed_local(), failover.output),
            Bench::Journal(journal) => (journal.run().boxed_local(), journal.output),
            Bench::Sim(sim) => (sim.run().boxed_local(), sim.output),
        };
        let stop = stop_signal()?;
        let report = tokio::select! {
            report = run => report?,
            () = stop => bail!("interrupted"),
        };
        output::print(show(&report, encoding))?;
        if report["valid"] != true {
            bail!("the run is invalid: its audit found a broken rule, or work left undone");
        }
        Ok(())
    }
}

fn show(report: &Value, encoding: Option<Encoding>) -> String {
    match encoding {
        // One line, so that runs can be appended to a file.
        Some(Encoding::Json) => format!("{report}\n"),
        Some(encoding) => encoding.encode(report),
        None => as_text(report),
    }
}

/// The single figures, and then a table of the schedulers. The figures of each process are only in the JSON.
fn as_text(report: &Value) -> String {
    let mut table = Table::default();
    let figures =
        report.as_object().into_iter().flatten().filter(|(_, it)| !(it.is_array() || it.is_object() || it.is_null()));
    figures.for_each(|(field, value)| table.row([field.clone(), plain(value)]));
    if let Some(questions) = report["questions"].as_array() {
        return format!("{}\n{}", table.take(), journal::table(questions));
    }
    let Some(schedulers) = report["by_scheduler"].as_array() else { return table.take() };
    let (figures, mut table) = (table.take(), Table::default());
    table.row(["SCHEDULER", "COMMITS", "CONFLICTS", "CONFLICT FRACTION"]);
    for scheduler in schedulers {
        let cell = |field| if scheduler[field].is_null() { "no commit".into() } else { plain(&scheduler[field]) };
        table.row(["name", "commits", "conflicts", "conflict_fraction"].map(cell));
    }
    format!("{figures}\n{}", table.take())
}
