//! Checks from outside that each group of pods is spread as the `spread` workload asks.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use omega_core::{Client, Query, kind};
use serde::Serialize;

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

#[derive(Debug, Default, Serialize)]
pub struct Spreading {
    anti_affinity_violations: usize,
    worst_zone_skew: usize,
}

impl Spreading {
    pub async fn of(client: &Client) -> Result<Spreading> {
        let (nodes, _) = client.list(Query::kind(kind::NODE)).await?;
        let (pods, _) = client.list(Query::kind(kind::POD)).await?;
        let zones = nodes.iter().filter_map(|node| Some((node.name().as_str(), node.labels().get(ZONE_LABEL)?)));
        let placements = pods.iter().filter_map(|pod| Some((pod.labels().get("group")?, &*pod.placement()?.node_name)));
        Ok(Spreading::judge(&zones.collect(), placements))
    }

    /// Counts the violations. `zones` maps nodes to zones, and each placement is a pod's group and node.
    fn judge<'a>(zones: &BTreeMap<&str, &str>, placements: impl Iterator<Item = (&'a str, &'a str)>) -> Spreading {
        let (mut groups, mut found) = (BTreeMap::<&str, Vec<&str>>::new(), Spreading::default());
        placements.for_each(|(group, node)| groups.entry(group).or_default().push(node));
        let all_zones = BTreeSet::from_iter(zones.values());
        for nodes in groups.values() {
            found.anti_affinity_violations += nodes.len() - BTreeSet::from_iter(nodes).len();
            let counts = all_zones.iter().map(|zone| nodes.iter().filter(|it| zones.get(**it) == Some(zone)).count());
            let skew = counts.clone().max().unwrap_or(0) - counts.min().unwrap_or(0);
            found.worst_zone_skew = found.worst_zone_skew.max(skew);
        }
        found
    }

    pub fn is_kept(&self) -> bool {
        self.anti_affinity_violations == 0 && self.worst_zone_skew <= 1
    }
}

#[test]
fn finds_a_shared_node_and_a_skew() {
    let zones = BTreeMap::from([("a1", "a"), ("a2", "a"), ("b1", "b")]);
    for (nodes, expected) in [("a1 a2 b1", (0, 1, true)), ("a1 a1 b1", (1, 1, false)), ("a1 a2", (0, 2, false))] {
        let found = Spreading::judge(&zones, nodes.split(' ').map(|node| ("group", node)));
        assert_eq!((found.anti_affinity_violations, found.worst_zone_skew, found.is_kept()), expected, "{nodes}");
    }
}
