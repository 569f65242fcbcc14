//! Holds: whom they count against, and their bounds.

use std::collections::BTreeSet;

use super::eviction::gang_exists;
use super::placement::{bound, existing_node, fits_beside, gate, has_room_at, node, ownership, selector, volume};
use super::quota::quota;
use super::topology::topology;
use super::{Cell, Claim, Findings, HoldWish, Item, Written, queue};

const MINUTE_MS: u64 = 60_000;

fn others_on<'c>(cell: &'c Cell, pod: &Item, host: &Item) -> impl Iterator<Item = &'c Item> {
    let (pod, host) = (pod.uid, Some(host.uid));
    cell.all("Pod").filter(move |other| other.uid != pod && other.holding().is_some_and(|claim| claim.node == host))
}

fn are_gang_mates(a: &Item, b: &Item) -> bool {
    a.gang().is_some() && a.gang() == b.gang()
}

/// Lower is older. Of holds that began together, single pods' come first, and then they go by name.
fn seniority(pod: &Item) -> impl Ord {
    let name = pod.gang().unwrap_or((&pod.namespace, &pod.name));
    (pod.holding().map_or(u64::MAX, |claim| claim.since), pod.gang().is_some(), name)
}

/// The pods whose holds on `host` count against `pod`.
pub fn against<'c>(cell: &'c Cell, pod: &Item, host: &Item) -> Vec<&'c Item> {
    let outranks = |holder: &Item| {
        holder.priority > pod.priority || (holder.priority == pod.priority && seniority(holder) < seniority(pod))
    };
    let is_trusted = |holder: &Item| start_of(holder).is_some() && holder.scheduler() == pod.scheduler();
    others_on(cell, pod, host).filter(|it| !are_gang_mates(it, pod) && outranks(it) && !is_trusted(it)).collect()
}

pub fn start_of(holder: &Item) -> Option<u64> {
    holder.holding()?.start_ms
}

pub fn hold(cell: &Cell, by: &Written, wish: &HoldWish, found: &mut Findings) -> Option<Claim> {
    let (HoldWish { pod, node: host, term_ms, start_ms }, now) = (wish.clone(), cell.now);
    let pod = bound(cell, pod, found)?;
    ownership(cell, by, pod, found);
    let host = existing_node(cell, host, found)?;
    node(cell, pod, host, found);
    selector(pod, host, found);
    volume(cell, pod, host, found);
    topology(cell, pod, host, true, found);
    gang_exists(cell, pod, found);
    gate(pod, found);
    quota(cell, pod, "quota/held", |other| other.takes_room() || other.holding().is_some(), true, found);
    queue::admit(cell, pod, host, true, found);

    let row = pod.claim.as_ref().filter(|last| now < last.until_ms + 10 * MINUTE_MS);
    let latest_start = row.map_or(now + 30 * 24 * 60 * MINUTE_MS, |last| last.start_ms.unwrap_or(last.made_ms));
    let (start_ms, until_ms) = (start_ms.map(|start| start.min(latest_start)), now + term_ms);
    let is_free_of_charge = pod.holding().zip(start_ms).is_some_and(|(last, start)| {
        (last.node == Some(host.uid) && until_ms <= last.until_ms)
            || (now < start && has_room_at(cell, pod, host, start))
    });
    let (since, count) = row.map_or((by.revision, 1), |last| (last.since, last.count + u32::from(!is_free_of_charge)));
    let claim = Claim { node: Some(host.uid), until_ms, since, count, made_ms: now, start_ms };
    found.require("hold/term", term_ms <= 240 * MINUTE_MS);
    found.require("hold/in a row", count <= 8);

    let mut beside = against(cell, &Item { claim: Some(claim.clone()), ..pod.clone() }, host);
    beside.extend(others_on(cell, pod, host).filter(|holder| are_gang_mates(holder, pod)));
    found.require("hold/could fit", fits_beside(pod, host, &beside));

    let holders = cell.all("Pod").filter(|it| it.holding().is_some() && it.scheduler() == pod.scheduler());
    let claimants: BTreeSet<_> = holders.chain([pod]).map(|it| it.gang().ok_or(it.uid)).collect();
    found.require("hold/claimants", claimants.len() <= 16);
    Some(claim)
}

pub fn release(cell: &mut Cell, by: &Written, uid: u64, found: &mut Findings) {
    let now = cell.now;
    let pod = cell.get(uid).filter(|pod| pod.kind == "Pod");
    found.require("bound/exists", pod.is_some());
    let Some(pod) = pod else { return };
    if by.role != "store" {
        ownership(cell, by, pod, found);
    } else if let Some(claim) = pod.holding() {
        let is_paused = cell.named("Scheduler", "", pod.scheduler()).is_some_and(|it| it.spec()["paused"] == true);
        let is_idle = claim.node.and_then(|it| cell.get(it)).is_none_or(|host| has_room_at(cell, pod, host, 0));
        found.require("hold/not ended early", claim.until_ms <= now || is_paused || is_idle);
    }
    if let Some(claim) = pod.holding().cloned() {
        cell.edit(uid).claim = Some(Claim { node: None, until_ms: claim.until_ms.min(now), ..claim });
    }
}
