//! What a child does between its fork and its exec.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Signal, set_parent_process_death_signal};

use crate::signals;

/// Makes the child lead a session of its own. It joins its cgroup through `join_files` before `exec`, so that not one
/// instruction of the command runs without its limits.
#[allow(unsafe_code)]
pub fn confine(command: &mut Command, join_files: Vec<File>, has_terminal: bool) {
    let prepare = move || {
        rustix::process::setsid()?;
        if has_terminal {
            rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        signals::restore_defaults();
        for join_file in &join_files {
            rustix::io::write(join_file, b"0")?;
        }
        Ok(())
    };
    // SAFETY: `prepare` makes only async-signal-safe system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

/// Has the child killed if this process ends first. The processes that the child starts are not killed.
#[allow(unsafe_code)]
pub fn tie_to_parent(command: &mut Command) {
    // SAFETY: it makes one system call.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
}
