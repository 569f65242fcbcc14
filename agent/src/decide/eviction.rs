//! Whom to evict when the node runs short.

use std::cmp::Reverse;

use omega_client::format_quantity;

use crate::pod::{LocalPod, PodKey};

/// Ending a pod that has written less would free nothing worth having.
const LEAST_DISK_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Memory,
    Disk,
}

impl Shortage {
    pub fn resource(self) -> &'static str {
        match self {
            Shortage::Memory => "memory",
            Shortage::Disk => "ephemeral-storage",
        }
    }
}

/// Of pods and how much each uses: borrowers if memory is short, then the lowest priority, and then the furthest over
/// its request. It says why.
pub fn victim<'a>(
    shortage: Shortage,
    pods: impl Iterator<Item = (&'a PodKey, &'a LocalPod, u64)>,
) -> Option<(PodKey, String)> {
    let resource = shortage.resource();
    let asked = |pod: &LocalPod| pod.record.workload.requests.get(resource);
    let priority = |pod: &LocalPod| pod.record.workload.identity.priority;
    let has_borrowed = |pod: &LocalPod| shortage == Shortage::Memory && pod.record.workload.identity.borrows;
    let candidates = pods.filter(|(_, _, used)| shortage == Shortage::Memory || *used >= LEAST_DISK_BYTES);
    let (key, pod, used) = candidates.min_by_key(|(_, pod, used)| {
        (!has_borrowed(pod), priority(pod), Reverse(i128::from(*used) - i128::from(asked(pod))))
    })?;
    let message = format!(
        "the node was short of {resource}; this pod had the lowest priority{}, {}, and used {} of it with a request of {}",
        if has_borrowed(pod) { " of the borrowers" } else { "" },
        priority(pod),
        format_quantity(resource, used >> 20 << 20),
        format_quantity(resource, asked(pod)),
    );
    Some((key.clone(), message))
}
