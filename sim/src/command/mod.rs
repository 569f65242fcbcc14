//! The command line of `omega sim`, and of an author's program that adds policies to it.

mod packing;
mod present;
mod replay;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use omega_terminal::{output, usage};

use self::present::{Common, Files};
use crate::{Scenario, Simulator};

const PAPER_PAGE: &str = "omega-paper.html";

/// Run the real schedulers on a virtual clock
#[derive(Args)]
#[command(arg_required_else_help = true)]
pub struct Command {
    #[command(subcommand)]
    sim: Sim,
}

#[derive(Parser)]
#[command(about = "Runs Omega's schedulers and this program's own on a virtual clock")]
struct Program {
    /// The file with the address and credentials of the cell to replay [default: the one that `omega up` wrote]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    command: Command,
}

impl Command {
    /// Runs the command with the policies of `simulator`, prints its result or its error, and returns the exit code.
    /// It is for a program that has the simulator as one of its subcommands. Others call [`Simulator::main`].
    pub async fn run(self, simulator: Simulator, config: Option<&Path>) -> u8 {
        self.sim.run(&simulator, config).await.map_or_else(|error| usage::report(&error), |()| 0)
    }
}

impl Simulator {
    /// Reads the program's arguments as those of `omega sim`, and runs them with this simulator's policies.
    ///
    /// ```no_run
    /// use omega_client::testing::FirstFit;
    ///
    /// fn main() -> std::process::ExitCode {
    ///     omega_sim::Simulator::new().policy("mine", || FirstFit).main()
    /// }
    /// ```
    pub fn main(self) -> ExitCode {
        self.main_with(std::env::args_os()).into()
    }

    /// Like [`Simulator::main`], with these arguments, of which the first names the program. Returns the exit code.
    ///
    /// ```
    /// assert_eq!(omega_sim::Simulator::new().main_with(["sim", "run", "missing.yaml"]), 1);
    /// ```
    pub fn main_with(self, arguments: impl IntoIterator<Item = impl Into<std::ffi::OsString> + Clone>) -> u8 {
        let Program { config, command } = match Program::try_parse_from(arguments) {
            Ok(program) => program,
            Err(error) => {
                drop(error.print());
                return error.exit_code() as u8;
            }
        };
        match tokio::runtime::Runtime::new() {
            Ok(runtime) => runtime.block_on(command.run(self, config.as_deref())),
            Err(error) => usage::report(&error.into()),
        }
    }
}

#[derive(Subcommand)]
enum Sim {
    /// Run a scenario, and report how each scheduler fared
    Run {
        /// A YAML file with nodes, schedulers and workloads
        scenario: PathBuf,
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Compare seven architectures as the Omega paper does, and draw the curves into omega-paper.html
    Paper {
        /// Only print the scenario, to start one of your own from
        #[arg(long, exclusive = true)]
        print: bool,
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Measure how much of a cell's GPUs a policy allocates
    Pack(packing::Pack),
    /// Find the fewest machines on which a policy can place a workload
    Compact(packing::Compact),
    /// Run a cell's history under other policies, or make one past decision again
    Replay(replay::Replay),
}

#[derive(Args)]
struct RunFlags {
    /// Replace one field of the scenario, such as schedulers[0].policy=best-fit
    #[arg(long, value_name = "FIELD=VALUE")]
    set: Vec<String>,
    /// Run each case with the seeds from 1 to this [default: the scenario's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    seeds: Option<u64>,
    /// Run only these variants
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    only: Vec<String>,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    common: Common,
}

fn words(texts: &[String]) -> Vec<&str> {
    texts.iter().map(String::as_str).collect()
}

impl Sim {
    async fn run(self, simulator: &Simulator, config: Option<&Path>) -> Result<()> {
        match self {
            Sim::Run { scenario, flags } => flags.run(simulator, |settings| Scenario::read(&scenario, settings)),
            Sim::Paper { print: true, .. } => output::print(Scenario::PAPER),
            Sim::Paper { mut flags, .. } => {
                flags.files.default_to(PAPER_PAGE);
                flags.run(simulator, |settings| Scenario::parse("paper.yaml", Scenario::PAPER, settings))
            }
            Sim::Pack(pack) => pack.run(simulator),
            Sim::Compact(compact) => compact.run(simulator),
            Sim::Replay(replay) => replay.run(simulator, config).await,
        }
    }
}

impl RunFlags {
    fn run(mut self, simulator: &Simulator, read: impl FnOnce(&[&str]) -> crate::Result<Scenario>) -> Result<()> {
        self.set.extend(self.seeds.map(|seeds| format!("seeds={seeds}")));
        let mut scenario = read(&words(&self.set))?;
        if !self.only.is_empty() {
            scenario = scenario.only(&words(&self.only))?;
        }
        self.files.check()?;
        let report = self.common.simulate(simulator, |simulator| self.files.prepare(simulator).run(&scenario))?;
        self.files.present(&report, self.common.output)
    }
}
