//! Follows one run to its end, in the same way whether this agent started it or adopted it.

use std::io;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};
use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::process::Child;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout_at};

use super::Event;
use crate::container::discard_writes;
use crate::health;
use crate::pod::{PodKey, RunState};
use crate::process::kill_group;
use crate::run_folder::{Exit, ExitReason, Health, RunFolder, stop_request};
use crate::time::Time;
use crate::workload::Checks;

/// Starts and clean-ups are short and rare, so they are polled. The long wait in between is not.
const MIN_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// The grace period of a container whose `preStop` hook has used up its time, as in Kubernetes.
const GRACE_AFTER_A_HOOK: Duration = Duration::from_secs(2);

pub struct Watcher {
    pub pod: PodKey,
    pub container: usize,
    pub folder: RunFolder,
    pub checks: Checks,
    /// The pod's termination grace period.
    pub grace: Duration,
    /// The supervisor, if it is this agent's to reap.
    pub child: Option<Child>,
    /// Each change is a stop request with that grace period.
    pub stops: watch::Receiver<Duration>,
    pub events: mpsc::Sender<(PodKey, usize, Event)>,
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
        // This fails only when the supervisor has just gone.
        let send_stop = |grace: Duration| {
            let _ = rustix::io::write(&control, stop_request(grace).as_bytes());
        };
        let (folder, checks, began) = (self.folder.clone(), self.checks.clone(), Instant::now());
        let (health, mut findings) = watch::channel(folder.health().unwrap_or_else(|| Health::at_first(&checks)));
        let (mut probes, mut pre_stop) = (pin!(Fuse::terminated()), pin!(Fuse::terminated()));
        let (mut since, mut kill_at) = (None, None::<Instant>);
        loop {
            if since.is_none()
                && let Some(start) = folder.start()
            {
                since = Some(start.at);
                let health_now = findings.borrow().clone();
                self.report(RunState::Running { since: start.at, health: health_now }).await;
                if kill_at.is_none() {
                    probes.set(health::follow(&checks, &folder, start.at, &health).fuse());
                }
            }
            let grace = tokio::select! {
                // Health comes first, so that the failure that stops a run is on disk before the stop.
                biased;
                Ok(()) = findings.changed() => {
                    let health = findings.borrow_and_update().clone();
                    drop(folder.record_health(&health));
                    self.report(RunState::Running { since: since.unwrap_or_default(), health }).await;
                    continue;
                }
                gone = control.ready(Interest::ERROR) => return gone.map(drop),
                Ok(()) = self.stops.changed() => *self.stops.borrow(),
                grace = &mut probes, if !probes.is_terminated() => grace.unwrap_or(self.grace),
                outcome = timeout_at(kill_at.unwrap_or(began), &mut pre_stop), if !pre_stop.is_terminated() => {
                    if let Ok(Err(why)) = outcome {
                        tracing::warn!(pod = %self.pod, "a preStop hook failed: {why:?}");
                    }
                    pre_stop.set(Fuse::terminated());
                    health.send_modify(|health| health.unhooked = true);
                    send_stop(kill_at.unwrap_or(began).duration_since(Instant::now()).max(GRACE_AFTER_A_HOOK));
                    continue;
                }
                () = sleep((began.elapsed() / 16).clamp(MIN_PAUSE, MAX_PAUSE)), if since.is_none() => continue,
            };
            probes.set(Fuse::terminated());
            let is_hook_due = kill_at.is_none() && since.is_some() && !grace.is_zero() && !health.borrow().unhooked;
            if let Some(hook) = checks.pre_stop.as_ref().filter(|_| is_hook_due) {
                pre_stop.set(health::perform(hook, &folder).fuse());
            } else if pre_stop.is_terminated() {
                send_stop(grace);
            }
            let deadline = Instant::now() + grace;
            kill_at = Some(kill_at.map_or(deadline, |earlier| earlier.min(deadline)));
        }
    }

    async fn report(&self, state: RunState) {
        let _ = self.events.send((self.pod.clone(), self.container, Event::Run(state))).await;
    }
}

pub fn remove_cgroup(folder: &RunFolder) {
    if let Some(cgroup) = folder.spec().ok().and_then(|spec| spec.cgroup)
        && let Err(error) = cgroup.remove()
    {
        tracing::warn!("cannot remove a container's cgroup: {error}");
    }
}

/// Kills what is left of a run, and records its exit, after its supervisor died or the machine restarted. Nobody can
/// learn the exit code any more.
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

    let written = folder.clone();
    drop(spawn_blocking(move || discard_writes(written.path())).await);

    let now = Time::now();
    let explain = |what: &str| format!("{what} {}", folder.error_log()).trim_end().to_owned();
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
