use std::collections::BTreeMap;
use std::ops::Range;

use omega_client::testing::{TestCell, pod};
use omega_client::{Body, Draft, Group, Key, Node, Object, Owner};
use omega_schedulers::{Batch, Service};
use serde_json::{Value, json};

pub const BOTH: [&str; 2] = ["batch", "service"];
pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const SEEDS: u64 = 5;

/// Both schedulers, and the nodes of each entry: so many, with these settings. They are named from `n0`.
pub fn cell_of(seed: u64, nodes: &[(usize, &str)]) -> TestCell {
    let mut cell = TestCell::with_seed(seed);
    cell.add_scheduler("batch", Batch::default());
    cell.add_scheduler("service", Service::default());
    let settings = nodes.iter().flat_map(|(count, settings)| std::iter::repeat_n(settings, *count));
    for (index, settings) in settings.enumerate() {
        cell.add_node(&format!("n{index} {settings}"));
    }
    cell
}

/// Adds replicas of the workload `name`.
pub fn add_replicas(cell: &mut TestCell, name: &str, count: usize, settings: &str) {
    add_replicas_with(cell, name, count, settings, &json!({}));
}

/// The same, with more fields in their spec. They have the label `app=name`.
pub fn add_replicas_with(cell: &mut TestCell, name: &str, count: usize, settings: &str, spec: &Value) {
    let key = Key::new("Workload", "default", name);
    if cell.state().get(&key).is_none() {
        cell.commit(Group::new().create(Draft::new(key, Body::default()))).unwrap();
    }
    let mut replica = pod(&format!("{name}- @app={name} {settings}"));
    let mut body = replica.body.to_value();
    for (field, value) in spec.as_object().unwrap() {
        match (body["spec"][field].as_object_mut(), value.as_object()) {
            (Some(fields), Some(more)) => fields.extend(more.clone()),
            _ => body["spec"][field] = value.clone(),
        }
    }
    replica.body = body.into();
    replica.generate_name = true;
    replica.owner = Some(Owner::new(cell.object("Workload", name).uid(), "Workload", name));
    cell.commit((0..count).fold(Group::new(), |group, _| group.create(replica.clone()))).unwrap();
}

/// How many replicas of the workload are in each domain that has any, the most first.
pub fn spread(cell: &TestCell, workload: &str, label: &str) -> Vec<usize> {
    let (state, mut counts) = (cell.state(), BTreeMap::new());
    for replica in state.children(cell.object("Workload", workload).uid()).all() {
        let node = state.object(replica).unwrap().placement().expect("every replica is placed").node;
        *counts.entry(state.node(node).unwrap().labels().get(label)).or_insert(0) += 1;
    }
    let mut counts: Vec<usize> = counts.into_values().collect();
    counts.sort_unstable_by(|a, b| b.cmp(a));
    counts
}

pub fn waiting(cell: &TestCell) -> usize {
    cell.state().list("Pod").iter().filter(|pod| pod.is_waiting()).count()
}

pub fn nodes_where(cell: &TestCell, holds: fn(&Node) -> bool) -> usize {
    cell.state().nodes().iter().filter(|node| holds(node)).count()
}

pub fn replicas<'a>(cell: &'a TestCell, workload: &str) -> Vec<&'a Object> {
    let all = cell.state().children(cell.object("Workload", workload).uid()).all();
    all.map(|replica| cell.state().object(replica).unwrap()).collect()
}

pub fn placed(cell: &TestCell, workload: &str) -> usize {
    replicas(cell, workload).iter().filter(|replica| replica.is_active() && replica.placement().is_some()).count()
}

/// How many replicas of the workload are on nodes with this label.
pub fn placed_on(cell: &TestCell, workload: &str, label: &str, value: &str) -> usize {
    let nodes = replicas(cell, workload).into_iter().filter_map(|replica| cell.state().node(replica.placement()?.node));
    nodes.filter(|node| node.labels().get(label) == Some(value)).count()
}

pub fn finish(cell: &mut TestCell, workload: &str) {
    let names: Vec<_> = replicas(cell, workload).iter().map(|replica| replica.name().clone()).collect();
    names.iter().for_each(|name| _ = cell.finish(name));
}

pub fn add_gang(cell: &mut TestCell, name: &str, size: usize) {
    cell.apply(&format!(
        "{{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {{name: {name}}}, spec: {{minMember: {size}}}}}"
    ));
}

pub fn add_topology(cell: &mut TestCell, levels: &[&str]) {
    let spec = json!({"levels": Vec::from_iter(levels.iter().map(|label| json!({"nodeLabel": label})))});
    cell.apply(&format!("{{apiVersion: kueue.x-k8s.io/v1beta2, kind: Topology, metadata: {{name: t}}, spec: {spec}}}"));
}

/// Returns the fields of a pod that requires one level, and prefers another, in common with the pods of `app`.
pub fn affinity_to(app: &str, required: Option<&str>, preferred: Option<&str>) -> Value {
    let term = |key| json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key});
    let weighted = |key| json!({"weight": 50, "podAffinityTerm": term(key)});
    json!({"affinity": {"podAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": Vec::from_iter(required.map(term)),
        "preferredDuringSchedulingIgnoredDuringExecution": Vec::from_iter(preferred.map(weighted)),
    }}})
}

/// Returns the range of seeds in an environment variable, such as `0..5000`, or else `usual`.
pub fn seeds(variable: &str, usual: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var(variable) else { return usual };
    let (start, end) = range.split_once("..").expect("a range, like 0..5000");
    start.parse().unwrap()..end.parse().unwrap()
}
