//! `bound`, `ownership`, `node`, `selector`, `capacity`, `port`, `volume` and `gate`.

use serde_json::{Value, json};

use super::affinity::affinity;
use super::eviction::{gang_exists, priority_at_birth};
use super::quota::quota;
use super::topology::topology;
use super::values::{amount, amounts, has_labels, list, passes, passes_all, text, thousandths, unix_ms};
use super::{Cell, Findings, Item, Seat, Wish, Written, holds, queue, successors};

pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// Takes the first legal node. If there is none, the findings are about all of them.
pub fn place(cell: &Cell, by: &Written, wish: &Wish, found: &mut Findings) -> Option<Seat> {
    let pod = bound(cell, wish.pod, found)?;
    ownership(cell, by, pod, found);
    let (mut refused, mut first) = (Findings::default(), None);
    for (rank, uid) in wish.nodes.iter().enumerate() {
        let mut here = Findings::default();
        let seat = existing_node(cell, *uid, &mut here).map(|host| {
            wish.untouched_since.into_iter().for_each(|since| untouched(cell, by, host, since, &mut here));
            let devices = fit(cell, pod, host, if rank == 0 { &wish.devices } else { &[] }, &mut here);
            let admission = queue::admit(cell, pod, host, false, &mut Findings::default());
            Seat { node: *uid, node_name: host.name.clone(), devices, admission, by: by.clone() }
        });
        if here.broken.is_empty() {
            found.add(here);
            return seat;
        }
        refused.add(here);
        first = first.or(seat);
    }
    found.add(refused);
    first
}

/// Every rule about a pod on a node. Gives its devices.
pub fn fit(cell: &Cell, pod: &Item, host: &Item, named_devices: &[u16], found: &mut Findings) -> Vec<u16> {
    node(cell, pod, host, found);
    selector(pod, host, found);
    port(cell, pod, host, found);
    volume(cell, pod, host, found);
    affinity(cell, pod, host, found);
    topology(cell, pod, host, false, found);
    gang_exists(cell, pod, found);
    gate(pod, found);
    quota(cell, pod, "quota/placed", Item::takes_room, true, found);
    queue::admit(cell, pod, host, false, found);
    capacity(cell, pod, host, named_devices, &[], found)
}

pub fn bound<'c>(cell: &'c Cell, pod: u64, found: &mut Findings) -> Option<&'c Item> {
    let pod = cell.get(pod).filter(|pod| pod.is_waiting());
    found.require("bound/waiting", pod.is_some());
    pod
}

pub fn ownership(cell: &Cell, by: &Written, pod: &Item, found: &mut Findings) {
    if by.role != "admin" {
        found.require("ownership/own pod", by.role == "scheduler" && by.name == pod.scheduler());
        not_paused(cell, by, found);
    }
}

pub fn not_paused(cell: &Cell, by: &Written, found: &mut Findings) {
    if let Some(settings) = cell.named("Scheduler", "", &by.name).filter(|_| by.role == "scheduler") {
        found.require("ownership/not paused", settings.spec()["paused"] != true);
    }
}

pub fn no_side_door(cell: &Cell, by: &Written, uid: u64, after: Option<&Item>, found: &mut Findings) {
    let before = cell.get(uid);
    if by.role == "scheduler" {
        let is_own_lease = |it: &Item| it.kind == "Lease" && it.name.starts_with(&format!("scheduler.{}.", by.name));
        found.require("ownership/writes", before.or(after).is_some_and(is_own_lease));
    }
    match (before, after) {
        (Some(before), Some(after)) if before.seat.is_some() => {
            let is_same = before.body == after.body && before.borrows() == after.borrows();
            found.require("bound/placed for good", before.seat == after.seat && is_same);
        }
        (Some(claim), None) if claim.kind == "PersistentVolumeClaim" => {
            let uses = |pod: &Item| volume_claims(cell, pod).into_iter().flatten().any(|it| it.uid == claim.uid);
            let mut users = cell.all("Pod").filter(|pod| pod.seat.is_some() && !pod.is_finished());
            found.require("volume/kept while in use", !users.any(uses));
        }
        (None, Some(pod)) if pod.kind == "Pod" => priority_at_birth(cell, pod, found),
        _ => {}
    }
}

pub fn existing_node<'c>(cell: &'c Cell, uid: u64, found: &mut Findings) -> Option<&'c Item> {
    let host = cell.get(uid).filter(|host| host.kind == "Node");
    found.require("node/exists", host.is_some());
    host
}

pub fn node(cell: &Cell, pod: &Item, host: &Item, found: &mut Findings) {
    if !host.annotations.contains_key("omega/fake") {
        found.require("node/ready", cell.named("Lease", "", &format!("node.{}", host.name)).is_some());
    }
    let cordon = json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"});
    found.require("node/not cordoned", host.spec()["unschedulable"] != true || tolerates_taint(pod, &cordon));
    if let Some(window) = host.annotations.get("omega/maintenance") {
        found.require("node/maintenance", pod.ends_by(cell.now, unix_ms(window)) || tolerates_taint(pod, &cordon));
    }
    if !list(&host.spec()["taints"]).is_empty() {
        found.require("node/taints", tolerates(pod, host));
    }
}

pub fn tolerates(pod: &Item, host: &Item) -> bool {
    let mut hard = list(&host.spec()["taints"]).iter().filter(|taint| taint["effect"] != "PreferNoSchedule");
    hard.all(|taint| tolerates_taint(pod, taint))
}

pub fn tolerates_taint(pod: &Item, taint: &Value) -> bool {
    list(&pod.spec()["tolerations"]).iter().any(|toleration| {
        let is_open_or_same = |field| text(&toleration[field]).is_empty() || toleration[field] == taint[field];
        let has_value = toleration["operator"] == "Exists" || text(&toleration["value"]) == text(&taint["value"]);
        is_open_or_same("effect") && is_open_or_same("key") && has_value
    })
}

pub fn selector(pod: &Item, host: &Item, found: &mut Findings) {
    if !pod.spec()["nodeSelector"].is_null() {
        found.require("selector/labels", has_labels(&pod.spec()["nodeSelector"], &host.labels));
    }
    if let Some(terms) = pod.spec()["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"].as_array() {
        let matches = |term: &Value| {
            let (tests, fields) = (&term["matchExpressions"], list(&term["matchFields"]));
            list(tests).len() + fields.len() > 0
                && passes_all(tests, &host.labels)
                && fields.iter().all(|test| passes(test, Some(&host.name)))
        };
        found.require("selector/affinity", terms.iter().any(matches));
    }
    if let Some(target) = &pod.target {
        found.require("selector/target", *target == host.name);
    }
}

/// Whether all that `pod` asks for is there on `host` once `others` have theirs.
pub fn fits_beside(pod: &Item, host: &Item, others: &[&Item]) -> bool {
    pod.requests().iter().all(|(resource, asked)| asked + sum(others, resource) <= allocatable(host, resource))
}

fn tenants<'c>(cell: &'c Cell, host: &Item) -> Vec<&'c Item> {
    cell.all("Pod").filter(|other| other.is_on(host) && other.takes_room()).collect()
}

fn sum(pods: &[&Item], resource: &str) -> u64 {
    pods.iter().map(|pod| amount(pod.requests(), resource)).sum()
}

fn allocatable(host: &Item, resource: &str) -> u64 {
    host.status["allocatable"].get(resource).map_or(0, thousandths)
}

/// The pods that could still be on `host` at `time_ms`. Where any pod borrows, all are taken to stay.
fn staying<'c>(cell: &'c Cell, pod: &Item, host: &Item, time_ms: u64) -> Vec<&'c Item> {
    let mut tenants = tenants(cell, host);
    if !pod.borrows() && !tenants.iter().any(|it| it.borrows()) {
        tenants.retain(|it| !it.seat.as_ref().is_some_and(|seat| it.ends_by(seat.by.time_ms, time_ms)));
    }
    tenants
}

/// What `tenants` take of a resource, in each of the sums that `pod` must fit.
fn taken(cell: &Cell, pod: &Item, host: &Item, tenants: &[&Item], resource: &str) -> Vec<(&'static str, u64)> {
    let is_lendable = matches!(resource, "cpu" | "memory");
    let (borrowers, lenders): (Vec<&Item>, Vec<&Item>) = tenants.iter().partition(|it| is_lendable && it.borrows());
    let by_requests = ("capacity/requests", sum(&lenders, resource));
    let by_reservations = || reserved(host, &lenders, resource) + sum(&borrowers, resource);
    match () {
        () if is_lendable && pod.borrows() => vec![("capacity/reservations", by_reservations())],
        () if pod.priority >= cell.production() || borrowers.is_empty() => vec![by_requests],
        () => vec![by_requests, ("capacity/beside borrowers", by_reservations())],
    }
}

/// Whether the limits of the pods on `host` leave room for `pod` at `time_ms`, before any hold.
pub fn has_room_at(cell: &Cell, pod: &Item, host: &Item, time_ms: u64) -> bool {
    let staying = staying(cell, pod, host, time_ms);
    pod.requests().iter().all(|(resource, asked)| {
        taken(cell, pod, host, &staying, resource).iter().all(|(_, taken)| asked + taken <= allocatable(host, resource))
    })
}

/// `own_holds` are holds for successors that count although the pod could take them over.
pub fn capacity(
    cell: &Cell,
    pod: &Item,
    host: &Item,
    named_devices: &[u16],
    own_holds: &[&Item],
    found: &mut Findings,
) -> Vec<u16> {
    let later_start = |holder: &Item| holds::start_of(holder).filter(|start| cell.now < *start);
    let mut holders = holds::against(cell, pod, host);
    holders.retain(|holder| !later_start(holder).is_some_and(|start| pod.ends_by(cell.now, start)));
    holders.retain(|holder| !queue::yields(cell, holder, pod, host));
    let due_by = |time: Option<u64>| Vec::from_iter(holders.iter().copied().filter(|it| later_start(it) <= time));
    let mut for_successors = [&successors::against(cell, pod, host), own_holds].concat();
    for_successors.retain(|hold| !queue::yields(cell, hold, pod, host));
    let mut leaving = Vec::from_iter(cell.all("Pod").filter(|it| it.is_on(host) && it.is_giving_room_back()));
    leaving.retain(|it| it.priority > pod.priority && !successors::has_successor_hold(cell, it));
    leaving.retain(|_| !queue::could_reclaim(cell, pod, host));
    let tenants = tenants(cell, host);
    for (resource, asked) in pod.requests() {
        let fits_beside = |taken: u64| asked + taken <= allocatable(host, resource);
        let for_waiting = sum(&due_by(None), resource);
        let kept: u64 = for_successors.iter().map(|hold| successors::held(hold, resource)).sum();
        let (given_back, mut fits_now) = (sum(&leaving, resource), true);
        for (clause, taken) in taken(cell, pod, host, &tenants, resource) {
            fits_now &= found.require(clause, fits_beside(taken))
                && (for_waiting == 0 || found.require("capacity/holds", fits_beside(taken + for_waiting)))
                && (kept == 0 || found.require("capacity/successors", fits_beside(taken + for_waiting + kept)))
                && (given_back == 0
                    || found.require("capacity/given back", fits_beside(taken + for_waiting + kept + given_back)));
        }
        for start in holders.iter().filter_map(|holder| later_start(holder)).filter(|_| fits_now) {
            let held = sum(&due_by(Some(start)), resource) + kept + given_back;
            for (_, taken) in taken(cell, pod, host, &staying(cell, pod, host, start), resource) {
                found.require("capacity/holds at their start", fits_beside(taken + held));
            }
        }
    }
    devices(pod, host, &tenants, named_devices, found)
}

/// The node's figure for those that it speaks of, but no more than they ask for, and the requests of the later ones.
fn reserved(host: &Item, lenders: &[&Item], resource: &str) -> u64 {
    let lending = &host.status["lending"];
    let is_spoken_of = |pod: &Item| {
        pod.seat.as_ref().is_some_and(|seat| seat.by.revision <= lending["revision"].as_u64().unwrap_or(0))
    };
    let sum = |is_early: bool| -> u64 {
        lenders.iter().filter(|pod| is_spoken_of(pod) == is_early).map(|pod| amount(pod.requests(), resource)).sum()
    };
    sum(true).min(lending["reserved"].get(resource).map_or(u64::MAX, thousandths)) + sum(false)
}

fn devices(pod: &Item, host: &Item, tenants: &[&Item], named: &[u16], found: &mut Findings) -> Vec<u16> {
    let Some((resource, asked)) = pod.requests().iter().find(|(resource, _)| resource.ends_with("/gpu")) else {
        if !named.is_empty() {
            found.require("capacity/devices", false);
        }
        return Vec::new();
    };
    let (count, share) = (asked.div_ceil(1000) as usize, 1000.min(*asked));
    let used = |device: &u16| -> u64 {
        let users = tenants.iter().filter(|it| it.seat.as_ref().is_some_and(|seat| seat.devices.contains(device)));
        users.map(|user| amount(user.requests(), resource).min(1000)).sum()
    };
    let installed = (amount(&amounts(&host.status["allocatable"]), resource) / 1000) as u16;
    let mut chosen: Vec<u16> = (0..installed).filter(|device| used(device) + share <= 1000).collect();
    if named.is_empty() {
        chosen.sort_by_key(|device| std::cmp::Reverse(used(device)));
        chosen.truncate(count);
        chosen.sort_unstable();
    } else {
        let is_distinct = named.iter().enumerate().all(|(index, device)| !named[..index].contains(device));
        found.require("capacity/devices", is_distinct && named.len() == count);
        chosen.retain(|device| named.contains(device));
    }
    found.require("capacity/devices", chosen.len() >= count);
    chosen
}

fn port(cell: &Cell, pod: &Item, host: &Item, found: &mut Findings) {
    fn host_ports(pod: &Item) -> impl Iterator<Item = &Value> {
        let ports = list(&pod.spec()["containers"]).iter().flat_map(|container| list(&container["ports"]));
        ports.filter(|port| port["hostPort"].as_u64().is_some_and(|number| number > 0))
    }
    let clash = |a: &Value, b: &Value| {
        let is_everywhere = |port: &Value| matches!(text(&port["hostIP"]), "" | "0.0.0.0");
        a["hostPort"] == b["hostPort"]
            && a["protocol"].as_str().unwrap_or("TCP") == b["protocol"].as_str().unwrap_or("TCP")
            && (is_everywhere(a) || is_everywhere(b) || a["hostIP"] == b["hostIP"])
    };
    for wanted in host_ports(pod) {
        let tenants = cell.all("Pod").filter(|other| other.is_on(host) && other.takes_room());
        found.require("port/free", !tenants.flat_map(host_ports).any(|taken| clash(wanted, taken)));
    }
}

pub fn volume_claims<'c>(cell: &'c Cell, pod: &Item) -> Vec<Option<&'c Item>> {
    let names = list(&pod.spec()["volumes"]).iter().filter_map(|it| it["persistentVolumeClaim"]["claimName"].as_str());
    names.map(|name| cell.named("PersistentVolumeClaim", &pod.namespace, name)).collect()
}

pub fn volume(cell: &Cell, pod: &Item, host: &Item, found: &mut Findings) {
    for claim in volume_claims(cell, pod) {
        found.require("volume/exists", claim.is_some());
        found.require("volume/not deleted", claim.is_none_or(|claim| claim.stop.is_none()));
        if let Some(node) = claim.and_then(|claim| claim.status["node"].as_str()) {
            found.require("volume/same node", node == host.name);
        }
    }
}

pub fn bind(cell: &mut Cell, pod: u64, node: &str) {
    let claims = volume_claims(cell, cell.get(pod).expect("the pod was just judged")).into_iter().flatten();
    for claim in Vec::from_iter(claims.filter(|claim| claim.status["node"].is_null()).map(|claim| claim.uid)) {
        cell.edit(claim).status = json!({"phase": "Bound", "node": node});
    }
}

pub fn gate(pod: &Item, found: &mut Findings) {
    found.require("gate/none", list(&pod.spec()["schedulingGates"]).is_empty());
}

/// The coarse test.
fn untouched(cell: &Cell, by: &Written, host: &Item, since: u64, found: &mut Findings) {
    let pods = cell.all("Pod").filter(|pod| pod.is_on(host));
    let of_pods = pods.flat_map(|pod| pod.seat.iter().map(|it| &it.by).chain(pod.stop.iter().map(|it| &it.by)));
    let is_news = |write: &Written| write.revision > since && (&write.role, &write.name) != (&by.role, &by.name);
    found.require("version/untouched", !of_pods.chain([&host.edited]).any(is_news));
}
