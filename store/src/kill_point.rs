//! Lets a test kill a member inside a step that is too short to hit from outside. A release build has none of this.
//!
//! `OMEGA_KILL_DURING` names a file. While that file holds the name of a step, the process does not survive the step.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs, thread};

use rustix::process::{Signal, getpid, kill_process};

static STEP_FILE: LazyLock<Option<PathBuf>> = LazyLock::new(|| env::var_os("OMEGA_KILL_DURING").map(PathBuf::from));

/// Kills the process after a random delay, or when it is dropped if that is sooner.
pub struct KillGuard(());

impl Drop for KillGuard {
    fn drop(&mut self) {
        _ = kill_process(getpid(), Signal::KILL);
    }
}

/// Marks the start of a step. Hold the result for as long as the step lasts.
pub fn during(step: &str) -> Option<KillGuard> {
    if !cfg!(debug_assertions) || fs::read(STEP_FILE.as_ref()?).ok()? != step.as_bytes() {
        return None;
    }
    // The delay ranges from a microsecond to half a second, since steps differ that much in length.
    let delay = Duration::from_micros(1 << (crate::clock::wall_time().0 % 20));
    thread::spawn(move || {
        let _guard = KillGuard(());
        thread::sleep(delay);
    });
    Some(KillGuard(()))
}
