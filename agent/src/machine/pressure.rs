//! Frees memory and disk: first what no running pod needs, and then one pod at a time.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Machine, pod_cgroup};
use crate::decide::{Shortage, victim};
use crate::pod::{Ending, PodKey};

const IMAGES_KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
/// When the disk is short, an unused image is kept only long enough for the pod that pulled it to start.
const IMAGES_KEPT_WHEN_SHORT: Duration = Duration::from_secs(60);

impl Machine {
    /// Acts on one reading of the gauges. It blocks on the disk.
    pub fn relieve(&mut self, shortage: Option<Shortage>) {
        self.shortage = shortage;
        // What an eviction frees shows only in a reading that was taken after its end.
        let is_evicting =
            self.pods.values().any(|pod| !pod.released && pod.record.ending.as_ref().is_some_and(Ending::is_eviction));
        let was_evicting = std::mem::replace(&mut self.was_evicting, is_evicting);
        let Some(shortage) = shortage.filter(|_| !is_evicting && !was_evicting) else { return };
        if shortage == Shortage::Disk && (self.remove_images(IMAGES_KEPT_WHEN_SHORT) > 0 || self.remove_leftovers()) {
            return;
        }
        let used = |key: &PodKey| match shortage {
            Shortage::Memory => {
                self.cgroups.root.as_ref().and_then(|it| pod_cgroup(it, key).working_set()).unwrap_or(0)
            }
            Shortage::Disk => self.data.pod(key).written_bytes(),
        };
        let running = self.pods.iter().filter(|(_, pod)| !pod.released && pod.runs().next().is_some());
        if let Some((key, ending)) = victim(shortage, running.map(|(key, pod)| (key, pod, used(key)))) {
            self.was_evicting = self.evict(&key, ending);
        }
    }

    pub fn collect_images(&self) {
        self.remove_images(IMAGES_KEPT_FOR);
    }

    fn remove_leftovers(&self) -> bool {
        self.pods.iter().filter(|(key, pod)| pod.released && self.data.pod(key).discard_home_and_logs()).count() > 0
    }

    /// Removes the images that have been unused for this long, and returns how many bytes that freed.
    fn remove_images(&self, unused_for: Duration) -> u64 {
        let running = self
            .pods
            .values()
            .filter(|pod| !pod.released)
            .flat_map(|pod| pod.runs())
            .filter_map(|run| run.image.clone());
        let in_use = BTreeSet::from_iter(running.chain(self.fetched.values().map(|it| it.image.id.clone())));
        let freed = self.images.collect(&in_use, unused_for);
        freed.inspect_err(|error| tracing::warn!("cannot remove unused images: {error}")).unwrap_or(0)
    }
}
