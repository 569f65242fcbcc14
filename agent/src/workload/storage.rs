//! How much a pod may write, by its `ephemeral-storage` limits and the `sizeLimit` of its `emptyDir` volumes.

use omega_core::format_quantity;

use super::Workload;

const RESOURCE: &str = "ephemeral-storage";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StoragePart {
    /// The volume at this index of the pod's volumes.
    Volume(usize),
    Container(usize),
    /// The whole pod: its containers, the home of host processes, and the volumes on disk that go with the pod.
    Pod,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StorageLimit {
    pub part: StoragePart,
    bytes: u64,
}

/// One count of a pod's files, in bytes. Every limit is judged by the same count, since the pod goes on writing.
#[derive(Debug)]
pub struct StorageUse {
    /// The bytes in each of the workload's volumes.
    pub volumes: Vec<u64>,
    /// The bytes of each container's last run, in its root file system and its log.
    pub containers: Vec<u64>,
    /// What earlier runs have left, and the home of host processes.
    pub rest: u64,
}

impl Workload {
    /// Returns the limits, the narrowest first. As in Kubernetes, the pod's limit is the sum of its containers', even
    /// if some have none.
    pub fn storage_limits(&self) -> Result<Vec<StorageLimit>, String> {
        let mut limits = Vec::new();
        for (index, volume) in self.spec.volumes.iter().enumerate() {
            let Some(empty) = &volume.empty_dir else { continue };
            let bytes = empty.size_limit.amount(RESOURCE);
            let bytes = bytes.map_err(|why| format!("volume {}: emptyDir.sizeLimit: {why}", volume.name))?;
            limits.push((StoragePart::Volume(index), bytes));
        }
        let of_container = |container: &super::Container| {
            container
                .spec
                .resources
                .stated_limit(RESOURCE)
                .map_err(|why| format!("container {}: {why}", container.name))
        };
        let amounts = self.containers.iter().map(of_container).collect::<Result<Vec<_>, _>>()?;
        limits.extend((0..).map(StoragePart::Container).zip(amounts.iter().copied()));
        limits.push((StoragePart::Pod, Some(self.peak(amounts.into_iter().map(Option::unwrap_or_default)))));
        let is_limit = |bytes: &u64| *bytes > 0;
        Ok(limits
            .into_iter()
            .filter_map(|(part, bytes)| Some(StorageLimit { part, bytes: bytes.filter(is_limit)? }))
            .collect())
    }

    /// Returns the message for the pod's eviction, if it is past a limit.
    pub fn overrun(&self, limits: &[StorageLimit], counted: &StorageUse) -> Option<String> {
        limits.iter().find_map(|&StorageLimit { part, bytes }| {
            let (subject, field, used) = match part {
                StoragePart::Volume(index) => {
                    (format!("its volume {}", self.spec.volumes[index].name), "sizeLimit", counted.volumes[index])
                }
                StoragePart::Container(index) => {
                    (format!("its container {}", self.containers[index].name), "limit", counted.containers[index])
                }
                StoragePart::Pod => ("this pod".into(), "containers' limit", self.bytes_on_disk(counted)),
            };
            let [used_text, limit] = [used, bytes].map(|bytes| format_quantity(RESOURCE, bytes));
            (used > bytes)
                .then(|| format!("{subject} used {used_text} of {RESOURCE}, which is over its {field} of {limit}"))
        })
    }

    fn bytes_on_disk(&self, counted: &StorageUse) -> u64 {
        let volumes = self.spec.volumes.iter().zip(&counted.volumes).filter(|(volume, _)| !volume.is_in_memory());
        volumes.map(|(_, bytes)| bytes).chain(&counted.containers).sum::<u64>() + counted.rest
    }
}
