//! Benchmarks of the shipped code: real processes, with gRPC, TLS, Raft and fsync at their defaults.

mod afterwards;
pub mod audit;
mod churn;
mod cluster;
mod containers;
mod failover;
mod fill;
mod gang;
mod growth;
mod idle;
mod jobs;
mod journal;
mod latency;
mod load;
mod meter;
mod queues;
mod race;
mod scale;
mod sim;
mod spreading;
mod store;

use std::io::Write;

use anyhow::{Result, bail};
use clap::Subcommand;
use futures_util::FutureExt;
use omega_api::text::plain;
use omega_core::stop_signal;
use omega_inspect::display::Table;
use serde_json::Value;

pub use self::churn::{SLOW, Slow};
use self::load::Shape;

#[derive(Subcommand)]
pub enum Workload {
    /// Fill a cell of fake nodes with pods, and count placements a second
    Fill {
        #[command(flatten)]
        fill: fill::Fill,
        /// Submit each pod by itself, with a request that no other has
        #[arg(long)]
        singly: bool,
    },
    /// The same, where no two pods of a group share a node and its zones stay level
    Spread(fill::Fill),
    /// Fill a cell through Jobs, from `omega apply` until every pod is placed
    Jobs(jobs::Jobs),
    /// Fill cells of growing size, and compare their rates
    Scale(scale::Scale),
    /// Run what users do at two sizes, through the command line, and compare the costs
    Growth(growth::Growth),
    /// Time single pods from submission to placement
    Latency(latency::Latency),
    /// Time large gangs that require one block of a cell with three levels
    Gang(gang::Gang),
    /// Run a shape of Kueue's benchmark: queues that borrow from each other, and preempt
    Queues(queues::Queues),
    /// Time host processes from submission until they run, on this machine
    Start(latency::Paced),
    /// Time containers beside bare runc, and measure what idle ones cost the agent
    Containers(containers::Containers),
    /// End and submit pods of mixed sizes in a cell that is 90% full
    Churn(churn::Churn),
    /// Count compare-and-swap commits a second
    Store(store::Store),
    /// Measure what idle agents cost the store
    Idle(idle::Idle),
    /// Let several schedulers race for a cell that is too small, and count their conflicts
    Race(race::Race),
    /// Kill the leader of three members under writes, then stop the next in good order, and time both pauses
    Failover(failover::Failover),
    /// Fill a journal, and time questions to it and to the console
    Journal(journal::Journal),
    /// Time a simulation on one core
    Sim(sim::Sim),
}

impl Workload {
    /// Whether the load should run on one thread, which leaves the other cores to what it measures. `journal` needs
    /// more, since it times commits beside heavy reads of its own.
    pub fn wants_one_thread(&self) -> bool {
        !matches!(self, Workload::Journal(_))
    }

    /// Runs the workload on processes of the current program, and returns its report.
    pub async fn run(self) -> Result<Value> {
        let run = match &self {
            Workload::Fill { fill, singly } => {
                fill.run(if *singly { Shape::Single } else { Shape::Plain }).boxed_local()
            }
            Workload::Spread(fill) => fill.run(Shape::Spread).boxed_local(),
            Workload::Jobs(jobs) => jobs.run().boxed_local(),
            Workload::Scale(scale) => scale.run().boxed_local(),
            Workload::Growth(growth) => growth.run().boxed_local(),
            Workload::Latency(latency) => latency.run().boxed_local(),
            Workload::Gang(gang) => gang.run().boxed_local(),
            Workload::Queues(queues) => queues.run().boxed_local(),
            Workload::Start(paced) => paced.run_processes().boxed_local(),
            Workload::Containers(containers) => containers.run().boxed_local(),
            Workload::Churn(churn) => churn.run().boxed_local(),
            Workload::Store(store) => store.run().boxed_local(),
            Workload::Idle(idle) => idle.run().boxed_local(),
            Workload::Race(race) => race.run().boxed_local(),
            Workload::Failover(failover) => failover.run().boxed_local(),
            Workload::Journal(journal) => journal.run().boxed_local(),
            Workload::Sim(sim) => sim.run().boxed_local(),
        };
        let stop = stop_signal()?;
        tokio::select! {
            report = run => report,
            () = stop => bail!("interrupted"),
        }
    }
}

/// Tells the user what the benchmark is doing.
fn note(message: impl std::fmt::Display) {
    // There is nowhere left to report a failure to.
    drop(writeln!(std::io::stderr(), "{message}"));
}

/// Returns a report as text: the single figures, and then a table of the schedulers. The figures of each process are
/// only in the JSON.
pub fn as_text(report: &Value) -> String {
    let mut table = Table::default();
    let figures =
        report.as_object().into_iter().flatten().filter(|(_, it)| !(it.is_array() || it.is_object() || it.is_null()));
    figures.for_each(|(field, value)| table.row([field.clone(), plain(value)]));
    if let Some(questions) = report["questions"].as_array() {
        return format!("{}\n{}", table.take(), journal::table(questions));
    }
    if let Some(loads) = report["loads"].as_array() {
        return format!("{}\n{}", table.take(), growth::table(loads));
    }
    let lists: [(_, &[&str]); 2] = [
        ("samples", &["at_s", "per_second", "cpu_percent", "rss_mib", "disk_mib"]),
        ("sizes", &["nodes", "pods", "batch", "service"]),
    ];
    if let Some((rows, fields)) = lists.iter().find_map(|(list, fields)| Some((report[list].as_array()?, fields))) {
        let figures = table.take();
        table.row(fields.iter().map(|field| field.to_uppercase()));
        rows.iter().for_each(|row| table.row(fields.iter().map(|field| plain(&row[field]))));
        return format!("{figures}\n{}", table.take());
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
