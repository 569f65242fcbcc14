//! Room that is held for a successor.

use serde_json::{Value, json};

use super::eviction::gang_exists;
use super::placement::{capacity, existing_node, gate, node, not_paused, ownership, selector, volume, volume_claims};
use super::queue::could_admit;
use super::quota::quota;
use super::topology::topology;
use super::values::{amount, amounts, list};
use super::{Cell, Findings, Item, Written};

/// The holds that the checker makes itself get uids from here on, so that they are younger than all others.
const FIRST_OWN_UID: u64 = 1 << 60;

pub fn held(hold: &Item, resource: &str) -> u64 {
    amount(&amounts(&hold.spec()["requests"]), resource)
}

fn is_for(hold: &Item, pod: &Item) -> bool {
    let (spec, successor) = (hold.spec(), &hold.spec()["successor"]);
    let names_claim =
        |name| list(&pod.spec()["volumes"]).iter().any(|it| it["persistentVolumeClaim"]["claimName"] == name);
    let is_alike = spec["priority"] == pod.priority && amounts(&spec["requests"]) == *pod.requests();
    hold.namespace == pod.namespace
        && (pod.gang().is_some_and(|(_, gang)| successor["gang"] == gang)
            || successor["claimName"].as_str().is_some_and(names_claim)
            || pod.target.as_ref().is_some_and(|target| successor["target"] == *target)
            || (successor["schedulerName"] == pod.scheduler() && is_alike))
}

fn on(cell: &Cell, node: u64) -> impl Iterator<Item = &Item> {
    cell.all("SuccessorHold").filter(move |hold| hold.spec()["node"]["uid"] == node)
}

pub fn oldest_for<'c>(cell: &'c Cell, pod: &Item) -> Option<&'c Item> {
    cell.all("SuccessorHold").find(|hold| is_for(hold, pod))
}

/// The holds on `host` that are for others, and whose pods `pod` could not have preempted.
pub fn against<'c>(cell: &'c Cell, pod: &Item, host: &Item) -> Vec<&'c Item> {
    let outranks = |priority: i64| pod.may_preempt && priority < pod.priority && priority < cell.production();
    on(cell, host.uid).filter(|it| !is_for(it, pod) && !it.spec()["priority"].as_i64().is_some_and(outranks)).collect()
}

pub fn has_successor_hold(cell: &Cell, pod: &Item) -> bool {
    cell.all("SuccessorHold").any(|hold| hold.spec()["predecessor"]["uid"] == pod.uid)
}

pub fn take_over(cell: &mut Cell, pod: u64, node: u64) {
    let pod = cell.get(pod).expect("the pod was just judged");
    let here = on(cell, node).find(|hold| is_for(hold, pod));
    if let Some(uid) = here.or(oldest_for(cell, pod)).map(|hold| hold.uid) {
        cell.put(uid, None);
    }
}

pub fn hold(cell: &mut Cell, by: &Written, pod: u64, host: u64, found: &mut Findings) {
    if let Some(hold) = judge(cell, by, pod, host, found) {
        cell.put(hold.uid, Some(hold));
    }
}

fn judge(cell: &Cell, by: &Written, pod: u64, host: u64, found: &mut Findings) -> Option<Item> {
    let pod = cell.get(pod).filter(|pod| pod.kind == "Pod");
    found.require("bound/exists", pod.is_some());
    let pod = pod?;
    if by.role == "scheduler" && pod.is_movable() {
        not_paused(cell, by, found);
    } else if by.role != "controller" {
        ownership(cell, by, pod, found);
    }
    let has_stopped = match by.role.as_str() {
        "scheduler" => pod.stop.as_ref().is_some_and(|stop| stop.by == *by),
        _ => !pod.takes_room(),
    };
    found.require("hold/predecessor stopped", pod.seat.is_some() && has_stopped);
    let host = existing_node(cell, host, found)?;
    found.require("hold/one successor", !has_successor_hold(cell, pod));
    if !pod.is_on(host) {
        node(cell, pod, host, found);
        selector(pod, host, found);
        volume(cell, pod, host, found);
        topology(cell, pod, host, false, found);
        gang_exists(cell, pod, found);
        gate(pod, found);
        could_admit(cell, pod, host, found);
        quota(cell, pod, "quota/placed", Item::takes_room, false, found);
        capacity(cell, pod, host, &[], &Vec::from_iter(on(cell, host.uid).filter(|it| is_for(it, pod))), found);
    }

    let bound_claims = volume_claims(cell, pod).into_iter().flatten().filter(|claim| !claim.status["node"].is_null());
    let successor = match (pod.gang(), bound_claims.map(|claim| &claim.name).min(), &pod.target) {
        (Some((_, gang)), ..) => json!({"gang": gang}),
        (_, Some(claim), _) => json!({"claimName": claim}),
        (.., Some(target)) => json!({"target": target}),
        _ => json!({"schedulerName": pod.scheduler()}),
    };
    let requests: Value = pod.requests().iter().map(|(resource, asked)| (resource, format!("{asked}m"))).collect();
    let spec = json!({
        "node": {"uid": host.uid},
        "predecessor": {"uid": pod.uid},
        "successor": successor,
        "priority": pod.priority,
        "requests": requests,
    });
    let uid = cell.all("SuccessorHold").map(|hold| hold.uid + 1).fold(FIRST_OWN_UID, u64::max);
    Some(Item { uid, kind: "SuccessorHold".into(), body: json!({"spec": spec}).into(), ..pod.clone() })
}
