//! Static partitions, made as an operator would: with a label on the nodes and a selector on the pods.

use foldhash::HashMap;
use omega_cell::{Body, DEFAULT_SCHEDULER, Draft, Group, Operation, kind};
use serde_json::json;

use super::SchedulerConfig;

const LABEL: &str = "omega/partition";
const MAX_REMEMBERED_BODIES: usize = 1024;

/// Labels each node with a partition. Nodes are assigned in turn, so that each scheduler gets its share of every type.
pub fn assign_nodes(nodes: &mut [Draft], schedulers: &[SchedulerConfig]) {
    let mut assigned = vec![0.0; schedulers.len()];
    for node in nodes {
        let turn = |index: &usize| (assigned[*index] + 0.5) / schedulers[*index].share;
        let Some(next) = (0..schedulers.len()).min_by(|a, b| turn(a).total_cmp(&turn(b))) else { return };
        assigned[next] += 1.0;
        node.labels = node.labels.with(LABEL, &next.to_string());
    }
}

/// Adds its partition's node selector to every pod that is created, whoever creates it.
#[derive(Default)]
pub struct PartitionSelectors(HashMap<Body, Body>);

impl PartitionSelectors {
    pub fn confine(&mut self, groups: &mut [Group], schedulers: &[SchedulerConfig]) {
        if self.0.len() > MAX_REMEMBERED_BODIES {
            self.0.clear();
        }
        for operation in groups.iter_mut().flat_map(|group| &mut group.operations) {
            if let Operation::Create(pod) = operation
                && pod.key.kind == kind::POD
                && pod.node.is_none()
            {
                pod.body = self.0.entry(pod.body.clone()).or_insert_with(|| confined(&pod.body, schedulers)).clone();
            }
        }
    }
}

fn confined(body: &Body, schedulers: &[SchedulerConfig]) -> Body {
    let mut value = body.to_value();
    let name = value["spec"]["schedulerName"].as_str().filter(|name| !["", "default-scheduler"].contains(name));
    let index = schedulers.iter().position(|config| config.name == name.unwrap_or(DEFAULT_SCHEDULER));
    if let Some(index) = index {
        value["spec"]["nodeSelector"][LABEL] = json!(index.to_string());
    }
    value.into()
}
