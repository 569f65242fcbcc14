//! Turns the mirror's pods into the assignments that the agent runs. Each pod's spec is parsed only once.

use std::collections::BTreeMap;
use std::sync::Arc;

use omega_api::network::EndpointList;
use omega_core::{Key, Object, Phase, StopReason, Uid, kind};

use crate::decide::Assignments;
use crate::pod::{Assignment, PodKey, Reported};
use crate::workload::{MAX_GRACE, Objects, PodInputs, ServiceLinks, Workload};

pub struct Assigned {
    pub cell_id: String,
    /// The mirror's epoch.
    pub epoch: u64,
    /// The node's address.
    address: String,
    /// The objects that the pods name, such as ConfigMaps, Secrets and claims.
    named: Objects,
    services: ServiceLinks,
    /// The pods that each Service lists as its endpoints.
    listed: BTreeMap<Key, Vec<Uid>>,
    /// How many Services list each pod.
    listings: BTreeMap<Uid, usize>,
    pub pods: Arc<Assignments>,
    /// The same pods as `pods`, as the mirror has them.
    pub objects: BTreeMap<PodKey, Object>,
}

impl Assigned {
    pub fn new(cell_id: &str, address: &str) -> Assigned {
        let cell_id = cell_id.chars().filter(char::is_ascii_alphanumeric).collect();
        Assigned {
            cell_id,
            epoch: 0,
            address: address.into(),
            named: Objects::default(),
            services: ServiceLinks::default(),
            listed: BTreeMap::new(),
            listings: BTreeMap::new(),
            pods: Arc::default(),
            objects: BTreeMap::new(),
        }
    }

    /// Returns the key of the pod with this uid. Every cell counts its uids from one, so a uid alone could name a pod
    /// that another cell left here.
    pub fn key(&self, uid: Uid) -> PodKey {
        PodKey(format!("{}-{}", self.cell_id, uid.0))
    }

    pub fn set_epoch(&mut self, epoch: u64) {
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            Arc::make_mut(&mut self.pods).values_mut().for_each(|pod| pod.inputs.epoch = epoch);
        }
    }

    pub fn update(&mut self, object: &Object, exists: bool) {
        match object.key().kind.as_str() {
            kind::POD => self.update_pod(object.uid(), exists.then_some(object)),
            kind::ENDPOINT_LIST => {
                self.update_list(object.key(), exists.then(|| EndpointList::read(object).ok()).flatten())
            }
            kind::NODE | kind::LEASE | kind::NODE_SUBNET => {}
            _ => {
                // This makes a new map, since `PodInputs::is_same` compares the maps by their address.
                let mut named = BTreeMap::clone(&self.named);
                named.remove(object.key());
                named.extend(exists.then(|| (object.key().clone(), object.clone())));
                self.named = Arc::new(named);
                Arc::make_mut(&mut self.pods).values_mut().for_each(|pod| pod.inputs.objects = self.named.clone());
            }
        }
    }

    fn update_list(&mut self, key: &Key, list: Option<EndpointList>) {
        let after = Vec::from_iter(list.iter().flat_map(|list| &list.endpoints).map(|endpoint| endpoint.pod));
        let before = self.listed.remove(key).unwrap_or_default();
        after.iter().for_each(|pod| *self.listings.entry(*pod).or_default() += 1);
        for pod in &before {
            if *self.listings.entry(*pod).and_modify(|count| *count -= 1).or_default() == 0 {
                self.listings.remove(pod);
            }
        }
        for assignment in Arc::make_mut(&mut self.pods).values_mut() {
            assignment.is_listed = self.listings.contains_key(&Uid(assignment.workload.identity.uid));
        }
        self.listed.extend((!after.is_empty()).then(|| (key.clone(), after)));

        let link = list.and_then(|list| Some((list.cluster_ip?, list.ports)));
        if self.services.get(key) != link.as_ref() {
            let services = Arc::make_mut(&mut self.services);
            services.remove(key);
            services.extend(link.map(|link| (key.clone(), link)));
            Arc::make_mut(&mut self.pods).values_mut().for_each(|pod| pod.inputs.services = self.services.clone());
        }
    }

    fn update_pod(&mut self, uid: Uid, object: Option<&Object>) {
        let key = self.key(uid);
        let pods = Arc::make_mut(&mut self.pods);
        let known = pods.remove(&key);
        self.objects.remove(&key);
        let Some((pod, placement)) = object.and_then(|pod| Some((pod, pod.placement()?))) else { return };
        // The spec of a placed pod never changes.
        let workload = known.map_or_else(|| Arc::new(Workload::of(pod, &self.address)), |known| known.workload);
        let reported = match pod.phase() {
            Phase::Pending => Reported::NotStarted,
            phase if phase.is_finished() => Reported::Finished,
            _ => Reported::Started,
        };
        // When resources are short, the pod that was placed earlier starts first.
        let (order, stop) = (placement.stamp.revision().0, pod.stop().map(|stop| stop.grace.min(MAX_GRACE)));
        let inputs = PodInputs {
            labels: pod.labels().clone(),
            annotations: pod.annotations().clone(),
            objects: self.named.clone(),
            services: self.services.clone(),
            epoch: self.epoch,
            placed_at: placement.stamp.revision(),
        };
        let is_evicted = pod.stop().is_some_and(|stop| stop.reason != StopReason::Deleted);
        let is_listed = self.listings.contains_key(&uid);
        pods.insert(key.clone(), Assignment { workload, order, stop, is_evicted, reported, is_listed, inputs });
        self.objects.insert(key, pod.clone());
    }
}
