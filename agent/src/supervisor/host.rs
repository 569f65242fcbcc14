//! Starts processes on the host.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Signal, set_parent_process_death_signal};

use super::signals;
use crate::cgroup::Cgroup;
use crate::run_folder::RunSpec;

/// Runs `words` with the environment, the folder and the cgroup of a host process.
pub fn command(spec: &RunSpec, words: &[String], has_terminal: bool) -> io::Result<Command> {
    let (program, args) = words.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
    let (mut command, folder) = (Command::new(program), &spec.process.working_dir);
    // Otherwise this would look like a missing command.
    if !folder.is_dir() {
        return Err(io::Error::other(format!("workingDir {folder:?} is not a folder on this node")));
    }
    command.args(args).env_clear().envs(has_terminal.then_some(("TERM", "xterm"))).envs(&spec.process.env);
    command.current_dir(folder);
    confine(&mut command, spec.cgroup.as_ref().map(Cgroup::entrances).transpose()?.unwrap_or_default(), has_terminal);
    Ok(command)
}

pub fn explain(command: &Command, error: &io::Error) -> io::Error {
    let program = command.get_program();
    io::Error::other(match error.kind() {
        io::ErrorKind::NotFound => format!("command {program:?} was not found on this node"),
        _ => format!("cannot run {program:?}: {error}"),
    })
}

/// The child leads a session of its own. It joins its cgroup before `exec`, so that not one instruction of the command
/// runs without its limits.
#[allow(unsafe_code)]
pub fn confine(command: &mut Command, entrances: Vec<File>, has_terminal: bool) {
    let prepare = move || {
        rustix::process::setsid()?;
        if has_terminal {
            rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        signals::restore_defaults();
        for entrance in &entrances {
            rustix::io::write(entrance, b"0")?;
        }
        Ok(())
    };
    // SAFETY: `prepare` makes only async-signal-safe system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

/// The child is killed if this process ends first. What that child starts is not.
#[allow(unsafe_code)]
pub fn tie_to_parent(command: &mut Command) {
    // SAFETY: it makes one system call.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
}
