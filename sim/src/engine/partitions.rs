//! Static partitions, made as an operator would: with a label on the nodes and a selector on the pods.

use foldhash::HashMap;
use omega_cell::{Body, DEFAULT_SCHEDULER, Draft, Group, Operation, kind};
use serde_json::json;

use super::Member;

const LABEL: &str = "omega/partition";
const MAX_REMEMBERED_BODIES: usize = 1024;

/// Deals the nodes in turn, so that each scheduler gets its share of every sort.
pub fn deal(nodes: &mut [Draft], members: &[Member]) {
    let mut dealt = vec![0.0; members.len()];
    for node in nodes {
        let turn = |index: &usize| (dealt[*index] + 0.5) / members[*index].share;
        let Some(next) = (0..members.len()).min_by(|a, b| turn(a).total_cmp(&turn(b))) else { return };
        dealt[next] += 1.0;
        node.labels = node.labels.with(LABEL, &next.to_string());
    }
}

/// Adds the selector to every pod that is created, by whomever.
#[derive(Default)]
pub struct Fence(HashMap<Body, Body>);

impl Fence {
    pub fn confine(&mut self, groups: &mut [Group], members: &[Member]) {
        if self.0.len() > MAX_REMEMBERED_BODIES {
            self.0.clear();
        }
        for operation in groups.iter_mut().flat_map(|group| &mut group.operations) {
            if let Operation::Create(pod) = operation
                && pod.key.kind == kind::POD
                && pod.node.is_none()
            {
                pod.body = self.0.entry(pod.body.clone()).or_insert_with(|| confined(&pod.body, members)).clone();
            }
        }
    }
}

fn confined(body: &Body, members: &[Member]) -> Body {
    let mut value = body.to_value();
    let name = value["spec"]["schedulerName"].as_str().filter(|name| !["", "default-scheduler"].contains(name));
    let index = members.iter().position(|member| member.name == name.unwrap_or(DEFAULT_SCHEDULER));
    index.into_iter().for_each(|index| value["spec"]["nodeSelector"][LABEL] = json!(index.to_string()));
    value.into()
}
