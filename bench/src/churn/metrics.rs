//! Follows a churning cell with sums of its own, to steer the load and to catch a broken rule when it happens.

use std::collections::HashMap;
use std::time::Duration;

use omega_core::{CellState, Delta, GANG_LABEL, Object, Resources, Uid};

use super::SLOW;
use super::arrivals::GANG_SIZE;

/// Past this many samples, each new wait replaces a random one.
const MAX_WAITS_KEPT: usize = 1_000_000;

#[derive(Default)]
pub struct RunMetrics {
    /// CPU, memory and pods by node.
    used: HashMap<Uid, [u64; 3]>,
    pub used_cpu: u64,
    /// Pods that were placed and have not been picked to end, with their CPU. Some may have been evicted since.
    pub running: Vec<(Uid, u64)>,
    /// Pods that were told to stop, and whose end has not been reported.
    pub stopping: Vec<Uid>,
    pub placed: u64,
    pub slow_placed: u64,
    pub preempted: u64,
    pub waits: Vec<Duration>,
    waits_seen: usize,
    pub broken_rules: u64,
}

fn amounts(resources: &Resources) -> [u64; 3] {
    ["cpu", "memory", "pods"].map(|resource| resources.get(resource))
}

/// Returns the node whose capacity the pod uses.
fn occupied_node(pod: &Option<Object>) -> Option<Uid> {
    pod.as_ref().filter(|pod| pod.stop().is_none() && !pod.phase().is_finished())?.placement().map(|it| it.node)
}

impl RunMetrics {
    /// Updates the sums. `deltas` are whole transactions, and `cell` is the state after them.
    pub fn follow(&mut self, deltas: &[Delta], cell: &CellState) {
        let mut gangs: HashMap<&str, usize> = HashMap::new();
        for delta in deltas.iter().filter(|delta| delta.object().is_pod()) {
            let (pod, [cpu, memory, _]) = (delta.object(), amounts(delta.object().requests()));
            match (occupied_node(&delta.before), occupied_node(&delta.after)) {
                (None, Some(node)) => {
                    let used = self.used.entry(node).or_default();
                    *used = [used[0] + cpu, used[1] + memory, used[2] + 1];
                    let room = cell.node(node).map(|node| amounts(node.allocatable())).unwrap_or_default();
                    self.broken_rules += u64::from(used.iter().zip(room).any(|(used, room)| *used > room));
                    if let Some(gang) = pod.labels().get(GANG_LABEL) {
                        *gangs.entry(gang).or_default() += 1;
                    }
                    self.used_cpu += cpu;
                    self.running.push((pod.uid(), cpu));
                    self.count_placement(pod);
                }
                (Some(node), None) => {
                    let used = self.used.entry(node).or_default();
                    *used = [used[0] - cpu, used[1] - memory, used[2] - 1];
                    self.used_cpu -= cpu;
                    self.preempted += u64::from(pod.stop().is_some());
                    self.stopping.extend(pod.stop().map(|_| pod.uid()));
                }
                _ => {}
            }
        }
        self.broken_rules += gangs.values().filter(|placed| **placed != GANG_SIZE).count() as u64;
    }

    fn count_placement(&mut self, pod: &Object) {
        let Some(placement) = pod.placement().filter(|it| it.stamp.author().name != SLOW) else {
            self.slow_placed += 1;
            return;
        };
        self.placed += 1;
        self.waits_seen += 1;
        let wait = placement.stamp.time().since(pod.created().time());
        if self.waits.len() < MAX_WAITS_KEPT {
            self.waits.push(wait);
        } else if let Some(kept) = self.waits.get_mut(fastrand::usize(..self.waits_seen)) {
            *kept = wait;
        }
    }

    pub fn forget_waits(&mut self) {
        (self.waits, self.waits_seen) = (Vec::new(), 0);
    }
}

#[test]
fn finds_an_overcommitted_node_and_a_part_of_a_gang() {
    use omega_core::testing::TestCell;

    for (pod, node, broken) in [("a cpu=2", "n cpu=2", 0), ("a cpu=2", "n cpu=1", 1), ("a gang=g", "n cpu=2", 1)] {
        let (mut cell, mut metrics) = (TestCell::new(), RunMetrics::default());
        let placed = cell.add_node("n cpu=2").add_gang("g", 1).add_pod(&format!("{pod} node=n")).pod("a");
        let delta = Delta::new(None, Some(Object::clone(&placed)));
        metrics.follow(&[delta], TestCell::new().add_node(node).state());
        assert_eq!(metrics.broken_rules, broken, "{pod} on {node}");
    }
}
