//! What every long-running program needs around its work: logging, and a clean end on a signal.

use std::io::{IsTerminal, Write, stderr};
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, CommandFactory, FromArgMatches, Parser, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::{Config, Error, Monitor, Result, Running};

const LOG_FORMAT: &str = "OMEGA_LOG_FORMAT";

/// Sends log lines to standard error. `OMEGA_LOG` chooses them, for example `debug` or `omega_client=trace`, and
/// `OMEGA_LOG_FORMAT=json` makes each a JSON object.
///
/// It does nothing if the program has set up `tracing` itself.
///
/// ```
/// use omega_client::init_logging;
///
/// init_logging();
/// assert!(tracing::dispatcher::has_been_set());
/// ```
pub fn init_logging() {
    log_as(std::env::var(LOG_FORMAT).ok().and_then(|word| LogFormat::from_str(&word, true).ok()).unwrap_or_default());
}

fn log_as(format: LogFormat) {
    let filter = EnvFilter::try_from_env("OMEGA_LOG").unwrap_or_else(|_| EnvFilter::new("info,openraft=off"));
    let lines = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr);
    drop(match format {
        LogFormat::Text => lines.with_target(false).with_ansi(stderr().is_terminal()).try_init(),
        LogFormat::Json => lines.json().flatten_event(true).try_init(),
    });
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum LogFormat {
    #[default]
    Text,
    Json,
}

/// The flags of every long-running program.
#[derive(Args, Clone, Copy)]
pub struct ServiceFlags {
    /// Serve /metrics, /healthz and /readyz over HTTP on this address, such as 127.0.0.1:9411
    #[arg(long, value_name = "ADDR")]
    metrics: Option<SocketAddr>,
    /// How to write the log to standard error
    #[arg(long, env = LOG_FORMAT, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

impl ServiceFlags {
    /// Sets up logging, and serves metrics if the flags ask for that.
    pub async fn start(self) -> Result<Option<Monitor>> {
        log_as(self.log_format);
        let Some(address) = self.metrics else { return Ok(None) };
        let monitor = Monitor::start(address).await?;
        tracing::info!(address = %monitor.address(), "serving /metrics, /healthz and /readyz");
        Ok(Some(monitor))
    }
}

/// Catches SIGINT and SIGTERM from this call on. The future completes when one has come.
///
/// ```no_run
/// use omega_client::stop_signal;
///
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// let stop = stop_signal()?;
/// println!("ready");
/// stop.await;
/// # Ok(()) }
/// ```
pub fn stop_signal() -> Result<impl Future<Output = ()> + Send> {
    let catch = |kind| signal(kind).map_err(|error| Error::System(format!("cannot catch signals: {error}")));
    let (mut interrupt, mut terminate) = (catch(SignalKind::interrupt())?, catch(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// The command line of a program that serves a cell.
#[derive(Parser)]
pub struct Program<Flags: Args> {
    /// The file with the store's address and credentials [default: the one that `omega up` wrote]
    #[arg(long, env = "OMEGA_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The program's other flags.
    #[command(flatten)]
    pub flags: Flags,
}

/// Reads the command line, finds the cell, and runs `serve` on a runtime of its own.
pub(crate) fn run_main<Flags: Args>(
    about: &'static str,
    serve: impl AsyncFnOnce(Config, Flags) -> Result<()>,
) -> Result<()> {
    let matches = Program::<Flags>::command().about(about).get_matches();
    let Program { config, flags } = Program::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // The decisions have a thread of their own. A second one for the connection would only add hand-overs.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Error::System(error.to_string()))?;
    runtime.block_on(serve(Config::load(config.as_deref())?, flags))
}

pub(crate) async fn run_until(mut running: Running, monitor: Option<&Monitor>, stop: impl Future) -> Result<()> {
    if let Some(monitor) = monitor {
        monitor.set_ready();
    }
    let ended = tokio::select! {
        _ = stop => Ok(()),
        error = running.failed() => Err(error),
    };
    running.stop().await;
    ended
}

/// Prints a line to standard output. Unlike `println!`, it does not panic when the reader has gone.
pub(crate) fn print_line(line: impl std::fmt::Display) {
    drop(writeln!(std::io::stdout(), "{line}"));
}
