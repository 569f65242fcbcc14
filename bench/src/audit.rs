//! Checks a cell from outside: from the JSON that `get` prints, without the ledger that the rules keep.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use omega_api::json::object_to_json;
use omega_core::{Client, Query, kind, parse_quantity};
use serde::Serialize;
use serde_json::Value;

const RESOURCES: [&str; 3] = ["cpu", "memory", "pods"];

#[derive(Debug, Default, PartialEq, Eq, Serialize)]
pub struct Audit {
    #[serde(skip)]
    pub nodes: usize,
    #[serde(rename = "placed_in_api")]
    pub placed: u64,
    pub nodes_used: usize,
    pub most_pods_on_a_node: u64,
    pub overcommitted_nodes: usize,
}

impl Audit {
    /// Whether no node is overcommitted, and the placements that a watch saw are there. An unfinished run may have
    /// placed more since.
    pub fn confirms(&self, seen: u64, is_finished: bool) -> bool {
        self.overcommitted_nodes == 0 && if is_finished { self.placed == seen } else { self.placed >= seen }
    }
}

pub async fn audit(client: &Client) -> Result<Audit> {
    let (nodes, _) = client.list(Query::kind(kind::NODE)).await?;
    let (pods, _) = client.list(Query::kind(kind::POD)).await?;
    tally(nodes.iter().map(object_to_json), pods.iter().map(object_to_json))
}

fn amount(amounts: &Value, resource: &str) -> Result<u64> {
    Ok(amounts[resource].as_str().map_or(Ok(0), |quantity| parse_quantity(resource, quantity))?)
}

fn tally(nodes: impl Iterator<Item = Value>, pods: impl Iterator<Item = Value>) -> Result<Audit> {
    let mut used: BTreeMap<String, [u64; 3]> = BTreeMap::new();
    for pod in pods.filter(|pod| !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))) {
        let Some(node) = pod["spec"]["nodeName"].as_str() else { continue };
        let [cpu, memory, count] = used.entry(node.into()).or_default();
        let containers = pod["spec"]["containers"].as_array().context("a pod has no containers")?;
        // An overcommit pod's requests may legally exceed a node's capacity.
        for container in containers.iter().filter(|_| pod["metadata"]["labels"]["omega/borrow"] != "true") {
            *cpu += amount(&container["resources"]["requests"], "cpu")?;
            *memory += amount(&container["resources"]["requests"], "memory")?;
        }
        *count += 1;
    }
    let mut audit = Audit { nodes_used: used.len(), ..Audit::default() };
    for node in nodes {
        let used = node["metadata"]["name"].as_str().and_then(|name| used.remove(name)).unwrap_or_default();
        let room: Result<Vec<u64>> = RESOURCES.iter().map(|it| amount(&node["status"]["allocatable"], it)).collect();
        audit.overcommitted_nodes += usize::from(used.iter().zip(room?).any(|(used, room)| *used > room));
        audit.nodes += 1;
        audit.placed += used[2];
        audit.most_pods_on_a_node = audit.most_pods_on_a_node.max(used[2]);
    }
    // The remaining pods are on nodes that do not exist.
    audit.overcommitted_nodes += used.len();
    Ok(audit)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn finds_each_way_to_overcommit() {
        let allocatable = json!({"cpu": "2", "memory": "2Gi", "pods": "2"});
        let node = json!({"metadata": {"name": "n1"}, "status": {"allocatable": allocatable}});
        let pod = |node: &str, cpu: &str, memory: &str| json!({"spec": {"nodeName": node, "containers": [{"resources": {"requests": {"cpu": cpu, "memory": memory}}}]}});
        let mut borrower = pod("n1", "1", "1Gi");
        borrower["metadata"] = json!({"labels": {"omega/borrow": "true"}});
        for (pods, overcommitted) in [
            (vec![pod("n1", "2", "2Gi"), borrower.clone()], 0),
            (vec![borrower; 3], 1),
            (vec![pod("n1", "1", "1Gi"); 2], 0),
            (vec![pod("n1", "1001m", "1Gi"); 2], 1),
            (vec![pod("n1", "1", "1025Mi"); 2], 1),
            (vec![pod("n1", "1m", "1"); 3], 1),
            (vec![pod("n2", "1m", "1")], 1),
        ] {
            let audit = tally([node.clone()].into_iter(), pods.iter().cloned()).unwrap();
            assert_eq!(audit.overcommitted_nodes, overcommitted, "{pods:?}");
        }
    }
}
