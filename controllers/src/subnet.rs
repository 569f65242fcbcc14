//! Gives each real node a subnet of the cell's pod range.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use omega_api::model::Condition;
use omega_api::network::{Cidr, NodeSubnet, Ranges, SUBNET_PREFIX};
use omega_api::workload::is_daemon;
use omega_core::{CellState, Controller, Delta, Draft, Node, Object, Pass, Uid, kind};
use serde_json::{Value, json};

use crate::allocation::first_free;
use crate::collector::is_losing_dependents;
use crate::workload::entry;

const CONDITION: &str = "SubnetAssigned";

#[derive(Default)]
pub struct Subnet {
    /// Nodes that wait for a subnet to come free, or for their pods to leave one that is out of range.
    unsettled: BTreeSet<Uid>,
}

impl Controller for Subnet {
    fn name(&self) -> &str {
        "subnet-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        object.key().kind == kind::NODE
    }

    fn affected_by(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        let object = delta.object();
        match object.key().kind.as_str() {
            kind::POD => Vec::from_iter(object.placement().map(|it| it.node).filter(|it| self.unsettled.contains(it))),
            kind::CELL_CONFIG => cell.nodes().iter().filter(|node| !node.is_fake()).map(Node::id).collect(),
            kind::NODE_SUBNET if delta.after.is_none() => std::mem::take(&mut self.unsettled).into_iter().collect(),
            _ => Vec::new(),
        }
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let (object, cell) = (pass.object(), pass.cell());
        self.unsettled.remove(&object.uid());
        if is_losing_dependents(object) {
            return;
        }
        let children = pass.children().all().filter_map(|child| cell.object(child));
        let mut held = Vec::from_iter(children.filter(|child| child.key().kind == kind::NODE_SUBNET));
        if cell.node(object.uid()).is_none_or(Node::is_fake) {
            for subnet in &held {
                pass.delete(subnet.uid());
            }
            return;
        }
        let mut status = object.status().to_value();
        let Some(address) = internal_address(&status) else { return };
        let (wanted, problem) = choose(cell, object, address, held.iter().find_map(|it| NodeSubnet::read(it).ok()));
        if let Some(draft) = wanted.as_ref().map(NodeSubnet::draft) {
            match held.iter().position(|it| *it.key() == draft.key).map(|index| held.remove(index)) {
                Some(kept) if *kept.body() == draft.body => {}
                Some(kept) => {
                    let mut revised = Draft::from(kept);
                    revised.body = draft.body;
                    pass.update(kept, revised);
                }
                None => _ = pass.create_child(draft),
            }
        }
        for subnet in &held {
            pass.delete(subnet.uid());
        }
        if problem.is_some() {
            self.unsettled.insert(object.uid());
        }
        note(&mut status, problem);
        pass.set_status(status);
    }
}

fn internal_address(status: &Value) -> Option<Ipv4Addr> {
    let addresses = status["addresses"].as_array()?.iter().filter(|it| it["type"] == "InternalIP");
    addresses.filter_map(|it| it["address"].as_str()?.parse().ok()).next()
}

/// Returns the subnet that the node is to have, and the condition that says what is wrong, if anything.
fn choose(
    cell: &CellState,
    node: &Object,
    node_address: Ipv4Addr,
    held: Option<NodeSubnet>,
) -> (Option<NodeSubnet>, Option<Value>) {
    let held = held.map(|held| NodeSubnet { node_address, ..held });
    let lack = |reason: &str, message: String| Some(json!(Condition::new(CONDITION, false, reason, &message)));
    let ranges = match Ranges::of(cell) {
        Ok(ranges) => ranges,
        Err(invalid) => return (held, lack("InvalidRanges", format!("in the CellConfig, {invalid}"))),
    };
    let (pod_range, service_range) = (ranges.pods, ranges.services);
    let with = |subnet| NodeSubnet { node: node.name().clone(), subnet, node_address, pod_range, service_range };
    match held.as_ref().map(|held| held.subnet) {
        Some(subnet) if pod_range.contains(subnet.first()) => return (Some(with(subnet)), None),
        Some(subnet) if has_pods_in(cell, node, subnet) => {
            let message = format!("{subnet} is outside the podRange {pod_range}; drain the node to give it a new one");
            // Services move to a new range at once, and the pods that stay must still reach them.
            let follow = |held: NodeSubnet| match held.pod_range.overlaps(service_range) {
                true => held,
                false => NodeSubnet { service_range, ..held },
            };
            return (held.map(follow), lack("OutOfRange", message));
        }
        _ => {}
    }
    let size = Cidr::around(pod_range.first(), SUBNET_PREFIX).size();
    let free = first_free(node.name(), pod_range.size() / size, |index| {
        let subnet = Cidr::around(pod_range.nth(index * size), SUBNET_PREFIX);
        cell.get(&NodeSubnet::key(subnet)).is_none().then_some(subnet)
    });
    let remedy = "widen spec.network.podRange in the CellConfig, or delete a node";
    match free {
        Some(subnet) => (Some(with(subnet)), None),
        None => (None, lack("RangeFull", format!("every subnet of {pod_range} is taken; {remedy}"))),
    }
}

/// Whether any pod on the node has an address in `subnet`. A drain leaves a DaemonSet's pods, so they do not count.
/// They get new addresses.
fn has_pods_in(cell: &CellState, node: &Object, subnet: Cidr) -> bool {
    let address = |pod: &Object| pod.status().to_value()["podIP"].as_str()?.parse().ok();
    let staying = cell.pods_on(node.uid()).filter(|pod| pod.may_be_running() && !is_daemon(pod));
    staying.filter_map(address).any(|it| subnet.contains(it))
}

/// Sets or removes this controller's condition. The status is the agent's, so the condition is there only while
/// something is wrong.
fn note(status: &mut Value, problem: Option<Value>) {
    let mut conditions = status["conditions"].as_array().cloned().unwrap_or_default();
    if conditions.iter().find(|it| it["type"] == CONDITION) != problem.as_ref() {
        conditions.retain(|it| it["type"] != CONDITION);
        conditions.extend(problem);
        *entry(status, &["conditions"]) = conditions.into();
    }
}
