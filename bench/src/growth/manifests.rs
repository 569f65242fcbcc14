//! The manifests of the loads. What does not decide a load's outcome is drawn from a seed.

use std::cell::RefCell;

use serde_json::{Value, json};

pub const NODE_CPUS: usize = 16;

pub struct Shapes(RefCell<fastrand::Rng>);

impl Shapes {
    pub fn new(seed: u64) -> Shapes {
        Shapes(fastrand::Rng::with_seed(seed).into())
    }

    /// Returns the template of pods with the label `app`, and with this many thousandths of a CPU.
    pub fn template(&self, app: &str, cpu_millis: usize) -> Value {
        let random = &mut *self.0.borrow_mut();
        let variables =
            (0..random.usize(..4)).map(|it| json!({"name": format!("V{it}"), "value": random.u64(..).to_string()}));
        let variables = Vec::from_iter(variables);
        let requests = json!({"cpu": format!("{cpu_millis}m"), "memory": format!("{}Mi", 16 << random.u8(..4))});
        json!({
            "metadata": {"labels": {"app": app, "tier": format!("t{}", random.u8(..3))}},
            "spec": {"containers": [{
                "name": "main",
                "image": format!("app:{}", random.u8(..5)),
                "env": variables,
                "resources": {"requests": requests},
            }]},
        })
    }

    /// The same for pods of which a node takes a hundred.
    pub fn small(&self, app: &str) -> Value {
        let cpu_millis = 10 * self.0.borrow_mut().usize(1..=10);
        self.template(app, cpu_millis)
    }
}

/// Returns `value` with the field at this dotted path set.
pub fn with(mut value: Value, path: &str, field: impl Into<Value>) -> Value {
    *path.split('.').fold(&mut value, |parent, key| &mut parent[key]) = field.into();
    value
}

pub fn ending_after(template: Value, millis: usize) -> Value {
    with(template, "metadata.annotations.omega/fake-duration", format!("{millis}ms"))
}

pub fn object(version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}});
    if spec.is_null() { object } else { with(object, "spec", spec) }
}

pub fn sized_node(name: &str, cpus: usize) -> Value {
    let metadata =
        json!({"name": name, "labels": {"kubernetes.io/hostname": name}, "annotations": {"omega/fake": "true"}});
    let allocatable = json!({"cpu": cpus, "memory": "64Gi", "pods": 110});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"allocatable": allocatable}})
}

pub fn nodes(count: usize) -> Vec<Value> {
    let node = |it| with(sized_node(&format!("n{it}"), NODE_CPUS), "metadata.labels.pool", format!("p{}", it % 5));
    (0..count.max(1)).map(node).collect()
}

pub fn pod(name: &str, template: Value) -> Value {
    with(with(with(template, "apiVersion", "v1"), "kind", "Pod"), "metadata.name", name)
}

pub fn job(name: &str, template: Value, pods: usize) -> Value {
    let template = with(template, "spec.restartPolicy", "Never");
    object("batch/v1", "Job", name, json!({"template": template, "parallelism": pods, "completions": pods}))
}

pub fn gang(name: &str, template: Value, pods: usize) -> Value {
    with(job(name, template, pods), "metadata.annotations.omega/gang", "true")
}

/// Returns a Deployment, a StatefulSet or a DaemonSet. The last has no `replicas`.
pub fn workload(kind: &str, template: Value, replicas: Option<usize>) -> Value {
    let app = template["metadata"]["labels"]["app"].as_str().unwrap_or_default().to_owned();
    let workload =
        object("apps/v1", kind, &app, json!({"selector": {"matchLabels": {"app": app}}, "template": template}));
    replicas.into_iter().fold(workload, |workload, replicas| with(workload, "spec.replicas", replicas))
}

pub fn deployment(template: Value, replicas: usize) -> Value {
    workload("Deployment", template, Some(replicas))
}

pub fn budget(app: &str) -> Value {
    object(
        "policy/v1",
        "PodDisruptionBudget",
        app,
        json!({"selector": {"matchLabels": {"app": app}}, "maxUnavailable": 1}),
    )
}
