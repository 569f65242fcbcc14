//! What follows from the `resources` of a pod and of its containers together: limits, OOM scores and shares of GPUs.

use std::ops::Range;

use omega_api::model::{ContainerRole, Volume};
use omega_core::WHOLE_DEVICE;

use super::{Container, Workload};

/// The kubelet's scores. Those of `Burstable` pods lie between the two.
const GUARANTEED_SCORE: i32 = -997;
const BEST_EFFORT_SCORE: i32 = 1000;
/// The value of the priority class `system-node-critical`.
const NODE_CRITICAL_PRIORITY: i32 = 2_000_001_000;
/// The size of `/dev/shm` that container runtimes give by default.
const DEFAULT_SHARED_MEMORY_BYTES: u64 = 64 << 20;
const QOS_RESOURCES: [&str; 2] = ["cpu", "memory"];

impl Container {
    fn request(&self, resource: &str) -> u64 {
        self.spec.resources.request(resource).unwrap_or(0)
    }

    fn limit(&self, resource: &str) -> u64 {
        self.spec.resources.limit(resource).unwrap_or(0)
    }
}

impl Workload {
    /// Holds each container to the pod's limits too, so that a runtime which reads its own cgroup finds them.
    pub(super) fn apply_pod_limits(&mut self) -> Result<(), String> {
        for resource in QOS_RESOURCES {
            self.spec.resources.stated_limit(resource)?;
        }
        let lower = |own: Option<u64>, resource| own.into_iter().chain(self.spec.limit(resource)).min();
        for Container { limits, .. } in &mut self.containers {
            limits.cpu_limit_millis = lower(limits.cpu_limit_millis, "cpu");
            limits.memory_bytes = lower(limits.memory_bytes, "memory");
        }
        Ok(())
    }

    /// Returns the pod's own memory limit, or else, if every container has a limit, the largest sum of those that can
    /// run at once. The limit also covers the files in memory that earlier runs have left.
    pub fn memory_limit(&self) -> Option<u64> {
        let limits: Option<Vec<u64>> = self.containers.iter().map(|it| it.limits.memory_bytes).collect();
        self.spec.limit("memory").or_else(|| Some(self.peak(limits?)))
    }

    /// Whether the pod or any of its containers has a limit on CPU or memory.
    pub fn has_limits(&self) -> bool {
        self.containers.iter().any(|it| it.limits.cpu_limit_millis.or(it.limits.memory_bytes).is_some())
    }

    /// Returns the size of the pod's `/dev/shm`.
    pub fn shared_memory_bytes(&self) -> u64 {
        self.memory_limit().unwrap_or(DEFAULT_SHARED_MEMORY_BYTES)
    }

    /// Returns the size of a volume in memory: as in Kubernetes, the least of its `sizeLimit`, the pod's limit and the
    /// node's memory.
    pub fn memory_volume_bytes(&self, volume: &Volume, node_bytes: u64) -> u64 {
        let size_limit = volume.empty_dir.as_ref().and_then(|it| it.size_limit.amount("memory").ok()?);
        size_limit.filter(|bytes| *bytes > 0).into_iter().chain(self.memory_limit()).fold(node_bytes, u64::min)
    }

    fn stated_pod_request(&self, resource: &str) -> Option<u64> {
        self.spec.resources.stated_request(resource).ok()?
    }

    fn containers_request(&self, resource: &str) -> u64 {
        self.peak(self.containers.iter().map(|container| container.request(resource)))
    }

    /// Returns the (request, limit) pairs that decide the class of service: the pod's if it has any.
    fn qos_amounts(&self) -> Vec<(u64, u64)> {
        let spec = &self.spec;
        if QOS_RESOURCES.iter().all(|resource| self.stated_pod_request(resource).or(spec.limit(resource)).is_none()) {
            let of_container =
                |container: &Container| QOS_RESOURCES.map(|it| (container.request(it), container.limit(it)));
            return self.containers.iter().flat_map(of_container).collect();
        }
        QOS_RESOURCES.map(|resource| (self.pod_request(resource), spec.limit(resource).unwrap_or(0))).into()
    }

    /// Returns the pod's request. If it states none, that is its containers' request, or else the pod's limit.
    fn pod_request(&self, resource: &str) -> u64 {
        let of_containers = Some(self.containers_request(resource)).filter(|request| *request > 0);
        self.stated_pod_request(resource).or(of_containers).or(self.spec.limit(resource)).unwrap_or(0)
    }

    /// Returns a container's `oom_score_adj`, which follows the pod's class of service as in Kubernetes.
    pub fn oom_score(&self, container: &Container, machine_memory_bytes: u64) -> i32 {
        let amounts = self.qos_amounts();
        let is_guaranteed = amounts.iter().all(|(request, limit)| *limit > 0 && request == limit);
        if is_guaranteed || self.identity.priority >= NODE_CRITICAL_PRIORITY {
            return GUARANTEED_SCORE;
        }
        if amounts.iter().all(|pair| *pair == (0, 0)) {
            return BEST_EFFORT_SCORE;
        }
        let mut request = container.request("memory");
        if container.role == ContainerRole::Sidecar {
            // A sidecar must not be killed before the containers that it serves.
            let main = self.containers.iter().filter(|it| it.role == ContainerRole::Main);
            request = request.max(main.map(|it| it.request("memory")).min().unwrap_or(0));
        }
        let unclaimed = self.pod_request("memory").saturating_sub(self.containers_request("memory"));
        let request = request.saturating_add(unclaimed / self.containers.len() as u64);
        let thousandths = (request.saturating_mul(1000) / machine_memory_bytes.max(1)).min(1000) as i32;
        (BEST_EFFORT_SCORE - thousandths).clamp(BEST_EFFORT_SCORE + GUARANTEED_SCORE, BEST_EFFORT_SCORE - 1)
    }

    /// Returns the resource and the numbers of the GPUs that the container at `index` gets, if it asks for any.
    ///
    /// Containers that run at the same time get different ones, and an init container borrows those of later
    /// containers. Whole GPUs are taken from the front of the pod's list, and parts from the back.
    pub fn gpus_of(&self, index: usize) -> Option<(&str, &[u16])> {
        let gpus = self.gpus.as_ref()?;
        let is_whole = |amount: u64| amount.is_multiple_of(WHOLE_DEVICE);
        let own = Some(self.containers[index].request(&gpus.resource)).filter(|amount| *amount > 0)?;
        let running = self.containers[..index].iter().filter(|earlier| earlier.role != ContainerRole::Init);
        let taken: u64 = running.map(|it| it.request(&gpus.resource)).filter(|it| is_whole(*it) == is_whole(own)).sum();
        let Range { start, end } = (taken / WHOLE_DEVICE) as usize..(taken + own).div_ceil(WHOLE_DEVICE) as usize;
        let count = gpus.devices.len();
        let range = if is_whole(own) { start..end } else { count.checked_sub(end)?..count - start };
        Some((&gpus.resource, gpus.devices.get(range)?))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::claims::Gpus;
    use crate::resource_amounts::ResourceAmounts;
    use crate::workload::Identity;

    /// Each container is its role, as `main`, `init` or `sidecar`, with its `resources`.
    fn read(of_pod: Value, containers: &[(&str, Value)]) -> Workload {
        let list = |is_main: bool| {
            let chosen = containers.iter().filter(|(role, _)| (*role == "main") == is_main);
            Vec::from_iter(chosen.map(|(role, resources)| {
                json!({"image": "a", "resources": resources, "restartPolicy": (*role == "sidecar").then_some("Always")})
            }))
        };
        let spec = json!({"resources": of_pod, "initContainers": list(false), "containers": list(true)});
        let workload = Workload::read(Identity::default(), &spec, ResourceAmounts::default());
        assert_eq!(workload.waiting_reason, None);
        workload
    }

    #[test]
    fn the_oom_score_follows_the_class_of_service() {
        let (none, full) = (|| Value::Null, || json!({"limits": {"cpu": 1, "memory": "1Gi"}}));
        let asks = |memory: &str| json!({"requests": {"memory": memory}});
        for (of_pod, containers, expected) in [
            (none(), vec![("main", none())], vec![1000]),
            (none(), vec![("main", full())], vec![-997]),
            (none(), vec![("init", none()), ("main", full())], vec![999, 900]),
            (none(), vec![("main", asks("20Gi"))], vec![3]),
            (none(), vec![("sidecar", asks("1Gi")), ("main", asks("5Gi"))], vec![500, 500]),
            (full(), vec![("main", none())], vec![-997]),
            (asks("5Gi"), vec![("main", asks("1Gi")), ("main", none())], vec![700, 800]),
        ] {
            let workload = read(of_pod, &containers);
            let scores = Vec::from_iter(workload.containers.iter().map(|it| workload.oom_score(it, 10 << 30)));
            assert_eq!(scores, expected, "{containers:?}");
        }
    }

    #[test]
    fn the_pods_limits_bound_its_containers() {
        let limits = |cpu: &str, memory: &str| json!({"limits": {"cpu": cpu, "memory": memory}});
        let workload = read(limits("1", "100"), &[("main", Value::Null), ("main", limits("2", "60"))]);
        let own =
            Vec::from_iter(workload.containers.iter().map(|it| (it.limits.cpu_limit_millis, it.limits.memory_bytes)));
        assert_eq!((own, workload.memory_limit()), (vec![(Some(1000), Some(100)), (Some(1000), Some(60))], Some(100)));
    }

    #[test]
    fn each_container_gets_the_gpus_that_it_asked_for() {
        for (containers, devices, expected) in [
            ("main=1 main=0 main=2", vec![4, 5, 6], "[4] [] [5, 6]"),
            ("init=3 sidecar=1 init=2 main=1", vec![4, 5, 6], "[4, 5, 6] [4] [5, 6] [5]"),
            ("main=200m main=300m", vec![4], "[4] [4]"),
            ("main=500m main=1 main=500m", vec![4, 5], "[5] [4] [5]"),
        ] {
            let words = containers.split(' ').filter_map(|word| word.split_once('='));
            let listed = Vec::from_iter(words.map(|(role, amount)| (role, json!({"limits": {"a.b/gpu": amount}}))));
            let gpus = Some(Gpus { resource: "a.b/gpu".into(), devices });
            let workload = Workload { gpus, ..read(Value::Null, &listed) };
            let given = (0..listed.len()).map(|index| format!("{:?}", workload.gpus_of(index).unwrap_or_default().1));
            assert_eq!(Vec::from_iter(given).join(" "), expected, "{containers}");
        }
    }
}
