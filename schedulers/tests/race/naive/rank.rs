//! Who may take whose place: `priority`, and `queue` as far as it is about evicting.

use super::eviction::min_member;
use super::queue::{
    accounts, admission, borrows, covered, has_queues, has_quota, offers, queue_of, share_a_tree, total,
};
use super::values::{amount, text};
use super::{Cell, Findings, Item};

const SYSTEM: i64 = 2_000_000_000;

fn by_priority(cell: &Cell, pod: &Item, victim: &Item, takes_equals: bool, found: &mut Findings) -> bool {
    let is_equal = takes_equals && (pod.priority, pod.scheduler()) == (victim.priority, victim.scheduler());
    found.require("priority/production", victim.priority < cell.production())
        & found.require("priority/rank", pod.priority > victim.priority || is_equal)
        & found.require("priority/policy", pod.may_preempt)
}

/// Judges whether `pod` may evict `victim`, and says whether that is a reclaim.
pub fn rank(cell: &Cell, pod: &Item, victim: &Item, takes_equals: bool, found: &mut Findings) -> bool {
    if !has_queues(cell) || pod.priority.max(victim.priority) >= SYSTEM || !pod.may_preempt {
        by_priority(cell, pod, victim, takes_equals, found);
        return false;
    }
    let (own, other) = (queue_of(cell, pod), queue_of(cell, victim));
    if let Some((queue, _)) = own.zip(other).filter(|(own, other)| own.uid == other.uid) {
        inside_a_queue(cell, queue, pod, victim, takes_equals, found);
        return false;
    }
    // Once a gang is broken the rest of it goes too. What was borrowed is then judged for the whole group.
    let mates = cell.all("Pod").filter(|it| it.gang() == victim.gang() && it.takes_room()).count() as u64;
    let is_settled = !victim.takes_room() || min_member(cell, victim).is_some_and(|least| mates < least);
    if let Some((other, seat)) = other.zip(victim.seat.as_ref()) {
        let mut used = admission(victim).into_iter().flat_map(accounts);
        let is_borrowing = used.any(|it| amount(pod.requests(), it.0) > 0 && borrows(cell, other, it, 0));
        found.require("queue/guarantee", is_settled || is_borrowing);
        if let Some(seconds) = other.annotations.get("omega/min-run-time") {
            let seconds: u64 = seconds.trim_end_matches('s').parse().expect("seconds");
            found.require("queue/least run time", seat.by.time_ms + 1000 * seconds <= cell.now);
        }
    }
    let takes_equals = takes_equals && (own.is_none() || other.is_none());
    let policies = own.map(|own| &own.spec()["preemption"]);
    let may_reclaim = match policies.map_or("", |it| text(&it["reclaimWithinCohort"])) {
        "LowerPriority" => by_priority(cell, pod, victim, takes_equals, &mut Findings::default()),
        policy => policy == "Any",
    };
    if own.is_some_and(|own| may_reclaim && is_owed(cell, own, pod, victim, is_settled)) {
        return found.require("queue/reclaim", true);
    }
    if let Some((own, other)) = own.zip(other) {
        let borrowing = &own.spec()["preemption"]["borrowWithinCohort"];
        let is_low = borrowing["maxPriorityThreshold"].as_i64().is_none_or(|highest| victim.priority <= highest);
        let may_borrow = borrowing["policy"] == "LowerPriority" && is_low && share_a_tree(cell, own, other);
        if !found.require("queue/preempts to borrow", may_borrow) {
            return false;
        }
    }
    by_priority(cell, pod, victim, takes_equals, found);
    false
}

fn inside_a_queue(cell: &Cell, queue: &Item, pod: &Item, victim: &Item, takes_equals: bool, found: &mut Findings) {
    let policy = text(&queue.spec()["preemption"]["withinClusterQueue"]);
    let age = |pod: &Item| pod.owner.unwrap_or(pod.uid);
    let is_newer = victim.priority == pod.priority && victim.priority < cell.production() && age(victim) > age(pod);
    if found.require("queue/preempts inside", !matches!(policy, "" | "Never"))
        && !(is_newer && policy == "LowerOrNewerEqualPriority")
    {
        by_priority(cell, pod, victim, takes_equals, found);
    }
}

/// Whether `pod` stays within the nominal quota of `queue`, and the victim has something that this quota covers.
fn is_owed(cell: &Cell, queue: &Item, pod: &Item, victim: &Item, is_settled: bool) -> bool {
    if let Some(taken) = admission(pod) {
        return !taken.flavors.is_empty() && accounts(taken).all(|it| !borrows(cell, queue, it, 0));
    }
    let is_contested = covered(queue).any(|it| amount(pod.requests(), it) * amount(victim.requests(), it) > 0);
    let host = cell.node_of(victim).filter(|_| !is_settled);
    (is_contested || is_settled) && offers(cell, pod, &mut Findings::default()).is_some_and(|it| it.is_guaranteed(host))
}

/// Judges one of the pods that a group has `placed` against all of the group's `victims`.
pub fn whole_group(after: &Cell, pod: &Item, victims: &[&Item], placed: &[&Item], found: &mut Findings) {
    let own = queue_of(after, pod);
    for victim in victims {
        let is_replaced = victim.stop.as_ref().is_some_and(|stop| stop.reason == "rebalanced");
        let is_reclaim = rank(after, pod, victim, is_replaced, found);
        if victim.stop.as_ref().is_some_and(|stop| stop.reason == "reclaimed") {
            found.require("queue/guarantee", is_reclaim);
        }
        let Some(theirs) = queue_of(after, victim).filter(|_| pod.priority < SYSTEM) else { continue };
        let is_inside = own.is_some_and(|own| own.uid == theirs.uid);
        let mut used = admission(if is_inside { pod } else { victim }).into_iter().flat_map(accounts);
        if is_inside {
            let has_grown = |it| total(placed, &theirs.name, it) > total(victims, &theirs.name, it);
            found.require("queue/no more borrowing", !used.any(|it| has_grown(it) && borrows(after, theirs, it, 0)));
        } else {
            let is_mate = |it: &&Item| it.uid == victim.uid || (it.gang().is_some() && it.gang() == victim.gang());
            let job = Vec::from_iter(victims.iter().copied().filter(is_mate));
            let mut used = job.iter().filter_map(|it| admission(it)).flat_map(accounts);
            found.require("queue/guarantee", used.any(|it| borrows(after, theirs, it, total(&job, &theirs.name, it))));
        }
    }
}

/// Whether `victim` is of the queue of `pod`, or uses quota of their tree that `pod` lacks on `host`.
pub fn takes_its_quota(cell: &Cell, pod: &Item, host: &Item, victim: &Item) -> bool {
    let own = offers(cell, pod, &mut Findings::default());
    own.zip(queue_of(cell, victim)).is_some_and(|(own, theirs)| {
        let wanted = own.admission(host, &mut Findings::default());
        let is_short = |it: (&str, &str)| !has_quota(cell, own.queue, it, amount(pod.requests(), it.0));
        let lacks_it = accounts(&wanted).any(|it| total(&[victim], &theirs.name, it) > 0 && is_short(it));
        own.queue.uid == theirs.uid || (share_a_tree(cell, own.queue, theirs) && lacks_it)
    })
}
