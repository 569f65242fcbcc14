//! A whole program around a scheduler.

use std::path::PathBuf;

use clap::Parser;

use crate::{Client, Config, Error, Result, Scheduler, init_logging, stop_signal};

/// A scheduler for an Omega cell.
#[derive(Parser)]
struct Flags {
    /// The file with the store's address and credentials [default: the one that `omega up` wrote]
    #[arg(long, env = "OMEGA_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Schedule the pods with this schedulerName, instead of the program's own
    #[arg(long)]
    name: Option<String>,
}

/// Runs `scheduler` for the pods whose `schedulerName` is `name`, until SIGINT or SIGTERM.
///
/// This is all that a `main` needs: it reads the command line, finds the cell, sets up logging, and prints a line
/// that starts with `ready`. Inside a tokio program, use [`Client::start_scheduler`].
pub fn run_scheduler(name: &str, scheduler: impl Scheduler) -> Result<()> {
    let flags = Flags::parse();
    let name = flags.name.as_deref().unwrap_or(name);
    init_logging();
    let runtime = tokio::runtime::Runtime::new().map_err(|error| Error::System(error.to_string()))?;
    runtime.block_on(async {
        let stop = stop_signal()?;
        let client = Client::connect(&Config::load(flags.config.as_deref())?).await?;
        let mut running = client.start_scheduler(name, scheduler).await?;
        println!("ready: scheduling the pods with schedulerName {name}");
        tokio::select! {
            () = stop => Ok(()),
            error = running.failed() => Err(error),
        }
    })
}
