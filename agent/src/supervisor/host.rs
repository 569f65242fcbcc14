//! Starts processes on the host.

use std::io;
use std::process::Command;

use crate::cgroup::Cgroup;
use crate::run_folder::RunSpec;
use crate::spawn::confine;

/// Returns a command that runs `words` with the environment, the folder and the cgroup of a host process.
pub fn command(spec: &RunSpec, words: &[String], has_terminal: bool) -> io::Result<Command> {
    let (program, args) = words.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
    let (mut command, folder) = (Command::new(program), &spec.process.working_dir);
    // Otherwise a missing folder would look like a missing command.
    if !folder.is_dir() {
        return Err(io::Error::other(format!("workingDir {folder:?} is not a folder on this node")));
    }
    command.args(args).env_clear().envs(has_terminal.then_some(("TERM", "xterm"))).envs(&spec.process.env);
    command.current_dir(folder);
    confine(&mut command, spec.cgroup.as_ref().map(Cgroup::join_files).transpose()?.unwrap_or_default(), has_terminal);
    Ok(command)
}

pub fn explain(command: &Command, error: &io::Error) -> io::Error {
    let program = command.get_program();
    io::Error::other(match error.kind() {
        io::ErrorKind::NotFound => format!("command {program:?} was not found on this node"),
        _ => format!("cannot run {program:?}: {error}"),
    })
}
