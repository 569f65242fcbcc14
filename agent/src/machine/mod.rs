//! The shell around [`decide`]: it tracks the state of the pods on this machine, and carries out the actions.
//!
//! It knows nothing of the store. Dropping it leaves the pods running, for the next one to adopt.

mod claim_folders;
mod damaged;
mod data_folder;
mod lending;
mod lookup;
mod pressure;
mod restarts;
mod sandboxes;
mod start;
mod storage;
mod tmpfs;
mod volumes;
mod watcher;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

pub use claim_folders::{ClaimId, Survey};
pub use damaged::discard_damaged_pods;
pub use data_folder::DataFolder;
use futures_util::future::BoxFuture;
use omega_images::Images;
use sandboxes::Sandboxes;
use start::{Fetched, PULL_ERROR, StartError};
use tokio::process::Child;
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinHandle, JoinSet};
use watcher::Watcher;

use crate::cgroup::{Cgroup, CgroupTree};
use crate::decide::{Action, Assignments, Decision, Shortage, Situation, back_off, decide};
use crate::files::remove_tree;
use crate::network::{Attachment, Namespaces, State};
use crate::pod::{Ending, LocalPod, PodKey, PodRecord, Run, RunState, StartBackoff};
use crate::resource_amounts::ResourceAmounts;
use crate::run_folder::RunFolder;
use crate::time::Time;
use crate::workload::{PodInputs, Reader, Sandbox, Workload};

/// Watchers wait while this many of their events are unread.
const MAX_QUEUED_EVENTS: usize = 256;
const PULL_BACK_OFF: &str = "ImagePullBackOff";

/// Fetches the credential of the pod with this uid, as the text of a configuration file, if its service account has a
/// role.
pub type Credentials = Box<dyn Fn(u64) -> BoxFuture<'static, Result<Option<String>, String>> + Send + Sync>;

pub struct Settings {
    pub supervisor: Vec<OsString>,
    pub runc: PathBuf,
    pub max_processes: u64,
    pub allow_unenforced_limits: bool,
    pub cdi_folders: Vec<PathBuf>,
    pub credentials: Credentials,
    /// The state of the pods' network at start-up.
    pub network: State,
    pub namespaces: Namespaces,
}

/// Something that has happened to one container, or to its whole pod.
pub enum Event {
    Run(RunState),
    Fetched(Box<Result<Fetched, StartError>>),
    /// The attempt to give the pod a network namespace has ended.
    Attached(Result<Attachment, String>),
    /// The pod is past a limit on storage, as the message says.
    Overran(String),
}

type ByContainer<T> = BTreeMap<(PodKey, usize), T>;

/// The pods on this machine, with the cgroups, images and folders that they use.
pub struct Machine {
    data: DataFolder,
    cgroups: CgroupTree,
    images: Images,
    settings: Settings,
    pods: BTreeMap<PodKey, LocalPod>,
    /// What each pod's volumes were last made from.
    last_inputs: BTreeMap<PodKey, PodInputs>,
    /// The channel for stop requests to each container that has a watcher.
    stops: ByContainer<watch::Sender<Duration>>,
    fetches: ByContainer<AbortHandle>,
    fetched: ByContainer<Fetched>,
    sandboxes: Sandboxes,
    shortage: Option<Shortage>,
    was_evicting: bool,
    storage_count: Option<JoinHandle<()>>,
    trash_removal: Option<std::thread::JoinHandle<()>>,
    boot: Option<String>,
    tasks: JoinSet<()>,
    event_sender: mpsc::Sender<(PodKey, usize, Event)>,
    events: mpsc::Receiver<(PodKey, usize, Event)>,
}

impl Machine {
    /// Takes over whatever an earlier agent left in `data`.
    pub fn adopt(data: DataFolder, cgroups: CgroupTree, settings: Settings) -> io::Result<Machine> {
        let (event_sender, events) = mpsc::channel(MAX_QUEUED_EVENTS);
        let images = Images::open(&data.images())?;
        let mut machine = Machine {
            sandboxes: Sandboxes::new(settings.network.clone(), settings.namespaces.clone()),
            data,
            cgroups,
            images,
            settings,
            pods: BTreeMap::new(),
            last_inputs: BTreeMap::new(),
            stops: BTreeMap::new(),
            fetches: BTreeMap::new(),
            fetched: BTreeMap::new(),
            shortage: None,
            was_evicting: false,
            storage_count: None,
            trash_removal: None,
            boot: restarts::boot_id(),
            tasks: JoinSet::new(),
            event_sender,
            events,
        };
        machine.data.note_cgroup_root(machine.cgroups.root.as_ref())?;
        for key in machine.data.pods()? {
            match machine.data.pod(&key).record()? {
                Some(record) => machine.adopt_pod(key, record)?,
                None => machine.forget(&key),
            }
        }
        machine.adopt_sandboxes();
        Ok(machine)
    }

    fn adopt_pod(&mut self, key: PodKey, record: PodRecord) -> io::Result<()> {
        let pod_folder = self.data.pod(&key);
        let (workload, mut pod) = (record.workload.clone(), LocalPod::new(record));
        for (container, history) in pod.containers.iter_mut().enumerate() {
            for attempt in pod_folder.attempts(container) {
                let folder = pod_folder.run(container, attempt);
                // This is checked first, because once the supervisor is gone the records no longer change.
                let supervised = folder.control()?.is_some();
                let state = match folder.exit() {
                    Some(exit) if !supervised => {
                        watcher::remove_cgroup(&folder);
                        RunState::Ended(exit)
                    }
                    None if !supervised && !folder.is_claimed() => {
                        // The command never ran, so this attempt can be made again.
                        watcher::remove_cgroup(&folder);
                        remove_tree(folder.path())?;
                        continue;
                    }
                    _ => RunState::Starting,
                };
                let (streak, plan) = folder.spec().map_or((0, None), |spec| (spec.streak, spec.container));
                history.begin(Run { attempt, streak, state, stop_sent: None, image: plan.map(|plan| plan.image) });
            }
            if let Some(run) = history.current.as_ref().filter(|run| run.exit().is_none()) {
                self.watch(&key, container, &workload, pod_folder.run(container, run.attempt), None);
            }
        }
        self.note_boot(&key, &mut pod);
        self.pods.insert(key, pod);
        Ok(())
    }

    /// Acts until there is nothing to do, and returns what to report. It blocks on the disk.
    pub fn reconcile(
        &mut self,
        assigned: &Assignments,
        allocatable: &ResourceAmounts,
        shutting_down: bool,
    ) -> Decision {
        // The loop below ends because every action, even one that fails, moves its pod on, and `now` does not advance.
        let now = Time::now();
        while let Ok((key, container, event)) = self.events.try_recv() {
            self.note(key, container, event);
        }
        while self.tasks.try_join_next().is_some() {}
        self.follow_inputs(assigned, allocatable, now);
        for (key, pod) in &mut self.pods {
            let assignment = assigned.get(key);
            pod.leaving.note(assignment.is_some_and(|assignment| assignment.is_listed), now);
            pod.was_evicted |= assignment.is_some_and(|assignment| assignment.is_evicted);
        }
        loop {
            let (local, shortage) = (&self.pods, self.shortage);
            let decision = decide(&Situation { assigned, local, allocatable, shortage, shutting_down, now });
            if decision.actions.is_empty() {
                return decision;
            }
            for (key, action) in decision.actions {
                self.perform(key, action, assigned, allocatable, now);
            }
        }
    }

    /// Waits for the next [`Event`], and records it. It is safe to cancel.
    pub async fn changed(&mut self) {
        if let Some((key, container, event)) = self.events.recv().await {
            self.note(key, container, event);
        }
    }

    fn note(&mut self, key: PodKey, container: usize, event: Event) {
        let slot = (key, container);
        match (event, self.pods.get_mut(&slot.0).filter(|pod| !pod.released)) {
            (Event::Attached(outcome), _) => self.note_attached(&slot.0, outcome),
            (Event::Overran(why), _) => self.note_overrun(&slot.0, why),
            (_, None) => {}
            (Event::Run(state), Some(pod)) => {
                if let RunState::Ended(exit) = &state {
                    let (pod, name) = (pod.record.workload.name(), &pod.record.workload.containers[container].name);
                    let (code, reason) = (exit.code, exit.reason);
                    tracing::debug!(pod, container = name, code, ?reason, "a container ended");
                    self.stops.remove(&slot);
                }
                if let Some(run) = &mut pod.containers[container].current {
                    run.state = state;
                }
            }
            (Event::Fetched(outcome), Some(pod)) => {
                let history = &mut pod.containers[container];
                history.is_fetching = false;
                self.fetches.remove(&slot);
                match *outcome {
                    Ok(fetched) => drop(self.fetched.insert(slot, fetched)),
                    Err(start_error) => extend_backoff(&mut history.backoff, start_error),
                }
            }
        }
    }

    /// Brings the files of running pods up to date, and lets those that wait for a change try again.
    fn follow_inputs(&mut self, assigned: &Assignments, allocatable: &ResourceAmounts, now: Time) {
        for (key, pod) in self.pods.iter_mut().filter(|(_, pod)| !pod.released) {
            let Some(inputs) = assigned.get(key).map(|assignment| &assignment.inputs) else { continue };
            if self.last_inputs.get(key).is_some_and(|known| known.is_same(inputs)) {
                continue;
            }
            self.last_inputs.insert(key.clone(), inputs.clone());
            let workload = &*pod.record.workload;
            for backoff in pod.containers.iter_mut().filter_map(|history| history.backoff.as_mut()) {
                let is_a_pull = [PULL_ERROR, PULL_BACK_OFF].contains(&backoff.waiting_reason.reason.as_str());
                if !is_a_pull || !workload.spec.image_pull_secrets.is_empty() {
                    backoff.retry_at = Some(now);
                }
            }
            let running = pod.members().filter(|(_, history)| history.has_processes());
            let mounts = running.flat_map(|(container, _)| &container.spec.volume_mounts);
            for (index, volume) in workload.spec.volumes.iter().enumerate().filter(|(_, volume)| volume.holds_files()) {
                if mounts.clone().any(|mount| mount.name == volume.name)
                    && let Err(why) =
                        volumes::prepare(Reader { workload, inputs, allocatable }, &self.data.pod(key), index, volume)
                {
                    tracing::debug!(pod = workload.name(), volume = volume.name, "a volume keeps its files: {why:?}");
                }
            }
        }
    }

    fn perform(
        &mut self,
        key: PodKey,
        action: Action,
        assigned: &Assignments,
        allocatable: &ResourceAmounts,
        now: Time,
    ) {
        match (action, self.pods.get_mut(&key)) {
            (Action::Admit, _) => {
                let workload = &assigned[&key].workload;
                let workload = match self.sandboxes.first(workload) {
                    Sandbox::Host => workload.clone(),
                    sandbox => Arc::new(workload.in_sandbox(sandbox)),
                };
                self.last_inputs.insert(key.clone(), assigned[&key].inputs.clone());
                self.pods.insert(key, LocalPod::new(PodRecord::new(workload, now, self.boot.clone())));
            }
            (Action::Start { container, attempt, streak }, Some(pod)) => {
                let workload = pod.record.workload.clone();
                let reader = Reader { workload: &workload, inputs: &assigned[&key].inputs, allocatable };
                let run = Run { attempt, streak, state: RunState::Starting, stop_sent: None, image: None };
                let outcome = self.start(&key, container, run, reader);
                let Some(history) = self.pods.get_mut(&key).map(|pod| &mut pod.containers[container]) else { return };
                match outcome {
                    Ok(Some(run)) => history.begin(run),
                    Ok(None) => history.is_fetching = true,
                    Err(start_error) => extend_backoff(&mut history.backoff, start_error),
                }
            }
            (Action::MarkShutDown, Some(pod)) => {
                pod.record.shut_down = true;
                warn_on_error("record a pod's shutdown", self.data.pod(&key).save(&pod.record));
            }
            (Action::Hold, Some(pod)) => pod.leaving.held_since = Some(now),
            (Action::End(ending), _) => self.end(&key, ending),
            (Action::Stop { container, grace }, Some(pod)) => {
                let kill_due = pod.kill_due.map_or(now.after(grace), |due| due.min(now.after(grace)));
                pod.kill_due = Some(kill_due);
                if let Some(run) = &mut pod.containers[container].current {
                    run.stop_sent = Some(grace);
                }
                if let Some(stop) = self.stops.get(&(key, container)) {
                    // A sidecar gets what the other containers have left of the grace period.
                    stop.send_replace(kill_due.since(now));
                }
            }
            (Action::Release, Some(_)) => self.release(&key),
            (Action::KeepLogs(until), Some(pod)) => {
                let folder = self.data.pod(&key);
                pod.record.logs_kept_until = Some(until);
                warn_on_error("keep a pod's logs", remove_tree(folder.home()).and_then(|()| folder.save(&pod.record)));
            }
            (Action::Forget, _) => self.forget(&key),
            (_, None) => {}
        }
    }

    fn end(&mut self, key: &PodKey, ending: Ending) {
        let Some(pod) = self.pods.get_mut(key) else { return };
        pod.record.ending = Some(ending);
        warn_on_error("record why a pod ends", self.data.pod(key).save(&pod.record));
    }

    /// Evicts the pod, and returns whether it had been admitted on this machine.
    pub fn evict(&mut self, key: &PodKey, ending: Ending) -> bool {
        let Some(pod) = self.pods.get(key) else { return false };
        if let Ending::Evicted(why) | Ending::Overran(why) = &ending {
            tracing::warn!("evicting {}: {why}", pod.record.workload.name());
        }
        self.end(key, ending);
        true
    }

    fn watch(&mut self, key: &PodKey, container: usize, workload: &Workload, folder: RunFolder, child: Option<Child>) {
        let (stop, stops) = watch::channel(Duration::ZERO);
        self.stops.insert((key.clone(), container), stop);
        let (events, checks, grace) =
            (self.event_sender.clone(), workload.containers[container].checks.clone(), workload.grace);
        self.tasks.spawn(Watcher { pod: key.clone(), container, folder, checks, grace, child, stops, events }.follow());
    }

    /// Frees all of a pod but its record, its logs and, unless the pod was evicted, its home folder.
    fn release(&mut self, key: &PodKey) {
        let (Some(pod), folder) = (self.pods.get_mut(key), self.data.pod(key)) else { return };
        pod.released = true;
        if pod.record.ending.as_ref().is_some_and(Ending::is_eviction) {
            drop(remove_tree(folder.home()));
        }
        self.fetches.extract_if(.., |(pod, _), _| pod == key).for_each(|(_, fetch)| fetch.abort());
        self.fetched.retain(|(pod, _), _| pod != key);
        self.last_inputs.remove(key);
        self.release_sandbox(key);
        remove_pod_cgroup(&self.data, key);
        warn_on_error("remove a pod's volumes", folder.discard_volumes());
    }

    fn forget(&mut self, key: &PodKey) {
        self.pods.remove(key);
        warn_on_error("remove a pod's folder", self.data.pod(key).remove());
    }

    pub fn has_processes(&self) -> bool {
        !self.stops.is_empty()
    }

    /// Removes the agent's own cgroups, unless pods still use them.
    pub fn close(self) {
        if !self.has_processes() {
            for key in self.pods.iter().filter(|(_, pod)| !pod.released).map(|(key, _)| key) {
                remove_pod_cgroup(&self.data, key);
            }
            self.data.memory_folders().iter().for_each(|folder| drop(fs::remove_dir(folder)));
            let removed = self.data.cgroup_roots().iter().try_for_each(Cgroup::remove);
            warn_on_error("remove the agent's cgroup", removed.and_then(|()| self.cgroups.release()));
        }
    }
}

fn extend_backoff(backoff: &mut Option<StartBackoff>, StartError { mut waiting_reason, may_pass }: StartError) {
    let failures = backoff.as_ref().map_or(1, |earlier| earlier.failures.saturating_add(1));
    if failures > 1 && waiting_reason.reason == PULL_ERROR {
        waiting_reason.reason = PULL_BACK_OFF.into();
    }
    *backoff = Some(StartBackoff {
        waiting_reason,
        failures,
        retry_at: may_pass.then(|| Time::now().after(back_off(failures))),
    });
}

fn pod_cgroup(root: &Cgroup, key: &PodKey) -> Cgroup {
    root.child(&format!("pod-{key}"))
}

fn remove_pod_cgroup(data: &DataFolder, key: &PodKey) {
    for root in data.cgroup_roots() {
        warn_on_error("remove a pod's cgroup", pod_cgroup(root, key).remove());
    }
}

fn warn_on_error(task: &str, result: io::Result<()>) {
    if let Err(error) = result {
        tracing::warn!("cannot {task}: {error}");
    }
}
