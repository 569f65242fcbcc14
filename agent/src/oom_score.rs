//! Sets the order in which the kernel kills processes when the machine is out of memory.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Mode, OFlags};

const OWN_SCORE: &str = "/proc/self/oom_score_adj";
pub const HIGHEST_SCORE: i32 = 1000;
/// This score is below every container's, since the supervisor has to record how its container ended.
const SUPERVISOR_SCORE: i32 = -998;

pub fn current() -> Option<i32> {
    fs::read_to_string(OWN_SCORE).ok()?.trim().parse().ok()
}

/// Calls `start` so that the processes which it starts inherit `score`, through runc too.
///
/// Going below the agent's own score takes `CAP_SYS_RESOURCE`. Without that, the agent's score is used instead.
pub fn starting<T>(score: i32, start: impl FnOnce() -> T) -> T {
    let set = |score: i32| fs::write(OWN_SCORE, score.to_string());
    let inherited = current().unwrap_or(0);
    let _ = set(score);
    let started = start();
    if let Err(error) = set(SUPERVISOR_SCORE).or_else(|_| set(inherited)) {
        eprintln!("warning: cannot set {OWN_SCORE}: {error}");
    }
    started
}

/// Has the child of `command` take `score`, for a caller whose own score must not change even for a moment.
#[allow(unsafe_code)]
pub fn set_in_child(command: &mut Command, score: i32) {
    let text = score.to_string();
    let set = move || {
        // As in `starting`, a score that is refused leaves the inherited one.
        let file = rustix::fs::open(OWN_SCORE, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
        _ = file.and_then(|file| rustix::io::write(file, text.as_bytes()));
        Ok(())
    };
    // SAFETY: `set` makes only async-signal-safe system calls, and a path this short needs no allocation.
    unsafe { command.pre_exec(set) };
}
