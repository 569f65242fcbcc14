//! Starts a run's first process.

use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::Pid;

use super::signals;
use crate::cgroup::Cgroup;
use crate::run_folder::{Launch, RunSpec};

/// Returns a child of this process, which leads a session of its own and writes to `output`.
pub fn launch(spec: &RunSpec, output: PipeWriter) -> io::Result<Pid> {
    let Launch::HostProcess(process) = &spec.launch;
    let (program, args) = process.argv.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
    let mut command = Command::new(program);
    command.args(args).env_clear().envs(process.env.iter().cloned());
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    if let Some(folder) = &process.working_dir {
        // Otherwise this would look like a missing command.
        if !folder.is_dir() {
            return Err(io::Error::other(format!("workingDir {folder:?} is not a folder on this node")));
        }
        command.current_dir(folder);
    }
    confine(&mut command, spec.cgroup.as_ref().map(Cgroup::entrances).transpose()?.unwrap_or_default());
    let child = command.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => io::Error::other(format!("command {program:?} was not found on this node")),
        _ => io::Error::other(format!("cannot run {program:?}: {error}")),
    })?;
    Ok(Pid::from_child(&child))
}

/// The child joins its cgroup before `exec`, so that not one instruction of the command runs without its limits.
#[allow(unsafe_code)]
fn confine(command: &mut Command, entrances: Vec<File>) {
    let prepare = move || {
        rustix::process::setsid()?;
        signals::restore_defaults();
        for entrance in &entrances {
            rustix::io::write(entrance, b"0")?;
        }
        Ok(())
    };
    // SAFETY: `prepare` makes only async-signal-safe system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}
