//! The `omega` command.

mod objects;
mod output;
mod txn;
mod usage;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use omega_client::{Client, Config};

/// A shared-state cluster scheduler.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// The file with the store's address and the credentials [default: $OMEGA_CONFIG, or what `omega up` wrote]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Create or update the objects in manifests
    Apply(objects::Apply),
    /// List objects
    Get(objects::Get),
    /// Show objects in detail, and why a pod waits
    Describe(objects::Describe),
    /// Delete objects
    Delete(objects::Delete),
    /// Wait until objects reach a condition
    Wait(objects::Wait),
    /// Run one command as a pod
    Run(objects::Run),
    /// Print a pod's output
    Logs(objects::Logs),
    /// Read the journal of transactions
    #[command(subcommand)]
    Txn(txn::Txn),
}

#[tokio::main]
async fn main() -> ExitCode {
    let Cli { config, command } = Cli::parse();
    command.run(config.as_deref()).await.unwrap_or_else(|error| {
        output::error(format!("{error:#}"));
        ExitCode::from(if error.is::<usage::Usage>() { 2 } else { 1 })
    })
}

impl Command {
    async fn run(self, config: Option<&Path>) -> Result<ExitCode> {
        match self {
            Command::Apply(apply) => apply.run(config).await?,
            Command::Get(get) => get.run(config).await?,
            Command::Describe(describe) => describe.run(config).await?,
            Command::Delete(delete) => delete.run(config).await?,
            Command::Wait(wait) => wait.run(config).await?,
            Command::Run(run) => return run.run(config).await,
            Command::Logs(logs) => logs.run(config).await?,
            Command::Txn(txn) => txn.run(config).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn connect(config: Option<&Path>) -> Result<Client> {
    Ok(Client::connect(&Config::load(config)?).await?)
}
