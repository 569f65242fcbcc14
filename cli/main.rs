//! The `omega` command.

mod arguments;
mod bench;
mod console;
mod credential;
mod demo;
mod objects;
mod operate;
mod scheduler;
mod serve;
mod txn;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use omega_core::{Client, Config};
use omega_terminal::{moment, output, usage};
use tokio::runtime::Builder;

/// A shared-state cluster scheduler.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// The file with the store's address and the credentials [default: $OMEGA_CONFIG, a pod's own, or `omega up`'s]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch two schedulers compete in a throwaway cell
    Demo(demo::Demo),
    #[command(flatten)]
    Serve(serve::Serve),
    /// Run a built-in scheduler, or pause or resume any
    #[command(subcommand)]
    Scheduler(scheduler::Scheduler),
    /// Create or update the objects in manifests
    Apply(objects::Apply),
    /// Show what apply would change; exits with 1 if that is anything, and with 2 on an error
    Diff(objects::Diff),
    /// List objects, or the schedulers
    Get(objects::Get),
    /// Show objects in detail, and why a pod waits
    Describe(objects::Describe),
    /// Delete objects
    Delete(objects::Delete),
    /// Wait until objects reach a condition
    Wait(objects::Wait),
    /// Say why a pod waits, or how it got where it is
    Why(objects::Why),
    /// Place a waiting pod on a node by hand, under the usual rules
    Place(objects::Place),
    /// Set or remove labels
    Label(objects::Label),
    /// Set or remove the taints of nodes
    Taint(objects::Taint),
    /// Close nodes to new pods
    Cordon(objects::Cordon),
    /// Open nodes to new pods again
    Uncordon(objects::Cordon),
    /// Close nodes, and evict their pods as fast as disruption budgets allow
    Drain(objects::Drain),
    /// Follow, list, undo, restart, pause or resume a workload's rollouts
    #[command(subcommand)]
    Rollout(objects::Rollout),
    /// Set a workload's replicas, or a Job's parallelism
    Scale(objects::Scale),
    /// Run one command as a pod
    Run(objects::Run),
    /// Print the output of a pod, or of all that match a selector
    Logs(objects::Logs),
    /// Run a command in a pod's container, and exit with its code
    Exec(objects::Exec),
    /// Reach a pod's ports through ports of this machine
    PortForward(objects::PortForward),
    /// Show the CPU and memory that nodes or pods use now
    Top(objects::Top),
    /// Read the journal of transactions
    #[command(subcommand)]
    Txn(txn::Txn),
    #[command(flatten)]
    Operate(operate::Operate),
    /// Issue, list, renew or revoke the identities that may use the cell
    #[command(subcommand)]
    Credential(credential::Credential),
    /// Run the real schedulers on a virtual clock
    Sim(omega_sim::Command),
    /// Measure a throwaway cell
    Bench(bench::Bench),
    /// Print the script with which a shell completes commands and flags
    Completions { shell: clap_complete::Shell },
}

/// The first argument with which an agent starts this program to supervise a container.
const SUPERVISE: &str = "supervise";
/// The argument with which an agent starts this program as its pods' name server.
const SERVE_NAMES: &str = "serve-names";

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    match arguments.next() {
        Some(first) if first == SUPERVISE => return omega_agent::supervise(arguments),
        Some(first) if first == SERVE_NAMES => return omega_agent::serve_names(),
        _ => {}
    }
    let words = arguments::with_namespace_in_place(std::env::args_os().collect(), Cli::command);
    let Cli { config, command } = Cli::parse_from(words);
    let mut runtime =
        if command.wants_one_thread() { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let run = || runtime.enable_all().build()?.block_on(command.run(config.as_deref()));
    run().unwrap_or_else(|error| usage::report(&error).into())
}

impl Command {
    /// Whether the command mostly serves one connection, where handing each message to another thread costs more than
    /// it saves.
    fn wants_one_thread(&self) -> bool {
        match self {
            Command::Scheduler(_) => true,
            Command::Bench(bench) => bench.workload.wants_one_thread(),
            _ => false,
        }
    }

    async fn run(self, config: Option<&Path>) -> Result<ExitCode> {
        match self {
            Command::Demo(demo) => demo.run().await?,
            Command::Serve(serve) => serve.run(config).await?,
            Command::Scheduler(scheduler) => scheduler.run(config).await?,
            Command::Operate(operate) => operate.run(config).await?,
            Command::Credential(credential) => credential.run(config).await?,
            Command::Sim(sim) => return Ok(sim.run(omega_sim::Simulator::new(), config).await.into()),
            Command::Bench(bench) => bench.run().await?,
            Command::Apply(apply) => apply.run(config).await?,
            Command::Diff(diff) => return Ok(diff.run(config).await),
            Command::Drain(drain) => drain.run(config).await?,
            Command::Rollout(rollout) => rollout.run(config).await?,
            Command::Get(get) => get.run(config).await?,
            Command::Describe(describe) => describe.run(config).await?,
            Command::Delete(delete) => delete.run(config).await?,
            Command::Wait(wait) => wait.run(config).await?,
            Command::Why(why) => why.run(config).await?,
            Command::Place(place) => place.run(config).await?,
            Command::Label(label) => label.run(config).await?,
            Command::Taint(taint) => taint.run(config).await?,
            Command::Cordon(cordon) => cordon.run(config, true).await?,
            Command::Uncordon(cordon) => cordon.run(config, false).await?,
            Command::Scale(scale) => scale.run(config).await?,
            Command::Run(run) => return run.run(config).await,
            Command::Logs(logs) => logs.run(config).await?,
            Command::Exec(exec) => return exec.run(config).await,
            Command::PortForward(forward) => forward.run(config).await?,
            Command::Top(top) => top.run(config).await?,
            Command::Completions { shell } => output::print(completions(shell))?,
            Command::Txn(txn) => txn.run(config).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn completions(shell: clap_complete::Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "omega", &mut script);
    script
}

async fn connect(config: Option<&Path>) -> Result<Client> {
    Ok(Client::connect(&Config::load(config)?).await?)
}
