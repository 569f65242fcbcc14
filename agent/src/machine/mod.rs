//! The shell around [`decide`]: it keeps the picture of the pods on this machine, and carries out the actions.
//!
//! It knows nothing of the store. Dropping it leaves the pods running, for the next one to adopt.

mod data_folder;
mod watcher;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::Stdio;
use std::time::Duration;
use std::{fs, io};

use tokio::process::{Child, Command};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

pub use data_folder::DataFolder;
use watcher::{RunEvent, Watcher};

use crate::cgroup::{Cgroup, CgroupTree, Limits};
use crate::decide::{Action, Assignments, Decision, Situation, decide};
use crate::pod::{LocalPod, PodKey, PodRecord, Room, Run, RunState};
use crate::run_folder::{Exit, RunFolder, RunSpec};
use crate::time::Time;

/// Watchers wait while this many of their events are unread.
const MAX_QUEUED_EVENTS: usize = 256;

pub struct Settings {
    pub supervisor: Vec<OsString>,
    pub max_processes: u64,
}

pub struct Machine {
    data: DataFolder,
    cgroups: CgroupTree,
    settings: Settings,
    pods: BTreeMap<PodKey, LocalPod>,
    /// The way to stop each container that has a watcher.
    stops: BTreeMap<(PodKey, usize), watch::Sender<Duration>>,
    watchers: JoinSet<()>,
    event_sender: mpsc::Sender<RunEvent>,
    events: mpsc::Receiver<RunEvent>,
}

impl Machine {
    /// Takes over whatever an earlier agent left in `data`.
    pub fn adopt(data: DataFolder, cgroups: CgroupTree, settings: Settings) -> io::Result<Machine> {
        let (event_sender, events) = mpsc::channel(MAX_QUEUED_EVENTS);
        let (pods, stops, watchers) = (BTreeMap::new(), BTreeMap::new(), JoinSet::new());
        let mut machine = Machine { data, cgroups, settings, pods, stops, watchers, event_sender, events };
        machine.data.note_cgroup_root(machine.cgroups.root.as_ref())?;
        for key in machine.data.pods()? {
            match machine.data.pod(&key).record()? {
                Some(record) => machine.adopt_pod(key, record)?,
                None => machine.forget(&key),
            }
        }
        Ok(machine)
    }

    fn adopt_pod(&mut self, key: PodKey, record: PodRecord) -> io::Result<()> {
        let pod_folder = self.data.pod(&key);
        let mut pod = LocalPod::new(record);
        for (container, history) in pod.containers.iter_mut().enumerate() {
            for attempt in pod_folder.attempts(container) {
                let folder = pod_folder.run(container, attempt);
                // Asked first, because once the supervisor is gone the records no longer change.
                let supervised = folder.control()?.is_some();
                let state = match folder.exit() {
                    Some(exit) if !supervised => {
                        watcher::remove_cgroup(&folder);
                        RunState::Ended(exit)
                    }
                    None if !supervised && !folder.is_claimed() => {
                        // The command never ran, so this attempt can be made again.
                        watcher::remove_cgroup(&folder);
                        fs::remove_dir_all(folder.path())?;
                        continue;
                    }
                    _ => RunState::Starting,
                };
                let streak = folder.spec().map_or(0, |spec| spec.streak);
                history.begin(Run { attempt, streak, state, stop_sent: None });
            }
            if let Some(run) = history.current.as_ref().filter(|run| run.exit().is_none()) {
                self.watch(&key, container, pod_folder.run(container, run.attempt), None);
            }
        }
        self.pods.insert(key, pod);
        Ok(())
    }

    /// Acts until there is nothing to do, and returns what to report. It blocks on the disk.
    pub fn reconcile(&mut self, assigned: &Assignments, allocatable: &Room, shutting_down: bool) -> Decision {
        while let Ok(event) = self.events.try_recv() {
            self.note(event);
        }
        while self.watchers.try_join_next().is_some() {}
        // This ends because every action, even one that fails, moves its pod on, and time stands still.
        let now = Time::now();
        loop {
            let decision = decide(&Situation { assigned, local: &self.pods, allocatable, shutting_down, now });
            if decision.actions.is_empty() {
                return decision;
            }
            for (key, action) in decision.actions {
                self.perform(key, action, assigned, now);
            }
        }
    }

    /// Returns when a container has started or ended. It is safe to cancel.
    pub async fn changed(&mut self) {
        if let Some(event) = self.events.recv().await {
            self.note(event);
        }
    }

    fn note(&mut self, RunEvent { pod: key, container, state }: RunEvent) {
        let Some(pod) = self.pods.get_mut(&key) else { return };
        if let RunState::Ended(exit) = &state {
            let (pod, name) = (&pod.record.workload.name, &pod.record.workload.containers[container].name);
            tracing::debug!(pod, container = name, code = exit.code, reason = ?exit.reason, "a container ended");
            self.stops.remove(&(key, container));
        }
        if let Some(run) = &mut pod.containers[container].current {
            run.state = state;
        }
    }

    fn perform(&mut self, key: PodKey, action: Action, assigned: &Assignments, now: Time) {
        match (action, self.pods.get_mut(&key)) {
            (Action::Admit, _) => {
                let record =
                    PodRecord { workload: assigned[&key].workload.clone(), admitted_at: now, shut_down: false };
                self.pods.insert(key, LocalPod::new(record));
            }
            (Action::Start { container, attempt, streak }, Some(_)) => {
                let state = match self.start(&key, container, attempt, streak) {
                    Ok(()) => RunState::Starting,
                    Err(error) => RunState::Ended(Exit::start_error(error.to_string(), now)),
                };
                let run = Run { attempt, streak, state, stop_sent: None };
                self.pods.entry(key).and_modify(|pod| pod.containers[container].begin(run));
            }
            (Action::MarkShutDown, Some(pod)) => {
                pod.record.shut_down = true;
                warn_on_error("record a pod's shutdown", self.data.pod(&key).save(&pod.record));
            }
            (Action::Stop { container, grace }, Some(pod)) => {
                pod.kill_due = Some(pod.kill_due.map_or(now.after(grace), |due| due.min(now.after(grace))));
                if let Some(run) = &mut pod.containers[container].current {
                    run.stop_sent = Some(grace);
                }
                if let Some(stop) = self.stops.get(&(key, container)) {
                    stop.send_replace(grace);
                }
            }
            (Action::Release, Some(pod)) => {
                pod.released = true;
                self.remove_pod_cgroup(&key);
            }
            (Action::Forget, _) => self.forget(&key),
            (_, None) => {}
        }
    }

    fn start(&mut self, key: &PodKey, container: usize, attempt: u64, streak: u32) -> io::Result<()> {
        let (record, pod_folder) = (&self.pods[key].record, self.data.pod(key));
        if !pod_folder.has_record() {
            pod_folder.save(record)?;
        }
        // Only the run before this one is kept, for its log.
        for old in pod_folder.attempts(container).into_iter().filter(|old| old + 1 < attempt) {
            warn_on_error("remove an old log", fs::remove_dir_all(pod_folder.run(container, old).path()));
        }
        let workload = &record.workload;
        let parent = self.cgroups.root.as_ref().map(|root| pod_cgroup(root, key));
        if let Some(parent) = &parent {
            parent.create_parent()?;
            parent.limit(&Limits { cpu_request_millis: workload.requests.get("cpu"), ..Limits::default() })?;
        }
        let mut limits = workload.containers[container].limits.clone();
        limits.processes = Some(self.settings.max_processes);
        // v1 refuses a quota above that of a cgroup further up.
        let ceiling = self.cgroups.ceiling.cpu_millis.unwrap_or(u64::MAX);
        limits.cpu_limit_millis = limits.cpu_limit_millis.map(|millis| millis.min(ceiling));
        let spec = RunSpec {
            launch: workload.containers[container].launch(&pod_folder.home()),
            cgroup: parent.map(|parent| parent.child(&format!("run-{container}-{attempt}"))),
            limits,
            grace: workload.grace,
            streak,
        };
        let folder = pod_folder.run(container, attempt);
        let child = self.spawn_supervisor(&folder, &spec)?;
        tracing::debug!(pod = workload.name, container = workload.containers[container].name, "starting a container");
        self.watch(key, container, folder, Some(child));
        Ok(())
    }

    fn spawn_supervisor(&self, folder: &RunFolder, spec: &RunSpec) -> io::Result<Child> {
        let [program, args @ ..] = &self.settings.supervisor[..] else {
            return Err(io::Error::other("the agent has no command that starts a supervisor"));
        };
        let mut command = Command::new(program);
        command.args(args).arg(folder.path());
        command.stdin(folder.create(spec)?).stdout(Stdio::null()).stderr(folder.create_complaints()?);
        // In a group of its own, Ctrl-C at the agent's terminal does not reach it.
        command.process_group(0);
        command.spawn().map_err(|error| io::Error::other(format!("cannot start the supervisor {program:?}: {error}")))
    }

    fn watch(&mut self, key: &PodKey, container: usize, folder: RunFolder, child: Option<Child>) {
        let (stop, stops) = watch::channel(Duration::ZERO);
        self.stops.insert((key.clone(), container), stop);
        let events = self.event_sender.clone();
        self.watchers.spawn(Watcher { pod: key.clone(), container, folder, child, stops, events }.follow());
    }

    fn remove_pod_cgroup(&self, key: &PodKey) {
        for root in self.data.cgroup_roots() {
            warn_on_error("remove a pod's cgroup", pod_cgroup(root, key).remove());
        }
    }

    fn forget(&mut self, key: &PodKey) {
        self.pods.remove(key);
        warn_on_error("remove a pod's folder", self.data.pod(key).remove());
    }

    pub fn has_processes(&self) -> bool {
        !self.stops.is_empty()
    }

    /// The run whose log a user means. As in Kubernetes, `previous` is the one that `lastState` describes.
    pub fn find_run(&self, key: &PodKey, container: Option<&str>, previous: bool) -> Result<RunFolder, String> {
        let pod = self.pods.get(key).ok_or("the node has no log of this pod: it has not started, or is long gone")?;
        let workload = &pod.record.workload;
        let names: Vec<&str> = workload.containers.iter().map(|container| container.name.as_str()).collect();
        let index =
            container.map_or((names.len() == 1).then_some(0), |wanted| names.iter().position(|name| *name == wanted));
        let Some((index, history)) = index.and_then(|index| Some((index, pod.containers.get(index)?))) else {
            return Err(format!("name one of the containers of {}: {}", workload.name, names.join(", ")));
        };
        let run = history.current.as_ref().ok_or_else(|| format!("container {} has not started", names[index]))?;
        let backing_off = !pod.released && run.exit().is_some_and(|exit| workload.restart.restarts(exit));
        let attempt = run.attempt.checked_sub((previous && !backing_off).into());
        let attempt = attempt.ok_or_else(|| format!("container {} has no previous run", names[index]))?;
        Ok(self.data.pod(key).run(index, attempt))
    }

    /// Removes the agent's own cgroups, unless pods still use them.
    pub fn close(self) {
        if !self.has_processes() {
            for key in self.pods.iter().filter(|(_, pod)| !pod.released).map(|(key, _)| key) {
                self.remove_pod_cgroup(key);
            }
            let removed = self.data.cgroup_roots().iter().try_for_each(Cgroup::remove);
            warn_on_error("remove the agent's cgroup", removed.and_then(|()| self.cgroups.release()));
        }
    }
}

fn pod_cgroup(root: &Cgroup, key: &PodKey) -> Cgroup {
    root.child(&format!("pod-{key}"))
}

fn warn_on_error(task: &str, result: io::Result<()>) {
    if let Err(error) = result {
        tracing::warn!("cannot {task}: {error}");
    }
}
