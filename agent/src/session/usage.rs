//! Measures what the node and its containers use.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use omega_core::Uid;
use omega_core::usage::{ContainerUsage, NodeUsage};
use tokio::sync::watch;

use crate::cgroup::Cgroup;
use crate::gauges;
use crate::run_folder::RunFolder;

/// CPU use is averaged over this time, which smooths a container that is throttled in bursts, and covers the time
/// between two renewals of the lease.
const CPU_WINDOW: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Meter {
    node: CpuTimes,
    /// The readings of each run, by its folder. A restart brings another folder, with a cgroup whose count starts anew.
    runs: HashMap<PathBuf, (Cgroup, CpuTimes)>,
    latest: watch::Sender<Option<NodeUsage>>,
}

impl Meter {
    pub fn reports(&self) -> watch::Receiver<Option<NodeUsage>> {
        self.latest.subscribe()
    }

    /// Measures the node and the `running` containers. A container appears from its second reading, since one gives no
    /// rate.
    pub fn read(&mut self, running: Vec<(u64, String, RunFolder)>) -> NodeUsage {
        let (mut before, mut containers) = (std::mem::take(&mut self.runs), Vec::new());
        for (pod, container, run) in running {
            let first_seen = || Some((run.spec().ok()?.cgroup?, CpuTimes::default()));
            let Some((cgroup, mut times)) = before.remove(&run.0).or_else(first_seen) else { continue };
            if let Some(cpu_millis) = times.millis(Instant::now(), cgroup.cpu_time()) {
                let memory_bytes = cgroup.working_set().unwrap_or(0);
                containers.push(ContainerUsage { pod: Uid(pod), container, cpu_millis, memory_bytes });
            }
            self.runs.insert(run.0, (cgroup, times));
        }
        let cpu_millis = self.node.millis(Instant::now(), gauges::cpu_time());
        let usage =
            NodeUsage { cpu_millis: cpu_millis.unwrap_or(0), memory_bytes: gauges::memory_in_use(), containers };
        self.latest.send_replace(cpu_millis.map(|_| usage.clone()));
        usage
    }
}

/// The readings of CPU time within the window. The last two are kept even if they are further apart.
#[derive(Default)]
struct CpuTimes(VecDeque<(Instant, Duration)>);

impl CpuTimes {
    fn millis(&mut self, now: Instant, total: Duration) -> Option<u64> {
        while self.0.len() > 1 && now.duration_since(self.0[0].0) > CPU_WINDOW {
            self.0.pop_front();
        }
        let first = self.0.front().copied().filter(|(then, _)| *then < now);
        self.0.push_back((now, total));
        first.map(|(then, before)| (total.saturating_sub(before).div_duration_f64(now - then) * 1000.0).round() as u64)
    }
}

#[test]
fn cpu_is_the_mean_of_the_window() {
    let (mut times, start) = (CpuTimes::default(), Instant::now());
    for (second, total_ms, expected) in
        [(0, 7000, None), (1, 8000, Some(1000)), (4, 8000, Some(250)), (11, 8500, Some(50)), (61, 9000, Some(10))]
    {
        assert_eq!(times.millis(start + Duration::from_secs(second), Duration::from_millis(total_ms)), expected);
    }
}
