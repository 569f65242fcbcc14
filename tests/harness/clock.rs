//! A wall clock that a test can set for some processes, with libfaketime. The machine's clock is never touched.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::{Cell, skip};

fn library() -> Option<PathBuf> {
    let folders = fs::read_dir("/usr/lib").ok()?.flatten().map(|entry| entry.path().join("faketime"));
    let folders = folders.chain(["/usr/lib/faketime", "/usr/lib64/faketime"].map(PathBuf::from));
    folders.map(|folder| folder.join("libfaketimeMT.so.1")).find(|library| library.exists())
}

/// If not, the test is to be skipped.
pub fn can_be_faked() -> bool {
    let is_installed = library().is_some();
    if !is_installed {
        skip("libfaketime is missing; `make test` installs it");
    }
    is_installed
}

pub struct FakeClock(PathBuf);

impl FakeClock {
    /// A clock is right until it is first shifted.
    pub fn named(cell: &Cell, name: &str) -> FakeClock {
        let clock = FakeClock(cell.path(&format!("clock-{name}")));
        if !clock.0.exists() {
            clock.shift(0);
        }
        clock
    }

    /// Makes the clock wrong by `days`, or right. Its processes see that within two seconds.
    pub fn shift(&self, days: i64) {
        let partial = self.0.with_extension("partial");
        fs::write(&partial, format!("{days:+}d\n")).and_then(|()| fs::rename(&partial, &self.0)).unwrap();
    }

    /// Gives the command this wall clock, and the machine's monotonic one.
    pub fn drive(&self, mut command: Command) -> Command {
        command.env("LD_PRELOAD", library().unwrap()).env("FAKETIME_TIMESTAMP_FILE", &self.0);
        command.envs([("FAKETIME_CACHE_DURATION", "1"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]);
        // With this workaround for an old glibc, timed waits return at once.
        command.env("FAKETIME_FORCE_MONOTONIC_FIX", "0");
        command
    }
}
