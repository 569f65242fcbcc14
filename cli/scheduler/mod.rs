//! `omega scheduler`.

pub mod show;

use std::path::Path;

use anyhow::Result;
use clap::{Args, Subcommand};
use omega_bench::{SLOW, Slow};
use omega_core::list_schedulers;
use omega_core::set_paused;
use omega_core::{Config, SchedulerFlags};
use omega_schedulers::{Batch, Service};
use serde_json::json;

use crate::connect;
use crate::output::{self, Encoding};

#[derive(Subcommand)]
pub enum Scheduler {
    /// Run the scheduler that packs tightly, and shares the cell fairly between namespaces
    Batch {
        #[command(flatten)]
        flags: SchedulerFlags,
        /// Seldom lose a race to other busy copies of this scheduler, and pack less tightly for it
        #[arg(long)]
        apart: bool,
    },
    /// Run the scheduler that spreads replicas, and honours preferences
    Service(SchedulerFlags),
    /// For `omega bench churn --slow`
    #[command(hide = true)]
    Slow(SchedulerFlags),
    /// Have the store refuse all that a scheduler decides
    Pause(Named),
    /// Let a paused scheduler go on
    Resume(Named),
}

#[derive(Args)]
pub struct Named {
    /// The scheduler's name, as in `omega get schedulers`
    name: String,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

impl Scheduler {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        match self {
            Scheduler::Batch { flags, apart } => {
                let batch = if apart { Batch::keeping_apart() } else { Batch::default() };
                Ok(flags.serve(&Config::load(config)?, "batch", batch).await?)
            }
            Scheduler::Service(flags) => Ok(flags.serve(&Config::load(config)?, "service", Service::default()).await?),
            Scheduler::Slow(flags) => Ok(flags.serve(&Config::load(config)?, SLOW, Slow).await?),
            Scheduler::Pause(named) => named.set_paused(config, true).await,
            Scheduler::Resume(named) => named.set_paused(config, false).await,
        }
    }
}

impl Named {
    async fn set_paused(self, config: Option<&Path>, paused: bool) -> Result<()> {
        let (client, name) = (connect(config).await?, self.name.strip_prefix("scheduler/").unwrap_or(&self.name));
        let known = list_schedulers(&client, client.mirror().await?.cell()).await?;
        let changed = set_paused(&client, name, paused).await?;
        // An unknown scheduler is paused all the same, since that is how to keep one from starting. But a typo must not
        // look like success.
        if !known.iter().any(|known| known.name == name) {
            let names: Vec<&str> = known.iter().map(|known| known.name.as_str()).collect();
            output::warning(format!("no scheduler {name} is running or has pods; the cell has: {}", names.join(", ")));
        }
        let words = match (paused, changed) {
            (true, true) => "paused",
            (true, false) => "was paused already",
            (false, true) => "resumed",
            (false, false) => "was not paused",
        };
        let fields = json!({"scheduler": name, "paused": paused, "changed": changed});
        output::print(self.output.map_or_else(|| format!("scheduler/{name} {words}\n"), |it| it.encode(&fields)))
    }
}
