//! Chooses the pod to evict when the node runs short of memory or disk.

use std::cmp::Reverse;

use omega_core::format_quantity;

use crate::pod::{Ending, LocalPod, PodKey};

/// Evicting a pod that has written less than this would free too little to be worth it.
const LEAST_DISK_BYTES: u64 = 1 << 20;
/// A pod that is less than this over its request is never blamed for a shortage, even if it is alone on its node.
const LEAST_BLAMED_BYTES: u64 = 256 << 20;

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

/// Chooses a victim among `pods`, which come with the bytes that each uses, and returns it with the reason. Overcommit
/// pods go first if memory is short, then pods over their request, then the lowest priority, and then the pod furthest
/// over its request.
///
/// The victim is at fault if it is over its request by more than all the other pods use together.
pub fn victim<'a>(
    shortage: Shortage,
    pods: impl Iterator<Item = (&'a PodKey, &'a LocalPod, u64)>,
) -> Option<(PodKey, Ending)> {
    let resource = shortage.resource();
    let asked = |pod: &LocalPod| pod.record.workload.requests.get(resource);
    let priority = |pod: &LocalPod| pod.record.workload.identity.priority;
    let has_borrowed = |pod: &LocalPod| shortage == Shortage::Memory && pod.record.workload.identity.borrows;
    let pods = Vec::from_iter(pods);
    let used_by_all = pods.iter().map(|(_, _, used)| *used).fold(0, u64::saturating_add);
    let candidates = pods.into_iter().filter(|(_, _, used)| shortage == Shortage::Memory || *used >= LEAST_DISK_BYTES);
    let (key, pod, used) = candidates.min_by_key(|(_, pod, used)| {
        (!has_borrowed(pod), *used <= asked(pod), priority(pod), Reverse(i128::from(*used) - i128::from(asked(pod))))
    })?;
    let message = format!(
        "the node was short of {resource}; this pod had the lowest priority{}, {}{}, and used {} of it \
         with a request of {}",
        if has_borrowed(pod) { " of the borrowers" } else { "" },
        priority(pod),
        if used > asked(pod) { ", among those over their request" } else { "" },
        format_quantity(resource, used >> 20 << 20),
        format_quantity(resource, asked(pod)),
    );
    let excess = used.saturating_sub(asked(pod));
    let is_at_fault = !has_borrowed(pod) && excess >= LEAST_BLAMED_BYTES && excess > used_by_all - used;
    Some((key.clone(), if is_at_fault { Ending::Overran(message) } else { Ending::Evicted(message) }))
}
