//! Declares the pods of silent nodes (those without a lease) lost. It does so slowly, and not at all when a partition
//! or an outage of the store is the likelier cause.
//!
//! Invariant: every decision is a pass over the one `CellHealth` object, which exists while a silent node has pods. So
//! the rate holds for any number of controllers, and only silence that a controller has witnessed counts.

use std::collections::BTreeMap;
use std::time::Duration;

use omega_api::model::Condition;
use omega_api::workload::{cell_health, node_named_by};
use omega_core::{
    CellState, Controller, Delta, Draft, Name, Node, Object, Pass, Revision, StopReason, Taint, TaintEffect, Timestamp,
    Uid, format_time, kind,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::workload::has_come;

// These four are Kubernetes' defaults.
const DEFAULT_TOLERATION: Duration = Duration::from_secs(300);
const TIME_BETWEEN_NODES: Duration = Duration::from_secs(10);
const PARTITION_PERCENT: usize = 55;
const FEWEST_IN_A_PARTITION: usize = 3;
/// No pod is lost before one lease's term, by when all nodes behind a partition have fallen silent too.
const SHORTEST_SILENCE: Duration = Duration::from_secs(10);
/// The time that nodes get to come back after a partition or an outage, however little their pods tolerate.
const HEALING_TIME: Duration = Duration::from_secs(60);
/// While a node's silence is being timed, the status is written this often. A longer gap shows that the store or the
/// controller was away.
const CHECK_INTERVAL: Duration = Duration::from_secs(15);
const LONGEST_GAP: Duration = Duration::from_secs(40);
/// The most nodes whose silence is timed at once. Further nodes start when these have been dealt with.
const MAX_WATCHED: usize = 1000;

#[derive(Default)]
pub struct NodeLoss {
    /// The revision on which a pass last tried to create the `CellHealth` object, so that only one node's pass tries.
    asked_on: Option<Revision>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Health {
    is_paused: bool,
    /// Since when each node has been silent, for the nodes with pods that could become unready or lost.
    silent_since_unix_ms: BTreeMap<Name, Timestamp>,
    checked_unix_ms: Timestamp,
    no_loss_before_unix_ms: Timestamp,
    conditions: Vec<Condition>,
}

impl Controller for NodeLoss {
    fn name(&self) -> &str {
        "node-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        matches!(object.key().kind.as_str(), kind::NODE | kind::CELL_HEALTH)
    }

    fn affected_by(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        let key = delta.object().key();
        if key.kind == kind::CELL_HEALTH && delta.after.is_none() {
            return cell.nodes().iter().filter(|node| !node.is_ready()).map(Node::id).collect();
        }
        let Some(node) = node_named_by(key) else { return Vec::new() };
        cell.node_named(node).map(Node::id).into_iter().chain(cell.get(&cell_health()).map(Object::uid)).collect()
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let cell = pass.cell();
        if *pass.object().key() == cell_health() {
            watch(pass);
        } else if cell.node(pass.object().uid()).is_some_and(|node| is_stranding(cell, node))
            && cell.get(&cell_health()).is_none()
        {
            if self.asked_on.replace(cell.revision()) != Some(cell.revision()) {
                pass.create(Draft::new(cell_health(), json!({"apiVersion": "omega/v1"})));
            }
            pass.wake_at(pass.now() + Duration::from_secs(1));
        }
    }
}

fn active_pods<'a>(cell: &'a CellState, node: &Node) -> impl Iterator<Item = &'a Object> + use<'a> {
    cell.pods_on(node.id()).filter(|pod| pod.is_active())
}

fn is_stranding(cell: &CellState, node: &Node) -> bool {
    !node.is_ready() && active_pods(cell, node).next().is_some()
}

/// Returns how long the pod stays on a silent node, or `None` for ever.
fn toleration(pod: &Object) -> Option<Duration> {
    let (template, taint) = (pod.template(), Taint::new("node.kubernetes.io/unreachable", TaintEffect::NoExecute));
    if template.tolerates(&taint) { template.stay_under(&taint) } else { Some(DEFAULT_TOLERATION) }
}

fn watch(pass: &mut Pass) {
    let (cell, now) = (pass.cell(), pass.now());
    let mut silent = Vec::from_iter(cell.nodes().iter().filter(|node| is_stranding(cell, node)));
    if silent.is_empty() {
        pass.delete(pass.object().uid());
        return;
    }
    let (all, unready) = (cell.nodes().len(), cell.nodes().iter().filter(|node| !node.is_ready()).count());
    let summary = format!("{unready} of {all} nodes are silent");
    if unready == all || (unready >= FEWEST_IN_A_PARTITION && unready * 100 >= all * PARTITION_PERCENT) {
        let message = format!(
            "{summary}, which looks like a partition, so no pod is declared lost; delete the nodes that are gone \
             for good"
        );
        let conditions = vec![Condition::new("DeclaringLosses", false, "Partition", &message)];
        return pass.set_status(json!(Health { is_paused: true, conditions, ..Health::default() }));
    }

    let mut health: Health = pass.object().status().parse().unwrap_or_default();
    let mut known = std::mem::take(&mut health.silent_since_unix_ms);
    // The clock may have been set back since these were written.
    known.values_mut().chain([&mut health.checked_unix_ms]).for_each(|time| *time = now.min(*time));
    health.no_loss_before_unix_ms = health.no_loss_before_unix_ms.min(now + HEALING_TIME);
    // After a partition, or a gap in which nobody watched, all timers start again and the nodes get time to return.
    if std::mem::take(&mut health.is_paused) || (!known.is_empty() && now.since(health.checked_unix_ms) > LONGEST_GAP) {
        known.clear();
        health.no_loss_before_unix_ms = now + HEALING_TIME;
    }
    silent.retain(|node| active_pods(cell, node).any(|pod| pod.is_ready() || toleration(pod).is_some()));
    let mut clocks = Vec::from_iter(silent.into_iter().map(|node| (*known.get(node.name()).unwrap_or(&now), node)));
    // The longest silence comes first. Among equals, a node that is already being timed keeps its place.
    clocks.sort_by_key(|(since, node)| (*since, !known.contains_key(node.name())));
    clocks.truncate(MAX_WATCHED);
    for (since, node) in &clocks {
        health.silent_since_unix_ms.insert(node.name().clone(), *since);
        if has_come(pass, *since + SHORTEST_SILENCE) {
            give_up_on(pass, node, *since, &mut health.no_loss_before_unix_ms);
        }
    }
    if !clocks.is_empty() && (known.is_empty() || has_come(pass, health.checked_unix_ms + CHECK_INTERVAL)) {
        health.checked_unix_ms = now;
    }
    let message = format!(
        "{summary}; pods are declared lost when their toleration ({}s by default) has run out, one node in {}s",
        DEFAULT_TOLERATION.as_secs(),
        TIME_BETWEEN_NODES.as_secs()
    );
    health.conditions = vec![Condition::new("DeclaringLosses", true, "NodesSilent", &message)];
    pass.set_status(json!(health));
}

fn give_up_on(pass: &mut Pass, node: &Node, since: Timestamp, not_before: &mut Timestamp) {
    // The turn is read once, so that the pause after a loss delays the next node and not this node's other pods.
    let turn = *not_before;
    for pod in active_pods(pass.cell(), node) {
        // The pod is marked unready. Its agent writes the true status again when it returns.
        if pod.is_ready() {
            let mut status = pod.status().to_value();
            let message = format!("its node has been silent since {}", format_time(since));
            let conditions = status["conditions"].as_array_mut().into_iter().flatten();
            for ready in conditions.filter(|it| it["type"] == "Ready") {
                *ready = json!(Condition::new("Ready", false, "NodeNotReady", &message));
            }
            pass.set_status_of(pod, status);
        }
        let is_lost = toleration(pod).is_some_and(|toleration| has_come(pass, turn.max(since + toleration)));
        if is_lost && pass.evict(pod.uid(), StopReason::Lost) {
            *not_before = pass.now() + TIME_BETWEEN_NODES;
        }
    }
}
