//! A further process in a container that runs: a probe, a hook, or a user's command.

use std::fs::File;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

use crate::oom_score;
use crate::process::{children_of, exit_code};
use crate::run_folder::RunFolder;
use crate::spawn::confine;
use crate::supervisor::host;

const KILL_INTERVAL: Duration = Duration::from_millis(20);
/// After this many attempts to kill the process in the container, runc itself is killed.
const MAX_KILL_ATTEMPTS: usize = 250;

pub enum Streams {
    Pipes {
        has_input: bool,
    },
    /// The process's end of a pseudo-terminal.
    Terminal(File),
}

/// A running command. Dropping it kills the process and its group.
pub struct Exec {
    child: Option<Child>,
    is_runc: bool,
    pub input: Option<ChildStdin>,
    pub output: Option<ChildStdout>,
    pub errors: Option<ChildStderr>,
}

impl Exec {
    pub fn start(run: &RunFolder, words: &[String], streams: Streams) -> io::Result<Exec> {
        let (spec, has_terminal) = (run.spec()?, matches!(streams, Streams::Terminal(_)));
        let mut command = match &spec.container {
            Some(plan) => {
                let mut command = plan.exec(run.path(), words, has_terminal);
                confine(&mut command, Vec::new(), has_terminal);
                command
            }
            None => {
                let mut command = host::command(&spec, words, has_terminal)?;
                oom_score::set_in_child(&mut command, spec.effective_oom_score());
                command
            }
        };
        match streams {
            Streams::Terminal(end) => command.stdin(end.try_clone()?).stdout(end.try_clone()?).stderr(end),
            Streams::Pipes { has_input } => {
                let input = if has_input { Stdio::piped() } else { Stdio::null() };
                command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped())
            }
        };
        let mut command = Command::from(command);
        let mut child = command.spawn().map_err(|error| host::explain(command.as_std(), &error))?;
        let (input, output, errors) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        Ok(Exec { child: Some(child), is_runc: spec.container.is_some(), input, output, errors })
    }

    /// Waits for the process, and returns its exit code. It is safe to cancel.
    pub async fn wait(&mut self) -> io::Result<i32> {
        let status = self.child.as_mut().ok_or(io::ErrorKind::NotFound)?.wait().await?;
        Ok(exit_code(status.code(), status.signal()))
    }
}

/// Returns the child's pid, or `None` once the child has been reaped and the pid may belong to another process.
fn pid_of(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}

impl Drop for Exec {
    fn drop(&mut self) {
        let Some((pid, mut child)) = self.child.take().and_then(|child| Some((pid_of(&child)?, child))) else { return };
        let (true, Ok(runtime)) = (self.is_runc, tokio::runtime::Handle::try_current()) else {
            _ = kill_process_group(pid, Signal::KILL);
            return;
        };
        // Killing runc would leave the process in the container, with nobody to reap it.
        runtime.spawn(async move {
            for _ in 0..MAX_KILL_ATTEMPTS {
                for inside in children_of(pid) {
                    let _ = kill_process_group(inside, Signal::KILL);
                    let _ = kill_process(inside, Signal::KILL);
                }
                if tokio::time::timeout(KILL_INTERVAL, child.wait()).await.is_ok() {
                    return;
                }
            }
            drop(child.kill().await);
        });
    }
}
