//! The machine's part in lending unused resources to overcommit pods: what each pod uses, and what it has reserved.

use omega_api::reservation::{LENDABLE, Seen};
use omega_api::usage_curve::Use;
use omega_core::Timestamp;
use omega_core::usage::NodeUsage;

use super::Machine;
use crate::cgroup::Cgroup;
use crate::pod::{PodKey, Run, RunState};
use crate::resource_amounts::ResourceAmounts;

impl Machine {
    /// Whether the cgroups report memory use. If they do not, every pod would seem to use none.
    pub fn measures_memory(&self) -> bool {
        self.cgroups.root.as_ref().and_then(Cgroup::working_set).is_some()
    }

    pub fn has(&self, key: &PodKey) -> bool {
        self.pods.contains_key(key)
    }

    /// Returns whether the pod runs and what it uses, for working out its reservation.
    pub fn see(&self, key: &PodKey, usage: Option<&NodeUsage>) -> Seen {
        let Some(pod) = self.pods.get(key) else { return Seen::Unmeasured };
        if pod.released || pod.record.ending.is_some() || pod.has_run_to_completion() {
            return Seen::Ended;
        }
        let started = |run: &Run| match run.state {
            RunState::Running { since, .. } => Some(since),
            RunState::Starting | RunState::Ended(_) => None,
        };
        let Some((since, usage)) = pod.runs().filter_map(started).max().zip(usage) else { return Seen::Unmeasured };
        let mut used = Use::default();
        for container in usage.containers.iter().filter(|it| it.pod.0 == pod.record.workload.identity.uid) {
            used.cpu_millis += container.cpu_millis;
            used.memory_bytes += container.memory_bytes;
        }
        Seen::Running { since: Timestamp(since.0), used }
    }

    /// Records each pod's reservation. A pod without one, such as a pod that is stopping, counts with its whole
    /// request.
    pub fn note_reservations(&mut self, reservations: impl Iterator<Item = (PodKey, [u64; 2])>) {
        self.pods.values_mut().for_each(|pod| pod.unreserved = ResourceAmounts::default());
        for (key, reserved) in reservations {
            let Some(pod) = self.pods.get_mut(&key) else { continue };
            let unused =
                |(resource, reserved)| (resource, pod.record.workload.requests.get(resource).saturating_sub(reserved));
            pod.unreserved = ResourceAmounts::of(LENDABLE.into_iter().zip(reserved).map(unused));
        }
    }
}
