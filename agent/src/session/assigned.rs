//! The mirror's pods in the agent's terms, each spec read once.

use std::collections::BTreeMap;
use std::sync::Arc;

use omega_client::{Object, Phase, Uid};

use crate::decide::Assignments;
use crate::pod::{Assignment, PodKey, Reported};
use crate::workload::{MAX_GRACE, Workload};

pub struct Assigned {
    cell_id: String,
    pub pods: Arc<Assignments>,
    pub objects: BTreeMap<PodKey, Object>,
}

impl Assigned {
    pub fn new(cell_id: &str) -> Assigned {
        let cell_id = cell_id.chars().filter(char::is_ascii_alphanumeric).collect();
        Assigned { cell_id, pods: Arc::default(), objects: BTreeMap::new() }
    }

    /// Every cell counts its uids from one, so a uid alone could name a pod that another cell left here.
    pub fn key(&self, uid: Uid) -> PodKey {
        PodKey(format!("{}-{}", self.cell_id, uid.0))
    }

    /// Takes note of what the object with this uid now is, if anything.
    pub fn update(&mut self, uid: Uid, object: Option<&Object>) {
        let key = self.key(uid);
        let pods = Arc::make_mut(&mut self.pods);
        let known = pods.remove(&key);
        self.objects.remove(&key);
        let Some((pod, placement)) = object.and_then(|pod| Some((pod, pod.placement()?))) else { return };
        // The spec of a placed pod never changes.
        let workload = known.map_or_else(|| Arc::new(Workload::of(pod)), |known| known.workload);
        let reported = match pod.phase() {
            Phase::Pending => Reported::NotStarted,
            phase if phase.is_finished() => Reported::Finished,
            _ => Reported::Started,
        };
        let (order, stop) = (placement.stamp.revision().0, pod.stop().map(|stop| stop.grace.min(MAX_GRACE)));
        pods.insert(key.clone(), Assignment { workload, order, stop, reported });
        self.objects.insert(key, pod.clone());
    }
}
