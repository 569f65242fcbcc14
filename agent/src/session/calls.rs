//! Answers the calls that the store relays: for logs, for a command, and for what the pods use.

use std::time::{Duration, Instant};

use omega_client::{ContainerUsage, LogCalls, NodeCall, NodeUsage, Uid, UsageCall};
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_blocking};

use super::assigned::Assigned;
use super::{exec_calls, log_calls};
use crate::cgroup::Cgroup;
use crate::gauges;
use crate::machine::Machine;

const MAX_QUEUED_CALLS: usize = 16;
const MAX_OPEN_CALLS: usize = 128;
/// CPU is measured when somebody asks, so that an agent at rest does nothing.
const USAGE_WINDOW: Duration = Duration::from_millis(500);

pub struct CallServer {
    calls: mpsc::Receiver<NodeCall>,
    open: JoinSet<()>,
    _listener: JoinSet<()>,
}

impl CallServer {
    pub fn start(mut source: LogCalls) -> CallServer {
        let (sender, calls) = mpsc::channel(MAX_QUEUED_CALLS);
        let mut listener = JoinSet::new();
        listener.spawn(async move { while sender.send(source.next().await).await.is_ok() {} });
        CallServer { calls, open: JoinSet::new(), _listener: listener }
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> Option<NodeCall> {
        self.calls.recv().await
    }

    pub fn answer(&mut self, call: NodeCall, machine: &Machine, assigned: &Assigned) {
        while self.open.try_join_next().is_some() {}
        let room = match self.open.len() < MAX_OPEN_CALLS {
            true => Ok(()),
            false => {
                Err(format!("the node already serves its limit of {MAX_OPEN_CALLS} logs and commands; try again later"))
            }
        };
        match call {
            NodeCall::Logs(call) => {
                let run =
                    machine.find_run(&assigned.key(call.pod), call.options.container.as_deref(), call.options.previous);
                self.open.spawn(log_calls::answer(call, room.and(run)));
            }
            NodeCall::Exec(call) => {
                let run = machine.find_running(&assigned.key(call.pod), call.options.container.as_deref());
                self.open.spawn(exec_calls::answer(call, room.and(run)));
            }
            NodeCall::Usage(call) if self.open.len() < 2 * MAX_OPEN_CALLS => {
                drop(self.open.spawn(report(call, machine.cgroups_in_use())))
            }
            NodeCall::Usage(_) => {}
        }
    }
}

async fn report(call: UsageCall, containers: Vec<(u64, String, Cgroup)>) {
    if let Ok(usage) = spawn_blocking(move || measure(containers)).await {
        call.answer(usage).await;
    }
}

fn measure(containers: Vec<(u64, String, Cgroup)>) -> NodeUsage {
    let (began, of_node) = (Instant::now(), gauges::cpu_time());
    let before = Vec::from_iter(containers.iter().map(|(_, _, cgroup)| cgroup.cpu_time()));
    std::thread::sleep(USAGE_WINDOW);
    let window = began.elapsed();
    let millis = |before: Duration, after: Duration| {
        (after.saturating_sub(before).div_duration_f64(window) * 1000.0).round() as u64
    };
    let of_container = |((pod, container, cgroup), before): ((u64, String, Cgroup), Duration)| ContainerUsage {
        pod: Uid(pod),
        container,
        cpu_millis: millis(before, cgroup.cpu_time()),
        memory_bytes: cgroup.working_set().unwrap_or(0),
    };
    NodeUsage {
        cpu_millis: millis(of_node, gauges::cpu_time()),
        memory_bytes: gauges::memory_in_use(),
        containers: containers.into_iter().zip(before).map(of_container).collect(),
    }
}
