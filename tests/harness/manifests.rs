//! Objects for tests to apply. Those with an image run nowhere; those with a script run on this machine.

use serde_json::{Value, json};

pub fn file_of(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

/// The object with the field at this dotted path set.
pub fn with(mut object: Value, path: &str, value: impl Into<Value>) -> Value {
    *path.split('.').fold(&mut object, |parent, field| &mut parent[field]) = value.into();
    object
}

pub fn fake_node(name: &str, cpu: u32) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "labels": {"pool": "fake"}, "annotations": {"omega/fake": "true"}},
        "status": {"allocatable": {"cpu": cpu.to_string(), "memory": "16Gi"}},
    })
}

/// The spec of a pod that only a fake node takes.
pub fn idle(cpu: u32) -> Value {
    let resources = json!({"requests": {"cpu": cpu.to_string(), "memory": "1Gi"}});
    json!({"nodeSelector": {"pool": "fake"}, "containers": [{"name": "main", "image": "idle", "resources": resources}]})
}

/// The spec of a pod that runs a shell script once, as a host process.
pub fn script(path: &str, millicores: u64) -> Value {
    let resources = json!({"requests": {"cpu": format!("{millicores}m")}});
    json!({"restartPolicy": "Never", "containers": [{"name": "main", "command": ["sh", path], "resources": resources}]})
}

pub fn pod(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

/// Its pods have the label `app=NAME`, and the first failure fails it.
pub fn job(name: &str, completions: u32, parallelism: u32, pod_spec: Value) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": with(pod_spec, "restartPolicy", "Never")});
    json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name},
        "spec": {"completions": completions, "parallelism": parallelism, "backoffLimit": 0, "template": template},
    })
}

/// Its pods have the label `app=NAME`.
pub fn deployment(name: &str, replicas: u32, pod_spec: Value) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template},
    })
}

pub fn config_map(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value}})
}

pub fn gpu_node(name: &str, gpus: u32) -> Value {
    let mut node = fake_node(name, 64);
    node["status"]["allocatable"]["nvidia.com/gpu"] = json!(gpus);
    node
}

/// The spec of a pod that only a fake node with GPUs takes.
pub fn with_gpus(gpus: u32) -> Value {
    json!({"containers": [{"name": "main", "image": "idle", "resources": {"limits": {"nvidia.com/gpu": gpus}}}]})
}

/// A PodGroup, and a Job of as many members.
pub fn gang(name: &str, size: u32, pod_spec: Value) -> [Value; 2] {
    let group = json!({
        "apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup",
        "metadata": {"name": name}, "spec": {"minMember": size},
    });
    let mut members = job(name, size, size, pod_spec);
    members["spec"]["template"]["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] = json!(name);
    [group, members]
}

/// The node `n1`, and the pods `first` and `second`, of which it holds only one. They are for `service` and `batch`.
pub fn contest() -> [Value; 3] {
    let rival = |name, scheduler: &str| pod(name, with(idle(3), "schedulerName", scheduler));
    [fake_node("n1", 4), rival("first", "service"), rival("second", "batch")]
}
