//! Evicts the pods that have written more than their own limits allow.
//!
//! Invariant: counting files can take long, so it is done on another thread, and only for pods that have a limit.

use tokio::task::spawn_blocking;

use super::{Event, Machine};
use crate::pod::{Ending, PodKey};

impl Machine {
    /// Begins to measure the pods' storage, unless the last measurement is still under way.
    pub fn measure_storage(&mut self) {
        if self.storage_count.as_ref().is_some_and(|count| !count.is_finished()) {
            return;
        }
        let running = self.pods.iter().filter(|(_, pod)| !pod.released && pod.record.ending.is_none());
        let limited = Vec::from_iter(running.filter_map(|(key, pod)| {
            let limits = pod.record.workload.storage_limits().ok().filter(|limits| !limits.is_empty())?;
            Some((key.clone(), pod.record.workload.clone(), self.data.pod(key), limits))
        }));
        let (events, is_needed) = (self.event_sender.clone(), !limited.is_empty());
        let count = move || {
            for (key, workload, folder, limits) in limited {
                if let Some(why) = workload.overrun(&limits, &folder.storage_use(&workload, &limits)) {
                    // The 0 stands where a container's index goes. This event is about the whole pod, so it is ignored.
                    drop(events.blocking_send((key, 0, Event::Overran(why))));
                }
            }
        };
        self.storage_count = is_needed.then(|| spawn_blocking(count));
    }

    pub(super) fn note_overrun(&mut self, key: &PodKey, why: String) {
        if self
            .pods
            .get(key)
            .is_some_and(|pod| !pod.released && pod.record.ending.is_none() && !pod.has_run_to_completion())
        {
            self.evict(key, Ending::Overran(why));
        }
    }
}
