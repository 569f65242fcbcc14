//! The user's terminal, while it is lent to a command in a pod.

use std::io::stdin;

use anyhow::{Context, Result};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};

/// For a terminal that does not know its own size.
const USUAL_SIZE: (u16, u16) = (24, 80);
/// As a shell reports a command that a signal ended.
const SIGNAL_EXIT_BASE: i32 = 128;

/// Rows and columns.
pub fn size() -> (u16, u16) {
    let size = tcgetwinsize(stdin()).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
    size.map_or(USUAL_SIZE, |size| (size.ws_row, size.ws_col))
}

/// While it lives, every key goes to the command, Ctrl-C too. It holds the settings to go back to.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> Result<RawMode> {
        let before = tcgetattr(stdin()).context("cannot read the terminal's settings")?;
        for kind in [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit(), SignalKind::terminate()] {
            let (mut caught, before) = (signal(kind)?, before.clone());
            // In a task of its own, since the main one may be stuck in a write.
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
