//! What follows for the pods when the machine has restarted, or the cell has been restored from a backup.

use std::fs;

use omega_api::model::ContainerRole;

use super::{Machine, warn_on_error};
use crate::decide::Assignments;
use crate::pod::{LocalPod, PodKey};

/// Returns the id of the machine's current boot.
pub fn boot_id() -> Option<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

impl Machine {
    /// If the machine has restarted under an adopted pod, makes the pod's init containers run again, since what they
    /// left in memory or in the kernel is gone.
    pub(super) fn note_boot(&self, key: &PodKey, pod: &mut LocalPod) {
        let has_init = pod.members().any(|(container, _)| container.role != ContainerRole::Main);
        let is_over = pod.has_run_to_completion() || pod.record.ending.is_some() || pod.record.shut_down;
        if !has_init || is_over || self.boot.is_none() || pod.record.boot == self.boot {
            return;
        }
        if pod.record.boot.is_some() {
            let next_attempts = pod.containers.iter().map(|it| it.current.as_ref().map_or(0, |run| run.attempt + 1));
            pod.record.first_attempts = next_attempts.collect();
        }
        pod.record.boot = self.boot.clone();
        warn_on_error("record that the machine has restarted", self.data.pod(key).save(&pod.record));
    }

    /// If the cell has been restored since the last call, logs that and each pod that must stop for it, and returns
    /// the uids of those pods.
    pub fn note_epoch(&mut self, cell: &str, epoch: u64, assigned: &Assignments) -> Option<Vec<u64>> {
        let was_restored = match self.data.epoch() {
            Some((known_cell, known)) if known_cell == cell && *known == epoch => return None,
            known => known.is_some_and(|(known_cell, _)| known_cell == cell),
        };
        warn_on_error("record the cell's epoch", self.data.note_epoch(cell, epoch));
        if !was_restored {
            return None;
        }
        tracing::warn!("the cell has been restored from a backup, and has begun the epoch {epoch}");
        let mut lost = Vec::new();
        for (_, pod) in self.pods.iter().filter(|(key, pod)| !pod.released && !assigned.contains_key(key)) {
            let (name, uid) = (pod.record.workload.name(), pod.record.workload.identity.uid);
            tracing::warn!("stopping {name}, with the uid {uid}, which the restored cell does not have on this node");
            lost.push(uid);
        }
        Some(lost)
    }
}
