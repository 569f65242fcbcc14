//! Lets a test kill a member inside a step that is too short to hit from outside. A release build has none of this.
//!
//! `OMEGA_KILL_DURING` names a file. While that holds the name of a step, the process does not survive the step.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs, thread};

use rustix::process::{Signal, getpid, kill_process};

static ORDERS: LazyLock<Option<PathBuf>> = LazyLock::new(|| env::var_os("OMEGA_KILL_DURING").map(PathBuf::from));

/// The kill comes after a random delay, or when this is dropped if that is sooner.
pub struct Doomed(());

impl Drop for Doomed {
    fn drop(&mut self) {
        _ = kill_process(getpid(), Signal::KILL);
    }
}

/// Hold the result for as long as the step lasts.
pub fn during(step: &str) -> Option<Doomed> {
    if !cfg!(debug_assertions) || fs::read(ORDERS.as_ref()?).ok()? != step.as_bytes() {
        return None;
    }
    // From a microsecond to half a second, since steps differ as much.
    let delay = Duration::from_micros(1 << (crate::clock::wall_time().0 % 20));
    thread::spawn(move || {
        let _doomed = Doomed(());
        thread::sleep(delay);
    });
    Some(Doomed(()))
}
