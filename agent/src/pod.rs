//! The two views of a pod that the agent compares: what the store assigns, and what is on the machine.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use omega_api::model::ContainerRole;
use serde::{Deserialize, Serialize};

use crate::leaving::Leaving;
use crate::resource_amounts::ResourceAmounts;
use crate::run_folder::{Exit, ExitReason, Health};
use crate::time::Time;
use crate::workload::{Container, PodInputs, WaitingReason, Workload};

/// A cell's id and a pod's uid. It names folders and cgroups, so it is never made of a user's text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodKey(pub String);

impl fmt::Display for PodKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A pod that the store has placed on this node.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub workload: Arc<Workload>,
    /// When resources are short, pods with lower numbers start first.
    pub order: u64,
    /// The grace period, once the pod is deleted or evicted.
    pub stop: Option<Duration>,
    /// Whether the stop is an eviction or a preemption, and not a deletion.
    pub is_evicted: bool,
    pub reported: Reported,
    /// Whether a Service sends the pod traffic.
    pub is_listed: bool,
    pub inputs: PodInputs,
}

/// How far the pod has come, according to its status in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reported {
    NotStarted,
    Started,
    Finished,
}

/// A pod that was admitted on this machine.
#[derive(Clone, Debug)]
pub struct LocalPod {
    pub record: PodRecord,
    /// One for each container of the workload, in order.
    pub containers: Vec<History>,
    /// Whether the pod's resources have been freed and its cgroup removed.
    pub released: bool,
    /// When this agent's request to stop the pod turns into a kill.
    pub kill_due: Option<Time>,
    /// The part of the pod's requests that it does not need now, and that overcommit pods may use.
    pub unreserved: ResourceAmounts,
    pub leaving: Leaving,
    /// Whether the store has shown the pod as evicted or preempted.
    pub was_evicted: bool,
}

/// The part of a [`LocalPod`] that is kept on disk beside its runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PodRecord {
    /// The pod as it was when it was admitted. Later edits do not change it.
    pub workload: Arc<Workload>,
    pub admitted_at: Time,
    /// Whether the agent stopped the pod in order to shut down. The store may not know yet, so this must outlast the
    /// agent.
    pub shut_down: bool,
    /// Why the agent itself has ended the pod, if it has. This too must outlast the agent.
    pub ending: Option<Ending>,
    /// The id of the boot in which the pod was last started.
    #[serde(default)]
    pub boot: Option<String>,
    /// For each container, its first attempt since the machine last restarted. It is empty until a restart.
    #[serde(default)]
    pub first_attempts: Vec<u64>,
    /// When the logs are removed. It is set once the pod has been evicted and has left the cell.
    #[serde(default)]
    pub logs_kept_until: Option<Time>,
}

impl PodRecord {
    pub fn new(workload: Arc<Workload>, admitted_at: Time, boot: Option<String>) -> PodRecord {
        let first_attempts = Vec::new();
        PodRecord { workload, admitted_at, shut_down: false, ending: None, boot, first_attempts, logs_kept_until: None }
    }
}

/// Why the agent itself has ended a pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    DeadlineExceeded,
    /// The pod was evicted to relieve the node. The message says what the node was short of.
    Evicted(String),
    /// The pod was evicted for its own fault, and would fare no better on another node. The message says what it used
    /// too much of.
    Overran(String),
}

impl Ending {
    pub fn is_eviction(&self) -> bool {
        matches!(self, Ending::Evicted(_) | Ending::Overran(_))
    }
}

/// The state of one container: its current run, and how the run before it ended.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub current: Option<Run>,
    pub previous: Option<Exit>,
    /// Whether the next run waits for a network, an image or a credential that is on its way.
    pub is_fetching: bool,
    /// Why the next run could not start.
    pub backoff: Option<StartBackoff>,
}

#[derive(Clone, Debug)]
pub struct StartBackoff {
    pub waiting_reason: WaitingReason,
    /// How many starts in a row have failed.
    pub failures: u32,
    /// When to try again, or `None` if only a change in the cell could help.
    pub retry_at: Option<Time>,
}

/// One run of a container, from its start to its exit. Each restart is a new run.
#[derive(Clone, Debug)]
pub struct Run {
    /// The run's number. It counts from 0, so it is also the number of restarts.
    pub attempt: u64,
    pub streak: u32,
    pub state: RunState,
    /// The shortest grace period that this agent has sent to the supervisor.
    pub stop_sent: Option<Duration>,
    /// The id of its image.
    pub image: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RunState {
    Starting,
    Running { since: Time, health: Health },
    Ended(Exit),
}

impl LocalPod {
    pub fn new(record: PodRecord) -> LocalPod {
        LocalPod {
            containers: vec![History::default(); record.workload.containers.len()],
            record,
            released: false,
            kill_due: None,
            unreserved: ResourceAmounts::default(),
            leaving: Leaving::default(),
            was_evicted: false,
        }
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.containers.iter().filter_map(|history| history.current.as_ref())
    }

    pub fn has_processes(&self) -> bool {
        self.runs().any(|run| run.exit().is_none())
    }

    /// Returns each container with its history, in the order in which they start.
    pub fn members(&self) -> impl DoubleEndedIterator<Item = (&Container, &History)> + ExactSizeIterator + Clone {
        self.record.workload.containers.iter().zip(&self.containers)
    }

    /// Whether an init container has failed or every main container has ended, and the restart policy starts none
    /// again.
    pub fn has_run_to_completion(&self) -> bool {
        let last_exits = |role: ContainerRole| {
            let members = self.members().filter(move |(container, _)| container.role == role);
            members.map(|(container, history)| history.exit().filter(|exit| !exit.leads_to_restart(container.restart)))
        };
        last_exits(ContainerRole::Init).flatten().any(|exit| !exit.succeeded())
            || last_exits(ContainerRole::Main).all(|it| it.is_some())
    }

    /// Whether every main container has exited with 0, even if only after it was told to stop.
    pub fn has_exited_cleanly(&self) -> bool {
        // An exit has a message if a failed probe or hook brought it about.
        let is_clean = |exit: &Exit| exit.reason == ExitReason::Completed && exit.message.is_none();
        let mut main = self.members().filter(|(container, _)| container.role == ContainerRole::Main);
        main.all(|(_, history)| history.exit().is_some_and(is_clean))
    }

    /// Whether this container's last run began before the machine restarted.
    pub fn ran_before_reboot(&self, container: usize) -> bool {
        let first = self.record.first_attempts.get(container);
        self.containers[container].current.as_ref().zip(first).is_some_and(|(run, first)| run.attempt < *first)
    }

    /// Returns the index of the first init container or sidecar that later containers still wait for.
    pub fn gate(&self) -> Option<usize> {
        // A sidecar that fails after later containers have started blocks none of them.
        let has_run = |index: &usize| self.containers[*index].current.is_some() && !self.ran_before_reboot(*index);
        let furthest = (0..self.containers.len()).rfind(has_run).unwrap_or(0);
        let holds_up = |index: usize, (container, history): &(&Container, &History)| match container.role {
            ContainerRole::Init => self.ran_before_reboot(index) || !history.exit().is_some_and(Exit::succeeded),
            ContainerRole::Sidecar => !history.health().is_some_and(|health| health.started),
            ContainerRole::Main => false,
        };
        self.members()
            .enumerate()
            .skip(furthest)
            .find(|(index, member)| holds_up(*index, member))
            .map(|(index, _)| index)
    }
}

impl History {
    pub fn exit(&self) -> Option<&Exit> {
        self.current.as_ref()?.exit()
    }

    pub fn has_processes(&self) -> bool {
        self.current.is_some() && self.exit().is_none()
    }

    /// Returns the container's health, or `None` unless it is running.
    pub fn health(&self) -> Option<&Health> {
        match &self.current.as_ref()?.state {
            RunState::Running { health, .. } => Some(health),
            RunState::Starting | RunState::Ended(_) => None,
        }
    }

    pub fn begin(&mut self, run: Run) {
        self.previous = self.exit().cloned();
        (self.current, self.backoff) = (Some(run), None);
    }
}

impl Run {
    pub fn exit(&self) -> Option<&Exit> {
        match &self.state {
            RunState::Ended(exit) => Some(exit),
            RunState::Starting | RunState::Running { .. } => None,
        }
    }
}
