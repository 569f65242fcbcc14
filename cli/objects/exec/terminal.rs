//! The user's terminal, while it is lent to a command in a pod.

use std::io::stdin;

use anyhow::{Context, Result};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};

/// The size to assume for a terminal that does not know its own.
const USUAL_SIZE: (u16, u16) = (24, 80);
/// A shell reports a command that a signal ended with this number plus the signal's.
const SIGNAL_EXIT_BASE: i32 = 128;

/// Returns the terminal's rows and columns.
pub fn size() -> (u16, u16) {
    let size = tcgetwinsize(stdin()).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
    size.map_or(USUAL_SIZE, |size| (size.ws_row, size.ws_col))
}

/// A guard that sends every key to the command, Ctrl-C too. It restores the terminal's settings when dropped.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> Result<RawMode> {
        let before = tcgetattr(stdin()).context("cannot read the terminal's settings")?;
        for kind in [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit(), SignalKind::terminate()] {
            let (mut caught, before) = (signal(kind)?, before.clone());
            // This is a task of its own, since the main one may be stuck in a write.
            tokio::spawn(async move {
                if caught.recv().await.is_some() {
                    restore(&before);
                    std::process::exit(SIGNAL_EXIT_BASE + kind.as_raw_value());
                }
            });
        }
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw).context("cannot change the terminal's settings")?;
        Ok(RawMode(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        restore(&self.0);
    }
}

fn restore(settings: &Termios) {
    // It fails only if the terminal has gone.
    _ = tcsetattr(stdin(), OptionalActions::Now, settings);
}
