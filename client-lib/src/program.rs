//! What every long-running program needs around its work: logging, and a clean end on a signal.

use std::io::{IsTerminal, stderr};

use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::{Error, Result};

/// Sends log lines to standard error. `OMEGA_LOG` chooses them, for example `debug` or `omega_client=trace`.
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
    let filter = EnvFilter::try_from_env("OMEGA_LOG").unwrap_or_else(|_| EnvFilter::new("info,openraft=off"));
    let lines = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_ansi(stderr().is_terminal());
    drop(lines.with_writer(stderr).try_init());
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
