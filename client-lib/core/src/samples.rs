//! The latest usage that controllers and schedulers can read. It is kept beside the mirror, since it never enters the log.

use std::time::Duration;

use foldhash::HashMap;
use omega_api::usage_curve::{FAKE_USAGE_ANNOTATION, Use, fake_usage};
use omega_cell::{CellState, Object, Phase, Timestamp, Uid};

use crate::usage::ContainerUsage;

#[derive(Default)]
pub(crate) struct Samples {
    by_pod: HashMap<Uid, Vec<(String, Use)>>,
    arrived: Timestamp,
    /// Whether the samples are fetched on demand. If not, they are never stale.
    pub(crate) are_polled: bool,
}

/// Returns the end of the period that contains `time`. Periods are counted from the Unix epoch, so that one poll serves
/// every object and controller.
pub(crate) fn end_of_period(time: Timestamp, period: Duration) -> Timestamp {
    let millis = u64::try_from(period.as_millis()).unwrap_or(u64::MAX).max(1);
    Timestamp(time.0 - time.0 % millis) + Duration::from_millis(millis)
}

impl Samples {
    pub(crate) fn replace(&mut self, samples: Vec<ContainerUsage>, now: Timestamp) {
        (self.by_pod, self.arrived) = (HashMap::default(), now);
        for ContainerUsage { pod, container, cpu_millis, memory_bytes } in samples {
            self.by_pod.entry(pod).or_default().push((container, Use::new(cpu_millis, memory_bytes)));
        }
    }

    pub(crate) fn are_stale(&self, period: Duration, now: Timestamp) -> bool {
        self.are_polled && end_of_period(self.arrived, period) != end_of_period(now, period)
    }

    /// Whether time alone could change what is known of the pod's use.
    pub(crate) fn may_cover(&self, cell: &CellState, pod: &Object) -> bool {
        let node = pod.placement().and_then(|placement| cell.node(placement.node));
        let has_source = node.is_some_and(|node| !node.is_fake())
            || self.by_pod.contains_key(&pod.uid())
            || pod.annotations().get(FAKE_USAGE_ANNOTATION).is_some();
        has_source && pod.phase() == Phase::Running
    }

    /// Returns the usage of one container, or of the whole pod. A fake pod's first container uses all that its usage
    /// curve says.
    pub(crate) fn get(&self, cell: &CellState, pod: &Object, container: Option<&str>, now: Timestamp) -> Option<Use> {
        let Some(containers) = self.by_pod.get(&pod.uid()) else {
            let used = fake_usage(cell, pod, now)?;
            let is_first = |name: &str| pod.body().to_value()["spec"]["containers"][0]["name"] == name;
            return container.is_none_or(is_first).then_some(used);
        };
        let wanted = containers.iter().filter(|(name, _)| container.is_none_or(|wanted| wanted == name));
        wanted.map(|(_, used)| *used).reduce(|sum, used| {
            Use::new(sum.cpu_millis.saturating_add(used.cpu_millis), sum.memory_bytes.saturating_add(used.memory_bytes))
        })
    }
}
