//! Who may evict, and `gang`, `priority` and `budget`.

use std::collections::BTreeMap;

use serde_json::Value;

use super::affinity::keeps_off;
use super::placement::{fit, not_paused};
use super::quota::takes_its_resource_quota;
use super::rank::{rank, takes_its_quota, whole_group};
use super::successors::has_successor_hold;
use super::values::{entries, selects, text};
use super::{Cell, Deeds, Findings, Item, Written};

/// Gives the reason that the pod's stop records, if there is anything to stop.
pub fn evict<'r>(
    cell: &Cell,
    by: &Written,
    pod: u64,
    reason: &'r str,
    beneficiary: Option<&Item>,
    found: &mut Findings,
) -> Option<&'r str> {
    let pod = cell.get(pod).filter(|pod| pod.takes_room());
    found.require("bound/victim runs", pod.is_some());
    let pod = pod?;
    let may = match (by.role.as_str(), reason) {
        ("admin", _) | ("scheduler", "preempted") | ("controller", "drained" | "tainted" | "lost") => true,
        ("scheduler", "rebalanced") => by.name == pod.scheduler() || (beneficiary.is_none() && pod.is_movable()),
        ("agent", "pressure") => pod.seat.as_ref().is_some_and(|seat| seat.node_name == by.name),
        ("controller", "pressure") => cell.node_of(pod).is_some_and(|host| host.annotations.contains_key("omega/fake")),
        _ => false,
    };
    found.require("ownership/reason", may);
    not_paused(cell, by, found);
    let is_reclaim = beneficiary.is_some_and(|it| rank(cell, it, pod, reason == "rebalanced", found));
    let reason = if is_reclaim && reason == "preempted" { "reclaimed" } else { reason };
    let is_foreign_production =
        |it: &Item| reason == "preempted" && it.priority >= cell.production() && it.namespace != pod.namespace;
    if matches!(reason, "preempted" | "rebalanced" | "drained") && !beneficiary.is_some_and(is_foreign_production) {
        budget(cell, pod, found);
    }
    Some(reason)
}

fn budget(cell: &Cell, victim: &Item, found: &mut Findings) {
    for budget in cell.all("PodDisruptionBudget") {
        let spec = budget.spec();
        let covers = |pod: &&Item| covers(budget, pod);
        let is_free_to_go = !victim.is_ready() && spec["unhealthyPodEvictionPolicy"] == "AlwaysAllow";
        if !covers(&victim) || victim.phase() == "Pending" || is_free_to_go {
            continue;
        }
        let is_available = |pod: &&Item| pod.uid != victim.uid && pod.takes_room() && pod.is_ready();
        let available = cell.all("Pod").filter(covers).filter(is_available).count() as u64;
        let expected = expected(cell, budget);
        let pods = |number: &Value| {
            let percent = text(number).strip_suffix('%').map(|digits| digits.parse::<u64>().expect("a percentage"));
            number.as_u64().or(percent.map(|percent| (percent * expected).div_ceil(100)))
        };
        let least = pods(&spec["minAvailable"]).or(pods(&spec["maxUnavailable"]).map(|it| expected.saturating_sub(it)));
        found.require("budget/available", available >= least.unwrap_or(0));
    }
}

fn covers(budget: &Item, pod: &Item) -> bool {
    pod.namespace == budget.namespace && selects(&budget.spec()["selector"], &pod.labels)
}

fn replicas(cell: &Cell, owner: Option<u64>) -> Option<u64> {
    cell.get(owner?)?.spec()["replicas"].as_u64()
}

/// The owner of each of a budget's pods that is unfinished and has not been evicted.
fn owners_of_kept(cell: &Cell, budget: &Item) -> Vec<Option<u64>> {
    let is_kept = |pod: &&Item| !pod.is_finished() && pod.stop.as_ref().is_none_or(|stop| stop.reason == "deleted");
    cell.all("Pod").filter(|pod| covers(budget, pod)).filter(is_kept).map(|pod| pod.owner).collect()
}

/// What a budget's status counts, by owner, but for owners that are gone.
fn evicted(cell: &Cell, budget: &Item) -> BTreeMap<Option<u64>, u64> {
    let counts =
        entries(&budget.status["evictedPods"]).map(|(owner, pods)| (owner.parse().ok(), pods.as_u64().unwrap()));
    counts.filter(|(owner, _)| owner.is_none_or(|owner| cell.get(owner).is_some())).collect()
}

fn expected(cell: &Cell, budget: &Item) -> u64 {
    let mut pods_by_owner = evicted(cell, budget);
    owners_of_kept(cell, budget).into_iter().for_each(|owner| *pods_by_owner.entry(owner).or_default() += 1);
    pods_by_owner.into_iter().map(|(owner, pods)| replicas(cell, owner).unwrap_or(pods)).sum()
}

/// Brings the budgets' statuses up to date with a pod that has just been evicted or created.
pub(super) fn remember_evicted(cell: &mut Cell, pod: u64) {
    let before = cell.clone();
    let pod = before.get(pod).expect("the pod was just written");
    let needs_count = |spec: &Value| !spec["maxUnavailable"].is_null() || spec["minAvailable"].is_string();
    for budget in before.all("PodDisruptionBudget").filter(|it| covers(it, pod) && needs_count(it.spec())) {
        let mut counts = evicted(&before, budget);
        let uncounted = counts.keys().copied().find(|owner| replicas(&before, *owner).is_none());
        if replicas(&before, pod.owner).is_some() && owners_of_kept(&before, budget).contains(&pod.owner) {
            counts.remove(&pod.owner);
        } else if pod.stop.is_some() {
            *counts.entry(pod.owner).or_default() += 1;
        } else if let Some(owner) = counts.contains_key(&pod.owner).then_some(pod.owner).or(uncounted) {
            *counts.entry(owner).or_default() -= 1;
        }
        let name = |owner: Option<u64>| owner.map_or("none".into(), |uid| uid.to_string());
        let stated: Value =
            counts.into_iter().filter(|(_, pods)| *pods > 0).map(|(owner, pods)| (name(owner), pods)).collect();
        if entries(&stated).ne(entries(&budget.status["evictedPods"])) {
            cell.edit(budget.uid).status["evictedPods"] = stated;
        }
    }
}

/// The succeeded members that share an owner with an active one, or were placed after one was created.
fn succeeded_in_this_run(members: &[&Item], least: u64) -> u64 {
    let active = || members.iter().filter(|member| member.is_waiting() || member.takes_room());
    let succeeded = || members.iter().filter(|member| member.phase() == "Succeeded");
    let bare_run_is_over = succeeded().filter(|member| member.owner.is_none()).count() as u64 >= least;
    let is_of_this_run = |done: &&&Item| {
        let placed_at = done.seat.as_ref().map_or(0, |seat| seat.by.revision);
        let shares_owner = |other: &Item| other.owner == done.owner && (done.owner.is_some() || !bare_run_is_over);
        active().any(|other| shares_owner(other) || other.created <= placed_at)
    };
    succeeded().filter(is_of_this_run).count() as u64
}

pub fn min_member(cell: &Cell, pod: &Item) -> Option<u64> {
    let (namespace, name) = pod.gang()?;
    let stated = pod.annotations.get("kueue.x-k8s.io/pod-group-total-count").and_then(|it| it.parse().ok());
    cell.named("PodGroup", namespace, name).and_then(|it| it.spec()["minMember"].as_u64()).or(stated)
}

pub fn gang_exists(cell: &Cell, pod: &Item, found: &mut Findings) {
    if pod.gang().is_some() {
        found.require("gang/exists", min_member(cell, pod).is_some());
    }
}

pub(super) fn gang(after: &Cell, deeds: &Deeds, found: &mut Findings) {
    let evicted = deeds.preempted.iter().map(|(victim, _)| victim).chain(&deeds.rebalanced);
    let touched = (deeds.placed.iter().map(|pod| (pod, "gang/start")))
        .chain(deeds.held.iter().map(|pod| (pod, "gang/holds")))
        .chain(evicted.map(|pod| (pod, "gang/eviction")));
    for (pod, clause) in touched {
        let Some((pod, least)) = after.get(*pod).and_then(|pod| Some((pod, min_member(after, pod)?))) else { continue };
        let members = Vec::from_iter(after.all("Pod").filter(|other| other.gang() == pod.gang()));
        let count = |test: fn(&Item) -> bool| members.iter().filter(|member| test(member)).count() as u64;
        let (placed, waiting) = (count(Item::takes_room), count(Item::is_waiting));
        let succeeded = succeeded_in_this_run(&members, least);
        // For a start, succeeded members stand in only for those that the gang does not have.
        let stand_ins = succeeded.min(least.saturating_sub(placed + waiting));
        let holds = match clause {
            "gang/eviction" => placed == 0 || placed + succeeded >= least,
            "gang/holds" => placed + stand_ins + count(|member| member.holding().is_some()) >= least,
            _ => placed + stand_ins >= least,
        };
        found.require(clause, holds);
    }
}

pub(super) fn priority(after: &Cell, deeds: &Deeds, found: &mut Findings) {
    let item = |uid: &u64| after.get(*uid).expect("a group does not remove what it places or evicts");
    let mut undisturbed = after.clone();
    deeds.preempted.iter().for_each(|(victim, _)| undisturbed.edit(*victim).stop = None);
    let victims = Vec::from_iter(deeds.preempted.iter().map(|(victim, _)| item(victim)));
    let placed = Vec::from_iter(deeds.placed.iter().map(item));
    placed.iter().for_each(|pod| whole_group(after, pod, &victims, &placed, found));
    for (victim, beneficiary) in &deeds.preempted {
        let victim = item(victim);
        if !found.require("priority/beneficiary", deeds.placed.contains(beneficiary)) {
            continue;
        }
        let (mut cell, mut obstacles) = (undisturbed.clone(), Findings::default());
        cell.edit(*beneficiary).seat = None;
        let pod = cell.get(*beneficiary).expect("just edited");
        let host = after.node_of(item(beneficiary)).expect("just placed");
        fit(&cell, pod, host, &[], &mut obstacles);
        found.require("priority/need", !obstacles.broken.is_empty());

        let is_in_the_way = |other: &Item| {
            other.is_on(host)
                || keeps_off(&cell, pod, host, other)
                || takes_its_resource_quota(&cell, pod, other)
                || takes_its_quota(&cell, pod, host, other)
        };
        let fellows = deeds.preempted.iter().filter(|(_, other)| other == beneficiary).map(|(it, _)| item(it));
        let mut gang_mates = fellows.filter(|other| victim.gang().is_some() && other.gang() == victim.gang());
        found.require("priority/no bystander", is_in_the_way(victim) || gang_mates.any(is_in_the_way));
    }
}

/// A scheduler may only move another's pod or a production pod.
pub(super) fn moves(after: &Cell, by: &Written, deeds: &Deeds, found: &mut Findings) {
    for pod in deeds.rebalanced.iter().filter_map(|pod| after.get(*pod)).filter(|pod| pod.is_giving_room_back()) {
        if by.name != pod.scheduler() {
            found.require("ownership/only moved", has_successor_hold(after, pod));
        } else if pod.priority >= after.production() {
            found.require("priority/only moved", has_successor_hold(after, pod));
        }
    }
}

pub fn priority_at_birth(cell: &Cell, pod: &Item, found: &mut Findings) {
    let of_class =
        |class: &Item| (class.body["value"].as_i64().expect("a value"), class.body["preemptionPolicy"] != "Never");
    let name = text(&pod.spec()["priorityClassName"]);
    let built_in = match name {
        "best-effort" => Some(-1000),
        "batch" => Some(0),
        "production" => Some(cell.production()),
        "monitoring" => Some(cell.production() + 500_000_000),
        _ => None,
    };
    let defaults = cell.all("PriorityClass").filter(|class| class.body["globalDefault"] == true);
    let expected = (cell.named("PriorityClass", "", name).map(of_class))
        .or(built_in.or(pod.spec()["priority"].as_i64()).map(|value| (value, true)))
        .or(name.is_empty().then(|| defaults.map(of_class).min().unwrap_or((0, true))))
        .map(|(value, may_preempt)| (value, may_preempt && pod.spec()["preemptionPolicy"] != "Never"));
    found.require("priority/at birth", expected == Some((pod.priority, pod.may_preempt)));
    found.require("priority/production never borrows", !pod.borrows() || pod.priority < cell.production());
}
