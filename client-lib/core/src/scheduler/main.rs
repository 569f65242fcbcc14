//! A whole program around a scheduler.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use clap::Args;

use crate::program::{print_line, run_main, run_until};
use crate::{
    Client, Comparison, Config, Monitor, Result, Scheduler, SchedulerOptions, ServiceFlags, is_running, stop_signal,
};

/// The flags of every scheduler, the built-in ones too.
#[derive(Args)]
pub struct SchedulerFlags {
    /// Schedule the pods with this schedulerName, instead of the scheduler's own
    #[arg(long)]
    name: Option<String>,
    /// Divide the jobs with the other instances of this name, instead of standing by for them
    #[arg(long)]
    share: bool,
    /// Lose a race whenever another author has changed the node, even if the pod still fits
    #[arg(long)]
    coarse: bool,
    /// Write nothing: plan for the pods of the scheduler NAME, and print where this one would have differed
    #[arg(long, value_name = "NAME", conflicts_with_all = ["name", "share", "coarse"])]
    shadow: Option<String>,
    #[command(flatten)]
    service: ServiceFlags,
}

impl SchedulerFlags {
    /// Runs the scheduler as the flags say, until SIGINT or SIGTERM.
    pub async fn serve(self, config: &Config, own_name: &str, scheduler: impl Scheduler) -> Result<()> {
        self.serve_until(stop_signal()?, config, own_name, scheduler).await
    }

    /// Runs the scheduler as the flags say, until `stop` completes.
    pub async fn serve_until(
        self,
        stop: impl Future,
        config: &Config,
        own_name: &str,
        scheduler: impl Scheduler,
    ) -> Result<()> {
        let monitor = self.service.start().await?;
        let client = Client::connect(config).await?;
        if let Some(target) = &self.shadow {
            return shadow(&client, target, scheduler, monitor.as_ref(), stop).await;
        }
        let (name, options) =
            (self.name.as_deref().unwrap_or(own_name), SchedulerOptions { share: self.share, coarse: self.coarse });
        let running = client.start_scheduler_with(name, scheduler, options).await?;
        print_line(format_args!("ready: serving the pods with schedulerName {name}"));
        run_until(running, monitor.as_ref(), stop).await
    }
}

/// How many pods a shadow has placed as the real scheduler did, and how many differently.
#[derive(Default)]
struct ComparisonCounts {
    same: AtomicU64,
    different: AtomicU64,
}

async fn shadow(
    client: &Client,
    target: &str,
    scheduler: impl Scheduler,
    monitor: Option<&Monitor>,
    stop: impl Future,
) -> Result<()> {
    let counts = Arc::new(ComparisonCounts::default());
    let counter = counts.clone();
    let report = move |comparison: Comparison| {
        let count = if comparison.differs() { &counter.different } else { &counter.same };
        count.fetch_add(1, Relaxed);
        if comparison.differs() {
            print_line(&comparison);
        }
    };
    if !is_running(client.mirror().await?.cell(), target) {
        tracing::warn!("no scheduler named {target} is running, so there is nothing to compare with until one does");
    }
    let running = client.start_shadow(target, scheduler, report).await?;
    print_line(format_args!("ready: shadowing the scheduler {target}; nothing is written"));
    run_until(running, monitor, stop).await?;
    let (same, different) = (counts.same.load(Relaxed), counts.different.load(Relaxed));
    print_line(format_args!(
        "compared {} pods with {target}: {same} the same, {different} different",
        same + different
    ));
    Ok(())
}

/// Runs `scheduler` for the pods whose `schedulerName` is `name`, until SIGINT or SIGTERM.
///
/// This is all that a `main` needs: it reads the command line, finds the cell, sets up logging, reports to
/// `omega get schedulers`, and prints a line that starts with `ready`. Inside a tokio program, use
/// [`Client::start_scheduler`].
///
/// ```no_run
/// use omega_client::testing::FirstFit;
/// use omega_client::{Result, run_scheduler};
///
/// fn main() -> Result<()> {
///     run_scheduler("first-fit", FirstFit)
/// }
/// ```
pub fn run_scheduler(name: &str, scheduler: impl Scheduler) -> Result<()> {
    run_main("A scheduler for an Omega cell", async |config, flags: SchedulerFlags| {
        flags.serve(&config, name, scheduler).await
    })
}

#[derive(Args)]
struct WithSettings<Settings: Args> {
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    flags: SchedulerFlags,
}

/// Like [`run_scheduler`], for a scheduler with flags of its own. A scenario of the simulator can set the same ones.
///
/// ```no_run
/// use omega_client::{Plan, Result, Scheduler, clap, run_scheduler_with};
///
/// #[derive(Clone, clap::Args)]
/// struct Paced {
///     /// The seconds between two starts
///     #[arg(long, default_value_t = 60)]
///     pause: u64,
/// }
/// # impl Scheduler for Paced { fn schedule(&mut self, _: &mut Plan) {} }
///
/// fn main() -> Result<()> {
///     run_scheduler_with("paced", |settings: Paced| settings)
/// }
/// ```
pub fn run_scheduler_with<Settings: Args, S: Scheduler>(name: &str, make: impl FnOnce(Settings) -> S) -> Result<()> {
    run_main("A scheduler for an Omega cell", async |config, WithSettings { settings, flags }| {
        flags.serve(&config, name, make(settings)).await
    })
}
