//! Follows one run to its end, in the same way whether this agent started it or adopted it.

use std::io;
use std::time::Duration;

use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::process::Child;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use crate::pod::{PodKey, RunState};
use crate::process::kill_group;
use crate::run_folder::{Exit, ExitReason, RunFolder, stop_request};
use crate::time::Time;

/// Starts and clean-ups are short and rare, so they are polled. The long wait in between is not.
const MIN_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_secs(1);

pub struct RunEvent {
    pub pod: PodKey,
    pub container: usize,
    pub state: RunState,
}

pub struct Watcher {
    pub pod: PodKey,
    pub container: usize,
    pub folder: RunFolder,
    /// The supervisor, if it is this agent's to reap.
    pub child: Option<Child>,
    /// Each change is a stop request with that grace period.
    pub stops: watch::Receiver<Duration>,
    pub events: mpsc::Sender<RunEvent>,
}

impl Watcher {
    pub async fn follow(mut self) {
        // Not knowing whether the supervisor lives is no reason to kill its container.
        while let Err(error) = self.wait_for_supervisor().await {
            tracing::warn!("cannot reach a supervisor, trying again: {error}");
            sleep(MAX_PAUSE).await;
        }
        if let Some(child) = &mut self.child {
            let _ = child.wait().await;
        }
        let exit = match self.folder.exit() {
            Some(exit) => exit,
            None => finish_for_supervisor(&self.folder).await,
        };
        remove_cgroup(&self.folder);
        self.report(RunState::Ended(exit)).await;
    }

    async fn wait_for_supervisor(&mut self) -> io::Result<()> {
        let Some(control) = self.folder.control()? else { return Ok(()) };
        // A FIFO's writing end reports an error once it has no reader.
        let control = pipe::Sender::from_file(control)?;
        let (mut started, mut pause) = (false, MIN_PAUSE);
        loop {
            if !started && let Some(start) = self.folder.start() {
                started = true;
                self.report(RunState::Running { since: start.at }).await;
            }
            tokio::select! {
                gone = control.ready(Interest::ERROR) => return gone.map(drop),
                Ok(()) = self.stops.changed() => {
                    // This fails only when the supervisor has just gone.
                    let _ = rustix::io::write(&control, stop_request(*self.stops.borrow()).as_bytes());
                }
                () = sleep(pause), if !started => pause = (pause * 3 / 2).min(MAX_PAUSE),
            }
        }
    }

    async fn report(&self, state: RunState) {
        let _ = self.events.send(RunEvent { pod: self.pod.clone(), container: self.container, state }).await;
    }
}

pub fn remove_cgroup(folder: &RunFolder) {
    if let Some(cgroup) = folder.spec().ok().and_then(|spec| spec.cgroup)
        && let Err(error) = cgroup.remove()
    {
        tracing::warn!("cannot remove a container's cgroup: {error}");
    }
}

/// The supervisor died, or the machine restarted. Nobody can learn the exit code now, so the run is ended.
async fn finish_for_supervisor(folder: &RunFolder) -> Exit {
    let cgroup = folder.spec().ok().and_then(|spec| spec.cgroup);
    let start = folder.start();
    let leader = start.as_ref().and_then(|start| start.process.as_ref()?.current());
    let kill = || match &cgroup {
        Some(cgroup) => {
            cgroup.kill();
            !cgroup.processes().is_empty()
        }
        None => leader.is_some_and(kill_group),
    };
    let mut pause = MIN_PAUSE;
    while kill() {
        sleep(pause).await;
        pause = (pause * 2).min(MAX_PAUSE);
    }

    let now = Time::now();
    let explain = |what: &str| format!("{what} {}", folder.complaints()).trim_end().to_owned();
    let mut exit = if folder.is_claimed() {
        let message = explain("its supervisor was killed or failed, or the machine restarted.");
        Exit::unknown(message, start.map_or(now, |start| start.at), now)
    } else {
        Exit::start_error(explain("its supervisor ended before it started the command."), now)
    };
    if cgroup.is_some_and(|cgroup| cgroup.had_memory_kill()) {
        exit.reason = ExitReason::OutOfMemory;
    }
    if let Err(error) = folder.record_exit(&exit) {
        tracing::warn!("cannot record how a container ended: {error}");
    }
    exit
}
