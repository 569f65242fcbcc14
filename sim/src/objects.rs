//! The nodes and pods of a simulation, as the objects that a real cell would hold.

use omega_cell::{Author, Outcome, Record, Role, Timestamp, Transaction, Uid};
use omega_cell::{CellState, Draft, FAKE_ANNOTATION, GANG_LABEL, Group, Key, Labels, Operation, SIZE_ANNOTATION};
use serde_json::{Value, json};

pub const GPU: &str = "nvidia.com/gpu";
pub const MODEL_LABEL: &str = "nvidia.com/gpu.product";
/// The time at which a simulated cell's clock starts, which is 2030-01-01.
pub const EPOCH: Timestamp = Timestamp(1_893_456_000_000);
const NODE_AFFINITY: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub fn node(name: &str, labels: &Labels, allocatable: Value) -> Draft {
    let mut draft = Draft::new(Key::node(name), json!({"apiVersion": "v1"}));
    draft.annotations = Labels::default().with(FAKE_ANNOTATION, "true");
    draft.status = json!({"allocatable": allocatable}).into();
    draft.labels = labels.clone();
    named(draft, name)
}

pub fn named(mut node: Draft, name: &str) -> Draft {
    (node.key, node.labels) = (Key::node(name), node.labels.with("kubernetes.io/hostname", name));
    node
}

/// Returns a pod with one container. `spec` is all of a pod's spec but its containers.
pub fn pod(key: Key, mut spec: Value, requests: Value) -> Draft {
    spec["restartPolicy"] = json!("Never");
    spec["containers"] = json!([{"name": "main", "image": "none", "resources": {"requests": requests}}]);
    Draft::new(key, json!({"apiVersion": "v1", "spec": spec}))
}

/// Returns `count` copies of `pod`. A single copy keeps the name, and several are numbered.
pub fn replicas(pod: &Draft, count: usize) -> impl Iterator<Item = Draft> {
    (0..count).map(move |index| {
        let mut replica = pod.clone();
        if count > 1 {
            replica.key.name = format!("{}-{index}", pod.key.name).into();
        }
        replica
    })
}

pub fn as_gang(mut pod: Draft, size: usize) -> Draft {
    if size > 1 {
        pod.labels = pod.labels.with(GANG_LABEL, &pod.key.name);
        pod.annotations = pod.annotations.with(SIZE_ANNOTATION, &size.to_string());
    }
    pod
}

/// Returns the affinity of a pod that takes only GPUs of these models.
pub fn affinity_for(models: &[String]) -> Value {
    let expression = json!({"key": MODEL_LABEL, "operator": "In", "values": models});
    json!({"nodeAffinity": {NODE_AFFINITY: {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}}})
}

/// Returns the models that [`affinity_for`] was given. The list is empty if the pod takes any model.
pub fn models_of(pod: &Draft) -> Vec<String> {
    let body = pod.body.to_value();
    let term = &body["spec"]["affinity"]["nodeAffinity"][NODE_AFFINITY]["nodeSelectorTerms"][0]["matchExpressions"][0];
    let models = term["values"].as_array().filter(|_| term["key"] == MODEL_LABEL);
    models.into_iter().flatten().filter_map(|model| Some(model.as_str()?.into())).collect()
}

/// Returns the author of all writes that no scheduler or controller makes.
pub fn operator() -> Author {
    Author::new(Role::Admin, "sim")
}

/// Applies a transaction without the limit on its work, which in a real store only protects other clients.
pub fn apply(cell: &mut CellState, author: &Author, groups: Vec<Group>, time: Timestamp) -> Record {
    let transaction = Transaction::new(cell.revision(), groups);
    cell.apply_within(usize::MAX, omega_cell::Space::UNLIMITED, &transaction, author, time)
}

/// Creates objects, and returns their uids or the text of the first refusal.
pub fn create(cell: &mut CellState, drafts: impl IntoIterator<Item = Draft>) -> Result<Vec<Uid>, String> {
    let record = apply(cell, &operator(), vec![drafts.into_iter().fold(Group::new(), Group::create)], EPOCH);
    match record.outcomes.iter().find_map(Outcome::refusal) {
        Some(refusal) => Err(refusal.to_string()),
        None => Ok(record.effects().map(|effect| effect.change.uid()).collect()),
    }
}

pub fn removal(pods: impl IntoIterator<Item = Uid>) -> Vec<Group> {
    vec![pods.into_iter().fold(Group::new(), Group::force_delete)]
}

pub fn placed_by(groups: &[Group]) -> impl Iterator<Item = Uid> {
    groups.iter().flat_map(|group| &group.operations).filter_map(|operation| match operation {
        Operation::Place { pod, .. } => Some(*pod),
        _ => None,
    })
}

/// Reads a manifest with queues and the other objects that divide a cell between teams.
pub fn read_queues(text: &crate::trace::Text, warnings: &mut Vec<String>) -> crate::Result<Vec<Draft>> {
    use omega_cell::kind::{
        CLUSTER_QUEUE, COHORT, LOCAL_QUEUE, NAMESPACE, RESOURCE_FLAVOR, RESOURCE_QUOTA, TOPOLOGY,
        WORKLOAD_PRIORITY_CLASS,
    };
    let read = omega_api::manifest::read(&text.file, text.content.as_bytes(), "default")?;
    warnings.extend(read.warnings.iter().map(ToString::to_string));
    let drafts = Vec::from_iter(read.documents.into_iter().map(|document| document.draft));
    let kinds = [
        CLUSTER_QUEUE,
        LOCAL_QUEUE,
        COHORT,
        RESOURCE_FLAVOR,
        WORKLOAD_PRIORITY_CLASS,
        TOPOLOGY,
        NAMESPACE,
        RESOURCE_QUOTA,
    ];
    match drafts.iter().find(|draft| !kinds.contains(&draft.key.kind.as_str())) {
        Some(other) => Err(crate::Error(format!(
            "{}: {} is no queue; keep only Kueue's kinds, Namespaces and ResourceQuotas in this file",
            text.file, other.key
        ))),
        None => Ok(drafts),
    }
}
