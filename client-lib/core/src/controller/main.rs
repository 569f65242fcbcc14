//! A whole program around a controller.

use crate::program::{print_line, run_main, run_until};
use crate::{Client, Controller, Result, ServiceFlags, stop_signal};

/// Runs `controller` until SIGINT or SIGTERM.
///
/// This is all that a `main` needs: it reads the command line, finds the cell, sets up logging, and prints a line that
/// starts with `ready`. Inside a tokio program, use [`Client::start_controllers`].
///
/// ```no_run
/// # fn example(mine: impl omega_client::Controller) -> omega_client::Result<()> {
/// omega_client::run_controller(mine)
/// # }
/// ```
pub fn run_controller(controller: impl Controller) -> Result<()> {
    run_main("A controller for an Omega cell", async |config, flags: ServiceFlags| {
        let (monitor, name) = (flags.start().await?, controller.name().to_owned());
        let (stop, client) = (stop_signal()?, Client::connect(&config).await?);
        let running = client.start_controllers(vec![Box::new(controller)]).await?;
        print_line(format_args!("ready: running the controller {name}"));
        run_until(running, monitor.as_ref(), stop).await
    })
}
